"""Any JSON API: a request template, and JMESPath to find the answer in the reply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import jmespath
import orjson

from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer, Scalar, Unusable
from sidecar.core.consult import Asked
from sidecar.core.question import Question, label
from sidecar.protocols.base import (
    ONLY_QUESTION,
    OPEN_QUESTION,
    TEMPLATE_SLOT,
    WRONG_SHAPE,
    Incoming,
    Options,
    Protocol,
    Unwrapped,
    prose,
)

_INDEX = re.compile(r"\[\s*-?\d+\s*\]")


class JsonApi(Protocol):
    name = "json"
    takes = ("template", "read")
    question_fields = ()
    probe = (Question.of("choice", "Is this a greeting?", {"yes": "It is", "no": "It is not"}), OPEN_QUESTION)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.template is None or "$input" not in orjson.dumps(options.template).decode():
            raise ValueError('the json protocol needs a template that holds "$input"')
        if not (options.read.score or options.read.probabilities):
            raise ValueError("the json protocol needs read.score or read.probabilities")
        self.model_field = next((name for name, part in options.template.items() if part == "$model"), None)
        #: The lists in a reply from which `read` takes one item.
        self._indexed = []
        for path in filter(None, (options.read.answer, options.read.score, options.read.probabilities)):
            if index := _INDEX.search(path):
                with suppress(ValueError):
                    self._indexed.append(jmespath.compile(path[: index.start()].rstrip("| ") or "@"))

    def scalars(self, question: Question) -> tuple[Scalar, ...]:
        has: dict[Scalar, bool] = {
            "top_probability": True,
            "margin": question.type == "yes_no" or "probabilities" in self.paths,
            "confidence": "confidence" in self.paths,
        }
        return tuple(scalar for scalar, present in has.items() if present)

    def build(self, id: str, question: Question, input: bytes, model: str | None) -> bytes:
        values = {
            "model": model,
            "instructions": question.instructions,
            "criteria": question.criteria,
            "options": question.options,
        }

        def text(slot: re.Match[str]) -> str:
            return prose(jsontext.parse(jsontext.as_text(input)) if slot[1] == "input" else values[slot[1]])

        def fill(part: Any) -> Any:
            if isinstance(part, dict):
                return {name: fill(value) for name, value in part.items()}
            if isinstance(part, list):
                return [fill(value) for value in part]
            if isinstance(part, str) and (slot := TEMPLATE_SLOT.fullmatch(part)):
                return orjson.Fragment(input) if slot[1] == "input" else values[slot[1]]
            return TEMPLATE_SLOT.sub(text, part) if isinstance(part, str) else part

        return orjson.dumps(fill(self.options.template))

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        return Incoming(jsontext.join(members), {ONLY_QUESTION: OPEN_QUESTION})

    def open_reply(self, reply: Any) -> Unwrapped:
        model = None
        with suppress(*WRONG_SHAPE):
            model = self.paths.find("model", reply)
        return Unwrapped.of(reply)._replace(model=model)

    def is_batch(self, request: bytes, reply: Any) -> bool:
        with suppress(*WRONG_SHAPE):
            found = (path.search(reply) for path in self._indexed)
            if lengths := {len(results) for results in found if isinstance(results, list) and len(results) > 1}:
                return not lengths.isdisjoint(_input_lengths(self.options.template, request))
        return False

    def read_answer(self, reply: Any, asked: Asked) -> OracleAnswer:
        question = asked.question
        answer, score = self.paths.find("answer", reply), self.paths.find("score", reply)
        probabilities, confidence = self.paths.find("probabilities", reply), self.paths.find("confidence", reply)
        if isinstance(probabilities, list):
            names = map(label, question.options or range(len(probabilities)))
            probabilities = dict(zip(names, probabilities, strict=True))
        if probabilities is None and "answer" in self.paths:
            scored = OracleAnswer.chosen(question, answer, {label(answer): score}, confidence)
        elif probabilities is None:
            if question.options and question.type != "yes_no":
                raise Unusable("without read.answer, read.score can only answer a yes_no question")
            return OracleAnswer.yes_no(score, confidence)
        elif question.type == "choice" and "answer" in self.paths:
            scored = OracleAnswer.chosen(question, answer, probabilities, confidence)
        else:
            scored = OracleAnswer.ranked(question, probabilities, confidence)
        if question.type != "yes_no":
            return scored
        top = scored.top_probability or 0.0
        return OracleAnswer.yes_no(top if scored.value else 1 - top, confidence)

    def write_reply(self, answers: Sequence[tuple[Asked, OracleAnswer]], model: str | None) -> Any:
        reply: dict[str, Any] = {}
        for asked, answer in answers:
            said, shares = answer.value, answer.distribution or {}
            if asked.question.type == "yes_no":
                said, shares = _leading_side(answer)
            score = shares.get(label(said))
            values = {
                "answer": said,
                "score": score if "answer" in self.paths else (answer.distribution or {}).get("true", score),
                "model": model,
                "probabilities": shares,
                "confidence": answer.confidence,
            }
            reply = self.paths.write(values)
        return reply


def _input_lengths(template: Any, sent: bytes) -> Iterator[int]:
    """Of each list that was sent where the template has one input."""
    if template in ("$input", ["$input"]) and sent.startswith(b"["):
        yield len(jsontext.items(sent))
    elif isinstance(template, dict) and sent.lstrip().startswith(b"{"):
        for name, raw in jsontext.members(sent).items():
            yield from _input_lengths(template.get(name), raw)


def _leading_side(answer: OracleAnswer) -> tuple[bool, dict[str, float]]:
    """A yes or no, with probabilities from which that of yes is read back to the last bit."""
    yes, shares = answer.probability_of_yes, answer.distribution or {}
    if answer.value:
        return True, shares
    return (False, {"true": yes, "false": 1 - yes}) if 1 - (1 - yes) == yes else (True, {"true": yes})
