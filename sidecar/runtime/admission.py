"""Admission when more consults arrive than the CPU can serve.

A call needs several turns of the event loop. If every request that is ready were started at once, the turns would
outlast a deadline, and no call would finish in time. So only as many start in a turn as keep it short, and the rest
queue. A burst is worked off that way, and a consult that has waited for half of its time is shed.

That shows an overload. While it lasts, a consult that could only meet the same end is shed on arrival: each caller who
waits makes the next one open a connection, which costs CPU too. Shedding is spread over turns as well, so that a new
request is read while it still has time.
"""

import asyncio
import itertools
import math
import time
from bisect import bisect
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

#: How many calls may start in one turn: at first, and at most.
_FIRST_PER_TURN, _MOST_PER_TURN = 4, 32
#: How many are shed in one turn; or one in this many of those waiting for that, so that they cannot pile up for ever.
_SHED_PER_TURN, _SHED_ONE_IN = 16, 128
#: A turn is short if this many of them fit into a consult's time, or if it takes no longer than this.
_TURNS_A_CONSULT, _SHORT_TURN_S = 32, 0.01
#: How long the queue's pace and an overload are remembered: several periods of a container's CPU limit.
_MEMORY_S = 0.5
#: The queue slows down once shedding begins, so a wait is foreseen at this many times what its pace suggests.
_WAIT_MARGIN = 2


class _Waiter(NamedTuple):
    starts_by: float
    order: int
    time_s: float
    is_admitted: asyncio.Future[bool]


class AdmissionQueue:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        #: The most urgent first.
        self._queue: list[_Waiter] = []
        self._order = itertools.count()
        self._to_shed: deque[asyncio.Future[bool]] = deque()
        self._per_turn, self._started, self._shed = _FIRST_PER_TURN, 0, 0
        #: None while no consult is entering.
        self._turn_began: float | None = None
        #: The least that a consult of this turn, or of the queue, was given.
        self._shortest_s = math.inf
        #: The time that a lately shed consult had, and until when that counts.
        self._too_little_s, self._overloaded_until = 0.0, -math.inf
        #: The queue's pace, as two sums that fade: the time that it had waiters, and how many it admitted.
        self._busy_s, self._admitted = 0.0, 1.0

    @property
    def is_overloaded(self) -> bool:
        return self._clock() < self._overloaded_until

    async def enter(self, arrived_at: float, ends_at: float) -> bool:
        """Wait for a turn to start a call that must end by then. False if the consult is shed."""
        now, time_s, starts_by = self._clock(), ends_at - arrived_at, (arrived_at + ends_at) / 2
        if self._turn_began is None:
            self._watch_turn(now)
        self._shortest_s = min(self._shortest_s, time_s)
        # That one caller's short deadline was missed says nothing about much longer ones.
        is_overloaded = now < self._overloaded_until and time_s <= 2 * self._too_little_s
        # With CPU to spare, only a consult that has lost all of its time to the sidecar is too late for a call.
        is_too_late = now > (starts_by if is_overloaded else max(ends_at, arrived_at + _SHORT_TURN_S))
        if self._started < self._per_turn and not (self._queue or is_too_late):
            self._started += 1
            return True
        place = bisect(self._queue, (starts_by, order := next(self._order)))
        if is_doomed := is_overloaded and now + _WAIT_MARGIN * place * self._busy_s / self._admitted > starts_by:
            self._note_shed(now, time_s)
            if self._shed < _SHED_PER_TURN:
                self._shed += 1
                return False
        is_admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if is_doomed:
            self._to_shed.append(is_admitted)
        else:
            self._queue.insert(place, _Waiter(starts_by, order, time_s, is_admitted))
        return await is_admitted

    def _note_shed(self, now: float, time_s: float) -> None:
        if now >= self._overloaded_until or 2 * time_s >= self._too_little_s:
            self._too_little_s, self._overloaded_until = time_s, now + _MEMORY_S

    def _watch_turn(self, now: float) -> None:
        self._turn_began = now
        asyncio.get_running_loop().call_soon(self._next_turn, now)

    def _next_turn(self, last_began: float) -> None:
        now = self._clock()
        self._fit_to(took_s := now - last_began)
        if not (self._queue or self._to_shed):
            self._turn_began, self._started, self._shed, self._shortest_s = None, 0, 0, math.inf
            return
        if now < self._overloaded_until:
            # Room in the queue is no sign that an overload is over, as long as there is a queue.
            self._overloaded_until = now + _MEMORY_S
        for overdue in self._take(bisect(self._queue, (now,))):
            self._note_shed(now, overdue.time_s)
            self._to_shed.append(overdue.is_admitted)
        most = min(max(_SHED_PER_TURN, len(self._to_shed) // _SHED_ONE_IN), len(self._to_shed))
        self._shed = _tell([self._to_shed.popleft() for _ in range(most)], is_admitted=False)
        # Those still to be shed are nearer their deadlines than any in the queue.
        starting = self._take(1 if self._to_shed else self._per_turn)
        self._started = _tell([waiter.is_admitted for waiter in starting], is_admitted=True)
        if self._started:
            fading = math.exp(-took_s / _MEMORY_S)
            self._busy_s, self._admitted = self._busy_s * fading + took_s, self._admitted * fading + self._started
        self._watch_turn(now)

    def _fit_to(self, turn_s: float) -> None:
        short_s = max(self._shortest_s / _TURNS_A_CONSULT, _SHORT_TURN_S)
        if turn_s > short_s:
            self._per_turn = max(int(self._per_turn * short_s / turn_s), 1)
        elif self._queue:
            self._per_turn = min(self._per_turn + 1, _MOST_PER_TURN)

    def _take(self, most: int) -> list[_Waiter]:
        taken = self._queue[:most]
        del self._queue[:most]
        return taken


def _tell(waiting: list[asyncio.Future[bool]], *, is_admitted: bool) -> int:
    for each in waiting:
        if not each.cancelled():
            each.set_result(is_admitted)
    return len(waiting)
