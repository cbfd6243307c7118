import logging
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sidecar.cli.common import loader_for, write_file
from sidecar.cli.terminal import print_json, print_table, say, write
from sidecar.core.encodings import pretty
from sidecar.core.errors import BadInput, Exit
from sidecar.evaluation.evidence.fixture import LOCK
from sidecar.workflows.check import results
from sidecar.workflows.check.run import Check, check, current_lock
from sidecar.workflows.check.targets import Tier

_STYLES = {"pass": "bold green", "fail": "bold red", "deferred": "bold yellow"}


def run(
    directory: Path,
    /,
    *,
    config: Path | None = None,
    tier: Tier = "must_pass",
    base: str | None = None,
    json: bool = False,
    junit: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    relock: bool = False,
) -> Exit:
    """Replay a fixture through the real pipeline, with no credential and no connection.

    Args:
        directory: The fixture, as `sidecar record` wrote it.
        config: The configuration file. Default: sidecar.toml in the fixture, else here.
        tier: The tier that must be reached.
        base: A git reference. Also fail on anything weakened since then, even if the lock was rewritten.
        json: Print the results as JSON.
        junit: Also write them to this file as JUnit XML; - prints only that.
        relock: First accept the fixture, targets and gate as they are now.
    """
    if not directory.is_dir():
        raise BadInput(f"{directory}: no such directory; `sidecar record` makes a fixture")
    logging.getLogger("sidecar.runtime.oracles.health").setLevel(logging.CRITICAL)
    settings = loader_for(config, directory).load()
    if relock:
        write_file(directory / LOCK, pretty(current_lock(directory, settings)))
    checked = check(directory, settings, tier, base)
    names = ("sidecar", checked.fixture.decision, checked.fixture.question_name or None)
    xml = results.junit(".".join(filter(None, names)), checked.results)
    if junit == Path("-"):
        write(xml.decode(), sys.stdout)
        return results.EXITS[checked.status]
    if junit:
        write_file(junit, xml)
    if json:
        print_json(checked)
    else:
        _print(checked)
    return results.EXITS[checked.status]


def _print(checked: Check) -> None:
    about = checked.fixture
    cause = next((f": {r.name}: {r.detail}" for r in checked.results if r.status == checked.status != "pass"), "")
    say(f"{checked.status.upper()}{cause}", style=_STYLES[checked.status])
    kind = "synthetic answers" if about.synthetic else "answers"
    say(f"{checked.rows:,} {kind} of {about.model} on {about.subject}.")
    say(f"Graded by {about.grader}, recorded on {about.date}.")
    say(f"Highest tier reached: {checked.tier or 'none'}. Required: {checked.required}.")
    say(*(f"Not checked: {what}." for what in checked.not_checked), "")
    print_table(("check", "result", "detail"), [(r.name, r.status, r.detail) for r in checked.results])
