"""Tells a user's file's format and encoding, and has it read."""

import codecs
import json
import re
from pathlib import Path

import duckdb

from sidecar.core.errors import BadInput
from sidecar.evaluation.tables.grid import read_csv
from sidecar.evaluation.tables.json_files import read_json
from sidecar.evaluation.tables.table import Expected, Table
from sidecar.store import segments


def read_table(path: Path, expected: Expected) -> Table:
    try:
        with segments.open_segment(path) as file:
            data = file.read()
    except segments.DAMAGE as error:
        raise BadInput(f"{path}: the compressed data is damaged: {error}") from None
    if data.startswith(b"PAR1"):
        table = _read_parquet(path)
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{path}: this is an old .xls workbook, or one with a password; save it as plain .xlsx or CSV")
    elif data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        # Only those who bring a workbook wait for openpyxl to load.
        from sidecar.evaluation.tables.workbook import read_workbook

        table = read_workbook(path, data, expected)
    else:
        table = _read_text(path, data, expected)
    if len(table.empty) == len(table):
        raise BadInput(f"{path}: there are no rows in it")
    return table


def _read_text(path: Path, data: bytes, expected: Expected) -> Table:
    notes: list[str] = []
    text = _decode(data, path, notes)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    is_json = suffixes & {".json", ".jsonl", ".ndjson"} or (
        text.lstrip()[:1] in ("{", "[") and not suffixes & {".csv", ".tsv"}
    )
    table = (read_json if is_json else read_csv)(path, text, expected)
    table.notes[:0] = notes
    return table


def _decode(data: bytes, path: Path, notes: list[str]) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding).rstrip("\x1a\0")
    except UnicodeDecodeError as error:
        if encoding != "utf-8-sig":
            raise BadInput(f"{path}: not valid {encoding.upper()}; save it as UTF-8") from None
        # A line that was cut off in the middle of a character is no sign of another encoding.
        if data[error.end : error.end + 1] in (b"", b"\n") and error.start and data[:1] == b"{":
            return data.decode(encoding, errors="replace")
        line = data.count(b"\n", 0, error.start) + 1
        notes.append(f"{path.name}: line {line} is not UTF-8, so the file was read as Windows-1252.")
        return data.decode("cp1252", errors="replace")


def _read_parquet(path: Path) -> Table:
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            rows = database.execute("SELECT to_json(t) FROM read_parquet(?) t", [literal_path(path)]).fetchall()
    except duckdb.Error as error:
        raise BadInput(f"{path}: not readable as Parquet: {error}") from None
    return Table.of_objects(path, [json.loads(row) for (row,) in rows])


def literal_path(path: Path) -> str:
    """DuckDB reads a path as a glob."""
    return re.sub(r"([*?\[])", r"[\1]", str(path.absolute()))
