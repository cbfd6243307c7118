"""Times in cells, and the column that says when each row's label was given."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.core.errors import BadInput
from sidecar.core.labels import is_missing, text_of
from sidecar.core.text import printable
from sidecar.evaluation.tables.shape import parse_time

#: What tools call the time of a label.
OF_A_LABEL = (
    *("judged", "judged_at", "updated_at", "modified_at", "last_modified"),
    *("labelled_at", "labeled_at", "annotated_at", "graded_at", "reviewed_at", "resolved_at"),
)
#: These may as well be the time of the case.
OF_ANYTHING = ("timestamp", "created_at", "inserted_at", "datetime", "time", "date")


def microseconds_in(cell: Any) -> int | None:
    """Since 1970, from ISO 8601 or from Unix time. Raises ValueError with the end of a sentence about the cell."""
    if cell is None or is_missing(cell) or cell == "NaT":
        return None
    with suppress(ValueError, OverflowError):
        return round(parse_time(text_of(cell)).timestamp() * 1e6)
    with suppress(ValueError):
        count = float(text_of(cell))
        for per_second in (1, 1e3, 1e6, 1e9):
            if 1e8 < count / per_second < 1e10:
                return round(count * (1e6 / per_second))
    raise ValueError(
        f"is {printable(repr(cell), 40)}, not a time such as 2026-12-25T09:00. Write it so, or as Unix time; "
        "if the column holds no times, rename it"
    )


class LabelTimes(NamedTuple):
    """A column that orders a label and its corrections."""

    path: Path
    name: str
    cells: Sequence[Any]
    #: Where each cell stands in the file.
    unit: str
    numbers: Sequence[int]
    #: Neither its name nor the user says that these are the times of the labels.
    is_guess: bool

    def at(self, row: int) -> int:
        """In microseconds. A row with no time is the oldest, at 0."""
        try:
            return microseconds_in(self.cells[row]) or 0
        except ValueError as error:
            raise self.fault(row, str(error)) from None

    def latest(self, rows: Iterable[int]) -> list[int]:
        """Those of these rows that share the latest time."""
        times = {row: self.at(row) for row in rows}
        last = max(times.values())
        return [row for row, at in times.items() if at == last]

    def fault(self, row: int, message: str) -> BadInput:
        return BadInput(f"{self.path}, {self.unit} {self.numbers[row]}: {self.name} {message}")
