"""One consult, on either route: admit it, ask its oracles in stages, settle each question, and record it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sidecar.config.settings import OracleSettings, Settings
from sidecar.core.case import draw
from sidecar.core.consult import Asked, Consult, Leg, Role, Settlement, new_id
from sidecar.core.gate import Mode
from sidecar.core.reasons import FAILURES, SETTLED, Reason
from sidecar.runtime import settling
from sidecar.runtime.admission import AdmissionQueue
from sidecar.runtime.byte_budget import ByteBudgets, replies_released
from sidecar.runtime.mirroring import Mirroring, may_be_mirrored
from sidecar.runtime.offload import LARGE, by_size
from sidecar.runtime.oracles.oracle import Exchange, Oracle
from sidecar.runtime.oracles.transport import Call, Reply
from sidecar.runtime.precondition import passes_precondition
from sidecar.runtime.request import ConsultRequest, sent_to
from sidecar.runtime.withdrawal_cache import WithdrawalCache

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: Takes each finished consult, and must not raise. A reply waits for its readers, which go in order.
Reader = Callable[[Consult], Awaitable[None] | None]


class Consulted(Struct, frozen=True):
    """What to tell the caller."""

    consult: Consult
    #: On the drop-in route, that of the last oracle asked.
    oracle_reply: Reply | None = None
    #: In shadow mode the consult goes on after the reply, and is recorded when this ends.
    rest: asyncio.Task[Any] | None = None


def passes_reply(called: OracleSettings, reason: Reason, reply: Reply) -> bool:
    """Whether a drop-in caller gets an oracle's own reply. A redirect would lead its SDK, and its key, elsewhere."""
    if reason in (Reason.ANSWERED, Reason.BAD_REQUEST):
        return True
    return called.on_failure == "pass" and reply.status // 100 in (2, 4, 5)


class _Stage(Struct, frozen=True):
    """Oracles that are asked side by side."""

    roles: Mapping[str, Role]
    #: Another stage comes before this one; and after it.
    is_fallback: bool = False
    has_fallback: bool = False


@dataclass
class Pipeline:
    settings: Settings
    oracles: Mapping[str, Oracle]
    readers: Sequence[Reader]
    # These four are handed on at a reload.
    withdrawals: WithdrawalCache = field(default_factory=WithdrawalCache)
    admission: AdmissionQueue = field(default_factory=AdmissionQueue)
    background: set[asyncio.Task[Any]] = field(default_factory=set)
    #: Without them, as in a batch job, nothing is mirrored.
    mirror_budgets: ByteBudgets | None = None
    #: How long the last small consult waited for its readers. A large one's wait says nothing about the others'.
    _reading_s: float = field(default=0.0, init=False)

    async def consult(self, request: ConsultRequest) -> Consulted:
        """Returns by the request's deadline, whatever its oracles do."""
        mode = await _mode_for(request)
        if skipped := await self._reason_to_skip(request):
            return Consulted(await self._record(request, self._with_own_answers(request, mode, skipped)))
        begun = self._with_own_answers(request, mode, Reason.SHADOW)
        if not await self._admit(request):
            shed = await self._record(request, self._shed(request, begun))
            return Consulted(begun if mode == "shadow" else shed)

        async def ask_and_record() -> Consulted:
            legs: list[Leg] = []
            replies: list[Reply | None] = []
            cascade, waited_s = settling.Cascade(request, mode, self.withdrawals, await self._mirrored(request)), 0.0
            for stage in _stages(request.oracles, mode):
                asking = [self._ask(request, mode, stage, name, cascade.unsettled) for name in stage.roles]
                ended = await _side_by_side(asking)
                of_stage = [leg for its_legs, _ in ended for leg in _settled(cascade, its_legs)]
                legs += of_stage
                replies.append(ended[-1][1])
                waited_s += max([leg.elapsed_s for leg in of_stage])
                if not (cascade.unsettled or (stage.has_fallback and self._falls_back(request, legs[-1]))):
                    break
            last_word, oracle_reply = self._last_word(request, legs, replies)
            consult = _concluded(
                begun, legs, cascade.standing, last_word, self._status(request, last_word.reason, oracle_reply)
            )
            consult = await self._record(request, consult, waited_s)
            if self.mirror_budgets and may_be_mirrored(request, consult, self.settings.oracles):
                self._in_background(self._mirror(request, consult, self.mirror_budgets))
            return Consulted(consult, oracle_reply)

        if mode == "shadow":
            return Consulted(begun, rest=self._in_background(ask_and_record()))
        return await ask_and_record()

    async def drain(self) -> None:
        while self.background:
            await asyncio.wait(self.background)

    async def _mirrored(self, request: ConsultRequest) -> Sequence[str]:
        """The oracles within whose mirror's share the case is, if a gate is judged by that."""
        if not (request.decision and request.decision.has_references):
            return ()
        case = await request.case()
        return [name for name in request.oracles if self.settings.oracles[name].is_mirrored(case)]

    def _falls_back(self, request: ConsultRequest, leg: Leg) -> bool:
        """On the drop-in route. With no time left, the fallback would be blamed for a call that it never got."""
        return (
            request.forwarded is not None
            and leg.reason in FAILURES
            and not self.settings.oracles[leg.oracle].refused_callers_key(leg.reason)
            and not request.deadline.is_as_good_as_past(time.monotonic())
        )

    def _last_word(
        self, request: ConsultRequest, legs: Sequence[Leg], replies: Sequence[Reply | None]
    ) -> tuple[Leg, Reply | None]:
        """The last oracle's. But a caller that asked for its vendor's own errors gets none of a fallback's."""
        if legs[-1].reason is not Reason.ANSWERED and self._passes_errors(request):
            return legs[0], replies[0]
        return legs[-1], replies[-1]

    def _passes_errors(self, request: ConsultRequest) -> bool:
        return bool(request.forwarded) and self.settings.oracles[request.oracles[0]].on_failure == "pass"

    async def _mirror(self, request: ConsultRequest, consult: Consult, budgets: ByteBudgets) -> None:
        async def ask(put: ConsultRequest, name: str) -> list[Leg]:
            mode: Mode | None = "shadow" if put.decision else None
            legs, _ = await self._ask(put, mode, _Stage({name: "mirror"}), name, list(put.questions))
            return _settled(settling.Cascade(put, mode, self.withdrawals), legs)

        async def record(view: Consult) -> None:
            for reader in self.readers:
                if (reading := reader(view)) is not None:
                    await reading

        mirroring = Mirroring(request, consult, self.settings.oracles, budgets, ask, record)
        await mirroring.run(is_overloaded=self.admission.is_overloaded)

    def _status(self, request: ConsultRequest, reason: Reason, reply: Reply | None) -> int | None:
        """What a drop-in caller gets."""
        if not request.forwarded:
            return None
        first = self.settings.oracles[request.oracles[0]]
        if reply and passes_reply(first, reason, reply):
            return reply.status or 400
        return (504 if reason is Reason.TIMEOUT else 503) if self._passes_errors(request) else first.sentinel_status

    def _admit(self, request: ConsultRequest) -> Awaitable[bool]:
        arrival, first = request.arrival, self.settings.oracles[request.oracles[0]]
        ends_at = min(request.deadline.ends_at, arrival.at + first.deadline_s)
        return self.admission.enter(arrival.at + arrival.upload_s, ends_at)

    def _shed(self, request: ConsultRequest, begun: Consult) -> Consult:
        """With no request built and no call begun, since in an overload most consults end here."""
        legs: list[Leg] = []
        standing: dict[str, Settlement] = {}
        for name in request.oracles:
            oracle, role = self.oracles[name], _role(request.oracles, name)
            reason, detail = oracle.why_shed()
            leg = Leg(oracle=name, role=role, reason=reason, detail=detail, requested_model=oracle.settings.model)
            if call := request.forwarded:
                legs.append(replace(leg, asked=call.asked, requested_model=call.model) if role == "first" else leg)
            else:
                legs.append(settling.failed(leg, list(request.questions.values())))
                standing = {each.question: each for each in legs[-1].settlements}
        return _concluded(begun, legs, standing, legs[-1], begun.status)

    async def _reason_to_skip(self, request: ConsultRequest) -> Reason | None:
        decision = request.decision
        if self.settings.disabled or (decision and decision.mode == "off"):
            return Reason.DISABLED
        if decision and not await by_size(len(request.body), passes_precondition, decision, request.body):
            return Reason.PRECONDITION
        return None

    async def _ask(
        self, request: ConsultRequest, mode: Mode | None, stage: _Stage, name: str, unsettled: Sequence[str]
    ) -> tuple[list[Leg], Reply | None]:
        """One oracle's legs, and on the drop-in route its reply. Never raises."""
        try:
            if call := request.forwarded:
                if stage.roles[name] != "first":
                    assert request.call_for
                    call = await by_size(request.size, request.call_for, self.settings.oracles[name])
                exchange = await self._call(request, mode, stage, name, call)
                legs, reply = [exchange.leg], exchange.reply
            else:
                legs, reply = await self._put_questions(request, mode, stage, name, unsettled), None
        except Exception as error:
            legs, reply = [settling.failed(_bug(name, error), [request.questions[id] for id in unsettled])], None
        return legs if stage.roles[name] == "first" else [replace(leg, role=stage.roles[name]) for leg in legs], reply

    async def _put_questions(
        self, request: ConsultRequest, mode: Mode | None, stage: _Stage, name: str, unsettled: Sequence[str]
    ) -> list[Leg]:
        assert request.decision and mode
        oracle, arrival = self.oracles[name], request.arrival
        ids = request.decision.with_needs(unsettled) if stage.is_fallback else unsettled
        questions = [request.questions[id] for id in ids]
        sent = sent_to(name, questions)

        async def leg_for(asked: tuple[Asked, ...]) -> Leg:
            parts = asked, request.input, arrival.trace_headers, arrival.credentials
            call = await by_size(len(request.body), oracle.question_call, *parts)
            with replies_released():
                return (await self._call(request, mode, stage, name, call)).leg

        legs = await _side_by_side([leg_for(asked) for asked in oracle.settings.protocol.in_calls(sent)])
        if mode == "enforce" and self._would_reply_late(request):
            legs = list(map(settling.too_late, legs))
        for worked_out in questions[len(sent) :]:
            settling.add_worked_out(legs, worked_out)
        return legs

    def _call(
        self, request: ConsultRequest, mode: Mode | None, stage: _Stage, name: str, call: Call
    ) -> Awaitable[Exchange]:
        oracle = self.oracles[name]
        time_budget = request.deadline.time_budget(
            oracle.settings.deadline_s, time.monotonic(), is_fallback=stage.is_fallback, has_fallback=stage.has_fallback
        )
        if stage.roles[name] == "mirror":
            return oracle.mirror(call, time_budget)
        return oracle.ask(call, time_budget, is_awaited=mode != "shadow")

    def _would_reply_late(self, request: ConsultRequest) -> bool:
        """In an overload, writing the record first takes a good part of a deadline."""
        lag_s = self._reading_s if self.admission.is_overloaded else 0.0
        return request.deadline.is_clearly_past(time.monotonic() + lag_s)

    def _with_own_answers(self, request: ConsultRequest, mode: Mode | None, reason: Reason) -> Consult:
        """The consult as it stands while no oracle has had a say."""
        arrival, first = request.arrival, request.oracles[0]
        return Consult(
            id=new_id(arrival.ts),
            ts=arrival.ts,
            route=request.route,
            reason=reason,
            oracle=first,
            key=arrival.key,
            own_version=arrival.own_version,
            traceparent=arrival.traceparent,
            input=request.input,
            tags=arrival.tags,
            decision=request.decision.name if request.decision else None,
            mode=mode,
            criteria=request.criteria,
            variables=request.variables,
            names_questions=request.names_questions,
            settlements=tuple(settling.own_answer_stands(each, first, reason) for each in request.questions.values()),
            backfill_of=request.backfill_of,
            status=self._status(request, reason, None),
            attachments=request.attachments,
        )

    def _in_background(self, rest: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        task = asyncio.create_task(rest)
        self.background.add(task)
        task.add_done_callback(self.background.discard)
        return task

    async def _record(self, request: ConsultRequest, consult: Consult, waited_s: float = 0.0) -> Consult:
        if request.forwarded and request.forwarded.is_token_count:
            # It asks nothing, and a record with no answer would be graded as a failed call.
            return consult
        arrival, now = request.arrival, time.monotonic()
        consult = replace(consult, elapsed_s=now - arrival.at, overhead_s=max(now - arrival.read_at - waited_s, 0.0))
        for reader in self.readers:
            if (reading := reader(consult)) is not None:
                await reading
                read_at = time.monotonic()
                if max(len(request.body), len(request.input), request.parsed_size + request.copies_size) <= LARGE:
                    self._reading_s = read_at - now
                consult = replace(consult, overhead_s=max(read_at - arrival.read_at - waited_s, 0.0))
        return consult


def _settled(cascade: settling.Cascade, legs: Sequence[Leg]) -> list[Leg]:
    """Never raises."""
    try:
        return cascade.settle(legs)
    except Exception as error:
        bug = _bug(legs[0].oracle, error)
        return cascade.settle([replace(leg, reason=bug.reason, detail=bug.detail, answers=()) for leg in legs])


def _bug(oracle: str, error: Exception) -> Leg:
    logger.error("internal error while consulting oracle %s", oracle, exc_info=error)
    return Leg(oracle=oracle, reason=Reason.INTERNAL, detail=f"a bug in the sidecar ({type(error).__name__})")


async def _side_by_side(calls: Sequence[Awaitable[T]]) -> list[T]:
    """Gathering costs a task, which a lone call does not need."""
    return [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)


async def _mode_for(request: ConsultRequest) -> Mode | None:
    """The decision's, except that a case outside `enforce_share` is in shadow."""
    if (decision := request.decision) is None:
        return None
    if decision.mode != "enforce" or decision.enforce_share == 1:
        return decision.mode
    return "enforce" if draw("enforce", decision.name, await request.case()) < decision.enforce_share else "shadow"


def _role(oracles: tuple[str, ...], name: str) -> Role:
    return "first" if name == oracles[0] else "fallback"


@lru_cache(maxsize=1024)
def _stages(oracles: tuple[str, ...], mode: Mode | None) -> Sequence[_Stage]:
    """One oracle after another; but in shadow all at once, so that each is measured on every case."""
    roles = {name: _role(oracles, name) for name in oracles}
    if mode == "shadow":
        return [_Stage(roles)]
    return [_Stage({name: role}, role == "fallback", name != oracles[-1]) for name, role in roles.items()]


def _concluded(
    begun: Consult, legs: Sequence[Leg], standing: Mapping[str, Settlement], last_word: Leg, status: int | None
) -> Consult:
    """`last_word` counts only where there is no question to settle."""
    settlements = tuple([standing[each.question] for each in begun.settlements])
    deciding: Settlement | Leg = settlements[0] if settlements else last_word
    viewed = (each.last_view for each in settlements) if begun.names_questions else ()
    answered = next((each for each in viewed if each.reason in SETTLED), None)
    return replace(
        begun,
        reason=Reason.ANSWERED if answered else deciding.reason,
        oracle=(answered or deciding).oracle,
        legs=tuple(legs),
        settlements=settlements,
        status=status,
    )
