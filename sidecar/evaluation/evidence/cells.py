"""What the cells of users' files hold: names, inputs, scores and times."""

import json
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, TypeVar

import numpy as np

from sidecar.core import jsontext
from sidecar.core.labels import is_missing, switch, text_of
from sidecar.core.text import printable
from sidecar.evaluation.evidence.cases import NONE, Floats, Ints
from sidecar.evaluation.tables.columns import Rows
from sidecar.evaluation.tables.times import times_in

T = TypeVar("T")

_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def identity(cell: Any) -> Hashable:
    """Equal only for cells that are the same: not for `true` and 1."""
    return cell if cell is None or type(cell) is str else (text_of(cell),)


def identities(cells: Sequence[Any]) -> Sequence[Hashable]:
    return cells if set(map(type, cells)) <= {str, NoneType} else list(map(identity, cells))


def read_each(cells: Sequence[Any], read: Callable[[Any], T]) -> list[T]:
    """For a column with few distinct cells, each of which is read once."""
    keys = identities(cells)
    distinct = {key: read(cell) for key, cell in dict(zip(keys, cells, strict=True)).items()}
    return list(map(distinct.__getitem__, keys))


def name_in(cell: Any) -> str | None:
    return None if cell is None or is_missing(cell) else text_of(cell).strip()


def names(rows: Rows, role: str) -> list[str | None]:
    return read_each(rows.cells[role], name_in) if role in rows.cells else [None] * len(rows)


def json_in(cell: Any) -> Any:
    """A cell can hold a structure only as text."""
    return jsontext.parse_text(cell) if isinstance(cell, str) and cell else cell or None


def tags_in(cell: Any) -> Any:
    """A user's column of that name may hold anything."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(cell)
    return cell or None


def count_in(cell: Any) -> int | None:
    with suppress(ValueError, TypeError, OverflowError):
        return max(int(float(cell)), 0)
    return None


def inputs(rows: Rows) -> list[bytes | None]:
    """Each row's input as raw JSON."""
    holds_only_text = rows.path.suffix not in (".json", ".jsonl")

    def read(cell: Any) -> bytes | None:
        if cell is None or cell == "":
            return None
        if holds_only_text and isinstance(cell, str) and cell.startswith("{"):
            with suppress(ValueError):
                return jsontext.compact(jsontext.checked(cell.encode()))
        return _as_json(cell).encode(errors="replace")

    return list(map(read, rows.column("input")))


def switches(rows: Rows, role: str) -> list[bool | None]:
    if role not in rows.cells:
        return [None] * len(rows)
    found = read_each(cells := rows.column(role), lambda cell: None if cell is None else switch(cell))
    for row in (row for row, sense in enumerate(found) if sense is None and cells[row] is not None):
        if not is_missing(cells[row]):
            raise rows.fault(row, f"{role} is {printable(repr(cells[row]), 40)}, not true or false")
    return found


def scores(rows: Rows, role: str, wanted: Sequence[bool]) -> Floats:
    """NaN where there is none. The rows that are not wanted have failed, and may hold anything."""
    cells = rows.column(role)
    with suppress(ValueError, TypeError, OverflowError):
        plain = np.array(list(map(float, cells)))
        if bool not in set(map(type, cells)) and not ((plain < 0) | (plain > 1)).any():
            return plain
    return np.array([_score(rows, row, role, cell) if wanted[row] else math.nan for row, cell in enumerate(cells)])


def _score(rows: Rows, row: int, role: str, cell: Any) -> float:
    if cell is None or (not isinstance(cell, int | float) and is_missing(cell)):
        return math.nan
    # No score reaches a thousand, so a comma can only be a decimal one.
    text, shown = "".join(text_of(cell).split()).lstrip("'").replace(",", "."), printable(repr(cell), 40)
    try:
        score = round(float(text[:-1]) / 100, 14) if text.endswith("%") else float(text)
    except ValueError:
        raise rows.fault(row, f"{role} is {shown}, which is not a number") from None
    if score < 0 or score > 1 + 1e-6:
        raise rows.fault(row, f"{role} is {shown}, but a score is from 0 to 1 (write 85% with its sign)")
    return min(score, 1.0) if score == score else score


def times(rows: Rows) -> Ints:
    """Microseconds since 1970. NONE where a row has none."""
    if "ts" not in rows.cells:
        return np.full(len(rows), NONE)
    found = times_in(rows.cells["ts"], lambda row, fault: rows.fault(row, f"ts {fault}"))
    return np.array([NONE if at is None else at for at in found], dtype=np.int64)
