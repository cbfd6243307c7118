"""One `[decisions.NAME]` table, checked, with its gates."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jmespath
from jmespath.functions import Functions
from jmespath.parser import ParsedResult
from msgspec.structs import replace

from sidecar.config import schema
from sidecar.config.cascade import check_judged, placed
from sidecar.config.context import Context
from sidecar.config.files import read_gate_file
from sidecar.config.questions import MOST_QUESTIONS, fingerprints_of, rules_of, wording_of
from sidecar.config.settings import DecisionSettings, OracleSettings, QuestionSettings
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.labels import Vocabulary
from sidecar.core.question import Question, label
from sidecar.protocols.base import SeveralQuestions

_LONGEST_DEADLINE_MS = 600_000

_Table = schema.Decision | schema.DecisionWithQuestions
#: Both by a question's name. Gates are then by oracle.
_Questions = dict[str | None, schema.Question]
_Gates = dict[str | None, dict[str, str | schema.Gate]]


def build_decision(
    name: str, table: _Table, oracles: Mapping[str, OracleSettings], context: Context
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
    tables, gates = _question_and_gate_tables(key, table, context)
    if unknown := [oracle for oracle in table.oracles if oracle not in oracles]:
        fault(f"{key}.oracles", f"there is no oracle {unknown[0]!r}; there are: {', '.join(oracles)}")
    asked = [] if unknown else [oracles[oracle] for oracle in table.oracles]
    mirrors = [oracles[each.mirror.oracle] for each in asked if each.mirror and each.mirror.oracle in oracles]
    if not (questions := _questions(name, tables, gates, [*asked, *mirrors], context)) or not asked:
        return None
    questions = {id: placed(question, table.escalate, asked) for id, question in questions.items()}
    for question in questions.values() if table.mode == "enforce" else ():
        for gated, gate in question.gates.items():
            gate_key = ".".join(filter(None, (gated, question.name)))
            check_judged(f"{key}.gates.{gate_key}", gate, oracles[gated], table, context)
            if precondition:
                _check_covered(key, gate_key, gate, precondition, context)
    total_ms = min(sum(oracle.deadline_ms for oracle in asked), _LONGEST_DEADLINE_MS)
    takes_several = all(isinstance(oracle.protocol, SeveralQuestions) for oracle in asked)
    return DecisionSettings(
        **schema.values(table, schema.DecisionKeys, deadline_ms=table.deadline_ms or total_ms),
        name=name,
        precondition=precondition,
        questions=questions,
        mirrors=tuple(dict.fromkeys(each.name for each in mirrors if each.name not in table.oracles)),
        most_calls=1 if takes_several else sum(not each.when for each in questions.values()),
    )


def _question_and_gate_tables(key: str, table: _Table, context: Context) -> tuple[_Questions, _Gates]:
    """A decision with `question` is the case of one, which has no name."""
    if isinstance(table, schema.Decision):
        return {None: table.question}, {None: table.gates}
    fault = context.checker.fault
    if table.question is not None:
        fault(f"{key}.question", "cannot stand beside `questions`; give it a name there")
    if not 0 < len(table.questions) <= MOST_QUESTIONS:
        fault(f"{key}.questions", f"must have from 1 to {MOST_QUESTIONS}, not {len(table.questions)}")
    for name in table.questions:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            fault(
                f"{key}.questions.{name}", "a question's name is a letter, then up to 63 letters, digits, '_' and '-'"
            )
    gates: _Gates = {name: {} for name in table.questions}
    for oracle, by_question in table.gates.items():
        for name, gate in by_question.items():
            if name in gates:
                gates[name][oracle] = gate
            else:
                fault(
                    f"{key}.gates.{oracle}.{name}",
                    f"there is no such question; there are: {', '.join(table.questions)}",
                )
    return dict(table.questions.items()), gates


def _questions(
    decision: str, tables: _Questions, gates: _Gates, oracles: Sequence[OracleSettings], context: Context
) -> dict[str, QuestionSettings] | None:
    key, wordings = f"decisions.{decision}", {}
    for name, table in tables.items():
        where = f"{key}.questions.{name}" if name else f"{key}.question"
        if wording := wording_of(where, table, context, is_named=bool(name)):
            wordings[name or decision] = wording
    named = {name: table for name, table in tables.items() if name}
    if len(wordings) < len(tables) or (rules := rules_of(f"{key}.questions", named, wordings, context)) is None:
        return None
    fingerprints, questions = {each.name: fingerprints_of(wordings, rules, each) for each in oracles}, {}
    for id in (*(id for id in wordings if id not in rules), *rules):
        written = gates[name := id if named else None]
        question = QuestionSettings(
            decision=decision,
            name=name,
            wording=wordings[id],
            when=rules.get(id),
            fingerprints={oracle: each[id] for oracle, each in fingerprints.items()},
            gates={},
            gate_files={oracle: context.path(gate) for oracle, gate in written.items() if isinstance(gate, str)},
        )
        loaded = {o.name: _gate(written[o.name], o, question, context) for o in oracles if o.name in written}
        questions[id] = replace(question, gates={oracle: gate for oracle, gate in loaded.items() if gate})
    return questions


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
    written: str | schema.Gate, oracle: OracleSettings, question: QuestionSettings, context: Context
) -> Gate | None:
    key = ".".join(filter(None, ("decisions", question.decision, "gates", oracle.name, question.name)))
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
    gate, wording = replace(gate, question=question.name), question.wording
    if gate.scalar not in (scalars := question.scalars(oracle)):
        kind = "a question with `when`" if question.when else f"a {wording.type} question over {oracle.protocol.name}"
        context.checker.fault(key, f"{kind} has no {gate.scalar}; it has {' and '.join(scalars) or 'no score'}")
    if not gate.can_fire:
        context.checker.fault(key, "no score is above 1, so this gate could never fire")
    return _spelled_as_offered(key, gate, wording, context) if gate.by_answer else gate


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
