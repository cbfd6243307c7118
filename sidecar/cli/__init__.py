"""The `sidecar` command. Each subcommand is the `run` function of one thin module, imported only when it is used."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from sidecar import __version__
from sidecar.core.errors import BadInput, Exit

COMMANDS = {
    "serve": "Run the sidecar.",
    "doctor": "Check the configuration and the environment.",
    "log": "Read the log.",
    "outcomes": "Add a file of outcomes to the log.",
    "review": "Put logged cases in front of an outside grader, blind.",
    "grade": "Say whether the oracle should override, and at what threshold.",
    "watch": "Guard the gates in force, and withdraw one that does harm.",
    "backfill": "Send recorded inputs through the live oracle into a log.",
    "compare": "Pair two models or wordings on the same cases.",
    "record": "Freeze graded consults as a fixture.",
    "check": "Replay a fixture offline against the configuration.",
    "audit": "Test the judge itself, live.",
    "demo": "Walk through the whole idea with a real local oracle.",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Imports make many objects and little garbage, and collecting among them slows every start.
    gc.set_threshold(100_000)
    from cyclopts import App, CycloptsError, Parameter

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app = App(
        name="sidecar",
        help="Stands between an application and a decision oracle.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"sidecar.cli.{name}:run", name=name, help=summary, sort_key=order)
    try:
        code = app(arguments, exit_on_error=False) or Exit.YES
        sys.stdout.flush()
    except CycloptsError:
        code = Exit.BAD_INPUT
    except BadInput as error:
        print(f"sidecar: {error}", file=sys.stderr)
        code = Exit.BAD_INPUT
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Keep Python's last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = Exit.YES
    sys.exit(int(code))
