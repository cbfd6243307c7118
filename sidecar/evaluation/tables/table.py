"""One file's cells in columns, whatever its format, and the values nested inside them."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError

from sidecar.core.errors import BadInput

_MOST_NAMED = 10
_ABSENT = object()


@dataclass
class Table:
    path: Path
    #: Where each row stands in the file, and what such a place is called.
    numbers: Sequence[int]
    unit: str
    columns: dict[str, list[Any]]
    #: Rows that could not be read. They keep their places, so that files still pair by line.
    torn: frozenset[int] = frozenset()
    #: Those, and rows with no member at all.
    empty: frozenset[int] = frozenset()
    #: The numbers of the torn rows, except a last one that was cut off.
    unreadable: Sequence[int] = ()
    notes: list[str] = field(default_factory=list)
    #: For each column that cannot be relied on, the error to give if it is used.
    faults: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_objects(cls, path: Path, objects: Sequence[dict[str, Any] | None], lines: Sequence[int] = ()) -> Self:
        """None stands for a torn row."""
        whole = [each or {} for each in objects]
        names = {name: None for each in whole for name in each}
        return cls(
            path,
            lines or range(1, len(objects) + 1),
            "line" if lines else "row",
            {name: [each.get(name) for each in whole] for name in names},
            torn=frozenset(row for row, each in enumerate(objects) if each is None),
            empty=frozenset(row for row, each in enumerate(objects) if not each),
        )

    def add_columns(self, columns: Iterable[tuple[str, list[Any]]], headings_at: str) -> None:
        """A heading may be repeated, as in the result of a join."""
        for name, cells in columns:
            if name and self.columns.setdefault(name, cells) != cells:
                self.faults[name] = f"{headings_at}: two columns are named {name!r}, and they differ; rename one"

    def __len__(self) -> int:
        return len(self.numbers)

    def row(self, row: int) -> list[Any]:
        return [column[row] for column in self.columns.values()]

    def spelling(self, name: str) -> str | None:
        """The column that `name` means."""
        alike = (
            [name] if name in self.columns else [column for column in self.columns if _plain(column) == _plain(name)]
        )
        if len(alike) > 1:
            raise BadInput(f"{self.path}: {name!r} could be column {alike[0]!r} or {alike[1]!r}; choose with --map")
        if alike and alike[0] in self.faults:
            raise BadInput(self.faults[alike[0]])
        return next(iter(alike), None)

    def warn(self, what: str, numbers: Sequence[int]) -> None:
        if numbers:
            self.notes.append(f"{self.path.name}: {what}, on {places(self.unit, numbers)}.")


class Expected:
    """Names of columns that may be there, which is how headings are told from titles and from data."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(map(_plain, names)) - {""}

    def count_in(self, cells: Iterable[Any]) -> int:
        return len(self._names.intersection(_plain(cell) for cell in cells if isinstance(cell, str)))


def places(unit: str, numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _MOST_NAMED:,} more" if len(numbers) > _MOST_NAMED else ""
    return f"{unit}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"


def _plain(name: str) -> str:
    """So that "Own Answer", "own-answer" and "ownAnswer" are all `own_answer`."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", name).casefold()


def nested(table: Table, path: str) -> list[Any] | None:
    """Each row's value, or None if no row has one.

    After the column come plain steps, as in `raw.answers[0].confidence`, or any JMESPath.
    """
    head, *steps = re.sub(r"\[(-?\d+)\]", r".\1", path).split(".")
    if steps and (column := table.spelling(head)):
        # A key may hold dots itself, as the tag `service.name` does.
        for keys in dict.fromkeys((tuple(steps), (path.partition(".")[2],))):
            values = [_descend(cell, keys) for cell in table.columns[column]]
            if any(value is not _ABSENT for value in values):
                return [None if value is _ABSENT else value for value in values]
    if (found := re.fullmatch(r"([^.\[]+)([.\[].*)", path)) and (column := table.spelling(found[1])):
        return _search(table.columns[column], "@" + found[2], path)
    return None


def _opened(value: Any) -> Any:
    """A CSV cell may hold a whole reply as JSON, and a chat reply holds its answer so."""
    return json.loads(value) if isinstance(value, str) else value


def _descend(value: Any, steps: Sequence[str]) -> Any:
    """JMESPath cannot take these steps: a number may be a position or a key, and any level may be JSON in text."""
    for step in steps:
        try:
            value = _opened(value)
            value = value[int(step)] if isinstance(value, list) else value[step]
        except (ValueError, LookupError, TypeError, RecursionError):
            return _ABSENT
    return value


def _search(cells: Sequence[Any], expression: str, path: str) -> list[Any] | None:
    try:
        compiled = jmespath.compile(expression)
    except JMESPathError:
        return None

    def search(cell: Any) -> Any:
        with suppress(ValueError, RecursionError):
            cell = _opened(cell)
        try:
            return compiled.search(cell)
        except (JMESPathTypeError, TypeError):
            # A failed call's reply has another shape.
            return None
        except ValueError as error:
            raise BadInput(f"the path {path!r} cannot be followed: {error}") from None

    values = list(map(search, cells))
    return values if any(value is not None for value in values) else None
