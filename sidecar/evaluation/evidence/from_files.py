"""Rows from users' own files and from exports of a log, group by group."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary, label_key, text_of
from sidecar.core.measurement import MeasurementKey
from sidecar.core.outcome import Candidate, rests_on_a_tie, standing_outcome, timed_candidate
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.cases import NONE, Example, Failures, Ints, JoinKeys, Period, is_repeated
from sidecar.evaluation.evidence.extras import (
    ID,
    INPUT,
    INPUT_START,
    NOTHING,
    SEGMENT,
    TAGS,
    Calls,
    Spending,
    Values,
    Wanted,
    values,
)
from sidecar.evaluation.evidence.file_rows import SPENDING, FileRows, read_file
from sidecar.evaluation.evidence.loading import LoadedRows, partition
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions, report_disputes
from sidecar.evaluation.tables.columns import Rows, Shape
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.times import LabelTimes

_ANSWER_ROLES = (
    "own_answer",
    "oracle_answer",
    "truth",
    "options",
    "own_answer_json",
    "oracle_answer_json",
    "emitted_json",
)


def read_files(
    paths: Sequence[Path],
    shape: Shape,
    scalar: str | None,
    read_options: ReadOptions,
    summary: ReadSummary,
    *,
    needs_score: bool,
    period: Period = (None, None),
    wanted: Wanted = NOTHING,
) -> tuple[list[LoadedRows], str]:
    """The groups, and the scalar to grade."""
    files = []
    for path in paths:
        file, scalar = read_file(path, shape, scalar, wanted, read_options, summary, needs_score=needs_score)
        files.append(file)
    assert scalar
    # A comparison has no use for times but to order repeats, which is no reason to refuse a file.
    times = np.concatenate([row_times(file.rows, period, are_needed=needs_score) for file in files])
    table = _Concatenated(files, times, read_options, summary)
    kept = within_period(period, without_duplicates([file.rows for file in files], summary), times, summary)
    answered = [row for row in kept if table.answered[row]]
    failed = [row for row in kept if not table.answered[row]]
    summary.counts["failed"] += len(failed)

    ids, codes = table.group_ids()
    keys, has_own_answer = [ids[codes[row]] for row in answered], _picked(table.has_own_answer, answered)
    groups, requested = [], table.names("requested_model")
    for (id, has_own), places in partition(keys, has_own_answer, read_options).items():
        rows = _picked(answered, places)
        groups.append(group := table.load(id, has_own, np.array(rows), wanted))
        its = [row for row in failed if group.id.was_asked(ids[codes[row]], requested[row], group.oracle_names)]
        group.spending = Spending.of(table.calls(rows), table.calls(its))
        group.failures = table.failures(its)
    return groups, scalar


def vocabulary_of(answers: Sequence[Any], read_options: ReadOptions) -> Vocabulary:
    """A file cannot list the options, so the oracle's first spelling of each answer stands for the others."""
    rename = Vocabulary((), spelling=read_options.spelling).answer
    spellings = {label_key(rename(each)): rename(each) for each in reversed(answers)}
    return Vocabulary(spellings.values(), are_all_known=False, spelling=read_options.spelling)


def row_times(rows: Rows, period: Period, *, are_needed: bool) -> Ints:
    try:
        times = cells.times(rows)
    except BadInput:
        if are_needed:
            raise
        return np.full(len(rows), NONE)
    if any(period) and "ts" not in rows.cells:
        raise BadInput(f"{rows.path}: --since and --until need a column 'ts'; name it with --map ts=COLUMN")
    # Leaving these out in silence could leave out just the rows that have no outcome.
    if any(period) and len(undated := np.flatnonzero(times == NONE)):
        advice = "Give it one, or leave such rows out with --where ts!="
        raise rows.fault(int(undated[0]), f"there is no ts, which --since and --until need. {advice}")
    return times


def within_period(period: Period, rows: list[int], times: Ints, summary: ReadSummary) -> list[int]:
    if not any(period):
        return rows
    since, until = (at and round(at.timestamp() * 1e6) for at in period)
    inside = [row for row in rows if (since is None or times[row] >= since) and (until is None or times[row] < until)]
    if not inside:
        raise BadInput("--since and --until leave no row of the files")
    summary.counts["filtered"] += len(rows) - len(inside)
    return inside


def without_duplicates(files: Sequence[Rows], summary: ReadSummary) -> list[int]:
    """Places in the files' rows, end to end. A row that stands twice under one id counts once."""
    written = _joined(rows.column("id") for rows in files)
    given = [text_of(cell).strip() for cell in written if cell is not None]
    if len(set(given)) == len(given):
        return list(range(len(written)))
    ids = list(map(cells.name_in, written))
    contents = chain.from_iterable(zip(*rows.cells.values(), strict=True) for rows in files)
    first: dict[str | int, int] = {}
    for row, (id, content) in enumerate(zip(ids, contents, strict=True)):
        first.setdefault(repr(content) if id else row, row)
    summary.counts["duplicate"] += len(ids) - len(first)
    return list(first.values())


class _Concatenated:
    """The files' rows, end to end."""

    def __init__(self, files: Sequence[FileRows], times: Ints, read_options: ReadOptions, summary: ReadSummary) -> None:
        self._files, self._times, self._options, self._summary = files, times, read_options, summary
        self.answered = _joined(file.answered for file in files)
        self.has_own_answer = _joined(
            [
                given is not False and "own_answer" in file.rows.cells
                for given in cells.switches(file.rows, "has_own_answer")
            ]
            for file in files
        )
        self._cells = {
            role: _joined(file.rows.column(role) for file in files) for role in (*_ANSWER_ROLES, "id", "input")
        }
        self._correct, self._assumed = (
            _joined(cells.switches(file.rows, role) for file in files) for role in ("correct", "model_assumed")
        )
        self._numbers = _joined(file.rows.numbers for file in files)
        self._keys, self._inputs, self._unidentified = map(
            np.concatenate, zip(*(f.cases() for f in files), strict=True)
        )
        self._scores = {
            name: np.concatenate([file.scores.get(name, np.full(len(file.rows), np.nan)) for file in files])
            for name in dict.fromkeys(name for file in files for name in file.scores)
        }
        self._extras = {
            name: _joined(file.extra(name) for file in files) for name in {n for file in files for n in file.extras}
        }
        self._names: dict[str, list[str | None]] = {}

    def names(self, role: str) -> list[str | None]:
        if role not in self._names:
            self._names[role] = _joined(cells.names(file.rows, role) for file in self._files)
        return self._names[role]

    def group_ids(self) -> tuple[list[MeasurementKey], list[int]]:
        """The distinct ones, and each row's place among them."""
        places: dict[tuple[str | None, ...], int] = {}
        codes = [
            places.setdefault(id, len(places)) for id in zip(*map(self.names, MeasurementKey._fields), strict=True)
        ]
        return list(map(MeasurementKey._make, places)), codes

    def calls(self, rows: list[int]) -> Iterator[Calls]:
        if self._extras.keys().isdisjoint(SPENDING):
            return
        counts = (cells.read_each(self._extra(role, rows), cells.count_in) for role in SPENDING)
        for (attempts, sent, received), n in Counter(zip(*counts, strict=True)).items():
            yield Calls(n, n * (attempts or 0), n * (sent is not None), n * ((sent or 0) + (received or 0)))

    def failures(self, rows: list[int]) -> Failures:
        return Failures(self._keys[rows], self._inputs[rows], self._times[rows])

    def _extra(self, name: str, rows: list[int]) -> list[Any]:
        return _picked(self._extras[name], rows) if name in self._extras else [None] * len(rows)

    def _wanted(self, rows: list[int], wanted: Wanted) -> dict[str, Values]:
        columns = {SEGMENT: self._extra(SEGMENT, rows)} if wanted.column else {}
        if wanted.listing:
            examples = list(map(self._example, rows))
            columns[ID], columns[INPUT] = [each.id for each in examples], [each.input for each in examples]
            columns[TAGS] = cells.read_each(self._extra(TAGS, rows), cells.tags_in)
        return {name: values(column) for name, column in columns.items()}

    def load(self, id: MeasurementKey, has_own_answers: bool, places: Ints, wanted: Wanted) -> LoadedRows:
        if (dated := self._times[places] != NONE).any():
            # As a log's rows are. Those with no time come first, in the order of the file.
            places = places[np.lexsort((self._inputs[places] * dated, self._keys[places] * dated, self._times[places]))]
        if corrected := self._settle_disputes(places.tolist()):
            places = np.delete(places, corrected)
            self._summary.counts["duplicate"] += len(corrected)
        rows: list[int] = places.tolist()

        def named(role: str) -> list[str | None]:
            return _picked(self.names(role), rows)

        reasons = named("reason")
        applied = [reason == "applied" for reason in reasons]
        distinct, which = self._raw_rows(rows, applied)
        graders = {name: code for code, name in enumerate(dict.fromkeys(named("grader")))}
        is_backfill = np.array([name is not None for name in named("backfill_of")])
        oracle_names = frozenset(filter(None, named("requested_model")))
        return LoadedRows(
            id=id,
            distinct=distinct,
            which=which,
            has_own_answers=has_own_answers,
            applied=np.array(applied),
            scores={name: scores[places] for name, scores in self._scores.items()},
            join_keys=lambda: self._join_keys(id, places, oracle_names),
            keys=self._keys[places],
            inputs=self._inputs[places],
            unidentified=int(self._unidentified[places].sum()),
            times=self._times[places],
            is_backfill=is_backfill,
            grader=np.array(list(map(graders.__getitem__, named("grader")))),
            graders=list(graders),
            examples=lambda positions: [self._example(rows[position]) for position in positions],
            oracle_names=oracle_names,
            host=max(filter(None, named("host")), default=None),
            assumed_models=sum(self._assumed[row] is True for row in rows),
            extras=self._wanted(rows, wanted),
        )

    def _join_keys(self, id: MeasurementKey, places: Ints, oracle_names: frozenset[str]) -> JoinKeys:
        (ids, codes), requested = self.group_ids(), self.names("requested_model")
        unanswered = (row for row, is_answered in enumerate(self.answered) if not is_answered)
        failed = [row for row in unanswered if id.was_asked(ids[codes[row]], requested[row], oracle_names)]
        names = {
            "key": np.where(self._unidentified, np.uint64(0), self._keys),
            "input": self._inputs,
            "id": np.concatenate([file.ids() for file in self._files]),
            "place": np.arange(1, len(self.answered) + 1, dtype=np.uint64),
        }
        of_answered, of_failed = ({kind: each[rows] for kind, each in names.items()} for rows in (places, failed))
        return JoinKeys(of_answered, of_failed, len(self.answered))

    def _raw_rows(self, rows: list[int], applied: list[bool]) -> tuple[list[RawRow], Ints]:
        columns = [_picked(self._cells[role], rows) for role in _ANSWER_ROLES]
        columns += [[self._correct[row] for row in rows], applied, [self.has_own_answer[row] for row in rows]]
        places: dict[Hashable, int] = {}
        identities = (cells.identities(column) for column in columns[:-3] if column.count(None) < len(column))
        which = np.array([places.setdefault(key, len(places)) for key in zip(*identities, *columns[-3:], strict=True)])
        distinct = [[column[row] for column in columns] for row in np.unique(which, return_index=True)[1].tolist()]

        seen = vocabulary_of([oracle for _, oracle, *_ in distinct], self._options)
        try:
            return [self._read(seen, *each) for each in distinct], which
        except (ValueError, TypeError) as error:
            raise BadInput(
                f"{self._files[0].rows.path}: options or a _json column is not as exported: {error}"
            ) from None

    def _read(self, seen: Vocabulary, *row: Any) -> RawRow:
        own_cell, oracle, truth, listed, own_json, oracle_json, emitted_json, correct, applied, has_own_answer = row
        options = tuple(cells.json_in(listed) or ()) or None
        vocabulary = Vocabulary(options, spelling=self._options.spelling) if options else seen
        if not has_own_answer:
            own_cell = own_json = None
            own = vocabulary.answer(self._options.own_answer[0]) if self._options.own_answer else None
        elif oracle_json is None:
            own = vocabulary.label(own_cell)
        else:
            own = cells.json_in(own_json)
        oracle = vocabulary.answer(oracle) if oracle_json is None else cells.json_in(oracle_json)
        # With no other answer in the file, `correct` can only be about the oracle's.
        applied = applied or (self._options.acts_alone and not has_own_answer)
        emitted = (oracle if applied else own) if oracle_json is None else cells.json_in(emitted_json)
        blank = own_cell if own is None and isinstance(own_cell, str) else None
        return RawRow(own, oracle, options, truth, correct, emitted, blank)

    def _settle_disputes(self, rows: list[int]) -> list[int]:
        """Rows about one case, with the same answers and scores and each from another grader, are one consult.

        So are a label and its corrections, which have other times. With neither graders nor times, the rows may as well
        be repeats, each with its own truth, until --conflicts says otherwise.

        Gives each the truth that stands, and returns the places of the labels that were corrected.
        """
        own, oracle, truths = (_picked(self._cells[role], rows) for role in _ANSWER_ROLES[:3])
        keys, inputs, graders = self._keys[rows], self._inputs[rows], self.names("grader")
        consults, rules, spelled = defaultdict(list), self._options.outcome_rules, cache(label_key)
        for place in np.flatnonzero(is_repeated(keys ^ inputs)).tolist():
            if cells.name_in(truths[place]) and not self.names("fingerprint")[row := rows[place]]:
                answers = spelled(text_of(own[place])), spelled(text_of(oracle[place]))
                scores = (repr(each[row]) for each in self._scores.values())
                consults[keys[place], inputs[place], *answers, *scores].append(place)

        def are_votes(places: list[int]) -> bool:
            named = {graders[rows[place]] for place in places}
            return rules.conflicts != "latest" if named == {None} else len(named) == len(places)

        if not consults:
            return []
        answers_seen = {text_of(answer): answer for answer in oracle}.values()
        vocabulary = Vocabulary(answers_seen, are_all_known=False, spelling=self._options.spelling)
        shared: list[tuple[dict[int, Candidate], bool]] = []
        for places in consults.values():
            is_varied = len({spelled(text_of(truths[place])) for place in places}) > 1
            may_correct = is_varied and not self._are_separate(_picked(rows, places))
            times: list[tuple[int, ...]] = (
                self._label_times(_picked(rows, places)) if may_correct else [()] * len(places)
            )
            by_time = sorted(zip(times, places, strict=True))
            by_place = {p: timed_candidate(graders[rows[p]], truths[p], None, at) for at, p in by_time}
            is_shared = (is_timed := len(set(times)) > 1) or (len(places) > 1 and are_votes(places))
            if may_correct and rests_on_a_tie(list(by_place.values()), sorted(times), rules, vocabulary):
                self._refuse_tie([rows[p] for at, p in by_time if times.count(at) > 1], decides=is_shared)
            if is_shared:
                shared.append((by_place, is_timed))
        corrected: list[int] = []
        disputed: list[str] = []
        for by_place, is_timed in shared:
            places, candidates = list(by_place), list(by_place.values())
            if standing := standing_outcome(candidates, rules, vocabulary):
                disputed += [self._name(rows[places[0]])] * bool(standing.disputed)
                truth = candidates[standing.place].truth
                for place in places:
                    self._cells["truth"][rows[place]] = truth
                    corrected += [place] * (is_timed and label_key(truths[place]) != label_key(truth))
        self._summary.notes += report_disputes(disputed, self._options)
        if corrected:
            self._summary.notes.append(
                f"{len(corrected):,} rows were left out, since another row corrects their truth."
            )
        return corrected

    def _label_times(self, rows: list[int]) -> list[tuple[int, ...]]:
        """Empty where there is none."""
        found = [times.order(row) if times else () for times, row in map(self._times_beside, rows)]
        return [each if any(each) else () for each in found]

    def _are_separate(self, rows: list[int]) -> bool:
        """Rows that share only an input, and have ids of their own, are separate consults."""
        ids = {cells.name_in(self._cells["id"][row]) for row in rows}
        return not self._keys[rows[0]] and len(ids - {None}) == len(rows)

    def _refuse_tie(self, rows: list[int], *, decides: bool) -> None:
        """Unless their order `decides`, rows at one time may be repeats, if no other column hints at a correction."""
        beside = list(map(self._times_beside, rows))
        if times := beside[0][0]:
            own = [row for each, row in beside if each is times]
            if len(own) > 1 and (times.unused_for(own) or (decides and times.holds_any)):
                raise times.tie(own, self._name(rows[0]))

    def _times_beside(self, row: int) -> tuple[LabelTimes | None, int]:
        """Those of its file, and its place there."""
        for file in self._files:
            if row < len(file.rows):
                return file.rows.label_times(), row
            row -= len(file.rows)
        raise IndexError(row)

    def _name(self, row: int) -> str:
        return self.names("key")[row] or self._example(row).id

    def _example(self, row: int) -> Example:
        input = self._cells["input"][row]
        id = cells.name_in(self._cells["id"][row]) or f"line {self._numbers[row]}"
        return Example(id, "" if input is None else text_of(input)[:INPUT_START])


def _picked(column: list[Any], rows: list[int]) -> list[Any]:
    return [column[row] for row in rows]


def _joined(columns: Iterable[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(columns))
