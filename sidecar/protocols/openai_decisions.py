"""OpenAI's Decisions API: questions and answers are arrays, in the same order."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS, OracleAnswer, Scalar, Unusable
from sidecar.core.consult import Asked
from sidecar.core.question import Question, label
from sidecar.protocols.base import WRONG_SHAPE, Incoming, Refused, SeveralQuestions, prose, remembered, request_body

_WIRE_TYPES = {"yes_no": "predicate", "choice": "choice", "score": "score"}


class OpenAIDecisions(SeveralQuestions):
    name = "openai-decisions"
    endpoint = "decisions"

    def scalars(self, question: Question) -> tuple[Scalar, ...]:
        return ("top_probability", "margin") if question.type == "yes_no" else SCALARS

    def build_all(self, questions: Mapping[str, Question], input: bytes, model: str | None) -> bytes:
        wire = [_wire_question(id, question) for id, question in questions.items()]
        return request_body(model, {"input": orjson.Fragment(jsontext.as_text(input)), "questions": wire})

    def with_names(self, reply: Any, ids: Sequence[str]) -> Any:
        """The place of an answer that has no name tells its question only if none is missing."""
        with suppress(*WRONG_SHAPE):
            answers = [each if isinstance(each, dict) else {} for each in reply["answers"]]
            if len(answers) == len(ids) and all(
                each.get("name") in (None, "", id) for each, id in zip(answers, ids, strict=True)
            ):
                return {"answers": [each | {"name": id} for each, id in zip(answers, ids, strict=True)]}
            return {"answers": [each for each in answers if each.get("name")]}
        return reply

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        return Incoming(members.get("input", b"null"), *_read_questions(members.get("questions", b"[]")))

    def read_answer(self, reply: Any, asked: Asked) -> OracleAnswer:
        question, wire = asked.question, _find(reply["answers"], asked.id)
        if wire["type"] == "refusal":
            raise Refused
        if wire["type"] != _WIRE_TYPES[question.type]:
            raise Unusable("the answer is of another type than the question")
        if question.type == "yes_no":
            return OracleAnswer.yes_no(wire["probability"])
        listed = wire.get("probabilities")
        probabilities = None if listed is None else {label(entry["value"]): entry["probability"] for entry in listed}
        if question.type == "choice":
            return OracleAnswer.chosen(question, wire["choice"], probabilities, wire.get("confidence"))
        return OracleAnswer.ranked(question, probabilities, wire.get("confidence"))

    def write_reply(self, answers: Sequence[tuple[Asked, OracleAnswer]], model: str | None) -> Any:
        return {
            "model": model or "",
            "answers": [_write(asked, answer) for asked, answer in answers],
            "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
        }


def _wire_question(id: str, question: Question) -> dict[str, Any]:
    wire: dict[str, Any] = {"type": _WIRE_TYPES[question.type], "name": id}
    wire["instructions"] = prose(question.instructions)
    if question.type == "choice":
        wire["choices"] = [
            {"value": option, **({"description": prose(text)} if text else {})}
            for option, text in question.criteria.items()
        ]
    elif question.type == "score":
        wire["levels"] = [{"label": prose(level)} for level in question.criteria]
    elif question.criteria:
        # A predicate has no field for these.
        wire["instructions"] += "".join(f"\n{side}: {prose(text)}" for side, text in question.criteria.items())
    return wire


@remembered
def _read_questions(text: bytes) -> tuple[dict[str, Question], bool]:
    sent, questions = jsontext.parse(text), {}
    for position, wire in enumerate(sent if isinstance(sent, list) else ()):
        with suppress(*WRONG_SHAPE):
            questions[str(wire.get("name") or position)] = _read_question(wire)
    return questions, not questions or len(questions) < len(sent)


def _read_question(wire: Any) -> Question:
    instructions = wire.get("instructions")
    if wire["type"] == "predicate":
        return Question.of("yes_no", instructions, None)
    if wire["type"] == "choice" and all(isinstance(choice["value"], str | bool) for choice in wire["choices"]):
        return Question.of("choice", instructions, {c["value"]: c.get("description") for c in wire["choices"]})
    if wire["type"] == "score":
        levels = [level if "description" in level else level["label"] for level in wire["levels"]]
        return Question.of("score", instructions, levels)
    raise ValueError("not a question that has a gradable answer")


def _find(answers: Any, id: str) -> Any:
    """By name. A question that has none is known by its position, and so is an answer that has none."""
    position = int(id) if id.isdecimal() else 0 if len(answers) == 1 else None
    for index, wire in enumerate(answers):
        if wire.get("name") == id or (not wire.get("name") and index == position):
            return wire
    raise Unusable("the answer is missing")


def _write(asked: Asked, answer: OracleAnswer) -> dict[str, Any]:
    question, shares = asked.question, answer.distribution or {}
    wire: dict[str, Any] = {"type": _WIRE_TYPES[question.type], "name": asked.id}
    if question.type == "yes_no":
        return {**wire, "probability": answer.probability_of_yes}
    listed = [{"value": o, "probability": shares[label(o)]} for o in question.options if label(o) in shares]
    if question.type == "choice":
        return {**wire, "choice": answer.value, "confidence": answer.confidence, "probabilities": listed or None}
    listed = [{**entry, "label": prose(question.criteria[entry["value"]])} for entry in listed]
    return {**wire, "score": answer.mean_level, "confidence": answer.confidence, "probabilities": listed}
