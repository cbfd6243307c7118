"""A report as titled paragraphs and tables of plain text, so that the terminal and the page say the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sidecar.core.gate import Stratum
from sidecar.core.labels import text_of
from sidecar.core.text import printable
from sidecar.evaluation.grading.counting import Interval
from sidecar.evaluation.grading.free_interval import show_interval
from sidecar.evaluation.grading.segments import Basis, Segment
from sidecar.evaluation.report.headlines import show_evidence
from sidecar.evaluation.report.values import THIN_CLASS, Report, Segmenting, ThresholdRow
from sidecar.evaluation.tables.read_summary import ReadSummary

_CLASSES_IN_TABLE = 12
_CLASSES_IN_LIST = 200
_SEGMENTS_IN_TABLE = 20

_COUNTED = {
    "rows": "rows read",
    "failed": "failed (no oracle answer)",
    "unlabelled": "unlabelled",
    "duplicate": "duplicate",
    "unmatched": "unmatched",
    "torn": "torn lines skipped",
    "no_own_answer": "without an own answer",
    "filtered": "filtered out",
    "outcomes": "outcomes read",
}


@dataclass(frozen=True)
class Section:
    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    #: The columns that hold numbers.
    numbers: Sequence[int] = ()
    paragraphs: Sequence[str] = ()


def opening(report: Report) -> list[str]:
    """The headline, and what follows from it."""
    lines = [report.headline]
    if report.gate:
        lines += [*report.made_worse, report.gate.reason]
    spent = {"calls": report.calls_per_net_fix, "tokens": report.tokens_per_net_fix}
    if known := [f"{count:,.{int(count < 100)}f} {unit}" for unit, count in spent.items() if count is not None]:
        lines.append(f"Each net fix takes about {' and '.join(known)}.")
    if report.alternative:
        lines.append(f"With --max-harm {report.alternative.max_harm}: {report.alternative.headline}")
    return [*lines, f"Verdict: {report.verdict}, on {report.scalar}, for {report.id}."]


def sections(report: Report) -> Iterator[Section]:
    if report.segmenting and report.segments:
        yield _segments(report.segmenting, report.segments)
    if report.rows and report.accuracy_intervals:
        yield _accuracy(report)
        yield _per_class(report)
    if report.rows and report.counts:
        yield _effects(report)
        for answer, tested in groupby(report.thresholds, lambda row: row.answer):
            yield _thresholds(report, answer, list(tested))
    if report.separation:
        ranked = sorted(report.separation.items(), key=lambda entry: -entry[1])
        listed = ", ".join(f"{scalar} {area:.3f}" for scalar, area in ranked)
        best = f" {ranked[0][0]} separates best." if len(ranked) > 1 else ""
        meaning = "The chance that a beneficial row outscores a harmful one (0.5 is a coin)"
        yield Section("Scalars", paragraphs=[f"{meaning}: {listed}.{best}"])
    if report.worst:
        rows = [
            (
                f"{row.score:.3f}",
                row.id,
                *map(_label, (row.own_answer, row.oracle_answer, row.truth)),
                printable(row.input, 80),
            )
            for row in report.worst
        ]
        yield Section("Highest-scoring harmful rows", ("score", "id", "own", "oracle", "truth", "input"), rows, (0,))
    if report.warnings:
        yield Section("Warnings", paragraphs=report.warnings)
    dates = " to ".join(dict.fromkeys(report.dates)) if report.dates else "not recorded"
    measured = f"Model: {report.model or 'unknown'}. Dates: {dates}. Grader: {', '.join(report.graders) or 'unknown'}."
    yield Section("Measured on", paragraphs=[measured])


def summary_section(summary: ReadSummary) -> Section:
    paragraphs = [", ".join(f"{count:,} {_COUNTED[name]}" for name, count in summary.counts.items()) + "."]
    if summary.columns:
        paragraphs.append(
            "Columns: " + "; ".join(f"{role} = {column}" for role, column in summary.columns.items()) + "."
        )
    rows = [
        (reason, f"{c.rows:,}", f"{c.labelled:,}", f"{c.labelled / c.rows:.0%}")
        for reason, c in summary.coverage.items()
    ]
    return Section(
        "What was read", ("reason", "rows", "labelled", "share"), rows, (1, 2, 3), paragraphs + summary.notes
    )


def _accuracy(report: Report) -> Section:
    names = {"oracle": "oracle", "own": "own answer", "majority": "commonest class"}
    rows = [
        (name, f"{report.accuracy[who]:.1%}", "{:.1%} to {:.1%}".format(*report.accuracy_intervals[who]))
        for who, name in names.items()
        if who in report.accuracy_intervals
    ]
    return Section(f"Accuracy on {report.rows:,} rows", ("", "right", "95% Wilson interval"), rows, (1, 2))


def _per_class(report: Report) -> Section:
    shown, rest = report.classes[:_CLASSES_IN_TABLE], report.classes[_CLASSES_IN_TABLE:]
    rows = [
        (
            _label(c.label),
            f"{c.rows:,}",
            f"{c.oracle_right:,}",
            f"{c.own_right:,}" if report.counts else "",
            "" if c.validated else "not validated",
        )
        for c in shown
    ]
    paragraphs = []
    for validated, name in ((True, "Also validated"), (False, "Also not validated")):
        if listed := [f"{_label(c.label)} {c.rows}" for c in rest if c.validated is validated]:
            more = f", and {len(listed) - _CLASSES_IN_LIST:,} more" if len(listed) > _CLASSES_IN_LIST else ""
            paragraphs.append(f"{name}: {', '.join(listed[:_CLASSES_IN_LIST])}{more}.")
    thin = sum(not c.validated for c in report.classes)
    title = f"Rows by class: {thin} of {len(report.classes)} have under {THIN_CLASS} rows and are not validated"
    headings = ("class", "rows", "oracle right", "own right", "")
    return Section(title if thin else "Rows by class", headings, rows, (1, 2, 3), paragraphs)


def _effects(report: Report) -> Section:
    meanings = {
        "beneficial": "oracle right, own answer wrong or absent",
        "harmful": "oracle wrong, own answer right or absent",
        "agreement": "same answer; set aside",
        "both_wrong": "set aside",
        "undetermined": "outcome without a truth; taken at its worst",
    }
    rows = [(name.replace("_", " "), f"{report.counts[name]:,}", meaning) for name, meaning in meanings.items()]
    note = "These are not a random sample of all rows." if report.plan else "There is no free interval."
    if found := report.interval:
        interval = Interval(found["low"], found["high"], int(found["harmful_rows"]), int(found["beneficial_rows"]))
        note = (
            f"Free interval {show_interval(interval, report.operator)}, {found['width']:.6g} wide, with "
            f"{interval.harmful_rows:,} harmful rows below it and {interval.beneficial_rows:,} beneficial rows above. "
            "It means that no harm was observed there, not that none is possible."
        )
    return Section("What an override would do", ("", "rows", ""), rows, (1,), [note])


def _thresholds(report: Report, answer: str | None, tested: list[ThresholdRow]) -> Section:
    shipped = report.gate and (report.gate.threshold if answer is None else (report.gate.by_answer or {})[answer])
    title = f"Thresholds for overrides to {Stratum(answer, tested[0].limit)}" if report.costs else "Thresholds"
    rows = [
        (
            f"{report.operator} {row.threshold:.12g}",
            *(f"{count:,}" for count in (row.overrides, row.cases_fixed, row.cases_broken)),
            f"{row.cases_fixed - row.cases_broken:+,}",
            "" if row.harm_share is None else f"{row.harm_share:.1%}",
            f"{row.harm_bound:.1%}",
            show_evidence(row.evidence),
            f"{row.fixed:,} - {row.broken:,}",
            "ship" if shipped == row.threshold else "",
        )
        for row in tested
    ]
    best = "saving" if report.costs else "net"
    counting = (
        "Fixed, broken and net count the pool's rows that fire, up to the first that has no label."
        if report.plan
        else f"Fixed, broken and net count each case once, and the passing threshold with the highest {best} ships."
    )
    legend = (
        f"{counting} Harm share is broken / (fixed "
        f"+ broken). Its bound holds for all {len(report.thresholds)} thresholds together at 95%, however often you "
        f"look. Evidence is for a share under {tested[0].limit:.3g}; {report.bar} passes."
    )
    headings = ("gate", "overrides", "fixed", "broken", "net", "harm share", "bound", "evidence", "with repeats", "")
    if report.plan or all((row.fixed, row.broken) == (row.cases_fixed, row.cases_broken) for row in tested):
        return Section(title, (*headings[:-2], ""), [(*row[:-2], row[-1]) for row in rows], range(1, 8), [legend])
    return Section(title, headings, rows, range(1, 9), [legend])


def _segments(how: Segmenting, segments: list[Segment]) -> Section:
    def row(name: str, among: list[Segment]) -> tuple[str, ...]:
        counts = [sum(getattr(each, count) for each in among) for count in ("rows", "overrides", "fixed", "broken")]
        return (name, *(f"{count:,}" for count in counts), f"{counts[-2] - counts[-1]:+,}")

    rows = [row(_label(each.value), [each]) for each in segments[:_SEGMENTS_IN_TABLE]]
    note = {
        Basis.SHIPPED_GATE: f"Counted under the gate that ships, {how.gate}.",
        Basis.GATE_IN_QUESTION: f"Counted under {how.gate}, which the verdict is about and which does not ship.",
        Basis.EVERY_OVERRIDE: "No gate ships, so every override is counted.",
    }[how.under]
    if how.reviewed_only:
        note += " These are counts of reviewed rows only, which are not a random sample of all rows."
    note += " Rows are those with an outcome, repeats included. Segments do not change the verdict."
    if rest := segments[_SEGMENTS_IN_TABLE:]:
        rows.append(row(f"({len(rest):,} more)", rest))
        note += " --json lists them all."
    if [each.value for each in segments] == [None]:
        note += f" No row has a value for {how.by}."
    headings = (printable(how.by, 60), "rows", "overrides", "fixed", "broken", "net")
    return Section(f"Segments by {headings[0]}, the most harmed first", headings, rows, range(1, 6), [note])


def _label(value: Any) -> str:
    return "(none)" if value is None else printable(text_of(value), 60)
