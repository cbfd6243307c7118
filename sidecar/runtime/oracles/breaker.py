"""A circuit breaker for coroutines.

pybreaker is the state machine, but it is never handed anything that awaits: wrapped around a coroutine it sees only
successes, and half-open it lets every waiting call through. So admission is asked for before a call, and the result
is reported after it.

Results count in the order in which their calls started. In the order in which they end, the few calls of a batch that
hang come last and all together, and look like an outage.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pybreaker

from sidecar.config import schema

IN_A_ROW = 5
FIRST_WAIT_S = 0.5
# In heavy traffic a window is a moment, which chance or the tail of one batch would often fill with failures.
# So from this many calls a second, the window is the last second.
_BUSY_CALLS_A_SECOND = 32


@dataclass(slots=True, eq=False)
class Ticket:
    """Leave to make one call. Once reported, it may stand for a run of neighbours that ended alike."""

    #: The place of its last call, among all that started.
    order: int
    #: The number of state changes before it was issued.
    era: int
    is_trial: bool
    #: How many calls started in the second up to its last one.
    in_a_second: int = 0
    healthy: bool | None = None
    calls: int = 1


class _Failed(Exception):
    pass


def _fail() -> None:
    raise _Failed


class Breaker(pybreaker.CircuitBreakerListener):
    def __init__(self, settings: schema.Breaker, clock: Callable[[], float]) -> None:
        self.settings = settings
        self._machine = pybreaker.CircuitBreaker(fail_max=1, listeners=[self], throw_new_error_on_trip=False)
        # pybreaker times its cooldown on the wall clock, which can step back.
        self._clock = clock
        self._started = self._era = 0
        self._start_times: deque[float] = deque()
        #: Calls under way and runs of results, in start order.
        self._history: list[Ticket] = []
        self._opened_by = 0
        self._opened_at = self._tried_at = self._wait_s = 0.0
        self._trial_under_way = False

    @property
    def state(self) -> str:
        """`closed`, `half-open` or `open`."""
        return self._machine.current_state

    def admit(self) -> Ticket | None:
        """Leave to call, which must be reported exactly once; or None."""
        state, now = self._machine.current_state, self._clock()
        if state == pybreaker.STATE_OPEN:
            if now < self._next_trial_at():
                return None
            self._machine.half_open()
        if self._trial_under_way:
            return None
        self._started += 1
        ticket = Ticket(self._started, self._era, is_trial=state != pybreaker.STATE_CLOSED)
        if ticket.is_trial:
            self._trial_under_way, self._tried_at = True, now
        else:
            self._history.append(ticket)
            self._start_times.append(now)
            while self._start_times[0] <= now - 1:
                self._start_times.popleft()
            ticket.in_a_second = len(self._start_times)
        return ticket

    def report(self, ticket: Ticket, healthy: bool | None) -> None:
        """`healthy` is None when the call says nothing about the oracle."""
        if ticket.era != self._era:
            # The failures that opened it were not the last calls after all.
            overtaken = healthy and not ticket.is_trial and ticket.order > self._opened_by
            if overtaken and self.settings.failures is None and self.state != pybreaker.STATE_CLOSED:
                self._machine.close()
        elif ticket.is_trial:
            self._trial_under_way = False
            if healthy:
                self._machine.call(bool)
            elif healthy is False:
                self._open(min(self._wait_s * 2, self.settings.cooldown_s))
        elif (place := self._note(ticket, healthy)) is not None and self._is_outage(place):
            self._opened_by, self._tried_at = self._history[place].order, self._clock()
            self._open(FIRST_WAIT_S)

    def state_change(self, cb: object, old_state: object, new_state: object) -> None:
        self._era += 1
        self._history.clear()
        self._trial_under_way = False

    def _open(self, wait_s: float) -> None:
        self._opened_at, self._wait_s = self._clock(), wait_s
        with suppress(_Failed):
            self._machine.call(_fail)

    def _next_trial_at(self) -> float:
        if self.settings.failures is not None:
            return self._opened_at + self.settings.cooldown_s
        # A trial that hung has used up part of the longest wait already.
        return min(self._opened_at + self._wait_s, self._tried_at + self.settings.cooldown_s)

    def _note(self, ticket: Ticket, healthy: bool | None) -> int | None:
        """Enter a result, and give the place of the run of failures that it has added to, if any."""
        history = self._history
        # Only a window's worth before the oldest call under way can still matter.
        if len(history) > 2 * (window := self._window(ticket)):
            del history[: max(next(i for i, run in enumerate(history) if run.healthy is None) - window, 0)]
        place = history.index(ticket)
        if healthy is None:
            del history[place]
        else:
            ticket.healthy = healthy
            self._join(place + 1)
        if self._join(place):
            place -= 1
        elif healthy is None:
            return None
        return place if history[place].healthy is False else None

    def _join(self, place: int) -> bool:
        """Make one run of this and the one before it, if they ended alike."""
        if not 0 < place < len(self._history):
            return False
        earlier, later = self._history[place - 1 : place + 1]
        if alike := earlier.healthy is not None and earlier.healthy == later.healthy:
            earlier.calls, earlier.order = earlier.calls + later.calls, later.order
            earlier.in_a_second = later.in_a_second
            del self._history[place]
        return alike

    def _is_outage(self, place: int) -> bool:
        settings, in_a_row = self.settings, self._history[place].calls
        if settings.failures is not None:
            return in_a_row >= settings.failures
        if in_a_row < min(IN_A_ROW, settings.window) or any(run.healthy for run in self._history[place:]):
            return False
        failed, seen, window = 0, 0, self._window(self._history[place])
        for run in self._history[max(place - window, 0) : place + 1][::-1]:
            calls = min(run.calls, window - seen)
            failed, seen = failed + calls * (run.healthy is False), seen + calls
        return failed >= settings.failure_share * seen

    def _window(self, last: Ticket) -> int:
        return max(self.settings.window, last.in_a_second if last.in_a_second >= _BUSY_CALLS_A_SECOND else 0)
