"""Which row of a joined file goes with each row of the first."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sidecar.core.errors import BadInput
from sidecar.core.labels import tidy
from sidecar.core.text import printable
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.table import Table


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
    left: JoinSide,
    left_cells: Sequence[Any],
    right: JoinSide,
    right_cells: Sequence[Any],
    uncorrected: Callable[[str, list[int]], list[int]],
    summary: ReadSummary,
) -> list[int | None]:
    """Of the right file's rows under one key, those that `uncorrected` leaves must be the same."""
    table, by_name = right.table, defaultdict(list)
    for row, key in right.keys(right_cells).items():
        by_name[key].append(row)
    summary.counts["unmatched"] += len(by_name.pop("", ()))
    partners, corrected = {}, 0
    for key, rows in by_name.items():
        is_varied = any(table.row(row) != table.row(rows[0]) for row in rows[1:])
        partners[key], *others = uncorrected(key, rows) if is_varied else rows
        if differing := [row for row in others if table.row(row) != table.row(partners[key])]:
            place = f"{table.path}, {table.unit} {table.numbers[differing[0]]}"
            raise BadInput(f"{place}: {printable(key)!r} is there twice, with different values")
        summary.counts["duplicate"] += len(rows) - 1
        corrected += is_varied
    if corrected:
        summary.notes.append(f"{table.path.name}: {corrected:,} cases have several labels. The latest in time stands.")
    keys = left.keys(left_cells)
    alone, unused = sum(key not in partners for key in keys.values()), len(partners.keys() - keys.values())
    summary.counts["unmatched"] += alone + unused
    if alone or unused:
        summary.notes.append(
            f"Without a partner: {alone:,} rows of {left.table.path.name}, {unused:,} of {table.path.name}."
        )
    return [partners.get(keys.get(row, "")) for row in left.rows]
