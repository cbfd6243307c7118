"""Outcomes in bulk, from a user's file."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.core import jsontext
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary, fold, is_blank, label_key, unwrapped
from sidecar.core.outcome import Outcome, standing_outcome, timed_candidate
from sidecar.core.records import latest_credible_time
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.meaning import ReadOptions, report_disputes
from sidecar.evaluation.tables.columns import Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.times import LabelTimes

_NAMES = ("consult_id", "key", "decision", "oracle", "question", "grader")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
_WHOLE = re.compile(r"[0-9]+\.0")
#: No time zone is further ahead of UTC.
_FURTHEST_ZONE_S = 14 * 3600


class OutcomeFile(NamedTuple):
    #: Oldest first.
    outcomes: list[Outcome]
    #: The column that dated them, if one did.
    times: LabelTimes | None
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
) -> OutcomeFile:
    """All of the file's outcomes, or BadInput naming the first row at fault. Rows with no judgement are counted."""
    sheet = Sheet(path, shape, (*_NAMES, "truth", "correct", "ts"), summary, read_options.outcome_rules.conflicts)
    if summary.unreadable:
        raise BadInput(f"{summary.unreadable[0]}: not a JSON object. Nothing was stored")
    if not (sheet.has("truth") or sheet.has("correct")):
        raise BadInput(f"{path}: there is no column 'truth' or 'correct'; name it with --map truth=COLUMN")
    rows = sheet.read((*_NAMES, "truth", "correct", *shape.mapping.keys() & {"ts"}))
    names, outcomes = {name: cells.names(rows, name) for name in _NAMES}, {}
    renamed = {label_key(old): new for old, new in read_options.spelling.renamed.items()}
    truths = cells.read_each(rows.column("truth"), lambda cell: _truth_in(cell, renamed))
    for row, (truth, correct) in enumerate(zip(truths, cells.switches(rows, "correct"), strict=True)):
        if truth is None and correct is None:
            summary.counts["unlabelled"] += 1
            continue
        fields = {name: names[name][row] or defaults.get(name) for name in _NAMES}
        if id := fields["consult_id"]:
            if _ROUNDED.fullmatch(id):
                mend = "Put the ids back, in a column that is formatted as text. Nothing was stored"
                raise rows.fault(row, f"a spreadsheet has turned the consult id into the number {id}. {mend}")
            # `review --export` writes an apostrophe before an id that would pass for a number.
            fields["consult_id"] = id.removeprefix("'")
        try:
            outcomes[row] = Outcome.decode(json.dumps(fields | {"truth": truth, "correct": correct}).encode())
        except ValueError as error:
            raise rows.fault(row, f"{error} (as a column, or with its flag). Nothing was stored") from None
    if blanks := sum(_is_blank(outcome) for outcome in outcomes.values()):
        summary.notes.append(
            f"{blanks:,} truths look like no value, such as NA. They count only where that is an option."
        )
    times = None if ignores_times else rows.label_times()
    dated, fault = [], None
    try:
        dated = _dated(outcomes, times, summary) if times else []
    except BadInput as error:
        if "ts" in shape.mapping or len(set(map(_case, outcomes.values()))) < len(outcomes):
            raise BadInput(
                f"{error}. To go by the order of the rows, give --ignore-times. Nothing was stored"
            ) from None
        if times and not times.is_guess:
            fault = str(error)
            summary.notes.append(f"The rows are dated now, because of {error}.")
    if times and dated:
        summary.columns["ts"] = times.name
    in_order = _standing_last(dated or list(outcomes.values()), "grader" in rows.cells, read_options, summary)
    return OutcomeFile(in_order, times if dated else None, fault)


def _truth_in(cell: object, renamed: Mapping[str, str]) -> object:
    """Whether `NA` or `[1]` is a label depends on the options, so it is stored, and judged when the log is read."""
    bare = unwrapped(cell)
    if fold(bare) in ("", "null", "nan"):
        return None
    truth = cell if isinstance(cell, str) and not isinstance(bare, str) else bare
    truth = renamed.get(label_key(cell), renamed.get(label_key(bare), truth))
    return truth.strip() or None if isinstance(truth, str) else truth


def _dated(outcomes: Mapping[int, Outcome], times: LabelTimes, summary: ReadSummary) -> list[Outcome]:
    """Oldest first, or none if the column is empty. A row that has none counts as the file's oldest."""
    seconds = {row: times.at(row) / 1e6 for row in outcomes}
    newest = max(seconds, key=seconds.__getitem__, default=None)
    if newest is None or not seconds[newest]:
        return []
    if seconds[newest] > time.time() + _FURTHEST_ZONE_S:
        raise times.fault(newest, "is in the future, so no correction could replace this row")
    if seconds[newest] > latest_credible_time(time.time()):
        summary.notes.append(
            f"Some times in {times.name} are still to come, and those rows cannot be corrected until then. "
            "A time is in UTC unless it has an offset."
        )
    oldest = min(filter(None, seconds.values()))
    return [replace(outcomes[row], judged=seconds[row] or oldest) for row in sorted(seconds, key=seconds.__getitem__)]


def _case(outcome: Outcome) -> tuple[str | None, ...]:
    return outcome.consult_id, outcome.key, outcome.decision, outcome.oracle, outcome.question


def _standing_last(
    outcomes: list[Outcome], names_graders: bool, read_options: ReadOptions, summary: ReadSummary
) -> list[Outcome]:
    """Every grader's word is kept. The latest counts, so the one that is to stand is made the latest."""
    by_case = defaultdict(list)
    for each in outcomes:
        by_case[_case(each)].append(each)
    last, disputed, vocabulary = {}, [], Vocabulary(())
    for shared in (each for each in by_case.values() if len(each) > 1):
        candidates = [
            timed_candidate(each.grader if names_graders else None, _truth(each), each.correct, each.judged or 0)
            for each in shared
        ]
        # Without a dispute the file's order is kept: a truth such as NA may prove to be an option.
        if (standing := standing_outcome(candidates, read_options.outcome_rules, vocabulary)) and standing.disputed:
            last[id(shared[standing.place])] = replace(shared[standing.place], judged=shared[-1].judged)
            disputed.append(shared[0].consult_id or shared[0].key or "")
    summary.notes += report_disputes(disputed, read_options)
    if disputed and outcomes[0].judged is None:
        summary.notes.append("A row further down counts as later. To go by a column of times, give --map ts=COLUMN.")
    return [*(each for each in outcomes if id(each) not in last), *last.values()]


def _truth(outcome: Outcome) -> object:
    return jsontext.parse(outcome.truth or b"null")


def _is_blank(outcome: Outcome) -> bool:
    return outcome.truth is not None and is_blank(_truth(outcome))
