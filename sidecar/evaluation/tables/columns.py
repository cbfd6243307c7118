"""Which column plays which role: `--map`, `--where` and `--join` over users' tables."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.core.errors import BadInput
from sidecar.core.labels import tidy
from sidecar.core.text import printable
from sidecar.evaluation.tables.files import read_table
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.shape import Condition, Shape
from sidecar.evaluation.tables.table import Expected, Table, nested, places


class JoinSide(NamedTuple):
    table: Table
    #: The rows that take part.
    rows: Sequence[int]

    def keys(self, cells: Sequence[Any]) -> dict[int, str]:
        whole = (row for row in self.rows if row not in self.table.torn)
        return {row: "" if cells[row] is None else tidy(cells[row]) for row in whole}


def by_line(left: JoinSide, right: JoinSide) -> list[int | None]:
    """The position of each left row's partner in the right file, or None."""
    if len(left.rows) != len(right.rows):
        lengths = f"{left.table.path} has {len(left.rows)} rows and {right.table.path} has {len(right.rows)}"
        raise BadInput(f"--on line cannot pair them: {lengths}; join on a column")
    return [None if row in right.table.empty else row for row in right.rows]


def by_key(
    left: JoinSide, left_cells: Sequence[Any], right: JoinSide, right_cells: Sequence[Any], summary: ReadSummary
) -> list[int | None]:
    table = right.table
    partners: dict[str, int] = {}
    for row, key in right.keys(right_cells).items():
        if not key:
            summary.counts["unmatched"] += 1
        elif (first := partners.setdefault(key, row)) != row:
            if table.row(first) != table.row(row):
                place = f"{table.path}, {table.unit} {table.numbers[row]}"
                raise BadInput(f"{place}: {printable(key)!r} is there twice, with different values")
            summary.counts["duplicate"] += 1
    keys = left.keys(left_cells)
    alone, unused = sum(key not in partners for key in keys.values()), len(partners.keys() - keys.values())
    summary.counts["unmatched"] += alone + unused
    if alone or unused:
        summary.notes.append(
            f"Without a partner: {alone:,} rows of {left.table.path.name}, {unused:,} of {table.path.name}."
        )
    return [partners.get(keys.get(row, "")) for row in left.rows]


__all__ = ["Condition", "Rows", "Shape", "Sheet"]

#: For each table, its row in each joined row; None where there is no partner.
_Joined = list[Sequence[int | None]]


class Column(NamedTuple):
    #: Which of the joined tables it is in.
    table: int
    name: str
    cells: Sequence[Any]


@dataclass(frozen=True)
class Rows:
    """A file's rows, by role. A cell is text, or whatever JSON value the format could hold."""

    path: Path
    #: Where each row stands in the file.
    numbers: Sequence[int]
    #: Only the roles that have a column. None where a row has no such cell.
    cells: Mapping[str, Sequence[Any]]
    #: What `numbers` count.
    unit: str = "line"
    #: Columns that play no role, by name.
    beside: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, role: str) -> Sequence[Any]:
        return self.cells[role] if role in self.cells else [None] * len(self)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def fault(self, row: int, message: str) -> BadInput:
        return BadInput(f"{self.path}, {self.place(row)}: {message}")


class Sheet:
    """A file with those joined to it."""

    def __init__(self, path: Path, shape: Shape, roles: Collection[str], summary: ReadSummary) -> None:
        if unknown := [role for role in shape.mapping if role not in roles]:
            raise BadInput(f"--map {unknown[0]}=...: the roles are {', '.join(roles)}")
        self._shape, self._summary = shape, summary
        self._found: dict[tuple[int, str], Column | None] = {}
        named = [*shape.mapping.values(), *(c.column for c in shape.where), *(shape.on or "").split("=")]
        expected = Expected([*roles, *named, *(part for name in named for part in re.split(r"[.\[]", name))])
        self._tables = [read_table(path, expected, shape.rows_at), *(read_table(each, expected) for each in shape.join)]
        for table in self._tables:
            summary.notes += table.notes
            summary.counts["torn"] += len(table.torn)
            if table.unreadable:
                summary.unreadable.append(f"{table.path}, {places(table.unit, table.unreadable)}")

    def has(self, role: str) -> bool:
        return role in self._shape.mapping or self._find(role) is not None

    def conditions_on(self, role: str) -> list[Condition]:
        column = self._find(self._shape.mapping.get(role, role))
        return [condition for condition in self._shape.where if self._column_of(condition) == column]

    def read(
        self,
        roles: Iterable[str],
        required: Collection[str] = (),
        outcome: Collection[str] = (),
        beside: Iterable[str] = (),
    ) -> Rows:
        """A role that is neither required nor mapped is left out if it has no column.

        Given the roles that make up an `outcome`, --where on the grader empties those and keeps the row, as on a log.
        """
        columns = {}
        for role in roles:
            name = self._shape.mapping.get(role, role)
            if column := self._find(name):
                columns[role] = column
                self._summary.columns[role] = self._describe(column, name)
            elif role in required or role in self._shape.mapping:
                raise self._no_column(
                    name, "" if role in self._shape.mapping else f"; name it with --map {role}=COLUMN"
                )
        # A row whose own answer is in a partner that it lacks did not abstain. It has been counted as unmatched.
        needed = {columns[role].table for role in required if role != "truth"} - {0}
        conditions = [(condition, self._column_of(condition)) for condition in self._shape.where]
        grader = columns.get("grader") if outcome else None
        on_grader = [condition for condition, column in conditions if column == grader]
        if grader and not self._picks_partners(grader, needed):
            conditions = [(condition, column) for condition, column in conditions if column != grader]
        joined, first = self._joined(self._passing(conditions)), self._tables[0]
        for table in needed:
            joined = _among(joined, [row is not None for row in joined[table]])
        cells = {role: _at(column.cells, joined[column.table]) for role, column in columns.items()}
        if on_grader:
            heard = [all(condition.holds(name) for condition in on_grader) for name in cells["grader"]]
            for role in cells.keys() & outcome:
                cells[role] = [cell if is_heard else None for cell, is_heard in zip(cells[role], heard, strict=True)]
        named = {name: self._named(name) for name in beside}
        others = {name: _at(column.cells, joined[column.table]) for name, column in named.items()}
        return Rows(first.path, _at(first.numbers, joined[0]), cells, first.unit, others)

    def _picks_partners(self, column: Column, needed: Collection[int]) -> bool:
        """A condition on this column must come before the join, to choose among several rows for one."""
        return not self._is_aligned() if self._shape.on == "line" else column.table not in (0, *needed)

    def _is_aligned(self) -> bool:
        return self._shape.on == "line" and len(set(map(len, self._tables))) == 1

    def _joined(self, passing: list[Sequence[int]]) -> _Joined:
        first = self._tables[0]
        # Files of one length line up as they are. Otherwise --where comes first, to pick one experiment out of several.
        if self._is_aligned():
            passing = [sorted(set(passing[0]).intersection(*passing[1:]))] * len(passing)
        left, *others = map(JoinSide, self._tables, passing)
        joined = [left.rows, *(self._partners(left, index, right) for index, right in enumerate(others, 1))]
        if first.torn:
            joined = _among(joined, [row not in first.torn for row in left.rows])
        read = len(first) - len(first.torn)
        self._summary.counts["rows"] += read
        if self._shape.where:
            self._summary.counts["filtered"] += read - len(joined[0])
            if not joined[0]:
                raise BadInput(f"{first.path}: --where leaves no row")
        return joined

    def _column_of(self, condition: Condition) -> Column:
        return self._named(condition.column, " (from --where)")

    def _named(self, name: str, advice: str = "") -> Column:
        if (column := self._find(self._shape.mapping.get(name, name))) is None:
            raise self._no_column(name, advice)
        return column

    def _passing(self, conditions: Iterable[tuple[Condition, Column]]) -> list[Sequence[int]]:
        """For each table, the rows that these leave."""
        passing: list[Sequence[int]] = [range(len(table)) for table in self._tables]
        for condition, column in conditions:
            passing[column.table] = [row for row in passing[column.table] if condition.holds(column.cells[row])]
        return passing

    def _partners(self, left: JoinSide, index: int, right: JoinSide) -> Sequence[int | None]:
        if self._shape.on == "line":
            return by_line(left, right)
        left_name, _, right_name = (self._shape.on or "").partition("=")
        return by_key(left, self._keys(0, left_name), right, self._keys(index, right_name or left_name), self._summary)

    def _keys(self, index: int, name: str) -> Sequence[Any]:
        column = self._find_in(index, name) or self._find_in(index, self._shape.mapping.get(name, name))
        if column is None:
            raise BadInput(f"{self._tables[index].path}: there is no column {name!r} to join on; use --on LEFT=RIGHT")
        return column.cells

    def _find(self, name: str) -> Column | None:
        """The first table that has it, unless the name starts with a file's, as in `labels.truth`."""
        for index in range(len(self._tables)):
            if column := self._find_in(index, name):
                return column
        for index, table in enumerate(self._tables):
            for prefix in (table.path.name, table.path.name.partition(".")[0]):
                if name.startswith(f"{prefix}.") and (column := self._find_in(index, name[len(prefix) + 1 :])):
                    return column
        return None

    def _find_in(self, index: int, name: str) -> Column | None:
        if (index, name) not in self._found:
            table = self._tables[index]
            exact = table.spelling(name)
            cells = table.columns[exact] if exact else nested(table, name)
            self._found[index, name] = None if cells is None else Column(index, exact or name, cells)
        return self._found[index, name]

    def _describe(self, column: Column, name: str) -> str:
        if len(self._tables) == 1:
            return column.name
        others = [t.path for i, t in enumerate(self._tables) if i > column.table and self._find_in(i, name)]
        if others and name != self._shape.on:
            hint = f"{others[0].name.partition('.')[0]}.{name}"
            self._summary.notes.append(f"{name!r} is in {others[0].name} too; to take that one, map it as {hint}.")
        return f"{column.name} of {self._tables[column.table].path.name}"

    def _no_column(self, name: str, advice: str) -> BadInput:
        there = ", ".join(printable(column, 40) for table in self._tables for column in list(table.columns)[:40])
        return BadInput(f"{self._tables[0].path}: there is no column {name!r}{advice}. The columns are: {there}")


def _among(joined: _Joined, kept: Sequence[bool]) -> _Joined:
    return [list(compress(rows, kept)) for rows in joined]


def _at(cells: Sequence[Any], rows: Sequence[int | None]) -> Sequence[Any]:
    return cells if rows == range(len(cells)) else [None if row is None else cells[row] for row in rows]
