"""JSON as a table: one object a line, an array of objects, or a data frame as pandas writes it.

A line that was cut off is skipped, since a crash does not choose its row. A whole row in broken JSON is refused: it
broke because of what it holds, and the rows that hold such things may be just those that the oracle gets wrong.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from sidecar.core.errors import BadInput
from sidecar.core.text import printable
from sidecar.evaluation.tables.table import Expected, Table, places

_DEEPEST = 8
_REMARKS = ("#", "//", "```")
# Strings are matched too, so that no comma inside one is touched.
_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,\s*(?=[}\]]|$)')
# An array, or a first line that is left open on purpose.
_OPENS_A_DOCUMENT = re.compile(r"\s*(\[|\{\s*\n|\{[^\n]{0,200}\[\s*\n)")

_decode = json.JSONDecoder(strict=False).decode


def read_json_lines(path: Path, text: str) -> Table | None:
    """None if most lines are no object."""
    rows: dict[int, dict[str, Any] | None] = {}
    remarks, mended, skipped = [], [], {}
    for number, line in enumerate(re.split("\r?\n|\r", text), 1):
        if not (line := line.strip("\ufeff \t\x1e")):
            continue
        if line.startswith(_REMARKS):
            remarks.append(number)
            continue
        if (row := _object(line)) is None:
            if (row := _object(_TRAILING_COMMA.sub(r"\1", line))) is None:
                skipped[number] = line
            else:
                mended.append(number)
        rows[number] = row
    if len(skipped) > len(rows) / 2:
        return None
    if broken := [number for number, line in skipped.items() if line.rstrip(", ").endswith("}") and not _is_cut(line)]:
        raise BadInput(
            f"{path}, {places('line', broken)}: not valid JSON ({_fault(skipped[broken[0]])}). "
            "Leaving such rows out could change the result, so mend or remove them"
        )
    table, last = Table.of_objects(path, list(rows.values()), list(rows)), max(rows, default=0)
    table.unreadable = [number for number, line in skipped.items() if number != last or not line.startswith("{")]
    table.warn("ignored a trailing comma", mended)
    table.warn("skipped remarks", remarks)
    table.warn("skipped what is not a JSON object", list(skipped))
    return table


def _object(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return value if isinstance(value := _decode(line), dict) else None
    return None


def _is_cut(line: str) -> bool:
    """Cut just after a brace, or with a restarted writer's next row straight after the cut."""
    try:
        _decode(line)
    except json.JSONDecodeError as error:
        if error.pos >= len(line) or error.msg.startswith("Unterminated string"):
            return True
        restart = line.rfind(line.partition(":")[0])
        return restart > 0 and error.msg != "Extra data" and _object(line[restart:]) is not None
    except (ValueError, RecursionError):
        pass
    return False


def _fault(line: str) -> str:
    try:
        _decode(line)
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except (ValueError, RecursionError) as error:
        return str(error)
    return "not an object"


def read_json(path: Path, text: str, expected: Expected, rows_at: str | None) -> Table:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if _OPENS_A_DOCUMENT.match(text) or (table := read_json_lines(path, text)) is None:
            raise BadInput(f"{path}: neither JSON nor one JSON object a line: {error}") from None
        return table
    if rows_at is not None:
        return _of_array(path, _rows_at(path, document, rows_at))
    return _of_object(path, document, expected) if isinstance(document, dict) else _of_array(path, document)


def _of_object(path: Path, document: dict[str, Any], expected: Expected) -> Table:
    """A data frame, a wrapper round the array with the most expected columns, or a single row."""
    arrays = dict(_arrays(document))
    known = {at: expected.count_in({name for row in rows for name in row}) for at, rows in arrays.items()}
    most, outer = max(known.values(), default=0), expected.count_in(document)
    inner = expected.count_in({name for value in document.values() if isinstance(value, dict) for name in value})
    if most <= max(outer, inner):
        if (table := _of_frame(path, document, expected)) is not None:
            return table
        # JSON Lines may have a single line, whose arrays are cells.
        if not arrays or (outer and (not most or {".jsonl", ".ndjson"} & set(path.suffixes))):
            return _of_array(path, [document])
    best, *rivals = (at for at in arrays if known[at] == most)
    if rivals:
        raise BadInput(f"{path}: the rows could be at {_listed([best, *rivals])}; choose with --rows-at")
    table = _of_array(path, arrays[best])
    others = [at for at in arrays if at != best and known[at]]
    passed_over = f", and not {_listed(others)}. See --rows-at" if others else ""
    table.notes.append(f"{path.name}: the rows were taken from {_listed([best])}{passed_over}.")
    return table


def _arrays(value: Any, steps: tuple[str, ...] = ()) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """The arrays of objects that are inside no other array, each with its JMESPath."""
    if _holds_objects(value) and all(isinstance(row, dict) for row in value):
        yield ".".join(steps), value
    elif isinstance(value, dict) and len(steps) < _DEEPEST:
        for name, member in value.items():
            if isinstance(member, dict | list):
                yield from _arrays(
                    member, (*steps, name if name.isascii() and name.isidentifier() else json.dumps(name))
                )


def _rows_at(path: Path, document: Any, rows_at: str) -> Any:
    try:
        rows = jmespath.search(rows_at, document)
    except JMESPathError as error:
        raise BadInput(f"--rows-at takes a path such as results.results: {error}") from None
    if not _holds_objects(rows):
        there = f"; try {_listed(list(arrays))}" if (arrays := dict(_arrays(document))) else ""
        raise BadInput(f"{path}: there is no array of objects at --rows-at {rows_at}{there}")
    return rows


def _listed(paths: Sequence[str]) -> str:
    return " or ".join(repr(printable(at, 80)) for at in paths[:10])


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _of_array(path: Path, rows: Any) -> Table:
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise BadInput(f"{path}: expected an array of objects, one for each row, whose keys name the columns")
    return Table.of_objects(path, rows)


def _of_frame(path: Path, document: dict[str, Any], expected: Expected) -> Table | None:
    """The orients `split`, `index` and `columns`, and a list for each column. `table` is an array under a name."""
    values, known = list(document.values()), expected.count_in(document)
    if _is_split(document):
        names, data = list(map(str, document["columns"])), document["data"]
        for number, row in enumerate(data, 1):
            if len(row) != len(names):
                raise BadInput(f"{path}, row {number}: {len(row)} cells under {len(names)} headings")
        table = Table(path, range(1, len(data) + 1), "row", {})
        table.add_columns(((name, [row[place] for row in data]) for place, name in enumerate(names)), str(path))
        return _indexed(table, document.get("index"))
    if values and all(isinstance(value, dict) for value in values):
        labels = list({label: None for value in values for label in value})
        if expected.count_in(labels) > known:
            return _indexed(Table.of_objects(path, values), list(document))
        rows = [{name: column.get(label) for name, column in document.items()} for label in labels]
        return _indexed(Table.of_objects(path, rows), labels)
    if values and all(isinstance(value, list) for value in values):
        if any(expected.count_in(value[0]) >= known for value in values if _holds_objects(value)):
            return None
        if len(set(map(len, values))) > 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in document.items())
            raise BadInput(f"{path}: the columns differ in length: {lengths}")
        return Table(path, range(1, len(values[0]) + 1), "row", document)
    return None


def _is_split(document: dict[str, Any]) -> bool:
    columns, data = document.get("columns"), document.get("data")
    return isinstance(columns, list) and isinstance(data, list) and all(isinstance(row, list) for row in data)


def _indexed(table: Table, labels: Any) -> Table:
    """The labels are not taken for ids, since they are mostly positions, and would pair rows that are unrelated."""
    if isinstance(labels, list) and len(labels) == len(table):
        table.columns.setdefault("index", labels)
    return table
