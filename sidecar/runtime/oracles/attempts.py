"""One call to an oracle: its first attempt, its retries, and its hedge."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sidecar.core.deadline import TimeBudget
from sidecar.core.reasons import Reason
from sidecar.runtime.oracles import faults
from sidecar.runtime.oracles.hedging import with_hedge
from sidecar.runtime.oracles.replies import Reading
from sidecar.runtime.oracles.transport import Call, Reply

_FIRST_RETRY_S = 0.05


class Attempt(Struct, frozen=True):
    reply: Reply | None
    reading: Reading
    #: How long the oracle asked to be left alone.
    retry_after_s: float = 0.0

    def is_answer(self) -> bool:
        return self.reading.reason is Reason.ANSWERED


@dataclass(slots=True)
class Attempts:
    call: Call
    time_budget: TimeBudget
    send: Callable[[Call], Awaitable[Attempt]]
    clock: Callable[[], float]
    #: How many have gone out, the hedge included.
    count: int = 0
    is_hedged: bool = False
    is_retried: bool = False
    #: The attempts whose reply has come, and is waiting for the sidecar.
    _held_up: set[int] = field(default_factory=set)
    _no_retry_before: float = -math.inf
    #: How the call ends if the time runs out now, unless that is a timeout.
    _standing: Attempt | None = None

    async def with_retries(self, retries: int, usual_s: float) -> Attempt:
        """A retry goes out only with `usual_s` left, which is how long an answer takes."""
        for retried in range(retries + 1):
            attempt = await self._one()
            if retried == retries or not faults.is_transient(attempt.reading.reason):
                break
            backoff_s = _FIRST_RETRY_S * 2.0**retried * random.uniform(0.5, 1)
            retry_at = max(self.clock() + backoff_s, self._no_retry_before)
            if retry_at + usual_s >= self.time_budget.ends_at:
                break
            self.is_retried = True
            # A rate limit took the time that the retry lacks, so the oracle is not at fault for a timeout after it.
            self._standing = attempt if attempt.reading.reason is Reason.RATE_LIMITED else None
            await asyncio.sleep(retry_at - self.clock())
            # Meanwhile the hedge may have been told to wait.
            if self._no_retry_before > retry_at:
                break
        self._standing = attempt
        return attempt

    async def hedged(
        self, unhedged: Coroutine[Any, Any, Attempt], delay_s: float | None, take_hedge: Callable[[], bool]
    ) -> Attempt:
        """The call ends as it would have without a hedge, unless the hedge brings an answer."""

        def hedge() -> Coroutine[Any, Any, Attempt] | None:
            self.is_hedged = not (self._held_up or self.is_retried) and take_hedge()
            return self._one() if self.is_hedged else None

        def stands(attempt: Attempt) -> bool:
            # Waiting for the hedge would spend a fallback's time.
            return self.time_budget.has_fallback or not faults.may_be_chance(attempt.reading.reason)

        return await with_hedge(unhedged, delay_s, hedge, wins=Attempt.is_answer, stands=stands)

    def out_of_time(self) -> Attempt:
        if self._standing:
            return self._standing
        if self._held_up:
            detail = "the reply came, and waited past the deadline behind other large bodies"
            return Attempt(None, Reading(Reason.SHED, detail))
        return Attempt(None, Reading(Reason.TIMEOUT, "no whole reply came by the deadline"))

    async def _one(self) -> Attempt:
        number = self.count = self.count + 1
        attempt = await self.send(replace(self.call, on_held_up=partial(self._held_up.add, number)))
        self._held_up.discard(number)
        if attempt.retry_after_s:
            self._no_retry_before = max(self._no_retry_before, self.clock() + attempt.retry_after_s)
        return attempt
