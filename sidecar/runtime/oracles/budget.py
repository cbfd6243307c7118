"""An oracle's budget: each call reserves its high estimate before it goes out, and settles when its usage is known."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from msgspec import Struct

from sidecar.config.settings import OracleSettings, Settings
from sidecar.core.budget import PER_MONEY, SPARE_SHARE, HighEstimate, Unit, as_configured, in_billionths
from sidecar.core.consult import Usage
from sidecar.core.price import Price
from sidecar.runtime.oracles.lease import Day, Lease
from sidecar.store.ledgers import LedgerStore, name_of, open_ledgers

_FIRST_LEASE_S = 2.0


class OverBudget(Exception):
    """The call may not go out. The message says why."""


class Reservation(Struct, frozen=True):
    """What a call has taken for its tokens, beyond its own price."""

    lease: Lease
    day: Day
    price: Price
    amount: int


class Budget:
    """It outlives a reload."""

    def __init__(self, *, is_batch: bool) -> None:
        self.leases: dict[Unit, Lease] = {}
        self._is_batch = is_batch
        self._price = Price()
        self._estimate = HighEstimate()
        self._of_a_call = 0
        self._counts_tokens = False

    def configure(self, leases: dict[Unit, Lease], price: Price | None) -> None:
        self.leases, self._price = leases, price or Price()
        self._of_a_call = in_billionths(self._price.call)
        self._counts_tokens = "money" in leases and self._price.counts_tokens
        if money := leases.get("money"):
            money.usual = self._of_a_call + self._for_tokens(b"")

    async def reserve(self, body: bytes, *, is_mirror: bool, patience_s: float) -> Reservation | None:
        """Raises OverBudget. It waits only if a burst has outrun the lease, and never for a store that is down."""
        share = SPARE_SHARE if is_mirror or self._is_batch else 1
        price, leases, for_tokens = self._price, self.leases, self._for_tokens(body)
        needs = [(unit, each, 1 if unit == "calls" else self._of_a_call + for_tokens) for unit, each in leases.items()]
        for _, lease, amount in needs:
            if not lease.holds(amount, share):
                await _wait_for(needs, share, patience_s)
                break
        reservation = None
        for unit, lease, amount in needs:
            day = lease.take(amount)
            if share == 1:
                day.refused, lease.usual = 0, amount
            if unit == "money" and price.counts_tokens:
                reservation = Reservation(lease, day, price, for_tokens)
        return reservation

    def settle(self, reservation: Reservation, body: bytes, usage: Usage | None) -> None:
        """None is for a call that reached no model."""
        cost = 0
        if usage:
            self._estimate.note(body, usage)
            cost = in_billionths(reservation.price.of_tokens(usage))
        reservation.lease.adjust(reservation.day, cost - reservation.amount)

    def keep(self, reservations: list[Reservation], body: bytes, usages: list[Usage]) -> float:
        """What an exchange's calls with no usage count for. Another call of the same request shows their input."""
        kept, input = 0, max((usage.input_tokens for usage in usages), default=0)
        for each in reservations:
            amount = in_billionths(self._estimate.of(body, each.price, input)) if input else each.amount
            each.lease.adjust(each.day, amount - each.amount)
            kept += amount
        return kept / PER_MONEY

    def _for_tokens(self, body: bytes) -> int:
        return in_billionths(self._estimate.of(body, self._price)) if self._counts_tokens else 0


async def _wait_for(needs: list[tuple[Unit, Lease, int]], share: float, patience_s: float) -> None:
    """Until each lease holds its amount."""
    until = time.monotonic() + patience_s
    while short := next(((unit, each, amount) for unit, each, amount in needs if not each.holds(amount, share)), None):
        unit, lease, amount = short
        if not lease.allows(amount, share):
            why: str | None = _why_capped(unit, lease, amount, share)
        else:
            why = lease.fault or ("the budget's store is slow" if time.monotonic() >= until else None)
        if why:
            if share == 1:
                lease.day.refused = amount
            raise OverBudget(why)
        with suppress(TimeoutError):
            async with asyncio.timeout(until - time.monotonic()):
                await lease.renewal(amount)


def _why_capped(unit: Unit, lease: Lease, amount: int, share: float) -> str:
    if unit == "calls":
        said = f"{lease.used:,} of the {lease.cap:,} calls for {lease.day.date} are used"
    else:
        used, cap, needed = (f"{as_configured(unit, each):g}" for each in (lease.used, lease.cap, amount))
        said = f"{used} of the budget of {cap} for {lease.day.date} is used, and this call may cost {needed}"
    return said if share == 1 else f"{said}; mirrors and batch jobs stop at {share:.0%}"


class Budgets:
    """Those of one process. With no budget configured, nothing is opened."""

    def __init__(self, settings: Settings, *, is_batch: bool, clock: Callable[[], float]) -> None:
        self._is_batch, self._clock = is_batch, clock
        self._store: LedgerStore = open_ledgers(settings)
        self._budgets: dict[str, Budget] = {}
        #: None is dropped at a reload, since consults under way may still need it.
        self.leases: dict[str, Lease] = {}

    def of(self, oracle: OracleSettings) -> Budget | None:
        """Under these settings from now on."""
        if not oracle.budget:
            return None
        leases: dict[Unit, Lease] = {}
        for unit, cap in oracle.caps.items():
            if (name := name_of(oracle.name, unit)) not in self.leases:
                self.leases[name] = Lease(name, self._store, cap, self._clock)
            leases[unit] = self.leases[name]
            leases[unit].cap = cap
        budget = self._budgets.setdefault(oracle.name, Budget(is_batch=self._is_batch))
        budget.configure(leases, oracle.price)
        return budget


@asynccontextmanager
async def open_budgets(
    settings: Settings, *, is_batch: bool = False, clock: Callable[[], float] = time.time
) -> AsyncIterator[Budgets]:
    budgets = Budgets(settings, is_batch=is_batch, clock=clock)
    try:
        for oracle in settings.oracles.values():
            budgets.of(oracle)
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LEASE_S):
                await asyncio.gather(*(each.renewal() for each in budgets.leases.values()))
        yield budgets
    finally:
        await asyncio.gather(*(each.close() for each in budgets.leases.values()))
