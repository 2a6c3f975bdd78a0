"""A short cut for S3's PUT. Most of what a small upload costs is boto3 building the call."""

from typing import Any
from urllib.parse import quote, urlencode

from sweepyard.store import S3Store

#: After this many failures the lane closes, and boto3 sends the rest.
MAX_FAILURES = 20
_PROBE = "probe"


class Lane:
    """Signs and sends with the client's own credentials, endpoint and connections.

    It never retries and explains nothing: the caller repeats a failed PUT through boto3.
    """

    def __init__(self, store: S3Store) -> None:
        self._store = store
        self._failures = 0
        self._base: str | None = None
        self._encryption = {
            header: store.encryption[name]
            for name, header in (
                ("ServerSideEncryption", "x-amz-server-side-encryption"),
                ("SSEKMSKeyId", "x-amz-server-side-encryption-aws-kms-key-id"),
            )
            if name in store.encryption
        }

    def put_object(self, key: str, data: bytes, sha256_hex: str, sha256_base64: str) -> bool:
        headers = {**self._encryption, "x-amz-checksum-sha256": sha256_base64}
        return self._put(key, "", data, sha256_hex, headers) is not None

    def put_part(self, key: str, upload_id: str, number: int, data: bytes, crc: str) -> str | None:
        """Returns the part's ETag."""
        query = "?" + urlencode({"partNumber": number, "uploadId": upload_id}, quote_via=quote)
        return self._put(key, query, data, "UNSIGNED-PAYLOAD", {"x-amz-checksum-crc32": crc})

    def _put(
        self, key: str, query: str, data: bytes, payload: str, headers: dict[str, str]
    ) -> str | None:
        if self._failures >= MAX_FAILURES:
            return None
        try:
            client = self._store.aws.client("s3")
            url = self._address(client) + quote(self._store.prefix + key, safe="/~") + query
            reply = client._endpoint.http_session.send(_signed(client, url, data, payload, headers))
            if reply.status_code == 200:
                return str(reply.headers["ETag"])
        except Exception:  # whatever it was, boto3 meets it next and knows what to do
            pass
        self._failures += 1
        return None

    def _address(self, client: Any) -> str:
        if self._base is None:
            params = {"Bucket": self._store.bucket, "Key": _PROBE}
            url = client.generate_presigned_url("put_object", params)
            self._base = url.partition("?")[0].removesuffix(_PROBE)
        return self._base


def _signed(client: Any, url: str, data: bytes, payload: str, headers: dict[str, str]) -> Any:
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest

    credentials = client._get_credentials().get_frozen_credentials()
    signer = S3SigV4Auth(credentials, "s3", client.meta.region_name)
    signer.payload = lambda request: payload  # known already, so the body is not hashed again
    request = AWSRequest("PUT", url, headers, data)
    signer.add_auth(request)
    return request.prepare()
