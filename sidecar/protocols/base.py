"""What every protocol provides."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec
import orjson

from sidecar.core.answer import OracleAnswer, Scalar
from sidecar.core.consult import Asked, Usage
from sidecar.core.question import Question
from sidecar.protocols.paths import PathReader, Paths

T = TypeVar("T")

#: The question id in protocols that ask one thing and give it no name.
ONLY_QUESTION = "answer"

#: Stands for a question that the sidecar cannot see, so that any answer is taken.
OPEN_QUESTION = Question("choice", None, None, ())

#: What indexing into JSON of an unexpected shape raises.
WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)

#: Where a template takes a value from the consult.
TEMPLATE_SLOT = re.compile(r"\$(input|model|instructions|criteria|options)\b")


class Refused(Exception):
    """The oracle declined this question."""


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The keys of an oracle's table that shape a request. Each protocol names those that it takes.

    Those that are set are part of the fingerprint, in this order.
    """

    template: dict[str, Any] | None = None
    prompt: str | None = None
    zero_shot: bool = True
    read: Paths = Paths()
    omit: tuple[str, ...] = ()
    constrain: Literal["json_schema"] | None = None
    hypothesis_template: str | None = None


class Incoming(msgspec.Struct, frozen=True):
    """A drop-in request, as far as the sidecar understands it."""

    input: bytes
    questions: Mapping[str, Question]
    #: The request also asks something that has no gradable answer, or that the oracle will have to judge.
    opaque: bool = False
    #: It asks for JSON or offers a tool, and nothing says where in that the answer will be.
    needs_read: bool = False


class Unwrapped(NamedTuple):
    """A reply, out of its envelope."""

    #: What `read_answer` takes.
    content: Any
    model: Any = None
    usage: Usage | None = None
    #: For opaque requests: the oracle answered something.
    has_answers: bool = False
    #: The model's own words, which say more about a malformed reply than its first bytes do.
    words: str = ""
    #: It has not failed, and may not be finished. That is no answer, but a drop-in caller may know how to go on.
    is_unfinished: bool = False
    #: The part of the reply that says why it may hold no answer, in the shape of a vendor's error.
    error: Any = None

    @classmethod
    def of(cls, reply: Any) -> "Unwrapped":
        """For the usual envelope."""
        if not isinstance(reply, dict):
            return cls(reply)
        return cls(reply, reply.get("model"), _usage(reply.get("usage")), bool(reply.get("answers")))


class Protocol(ABC):
    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()
    #: Where questions are posted, below the API's version. Such an API takes a `model`, and lists its models.
    #: None when `url` is the whole address.
    endpoint: ClassVar[str | None] = None
    #: More paths that drop-in callers may post to.
    other_paths: ClassVar[tuple[str, ...]] = ()
    #: Where the API counts a request's tokens without asking the model, below its version.
    token_count_endpoint: ClassVar[str | None] = None
    key_header: ClassVar[str] = "Authorization"
    #: For the sidecar's own requests.
    headers: ClassVar[tuple[tuple[str, str], ...]] = ()
    #: Floating model names, which a pin replaces. The first is asked for when there is no pin.
    aliases: ClassVar[tuple[str, ...]] = ()
    #: The members of a drop-in request that `read_request` parses.
    question_fields: ClassVar[tuple[str, ...]] = ("questions",)
    #: Those that hold images, which count in the input's hash.
    attachment_fields: ClassVar[tuple[str, ...]] = ()
    #: Members that make a request change something at the vendor.
    stateful_fields: ClassVar[tuple[str, ...]] = ()
    #: Members that, when true, make the answer come later or in pieces; each with what that is called.
    deferring_fields: ClassVar[Mapping[str, str]] = {"stream": "streaming"}
    #: What a probe asks, and what it accepts as an answer.
    probe: ClassVar[tuple[Question, Question]] = (Question.of("yes_no", "Is this a greeting?", None),) * 2

    def __init__(self, options: Options) -> None:
        """Raises ValueError if the options cannot work."""
        self.options, self.paths = options, PathReader(options.read)
        #: The member of a drop-in request that names the model.
        self.model_field = "model" if self.endpoint else None
        #: Whatever else shapes the request, for the fingerprint.
        self.fingerprinted_options = None if options == Options() else orjson.dumps(_changed(options)).decode()

    @abstractmethod
    def scalars(self, question: Question) -> tuple[Scalar, ...]:
        """The scalars that an answer to this question can have."""

    @abstractmethod
    def build(self, id: str, question: Question, input: bytes, model: str | None) -> bytes:
        """The request body for one question about a raw JSON input."""

    def in_calls(self, asked: Sequence[T]) -> list[tuple[T, ...]]:
        """These questions, by the call that asks them."""
        return [(each,) for each in asked]

    def request_for(self, asked: Sequence[Asked], input: bytes, model: str | None) -> bytes:
        """The sidecar's own request, for as many questions as the protocol takes at once."""
        (only,) = asked
        return self.build(only.id, only.question.as_sent, input, model)

    @abstractmethod
    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        """Never raises for a wrong shape: saying what is wrong with a request is the oracle's job.

        `own_answer` is the caller's to ONLY_QUESTION, which may show where in a reply the oracle's will be.
        """

    def is_stateful(self, members: Mapping[str, object]) -> bool:
        return any(members.get(name) not in (None, b"null") for name in self.stateful_fields)

    def open_reply(self, reply: Any) -> Unwrapped:
        """Never raises."""
        return Unwrapped.of(reply)

    def is_batch(self, request: bytes, reply: Any) -> bool:
        """Did the oracle take a list for several inputs, and judge each? Never raises."""
        return False

    @abstractmethod
    def read_answer(self, reply: Any, asked: Asked) -> OracleAnswer:
        """Raises Unusable or Refused. A reply of the wrong shape may also raise one of WRONG_SHAPE."""

    def answer_to(self, reply: Any, asked: Asked) -> OracleAnswer:
        """As `read_answer`, with a score's levels numbered as the question has them."""
        if not (first_level := asked.question.first_level):
            return self.read_answer(reply, asked)
        sent = msgspec.structs.replace(asked, question=asked.question.as_sent)
        return self.read_answer(reply, sent).renumbered(first_level)

    @abstractmethod
    def write_reply(self, answers: Sequence[tuple[Asked, OracleAnswer]], model: str | None) -> Any:
        """A reply that the protocol's SDK parses. With no answers, it carries a sentinel.

        An answer that came from `read_answer` must be read from it again with the very same scores.
        """

    def advice(self, complaint: str) -> str | None:
        """What to change in the settings, if the vendor says this of the sidecar's own request."""
        return None

    def shaped_for(self, request: bytes, written: Any) -> Any:
        """A written reply, where its shape depends on what a drop-in caller sent. Never raises."""
        return written


class SeveralQuestions(Protocol):
    """A protocol whose request takes several questions about one input."""

    @abstractmethod
    def build_all(self, questions: Mapping[str, Question], input: bytes, model: str | None) -> bytes: ...

    def build(self, id: str, question: Question, input: bytes, model: str | None) -> bytes:
        return self.build_all({id: question}, input, model)

    def in_calls(self, asked: Sequence[T]) -> list[tuple[T, ...]]:
        return [tuple(asked)] if asked else []

    def request_for(self, asked: Sequence[Asked], input: bytes, model: str | None) -> bytes:
        return self.build_all({each.id: each.question.as_sent for each in asked}, input, model)

    def with_names(self, reply: Any, ids: Sequence[str]) -> Any:
        """A reply to these questions, in which no answer can be taken for another question's. Never raises."""
        return reply


def sends_model(protocol: Protocol) -> bool:
    """Does the pin reach the oracle? If not, only the address says which model answers."""
    return len({protocol.build(ONLY_QUESTION, protocol.probe[0], b'""', model) for model in ("one", "another")}) > 1


def sends_instructions(protocol: Protocol) -> bool:
    """If not, two questions with the same options make the same request."""
    questions = (Question.of("yes_no", instructions, None) for instructions in ("one", "another"))
    return len({protocol.build(ONLY_QUESTION, question, b'""', None) for question in questions}) > 1


def without_template_text(protocol: Protocol) -> Protocol:
    """A copy whose requests keep the template's structure and slots, and none of its text, which may hold a key."""

    def redacted(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: redacted(value) for name, value in part.items()}
        if isinstance(part, list):
            return [redacted(value) for value in part]
        if isinstance(part, str) and not TEMPLATE_SLOT.fullmatch(part):
            return "".join(f"<{slot[0]}>" for slot in TEMPLATE_SLOT.finditer(part))
        return part

    changed = copy.copy(protocol)
    changed.options = msgspec.structs.replace(protocol.options, template=redacted(protocol.options.template))
    return changed


def remembered(read: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Applications ask the same few questions again and again, so short ones are read only once."""
    cached = lru_cache(maxsize=64)(read)
    return lambda text: cached(text) if len(text) <= 2**14 else read(text)


def request_body(model: str | None, fields: dict[str, Any]) -> bytes:
    return orjson.dumps(fields if model is None else {"model": model, **fields})


def prose(value: Any) -> str:
    """Instructions or a description, for an API that takes only text."""
    return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()


def _changed(options: Options) -> dict[str, Any]:
    """Only what was set, so that adding an option in a later release leaves fingerprints alone."""
    defaults = msgspec.to_builtins(Options())
    changed = {name: value for name, value in msgspec.to_builtins(options).items() if value != defaults[name]}
    if "read" in changed:
        changed["read"] = {name: path for name, path in changed["read"].items() if path}
    return changed


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    sent = usage.get("input_tokens", usage.get("prompt_tokens"))
    received = usage.get("output_tokens", usage.get("completion_tokens"))
    if sent is None and received is None:
        return None
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
    if not details and "cache_read_input_tokens" not in usage and "cache_creation_input_tokens" not in usage:
        return Usage(_count(sent), _count(received))
    details = details if isinstance(details, dict) else {}
    read = _count(details.get("cached_tokens") or usage.get("cache_read_input_tokens"))
    written = _count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
    # Anthropic's count leaves both out. OpenAI's holds them, also where a gateway adds Anthropic's fields to it.
    left_out = 0 if details or "input_tokens" not in usage else read + written
    return Usage(_count(sent) + left_out, _count(received), read, written)


def _count(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**40 else 0
