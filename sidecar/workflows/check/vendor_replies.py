"""Sample replies in the vendors' own shapes, put through the parsers.

Replay writes each reply that it then reads, so by itself it cannot see a field that both sides misname.
"""

import math
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import msgspec

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS
from sidecar.core.consult import Asked
from sidecar.core.question import Question, QuestionType, same_answer
from sidecar.protocols import PROTOCOLS
from sidecar.protocols.base import Options, Protocol
from sidecar.workflows.check.results import CheckResult, judged

NAME = "vendor replies"

_QUESTIONS = {
    "choice": Question.of("choice", "Which queue?", {"login": "Signing in", "refund": "Money back"}),
    "yes_no": Question.of("yes_no", "Is it urgent?", None),
    "score": Question.of("score", "How urgent?", ["low", "fair", "high"]),
}


class Sample(msgspec.Struct, frozen=True):
    type: QuestionType
    reply: str
    expect: dict[str, Any]


def samples() -> dict[str, list[Sample]]:
    """By protocol. `json` has none, since the user's configuration defines its shape."""
    text = files("sidecar.workflows.check").joinpath("vendor_replies.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, list[Sample]])


def check_parser(protocol_name: str) -> CheckResult | None:
    """None if there is no sample. They are replies to the default request, so the user's options play no part."""
    if not (found := samples().get(protocol_name)):
        return None
    protocol, parser = PROTOCOLS[protocol_name](Options()), f"the {protocol_name} parser"
    faults = [f"on a {each.type} reply, {parser} {fault}" for each in found for fault in _misreadings(protocol, each)]
    cure = "This is a bug in oracle-sidecar: do not deploy this build, and report it"
    return judged(NAME, faults, f"{parser} read every sample in the vendor's own shape ({len(found)})", cure)


def _misreadings(protocol: Protocol, sample: Sample) -> Iterator[str]:
    try:
        opened = protocol.open_reply(jsontext.parse(sample.reply.encode()))
        answer = protocol.read_answer(opened.content, Asked("sample", _QUESTIONS[sample.type], ""))
    except Exception as error:
        yield f"raised {error!r}"
        return
    usage = opened.usage and [opened.usage.input_tokens, opened.usage.output_tokens]
    read = {"answer": answer.value, "model": opened.model, "usage": usage} | {s: answer.score(s) for s in SCALARS}
    for name, expected in sample.expect.items():
        is_close = isinstance(score := read[name], float) and math.isclose(score, expected, abs_tol=1e-6)
        if not (is_close or same_answer(read[name], expected)):
            yield f"read {name} {read[name]!r} and not {expected!r}"
