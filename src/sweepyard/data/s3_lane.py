"""A short cut for S3's two hot calls, PUT and LIST.

Most of what a small upload costs is boto3 building the call, and most of what a listing costs is
boto3 parsing dates that staging does not need.
"""

from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from sweepyard.store import S3Store

#: After this many failures the lane closes, and boto3 sends the rest.
MAX_FAILURES = 20
_UNSIGNED = "UNSIGNED-PAYLOAD"


class Lane:
    """Signs and sends with the client's own credentials, endpoint and connections.

    It never retries and explains nothing: the caller repeats what failed through boto3.
    """

    def __init__(self, store: S3Store) -> None:
        self._store = store
        self._failures = 0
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
        return self._send("PUT", key, {}, headers, data, sha256_hex) is not None

    def put_part(self, key: str, upload_id: str, number: int, data: bytes, crc: str) -> str | None:
        """Returns the part's ETag."""
        query = {"partNumber": str(number), "uploadId": upload_id}
        reply = self._send("PUT", key, query, {"x-amz-checksum-crc32": crc}, data)
        return None if reply is None else reply.headers.get("ETag")

    def sizes(self, prefix: str) -> dict[str, int] | None:
        """Of the objects under a prefix, by name."""
        query = {"list-type": "2", "prefix": self._store.prefix + prefix}
        sizes = {}
        while (reply := self._send("GET", None, query, {})) is not None:
            try:
                page = ElementTree.fromstring(reply.content)
            except ElementTree.ParseError:
                return None  # a key that XML cannot hold
            for item in page.iterfind("{*}Contents"):
                name = item.findtext("{*}Key", "").removeprefix(query["prefix"])
                sizes[name] = int(item.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return sizes
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")
        return None

    def _send(
        self,
        method: str,
        key: str | None,
        query: dict[str, str],
        headers: dict[str, str],
        data: bytes = b"",
        payload: str = _UNSIGNED,
    ) -> Any:
        """The reply, if it is a success. `payload` is the body's digest, to sign."""
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        if self._failures >= MAX_FAILURES:
            return None
        try:
            client = self._store.aws.client("s3")
            path = quote(self._store.prefix + key, safe="/~") if key else ""
            url = _address(client.meta.endpoint_url, self._store.bucket, path)
            url += "?" * bool(query) + urlencode(query, quote_via=quote)
            request = AWSRequest(method, url, headers, data)
            credentials = client._get_credentials().get_frozen_credentials()
            signer = S3SigV4Auth(credentials, "s3", client.meta.region_name)
            signer.payload = lambda request: payload  # or it would hash the body again
            signer.add_auth(request)
            reply = client._endpoint.http_session.send(request.prepare())
            if reply.status_code == 200:
                return reply
        except Exception:  # whatever it was, boto3 meets it next and knows what to do
            pass
        self._failures += 1
        return None


def _address(endpoint: str, bucket: str, path: str) -> str:
    """As boto3 does: AWS wants the bucket in the host name, if its certificate covers that."""
    if (
        endpoint.startswith("https://s3.")
        and endpoint.endswith(".amazonaws.com")
        and "." not in bucket
    ):
        return f"https://{bucket}.{endpoint.removeprefix('https://')}/{path}"
    return f"{endpoint.rstrip('/')}/{bucket}{'/' * bool(path)}{path}"
