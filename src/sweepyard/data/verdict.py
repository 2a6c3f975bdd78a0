"""What the data gate found."""

from pydantic import BaseModel


class ChannelVerdict(BaseModel):
    passed: bool
    rows: int | None = None  # None where the channel is not a table
    columns: list[str] | None = None
    failures: list[str] = []


class Validation(BaseModel):
    channels: dict[str, ChannelVerdict] = {}
    warnings: list[str] = []
    data_docs: str | None = None

    @property
    def passed(self) -> bool:
        return all(channel.passed for channel in self.channels.values())

    def explain(self) -> str:
        """Why the data was rejected."""
        return "\n".join(
            f"{name}: {failure}"
            for name, channel in self.channels.items()
            for failure in channel.failures
        )
