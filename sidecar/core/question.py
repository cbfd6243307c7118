"""What an oracle is asked."""

import hashlib
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import msgspec
import orjson

QuestionType = Literal["choice", "yes_no", "score"]

#: A choice's option, a yes or no, or the number of a score's level.
Option = str | bool | int


class AnswerField(NamedTuple):
    """The member of a reply's JSON that holds the answer."""

    name: str
    is_in_tool_call: bool


class Question(msgspec.Struct, frozen=True, dict=True):
    type: QuestionType
    instructions: Any
    #: choice: option to description. score: the levels, lowest first. yes_no: what true and false mean, or None.
    criteria: Any
    #: The answers on offer, in order. Empty when they are not known, and then any answer is taken.
    options: tuple[Option, ...]
    #: From a drop-in caller's schema, which is then part of `instructions`.
    field: AnswerField | None = None
    #: The number of a score's lowest level. Oracles always count from 0.
    first_level: int = 0
    #: The `$words` of `instructions` that are still to be filled.
    variables: tuple[str, ...] = ()

    @classmethod
    def of(cls, type: QuestionType, instructions: Any, criteria: Any) -> Self:
        """Build a question, or raise ValueError saying what `criteria` should have been."""
        return cls(type, instructions, None, ()).with_criteria(criteria)

    def with_criteria(self, criteria: Any) -> Self:
        options: tuple[Option, ...]
        if self.type == "choice":
            if not isinstance(criteria, dict) or not criteria:
                raise ValueError("a choice needs criteria that map each option to its description")
            options = tuple(criteria)
        elif self.type == "score":
            if not isinstance(criteria, list) or not criteria:
                raise ValueError("a score needs criteria that list its levels, lowest first")
            options = tuple(range(self.first_level, self.first_level + len(criteria)))
        else:
            if criteria is not None and not (isinstance(criteria, dict) and criteria.keys() <= {"true", "false"}):
                raise ValueError("the criteria of a yes_no question may only describe 'true' and 'false'")
            options = (True, False)
        return msgspec.structs.replace(self, criteria=criteria, options=options)

    @cached_property
    def as_sent(self) -> "Question":
        """With its levels numbered as an oracle numbers them."""
        if not self.first_level:
            return self
        return msgspec.structs.replace(self, first_level=0, options=tuple(range(len(self.options))))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(label, self.options))

    @cached_property
    def _fingerprints(self) -> dict[tuple[str, str | None, bool], str]:
        return {}

    def offers(self, answer: object) -> bool:
        if not self.options:
            return isinstance(answer, str | int)
        if isinstance(answer, str):
            return answer in self.options
        return any(same_answer(answer, option) for option in self.options)

    def describe(self, option: Option) -> Any:
        if self.type == "yes_no":
            return (self.criteria or {}).get(label(option))
        return self.criteria[int(option) - self.first_level if self.first_level else option]

    def fingerprint(self, protocol: str, template: str | None = None, *, with_criteria: bool = True) -> str:
        """Names this exact wording and option order. A gate holds only for the fingerprint that was measured."""
        if (key := (protocol, template, with_criteria)) not in self._fingerprints:
            criteria = self.criteria if with_criteria else "request"
            if isinstance(criteria, dict):
                criteria = list(criteria.items())
            # Only when they are set, so that released fingerprints stay as they are.
            later = [[self.first_level, self.variables]] if self.first_level or self.variables else []
            text = orjson.dumps([protocol, template, self.type, self.instructions, criteria, *later])
            self._fingerprints[key] = "v1:" + hashlib.sha256(text).hexdigest()
        return self._fingerprints[key]


def subject(decision: str, question: str | None) -> str:
    """For messages. Only a question under `questions` has a name."""
    return f"{decision}, question {question}" if question else decision


def same_answer(a: object, b: object) -> bool:
    """Equality as typed JSON: `true` is not `1` and `"1"` is not `1`, but `1.0` is."""
    if type(a) is str:
        return a == b
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_answer, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_answer(value, b[name]) for name, value in a.items())
    return isinstance(a, bool) == isinstance(b, bool) and a == b


def label(option: Option) -> str:
    """An option as a JSON object's key."""
    return option if isinstance(option, str) else str(option).lower()
