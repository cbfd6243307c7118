"""Putting a share of consults to another oracle as well, after their replies."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from sidecar.config.settings import OracleSettings
from sidecar.core.consult import Consult, Leg, new_id
from sidecar.core.deadline import Deadline
from sidecar.core.reasons import Reason
from sidecar.runtime import settling
from sidecar.runtime.byte_budget import BudgetFull, ByteBudgets, RequestMemory
from sidecar.runtime.request import ConsultRequest


def may_be_mirrored(request: ConsultRequest, consult: Consult, oracles: Mapping[str, OracleSettings]) -> bool:
    if request.forwarded and not request.call_for:
        return False
    return any(oracles[leg.oracle].mirror for leg in consult.legs) and not any(
        oracles[leg.oracle].refused_callers_key(leg.reason) for leg in consult.legs
    )


@dataclass
class Mirroring:
    request: ConsultRequest
    consult: Consult
    oracles: Mapping[str, OracleSettings]
    budgets: ByteBudgets
    ask: Callable[[ConsultRequest, str], Awaitable[list[Leg]]]
    record: Callable[[Consult], Awaitable[None]]

    async def run(self, *, is_overloaded: bool) -> None:
        """Each mirror's view is a record of its own, since the consult's has been written. So is one that is shed."""
        mirrors = await self._mirrors()
        await asyncio.gather(*(self._mirror(self.oracles[name], put, is_overloaded) for name, put in mirrors.items()))

    async def _mirrors(self) -> dict[str, ConsultRequest]:
        """Of each oracle that was asked, if the case is within its share, with what is put to it."""
        asked, case = dict.fromkeys(leg.oracle for leg in self.consult.legs), await self.request.case()
        drawn = filter(None, (self.oracles[name].mirror_name for name in asked if self.oracles[name].is_mirrored(case)))
        put = {name: self._left_for(name) if name in asked else self.request for name in drawn}
        return {name: request for name, request in put.items() if request and self._can_take(self.oracles[name])}

    def _left_for(self, mirror: str) -> ConsultRequest | None:
        """One that was asked anyway gets only the questions that did not reach it, and whose gates it is to judge."""
        request, legs = self.request, self.consult.legs
        had = {each.id for leg in legs if leg.oracle == mirror for each in leg.asked}
        sampled = (each for leg in legs for each in leg.settlements if each.is_sampled and each.question not in had)
        left = [
            each.question
            for each in sampled
            if each.gate and each.gate.agree_with and each.gate.agree_with.oracle == mirror
        ]
        if not (left and request.decision):
            return None
        return replace(request, questions={id: request.questions[id] for id in request.decision.with_needs(left)})

    def _can_take(self, mirror: OracleSettings) -> bool:
        return bool(self.request.decision) or mirror.protocol.name == self._called.protocol.name

    @property
    def _called(self) -> OracleSettings:
        return self.oracles[self.request.oracles[0]]

    async def _mirror(self, mirror: OracleSettings, request: ConsultRequest, is_overloaded: bool) -> None:
        with RequestMemory(self.budgets, until=(now := time.monotonic())) as memory:
            legs = (
                _shed(mirror, request, "the sidecar is short of CPU")
                if is_overloaded
                else await self._legs_of(mirror, request, memory, now)
            )
            reason = next((leg.reason for leg in legs if leg.reason is Reason.ANSWERED), legs[0].reason)
            consult = self.consult
            await self.record(
                replace(
                    consult,
                    id=new_id(time.time()),
                    mirror_of=consult.id,
                    oracle=mirror.name,
                    reason=reason,
                    legs=tuple(legs),
                )
            )

    async def _legs_of(
        self, mirror: OracleSettings, request: ConsultRequest, memory: RequestMemory, now: float
    ) -> list[Leg]:
        try:
            copies = request.size * max(len(request.questions), 1)
            await memory.body.add(request.size + request.parsed_size, to_come=copies)
        except BudgetFull:
            return _shed(mirror, request, "mirrored calls hold all the memory that they may")
        credentials = request.arrival.credentials if mirror.shares_origin(self._called) else ()
        arrival = replace(request.arrival, credentials=credentials)
        return await self.ask(replace(request, arrival=arrival, deadline=Deadline(now, mirror.deadline_s)), mirror.name)


def _shed(mirror: OracleSettings, request: ConsultRequest, detail: str) -> list[Leg]:
    leg = Leg(oracle=mirror.name, role="mirror", reason=Reason.SHED, detail=detail, requested_model=mirror.model)
    if call := request.forwarded:
        return [replace(leg, asked=call.asked)]
    return [settling.failed(leg, list(request.questions.values()))]
