"""Which column plays which role: `--map`, `--where` and `--join` over users' tables."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.core.errors import BadInput
from sidecar.core.labels import fold, unwrapped
from sidecar.core.outcome import Conflicts
from sidecar.core.text import printable
from sidecar.evaluation.tables.files import read_table
from sidecar.evaluation.tables.joins import JoinSide, by_key, by_line
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.shape import Condition, Shape
from sidecar.evaluation.tables.table import Expected, nested, places
from sidecar.evaluation.tables.times import (
    OF_A_LABEL,
    OF_ANYTHING,
    LabelTimes,
    TimeColumn,
    looks_like_times,
    names_a_labels_time,
)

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
    #: Looks for the columns that say when each row was labelled.
    label_times: Callable[[], LabelTimes | None] = field(default=lambda: None, compare=False)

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

    def __init__(
        self, path: Path, shape: Shape, roles: Collection[str], summary: ReadSummary, conflicts: Conflicts = "latest"
    ) -> None:
        if unknown := [role for role in shape.mapping if role not in roles]:
            raise BadInput(f"--map {unknown[0]}=...: the roles are {', '.join(roles)}")
        self._shape, self._summary, self._roles, self._conflicts = shape, summary, roles, conflicts
        self._label_times = cache(self._find_label_times)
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
        return Rows(
            first.path,
            _at(first.numbers, joined[0]),
            cells,
            first.unit,
            others,
            cache(partial(self._label_times_of, joined)),
        )

    def _label_column(self) -> Column | None:
        roles = ("truth", "correct", *(role for role in self._roles if role.startswith("truth.")))
        return next(filter(None, (self._find(self._shape.mapping.get(role, role)) for role in roles)), None)

    def _find_label_times(self, index: int) -> LabelTimes | None:
        """Beside an oracle's answers, `ts` is when it was asked, so a column for the label's time comes first."""
        table, named = self._tables[index], self._shape.mapping.get("ts")
        is_chosen = named is not None and "oracle_answer" not in self._roles
        labels = self._label_column()
        timely = [
            name
            for name, cells in table.columns.items()
            if not (labels and cells is labels.cells) and looks_like_times(name, cells)
        ]
        alike = [name for name in timely if names_a_labels_time(name) and name not in table.faults]
        sure = (named,) if named and is_chosen else (*OF_A_LABEL, *alike, named or "ts", "ts")

        def times(name: str, cells: Sequence[Any], is_guess: bool) -> TimeColumn:
            return TimeColumn(table.path, name, cells, table.unit, table.numbers, is_guess)

        known: dict[str, TimeColumn] = {}
        for name in (*sure, *OF_ANYTHING):
            column = None
            # A heading that stands twice is a fault only if there is no better column.
            with suppress(*[BadInput] * bool(known)):
                column = self._find_in(index, name) or self._find(name)
            # Behind a better column, one called `time` may well be a duration.
            if column and column.table == index and (not known or name == named or column.name in timely):
                known.setdefault(column.name, times(column.name, column.cells, name not in sure and not is_chosen))
        unknown = [times(name, table.columns[name], True) for name in timely if name not in known]
        return LabelTimes(list(known.values()), unknown) if known or unknown else None

    def _label_times_of(self, joined: _Joined) -> LabelTimes | None:
        if not ((labels := self._label_column()) and (times := self._label_times(labels.table))):
            return None
        rows = joined[labels.table]
        known, unknown = (
            [replace(each, cells=_at(each.cells, rows), numbers=_at(each.numbers, rows)) for each in columns]
            for columns in (times.known, times.unknown)
        )
        return LabelTimes(known, unknown)

    def _uncorrected(self, index: int, case: str, rows: list[int]) -> list[int]:
        """Of a label file's rows about one case, the latest with a label. Several graders' votes cannot be joined."""
        labels, graders = self._label_column(), self._find_in(index, self._shape.mapping.get("grader", "grader"))
        is_one_grader = graders is not None and len({fold(graders.cells[row]) for row in rows}) == 1
        if not (labels and labels.table == index and (times := self._label_times(index))):
            return rows
        if self._conflicts != "latest" and not is_one_grader:
            return rows
        latest = times.latest([row for row in rows if unwrapped(labels.cells[row]) not in (None, "")] or rows)
        if len({fold(labels.cells[row]) for row in latest}) > 1 and times.unused_for(latest):
            raise times.tie(latest, case)
        return latest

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
        left_cells, right_cells = self._keys(0, left_name), self._keys(index, right_name or left_name)
        return by_key(left, left_cells, right, right_cells, partial(self._uncorrected, index), self._summary)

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
