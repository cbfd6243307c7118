"""`--rows-out`: each graded row with its effect and whether the gate fires, as a file."""

import json
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

from sidecar.core.effect import Effect
from sidecar.core.labels import text_of
from sidecar.core.measurement import MeasurementKey
from sidecar.core.text import csv_of
from sidecar.evaluation.evidence.extras import ID, INPUT, SEGMENT, TAGS
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.ruling import Ruling
from sidecar.evaluation.grading.segments import firing_under
from sidecar.evaluation.tables.files import literal_path

_COLUMNS = (
    *("id", "own_answer", "oracle_answer", "score", "truth", "effect", "fires", "verdict", "segment", "tags", "input"),
    *MeasurementKey._fields,
)
# In Parquet the rest are text, since one column can hold answers of several types.
_TYPES = {"score": "DOUBLE", "fires": "BOOL"}
# The last place is for a row with no outcome.
_EFFECTS = (*("undetermined" if each.is_undetermined else each.name.lower() for each in Effect), None)

_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def rows_file(ruled: Sequence[tuple[Grading, Ruling]], suffix: str) -> bytes:
    rows = (row for grading, ruling in ruled for row in _rows(grading, ruling))
    match suffix.lower():
        case ".jsonl":
            return b"".join(map(_line, rows))
        case ".parquet":
            return _parquet(rows)
        case _:
            return csv_of(_COLUMNS, rows)


def _rows(grading: Grading, ruling: Ruling) -> Iterator[tuple[Any, ...]]:
    group, answers, firing = grading.group, grading.group.answers, firing_under(grading, ruling)
    fires, nothing = np.zeros(len(group), dtype=bool), [None] * len(group)
    fires[firing.rows] = True
    own, oracle, truth = (map(group.label, codes.tolist()) for codes in (answers.own, answers.oracle, answers.truth))
    return zip(
        group.extras[ID],
        own,
        oracle,
        (score if score == score else None for score in grading.scores.tolist()),
        truth,
        map(_EFFECTS.__getitem__, answers.effect.tolist()) if group.has_own_answers else nothing,
        fires.tolist() if firing.gate else nothing,
        repeat(ruling.verdict.value),
        *(group.extras.get(name, nothing) for name in (SEGMENT, TAGS, INPUT)),
        *map(repeat, group.id),
        strict=False,
    )


def _line(row: Sequence[Any]) -> bytes:
    return _as_json(dict(zip(_COLUMNS, row, strict=True))).encode(errors="replace") + b"\n"


def _parquet(rows: Iterator[tuple[Any, ...]]) -> bytes:
    with TemporaryDirectory(prefix="sidecar-rows-") as scratch:
        lines, table = Path(scratch, "rows.jsonl"), Path(scratch, "rows.parquet")
        with lines.open("wb") as file:
            file.writelines(_line([cell if cell is None else text_of(cell) for cell in row]) for row in rows)
        read = "FROM read_json($lines, format = 'newline_delimited', columns = $columns)"
        types = {name: _TYPES.get(name, "VARCHAR") for name in _COLUMNS}
        with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": scratch}) as database:
            database.execute("SET enable_progress_bar = false")
            given = {"lines": literal_path(lines), "columns": types, "table": str(table)}
            database.execute(f"COPY ({read}) TO $table (FORMAT parquet, COMPRESSION zstd)", given)
        return table.read_bytes()
