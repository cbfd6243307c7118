"""This process's part of one daily cap. Calls spend it in memory, and a task of its own keeps it ahead of them."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

from sidecar.core.budget import SPARE_SHARE, Ledger
from sidecar.core.errors import BadInput
from sidecar.runtime.offload import may_hang
from sidecar.store.ledgers import LedgerStore

logger = logging.getLogger(__name__)

_RENEW_EVERY_S = 1.0
_HUNG_AFTER_S = 1.0
#: It holds what it has used in this long, within these parts of the cap, and at most that part of what is left.
#: So it outlasts a short outage of the store, a kill loses little, and idle replicas hand the last of a cap back.
_AHEAD_S, _LEAST_PART, _MOST_PART, _PART_OF_REST = 60, 1000, 100, 20
#: A day that a wrong clock has dated ahead ends after this long all the same.
_LONGEST_DAY_S = 25 * 3600


@dataclass
class Day:
    """All amounts are in the cap's unit."""

    date: date
    #: In Unix seconds.
    ends_at: float
    began: float = field(default_factory=time.monotonic)
    #: With the estimates of calls that are under way.
    spent: int = 0
    #: What the ledger grants this process, spent or not; and the same for all others.
    held: int = 0
    others: int = 0
    renew_at_spent: int = 0
    #: What the last consult needed, if it was refused.
    refused: int = 0


class Lease:
    def __init__(self, name: str, store: LedgerStore, cap: int, clock: Callable[[], float]) -> None:
        self.cap = cap
        #: What a call takes, so that one is always at hand however quiet it has been.
        self.usual = 1
        self.day = Day(date.min, -math.inf)
        self._name, self._store, self._clock, self._holder = name, store, clock, os.urandom(8).hex()
        self._seen: Ledger | None = None
        self._error: str | None = None
        self._waiting = 0
        #: What was taken in this minute and in the last, and when this one began.
        self._taken = self._taken_before = 0
        self._minute_began = time.monotonic()
        self._renewing_since = math.inf
        self._is_closing = False
        self._wanted, self._renewed = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._keep_renewing())

    @property
    def used(self) -> int:
        """By all processes. The little that others hold ahead counts too."""
        return self.day.others + self.day.spent if self._is_current else 0

    @property
    def fault(self) -> str | None:
        is_hung = time.monotonic() - self._renewing_since > _HUNG_AFTER_S
        return self._error or ("the budget's store does not answer" if is_hung else None)

    @property
    def is_exhausted(self) -> bool:
        """Consults are refused. One request that is too large for the rest of the day does not show that."""
        used, refused = self.used, self.day.refused
        is_nearly_out = used >= SPARE_SHARE * self.cap and used + refused > self.cap
        return used >= self.cap or bool(refused and (self.fault or is_nearly_out))

    @property
    def _is_current(self) -> bool:
        return self._clock() < self.day.ends_at

    def allows(self, amount: int, share: float) -> bool:
        """As far as this share of the cap goes."""
        return self.used + amount <= share * self.cap

    def holds(self, amount: int, share: float) -> bool:
        day = self.day
        return day.spent + amount <= min(day.held, share * self.cap - day.others) and self._clock() < day.ends_at

    def take(self, amount: int) -> Day:
        """Gives the day that it counts towards."""
        self._taken += amount
        self.adjust(self.day, amount)
        return self.day

    def adjust(self, day: Day, more: int) -> None:
        day.spent += more
        if day.spent >= day.renew_at_spent:
            self._wanted.set()

    async def renewal(self, amount: int = 0) -> None:
        """For a burst that has outrun the lease. The caller sets the time limit."""
        self._waiting += amount
        self._wanted.set()
        try:
            await self._renewed.wait()
        finally:
            self._waiting -= amount

    async def close(self) -> None:
        """Hands back what is not spent, if the store answers."""
        self._is_closing = True
        self._wanted.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, 2 * _HUNG_AFTER_S)

    async def _keep_renewing(self) -> None:
        while True:
            self._wanted.clear()
            is_last, self._renewing_since = self._is_closing, time.monotonic()
            try:
                await self._renew()
                self._error = None
            except Exception as error:
                if not self._error:
                    is_bug = not isinstance(error, BadInput)
                    logger.error("cannot renew the lease on budget %s: %s", self._name, error, exc_info=is_bug)
                self._error = f"the budget's store fails: {error}"
            self._renewing_since = math.inf
            renewed, self._renewed = self._renewed, asyncio.Event()
            renewed.set()
            if is_last or (self._error and self._is_closing):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_RENEW_EVERY_S):
                    await (asyncio.Event() if self._error else self._wanted).wait()

    async def _renew(self) -> None:
        day, cap, waiting, wanted = self.day, self.cap, self._waiting, self._wanted_ahead()
        ahead = _within(wanted, cap - day.others - day.spent - waiting)
        if day.held > day.spent + waiting + 2 * ahead:
            # Before the store is told, so that no call can spend what another process may already have.
            day.held = day.spent + waiting + ahead
        spent, held, known = day.spent, day.held, Ledger(day=self._today()).joined(self._seen)

        def change(stored: Ledger | None) -> Ledger:
            ledger = known.joined(stored)
            used, kept = (spent, max(held, spent)) if ledger.day == day.date else (0, 0)
            left = max(cap - ledger.held_by_others(self._holder) - used, 0)
            needed, more = used + min(waiting, left), _within(wanted, left - waiting)
            return ledger.with_lease(self._holder, kept if kept > needed + more // 2 else max(needed + more, kept))

        ledger = self._seen = await may_hang(self._store.update, self._name, change)
        if ledger.day != day.date:
            midnight = datetime.combine(ledger.day + timedelta(days=1), datetime.min.time(), UTC)
            day = self.day = Day(ledger.day, midnight.timestamp())
        day.held, day.others = ledger.leases.get(self._holder, 0), ledger.held_by_others(self._holder)
        day.renew_at_spent = day.held - _within(wanted, cap - day.others - day.spent) // 2

    def _today(self) -> date:
        today = datetime.fromtimestamp(self._clock(), UTC).date()
        is_overdue = time.monotonic() - self.day.began > _LONGEST_DAY_S
        return max(today, self.day.date + timedelta(days=1)) if is_overdue else today

    def _wanted_ahead(self) -> int:
        if (now := time.monotonic()) - self._minute_began > _AHEAD_S:
            self._taken, self._taken_before, self._minute_began = 0, self._taken, now
        by_use = max(self._taken, self._taken_before, self.cap // _LEAST_PART)
        return 0 if self._is_closing else max(min(by_use, self.cap // _MOST_PART), self.usual)


def _within(wanted: int, left: int) -> int:
    return max(min(wanted, left // _PART_OF_REST), 0)
