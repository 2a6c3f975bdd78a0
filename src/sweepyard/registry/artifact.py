"""Model archives: looking inside, fetching, and adding the serving code."""

import io
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

from sweepyard.errors import AwsError, SweepyardError
from sweepyard.home import scratch_name
from sweepyard.store import split_s3
from sweepyard.target import Target

T = TypeVar("T")


class BadArtifact(SweepyardError):
    """An archive is missing, or is not a tar.gz."""


def holds_file(target: Target, uri: str, name: str | None = None) -> bool:
    """Whether the archive has any file, or one of this name. Reads no further than it must."""

    def look(stream: IO[bytes]) -> bool:
        with _sound(uri), tarfile.open(fileobj=stream, mode="r|gz") as archive:
            files = (member for member in archive if not member.isdir())
            return any(name in (None, PurePosixPath(member.name).name) for member in files)

    return _read(target, uri, look)


def fetch(target: Target, uri: str, path: Path) -> None:
    """`path` appears only when complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)

    def copy(stream: IO[bytes]) -> None:
        with scratch.open("wb") as file:
            shutil.copyfileobj(stream, file, 1 << 20)

    try:
        _read(target, uri, copy)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def repack(
    target: Target, model_uri: str, code_uri: str, added: Mapping[str, bytes], key: str
) -> None:
    """Store the model at `key` with the bundle and `added` under `code/`. Nothing is unpacked."""
    with tempfile.TemporaryDirectory(prefix="sweepyard-") as folder:
        code, model, packed = (Path(folder, name) for name in ("code", "model", "packed"))
        fetch(target, code_uri, code)
        fetch(target, model_uri, model)
        # Weights hardly compress, so the fastest level costs nothing.
        with tarfile.open(packed, "w:gz", compresslevel=1) as out:
            for name, data in added.items():
                member = tarfile.TarInfo(f"code/{name}")
                member.size = len(data)
                out.addfile(member, io.BytesIO(data))
            for path, uri, under in ((code, code_uri, "code"), (model, model_uri, "")):
                with _sound(uri):
                    _append(out, path, under)
        target.store.upload(packed, key)


def _append(out: tarfile.TarFile, path: Path, under: str) -> None:
    """Copy an archive's members, but for names that are taken."""
    taken = set(out.getnames())
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            member.name = str(PurePosixPath(under, member.name))
            member.pax_headers = {}  # they may hold the old name
            if member.islnk():
                member.linkname = str(PurePosixPath(under, member.linkname))
            if member.name not in taken:
                out.addfile(member, content)


@contextmanager
def _sound(uri: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise BadArtifact(f"{uri} is not a sound tar.gz archive ({error}).") from error


def _read(target: Target, uri: str, use: Callable[[IO[bytes]], T]) -> T:
    def from_s3() -> T:
        bucket, key = split_s3(uri)
        reply = target.aws.client("s3").get_object(Bucket=bucket, Key=key)
        with closing(reply["Body"]) as body:
            return use(body)

    if not uri.startswith("s3://"):
        path = Path(uri.removeprefix("file://"))
        if not path.is_file():
            raise BadArtifact(f"{uri} does not exist.")
        with path.open("rb") as file:
            return use(file)
    try:
        return target.aws.retrying(f"reading {uri}", from_s3)
    except AwsError as error:
        if error.code != "NoSuchKey":
            raise
        raise BadArtifact(f"{uri} does not exist.") from error
