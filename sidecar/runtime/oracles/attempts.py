"""One call to an oracle: its first attempt, its retries, and its hedge."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from sidecar.core.reasons import ORACLE_FAULTS, Reason
from sidecar.protocols import notices
from sidecar.runtime.offload import by_size
from sidecar.runtime.oracles.hedging import Hedging, with_hedge
from sidecar.runtime.oracles.replies import Reading
from sidecar.runtime.oracles.transport import Call, Failure, Reply, Transport

_FIRST_RETRY_S = 0.05


class Attempt(NamedTuple):
    reply: Reply | None
    reading: Reading

    def is_answer(self) -> bool:
        return self.reading.reason is Reason.ANSWERED

    def may_be_chance(self) -> bool:
        """Another attempt with the same request might well be answered."""
        return self.reading.reason in ORACLE_FAULTS or self.reading.reason is Reason.MALFORMED


@dataclass(slots=True)
class Attempts:
    call: Call
    transport: Transport
    read: Callable[[Call, Reply], Attempt]
    hedging: Hedging
    clock: Callable[[], float]

    #: How many have gone out, the hedge included.
    count: int = 0
    is_hedged: bool = False
    _is_reading: bool = False
    _is_retrying: bool = False
    _no_retry_before: float = -math.inf
    #: The last attempt apart from the hedge, once that is over.
    _ending: Attempt | None = None

    async def with_retries(self, retries: int, ends_at: float) -> Attempt:
        for retried in range(retries + 1):
            attempt = await self._one(self.call)
            if retried == retries or (pause_s := _pause_s(attempt.reading.reason, retried)) is None:
                break
            if (retry_at := max(self.clock() + pause_s, self._no_retry_before)) >= ends_at:
                break
            self._is_retrying = True
            await asyncio.sleep(retry_at - self.clock())
            # Meanwhile the hedge may have been told to wait.
            if self._no_retry_before > retry_at:
                break
        self._ending = attempt
        return attempt

    async def hedged(
        self,
        unhedged: Coroutine[Any, Any, Attempt],
        delay_s: float | None,
        oracle_can_take_it: Callable[[], bool],
        *,
        has_fallback: bool,
    ) -> Attempt:
        """The call ends as it would have without a hedge, unless the hedge brings an answer."""
        call, hedging, started = self.call, self.hedging, self.clock()

        def hedge() -> Coroutine[Any, Any, Attempt] | None:
            if self._is_reading or self._is_retrying or not (oracle_can_take_it() and hedging.take_one()):
                return None
            self.is_hedged = True
            hedging.in_flight += 1
            return self._one(replace(call, reply_claim=call.reply_claim and call.reply_claim.beside()))

        def stands(attempt: Attempt) -> bool:
            # Waiting for the hedge would spend a fallback's time.
            return has_fallback or not attempt.may_be_chance()

        try:
            attempt = await with_hedge(unhedged, delay_s, hedge, wins=Attempt.is_answer, stands=stands)
        finally:
            hedging.in_flight -= self.is_hedged
        # If timeouts counted, a short outage would put the quantile at the deadline for hundreds of calls.
        if attempt.is_answer() and not self._is_retrying:
            hedging.note_wait(self.clock() - started)
        return attempt

    def out_of_time(self) -> Attempt:
        """If only the hedge was still out, the call's own failure stands."""
        if self._ending:
            return self._ending
        if self._is_reading or (self.call.reply_claim and self.call.reply_claim.has_waited):
            detail = "the reply came, and waited past the deadline behind other large bodies"
            return Attempt(None, Reading(Reason.SHED, detail))
        return Attempt(None, Reading(Reason.TIMEOUT, "no whole reply came by the deadline"))

    async def _one(self, call: Call) -> Attempt:
        self.count += 1
        if call.reply_claim:
            call.reply_claim.has_waited = False
        try:
            reply = await self.transport.send(call)
        except Failure as failure:
            return Attempt(None, Reading(failure.reason, str(failure), failure.quote))
        self._is_reading = True
        attempt = await by_size(len(reply.body), self.read, call, reply)
        self._is_reading = False
        if not attempt.is_answer():
            if wait_s := notices.retry_after(reply.headers, time.time()):
                self._no_retry_before = max(self._no_retry_before, self.clock() + wait_s)
            if attempt.reading.reason is Reason.RATE_LIMITED:
                self.hedging.note_rate_limit(wait_s)
        return attempt


def _pause_s(reason: Reason, retried: int) -> float | None:
    """How long to back off before another attempt, or None if that would not help."""
    if reason not in ORACLE_FAULTS and reason is not Reason.RATE_LIMITED:
        return None
    return _FIRST_RETRY_S * 2.0**retried * random.uniform(0.5, 1)
