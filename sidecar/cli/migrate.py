import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from sidecar.cli import common
from sidecar.cli.common import loader_for, log_to_stderr
from sidecar.cli.options import as_flags
from sidecar.cli.terminal import print_json, print_table, run_with_progress, say
from sidecar.config.loader import DEFAULT_PATH
from sidecar.core.errors import Exit
from sidecar.core.labels import text_of
from sidecar.core.reasons import Reason
from sidecar.core.text import money
from sidecar.store.log import LiveLog
from sidecar.store.writer import LogWriter
from sidecar.workflows.batch import Pace
from sidecar.workflows.estimates import batch_cost_sentence

if TYPE_CHECKING:
    from sidecar.workflows.migrate.migration import Migration, Result
    from sidecar.workflows.migrate.succession import Succession

#: A few inputs that the successor always fails on must not hold up its gate: it will not override on those either.
_MOST_FAILED = 0.02

_note = partial(say, stderr=True)


def run(
    decision: str,
    /,
    *sources: str,
    to: str,
    config: Path | None = None,
    oracle: str | None = None,
    question: str | None = None,
    max_harm: float | None = None,
    scalar: str | None = None,
    whole_log: bool = False,
    yes: bool = False,
    dry_run: bool = False,
    rate: float = 10,
    concurrency: int = 4,
    json: bool = False,
) -> Exit:
    """Earn a successor its own gates, under the old gates' limits. Run it again to resume.

    Args:
        decision: The decision to move.
        sources: More logs and s3:// archives to read, beside the configuration's log.dir.
        to: The successor: an oracle of the configuration, or another model of the old oracle.
        config: The configuration file, which is never changed. Default: sidecar.toml.
        oracle: The oracle to move from. Default: the decision's first that has a gate.
        question: Only this question. Default: each that has a gate.
        max_harm: The limit for a gate that has none. Where a gate has one, the stricter holds.
        scalar: The score to use in place of the old gate's, if the successor lacks that.
        whole_log: Also ask about the consults that came after the old gate's review.
        yes: Make the calls without asking.
        dry_run: Say what it would call and spend, and stop.
        rate: At most this many rows a second.
        concurrency: At most this many rows at once.
        json: Print the result as JSON.
    """
    common.require_extra("grade", "sidecar migrate")
    from sidecar.workflows.migrate import switching
    from sidecar.workflows.migrate.agreement import refuse_agreement
    from sidecar.workflows.migrate.migration import Migration
    from sidecar.workflows.migrate.succession import Succession

    log_to_stderr()
    succession, pace = Succession.of(loader_for(config), decision, to, oracle), Pace(rate, concurrency)
    refuse_agreement(succession, question, as_flags(config=config))
    migration = Migration(succession, succession.inherited(question, max_harm, scalar), sources, whole_log=whole_log)
    summary: dict[str, Any] = {
        "decision": decision,
        "oracle": succession.new.name,
        "model": succession.new.model,
        "rows": len(migration.to_do),
        "calls": migration.calls,
        "tokens": migration.tokens,
        "cost": migration.cost,
        "notes": migration.notes,
    }
    # With --json, standard output holds nothing else.
    tell = _note if json else say
    tell(*migration.notes, _cost(migration))
    results: list[Result] = []
    if dry_run or (migration.to_do and (cause := _why_not_call(succession, yes))):
        tell("Nothing was called." if dry_run else f"Deferred: nothing was called, since {cause}.")
    else:
        with LiveLog(msgspec.structs.replace(succession.settings.log, keep_days=None)) as log:
            if cause := _ask(migration, log.writer, pace):
                tell(f"Deferred: {cause}.")
            else:
                results = migration.conclude(log.writer)

    path, files = config or DEFAULT_PATH, {}
    for result in results:
        if result.gate_file:
            written = switching.write_beside(result.gate_file, result.inherited.question, succession, path)
            files[result.inherited.question.id] = Path(os.path.relpath(written))
    shared = [*sources, *as_flags(to=to, config=config, oracle=oracle, scalar=scalar)]
    reviews = {each.inherited.question.id: _review(each, succession, shared) for each in results if each.lacks_labels}
    lines = list(switching.lines_to_change(succession, files, path)) if files else []
    back = list(switching.way_back(succession, files, path)) if files else []
    unfit = [str(each) for each in switching.left_unfit(succession, files)] if files else []
    moved, costs = list(switching.moved_cases(succession, files)), migration.costs_per_1000()
    if json:
        summary |= {"cost_per_1000": costs, "notes": [*migration.notes, *moved]}
        gates = _as_json(migration, results, files, reviews)
        print_json(summary | {"gates": gates, "lines": lines, "way_back": back, "left_unfit": unfit})
    else:
        for result in results:
            id = result.inherited.question.id
            _say_result(result, succession, files.get(id), reviews.get(id))
        if results and any(each is not None for each in costs.values()):
            old, new = ("an unknown amount" if each is None else money(each) for each in costs.values())
            say("", f"1,000 consults that are put to it cost {old} with the old model, and {new} with the new.")
        if files:
            say("", f"To switch, set these keys in {path}, in one edit:", style="bold")
            say(*(f"  {line}" for line in lines), unbroken=True)
            say(*(f"With that pin, {each} stops overriding until it has a new gate too." for each in unfit), *moved)
            say("", "The way back:", style="bold")
            say(*(f"  {line}" for line in back), unbroken=True)
    return Exit.YES if dry_run else Exit.of_all(result.report.verdict.exit for result in results)


def _cost(migration: "Migration") -> str:
    new, rows, every = migration.succession.new, len(migration.to_do), len(migration.inputs)
    if not rows:
        return f"There is nothing to call: {new.name} ({new.model}) has answered all {every:,} stored inputs."
    tokens = "The log has no token counts to estimate from"
    if migration.tokens is not None:
        tokens = f"That is about {migration.tokens:,} tokens, going by the log"
    done = f" It has answered {every - rows:,} others already." * (rows < every)
    return (
        f"To ask {new.name} ({new.model}) about {rows:,} logged inputs takes {migration.calls:,} calls. {tokens}."
        + batch_cost_sentence(new, migration.cost)
        + done
    )


def _why_not_call(succession: "Succession", yes: bool) -> str | None:
    if cause := "the kill switch is on" if succession.settings.disabled else succession.new.key_fault:
        return cause
    if yes:
        return None
    if not (sys.stdin and sys.stdin.isatty()):
        return "there is no terminal to ask at; give --yes to go ahead"
    _note("Go ahead? [y/N]")
    return None if sys.stdin.readline().strip().lower() in ("y", "yes") else "you did not say yes"


def _ask(migration: "Migration", writer: LogWriter, pace: Pace) -> str | None:
    """Gives the cause if too much is left to grade."""
    from sidecar.workflows.backfill import Backfill, for_batch

    succession, to_do = migration.succession, migration.to_do
    if not to_do:
        return None
    backfill = Backfill(succession.settings, migration.asked, for_batch(succession.new, None, pace), writer, pace)
    backfill.after = migration.after
    run_with_progress(len(to_do), pace, lambda advance: backfill.run(to_do, advance))
    if succession.new.price:
        _note(f"The calls cost {money(backfill.spent)}.")
    if not (left := len(to_do) - backfill.done):
        return None
    cause = f"{left:,} rows are left ({backfill.last_failure or 'interrupted'})"
    if pace.stopped or left > _MOST_FAILED * len(migration.inputs):
        is_unknown = backfill.reasons[Reason.PIN_RETIRED] and not backfill.done
        return f"{cause}. " + (
            "The vendor does not serve that model, so check --to" if is_unknown else "Run it again to resume"
        )
    migration.notes.append(f"{cause}, and it is graded without them.")
    _note(migration.notes[-1])
    return None


def _review(result: "Result", succession: "Succession", shared: Sequence[str]) -> str:
    inherited, log = result.inherited, succession.settings.log.directory
    # Labels go to the first directory that is named.
    words = [*[os.path.relpath(log)] * (shared[0] != "--to"), *shared, *inherited.question.flags]
    if inherited.rule.max_harm != inherited.terms.max_harm:
        words += ["--max-harm", str(inherited.rule.max_harm)]
    if result.past.own_version:
        words += ["--where", f"own_version={result.past.own_version}"]
    named = (each.partition("=")[2] for each in inherited.terms.outcome_rules.where if each.startswith("grader="))
    return shlex.join(["sidecar", "review", *words, "--grader", result.past.grader or next(named, "reviewer")])


def _as_json(
    migration: "Migration", results: Sequence["Result"], files: Mapping[str, Path], reviews: Mapping[str, str]
) -> list[dict[str, Any]]:
    by_id, gates = {result.inherited.question.id: result for result in results}, []
    for each in migration.inherited:
        result = by_id.get(id := each.question.id)
        gates.append(
            {
                "question": id,
                "verdict": result and result.report.verdict,
                "headline": result and result.report.headline,
                "max_harm": None if each.rule.acts_alone else each.rule.max_harm,
                "max_error": each.rule.max_harm if each.rule.acts_alone else None,
                "gate_file": str(files[id]) if id in files else None,
                "change": result and result.change,
                "old": {
                    "gate": each.gate and each.gate.rule,
                    "gain": result and result.old_gain,
                    "coverage": result and result.old_coverage,
                },
                "new": {
                    "gate": result and result.gate_file and result.gate_file.gate.rule,
                    "gain": result and result.new_gain,
                    "coverage": result and result.new_coverage,
                },
                "review": reviews.get(id),
            }
        )
    return gates


def _say_result(result: "Result", succession: "Succession", file: Path | None, review: str | None) -> None:
    old, new, report = result.inherited.gate, result.gate_file and result.gate_file.gate, result.report

    def points(gain: float | None) -> str:
        return "not known" if gain is None else f"{100 * gain:+.1f} points"

    shares = ("not known" if each is None else f"{each:.1%}" for each in (result.old_coverage, result.new_coverage))
    gains = "Gain in accuracy", points(result.old_gain), points(result.new_gain)
    old_model = old.models[0] if old and old.models else succession.old.model
    say("", f"{result.inherited.question}: {report.verdict}", style="bold")
    # Its advice is for a plain review, which would ask about the old model.
    say("The labels so far are too few to earn the successor a gate." if review else report.headline, "")
    print_table(
        ("", "Old", "New"),
        [
            ("Model", f"{succession.old.name} ({old_model})", f"{report.oracle} ({report.model})"),
            ("Gate", old or "none", new or "none"),
            (
                f"{'Error' if report.max_error else 'Harm'} limit",
                result.inherited.terms.max_harm or "none",
                report.limit,
            ),
            ("Acts alone on" + ", of cases that reach it" * bool(report.after), *shares) if report.max_error else gains,
        ],
    )
    if (change := result.change) and change.cases:
        from sidecar.evaluation.report.headlines import change_sentence

        say("", change_sentence(change))
        say(*(f"  {text_of(move.old)} to {text_of(move.new)}: {move.cases:,}" for move in change.moves))
    say(*(f"- {each}" for each in report.made_worse))
    if file:
        say(f"Wrote {file}.")
    if review:
        say("", "Label only the gaps, with another --grader if someone else judges. Then run migrate again.")
        say(f"  {review}", unbroken=True)
    elif report.verdict == "not_enough_rows" and result.past.period_ends:
        say("With --whole-log it also asks about the consults that came after the old review.")
