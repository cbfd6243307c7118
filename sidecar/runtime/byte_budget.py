"""`max_buffered_mb`: the bound on the bodies that are held at once."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Self

#: A body may be this far in before it has a reservation. Most never get further.
UNRESERVED_BYTES = 16 * 1024

# A body that is too large for the budget counts as this share of it, so it goes alone but still lets small ones by.
_LARGEST_SHARE = 0.4
_FOR_REQUESTS = 0.75
#: The most of `max_buffered_mb` that one request can reserve.
MOST_FOR_ONE_REQUEST = _FOR_REQUESTS * _LARGEST_SHARE


class BudgetFull(Exception):
    pass


class ByteBudget:
    """A reservation gets at most half of what is free, so there is always some left for smaller ones."""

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
        """`holding` is what the waiter has in memory meanwhile, which needs a bound too."""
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
    """One body's part of a budget."""

    def __init__(self, budget: ByteBudget, until: float = math.inf) -> None:
        self.size = 0
        self.has_waited = False
        self.on_wait: Callable[[], None] = lambda: None
        self._budget, self._until = budget, until
        self._share = 0

    async def add(self, size: int, to_come: int = 0) -> None:
        """Count something more that is in memory already, and make room for what is not yet."""
        await self.resize(self.size + size + to_come, in_memory=self.size + size)

    async def resize(self, size: int, in_memory: int = 0) -> None:
        """Raises BudgetFull if more is wanted, and there is none by the time that was given."""
        share = self._budget.share_for(size)
        if share <= self._share:
            self._shrink(size)
            return
        if not self._budget.try_take(share, in_place_of=self._share):
            self.has_waited, holding = True, max(self.size, in_memory, UNRESERVED_BYTES)
            self.on_wait()
            # Reservations that kept their part while they waited for more could wait for each other.
            self.release()
            await self._budget.wait_to_take(share, holding, self._until)
        self.size, self._share = size, share

    def release(self) -> None:
        share, self.size, self._share = self._share, 0, 0
        if share:
            self._budget.give_back(share)

    def _shrink(self, size: int) -> None:
        spare = self._share - self._budget.share_for(size)
        self.size, self._share = size, self._share - spare
        if spare:
            self._budget.give_back(spare)


class ByteBudgets:
    """Replies have a budget of their own, so that requests which wait for them cannot crowd them out."""

    def __init__(self) -> None:
        self.requests, self.replies = ByteBudget(), ByteBudget()

    def configure(self, size: int) -> None:
        self.requests.size, self.replies.size = size * _FOR_REQUESTS, size * (1 - _FOR_REQUESTS)


class RequestMemory:
    """All that one request holds: its body, and the replies of its oracles. It is given back when the block ends.

    Code that runs within the block finds it through the context, so nothing between the route and the socket that
    reads a reply needs to know of it.
    """

    def __init__(self, budgets: ByteBudgets, until: float = math.inf) -> None:
        self.body = Reservation(budgets.requests, until)
        self.budgets = budgets
        #: A task reads one reply at a time, and is then done with its last. A hedge runs in a task of its own.
        self._replies: dict[asyncio.Task[Any] | None, Reservation] = {}
        self._holders = 1

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        self._leave()

    def keep_until_done(self, task: asyncio.Future[Any]) -> None:
        self._holders += 1
        task.add_done_callback(self._leave)

    def for_a_reply(self) -> Reservation:
        if (task := asyncio.current_task()) not in self._replies:
            self._replies[task] = Reservation(self.budgets.replies)
        return self._replies[task]

    def _leave(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            for reservation in (self.body, *self._replies.values()):
                reservation.release()
            # The context is copied into timers and connections that outlive the request, and a task holds its result.
            self._replies.clear()


_current: ContextVar[RequestMemory | None] = ContextVar("request_memory", default=None)


def replies_released() -> AbstractContextManager[object]:
    """The replies that are read within this block are given back at its end, and not with the rest of the request."""
    memory = _current.get()
    return RequestMemory(memory.budgets) if memory else nullcontext()


def reservation_for_a_reply(on_wait: Callable[[], None]) -> Reservation:
    """Outside a request, as for a probe, there is no bound but `max_body_mb`."""
    memory = _current.get()
    reservation = memory.for_a_reply() if memory else Reservation(ByteBudget())
    reservation.on_wait = on_wait
    return reservation
