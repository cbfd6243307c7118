"""Outcomes in bulk, from a user's file."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from sidecar.core import jsontext
from sidecar.core.effect import truth_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary, fold, is_blank, text_of
from sidecar.core.outcome import Candidate, Conflicts, Outcome, OutcomeRules, standing_outcome
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.log_join import JoinedLog
from sidecar.evaluation.evidence.meaning import ReadOptions, report_disputes
from sidecar.evaluation.tables.columns import Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary

_NAMES = ("consult_id", "key", "decision", "oracle", "question", "grader")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")


def read_outcomes(
    path: Path, shape: Shape, defaults: Mapping[str, str | None], conflicts: Conflicts, summary: ReadSummary
) -> list[Outcome]:
    """All of the file's outcomes, or BadInput naming the first row at fault. Rows with no judgement are counted."""
    sheet = Sheet(path, shape, (*_NAMES, "truth", "correct"), summary)
    if summary.unreadable:
        raise BadInput(f"{summary.unreadable[0]}: not a JSON object. Nothing was stored")
    if not (sheet.has("truth") or sheet.has("correct")):
        raise BadInput(f"{path}: there is no column 'truth' or 'correct'; name it with --map truth=COLUMN")
    rows = sheet.read((*_NAMES, "truth", "correct"))
    names, outcomes = {name: cells.names(rows, name) for name in _NAMES}, []
    for row, (truth, correct) in enumerate(zip(rows.column("truth"), cells.switches(rows, "correct"), strict=True)):
        # Whether `NA` is a label depends on the options, so it is stored, and judged when the log is read.
        truth = None if fold(truth) in ("", "null", "nan") else truth.strip() if isinstance(truth, str) else truth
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
            outcomes.append(Outcome.decode(json.dumps(fields | {"truth": truth, "correct": correct}).encode()))
        except ValueError as error:
            raise rows.fault(row, f"{error} (as a column, or with its flag). Nothing was stored") from None
    if blanks := sum(_is_blank(outcome) for outcome in outcomes):
        summary.notes.append(
            f"{blanks:,} truths look like no value, such as NA. They count only where that is an option."
        )
    return _standing_last(outcomes, conflicts, summary)


def truths_that_are_no_option(log: JoinedLog, id_prefix: str) -> Counter[str]:
    """Among the outcomes of one file, with how often each was given. Most are slips of the hand."""
    query = """
        SELECT o.truth, c.options, count(DISTINCT o.row)
        FROM outcomes o JOIN candidates m ON m.outcome = o.row JOIN consults c ON c.row = m.row
        WHERE starts_with(o.id, ?) AND o.truth IS NOT NULL AND c.options IS NOT NULL GROUP BY ALL ORDER BY ALL
    """
    found: Counter[str] = Counter()
    for given, options, count in log.database.execute(query, [id_prefix]).fetchall():
        vocabulary = Vocabulary(jsontext.parse(options.encode()) or ())
        truth = truth_of(jsontext.parse(given.encode()), None, None, vocabulary)
        if vocabulary.options and truth and truth.answer is not None and not vocabulary.offers(truth.answer):
            found[text_of(truth.answer)] += count
    return found


def _standing_last(outcomes: list[Outcome], conflicts: Conflicts, summary: ReadSummary) -> list[Outcome]:
    """Every grader's word is kept. The latest counts, so the one that is to stand goes last."""
    by_consult = defaultdict(list)
    for each in outcomes:
        by_consult[each.consult_id, each.key, each.decision, each.oracle, each.question].append(each)
    last, disputed, rules, vocabulary = set(), [], OutcomeRules(conflicts), Vocabulary(())
    for shared in (each for each in by_consult.values() if len(each) > 1):
        candidates = [Candidate(each.grader, _truth(each), each.correct) for each in shared]
        # Without a dispute the file's order is kept: a truth such as NA may prove to be an option.
        if (standing := standing_outcome(candidates, rules, vocabulary)) and standing.disputed:
            last.add(id(shared[standing.place]))
            disputed.append(shared[0].consult_id or shared[0].key or "")
    summary.notes += report_disputes(disputed, ReadOptions(conflicts=conflicts))
    return sorted(outcomes, key=lambda outcome: id(outcome) in last)


def _truth(outcome: Outcome) -> object:
    return jsontext.parse(outcome.truth or b"null")


def _is_blank(outcome: Outcome) -> bool:
    return outcome.truth is not None and is_blank(_truth(outcome))
