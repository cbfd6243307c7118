"""Which headers cross the hop, and what the sidecar's own headers say."""

import re
import time
from collections.abc import Mapping

from sidecar.core import jsontext
from sidecar.core.deadline import Deadline
from sidecar.core.outcome import read_name
from sidecar.core.tags import read_tags
from sidecar.runtime.oracles.transport import Headers
from sidecar.runtime.request import Arrival
from sidecar.server.rejection import Rejected, RejectionCause, rejecting

JSON = ("Content-Type", "application/json")
CREDENTIALS = ("Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key")

_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
# Bodies cross decompressed, and are framed anew.
_FRAMING = {"content-length", "content-encoding", "content-md5", "content-digest", "digest", "etag"}
# Some of these would let a caller steer a held key to another route.
_NOT_TO_ORACLE = frozenset(
    _HOP
    | _FRAMING
    | {name.lower() for name in CREDENTIALS}
    | {"host", "accept-encoding", "expect", "cookie", "origin", "forwarded", "range", "if-none-match"}
    | {"x-method-override", "x-original-url", "x-rewrite-url"}
)
_PREFIXES_NOT_TO_ORACLE = ("sidecar-", "proxy-", "x-forwarded-", "x-http-method")
_TO_ANY_ORIGIN = frozenset(
    {"content-type", "accept", "traceparent", "tracestate", "anthropic-version", "anthropic-beta"}
)
_NOT_TO_CALLER = frozenset(_HOP | _FRAMING | {"set-cookie", "date", "server", "alt-svc", "strict-transport-security"})
_PREFIXES_NOT_TO_CALLER = ("sidecar-", "proxy-", "access-control-")

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{0,200})?")


def to_oracle(headers: Mapping[str, str], key_header: str) -> Headers:
    passed = _crossing(headers, _NOT_TO_ORACLE, _PREFIXES_NOT_TO_ORACLE)
    return [header for header in passed if header[0].lower() != key_header.lower()] if key_header in headers else passed


def to_another_origin(sent: Headers, of_protocol: Headers) -> Headers:
    """Of those that went to the oracle that was called. The caller's word on the API's version goes before ours."""
    kept = {name.lower(): value for name, value in (*of_protocol, *sent)}
    return [(name, value) for name, value in kept.items() if name in _TO_ANY_ORIGIN]


def to_caller(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return _crossing(headers, _NOT_TO_CALLER, _PREFIXES_NOT_TO_CALLER)


def _crossing(headers: Mapping[str, str], names: frozenset[str], prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    passed, hop = [], ""
    for name, value in headers.items():
        lower = name.lower()
        if lower == "connection":
            hop += f",{value.lower()}"
        elif lower not in names and not lower.startswith(prefixes) and _is_plain(value):
            passed.append((name, value))
    if hop and hop not in (",keep-alive", ",close"):
        named = {name.strip() for name in hop.split(",")}
        return [header for header in passed if header[0].lower() not in named]
    return passed


def _is_plain(value: str) -> bool:
    return value.isascii() and value.isprintable()


def read_arrival(
    headers: Mapping[str, str], ts: float, deadline: Deadline, upload_s: float, token: str | None, key_header: str
) -> Arrival:
    """`token` is the sidecar's own, which a caller may send as its API key and which must not travel on."""
    names = CREDENTIALS if key_header in CREDENTIALS else dict.fromkeys(n.title() for n in (*CREDENTIALS, key_header))
    credentials = [
        (name, value)
        for name in names
        if (value := headers.get(name)) and _is_plain(value) and value.rpartition(" ")[2] != token and value != token
    ]
    traceparent = headers.get("traceparent")
    if traceparent and not _TRACEPARENT.fullmatch(traceparent):
        traceparent = None
    traced = ("traceparent", "tracestate") if traceparent else ()
    return Arrival(
        ts=ts,
        at=deadline.arrived_at,
        read_at=time.monotonic(),
        deadline_s=deadline.callers_s,
        upload_s=upload_s,
        key=name_in(headers, "Sidecar-Key"),
        own_version=name_in(headers, "Sidecar-Own-Version"),
        tags=_tags(headers),
        traceparent=traceparent,
        trace_headers=[(name, headers[name]) for name in traced if name in headers and _is_plain(headers[name])],
        credentials=credentials,
    )


def name_in(headers: Mapping[str, str], header: str) -> str | None:
    if not (value := headers.get(header)):
        return None
    with rejecting("a header"):
        return read_name(header, _utf8(value, header).decode())


def own_answers(headers: Mapping[str, str]) -> dict[str, bytes]:
    if not (value := headers.get("Sidecar-Own-Answer")):
        return {}
    with rejecting("Sidecar-Own-Answer must map question ids to answers"):
        return jsontext.members(_utf8(value, "Sidecar-Own-Answer"))


def _tags(headers: Mapping[str, str]) -> bytes | None:
    if not (value := headers.get("Sidecar-Tags")):
        return None
    with rejecting("Sidecar-Tags"):
        return read_tags(_utf8(value, "Sidecar-Tags"))


def _utf8(value: str, header: str) -> bytes:
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{header} must be UTF-8") from None


def callers_deadline_s(headers: Mapping[str, str]) -> float:
    if (value := headers.get("Sidecar-Deadline-Ms")) is None:
        return float("inf")
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,20})?", value) or not float(value):
        raise Rejected(RejectionCause.INVALID_REQUEST, "Sidecar-Deadline-Ms must be a number of milliseconds above 0")
    return float(value) / 1000
