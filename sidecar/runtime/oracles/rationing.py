"""Calls that a consult could do without: retries and hedges. They are billed, so they are rationed."""

import hashlib
import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable

from sidecar.runtime.oracles.transport import Headers

#: Each budget allows one more call for this many first ones.
CALLS_AN_EXTRA = 10
#: The calls over which hedges are counted.
RECENT_CALLS = 200
#: So that sparse traffic can always retry: this many are saved up at most, and time alone brings one this often.
MOST_SAVED_RETRIES, _RETRY_EVERY_S = 10, 10.0
#: `"auto"` hedges at this quantile of the recent waits, once it has seen enough of them.
QUANTILE, LEAST_WAITS, _RECENT_WAITS = 0.95, 20, 500
#: After a rate limit there is no hedge or keepalive for this long, or for as long as the oracle asks.
REST_S = 30.0
#: A mistaken Retry-After must not switch anything off for good.
LONGEST_REST_S = 3600.0
_MOST_KEYS = 10_000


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
        if len(self._hedged_at) * CALLS_AN_EXTRA >= min(self._calls, RECENT_CALLS):
            return False
        self._hedged_at.append(self._calls)
        return True


class KeyLimits:
    """What one key may still do with one model. Each has its own, so that no caller uses up another's retries."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._rests_until = -math.inf
        #: From the last Retry-After, whichever consult got it.
        self.no_retry_before = -math.inf
        self._retries, self._counted_at = float(MOST_SAVED_RETRIES), clock()

    @property
    def is_resting(self) -> bool:
        return self._clock() < self._rests_until

    def note_failure(self, retry_after_s: float, *, is_rate_limit: bool) -> None:
        now, wait_s = self._clock(), min(retry_after_s, LONGEST_REST_S)
        self.no_retry_before = max(self.no_retry_before, now + wait_s)
        if is_rate_limit:
            self._rests_until = max(self._rests_until, now + max(wait_s, REST_S))

    def note_answer(self) -> None:
        self.no_retry_before = -math.inf

    def note_call(self) -> None:
        earned = 1 / CALLS_AN_EXTRA + (self._clock() - self._counted_at) / _RETRY_EVERY_S
        self._retries, self._counted_at = min(self._retries + earned, MOST_SAVED_RETRIES), self._clock()

    def take_retry(self) -> bool:
        if has_one := self._retries >= 1:
            self._retries -= 1
        return has_one


class LimitsByKey:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        #: By a hash, so that no caller's key is kept. The one that was used longest ago comes first.
        self._limits: dict[tuple[bytes, str | None], KeyLimits] = {}

    def of(self, credentials: Headers = (), model: str | None = None) -> KeyLimits:
        """With no arguments, those of the sidecar's own key and the pin."""
        key = hashlib.sha256("\n".join(value for _, value in credentials).encode()).digest() if credentials else b""
        known = self._limits.pop((key, model), None)
        limits = self._limits[key, model] = known or KeyLimits(self._clock)
        if len(self._limits) > _MOST_KEYS:
            del self._limits[next(iter(self._limits))]
        return limits
