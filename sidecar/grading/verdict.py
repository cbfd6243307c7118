"""The verdict on one group: a threshold that was earned, or a clear no."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sidecar.core.errors import BadInput, Exit
from sidecar.core.gate import Operator, clears
from sidecar.grading import statistics
from sidecar.grading.classes import Classes, Fired
from sidecar.grading.labels import fold
from sidecar.grading.rows import NONE, Floats, Group

#: With fewer graded overrides, failing to pass says little.
ENOUGH_OVERRIDES = 30
#: A looser bound on the harm share than this is weak evidence.
LOOSE_BOUND = 0.1


class Verdict(StrEnum):
    CANNOT_GRADE = "cannot_grade"
    CENSORED = "censored"
    DOES_NOT_HELP = "does_not_help"
    ONE_SIDE_EMPTY = "one_side_empty"
    NO_GAP = "no_gap"
    NOT_ENOUGH_ROWS = "not_enough_rows"
    SHIP = "ship"

    @property
    def exit(self) -> Exit:
        if self is Verdict.SHIP:
            return Exit.YES
        return Exit.NO if self in (Verdict.NO_GAP, Verdict.DOES_NOT_HELP) else Exit.DEFERRED


@dataclass(frozen=True)
class Rule:
    scalar: str = "top_probability"
    operator: Operator = ">="
    threshold: float | None = None
    max_harm: float | None = None
    #: Named on the command line, for rows that name none.
    grader: str | None = None

    def __post_init__(self) -> None:
        if self.max_harm is not None and not 0 < self.max_harm <= 0.5:
            raise BadInput(f"--max-harm must be a share above 0 and at most 0.5, not {self.max_harm}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise BadInput(f"--threshold must be from 0 to 1, not {self.threshold}")
        if self.max_harm and self.threshold not in (None, *statistics.GRID):
            grid = ", ".join(f"{threshold:g}" for threshold in statistics.GRID)
            raise BadInput(f"with --max-harm, --threshold must be one of the thresholds that are tested: {grid}")


class Interval(NamedTuple):
    """From the highest harmful score to the lowest beneficial one, with the rows on each side."""

    low: float
    high: float
    harmful_rows: int
    beneficial_rows: int


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    #: One sentence that a person can act on.
    headline: str
    threshold: float | None = None
    #: For `ship`: the arithmetic, and the bound on the harm share.
    reason: str = ""
    harm_bound: float | None = None
    more_rows: int | None = None


@dataclass(frozen=True)
class Grading:
    group: Group
    rule: Rule

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self.group)

    @cached_property
    def scores(self) -> Floats:
        return self.group.scores.get(self.rule.scalar, np.full(len(self.group), np.nan))

    @cached_property
    def first_scores(self) -> Floats:
        """The scores with repeats blanked out, so that they never fire."""
        return np.where(self.group.firsts(), self.scores, np.nan)

    @cached_property
    def graders(self) -> list[str | None]:
        return list(
            dict.fromkeys(self.group.graders[code] or self.rule.grader for code in np.unique(self.group.grader))
        )

    @cached_property
    def majority(self) -> int:
        """The rows that always giving the commonest class would get right."""
        return int(np.bincount(self.group.truth[self.group.truth != NONE], minlength=1).max())

    @cached_property
    def sides(self) -> tuple[Floats, Floats]:
        """The scores of the harmful rows and of the beneficial ones."""
        scored = ~np.isnan(self.scores)
        return self.scores[self.classes.at_worst_harmful & scored], self.scores[self.classes.beneficial & scored]

    @cached_property
    def interval(self) -> Interval | None:
        harmful, beneficial = self.sides
        if not (len(harmful) and len(beneficial)) or harmful.max() >= beneficial.min():
            return None
        return Interval(float(harmful.max()), float(beneficial.min()), len(harmful), len(beneficial))

    def fired(self, threshold: float, *, repeats: bool = True) -> Fired:
        return self.classes.fired(self.scores if repeats else self.first_scores, self.rule.operator, threshold)

    def ruling(self) -> Ruling:
        if cause := self._why_not_gradable():
            return Ruling(Verdict.CANNOT_GRADE, f"Cannot grade: {cause}.")
        if cause := self._why_censored():
            advice = "Collect outcomes whatever the oracle said, as in shadow mode"
            return Ruling(Verdict.CENSORED, f"Censored: {cause}, so harm could go unseen. {advice}.")
        if self.rule.threshold is not None and not self.fired(self.rule.threshold).overrides:
            raise BadInput(f"{self._gate(self.rule.threshold)} would fire on none of these rows, so it is refused")
        return self._by_max_harm(self.rule.max_harm) if self.rule.max_harm else self._by_free_interval()

    def with_max_harm(self, share: float) -> Ruling:
        return Grading(self.group, replace(self.rule, max_harm=share, threshold=None)).ruling()

    def _why_not_gradable(self) -> str | None:
        group = self.group
        if not len(group):
            return "no row has an outcome yet"
        if group.id.model is None:
            return "the rows name no model; give --model"
        if None in self.graders:
            return "the rows name no grader; say who judged the truth with --grader"
        names = {
            fold(name).rpartition("/")[2] for name in (group.id.model, group.id.oracle, *group.oracle_names) if name
        }
        for grader in filter(None, [*self.graders, self.rule.grader]):
            if fold(grader).rpartition("/")[2] in names:
                return f"the grader {grader!r} is the oracle itself; outcomes must come from outside"
        if len(np.unique(group.truth[group.truth != NONE])) < 2:
            return "the outcomes hold a single class, or none, so any constant answer looks perfect"
        if np.isnan(self.scores).all():
            others = [name for name, scores in group.scores.items() if not np.isnan(scores).all()]
            return f"no row has a {self.rule.scalar}" + (f"; try --scalar {others[0]}" if others else "")
        return None

    def _why_censored(self) -> str | None:
        if not self.classes.agreement.any():
            return "no row with an outcome is an agreement"
        held_back = ~self.classes.agreement & ~self.group.applied
        if self.group.applied.any() and not held_back.any() and self.group.unlabelled_held_back:
            return "only the overrides that fired have outcomes, and none of those that were held back"
        return None

    def _by_free_interval(self) -> Ruling:
        rows, right = len(self.group), int(self.classes.oracle_right.sum())
        if right <= self.majority:
            said = f"the oracle is right on {right / rows:.1%} of {rows:,} rows"
            constant = f"always giving the commonest class gets {self.majority / rows:.1%}"
            return Ruling(Verdict.DOES_NOT_HELP, f"Do not ship: {said}, and {constant}.")
        harmful, beneficial = self.sides
        if not (len(harmful) and len(beneficial)):
            counted = f"{len(harmful):,} harmful and {len(beneficial):,} beneficial rows cannot place a threshold"
            return Ruling(Verdict.ONE_SIDE_EMPTY, f"Not yet: {counted}. Collect more, or try --max-harm.")
        if (interval := self.interval) is None:
            overlap = f"a harmful row scores {harmful.max():g} and a beneficial one {beneficial.min():g}"
            return Ruling(Verdict.NO_GAP, f"No threshold is free of harm: {overlap}.")

        threshold = self._inside(interval)
        distinct = self.fired(threshold, repeats=False).fixed
        bound = statistics.bound_after_no_harm(distinct)
        reason = (
            f"The highest {self.rule.scalar} of {interval.harmful_rows} harmful rows is {interval.low!r} and the "
            f"lowest of {interval.beneficial_rows} beneficial rows is {interval.high!r}, a gap of "
            f"{interval.high - interval.low:.6g}. No harm in {distinct} distinct overrides bounds the harm share at "
            f"1 - 0.05^(1/{distinct}) = {bound:.1%} (95%)."
        )
        return self._ship(threshold, reason, bound, weak=bound > LOOSE_BOUND)

    def _inside(self, interval: Interval) -> float:
        def is_inside(threshold: float) -> bool:
            return not clears(interval.low, operator, threshold) and bool(clears(interval.high, operator, threshold))

        operator, wanted, middle = self.rule.operator, self.rule.threshold, (interval.low + interval.high) / 2
        if wanted is not None and not is_inside(wanted):
            raise BadInput(f"--threshold {wanted} is outside the free interval {show_interval(interval, operator)}")
        candidates = (round(middle, 12), middle, interval.high, interval.low)
        return next(filter(is_inside, candidates)) if wanted is None else wanted

    def _by_max_harm(self, share: float) -> Ruling:
        tested = {threshold: self.fired(threshold, repeats=False) for threshold in statistics.GRID}
        passing = [t for t, fired in tested.items() if statistics.passes(fired.broken, fired.fixed, share)]
        if not passing:
            return self._not_passing(tested, share)
        threshold = (
            max(passing, key=lambda t: (tested[t].net, t)) if self.rule.threshold is None else self.rule.threshold
        )
        if threshold not in passing:
            raise BadInput(f"--threshold {threshold:g} does not pass; these do: {', '.join(f'{t:g}' for t in passing)}")
        fixed, broken, _ = tested[threshold]
        reason = (
            f"Counting each case once, it fixes {fixed} and breaks {broken}: a harm share of "
            f"{broken}/{broken + fixed} = {broken / (broken + fixed):.1%}. The evidence that the true share is under "
            f"{share:g} is {statistics.show_evidence(statistics.evidence(broken, fixed, share))} to 1, and "
            f"{statistics.ENOUGH_EVIDENCE} is enough."
        )
        return self._ship(threshold, reason, statistics.harm_bound(broken, fixed), weak=False)

    def _not_passing(self, tested: dict[float, Fired], share: float) -> Ruling:
        cases = int(self.group.firsts().sum())
        graded = tested[0.0].fixed + tested[0.0].broken
        if graded >= ENOUGH_OVERRIDES and not any(f.broken < share * (f.broken + f.fixed) for f in tested.values()):
            said = f"at every threshold, at least {share:.0%} of the overrides that matter do harm ({graded:,} graded)"
            return Ruling(Verdict.DOES_NOT_HELP, f"Do not ship: {said}.")
        growth = {t: g for t, f in tested.items() if (g := statistics.growth_needed(f.broken, f.fixed, share))}
        nearest = min(growth, key=lambda t: (growth[t], -t), default=None)
        factor = max(ENOUGH_OVERRIDES / max(graded, 1), 2) if nearest is None else growth[nearest]
        more = max(math.ceil(cases * (factor - 1)), 1)
        more = round(more, 2 - len(str(more)))
        hope = (
            f"could show that {self._gate(nearest)} keeps harm under {share:.0%}"
            if nearest is not None
            else "would tell"
        )
        return Ruling(
            Verdict.NOT_ENOUGH_ROWS, f"Not enough rows: about {more:,} more like these {hope}.", more_rows=more
        )

    def _ship(self, threshold: float, reason: str, bound: float, *, weak: bool) -> Ruling:
        fired, rows = self.fired(threshold), len(self.group)
        points = f"{100 * fired.net / rows:+.1f} points"
        effect = f"fixes {fired.fixed}, breaks {fired.broken}, {points} on {rows} rows"
        caveat = f" (weak evidence: up to {bound:.0%} of overrides could do harm)" if weak else ""
        gain = f" On all rows, ({fired.fixed} - {fired.broken}) / {rows} = {points}."
        return Ruling(
            Verdict.SHIP, f"Ship at {self._gate(threshold)}: {effect}{caveat}.", threshold, reason + gain, bound
        )

    def _gate(self, threshold: float) -> str:
        return f"{self.rule.operator} {threshold:.12g}"


def show_interval(interval: Interval, operator: Operator) -> str:
    opening, closing = "(]" if operator == ">=" else "[)"
    return f"{opening}{interval.low:.12g}, {interval.high:.12g}{closing}"
