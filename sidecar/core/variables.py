"""The `$words` of a question's instructions that each request fills."""

from collections.abc import Collection, Mapping
from string import Template
from typing import Any

from sidecar.core import jsontext

#: In bytes of UTF-8, for each value.
LONGEST = 4096
#: JSON spends at most six bytes on one, and two on the quotes. Anything longer need not be parsed.
_LONGEST_JSON = 6 * LONGEST + 2


def variables_in(instructions: Any) -> set[str]:
    if isinstance(instructions, str):
        return set(Template(instructions).get_identifiers())
    parts = instructions.values() if isinstance(instructions, dict) else instructions
    return set().union(*map(variables_in, parts)) if isinstance(instructions, dict | list) else set()


def filled(instructions: Any, values: Mapping[str, str]) -> Any:
    """Once, so a `$word` in a value stays as it is. `$$` gives one dollar sign."""
    if isinstance(instructions, dict):
        return {name: filled(part, values) for name, part in instructions.items()}
    if isinstance(instructions, list):
        return [filled(part, values) for part in instructions]
    return Template(instructions).safe_substitute(values) if isinstance(instructions, str) else instructions


def read_variables(sent: bytes, names: Collection[str]) -> dict[str, str]:
    """The text of each of these, from a request's raw `variables`. Raises ValueError."""
    if sent != b"null" and not sent.startswith(b"{"):
        raise ValueError("'variables' must be an object")
    members, values = {} if sent == b"null" else jsontext.members(sent), {}
    for name in names:
        if (value := members.get(name, b"null")) == b"null":
            raise ValueError(f"'variables' lacks '{name}'")
        if value[:1] not in b"[{" and len(value) <= _LONGEST_JSON:
            values[name] = jsontext.parse(value) if value.startswith(b'"') else value.decode()
        if name not in values or len(values[name].encode()) > LONGEST:
            raise ValueError(f"the variable '{name}' must be text or a number, of at most {LONGEST:,} bytes")
    return values
