"""Outcomes in bulk, from a user's file."""

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.core import jsontext
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary, fold, is_blank, label_key, text_of, unwrapped
from sidecar.core.outcome import Candidate, Outcome, rests_on_a_tie, standing_outcome, timed_candidate
from sidecar.core.records import latest_credible_time
from sidecar.core.text import printable
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.input_match import InputIndex, Match
from sidecar.evaluation.evidence.meaning import ReadOptions, report_disputes
from sidecar.evaluation.tables.columns import Rows, Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.times import LabelTimes

_NAMES = ("consult_id", "key", "decision", "oracle", "question", "grader")
_ROLES = (*_NAMES, "input", "truth", "correct", "ts")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
_WHOLE = re.compile(r"[0-9]+\.0")
#: No time zone is further ahead of UTC.
_FURTHEST_ZONE_S = 14 * 3600
_MOST_SHOWN = 5


class OutcomeFile(NamedTuple):
    #: Oldest first.
    outcomes: list[Outcome]
    #: A column that dated some of them, though it may as well hold the time of the case.
    guessed_times: str | None
    #: Why a column that is named like a label's time could not date them.
    time_fault: str | None = None

    def with_whole_keys(self) -> "OutcomeFile | None":
        """A data frame writes 1001 as 1001.0 if its column has a gap. None unless every key is written so."""
        keys = {outcome.key for outcome in self.outcomes if outcome.key}
        if not (keys and all(map(_WHOLE.fullmatch, keys))):
            return None
        return self._replace(outcomes=[replace(each, key=each.key and each.key[:-2]) for each in self.outcomes])


def read_outcomes(
    path: Path,
    shape: Shape,
    defaults: Mapping[str, str | None],
    read_options: ReadOptions,
    summary: ReadSummary,
    *,
    ignores_times: bool,
    log: Path,
) -> OutcomeFile:
    """All of the file's outcomes, or BadInput naming the first row at fault. Rows with no judgement are counted.

    A row with no id or key gives an outcome for each consult in `log` that has its input.
    """
    sheet = Sheet(path, shape, _ROLES, summary, read_options.outcome_rules.conflicts)
    if summary.unreadable:
        raise BadInput(f"{summary.unreadable[0]}: not a JSON object. Nothing was stored")
    if not (sheet.has("truth") or sheet.has("correct")):
        raise BadInput(f"{path}: there is no column 'truth' or 'correct'; name it with --map truth=COLUMN")
    rows = sheet.read((*_NAMES, "input", "truth", "correct", *shape.mapping.keys() & {"ts"}))
    names, outcomes = {name: cells.names(rows, name) for name in _NAMES}, {}
    renamed = {label_key(old): new for old, new in read_options.spelling.renamed.items()}
    truths = cells.read_each(rows.column("truth"), lambda cell: _truth_in(cell, renamed))
    judgements = enumerate(zip(truths, cells.switches(rows, "correct"), strict=True))
    judged = {row: each for row, each in judgements if each != (None, None)}
    summary.counts["unlabelled"] += len(rows) - len(judged)

    def named(row: int) -> dict[str, str | None]:
        return {name: names[name][row] or defaults.get(name) for name in _NAMES}

    unnamed = [row for row in judged if "input" in rows.cells and not (names["consult_id"][row] or names["key"][row])]
    matches = _by_input(rows, {row: {**defaults, **named(row)} for row in unnamed}, log, summary)
    if unnamed and not any(matches.values()) and len(unnamed) == len(judged):
        raise BadInput(
            f"{path}: no row's input, such as {_shown(rows, unnamed[0])}, is that of a consult in {log}. It must be "
            "the whole input as it was sent, before any mask; of a chat request, the last message. Check --log-dir, "
            "--decision, --oracle and --question too. Nothing was stored"
        )
    # Until the order is settled, the first of an input's consults stands for them all.
    for row, (truth, correct) in judged.items():
        fields = named(row)
        if row in matches:
            if not (found := matches[row]):
                continue
            if truth is None and (found[0].emitted is None or len({each.emitted for each in found}) > 1):
                why = "`correct` is about one answer, and the log does not show one for this input"
                raise rows.fault(row, f"{why}. Give `truth`. Nothing was stored")
            about = {"consult_id": found[0].consult_id, "question": found[0].subject.question}
            fields = about | {"grader": fields["grader"]}
        elif id := fields["consult_id"]:
            if _ROUNDED.fullmatch(id):
                mend = "Put the ids back, in a column that is formatted as text. Nothing was stored"
                raise rows.fault(row, f"a spreadsheet has turned the consult id into the number {id}. {mend}")
            # `review --export` writes an apostrophe before an id that would pass for a number.
            fields["consult_id"] = id.removeprefix("'")
        try:
            outcomes[row] = Outcome.decode(json.dumps(fields | {"truth": truth, "correct": correct}).encode())
        except ValueError as error:
            by_input = "" if fields["consult_id"] or fields["key"] else ". To match by input, give --map input=COLUMN"
            raise rows.fault(row, f"{error} (as a column, or with its flag). Nothing was stored{by_input}") from None
    if blanks := sum(_is_blank(outcome) for outcome in outcomes.values()):
        summary.notes.append(
            f"{blanks:,} truths look like no value, such as NA. They count only where that is an option."
        )
    times, names_graders = None if ignores_times else rows.label_times(), "grader" in rows.cells
    dated, fault = {}, None
    try:
        if times and times.holds_any:
            dated = _dated(outcomes, times, summary)
            _refuse_ties(dated or outcomes, times, names_graders, read_options)
    except BadInput as error:
        if "ts" in shape.mapping or len(set(map(_case, outcomes.values()))) < len(outcomes):
            raise BadInput(
                f"{error}. To go by the order of the rows, give --ignore-times. Nothing was stored"
            ) from None
        if times and times.known and not times.known[0].is_guess:
            fault = str(error)
            summary.notes.append(f"The rows are dated now, because of {error}.")
    names_used = {column.name for row in dated if times and (column := times.column_of(row))}
    used = [each for each in times.known if each.name in names_used] if times else []
    if used:
        summary.columns["ts"] = ", or else ".join(each.name for each in used)
    in_order = [
        each
        for row, outcome in _standing_last(dated or outcomes, names_graders, read_options, summary)
        for each in _for_each(outcome, matches.get(row))
    ]
    return OutcomeFile(in_order, next((each.name for each in used if each.is_guess), None), fault)


def _by_input(
    rows: Rows, named: Mapping[int, Mapping[str, str | None]], log: Path, summary: ReadSummary
) -> dict[int, list[Match]]:
    """For each of these rows, the consults that have its input and fit what it names."""
    if not named:
        summary.columns.pop("input", None)
        return {}
    inputs = rows.column("input")
    index = InputIndex(log, (inputs[row] for row in named))
    matches = {row: [] if inputs[row] in (None, "") else index.find(inputs[row], named[row]) for row in named}
    for row, found in matches.items():
        if len(subjects := sorted({str(each.subject) for each in found})) > 1:
            listed = "".join(f"\n  {each}" for each in subjects[: 2 * _MOST_SHOWN])
            why = f"the input {_shown(rows, row)} was put to {len(subjects):,} questions. Nothing was stored"
            raise rows.fault(row, f"{why}. Say which one the truths are for:{listed}")
    missed = [row for row, found in matches.items() if not found]
    consults = len({each.consult_id for found in matches.values() for each in found})
    summary.notes.append(f"{len(matches) - len(missed):,} rows were matched by their input, to {consults:,} consults.")
    if missed:
        summary.notes.append(f"{len(missed):,} rows match no input in this directory, and were not stored:")
        summary.notes += [f"  {rows.place(row)}: {_shown(rows, row)}" for row in missed[:_MOST_SHOWN]]
        summary.notes += [f"  and {len(missed) - _MOST_SHOWN:,} more"] * (len(missed) > _MOST_SHOWN)
    return matches


def _shown(rows: Rows, row: int) -> str:
    return f'"{printable(text_of(rows.column("input")[row] or ""), 60)}"'


def _for_each(outcome: Outcome, matches: Sequence[Match] | None) -> list[Outcome]:
    return [replace(outcome, consult_id=each.consult_id) for each in matches] if matches else [outcome]


def _truth_in(cell: object, renamed: Mapping[str, str]) -> object:
    """Whether `NA` or `[1]` is a label depends on the options, so it is stored, and judged when the log is read."""
    bare = unwrapped(cell)
    if fold(bare) in ("", "null", "nan"):
        return None
    truth = cell if isinstance(cell, str) and not isinstance(bare, str) else bare
    truth = renamed.get(label_key(cell), renamed.get(label_key(bare), truth))
    return truth.strip() or None if isinstance(truth, str) else truth


def _dated(outcomes: Mapping[int, Outcome], times: LabelTimes, summary: ReadSummary) -> dict[int, Outcome]:
    """By row, oldest first, or none if no row has a time. A row that has none counts as the file's oldest."""
    orders = {row: times.order(row) for row in outcomes}
    rows = sorted(orders, key=orders.__getitem__)
    if not (rows and (column := times.column_of(rows[-1]))):
        return {}
    if (newest := times.at(rows[-1]) / 1e6) > time.time() + _FURTHEST_ZONE_S:
        raise column.fault(rows[-1], "is in the future, so no correction could replace this row")
    if newest > latest_credible_time(time.time()):
        summary.notes.append(
            f"Some times in {column.name} are still to come, and those rows cannot be corrected until then. "
            "A time is in UTC unless it has an offset."
        )
    oldest, dated = min(filter(None, map(times.at, rows))), {}
    before: dict[tuple[str | None, ...], tuple[tuple[int, ...], int]] = {}
    for row in rows:
        # The log holds one time, so a row that only a further column shows to be later gets the next microsecond.
        order, at = before.get(case := _case(outcomes[row]), ((), 0))
        before[case] = orders[row], max(orders[row][0] or oldest, at + (orders[row] != order))
        dated[row] = replace(outcomes[row], judged=before[case][1] / 1e6)
    return dated


def _refuse_ties(
    outcomes: Mapping[int, Outcome], times: LabelTimes, names_graders: bool, read_options: ReadOptions
) -> None:
    """An export with times is as often newest first as last, so the order of its rows says nothing."""
    for rows in _sharing_a_case(outcomes):
        candidates = [_candidate(outcomes[row], names_graders) for row in rows]
        orders = list(map(times.order, rows))
        if rests_on_a_tie(candidates, orders, read_options.outcome_rules, Vocabulary(())):
            counts = Counter(orders)
            raise times.tie([row for row in rows if counts[times.order(row)] > 1], _name(outcomes[rows[0]]))


def _sharing_a_case(outcomes: Mapping[int, Outcome]) -> list[list[int]]:
    by_case = defaultdict(list)
    for row, each in outcomes.items():
        by_case[_case(each)].append(row)
    return [rows for rows in by_case.values() if len(rows) > 1]


def _candidate(outcome: Outcome, names_graders: bool) -> Candidate:
    grader = outcome.grader if names_graders else None
    return timed_candidate(grader, _truth(outcome), outcome.correct, (outcome.judged or 0,))


def _name(outcome: Outcome) -> str:
    return outcome.consult_id or outcome.key or ""


def _case(outcome: Outcome) -> tuple[str | None, ...]:
    return outcome.consult_id, outcome.key, outcome.decision, outcome.oracle, outcome.question


def _standing_last(
    outcomes: Mapping[int, Outcome], names_graders: bool, read_options: ReadOptions, summary: ReadSummary
) -> list[tuple[int, Outcome]]:
    """Every grader's word is kept. The latest counts, so the one that is to stand is made the latest."""
    last, disputed, vocabulary = {}, [], Vocabulary(())
    for rows in _sharing_a_case(outcomes):
        shared = [outcomes[row] for row in rows]
        candidates = [_candidate(each, names_graders) for each in shared]
        # Without a dispute the file's order is kept: a truth such as NA may prove to be an option.
        if (standing := standing_outcome(candidates, read_options.outcome_rules, vocabulary)) and standing.disputed:
            last[rows[standing.place]] = replace(shared[standing.place], judged=shared[-1].judged)
            disputed.append(_name(shared[0]))
    summary.notes += report_disputes(disputed, read_options)
    if disputed and next(iter(outcomes.values())).judged is None:
        summary.notes.append("A row further down counts as later. To go by a column of times, give --map ts=COLUMN.")
    return [*(each for each in outcomes.items() if each[0] not in last), *last.items()]


def _truth(outcome: Outcome) -> object:
    return jsontext.parse(outcome.truth or b"null")


def _is_blank(outcome: Outcome) -> bool:
    return outcome.truth is not None and is_blank(_truth(outcome))
