"""One consult, as a frozen value. The log, the metrics, the trace and the reply are separate readers of it."""

import os
from collections.abc import Mapping
from typing import Literal

import msgspec

from sidecar.core.answer import OracleAnswer
from sidecar.core.gate import Gate, Mode
from sidecar.core.question import Question
from sidecar.core.reasons import Reason

Route = Literal["decide", "proxy"]
#: A fallback follows a failure, and an escalation an answer that did not clear its gate.
Role = Literal["first", "fallback", "escalation", "mirror"]
#: Why a request went to a vendor. The last three reach no model, and have no record.
CallKind = Literal["first", "retry", "resend", "hedge", "mirror", "probe", "listing", "keepalive", "token_count"]


def new_id(now: float) -> str:
    """32 hex digits that sort by time and are unique across replicas."""
    return f"{int(now * 1000):012x}{os.urandom(10).hex()}"


class Asked(msgspec.Struct, frozen=True):
    """A question as one request puts it."""

    id: str
    question: Question
    fingerprint: str
    #: Raw JSON. None when a drop-in caller sent none, which is not the same as `null`, an abstention.
    own_answer: bytes | None = None
    #: The values that its answer depends on.
    variables: Mapping[str, str] = {}


class Usage(msgspec.Struct, frozen=True):
    #: The whole input, cached or not.
    input_tokens: int
    output_tokens: int
    #: The parts of the input that were read from the vendor's cache, and written to it. Each has a price of its own.
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class Settlement(msgspec.Struct, frozen=True):
    """What the caller gets for one question, if this oracle has the last word on it."""

    question: str
    oracle: str
    reason: Reason
    #: Raw JSON. The two are the same unless the reason is `applied`.
    own_answer: bytes
    emitted: bytes
    gate: Gate | None = None
    #: Why the gate does not fit this reply.
    misfit: str | None = None
    #: Why the gate may not be applied, whether or not it fits.
    why_withdrawn: str | None = None
    #: What the oracle said, applied or not, and which model said it.
    answer: OracleAnswer | None = None
    model: str | None = None
    #: The question reached this oracle, and the answer cleared a gate that fits: whatever the mode and the own answer.
    clears: bool = False
    #: The case is in the sample on which the gate is judged: outside `enforce_share`, or for one that was measured
    #: on agreement, within the mirror's share. Only for a gate that ignores the own answer.
    is_sampled: bool = False
    #: If this oracle gave no view: the last one before it that did.
    earlier: "Settlement | None" = None

    @property
    def last_view(self) -> "Settlement":
        """Whose suggestion the caller gets."""
        return self.earlier or self

    @property
    def source(self) -> Literal["oracle", "own"]:
        return "oracle" if self.reason is Reason.APPLIED else "own"


class Leg(msgspec.Struct, frozen=True, kw_only=True):
    """What came of asking one oracle. One that takes a single question at a time has a leg for each."""

    oracle: str
    role: Role = "first"
    reason: Reason
    asked: tuple[Asked, ...] = ()
    #: For each question asked, its answer or why it has none. Empty when the whole call failed.
    answers: tuple[OracleAnswer | Reason, ...] = ()
    detail: str | None = None
    status: int | None = None
    requested_model: str | None = None
    model: str | None = None
    #: The reply named no model, so `model` is the one requested.
    model_assumed: bool = False
    #: Where such a reply came from: the URL's path or the command, and the host.
    endpoint: str | None = None
    host: str | None = None
    calls: dict[CallKind, int] = {}
    #: The vendor's own id for the request that gave the reply.
    request_id: str | None = None
    #: When the vendor has said that it will retire the pin, in Unix seconds.
    retires_at: float | None = None
    elapsed_s: float = 0.0
    usage: Usage | None = None
    #: Of all its calls, if the oracle has a price.
    cost: float | None = None
    #: What a budget in money has kept beyond that, for calls that reported no usage.
    kept_estimate: float = 0.0
    #: On the decide route, one for each question that it was asked.
    settlements: tuple[Settlement, ...] = ()

    @property
    def attempts(self) -> int:
        return sum(self.calls.values())

    @property
    def was_served(self) -> bool:
        """A model took the request, whether or not what it said was of use."""
        return self.reason is Reason.ANSWERED or self.reason is Reason.REFUSED or self.model is not None

    @property
    def results(self) -> tuple[OracleAnswer | Reason, ...]:
        """For each question asked, its answer or why it has none."""
        return self.answers or (self.reason,) * len(self.asked)

    @property
    def answer(self) -> OracleAnswer | None:
        """The answer to the first question."""
        return self.answers[0] if self.answers and isinstance(self.answers[0], OracleAnswer) else None


class Consult(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    #: When the request arrived, in Unix seconds.
    ts: float
    route: Route
    reason: Reason
    #: The oracle whose leg gave the reason; when none was asked, the first that would have been.
    oracle: str
    legs: tuple[Leg, ...] = ()
    elapsed_s: float = 0.0
    #: The sidecar's own part of that, from the whole body to the record.
    overhead_s: float = 0.0
    key: str | None = None
    own_version: str | None = None
    #: Set if this is no consult of its own, but a mirror's view of that one. What was emitted is still that one's.
    mirror_of: str | None = None
    #: The caller's W3C trace context, if it was valid.
    traceparent: str | None = None
    #: Raw JSON, like `tags`, `criteria` and `variables`.
    input: bytes = b"null"
    tags: bytes | None = None

    # The decide route only.
    decision: str | None = None
    mode: Mode | None = None
    criteria: bytes | None = None
    variables: bytes | None = None
    #: The decision has `questions`, so each has its own reason, gate and emitted answer.
    names_questions: bool = False
    #: The one that stands for each question.
    settlements: tuple[Settlement, ...] = ()
    #: Set by `sidecar backfill`: the row that was sent again.
    backfill_of: str | None = None
    #: Set by `sidecar migrate`, if it sent only the rows that earlier gates pass on: it names those gates.
    backfill_after: str | None = None

    # The drop-in route only: the HTTP status that the caller got, and a hash of any files sent with the input.
    status: int | None = None
    attachments: str | None = None
