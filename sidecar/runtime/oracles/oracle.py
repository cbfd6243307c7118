"""Asking one oracle: its breaker, its limit on calls, and what the result shows about it."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from sidecar.config.settings import OracleSettings, Settings
from sidecar.core.consult import Asked, CallKind, Leg
from sidecar.core.deadline import TimeBudget
from sidecar.core.reasons import Reason
from sidecar.core.text import printable
from sidecar.protocols import notices
from sidecar.runtime.offload import by_size
from sidecar.runtime.oracles import faults
from sidecar.runtime.oracles.attempts import Attempt, Attempts
from sidecar.runtime.oracles.breaker import Breaker
from sidecar.runtime.oracles.budget import Budget, Budgets, OverBudget, open_budgets
from sidecar.runtime.oracles.command import CommandTransport
from sidecar.runtime.oracles.faults import Fault, LoopLag
from sidecar.runtime.oracles.health import OracleHealth, ProtocolErrorRate
from sidecar.runtime.oracles.http import HttpTransport, open_sessions
from sidecar.runtime.oracles.rationing import HedgeBudget, KeyLimits, Latencies, LimitsByKey
from sidecar.runtime.oracles.replies import Reading, read_reply
from sidecar.runtime.oracles.secrets import Secrets
from sidecar.runtime.oracles.transport import Call, Failure, Headers, Reply, Transport

logger = logging.getLogger(__name__)

_LONGEST_DETAIL = 300
_BREAKER_IS_OPEN = "the breaker is open after repeated failures"

_Run = Callable[[Attempts], Coroutine[Any, Any, Attempt]]
CallCounter = Callable[[str, CallKind], None]


class Exchange(msgspec.Struct, frozen=True):
    leg: Leg
    reply: Reply | None = None
    fault: Fault | None = None
    #: How long the oracle asked to be left alone.
    retry_after_s: float = 0.0


class Admission:
    """What decides whether a call may go out."""

    def __init__(self, settings: OracleSettings, clock: Callable[[], float]) -> None:
        self.breaker = Breaker(settings.breaker, clock)
        #: Calls under way, which `max_in_flight` limits. Hedges are not among them.
        self.asking = 0


class OracleState(Admission):
    """What has been learnt about an oracle. It outlives a reload."""

    def __init__(self, settings: OracleSettings, clock: Callable[[], float]) -> None:
        super().__init__(settings, clock)
        #: Apart, so that mirrored calls never cost a consult its turn.
        self.as_mirror = Admission(settings, clock)
        self.health = OracleHealth(clock)
        self.limits = LimitsByKey(clock)
        self.latencies = Latencies()
        self.hedge_budget = HedgeBudget()
        self.hedging = 0
        self.called_at = -math.inf

    @property
    def in_flight(self) -> int:
        return self.asking + self.hedging


@dataclass
class Oracle:
    settings: OracleSettings
    transport: Transport
    #: A reply from any other model is drift.
    expected_models: tuple[str, ...] = ()
    #: An oracle's complaint may quote an input, so where inputs are hidden its words are not kept.
    hides_inputs: bool = False
    #: Told of each request before it goes out.
    on_call: CallCounter = lambda oracle, kind: None
    budget: Budget | None = None
    clock: Callable[[], float] = time.monotonic
    state: OracleState = field(init=False)

    def __post_init__(self) -> None:
        self.state = OracleState(self.settings, self.clock)
        # Not part of the state, since a reload may be the mend, or may hide the inputs.
        self.protocol_errors = ProtocolErrorRate(self.clock)
        self._loop_lag = LoopLag(self.clock)
        self._secrets = Secrets.of(self.settings)

    def inherit_state(self, old: "Oracle") -> None:
        """After a reload, keep what is known, unless it was about another address or pin."""
        new, was = self.settings, old.settings
        if (new.url, new.command, new.pin) == (was.url, was.command, was.pin):
            self.state = old.state
            self.state.breaker.settings = self.state.as_mirror.breaker.settings = new.breaker
            self.state.health.forget(key=new.key != was.key, drift=self.expected_models != old.expected_models)

    @property
    def retires_at(self) -> float | None:
        """The earliest date that the vendor or the configuration gives, in Unix seconds."""
        return min(filter(None, (self.state.health.retires_at, self.settings.retires_at)), default=None)

    def question_call(
        self, asked: tuple[Asked, ...], input: bytes, headers: Headers = (), credentials: Headers = ()
    ) -> Call:
        """The sidecar's own request, for as many questions as the protocol takes at once."""
        settings = self.settings
        return Call(
            path=settings.path,
            headers=(("Content-Type", "application/json"), *settings.protocol.headers, *headers),
            credentials=credentials,
            body=settings.protocol.request_for(asked, input, settings.model),
            model=settings.model,
            input=input,
            asked=asked,
            is_stateful=settings.protocol.is_stateful(settings.template or {}),
        )

    def why_shed(self) -> tuple[Reason, str]:
        """How a leg ends when the sidecar has no time for its call. The oracle's own trouble is named first."""
        if self.settings.key_fault:
            return Reason.UNCONFIGURED, self.settings.key_fault
        if self.state.breaker.state != "closed":
            return Reason.CIRCUIT_OPEN, _BREAKER_IS_OPEN
        return Reason.SHED, "the sidecar is short of CPU"

    def ask(self, call: Call, time_budget: TimeBudget, *, is_awaited: bool = True) -> Coroutine[Any, Any, Exchange]:
        """A consult's call. Returns in time and never raises.

        Only a call that someone is waiting for is hedged.
        """
        return self._admitted(self.state, call, time_budget, partial(self._for_a_consult, is_awaited))

    async def mirror(self, call: Call, time_budget: TimeBudget) -> Exchange:
        """One attempt that no caller needs, so none while the key is at a rate limit. Never raises."""
        if self._limits(call).is_resting:
            return self._not_called(call, Reason.SHED, "the key has just met a rate limit")
        return await self._admitted(self.state.as_mirror, call, time_budget, lambda each: each.once("mirror"))

    async def _admitted(self, state: Admission, call: Call, time_budget: TimeBudget, run: _Run) -> Exchange:
        settings = self.settings
        if settings.key_fault:
            return self._not_called(call, Reason.UNCONFIGURED, settings.key_fault)
        if (ticket := state.breaker.admit()) is None:
            return self._not_called(call, Reason.CIRCUIT_OPEN, _BREAKER_IS_OPEN)
        if state.asking >= settings.max_in_flight:
            state.breaker.report(ticket, None)
            return self._not_called(call, Reason.SHED, "more calls are under way than max_in_flight allows")

        healthy = None
        state.asking += 1
        try:
            exchange = await self._exchange(call, time_budget, run)
            # A list of models says nothing about whether the oracle can answer.
            if call.is_question:
                healthy = faults.shows_health(exchange.fault)
                self.protocol_errors.observe(exchange.leg)
            return exchange
        finally:
            state.asking -= 1
            state.breaker.report(ticket, healthy)

    async def probe(self, call: Call) -> Exchange:
        """One attempt of the sidecar's own, whatever the breaker says. Never raises."""
        time_budget = TimeBudget.for_probe(self.settings.deadline_s, self.clock())
        return await self._exchange(
            call, time_budget, lambda each: each.once("probe" if call.is_question else "listing")
        )

    async def send(self, call: Call, kind: CallKind, attempts: Attempts) -> Attempt:
        """The one place that every request to the vendor passes, and where it is counted and budgeted."""
        reservation = None
        if self.budget and call.is_question:
            is_mirror = kind == "mirror" or "mirror" in attempts.calls
            patience_s = (attempts.time_budget.ends_at - self.clock()) / 2
            try:
                reservation = await self.budget.reserve(call.body, is_mirror=is_mirror, patience_s=patience_s)
            except OverBudget as why:
                return Attempt(None, Reading(Reason.OVER_BUDGET, str(why)))
            if reservation:
                attempts.unsettled.append(reservation)
        attempts.calls[kind] = attempts.calls.get(kind, 0) + 1
        self.on_call(self.settings.name, kind)
        self.state.called_at = sent_at = self.clock()
        lag_before_s = self._loop_lag.lost_s

        def is_stale(result: Reply | Failure) -> bool:
            return self.clock() - sent_at - (self._loop_lag.lost_s - lag_before_s) < result.stale_within_s

        try:
            reply = await self.transport.send(call)
        except Failure as failure:
            return Attempt(None, Reading(failure.reason, str(failure), failure.quote), is_stale=is_stale(failure))
        call.on_held_up()
        reply, reading = await by_size(len(reply.body), self._read, call, reply)
        if reading.usage:
            attempts.usages.append(reading.usage)
        if self.budget and reservation and (reading.usage or faults.was_turned_away(reading.reason, reply.status)):
            self.budget.settle(reservation, call.body, reading.usage)
            attempts.unsettled.remove(reservation)
        if call.is_token_count:
            # It has a rate limit of its own.
            return Attempt(reply, reading, is_stale=is_stale(reply))
        if reading.reason is Reason.ANSWERED:
            if self.settings.retries:
                self._limits(call).note_answer()
            return Attempt(reply, reading)
        retry_after_s = notices.retry_after(reply.headers, time.time())
        self._limits(call).note_failure(retry_after_s, is_rate_limit=faults.asks_for_rest(reading.reason, reply.status))
        return Attempt(reply, reading, retry_after_s, is_stale(reply))

    def _for_a_consult(self, is_awaited: bool, attempts: Attempts) -> Coroutine[Any, Any, Attempt]:
        settings, state, call = self.settings, self.state, attempts.call
        if call.is_token_count:
            return attempts.once("token_count")
        if settings.retries:
            limits, usual_s = self._limits(call), state.latencies.median_s
            calling = attempts.with_retries(settings.retries, limits, usual_s, is_rationed=settings.rations_retries)
        else:
            calling = attempts.once("first")
        if settings.hedge_s is None or not (is_awaited and call.is_question) or call.is_stateful:
            return calling
        state.hedge_budget.note_call()
        late_s = state.latencies.late_s if settings.hedge_s == "auto" else settings.hedge_s
        return attempts.hedged(calling, late_s, partial(self._take_hedge, call))

    async def _exchange(self, call: Call, time_budget: TimeBudget, run: _Run) -> Exchange:
        settings, state, started = self.settings, self.state, self.clock()
        attempts = Attempts(call, time_budget, self.send, self.clock)
        self._loop_lag.call_starts()
        lag_before_s = self._loop_lag.lost_s
        try:
            if time_budget.ends_at <= started:
                raise TimeoutError
            async with asyncio.timeout(time_budget.ends_at - started):
                attempt = await run(attempts)
            self._note_warnings(call, attempt.reply, attempt.reading)
        except TimeoutError:
            attempt = attempts.out_of_time()
        except Exception as error:
            logger.exception("internal error while asking oracle %s", settings.name)
            attempt = Attempt(None, Reading(Reason.INTERNAL, f"a bug in the sidecar ({type(error).__name__})"))
        finally:
            self._loop_lag.call_ends()
            state.hedging -= attempts.is_hedged

        ended, lag_s = self.clock(), self._loop_lag.lost_s - lag_before_s
        leg = self._leg(call, attempt.reading, attempt.reply, attempts, ended - started)
        if self.budget and attempts.unsettled:
            kept = self.budget.keep(attempts.unsettled, call.body, attempts.usages)
            leg = msgspec.structs.replace(leg, kept_estimate=kept)
        had_its_time = bool(attempts.calls) and time_budget.was_given_in_full(ended, lag_s)
        fault = faults.attribute(settings, call, attempt.reading, had_its_time=had_its_time)
        if call.is_question:
            state.health.observe(leg, started, settings, self.expected_models, fault, is_probe=call.is_probe)
            # If timeouts counted, a short outage would put the quantiles at the deadline for hundreds of calls.
            if fault is None and (settings.retries or settings.hedge_s) and not (call.is_probe or attempts.is_retried):
                state.latencies.note(ended - started)
        return Exchange(leg, attempt.reply, fault, attempt.retry_after_s)

    def _take_hedge(self, call: Call) -> bool:
        state = self.state
        is_taken = (
            state.in_flight < self.settings.max_in_flight
            and state.breaker.state == "closed"
            and not self._limits(call).is_resting
            and state.hedge_budget.take_one()
        )
        state.hedging += is_taken
        return is_taken

    def _limits(self, call: Call) -> KeyLimits:
        settings = self.settings
        model = None if settings.is_pin(call.model) else call.model
        return self.state.limits.of(() if settings.holds_key else call.credentials, model)

    def _read(self, call: Call, reply: Reply) -> tuple[Reply, Reading]:
        reply = self._secrets.in_reply(reply, call)
        return reply, read_reply(self.settings, call, reply)

    def _note_warnings(self, call: Call, reply: Reply | None, reading: Reading) -> None:
        if reply is None or reading.reason is not Reason.ANSWERED or call.is_token_count:
            return
        if not call.is_question:
            self.state.health.notice(
                "listing", notices.in_listing(reading.parsed, self.settings.pinned_models, time.time())
            )
        elif self.settings.is_pin(call.model):
            self.state.health.notice("reply", notices.in_reply(reply.headers, reading.parsed))

    def _not_called(self, call: Call, reason: Reason, detail: str) -> Exchange:
        name = self.settings.name
        leg = Leg(oracle=name, reason=reason, asked=call.asked, detail=detail, requested_model=call.model)
        return Exchange(leg, fault=Fault.THIS_CONSULT)

    def _leg(self, call: Call, reading: Reading, reply: Reply | None, attempts: Attempts, elapsed_s: float) -> Leg:
        assumed = reading.model is None and call.is_question and reading.reason in (Reason.ANSWERED, Reason.REFUSED)
        detail, price = reading.detail, self.settings.price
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
            calls=attempts.calls,
            request_id=notices.request_id(reply.headers) if reply else None,
            retires_at=self.retires_at if self.settings.is_pin(call.model) else None,
            elapsed_s=elapsed_s,
            usage=reading.usage,
            cost=price.of(sum(attempts.calls.values()), *attempts.usages) if price and call.is_question else None,
        )


Transports = Callable[[OracleSettings], Transport]


@asynccontextmanager
async def live_transports() -> AsyncIterator[Transports]:
    async with open_sessions() as sessions:
        yield lambda oracle: CommandTransport(oracle) if oracle.command else HttpTransport(oracle, sessions)


def build_oracles(
    settings: Settings,
    transports: Transports,
    budgets: Budgets | None,
    on_call: CallCounter = lambda oracle, kind: None,
) -> dict[str, Oracle]:
    """Only transports that reach no vendor go without `budgets`."""
    hides_inputs = settings.log.privacy.hides_anything
    return {
        name: Oracle(
            oracle,
            transports(oracle),
            settings.expected_models(oracle),
            hides_inputs,
            on_call,
            budgets.of(oracle) if budgets else None,
        )
        for name, oracle in settings.oracles.items()
    }


@asynccontextmanager
async def live_oracles(settings: Settings, *, is_batch: bool) -> AsyncIterator[dict[str, Oracle]]:
    """For a command. It spends from the same budgets as the sidecars."""
    async with live_transports() as transports, open_budgets(settings, is_batch=is_batch) as budgets:
        yield build_oracles(settings, transports, budgets)
