"""The guard: a CUSUM that notices when overrides turn harmful, however long they were good before.

From S = 1, each override makes S = max(S, 1) x L. All figures here are logarithms of S and L.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sidecar.core.effect import Effect

#: At this bar, the mean run to a false alarm is at least as many overrides.
BAR = 10_000
_LOG_BAR = math.log(BAR)
#: The share of harm at which an oracle helps as often as it harms. A gate that names no share is held to it.
EVEN = 0.5


def step(effect: Effect | None, share: float) -> float:
    """Bad news comes first, so an override that has no outcome yet counts as beneficial."""
    worst = Effect.BENEFICIAL if effect is None else effect.at_worst
    if worst in (Effect.BOTH_WRONG, Effect.AGREEMENT):
        return 0.0
    return math.log((3 if worst is Effect.HARMFUL else 1) / (1 + 2 * share))


def is_alarming(log_evidence: float) -> bool:
    return log_evidence >= _LOG_BAR


def levels(steps: Iterable[float]) -> Iterator[tuple[float, int]]:
    """After each step: S, and the place of the step at which its present run began."""
    level, start = 0.0, 0
    for place, each in enumerate(steps):
        if level <= 0:
            level, start = 0.0, place
        level += each
        yield level, start


class Cusum(NamedTuple):
    """What a sequence of overrides does to S.

    A gate in force is withdrawn if S ever reached the bar. A new gate is refused only if S ends there, since harm that
    has passed is for the test of its whole sample to weigh.
    """

    #: Where S ends, and the place at which that run began.
    level: float = 0.0
    start: int = 0
    peak: float = 0.0
    #: The first and last place of the run that first took S to the bar.
    alarm: tuple[int, int] | None = None

    @classmethod
    def of(cls, steps: Iterable[float]) -> "Cusum":
        level, start, peak, alarm = cls()
        for place, (level, start) in enumerate(levels(steps)):
            if level > peak:
                peak, alarm = level, alarm or ((start, place) if is_alarming(level) else None)
        return cls(level, start, peak, alarm)

    @property
    def ends_in_alarm(self) -> bool:
        return is_alarming(self.level)

    @property
    def evidence(self) -> float:
        """S: where it stands or, once it has reached the bar, the highest that it got."""
        return math.exp(min(self.peak if self.alarm else self.level, 700))

    def harm_to_alarm(self, share: float) -> int:
        """The fewest further harmful overrides that would take S to the bar."""
        return max(math.ceil((_LOG_BAR - max(self.level, 0)) / step(Effect.HARMFUL, share)), 0)


class WorstCase:
    """The same guard over cases whose outcomes are due, with a missing one taken as harm, and S held within its bar.

    It is never under what the guard would be with every outcome. It is blind from the bar until it is back at 1.
    """

    def __init__(self, share: float) -> None:
        self._steps = {each: step(Effect.HARMFUL if each is None else each, share) for each in (None, *Effect)}
        #: How many more it must see to have seen as many as the shortest run to an alarm.
        self.cases_lacking = Cusum().harm_to_alarm(share)
        self._level, self.is_blind = 0.0, False

    def add(self, effect: Effect | None) -> None:
        self.cases_lacking -= 1
        self._level += self._steps[effect]
        if self._level <= 0:
            self._level, self.is_blind = 0.0, False
        elif is_alarming(self._level):
            self._level, self.is_blind = _LOG_BAR, True

    @property
    def could_have_fired(self) -> bool:
        return self.cases_lacking <= 0 and not self.is_blind
