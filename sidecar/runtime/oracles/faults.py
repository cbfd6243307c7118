"""Whose fault a failure is. The breaker, the oracle's health, retries, hedges, probes and keepalives all ask here.

Neither one caller nor the sidecar's own slowness may cut an oracle off for everyone.
"""

import asyncio
from collections.abc import Callable
from enum import Enum, auto

from sidecar.config.settings import OracleSettings
from sidecar.core.reasons import KEY_FAULTS, ORACLE_FAULTS, Reason
from sidecar.runtime.oracles.replies import Reading
from sidecar.runtime.oracles.transport import Call

_TICK_S = 0.02


class Fault(Enum):
    #: It is down, slow, or replies with nonsense.
    ORACLE = auto()
    #: It refuses the key that the sidecar holds, or the pin.
    ACCOUNT = auto()
    #: Another consult need not meet it: the caller's own request, key, model or deadline, or the sidecar's own trouble.
    THIS_CONSULT = auto()


def attribute(oracle: OracleSettings, call: Call, reading: Reading, *, had_its_time: bool) -> Fault | None:
    """None for an answer."""
    reason = reading.reason
    if reason is Reason.ANSWERED:
        return None
    if reason is Reason.UNREACHABLE:
        return Fault.ORACLE
    if not oracle.is_pin(call.model):
        # The caller chose this model.
        return Fault.THIS_CONSULT
    if reason is Reason.TIMEOUT:
        return Fault.ORACLE if had_its_time else Fault.THIS_CONSULT
    if reason is Reason.MALFORMED:
        # A drop-in caller may have asked for a reply that the sidecar cannot read.
        is_nonsense = not call.is_callers_own or (not reading.is_json and _accepts_json(call))
        return Fault.ORACLE if is_nonsense else Fault.THIS_CONSULT
    if reason in KEY_FAULTS or (reason is Reason.PIN_RETIRED and oracle.pin):
        return Fault.ACCOUNT if oracle.holds_key else Fault.THIS_CONSULT
    return Fault.ORACLE if reason in ORACLE_FAULTS else Fault.THIS_CONSULT


def shows_health(fault: Fault | None) -> bool | None:
    """What a result says about the oracle for every caller: that it works, that it does not, or nothing."""
    return True if fault is None else False if fault in (Fault.ORACLE, Fault.ACCOUNT) else None


def is_transient(reason: Reason) -> bool:
    """The same request may well be answered after a pause, whoever is at fault."""
    return reason in ORACLE_FAULTS or reason is Reason.RATE_LIMITED


def asks_for_rest(reason: Reason, status: int) -> bool:
    """The key is at one of its limits, so no call should go out that a consult does not need."""
    return reason is Reason.RATE_LIMITED or status == 429


def was_turned_away(reason: Reason, status: int) -> bool:
    """The vendor says that no model ran, so no token is billed. Otherwise one wrong key could use up everyone's day."""
    return status // 100 == 4 and (reason in KEY_FAULTS or reason in (Reason.PIN_RETIRED, Reason.BAD_REQUEST))


def may_be_chance(reason: Reason) -> bool:
    """The same request, sent at the same moment, may well be answered."""
    return reason in ORACLE_FAULTS or reason is Reason.MALFORMED


def _accepts_json(call: Call) -> bool:
    return all(name.lower() != "accept" or "json" in value or value == "*/*" for name, value in call.headers)


class LoopLag:
    """How much time the event loop loses while calls are under way. A timeout then is the sidecar's own doing."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._calls = 0
        self._lost_s = 0.0
        self._due: float | None = None

    @property
    def lost_s(self) -> float:
        """A running total, so what a call lost is its rise meanwhile."""
        late_s = 0.0 if self._due is None else self._clock() - self._due
        return self._lost_s + late_s if late_s > _TICK_S / 2 else self._lost_s

    def call_starts(self) -> None:
        self._calls += 1
        if self._due is None:
            self._tick()

    def call_ends(self) -> None:
        self._calls -= 1

    def _tick(self) -> None:
        self._lost_s, self._due = self.lost_s, None
        if self._calls:
            self._due = self._clock() + _TICK_S
            asyncio.get_running_loop().call_later(_TICK_S, self._tick)
