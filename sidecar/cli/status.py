import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sidecar.cli.common import loader_for, log_settings, log_to_stderr
from sidecar.cli.options import LabelOptions, moment
from sidecar.cli.terminal import STATE_STYLES, print_json, print_table, say
from sidecar.config.loader import DEFAULT_PATH
from sidecar.config.settings import Address, Settings
from sidecar.core.errors import BadInput, Exit
from sidecar.core.text import count_of, money
from sidecar.workflows.status.budgets import in_words
from sidecar.workflows.status.report import OracleReport, Status
from sidecar.workflows.status.survey import survey
from sidecar.workflows.status.words import FAILURES, when
from sidecar.workflows.watch.report import GateReport
from sidecar.workflows.watch.watcher import Watcher


def run(
    *sources: str,
    config: Path | None = None,
    since: str = "24h",
    json: bool = False,
    state: Path | None = None,
    map_label: list[str] | None = None,
    outside_label: list[str] | None = None,
) -> Exit:
    """Say whether everything is fine, and what to do next. Exits 1 if anything needs attention.

    Args:
        sources: Log directories and s3:// archives. Default: the configuration's log.dir and log.archive.
        config: The configuration file. Default: sidecar.toml, if there is one.
        since: Count consults from this time, such as 2026-12-25T09:00 or 7d. Gates are judged on all their overrides.
        json: Print JSON.
        state: The directory of the watcher's index, if `watch` was given one.
        map_label: FROM=TO, as `watch` was given it. May be repeated.
        outside_label: A truth that really is none of the options, as `watch` was given it. May be repeated.
    """
    began, labels = moment("--since", since), LabelOptions(map_label=map_label or [], outside_label=outside_label or [])
    assert began
    if began.timestamp() > time.time():
        raise BadInput(f"--since {since} is in the future; a time with no offset is UTC")
    watcher = Watcher(_settings(config, sources), sources, state, withdraws=False, spelling=labels.spelling)
    log_to_stderr()
    status = survey(watcher, began.timestamp())

    of_config = _flags("--config", [config])
    of_labels = _flags("--map-label", labels.map_label) + _flags("--outside-label", labels.outside_label)
    arguments = {
        "backfill": of_config,
        "compare": of_config,
        "doctor": of_config,
        "log": [*(watcher.sources if sources or watcher.settings.log.archive else ()), *of_config * (not sources)],
        "grade": [*sources, *of_config, *of_labels],
        # It reads no outcome, so it takes no label flags.
        "grade --agree-with": [*sources, *of_config],
        "migrate": [*sources, *of_config],
        "review": [*sources, *of_config, *of_labels],
        "watch": [*sources, *of_config, *_flags("--state", [state]), *of_labels],
    }
    status = replace(status, attention=[replace(a, next=_completed(a.next, arguments)) for a in status.attention])
    if json:
        print_json(status)
    else:
        _show(status, has_configuration=bool(watcher.settings.oracles))
    return Exit.NO if status.attention else Exit.YES


def _settings(config: Path | None, sources: Sequence[str]) -> Settings:
    """`serve --url` needs no file, so its log must need none."""
    if config or DEFAULT_PATH.exists():
        return loader_for(config).load()
    log = log_settings(None)
    if not (sources or log.directory.is_dir()):
        raise BadInput(f"there is no {DEFAULT_PATH} here; name the configuration with --config, or name a log")
    serving: dict[str, Any] = {"listen": Address("", 0), "admin_listen": None, "token": None, "max_buffered_mb": 0}
    return Settings(**serving, disabled=False, log=log, oracles={}, decisions={})


def _flags(flag: str, values: Sequence[object]) -> list[str]:
    return [word for value in values if value is not None for word in (flag, str(value))]


def _completed(advice: str, arguments: dict[str, list[str]]) -> str:
    """So that each command in it is about the same log, and can be run as it stands."""

    def complete(start: re.Match[str]) -> str:
        command = start[1] + (start[2] or "")
        return " ".join([start[0], *map(shlex.quote, arguments.get(command, ()))])

    # `migrate` takes its decision before any log.
    return re.sub(r"(?<=`sidecar )(\w+)(?:(?<=migrate) [^ `]+)?(?=[^`]*( --agree-with) |)", complete, advice)


def _show(status: Status, *, has_configuration: bool) -> None:
    if count := len(status.attention):
        say(f"{count_of(count, 'thing')} need{'s' * (count == 1)} attention.", style="bold red")
    else:
        say("Nothing needs attention.", style="bold green")
    for number, each in enumerate(status.attention, 1):
        say("", f"{number}. {each.what}")
        say(f"   Next: {each.next}", style="bold", unbroken=True)

    say("")
    say(f"Oracles since {when(status.since.timestamp())}", style="bold")
    if status.oracles:
        headings = "oracle", "model", "consults", "failed", "calls", "median", "99% within", "spent"
        # Without prices, the last column is left out.
        shown = len(headings) - all(oracle.spent is None for oracle in status.oracles)
        print_table(headings[:shown], (_row(oracle)[:shown] for oracle in status.oracles), numbers=range(2, shown))
    else:
        say("None was consulted.")
    say(*(line for oracle in status.oracles for line in _notes(oracle)))
    say(*map(in_words, status.budgets))
    for step in status.escalations:
        share = f"{step.escalated / step.consults:.1%} of {count_of(step.consults, 'consult')}"
        say(f"{step.decision}: {share} escalated to {step.oracle}.")

    if has_configuration:
        say("")
        say("Gates, which say when an oracle's answer is used", style="bold")
        for gate in status.gates:
            say(_in_plain_words(gate), style=STATE_STYLES.get(gate.state))
        if not status.gates:
            say("None is in force.")
    if status.newest_record:
        say("", f"The newest record in {', '.join(status.sources)} is of {when(status.newest_record)}.", style="dim")
    if status.torn_lines:
        say(f"The figures leave out {count_of(status.torn_lines, 'line')} that could not be read.", style="dim")


def _row(oracle: OracleReport) -> list[str]:
    counts = oracle.consults, sum(oracle.failures.values()), oracle.calls
    times = ("-" if ms is None else f"{ms:,.0f} ms" for ms in (oracle.median_ms, oracle.p99_ms))
    spent = "-" if oracle.spent is None else money(oracle.spent)
    return [oracle.name, oracle.model or "-", *(f"{count:,}" for count in counts), *times, spent]


def _notes(oracle: OracleReport) -> list[str]:
    notes = [
        f"{count:,} failed because {FAILURES[reason][0]} ({reason})" if reason in FAILURES else f"{count:,} {reason}"
        for reason, count in oracle.failures.items()
    ]
    if oracle.mirrored:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in oracle.mirror_failures.items())
        mirrored = f"as a mirror it was given {count_of(oracle.mirrored, 'consult')}"
        notes.append(f"{mirrored}, and answered {f'all but {reasons}' if reasons else 'all'}")
    if oracle.skipped:
        notes.append(f"{oracle.skipped:,} skipped it, by a precondition or because it was switched off")
    if oracle.retires_at:
        notes.append(f"its model retires on {oracle.retires_at:%Y-%m-%d}")
    return [f"{oracle.name}: {note}." for note in notes]


def _in_plain_words(gate: GateReport) -> str:
    """Why it needs a person stands above, with the cure."""
    state = {
        "withdrawn": "withdrawn, because it did harm" if gate.is_stored else "harmful, and not yet withdrawn",
        "unfit": f"unfit, so {gate.words.unfit if gate.rule else 'it overrides nothing'}",
        "blind": "blind, so nobody can tell whether it does harm",
        "idle": gate.verdict if gate.rule else "idle. It has overridden nothing yet",
        "holding": "holding. Its guard has not fired",
    }[gate.state]
    line = f"{gate.subject} (oracle {gate.oracle}): {state}."
    if gate.rule:
        line += f" In all, {gate.counts}.{gate.caveats}" * bool(gate.applied or gate.cases)
    elif gate.applied:
        line += f" In all it overrode {count_of(gate.applied, 'answer')}: {count_of(gate.fixed, 'case')} fixed,"
        line += f" {gate.broken:,} broken," + f" {gate.neither:,} neither," * bool(gate.neither)
        line += f" {gate.pending:,} not yet known.{gate.caveats}"
    if spell := gate.last_blind_spell:
        line += f" Harm would not have shown from {when(spell.began.timestamp())} to {when(spell.ended.timestamp())}."
    return line
