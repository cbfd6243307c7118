"""Questions to the index about what the oracles were asked, and what came of it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from sidecar.core.reasons import SETTLED, Reason
from sidecar.workflows.watch.index import Index, LegKind, micros

_ANSWERED = SETTLED | {Reason.ANSWERED}


def is_skipped(leg: LegKind) -> bool:
    return leg.reason in (Reason.DISABLED, Reason.PRECONDITION)


def is_failure(leg: LegKind) -> bool:
    """As the alerts count them."""
    return not (leg.reason in _ANSWERED or is_skipped(leg))


def was_served(leg: LegKind) -> bool:
    """A model took the request, whether or not what it said was of use."""
    return leg.reason in _ANSWERED or leg.reason == Reason.REFUSED or leg.model is not None


@dataclass(frozen=True)
class Legs:
    """Those of some kinds, between two times in Unix seconds, both included."""

    index: Index
    kinds: dict[int, LegKind]
    start: float
    end: float

    @classmethod
    def until(cls, index: Index, end: float) -> Self:
        """With the rows of single questions, which are no consults."""
        return cls(index, index.all_of(LegKind), 0, end)

    def where(self, test: Callable[[LegKind], object] = bool, **fields: object) -> Self:
        def fits(kind: LegKind) -> bool:
            return all(getattr(kind, name) == value for name, value in fields.items()) and bool(test(kind))

        return replace(self, kinds={number: kind for number, kind in self.kinds.items() if fits(kind)})

    def between(self, start: float, end: float = math.inf) -> Self:
        return replace(self, start=max(self.start, start), end=min(self.end, end))

    def latest(self, seconds: float) -> Self:
        """Counted back from the newest and not from now, since an archive is always behind."""
        return self.between((self.newest or 0) - seconds)

    def counts(self) -> Counter[LegKind]:
        return Counter(dict(self._each("SELECT count(*) FROM legs WHERE {}")))

    @property
    def cost(self) -> float | None:
        """None unless any cost something."""
        return sum(cost for _, cost in self._each("SELECT sum(cost) FROM legs WHERE {}")) or None

    def number_at_least(self, least: int) -> bool:
        """It counts no further."""
        return (
            sum(n for _, n in self._each(f"SELECT count(*) FROM (SELECT 1 FROM legs WHERE {{}} LIMIT {least})"))
            >= least
        )

    def present(self) -> list[LegKind]:
        """The kinds that occur, the latest last."""
        return [kind for kind, _ in sorted(self._last_of_each(), key=lambda each: each[1])]

    @property
    def newest(self) -> float | None:
        return max((at / 1e6 for _, at in self._last_of_each()), default=None)

    @property
    def oldest(self) -> float | None:
        return min((at / 1e6 for _, at in self._each("SELECT min(micros) FROM legs WHERE {}")), default=None)

    def _last_of_each(self) -> Iterator[tuple[LegKind, int]]:
        return self._each("SELECT max(micros) FROM legs WHERE {}")

    def _each(self, query: str) -> Iterator[tuple[LegKind, int]]:
        """The query's one value for each kind that has any legs."""
        query = query.format("kind = ? AND micros BETWEEN ? AND ?")
        for number, kind in self.kinds.items():
            if value := self.index.execute(query, [number, micros(self.start), micros(self.end)]).fetchone()[0]:
                yield kind, value
