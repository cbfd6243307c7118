"""Times in cells, and the columns that say when each row's label was given."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import filterfalse, islice, product
from pathlib import Path
from typing import Any

from sidecar.core.errors import BadInput
from sidecar.core.labels import is_missing, text_of
from sidecar.core.text import printable
from sidecar.evaluation.tables.shape import parse_time
from sidecar.evaluation.tables.table import places

#: What tools call the time of a label.
OF_A_LABEL = (
    *("judged", "judged_at", "updated_at", "modified_at", "last_modified"),
    *("labelled_at", "labeled_at", "annotated_at", "graded_at", "reviewed_at", "resolved_at"),
)
#: These may as well be the time of the case.
OF_ANYTHING = ("timestamp", "created_at", "inserted_at", "datetime", "time", "date")
_LIKE_A_LABELS = re.compile(
    r"(last|date|time)*(judged|updated?|modified|modification|edit(ed)?|changed|corrected|label(l?ed)?"
    r"|annotat(ed|ion)|graded|review(ed)?|resolved)(at|on|date|time|stamp|ts|utc)*"
)
_NAMES_A_TIME = re.compile(r"(?i:time|date|created|when|(\b|_)(at|ts)$)|[a-z]At$")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WRITTEN_TIME = re.compile(
    rf"([a-z]+,? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d|\d\d?\.\d\d?\.\d{{4}}|\d\d?:\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d|{_MONTH} \d\d?).{{0,32}}",
    re.IGNORECASE,
)
_UNIX_TIME = re.compile(r"\d{9,19}(\.\d+)?")
_SAMPLE = 20
_DAY = 86_400 * 10**6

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


def _is_empty(cell: Any) -> bool:
    return cell is None or is_missing(cell) or cell == "NaT"


def _standard(cell: Any) -> int | None:
    """ISO 8601 or Unix time."""
    if _is_empty(cell):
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


def looks_like_times(name: str, cells: Iterable[Any]) -> bool:
    """By its first cells, whether or not they can be read. A number is a time only under a name that says so."""
    texts = [text_of(cell).strip() for cell in islice(filterfalse(_is_empty, cells), _SAMPLE)]
    is_named_so = _NAMES_A_TIME.search(name) or names_a_labels_time(name)
    alike = sum(bool(_WRITTEN_TIME.fullmatch(text) or (is_named_so and _UNIX_TIME.fullmatch(text))) for text in texts)
    return 2 * alike > len(texts)


def names_a_labels_time(name: str) -> bool:
    """Such as "Last Modified Time" or `label_date`, if its cells are times."""
    return bool(_LIKE_A_LABELS.fullmatch(re.sub(r"[\W_]+", "", name).casefold()))


@dataclass(frozen=True)
class TimeColumn:
    path: Path
    name: str
    cells: Sequence[Any]
    #: Where each cell stands in the file.
    unit: str
    numbers: Sequence[int]
    #: Neither its name nor the user says that these are the times of the labels.
    is_guess: bool

    @cached_property
    def times(self) -> list[int | None]:
        return times_in(self.cells, self.fault)

    @cached_property
    def is_readable(self) -> bool:
        with suppress(BadInput):
            return bool(self.times)
        return False

    def fault(self, row: int, message: str) -> BadInput:
        return BadInput(f"{self.path}, {self.unit} {self.numbers[row]}: {self.name} {message}")


@dataclass(frozen=True)
class LabelTimes:
    """The columns that order a label and its corrections. Each fills the gaps and breaks the ties of those before."""

    known: Sequence[TimeColumn]
    #: These seem to hold times too, but nothing says of what.
    unknown: Sequence[TimeColumn] = ()

    def column_of(self, row: int) -> TimeColumn | None:
        """The one that dates this row. Raises BadInput if it cannot be read."""
        return next((each for each in self.known if not _is_empty(each.cells[row]) and each.times[row]), None)

    def at(self, row: int) -> int:
        """In microseconds. A bare date takes its hour from another column. A row with no time is the oldest, at 0."""
        if (column := self.column_of(row)) is None:
            return 0
        at = column.times[row] or 0
        return at if at % _DAY else next((each for each in self._all(row) if at < each < at + _DAY), at)

    def order(self, row: int) -> tuple[int, ...]:
        """Higher for a later row, and equal for rows that the times cannot tell apart."""
        return self.at(row), *self._all(row)

    def _all(self, row: int) -> list[int]:
        return [each.times[row] or 0 for each in self.known if each.is_readable]

    def latest(self, rows: Iterable[int]) -> list[int]:
        """Those of these rows that share the latest time."""
        times = {row: self.order(row) for row in rows}
        last = max(times.values())
        return [row for row, at in times.items() if at == last]

    def unused_for(self, rows: Sequence[int]) -> TimeColumn | None:
        """A column that was not gone by, though it tells these rows apart."""
        unused = (*self.unknown, *(each for each in self.known if not each.is_readable))
        return next((each for each in unused if len({text_of(each.cells[row]) for row in rows}) > 1), None)

    def tie(self, rows: Sequence[int], case: str) -> BadInput:
        """For rows that disagree, and that only their places in the file would order."""
        some, unused = (*self.known, *self.unknown)[0], self.unused_for(rows)
        why = f"{printable(some.name, 60)} does not say which is later. Give them times that differ, or remove one"
        if unused:
            name = printable(unused.name, 60)
            why = f"only {name} could say which is later. If it is when they were labelled, give --map "
            why += shlex.quote(f"ts={name}")
        where = places(some.unit, sorted(some.numbers[row] for row in rows))
        return BadInput(f"{some.path}, {where}: they disagree about {printable(case, 60)!r}, and {why}")

    @property
    def holds_any(self) -> bool:
        return bool(self.unknown) or not all(_is_empty(cell) for each in self.known for cell in each.cells)
