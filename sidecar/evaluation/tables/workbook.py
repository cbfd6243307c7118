"""Excel workbooks."""

import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell

from sidecar.core.errors import BadInput
from sidecar.evaluation.tables.grid import Header, Record, find_header, read_grid
from sidecar.evaluation.tables.table import Expected, Table


def read_workbook(path: Path, data: bytes, expected: Expected) -> Table:
    """Of the visible sheets, the first with the most expected columns. A formula gives the value saved with it."""
    try:
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings(action="ignore"), closing(_open(data, values=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            headers = {sheet.title: header for sheet in sheets if (header := find_header(_records(sheet), expected))}
            if not headers:
                raise BadInput(f"{path}: there are no rows in it")
            title = max(headers, key=lambda title: headers[title].known)
            valueless: set[str] = set()
            records = list(_records(book[title], valueless))
            if valueless:
                _refuse_formulas_among(valueless, path, data, title)
    except BadInput:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise.
        raise BadInput(
            f"{path}: this is a zip file, but not a readable .xlsx workbook ({error}); "
            "unpack it, or save the sheet as .xlsx or CSV"
        ) from None
    header = headers[title]
    table = read_grid(path, _padded(records, header), header, "row", "give each column a heading")
    if others := [repr(other) for other in headers if other != title]:
        table.notes.append(f"{path.name}: the sheet {title!r} was read, and not {', '.join(others)}.")
    return table


def _open(data: bytes, *, values: bool) -> Any:
    return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False)


def _rows(sheet: Any) -> Any:
    # Some programs write a wrong size, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _records(sheet: Any, valueless: set[str] | None = None) -> Iterator[Record]:
    """`valueless` gathers the cells that are in the file but hold nothing, not even a formula's empty text."""
    for number, cells in enumerate(_rows(sheet), 1):
        if valueless is not None:
            valueless.update(
                cell.coordinate
                for cell in cells
                if cell.value is None and isinstance(cell, ReadOnlyCell) and cell.data_type == "n"
            )
        yield number, [_value(cell.value) for cell in cells]


def _value(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value) if isinstance(value, timedelta) else value


def _refuse_formulas_among(valueless: set[str], path: Path, data: bytes, title: str) -> None:
    """Read as empty, such a cell would pass for an abstention."""
    with closing(_open(data, values=False)) as book:
        for cell in (cell for cells in _rows(book[title]) for cell in cells):
            if cell.data_type == "f" and cell.coordinate in valueless:
                raise BadInput(
                    f"{path}, cell {cell.coordinate}: the formula was never calculated; "
                    "open the workbook in a spreadsheet and save it"
                )


def _padded(records: list[Record], header: Header) -> Iterator[Record]:
    """A sheet leaves out the empty cells at the end of a row."""
    for number, cells in records:
        is_remark = len(cells) == 1 and str(cells[0]).startswith("#")
        yield number, cells if is_remark else [*cells, *[""] * (len(header.names) - len(cells))]
