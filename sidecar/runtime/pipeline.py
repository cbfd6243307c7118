"""The consult pipeline: admit, ask, read the answer, apply the gate, record."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.case import Case, draw
from sidecar.core.consult import Asked, Consult, Leg, Route, new_id
from sidecar.core.deadline import Deadline
from sidecar.core.gate import settle
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import FAILURES, Reason
from sidecar.runtime.admission import AdmissionQueue
from sidecar.runtime.byte_budget import ByteBudgets, Reservation
from sidecar.runtime.offload import LARGE, by_size
from sidecar.runtime.oracles.oracle import Oracle
from sidecar.runtime.oracles.transport import Call, Reply
from sidecar.runtime.precondition import passes_precondition
from sidecar.runtime.request import Arrival, DecideRequest
from sidecar.runtime.withdrawal_cache import WithdrawalCache

logger = logging.getLogger(__name__)

#: Takes each finished consult, and must not raise. A reply waits for its readers, which go in order.
Reader = Callable[[Consult], Awaitable[None] | None]


@dataclass
class Pipeline:
    settings: Settings
    oracles: Mapping[str, Oracle]
    readers: Sequence[Reader]
    withheld: WithdrawalCache = field(default_factory=WithdrawalCache)
    # These three are handed on at a reload.
    rooms: ByteBudgets = field(default_factory=ByteBudgets)
    admission: AdmissionQueue = field(default_factory=AdmissionQueue)
    shadows: set[asyncio.Task[Consult]] = field(default_factory=set)

    async def decide(self, decision: DecisionSettings, request: DecideRequest) -> Consult:
        """What to tell the caller. It has been recorded, unless it goes on in shadow."""
        if decision.enforce_share < 1 and decision.mode == "enforce":
            decision = await by_size(len(request.input), _as_rolled_out, decision, request)
        arrival, consult = request.arrival, _with_own_answer(decision, request)
        deadline = arrival.deadline(decision.deadline_s)

        shed = not await self._admit(deadline, self.oracles[consult.oracle])
        if self.settings.disabled or decision.mode == "off":
            return await self._record(replace(consult, reason=Reason.DISABLED), arrival)
        if not await by_size(len(request.body), passes_precondition, decision, request.body):
            return await self._record(replace(consult, reason=Reason.PRECONDITION), arrival)

        async def ask(name: str, *, is_fallback: bool = False, has_fallback: bool = False) -> Leg:
            oracle = self.oracles[name]
            asked = Asked(decision.name, request.question, decision.fingerprints[name], request.own_answer)
            try:
                passed = arrival.trace_headers, arrival.credentials
                call = await by_size(len(request.body), oracle.question_call, asked, request.input, *passed)
                time_budget = deadline.time_budget(
                    oracle.settings.deadline_s, time.monotonic(), is_fallback=is_fallback
                )
                with Reservation(self.rooms.replies) as claim:
                    call = replace(call, reply_claim=claim)
                    leg = (await oracle.ask(call, time_budget, shed=shed, has_fallback=has_fallback)).leg
                return apply_gate(decision, leg, arrival.own_version, self.withheld)
            except Exception as error:
                logger.exception("internal error in decision %s", decision.name)
                return Leg(oracle=name, reason=Reason.INTERNAL, detail=f"a bug in the sidecar ({type(error).__name__})")

        async def ask_all() -> Consult:
            first, *others = decision.oracles
            legs = await asyncio.gather(*map(ask, decision.oracles)) if others else [await ask(first)]
            return await self._record(_concluded(consult, legs), arrival, max(leg.elapsed_s for leg in legs))

        if decision.mode == "shadow":
            self._go_on_in_shadow(ask_all(), arrival.claim)
            return consult
        legs: list[Leg] = []
        for name in decision.oracles:
            legs.append(await ask(name, is_fallback=bool(legs), has_fallback=name != decision.oracles[-1]))
            if legs[-1].reason not in FAILURES:
                break
        return await self._record(_concluded(consult, legs), arrival, sum(leg.elapsed_s for leg in legs))

    async def forward(
        self, oracle: Oracle, call: Call, arrival: Arrival, attachments: str | None = None
    ) -> tuple[Consult, Reply | None]:
        """A drop-in consult, recorded; and the oracle's reply if that is what the caller should get."""
        settings = oracle.settings
        consult = _begun("proxy", settings.name, arrival, input=call.input, attachments=attachments)
        deadline = arrival.deadline(settings.deadline_s)

        shed = not await self._admit(deadline, oracle)
        if self.settings.disabled:
            consult = replace(consult, reason=Reason.DISABLED, status=settings.sentinel_status)
            return await self._record(consult, arrival), None

        leg, reply, _ = await oracle.ask(call, deadline.time_budget(settings.deadline_s, time.monotonic()), shed=shed)
        if leg.reason is not Reason.ANSWERED and leg.reason is not Reason.BAD_REQUEST:
            reply = None
        status = (reply.status or 400) if reply else settings.sentinel_status
        consult = replace(consult, reason=leg.reason, legs=(leg,), status=status)
        return await self._record(consult, arrival, leg.elapsed_s), reply

    async def drain(self) -> None:
        while self.shadows:
            await asyncio.wait(self.shadows)

    def _admit(self, deadline: Deadline, first: Oracle) -> Awaitable[bool]:
        return self.admission.enter(by=deadline.worth_starting_until(first.settings.deadline_s, time.monotonic()))

    def _go_on_in_shadow(self, rest: Coroutine[Any, Any, Consult], claim: Reservation) -> None:
        task = asyncio.create_task(rest)
        claim.keep_until_done(task)
        self.shadows.add(task)
        task.add_done_callback(self.shadows.discard)

    async def _record(self, consult: Consult, arrival: Arrival, waited_s: float = 0.0) -> Consult:
        now = time.monotonic()
        consult = replace(consult, elapsed_s=now - arrival.at, overhead_s=max(now - arrival.read_at - waited_s, 0.0))
        for reader in self.readers:
            if (reading := reader(consult)) is not None:
                await reading
                consult = replace(consult, overhead_s=max(time.monotonic() - arrival.read_at - waited_s, 0.0))
        return consult


def apply_gate(decision: DecisionSettings, leg: Leg, own_version: str | None, withheld: WithdrawalCache) -> Leg:
    gate = decision.gates.get(leg.oracle)
    if leg.reason is not Reason.ANSWERED or (answer := leg.answer) is None:
        return replace(leg, gate=gate)
    asked = leg.asked[0]
    own = asked.own_answer or b"null"
    misfit = gate and gate.misfit(
        MeasurementKey(leg.oracle, decision.name, asked.id, leg.model, asked.fingerprint, own_version, leg.endpoint)
    )
    why_withheld = gate and withheld.why(decision.gate_name(leg.oracle))
    reason = settle(
        # No option is that long, so unparsed it differs from them all just the same.
        jsontext.parse(own) if len(own) <= LARGE else own,
        answer,
        option_count=len(asked.question.options),
        mode=decision.mode,
        gate=None if misfit or why_withheld else gate,
    )
    return replace(leg, reason=reason, gate=gate, misfit=misfit, withheld=why_withheld)


def _as_rolled_out(decision: DecisionSettings, request: DecideRequest) -> DecisionSettings:
    key = request.arrival.key
    case = Case(key, jsontext.digest(request.input) if key is None else None)
    return decision if draw("enforce", decision.name, case) < decision.enforce_share else decision.in_shadow


def _begun(route: Route, oracle: str, arrival: Arrival, **more: Any) -> Consult:
    return Consult(
        id=new_id(arrival.ts),
        ts=arrival.ts,
        route=route,
        reason=Reason.SHADOW,
        oracle=oracle,
        key=arrival.key,
        own_version=arrival.own_version,
        tags=arrival.tags,
        traceparent=arrival.traceparent,
        **more,
    )


def _with_own_answer(decision: DecisionSettings, request: DecideRequest) -> Consult:
    """The consult as it stands before any oracle has had a say."""
    return _begun(
        "decide",
        decision.oracles[0],
        request.arrival,
        input=request.input,
        decision=decision.name,
        mode=decision.mode,
        criteria=request.criteria,
        own_answer=request.own_answer,
        emitted=request.own_answer,
        backfill_of=request.backfill_of,
    )


def _concluded(consult: Consult, legs: Sequence[Leg]) -> Consult:
    """The first oracle that gave a view has the last word."""
    last = next((leg for leg in legs if leg.reason not in FAILURES), legs[-1])
    emitted = consult.own_answer
    if last.reason is Reason.APPLIED and last.answer:
        emitted = orjson.dumps(last.answer.value)
    return replace(consult, reason=last.reason, oracle=last.oracle, legs=tuple(legs), emitted=emitted)
