"""What a caller asks for, however it reached the sidecar."""

import math
import time

import msgspec

from sidecar.core.deadline import Deadline
from sidecar.core.question import Question
from sidecar.runtime.byte_budget import ByteBudget, Reservation
from sidecar.runtime.oracles.transport import Headers


class Arrival(msgspec.Struct, frozen=True, kw_only=True):
    """What any request brings beside its question."""

    #: When it arrived: in Unix seconds, and on the monotonic clock.
    ts: float = msgspec.field(default_factory=time.time)
    at: float = msgspec.field(default_factory=time.monotonic)
    #: When its body was complete.
    read_at: float = msgspec.field(default_factory=time.monotonic)
    #: The caller's own, shorter deadline.
    deadline_s: float = math.inf
    key: str | None = None
    own_version: str | None = None
    #: Raw JSON.
    tags: bytes | None = None
    traceparent: str | None = None
    trace_headers: Headers = ()
    credentials: Headers = ()
    #: The room that its body takes, which a shadow consult keeps after the reply has left.
    claim: Reservation = msgspec.field(default_factory=lambda: Reservation(ByteBudget()))

    def deadline(self, configured_s: float) -> Deadline:
        upload_s = 0.0 if self.claim.has_waited else self.read_at - self.at
        return Deadline(self.at, configured_s, self.deadline_s, upload_s)


class DecideRequest(msgspec.Struct, frozen=True, kw_only=True):
    arrival: Arrival
    #: The whole body and its parts, as raw JSON.
    body: bytes
    input: bytes
    own_answer: bytes
    criteria: bytes | None = None
    question: Question
    backfill_of: str | None = None
