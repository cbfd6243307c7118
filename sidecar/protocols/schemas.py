"""Where the answer stands in the JSON that a drop-in caller asks for, as frameworks do with a schema or a tool."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from sidecar.core.question import AnswerField, Option, same_answer
from sidecar.protocols.base import WRONG_SHAPE

# Every record lists the options.
_MOST_OPTIONS, _LONGEST_OPTION = 1000, 200
_REMARK = re.compile(
    r"reason|why|expla|rational|justif|thought|think|analys|evidence|quote|critique|feedback|comment|note|summary"
    r"|step|confiden|probab|certain",
    re.IGNORECASE,
)


class Output(NamedTuple):
    """JSON that a reply must or may hold."""

    schema: Any
    is_tool_call: bool = False
    is_required: bool = True

    @property
    def properties(self) -> Mapping[str, Any]:
        with suppress(*WRONG_SHAPE):
            return dict(_resolved(self.schema, self.schema)["properties"].items())
        return {}

    def may_hold(self, field: str) -> bool:
        return field in self.properties or (self.schema is None and not self.is_tool_call)


def outputs(text_format: Any, tools: Any, tool_choice: Any) -> list[Output]:
    """From those fields of a request, in any chat protocol's spelling. Never raises."""
    found = []
    with suppress(*WRONG_SHAPE):
        if text_format["type"] in ("json_schema", "json_object"):
            found.append(Output(text_format.get("json_schema", text_format).get("schema")))
    with suppress(*WRONG_SHAPE):
        choice = tool_choice if isinstance(tool_choice, dict) else {"type": tool_choice}
        name = choice.get("function", choice).get("name")
        functions = (tool.get("function", tool) for tool in tools)
        offered = [tool for tool in functions if name in (None, tool.get("name"))]
        is_forced = len(offered) == 1 and (name is not None or choice["type"] in ("required", "any"))
        calls = [Output(tool.get("parameters", tool.get("input_schema")), True, is_forced) for tool in offered]
        return calls if is_forced else found + calls * (choice["type"] != "none")
    return found


def answer_field(output: Output, own_answer: Any) -> tuple[AnswerField, tuple[Option, ...]] | None:
    """The one enum or boolean among the top-level fields, with its options, if that is sure to be the answer.

    The caller's own answer shows whether it is. Without one, no field beside it may look like an answer.
    """
    with suppress(*WRONG_SHAPE):
        fields = ((name, _values(part, output.schema)) for name, part in output.properties.items())
        ((name, values),) = islice((field for field in fields if field[1]), 2)
        options = tuple(dict.fromkeys(value for value in values if value is not None))
        are_plain = all(isinstance(each, str | int) and len(str(each)) <= _LONGEST_OPTION for each in options)
        if own_answer is None:
            others = (field for field in output.properties.items() if field[0] != name)
            is_sure = all(_is_remark(*field, output.schema) for field in others)
        else:
            is_sure = any(same_answer(own_answer, option) for option in options)
        if is_sure and output.is_required and are_plain and len(options) <= _MOST_OPTIONS:
            return AnswerField(name, output.is_tool_call), options
    return None


def _is_remark(name: str, part: Any, root: Any) -> bool:
    """A reason, a score or a constant."""
    part = _resolved(part, root)
    return bool(_REMARK.search(name) or _listed(part, root) or part.get("type") == "number")


def _values(part: Any, root: Any) -> list[Any]:
    """Empty unless the schema lists what the field may be, and that is a choice."""
    listed = _listed(_resolved(part, root), root)
    return listed if listed and sum(value is not None for value in listed) > 1 else []


def _listed(part: Any, root: Any, is_branch: bool = False) -> list[Any] | None:
    if not isinstance(part, dict):
        return None
    if "enum" in part:
        return list(part["enum"][: _MOST_OPTIONS + 2])
    if "const" in part:
        return [part["const"]]
    if (kind := part.get("type")) in ("boolean", ["boolean", "null"], ["null", "boolean"]):
        return [True, False]
    if kind == "null" or is_branch:
        return [None] if kind == "null" else None
    branches = part.get("anyOf") or part.get("oneOf") or part.get("allOf") or ()
    values: list[Any] = []
    for branch in branches:
        if (listed := _listed(_resolved(branch, root), root, is_branch=True)) is None or len(values) > _MOST_OPTIONS:
            return None
        values += listed
    return values


def _resolved(part: Any, root: Any) -> Any:
    """Pydantic puts an enum under `$defs`."""
    if not (isinstance(part, dict) and "$ref" in part):
        return part
    for name in part["$ref"].split("/")[1:]:
        root = root[name]
    return root
