"""What backfill and audit ask about: a decision's recorded inputs, from logs and from users' files."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sidecar.config.settings import DecisionSettings, QuestionSettings
from sidecar.core import jsontext
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.core.outcome import Conflicts, Outcome
from sidecar.core.privacy import MASKED_VARIABLES
from sidecar.core.reasons import FAILURES
from sidecar.core.records import ConsultRecord, latest_credible_time
from sidecar.core.tags import read_tags
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.from_files import without_duplicates
from sidecar.evaluation.evidence.log_join import joined_log
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.sources import Query, is_log, open_source
from sidecar.evaluation.grading.selection_bias import labels_follow_the_oracle
from sidecar.evaluation.tables.columns import Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.runtime.precondition import passes_precondition
from sidecar.runtime.request import ConsultRequest
from sidecar.server.rejection import Rejected
from sidecar.store import segments
from sidecar.store.reading import logged_consults
from sidecar.workflows.resending import narrowed, read_again

_ROLES = ("id", "key", "input", "own_version", "tags", "grader")
#: Each role that belongs to one question, and what its columns start with under `questions`.
_ROLES_BY_QUESTION = {"own_answer": "own_answers", "criteria": "criteria", "truth": "truth"}

# An outcome may name one oracle of a cascade, and this oracle's comes last, so that it stands.
_OUTCOMES = """
SELECT j.id, j.question, j.grader, j.truth, j.correct, j.emitted, epoch_us(coalesce(o.judged, o.ts)) / 1e6
FROM joined j JOIN chosen m ON m.row = j.row JOIN outcomes o ON o.row = m.outcome
WHERE j.decision = ? ORDER BY j.oracle = ?
"""


@dataclass(frozen=True, kw_only=True)
class Input:
    #: Names the source row, and stays the same from run to run.
    id: str
    #: A decide request's body.
    body: bytes
    #: By question, as they were given, to be carried over to the new consult. A grader is empty if the row names none.
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    #: Questions whose own answers and outcomes were left behind, and which it is no evidence about.
    skipped: frozenset[str] = frozenset()

    def request(self, decision: DecisionSettings) -> ConsultRequest:
        try:
            return msgspec.structs.replace(read_again(decision, self.body), backfill_of=self.id)
        except Rejected as rejected:
            raise BadInput(f"row {self.id} is not a request for decision {decision.name}: {rejected}") from None


def read_inputs(
    sources: Sequence[str],
    decision: DecisionSettings,
    question: QuestionSettings | None,
    oracle: str,
    shape: Shape,
    conflicts: Conflicts = "latest",
    *,
    is_for_grading: bool = False,
) -> tuple[list[Input], list[str]]:
    """The inputs that this question can be asked about, or with None all of the decision's; and notes on the rest."""
    recorded: list[Input] = []
    left_out: Counter[str] = Counter()
    asked = narrowed(decision, [question.id]) if question else decision
    summary, logs = ReadSummary(), [source for source in sources if is_log(source)]
    if logs:
        with segments.gathered(logs) as paths:
            if paths:
                outcomes = _outcomes(paths, decision, oracle, conflicts, summary)
                if is_for_grading and outcomes:
                    _drop_what_does_not_carry(outcomes, logs, asked, conflicts, left_out)
                recorded += _from_log(paths, asked, question, outcomes, left_out)
    for path in (Path(source) for source in sources if source not in logs):
        recorded += _File(path, shape, decision, question, summary).inputs(left_out)
    recorded = _admitted(recorded, decision, left_out)
    left_out.update(
        {"duplicate rows were left out": summary.counts["duplicate"], "torn lines were skipped": summary.counts["torn"]}
    )
    notes = _notes(left_out) + summary.notes
    if not recorded:
        subject = question or f"decision {decision.name}"
        raise BadInput(" ".join([f"there is no usable input for {subject} in {', '.join(sources)}.", *notes]))
    return recorded, notes


def logged_inputs(paths: Sequence[Path], decision: DecisionSettings) -> tuple[list[Input], list[str]]:
    """Without their outcomes, and perhaps none; and notes on the rest."""
    left_out: Counter[str] = Counter()
    return _admitted(list(_from_log(paths, decision, None, {}, left_out)), decision, left_out), _notes(left_out)


def outcomes_to_carry(
    paths: Sequence[Path],
    question: QuestionSettings,
    options: ReadOptions,
    backfilled: Collection[str],
    skipped: Collection[str],
) -> list[Outcome]:
    """For each of these backfilled consults, the latest word on any copy of its source, unless it has that."""
    with joined_log(paths, options) as log:
        found = log.database.execute(_OUTCOMES, [question.decision, ""]).fetchall()
        sources = dict(log.database.execute("SELECT id, backfill_of FROM consults WHERE backfill_of > ''").fetchall())
    standing = {id: _outcome(*rest) for id, asked, *rest in found if asked == question.id}
    in_order = sorted(standing.items(), key=lambda each: (each[1].truth is not None, each[1].judged))
    latest = {sources.get(id, id): outcome for id, outcome in in_order}
    return [
        msgspec.structs.replace(outcome, consult_id=id, question=question.name)
        for id in sorted(backfilled)
        if sources[id] not in skipped
        and (outcome := latest.get(sources[id]))
        and not ((its := standing.get(id)) and (its.truth, its.correct) == (outcome.truth, outcome.correct))
    ]


def _admitted(recorded: Sequence[Input], decision: DecisionSettings, left_out: Counter[str]) -> list[Input]:
    admitted = [each for each in recorded if passes_precondition(decision, each.body)]
    left_out["rows were left out, since they fail the precondition"] = len(recorded) - len(admitted)
    return list({each.id: each for each in admitted}.values())


def _notes(left_out: Counter[str]) -> list[str]:
    return [f"{count:,} {what}." for what, count in left_out.items() if count]


def _outcomes(
    paths: Sequence[Path], decision: DecisionSettings, oracle: str, conflicts: Conflicts, summary: ReadSummary
) -> dict[tuple[str, str], Outcome]:
    """By consult id and question."""
    with joined_log(paths, ReadOptions(conflicts=conflicts)) as log:
        summary.notes += log.notes
        found = log.database.execute(_OUTCOMES, [decision.name, oracle]).fetchall()
    return {(id, question): _outcome(*rest) for id, question, *rest in found}


def _drop_what_does_not_carry(
    outcomes: dict[tuple[str, str], Outcome],
    logs: Sequence[str],
    decision: DecisionSettings,
    conflicts: Conflicts,
    left_out: Counter[str],
) -> None:
    """A new log has no plan, no withdrawal and no times, so `grade` would take these for a random sample of today."""
    with open_source(logs, Query(read_options=ReadOptions(conflicts=conflicts), with_withdrawn=True)) as source:
        for group in source.groups:
            if group.id.decision != decision.name or (question := group.id.question or "") not in decision.questions:
                continue
            rows, cause = np.flatnonzero(group.labelled), "the old model's answers decided which consults got one"
            if not labels_follow_the_oracle(group):
                rows, cause = np.setdiff1d(rows, group.rows_on_probation), "they are from before a gate was withdrawn"
            dropped = sum(outcomes.pop((each.id, question), None) is not None for each in group.examples(rows.tolist()))
            left_out[f"outcomes were not carried over, since {cause}; use `sidecar migrate`"] += dropped


def _outcome(grader: str, truth: str | None, correct: bool | None, emitted: str | None, at: float) -> Outcome:
    raw_truth, about = (text.encode() if text else None for text in (truth, emitted))
    return Outcome(grader=grader, truth=raw_truth, correct=correct, about=about, judged=at)


@dataclass
class _Logged:
    """One source row. A resumed backfill has its questions in several consults, and the first of each counts."""

    fields: dict[str, Any]
    own_answers: dict[str, msgspec.Raw] = field(default_factory=dict)
    criteria: dict[str, bytes] = field(default_factory=dict)
    variables: dict[str, bytes] = field(default_factory=dict)
    hides_variables: bool = False
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    #: For each own answer to a score, the number of the lowest level, if the log shows it.
    first_levels: dict[str, object] = field(default_factory=dict)

    def add(self, consult: ConsultRecord, outcomes: Mapping[tuple[str, str], Outcome]) -> None:
        scores = [each for leg in consult.legs for each in leg.questions if each.type == "score" and each.options]
        first_levels = {each.id or consult.decision: each.options[0] for each in scores}
        by_question = consult.emitted.answers if consult.emitted else None
        for id, own in consult.own_answers.items():
            has_failed = (by_question[id].reason if by_question else consult.reason) in FAILURES
            if id not in self.own_answers and not (consult.backfill_of and has_failed):
                self.own_answers[id] = own
                self.first_levels |= {id: first_levels[id]} if id in first_levels else {}
                self.outcomes |= {id: outcomes[consult.id, id]} if (consult.id, id) in outcomes else {}
        if (criteria := bytes(consult.criteria)) != b"null":
            given = jsontext.members(criteria) if by_question else {consult.decision or "": criteria}
            self.criteria = {**given, **self.criteria}
        if MASKED_VARIABLES in consult.masked:
            self.hides_variables = True
        elif consult.variables is not msgspec.UNSET:
            self.variables = {**jsontext.members(bytes(consult.variables)), **self.variables}


def _from_log(
    paths: Sequence[Path],
    asked: DecisionSettings,
    only: QuestionSettings | None,
    outcomes: Mapping[tuple[str, str], Outcome],
    left_out: Counter[str],
) -> Iterator[Input]:
    rows: dict[str, _Logged] = {}
    for consult in logged_consults(paths, asked.name):
        id = consult.backfill_of or consult.id
        if consult.hides_input:
            cause = "was erased or has aged out" if consult.was else "is masked or was not stored"
            left_out[f"consults were left out, since their input {cause}"] += id not in rows
            continue
        fields = {name: getattr(consult, name) for name in ("input", "key", "own_version", "tags")}
        rows.setdefault(id, _Logged(fields)).add(consult, outcomes)
    levels = {id: each.wording.first_level for id, each in asked.questions.items() if each.wording.type == "score"}
    renumbered = [id for id, now in levels.items() if any(r.first_levels.get(id, now) != now for r in rows.values())]
    for id, row in rows.items():
        if not row.own_answers:
            continue
        if missing := [name for name in asked.variables if name not in row.variables]:
            cause = "a mask hid their variables" if row.hides_variables else f"they have no variable {missing[0]}"
            left_out[f"consults were left out, since {cause}"] += 1
            continue
        # Its own answer and truth may be in either numbering, and so may those of a consult that logged no options.
        skipped = frozenset(q for q in renumbered if q in row.own_answers and row.first_levels.get(q) != levels[q])
        for question in sorted(skipped):
            cause = f"they were not logged with first_level = {levels[question]}, so their answers are ambiguous"
            left_out[f"consults were left out for {asked.questions[question]}, since {cause}"] += 1
            del row.own_answers[question]
            row.outcomes.pop(question, None)
        if skipped.issuperset([only.id] if only else asked.questions):
            continue
        for question in asked.questions:
            left_out[f"consults have no own answer to question {question}, and abstain"] += (
                question not in row.own_answers and question not in skipped
            )
        criteria = {question: msgspec.Raw(each) for question, each in row.criteria.items()}
        fields = {name: value for name, value in row.fields.items() if value is not msgspec.UNSET}
        fields |= _request_fields(asked, row.own_answers, criteria)
        fields |= {"variables": msgspec.Raw(jsontext.join(row.variables))} if row.variables else {}
        yield Input(id=id, body=msgspec.json.encode(fields), outcomes=row.outcomes, skipped=skipped)


def _request_fields(
    decision: DecisionSettings, own_answers: Mapping[str, Any], criteria: Mapping[str, Any]
) -> dict[str, Any]:
    """As a request has them."""
    if decision.names_questions:
        return {"own_answers": own_answers, "criteria": criteria or None}
    by_request = decision.question().criteria_by_request
    return {
        "own_answer": own_answers.get(decision.name),
        "criteria": criteria.get(decision.name) if by_request else None,
    }


class _File:
    """A user's file. Every question's columns are read, so that a row has one id whichever of them is asked."""

    def __init__(
        self,
        path: Path,
        shape: Shape,
        decision: DecisionSettings,
        question: QuestionSettings | None,
        summary: ReadSummary,
    ) -> None:
        self._decision, self._summary = decision, summary
        self._asked = narrowed(decision, [question.id]) if question else decision
        #: The question that the plain columns, such as `truth`, are about.
        self._plain = question or (decision.question() if len(decision.questions) == 1 else None)
        roles = [*_ROLES, *(_ROLES_BY_QUESTION if self._plain else ())]
        roles += [f"variables.{name}" for name in decision.variables]
        required = ["input", *(f"variables.{name}" for name in self._asked.variables)]
        if decision.names_questions:
            roles += [f"{start}.{id}" for start in _ROLES_BY_QUESTION.values() for id in decision.questions]
        else:
            required.append("own_answer")
        self._rows = (sheet := Sheet(path, shape, roles, summary)).read(roles, required=required)
        for role in ("own_answer", "truth"):
            if not self._plain and sheet.has(role) and not any(self._role(role, id) for id in decision.questions):
                raise BadInput(
                    f"{path}: the column {role} does not say which question it is about; name that with --question, "
                    f"or give each question a column {_ROLES_BY_QUESTION[role]}.NAME"
                )
        for id in self._asked.questions:
            if self._role("own_answer", id) is None:
                summary.notes.append(f"{path} has no column own_answers.{id}, so its rows abstain on that question.")

    def inputs(self, left_out: Counter[str]) -> Iterator[Input]:
        rows, decision, repeats = self._rows, self._decision, Counter[str]()
        inputs, names = cells.inputs(rows), {role: cells.names(rows, role) for role in ("key", "own_version", "grader")}
        all_tags, judged = rows.column("tags"), self._label_times()
        values = {name: rows.column(f"variables.{name}") for name in decision.variables}
        vocabularies = {id: Vocabulary(question.wording.options) for id, question in decision.questions.items()}
        for row in without_duplicates([rows], self._summary):
            if (input := inputs[row]) is None:
                left_out["rows were left out, since they have no input"] += 1
                continue
            variables = {name: cell for name, column in values.items() if (cell := column[row]) not in (None, "")}
            if missing := [name for name in self._asked.variables if name not in variables]:
                left_out[f"rows were left out, since they have no variable {missing[0]}"] += 1
                continue
            own, criteria, outcomes = {}, {}, {}
            for id, question in decision.questions.items():
                vocabulary, cell = vocabularies[id], self._cell("criteria", id, row)
                if question.criteria_by_request and (cell or id in self._asked.questions):
                    try:
                        criteria[id] = cells.json_in(cell)
                        vocabulary = Vocabulary(question.wording.with_criteria(criteria[id]).options)
                    except ValueError as error:
                        raise rows.fault(row, f"criteria{f'.{id}' * decision.names_questions}: {error}") from None
                # A cell's TRUE or 2.0 becomes the option that it spells.
                own[id], truth = (vocabulary.label(self._cell(role, id, row)) for role in ("own_answer", "truth"))
                if truth is not None:
                    grader = names["grader"][row] or ""
                    outcomes[id] = Outcome(grader=grader, truth=msgspec.json.encode(truth), judged=judged[row])
            fields = {"input": msgspec.Raw(input), **_request_fields(decision, own, criteria)}
            fields |= {name: names[name][row] for name in ("key", "own_version")}
            body = msgspec.json.encode(fields | ({"variables": variables} if variables else {}))
            repeats[content := jsontext.digest(body)[7:31]] += 1
            # After the id, so that a backfill that was begun without tags resumes.
            try:
                if tags := read_tags(msgspec.json.encode(cells.json_in(all_tags[row]))):
                    body = jsontext.join(jsontext.members(body) | {"tags": tags})
            except ValueError:
                left_out["rows go without their tags, which are not a small JSON object of scalars"] += 1
            yield Input(id=f"{content}-{repeats[content]}", body=body, outcomes=outcomes)

    def _role(self, role: str, question: str) -> str | None:
        """The one under which the file has this question's cells."""
        names = [f"{_ROLES_BY_QUESTION[role]}.{question}", *[role] * bool(self._plain and self._plain.id == question)]
        return next((name for name in names if name in self._rows.cells), None)

    def _cell(self, role: str, question: str, row: int) -> Any:
        return self._rows.cells[name][row] if (name := self._role(role, question)) else None

    def _label_times(self) -> list[float | None]:
        """None where a row has none, or one that is still to come and would keep any correction from standing."""
        times, latest = self._rows.label_times(), latest_credible_time(time.time())
        judged: list[float | None] = [None] * len(self._rows)
        try:
            for row in range(len(self._rows)):
                if times and (column := times.column_of(row)) and not column.is_guess:
                    judged[row] = at if (at := times.at(row) / 1e6) <= latest else None
        except BadInput as error:
            self._summary.notes.append(f"The outcomes are dated now, because of {error}.")
        return judged
