"""TypeSafe's System One API, and the other hosts of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS, OracleAnswer, Scalar, Unusable
from sidecar.core.consult import Asked
from sidecar.core.question import Question, QuestionType
from sidecar.protocols.base import WRONG_SHAPE, Incoming, Refused, SeveralQuestions, Unwrapped, remembered, request_body

_TYPES: dict[str, QuestionType] = {"noul": "yes_no", "choice": "choice", "score": "score"}
_WIRE_TYPES = {ours: theirs for theirs, ours in _TYPES.items()}


class SystemOne(SeveralQuestions):
    name = "systemone"
    endpoint = "systemone"
    aliases = ("jev-latest", "jev-preview")
    attachment_fields = ("assets", "images")

    def scalars(self, question: Question) -> tuple[Scalar, ...]:
        return ("top_probability", "margin") if question.type == "yes_no" else SCALARS

    def build_all(self, questions: Mapping[str, Question], input: bytes, model: str | None) -> bytes:
        wire = {id: _wire_question(question) for id, question in questions.items()}
        return request_body(model, {"state": orjson.Fragment(input), "questions": wire})

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        return Incoming(members.get("state", b"null"), *_read_questions(members.get("questions", b"{}")))

    def open_reply(self, reply: Any) -> Unwrapped:
        # Cloudflare wraps the reply.
        is_wrapped = isinstance(reply, dict) and "result" in reply and "answers" not in reply
        return Unwrapped.of(reply["result"] if is_wrapped else reply)

    def read_answer(self, reply: Any, asked: Asked) -> OracleAnswer:
        question, wire = asked.question, reply["answers"][asked.id]
        type = wire.get("type", _WIRE_TYPES[question.type])
        if type in ("refusal", "unsupported"):
            raise Refused
        if type != _WIRE_TYPES[question.type]:
            raise Unusable("the answer is of another type than the question")
        if question.type == "yes_no":
            return OracleAnswer.yes_no(wire["noul"])
        if question.type == "choice":
            return OracleAnswer.chosen(question, wire["choice"], wire.get("probabilities"), wire.get("confidence"))
        return OracleAnswer.ranked(question, wire["probabilities"], wire.get("confidence"))

    def write_reply(self, answers: Sequence[tuple[Asked, OracleAnswer]], model: str | None) -> Any:
        return {
            "model": model or "",
            "answers": {asked.id: _write(asked.question, answer) for asked, answer in answers},
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }


def _wire_question(question: Question) -> dict[str, Any]:
    wire = {"type": _WIRE_TYPES[question.type], "instructions": question.instructions}
    return wire if question.criteria is None else wire | {"criteria": question.criteria}


@remembered
def _read_questions(text: bytes) -> tuple[dict[str, Question], bool]:
    sent, questions = jsontext.parse(text), {}
    for id, wire in sent.items() if isinstance(sent, dict) else ():
        with suppress(*WRONG_SHAPE):
            questions[id] = Question.of(_TYPES[wire["type"]], wire.get("instructions"), wire.get("criteria"))
    return questions, not questions or len(questions) < len(sent)


def _write(question: Question, answer: OracleAnswer) -> dict[str, Any]:
    if question.type == "yes_no":
        return {"type": "noul", "noul": answer.probability_of_yes}
    scores = {"confidence": answer.confidence, "probabilities": answer.distribution}
    if question.type == "choice":
        return {"type": "choice", "choice": answer.value, **scores}
    legend = {str(level): text for level, text in enumerate(question.criteria)}
    return {"type": "score", "score": answer.mean_level, "legend": legend, **scores}
