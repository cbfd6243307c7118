"""All that is said about one group, as plain values. `--json` prints these; the terminal and the page show them."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from sidecar.config.settings import DecisionSettings
from sidecar.core.answer import SCALARS
from sidecar.core.effect import Effect
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, Operator
from sidecar.core.gate_file import GateFile
from sidecar.core.guard import EVEN
from sidecar.core.intervals import wilson
from sidecar.core.labels import AS_WRITTEN, Spelling
from sidecar.core.measurement import MeasurementKey
from sidecar.core.outcome import DEFAULT_RULES, OutcomeRules
from sidecar.evaluation.evidence.cases import NONE, Group
from sidecar.evaluation.evidence.selection import precondition_for
from sidecar.evaluation.grading import by_answer, configured, statistics
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.ruling import Ruling, Verdict
from sidecar.evaluation.grading.segments import Basis, Segment, firing_under, segments
from sidecar.evaluation.grading.verdict import rule_on, strata_ruled_on
from sidecar.evaluation.report import acting_alone, headlines
from sidecar.evaluation.report.cautions import (
    about_the_gate,
    actions_not_certified,
    cautions,
    classes_made_worse,
    limits_of_selection,
    misfit_of,
)

#: A class with fewer rows is not validated: even with no miss, its accuracy could be under 90%.
THIN_CLASS = 30
_WORST_ROWS = 5


class ClassRow(msgspec.Struct):
    label: Any
    rows: int
    oracle_right: int
    own_right: int
    validated: bool


class ThresholdRow(msgspec.Struct):
    threshold: float
    overrides: int
    fixed: int
    broken: int
    # These count each case once, and are what a threshold is tested and chosen on.
    cases: int
    cases_fixed: int
    cases_broken: int
    harm_share: float | None
    harm_bound: float
    #: That the harm share is under `limit`.
    evidence: float
    #: With --cost: the answer whose overrides these are, or null for the rest, and the share that they are held to.
    answer: str | None
    limit: float
    #: The share of all cases on which it fires.
    coverage: float


class HarmfulRow(msgspec.Struct):
    id: str
    score: float
    own_answer: Any
    oracle_answer: Any
    truth: Any
    #: The truth is null since the grader could not tell.
    cannot_tell: bool
    input: str


class AnswerRow(msgspec.Struct):
    """The overrides to one answer that have an outcome, each case once. An outcome with no truth counts as wrong."""

    answer: Any
    cases: int
    wrong: int


class Shipped(msgspec.Struct):
    #: With --cost, for the answers that `by_answer` does not name. Null means never.
    threshold: float | None
    by_answer: dict[str, float | None] | None
    fixed: int
    broken: int
    overrides: int
    #: Rows that fire and have no outcome.
    unlabelled: int
    harm_bound: float | None
    assumes_missing_at_random: bool
    reason: str
    #: Only with --max-error: the share of cases that it acts on, and the share of those that it gets wrong.
    coverage: float | None
    error: float | None


class Alternative(msgspec.Struct):
    """What `--max-harm 0.5` would give."""

    max_harm: float
    verdict: Verdict
    headline: str
    gate: Shipped | None


class Configured(msgspec.Struct):
    """One threshold of the decision's gate, graded alone under that gate's limit. It counts each case once."""

    #: In a gate by answer: whose overrides these are, or null for the rest.
    answer: str | None
    threshold: float
    limit: float
    verdict: Verdict
    headline: str
    fixed: int
    broken: int
    unlabelled: int


class Segmenting(msgspec.Struct):
    by: str
    #: Which overrides `segments` count, and that gate in words.
    under: Basis
    gate: str | None
    reviewed_only: bool


class Report(msgspec.Struct, kw_only=True):
    verdict: Verdict
    headline: str
    oracle: str | None
    decision: str | None
    question: str | None
    model: str | None
    fingerprint: str | None
    own_version: str | None
    endpoint: str | None
    host: str | None
    graders: list[str]
    dates: tuple[str, str] | None
    scalar: str
    operator: Operator
    max_harm: float | None
    max_error: float | None
    rows: int
    unlabelled: int
    rows_hash: str
    accuracy: dict[str, float | None]
    accuracy_intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    interval: dict[str, float] | None
    gate: Shipped | None
    #: The seed of the review's plan, and what the gate gains as shares of all cases. Null without a plan.
    plan: str | None
    gain: dict[str, float] | None
    #: What the gate that ships takes for each row that it fixes beyond those that it breaks.
    calls_per_net_fix: float | None
    tokens_per_net_fix: float | None
    #: At the prices that the log has, with the failures on the way to an answer.
    cost_per_net_fix: float | None
    cost_per_1000_answers: float | None
    #: The rows are only those that these gates pass on: their ids, by oracle.
    after: dict[str, str]
    #: The conditions that kept only part of the traffic, and what a decision's precondition must then include.
    where: list[str]
    precondition: str | None
    #: Null without --by.
    segmenting: Segmenting | None
    segments: list[Segment] | None
    costs: dict[str, float]
    more_rows: int | None
    alternative: Alternative | None
    #: Empty unless the configuration has a gate that fits these rows.
    configured_gate: list[Configured]
    thresholds: list[ThresholdRow]
    #: The evidence that a threshold needs.
    bar: int
    separation: dict[str, float]
    classes: list[ClassRow]
    #: Only with --max-error, or for a question with `when`: under the gate that ships, or else of all overrides.
    error_by_answer: list[AnswerRow]
    worst: list[HarmfulRow]
    #: The classes that the gate clearly makes worse. They lead `warnings` too.
    made_worse: list[str]
    warnings: list[str]

    @property
    def id(self) -> MeasurementKey:
        return MeasurementKey(*(getattr(self, name) for name in MeasurementKey._fields))

    @property
    def limit(self) -> float | None:
        return self.max_harm or self.max_error

    def gate_file(self, spelling: Spelling = AS_WRITTEN, rules: OutcomeRules = DEFAULT_RULES) -> GateFile:
        assert self.gate and self.model
        if self.scalar not in SCALARS:
            advice = f"say which it is, as in --map confidence={self.scalar} --scalar confidence"
            raise BadInput(f"a gate reads one of {', '.join(SCALARS)}, not {self.scalar!r}; {advice}")
        limits = {row.answer: row.limit for row in self.thresholds}
        by_answer = {"by_answer": self.gate.by_answer, "costs": self.costs, "limit": limits.pop(None, None)}
        more: dict[str, Any] = {**by_answer, "limits": limits} if self.gate.by_answer else {}
        return GateFile.of(
            **more,
            **self.id._asdict(),
            host=self.host if self.endpoint else None,
            scalar=self.scalar,
            operator=self.operator,
            threshold=self.gate.threshold,
            rule="max_error" if self.max_error else "max_harm" if self.max_harm else "free_interval",
            max_harm=self.max_harm,
            max_error=self.max_error or msgspec.UNSET,
            counts={"rows": self.rows, **self.counts, "fixed": self.gate.fixed, "broken": self.gate.broken}
            | {"consults": self.rows + self.unlabelled, "fires": self.gate.overrides + self.gate.unlabelled},
            renamed_labels=dict(spelling.renamed) or None,
            outside_labels=tuple(spelling.outside) or None,
            grader=", ".join(self.graders),
            date=datetime.now(UTC).date().isoformat(),
            rows_hash=self.rows_hash,
            precondition=self.precondition,
            after=self.after or msgspec.UNSET,
            reason=self.gate.reason,
            conflicts=msgspec.UNSET if rules.conflicts == DEFAULT_RULES.conflicts else rules.conflicts,
            where=rules.where or msgspec.UNSET,
        )


def build_report(
    grading: Grading, ruling: Ruling | None = None, by: str | None = None, decision: DecisionSettings | None = None
) -> Report:
    """`decision` is the one that the configuration has for this group."""
    group, rule, ruling = grading.group, grading.rule, ruling or rule_on(grading)
    rows, has_effects = group.labelled_rows, group.has_own_answers
    question = decision.questions.get(group.id.question or decision.name) if decision else None
    gate = question.gates.get(group.id.oracle or "") if question else None
    is_action = bool(question.when) if question else _may_be_worked_out(group)
    right = {
        "oracle": int(grading.oracle_right.sum()),
        "own": int(grading.own_right.sum()),
        "majority": grading.majority,
    }
    # A review labels overrides alone, and the high scores first, so these would all be wrong.
    is_sample = not group.is_reviewed
    words, has_own = acting_alone if rule.acts_alone else headlines, has_effects and not rule.acts_alone
    measured = {who: count for who, count in right.items() if is_sample and (has_own or who != "own")}
    interval, strata = grading.interval if has_own and is_sample else None, by_answer.split(grading)
    gain = None if rule.acts_alone else headlines.planned_gain(grading, ruling)
    beneficial, harmful = (grading.effects == effect for effect in (Effect.BENEFICIAL, Effect.HARMFUL))
    separation = {name: statistics.separation(each[beneficial], each[harmful]) for name, each in group.scores.items()}
    made_worse = list(classes_made_worse(grading, ruling.shipped)) if ruling.shipped else []
    segmenting, found = _segmented(grading, ruling, by) if by and has_effects else (None, None)
    calls, tokens, cost = _per_net_fix(grading, ruling)
    return Report(
        verdict=ruling.verdict,
        headline="Nothing ships. " * (not ruling.shipped) + words.headline(grading, ruling),
        **group.id._asdict(),
        host=group.host,
        graders=sorted(filter(None, grading.graders)),
        dates=group.dates,
        scalar=rule.scalar,
        operator=rule.operator,
        max_harm=None if rule.acts_alone else rule.max_harm,
        max_error=rule.max_harm if rule.acts_alone else None,
        rows=rows,
        unlabelled=len(group) - rows,
        rows_hash=group.digest(grading.scores),
        accuracy={who: measured[who] / rows if rows and who in measured else None for who in right},
        accuracy_intervals={who: wilson(count, rows) for who, count in measured.items()},
        counts=grading.counts if has_effects else {},
        interval=interval and {**interval._asdict(), "width": round(interval.high - interval.low, 15)},
        gate=_shipped(grading, ruling),
        plan=group.plan.seed if group.plan else None,
        gain=gain._asdict() if gain else None,
        calls_per_net_fix=calls,
        tokens_per_net_fix=tokens,
        cost_per_net_fix=cost,
        cost_per_1000_answers=None if group.spending.cost is None else round(1000 * group.spending.cost, 9),
        after=dict(group.after),
        where=list(map(str, group.selection)),
        precondition=precondition_for(group.selection),
        segmenting=segmenting,
        segments=found,
        costs=rule.costs,
        more_rows=ruling.more_rows,
        alternative=_alternative(grading, ruling),
        configured_gate=_configured(grading, gate) if gate and has_effects and not misfit_of(group, gate) else [],
        thresholds=[
            _threshold_row(stratum, each) for stratum in strata for each in stratum.tested.values() if has_effects
        ],
        bar=strata[0].bar,
        separation={name: area for name, area in separation.items() if area is not None and has_effects and is_sample},
        classes=_class_rows(grading) if is_sample else [],
        error_by_answer=_error_by_answer(grading, ruling) if (is_action or rule.acts_alone) and has_effects else [],
        worst=_worst_rows(grading) if has_effects else [],
        made_worse=made_worse,
        warnings=[
            *acting_alone.about_own_answers(grading, ruling),
            *made_worse,
            *cautions(grading, ruling),
            *(about_the_gate(group, gate, acts_alone=rule.acts_alone) if gate else ()),
            *(actions_not_certified(question, decision) if question and decision and ruling.shipped else ()),
        ],
    )


def _shipped(grading: Grading, ruling: Ruling) -> Shipped | None:
    if (gate := ruling.shipped) is None:
        return None
    acts_alone = grading.rule.acts_alone
    reason = (acting_alone if acts_alone else headlines).reason(grading, ruling)
    return Shipped(
        gate.rule["threshold"],
        gate.rule.get("by_answer"),
        *headlines.shipped_counts(grading, ruling),
        harm_bound=None if ruling.strata else headlines.harm_bound(grading, gate),
        assumes_missing_at_random=ruling.assumes_missing_at_random,
        reason=" ".join([reason, *limits_of_selection(grading.group)]),
        coverage=acting_alone.coverage(grading, ruling) if acts_alone else None,
        error=acting_alone.error(grading, ruling) if acts_alone else None,
    )


def _segmented(grading: Grading, ruling: Ruling, by: str) -> tuple[Segmenting, list[Segment]]:
    basis, gate, rows = firing_under(grading, ruling)
    stratum = f" for overrides to {ruling.about.stratum}" if ruling.about else ""
    return Segmenting(
        by, basis, f"{gate.scalar} {headlines.cutoff(gate)}{stratum}" if gate else None, grading.group.is_reviewed
    ), segments(grading, by, rows)


def _per_net_fix(grading: Grading, ruling: Ruling) -> list[float | None]:
    """Rows with no outcome took calls too, and are taken to gain as the others do."""
    net_share = 0.0
    if gain := headlines.planned_gain(grading, ruling):
        net_share = gain.estimate
    elif ruling.shipped:
        net_share = grading.on_rows(ruling.shipped).net / grading.group.labelled_rows
    net_share *= not grading.rule.acts_alone
    return [None if each is None or net_share <= 0 else round(each / net_share, 6) for each in grading.group.spending]


def _alternative(grading: Grading, ruling: Ruling) -> Alternative | None:
    """The default rule has no guarantee, so the one that has stands beside it."""
    if grading.rule.max_harm or grading.group.is_reviewed:
        return None
    other = Grading(grading.group, replace(grading.rule, max_harm=EVEN, threshold=None))
    found = rule_on(other)
    if found.cause is ruling.cause and found.verdict.is_in_doubt:
        return None
    return Alternative(EVEN, found.verdict, headlines.headline(other, found), _shipped(other, found))


def _configured(grading: Grading, gate: Gate) -> list[Configured]:
    if gate.limit_flag != grading.rule.limit_flag:
        return []
    words = acting_alone if grading.rule.acts_alone else headlines

    def row(alone: Grading, ruling: Ruling) -> Configured:
        [(threshold, tested)] = alone.tested.items()
        fixed, broken, _, unlabelled = alone.on_cases(tested)
        answer, text = alone.stratum.answer if alone.stratum else None, words.how_it_fares(alone, ruling)
        return Configured(answer, threshold, alone.harm_limit, ruling.verdict, text, fixed, broken, unlabelled)

    return [row(*each) for each in configured.rule_on_gate(grading, gate)]


def _threshold_row(grading: Grading, gate: Gate) -> ThresholdRow:
    every, cases = grading.on_rows(gate), grading.on_cases(gate)
    fixed, broken = cases.fixed, cases.broken
    return ThresholdRow(
        threshold=gate.rule["threshold"],
        overrides=every.overrides,
        fixed=every.fixed,
        broken=every.broken,
        cases=cases.overrides,
        cases_fixed=fixed,
        cases_broken=broken,
        harm_share=cases.harm_share,
        harm_bound=statistics.harm_bound(broken, fixed, grading.bar),
        evidence=statistics.evidence(broken, fixed, grading.harm_limit),
        answer=grading.stratum.answer if grading.stratum else None,
        limit=grading.harm_limit,
        coverage=grading.coverage(gate),
    )


def _may_be_worked_out(group: Group) -> bool:
    """The log does not say, so with no configuration any yes or no question among `questions` may be."""
    is_named = group.id.decision is not None and group.id.question not in (None, group.id.decision)
    return is_named and any(each is True for each in group.answers.offered)


def _error_by_answer(grading: Grading, ruling: Ruling) -> list[AnswerRow]:
    group, counted = grading.group, []
    for stratum, its in strata_ruled_on(grading, ruling):
        if gate := its.shipped if ruling.shipped else stratum.gate_at(0):
            counted.append(stratum.counted(gate))
    rows = np.concatenate(counted)
    rows = rows[group.labelled[rows]]
    said, right = group.answers.oracle[rows], grading.effects[rows] == Effect.BENEFICIAL
    return [
        AnswerRow(group.label(code), int((said == code).sum()), int(((said == code) & ~right).sum()))
        for code in np.unique(said).tolist()
    ]


def _class_rows(grading: Grading) -> list[ClassRow]:
    answers = grading.group.answers
    known = answers.truth != NONE
    rows, oracle, own = (
        np.bincount(answers.truth[known & among], minlength=len(answers.labels)).tolist()
        for among in (known, grading.oracle_right, grading.own_right)
    )
    # A class that the oracle gives but no outcome confirms is the thinnest of all.
    listed = {*np.unique(answers.truth[known]).tolist(), *np.unique(answers.oracle[grading.group.labelled]).tolist()}
    return [
        ClassRow(answers.labels[code], rows[code], oracle[code], own[code], rows[code] >= THIN_CLASS)
        for code in sorted(listed, key=lambda code: (-rows[code], str(answers.labels[code])))
    ]


def _worst_rows(grading: Grading) -> list[HarmfulRow]:
    group, answers, scores = grading.group, grading.group.answers, grading.scores
    harmful = grading.overrides[grading.effects[grading.overrides] == Effect.HARMFUL]
    worst = harmful[np.argsort(-scores[harmful], kind="stable")][:_WORST_ROWS].tolist()
    return [
        HarmfulRow(
            id=example.id,
            score=float(scores[row]),
            own_answer=group.label(answers.own[row]),
            oracle_answer=group.label(answers.oracle[row]),
            truth=group.label(answers.truth[row]),
            cannot_tell=bool(answers.effect[row] == Effect.CANNOT_TELL),
            input=example.input,
        )
        for row, example in zip(worst, group.examples(worst), strict=True)
    ]
