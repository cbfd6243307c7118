"""A circuit breaker for coroutines.

pybreaker is the state machine, but it is never handed anything that awaits: wrapped around a coroutine it sees only
successes, and half-open it lets every waiting call through. So admission is asked for before a call, and the result
is reported after it.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pybreaker


class Ticket(NamedTuple):
    #: The number of state changes before it was issued.
    era: int
    is_trial: bool


class _Failed(Exception):
    pass


def _fail() -> None:
    raise _Failed


class Breaker(pybreaker.CircuitBreakerListener):
    def __init__(self, failures: int, cooldown_s: float, clock: Callable[[], float]) -> None:
        self._machine = pybreaker.CircuitBreaker(fail_max=failures, listeners=[self], throw_new_error_on_trip=False)
        self._cooldown_s = cooldown_s
        # pybreaker times its cooldown on the wall clock, which can step back.
        self._clock = clock
        self._changed_at = clock()
        self._era = 0
        self._trial_under_way = False

    def configure(self, failures: int, cooldown_s: float) -> None:
        self._machine.fail_max = failures
        self._cooldown_s = cooldown_s

    @property
    def state(self) -> str:
        """`closed`, `half-open` or `open`."""
        return self._machine.current_state

    def admit(self) -> Ticket | None:
        """Leave to call, which must be reported exactly once; or None."""
        state = self._machine.current_state
        if state == pybreaker.STATE_CLOSED:
            return Ticket(self._era, is_trial=False)
        if state == pybreaker.STATE_OPEN:
            if self._clock() - self._changed_at < self._cooldown_s:
                return None
            self._machine.half_open()
        if self._trial_under_way:
            return None
        self._trial_under_way = True
        return Ticket(self._era, is_trial=True)

    def report(self, ticket: Ticket, healthy: bool | None) -> None:
        """`healthy` is None when the call says nothing about the oracle."""
        if ticket.era != self._era:
            return
        if ticket.is_trial:
            self._trial_under_way = False
        if healthy is False:
            with suppress(_Failed):
                self._machine.call(_fail)
        elif healthy and (ticket.is_trial or self._machine.fail_counter):
            self._machine.call(bool)

    def state_change(self, cb: object, old_state: object, new_state: object) -> None:
        self._era += 1
        self._changed_at = self._clock()
