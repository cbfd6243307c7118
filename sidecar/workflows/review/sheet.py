"""The next cases as a spreadsheet, for a grader who would rather fill in a column."""

import io
import json
import random
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import msgspec

from sidecar.core import jsontext
from sidecar.core.errors import BadInput
from sidecar.core.labels import text_of
from sidecar.core.question import label
from sidecar.core.text import csv_of
from sidecar.evaluation.tables.files import read_table
from sidecar.evaluation.tables.table import Expected
from sidecar.workflows.review.opening import OpenedReview, Request, open_review
from sidecar.workflows.review.tasks import Choice, Task, Tasks

COLUMNS = ("consult_id", "input", "truth")
#: Under `questions`, where an outcome counts only if it names its question.
NAMED_COLUMNS = ("consult_id", "question", "input", "truth")
_WIDTHS = {"consult_id": 36, "question": 16, "input": 100, "truth": 30}

#: Excel takes 32,767 UTF-16 units in a cell, and spills the rest of a longer one into rows of its own.
_CELL_UNITS = 32_000
_CUT = " [cut here: too long for a spreadsheet]"
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Batch:
    opened: OpenedReview
    tasks: list[Task]
    #: Its name, under `questions`.
    question: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return NAMED_COLUMNS if self.question else COLUMNS

    @cached_property
    def shares_instructions(self) -> bool:
        """With variables they may differ, and each input then follows its own."""
        return all(task.instructions == self.tasks[0].instructions for task in self.tasks)

    @cached_property
    def shares_options(self) -> bool:
        """With criteria by request they may differ, and each input is then followed by its own."""
        return all(task.options == self.tasks[0].options for task in self.tasks)

    @property
    def cut_inputs(self) -> int:
        return sum(_CUT in text for *_, text in self._rows)

    def as_csv(self) -> bytes:
        return csv_of(self.columns, ((*each, None) for each in self._rows), digits_as_text=True)

    def as_workbook(self) -> bytes:
        """Its cells say that they are text, so they need no apostrophe, and a truth such as 1-2 becomes no date."""
        from openpyxl import Workbook
        from openpyxl.styles import Alignment

        sheet = (book := Workbook()).worksheets[0]
        for row, texts in enumerate([self.columns, *((*each, None) for each in self._rows)], 1):
            for column, text in enumerate(texts, 1):
                cell = sheet.cell(row, column, text)
                cell.data_type, cell.number_format = "s", "@"
                cell.alignment = Alignment(wrap_text=True, vertical="top")
        for letter, name in zip("ABCD", self.columns, strict=False):
            sheet.column_dimensions[letter].width = _WIDTHS[name]
        book.save(file := io.BytesIO())
        return file.getvalue()

    @cached_property
    def _rows(self) -> list[tuple[str, ...]]:
        def cell(task: Task) -> str:
            after = "" if self.shares_options else "\n".join(["\n\nOptions:", *map(describe, task.options)])
            after = _fitted(after, _CELL_UNITS // 2)
            before = "" if self.shares_instructions else f"Question: {text_of(task.instructions)}"
            before = before and _fitted(before, _CELL_UNITS // 4) + "\n\n"
            return before + _fitted(_readable(task.input), _CELL_UNITS - _units(before + after)) + after

        return [(task.consult_id, *filter(None, [self.question]), cell(task)) for task in self.tasks]


def next_batch(request: Request, rows: int) -> Batch:
    with closing(Tasks()) as tasks:
        opened = open_review(request, tasks, ahead=rows, now=rows)
        wanted = _in_blind_order(list(islice(opened.queue.to_label(), rows)), opened.queue.rows.tolist())
        return Batch(opened, [tasks[opened.ids[row]] for row in wanted], request.named_question)


def describe(choice: Choice) -> str:
    return f"{label(choice.value)}: {text_of(choice.description)}" if choice.description else label(choice.value)


def refuse_to_lose_work(path: Path) -> None:
    """Only an export that nobody has filled in may be replaced."""
    if not (path.is_file() and path.stat().st_size):
        return
    try:
        columns = read_table(path, Expected(COLUMNS)).columns
    except BadInput:
        columns = {}
    if any(cell not in (None, "") for cell in columns.get("truth", ())):
        raise BadInput(f"{path} already holds truths. Add them with `sidecar outcomes`, and export under a new name")
    if tuple(columns) not in (COLUMNS, NAMED_COLUMNS):
        raise BadInput(f"{path} exists, and is not an empty export; give another name")


def _in_blind_order(rows: list[int], pool: Sequence[int]) -> list[int]:
    """The pool's order tells nothing, and lets a half-filled sheet count. One threshold after another would tell."""
    place = {row: number for number, row in enumerate(pool)}
    if rows != sorted(rows, key=place.__getitem__):
        random.SystemRandom().shuffle(rows)
    return rows


def _readable(raw: bytes) -> str:
    """Text as it is, and JSON with its numbers as written and its letters unescaped."""
    if raw.startswith(b'"'):
        return str(jsontext.parse(raw))
    spaced = msgspec.json.format(raw, indent=0).decode()
    return _STRING.sub(lambda found: json.dumps(json.loads(found[0]), ensure_ascii=False), spaced)


def _fitted(text: str, units: int) -> str:
    text = _UNWRITABLE.sub("\ufffd", text)
    if _units(text) <= units:
        return text
    return text.encode("utf-16-le")[: 2 * units].decode("utf-16-le", errors="ignore") + _CUT


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
