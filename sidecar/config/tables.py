"""Checking TOML tables against a schema, with every fault found in one go and every value's origin kept."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from sidecar.config import variables
from sidecar.core.errors import BadInput
from sidecar.core.text import printable

T = TypeVar("T")

#: A value of these keys may be a secret, if only by mistake, so a message never quotes it.
_DISCREET = frozenset({"api_key_env", "token_env", "headers", "url"})


@dataclass
class Checker:
    """Walks a table beside its schema. A faulty value is reported and read as None."""

    #: None leaves `${VAR}` alone.
    environment: Mapping[str, str] | None = None
    free_text: frozenset[str] = frozenset()
    faults: list[str] = field(default_factory=list)
    #: For each key that was written, the variables in its value.
    origins: dict[str, list[str]] = field(default_factory=dict)

    def read(self, table: dict[str, Any], schema: type[T], source: str) -> T:
        value: T = self._value(table, inspect.type_info(schema), ())
        self.raise_faults(source)
        return value

    def fault(self, key: str, message: str) -> None:
        origin = f" (from {', '.join(self.origins[key])})" if self.origins.get(key) else ""
        self.faults.append(f"{printable(key)}{origin}: {message}")

    def raise_faults(self, source: str) -> None:
        if self.faults:
            raise BadInput(f"{source} is not valid:" + "".join(f"\n  {fault}" for fault in self.faults))

    def _value(self, value: Any, kind: inspect.Type, path: tuple[str, ...]) -> Any:
        key, rule = ".".join(path), _rule(kind)
        kind = _narrow(kind, value)
        if isinstance(kind, inspect.StructType) and isinstance(value, dict):
            return self._struct(value, kind, path)
        if isinstance(kind, inspect.VarTupleType) and not isinstance(value, dict):
            listed = value if isinstance(value, list) else [value]
            if len(listed) < (kind.min_length or 0):
                self.fault(key, "must not be empty")
            return tuple(self._value(item, kind.item_type, path) for item in listed)
        if isinstance(kind, inspect.DictType) and isinstance(value, dict):
            return {
                self._convert(name, kind.key_type, _rule(kind.key_type), (*path, name)): self._value(
                    item, kind.value_type, (*path, name)
                )
                for name, item in value.items()
            }
        if isinstance(kind, inspect.AnyType | inspect.ListType) and isinstance(value, list):
            return [self._value(item, inspect.AnyType(), path) for item in value]
        if isinstance(kind, inspect.AnyType) and isinstance(value, dict):
            return {name: self._value(item, kind, (*path, name)) for name, item in value.items()}

        self.origins.setdefault(key, [])
        # A question is sent to the oracle exactly as it is written.
        if isinstance(value, str) and self.environment is not None and path[2:3] != ("question",):
            try:
                value, origins = variables.expand(value, self.environment)
            except variables.Unset as error:
                return self.fault(key, str(error))
            self.origins[key] += origins
            if self.free_text.isdisjoint(path[2:]) and variables.is_placeholder(value):
                return self.fault(key, f"{_shown(value, path)} is empty or an unfilled placeholder")
        return self._convert(value, kind, rule, path)

    def _struct(self, table: dict[str, Any], kind: inspect.StructType, path: tuple[str, ...]) -> Any:
        fields = {field.name: field for field in kind.fields}
        faults_before = len(self.faults)
        for name in sorted(table.keys() - fields.keys()):
            close = difflib.get_close_matches(name.lower(), fields, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(fields)}"
            self.fault(".".join((*path, name)), f"unknown key; {hint}")
        for name, spec in fields.items():
            if spec.required and name not in table:
                self.fault(".".join((*path, name)), f"missing; it must be {_rule(spec.type)}")
        values = {name: self._value(table[name], fields[name].type, (*path, name)) for name in table if name in fields}
        return kind.cls(**values) if len(self.faults) == faults_before else None

    def _convert(self, value: Any, kind: inspect.Type, rule: str, path: tuple[str, ...]) -> Any:
        try:
            return _accept(value, _narrow(kind, value))
        except ValueError:
            return self.fault(".".join(path), f"must be {rule}, not {_shown(value, path)}")


def _narrow(kind: inspect.Type, value: Any) -> inspect.Type:
    """The member of a union that a value of this shape is meant for."""
    if isinstance(kind, inspect.Metadata):
        return _narrow(kind.type, value)
    if not isinstance(kind, inspect.UnionType):
        return kind
    members = [_narrow(member, value) for member in kind.types if not isinstance(member, inspect.NoneType)]
    tables, lists = (inspect.StructType, inspect.DictType), (inspect.ListType, inspect.VarTupleType)
    shape = (isinstance(value, dict), isinstance(value, list))
    return next((m for m in members if (isinstance(m, tables), isinstance(m, lists)) == shape), members[0])


def _accept(value: Any, kind: inspect.Type) -> Any:
    """One plain value. Text is read as a number or a switch where one is wanted, since variables are text."""
    target: Any
    if isinstance(kind, inspect.AnyType):
        if isinstance(value, str | int) or (isinstance(value, float) and value - value == 0):
            return value
        raise ValueError
    if isinstance(kind, inspect.LiteralType):
        return kind.values[[str(choice) for choice in kind.values].index(str(value))]
    if isinstance(kind, inspect.BoolType):
        target = bool
    elif isinstance(kind, inspect.StrType):
        target = Annotated[str, msgspec.Meta(pattern=kind.pattern, min_length=kind.min_length)]
    elif isinstance(kind, inspect.IntType | inspect.FloatType):
        bounds = msgspec.Meta(ge=kind.ge, le=kind.le) if kind.gt is None else msgspec.Meta(gt=kind.gt, le=kind.le)
        target = Annotated[int, bounds] if isinstance(kind, inspect.IntType) else Annotated[float, bounds]
    else:
        raise ValueError
    return msgspec.convert(value, target, strict=not isinstance(value, str))


def _rule(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.UnionType():
            return " or ".join(_rule(member) for member in kind.types if not isinstance(member, inspect.NoneType))
        case inspect.LiteralType():
            return " or ".join(map(repr, kind.values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            low = f"above {kind.gt:g} and up" if kind.gt is not None else f"from {kind.ge:g}"
            return f"{noun} {low} to {kind.le:.10g}"
        case inspect.BoolType():
            return "true or false"
        case inspect.StructType() | inspect.DictType():
            return "a table"
        case inspect.ListType() | inspect.VarTupleType():
            return "a list"
        case inspect.AnyType():
            return "a value that JSON can hold"
    return "text"


def _shown(value: Any, path: tuple[str, ...]) -> str:
    return printable(repr(value), 80) if _DISCREET.isdisjoint(path) else "the value given"
