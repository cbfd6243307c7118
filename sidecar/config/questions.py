"""A decision's questions, checked: their wording, their variables, and those that are worked out from others."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import orjson

from sidecar.config import schema
from sidecar.config.context import Context
from sidecar.config.settings import OracleSettings
from sidecar.core.question import Question, label
from sidecar.core.variables import filled, variables_in
from sidecar.core.when import Conditions, When

MOST_QUESTIONS, MOST_VARIABLES, MOST_ALTERNATIVES = 32, 16, 8


def wording_of(key: str, table: schema.Question, context: Context, *, is_named: bool) -> Question | None:
    """`is_named` is for one under `questions`. Elsewhere, a `$word` is plain text unless there are variables."""
    fault, instructions = context.checker.fault, table.instructions
    if is_named or table.variables:
        used = variables_in(instructions)
        for name in sorted(used - set(table.variables)):
            fault(f"{key}.variables", f"the instructions use ${name}; list it here, or write $$ for a dollar sign")
        for name in sorted(set(table.variables) - used):
            fault(f"{key}.variables", f"the instructions do not use ${name}")
        if len(used) > MOST_VARIABLES:
            fault(f"{key}.variables", f"a question may have at most {MOST_VARIABLES}")
        instructions = instructions if used else filled(instructions, {})
    if table.first_level and table.type != "score":
        fault(f"{key}.first_level", "only a score has levels")
    if table.when is not None and not is_named:
        fault(f"{key}.when", "needs other questions to be worked out from; put them all under `questions`")
    elif table.when is not None and table.type != "yes_no":
        fault(f"{key}.when", 'makes a yes or no question, so it needs type = "yes_no"')
    wording = Question(
        table.type, instructions, None, (), first_level=table.first_level, variables=tuple(sorted(set(table.variables)))
    )
    try:
        if table.criteria != "request":
            return wording.with_criteria(table.criteria)
        if table.type == "yes_no":
            raise ValueError('criteria = "request" is for choice and score questions')
        return wording
    except ValueError as error:
        fault(f"{key}.criteria", str(error))
        return None


def rules_of(
    key: str, tables: Mapping[str, schema.Question], wordings: Mapping[str, Question], context: Context
) -> dict[str, When] | None:
    """Each `when`, after any others that it needs. None if one is faulty."""
    before = len(context.checker.faults)
    rules = {
        name: _rule(f"{key}.{name}.when", table.when, wordings, context)
        for name, table in tables.items()
        if table.when is not None
    }
    try:
        order = list(TopologicalSorter({name: rule.needs for name, rule in rules.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        context.checker.fault(f"{key}.{cycle[0]}.when", f"names itself: {' needs '.join(reversed(cycle))}")
    return None if len(context.checker.faults) > before else {name: rules[name] for name in order if name in rules}


def _rule(key: str, written: Any, wordings: Mapping[str, Question], context: Context) -> When:
    tables = written if isinstance(written, list) else [written]
    if not (0 < len(tables) <= MOST_ALTERNATIVES and all(isinstance(each, dict) and each for each in tables)):
        context.checker.fault(key, f"must be a table of questions and answers, or a list of up to {MOST_ALTERNATIVES}")
        return When(())
    return When(tuple(_conditions(key, table, wordings, context) for table in tables))


def _conditions(key: str, table: dict[str, Any], wordings: Mapping[str, Question], context: Context) -> Conditions:
    conditions, fault = {}, context.checker.fault
    for name, written in sorted(table.items()):
        answers = written if isinstance(written, list) else [written]
        if (wording := wordings.get(name)) is None:
            fault(f"{key}.{name}", f"there is no such question; there are: {', '.join(wordings)}")
        elif not answers:
            fault(f"{key}.{name}", "must name at least one answer")
        elif unknown := [each for each in answers if isinstance(each, float) or not wording.offers(each)]:
            offered = f"; its answers are {orjson.dumps(wording.options).decode()}" * bool(wording.options)
            fault(f"{key}.{name}", f"{orjson.dumps(unknown[0]).decode()} is no answer to that question{offered}")
        else:
            conditions[name] = tuple(sorted(set(map(label, answers))))
    return conditions


def fingerprints_of(
    wordings: Mapping[str, Question], rules: Mapping[str, When], oracle: OracleSettings
) -> dict[str, str]:
    """By question. One that is worked out changes with its rule, and with any question in that."""
    protocol, found = oracle.protocol, {}
    for name, wording in wordings.items():
        found[name] = wording.fingerprint(
            protocol.name, protocol.fingerprinted_options, with_criteria=bool(wording.options)
        )
    for name, rule in rules.items():
        basis = orjson.dumps([rule.alternatives, [found[each] for each in rule.needs]])
        found[name] = wordings[name].fingerprint("when", basis.decode())
    return found
