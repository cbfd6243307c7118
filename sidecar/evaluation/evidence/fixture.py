"""A fixture: graded consults of one question, frozen for review and replay."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import UNSET, UnsetType

from sidecar.config.files import read_text
from sidecar.config.settings import QuestionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.case import Case
from sidecar.core.encodings import decode_versioned, pretty, version_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import Spelling
from sidecar.core.measurement import MeasurementKey
from sidecar.core.question import Option, Question, subject

VERSION = 1
#: For a fixture that names an endpoint, which an older release would ignore, and so replay its answers for any other.
ENDPOINT_VERSION = 2
#: For one of `questions`, or one with variables or a first level. An older release would ignore all three.
QUESTIONS_VERSION = 3
ABOUT, ROWS, TARGETS, LOCK = "fixture.json", "verdicts.jsonl", "targets.toml", "lock.json"

#: In place of an erased row's input. No precondition can be put to that, so it says how the real one fared.
ERASED, ERASED_AND_EXCLUDED = b'"[erased]"', b'"[erased, and it failed the precondition]"'

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_NULL = msgspec.Raw(b"null")


def described(question: QuestionSettings) -> dict[str, Any]:
    """As a fixture stores it. The later keys are there only where they are set."""
    wording, rule = question.wording, question.when
    later = {"first_level": wording.first_level, "variables": wording.variables, "when": rule and rule.alternatives}
    first = {"type": wording.type, "instructions": wording.instructions, "criteria": wording.criteria}
    return first | {name: value for name, value in later.items() if value}


def version_for(question: QuestionSettings, endpoint: str | None) -> int:
    if question.name or question.wording.first_level or question.wording.variables:
        return QUESTIONS_VERSION
    return ENDPOINT_VERSION if endpoint else VERSION


class About(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    #: The answers were made up, and say nothing about any real oracle.
    synthetic: bool = False
    decision: str
    #: Only under `questions`.
    question_name: str | UnsetType = UNSET
    oracle: str
    #: The oracles that come before it in the cascade.
    behind: tuple[str, ...] = ()
    #: The rows are only those that these gates passed on, as in a gate file.
    after: dict[str, str] | UnsetType = UNSET
    requested_model: str | None
    model: str
    fingerprint: str
    #: The fingerprint says whether the question has changed, and these two say how.
    question: dict[str, Any]
    #: For a question with `when`: by name, all those that it is worked out from.
    needs: dict[str, dict[str, Any]] | UnsetType = UNSET
    own_version: str | None
    grader: str
    #: The first and last day of the consults, and the day on which they were frozen.
    consulted: tuple[str, str]
    date: str
    #: What --map-label and --outside-label said when it was recorded.
    renamed_labels: dict[str, str] = {}
    outside_labels: tuple[str, ...] = ()
    #: The rows are the overrides that a review labelled, and so say nothing of accuracy or gain.
    reviewed: bool = False
    #: The path or command that was asked, only where replies named no model.
    endpoint: str | None = None

    @property
    def question_id(self) -> str:
        return self.question_name or self.decision

    @property
    def subject(self) -> str:
        return f"decision {subject(self.decision, self.question_name or None)}"

    def configured(self, settings: Settings) -> QuestionSettings | None:
        """Its question as the settings have it now, if they still do."""
        decision = settings.decisions.get(self.decision)
        question = decision.questions.get(self.question_id) if decision else None
        return question if question and question.name == (self.question_name or None) else None

    def question_in(self, settings: Settings) -> QuestionSettings:
        """For settings with no `mismatch`."""
        return settings.decisions[self.decision].questions[self.question_id]

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.renamed_labels, self.outside_labels)

    @property
    def measured_on(self) -> MeasurementKey:
        return MeasurementKey(
            self.oracle, self.decision, self.question_id, self.model, self.fingerprint, self.own_version, self.endpoint
        )

    def mismatch(self, settings: Settings) -> str | None:
        """Why these rows say nothing about what the settings would ask, or None if they do."""
        if (decision := settings.decisions.get(self.decision)) is None:
            return f"the configuration has no decision {self.decision!r}"
        if (question := self.configured(settings)) is None:
            if self.question_name:
                return f"decision {self.decision} has no question {self.question_name!r}"
            return f"decision {self.decision} now has `questions`, and the fixture names none of them"
        cascade = (*self.behind, self.oracle)
        if decision.oracles[: len(cascade)] != cascade:
            asks = ", ".join(decision.oracles)
            return f"the recorded answers are those of oracle {self.oracle!r}, and the decision now asks {asks}"
        asked = question.measurement_key(settings.oracles[self.oracle])
        match self.measured_on.difference(asked, aliases=(self.requested_model,), ignoring=("own_version",)):
            case None:
                return None
            case "model":
                return f"there is no recorded answer for model {asked.model!r}; the fixture holds {self.model!r}"
            case "endpoint":
                return f"replies name no model, and the answers were recorded at {self.endpoint}, not {asked.endpoint}"
            case _:
                return "there is no recorded answer for this question: its wording, options or protocol have changed"


class Needed(msgspec.Struct, frozen=True, kw_only=True):
    """What the oracle said to a question that a rule needs."""

    oracle_answer: str | bool | int
    top_probability: _Share | None = None
    margin: float | None = None
    confidence: _Share | None = None
    distribution: dict[str, _Share] | None = None

    @property
    def answer(self) -> OracleAnswer:
        return OracleAnswer(self.oracle_answer, self.top_probability, self.margin, self.confidence, self.distribution)


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One recorded consult."""

    id: str
    key: str | None = None
    #: A precondition may read them.
    tags: msgspec.Raw | UnsetType = UNSET
    input: msgspec.Raw
    #: Of the input as it was sent, which a mask may have changed since.
    input_hash: str | None = None
    #: As the request had them, so by question under `questions`.
    criteria: msgspec.Raw = _NULL
    variables: msgspec.Raw | UnsetType = UNSET
    #: Only if the question uses variables. Replay finds a row by `input_hash`, and cases are counted by this.
    question_input_hash: str | UnsetType = UNSET
    own_answer: msgspec.Raw
    #: Those to the decision's other questions, by name. A precondition may read them.
    other_own_answers: msgspec.Raw | UnsetType = UNSET
    oracle_answer: str | bool | int
    #: None when an outcome said only that the emitted answer was wrong, which is then `ruled_out`.
    truth: Any
    ruled_out: Any = None
    #: The emitted answer was right when the fixture was recorded.
    right_under_gate: bool
    top_probability: _Share | None = None
    margin: float | None = None
    confidence: _Share | None = None
    distribution: dict[str, _Share] | None = None
    #: For a question with `when`: by name, those that were sent. Replay works the answer above out from them again.
    needs: dict[str, Needed] | UnsetType = UNSET
    #: Of the request that this row made when it was recorded. Older fixtures have none.
    request_hash: str | None = None

    @property
    def answer(self) -> OracleAnswer:
        # An earlier release could record a margin below 0, which is no margin.
        margin = None if self.margin is None or self.margin < 0 else self.margin
        return OracleAnswer(self.oracle_answer, self.top_probability, margin, self.confidence, self.distribution)

    @property
    def is_erased(self) -> bool:
        return bytes(self.input) in (ERASED, ERASED_AND_EXCLUDED)

    @property
    def case(self) -> Case:
        return Case(self.key, self.question_input_hash or self.input_hash or jsontext.digest(bytes(self.input)))

    def request_body(self, about: About) -> bytes:
        fields = {"input": self.input, "criteria": self.criteria, "key": self.key, "own_version": about.own_version}
        if about.question_name:
            others = {} if self.other_own_answers is UNSET else jsontext.members(bytes(self.other_own_answers))
            own = jsontext.join({**others, about.question_name: bytes(self.own_answer)})
            fields["own_answers"] = msgspec.Raw(own)
        else:
            fields["own_answer"] = self.own_answer
        given = {"tags": self.tags, "variables": self.variables}
        return msgspec.json.encode(fields | {name: value for name, value in given.items() if value is not UNSET})


@dataclass(frozen=True)
class Fixture:
    about: About
    rows: tuple[Row, ...]

    @classmethod
    def read(cls, directory: Path) -> Self:
        text = read_text(directory / ABOUT)
        version = next((v for v in (ENDPOINT_VERSION, QUESTIONS_VERSION) if v == version_of(text)), VERSION)
        about = decode_versioned(text, About, version, directory / ABOUT)
        rows = []
        for number, line in enumerate(read_text(directory / ROWS).split("\n"), 1):
            try:
                if line.strip():
                    rows.append(row := msgspec.json.decode(line, type=Row))
                    if row.other_own_answers is not UNSET and bytes(row.other_own_answers)[:1] != b"{":
                        raise ValueError("other_own_answers must be an object, by question")
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise BadInput(f"{directory / ROWS}, line {number}: {error}") from None
        if twice := [id for id, count in Counter(row.id for row in rows).items() if count > 1]:
            raise BadInput(f"{directory / ROWS}: row {twice[0]!r} is there twice")
        return cls(about, tuple(rows))

    def options(self, row: Row) -> tuple[Option, ...]:
        """What was on offer for this row."""
        asked, criteria = self.about.question, jsontext.parse(bytes(row.criteria))
        if self.about.question_name and isinstance(criteria, dict):
            criteria = criteria.get(self.about.question_name)
        with suppress(KeyError, ValueError, TypeError):
            wording = Question(asked["type"], None, None, (), first_level=asked.get("first_level", 0))
            return wording.with_criteria(criteria or asked.get("criteria")).options
        return ()

    def files(self) -> dict[str, bytes]:
        return {ABOUT: pretty(self.about), ROWS: msgspec.json.Encoder().encode_lines(self.rows)}
