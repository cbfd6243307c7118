"""`read`: JMESPath expressions that find values in a reply, and their inverse for replay."""

import copy
import json
import re
from collections.abc import Mapping
from typing import Any, Self

import jmespath
import msgspec

_PLAIN_PATH = re.compile(r"(\w+\.)+")


class Paths(msgspec.Struct, frozen=True):
    answer: str | None = None
    score: str | None = None
    model: str | None = None
    probabilities: str | None = None
    confidence: str | None = None


class PathReader:
    def __init__(self, paths: Paths) -> None:
        """Raises ValueError for an expression that is not JMESPath."""
        self._compiled = {}
        for name, expression in msgspec.structs.asdict(paths).items():
            try:
                if expression:
                    self._compiled[name] = jmespath.compile(expression)
            except ValueError as error:
                raise ValueError(f"read.{name} is not JMESPath: {error}") from None

    def __contains__(self, name: str) -> bool:
        return name in self._compiled

    def find(self, name: str, document: Any) -> Any:
        return self._compiled[name].search(document) if name in self else None

    def with_answer_in(self, field: str) -> Self:
        changed = copy.copy(self)
        changed._compiled = self._compiled | {"answer": jmespath.compile(json.dumps(field))}
        return changed

    @property
    def unwritable(self) -> tuple[str, ...]:
        """A path can be written if it is plain field names, such as `result.label`, and overlaps no other."""
        taken: list[str] = []
        unwritable = []
        # The whole goes before its parts: a score may be one of the probabilities.
        for name in sorted(self._compiled, key=lambda name: name != "probabilities"):
            path = f"{self._compiled[name].expression}."
            if _PLAIN_PATH.fullmatch(path) and not any(path.startswith(t) or t.startswith(path) for t in taken):
                taken.append(path)
            else:
                unwritable.append(name)
        return tuple(unwritable)

    def made_writable(self) -> Self:
        """JMESPath cannot be run backwards, so what cannot be written is read from a field of its own."""
        changed = copy.copy(self)
        changed._compiled = self._compiled | {name: jmespath.compile(f"_replayed_{name}") for name in self.unwritable}
        return changed

    def write(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A document in which `find` finds these."""
        document: dict[str, Any] = {}
        for name in (name for name in self._compiled if name not in self.unwritable):
            *parents, leaf = self._compiled[name].expression.split(".")
            node = document
            for parent in parents:
                node = node.setdefault(parent, {})
            node[leaf] = values[name]
        return document
