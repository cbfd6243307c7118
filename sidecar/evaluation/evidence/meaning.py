"""From answers and outcomes as they were written to what they mean.

Rows repeat a few combinations of these, so the rules of `core` are applied to each distinct one, and not restated.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from sidecar.core.effect import Effect, Truth, effect_of, truth_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import AS_WRITTEN, Spelling, Vocabulary, is_missing, label_key, squeezed, text_of
from sidecar.core.outcome import DEFAULT_RULES, Conflicts, OutcomeRules
from sidecar.core.question import same_answer
from sidecar.core.text import printable
from sidecar.evaluation.evidence.cases import NONE, Answers, Ints

#: A label is rare beside one that is used this many times as often.
_RARE = 10
_MOST_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the command line says about the rows."""

    spelling: Spelling = AS_WRITTEN
    conflicts: Conflicts | None = None
    #: The `--where` conditions on the grader.
    graders: tuple[str, ...] = ()
    #: From a gate or a plan, for whichever of those two the command line leaves unsaid.
    inherited: OutcomeRules = DEFAULT_RULES
    #: False where `refuse` must not stop the work, since a guard takes disputes at their worst.
    stops_at_disputes: bool = True
    #: For rows that have no own answer: one value, which may be None, an abstention.
    own_answer: tuple[str | None] | None = None
    #: A class, and the column that holds its probability.
    probability_of: tuple[str, str] | None = None
    #: Every own answer is taken to abstain.
    acts_alone: bool = False

    def acting_alone(self) -> Self:
        return replace(self, own_answer=(None,), acts_alone=True)

    @property
    def outcome_rules(self) -> OutcomeRules:
        return OutcomeRules(self.conflicts or self.inherited.conflicts, self.graders or self.inherited.where)


class RawRow(NamedTuple):
    own_answer: Any
    oracle_answer: Any
    #: None where they are not known.
    options: tuple[Any, ...] | None = None
    truth: Any = None
    correct: bool | None = None
    #: The answer that `correct` is about.
    emitted: Any = None
    #: A cell such as `NA` that was taken for an abstention.
    blank_own_answer: str | None = None


def report_disputes(names: Iterable[str], read_options: ReadOptions) -> list[str]:
    """Takes the consults whose graders disagree, which is never settled in silence. Gives a note, or refuses."""
    if not (disputed := sorted({printable(name, 60) for name in names})):
        return []
    more = f", and {len(disputed) - _MOST_NAMED:,} more" if len(disputed) > _MOST_NAMED else ""
    dispute = f"Outcomes disagree about {', '.join(disputed[:_MOST_NAMED])}{more}."
    match read_options.outcome_rules.conflicts:
        case "latest":
            return [f"{dispute} The latest stands. See --conflicts."]
        case "majority":
            return [f"{dispute} The majority stands, or the latest on a tie."]
        case "refuse" if read_options.stops_at_disputes:
            raise BadInput(f"{dispute} Mend them, or give --conflicts latest or majority")
    return [dispute]


def read_answers(distinct: Sequence[RawRow], which: Ints, read_options: ReadOptions) -> Answers:
    """`which` gives each row's place in `distinct`."""
    with_own = None
    if read_options.acts_alone:
        if any(each.own_answer is not None for each in distinct):
            with_own = read_answers(distinct, which, replace(read_options, acts_alone=False))
        distinct = [each._replace(own_answer=None, blank_own_answer=None) for each in distinct]
    answered = {(type(each.oracle_answer), each.oracle_answer): each.oracle_answer for each in distinct}
    answered.pop((type(None), None), None)
    seen = Vocabulary(answered.values(), are_all_known=False, spelling=read_options.spelling)
    offered: dict[str, Vocabulary] = {}
    labels, rows = _Labels(), []
    for written in distinct:
        vocabulary = seen
        if written.options:
            if (name := repr(written.options)) not in offered:
                offered[name] = Vocabulary(written.options, spelling=read_options.spelling)
            vocabulary = offered[name]
        rows.append(_mean(written, vocabulary, labels))

    counts = np.bincount(which, minlength=len(rows)).tolist()
    usage = _Usage(rows, counts, labels.values, read_options.spelling)
    renamed = set(map(label_key, read_options.spelling.renamed))
    doubts = [_doubt(written, row, usage, renamed) for written, row in zip(distinct, rows, strict=True)]
    unplaced: Counter[str] = Counter()
    for written, doubt, count in zip(distinct, doubts, counts, strict=True):
        if any(doubt):
            unplaced[squeezed(written.truth)] += count

    def column(values: Sequence[Any], dtype: Any) -> Any:
        return np.array(values, dtype=dtype)[which]

    return Answers(
        labels=labels.values,
        own=column([row.own for row in rows], np.int32),
        oracle=column([row.oracle for row in rows], np.int32),
        truth=column([row.truth for row in rows], np.int32),
        ruled_out=column([row.ruled_out for row in rows], np.int32),
        effect=column([NONE if row.effect is None else row.effect for row in rows], np.int8),
        is_override=column([not same_answer(each.own_answer, each.oracle_answer) for each in distinct], bool),
        may_mean_own=column([own for own, _ in doubts], bool),
        may_mean_oracle=column([oracle for _, oracle in doubts], bool),
        unplaced=[label for label, _ in sorted(unplaced.items(), key=lambda entry: (-entry[1], entry[0]))],
        own_meanings=sorted({(row.own, row.truth) for row in rows if row.own_is_foreign and usage.may_name(row)}),
        offered=tuple(dict.fromkeys(option for each in offered.values() for option in each.options)),
        notes=labels.notes(),
        had_own=with_own.own != NONE if with_own else None,
        effect_on_own=with_own.effect if with_own else None,
    )


class _Meant(NamedTuple):
    own: int
    oracle: int
    truth: int
    ruled_out: int
    effect: Effect | None
    #: A grader named the truth. `correct` only hands the application's own spelling back.
    is_named: bool
    #: These are none of the options or, where those are not known, of the oracle's answers.
    is_foreign: bool
    own_is_foreign: bool


def _mean(written: RawRow, vocabulary: Vocabulary, labels: "_Labels") -> _Meant:
    truth = truth_of(written.truth, written.correct, written.emitted, vocabulary)
    own, (answer, ruled_out, _) = vocabulary.answer(written.own_answer), truth or Truth()
    labels.note_spelling(written.own_answer, own)
    labels.note_spelling(written.truth, vocabulary.label(written.truth))
    is_named = answer is not None and truth != truth_of(None, written.correct, written.emitted, vocabulary)
    return _Meant(
        own=labels.code(own, vocabulary),
        oracle=labels.code(written.oracle_answer, vocabulary),
        truth=labels.code(answer, vocabulary),
        ruled_out=labels.code(ruled_out, vocabulary),
        effect=None if truth is None else effect_of(written.own_answer, written.oracle_answer, truth, vocabulary),
        is_named=is_named,
        is_foreign=is_named and not vocabulary.is_placed(answer),
        own_is_foreign=own is not None and not vocabulary.is_placed(own),
    )


class _Usage:
    """How often each label is answered and is true. Of two names for one class, each is rare where the other is not."""

    def __init__(self, rows: Sequence[_Meant], counts: Sequence[int], labels: list[Any], spelling: Spelling) -> None:
        is_outside = Vocabulary((), spelling=spelling).is_placed
        self._outside = {code for code, label in enumerate(labels) if is_outside(label)}
        self._own: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()
        self._true: Counter[int] = Counter()
        self._named: Counter[int] = Counter()
        for row, count in zip(rows, counts, strict=True):
            self._own[row.own] += count
            self._answered[row.own] += count
            self._answered[row.oracle] += count * (row.oracle != row.own)
            self._true[row.truth] += count
            self._named[row.truth] += count * row.is_named
        # Answers are counted on all rows, and truths only on some.
        self._rows_to_a_truth = sum(counts) / max(sum(counts) - self._true[NONE], 1)

    def is_rarely_answered(self, truth: int) -> bool:
        return self._is_rare_among(truth, self._answered)

    def may_name(self, row: _Meant) -> bool:
        """Its own answer is rarely true, and the application rarely says its truth."""
        is_rarely_true = _is_rare(self._named[row.own], self._own[row.own] / self._rows_to_a_truth)
        return is_rarely_true and row.truth not in (NONE, row.own) and self._is_rare_among(row.truth, self._own)

    def _is_rare_among(self, truth: int, answered: Counter[int]) -> bool:
        return truth not in self._outside and _is_rare(answered[truth], self._true[truth] * self._rows_to_a_truth)


def _is_rare(count: int, beside: float) -> bool:
    """A single stray row is rare however few the others are."""
    return count < beside and count <= max(1, beside / _RARE)


def _doubt(written: RawRow, row: _Meant, usage: _Usage, renamed: set[str]) -> tuple[bool, bool]:
    """Could its truth be another name for the own answer, and for the oracle's?"""
    if written.truth is None or (row.effect is None and label_key(written.truth) in renamed):
        return False, False
    if row.effect is None:
        # The same blank on both sides may be a label after all, as NA is for North America.
        spelled = written.blank_own_answer or written.own_answer
        return bool(squeezed(written.truth)) and spelled is not None and text_of(spelled) == written.truth, False
    if written.options:
        return row.is_foreign, row.is_foreign
    is_doubted = row.is_named and row.truth not in (row.own, row.oracle) and usage.is_rarely_answered(row.truth)
    return is_doubted, is_doubted


class _Labels:
    """Numbers the labels of one group."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._codes: dict[tuple[type | None, str], int] = {}
        self._respelled: dict[str, set[str]] = defaultdict(set)
        self._blanks: set[str] = set()

    def code(self, value: Any, vocabulary: Vocabulary) -> int:
        if value is None:
            return NONE
        name = (type(value), text_of(value)) if vocabulary.offers(value) else (None, label_key(value))
        if name not in self._codes:
            self._codes[name] = len(self.values)
            self.values.append(value)
        return self._codes[name]

    def note_spelling(self, written: Any, meant: Any) -> None:
        if meant is None:
            self._blanks |= {repr(written)} if written is not None and is_missing(written) and written else set()
        elif text_of(written) != text_of(meant):
            self._respelled[repr(meant)].add(repr(text_of(written)))

    def notes(self) -> list[str]:
        notes = []
        if sets := [" = ".join(map(printable, [meant, *sorted(s)])) for meant, s in sorted(self._respelled.items())]:
            more = f", and {len(sets) - 3} more" if len(sets) > 3 else ""
            notes.append(f"Labels that differ only in spelling were counted as one: {'; '.join(sets[:3])}{more}.")
        if self._blanks:
            notes.append(f"Read as no value: {', '.join(sorted(self._blanks))}.")
        return notes
