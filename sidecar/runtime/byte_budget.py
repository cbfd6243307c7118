"""`max_buffered_mb`: the bound on the bodies that are held at once."""

import asyncio
import math
import time
from typing import Any, Self

#: A body may be this far in before it has room. Most never get further.
UNRESERVED_BYTES = 16 * 1024

# A body that is too large for the room counts as this share of it, so it goes alone but still lets small ones by.
_LARGEST_SHARE = 0.4


class BudgetFull(Exception):
    pass


class ByteBudget:
    """A claim gets at most half of what is free, so there is always some left for smaller ones."""

    def __init__(self, size: float = math.inf) -> None:
        self.size = size
        self.held = 0
        #: In order of arrival: the bytes that each wants, and when half of its time will be gone.
        self._waiting: dict[asyncio.Future[None], tuple[int, float]] = {}
        self._held_by_waiting = 0
        self._least_wanted = math.inf

    def share_for(self, size: int) -> int:
        return int(min(size, self.size * _LARGEST_SHARE))

    def try_take(self, share: int, in_place_of: int = 0) -> bool:
        if fits := share <= (self.size - self.held + in_place_of) / 2:
            self.held += share - in_place_of
        return fits

    async def wait_to_take(self, share: int, holding: int, until: float) -> None:
        """`holding` is what the claimant has in memory meanwhile, which needs a bound too."""
        if self._held_by_waiting + holding > max(self.size / 2, 64 * UNRESERVED_BYTES):
            raise BudgetFull
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = share, (time.monotonic() + until) / 2
        self._held_by_waiting += holding
        self._least_wanted = min(self._least_wanted, share)
        try:
            async with asyncio.timeout(None if until == math.inf else until - time.monotonic()):
                await turn
        except BaseException as error:
            if self._waiting.pop(turn, None) is None:
                self.give_back(share)
            raise BudgetFull if isinstance(error, TimeoutError) else error from None
        finally:
            self._held_by_waiting -= holding

    def give_back(self, share: int) -> None:
        self.held -= share
        if self._waiting and self._could_fit_one():
            # When the queue is too long for all, serving it in order would leave each with no time for its call.
            now = time.monotonic()
            for turn, (wanted, _) in sorted(self._waiting.items(), key=lambda waiter: waiter[1][1] < now):
                if not turn.done() and self.try_take(wanted):
                    del self._waiting[turn]
                    turn.set_result(None)
                    if not self._could_fit_one():
                        return
            self._least_wanted = min((wanted for wanted, _ in self._waiting.values()), default=math.inf)

    def _could_fit_one(self) -> bool:
        return self._least_wanted <= (self.size - self.held) / 2


class Reservation:
    """One body's part of a room. It is given back when the last of its holders leaves."""

    def __init__(self, room: ByteBudget, until: float = math.inf) -> None:
        self.size = 0
        self.has_waited = False
        self._room, self._until = room, until
        self._share = 0
        self._holders = 0
        self._beside: Reservation | None = None

    def __enter__(self) -> Self:
        self._holders += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            self._shrink(0)
            if self._beside:
                self._beside._shrink(0)

    def beside(self) -> "Reservation":
        """For a second body that is read meanwhile. It is given back with this one."""
        self._beside = Reservation(self._room, self._until)
        return self._beside

    def keep_until_done(self, task: asyncio.Future[Any]) -> None:
        self.__enter__()
        task.add_done_callback(self.__exit__)

    async def add(self, size: int) -> None:
        """Count something more that is in memory already."""
        await self.resize(self.size + size, in_memory=self.size + size)

    async def resize(self, size: int, in_memory: int = 0) -> None:
        """Raises NoRoom if more is wanted, and there is none by the time that was given."""
        share = self._room.share_for(size)
        if share <= self._share:
            self._shrink(size)
            return
        if not self._room.try_take(share, in_place_of=self._share):
            self.has_waited, holding = True, max(self.size, in_memory, UNRESERVED_BYTES)
            # Claims that kept their part while they waited for more could wait for each other.
            self._shrink(0)
            await self._room.wait_to_take(share, holding, self._until)
        self.size, self._share = size, share

    def _shrink(self, size: int) -> None:
        spare = self._share - self._room.share_for(size)
        self.size, self._share = size, self._share - spare
        if spare:
            self._room.give_back(spare)


class ByteBudgets:
    """Replies have a room of their own, so that requests which wait for them cannot crowd them out."""

    def __init__(self) -> None:
        self.requests, self.replies = ByteBudget(), ByteBudget()

    def configure(self, size: int) -> None:
        self.requests.size, self.replies.size = size * 0.75, size * 0.25
