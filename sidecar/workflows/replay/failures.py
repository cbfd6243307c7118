"""Forcing one failure on every consult, as near to where it would really happen as can be done offline."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_FLOOR, Decimal

import jmespath
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, OracleSettings, QuestionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Asked
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.question import Option, Question, label, same_answer
from sidecar.core.reasons import SETTLED, Reason
from sidecar.core.when import When
from sidecar.runtime.oracles.transport import Call, Failure, Reply
from sidecar.workflows.replay.recorded import made_reply

#: The ways of failing that every application must survive, and the reason that each gives.
FIVE_MODES = {
    "raising": Reason.UPSTREAM_ERROR,
    "timing out": Reason.TIMEOUT,
    "rate-limited": Reason.RATE_LIMITED,
    "unconfigured": Reason.UNCONFIGURED,
    "below threshold": Reason.BELOW_THRESHOLD,
}
FORCEABLE = [r for r in Reason if r is Reason.BELOW_THRESHOLD or (r not in SETTLED and r is not Reason.ANSWERED)]

_STATUSES = {Reason.UPSTREAM_ERROR: 500, Reason.RATE_LIMITED: 429, Reason.BAD_REQUEST: 400}
_ANY_GATE = Gate(scalar="top_probability", operator=">=", threshold=1, reason="a stand-in", measured=False, models=())
_UNNAMED_MODEL = "stand-in"
#: Enough to make one option the likeliest.
_LEAD = 1e-6
#: Parsers round to 12 places, which would lift the very narrowest miss onto the threshold.
_MISS_PLACES = Decimal("1e-10")


def forceable(name: str) -> Reason:
    if name not in FORCEABLE:
        raise BadInput(f"--fail takes one of {', '.join(FORCEABLE)}, not {name!r}")
    return Reason(name)


def can_be_missed(gate: Gate, question: Question) -> bool:
    """Can a reply score too low for it? The likelier of yes and no, for one, never has under a half."""
    lowest = 0.5 if (question.type, gate.scalar) == ("yes_no", "top_probability") else 0.0
    gates = map(gate.for_answer, question.options or ("unsure",))
    return all((each.narrowest_miss() or 0.0) >= lowest + 10 * _LEAD for each in gates)


def with_failure(settings: Settings, reason: Reason) -> Settings:
    """The part of a failure that lies in the settings."""

    def decision(decision: DecisionSettings) -> DecisionSettings:
        if reason is Reason.PRECONDITION:
            return replace(decision, precondition=jmespath.compile("`false`"))
        if reason is not Reason.BELOW_THRESHOLD:
            return decision
        questions = {
            id: replace(
                question,
                gates={name: _fitting_gate(question, oracles[name]) for name in decision.oracles},
                misplaced={},
            )
            for id, question in decision.questions.items()
        }
        return with_unsure_rules(replace(decision, questions=questions), {}, narrowly=False)

    def oracle(oracle: OracleSettings) -> OracleSettings:
        if reason is Reason.BELOW_THRESHOLD and oracle.model is None:
            return replace(oracle, pin=_UNNAMED_MODEL)
        return (
            replace(oracle, key_fault="the key was taken away on purpose") if reason is Reason.UNCONFIGURED else oracle
        )

    oracles = {name: oracle(each) for name, each in settings.oracles.items()}
    return replace(
        settings,
        disabled=reason is Reason.DISABLED,
        oracles=oracles,
        decisions={name: decision(each) for name, each in settings.decisions.items()},
    )


class _UnsureRule(When, frozen=True):
    """However unsure its parts are, a rule may be sure: "all of five" is nearly always false. So its score is set."""

    said: OracleAnswer

    def answer(self, distributions: Mapping[str, Mapping[str, float]]) -> OracleAnswer:
        return self.said


def with_unsure_rules(
    decision: DecisionSettings, own_answers: Mapping[str, bytes], *, narrowly: bool
) -> DecisionSettings:
    """Each question that is worked out misses its gates. It differs from the own answer, where that is known."""

    def unsure(question: QuestionSettings) -> QuestionSettings:
        if question.when is None:
            return question
        said = _unsure(question.wording, own_answers.get(question.id), question.gates.values(), narrowly=narrowly)
        return replace(question, when=_UnsureRule(question.when.alternatives, said))

    return replace(decision, questions={id: unsure(each) for id, each in decision.questions.items()})


def _fitting_gate(question: QuestionSettings, oracle: OracleSettings) -> Gate:
    """Made to fit, so that what holds the answer back is its threshold."""
    gate = question.gates.get(oracle.name)
    if gate is None or not can_be_missed(gate, question.wording):
        gate = _ANY_GATE
    anywhere = {"measured": False, "oracle": None, "fingerprint": None, "endpoint": None, "host": None, "after": None}
    return replace(gate, **anywhere, models=(oracle.model,), question=question.name)


@dataclass
class Failing:
    """The part of a failure that lies with the oracle."""

    reason: Reason
    oracle: OracleSettings
    settings: Settings
    #: Miss the threshold by as little as possible.
    narrowly: bool = False
    #: The body of each call.
    sent: list[bytes] = field(default_factory=list)

    async def send(self, call: Call) -> Reply:
        self.sent.append(call.body)
        if self.reason is Reason.TIMEOUT:
            await asyncio.Event().wait()
        if self.reason in _STATUSES:
            return Reply(_STATUSES[self.reason], b'{"error": {"message": "failing on purpose"}}')
        if self.reason is Reason.BELOW_THRESHOLD:
            answers = [(replace(asked, question=asked.question.as_sent), self._unsure(asked)) for asked in call.asked]
            return made_reply(self.oracle, call, answers, self.oracle.model)
        raise Failure(self.reason, "failing on purpose")

    def _unsure(self, asked: Asked) -> OracleAnswer:
        # A call does not name its decision, and several may have a question of this name.
        namesakes = (each for each in self.settings.questions if each.id == asked.id)
        gates = [each.gates[self.oracle.name] for each in namesakes if self.oracle.name in each.gates]
        said = _unsure(asked.question, asked.own_answer, gates, narrowly=self.narrowly)
        return said.renumbered(-asked.question.first_level)


def _unsure(question: Question, own_answer: bytes | None, gates: Iterable[Gate], *, narrowly: bool) -> OracleAnswer:
    """An answer that differs from the own one, with a score that each of these gates must hold back."""
    own, options = jsontext.parse(own_answer or b"null"), question.options or ("unsure",)
    value = next((option for option in options if not same_answer(option, own)), options[0])
    even = max(len(options), 2)
    near_tie = _answer(value, options, 1 / even + _LEAD, 1 / even - _LEAD)

    def just_under(gate: Gate) -> OracleAnswer:
        miss = float(Decimal(repr(gate.for_answer(value).narrowest_miss())).quantize(_MISS_PLACES, ROUND_FLOOR))
        if gate.scalar == "confidence":
            return replace(near_tie, confidence=miss)
        if gate.scalar == "margin":
            return _answer(value, options, (1 - miss) / even + miss, (1 - miss) / even)
        return _answer(value, options, miss, min((1 - miss) / (even - 1), miss - _LEAD))

    gates = list(gates)
    misses = list(map(just_under, gates))
    candidates = [*misses, near_tie] if narrowly else [near_tie, *misses]
    return next((each for each in candidates if not any(gate.fires(each) for gate in gates)), candidates[0])


def _answer(value: Option, options: tuple[Option, ...], top: float, each_other: float) -> OracleAnswer:
    shares = dict.fromkeys(map(label, options), round(each_other, 12)) | {label(value): round(top, 12)}
    return OracleAnswer(value, top, top - each_other, 0.0, shares)
