"""Putting a share of consults to another oracle as well, after their replies."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from sidecar.config.settings import OracleSettings
from sidecar.core.case import draw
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
        await asyncio.gather(*(self._mirror(name, is_overloaded) for name in await self._mirrors()))

    async def _mirrors(self) -> list[str]:
        """Of each oracle that was asked, if the case is within its share. One that was asked anyway is left out."""
        asked, case = dict.fromkeys(leg.oracle for leg in self.consult.legs), await self.request.case()
        mirrors = ((name, self.oracles[name].mirror) for name in asked)
        drawn = (mirror.oracle for name, mirror in mirrors if mirror and draw("mirror", name, case) < mirror.share)
        return [name for name in dict.fromkeys(drawn) if name not in asked and self._can_take(self.oracles[name])]

    def _can_take(self, mirror: OracleSettings) -> bool:
        return bool(self.request.decision) or mirror.protocol.name == self._called.protocol.name

    @property
    def _called(self) -> OracleSettings:
        return self.oracles[self.request.oracles[0]]

    async def _mirror(self, name: str, is_overloaded: bool) -> None:
        mirror = self.oracles[name]
        with RequestMemory(self.budgets, until=(now := time.monotonic())) as memory:
            legs = (
                self._shed(mirror, "the sidecar is short of CPU")
                if is_overloaded
                else await self._legs_of(mirror, memory, now)
            )
            reason = next((leg.reason for leg in legs if leg.reason is Reason.ANSWERED), legs[0].reason)
            consult = self.consult
            await self.record(
                replace(
                    consult, id=new_id(time.time()), mirror_of=consult.id, oracle=name, reason=reason, legs=tuple(legs)
                )
            )

    async def _legs_of(self, mirror: OracleSettings, memory: RequestMemory, now: float) -> list[Leg]:
        request = self.request
        try:
            copies = request.size * max(len(request.questions), 1)
            await memory.body.add(request.size + request.parsed_size, to_come=copies)
        except BudgetFull:
            return self._shed(mirror, "mirrored calls hold all the memory that they may")
        credentials = request.arrival.credentials if mirror.shares_origin(self._called) else ()
        arrival = replace(request.arrival, credentials=credentials)
        return await self.ask(replace(request, arrival=arrival, deadline=Deadline(now, mirror.deadline_s)), mirror.name)

    def _shed(self, mirror: OracleSettings, detail: str) -> list[Leg]:
        leg = Leg(oracle=mirror.name, role="mirror", reason=Reason.SHED, detail=detail, requested_model=mirror.model)
        if call := self.request.forwarded:
            return [replace(leg, asked=call.asked)]
        return [settling.failed(leg, list(self.request.questions.values()))]
