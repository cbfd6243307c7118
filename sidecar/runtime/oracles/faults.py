"""Whose fault a failure is. Neither one caller nor the sidecar's own slowness may cut an oracle off for everyone."""

import asyncio
from collections.abc import Callable

from sidecar.config.settings import OracleSettings
from sidecar.core.reasons import KEY_FAULTS, ORACLE_FAULTS, Reason
from sidecar.runtime.oracles.replies import Reading
from sidecar.runtime.oracles.transport import Call


def attribute(oracle: OracleSettings, call: Call, reading: Reading, *, had_its_time: bool) -> bool | None:
    """What a result says about the oracle for every caller: that it works, that it does not, or nothing."""
    reason = reading.reason
    if not call.is_question:
        return None
    if reason is Reason.ANSWERED:
        return True
    if not oracle.is_pin(call.model):
        # The caller chose this model.
        counts = reason is Reason.UNREACHABLE
    elif reason is Reason.TIMEOUT:
        counts = had_its_time
    elif reason is Reason.MALFORMED:
        counts = not call.is_callers_own or (not reading.is_json and _accepts_json(call))
    elif reason in KEY_FAULTS:
        counts = oracle.holds_key
    elif reason is Reason.PIN_RETIRED:
        counts = oracle.holds_key and oracle.pin is not None
    else:
        counts = reason in ORACLE_FAULTS
    return False if counts else None


def _accepts_json(call: Call) -> bool:
    return all(name.lower() != "accept" or "json" in value or value == "*/*" for name, value in call.headers)


_TICK_S = 0.02


class LoopLag:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._calls = 0
        self._lost_s = 0.0
        self._due: float | None = None

    @property
    def lost_s(self) -> float:
        """A running total, so what a call lost is its rise meanwhile."""
        return self._lost_s + self._late_s()

    def call_starts(self) -> None:
        self._calls += 1
        if self._due is None:
            self._tick()

    def call_ends(self) -> None:
        self._calls -= 1

    def _late_s(self) -> float:
        late_s = 0.0 if self._due is None else self._clock() - self._due
        return late_s if late_s > _TICK_S / 2 else 0.0

    def _tick(self) -> None:
        self._lost_s, self._due = self.lost_s, None
        if self._calls:
            self._due = self._clock() + _TICK_S
            asyncio.get_running_loop().call_later(_TICK_S, self._tick)
