"""The narrow interface that HTTP, command and recorded oracles share."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import msgspec

from sidecar.core.consult import Asked
from sidecar.core.reasons import Reason

Headers = Sequence[tuple[str, str]]


class Call(msgspec.Struct, frozen=True, kw_only=True):
    method: str = "POST"
    #: Below the oracle's `url`.
    path: str
    query: str = ""
    headers: Headers = ()
    #: The caller's own credential headers, which go out only when the oracle holds no key.
    credentials: Headers = ()
    body: bytes = b""

    # What the body asks.
    model: str | None = None
    input: bytes = b"null"
    asked: tuple[Asked, ...] = ()
    opaque: bool = False

    #: A drop-in caller wrote the body, and may have asked for a reply that the sidecar cannot read.
    is_callers_own: bool = False
    is_probe: bool = False
    is_token_count: bool = False
    #: It changes something at the vendor, such as a stored conversation, so a hedge would do that twice.
    is_stateful: bool = False
    on_new_connection: bool = False
    #: Called when the reply has come, and must wait for the sidecar: for memory, or for its turn to be read.
    on_held_up: Callable[[], None] = lambda: None

    @property
    def is_question(self) -> bool:
        """Listing the models or counting tokens says nothing about whether the oracle can answer."""
        return self.method == "POST" and not self.is_token_count


class Reply(msgspec.Struct, frozen=True):
    #: 0 for an error that came without a status.
    status: int
    #: Decompressed.
    body: bytes
    headers: Mapping[str, str] = {}
    #: If it came this soon, it was only the end of a pooled connection, and the request may be sent again.
    stale_within_s: float = -math.inf


class Failure(Exception):
    """No reply came."""

    def __init__(
        self, reason: Reason, detail: str, quote: str | None = None, stale_within_s: float = -math.inf
    ) -> None:
        """`detail` is in our words, and `quote` in the oracle's. `stale_within_s` is as on a Reply."""
        super().__init__(detail)
        self.reason, self.quote, self.stale_within_s = reason, quote, stale_within_s


class Transport(Protocol):
    async def send(self, call: Call) -> Reply:
        """Raises Failure. The deadline arrives as cancellation, which must release everything."""
