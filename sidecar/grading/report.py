"""All that is said about one group, as plain values. `--json` prints these; the terminal and the page show them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput, Exit
from sidecar.core.gate import Operator
from sidecar.core.gate_file import GateFile
from sidecar.core.intervals import wilson
from sidecar.grading import statistics
from sidecar.grading.cautions import cautions
from sidecar.grading.rows import NONE, GroupId
from sidecar.grading.verdict import Grading, Ruling, Verdict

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
    # These count each case once.
    harm_share: float | None
    harm_bound: float
    #: For the share of --max-harm or, without it, for 0.5.
    evidence: float


class HarmfulRow(msgspec.Struct):
    id: str
    score: float
    own_answer: Any
    oracle_answer: Any
    truth: Any
    input: str


class Shipped(msgspec.Struct):
    threshold: float
    fixed: int
    broken: int
    overrides: int
    harm_bound: float | None
    reason: str


class Alternative(msgspec.Struct):
    """What `--max-harm 0.5` would give."""

    max_harm: float
    verdict: Verdict
    headline: str
    gate: Shipped | None


class Report(msgspec.Struct, kw_only=True):
    verdict: Verdict
    headline: str
    oracle: str | None
    decision: str | None
    question: str | None
    model: str | None
    fingerprint: str | None
    own_version: str | None
    graders: list[str]
    dates: tuple[str, str] | None
    scalar: str
    operator: Operator
    max_harm: float | None
    rows: int
    rows_hash: str
    accuracy: dict[str, float | None]
    accuracy_intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    interval: dict[str, float] | None
    gate: Shipped | None
    more_rows: int | None
    alternative: Alternative | None
    thresholds: list[ThresholdRow]
    separation: dict[str, float]
    classes: list[ClassRow]
    worst: list[HarmfulRow]
    warnings: list[str]

    @property
    def id(self) -> GroupId:
        return GroupId(self.oracle, self.decision, self.question, self.model, self.fingerprint, self.own_version)

    def gate_file(self) -> GateFile:
        assert self.gate and self.model
        if self.scalar not in SCALARS:
            advice = f"say which it is, as in --map confidence={self.scalar} --scalar confidence"
            raise BadInput(f"a gate reads one of {', '.join(SCALARS)}, not {self.scalar!r}; {advice}")
        return GateFile(
            **self.id._asdict(),
            scalar=self.scalar,
            operator=self.operator,
            threshold=self.gate.threshold,
            rule="max_harm" if self.max_harm else "free_interval",
            max_harm=self.max_harm,
            counts={"rows": self.rows, **self.counts, "fixed": self.gate.fixed, "broken": self.gate.broken},
            grader=", ".join(self.graders),
            date=datetime.now(UTC).date().isoformat(),
            rows_hash=self.rows_hash,
            reason=self.gate.reason,
        )


def build_report(grading: Grading) -> Report:
    group, rule, classes, ruling = grading.group, grading.rule, grading.classes, grading.ruling()
    rows, interval = len(group), grading.interval
    right = {
        "oracle": int(classes.oracle_right.sum()),
        "own": int(classes.own_right.sum()),
        "majority": grading.majority,
    }
    alternative = None
    if ruling.verdict in (Verdict.NO_GAP, Verdict.ONE_SIDE_EMPTY):
        other = grading.with_max_harm(0.5)
        alternative = Alternative(0.5, other.verdict, other.headline, _shipped(grading, other))
    separation = {
        scalar: statistics.separation(scores[classes.beneficial], scores[classes.at_worst_harmful])
        for scalar, scores in group.scores.items()
    }
    return Report(
        verdict=ruling.verdict,
        headline=ruling.headline,
        **group.id._asdict(),
        graders=sorted(filter(None, grading.graders)),
        dates=group.dates,
        scalar=rule.scalar,
        operator=rule.operator,
        max_harm=rule.max_harm,
        rows=rows,
        rows_hash=group.digest(grading.scores),
        accuracy={who: count / rows if rows else None for who, count in right.items()},
        accuracy_intervals={who: wilson(count, rows) for who, count in right.items()},
        counts=classes.counts(),
        interval=interval and {**interval._asdict(), "width": round(interval.high - interval.low, 15)},
        gate=_shipped(grading, ruling),
        more_rows=ruling.more_rows,
        alternative=alternative,
        thresholds=[_threshold_row(grading, threshold) for threshold in statistics.GRID],
        separation={scalar: area for scalar, area in separation.items() if area is not None},
        classes=_class_rows(grading),
        worst=_worst_rows(grading),
        warnings=list(cautions(grading)),
    )


def overall(reports: Iterable[Report]) -> Exit:
    """A no outweighs a deferral, which outweighs a yes. Nothing to grade is a deferral."""
    codes = {report.verdict.exit for report in reports} or {Exit.DEFERRED}
    return next(code for code in (Exit.NO, Exit.DEFERRED, Exit.YES) if code in codes)


def _shipped(grading: Grading, ruling: Ruling) -> Shipped | None:
    if ruling.threshold is None:
        return None
    return Shipped(ruling.threshold, *grading.fired(ruling.threshold), ruling.harm_bound, ruling.reason)


def _threshold_row(grading: Grading, threshold: float) -> ThresholdRow:
    every, (fixed, broken, _) = grading.fired(threshold), grading.fired(threshold, repeats=False)
    return ThresholdRow(
        threshold,
        every.overrides,
        every.fixed,
        every.broken,
        broken / (broken + fixed) if broken + fixed else None,
        statistics.harm_bound(broken, fixed),
        statistics.evidence(broken, fixed, grading.rule.max_harm or 0.5),
    )


def _class_rows(grading: Grading) -> list[ClassRow]:
    group, classes = grading.group, grading.classes
    known = group.truth != NONE
    rows, oracle, own = (
        np.bincount(group.truth[known & among], minlength=len(group.labels)).tolist()
        for among in (known, classes.oracle_right, classes.own_right)
    )
    # A class that the oracle gives but no outcome confirms is the thinnest of all.
    listed = set(np.unique(group.truth[known]).tolist()) | set(np.unique(group.oracle).tolist())
    return [
        ClassRow(group.labels[code], rows[code], oracle[code], own[code], rows[code] >= THIN_CLASS)
        for code in sorted(listed, key=lambda code: (-rows[code], str(group.labels[code])))
    ]


def _worst_rows(grading: Grading) -> list[HarmfulRow]:
    group, scores = grading.group, grading.scores
    harmful = np.flatnonzero(grading.classes.at_worst_harmful & ~np.isnan(scores))
    worst = harmful[np.argsort(-scores[harmful], kind="stable")][:_WORST_ROWS].tolist()
    return [
        HarmfulRow(example.id, float(scores[row]), *group.answers(row), example.input)
        for row, example in zip(worst, group.examples(worst), strict=True)
    ]
