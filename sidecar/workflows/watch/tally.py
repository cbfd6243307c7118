"""A gate's counts and guards. They are kept by the hour, so that a late outcome means counting only its hour again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache, partial, reduce
from typing import NamedTuple, Self

import msgspec

from sidecar.core.effect import Effect
from sidecar.core.guard import CusumState, first_alarm, step
from sidecar.core.withdrawal import Harm
from sidecar.workflows.watch.index import Index
from sidecar.workflows.watch.judging import HOUR, Guard, Guards

_CASES = "FROM judged j WHERE watched = ? AND j.ts >= ? AND j.ts < ? AND leads_key AND leads_input"
_ORDER = "ORDER BY j.ts, row"
_EFFECTS: dict[int | None, Effect | None] = {None: None, **{int(effect): effect for effect in Effect}}
_step = cache(lambda effect, share: step(_EFFECTS[effect], share))


class Counts(NamedTuple):
    """Of cases, but for the first two, which count every override."""

    applied: int = 0
    broken_overrides: int = 0
    fixed: int = 0
    broken: int = 0
    pending: int = 0
    #: Both answers were wrong, or they were two spellings of one.
    neither: int = 0
    #: Among the broken and the neither, where they are taken at their worst.
    undetermined: int = 0

    @classmethod
    def of(cls, effects: Iterable[int | None], applied: int = 0, broken_overrides: int = 0) -> Self:
        counted, worst = Counter(effects), Counter[Effect]()
        pending = counted.pop(None, 0)
        for effect, count in counted.items():
            worst[Effect(effect or 0).at_worst] += count
        fixed, broken = worst.pop(Effect.BENEFICIAL, 0), worst.pop(Effect.HARMFUL, 0)
        undetermined = sum(count for effect, count in counted.items() if Effect(effect or 0).is_undetermined)
        return cls(applied, broken_overrides, fixed, broken, pending, worst.total(), undetermined)

    @property
    def with_outcome(self) -> int:
        return self.fixed + self.broken + self.neither


class Tally(NamedTuple):
    counts: Counts = Counts()
    guards: tuple[tuple[Guard, CusumState], ...] = ()

    def then(self, later: "Tally") -> "Tally":
        guards = dict(self.guards)
        for guard, stretch in later.guards:
            guards[guard] = guards.get(guard, CusumState()).then(stretch)
        return Tally(Counts(*map(sum, zip(self.counts, later.counts, strict=True))), tuple(guards.items()))

    @property
    def evidence(self) -> float:
        return max((stretch.evidence for _, stretch in self.guards), default=1.0)

    @property
    def fired(self) -> list[Guard]:
        return [guard for guard, stretch in self.guards if stretch.has_fired]


class HarmedRow(NamedTuple):
    consult_id: str
    ts: float
    answers: int
    effect: Effect


_decode = msgspec.msgpack.Decoder(Tally).decode


def tally(index: Index, watched: int, changed_hours: Iterable[int]) -> Tally:
    guards_of = cache(partial(index.value, Guards))
    for hour in changed_hours:
        within = watched, hour * HOUR, (hour + 1) * HOUR
        cases = index.execute(f"SELECT effect, guards {_CASES} {_ORDER}", within).fetchall()
        query = "SELECT effect, count(*) FROM judged WHERE watched = ? AND ts >= ? AND ts < ? GROUP BY effect"
        every = Counter(dict(index.execute(query, within).fetchall()))
        steps: dict[Guard, list[float]] = defaultdict(list)
        for effect, guards in cases:
            for guard in guards_of(guards).each:
                steps[guard].append(_step(effect, guard.max_harm))
        counts = Counts.of((effect for effect, _ in cases), every.total(), Counts.of(every).broken)
        found = Tally(counts, tuple((guard, CusumState.of(each)) for guard, each in steps.items()))
        index.execute("REPLACE INTO hours VALUES (?, ?, ?)", [watched, hour, msgspec.msgpack.encode(found)])
    hours = index.execute("SELECT tally FROM hours WHERE watched = ? ORDER BY hour", [watched])
    return reduce(Tally.then, (_decode(stored) for (stored,) in hours), Tally())


def first_harm(index: Index, watched: int, guard: Guard) -> Harm | None:
    """This reads all of a gate's overrides, which is needed once."""
    under_it = [number for number, guards in index.all_of(Guards).items() if guard in guards.each]
    found = index.execute(f"SELECT ts, effect, guards {_CASES} {_ORDER}", [watched, -1e18, 1e18])
    cases = [(ts, effect) for ts, effect, guards in found if guards in under_it]
    if (alarm := first_alarm(_step(effect, guard.max_harm) for _, effect in cases)) is None:
        return None
    began, reached = (datetime.fromtimestamp(cases[place][0], UTC) for place in alarm)
    effects = [effect for _, effect in cases[alarm[0] : alarm[1] + 1]]
    counts = Counts.of(effects)
    return Harm(
        began=began,
        reached_bar=reached,
        fixed=counts.fixed,
        broken=counts.broken,
        pending=counts.pending,
        undetermined=counts.broken - effects.count(Effect.HARMFUL),
        max_harm=guard.max_harm,
        among=guard.among,
    )


def applied_since(index: Index, watched: int, ts: float) -> int:
    return int(index.execute("SELECT count(*) FROM judged WHERE watched = ? AND ts > ?", [watched, ts]).fetchone()[0])


def harmed_rows(index: Index, watched: int) -> Iterator[HarmedRow]:
    """Every override that broke an answer, repeats included, oldest first."""
    query = "SELECT id, j.ts, answers, effect FROM judged j JOIN overrides USING (row)"
    for id, ts, answers, effect in index.execute(
        f"{query} WHERE watched = ? AND effect NOT NULL {_ORDER}", [watched]
    ).fetchall():
        if Effect(effect).at_worst is Effect.HARMFUL:
            yield HarmedRow(id, ts, answers, Effect(effect))
