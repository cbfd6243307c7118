"""Times in cells, and the column that says when each row's label was given."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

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

_DATES = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%b %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def times_in(cells: Sequence[Any], fault: Callable[[int, str], BadInput]) -> list[int | None]:
    """Microseconds since 1970. Dates in a local form are read if the column leaves only one way to read them."""
    times: list[int | None] = []
    local: dict[int, str] = {}
    for row, cell in enumerate(cells):
        try:
            times.append(_standard(cell))
        except ValueError:
            times.append(None)
            local[row] = " ".join(text_of(cell).split())
    if not local:
        return times
    texts, readings = list(dict.fromkeys(local.values())), set()
    for date in _DATES:
        with suppress(ValueError):
            readings.add(tuple(_local(text, [date]) for text in texts))
    if len(readings) == 1:
        read = dict(zip(texts, readings.pop(), strict=True))
        return [read[local[row]] if row in local else at for row, at in enumerate(times)]
    row = next((row for row, text in local.items() if not _is_a_date(text)), min(local))
    why = "which could have the day or the month first, and is " if readings else ""
    raise fault(
        row,
        f"is {printable(repr(cells[row]), 40)}, {why}not a time such as 2026-12-25T09:00. Write it so, or as Unix "
        "time; if the column holds no times, rename it",
    )


def _standard(cell: Any) -> int | None:
    """ISO 8601 or Unix time."""
    if cell is None or is_missing(cell) or cell == "NaT":
        return None
    with suppress(ValueError, OverflowError):
        return round(parse_time(text_of(cell)).timestamp() * 1e6)
    with suppress(ValueError):
        count = float(text_of(cell))
        for per_second in (1, 1e3, 1e6, 1e9):
            if 1e8 < count / per_second < 1e10:
                return round(count * (1e6 / per_second))
    raise ValueError(cell)


def _local(text: str, dates: Sequence[str]) -> int:
    # The library compiles only a few forms at a time, so those that cannot fit are not tried.
    clocks = [clock for clock in _CLOCKS if clock.count(":") == text.count(":")]
    for date, clock in product(dates, clocks):
        with suppress(ValueError):
            return round(datetime.strptime(text, date + clock).replace(tzinfo=UTC).timestamp() * 1e6)
    raise ValueError(text)


def _is_a_date(text: str) -> bool:
    with suppress(ValueError):
        _local(text, _DATES)
        return True
    return False


@dataclass(frozen=True)
class LabelTimes:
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
        return self._times[row] or 0

    @cached_property
    def _times(self) -> list[int | None]:
        return times_in(self.cells, self.fault)

    def latest(self, rows: Iterable[int]) -> list[int]:
        """Those of these rows that share the latest time."""
        times = {row: self.at(row) for row in rows}
        last = max(times.values())
        return [row for row, at in times.items() if at == last]

    def fault(self, row: int, message: str) -> BadInput:
        return BadInput(f"{self.path}, {self.unit} {self.numbers[row]}: {self.name} {message}")
