"""Calls that a consult could do without. They are billed, so they are rationed, and rest after a rate limit."""

import asyncio
import hashlib
import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sidecar.runtime.oracles.transport import Headers

T = TypeVar("T")

#: The budget: one hedge for this many of the recent calls.
CALLS_A_HEDGE, RECENT_CALLS = 10, 200
#: `"auto"` hedges at this quantile of the recent waits, once it has seen enough of them.
QUANTILE, LEAST_WAITS, _RECENT_WAITS = 0.95, 20, 500
#: After a rate limit a key rests for this long, or for as long as the oracle asks.
REST_S = 30.0
#: A mistaken Retry-After must not switch anything off for good.
LONGEST_REST_S = 3600.0
_MOST_RESTING_KEYS = 10_000


class Latencies:
    """How long the recent answers took."""

    def __init__(self) -> None:
        self._waits: deque[float] = deque()
        self._sorted: list[float] = []

    def note(self, wait_s: float) -> None:
        self._waits.append(wait_s)
        insort(self._sorted, wait_s)
        if len(self._waits) > _RECENT_WAITS:
            del self._sorted[bisect_left(self._sorted, self._waits.popleft())]

    @property
    def median_s(self) -> float:
        """0 until there has been an answer."""
        return self._sorted[(len(self._sorted) - 1) // 2] if self._sorted else 0.0

    @property
    def late_s(self) -> float | None:
        """When `"auto"` takes a call to be late."""
        return self._sorted[math.ceil(QUANTILE * len(self._sorted)) - 1] if len(self._sorted) >= LEAST_WAITS else None


class HedgeBudget:
    def __init__(self) -> None:
        self._calls = 0
        #: How many calls had started when each recent hedge went out.
        self._hedged_at: deque[int] = deque()

    def note_call(self) -> None:
        self._calls += 1

    def take_one(self) -> bool:
        while self._hedged_at and self._hedged_at[0] <= self._calls - RECENT_CALLS:
            self._hedged_at.popleft()
        if len(self._hedged_at) * CALLS_A_HEDGE >= min(self._calls, RECENT_CALLS):
            return False
        self._hedged_at.append(self._calls)
        return True


class RateLimits:
    """Which keys are resting. A key is given as the caller's credentials, or as none for the sidecar's own."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        #: By a hash, so that no caller's key is kept. The one that was limited longest ago comes first.
        self._rests_until: dict[bytes, float] = {}

    def note(self, credentials: Headers, retry_after_s: float) -> None:
        key, rest_s = _hashed(credentials), min(max(retry_after_s, REST_S), LONGEST_REST_S)
        self._rests_until[key] = max(self._rests_until.pop(key, -math.inf), self._clock() + rest_s)
        if len(self._rests_until) > _MOST_RESTING_KEYS:
            del self._rests_until[next(iter(self._rests_until))]

    def is_resting(self, credentials: Headers) -> bool:
        return self._clock() < self._rests_until.get(_hashed(credentials), -math.inf)


def _hashed(credentials: Headers) -> bytes:
    return hashlib.sha256("\n".join(value for _, value in credentials).encode()).digest()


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
