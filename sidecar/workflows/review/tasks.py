"""A case as its grader sees it. A task has no field for an answer or a score, so none can reach a page or a file."""

from collections.abc import Iterable, Sequence
from tempfile import TemporaryFile

import msgspec

from sidecar.config.settings import QuestionSettings
from sidecar.core import jsontext
from sidecar.core.effect import CANNOT_TELL
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary, text_of
from sidecar.core.privacy import MASKED_VARIABLES
from sidecar.core.question import Option
from sidecar.core.records import ConsultRecord


class Choice(msgspec.Struct, frozen=True):
    value: Option
    #: Text, or JSON.
    description: object


class Task(msgspec.Struct, frozen=True, kw_only=True):
    consult_id: str
    #: Text, or JSON.
    instructions: object
    #: Raw JSON, as it was logged, and so with its masks.
    input: bytes
    #: In the question's own order.
    options: tuple[Choice, ...]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(each.value for each in self.options)

    @property
    def offers_cannot_tell(self) -> bool:
        """Those words are then an answer like any other."""
        return self.vocabulary.offers(self.vocabulary.answer(CANNOT_TELL))

    @classmethod
    def of(cls, consult: ConsultRecord, question: QuestionSettings, variables: Sequence[str]) -> "Task":
        """A question that is worked out shows its own instructions, and of those behind it only their `variables`."""
        input = _input(consult)
        criteria = bytes(consult.criteria)
        if question.name and question.criteria_by_request:
            criteria = jsontext.members(criteria)[question.name]
        asked = question.worded(criteria, values := _variables(consult, variables))
        instructions = asked.instructions
        if unsaid := [f"{name}: {text}" for name, text in values.items() if name not in question.wording.variables]:
            instructions = "\n".join([text_of(instructions or ""), *unsaid]).lstrip("\n")
        options = tuple(Choice(option, asked.describe(option)) for option in asked.options)
        return cls(consult_id=consult.id, instructions=instructions, input=input, options=options)

    @classmethod
    def of_drop_in(cls, consult: ConsultRecord, question: str, instructions: str | None) -> "Task":
        """The log has the question's id and options, but not its wording."""
        asked = (each for leg in consult.legs for each in leg.questions if each.id == question)
        if not (options := next((each.options for each in asked if each.options), ())):
            raise BadInput(
                f"the calls do not list the options of {question!r}, so a grader has none to pick from. List them as "
                "an enum in the request's JSON schema, or ask through a decision. To label these consults, put "
                "their `input` and `truth` in a file for `sidecar outcomes`"
            )
        return cls(
            consult_id=consult.id,
            instructions=instructions or f'What is the right answer to "{question}"?',
            input=_input(consult),
            options=tuple(Choice(option, None) for option in options),
        )


def _input(consult: ConsultRecord) -> bytes:
    if not consult.input_stored:
        raise BadInput(
            'these consults were logged with inputs = "hash", so there is nothing to show a grader. Log with '
            'inputs = "full", and hide what must not be seen with log.mask'
        )
    return bytes(consult.input)


def _variables(consult: ConsultRecord, names: Sequence[str]) -> dict[str, str]:
    raw = consult.variables
    logged = {} if raw is msgspec.UNSET or MASKED_VARIABLES in consult.masked else jsontext.parse(bytes(raw))
    return {name: logged.get(name, f"[{name} is hidden]") for name in names}


class Tasks:
    """Kept in a private scratch file, since inputs may be large."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}

    def __contains__(self, consult_id: str) -> bool:
        return consult_id in self._places

    def __getitem__(self, consult_id: str) -> Task:
        start, size = self._places[consult_id]
        self._file.seek(start)
        return msgspec.json.decode(self._file.read(size), type=Task)

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            start = self._file.seek(0, 2)
            self._places[task.consult_id] = start, self._file.write(msgspec.json.encode(task))

    def drop(self, consult_ids: Iterable[str]) -> None:
        for consult_id in consult_ids:
            start, size = self._places.pop(consult_id, (0, 0))
            self._file.seek(start)
            self._file.write(bytes(size))

    def close(self) -> None:
        self._file.close()
