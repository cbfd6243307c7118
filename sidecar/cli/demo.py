import csv
import io
import logging
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from sidecar.cli import common
from sidecar.cli.terminal import say, write
from sidecar.client import AsyncClient
from sidecar.config.settings import Address, is_loopback
from sidecar.core.errors import BadInput, Exit
from sidecar.core.labels import text_of
from sidecar.server import lifecycle


def run(
    *,
    serve: bool = False,
    review: bool = False,
    oracle_only: bool = False,
    listen: str | None = None,
    dir: Path | None = None,
    rows: bool = False,
    tickets: bool = False,
) -> Exit:
    """Walk through the whole idea with a real local classifier. Needs no key and no network.

    Args:
        serve: Stop the walk once the gate is earned, stay up with it in force, and print curl lines to try.
        review: Make a shadow log with no outcomes, and serve the review page on it, with you as the grader.
        oracle_only: Run only the demo's oracle, for a sidecar of your own.
        listen: host:port. Default: 127.0.0.1, at 8787 with --serve, 8788 with --oracle-only and 8790 with --review.
        dir: Keep the configuration, log, gate and report.html in this new directory. --review resumes from it.
        rows: Only print the demo's messages, as CSV with the columns key, text and language.
        tickets: Only print made-up support tickets with their labels, as CSV.
    """
    common.require_extra("demo", "sidecar demo")
    if review and (serve or oracle_only or rows or tickets):
        raise BadInput("--review takes none of --serve, --oracle-only, --rows and --tickets")
    if rows or tickets:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(_tickets() if tickets else _messages())
        write(text.getvalue(), sys.stdout)
        return Exit.YES
    try:
        address = Address.parse(
            listen or f"127.0.0.1:{8788 if oracle_only else 8787 if serve else 8790 if review else 0}"
        )
    except ValueError as error:
        raise BadInput(f"--listen {error}") from None
    if review and not is_loopback(address.host):
        raise BadInput("--review listens on loopback only")
    if oracle_only:
        return lifecycle.run(_serve_oracle(address))
    logging.getLogger("sidecar").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        directory = dir or Path(stack.enter_context(TemporaryDirectory(prefix="sidecar-demo-")))
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"--dir {directory}: {error.strerror}") from None
        if review:
            return _review(directory, address, is_kept=dir is not None)
        _require_empty(directory)
        code = lifecycle.run(_walk(directory, address, serve))
    say(
        "",
        f"The report of step 2 is {dir / 'report.html'}."
        if dir
        else "To keep the log and see the report: sidecar demo --dir DIR",
    )
    return code


def _messages() -> Iterator[Iterable[object]]:
    from sidecar.workflows.demo.messages import two_halves

    measured, held_back = two_halves()
    yield "key", "text", "language"
    yield from ((f"m{number}", *message) for number, message in enumerate(measured + held_back, 1))


def _tickets() -> Iterator[Iterable[object]]:
    from sidecar.workflows.demo.tickets import Ticket, tickets

    yield Ticket._fields
    yield from (map(text_of, ticket) for ticket in tickets())


def _require_empty(directory: Path) -> None:
    if any(directory.iterdir()):
        raise BadInput(f"--dir {directory} is not empty")


def _review(directory: Path, address: Address, *, is_kept: bool) -> Exit:
    from sidecar.cli import reviewing
    from sidecar.evaluation.grading.rule import Rule
    from sidecar.workflows.demo.steps import REVIEW_MAX_HARM, has_shadow_log, log_in_shadow
    from sidecar.workflows.demo.walk import DECISION, ORACLE
    from sidecar.workflows.review.opening import ReviewRequest

    if not has_shadow_log(directory):
        _require_empty(directory)
        lifecycle.run(log_in_shadow(directory, say))
    say("You are the grader: type a few letters of each message's language, and press Enter.")
    settings = common.loader_for(config := directory / "sidecar.toml").load()
    request = ReviewRequest(
        settings=settings,
        decision=settings.decision(DECISION),
        oracle=settings.oracles[ORACLE],
        grader="you",
        rule=Rule(max_harm=REVIEW_MAX_HARM),
    )
    resume = ["demo", "--review", "--dir", str(directory), "--listen", str(address)]
    commands = reviewing.Commands(request, ["--config", str(config)], resume) if is_kept else None
    common.log_to_stderr()
    code = reviewing.serve_the_page(request, commands, address, None)
    if not is_kept:
        say("", "That log is deleted now. To start again and keep it: sidecar demo --review --dir DIR")
    return code


async def _walk(directory: Path, address: Address, serve: bool) -> Exit:
    from sidecar.workflows.demo.steps import earn_a_gate, lose_the_gate, survive_failures
    from sidecar.workflows.demo.successor import outlive_the_pin
    from sidecar.workflows.demo.walk import Unexpected, Walk, staged, things_to_try

    async with staged(directory, address) as stage, AsyncClient(stage.sidecar.url) as client:
        walk = Walk(stage, client, lambda text: say("", text, style="bold"), say)
        try:
            enforced, fixed = await earn_a_gate(walk)
            if not serve:
                await survive_failures(walk, fixed)
                await lose_the_gate(walk, enforced, fixed)
                await outlive_the_pin(walk)
                return Exit.YES
        except Unexpected as unexpected:
            say(str(unexpected), style="bold red", stderr=True)
            return Exit.NO
        stop = lifecycle.signalled(signal.SIGINT, signal.SIGTERM)
        say("", f"The sidecar is listening on {stage.sidecar.url} until Ctrl-C. Try:", style="bold")
        print(*things_to_try(stage, fixed), sep="\n", flush=True)
        await stop.wait()
    return Exit.YES


async def _serve_oracle(address: Address) -> Exit:
    from sidecar.workflows.demo.oracle import PIN, DemoOracle

    stop = lifecycle.signalled(signal.SIGINT, signal.SIGTERM)
    async with DemoOracle().serving(address) as url:
        say(f"The demo oracle, {PIN}, is listening on {url}", f"POST {url}/control/hang, retire or heal to change it.")
        await stop.wait()
    return Exit.YES
