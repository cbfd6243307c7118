"""Tells a user's file's format and encoding, and has it read."""

import json
import math
import re
from pathlib import Path

import charset_normalizer
import duckdb

from sidecar.core.errors import BadInput
from sidecar.evaluation.tables.grid import read_csv
from sidecar.evaluation.tables.json_files import read_json
from sidecar.evaluation.tables.table import Expected, Table
from sidecar.store import segments

#: The first that can decode all of a file is taken. Left to rank them, the library reads some short UTF-8 as cp1252.
_ENCODINGS = ("utf_32", "utf_16", "utf_8", "cp1252", "latin_1")
#: By where the first NUL is. Nearly any even number of bytes is valid UTF-16, so it is not offered for other files.
_UTF_16_WITHOUT_MARK = {0: ("utf_32", "utf_16_be"), 1: ("utf_16_le",)}
_CODE_PAGES = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}
#: All or part of a UTF-8 character beyond ASCII, in which no whole line of JSON ends.
_TORN_END = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{0,2}$", re.MULTILINE)


def read_table(path: Path, expected: Expected, rows_at: str | None = None) -> Table:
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
        table = _read_text(path, data, expected, rows_at)
    if len(table.empty) == len(table):
        raise BadInput(f"{path}: there are no rows in it")
    return table


def _read_text(path: Path, data: bytes, expected: Expected, rows_at: str | None) -> Table:
    notes: list[str] = []
    text = _decode(data, path, notes)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    is_json = suffixes & {".json", ".jsonl", ".ndjson"} or (
        text.lstrip()[:1] in ("{", "[") and not suffixes & {".csv", ".tsv"}
    )
    table = read_json(path, text, expected, rows_at) if is_json else read_csv(path, text, expected)
    table.notes[:0] = notes
    return table


def _decode(data: bytes, path: Path, notes: list[str]) -> str:
    encodings = _UTF_16_WITHOUT_MARK.get(data.find(b"\0", 0, 2), _ENCODINGS)
    if data.startswith(b"{") and encodings is _ENCODINGS and not data.isascii():
        # A line that was cut off in the middle of a character is no sign of another encoding.
        data = _TORN_END.sub(b"?", data)
    # Cells may hold anything, so no text is too odd, and a "charset=" in one declares nothing.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda each: encodings.index(each.encoding), default=None)
    if match is None or "\0" in str(match)[:8].rstrip("\0"):
        raise BadInput(f"{path}: not valid UTF-16 or UTF-32; save it as UTF-8")
    if code_page := _CODE_PAGES.get(match.encoding):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        notes.append(f"{path.name}: line {line} is not UTF-8, so the file was read as {code_page}.")
    return str(match).rstrip("\x1a\0")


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
