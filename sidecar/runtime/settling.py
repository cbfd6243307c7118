"""Settling a question: whether an oracle's answer replaces the own answer, and which leg has the last word."""

from collections.abc import Container, Sequence

import orjson
from msgspec.structs import replace

from sidecar.config.cascade import behind_a_gate_out_of_force
from sidecar.config.settings import DecisionSettings
from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Leg, Settlement
from sidecar.core.gate import Escalate, Gate, Mode, can_override, settle
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import FAILURES, Reason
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


class Cascade:
    """Takes each oracle's legs in turn, and keeps what stands for each question."""

    def __init__(
        self,
        request: ConsultRequest,
        mode: Mode | None,
        withdrawals: WithdrawalCache,
        mirrored: Container[str] = (),
    ) -> None:
        """`mirrored` has the oracles within whose mirror's share this case is."""
        self._request, self._mode, self._withdrawals, self._mirrored = request, mode, withdrawals, mirrored
        self.standing: dict[str, Settlement] = {}
        #: The questions that go on to the next oracle.
        self.unsettled = list(request.questions)
        #: The oracles and questions whose gates did not fit their replies.
        self._unfit: set[tuple[str, str]] = set()

    def settle(self, legs: Sequence[Leg]) -> list[Leg]:
        """One oracle's legs, with what each question's gate made of its answer."""
        if (decision := self._request.decision) is None:
            return list(legs)
        is_escalation = any(self.standing[id].reason not in FAILURES for id in self.unsettled if id in self.standing)
        settled = [self._settled(leg, decision, is_escalation) for leg in legs]
        for each in (each for leg in settled for each in leg.settlements if each.question in self.unsettled):
            if each.answer is None and (before := self.standing.get(each.question)):
                each = replace(each, earlier=before if before.answer else before.earlier)
            if each.misfit:
                self._unfit.add((each.oracle, each.question))
            self.standing[each.question] = each
        self.unsettled = [id for id in self.unsettled if _goes_on(self.standing[id], decision.escalate)]
        return settled

    def _settled(self, leg: Leg, decision: DecisionSettings, is_escalation: bool) -> Leg:
        settlements = [
            self._settlement(self._request.questions[asked.id], result, leg, decision)
            for asked, result in zip(leg.asked, leg.results, strict=True)
        ]
        reason = leg.reason if decision.names_questions else settlements[0].reason
        return replace(
            leg, reason=reason, role="escalation" if is_escalation else leg.role, settlements=tuple(settlements)
        )

    def _settlement(
        self, question: QuestionToSettle, answer: OracleAnswer | Reason, leg: Leg, decision: DecisionSettings
    ) -> Settlement:
        """A question that is settled already is in shadow here: all were asked at once, or another needs its answer."""
        settings, own, is_reached = question.settings, question.own_answer, question.id in self.unsettled
        gate, misfit, why_withdrawn = settings.gates.get(leg.oracle), None, None
        is_sampled = is_reached and gate is not None and self._is_sampled(gate, leg.oracle, decision)
        if isinstance(answer, Reason):
            return replace(own_answer_stands(question, leg.oracle, answer), is_sampled=is_sampled)
        clears = True if leg.oracle in settings.references else None
        if gate:
            fingerprint, own_version = settings.fingerprints[leg.oracle], self._request.arrival.own_version
            asked = leg.oracle, decision.name, question.id, leg.model, fingerprint, own_version, leg.endpoint
            misfit = settings.misfit(leg.oracle, MeasurementKey(*asked))
            if gate.after and not misfit:
                misfit = self._why_other_cases_reach(gate, question, decision)
            why_withdrawn = self._withdrawals.why(settings.gate_name(leg.oracle), decision.former_id)
            clears = None if misfit or why_withdrawn else gate.fires(answer)
        clears = clears if can_override(len(question.wording.options)) else None
        reason = settle(
            # No option is that long, so unparsed it differs from them all just the same.
            jsontext.parse(own) if len(own) <= LARGE else own,
            answer,
            mode=(is_reached and self._mode) or "shadow",
            clears=clears,
        )
        emitted = orjson.dumps(answer.value) if reason is Reason.APPLIED else own
        said = gate, misfit, why_withdrawn, answer, leg.model
        return Settlement(question.id, leg.oracle, reason, own, emitted, *said, is_reached and bool(clears), is_sampled)

    def _is_sampled(self, gate: Gate, oracle: str, decision: DecisionSettings) -> bool:
        if self._mode != decision.mode:
            return gate.ignores_own_answer
        return gate.agree_with is not None and self._mode == "enforce" and oracle in self._mirrored

    def _why_other_cases_reach(self, gate: Gate, question: QuestionToSettle, decision: DecisionSettings) -> str | None:
        """An earlier gate that is out of force passes every case on."""
        for oracle, _ in gate.after or ():
            if (oracle, question.id) in self._unfit:
                return behind_a_gate_out_of_force(oracle, "does not fit")
            if self._withdrawals.is_withdrawn(question.settings.gate_name(oracle), decision.former_id):
                return behind_a_gate_out_of_force(oracle, "is withdrawn")
        return None


def _goes_on(settlement: Settlement, escalate: Escalate) -> bool:
    return not settlement.clears if escalate == "unsure" else settlement.reason in FAILURES
