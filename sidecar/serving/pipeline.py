"""The consult pipeline: admit, ask, read the answer, apply the gate, record. It knows nothing of HTTP."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

import msgspec
import orjson
from jmespath.visitor import TreeInterpreter
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.consult import Asked, Consult, Leg, new_id
from sidecar.core.gate import Identity, settle
from sidecar.core.question import Question
from sidecar.core.reasons import FAILURES, Reason
from sidecar.oracles.bodies import by_size
from sidecar.oracles.oracle import Oracle
from sidecar.oracles.transport import Call, Headers, Reply

logger = logging.getLogger(__name__)

#: A timeout counts against an oracle only if it was given at least this share of its time.
FAIR_SHARE = 0.75

# `search` would build a new interpreter for each consult.
_JMESPATH = TreeInterpreter()


class Arrival(msgspec.Struct, frozen=True, kw_only=True):
    """What any request brings beside its question."""

    #: When it arrived: in Unix seconds, and on the monotonic clock.
    ts: float = msgspec.field(default_factory=time.time)
    at: float = msgspec.field(default_factory=time.monotonic)
    #: When its body was complete.
    read_at: float = msgspec.field(default_factory=time.monotonic)
    #: The caller's own, shorter deadline.
    deadline_s: float = float("inf")
    key: str | None = None
    own_version: str | None = None
    traceparent: str | None = None
    trace_headers: Headers = ()
    credentials: Headers = ()


class DecideRequest(msgspec.Struct, frozen=True, kw_only=True):
    arrival: Arrival
    #: The whole body and its parts, as raw JSON.
    body: bytes
    input: bytes
    own_answer: bytes
    criteria: bytes | None = None
    question: Question
    backfill_of: str | None = None


@dataclass
class Pipeline:
    settings: Settings
    oracles: Mapping[str, Oracle]
    #: Takes each finished consult, with the seconds that the sidecar itself spent on it. Must not raise.
    record: Callable[[Consult, float], Awaitable[None]]
    #: Shadow consults that are still running. Shared across reloads, so that shutdown can wait for them all.
    shadows: set[asyncio.Task[Consult]] = field(default_factory=set)

    async def decide(self, decision: DecisionSettings, request: DecideRequest) -> Consult:
        """What to tell the caller. It has been recorded, unless its reason is `shadow`."""
        consult = self._begin(decision, request)
        if self.settings.disabled or decision.mode == "off":
            return await self._finish(replace(consult, reason=Reason.DISABLED), request.arrival)
        if not await by_size(len(request.body), passes_precondition, decision, request.body):
            return await self._finish(replace(consult, reason=Reason.PRECONDITION), request.arrival)
        if decision.mode == "shadow":
            task = asyncio.create_task(self._consult(consult, decision, request))
            self.shadows.add(task)
            task.add_done_callback(self.shadows.discard)
            return consult
        return await self._consult(consult, decision, request)

    async def forward(
        self, oracle: Oracle, call: Call, arrival: Arrival, attachments: str | None = None
    ) -> tuple[Consult, Reply | None]:
        """A drop-in consult, recorded; and the oracle's reply if that is what the caller should get."""
        settings = oracle.settings
        legs: tuple[Leg, ...] = ()
        reply, reason = None, Reason.DISABLED
        if not self.settings.disabled:
            leg, reply = await self._ask(oracle, call, arrival, arrival.at, settings.deadline_s)
            legs, reason = (leg,), leg.reason
        if reason is not Reason.ANSWERED and reason is not Reason.BAD_REQUEST:
            reply = None
        consult = Consult(
            id=new_id(arrival.ts),
            ts=arrival.ts,
            route="proxy",
            reason=reason,
            oracle=settings.name,
            legs=legs,
            key=arrival.key,
            own_version=arrival.own_version,
            traceparent=arrival.traceparent,
            input=call.input,
            attachments=attachments,
            status=(reply.status or 400) if reply else settings.sentinel_status,
        )
        return await self._finish(consult, arrival, sum(leg.elapsed_s for leg in legs)), reply

    async def drain(self) -> None:
        while self.shadows:
            await asyncio.wait(self.shadows)

    async def _consult(self, consult: Consult, decision: DecisionSettings, request: DecideRequest) -> Consult:
        arrival, legs = request.arrival, []
        if decision.mode == "shadow" and len(decision.oracles) > 1:
            legs = await asyncio.gather(*(self._leg(decision, name, request, arrival.at) for name in decision.oracles))
            waited_s = max(leg.elapsed_s for leg in legs)
        else:
            for name in decision.oracles:
                legs.append(await self._leg(decision, name, request, time.monotonic() if legs else arrival.at))
                if legs[-1].reason not in FAILURES:
                    break
            waited_s = sum(leg.elapsed_s for leg in legs)

        last = next((leg for leg in legs if leg.reason not in FAILURES), legs[-1])
        emitted = request.own_answer
        if last.reason is Reason.APPLIED and last.answer:
            emitted = orjson.dumps(last.answer.value)
        consult = replace(consult, reason=last.reason, oracle=last.oracle, legs=tuple(legs), emitted=emitted)
        return await self._finish(consult, arrival, waited_s)

    async def _leg(self, decision: DecisionSettings, name: str, request: DecideRequest, start: float) -> Leg:
        oracle = self.oracles[name]
        asked = Asked(decision.name, request.question, decision.fingerprints[name], request.own_answer)
        try:
            passed = request.arrival.trace_headers, request.arrival.credentials
            call = await by_size(len(request.input), oracle.question_call, asked, request.input, *passed)
            leg, _ = await self._ask(oracle, call, request.arrival, start, decision.deadline_s)
            return apply_gate(decision, leg, request.arrival.own_version)
        except Exception as error:
            logger.exception("internal error in decision %s", decision.name)
            return Leg(oracle=name, reason=Reason.INTERNAL, detail=f"a bug in the sidecar ({type(error).__name__})")

    async def _ask(
        self, oracle: Oracle, call: Call, arrival: Arrival, start: float, total_s: float
    ) -> tuple[Leg, Reply | None]:
        """`total_s` runs from the arrival, and the oracle's own deadline from `start`."""
        own_s = oracle.settings.deadline_s
        configured_end = min(start + own_s, arrival.at + total_s)
        callers_end = arrival.at + arrival.deadline_s
        budget_s = min(configured_end, callers_end) - time.monotonic()
        fair = callers_end >= configured_end and budget_s >= FAIR_SHARE * min(own_s, total_s)
        return await oracle.ask(call, budget_s, fair=fair)

    def _begin(self, decision: DecisionSettings, request: DecideRequest) -> Consult:
        """The consult as it stands before any oracle has had a say: the own answer."""
        arrival = request.arrival
        return Consult(
            id=new_id(arrival.ts),
            ts=arrival.ts,
            route="decide",
            reason=Reason.SHADOW,
            oracle=decision.oracles[0],
            key=arrival.key,
            own_version=arrival.own_version,
            traceparent=arrival.traceparent,
            input=request.input,
            decision=decision.name,
            mode=decision.mode,
            criteria=request.criteria,
            own_answer=request.own_answer,
            emitted=request.own_answer,
            backfill_of=request.backfill_of,
        )

    async def _finish(self, consult: Consult, arrival: Arrival, waited_s: float = 0.0) -> Consult:
        now = time.monotonic()
        consult = replace(consult, elapsed_s=now - arrival.at)
        await self.record(consult, max(now - arrival.read_at - waited_s, 0.0))
        return consult


def passes_precondition(decision: DecisionSettings, body: bytes) -> bool:
    """Only JSON true passes. An expression that cannot be evaluated on this body, such as length(null), does not."""
    if decision.precondition is None:
        return True
    try:
        return _JMESPATH.visit(decision.precondition.parsed, jsontext.parse(body)) is True
    except Exception:
        return False


def apply_gate(decision: DecisionSettings, leg: Leg, own_version: str | None) -> Leg:
    gate = decision.gates.get(leg.oracle)
    if leg.reason is not Reason.ANSWERED or (answer := leg.answer) is None:
        return replace(leg, gate=gate)
    asked = leg.asked[0]
    misfit = gate and gate.misfit(Identity(leg.oracle, leg.model, asked.fingerprint, own_version))
    reason = settle(
        jsontext.parse(asked.own_answer or b"null"),
        answer,
        option_count=len(asked.question.options),
        mode=decision.mode,
        gate=None if misfit else gate,
    )
    return replace(leg, reason=reason, gate=gate, misfit=misfit)
