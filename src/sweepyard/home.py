"""Where local state lives, and how files there are written."""

import os
import uuid
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("SWEEPYARD_HOME") or "~/.sweepyard").expanduser().absolute()


def scratch_name(path: Path) -> Path:
    """A unique sibling of `path` to write under before renaming. Listings skip these."""
    return path.with_name(f".sweepyard-tmp-{uuid.uuid4().hex}")


def is_scratch(name: str) -> bool:
    return name.startswith(".sweepyard-tmp-")


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)
    try:
        scratch.write_bytes(data)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
