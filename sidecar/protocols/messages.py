"""From a chat model's message to an answer and its scores, whichever API it came through; and back, for replay."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import orjson
from msgspec.structs import replace

from sidecar.core.answer import OracleAnswer, Scalar, Unusable, as_share
from sidecar.core.consult import Asked
from sidecar.core.question import AnswerField, Option, Question, label
from sidecar.protocols import answer_text, scoring
from sidecar.protocols.answer_text import Found
from sidecar.protocols.base import WRONG_SHAPE, Refused
from sidecar.protocols.paths import PathReader
from sidecar.protocols.spellings import spellings_of, word
from sidecar.protocols.tokens import Token, as_listed, tokens_from

_LONGEST_ANSWER = 200

# Servers that speak a maker's protocol often pass on their own engine's word, or give none.
# Each word of a normal stop must be known, since `unexpected_end` and `stopped_by_user` are not one.
_STOP = (
    r"(stop(ped)?|eo[stg]|end(ed)?|endoftext|completed?|finish(ed)?|done|normal(ly)?|success(ful)?"
    r"|tool_(calls?|use)|function_call)"
)
_FILLER = (
    r"(seq|sequences?|tokens?|words?|str|strings?|text|turn|message|generation|criteria|condition|id|im"
    r"|of|on|at|by|natural|reached|found|hit|met|match(ed)?|detected|encountered|generated)"
)
_WHOLE = re.compile(rf"|({_FILLER}_)*{_STOP}(_({_STOP}|{_FILLER}))*")
_OUT_OF_CONTEXT = re.compile(r"model_length|(model_)?context_(window|length)_exceeded")
_CUT = re.compile(rf"((max_)?length|max_(output_)?tokens)(_reached)?|incomplete|{_OUT_OF_CONTEXT.pattern}")
_FILTERED = re.compile(r"content_filter|safety|sensitive|guardrail|prohibited|blocklist|recitation")
_FAILED = re.compile(r"error|abort|fail|cancel|interrupt|timeout|insufficient")
_LONGEST_STOP_REASON = 100


def _plain(stop_reason: str) -> str:
    """In lower snake case, without the name of its enum: `FinishReason.EndTurn` is `end_turn`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", stop_reason[:_LONGEST_STOP_REASON])
    return re.sub(r"^(finish|stop)_reason_", "", "_".join(words).lower()) or stop_reason


class Ending(Enum):
    WHOLE = auto()
    #: At a limit on tokens. The sidecar's own limit is tight, so an answer on the first line still counts.
    CUT = auto()
    FAILED = auto()
    #: Paused, still running, or ended for a reason that is not known here.
    UNFINISHED = auto()

    @classmethod
    def of(cls, stop_reason: str) -> "Ending":
        if _WHOLE.fullmatch(said := _plain(stop_reason)):
            return cls.WHOLE
        return cls.CUT if _CUT.fullmatch(said) else cls.FAILED if _FAILED.search(said) else cls.UNFINISHED


class Message(NamedTuple):
    text: str = ""
    #: Of its first tool call, as JSON.
    arguments: str | None = None
    #: As OpenAI lists them, with `token`, `logprob` and `top_logprobs`.
    tokens: Any = None
    reasoning: str = ""
    is_refusal: bool = False
    #: Why it ended, in the server's word.
    stop_reason: str = ""
    #: The model marked it as a remark on the way to its answer.
    is_commentary: bool = False
    #: A gateway whose provider fails midway gives the text so far, with this beside it.
    error: Any = None

    @property
    def ending(self) -> Ending:
        return Ending.FAILED if self.error else Ending.of(self.stop_reason)

    @property
    def failure(self) -> Any:
        """The error that explains a missing answer, if the message has one."""
        is_out_of_context = _OUT_OF_CONTEXT.fullmatch(_plain(self.stop_reason))
        return self.error or ({"code": "context_window_exceeded"} if is_out_of_context else None)

    @property
    def is_cut(self) -> bool:
        return self.ending is Ending.CUT


@dataclass(frozen=True)
class MessageReader:
    paths: PathReader
    is_json: bool
    has_logprobs: bool
    #: The sidecar's own requests send a schema or a tool, so a reply in prose has declined to use it.
    sends_schema: bool

    def answer(self, message: Message, question: Question) -> OracleAnswer:
        if message.is_refusal or _FILTERED.search(_plain(message.stop_reason)):
            raise Refused
        if message.ending in (Ending.FAILED, Ending.UNFINISHED):
            # Only a plain word is kept, since a detail is logged even where inputs are hidden.
            said_why = message.stop_reason if re.fullmatch(r"\w{1,40}", message.stop_reason) else "an unknown reason"
            raise Unusable(f"the reply is not known to be whole, since it ended with {said_why}")
        if question.field:
            return self._in_field(message, question, question.field)
        if not (text := self._text(message)).strip():
            raise Unusable(
                "the reply has no text" + " after its reasoning; allow it more tokens" * bool(message.reasoning)
            )
        if not question.options:
            return self._unlisted(text, message)

        said, found = self._listed(message, question)
        confidence = _confidence(found)
        try:
            if not self.has_logprobs and "confidence" in self.paths:
                raise Unusable("the reply's JSON holds no confidence from 0 to 1 where it is expected")
            answer = self._scored(message, question, said, found)
        except scoring.Unended:
            answer = OracleAnswer(said)
        except WRONG_SHAPE:
            if confidence is None and (self.has_logprobs or "confidence" in self.paths):
                raise
            answer = OracleAnswer(said)
        return replace(answer, confidence=confidence)

    def why_no(self, scalar: Scalar, message: Message, question: Question) -> str:
        """For a message whose answer was read, and lacks one of its `scalars`."""
        if scalar == "confidence":
            return "the reply's JSON holds no number from 0 to 1 for it"
        try:
            answer = self._scored(message, question, *self._listed(message, question))
        except WRONG_SHAPE as error:
            return str(error) if isinstance(error, Unusable) else "the log probabilities have an unknown shape"
        if answer.top_probability is None:
            return "by its tokens, the model found this option all but impossible, or may have found another likelier"
        return "the rival tokens that the server listed do not show a lead over every other option"

    def cautions(self, question: Question) -> Iterator[str]:
        """Options that may keep an answer from being scored by its tokens."""
        if not self.has_logprobs:
            return
        words = {label(option): word(option) for option in question.options}
        if foreign := [text for text in words.values() if not text.isascii()]:
            yield (
                f"the option {foreign[0]!r} is not ASCII, and an answer has no score if the server splits one of its "
                f'characters; use ASCII options with these as their descriptions, such as {{ a = "{foreign[0]}" }}'
            )
        spellings = spellings_of(question.options)
        for name, text in words.items():
            if longer := sorted(spellings.begun_by(text) - {name}):
                yield (
                    f"the option {text!r} begins {words[longer[0]]!r}, so it has no score unless the tokens show "
                    "where it ends; use options of which none begins another"
                )
                return

    def _text(self, message: Message) -> str:
        return message.arguments if self.is_json and message.arguments else message.text

    def _listed(self, message: Message, question: Question) -> tuple[Option, Found]:
        text, spellings = self._text(message), spellings_of(question.options)
        if message.is_commentary and text is not message.arguments:
            raise Unusable("the reply holds only commentary, and no final message")
        if self.is_json:
            found = answer_text.answer_in_json(text, self.paths, allows_prose=not (message.is_cut or self.sends_schema))
        else:
            found = answer_text.listed_answer(text, spellings, is_cut=message.is_cut)
        if (said := spellings.option(label(_whole(found.value)))) is None:
            raise Unusable("the answer is not an offered option")
        return said, found

    def _scored(self, message: Message, question: Question, said: Option, found: Found) -> OracleAnswer:
        if found.span is None:
            raise Unusable("the reply's text does not spell the answer out, so it has no score")
        tokens = tokens_from(message.tokens, self._text(message), found.span, message.reasoning)
        return scoring.scored(question, said, tokens)

    def _in_field(self, message: Message, question: Question, field: AnswerField) -> OracleAnswer:
        """By a drop-in caller's schema. Such a caller need not have asked for any score."""
        message = message if field.is_in_tool_call else message._replace(arguments=None)
        if not (text := message.arguments or message.text).strip():
            raise Unusable("the reply has no text")
        # Some servers ignore a schema, and the model may then give a bare option.
        reader = MessageReader(self.paths.with_answer_in(field.name), "{" in text, self.has_logprobs, True)
        said, found = reader._listed(message, question)
        answer = OracleAnswer(said)
        with suppress(*WRONG_SHAPE):
            answer = reader._scored(message, question, said, found)
        return replace(answer, confidence=_confidence(found))

    def _unlisted(self, text: str, message: Message) -> OracleAnswer:
        """The caller words a drop-in request, and must get its reply whether or not a score can be read from it."""
        found = Found(text.strip(), None)
        with suppress(Unusable):
            found = answer_text.unlisted_answer(text)
        if self.is_json:
            with suppress(*WRONG_SHAPE):
                found = answer_text.answer_in_json(text, self.paths, allows_prose=not message.is_cut)
        if text is message.arguments and found.value == text.strip():
            raise Unusable("the tool call holds no answer where it is expected")
        if message.is_commentary and text is not message.arguments:
            found = Found(found.value, None)
        name = label(said := _whole(found.value))
        answer = OracleAnswer(said)
        if len(name) > _LONGEST_ANSWER:
            answer = OracleAnswer(name[:_LONGEST_ANSWER])
        elif found.span:
            with suppress(*WRONG_SHAPE):
                tokens = tokens_from(message.tokens, text, found.span, message.reasoning)
                answer = replace(scoring.scored_without_options(name, tokens), value=said)
        return replace(answer, confidence=_confidence(found))

    def message_for(self, asked: Asked, answer: OracleAnswer) -> Message:
        text = said = word(answer.value)
        before, after = "", ""
        if self.is_json:
            text = orjson.dumps(self.paths.write({"answer": said, "confidence": answer.confidence})).decode()
            before, _, after = text.partition(f':"{said}"')
        # A quotation mark, or the end of the line, shows that `1` is not the start of `10`.
        scored = scoring.token_for(asked.question, answer, '"' if self.is_json else "\n")
        tokens = [Token(f'{before}:"'.encode(), 1, ()), scored, Token(after.encode(), 1, ())] if after else [scored]
        return Message(text, tokens=list(map(as_listed, tokens)))


def _whole(value: str | int | float) -> Option:
    """JSON may write a level as 2.0."""
    return value if not isinstance(value, float) else int(value) if value.is_integer() else repr(value)


def _confidence(found: Found) -> float | None:
    with suppress(Unusable):
        return as_share(found.confidence)
    return None
