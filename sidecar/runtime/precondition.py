"""A decision's precondition: JMESPath over the request's body."""

from functools import cached_property
from typing import Any, NoReturn

import jmespath
from jmespath import functions

from sidecar.config.settings import DecisionSettings
from sidecar.core import jsontext, outline


def passes_precondition(decision: DecisionSettings, body: bytes) -> bool:
    """Only JSON true passes. An expression that cannot be evaluated on this body, such as length(null), does not."""
    if decision.precondition is None:
        return True
    try:
        return decision.precondition.search(_value(body), _OPTIONS) is True
    except Exception:
        return False


def _value(text: bytes) -> Any:
    if not outline.is_dense(text):
        return jsontext.parse(text)
    return _DenseArray(text) if text.lstrip().startswith(b"[") else _DenseObject(text)


class _Dense:
    """Stands for a value that is too dense to parse. It has a type, a length and parts, but cannot be gone through."""

    def __init__(self, text: bytes) -> None:
        self.text = text

    def __len__(self) -> int:
        return outline.length(self.text)

    def __eq__(self, other: object) -> bool:
        return self._refuse() if isinstance(other, _Dense) else False

    def _refuse(self, *_: object) -> NoReturn:
        raise jsontext.TooMany

    __iter__ = __reversed__ = __contains__ = __repr__ = keys = values = items = _refuse


class _DenseObject(_Dense, dict[str, Any]):
    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        # C code that finds a dict empty, as json.dumps does, never asks for its items.
        self["unread"] = None

    @cached_property
    def _members(self) -> dict[str, bytes]:
        return jsontext.members(self.text)

    def get(self, name: str, default: Any = None) -> Any:
        return _value(self._members[name]) if name in self._members else default


class _DenseArray(_Dense, list[Any]):
    def __getitem__(self, index: Any) -> Any:
        return self._refuse() if isinstance(index, slice) else _value(jsontext.items(self.text)[index])


class _Functions(functions.Functions):
    # The built-in one knows its argument's type by name, and so would refuse a stand-in.
    @functions.signature({"types": []})
    def _func_length(self, value: Any) -> int:
        return len(value)


_OPTIONS = jmespath.Options(custom_functions=_Functions())
