"""What a caller asks for. Each route is an adapter to this one type."""

import math
import time
from collections.abc import Callable, Iterable, Mapping

import msgspec

from sidecar.config.settings import DecisionSettings, OracleSettings, QuestionSettings
from sidecar.core import jsontext
from sidecar.core.case import Case
from sidecar.core.consult import Asked, Route
from sidecar.core.deadline import Deadline
from sidecar.core.question import Question
from sidecar.runtime.offload import by_size
from sidecar.runtime.oracles.transport import Call, Headers


class Arrival(msgspec.Struct, frozen=True, kw_only=True):
    """What any request brings beside its questions."""

    #: When it arrived: in Unix seconds, and on the monotonic clock.
    ts: float = msgspec.field(default_factory=time.time)
    at: float = msgspec.field(default_factory=time.monotonic)
    #: When its body was complete, and how much of the wait for it was the caller's doing.
    read_at: float = msgspec.field(default_factory=time.monotonic)
    upload_s: float = 0.0
    #: The caller's own, shorter deadline.
    deadline_s: float = math.inf
    key: str | None = None
    own_version: str | None = None
    #: Raw JSON.
    tags: bytes | None = None
    traceparent: str | None = None
    trace_headers: Headers = ()
    credentials: Headers = ()

    def deadline(self, configured_s: float) -> Deadline:
        return Deadline(self.at, configured_s, self.deadline_s, self.upload_s)


class QuestionToSettle(msgspec.Struct, frozen=True, kw_only=True):
    """A question on which the caller gets either its own answer back, or an oracle's."""

    id: str
    settings: QuestionSettings
    #: With the request's variables and criteria.
    wording: Question
    #: Raw JSON.
    own_answer: bytes
    #: The values that its answer depends on.
    variables: Mapping[str, str] = {}

    def put_to(self, oracle: str) -> Asked:
        return Asked(self.id, self.wording, self.settings.fingerprints[oracle], self.own_answer, self.variables)


def sent_to(oracle: str, questions: Iterable[QuestionToSettle]) -> list[Asked]:
    """All but those that are worked out."""
    return [each.put_to(oracle) for each in questions if not each.settings.when]


class ConsultRequest(msgspec.Struct, frozen=True, kw_only=True):
    arrival: Arrival
    #: The first, and then its fallbacks.
    oracles: tuple[str, ...]
    deadline: Deadline
    #: Raw JSON, like `body`, `criteria` and `variables`.
    input: bytes
    #: The memory that its own questions take once they are parsed, beyond its body.
    parsed_size: int = 0
    #: That of its input in each call after the first, which is not taken until they are sent.
    copies_size: int = 0

    # The decide route: the sidecar words each question, and settles it against its gate.
    decision: DecisionSettings | None = None
    #: By id, in the decision's order.
    questions: Mapping[str, QuestionToSettle] = {}
    #: What the precondition reads.
    body: bytes = b""
    criteria: bytes | None = None
    variables: bytes | None = None
    backfill_of: str | None = None

    # The drop-in route: the caller's own request goes to the oracle, and the oracle's reply to the caller.
    forwarded: Call | None = None
    #: The same call for a fallback or a mirror of the same protocol. None if no other oracle may take it.
    call_for: Callable[[OracleSettings], Call] | None = None
    #: A hash of any files that came with the input.
    attachments: str | None = None

    @property
    def names_questions(self) -> bool:
        return self.decision is not None and self.decision.names_questions

    @property
    def size(self) -> int:
        """Of the body."""
        return len(self.forwarded.body if self.forwarded else self.body)

    async def case(self) -> Case:
        key = self.arrival.key
        return Case(key, await by_size(len(self.input), jsontext.digest, self.input) if key is None else None)

    @property
    def route(self) -> Route:
        return "proxy" if self.forwarded else "decide"
