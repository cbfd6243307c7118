"""The guard: a CUSUM that notices when overrides turn harmful, however long they were good before.

From S = 1, each override makes S = max(S, 1) x L. All figures here are logarithms of S and L.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sidecar.core.effect import Effect

#: At this bar, the mean run to a false alarm is at least as many overrides.
BAR = 10_000
#: The share of harm at which an oracle helps as often as it harms. A gate that names no share is held to it.
EVEN = 0.5


def step(effect: Effect | None, share: float) -> float:
    """Bad news comes first, so an override that has no outcome yet counts as beneficial."""
    worst = Effect.BENEFICIAL if effect is None else effect.at_worst
    if worst in (Effect.BOTH_WRONG, Effect.AGREEMENT):
        return 0.0
    return math.log((3 if worst is Effect.HARMFUL else 1) / (1 + 2 * share))


def is_alarming(log_evidence: float) -> bool:
    return log_evidence >= math.log(BAR)


class CusumState(NamedTuple):
    """What a run of overrides does to S. Stretches join, so a late outcome means going through only its own again."""

    #: Where S ends and the highest that it gets, from S = 1. With no overrides there is neither.
    end: float = -math.inf
    peak: float = -math.inf
    #: The same for an S so high that it never falls to 1, as changes.
    change: float = 0.0
    rise: float = -math.inf

    @classmethod
    def of(cls, steps: Iterable[float]) -> "CusumState":
        end, peak, change, rise = cls()
        for each in steps:
            end, change = max(end, 0.0) + each, change + each
            peak, rise = max(peak, end), max(rise, change)
        return cls(end, peak, change, rise)

    def then(self, later: "CusumState") -> "CusumState":
        return CusumState(
            end=max(self.end + later.change, later.end),
            peak=max(self.peak, self.end + later.rise, later.peak),
            change=self.change + later.change,
            rise=max(self.rise, self.change + later.rise),
        )

    @property
    def has_fired(self) -> bool:
        return is_alarming(self.peak)

    @property
    def evidence(self) -> float:
        """S: where it stands or, once it has reached the bar, the highest that it got."""
        return 1.0 if self.end == -math.inf else math.exp(min(self.peak if self.has_fired else self.end, 700))


def first_alarm(steps: Iterable[float]) -> tuple[int, int] | None:
    """Where the run that first takes S to the bar begins, and where it gets there."""
    end, start = 0.0, 0
    for place, each in enumerate(steps):
        start = start if end > 0 else place
        if is_alarming(end := max(end, 0.0) + each):
            return start, place
    return None
