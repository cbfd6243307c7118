"""What a file of outcomes would do to a log, found out before any of it is stored.

The log cannot forget an outcome, and the watcher counts a truth that is no option against the gate.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sidecar.config.settings import DecisionSettings
from sidecar.core import jsontext
from sidecar.core.effect import truth_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import AS_WRITTEN, Spelling, Vocabulary, text_of
from sidecar.core.records import batch_of, outcome_lines
from sidecar.core.text import printable
from sidecar.evaluation.evidence.log_join import JoinedLog, joined_log, raw_row
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.outcome_files import OutcomeFile
from sidecar.store import segments

_MOST_NAMED = 10
#: Up to this many truths that are no option pass for slips of the hand.
_SLIPS = 2
#: Fewer agreements than this cannot show that a file is misaligned.
_LEAST_AGREEMENTS = 20

# An outcome counts once, however many legs and consults it is about.
_MATCHED = """
SELECT truth, options, decision, applied_by, count(*) FROM (
    SELECT o.truth, c.options, c.decision, max(c.oracle) FILTER (c.reason = 'applied') AS applied_by
    FROM outcomes o JOIN candidates m ON m.outcome = o.row JOIN consults c ON c.row = m.row
    WHERE starts_with(o.id, ?) AND o.truth IS NOT NULL AND c.options IS NOT NULL
    GROUP BY o.row, o.truth, c.options, c.decision
) GROUP BY ALL ORDER BY ALL
"""
_UNMATCHED = """
SELECT o.truth, o.decision, count(*) FROM outcomes o ANTI JOIN candidates m ON m.outcome = o.row
WHERE starts_with(o.id, ?) AND o.truth IS NOT NULL GROUP BY ALL ORDER BY ALL
"""
_JUDGED = """
SELECT c.reason = 'applied', c.own_answer, c.oracle_answer, c.options, o.truth, o.correct, c.emitted, count(*)
FROM outcomes o JOIN chosen m ON m.outcome = o.row JOIN consults c ON c.row = m.row
WHERE starts_with(o.id, ?) AND c.reason IN ('applied', 'agreed') GROUP BY ALL
"""
# The file's outcomes that contradict one in the log, and those of them that lose to it by their time.
_CONTRADICTING = """
SELECT count(DISTINCT new.row),
       count(DISTINCT new.row) FILTER (old.row = s.outcome AND new.judged < coalesce(old.judged, old.ts))
FROM standing s JOIN contestants a USING (row) JOIN contestants b USING (row)
JOIN outcomes new ON new.row = a.outcome JOIN outcomes old ON old.row = b.outcome
WHERE starts_with(new.id, $1) AND NOT starts_with(old.id, $1)
  AND (new.truth IS DISTINCT FROM old.truth OR new.correct IS DISTINCT FROM old.correct)
"""


@dataclass
class Preview:
    unmatched: int
    #: Outcomes that say otherwise than one in the log, and those of them that give way to it, since it is later.
    contradicting: int
    outdated: int
    #: How many truths are options, and how often each of the others is given.
    placed: int = 0
    strays: Counter[str] = field(default_factory=Counter)
    strays_on_overrides: int = 0
    options: dict[str, None] = field(default_factory=dict)
    #: The agreements that the file judges, by whether it calls their answer wrong, and the overrides that it does.
    agreements: Counter[bool] = field(default_factory=Counter)
    wrong_overrides: int = 0

    @property
    def looks_misaligned(self) -> bool:
        """A bad oracle is wrong where it overrides. Bad labels make both sides wrong where they agree."""
        is_telling = self.agreements.total() >= _LEAST_AGREEMENTS and self.wrong_overrides > _SLIPS
        return is_telling and self.agreements[True] > self.agreements[False]

    @property
    def named_strays(self) -> str:
        return _listed([f"{printable(truth, 60)!r} ({count:,})" for truth, count in self.strays.most_common()])

    def count(self, given: str, times: int, vocabularies: Sequence[Vocabulary], is_override: bool = False) -> None:
        """A truth is placed if any of these places it. One such as `NA` or `cannot tell` is neither."""
        truths = [(truth_of(_parsed(given), None, None, each), each) for each in vocabularies if each.options]
        answers = [(truth.answer, each) for truth, each in truths if truth and truth.answer is not None]
        if any(vocabulary.is_placed(answer) for answer, vocabulary in answers):
            self.placed += times
        elif answers:
            self.strays[text_of(answers[0][0])] += times
            self.strays_on_overrides += times * is_override
            self.options |= dict.fromkeys(text_of(option) for _, each in answers for option in each.options)


def preview(
    file: OutcomeFile, directory: Path, decisions: Mapping[str, DecisionSettings], outside: Sequence[str]
) -> Preview:
    """Joins the file's outcomes to the log as if they were in it."""
    lines = outcome_lines(file.outcomes, time.time())
    with TemporaryDirectory(prefix="sidecar-outcomes-") as scratch:
        (added := Path(scratch, "added.jsonl")).write_bytes(lines)
        stored, batch = segments.find(directory) if directory.is_dir() else [], batch_of(lines)
        with joined_log([*stored, added], ReadOptions()) as log:
            [(contradicting, outdated)] = log.database.execute(_CONTRADICTING, [batch]).fetchall()
            found = Preview(log.unmatched_outcomes(id_prefix=batch), contradicting, outdated)
            _count_truths(found, log, batch, decisions, Spelling(outside=outside))
            _count_wrong_answers(found, log, batch)
    return found


def _count_wrong_answers(found: Preview, log: JoinedLog, batch: str) -> None:
    for is_override, *texts, times in log.database.execute(_JUDGED, [batch]).fetchall():
        vocabulary = Vocabulary((row := raw_row(texts)).options or ())
        truth = truth_of(row.truth, row.correct, row.emitted, vocabulary)
        if truth and (truth.ruled_out is not None or vocabulary.offers(truth.answer)):
            is_wrong = not vocabulary.are_same(truth.answer, row.oracle_answer)
            found.agreements[is_wrong] += times * (not is_override)
            found.wrong_overrides += times * (is_override and is_wrong)


def _count_truths(
    found: Preview, log: JoinedLog, batch: str, decisions: Mapping[str, DecisionSettings], said: Spelling
) -> None:
    @cache
    def vocabularies(options: str, decision: str | None, oracle: str | None = None) -> list[Vocabulary]:
        """As the watcher reads labels: with what the gate file says about them."""
        gates = decisions[decision].question().gates if decision and decision in decisions else {}
        spellings = [gate.terms.spelling for name, gate in gates.items() if oracle in (None, name)] or [AS_WRITTEN]
        return [Vocabulary(_parsed(options) or (), spelling=spelling.overlaid_with(said)) for spelling in spellings]

    for given, options, decision, applied_by, times in log.database.execute(_MATCHED, [batch]).fetchall():
        found.count(given, times, vocabularies(options, decision, applied_by), applied_by is not None)
    if found.placed or found.strays:
        return

    # The consults may all be in other replicas' logs. They were asked what this one, or the configuration, asks.
    asked = log.database.execute("SELECT DISTINCT options, decision FROM consults WHERE options IS NOT NULL").fetchall()
    asked += [(text_of(each.question().wording.options), name) for name, each in decisions.items()]
    varying = {name for name, each in decisions.items() if each.question().criteria_by_request}

    @cache
    def possible(decision: str | None) -> list[Vocabulary]:
        questions = [each for each in asked if decision in (None, each[1])]
        is_known = varying.isdisjoint(name for _, name in questions)
        return [vocabulary for each in questions if is_known for vocabulary in vocabularies(*each)]

    for given, decision, times in log.database.execute(_UNMATCHED, [batch]).fetchall():
        found.count(given, times, possible(decision))


def refuse_if_unsafe(path: Path, file: OutcomeFile, found: Preview, *, is_forced: bool) -> None:
    if found.contradicting and file.time_fault:
        raise BadInput(
            f"{file.time_fault}. The times are needed, since {found.contradicting:,} rows say otherwise than the log; "
            "if they are to replace what it holds, give --ignore-times. Nothing was stored"
        )
    if found.outdated and (guess := file.guessed_times):
        raise BadInput(
            f"{path}: going by {guess}, {found.outdated:,} rows are older than outcomes in the log that say "
            f"otherwise. If that column says when they were labelled, give --map ts={guess}; if they are to "
            "replace those outcomes, give --ignore-times. Nothing was stored"
        )
    if found.looks_misaligned and not is_forced:
        raise BadInput(
            f"{path}: it says that {found.agreements[True]:,} of {found.agreements.total():,} answers on which the "
            f"application and the oracle agreed are wrong, and {found.wrong_overrides:,} overrides. Its rows may be "
            "shifted, its labels swapped or for another decision, or only complaints. If they are right as they are, "
            "give --force. Nothing was stored"
        )
    strays = found.strays.total()
    if is_forced or not strays:
        return
    if not found.placed:
        fault = "no truth is an option"
    elif strays > max(found.placed, _SLIPS):
        fault = "most truths are no option"
    elif found.strays_on_overrides > _SLIPS:
        fault = f"{found.strays_on_overrides:,} overrides would get a truth that is no option"
    else:
        return
    raise BadInput(
        f"{path}: {fault}: {found.named_strays}. The options are {_listed([printable(o, 60) for o in found.options])}. "
        "Such a truth counts against a gate. Check --map truth=COLUMN, or rename labels with --map-label FROM=TO; if "
        "one really is none of the options, give --outside-label LABEL. Nothing was stored"
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _parsed(text: str) -> Any:
    return jsontext.parse(text.encode())
