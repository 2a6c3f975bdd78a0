"""The pipeline file as a whole."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from sweepyard.spec.aws import AwsSettings, LocalSettings
from sweepyard.spec.base import Section
from sweepyard.spec.data import Data
from sweepyard.spec.registry import RegistrySettings
from sweepyard.spec.sweep import Sweep
from sweepyard.spec.training import Training


class Schedule(Section):
    cron: str = Field(description="When to retrain, as five cron fields.")
    timezone: str = Field(default="UTC", description="An IANA name, such as `Europe/Berlin`.")


class Pipeline(Section):
    """Everything that one run needs."""

    name: str = Field(min_length=1, description="Names the runs, deployments and model group.")
    data: Data = Field(default=Data(), description="What to validate and stage.")
    training: Training = Field(description="What each trial runs, and on what.")
    sweep: Sweep = Field(description="What to search, and for how long.")
    registry: RegistrySettings = Field(
        default=RegistrySettings(), description="What becomes of the best model."
    )
    schedule: Schedule | None = Field(default=None, description="When to retrain.")
    aws: AwsSettings = Field(default=AwsSettings(), description="For `--target aws`.")
    local: LocalSettings = Field(default=LocalSettings(), description="For `--target local`.")

    @classmethod
    def load(
        cls, path: str | Path, overrides: Sequence[str] | Mapping[str, Any] = ()
    ) -> "Pipeline":
        """Read a pipeline file. `overrides` are `key.path=value` texts, or such keys to values."""
        from sweepyard.spec.loader import load_pipeline

        return load_pipeline(Path(path), overrides)

    def code_dir_of(self, entry_point: str) -> Path:
        """The folder bundled with a script: the training code's if it lies there, else its own."""
        shared = self.training.code_dir
        path = Path(entry_point)
        return shared if shared and path.is_relative_to(shared) else path.parent
