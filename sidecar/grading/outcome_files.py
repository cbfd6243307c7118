"""Outcomes in bulk, from a user's file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sidecar.core.errors import BadInput
from sidecar.core.outcome import Outcome
from sidecar.core.text import printable
from sidecar.grading.columns import Line, Shape, Sheet
from sidecar.grading.file_rows import name_in
from sidecar.grading.labels import fold
from sidecar.grading.rows import Intake

_NAMES = ("consult_id", "key", "decision", "oracle", "question", "grader")
_SWITCHES = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
# "none" and "na" are not here, since either may be a class.
_BLANK = ("", "null", "nan", "n/a", "#n/a", "<na>")


def read_outcomes(path: Path, shape: Shape, defaults: Mapping[str, str | None], intake: Intake) -> list[Outcome]:
    """All of the file's outcomes, or BadInput naming the first row at fault. Rows with no judgement are counted."""
    sheet = Sheet(path, shape, (*_NAMES, "truth", "correct"), intake)
    if not (sheet.has("truth") or sheet.has("correct")):
        raise BadInput(f"{path}: there is no column 'truth' or 'correct'; name it with --map truth=COLUMN")
    outcomes = []
    for line in sheet.lines((*_NAMES, "truth", "correct")):
        judged = {"truth": _given(line, "truth"), "correct": _switch(line)}
        if all(value is None for value in judged.values()):
            intake.counts["unlabelled"] += 1
            continue
        names = {name: name_in(line, name) or defaults.get(name) for name in _NAMES}
        try:
            outcomes.append(Outcome.decode(json.dumps(names | judged).encode()))
        except ValueError as error:
            raise line.fault(f"{error} (as a column, or with its flag). Nothing was stored") from None
    return outcomes


def _given(line: Line, role: str) -> Any:
    value = line.values.get(role)
    return None if value is None or fold(value) in _BLANK else value.strip() if isinstance(value, str) else value


def _switch(line: Line) -> bool | None:
    if (value := _given(line, "correct")) is None:
        return None
    if fold(value) not in _SWITCHES:
        raise line.fault(f"correct is {printable(repr(value), 40)}, not true or false. Nothing was stored")
    return _SWITCHES[fold(value)]
