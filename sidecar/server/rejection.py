"""Requests that are no consult: answered with an error that names the cause."""

from enum import StrEnum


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
