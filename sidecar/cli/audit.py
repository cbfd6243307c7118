import random
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sidecar.cli import common
from sidecar.cli.common import loader_for
from sidecar.cli.options import NO_FILE_OPTIONS, FileOptions
from sidecar.cli.terminal import print_json, print_table, run_with_progress, say
from sidecar.core import jsontext
from sidecar.core.errors import BadInput, Exit
from sidecar.runtime.oracles.oracle import live_oracles
from sidecar.workflows.batch import Pace
from sidecar.workflows.check.results import EXITS, worst
from sidecar.workflows.resending import narrowed

if TYPE_CHECKING:
    from sidecar.workflows.audit import AuditResult


def run(
    *sources: str,
    decision: str,
    question: str | None = None,
    config: Path | None = None,
    oracle: str | None = None,
    rows: int = 50,
    repeats: int = 2,
    tolerance: float = 0.1,
    seed: int = 0,
    rate: float = 10,
    concurrency: int = 4,
    dry_run: bool = False,
    json: bool = False,
    files: FileOptions = NO_FILE_OPTIONS,
) -> Exit:
    """Test the judge itself on recorded inputs: noise, option order, injected instructions, a missing escape option.

    Args:
        sources: Logs, or files with the columns input and own_answer. Default: the configuration's log.dir.
        decision: The decision whose question to ask.
        question: Which of the decision's questions, if it has several.
        config: The configuration file. Default: sidecar.toml.
        oracle: Which of the decision's oracles. Default: its first.
        rows: How many distinct inputs to sample.
        repeats: How many more times to ask each unchanged.
        tolerance: An audit fails when its whole 95% interval is above this rate.
        seed: Picks the sample.
        rate: At most this many calls a second.
        concurrency: At most this many at once.
        dry_run: Only say how many calls it would make.
        json: Print the results as JSON.
    """
    common.require_extra("grade", "sidecar audit")
    from sidecar.workflows.audit import NO_GATE, Audit, Trial, is_escape
    from sidecar.workflows.backfill import for_batch
    from sidecar.workflows.inputs import read_inputs

    if rows < 1 or repeats < 1 or not 0 <= tolerance < 1:
        raise BadInput("--rows and --repeats must be at least 1, and --tolerance from 0 to under 1")
    settings, pace = loader_for(config).load(), Pace(rate, concurrency)
    asked = settings.decision(decision)
    if (audited := asked.question(question)).when:
        sent = [id for id in asked.with_needs([audited.id]) if not asked.questions[id].when]
        raise BadInput(
            f"question {audited.name} is worked out, and never put to an oracle; "
            f"audit the questions that it needs: {', '.join(sent)}"
        )
    target, alone = for_batch(settings.oracle_of(asked, oracle), None, pace), narrowed(asked, [audited.id])
    recorded, notes = read_inputs(sources or (str(settings.log.directory),), asked, audited, target.name, files.shape())
    distinct = list(
        {(jsontext.digest(r.input), r.variables): r for r in (each.request(alone) for each in recorded)}.values()
    )
    trials = [
        Trial(each.questions[audited.id].wording, each.input)
        for each in random.Random(seed).sample(distinct, min(rows, len(distinct)))
    ]
    calls = sum(1 + len(trial.kinds(repeats)) for trial in trials)
    plan = f"This makes {calls:,} live calls to {target.name} ({target.model}) on {len(trials):,} inputs."
    say(*notes, plan, stderr=json)
    if dry_run:
        return Exit.YES
    if settings.disabled:
        say("Deferred: the kill switch is on.", stderr=json)
        return Exit.DEFERRED

    gate = audited.gates.get(target.name, NO_GATE)
    audit = Audit(audited.id, gate, trials, repeats)

    async def work(advance: Callable[[], None]) -> None:
        async with live_oracles(replace(settings, oracles={target.name: target}), is_batch=True) as oracles:
            await audit.run(oracles[target.name], pace, advance)

    run_with_progress(calls, pace, work)
    results, noise = list(audit.results(tolerance)), audit.noise()
    status = worst(result.status for result in results)
    if json:
        print_json({"status": status, "calls": calls, "tolerance": tolerance, "audits": results, "noise": noise})
        return EXITS[status]

    print_table(
        ("audit", "result", "rate", "95% interval", "counts the inputs where"), map(_row, results), numbers=(2, 3)
    )
    if noise:
        moved = "Scores moved by {median_range:.3f} between repeats (median; at most {largest_range:.3f})".format(
            **noise
        )
        room = "headroom is {median_headroom:.3f} (median; at least {smallest_headroom:.3f})".format(**noise)
        kind = "the gate" if gate is not NO_GATE else "a stand-in gate"
        say("", f"{moved}. Against {kind}, {gate}, {room}.")
    wording = audited.wording
    if wording.type == "choice" and wording.options and not any(map(is_escape, wording.options)):
        say("The question has no escape option, such as 'other', so every input is forced into some class.")
    return EXITS[status]


def _row(result: "AuditResult") -> tuple[str, ...]:
    if result.rate is None:
        return result.audit, result.status, "", "", result.detail
    rate = f"{result.events}/{result.inputs} = {result.rate:.0%}"
    return result.audit, result.status, rate, "{:.0%} to {:.0%}".format(*result.interval), result.detail
