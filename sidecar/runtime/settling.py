"""Settling a question: whether an oracle's answer replaces the own answer, and which leg has the last word."""

import orjson
from msgspec.structs import replace

from sidecar.core import jsontext
from sidecar.core.consult import Leg, Settlement
from sidecar.core.gate import Mode, settle
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import FAILURES, Reason
from sidecar.core.withdrawal import GateName
from sidecar.runtime.offload import LARGE
from sidecar.runtime.request import ConsultRequest, QuestionToSettle
from sidecar.runtime.withdrawal_cache import WithdrawalCache


def own_answer_stands(question: QuestionToSettle, oracle: str, reason: Reason) -> Settlement:
    own = question.own_answer
    return Settlement(question.id, oracle, reason, own_answer=own, emitted=own, gate=question.gates.get(oracle))


def too_late(leg: Leg) -> Leg:
    """The caller has probably gone on with its own answer, and an override that never happened must not be graded."""
    if leg.reason is not Reason.ANSWERED:
        return leg
    return replace(leg, reason=Reason.SHED, answers=(), detail="the sidecar could not pass the answer on in time")


def settled(
    leg: Leg, question: QuestionToSettle, request: ConsultRequest, mode: Mode, withdrawals: WithdrawalCache
) -> Leg:
    """The leg that asked this question, with what its gate made of the answer."""
    if leg.reason is not Reason.ANSWERED or (answer := leg.answer) is None:
        return replace(leg, settlements=(own_answer_stands(question, leg.oracle, leg.reason),))
    own, misfit, why_withdrawn = question.own_answer, None, None
    if (gate := question.gates.get(leg.oracle)) and request.decision:
        decision, fingerprint = request.decision.name, question.fingerprints[leg.oracle]
        own_version = request.arrival.own_version
        key = MeasurementKey(leg.oracle, decision, question.id, leg.model, fingerprint, own_version, leg.endpoint)
        misfit, why_withdrawn = gate.misfit(key), withdrawals.why(GateName(decision, leg.oracle, gate.id))
    reason = settle(
        # No option is that long, so unparsed it differs from them all just the same.
        jsontext.parse(own) if len(own) <= LARGE else own,
        answer,
        option_count=len(question.question.options),
        mode=mode,
        gate=None if misfit or why_withdrawn else gate,
    )
    emitted = orjson.dumps(answer.value) if reason is Reason.APPLIED else own
    settlement = Settlement(question.id, leg.oracle, reason, own, emitted, gate, misfit, why_withdrawn)
    return replace(leg, reason=reason, settlements=(settlement,))


def keep_first_settled(standing: dict[str, Settlement], leg: Leg) -> None:
    """By question: the first oracle that gives a view has the last word, and until then the last failure stands."""
    for settlement in leg.settlements:
        if settlement.question not in standing or standing[settlement.question].reason in FAILURES:
            standing[settlement.question] = settlement
