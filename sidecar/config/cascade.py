"""A gate's place among a decision's oracles: which cases reach it, and what would judge it there."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.config import schema
from sidecar.config.context import Context
from sidecar.config.settings import OracleSettings, QuestionSettings
from sidecar.core.gate import Escalate, Gate, Reference

#: What is suggested for the mirror that judges a gate on agreement.
MIRROR_SHARE = 0.02


def placed(question: QuestionSettings, escalate: Escalate, oracles: Sequence[OracleSettings]) -> QuestionSettings:
    """The question, with what follows from the order of these oracles."""
    names, gates = [each.name for each in oracles], question.gates
    if escalate == "unsure":
        before = {name: tuple(each for each in names[:place] if each in gates) for place, name in enumerate(names)}
        agreed_with = {gate.agree_with.oracle for gate in gates.values() if gate.agree_with}
        question = replace(question, gated_before=before, references=frozenset(agreed_with - gates.keys()))
    for oracle in (each for each in oracles if each.name in gates and gates[each.name].measured):
        gate = gates[oracle.name]
        why = _why_other_traffic(question, oracle.name, oracles) or (
            gate.agree_with and _why_another_reference(question, gate.agree_with, oracles)
        )
        if why:
            question = replace(question, misplaced={**question.misplaced, oracle.name: why})
    return question


def holds_answers_back(question: QuestionSettings, oracle: str) -> bool:
    """Then what the oracle says is not what the application gets, and to agree with it promises nothing."""
    gate = question.gates.get(oracle)
    return gate is not None and (gate.operator != ">=" or set(gate.thresholds.values()) != {0})


def deadline_for(calls_ms: float) -> int:
    """With a tenth to spare, and rounded up."""
    return 50 * math.ceil(1.1 * calls_ms / 50)


def behind_a_gate_out_of_force(oracle: str, state: str) -> str:
    return f"the gate was measured on the cases that the gate for {oracle} passes on, and that gate {state}"


def _why_other_traffic(question: QuestionSettings, oracle: str, oracles: Sequence[OracleSettings]) -> str | None:
    measured, now = dict(question.gates[oracle].after or ()), question.gates_before(oracle)
    if measured == now:
        unfit = (each.name for each in oracles if each.name in now and question.foreseen_misfit(each))
        return next((behind_a_gate_out_of_force(name, "does not fit") for name in unfit), None)
    if measured.keys() == now.keys():
        changed = next(name for name in now if now[name] != measured[name])
        return behind_a_gate_out_of_force(changed, "has changed since")
    return f"the gate was measured on {_cases(list(measured))}, and here it would get {_cases(list(now))}"


def _cases(gated_before: Sequence[str]) -> str:
    if not gated_before:
        return "cases that no gate has filtered"
    return f"only the cases that {' and '.join(gated_before)} passed on as unsure"


def _why_another_reference(
    question: QuestionSettings, measured: Reference, oracles: Sequence[OracleSettings]
) -> str | None:
    said = f"the gate was measured on agreement with {measured.oracle}"
    if (oracle := next((each for each in oracles if each.name == measured.oracle), None)) is None:
        return f"{said}, which is not one of the decision's oracles"
    if not oracle.may_be(measured.model):
        return f"{said} as model {measured.model!r}, not {oracle.pin!r}"
    if measured.fingerprint not in (None, question.fingerprints[oracle.name]):
        return f"{said}, whose question has changed since"
    return None


def check_judged(key: str, gate: Gate, oracle: OracleSettings, table: schema.DecisionKeys, context: Context) -> None:
    """In enforce mode. Nobody sees the cases that these kinds of gate take, unless a sample is set aside."""
    fault = context.checker.fault
    if gate.terms.acts_alone and table.enforce_share == 1 and not table.review_share:
        cure = "set enforce_share under 1, so that people still decide some, or set review_share"
        fault(key, f"this gate acts alone, and nothing would judge its answers; {cure}")
    if gate.agree_with:
        dear = gate.agree_with.oracle
        said, following = f"this gate was measured on agreement with {dear}", table.oracles.index(oracle.name) + 1
        if table.escalate != "unsure" or table.oracles[following : following + 1] != (dear,):
            fault(key, f'{said}, so it needs escalate = "unsure", and {dear} right after {oracle.name} in oracles')
        if not (oracle.mirror and oracle.mirror.oracle == dear and oracle.mirror.share):
            cure = f'give oracles.{oracle.name} mirror = {{ oracle = "{dear}", share = {MIRROR_SHARE} }}'
            fault(key, f"{said}, and nothing would judge its answers; {cure}")
