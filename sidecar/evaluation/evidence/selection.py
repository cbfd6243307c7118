"""A `--where` that keeps only part of the traffic, and the precondition that keeps a gate to that part."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import jmespath

from sidecar.core.errors import BadInput
from sidecar.core.tags import tag_in
from sidecar.evaluation.tables.shape import Condition, Shape

if TYPE_CHECKING:
    # The watcher reads preconditions too, and has no NumPy.
    from sidecar.evaluation.evidence.cases import Group

ORACLE_ANSWER = "oracle_answer"

_NOT_TEXT = re.compile(r"true|false|-?[0-9][0-9.e+-]*")


def selection_in(shape: Shape) -> tuple[Condition, ...]:
    """The conditions on tags and on the oracle's answer. Those on a model or the like pick a whole group."""
    answer_columns = (ORACLE_ANSWER, f"{ORACLE_ANSWER}_json", shape.mapping.get(ORACLE_ANSWER))
    named = (each._replace(column=ORACLE_ANSWER) if each.column in answer_columns else each for each in shape.where)
    # Rows with no answer are never graded anyway.
    answered = Condition(ORACLE_ANSWER, "", negated=True)
    return tuple(each for each in named if tag_in(each.column) or (each.column == ORACLE_ANSWER and each != answered))


def check_fit_for_a_gate(group: "Group") -> None:
    """No precondition can see the oracle's answer. In a user's own file, != may only leave out failures."""
    for condition in group.selection:
        if condition.column == ORACLE_ANSWER and (group.id.fingerprint or not condition.negated):
            raise BadInput(
                f"--write-gate cannot go with --where {condition}, since the gate would apply to every answer. "
                "--cost ANSWER=N gives an answer a threshold of its own"
            )


def precondition_for(selection: Iterable[Condition]) -> str | None:
    """JMESPath that passes the requests which the conditions on tags keep."""
    return " && ".join(_term(tag, each) for each in selection if (tag := tag_in(each.column))) or None


def selection_for(precondition: str | None) -> tuple[Condition, ...]:
    """The conditions that `precondition_for` made this of."""

    def conditions(node: Any) -> list[Condition]:
        if node["type"] == "and_expression":
            return [each for child in node["children"] for each in conditions(child)]
        read, literal = node["children"]
        tag = (read["children"][0] if read["type"] == "function_expression" else read)["children"][1]["value"]
        return [Condition(f"tags.{tag}", literal["value"], negated=node["value"] == "ne")]

    with suppress(LookupError, ValueError, TypeError):
        found = conditions(jmespath.compile(precondition).parsed) if precondition else []
        if precondition_for(found) == precondition:
            return tuple(found)
    raise BadInput(f"the gate's precondition is not one that `sidecar grade --where` writes: {precondition}")


def _term(tag: str, condition: Condition) -> str:
    value = condition.value
    read = f"tags.{tag if tag.isascii() and tag.isidentifier() else json.dumps(tag)}"
    if not value:
        read = f"not_null({read}, '')"
    elif _NOT_TEXT.fullmatch(value):
        # The command line cannot tell 7 from "7".
        read = f"to_string({read})"
    is_plain = value.isprintable() and not set(value) & set("'\\")
    literal = f"'{value}'" if is_plain else "`{}`".format(json.dumps(value).replace("`", r"\u0060"))
    return f"{read} {'!=' if condition.negated else '=='} {literal}"
