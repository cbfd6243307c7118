"""Rows of cells under headings, as in a CSV file or a sheet, with the titles and remarks that people put round them.

DuckDB's sniffer is not used: it takes a title or a `sep=` line for the headings, and its rows have no line numbers.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.core.errors import BadInput
from sidecar.evaluation.tables.table import Expected, Table

_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"

#: A row's number, and its cells. An empty cell is "".
Record = tuple[int, Sequence[Any]]


class Header(NamedTuple):
    number: int
    names: list[str]
    #: How many of the names were expected.
    known: int

    def merit(self) -> tuple[int, int, int]:
        """The most expected names; with one or none, the first of the widest rows."""
        return self.known, 0 if self.known > 1 else sum(map(bool, self.names)), -self.number


def find_header(records: Iterable[Record], expected: Expected) -> Header | None:
    headers = (
        Header(number, names, expected.count_in(names))
        for number, cells in islice(records, _HEADER_WITHIN)
        if (names := _texts(cells))
    )
    return max(headers, key=Header.merit, default=None)


def read_grid(path: Path, records: Iterable[Record], header: Header, unit: str, if_too_wide: str) -> Table:
    names, width = header.names, len(header.names)
    numbers, skipped, short = [], [], []
    # All cells end to end: a list kept for each row would have the garbage collector take half the time.
    flat: list[Any] = []
    for number, cells in records:
        is_plain = len(cells) == width and number > header.number and _text(cells[0]) not in ("", names[0])
        if not is_plain:
            if number == header.number or not (texts := _texts(cells)):
                continue
            is_remark = len(cells) == 1 and width > 1 and texts[0].startswith("#")
            if number < header.number or is_remark or texts[:width] == names:
                skipped.append(number)
                continue
            if len(texts) > width:
                raise BadInput(f"{path}, {unit} {number}: {len(cells)} cells under {width} headings; {if_too_wide}")
            if len(cells) < width:
                short.append(number)
            cells = [*cells[:width], *[None] * (width - len(cells))]
        numbers.append(number)
        flat += cells
    table = Table(path, numbers, unit, {})
    columns = ((name, flat[place::width]) for place, name in enumerate(names))
    table.add_columns(columns, f"{path}, {unit} {header.number}")
    table.warn("skipped titles, remarks or repeated headings", skipped)
    table.warn("there are fewer cells than headings, so the last columns were taken as empty", short)
    return table


def _text(cell: Any) -> str:
    return str(cell).strip().lstrip("\ufeff")


def _texts(cells: Sequence[Any]) -> list[str]:
    """Up to the last that is not blank."""
    texts = list(map(_text, cells))
    while texts and not texts[-1]:
        texts.pop()
    return texts


def read_csv(path: Path, text: str, expected: Expected) -> Table:
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text, newline="").readlines()
    headers = {each: header for each in _SEPARATORS if (header := find_header(_records(lines, each), expected))}
    if not headers:
        raise BadInput(f"{path}: there are no rows in it")
    separator = max(headers, key=lambda each: headers[each].merit())

    def records() -> Iterator[Record]:
        for first, last, cells in _spans(lines, separator):
            if last > first and not _is_well_quoted(lines[first - 1 : last], separator):
                raise BadInput(f"{path}, line {first}: a quote is opened and not closed")
            yield first, cells

    return read_grid(path, records(), headers[separator], "line", f"put quotes round a value that holds {separator!r}")


def _records(lines: list[str], separator: str) -> Iterator[Record]:
    return ((first, cells) for first, _, cells in _spans(lines, separator))


def _spans(lines: list[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each record with its first and last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first = 1
    for cells in reader:
        yield first, reader.line_num, cells
        first = reader.line_num + 1


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    """A quote that is never closed swallows the rows after it, and only a strict reader notices."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
