"""The parts of the manual that the code already knows: the commands' flags and the metrics."""

import os
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from inspect import Parameter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args, get_origin

from cyclopts import Argument
from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families

from sidecar.cli import COMMANDS, WHICH_COMMAND, application

ROOT = Path(__file__).parents[1]
PREFIX = "oracle_sidecar_"

# A budget and a gate in force, so that every series exists. With no key there are no probes, so no call goes out.
_CONFIGURATION = """
[oracles.judge]
url = "http://127.0.0.1:9"
pin = "judge-1"
budget = { calls_per_day = 1 }

[decisions.spam]
oracles = ["judge"]
mode = "enforce"
precondition = "`true`"
questions.spam = { type = "yes_no", instructions = "Is this spam?" }
gates.judge.spam = { threshold = 0.9, reason = "An example." }
"""
_PATIENCE_S = 60


def commands() -> str:
    """Flags that the CLI declares once for several commands, in a named group, are listed once."""
    app, sections, shared = application(), [WHICH_COMMAND], dict[str, list[Argument]]()
    for name, summary in (command for job in COMMANDS.values() for command in job.items()):
        groups: dict[str, list[Argument]] = {}
        for argument in app[name].assemble_argument_collection(parse_docstring=True):
            if argument.show:
                groups.setdefault(argument.parameter.group[0].name, []).append(argument)  # type: ignore[index]
        own = groups.pop("Arguments", []) + groups.pop("Parameters", [])
        shared |= groups
        links = " and ".join(f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in groups)
        sections.append(f"## `{name}`\n\n{summary}{links and f' It also takes the flags for {links}.'}\n\n{_list(own)}")
    return "\n".join([*sections, *(f"## {title}\n\n{_list(flags)}" for title, flags in shared.items())])


def _list(arguments: Iterable[Argument]) -> str:
    return "".join(map(_item, arguments))


def _item(argument: Argument) -> str:
    name, default, text = argument.name, argument.field_info.default, argument.parameter.help or ""
    if choices := argument.get_choices():
        name += " " + "|".join(choices)
    if {list, tuple} & set(map(get_origin, (argument.hint, *get_args(argument.hint)))):
        name, text = name + "...", text.removesuffix(" May be repeated.")
    if argument.required:
        text += " Required."
    elif not argument.is_flag() and default not in (None, [], Parameter.empty):
        text += f" Default: {default}."
    return f"- `{name}`: {text}\n"


def metrics() -> str:
    with TemporaryDirectory() as directory:
        Path(directory, "sidecar.toml").write_text(_CONFIGURATION, "utf-8")
        with _running("serve", directory) as sidecar_url, _running("watch", directory) as watcher_url:
            sidecar, watcher = _scrape(sidecar_url, "consults"), _scrape(watcher_url, "watch_applied")
    both = ", ".join(f"`{name}`" for name in watcher if name in sidecar)
    own = [family for name, family in watcher.items() if name not in sidecar]
    return (
        f"## The sidecar\n\n{_table(sidecar.values())}\n"
        f"## The watcher\n\n`sidecar watch` serves {both}, and these:\n\n{_table(own, ('oracle', 'decision'))}"
    )


@contextmanager
def _running(command: str, directory: str) -> Iterator[str]:
    line = [sys.executable, "-m", "sidecar", command, "--listen", "127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        line, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output = ""
            for printed in process.stdout or ():
                output += printed
                if listening := re.search(r"listening on (\S+)", printed):
                    yield listening[1]
                    return
            raise RuntimeError(f"sidecar {command} did not start:\n{output}")
        finally:
            process.kill()


def _scrape(url: str, awaited: str) -> dict[str, Metric]:
    """Waits for a sample of `awaited`, since the watcher has none for a gate until its first pass ends."""
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        with urllib.request.urlopen(f"{url}/metrics", timeout=_PATIENCE_S) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        ours = {family.name.removeprefix(PREFIX): family for family in families if family.name.startswith(PREFIX)}
        # The page gives one rule for these.
        ours = {name: family for name, family in ours.items() if not name.startswith("question_")}
        if ours[awaited].samples:
            return ours
        time.sleep(0.05)
    raise TimeoutError(f"{url} exported no {awaited}")


def _table(families: Iterable[Metric], usual_labels: Sequence[str] = ()) -> str:
    """In the order of export, which the help texts rely on. A gauge with no sample yet has `usual_labels`."""
    rows = []
    for family in families:
        name = family.name.removeprefix(PREFIX) + ("_total" if family.type == "counter" else "")
        labels = set(family.samples[0].labels if family.samples else usual_labels) - {"le"}
        rows.append(f"| `{name}` | {family.type} | {', '.join(sorted(labels))} | {family.documentation} |\n")
    return "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n" + "".join(rows)
