import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from sidecar.cli import common
from sidecar.cli.common import loader_for, log_settings, log_to_stderr
from sidecar.cli.options import (
    NO_LABEL_OPTIONS,
    FileOptions,
    LabelOptions,
    QuestionName,
    as_flags,
    costs,
    numbers,
    one_limit,
    with_own_answer,
)
from sidecar.config.context import secret_in
from sidecar.config.settings import Address, is_loopback
from sidecar.core.errors import BadInput, Exit
from sidecar.core.outcome import read_name

LISTEN, ROWS = "127.0.0.1:8790", 50


def run(
    *sources: str,
    grader: str,
    decision: str | None = None,
    question: QuestionName = None,
    config: Path | None = None,
    oracle: str | None = None,
    instructions: str | None = None,
    own_answer: str | None = None,
    own_abstains: bool = False,
    max_harm: float | None = None,
    max_error: float | None = None,
    scalar: str | None = None,
    thresholds: str | None = None,
    cost: list[str] | None = None,
    where: list[str] | None = None,
    plan: bool = False,
    new_plan: bool = False,
    to: str | None = None,
    listen: str | None = None,
    token_env: str | None = None,
    export: Path | None = None,
    rows: int | None = None,
    labels: LabelOptions = NO_LABEL_OPTIONS,
) -> Exit:
    """Put logged cases in front of an outside grader, who sees neither answer.

    Args:
        sources: Log directories and s3:// archives. Default: the configuration's log.dir.
        decision: The decision whose consults to review. For drop-in consults, give --oracle and --question instead.
        grader: Who judges: someone other than whoever wrote the rule or the prompt.
        config: The configuration file. Default: sidecar.toml.
        oracle: Which of the decision's oracles. Default: the first. With no decision: the oracle that was called.
        instructions: For drop-in consults: the question as the grader should read it, since the log has no wording.
        own_answer: For drop-in consults that have no own answer: the application would always say this.
        own_abstains: For drop-in consults that have no own answer: the application would abstain.
        max_harm: The share of broken answers that you accept, among those fixed or broken. Default: the plan's.
        max_error: In place of that, for an oracle that acts alone: the share of wrong answers that you accept.
        scalar: top_probability, margin or confidence. Default: the plan's, or the first that the oracle gives.
        thresholds: Test these, as in 0.8,0.9,0.97. They cannot change after the first label.
        cost: ANSWER=N: wrongly giving that answer costs N, and any other mistake 1. May be repeated.
        where: NAME=VALUE, to pick among several groups of consults, as in own_version=2; or grader=NAME or
            grader!=NAME, to choose whose outcomes count. Default: the plan's, or the gate's.
        new_plan: Draw a new order over all of today's consults. Labels count again when it reaches them.
        plan: Work towards a new gate, even though one is in force and its guard needs labels.
        to: Review this successor, under the old gate's terms. `migrate` prints the command.
        listen: host:port for the page. Default: 127.0.0.1:8790. Port 0 takes a free one.
        token_env: The environment variable that holds a token, which the page asks for. Needed beyond loopback.
        export: Serve no page, and write the next cases to this CSV file, or workbook if it ends in .xlsx.
        rows: With --export: how many cases. Default: 50.
    """
    common.require_extra("grade", "sidecar review")
    from sidecar.cli import reviewing
    from sidecar.core.answer import SCALARS
    from sidecar.evaluation.evidence.sources import Query
    from sidecar.evaluation.grading.rule import Rule
    from sidecar.workflows.migrate import gaps, succession
    from sidecar.workflows.review.drop_in import DropInRequest
    from sidecar.workflows.review.opening import ReviewRequest

    try:
        read_name("--grader", grader)
    except ValueError as error:
        raise BadInput(str(error)) from None
    if export and (listen or token_env):
        raise BadInput("--export serves no page, so it takes neither --listen nor --token-env")
    if rows is not None and not (export and rows > 0):
        raise BadInput("--rows takes a number from 1 up, and goes with --export")
    address, token = _address_and_token(listen or LISTEN, token_env)
    if decision is not None and (instructions or own_answer or own_abstains):
        raise BadInput("--instructions, --own-answer and --own-abstains are for drop-in consults, not for --decision")
    if to and decision is None:
        raise BadInput("--to goes with --decision")
    if to and max_error is not None:
        raise BadInput("--to keeps the old gate's terms, so it takes no --max-error")
    share, acts_alone = one_limit(max_harm, max_error), max_error is not None
    read_options = with_own_answer(labels.read_options(), own_answer, abstains=own_abstains, acts_alone=acts_alone)
    rule = Rule(max_harm=share, thresholds=numbers(thresholds), costs=costs(cost), acts_alone=acts_alone)
    terms: dict[str, Any] = dict(  # noqa: C408
        grader=grader,
        named_sources=sources,
        rule=replace(rule, scalar=scalar or SCALARS[0]),
        names_scalar=scalar is not None,
        query=Query(FileOptions().shape(where), scalar, read_options=read_options),
        wants_plan=plan,
        starts_afresh=new_plan,
    )
    request: ReviewRequest | DropInRequest
    if decision is None:
        request = DropInRequest(
            log_settings=log_settings(config),
            oracle_name=oracle,
            question_name=question,
            instructions=instructions,
            **terms,
        ).completed()
        oracle, question = request.oracle_name, request.question_name
    else:
        asked = (settings := loader_for(config).load()).decision(decision)
        request = ReviewRequest(
            settings=settings,
            decision=asked,
            oracle=settings.oracle_of(asked, oracle),
            question_name=asked.question(question).name,
            **terms,
        )
    own = as_flags(own_answer=own_answer) + ["--own-abstains"] * own_abstains
    migrate = []
    if to and not decision:
        raise BadInput("--to needs --decision")
    if to and decision:
        assert isinstance(request, ReviewRequest)
        request = gaps.of_successor(request, succession.Succession.of(loader_for(config), decision, to, oracle))
        limit = None if max_harm is None else str(max_harm)
        migrate = as_flags(to=to, config=config, oracle=oracle, question=question, max_harm=limit, scalar=scalar)
    picks = [str(each) for each in request.query.shape.where if each.column != "grader"]
    spelling = as_flags(map_label=labels.map_label, outside_label=labels.outside_label)
    # The plan keeps its terms, and --new-plan again would draw yet another.
    again = as_flags(config=config, decision=decision, question=question, grader=grader, oracle=oracle, where=where)
    again += as_flags(to=to, max_harm=str(max_harm) if max_harm else None, scalar=scalar) * bool(to)
    again += as_flags(conflicts=labels.conflicts, listen=listen, token_env=token_env) + ["--plan"] * (plan or new_plan)
    commands = reviewing.Commands(
        request,
        config=as_flags(config=config),
        resume=["review", *sources, *again, *own, *as_flags(instructions=instructions), *spelling],
        spelling=spelling,
        migrate=migrate and ["migrate", str(decision), *sources, *migrate],
        grading=as_flags(cost=cost, where=picks) + own,
    )
    if export:
        return reviewing.export(request, commands, export, rows or ROWS)
    log_to_stderr()
    return reviewing.serve_the_page(request, commands, address, token)


def _address_and_token(listen: str, token_env: str | None) -> tuple[Address, str | None]:
    try:
        address = Address.parse(listen)
    except ValueError as error:
        raise BadInput(f"--listen {error}") from None
    token, fault = (None, None) if token_env is None else secret_in(os.environ, token_env)
    if fault:
        raise BadInput(f"--token-env: {fault}")
    if not (token or is_loopback(address.host)):
        raise BadInput("the page shows logged inputs and takes labels, so an address beyond loopback needs --token-env")
    return address, token
