"""One exchange with an oracle: its first call, and any retries, resends and hedge."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sidecar.core.consult import CallKind, Usage
from sidecar.core.deadline import TimeBudget
from sidecar.core.reasons import Reason
from sidecar.runtime.oracles import faults
from sidecar.runtime.oracles.budget import Reservation
from sidecar.runtime.oracles.rationing import KeyLimits
from sidecar.runtime.oracles.replies import Reading
from sidecar.runtime.oracles.transport import Call, Reply

_FIRST_RETRY_S = 0.05


class Attempt(Struct, frozen=True):
    reply: Reply | None
    reading: Reading
    #: How long the oracle asked to be left alone.
    retry_after_s: float = 0.0
    #: It met a pooled connection that the oracle had already given up.
    is_stale: bool = False

    @property
    def is_answer(self) -> bool:
        return self.reading.reason is Reason.ANSWERED

    def followed_by(self, next: "Attempt") -> "Attempt":
        """A failure stands if the budget lets no other call follow it."""
        return self if next.reading.reason is Reason.OVER_BUDGET else next


@dataclass(slots=True)
class Attempts:
    call: Call
    time_budget: TimeBudget
    #: It fills in the next three.
    send: Callable[[Call, CallKind, "Attempts"], Awaitable[Attempt]]
    clock: Callable[[], float]
    #: How many of each kind have gone out.
    calls: dict[CallKind, int] = field(default_factory=dict)
    #: Of each that reported any, since a reply that was of no use is billed too.
    usages: list[Usage] = field(default_factory=list)
    #: What a budget has reserved for the tokens of the others.
    unsettled: list[Reservation] = field(default_factory=list)
    is_hedged: bool = False
    is_retried: bool = False
    #: The attempts whose reply has come, and is waiting for the sidecar.
    _held_up: set[CallKind] = field(default_factory=set)
    #: How the exchange ends if the time runs out now, unless that is a timeout.
    _standing: Attempt | None = None

    async def once(self, kind: CallKind) -> Attempt:
        """With one resend on a new connection after a stale one, since others in the pool may be as stale."""
        call = replace(self.call, on_held_up=partial(self._held_up.add, kind))
        if (attempt := await self.send(call, kind, self)).is_stale:
            self._held_up.discard(kind)
            attempt = attempt.followed_by(await self.send(replace(call, on_new_connection=True), "resend", self))
        self._held_up.discard(kind)
        if kind != "hedge":
            self._standing = attempt
        return attempt

    async def with_retries(self, retries: int, limits: KeyLimits, usual_s: float, *, is_rationed: bool) -> Attempt:
        """A retry goes out only with `usual_s` left, which is how long an answer takes."""
        limits.note_call()
        attempt = await self.once("first")
        for retried in range(retries):
            if not faults.is_transient(attempt.reading.reason):
                break
            backoff_s = _FIRST_RETRY_S * 2.0**retried * random.uniform(0.5, 1)
            retry_at = max(self.clock() + max(backoff_s, attempt.retry_after_s), limits.no_retry_before)
            if retry_at + usual_s >= self.time_budget.ends_at or (is_rationed and not limits.take_retry()):
                break
            self.is_retried = True
            await asyncio.sleep(retry_at - self.clock())
            # Meanwhile the hedge, or another consult with this key, may have been told to wait for longer.
            if limits.no_retry_before > retry_at:
                break
            # A rate limit took the time that the retry lacks, so the oracle is not at fault for a timeout after it.
            if attempt.reading.reason is not Reason.RATE_LIMITED:
                self._standing = None
            attempt = attempt.followed_by(retry := await self.once("retry"))
            if attempt is not retry:
                break
        return attempt

    async def hedged(
        self, unhedged: Coroutine[Any, Any, Attempt], delay_s: float | None, take_hedge: Callable[[], bool]
    ) -> Attempt:
        """It ends as it would have without a hedge, unless the hedge brings an answer."""
        tasks = [first := asyncio.create_task(unhedged)]
        try:
            await asyncio.wait(tasks, timeout=delay_s)
            self.is_hedged = not (first.done() or self._held_up or self.is_retried) and take_hedge()
            if self.is_hedged:
                tasks.append(hedge := asyncio.create_task(self.once("hedge")))
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if not (first.done() and self._is_final(first.result())) and (await hedge).is_answer:
                    return hedge.result()
            return await first
        finally:
            for task in tasks:
                task.cancel()

    def out_of_time(self) -> Attempt:
        if self._standing:
            return self._standing
        if self._held_up:
            detail = "the reply came, and waited past the deadline behind other large bodies"
            return Attempt(None, Reading(Reason.SHED, detail))
        return Attempt(None, Reading(Reason.TIMEOUT, "no whole reply came by the deadline"))

    def _is_final(self, attempt: Attempt) -> bool:
        # Waiting for the hedge would spend a fallback's time.
        return self.time_budget.has_fallback or not faults.may_be_chance(attempt.reading.reason)
