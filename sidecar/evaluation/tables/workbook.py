"""Excel workbooks."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet.cell_range import CellRange

from sidecar.core.errors import BadInput
from sidecar.evaluation.tables.grid import Header, find_header, read_grid
from sidecar.evaluation.tables.table import Expected, Table

# openpyxl reports this flag as set when it is absent, and does not see merged cells in its read-only mode.
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_FORMULA = re.compile(rb"[<:]f[ >]")
_MERGED = re.compile(rb"mergeCell\s")
#: How a workbook holds a control character. openpyxl's `unescape` would also take `_x0020_` in a user's own text.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F)_")

_Rows = list[list[Any]]


def read_workbook(path: Path, data: bytes, expected: Expected) -> Table:
    """Of the visible sheets, the first with the most expected columns. A formula gives the value saved with it."""
    try:
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings(action="ignore"), closing(_open(data, values=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            found = {sheet.title: find_header(enumerate(_values(sheet), 1), expected) for sheet in sheets}
            if not (headers := {title: header for title, header in found.items() if header}):
                raise BadInput(f"{path}: there are no rows in it")
            title = max(headers, key=lambda title: headers[title].known)
            rows, merged = list(_values(book[title])), _merged_ranges(data, title)
            uncalculated = _uncalculated(data, book[title])
    except BadInput:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise.
        raise BadInput(
            f"{path}: this is a zip file, but not a readable .xlsx workbook ({error}); "
            "unpack it, or save the sheet as .xlsx or CSV"
        ) from None
    for cells in merged:
        _fill(rows, cells, cells.min_col)
    header = find_header(enumerate(rows, 1), expected) or headers[title]
    _fill_across(rows, merged, header)
    table = read_grid(path, enumerate(_padded(rows, header), 1), header, "row", "give each column a heading")
    for cell in (cell for cell in uncalculated if cell.row >= header.number):
        fault = (
            f"{path}, cell {cell.coordinate}: the formula was never calculated; "
            "open the workbook in a spreadsheet, recalculate it and save it"
        )
        if cell.row == header.number or not table:
            raise BadInput(fault)
        if cell.column <= len(header.names):
            table.faults.setdefault(header.names[cell.column - 1], fault)
    if others := [repr(other) for other in headers if other != title]:
        table.notes.append(f"{path.name}: the sheet {title!r} was read, and not {', '.join(others)}.")
    return table


def _open(data: bytes, *, values: bool, read_only: bool = True) -> Any:
    return openpyxl.load_workbook(io.BytesIO(data), read_only=read_only, data_only=values, keep_links=False)


def _holds(data: bytes, part: str, pattern: re.Pattern[bytes]) -> bool:
    with ZipFile(io.BytesIO(data)) as archive:
        return any(pattern.search(archive.read(name)) for name in archive.namelist() if part in name)


def _rows(sheet: Any) -> Any:
    # Some programs write a wrong size, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _values(sheet: Any) -> Iterator[list[Any]]:
    return ([_value(cell.value) for cell in cells] for cells in _rows(sheet))


def _value(value: Any) -> Any:
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value) if isinstance(value, timedelta) else value


def _uncalculated(data: bytes, sheet: Any) -> list[ReadOnlyCell]:
    """Read as they stand, these would pass for abstentions, or for the label 0.

    A library cannot calculate. It saves no value with a formula, or saves 0 and asks to have the workbook calculated.
    """
    if not _holds(data, "sheet", _FORMULA):
        return []
    placeholders = (None, 0) if _holds(data, "workbook", _TO_BE_CALCULATED) else (None,)
    with closing(_open(data, values=False)) as book:
        return [
            saved
            for both in zip(_rows(book[sheet.title]), _rows(sheet), strict=True)
            for written, saved in zip(*both, strict=True)
            if written.data_type == "f" and saved.data_type == "n" and saved.value in placeholders
        ]


def _merged_ranges(data: bytes, title: str) -> list[CellRange]:
    if not _holds(data, "sheet", _MERGED):
        return []
    return list(_open(data, values=True, read_only=False)[title].merged_cells.ranges)


def _fill(rows: _Rows, merged: CellRange, last_column: int) -> None:
    """Only the first of merged cells holds their value."""
    covered, first = rows[merged.min_row - 1 : merged.max_row], merged.min_col - 1
    for cells in covered:
        cells += [""] * (last_column - len(cells))
        cells[first:last_column] = [covered[0][first]] * (last_column - first)


def _fill_across(rows: _Rows, merged: Sequence[CellRange], header: Header) -> None:
    """Cells that are merged across all of the columns are a section's title, and no row."""
    named = [column for column, name in enumerate(header.names, 1) if name]
    for cells in (cells for cells in merged if cells.min_row > header.number):
        if cells.min_col <= named[0] < named[-1] <= cells.max_col:
            for row in rows[cells.min_row - 1 : cells.max_row]:
                row[:] = ["#"]
        elif cells.min_col < named[-1]:
            _fill(rows, cells, min(cells.max_col, named[-1]))


def _padded(rows: _Rows, header: Header) -> Iterator[list[Any]]:
    """A sheet leaves out the empty cells at the end of a row."""
    for cells in rows:
        is_remark = len(cells) == 1 and str(cells[0]).startswith("#")
        yield cells if is_remark else [*cells, *[""] * (len(header.names) - len(cells))]
