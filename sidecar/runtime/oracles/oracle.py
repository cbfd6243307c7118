"""Asking one oracle: its breaker, its limit on calls, and what the result shows about it."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from sidecar.config.settings import OracleSettings, Settings
from sidecar.core.consult import Asked, Leg
from sidecar.core.deadline import TimeBudget
from sidecar.core.reasons import Reason
from sidecar.core.text import printable
from sidecar.protocols import notices
from sidecar.runtime.oracles import faults
from sidecar.runtime.oracles.attempts import Attempt, Attempts
from sidecar.runtime.oracles.breaker import Breaker
from sidecar.runtime.oracles.command import CommandTransport
from sidecar.runtime.oracles.faults import LoopLag
from sidecar.runtime.oracles.health import OracleHealth, ProtocolErrorRate
from sidecar.runtime.oracles.hedging import Hedging
from sidecar.runtime.oracles.http import HttpTransport, open_sessions
from sidecar.runtime.oracles.replies import Reading, read_reply
from sidecar.runtime.oracles.secrets import Secrets
from sidecar.runtime.oracles.transport import Call, Headers, Reply, Transport

logger = logging.getLogger(__name__)

_LONGEST_DETAIL = 300


class Exchange(NamedTuple):
    leg: Leg
    reply: Reply | None = None
    #: What it says about the oracle for every caller, if anything.
    healthy: bool | None = None


@dataclass
class OracleState:
    """What has been learnt about an oracle. It outlives a reload."""

    breaker: Breaker
    health: OracleHealth
    hedging: Hedging
    #: Consults that are calling it.
    asking: int = 0
    called_at: float = -math.inf

    @property
    def in_flight(self) -> int:
        return self.asking + self.hedging.in_flight


@dataclass
class Oracle:
    settings: OracleSettings
    transport: Transport
    #: A reply from any other model is drift.
    expected_models: tuple[str, ...] = ()
    #: An oracle's complaint may quote an input, so where inputs are hidden its words are not kept.
    hides_inputs: bool = False
    clock: Callable[[], float] = time.monotonic
    state: OracleState = field(init=False)

    def __post_init__(self) -> None:
        self.state = OracleState(
            Breaker(self.settings.breaker, self.clock), OracleHealth(self.clock), Hedging(self.clock)
        )
        # Not part of the state, since a reload may be the mend, or may hide the inputs.
        self.protocol_errors = ProtocolErrorRate(self.clock)
        self._stalls = LoopLag(self.clock)
        self._secrets = Secrets.of(self.settings)

    def inherit_state(self, old: "Oracle") -> None:
        """After a reload, keep what is known, unless it was about another address or pin."""
        new, was = self.settings, old.settings
        if (new.url, new.command, new.pin) == (was.url, was.command, was.pin):
            self.state = old.state
            self.state.breaker.settings = new.breaker
            self.state.health.forget(key=new.key != was.key, drift=self.expected_models != old.expected_models)

    def question_call(self, asked: Asked, input: bytes, headers: Headers = (), credentials: Headers = ()) -> Call:
        """The sidecar's own request for one question."""
        settings = self.settings
        return Call(
            path=settings.path,
            headers=(("Content-Type", "application/json"), *settings.protocol.headers, *headers),
            credentials=credentials,
            body=settings.protocol.build(asked.id, asked.question, input, settings.model),
            model=settings.model,
            input=input,
            asked=(asked,),
        )

    async def ask(
        self, call: Call, time_budget: TimeBudget, *, shed: bool = False, has_fallback: bool = False
    ) -> Exchange:
        """Returns within the allowance and never raises. `shed` says that the sidecar has no time for a call."""
        settings, state = self.settings, self.state
        if settings.key_fault:
            return self._not_called(call, Reason.UNCONFIGURED, settings.key_fault)
        if (ticket := state.breaker.admit()) is None:
            return self._not_called(call, Reason.CIRCUIT_OPEN, "the breaker is open after repeated failures")
        if shed or state.asking >= settings.max_in_flight:
            state.breaker.report(ticket, None)
            cause = "the sidecar is short of CPU" if shed else "more calls are under way than max_in_flight allows"
            return self._not_called(call, Reason.SHED, cause)

        healthy = None
        state.asking += 1
        try:
            may_hedge = settings.hedge_s is not None and call.is_question
            exchange = await self.call(
                call, time_budget, settings.retries, may_hedge=may_hedge, has_fallback=has_fallback
            )
            healthy = exchange.healthy
            if call.is_question:
                self.protocol_errors.observe(exchange.leg)
            return exchange
        finally:
            state.asking -= 1
            state.breaker.report(ticket, healthy)

    async def call(
        self,
        call: Call,
        time_budget: TimeBudget,
        retries: int = 0,
        *,
        may_hedge: bool = False,
        has_fallback: bool = False,
    ) -> Exchange:
        """One call with its retries, whatever the breaker says. Probes come in here."""
        self.state.called_at = started = self.clock()
        attempts = Attempts(call, self.transport, self._read, self.state.hedging, self.clock)
        self._stalls.call_starts()
        stalled_before_s = self._stalls.lost_s
        try:
            if time_budget.ends_at <= started:
                raise TimeoutError
            async with asyncio.timeout(time_budget.ends_at - started):
                calling = attempts.with_retries(retries, time_budget.ends_at)
                if may_hedge:
                    delay_s = self.state.hedging.start_call(self.settings)
                    calling = attempts.hedged(calling, delay_s, self._can_take_a_hedge, has_fallback=has_fallback)
                reply, reading = await calling
            self._note_warnings(call, reply, reading)
        except TimeoutError:
            reply, reading = attempts.out_of_time()
        except Exception as error:
            logger.exception("internal error while asking oracle %s", self.settings.name)
            reply, reading = None, Reading(Reason.INTERNAL, f"a bug in the sidecar ({type(error).__name__})")
        finally:
            self._stalls.call_ends()

        ended = self.clock()
        leg = self._leg(call, reading, reply, attempts, ended - started)
        had_its_time = attempts.count > 0 and time_budget.was_given_in_full(
            ended, self._stalls.lost_s - stalled_before_s
        )
        healthy = faults.attribute(self.settings, call, reading, had_its_time=had_its_time)
        if call.is_question:
            self.state.health.observe(leg, started, self.settings, self.expected_models, healthy, call.is_probe)
        return Exchange(leg, reply, healthy)

    def _can_take_a_hedge(self) -> bool:
        return self.state.in_flight < self.settings.max_in_flight and self.state.breaker.state == "closed"

    def _read(self, call: Call, reply: Reply) -> Attempt:
        reply = self._secrets.in_reply(reply, call)
        return Attempt(reply, read_reply(self.settings, call, reply))

    def _note_warnings(self, call: Call, reply: Reply | None, reading: Reading) -> None:
        if reply is None or reading.reason is not Reason.ANSWERED:
            return
        if not call.is_question:
            self.state.health.notice(
                "listing", notices.in_listing(reading.parsed, self.settings.pinned_models, time.time())
            )
        elif self.settings.is_pin(call.model):
            self.state.health.notice("reply", notices.in_reply(reply.headers, reading.parsed))

    def _not_called(self, call: Call, reason: Reason, detail: str) -> Exchange:
        name = self.settings.name
        return Exchange(Leg(oracle=name, reason=reason, asked=call.asked, detail=detail, requested_model=call.model))

    def _leg(self, call: Call, reading: Reading, reply: Reply | None, attempts: Attempts, elapsed_s: float) -> Leg:
        assumed = reading.model is None and call.is_question and reading.reason in (Reason.ANSWERED, Reason.REFUSED)
        detail = reading.detail
        if reading.quote and (call.is_probe or not self.hides_inputs):
            detail = f"{detail}: {reading.quote}"
        return Leg(
            oracle=self.settings.name,
            reason=reading.reason,
            asked=call.asked,
            answers=reading.answers,
            detail=detail and printable(self._secrets.in_text(detail, call), _LONGEST_DETAIL),
            status=(reply.status or None) if reply else None,
            requested_model=call.model,
            model=call.model if assumed else reading.model,
            model_assumed=assumed,
            endpoint=self.settings.endpoint(call.path) if assumed else None,
            host=self.settings.host if assumed else None,
            attempts=attempts.count,
            hedged=attempts.is_hedged,
            elapsed_s=elapsed_s,
            usage=reading.usage,
        )


Transports = Callable[[OracleSettings], Transport]


@asynccontextmanager
async def live_transports() -> AsyncIterator[Transports]:
    async with open_sessions() as sessions:
        yield lambda oracle: CommandTransport(oracle) if oracle.command else HttpTransport(oracle, sessions)


def build_oracles(settings: Settings, transports: Transports) -> dict[str, Oracle]:
    return {
        name: Oracle(oracle, transports(oracle), settings.expected_models(oracle), settings.log.privacy.hides_anything)
        for name, oracle in settings.oracles.items()
    }
