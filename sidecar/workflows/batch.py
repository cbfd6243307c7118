"""What backfill and audit share: a decision's recorded inputs, and working through them without flooding the oracle."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from sidecar.config.settings import DecisionSettings
from sidecar.core import jsontext
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.core.outcome import Conflicts, Outcome
from sidecar.core.question import Question
from sidecar.core.reasons import FAILURES
from sidecar.core.tags import read_tags
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.from_files import without_duplicates
from sidecar.evaluation.evidence.log_join import joined_log
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.sources import is_log
from sidecar.evaluation.tables.columns import Rows, Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.runtime.precondition import passes_precondition
from sidecar.runtime.request import Arrival, ConsultRequest
from sidecar.server.decide import read_decide
from sidecar.server.rejection import Rejected
from sidecar.store import segments
from sidecar.store.reading import logged_consults

_ROLES = ("id", "key", "input", "own_answer", "own_version", "criteria", "tags", "truth", "grader")


@dataclass(frozen=True, kw_only=True)
class Input:
    #: Names the source row, and stays the same from run to run.
    id: str
    #: A decide request's body.
    body: bytes
    #: As it was given, to be carried over to the new consult. Its grader is empty if the row names none.
    outcome: Outcome | None = None

    def request(self, decision: DecisionSettings) -> ConsultRequest:
        try:
            return msgspec.structs.replace(read_decide(decision, self.body, Arrival()), backfill_of=self.id)
        except Rejected as rejected:
            raise BadInput(f"row {self.id} is not a request for decision {decision.name}: {rejected}") from None


def read_inputs(
    sources: Sequence[str], decision: DecisionSettings, oracle: str, shape: Shape, conflicts: Conflicts = "latest"
) -> tuple[list[Input], list[str]]:
    """The inputs, and notes on what was left out."""
    recorded: list[Input] = []
    left_out: Counter[str] = Counter()
    summary, logs = ReadSummary(), [source for source in sources if is_log(source)]
    if logs:
        with segments.gathered(logs) as paths:
            if paths:
                outcomes = _outcomes(paths, decision, oracle, conflicts, summary)
                recorded += _from_log(paths, decision, outcomes, left_out)
    for path in (Path(source) for source in sources if source not in logs):
        rows = Sheet(path, shape, _ROLES, summary).read(_ROLES, required=("input", "own_answer"))
        recorded += _from_file(rows, without_duplicates([rows], summary), decision, left_out)
    admitted = [each for each in recorded if passes_precondition(decision, each.body)]
    left_out["rows were left out, since they fail the precondition"] = len(recorded) - len(admitted)
    recorded = list({each.id: each for each in admitted}.values())
    left_out.update(
        {"duplicate rows were left out": summary.counts["duplicate"], "torn lines were skipped": summary.counts["torn"]}
    )
    notes = [f"{count:,} {what}." for what, count in left_out.items() if count] + summary.notes
    if not recorded:
        raise BadInput(
            " ".join([f"there is no usable input for decision {decision.name} in {', '.join(sources)}.", *notes])
        )
    return recorded, notes


def _outcomes(
    paths: Sequence[Path], decision: DecisionSettings, oracle: str, conflicts: Conflicts, summary: ReadSummary
) -> dict[str, Outcome]:
    """By consult id."""
    with joined_log(paths, ReadOptions(conflicts=conflicts)) as log:
        summary.notes += log.notes
        # An outcome may name one oracle of a cascade, and this oracle's comes last, so that it stands.
        query = (
            "SELECT id, grader, truth, correct, emitted FROM joined WHERE labelled AND decision = ? ORDER BY oracle = ?"
        )
        return {
            id: Outcome(
                grader=grader, truth=truth and truth.encode(), correct=correct, about=emitted and emitted.encode()
            )
            for id, grader, truth, correct, emitted in log.database.execute(query, [decision.name, oracle]).fetchall()
        }


def _from_log(
    paths: Sequence[Path], decision: DecisionSettings, outcomes: dict[str, Outcome], left_out: Counter[str]
) -> Iterator[Input]:
    seen = set()
    for consult in logged_consults(paths, decision.name):
        if (id := consult.backfill_of or consult.id) in seen:
            continue
        if consult.masked or not consult.input_stored:
            left_out["consults were left out, since their input is masked or was not stored"] += 1
            continue
        if consult.backfill_of and consult.reason in FAILURES:
            continue
        seen.add(id)
        fields = {name: getattr(consult, name) for name in ("input", "own_answer", "key", "own_version")}
        fields |= {} if consult.tags is msgspec.UNSET else {"tags": consult.tags}
        body = msgspec.json.encode(
            fields | ({"criteria": consult.criteria} if decision.question().criteria_by_request else {})
        )
        yield Input(id=id, body=body, outcome=outcomes.get(consult.id))


def _from_file(rows: Rows, kept: Sequence[int], decision: DecisionSettings, left_out: Counter[str]) -> Iterator[Input]:
    repeats: Counter[str] = Counter()
    inputs, names = cells.inputs(rows), {role: cells.names(rows, role) for role in ("key", "own_version", "grader")}
    given = {role: rows.column(role) for role in ("criteria", "own_answer", "truth", "tags")}
    question, criteria, vocabulary = decision.question().wording, None, Vocabulary(decision.question().wording.options)
    for row in kept:
        if (input := inputs[row]) is None:
            left_out["rows were left out, since they have no input"] += 1
            continue
        if decision.question().criteria_by_request:
            try:
                criteria = cells.json_in(given["criteria"][row])
                vocabulary = Vocabulary(Question.of(question.type, question.instructions, criteria).options)
            except ValueError as error:
                raise rows.fault(row, f"criteria: {error}") from None
        # A cell's TRUE or 2.0 becomes the option that it spells.
        own, truth = (vocabulary.label(given[role][row]) for role in ("own_answer", "truth"))
        named = {name: names[name][row] for name in ("key", "own_version")}
        body = msgspec.json.encode({"input": msgspec.Raw(input), "own_answer": own, "criteria": criteria, **named})
        repeats[content := jsontext.digest(body)[7:31]] += 1
        # After the id, so that a backfill that was begun without tags resumes.
        try:
            if tags := read_tags(msgspec.json.encode(cells.json_in(given["tags"][row]))):
                body = jsontext.join(jsontext.members(body) | {"tags": tags})
        except ValueError:
            left_out["rows go without their tags, which are not a small JSON object of scalars"] += 1
        outcome = (
            None if truth is None else Outcome(grader=names["grader"][row] or "", truth=msgspec.json.encode(truth))
        )
        yield Input(id=f"{content}-{repeats[content]}", body=body, outcome=outcome)


T = TypeVar("T")


@dataclass
class Pace:
    #: Calls a second, and how many may be under way.
    rate: float
    concurrency: int
    stopped: bool = False

    def __post_init__(self) -> None:
        if not self.rate > 0:
            raise BadInput(f"--rate must be above 0 calls a second, not {self.rate}")
        if not 1 <= self.concurrency <= 1000:
            raise BadInput(f"--concurrency must be from 1 to 1000, not {self.concurrency}")

    def stop(self) -> None:
        """Start no more work. What is under way finishes, since it has been paid for."""
        self.stopped = True

    async def run(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        slots, next_start = asyncio.Semaphore(self.concurrency), time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for item in items:
                await slots.acquire()
                while not self.stopped and (wait := next_start - time.monotonic()) > 0:
                    await asyncio.sleep(min(wait, 0.1))
                if self.stopped:
                    break
                next_start = time.monotonic() + 1 / self.rate
                tasks.create_task(_then(work(item), slots.release))


async def _then(work: Awaitable[None], afterwards: Callable[[], None]) -> None:
    await work
    afterwards()
