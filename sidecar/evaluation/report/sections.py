"""A report as titled paragraphs and tables of plain text, so that the terminal and the page say the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sidecar.core.effect import CANNOT_TELL
from sidecar.core.gate import Stratum
from sidecar.core.labels import text_of
from sidecar.core.text import money, printable
from sidecar.evaluation.grading.counting import Interval
from sidecar.evaluation.grading.free_interval import show_interval
from sidecar.evaluation.grading.segments import Basis, Segment
from sidecar.evaluation.report.acting_alone import HOW_TO_ENFORCE
from sidecar.evaluation.report.headlines import show_evidence, show_share, show_threshold
from sidecar.evaluation.report.values import THIN_CLASS, Report, Segmenting, ThresholdRow
from sidecar.evaluation.tables.read_summary import ReadSummary

_CLASSES_IN_TABLE = 12
_CLASSES_ON_PAGE = 500
_SEGMENTS_IN_TABLE = 20

#: Marks the row of the threshold that ships.
SHIPS = "ships"
NOTHING_TO_GRADE = "Nothing ships. Cannot grade: no row has an answer from the oracle."

_COUNTS = ("cases", "fixed", "broken", "net", "harm share", "bound")
_ERRORS = ("acts alone on", "cases judged", "wrong", "error", "bound")
_NO_VALUE = {"own_answer": "(abstains)", "truth": "(not known)"}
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
    #: Further rows, which the page folds away and the terminal leaves out.
    folded: Sequence[Sequence[str]] = ()
    #: The paragraphs are warnings.
    warns: bool = False
    #: The rows are mostly users' text, so they are listed cell by cell where a table would break words.
    is_wordy: bool = False


def overview(reports: Sequence[Report]) -> Section | None:
    """With several groups, so that the first one's verdict is not taken for all."""
    if len(reports) < 2:
        return None
    shipping = sum(report.gate is not None for report in reports)
    title = f"A gate ships for {shipping} of" if shipping else "Nothing ships for any of"
    rows = [(report.verdict.value, printable(str(report.id), 300)) for report in reports]
    notes = ["Each gate has its own 5% chance of shipping with too much harm, so several together have more."]
    notes *= any(report.limit for report in reports)
    if _has_several_questions(reports):
        notes.append(
            "Gates on single questions do not certify an action that combines their answers. "
            "Declare the action as a question with `when`, and grade that."
        )
    return Section(f"{title} {len(reports):,} groups", ("verdict", "group"), rows, paragraphs=notes)


def heading(report: Report, among: Sequence[Report]) -> str | None:
    """Where a decision has several questions, whose report follows."""
    if not _has_several_questions(among):
        return None
    names = {"decision": report.decision, "question": report.question != report.decision and report.question}
    text = ", ".join(f"{kind} {name}" for kind, name in names.items() if name) or "other rows"
    return printable(text[0].upper() + text[1:], 300)


def _has_several_questions(reports: Sequence[Report]) -> bool:
    return len({(each.decision, each.question) for each in reports}) > len({each.decision for each in reports})


def opening(report: Report) -> list[str]:
    """The headline, and what a reader must not take it for."""
    lines = [report.headline, *(each.headline for each in report.configured_gate)]
    if other := report.alternative:
        result = f"It would ship{other.headline.removeprefix('Ship')}" if other.gate else None
        lines.append(
            f"What if you accepted any gate that fixes more than it breaks (--max-harm {other.max_harm})? "
            + (result or f"Nothing would ship. {other.headline}")
        )
    if report.cost_per_1000_answers is not None:
        lines.append(f"At the logged prices, 1,000 answers cost {money(report.cost_per_1000_answers)}.")
    return lines


def leading_sections(report: Report) -> Iterator[Section]:
    """What a decision rests on."""
    if report.warnings:
        yield Section("Warnings", paragraphs=report.warnings, warns=True)
    if report.gate:
        yield (_gate_acting_alone if report.max_error else _gate)(report, report.gate.reason)
    if report.error_by_answer:
        yield _error_by_answer(report)
    if report.segmenting and report.segments:
        yield _segments(report.segmenting, report.segments, acts_alone=bool(report.max_error))
    if report.worst:
        yield _worst(report)


def further_sections(report: Report) -> Iterator[Section]:
    if report.rows and report.counts:
        for answer, tested in groupby(report.thresholds, lambda row: row.answer):
            yield (_error_against_share if report.max_error else _thresholds)(report, answer, list(tested))
        if not report.max_error:
            yield _effects(report)
    if report.rows and report.accuracy_intervals:
        yield _accuracy(report)
        yield _per_class(report)
    if report.separation:
        ranked = sorted(report.separation.items(), key=lambda entry: -entry[1])
        listed = ", ".join(f"{scalar} {area:.3f}" for scalar, area in ranked)
        best = f" {ranked[0][0]} separates best." if len(ranked) > 1 else ""
        pair = "right answer outscores a wrong" if report.max_error else "beneficial row outscores a harmful"
        meaning = f"The chance that a {pair} one (0.5 is a coin)"
        yield Section("Scalars", paragraphs=[f"{meaning}: {listed}.{best}"])
    dates = " to ".join(dict.fromkeys(report.dates)) if report.dates else "not recorded"
    measured = f"Model: {report.model or 'unknown'}. Dates: {dates}. Grader: {', '.join(report.graders) or 'unknown'}."
    yield Section(
        "Measured on", paragraphs=[f"Verdict: {report.verdict}, on {report.scalar}, for {report.id}.", measured]
    )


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


def _gate(report: Report, reason: str) -> Section:
    chosen, paragraphs = [row for row in report.thresholds if _ships(report, row)], [reason]
    if report.plan:
        paragraphs.append(
            "The headline and this table count a review's labels in the plan's order, up to the first case that has "
            "none. Other tables count every label."
        )
    elif any(map(_has_repeats, chosen)):
        paragraphs.append("The headline counts every row, repeats included. This table counts each case once.")
    if len(chosen) > 1:
        paragraphs.append("The headline adds up these rows.")
    meaning = "A point is one more right answer in every 100 cases."
    paragraphs.append(meaning + " An ordinary mistake is one that costs 1." * bool(report.costs))
    spent = {"calls": report.calls_per_net_fix, "tokens": report.tokens_per_net_fix}
    if known := [f"{count:,.{int(count < 100)}f} {unit}" for unit, count in spent.items() if count is not None]:
        cost = f", and costs {money(report.cost_per_net_fix)}" if report.cost_per_net_fix else ""
        paragraphs.append(f"Each net fix takes about {' and '.join(known)}{cost}.")
    rows = [(_named(report, row), *_counts(row), show_share(row.limit)) for row in chosen]
    return Section("What ships", ("gate", *_COUNTS, "limit"), rows, range(1, 8), paragraphs)


def _gate_acting_alone(report: Report, reason: str) -> Section:
    chosen = [row for row in report.thresholds if _ships(report, row)]
    rows = [(_named(report, row), *_errors(row), show_share(row.limit)) for row in chosen]
    return Section("What ships", ("gate", *_ERRORS, "limit"), rows, range(1, 7), [reason, HOW_TO_ENFORCE])


def _named(report: Report, row: ThresholdRow) -> str:
    stratum = f" for {Stratum(row.answer, row.limit)}" * bool(report.costs)
    return show_threshold(report.operator, row.threshold) + stratum


def _error_by_answer(report: Report) -> Section:
    found = report.error_by_answer
    if is_long := len(found) > _CLASSES_IN_TABLE:
        found = sorted(found, key=lambda row: (-row.wrong, -row.cases))[:_CLASSES_ON_PAGE]
    rows = [(_label(row.answer), f"{row.cases:,}", f"{row.wrong:,}", f"{row.wrong / row.cases:.1%}") for row in found]
    which = "that the gate applies" if report.gate else "at any score"
    note = f"These are the {'answers' if report.max_error else 'overrides'} {which}, where they have an outcome."
    note += f" The table has the {_CLASSES_IN_TABLE} with most mistakes; --json lists them all." * is_long
    if not report.costs:
        worst = max(found[:_CLASSES_IN_TABLE], key=lambda row: row.wrong / row.cases)
        answers = "all answers together, so a rare one" if len(found) > 2 else "both answers together, so the rarer"
        note += (
            f" One limit covers {answers} can be wrong far more often. To test each alone, "
            f"say what its mistake costs, as in --cost {_label(worst.answer)}=5."
        )
    headings, shown, folded = ("answer", "cases", "wrong", "error"), rows[:_CLASSES_IN_TABLE], rows[_CLASSES_IN_TABLE:]
    return Section("Error for each answer", headings, shown, (1, 2, 3), [note], folded)


def _ships(report: Report, row: ThresholdRow) -> bool:
    """The free interval's threshold is none of those that are tested."""
    if not (report.gate and report.limit):
        return False
    return row.threshold == (report.gate.threshold if row.answer is None else (report.gate.by_answer or {})[row.answer])


def _has_repeats(row: ThresholdRow) -> bool:
    return (row.fixed, row.broken) != (row.cases_fixed, row.cases_broken)


def _counts(row: ThresholdRow) -> tuple[str, ...]:
    return (
        *(f"{count:,}" for count in (row.cases, row.cases_fixed, row.cases_broken)),
        f"{row.cases_fixed - row.cases_broken:+,}",
        "" if row.harm_share is None else f"{row.harm_share:.1%}",
        f"{row.harm_bound:.1%}",
    )


def _errors(row: ThresholdRow) -> tuple[str, ...]:
    error = "" if row.harm_share is None else f"{row.harm_share:.1%}"
    return (
        f"{row.coverage if row.coverage == 1 else min(row.coverage, 0.999):.1%}",
        f"{row.cases:,}",
        f"{row.cases_broken:,}",
        error,
        f"{row.harm_bound:.1%}",
    )


def _worst(report: Report) -> Section:
    rows = [
        (
            f"{row.score:.3f}",
            printable(row.input, 80),
            *[_label(row.own_answer, _NO_VALUE["own_answer"])] * (not report.max_error),
            _label(row.oracle_answer),
            _label(row.truth, CANNOT_TELL if row.cannot_tell else _NO_VALUE["truth"]),
            row.id,
        )
        for row in report.worst
    ]
    headings = ("score", "input", *["own"] * (not report.max_error), "oracle", "truth", "id")
    kind = "wrong answers" if report.max_error else "harmful rows"
    return Section(f"Highest-scoring {kind}", headings, rows, (0,), is_wordy=True)


def _accuracy(report: Report) -> Section:
    names = {"oracle": "oracle", "own": "own answer", "majority": "commonest class"}
    rows = [
        (name, f"{report.accuracy[who]:.1%}", "{:.1%} to {:.1%}".format(*report.accuracy_intervals[who]))
        for who, name in names.items()
        if who in report.accuracy_intervals
    ]
    return Section(f"Accuracy on {report.rows:,} rows", ("answer", "right", "95% Wilson interval"), rows, (1, 2))


def _per_class(report: Report) -> Section:
    rows = [
        (
            _label(c.label),
            f"{c.rows:,}",
            f"{c.oracle_right:,}",
            *[f"{c.own_right:,}" if report.counts else ""] * (not report.max_error),
            "yes" if c.validated else "no",
        )
        for c in report.classes[:_CLASSES_ON_PAGE]
    ]
    total, paragraphs = len(report.classes), []
    if thin := sum(not c.validated for c in report.classes):
        paragraphs.append(f"{thin:,} of {total:,} classes have under {THIN_CLASS} rows and are not validated.")
    if total > _CLASSES_IN_TABLE:
        paragraphs.append(f"The table has the {_CLASSES_IN_TABLE} largest of {total:,}; --json lists them all.")
    headings = ("class", "rows", "oracle right", *["own right"] * (not report.max_error), "validated")
    numbers = range(1, len(headings) - 1)
    return Section("Rows by class", headings, rows[:_CLASSES_IN_TABLE], numbers, paragraphs, rows[_CLASSES_IN_TABLE:])


def _effects(report: Report) -> Section:
    meanings = {
        "beneficial": "oracle right, own answer wrong or absent",
        "harmful": "oracle wrong, own answer right or absent",
        "agreement": "same answer; set aside",
        "both_wrong": "set aside",
        "undetermined": "cannot tell, or no truth given; taken at its worst",
    }
    rows = [(name.replace("_", " "), f"{report.counts[name]:,}", meaning) for name, meaning in meanings.items()]
    note = "These are all the rows with an outcome, whatever their score. "
    note += "They are not a random sample." if report.plan else "There is no free interval."
    if found := report.interval:
        interval = Interval(found["low"], found["high"], int(found["harmful_rows"]), int(found["beneficial_rows"]))
        note = (
            f"Free interval {show_interval(interval, report.operator)}, {found['width']:.6g} wide, with "
            f"{interval.harmful_rows:,} harmful rows below it and {interval.beneficial_rows:,} beneficial rows above. "
            "It means that no harm was observed there, not that none is possible."
        )
    return Section("What an override would do", ("effect", "rows", "meaning"), rows, (1,), [note])


def _thresholds(report: Report, answer: str | None, tested: list[ThresholdRow]) -> Section:
    title = f"Thresholds for overrides to {Stratum(answer, tested[0].limit)}" if report.costs else "Thresholds"
    with_repeats = not report.plan and any(map(_has_repeats, tested))
    rows = [
        (
            show_threshold(report.operator, row.threshold) + f" {SHIPS}" * _ships(report, row),
            *_counts(row),
            show_evidence(row.evidence),
            *[f"{row.fixed:,} - {row.broken:,}"] * with_repeats,
        )
        for row in tested
    ]
    best = "saving" if report.costs else "net"
    if report.plan:
        counting = "Each row counts the pool's cases that fire, up to the first that has no label."
    elif report.max_harm:
        counting = f"Each case counts once, and the passing threshold with the highest {best} ships."
    else:
        counting = "Each case counts once. This is what --max-harm would test, and the verdict does not rest on it."
    legend = (
        f"{counting} Harm share is broken / (fixed + broken). Its bound holds for all {len(report.thresholds)} "
        f"thresholds together at 95%, however often you look. Evidence is for a share under "
        f"{show_share(tested[0].limit)}; {report.bar} passes."
    )
    headings = ("gate", *_COUNTS, "evidence", *["with repeats"] * with_repeats)
    return Section(title, headings, rows, range(1, len(headings)), [legend])


def _error_against_share(report: Report, answer: str | None, tested: list[ThresholdRow]) -> Section:
    rows = [
        (
            show_threshold(report.operator, row.threshold) + f" {SHIPS}" * _ships(report, row),
            *_errors(row),
            show_evidence(row.evidence),
        )
        for row in tested
    ]
    counting = "Each case counts once"
    if report.plan:
        counting = "Each row counts cases in the review's order, up to the first that has no label"
    legend = (
        f"{counting}, and the lowest threshold that passes ships. The bound on the error holds for all "
        f"{len(report.thresholds)} thresholds together at 95%, however often you look. Evidence is for an error under "
        f"{show_share(tested[0].limit)}; {report.bar} passes."
    )
    title = "Error against share" + f" for {Stratum(answer, tested[0].limit)}" * bool(report.costs)
    return Section(title, ("gate", *_ERRORS, "evidence"), rows, range(1, 7), [legend])


def _segments(how: Segmenting, segments: list[Segment], *, acts_alone: bool) -> Section:
    def row(name: str, among: list[Segment]) -> tuple[str, ...]:
        counts = [sum(getattr(each, count) for each in among) for count in ("rows", "overrides", "fixed", "broken")]
        rows, fired, fixed, broken = counts
        if acts_alone:
            return name, f"{rows:,}", f"{fired:,}", f"{broken:,}", f"{broken / fired:.1%}" if fired else ""
        return (name, *(f"{count:,}" for count in counts), f"{fixed - broken:+,}")

    rows = [row(_label(each.value, _NO_VALUE.get(how.by, "(none)")), [each]) for each in segments[:_SEGMENTS_IN_TABLE]]
    note = {
        Basis.SHIPPED_GATE: f"Counted under the gate that ships, {how.gate}.",
        Basis.GATE_IN_QUESTION: f"Counted under {how.gate}, which the verdict is about and which does not ship.",
        Basis.EVERY_OVERRIDE: f"No gate ships, so every {'answer' if acts_alone else 'override'} is counted.",
    }[how.under]
    if how.reviewed_only:
        note += " These are counts of reviewed rows only, which are not a random sample of all rows."
    note += " Rows are those with an outcome, repeats included. Segments do not change the verdict."
    if rest := segments[_SEGMENTS_IN_TABLE:]:
        rows.append(row(f"({len(rest):,} more)", rest))
        note += " --json lists them all."
    if [each.value for each in segments] == [None]:
        note += f" No row has a value for {how.by}."
    counted = ("acted on", "wrong", "error") if acts_alone else ("overrides", "fixed", "broken", "net")
    headings, first = (printable(how.by, 60), "rows", *counted), "most mistakes" if acts_alone else "the most harmed"
    return Section(f"Segments by {headings[0]}, {first} first", headings, rows, range(1, len(headings)), [note])


def _label(value: Any, none: str = "(none)") -> str:
    return none if value is None else printable(text_of(value), 60)
