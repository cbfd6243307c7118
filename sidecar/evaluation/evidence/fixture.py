"""A fixture: graded consults of one decision, frozen for review and replay."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from sidecar.config.files import read_text
from sidecar.config.settings import Settings
from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.case import Case
from sidecar.core.encodings import decode_versioned, pretty, version_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import Spelling
from sidecar.core.measurement import MeasurementKey
from sidecar.core.question import Option, Question

VERSION = 1
#: For a fixture that names an endpoint, which an older release would ignore, and so replay its answers for any other.
ENDPOINT_VERSION = 2
ABOUT, ROWS, TARGETS, LOCK = "fixture.json", "verdicts.jsonl", "targets.toml", "lock.json"

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_NULL = msgspec.Raw(b"null")


class About(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    #: The answers were made up, and say nothing about any real oracle.
    synthetic: bool = False
    decision: str
    oracle: str
    #: The oracles that come before it in the cascade.
    behind: tuple[str, ...] = ()
    requested_model: str | None
    model: str
    fingerprint: str
    #: For the reader. The fingerprint is what is compared.
    question: dict[str, Any]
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
    def spelling(self) -> Spelling:
        return Spelling(self.renamed_labels, self.outside_labels)

    @property
    def measured_on(self) -> MeasurementKey:
        return MeasurementKey(
            self.oracle, self.decision, self.decision, self.model, self.fingerprint, self.own_version, self.endpoint
        )

    def mismatch(self, settings: Settings) -> str | None:
        """Why these rows say nothing about what the settings would ask, or None if they do."""
        if (decision := settings.decisions.get(self.decision)) is None:
            return f"the configuration has no decision {self.decision!r}"
        cascade = (*self.behind, self.oracle)
        if decision.oracles[: len(cascade)] != cascade:
            asks = ", ".join(decision.oracles)
            return f"the recorded answers are those of oracle {self.oracle!r}, and the decision now asks {asks}"
        asked = decision.question().measurement_key(settings.oracles[self.oracle])
        match self.measured_on.difference(asked, aliases=(self.requested_model,), ignoring=("own_version",)):
            case None:
                return None
            case "model":
                return f"there is no recorded answer for model {asked.model!r}; the fixture holds {self.model!r}"
            case "endpoint":
                return f"replies name no model, and the answers were recorded at {self.endpoint}, not {asked.endpoint}"
            case _:
                return "there is no recorded answer for this question: its wording, options or protocol have changed"


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One recorded consult."""

    id: str
    key: str | None = None
    #: A precondition may read them.
    tags: msgspec.Raw | msgspec.UnsetType = msgspec.UNSET
    input: msgspec.Raw
    #: Of the input as it was sent, which a mask may have changed since.
    input_hash: str | None = None
    criteria: msgspec.Raw = _NULL
    own_answer: msgspec.Raw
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
    #: Of the request that this row made when it was recorded. Older fixtures have none.
    request_hash: str | None = None

    @property
    def answer(self) -> OracleAnswer:
        # An earlier release could record a margin below 0, which is no margin.
        margin = None if self.margin is None or self.margin < 0 else self.margin
        return OracleAnswer(self.oracle_answer, self.top_probability, margin, self.confidence, self.distribution)

    @property
    def case(self) -> Case:
        return Case(self.key, self.input_hash or jsontext.digest(bytes(self.input)))

    def request_body(self, own_version: str | None) -> bytes:
        named = {"key": self.key, "own_version": own_version}
        tags = {} if self.tags is msgspec.UNSET else {"tags": self.tags}
        return msgspec.json.encode(
            {"input": self.input, "own_answer": self.own_answer, "criteria": self.criteria, **named, **tags}
        )


@dataclass(frozen=True)
class Fixture:
    about: About
    rows: tuple[Row, ...]

    @classmethod
    def read(cls, directory: Path) -> Self:
        text = read_text(directory / ABOUT)
        version = ENDPOINT_VERSION if version_of(text) == ENDPOINT_VERSION else VERSION
        about = decode_versioned(text, About, version, directory / ABOUT)
        rows = []
        for number, line in enumerate(read_text(directory / ROWS).split("\n"), 1):
            try:
                if line.strip():
                    rows.append(msgspec.json.decode(line, type=Row))
            except (msgspec.DecodeError, RecursionError) as error:
                raise BadInput(f"{directory / ROWS}, line {number}: {error}") from None
        if twice := [id for id, count in Counter(row.id for row in rows).items() if count > 1]:
            raise BadInput(f"{directory / ROWS}: row {twice[0]!r} is there twice")
        return cls(about, tuple(rows))

    def options(self, row: Row) -> tuple[Option, ...]:
        """What was on offer for this row."""
        asked = self.about.question
        criteria = jsontext.parse(bytes(row.criteria)) or asked.get("criteria")
        try:
            return Question.of(asked["type"], None, criteria).options
        except (KeyError, ValueError):
            return ()

    def files(self) -> dict[str, bytes]:
        return {ABOUT: pretty(self.about), ROWS: msgspec.json.Encoder().encode_lines(self.rows)}
