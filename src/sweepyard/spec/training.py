"""The `training` section."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from sweepyard.spec.base import Location, Section

Framework = Literal["sklearn", "xgboost", "pytorch", "tensorflow"]
Distribution = Literal["none", "torch", "tf_multi_worker", "tf_parameter_server", "mpi", "custom"]


class Training(Section):
    entry_point: Location | None = Field(default=None, description="The training script.")
    source_dir: Location | None = Field(
        default=None, description="The folder to bundle. Default: the entry point's."
    )
    framework: Framework = Field(default="sklearn", description="Which of AWS's images to use.")
    framework_version: str | None = Field(default=None, description="Default: a pinned one.")
    image_uri: str | None = Field(default=None, description="Your own training image.")
    algorithm: str | None = Field(default=None, description="A built-in algorithm: `xgboost`...")
    hyperparameters: dict[str, Any] = Field(default={}, description="The same for every trial.")
    environment: dict[str, str] = Field(default={}, description="Variables for the job.")
    tags: dict[str, str] = Field(default={}, description="AWS tags for the job.")
    instance_type: str = Field(default="ml.m5.xlarge", description="The machine to train on.")
    fallback_instance_types: list[str] = Field(
        default=[], description="Tried in order when AWS has no capacity."
    )
    instance_count: int = Field(default=1, ge=1, description="Hosts for each trial.")
    distribution: Distribution = Field(default="none", description="How hosts work together.")
    max_runtime_s: int = Field(
        default=3600, ge=1, le=28 * 86400, description="Time limit for each trial."
    )
    volume_gib: int = Field(default=30, ge=1, description="Disk for each host.")
    spot: bool = Field(default=False, description="Use spot instances.")
    checkpoints: bool | None = Field(
        default=None, description="Keep `/opt/ml/checkpoints` in the store. Default: with spot."
    )
    keep_alive_s: int = Field(
        default=0, ge=0, le=3600, description="Keep instances warm this long between jobs."
    )
    tensorboard: bool = Field(default=False, description="Collect each trial's TensorBoard logs.")

    @property
    def code_dir(self) -> Path | None:
        """The folder that is bundled; None where there is no script."""
        if self.entry_point is None:
            return None
        return Path(self.source_dir) if self.source_dir else Path(self.entry_point).parent

    @property
    def instance_types(self) -> list[str]:
        return [self.instance_type, *self.fallback_instance_types]
