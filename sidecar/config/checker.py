"""Reading TOML tables into structs, with `${VAR}` filled in, every fault found in one go and every value's origin kept.

msgspec judges the values. It gets them one key at a time, since it stops at the first fault and names no oracle.
"""

import difflib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import inspect

from sidecar.core.errors import BadInput
from sidecar.core.text import printable

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_PLACEHOLDER = re.compile(
    r"""
      \$\{ | \$\( | \{\{ | ^\$[A-Za-z_]\w*$ | ^<.*>$
    | %(?![0-9A-F]{2}(?:%|[^A-Z_%]))[A-Z_]\w*%   # %NAME%, but not a URL's %C3%A9
    | (?:^|/)undefined(?:$|[/:]) | ^(?:null|none|nil)$
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Unset(Exception):
    pass


def expand(text: str, environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """The text with its variables filled in once, and where each value came from."""
    origins = []

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is not None and not environment.get(name):
            origins.append(f"default of ${{{name}}}")
            return str(default)
        if name not in environment:
            raise Unset(f"the environment variable {name} is not set")
        origins.append(f"${{{name}}}")
        return environment[name].strip()

    return _VARIABLE.sub(fill, text), origins


def is_placeholder(text: str) -> bool:
    return not text.strip() or bool(_PLACEHOLDER.search(text.strip()))


#: A value of these keys may be a secret, if only by mistake, so a message never quotes it.
_DISCREET = frozenset(
    {"api_key_env", "api_key_header", "token_env", "headers", "url", "command", "template", "budget_store"}
)
_NOUNS = {
    inspect.AnyType: "a value that JSON can hold",
    inspect.BoolType: "true or false",
    inspect.StrType: "text",
    inspect.DateType: "a date, such as 2027-01-22",
    inspect.ListType: "a list of JSON values",
    inspect.VarTupleType: "a list",
}


def shown(value: Any, path: tuple[str, ...]) -> str:
    may_be_secret = isinstance(value, dict | list) or not _DISCREET.isdisjoint(path)
    return "the value given" if may_be_secret else printable(repr(value), 80)


def rule_of(hint: Any) -> str:
    return _rule(inspect.type_info(hint))


def _rule(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.UnionType():
            rules = (_rule(member) for member in kind.types if not isinstance(member, inspect.NoneType))
            return " or ".join(dict.fromkeys(rules))
        case inspect.LiteralType():
            return " or ".join(map(repr, kind.values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            bounds = {"from": kind.ge, "above": kind.gt, "up to" if kind.ge is None else "to": kind.le}
            return noun + "".join(f" {word} {bound:.10g}" for word, bound in bounds.items() if bound is not None)
    return _NOUNS.get(type(kind), "a table")


T = TypeVar("T")


@dataclass
class Checker:
    #: None leaves `${VAR}` alone.
    environment: Mapping[str, str] | None = None
    free_text: frozenset[str] = frozenset()
    faults: list[str] = field(default_factory=list)
    #: For each key that was written, the variables in its value.
    origins: dict[str, list[str]] = field(default_factory=dict)

    def read(self, table: dict[str, Any], schema: type[T], source: str) -> T:
        value: T = self._value(table, schema, ())
        self.raise_faults(source)
        return value

    def fault(self, key: str, message: str) -> None:
        origin = f" (from {', '.join(self.origins[key])})" if self.origins.get(key) else ""
        self.faults.append(f"{printable(key)}{origin}: {message}")

    def raise_faults(self, source: str) -> None:
        if self.faults:
            raise BadInput(f"{source} is not valid:" + "".join(f"\n  {fault}" for fault in self.faults))

    def _value(self, value: Any, hint: Any, path: tuple[str, ...]) -> Any:
        """A faulty value is reported and read as None."""
        before = len(self.faults)
        for kind in get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,):
            if get_origin(kind) is tuple and not isinstance(value, dict):
                items = value if isinstance(value, list) else [value]
                return tuple(self._value(item, get_args(kind)[0], path) for item in items)
            if get_origin(kind) is dict and isinstance(value, dict):
                names, entries = get_args(kind)
                return {
                    self._convert(name, names, (*path, name)): self._value(entry, entries, (*path, name))
                    for name, entry in value.items()
                }
            is_table = hasattr(kind, "__struct_fields__") and isinstance(value, dict)
            if is_table and getattr(kind, "chosen_by", None) in (None, *value):
                values = self._fields(value, kind, path)
                return kind(**values) if len(self.faults) == before else None
        value = self._filled(value, path)
        return self._convert(value, hint, path) if len(self.faults) == before else None

    def _fields(self, table: dict[str, Any], struct: type[msgspec.Struct], path: tuple[str, ...]) -> dict[str, Any]:
        fields = {field.name: field for field in msgspec.structs.fields(struct)}
        for name in sorted(table.keys() - fields.keys()):
            close = difflib.get_close_matches(name.lower(), fields, n=1)
            advice = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(fields)}"
            self.fault(".".join((*path, name)), f"unknown key; {advice}")
        for name, spec in fields.items():
            if spec.required and name not in table:
                self.fault(".".join((*path, name)), f"missing; it must be {rule_of(spec.type)}")
        return {name: self._value(table[name], fields[name].type, (*path, name)) for name in table if name in fields}

    def _filled(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {name: self._filled(item, (*path, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item, path) for item in value]
        self.origins.setdefault(key := ".".join(path), [])
        # A question is sent to the oracle exactly as it is written.
        if not isinstance(value, str) or self.environment is None or path[2:3] in (("question",), ("questions",)):
            return value
        try:
            value, origins = expand(value, self.environment)
        except Unset as error:
            return self.fault(key, str(error))
        self.origins[key] += origins
        if self.free_text.isdisjoint(path[2:]) and is_placeholder(value):
            self.fault(key, f"{shown(value, path)} is empty or an unfilled placeholder")
        return value

    def _convert(self, value: Any, hint: Any, path: tuple[str, ...]) -> Any:
        with suppress(msgspec.ValidationError, ValueError, TypeError):
            # Variables are text, so text may stand for a number or a switch, though "null" is not None.
            converted = msgspec.convert(value, hint, strict=not isinstance(value, str))
            # TOML has dates, nan and inf, which no oracle can be sent.
            if (type(converted) is date and hint is not Any) or json.dumps(converted, allow_nan=False) != "null":
                return converted
        return self.fault(".".join(path), f"must be {rule_of(hint)}, not {shown(value, path)}")
