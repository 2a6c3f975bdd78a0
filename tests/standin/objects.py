"""S3 as SageMaker itself sees it: no HTTP, no faults and no line in the ledger."""

from .errors import AwsError


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


class Objects:
    def __init__(self, moto, timeline):
        self._moto = moto
        self._timeline = timeline

    def region_of(self, bucket: str) -> str | None:
        """The bucket's region, or None if there is no such bucket."""
        with self._timeline:
            found = self._moto.backend("s3").buckets.get(bucket)
            return found.region_name if found else None

    def create_bucket(self, bucket: str, region: str) -> None:
        with self._timeline:
            self._moto.backend("s3").create_bucket(bucket, region)

    def get(self, uri: str) -> bytes | None:
        with self._timeline:
            found = self._find(uri)
            return None if found is None else found.value

    def exists(self, uri: str) -> bool:
        with self._timeline:
            return self._find(uri) is not None

    def put(self, uri: str, data: bytes | str) -> None:
        bucket, key = split_uri(uri)
        with self._timeline:
            if not self.region_of(bucket):
                raise AwsError("NoSuchBucket", f"The bucket {bucket} does not exist", 404)
            data = data.encode() if isinstance(data, str) else data
            self._moto.stamp(self._moto.backend("s3").put_object(bucket, key, data))

    def delete(self, uri: str) -> None:
        with self._timeline:
            self._moto.backend("s3").delete_object(*split_uri(uri))

    def list(self, prefix: str) -> list[str]:
        """The sorted URIs that start with `prefix`."""
        bucket, start = split_uri(prefix)
        with self._timeline:
            found = self._moto.backend("s3").buckets.get(bucket)
            keys = [key for key in dict.keys(found.keys) if key.startswith(start)] if found else []
            uris = (f"s3://{bucket}/{key}" for key in sorted(keys))
            return [uri for uri in uris if self._find(uri) is not None]

    def _find(self, uri: str):
        bucket, key = split_uri(uri)
        s3 = self._moto.backend("s3")
        return s3.get_object(bucket, key) if bucket in s3.buckets else None
