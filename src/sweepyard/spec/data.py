"""The `data` section."""

from typing import Any, Literal

from pydantic import Field, model_validator

from sweepyard.spec.base import Location, Section

InputMode = Literal["File", "FastFile", "Pipe", "FSx"]


class Expectation(Section):
    type: str = Field(description="A great-expectations type, such as `expect_column_to_exist`.")
    kwargs: dict[str, Any] = Field(default={}, description="Its arguments.")


class Channel(Section):
    source: Location = Field(description="A file, a folder, a glob or an `s3://` URI.")
    input_mode: InputMode | None = Field(default=None, description="Overrides `data.input_mode`.")
    content_type: str | None = Field(default=None, description="Passed to the job.")
    columns: list[str] | None = Field(default=None, description="Names, if there is no header.")
    sharded: bool = Field(default=False, description="Give each host its own part of the rows.")
    shuffle_seed: int | None = Field(default=None, description="Reorder the files with this seed.")
    snapshot: bool = Field(default=False, description="Copy an S3 source; do not use it in place.")
    expectations: list[Expectation] | Location | None = Field(
        default=None, description="A list of expectations, or the path of a GX suite."
    )

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value


class Data(Section):
    input_mode: InputMode = Field(default="File", description="How jobs receive the data.")
    channels: dict[str, Channel] = Field(default={}, description="The job's inputs, by name.")

    def mode_of(self, channel: str) -> InputMode:
        return self.channels[channel].input_mode or self.input_mode
