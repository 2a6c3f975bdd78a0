"""Calls to AWS that ride out throttling, outages and renewed credentials."""

import random
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sweepyard.clock import Clock, SystemClock
from sweepyard.errors import AwsError, ConfigError, Unavailable

T = TypeVar("T")

ATTEMPTS = 8
MAX_BACKOFF_S = 20.0
_PASSING = frozenset(
    {
        "ConditionalRequestConflict",
        "RequestLimitExceeded",
        "RequestTimeout",
        "SlowDown",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
    }
)
_EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "RequestExpired"})


class Aws:
    """One region's clients. Making it touches no network and imports no boto3."""

    def __init__(self, region: str, clock: Clock | None = None) -> None:
        self.region = region
        self.clock = clock or SystemClock()
        self._lock = threading.Lock()
        self._session: Any = None
        self._clients: dict[tuple[str, str], Any] = {}

    def client(self, service: str, region: str | None = None) -> Any:
        """A client that never retries by itself: use it inside `retrying`."""
        key = (service, region or self.region)
        with self._lock:
            if key not in self._clients:
                import boto3
                from botocore.config import Config

                self._session = self._session or boto3.Session()
                config = Config(
                    retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=32
                )
                self._clients[key] = self._session.client(service, key[1], config=config)
            return self._clients[key]

    def call(
        self, service: str, operation: str, /, *, region: str | None = None, **params: Any
    ) -> dict[str, Any]:
        """Call `operation` (boto3's name for it). It may be sent more than once."""
        return self.retrying(
            f"{service} {operation}",
            lambda: dict(getattr(self.client(service, region), operation)(**params)),
        )

    def pages(
        self, service: str, operation: str, /, *, token: str = "NextToken", **params: Any
    ) -> Iterator[dict[str, Any]]:
        """Every page, empty ones too. `token` names the field in both request and reply."""
        while True:
            page = self.call(service, operation, **params)
            yield page
            if not page.get(token):
                return
            params[token] = page[token]

    def retrying(self, what: str, action: Callable[[], T]) -> T:
        """Repeat `action` through passing faults. Raises `AwsError` or `Unavailable`."""
        from botocore import exceptions as boto

        for attempt in range(ATTEMPTS):
            try:
                return action()
            except boto.ClientError as error:
                code = error.response.get("Error", {}).get("Code", "")
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
                if code in _EXPIRED:
                    self._forget_credentials()
                elif code not in _PASSING and status < 500 and status != 429:
                    message = error.response.get("Error", {}).get("Message", "")
                    raise AwsError(f"AWS refused {what}: {code}: {message}", code) from error
                fault: Exception = error
            except (boto.NoCredentialsError, boto.ProfileNotFound) as error:
                raise ConfigError(
                    f"No AWS credentials for {what}: {error}. Set AWS_PROFILE, or run "
                    "`aws configure` or `aws sso login`."
                ) from error
            except (
                boto.ConnectionError,
                boto.HTTPClientError,
                boto.IncompleteReadError,
            ) as error:
                fault = error
            except (
                boto.CredentialRetrievalError,
                boto.SSOError,
                boto.TokenRetrievalError,
            ) as error:
                self._forget_credentials()
                fault = error
            if attempt < ATTEMPTS - 1:
                self.clock.sleep(min(MAX_BACKOFF_S, 0.25 * 2**attempt) * random.uniform(0.5, 1))
        raise Unavailable(
            f"{what} still failed after {ATTEMPTS} tries: {fault}. "
            "Check the network and your AWS credentials, then run the same command again."
        ) from fault

    def _forget_credentials(self) -> None:
        """A session reads a credentials file once; a new one sees the renewed keys."""
        with self._lock:
            self._session = None
            self._clients.clear()
