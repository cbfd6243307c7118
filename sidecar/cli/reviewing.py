"""What `sidecar review` does and says in the terminal, for whoever started it. Unlike the grader, they may know all."""

import logging
import shlex
import signal
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sidecar.cli.common import write_file
from sidecar.cli.terminal import say, write
from sidecar.config.settings import Address
from sidecar.core.effect import CANNOT_TELL
from sidecar.core.errors import Exit
from sidecar.core.labels import text_of
from sidecar.core.measurement import MeasurementKey
from sidecar.core.question import subject
from sidecar.core.text import printable
from sidecar.evaluation.report import acting_alone
from sidecar.server import lifecycle, listener
from sidecar.workflows.review import sheet
from sidecar.workflows.review.drop_in import DropInRequest
from sidecar.workflows.review.opening import OpenedReview, ReviewRequest
from sidecar.workflows.review.server import serving
from sidecar.workflows.review.service import ReviewService

logger = logging.getLogger(__name__)

_ON_THE_DROP_IN_ROUTE = (
    "The drop-in route applies no gate, so your code must hold the oracle's score to the verdict's threshold, and keep "
    "its own answer below it. To have the sidecar do that, put the question under [decisions.NAME], call "
    "/v1/decide/NAME in shadow, and review that decision."
)


@dataclass(frozen=True)
class Commands:
    """Those that come next, with the flags that this one was given."""

    request: ReviewRequest | DropInRequest
    config: Sequence[str]
    #: The command that goes on with this review.
    resume: Sequence[str]
    #: Flags for both `grade` and `watch`, and for `grade` alone.
    spelling: Sequence[str] = ()
    grading: Sequence[str] = ()
    #: For a successor, the command that gives its verdict.
    migrate: Sequence[str] = ()

    def verdict(self, opened: OpenedReview, *, writes_gate: bool = True) -> list[str]:
        grading = opened.queue.grading
        given = [*(self.request.sources if self.request.named_sources else ()), *self.config, *self.spelling]
        if self.migrate:
            return list(self.migrate)
        if opened.queue.marked is not None:
            return ["watch", *given, "--once"]
        picked = [f"--where={condition}" for condition in _telling_apart(grading.group.id, opened.others)]
        limit = [grading.rule.limit_flag, str(grading.rule.max_harm)]
        terms = [*limit, *self.grading, *grading.group.outcome_rules.flags, *picked]
        if isinstance(self.request, DropInRequest):
            route = [f"--where={condition}" for condition in self.request.conditions]
            return ["grade", *given, f"--question={self.request.question_name}", *route, *terms]
        question = self.request.question
        # A running sidecar would load a gate that was written over the one in force.
        gate_file = ".".join(
            filter(None, (question.decision, question.name, "new" * bool(question.gates), "gate.json"))
        )
        return ["grade", *given, *question.flags, *terms, *["--write-gate", gate_file] * writes_gate]

    def outcomes(self, file: Path) -> list[str]:
        log = self.request.log.directory
        place = self.config if log == self.request.configured_log.directory else ["--log-dir", str(log)]
        return ["outcomes", str(file), *place, "--grader", self.request.grader]


def serve_the_page(
    request: ReviewRequest | DropInRequest, commands: Commands | None, address: Address, token: str | None
) -> Exit:
    """With no `commands`, it names no next step, as for a log that is about to be deleted."""
    bound = listener.bind(address)
    with ReviewService(request) as review:
        _say_what_is_reviewed(request, review.opened)
        stage = "labelling"

        def on_change() -> None:
            nonlocal stage
            if (progress := review.final_progress()) and stage != (stage := progress.stage) and stage != "labelling":
                _say_progress(review.opened, commands)

        async def serve() -> None:
            stop = lifecycle.signalled(signal.SIGINT, signal.SIGTERM)
            on_change()
            async with serving(review, bound, request.grader, token, on_change):
                logger.info("listening on %s", listener.url_of(address, bound))
                reached = address._replace(host=socket.gethostname()) if address.host in ("0.0.0.0", "::") else address
                asks = " It asks for the token." * bool(token)
                say("", f"Open {listener.url_of(reached, bound)}/ in a browser.{asks} Ctrl-C stops.", style="bold")
                await stop.wait()

        lifecycle.run(serve())
        _say_progress(review.conclusion(), commands)
    return Exit.YES


def export(request: ReviewRequest | DropInRequest, commands: Commands, path: Path, rows: int) -> Exit:
    sheet.refuse_to_lose_work(path)
    batch = sheet.next_batch(request, rows)
    _say_what_is_reviewed(request, batch.opened)
    if not batch.tasks:
        say(f"Did not write {path}: there is no case to label.")
        _say_progress(batch.opened, commands)
        return Exit.NO
    write_file(path, batch.as_workbook() if path.suffix.lower() == ".xlsx" else batch.as_csv(), private=True)
    say(f"Wrote {len(batch.tasks):,} cases to {path}.")
    if batch.cut_inputs:
        say(f"{batch.cut_inputs:,} inputs were too long for a cell, and are cut. The review page shows them whole.")
    if batch.opened.queue.progress.stage == "ships":
        say(batch.opened.queue.progress.message)

    say("", "For the grader:", style="bold")
    first = batch.tasks[0]
    asked = text_of(first.instructions or "") if batch.shares_instructions else "Each input follows its own question."
    say(*asked.splitlines())
    if batch.shares_options:
        say("In the column `truth`, write one of these:", *(f"  {sheet.describe(each)}" for each in first.options))
    else:
        say("In the column `truth`, write one of the options that follow the input.")
    if not all(task.offers_cannot_tell for task in batch.tasks):
        say(f'Where the input does not show which it is, write "{CANNOT_TELL}".')
    say("Go from the top and skip no row, since the labels after a gap do not count yet.")
    say("", "When it comes back:", style="bold")
    _say_commands(commands.outcomes(path), commands.verdict(batch.opened))
    if isinstance(request, DropInRequest):
        say(_ON_THE_DROP_IN_ROUTE)
    return Exit.YES


def _say_what_is_reviewed(request: ReviewRequest | DropInRequest, opened: OpenedReview) -> None:
    queue, rule = opened.queue, opened.queue.grading.rule
    which = f"under a plan, by {rule.scalar} and with {rule.limit_flag} {rule.max_harm}: its pool has"
    if queue.marked is not None:
        which = f"under its gate: {'its guard judges' if rule.acts_alone else 'review_share marks'}"
    elif rule.acts_alone and queue.progress.stage in ("labelling", "exhausted"):
        say(acting_alone.fewest_labels(queue.grading), style="bold")
    counted = (
        f"{len(queue.rows):,} {'cases' if rule.acts_alone else 'overrides'}, of which {queue.labels:,} have a label"
    )
    if isinstance(request, ReviewRequest):
        name = subject(request.decision.name, request.question.name)
        say(f"Reviewing {name} ({request.oracle.name}) {which} {counted}.")
        return
    say(f"Reviewing the drop-in question {request.question_name} ({request.oracle_name}) {which} {counted}.")
    if not request.instructions:
        say("The log has no wording, so the grader sees only that name and the options. Give it with --instructions.")


def _say_progress(opened: OpenedReview, commands: Commands | None) -> None:
    queue = opened.queue
    # An unfinished review's headline names a command too.
    has_headline = queue.marked is None and (commands or queue.progress.stage not in ("labelling", "exhausted"))
    verdict = queue.headline if has_headline else queue.progress.message
    say("", f"After {queue.labels:,} labels: {verdict}", style="bold")
    if commands is None:
        return
    is_drop_in = isinstance(commands.request, DropInRequest)
    no_gate = "" if is_drop_in else "There is no gate to write. "
    match queue.progress.stage:
        case "labelling":
            say("Next, go on from here:")
            _say_commands(commands.resume)
        case "exhausted" if queue.marked is None:
            say("Next, once the log has newer consults:")
            _say_commands(commands.resume)
        case "does_not_help" if is_drop_in:
            say("Next, try another question or model, and review that.")
        case "does_not_help":
            say("There is no gate to write. Next, try another question or model in shadow, and review that.")
        case "in_doubt":
            say(f"{no_gate}Next, see what is in doubt:")
            _say_commands(commands.verdict(opened, writes_gate=False))
        case _ if is_drop_in:
            say(_ON_THE_DROP_IN_ROUTE, "Next, for the whole report:")
            _say_commands(commands.verdict(opened))
        case _:
            say("Next:")
            _say_commands(commands.verdict(opened))


def _say_commands(*commands: Sequence[str]) -> None:
    """Never wrapped, so that they can be copied."""
    for words in commands:
        write(f"  sidecar {printable(shlex.join(words), 20_000)}\n", sys.stdout)


def _telling_apart(id: MeasurementKey, others: Sequence[MeasurementKey]) -> list[str]:
    """Conditions that leave only this group, since a gate is written for exactly one."""
    names = (next(name for name in id._fields if getattr(id, name) != getattr(other, name)) for other in others)
    return [f"{name}={getattr(id, name) or ''}" for name in dict.fromkeys(names)]
