import signal
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from msgspec import UNSET

from sidecar.cli.common import loader_for, log_to_stderr, write_file
from sidecar.cli.options import LabelOptions, moment
from sidecar.cli.terminal import STATE_STYLES, print_json, print_table, say
from sidecar.config.settings import Address
from sidecar.core.errors import BadInput, Exit
from sidecar.core.labels import text_of
from sidecar.core.question import subject
from sidecar.core.text import count_of, csv_of
from sidecar.store.aging import WatcherAging
from sidecar.store.object_store import is_local
from sidecar.workflows.watch.harmed import Harmed, add_keys
from sidecar.workflows.watch.watcher import Watcher

_LOCAL_EVERY_S, _ARCHIVE_EVERY_S = 1.0, 10.0


def run(
    *sources: str,
    config: Path | None = None,
    once: bool = False,
    json: bool = False,
    listen: str = "127.0.0.1:8789",
    every: float | None = None,
    no_withdraw: bool = False,
    state: Path | None = None,
    harmed: str | None = None,
    since: str | None = None,
    csv: Path | None = None,
    reinstate: str | None = None,
    reason: str | None = None,
    question: str | None = None,
    map_label: list[str] | None = None,
    outside_label: list[str] | None = None,
) -> Exit:
    """Guard the gates in force, and withdraw one that does harm.

    Args:
        sources: Log directories and s3:// archives. Default: the configuration's log.dir and log.archive.
        config: The configuration file. Default: sidecar.toml.
        once: Make one pass, and exit with 1 if a gate is withdrawn, or 3 if one is unfit or blind or the log is empty.
        json: With --once or --harmed, print JSON.
        listen: host:port for /metrics. Port 0 takes a free one, and the host [::] serves IPv4 and IPv6.
        every: Seconds between passes. Default: 1, or 10 with an archive.
        no_withdraw: Only report and alert.
        state: A directory for the index that makes later passes quick. Default: `watch` in the log's directory.
        harmed: List the broken, wrong or disagreeing answers of this decision's gates in force, newest first, and exit.
        since: With --harmed: from this time, such as 2026-12-25T09:00 or 24h.
        csv: With --harmed: write the list to this file.
        reinstate: Put this decision's withdrawn gates back in force, restart their guards, and exit.
        reason: With --reinstate: why that is safe. It is stored.
        question: With --harmed or --reinstate: only this question's gates. Required to reinstate one of several.
        map_label: FROM=TO, for a label that the outcomes spell otherwise than the options. May be repeated.
        outside_label: A truth that really is none of the options. May be repeated.
    """
    if (reinstate is None) != (reason is None) or not (reason is None or reason.strip()):
        raise BadInput("--reinstate DECISION and --reason TEXT go together")
    if reinstate is not None and (no_withdraw or harmed):
        raise BadInput("--reinstate takes neither --no-withdraw nor --harmed")
    if json and not (once or harmed):
        raise BadInput("--json goes with --once or --harmed")
    if (since or csv) and harmed is None:
        raise BadInput("--since and --csv go with --harmed")
    if question is not None and harmed is None and reinstate is None:
        raise BadInput("--question goes with --harmed or --reinstate")
    if every is not None and not 0.01 <= every <= 300:
        raise BadInput(f"--every takes seconds from 0.01 to 300, not {every:g}")
    loader, spelling = (
        loader_for(config),
        LabelOptions(map_label=map_label or [], outside_label=outside_label or []).spelling,
    )
    watcher = Watcher(loader.load(), sources, state, not (no_withdraw or harmed), spelling)
    log_to_stderr()

    if reinstate is not None and reason:
        for gate in watcher.reinstate(reinstate, reason, question):
            of = subject(gate.decision, watcher.settings.question_of(gate).name)
            say(f"Reinstated gate {gate.id} of {of} ({gate.oracle}). Its guard starts afresh from now.")
    elif harmed is not None:
        return _list_harmed(watcher, harmed, question, moment("--since", since), json, csv)
    elif once:
        return _pass_once(watcher, json)
    else:
        from sidecar.workflows.watch.service import keep_watching

        try:
            address = Address.parse(listen)
        except ValueError as error:
            raise BadInput(f"--listen {error}") from None
        has_archive = any(not is_local(source) for source in watcher.sources)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            if (archive := watcher.settings.log.archive) and watcher.withdraws and _is_among(archive, watcher.sources):
                stack.enter_context(WatcherAging(lambda: watcher.settings.log, archive, watcher.index_path.parent))
            keep_watching(watcher, loader, address, every or (_ARCHIVE_EVERY_S if has_archive else _LOCAL_EVERY_S), say)
    return Exit.YES


def _is_among(archive: str, sources: list[str]) -> bool:
    return archive.rstrip("/") in (each.rstrip("/") for each in sources)


def _pass_once(watcher: Watcher, json: bool) -> Exit:
    done = watcher.run_pass()
    if json:
        print_json(done)
    else:
        for gate in done.gates:
            say(str(gate), style=STATE_STYLES.get(gate.state))
        if not done.gates:
            say('No gate is in force: no decision has both mode = "enforce" and a gate.')
    say(*(f"sidecar: {error}" for error in done.errors), stderr=True)
    if done.clock_skew:
        say(f"sidecar: {done.clock_skew}", stderr=True)
    if done.newest_record is None:
        say(f"There is no record in {', '.join(watcher.sources)}.", stderr=True)
    if done.torn_lines:
        say(f"{done.torn_lines:,} torn lines were skipped.", stderr=True)
    return done.exit


def _list_harmed(
    watcher: Watcher, decision: str, question: str | None, since: datetime | None, json: bool, csv: Path | None
) -> Exit:
    harmed, done = watcher.harmed(decision, since.timestamp() if since else 0, question)
    errors = done.errors
    try:
        add_keys(harmed, watcher.sources)
    except BadInput as error:
        errors = [*errors, f"the keys could not be read: {error}"]
    configured = watcher.settings.decision(decision)
    gates = [gate for each in configured.questions.values() for gate in each.gates.values()]
    optional = {"question": configured.names_questions, "applied": any(gate.terms.acts_alone for gate in gates)}
    columns = [name for name in Harmed.__struct_fields__ if optional.get(name, True)]
    # Only `applied` can be unset, and then it goes without saying.
    rows = [[True if (cell := getattr(each, name)) is UNSET else cell for name in columns] for each in harmed]
    are_overrides = not any(gate.ignores_own_answer for gate in gates)
    if csv:
        write_file(csv, csv_of(columns, rows), private=True)
    if json:
        print_json({"harmed": harmed})
    elif csv:
        say(f"Wrote {count_of(len(rows), 'broken override' if are_overrides else 'answer')} to {csv}.")
    elif rows:
        print_table(columns, [["" if cell is None else text_of(cell) for cell in row] for row in rows])
    elif are_overrides:
        say("No override is known to have broken an answer.")
    else:
        say(f"No answer is known to {'disagree' if all(gate.agree_with for gate in gates) else 'be wrong'}.")
    say(*(f"sidecar: {error}" for error in errors), stderr=True)
    return Exit.BAD_INPUT if errors else Exit.YES
