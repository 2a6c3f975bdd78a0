"""Failures on demand, and call rates."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from .errors import AwsError
from .ledger import Call

KINDS = ("throttle", "server_error", "lost_reply", "access_denied")

_THROTTLE_CODES = {
    "ec2": "RequestLimitExceeded",
    "iam": "Throttling",
    "sts": "Throttling",
    "cloudformation": "Throttling",
    "cloudwatch": "Throttling",
    "service-quotas": "TooManyRequestsException",
}
_XML_SERVICES = ("s3", "sts", "iam", "ec2", "cloudformation")


@dataclass
class Fault:
    """One injected fault. `hits` counts the times that it has struck."""

    kind: str
    service: str | None = None
    operation: str | None = None
    times: float = 1
    probability: float = 1.0
    skip: int = 0
    when: Callable[[Call], bool] | None = None
    hits: int = 0

    def strikes(self, dice: random.Random) -> bool:
        if self.skip:
            self.skip -= 1
            return False
        if self.hits >= self.times or dice.random() >= self.probability:
            return False
        self.hits += 1
        return True

    def covers(self, call: Call) -> bool:
        return (
            self.service in (None, call.service)
            and self.operation in (None, call.operation)
            and (self.when is None or self.when(call))
        )


class Faults:
    def __init__(self, seed: int):
        self._dice = random.Random(f"faults {seed}")
        self.clear()

    def clear(self) -> None:
        """Remove every fault."""
        self._calls: list[Fault] = []
        self._expired: set[str] = set()
        self._shortages: list[tuple[str | None, Fault]] = []
        self._interruptions = (0.0, 0.0)

    def inject(
        self, kind, service=None, operation=None, *, times=None, probability=None, skip=0, when=None
    ) -> Fault:
        """Fail matching calls: once, `times` times, or each with `probability`."""
        if kind not in KINDS:
            raise ValueError(f"kind is {kind!r}; choose from {KINDS}")
        if times is None:
            times = 1 if probability is None else math.inf
        probability = 1.0 if probability is None else probability
        self._calls.append(Fault(kind, service, operation, times, probability, skip, when))
        return self._calls[-1]

    def expire(self, access_key: str) -> None:
        """Refuse this access key from now on. Any other key works."""
        self._expired.add(access_key)

    def no_capacity(self, instance_type=None, *, times=math.inf, probability=1.0) -> Fault:
        """Fail jobs on this type, or on any, with CapacityError."""
        fault = Fault("no_capacity", times=times, probability=probability)
        self._shortages.append((instance_type, fault))
        return fault

    def interrupt_spot(self, probability: float, within_s: float) -> None:
        """Give each start of a spot job this chance of an interruption in its first seconds."""
        self._interruptions = (probability, within_s)

    def next_interruption_s(self) -> float | None:
        probability, within_s = self._interruptions
        return self._dice.uniform(0, within_s) if self._dice.random() < probability else None

    def has_capacity(self, instance_type: str) -> bool:
        return not any(
            short in (None, instance_type) and fault.strikes(self._dice)
            for short, fault in self._shortages
        )

    def refuse(self, call: Call) -> None:
        """Raise the error, if any, that meets this call before it has an effect."""
        if call.access_key in self._expired:
            raise _error("expired", call)
        for fault in self._calls:
            if fault.kind != "lost_reply" and fault.covers(call) and fault.strikes(self._dice):
                raise _error(fault.kind, call)

    def loses_reply(self, call: Call) -> bool:
        return any(
            fault.kind == "lost_reply" and fault.covers(call) and fault.strikes(self._dice)
            for fault in self._calls
        )


class RateLimits:
    """A token bucket for each operation, holding one second's calls."""

    def __init__(self, rates: dict[str, float]):
        self.rates = dict(rates)
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, call: Call) -> None:
        rate = self.rates.get(call.operation)
        if rate is None:
            return
        full = max(1.0, rate)
        tokens, since = self._buckets.get(call.operation, (full, call.time))
        tokens = min(full, tokens + (call.time - since) * rate)
        if tokens < 1 - 1e-4:  # epoch seconds carry rounding errors
            raise _error("throttle", call)
        self._buckets[call.operation] = (tokens - 1, call.time)


def _error(kind: str, call: Call) -> AwsError:
    s3, xml = call.service == "s3", call.service in _XML_SERVICES
    if kind == "throttle":
        if s3:
            return AwsError("SlowDown", "Please reduce your request rate.", 503)
        return AwsError(_THROTTLE_CODES.get(call.service, "ThrottlingException"), "Rate exceeded")
    if kind == "server_error":
        code = "InternalError" if s3 else "InternalFailure"
        return AwsError(code, "We encountered an internal error. Please try again.", 500)
    if kind == "expired":
        code = "ExpiredToken" if xml else "ExpiredTokenException"
        return AwsError(code, "The security token included in the request is expired")
    message = f"User: {call.access_key} is not authorized to perform: {call.action}"
    if xml:
        code = "UnauthorizedOperation" if call.service == "ec2" else "AccessDenied"
        return AwsError(code, message, 403)
    return AwsError("AccessDeniedException", message)
