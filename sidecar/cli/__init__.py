"""The `sidecar` command. Each subcommand is the `run` function of one thin module, imported only when it is used."""

import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from sidecar import __version__
from sidecar.core.errors import BadInput, Exit

if TYPE_CHECKING:
    from cyclopts import App

# pybreaker imports redis-py if it can, for a storage that we do not use. That would cost every process 11 MB.
if "redis" not in sys.modules:
    sys.modules["redis"] = None  # type: ignore[assignment]
    try:
        import pybreaker  # noqa: F401
    finally:
        del sys.modules["redis"]

#: Each command's summary, under what a user is trying to do.
COMMANDS = {
    "Try it": {
        "demo": "Walk through the whole idea with a real local oracle.",
    },
    "Run it beside an application": {
        "serve": "Run the sidecar.",
        "status": "Say whether everything is fine, and what to do next.",
        "doctor": "Check the configuration and the environment.",
        "log": "Read the log.",
        "erase": "Remove a person's data from logs, archives and fixtures.",
    },
    "Decide when the oracle may override": {
        "outcomes": "Add a file of right answers to the log.",
        "review": "Ask a person for right answers, blind.",
        "grade": "Say whether overriding helps, and at what threshold.",
    },
    "Keep it safe": {
        "watch": "Withdraw a gate in force when outcomes show harm.",
        "record": "Freeze graded consults as a fixture.",
        "check": "Replay a fixture offline against the configuration.",
        "audit": "Test the live oracle for noise, order bias and injection.",
    },
    "Change the model or the wording": {
        "migrate": "Earn a successor its own gates, under the old gates' limits.",
        "backfill": "Send recorded inputs through the live oracle into a log.",
        "compare": "Pair two models or wordings on the same cases.",
    },
}

WHICH_COMMAND = """\
Five commands judge something. Each answers its own question:

- `review`: What were the right answers? Asks a person, so that you can grade.
- `grade`: Should the oracle override? Reads past outcomes, and writes a gate.
- `watch`: Is that gate doing harm now? Reads new outcomes, in production.
- `check`: Did my change break anything? Replays a fixture offline, in CI.
- `audit`: Is the oracle easily swayed? Makes live calls, needs no outcomes.
"""


def application() -> "App":
    from cyclopts import App, Group, Parameter

    app = App(
        name="sidecar",
        help=f"Stands between an application and a decision oracle.\n\n{WHICH_COMMAND}",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
        group_commands=Group("Help", sort_key=len(COMMANDS)),
    )
    for place, (job, commands) in enumerate(COMMANDS.items()):
        group = Group(job, sort_key=place)
        for order, (name, summary) in enumerate(commands.items()):
            app.command(f"sidecar.cli.{name}:run", name=name, help=summary, group=group, sort_key=order)
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        code = _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except BaseException as error:
        # SystemExit too: a library that gives up says 1.
        code = Exit.CRASHED
        with suppress(Exception):
            traceback.print_exception(error)
        with suppress(Exception):
            print(f"sidecar: crashed with {type(error).__name__}, so there is no verdict", file=sys.stderr)
    _drop_unwritable_output()
    sys.exit(int(code))


def _run(arguments: Sequence[str]) -> Exit:
    # Imports make many objects and little garbage, and collecting among them slows every start.
    gc.set_threshold(100_000)
    from cyclopts import CycloptsError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = application()(arguments, exit_on_error=False) or Exit.YES
    except CycloptsError:
        return Exit.BAD_INPUT
    except BadInput as error:
        print(f"sidecar: {error}", file=sys.stderr)
        return Exit.BAD_INPUT
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Any other command was cut off before its verdict.
        if arguments[0] != "log":
            raise
        return Exit.YES
    if sys.stdout is None:
        # `print` has dropped its output without a word.
        raise OSError("standard output is closed")
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    return code


def _drop_unwritable_output() -> None:
    """Or Python's last flush would complain, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except (OSError, ValueError):
            with suppress(OSError, ValueError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
