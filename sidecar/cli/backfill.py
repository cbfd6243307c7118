import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec

from sidecar.cli import common
from sidecar.cli.common import loader_for, log_settings, log_to_stderr
from sidecar.cli.options import NO_FILE_OPTIONS, FileOptions
from sidecar.cli.terminal import run_with_progress, say
from sidecar.config.schema import MODEL_NAME
from sidecar.config.settings import Settings
from sidecar.core.errors import BadInput, Exit
from sidecar.core.outcome import Conflicts
from sidecar.core.reasons import Reason
from sidecar.core.text import money
from sidecar.protocols.base import sends_model
from sidecar.store import segments
from sidecar.store.log import LiveLog
from sidecar.workflows.batch import Pace
from sidecar.workflows.estimates import batch_cost, batch_cost_sentence
from sidecar.workflows.resending import narrowed


def run(
    *rows: str,
    decision: str,
    question: str | None = None,
    config: Path | None = None,
    pin: str | None = None,
    url: str | None = None,
    oracle: str | None = None,
    out: Path | None = None,
    grader: str | None = None,
    labelled_only: bool = False,
    rate: float = 10,
    concurrency: int = 4,
    conflicts: Conflicts = "latest",
    files: FileOptions = NO_FILE_OPTIONS,
) -> Exit:
    """Send recorded inputs through the live oracle into a log, with their outcomes. Run it again to resume.

    Args:
        rows: Logs, or files with the columns input, own_answer and, to be graded, truth.
        decision: The decision whose questions to ask.
        question: Ask only this one of them, and any that it is worked out from.
        config: The configuration file. Default: sidecar.toml.
        pin: The model to ask for, in place of the configured pin.
        url: The address to ask, in place of the oracle's url. --pin needs it where requests name no model.
        oracle: Which of the decision's oracles. Default: its first.
        out: The log to write to. Default: the configuration's log.dir.
        grader: Who judged the truth, where the rows do not say.
        labelled_only: Send only the rows that have an outcome.
        rate: At most this many rows a second.
        concurrency: At most this many rows at once.
        conflicts: When a log's graders disagree: the latest stands, or the majority, or it is refused.
    """
    common.require_extra("grade", "sidecar backfill")
    from sidecar.evaluation.evidence.sources import is_log
    from sidecar.workflows.backfill import Backfill, calls_for, for_batch, still_to_do
    from sidecar.workflows.inputs import read_inputs

    if not rows:
        raise BadInput("name the rows to send: a log, or a file")
    if pin is not None and not re.match(MODEL_NAME, pin):
        raise BadInput(f"--pin must be a model's name, not {pin!r}")
    log_to_stderr()
    settings, pace = _settings(config, decision, oracle, pin, url), Pace(rate, concurrency)
    whole, log = settings.decision(decision), msgspec.structs.replace(log_settings(config, out), keep_days=None)
    only = None if question is None else whole.question(question)
    asked = narrowed(whole, [only.id]) if only else whole
    target = for_batch(settings.oracle_of(asked, oracle), pin, pace)
    recorded, notes = read_inputs(rows, whole, only, target.name, files.shape(), conflicts, is_for_grading=True)
    chosen = {only.id} if only else set(whole.questions)
    recorded = [each for each in recorded if chosen & each.outcomes.keys() or not labelled_only]
    carried = (outcome for each in recorded for id, outcome in each.outcomes.items() if id in asked.questions)
    if not grader and not all(outcome.grader for outcome in carried):
        raise BadInput("the rows have a truth but name no grader; say who judged it with --grader")
    for each in recorded:
        each.request(asked)
    if cause := "the kill switch is on" if settings.disabled else target.key_fault:
        say(f"Deferred: {cause}.")
        return Exit.DEFERRED

    written = segments.find(log.directory) if log.directory.exists() else []
    to_do = still_to_do(recorded, written, asked, target, at_new_url=url is not None)
    done_before = f" {len(recorded) - len(to_do):,} were done before." if len(to_do) < len(recorded) else ""
    how = f", at most {rate:g} a second"
    if asked.names_questions:
        how = f" in {calls_for(to_do, asked, target):,} calls, at most {rate:g} rows a second"
    with segments.gathered(list(filter(is_log, rows)) if target.price else []) as logged:
        cost = batch_cost(target, len(to_do), calls_for(to_do, asked, target), [*logged, *written], asked)
    money_part = batch_cost_sentence(target, cost) * bool(to_do)
    say(*notes, f"Sending {len(to_do):,} rows to {target.name} ({target.model}){how}.{money_part}{done_before}")
    with LiveLog(log) as store:
        backfill = Backfill(settings, asked, target, store.writer, pace, grader)
        run_with_progress(len(to_do), pace, lambda advance: backfill.run(to_do, advance))
    if asked.names_questions and backfill.reasons:
        say(f"Wrote to {log.directory}:", *(f"  {id}: {_counted(each)}" for id, each in backfill.reasons.items()))
    else:
        say(f"Wrote to {log.directory}: {_counted(backfill.reasons[asked.name])}.")
    if target.price and to_do:
        say(f"It cost {money(backfill.spent)}.")
    if left := len(to_do) - backfill.done:
        say(f"Deferred: {left:,} rows are left ({backfill.last_failure or 'interrupted'}). Run it again to resume.")
    return Exit.DEFERRED if left else Exit.YES


def _counted(reasons: Counter[Reason]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common()) or "nothing"


def _settings(config: Path | None, decision: str, oracle: str | None, pin: str | None, url: str | None) -> Settings:
    """With the oracle at `url`. Refuses a pin that would only put a new name on the old model's answers."""
    loader = loader_for(config)
    settings = loader.load()
    configured = settings.oracle_of(settings.decision(decision), oracle)
    by_command = "name the new model's command and pin in a copy of the configuration, and give that as --config"
    if url is not None:
        if configured.command:
            raise BadInput(f"oracle {configured.name} is a command, so it has no --url; {by_command}")
        return replace(loader, overrides={"oracles": {configured.name: {"url": url}}}).load()
    if pin not in (None, configured.pin) and not sends_model(configured.protocol):
        advice = by_command if configured.command else "give its address with --url"
        raise BadInput(f"requests to oracle {configured.name} name no model, so {pin} would never be asked; {advice}")
    return settings
