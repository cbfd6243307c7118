"""Hedging: one second call when the first is late. It is billed, so it is rationed."""

import asyncio
import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sidecar.config.settings import OracleSettings

T = TypeVar("T")

#: The budget: one hedge for this many of the recent calls.
CALLS_A_HEDGE, RECENT_CALLS = 10, 200
#: `"auto"` hedges at this quantile of the recent waits, once it has seen enough of them.
QUANTILE, LEAST_WAITS, _RECENT_WAITS = 0.95, 20, 500
#: After a rate limit there is no hedge for this long, or for as long as the oracle asks.
REST_S = 30.0
_LONGEST_REST_S = 3600.0


class Hedging:
    """When to hedge, and whether one may."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        #: Hedges that are under way. They are not among the calls that `max_in_flight` sheds consults for.
        self.in_flight = 0
        self._calls = 0
        #: How many calls had started when each recent hedge went out.
        self._hedged_at: deque[int] = deque()
        self._waits: deque[float] = deque()
        self._sorted_waits: list[float] = []
        self._rests_until = -math.inf

    def start_call(self, settings: OracleSettings) -> float | None:
        """Count it towards the budget, and say after how long it is late."""
        self._calls += 1
        if settings.hedge_s != "auto":
            return settings.hedge_s
        waits = self._sorted_waits
        return waits[math.ceil(QUANTILE * len(waits)) - 1] if len(waits) >= LEAST_WAITS else None

    @property
    def is_resting(self) -> bool:
        """After a rate limit, no call goes out that a consult does not need."""
        return self._clock() < self._rests_until

    def take_one(self) -> bool:
        while self._hedged_at and self._hedged_at[0] <= self._calls - RECENT_CALLS:
            self._hedged_at.popleft()
        if self.is_resting or len(self._hedged_at) * CALLS_A_HEDGE >= min(self._calls, RECENT_CALLS):
            return False
        self._hedged_at.append(self._calls)
        return True

    def note_wait(self, wait_s: float) -> None:
        """A call that its hedge overtook would have taken longer still, but it is past the quantile either way."""
        self._waits.append(wait_s)
        insort(self._sorted_waits, wait_s)
        if len(self._waits) > _RECENT_WAITS:
            del self._sorted_waits[bisect_left(self._sorted_waits, self._waits.popleft())]

    def note_rate_limit(self, retry_after_s: float) -> None:
        self._rests_until = max(self._rests_until, self._clock() + min(max(retry_after_s, REST_S), _LONGEST_REST_S))


async def with_hedge(
    call: Coroutine[Any, Any, T],
    delay_s: float | None,
    hedge: Callable[[], Coroutine[Any, Any, T] | None],
    *,
    wins: Callable[[T], bool],
    stands: Callable[[T], bool],
) -> T:
    """The call's own result, unless that of its hedge `wins`. The hedge is waited for unless the call's `stands`."""
    tasks = [first := asyncio.create_task(call)]
    try:
        await asyncio.wait(tasks, timeout=delay_s)
        if not first.done() and (second := hedge()):
            tasks.append(asyncio.create_task(second))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not (first.done() and stands(first.result())) and wins(result := await tasks[1]):
                return result
        return await first
    finally:
        for task in tasks:
            task.cancel()
