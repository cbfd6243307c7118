"""One group under one rule: what any gate would do to its rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sidecar.core.effect import Effect
from sidecar.core.gate import Gate, Stratum
from sidecar.core.guard import EVEN
from sidecar.core.question import label
from sidecar.evaluation.evidence.cases import NONE, Answers, Flags, Floats, Group, Ints
from sidecar.evaluation.grading import statistics
from sidecar.evaluation.grading.rule import Rule, cases_for_grid, grid_by_share, grid_for, past_noise

# The last place is for NONE.
_AT_WORST = np.array([*(effect.at_worst for effect in Effect), NONE], dtype=np.int8)
_IS_SETTLED = np.array([*(not each.is_undetermined or each is Effect.CANNOT_TELL for each in Effect), False])
# NumPy compares with a plain number several times faster than with an enum.
_COUNTED = (NONE, Effect.BENEFICIAL.value, Effect.HARMFUL.value)


class Fired(NamedTuple):
    """The rows whose answer a gate replaces."""

    fixed: int
    broken: int
    #: All that have an outcome, those where both are wrong included.
    overrides: int
    unlabelled: int

    @property
    def net(self) -> int:
        return self.fixed - self.broken

    @property
    def harm_share(self) -> float | None:
        return self.broken / (self.broken + self.fixed) if self.broken + self.fixed else None

    @property
    def at_worst(self) -> "Fired":
        """With those that have no outcome taken as harmful."""
        return Fired(self.fixed, self.broken + self.unlabelled, self.overrides + self.unlabelled, 0)


class Interval(NamedTuple):
    """From the highest harmful score to the lowest beneficial one, with the rows on each side."""

    low: float
    high: float
    harmful_rows: int
    beneficial_rows: int


class Share(NamedTuple):
    labelled: int
    cases: int

    @property
    def rate(self) -> float:
        return self.labelled / self.cases


@dataclass(frozen=True)
class Grading:
    group: Group
    rule: Rule
    #: With costs: the overrides that are being graded, and how many such strata there are.
    stratum: Stratum | None = None
    stratum_count: int = 1

    @property
    def harm_limit(self) -> float:
        return self.stratum.limit if self.stratum else self.rule.max_harm or EVEN

    def reading(self, answers: Answers) -> Self:
        """The same rows with their outcomes read another way."""
        return replace(self, group=replace(self.group, answers=answers))

    @cached_property
    def scores(self) -> Floats:
        return self.group.scores.get(self.rule.scalar, np.full(len(self.group), np.nan))

    @cached_property
    def effects(self) -> NDArray[np.int8]:
        """Each at its worst."""
        return _AT_WORST[self.group.answers.effect]

    @cached_property
    def overrides(self) -> Ints:
        """The rows that some threshold would fire on."""
        answers = self.group.answers
        could_fire = answers.is_override & ~np.isnan(self.scores)
        if stratum := self.stratum:
            named = (name if name in self.rule.costs else None for name in map(label, answers.labels))
            could_fire &= np.array([name == stratum.answer for name in named])[answers.oracle]
        return np.flatnonzero(could_fire)

    def gate_at(self, threshold: float) -> Gate:
        return Gate(scalar=self.rule.scalar, operator=self.rule.operator, threshold=threshold)  # type: ignore[arg-type]

    @cached_property
    def tested(self) -> dict[float, Gate]:
        """By the threshold as it was named."""
        scores, rule = self._override_scores, self.rule
        if rule.acts_alone:
            cases = self.case_scores
            named = sorted(set(rule.thresholds)) or grid_by_share(cases[: cases_for_grid(len(cases))])
        else:
            named = sorted(set(rule.thresholds)) or grid_for(scores, rule.threshold if rule.max_harm else None)
        # A threshold that was taken from the scores has their noise already.
        exact = [each for each in named if rule.acts_alone and each in self.scores]
        return {t: self.gate_at(t if t in exact else past_noise(t, rule.operator, scores)) for t in named}

    @cached_property
    def case_scores(self) -> Floats:
        """Oldest first, of each case's first row: which of its rows has a label must not move a threshold."""
        return self.scores[self.group.is_first & ~np.isnan(self.scores)]

    def coverage(self, gate: Gate) -> float:
        """The share of cases on which it fires, with an outcome or without. A failure is a case too."""
        return int(self.group.is_first[self.firing(gate)].sum()) / self.group.all_cases

    @property
    def bar(self) -> int:
        """It doubles with each withdrawal, so that trying again and again does not win in the end."""
        return statistics.ONE_IN * len(self.tested) * self.stratum_count << self.group.probation.withdrawals

    def firing(self, gate: Gate) -> Ints:
        # Several times quicker than indexing by a mask.
        return self.overrides.compress(self._clear(gate, self.overrides))

    def on_rows(self, gate: Gate) -> Fired:
        return count_effects(self.effects[self.firing(gate)])

    def on_cases(self, gate: Gate) -> Fired:
        return count_effects(self.effects[self.counted(gate)])

    def counted(self, gate: Gate) -> Ints:
        """The firing rows that are evidence: one a case and, under a plan, up to the first with no label."""
        if self.group.pool is None:
            rows = self.firing(gate)
            return rows.compress(self.group.is_new[rows])
        rows = self.group.without_passed_over(self.pooled(gate))
        return rows[: np.argmin(np.append(self.is_settled[rows], False))]

    def pooled(self, gate: Gate) -> Ints:
        """The rows of the plan's pool that fire, in its order."""
        rows: Ints = self._pool[self._clear(gate, self._pool)]
        return rows

    def unlabelled(self, gate: Gate) -> Ints:
        """Those of them that a review has yet to ask about."""
        rows = self.group.without_passed_over(self.pooled(gate))
        unlabelled: Ints = rows[~self.is_settled[rows]]
        return unlabelled

    @cached_property
    def is_settled(self) -> Flags:
        """A review asks again where an outcome says only that some answer was wrong."""
        return _IS_SETTLED[self.group.answers.effect]

    def rows_sampled(self, gate: Gate) -> int:
        """How many of the oldest rows the count speaks for. Later ones had no chance of being in it."""
        blocks, counted = self.group.blocks, self.counted(gate)
        if blocks is None or not len(counted):
            return len(self.group)
        last = np.flatnonzero((blocks != NONE) & (blocks <= blocks[counted].max()))[-1]
        later = self.overrides[self.overrides > last]
        return int(later[0]) if len(later) else len(self.group)

    def share_of_cases(self, gate: Gate, rows: int) -> float:
        """On which it fires, among that many of the oldest rows."""
        return min(int((self.pooled(gate) < rows).sum()) / int(self.group.is_first[:rows].sum()), 1.0)

    def saving(self, rows: Ints) -> float:
        """What applying these overrides saves. With no costs, that is the rows fixed less the rows broken."""
        answers, effects = self.group.answers, self.effects[rows]
        if not self.rule.costs:
            return count_effects(effects).net
        # The last place is for an abstention.
        costs = np.array([*(self.rule.costs.get(label(each), 1.0) for each in answers.labels), 1.0])
        before, after = costs[answers.own[rows]], costs[answers.oracle[rows]]
        kinds = [effects == each.value for each in (Effect.BENEFICIAL, Effect.HARMFUL, Effect.BOTH_WRONG)]
        return float(np.select(kinds, [before, -after, before - after]).sum())

    def on_traffic(self, gate: Gate) -> Fired:
        """All rows, where a repeat with no outcome shares that of the same input with the same answers."""
        return count_effects(self._shared_effects.compress(self._clear(gate, self.overrides)))

    def labelled_share(self, rows: Ints | Flags) -> Share:
        new = self.group.is_new[rows]
        return Share(int((self.group.labelled[rows] & new).sum()), int(new.sum()))

    @cached_property
    def counts(self) -> dict[str, int]:
        """A partition of the labelled rows."""
        found = np.bincount(self.group.answers.effect[self.group.labelled], minlength=len(Effect)).tolist()
        shown = (Effect.AGREEMENT, Effect.BOTH_WRONG, Effect.HARMFUL, Effect.BENEFICIAL)
        undetermined = sum(found[effect] for effect in Effect if effect.is_undetermined)
        return {**{effect.name.lower(): found[effect] for effect in shown}, "undetermined": undetermined}

    @cached_property
    def oracle_right(self) -> Flags:
        answers = self.group.answers
        right: Flags = (answers.truth != NONE) & (answers.oracle == answers.truth)
        return right

    @cached_property
    def own_right(self) -> Flags:
        """At its best, since that is the oracle's worst."""
        answers = self.group.answers
        right: Flags = (answers.own != NONE) & ((answers.own == answers.truth) | (self.effects == Effect.HARMFUL))
        return right

    @cached_property
    def majority(self) -> int:
        """The rows that always giving the commonest class would get right."""
        truth = self.group.answers.truth
        return int(np.bincount(truth[truth != NONE], minlength=1).max())

    @cached_property
    def graders(self) -> list[str | None]:
        codes = np.unique(self.group.grader[self.group.labelled])
        return list(dict.fromkeys(self.group.graders[code] or self.rule.grader for code in codes))

    @cached_property
    def sides(self) -> tuple[Floats, Floats]:
        """The scores of the harmful rows and of the beneficial ones."""
        scores, effects = self._override_scores, self.effects[self.overrides]
        return scores[effects == Effect.HARMFUL], scores[effects == Effect.BENEFICIAL]

    @cached_property
    def interval(self) -> Interval | None:
        harmful, beneficial = self.sides
        if not (len(harmful) and len(beneficial)) or harmful.max() >= beneficial.min():
            return None
        return Interval(float(harmful.max()), float(beneficial.min()), len(harmful), len(beneficial))

    def by_class(self, gate: Gate) -> dict[int, tuple[int, int]]:
        """For each true class: the cases that the gate makes right, and those that it makes wrong."""
        rows, truth = self.firing(gate), self.group.answers.truth
        rows = rows[self.group.is_new[rows] & (truth[rows] != NONE)]
        gained, lost = (
            np.bincount(truth[rows[among[rows]]], minlength=len(self.group.answers.labels)).tolist()
            for among in (self.oracle_right & ~self.own_right, self.own_right & ~self.oracle_right)
        )
        return dict(enumerate(zip(gained, lost, strict=True)))

    def _clear(self, gate: Gate, rows: Ints) -> Flags:
        scores = self._override_scores if rows is self.overrides else self.scores[rows]
        if not gate.by_answer:
            return np.asarray(gate.is_cleared_by(scores))
        oracle, clear = self.group.answers.oracle[rows], np.zeros(len(rows), dtype=bool)
        for code in np.unique(oracle).tolist():
            clear |= (oracle == code) & gate.for_answer(self.group.label(code)).is_cleared_by(scores)
        return clear

    @cached_property
    def _pool(self) -> Ints:
        assert self.group.pool is not None
        could_fire = np.zeros(len(self.group), dtype=bool)
        could_fire[self.overrides] = True
        return self.group.pool[could_fire[self.group.pool]]

    @cached_property
    def _override_scores(self) -> Floats:
        return self.scores[self.overrides]

    @cached_property
    def _shared_effects(self) -> NDArray[np.int8]:
        rows, answers = self.overrides, self.group.answers
        effects, inputs = self.effects[rows], self.group.inputs[rows]
        known = np.flatnonzero((effects != NONE) & (inputs != 0))
        if len(known) in (0, len(rows)):
            return effects
        pairs = (answers.own[rows].astype(np.int64) + 1 << 32) + answers.oracle[rows]
        _, alike = np.unique(inputs ^ pairs.astype(np.uint64), return_inverse=True)
        latest = np.full(len(rows), NONE, dtype=np.int8)
        latest[alike[known]] = effects[known]
        return np.where(effects == NONE, latest[alike], effects)


def count_effects(effects: NDArray[np.int8]) -> Fired:
    unlabelled, fixed, broken = (int(np.count_nonzero(effects == each)) for each in _COUNTED)
    return Fired(fixed, broken, len(effects) - unlabelled, unlabelled)
