"""A gate's counts and guards, worked out afresh from the effects of its overrides."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple, Self

from msgspec import UNSET

from sidecar.core.case import are_new, representatives
from sidecar.core.effect import Effect
from sidecar.core.guard import EVEN, Cusum, step
from sidecar.core.state import Blindness
from sidecar.core.withdrawal import Harm
from sidecar.workflows.watch.blindness import WorstCaseRun, overdue_under_few_keys, repeats_hide_harm, run_worst_case
from sidecar.workflows.watch.index import Index, among
from sidecar.workflows.watch.judging import EFFECTS, Guard, Guards, Override, Watched, settled_after

_ORDER = "ORDER BY j.ts, row"
_step = cache(lambda effect, share: step(EFFECTS[effect], share))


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
    counts: Counts
    guards: dict[Guard, Cusum]
    #: That which first took a guard to the bar, if any did.
    harm: Harm | None
    worst_case: WorstCaseRun
    repeats_hide_harm: bool
    overdue_repeats: int
    #: Pending cases whose outcome is not due yet, and pending cases that are marked for review.
    not_due: int
    marked_pending: int
    #: What would have taken a guard to the bar, had the pending cases not counted as fixed.
    harm_without_pending: Harm | None
    #: For a gate that ignores the own answer: the cases that a check was arranged for, of those on which it fired.
    sample: Counts
    has_outcome: bool

    @property
    def blindness(self) -> Blindness | None:
        has_no_outcome = self.counts.applied and not self.has_outcome
        if self.worst_case.overdue and (self.worst_case.blind_since or has_no_outcome):
            return "overdue"
        return (
            "no_outcome_yet"
            if has_no_outcome
            else "repeats"
            if self.repeats_hide_harm or self.overdue_repeats
            else None
        )

    @property
    def marked_lacking(self) -> int:
        """How many more marked cases it takes, once none is left to label."""
        return 0 if self.marked_pending or self.worst_case.marked_overdue else self.worst_case.marked_lacking

    @property
    def evidence(self) -> float:
        return max((cusum.evidence for cusum in self.guards.values()), default=1.0)

    def harm_to_withdrawal(self, max_harm: float) -> int:
        guards = self.guards or {Guard(max_harm, None): Cusum()}
        return min(cusum.harm_to_alarm(guard.max_harm) for guard, cusum in guards.items())


def tally(index: Index, watched: Watched, due_by: float) -> Tally:
    """The overrides up to `due_by` should have their outcomes by now."""
    query = f"SELECT key, input, effect, ts, guards FROM effects j WHERE watched = ? {_ORDER}"
    overrides = index.execute(query, [index.number(watched)]).fetchall()
    guards_of = cache(partial(index.value, Guards))
    applied = sum(n for guards, n in Counter(map(itemgetter(4), overrides)).items() if guards_of(guards).is_applied)
    if watched.agree_with:
        overrides = [each for each in overrides if guards_of(each[4]).each]
    effects = [row[2] for row in overrides]
    cases = representatives([row[:2] for row in overrides], [each is not None for each in effects], newest=True)
    counts = Counts.of(map(effects.__getitem__, cases), applied, Counts.of(effects).broken)
    sample = Counts.of(
        effects[at]
        for at in (cases if watched.rule != "max_harm" else ())
        if _is_checked(watched, guards_of(overrides[at][4]))
    )
    # An escalation does not show that mirrors answer, nor a complaint that anyone checks a gate that acts alone.
    telling = {"max_harm": counts.with_outcome, "max_error": counts.fixed, "max_disagreement": 0}[watched.rule]
    guards, harm = _run_guards(index, overrides, cases)
    worst_case, pending = (
        run_worst_case(overrides, due_by, guards_of),
        [overrides[at] for at in cases if effects[at] is None],
    )
    graded = [place for place in cases if effects[place] is not None] if pending and counts.broken else []
    # Where a review stands in for all, the other outcomes may well be complaints, which always look like harm.
    without_pending = _run_guards(index, overrides, graded, leaving_out=worst_case.reviewed)[1]
    return Tally(
        counts,
        guards,
        harm,
        worst_case,
        repeats_hide_harm(overrides, cases, guards_of),
        overdue_under_few_keys(overrides, cases, due_by, guards_of),
        not_due=sum(each[3] > due_by for each in pending),
        marked_pending=sum(len(guards_of(each[4]).each) > 1 for each in pending),
        harm_without_pending=without_pending,
        sample=sample,
        has_outcome=bool(telling or sample.with_outcome),
    )


def _is_checked(watched: Watched, guards: Guards) -> bool:
    return guards.is_applied if watched.agree_with else len(guards.each) > 1


def certain_harm(index: Index, watched: Watched, after: float) -> Harm | None:
    """Harm that the whole log is bound to show, when all that is unread was written before `after`.

    A guard that starts late never stands higher than one that started early. So it is enough to take each later
    override at the best that older records could make of it: without an outcome that they could displace, and without
    its harm if a repeat follows it, for which they could hold an outcome.
    """
    overrides = list(settled_after(index, watched, after))
    is_last = list(are_new(each[:2] for each in reversed(overrides)))[::-1]
    places = [place for place, each in enumerate(overrides) if is_last[place] or _step(each[2], EVEN) < 0]
    return _run_guards(index, overrides, places)[1]


def _run_guards(
    index: Index, overrides: Sequence[Override], cases: Iterable[int], leaving_out: Container[Guard] = ()
) -> tuple[dict[Guard, Cusum], Harm | None]:
    """Takes the places of those that count."""
    guards_of, counted = cache(partial(index.value, Guards)), defaultdict(list)
    for place in cases:
        for guard in guards_of(overrides[place][4]).each:
            counted[guard].append(place)
    guards, harms = {}, []
    for guard, places in counted.items():
        if guard in leaving_out:
            continue
        guards[guard] = Cusum.of(_step(overrides[place][2], guard.max_harm) for place in places)
        if alarm := guards[guard].alarm:
            harms.append(_harm(guard, [overrides[place][2:4] for place in places[alarm[0] : alarm[1] + 1]]))
    return guards, min(harms, key=lambda harm: harm.reached_bar, default=None)


def _harm(guard: Guard, run: list[tuple[int | None, float]]) -> Harm:
    """Takes the effect and the time of each case in the run that took the guard to the bar."""
    began, reached = (datetime.fromtimestamp(ts, UTC) for _, ts in (run[0], run[-1]))
    counts = Counts.of(effects := [effect for effect, _ in run])
    return Harm(
        began=began,
        reached_bar=reached,
        fixed=counts.fixed,
        broken=counts.broken,
        pending=counts.pending,
        undetermined=counts.broken - effects.count(Effect.HARMFUL),
        max_harm=guard.max_harm,
        among=guard.among,
        rule=UNSET if guard.rule == "max_harm" else guard.rule,
    )


def applied_since(index: Index, watched: int, ts: float) -> int:
    """A clock that is ahead does not make an override a later one."""
    applied = among(number for number, guards in index.all_of(Guards).items() if guards.is_applied)
    query = f"""SELECT count(*) FROM effects j JOIN overrides USING (row) LEFT JOIN postdated USING (id)
                WHERE watched = ?1 AND j.ts > ?2 AND coalesce(stored, j.ts) > ?2 AND guards IN {applied}"""
    return int(index.execute(query, [watched, ts]).fetchone()[0])


def ids_since(index: Index, gates: Iterable[int], ts: float) -> tuple[str, ...]:
    query = f"SELECT id FROM overrides WHERE gate IN {among(gates)} AND ts >= ? ORDER BY id"
    return tuple(id for (id,) in index.execute(query, [ts]))
