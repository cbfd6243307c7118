import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import orjson

from sidecar.cli.common import loader_for_serving
from sidecar.cli.terminal import print_table, say
from sidecar.config.effective import effective_values
from sidecar.config.findings import Finding, examine
from sidecar.core import jsontext
from sidecar.core.errors import BadInput, Exit
from sidecar.workflows.doctor import Checkup, examine_budgets, examine_gates_in_force, examine_old_inputs
from sidecar.workflows.recent import examine_recent


def run(
    *,
    config: Path | None = None,
    live: bool = False,
    input: str | None = None,
    url: str | None = None,
    protocol: str | None = None,
    pin: str | None = None,
) -> Exit:
    """Check the configuration and the environment, and show each value with its origin.

    Args:
        config: The configuration file. Default: sidecar.toml.
        live: Also probe each pin once, and ask each decision's questions once, with `example` for any variable. Vendors
            bill these calls.
        input: With --live, what the questions are about: text, or a JSON object or array. Default: Hello.
        url: With no file, check one oracle at this address.
        protocol: With --url.
        pin: With --url.
    """
    if input is not None and not live:
        raise BadInput("--input needs --live, since nothing is asked without it")
    loader = loader_for_serving(config, {}, url=url, protocol=protocol, pin=pin)
    settings = loader.load()
    print_table(("key", "origin", "value"), effective_values(loader, settings))
    say("")
    now = datetime.now(UTC)
    findings = _show([*examine(settings), *examine_gates_in_force(settings), *examine_budgets(settings, now.date())])
    findings += _show([*examine_old_inputs(settings, now.timestamp()), *examine_recent(settings, now)])
    if live:
        logging.getLogger("sidecar").setLevel(logging.CRITICAL)
        checkup = Checkup(settings, _as_json("Hello" if input is None else input))
        calls = checkup.probes + checkup.question_calls
        say(
            f"Making {calls} call{'s' * (calls != 1)} that vendors may bill: "
            f"{checkup.probes} to probe pins and {checkup.question_calls} to ask decisions' questions."
        )
        findings += _show(asyncio.run(checkup.run()))
    if (code := _conclude(findings)) is Exit.YES and settings.gates_in_force:
        say("Whether the gates in force are holding depends on the log and its outcomes: run `sidecar status`.")
    return code


def _as_json(input: str) -> bytes:
    try:
        text = input.encode()
    except UnicodeEncodeError:
        raise BadInput("--input is not UTF-8") from None
    with suppress(ValueError):
        if isinstance(jsontext.parse(text), dict | list):
            return text.strip()
    return orjson.dumps(input)


_STYLES = {"ok": "green", "warning": "yellow", "fault": "red", "failed": "red", "deferred": "yellow"}


def _show(findings: list[Finding]) -> list[Finding]:
    for finding in findings:
        say(f"{finding.level}: {finding.text}", style=_STYLES[finding.level])
    return findings


def _conclude(findings: list[Finding]) -> Exit:
    levels = {finding.level for finding in findings}
    for level, code in (("fault", Exit.BAD_INPUT), ("failed", Exit.NO), ("deferred", Exit.DEFERRED)):
        if level in levels:
            return code
    say("No faults.")
    return Exit.YES
