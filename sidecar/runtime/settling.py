"""Settling a question: whether an oracle's answer replaces the own answer, and which leg has the last word."""

from collections.abc import Container, Sequence

import orjson
from msgspec.structs import replace

from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Leg, Settlement
from sidecar.core.gate import Mode, settle
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import FAILURES, Reason
from sidecar.core.withdrawal import GateName
from sidecar.runtime.offload import LARGE
from sidecar.runtime.request import ConsultRequest, QuestionToSettle
from sidecar.runtime.withdrawal_cache import WithdrawalCache


def own_answer_stands(question: QuestionToSettle, oracle: str, reason: Reason) -> Settlement:
    own, gate = question.own_answer, question.settings.gates.get(oracle)
    return Settlement(question.id, oracle, reason, own_answer=own, emitted=own, gate=gate)


def failed(leg: Leg, questions: Sequence[QuestionToSettle]) -> Leg:
    """A leg that answered none of these."""
    asked = tuple(each.put_to(leg.oracle) for each in questions)
    kept = tuple(own_answer_stands(each, leg.oracle, leg.reason) for each in questions)
    return replace(leg, asked=asked, settlements=kept)


def too_late(leg: Leg) -> Leg:
    """The caller has probably gone on with its own answer, and an override that never happened must not be graded."""
    if leg.reason is not Reason.ANSWERED:
        return leg
    return replace(leg, reason=Reason.SHED, answers=(), detail="the sidecar could not pass the answer on in time")


def add_worked_out(legs: list[Leg], question: QuestionToSettle) -> str | None:
    """To the leg of a question that it needs, among one oracle's. Says why, if it has no answer."""
    place, result, why = _worked_out(legs, question)
    leg = legs[place]
    legs[place] = replace(leg, asked=(*leg.asked, question.put_to(leg.oracle)), answers=(*leg.results, result))
    return why


def _worked_out(legs: Sequence[Leg], question: QuestionToSettle) -> tuple[int, OracleAnswer | Reason, str | None]:
    rule = question.settings.when
    assert rule
    found = {
        asked.id: (place, result)
        for place, leg in enumerate(legs)
        for asked, result in zip(leg.asked, leg.results, strict=True)
    }
    distributions = {}
    for name in rule.needs:
        place, needed = found[name]
        if isinstance(needed, Reason):
            return place, needed, f"question {name} ended in {needed}"
        if not needed.distribution:
            return place, Reason.MALFORMED, f"the answer to {name} has no probabilities"
        distributions[name] = needed.distribution
    # Its gate was measured on one model's answers.
    if len({legs[found[name][0]].model for name in rule.needs}) > 1:
        return place, Reason.MALFORMED, "different models answered the questions that it needs"
    if (answer := rule.answer(distributions)) is None:
        return place, Reason.MALFORMED, "the options whose probabilities are left out could turn it"
    return place, answer, None


def settled(
    leg: Leg, request: ConsultRequest, mode: Mode, withdrawals: WithdrawalCache, unsettled: Container[str]
) -> Leg:
    """The leg, with what each question's gate made of its answer.

    A question that is settled already was asked again only for one that is worked out from it, so it is in shadow here.
    """
    settlements = []
    for asked, result in zip(leg.asked, leg.results, strict=True):
        question = request.questions[asked.id]
        settlements.append(
            own_answer_stands(question, leg.oracle, result)
            if isinstance(result, Reason)
            else _settlement(question, result, leg, request, mode if asked.id in unsettled else "shadow", withdrawals)
        )
    reason = leg.reason if request.names_questions else settlements[0].reason
    return replace(leg, reason=reason, settlements=tuple(settlements))


def _settlement(
    question: QuestionToSettle,
    answer: OracleAnswer,
    leg: Leg,
    request: ConsultRequest,
    mode: Mode,
    withdrawals: WithdrawalCache,
) -> Settlement:
    own, misfit, why_withdrawn = question.own_answer, None, None
    if gate := question.settings.gates.get(leg.oracle):
        decision, fingerprint = question.settings.decision, question.settings.fingerprints[leg.oracle]
        own_version = request.arrival.own_version
        key = MeasurementKey(leg.oracle, decision, question.id, leg.model, fingerprint, own_version, leg.endpoint)
        assert request.decision
        misfit = gate.misfit(key)
        why_withdrawn = withdrawals.why(GateName(decision, leg.oracle, gate.id), request.decision.former_id)
    reason = settle(
        # No option is that long, so unparsed it differs from them all just the same.
        jsontext.parse(own) if len(own) <= LARGE else own,
        answer,
        option_count=len(question.wording.options),
        mode=mode,
        gate=None if misfit or why_withdrawn else gate,
    )
    emitted = orjson.dumps(answer.value) if reason is Reason.APPLIED else own
    return Settlement(question.id, leg.oracle, reason, own, emitted, gate, misfit, why_withdrawn, answer, leg.model)


def keep_first_settled(standing: dict[str, Settlement], leg: Leg) -> None:
    """By question: the first oracle that gives a view has the last word, and until then the last failure stands."""
    for settlement in leg.settlements:
        if settlement.question not in standing or standing[settlement.question].reason in FAILURES:
            standing[settlement.question] = settlement
