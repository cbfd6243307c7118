"""An outside grader's word on a consult, and which of several stands."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Literal, Self

import msgspec

from sidecar.core import jsontext
from sidecar.core.labels import fold
from sidecar.core.text import printable

#: The longest key, id or name that a caller may send.
MAX_NAME = 512

_NAMES = ("consult_id", "key", "decision", "oracle", "question", "grader")
_FIELDS = (*_NAMES, "truth", "correct")


def read_name(field: str, value: Any) -> str | None:
    """A caller's key or name as text. Whole numbers are taken too, since ids often are numbers."""
    if type(value) is int:
        return str(value)
    if value is not None and not (isinstance(value, str) and value.strip() and len(value) <= MAX_NAME):
        raise ValueError(f"'{field}' must be text of 1 to {MAX_NAME} characters")
    return value


def names_the_oracle(grader: str, names: Iterable[str | None]) -> bool:
    """An oracle cannot grade itself, however its name or its model's is spelt, with or without a vendor/ prefix."""
    return fold(grader).rpartition("/")[2] in {fold(name).rpartition("/")[2] for name in names if name}


def read_raw_name(field: str, text: bytes) -> str | None:
    """The same from raw JSON, which is not parsed if even the longest escapes could not make it a name."""
    return read_name(field, jsontext.parse(text) if len(text) <= 12 * MAX_NAME + 2 else text)


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    consult_id: str | None = None
    key: str | None = None
    decision: str | None = None
    oracle: str | None = None
    question: str | None = None
    grader: str
    #: Raw JSON, never `null`.
    truth: bytes | None = None
    #: About the answer that was emitted.
    correct: bool | None = None
    #: Raw JSON. On an outcome that a backfill carried over: the answer that was emitted when it was given.
    about: bytes | None = None

    @classmethod
    def decode(cls, text: bytes) -> Self:
        """Read one JSON object, or raise ValueError naming the field at fault."""
        raw = {name: value for name, value in jsontext.members(text).items() if value != b"null"}
        if unknown := [name for name in raw if name not in _FIELDS]:
            raise ValueError(f"unknown field '{printable(unknown[0])}'; the fields are {', '.join(_FIELDS)}")
        names: dict[str, Any] = {name: read_raw_name(name, raw[name]) for name in _NAMES if name in raw}
        if "consult_id" not in names and not ("key" in names and ("decision" in names or "oracle" in names)):
            raise ValueError("give 'consult_id', or 'key' with 'decision' or 'oracle'")
        if "grader" not in names:
            raise ValueError("give 'grader': who or what judged this")
        if "truth" not in raw and "correct" not in raw:
            raise ValueError("give 'truth' (the right answer, not null) or 'correct' (true or false)")
        if raw.get("correct", b"true") not in (b"true", b"false"):
            raise ValueError("'correct' must be true or false")
        return cls(**names, truth=raw.get("truth"), correct=raw["correct"] == b"true" if "correct" in raw else None)


Conflicts = Literal["latest", "majority", "refuse"]


def prevailing(judgements: Sequence[Hashable], rule: Conflicts) -> int:
    """Which of these, oldest first, stands. Between majorities of one size the latest does."""
    votes = Counter(judgements)
    return max(range(len(judgements)), key=lambda at: (votes[judgements[at]] if rule == "majority" else 0, at))
