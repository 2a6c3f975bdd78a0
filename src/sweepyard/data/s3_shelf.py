"""Putting files under a prefix of the bucket: in parallel, under checksums, and resumably."""

import base64
import contextlib
import math
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sweepyard.data.files import S3Origin, Source, SourceChanged, SourceFile
from sweepyard.data.progress import Progress
from sweepyard.data.s3_lane import Lane
from sweepyard.data.s3_source import GONE, etag_of
from sweepyard.errors import AwsError
from sweepyard.store import Entry, S3Store

#: A larger file goes in parts of this size, or in `MAX_PARTS` larger ones.
PART_BYTES = 8 << 20
MAX_PARTS = 10_000
#: CopyObject ends at 5 GB, and copying in parts is faster well before that.
WHOLE_COPY_BYTES = 1 << 30
IN_FLIGHT_BYTES = 256 << 20
_MISMATCH = ("BadDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch")


@dataclass
class _Upload:
    """One large file on its way."""

    file: SourceFile
    key: str
    id: str | None  # set at first if an earlier try began it
    sent: dict[int, dict[str, Any]] = field(default_factory=dict)  # by that try
    parts: dict[int, dict[str, Any]] = field(default_factory=dict)
    begun: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def part_bytes(self) -> int:
        return max(PART_BYTES, math.ceil(self.file.size / MAX_PARTS))

    @property
    def count(self) -> int:
        return math.ceil(self.file.size / self.part_bytes)


class S3Shelf:
    threads = 16

    def __init__(self, store: S3Store) -> None:
        self.store = store
        self._lane = Lane(store)

    def present(self, prefix: str) -> dict[str, int]:
        if (sizes := self._lane.sizes(prefix)) is not None:
            return sizes
        return {entry.key.removeprefix(prefix): entry.size for entry in self.store.list(prefix)}

    def copy(self, old_key: str, key: str, size: int) -> bool:
        try:
            self._copy({"Bucket": self.store.bucket, "Key": self.store.prefix + old_key}, key, size)
        except AwsError as error:
            if error.code not in (*GONE, "InvalidObjectState"):
                raise
            return False
        return True

    def move(self, old_key: str, key: str, size: int) -> None:
        if self.copy(old_key, key, size):
            self.store.delete(old_key)

    def send(
        self, source: Source, files: Sequence[SourceFile], prefix: str, progress: Progress
    ) -> None:
        if origin := source.origin:
            progress.each(partial(self._fetch, origin, prefix, progress), files, self.threads)
            return
        large = [file for file in files if file.size > PART_BYTES]
        begun = self._unfinished(prefix) if large else {}
        work: list[Callable[[], None]] = []
        largest = PART_BYTES
        for file in large:
            upload = _Upload(file, prefix + file.name, begun.get(prefix + file.name))
            largest = max(largest, upload.part_bytes)
            work += [
                partial(self._put_part, source, upload, number, progress)
                for number in range(1, upload.count + 1)
            ]
        work += [
            partial(self._put, source, file, prefix + file.name, progress)
            for file in files
            if file.size <= PART_BYTES
        ]
        progress.each(lambda do: do(), work, max(2, min(self.threads, IN_FLIGHT_BYTES // largest)))

    def _call(self, operation: str, key: str, **params: Any) -> dict[str, Any]:
        at: dict[str, Any] = {"Bucket": self.store.bucket, "Key": self.store.prefix + key}
        return self.store.aws.call("s3", operation, **at, **params)

    def _put(self, source: Source, file: SourceFile, key: str, progress: Progress) -> None:
        """S3 refuses the object unless it has the digest that the version was made from."""
        with source.open(file) as stream:
            data = stream.read()
        checksum = base64.b64encode(bytes.fromhex(file.digest)).decode()
        if not self._lane.put_object(key, data, file.digest, checksum):
            try:
                self._call(
                    "put_object", key, Body=data, ChecksumSHA256=checksum, **self.store.encryption
                )
            except AwsError as error:
                if error.code in _MISMATCH:
                    raise SourceChanged(f"{file.name} in channel {source.name}") from error
                raise
        progress.add(file.size)

    def _put_part(self, source: Source, upload: _Upload, number: int, progress: Progress) -> None:
        with source.open(upload.file) as stream:
            stream.seek((number - 1) * upload.part_bytes)
            data = stream.read(upload.part_bytes)
        crc = base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()
        try:
            upload_id = self._begin(upload)
            old = upload.sent.get(number, {})
            if old.get("Size") == len(data) and old.get("ChecksumCRC32", crc) == crc:
                etag = old["ETag"]
            else:
                etag = self._lane.put_part(upload.key, upload_id, number, data, crc)
            part = {"PartNumber": number, "ChecksumCRC32": crc}
            if etag is None:
                reply = self._call("upload_part", upload.key, UploadId=upload_id, Body=data, **part)
                etag = reply["ETag"]
            with upload.lock:
                upload.parts[number] = {**part, "ETag": etag}
                last = len(upload.parts) == upload.count
            if last:
                parts = {"Parts": [part for _, part in sorted(upload.parts.items())]}
                self._call(
                    "complete_multipart_upload",
                    upload.key,
                    UploadId=upload_id,
                    MultipartUpload=parts,
                )
        except AwsError as error:
            # Another machine finished the same upload, or the reply to our own finish was lost.
            if error.code != "NoSuchUpload" or not self._holds(upload.key, upload.file.size):
                raise
        progress.add(len(data))

    def _holds(self, key: str, size: int) -> bool:
        return Entry(key, size) in self.store.list(key.rpartition("/")[0] + "/")

    def _begin(self, upload: _Upload) -> str:
        with upload.lock:
            if upload.id is None:
                upload.id = self._call(
                    "create_multipart_upload",
                    upload.key,
                    ChecksumAlgorithm="CRC32",
                    **self.store.encryption,
                )["UploadId"]
            elif not upload.begun:
                upload.sent = self._parts_sent(upload.key, upload.id)
            upload.begun = True
            return str(upload.id)

    def _parts_sent(self, key: str, upload_id: str) -> dict[int, dict[str, Any]]:
        parts: dict[int, dict[str, Any]] = {}
        with contextlib.suppress(AwsError):  # without this right, the parts are sent again
            while True:
                after = max(parts, default=0)
                page = self._call("list_parts", key, UploadId=upload_id, PartNumberMarker=after)
                parts |= {part["PartNumber"]: part for part in page.get("Parts", ())}
                if not page.get("IsTruncated"):
                    break
        return parts

    def _unfinished(self, prefix: str) -> dict[str, str]:
        """Upload ids by key. One page will do: only a few files are ever under way at once."""
        store = self.store
        try:
            page = store.aws.call(
                "s3", "list_multipart_uploads", Bucket=store.bucket, Prefix=store.prefix + prefix
            )
        except AwsError:
            return {}  # without this right, a large file starts over
        return {
            upload["Key"].removeprefix(store.prefix): upload["UploadId"]
            for upload in page.get("Uploads", ())
        }

    def _fetch(self, origin: S3Origin, prefix: str, progress: Progress, file: SourceFile) -> None:
        """Bucket to bucket: the bytes never pass through this machine."""
        old = {"Bucket": origin.bucket, "Key": origin.prefix + file.name}
        try:
            self._copy(
                old, prefix + file.name, file.size, origin.region, CopySourceIfMatch=etag_of(file)
            )
        except AwsError as error:
            if error.code in GONE:
                raise SourceChanged(f"s3://{origin.bucket}/{old['Key']}") from error
            raise
        progress.add(file.size)

    def _copy(
        self, old: dict[str, str], key: str, size: int, region: str | None = None, **extra: str
    ) -> None:
        store = self.store
        extra |= store.encryption
        if size <= WHOLE_COPY_BYTES:
            # Copying tags would need rights to them.
            self._call("copy_object", key, CopySource=old, TaggingDirective="REPLACE", **extra)
            return
        store.aws.retrying(
            f"copying to {store.uri(key)}",
            lambda: store.aws.client("s3").copy(
                old,
                store.bucket,
                store.prefix + key,
                ExtraArgs=dict(extra),
                SourceClient=store.aws.client("s3", region),
            ),
        )
