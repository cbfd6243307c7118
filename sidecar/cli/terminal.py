"""Terminal output in which users' text stays text: no markup is read, and control characters are spelled out."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TextIO

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Column, Table

from sidecar.core.errors import Exit
from sidecar.core.text import printable

if TYPE_CHECKING:
    from sidecar.evaluation.report.sections import Section
    from sidecar.workflows.batch import Pace

VERDICT_STYLES = {Exit.YES: "bold green", Exit.NO: "bold red", Exit.DEFERRED: "bold yellow"}
STATE_STYLES = {"withdrawn": "bold red", "unfit": "bold yellow", "blind": "bold yellow"}


@cache
def console(*, stderr: bool = False) -> Console:
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    # A pipe has no width, and a wrapped id cannot be found with grep.
    if not plain.is_terminal:
        plain.width = 400
    return plain


def say(*lines: str, style: str | None = None, stderr: bool = False, unbroken: bool = False) -> None:
    """`unbroken` leaves wrapping to the terminal, so that a command in a line can be copied."""
    for line in lines:
        out = console(stderr=stderr)
        with out.capture() as drawn:
            out.print(printable(line, 20_000), style=style, soft_wrap=unbroken or not out.is_terminal)
        write(drawn.get(), sys.stderr if stderr else sys.stdout)


def write(text: str, stream: TextIO) -> None:
    """A reader such as `head` that has seen enough must not change the exit code, which carries the verdict."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(value: object) -> None:
    write(json.dumps(msgspec.to_builtins(value), indent=2) + "\n", sys.stdout)


def print_section(section: "Section") -> None:
    say(section.title, style="bold")
    width = sum(max(map(len, column)) + 3 for column in zip(section.headings, *section.rows, strict=True))
    if section.is_wordy and width > console().width:
        for row in section.rows:
            first, *rest = (f"{name}: {cell}" for name, cell in zip(section.headings, row, strict=True) if cell)
            say(f"- {first}", *(f"  {line}" for line in rest))
    elif section.rows:
        print_table(section.headings, section.rows, numbers=section.numbers)
    say(*("- " * section.warns + paragraph for paragraph in section.paragraphs), "")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: Iterable[int] = ()) -> None:
    right = set(numbers)
    columns = [Column(h, justify="right" if i in right else "left", overflow="fold") for i, h in enumerate(headings)]
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*(printable(str(cell), 300) for cell in row))
    with console().capture() as drawn:
        console().print(grid)
    write("".join(line.rstrip() + "\n" for line in drawn.get().splitlines()), sys.stdout)


def run_with_progress(total: int, pace: "Pace", work: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
    """`work` is given a function to call after each step. Ctrl-C lets the calls under way finish."""

    async def main() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, pace.stop)
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console(stderr=True), redirect_stdout=False) as progress:
            task = progress.add_task("", total=total)
            await work(lambda: progress.advance(task))

    asyncio.run(main())
