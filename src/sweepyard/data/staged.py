"""What staging leaves in a run's record."""

from pydantic import BaseModel

from sweepyard.jobs.spec import ChannelInput, Code


class StagedChannel(BaseModel):
    uri: str
    version: str  # the source's, whether or not it was split
    files: int
    size_bytes: int
    input: ChannelInput
    in_place: str | None = None  # the S3 source, where jobs read it and no copy was made
    split: bool = False  # its rows were dealt into `files` parts


class Staged(BaseModel):
    channels: dict[str, StagedChannel] = {}
    held_out: StagedChannel | None = None  # registry.evaluate's, as a channel named "test"
    code: Code | None = None
    evaluate_code: Code | None = None
    inference_code: Code | None = None
    files_uploaded: int = 0
    warnings: list[str] = []

    @property
    def inputs(self) -> tuple[ChannelInput, ...]:
        return tuple(channel.input for channel in self.channels.values())
