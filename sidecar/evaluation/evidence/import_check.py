"""What a file of outcomes would do to a log, found out before any of it is stored.

The log cannot forget an outcome, and the watcher counts a truth that is no option against the gate.
"""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sidecar.config.settings import DecisionSettings
from sidecar.core import jsontext
from sidecar.core.effect import truth_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import Spelling, Vocabulary, fold, label_key, text_of
from sidecar.core.records import batch_of, outcome_lines
from sidecar.core.text import printable
from sidecar.evaluation.evidence.known_questions import KnownQuestions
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
_TRUTHS = """
SELECT truth, named, options, decision, question, applied_by, is_matched, count(*) FROM (
    SELECT o.truth, o.named_question AS named, c.options, coalesce(c.decision, o.decision) AS decision,
           coalesce(c.question, o.named_question) AS question,
           max(c.oracle) FILTER (c.reason = 'applied') AS applied_by, c.id IS NOT NULL AS is_matched
    FROM outcomes o LEFT JOIN candidates m ON m.outcome = o.row LEFT JOIN consults c ON c.row = m.row
    WHERE starts_with(o.id, ?) AND o.truth IS NOT NULL
    GROUP BY o.row, 1, 2, 3, 4, 5, 7
) GROUP BY ALL ORDER BY ALL
"""
# Each with the decision of the consult that it names, if that is here.
_UNMATCHED = """
WITH unmatched AS (FROM outcomes o ANTI JOIN candidates m ON m.outcome = o.row WHERE starts_with(o.id, ?))
SELECT coalesce(by_id.decision, o.decision, by_key.decision), o.named_question, count(DISTINCT o.row),
       min(coalesce(o.consult_id, o.key))
FROM unmatched o LEFT JOIN consults by_id ON by_id.id = o.consult_id
LEFT JOIN (SELECT DISTINCT key, oracle, decision FROM consults) by_key
    ON by_key.key = o.key AND by_key.oracle = o.oracle
GROUP BY ALL ORDER BY ALL
"""
_JUDGED = """
SELECT o.named_question, c.decision, c.question, if(c.reason = 'applied', c.oracle, NULL),
       c.own_answer, c.oracle_answer, c.options, o.truth, o.correct, c.emitted, count(*)
FROM outcomes o JOIN chosen m ON m.outcome = o.row JOIN consults c ON c.row = m.row
WHERE starts_with(o.id, ?) AND c.reason IN ('applied', 'agreed') AND c.type = 'consult' GROUP BY ALL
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
class Tally:
    """What the file says about one question."""

    #: How often each option is the truth, and how often each of the other labels is.
    placed: Counter[str] = field(default_factory=Counter)
    strays: Counter[str] = field(default_factory=Counter)
    strays_on_overrides: int = 0
    #: About consults that are not in this log, of a question that has a gate in force.
    strays_elsewhere: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    #: The agreements that the file judges, by whether it calls their answer wrong, and the overrides that it does.
    agreements: Counter[bool] = field(default_factory=Counter)
    wrong_overrides: int = 0
    #: On a scale, the agreements by how far their truth is above their answer.
    shifts: Counter[int] = field(default_factory=Counter)

    @property
    def looks_misaligned(self) -> bool:
        """A bad oracle is wrong where it overrides. Bad labels make both sides wrong where they agree."""
        is_telling = self.agreements.total() >= _LEAST_AGREEMENTS and self.wrong_overrides > _SLIPS
        return is_telling and self.agreements[True] > self.agreements[False]

    @property
    def levels(self) -> list[int]:
        """Empty unless the question is a scale."""
        return sorted(self.options.values()) if set(map(type, self.options.values())) == {int} else []

    @property
    def shift(self) -> int:
        """1 or -1 if a scale's truths seem to count from another number than its levels do."""
        for step in (-1, 1) if self.levels else ():
            near_end, far_end = self.levels[::-step][0], self.levels[::step][0]
            if str(near_end + step) in map(fold, self.strays) and not self.placed[str(far_end)]:
                return step
            if self.shifts.total() >= _LEAST_AGREEMENTS and 2 * self.shifts[step] > self.shifts.total():
                return step
        return 0

    @property
    def named_strays(self) -> str:
        return _listed([f"{printable(truth, 60)!r} ({count:,})" for truth, count in self.strays.most_common()])

    def count(self, given: Any, times: int, vocabularies: Sequence[Vocabulary]) -> bool:
        """True for a stray, which none of these places. A truth such as `NA` or `cannot tell` is not counted."""
        truths = [(truth_of(given, None, None, each), each) for each in vocabularies if each.options]
        answers = [(truth.answer, each) for truth, each in truths if truth and truth.answer is not None]
        self.options |= {text_of(option): option for _, each in answers for option in each.options}
        if placed := [answer for answer, vocabulary in answers if vocabulary.is_placed(answer)]:
            self.placed[text_of(placed[0])] += times
        elif answers:
            self.strays[text_of(answers[0][0])] += times
        return bool(answers) and not placed


@dataclass
class Preview:
    unmatched: int
    #: Outcomes that say otherwise than one in the log, and those of them that give way to it, since it is later.
    contradicting: int
    outdated: int
    #: Why some outcomes could never count, for want of the right question.
    question_fault: str | None = None
    #: By the question that the outcomes name, so that one question's good labels cannot hide another's bad ones.
    tallies: defaultdict[str | None, Tally] = field(default_factory=lambda: defaultdict(Tally))
    #: For each gate in force, the file's outside labels that it does not name.
    unknown_to_gates: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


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
            known = KnownQuestions(log, decisions, Spelling(outside=outside))
            fault = _question_fault(log, batch, known)
            found = Preview(log.unmatched_outcomes(id_prefix=batch), contradicting, outdated, fault)
            _count_truths(found, log, batch, known, outside)
            _count_wrong_answers(found, log, batch, known)
    return found


def _question_fault(log: JoinedLog, batch: str, known: KnownQuestions) -> str | None:
    for decision, question, count, example in log.database.execute(_UNMATCHED, [batch]).fetchall():
        if fault := known.fault_in_naming(decision, question):
            return f"{count:,} rows, such as that for {printable(example, 60)}, {fault}"
    return None


def _count_wrong_answers(found: Preview, log: JoinedLog, batch: str, known: KnownQuestions) -> None:
    for named, decision, question, applied_by, *texts, times in log.database.execute(_JUDGED, [batch]).fetchall():
        row, tally = raw_row(texts), found.tallies[named]
        for vocabulary in known.vocabularies(text_of(row.options), decision, question, applied_by):
            truth = truth_of(row.truth, row.correct, row.emitted, vocabulary)
            if truth and (truth.ruled_out is not None or vocabulary.offers(truth.answer)):
                is_wrong = not vocabulary.are_same(truth.answer, row.oracle_answer)
                if applied_by:
                    tally.wrong_overrides += times * is_wrong
                else:
                    tally.agreements[is_wrong] += times
                    if type(truth.answer) is type(row.oracle_answer) is int:
                        tally.shifts[truth.answer - row.oracle_answer] += times
                break


def _count_truths(found: Preview, log: JoinedLog, batch: str, known: KnownQuestions, outside: Sequence[str]) -> None:
    rows = log.database.execute(_TRUTHS, [batch]).fetchall()
    for text, named, options, decision, question, applied_by, is_matched, times in rows:
        given, tally = jsontext.parse_text(text), found.tallies[named]
        # With no decision, a consult that is here is a drop-in one, which has no gate.
        is_drop_in = is_matched and decision is None
        gates = {} if is_drop_in else known.gates_in_force(decision, question)
        if options:
            vocabularies = known.vocabularies(options, decision, question, applied_by)
        else:
            vocabularies = [] if is_drop_in else known.possible(decision, question)
        if tally.count(given, times, vocabularies):
            tally.strays_on_overrides += times * (applied_by is not None)
            tally.strays_elsewhere += times * (bool(gates) and not is_matched)
        elif not any(each.offers(each.answer(given)) for each in vocabularies):
            for name, gate in gates.items():
                watched = Vocabulary((), spelling=gate.terms.spelling)
                if (label := watched.label(given)) is not None and not watched.is_placed(label):
                    found.unknown_to_gates[name] |= {each for each in outside if label_key(each) == label_key(label)}


def refuse_if_unsafe(path: Path, file: OutcomeFile, found: Preview, *, is_forced: bool) -> None:
    if found.question_fault:
        raise BadInput(
            f"{path}: {found.question_fault}. Give --question NAME, or a column `question` with each row's, which "
            "--map question=COLUMN can name. Nothing was stored"
        )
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
    for question, tally in () if is_forced else found.tallies.items():
        if fault := _off_by_one(tally) or _misaligned(tally) or _too_many_strays(tally):
            about = f", question {printable(question, 60)}" if question else ""
            raise BadInput(f"{path}{about}: {fault}. Nothing was stored")


def warnings(found: Preview) -> Iterator[str]:
    for question, tally in found.tallies.items():
        if tally.strays:
            about = f" of {printable(question, 60)}" if question else ""
            yield (
                f"These truths are none of the options{about}: {tally.named_strays}. Mend those that are mistyped and "
                "add the file again: a grader's later word stands."
            )
    for gate, labels in filter(all, found.unknown_to_gates.items()):
        flags = shlex.join(word for label in sorted(labels) for word in ("--outside-label", label))
        yield (
            f"The log does not remember --outside-label, and the gate of {gate} does not name "
            f"{', '.join(map(repr, sorted(labels)))}. The watcher counts an override with such a truth as harm, and "
            f"may withdraw the gate. Before its next pass, give `sidecar watch` {flags}, or list the labels under "
            '"outside_labels" in the gate file.'
        )


def _off_by_one(tally: Tally) -> str | None:
    if not (shift := tally.shift):
        return None
    first, last = tally.levels[0], tally.levels[-1]
    sign = f"{tally.named_strays} is no level" if tally.strays else "most agreements get the level next to theirs"
    return (
        f"the scale goes from {first} to {last}, but the truths seem to go from {first + shift} to {last + shift}: "
        f"{sign}. Renumber them, or rename each with --map-label={first + shift}={first} and so on; if they are right "
        "as they are, give --force"
    )


def _misaligned(tally: Tally) -> str | None:
    if not tally.looks_misaligned:
        return None
    return (
        f"it says that {tally.agreements[True]:,} of {tally.agreements.total():,} answers on which the "
        f"application and the oracle agreed are wrong, and {tally.wrong_overrides:,} overrides. Its rows may be "
        "shifted, its labels swapped or for another decision, or only complaints. If they are right as they are, "
        "give --force"
    )


def _too_many_strays(tally: Tally) -> str | None:
    if tally.strays and not tally.placed:
        fault = "no truth is an option"
    elif tally.strays.total() > max(tally.placed.total(), _SLIPS):
        fault = "most truths are no option"
    elif tally.strays_on_overrides > _SLIPS:
        fault = f"{tally.strays_on_overrides:,} overrides would get a truth that is no option"
    elif (at_risk := tally.strays_on_overrides + tally.strays_elsewhere) > _SLIPS:
        fault = f"up to {at_risk:,} overrides, some in other replicas' logs, would get a truth that is no option"
    else:
        return None
    return (
        f"{fault}: {tally.named_strays}. The options are {_listed([printable(o, 60) for o in tally.options])}. "
        "Such a truth counts against a gate. Check --map truth=COLUMN, or rename labels with --map-label FROM=TO; if "
        "one really is none of the options, give --outside-label LABEL"
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
