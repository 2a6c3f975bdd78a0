"""What staging leaves in a run's record."""

from pydantic import BaseModel

from sweepyard.jobs.spec import ChannelInput, Code


class StagedChannel(BaseModel):
    uri: str
    version: str
    files: int
    size_bytes: int
    input: ChannelInput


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
