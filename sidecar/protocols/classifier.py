"""Hugging Face style classifiers, which answer with a list of `label` and `score`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from sidecar.core import jsontext
from sidecar.core.answer import PLACES, OracleAnswer, Scalar, Unusable
from sidecar.core.consult import Asked
from sidecar.core.question import Option, Question, label
from sidecar.protocols.base import (
    ONLY_QUESTION,
    OPEN_QUESTION,
    WRONG_SHAPE,
    Incoming,
    Options,
    Protocol,
    Unwrapped,
    prose,
)
from sidecar.protocols.spellings import word

# Logits are no probabilities, so there is no answer to read from them.
_RAW_SCORES = re.compile(rb'"function_to_apply"\s*:\s*"none"', re.IGNORECASE)
_ROUNDING = 0.011


class Classifier(Protocol):
    name = "classifier"
    takes = ("zero_shot", "hypothesis_template", "template")
    other_paths = ("predict",)
    question_fields = ("parameters",)
    probe = (Protocol.probe[0], OPEN_QUESTION)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        template, hypothesis = options.template or {}, options.hypothesis_template
        if not isinstance(parameters := template.get("parameters", {}), dict):
            raise ValueError("template.parameters must be a table")
        if "inputs" in template or "candidate_labels" in parameters:
            raise ValueError("template adds fields; inputs and candidate_labels come from the input and the question")
        if _RAW_SCORES.search(orjson.dumps(parameters)):
            raise ValueError('function_to_apply = "none" gives logits, and a gate needs probabilities')
        if hypothesis is not None and not options.zero_shot:
            raise ValueError("hypothesis_template means nothing with zero_shot = false")
        if hypothesis is not None and not _has_place_for_label(hypothesis):
            raise ValueError("hypothesis_template must hold {} once, for the label; write other braces as {{ and }}")

    def scalars(self, question: Question) -> tuple[Scalar, ...]:
        return ("top_probability", "margin")

    def build(self, id: str, question: Question, input: bytes, model: str | None) -> bytes:
        body: dict[str, Any] = {"inputs": orjson.Fragment(jsontext.as_text(input)), **(self.options.template or {})}
        if self.options.zero_shot:
            parameters: dict[str, Any] = {"candidate_labels": [_candidate(question, o) for o in question.options]}
            parameters |= body.get("parameters", {})
            if hypothesis := self.options.hypothesis_template:
                # The server puts the label in with Python's `format`.
                instructions = prose(question.instructions).replace("{", "{{").replace("}", "}}")
                parameters["hypothesis_template"] = hypothesis.replace("$instructions", instructions)
            body["parameters"] = parameters
        return orjson.dumps(body)

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        input = members.get("inputs", b"null")
        if input.startswith(b"[") or _RAW_SCORES.search(members.get("parameters", b"")):
            return Incoming(input, {}, opaque=True)
        try:
            parameters = jsontext.parse(members["parameters"])
            labels = parameters["candidate_labels"]
            criteria = dict.fromkeys(map(str.strip, labels.split(",") if isinstance(labels, str) else labels))
            question = Question.of("choice", parameters.get("hypothesis_template"), criteria)
        except WRONG_SHAPE:
            question = OPEN_QUESTION
        return Incoming(input, {ONLY_QUESTION: question})

    def open_reply(self, reply: Any) -> Unwrapped:
        with suppress(*WRONG_SHAPE):
            return Unwrapped.of(reply)._replace(has_answers=bool(_scores(reply)))
        return Unwrapped.of(reply)

    def read_answer(self, reply: Any, asked: Asked) -> OracleAnswer:
        question, scores = asked.question, _scores(reply)
        if not question.options:
            return OracleAnswer.ranked(question, scores)
        options = {name: _option(question, name) for name in scores}
        if options[max(scores, key=scores.__getitem__)] is None:
            raise Unusable("the likeliest label is not an offered option")
        shares = {label(option): scores[name] for name, option in options.items() if option is not None}
        answer = OracleAnswer.ranked(question, shares)
        if question.type != "yes_no" or len(shares) == 2:
            return answer
        other_side = _unlisted_side(shares[label(answer.value)], sum(scores.values()))
        return OracleAnswer.ranked(question, shares | {label(not answer.value): round(other_side, PLACES)})

    def write_reply(self, answers: Sequence[tuple[Asked, OracleAnswer]], model: str | None) -> Any:
        listed = []
        for asked, answer in answers:
            names = {label(option): _name(asked.question, option) for option in asked.question.options}
            for name, score in sorted((answer.distribution or {}).items(), key=lambda entry: -entry[1]):
                listed.append({"label": names.get(name, name), "score": score})
        return listed

    def shaped_for(self, request: bytes, written: Any) -> Any:
        """Hugging Face nests the list for text classification. Servers that take no `parameters` do not."""
        with suppress(*WRONG_SHAPE):
            parameters = jsontext.members(jsontext.members(request)["parameters"])
            if "candidate_labels" not in parameters:
                top_k = parameters.get("top_k", b"")
                return [written[: int(top_k)] if top_k.isdigit() else written]
        return written


def _unlisted_side(listed: float, total: float) -> float:
    """The score of yes or no, from that of the other, which is the likeliest label, and the total of all labels."""
    # Labels that share one probability leave no more than the likeliest has. Otherwise each was scored by itself.
    is_shared = -_ROUNDING < 1 - total <= listed
    return max(1 - (total if is_shared else listed), 0.0)


def _has_place_for_label(hypothesis: str) -> bool:
    with suppress(*WRONG_SHAPE):
        return hypothesis.format("one") != hypothesis.format("another")
    return False


def _candidate(question: Question, option: Option) -> str:
    if question.type == "choice":
        return label(option)
    return prose(question.describe(option)) or word(bool(option))


def _spellings(question: Question, option: Option) -> tuple[str, ...]:
    return _candidate(question, option), label(option), prose(question.describe(option))


def _name(question: Question, option: Option) -> str:
    """A label for this option and no other, since two levels may have one description."""
    return next((name for name in _spellings(question, option) if _option(question, name) == option), label(option))


def _option(question: Question, name: str) -> Option | None:
    """A model's label names an option by the option itself or by its description, in any case."""
    if name in question.options:
        return name
    # Every candidate label comes before any index, since a level may be named "1" and not be the second.
    for spellings in zip(*(_spellings(question, option) for option in question.options), strict=True):
        for fold in (str, str.casefold):
            if fold(name) in (folded := list(map(fold, spellings))):
                return question.options[folded.index(fold(name))]
    return None


def _scores(reply: Any) -> dict[str, Any]:
    if isinstance(reply, list) and (isinstance(reply[0], list) or "labels" in reply[0]):
        reply = reply[0]
    if isinstance(reply, dict) and "labels" in reply:
        return dict(zip(map(label, reply["labels"]), reply["scores"], strict=True))
    return {label(entry["label"]): entry["score"] for entry in ([reply] if isinstance(reply, dict) else reply)}
