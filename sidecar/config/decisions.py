"""One `[decisions.NAME]` table, checked, with its gates."""

from collections.abc import Iterator, Mapping
from typing import Any

import jmespath
from jmespath.functions import Functions
from jmespath.parser import ParsedResult
from msgspec.structs import replace

from sidecar.config import schema
from sidecar.config.context import Context
from sidecar.config.files import read_gate_file
from sidecar.config.settings import DecisionSettings, OracleSettings
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.labels import Vocabulary
from sidecar.core.question import Question, label

_LONGEST_DEADLINE_MS = 600_000


def build_decision(
    name: str, table: schema.Decision, oracles: Mapping[str, OracleSettings], context: Context
) -> DecisionSettings | None:
    key, fault = f"decisions.{name}", context.checker.fault
    context.check_name(key, name)
    if table.mode == "enforce" and table.precondition is None:
        fault(f"{key}.precondition", 'enforce mode needs one; to consult on every request, write "`true`"')
    if not table.oracles:
        fault(f"{key}.oracles", "must not be empty")
    if len(set(table.oracles)) < len(table.oracles):
        fault(f"{key}.oracles", "names an oracle twice")
    for oracle in table.gates.keys() - set(table.oracles):
        fault(f"{key}.gates.{oracle}", "is not one of this decision's oracles")
    precondition = _precondition(f"{key}.precondition", table.precondition, context)
    question = _question(f"{key}.question", table.question, context)
    if unknown := [oracle for oracle in table.oracles if oracle not in oracles]:
        fault(f"{key}.oracles", f"there is no oracle {unknown[0]!r}; there are: {', '.join(oracles)}")
    if unknown or question is None:
        return None

    asked = [oracles[oracle] for oracle in table.oracles]
    by_request = table.question.criteria == "request"
    gates = {
        oracle.name: _gate(f"{key}.gates.{oracle.name}", table.gates[oracle.name], oracle, question, context)
        for oracle in asked
        if oracle.name in table.gates
    }
    for gated, gate in gates.items():
        if gate and table.mode == "enforce" and precondition:
            _check_covered(key, gated, gate, precondition, context)
    total_ms = min(sum(oracle.deadline_ms for oracle in asked), _LONGEST_DEADLINE_MS)
    return DecisionSettings(
        **schema.values(table, schema.DecisionKeys, deadline_ms=table.deadline_ms or total_ms),
        name=name,
        precondition=precondition,
        question=question,
        criteria_by_request=by_request,
        fingerprints={
            o.name: question.fingerprint(
                o.protocol.name, o.protocol.fingerprinted_options, with_criteria=not by_request
            )
            for o in asked
        },
        gates={oracle: gate for oracle, gate in gates.items() if gate},
        gate_files={oracle: context.path(gate) for oracle, gate in table.gates.items() if isinstance(gate, str)},
    )


def _question(key: str, table: schema.Question, context: Context) -> Question | None:
    try:
        if table.criteria != "request":
            return Question.of(table.type, table.instructions, table.criteria)
        if table.type == "yes_no":
            raise ValueError('criteria = "request" is for choice and score questions')
        return Question(table.type, table.instructions, None, ())
    except ValueError as error:
        context.checker.fault(f"{key}.criteria", str(error))
        return None


def _precondition(key: str, expression: str | None, context: Context) -> ParsedResult | None:
    if expression is None:
        return None
    try:
        compiled = jmespath.compile(expression)
    except (ValueError, RecursionError) as error:
        context.checker.fault(key, f"not JMESPath: {str(error).splitlines()[0]}")
        return None
    # JMESPath itself finds these only while it evaluates, and then every consult would fail its precondition.
    for node in _nodes(compiled.parsed):
        if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
            context.checker.fault(key, f"JMESPath has no function {node['value']}()")
    if expression.strip() == "true":
        context.checker.fault(key, 'in JMESPath, true is the name of a field; write "`true`"')
    return compiled


def _check_covered(key: str, oracle: str, gate: Gate, precondition: ParsedResult, context: Context) -> None:
    """A gate that was measured on one segment says nothing about the rest of the traffic."""
    needed = _precondition(f"{key}.gates.{oracle}", gate.terms.precondition, context)
    if needed and any(term not in _terms(precondition.parsed) for term in _terms(needed.parsed)):
        cause = f"the gate for {oracle} was measured on only some tags, and would apply to all"
        context.checker.fault(f"{key}.precondition", f"{cause}; add with &&: {needed.expression}")


def _terms(node: Any) -> list[Any]:
    """Those that are joined by &&, and so must each be true."""
    return (
        [term for child in node["children"] for term in _terms(child)] if node["type"] == "and_expression" else [node]
    )


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _gate(
    key: str, written: str | schema.Gate, oracle: OracleSettings, question: Question, context: Context
) -> Gate | None:
    if isinstance(written, str):
        try:
            file = read_gate_file(context.watched(written))
        except BadInput as error:
            context.checker.fault(key, str(error))
            return None
        gate = file.gate
        if not file.is_of_first_release:
            context.later_gate_files.append(written)
    else:
        gate = Gate(
            scalar=written.scalar,
            operator=written.operator,
            threshold=_threshold(written.threshold),
            by_answer=tuple((answer, _threshold(each)) for answer, each in written.by_answer.items()) or None,
            reason=written.reason,
            measured=False,
            models=oracle.pinned_models,
        )
    if gate.scalar not in (scalars := oracle.protocol.scalars(question)):
        kind = f"a {question.type} question over {oracle.protocol.name}"
        context.checker.fault(key, f"{kind} has no {gate.scalar}; it has {' and '.join(scalars) or 'no score'}")
    if not gate.can_fire:
        context.checker.fault(key, "no score is above 1, so this gate could never fire")
    return _spelled_as_offered(key, gate, question, context) if gate.by_answer else gate


def _threshold(written: float | schema.Never) -> float | None:
    return None if written == "never" else float(written)


def _spelled_as_offered(key: str, gate: Gate, question: Question, context: Context) -> Gate:
    """An answer that is named in another spelling would meet the threshold of the rest."""
    vocabulary, names = Vocabulary(question.options), {}
    for name, _ in gate.by_answer or ():
        if question.options and not vocabulary.offers(vocabulary.answer(name)):
            context.checker.fault(key, f"by_answer names {name!r}, which is not one of the question's options")
        names[name] = label(vocabulary.answer(name))
    if len(set(names.values())) < len(names):
        context.checker.fault(key, "by_answer names one option twice")
        return gate
    strata = tuple(stratum._replace(answer=names.get(stratum.answer or "")) for stratum in gate.terms.strata)
    by_answer = tuple(sorted((names[name], threshold) for name, threshold in gate.by_answer or ()))
    return replace(gate, by_answer=by_answer, terms=replace(gate.terms, strata=strata))
