"""The `registry` section."""

from typing import Literal

from pydantic import Field

from sweepyard.spec.base import Location, Section


class Evaluate(Section):
    entry_point: Location = Field(description="Scores a model and prints the objective metric.")
    source: Location = Field(description="Held-out data, which no trial sees.")


class Inference(Section):
    entry_point: Location | None = Field(default=None, description="The serving script.")
    image_uri: str | None = Field(default=None, description="Default: the framework's image.")
    content_types: list[str] | None = Field(default=None, description="What the model accepts.")


class RegistrySettings(Section):
    group: str | None = Field(default=None, description="Default: the pipeline's name.")
    approval: Literal["manual", "auto"] = Field(
        default="manual", description="Whether a winning version waits for a person."
    )
    min_improvement: float = Field(
        default=0, ge=0, description="A challenger must beat the champion by more than this."
    )
    evaluate: Evaluate | None = Field(default=None, description="Compare on held-out data.")
    inference: Inference | None = Field(default=None, description="How the model is served.")
