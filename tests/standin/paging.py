"""Pages, and tokens that stay valid while the list grows."""

import base64
import json

from .errors import AwsError


def to_token(position) -> str:
    return base64.b64encode(json.dumps(position).encode()).decode()


def from_token(token: str, error_code: str = "ValidationException"):
    try:
        return json.loads(base64.b64decode(token, validate=True))
    except ValueError:
        raise AwsError(error_code, "The specified next token is invalid.") from None


def page(items, key, size: int, token: str | None, descending: bool = False):
    """One page of `items` and the next token. `key` gives each item a distinct tuple."""
    ordered = sorted(items, key=key, reverse=descending)
    if token:
        last = tuple(from_token(token))
        ordered = [
            item for item in ordered if (key(item) < last if descending else key(item) > last)
        ]
    return ordered[:size], to_token(key(ordered[size - 1])) if len(ordered) > size else None


def in_period(moment: float, params: dict, field: str) -> bool:
    """Whether `moment` passes a list call's `<field>After` and `<field>Before`."""
    after, before = params.get(f"{field}After"), params.get(f"{field}Before")
    return (after is None or moment > after) and (before is None or moment < before)
