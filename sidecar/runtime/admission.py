"""Admission when more consults arrive than one core can serve.

If every request that is ready were started at once, each turn of the event loop would outlast a deadline, and no call
would ever finish in time. So only a few start in a turn, and those that queue for too long are shed.
"""

import asyncio
import heapq
import itertools
import time
from collections import deque

PER_TURN = 32
#: In a queue that never empties every consult comes too late, so this many of a turn's places go to the newest.
_FOR_THE_NEWEST = 8


class AdmissionQueue:
    def __init__(self) -> None:
        self._entered = 0
        self._turn_is_watched = False
        self._order = itertools.count()
        self._by_patience: list[tuple[float, int, asyncio.Future[None]]] = []
        self._newest: deque[asyncio.Future[None]] = deque(maxlen=PER_TURN)

    async def enter(self, by: float) -> bool:
        """Wait for a turn, and say whether it came by this moment."""
        loop = asyncio.get_running_loop()
        if not self._turn_is_watched:
            self._turn_is_watched = True
            loop.call_soon(self._next_turn)
        if self._entered < PER_TURN:
            self._entered += 1
            return True
        place = loop.create_future()
        heapq.heappush(self._by_patience, (by, next(self._order), place))
        self._newest.append(place)
        await place
        return time.monotonic() <= by

    def _next_turn(self) -> None:
        self._entered, queue = 0, self._by_patience
        if queue and queue[0][0] < time.monotonic():
            while self._newest and self._entered < _FOR_THE_NEWEST:
                self._let_in(self._newest.pop())
        while queue and self._entered < PER_TURN:
            self._let_in(heapq.heappop(queue)[2])
        self._turn_is_watched = self._entered > 0
        if self._turn_is_watched:
            asyncio.get_running_loop().call_soon(self._next_turn)

    def _let_in(self, place: asyncio.Future[None]) -> None:
        if not place.done():
            place.set_result(None)
            self._entered += 1
