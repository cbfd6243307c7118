"""Requests that are no consult: answered with an error that names the cause."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import TypeVar

from sidecar.core import jsontext
from sidecar.core.text import printable

T = TypeVar("T")


class RejectionCause(StrEnum):
    NOT_JSON = "not_json"
    TOO_DEEP = "too_deep"
    INVALID_REQUEST = "invalid_request"
    BAD_ENCODING = "bad_encoding"
    UNAUTHORIZED = "unauthorized"
    CROSS_ORIGIN = "cross_origin"
    UNKNOWN_NAME = "unknown_name"
    UNKNOWN_ROUTE = "unknown_route"
    WRONG_METHOD = "wrong_method"
    TOO_SLOW = "too_slow"
    TOO_LARGE = "too_large"
    UNKNOWN_ENCODING = "unknown_encoding"
    BUSY = "busy"


_STATUS = {
    RejectionCause.UNAUTHORIZED: 401,
    RejectionCause.CROSS_ORIGIN: 403,
    RejectionCause.UNKNOWN_NAME: 404,
    RejectionCause.UNKNOWN_ROUTE: 404,
    RejectionCause.WRONG_METHOD: 405,
    RejectionCause.TOO_SLOW: 408,
    RejectionCause.TOO_LARGE: 413,
    RejectionCause.UNKNOWN_ENCODING: 415,
    RejectionCause.BUSY: 503,
}


class Rejected(Exception):
    def __init__(self, cause: RejectionCause, message: str, allow: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = _STATUS.get(cause, 400)
        #: The methods that the route does take.
        self.allow = allow


@contextmanager
def rejecting(what: str) -> Iterator[None]:
    try:
        yield
    except jsontext.TooDeep as error:
        raise Rejected(RejectionCause.TOO_DEEP, f"{what}: {error}") from None
    except jsontext.TooMany as error:
        raise Rejected(RejectionCause.TOO_LARGE, f"{what}: {error}") from None
    except jsontext.NotJson as error:
        raise Rejected(RejectionCause.NOT_JSON, f"{what}: {error}") from None
    except ValueError as error:
        raise Rejected(RejectionCause.INVALID_REQUEST, f"{what}: {error}") from None


def named(kind: str, known: Mapping[str, T], name: str) -> T:
    if name not in known:
        message = f"unknown {kind} '{printable(name)}'; the configured ones are: {', '.join(known) or 'none'}"
        raise Rejected(RejectionCause.UNKNOWN_NAME, message)
    return known[name]
