"""What vendors say beside an answer: when a model will be retired, when to try again, and their id for a request."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

from sidecar.core.text import printable

# TypeSafe, OpenAI and most gateways, Anthropic, Azure and Bedrock, in that order.
_REQUEST_ID_HEADERS = ("x-typesafe-request-id", "x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_LONGEST_REQUEST_ID = 200
#: The headers of a failed reply that are of use to a caller who gets a sentinel in its place.
ABOUT_A_FAILURE = frozenset({"retry-after", "retry-after-ms", *_REQUEST_ID_HEADERS})
# OpenAI, Anthropic, OpenRouter and Mistral, in that order.
_DATE_FIELDS = ("shutdown_date", "retires_at", "expiration_date", "deprecation")


def in_reply(headers: Mapping[str, str], reply: Any) -> float | None:
    """From Sunset or Gemini's `modelStatus`. A Deprecation header dates only advice to move on (RFC 9745)."""
    status = reply.get("modelStatus") if isinstance(reply, dict) else None
    in_body = status.get("retirementTime") if isinstance(status, dict) else None
    if in_body is None and "Sunset" not in headers:
        return None
    return _moment(headers.get("Sunset")) or _moment(in_body)


def in_listing(listing: Any, names: tuple[str, ...], now: float) -> float | None:
    """From a list of models, or one model's entry. Absence from a list proves nothing."""
    for entry in _entries(listing):
        if entry.get("id") in names or entry.get("name") in names:
            for moment in filter(None, (_moment(entry.get(field)) for field in _DATE_FIELDS)):
                # A date that has passed while the model is still active was put off.
                if moment > now or entry.get("lifecycle") != "active":
                    return moment
    return None


def models_in(listing: Any) -> list[str]:
    names = (entry.get("id") or entry.get("name") for entry in _entries(listing))
    return [name for name in names if isinstance(name, str)]


def _entries(listing: Any) -> list[dict[str, Any]]:
    entries = listing.get("data") or listing.get("models") or [listing] if isinstance(listing, dict) else listing
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def next_page(listing: Any) -> str | None:
    """The query for the rest of a list of models, which Anthropic gives 20 at a time."""
    last = listing.get("last_id") if isinstance(listing, dict) and listing.get("has_more") is True else None
    return urlencode({"after_id": last}, errors="replace") if isinstance(last, str) else None


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """Seconds to wait; 0 if the vendor does not say."""
    for name, unit in (("retry-after-ms", 0.001), ("Retry-After", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    return max((_moment(headers.get("Retry-After")) or now) - now, 0)


def request_id(headers: Mapping[str, str]) -> str | None:
    """What a vendor's support asks for."""
    for name in _REQUEST_ID_HEADERS:
        if value := headers.get(name):
            is_plain = value.isprintable() and len(value) <= _LONGEST_REQUEST_ID
            return value if is_plain else printable(value, _LONGEST_REQUEST_ID)
    return None


def _moment(value: Any) -> float | None:
    """Unix seconds from `@seconds`, seconds, an ISO date or an HTTP date."""
    if type(value) not in (str, int):
        return None
    text = str(value).strip().removeprefix("@")
    for parse in (lambda t: datetime.fromtimestamp(int(t), UTC), datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = parse(text)
            seconds: float = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError, OSError):
            continue
        return seconds if seconds > 0 else None
    return None
