import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.cli import common
from sidecar.cli.common import configured_log, loader_for, log_sources, write_file
from sidecar.cli.options import (
    NO_FILE_OPTIONS,
    NO_LABEL_OPTIONS,
    FileOptions,
    LabelOptions,
    QuestionName,
    costs,
    moment,
    numbers,
    one_limit,
    with_own_answer,
)
from sidecar.cli.terminal import VERDICT_STYLES, print_json, print_section, say
from sidecar.config.lines import gate_line
from sidecar.config.loader import DEFAULT_PATH
from sidecar.config.settings import Settings
from sidecar.core.encodings import pretty, toml_key
from sidecar.core.errors import BadInput, Exit
from sidecar.core.gate import Operator

if TYPE_CHECKING:
    from sidecar.evaluation.evidence.sources import Source


def run(
    *sources: str,
    config: Path | None = None,
    decision: str | None = None,
    question: QuestionName = None,
    oracle: str | None = None,
    scalar: str | None = None,
    operator: Operator = ">=",
    threshold: float | None = None,
    max_harm: float | None = None,
    max_error: float | None = None,
    agree_with: str | None = None,
    max_disagreement: float | None = None,
    price: list[str] | None = None,
    thresholds: str | None = None,
    cost: list[str] | None = None,
    missing_at_random: bool = False,
    own_answer: str | None = None,
    own_abstains: bool = False,
    probability_of: str | None = None,
    model: str | None = None,
    grader: str | None = None,
    since: str | None = None,
    until: str | None = None,
    with_withdrawn: bool = False,
    no_plan: bool = False,
    by: str | None = None,
    rows_out: Path | None = None,
    json: bool = False,
    html: Path | None = None,
    write_gate: Path | None = None,
    files: FileOptions = NO_FILE_OPTIONS,
    labels: LabelOptions = NO_LABEL_OPTIONS,
) -> Exit:
    """Say whether the oracle should override the own answer, act alone or answer for another, and at what threshold.

    Args:
        sources: Logs, fixtures, or CSV, Excel, JSON, JSONL and Parquet files. Default: the configuration's log.dir.
        config: The configuration file, to find the log. Default: sidecar.toml.
        decision: Only this decision.
        oracle: Only this oracle, such as a mirror.
        scalar: top_probability (the default), margin or confidence; in a file, any column.
        operator: Whether a score equal to the threshold fires.
        threshold: Ship at this threshold, if the rows support it.
        max_harm: Accept this share of broken answers among those fixed or broken: above 0, at most 0.5.
        max_error: In place of that, for an oracle that acts alone: accept this share of wrong answers, at most 0.5.
        agree_with: A dear oracle for which --oracle is to answer. Its answers take the place of outcomes.
        max_disagreement: With that: accept this share of all cases on which the two differ, at most 0.5.
        price: With that: ORACLE=AMOUNT for one call, in place of its configured price. May be repeated.
        thresholds: With --max-harm or --max-error, test these, as in 0.8,0.9,0.97. Choose them before any result.
        cost: ANSWER=N: wrongly giving that answer costs N, and any other mistake 1. May be repeated.
        missing_at_random: State that the rows with an outcome are a random sample, not chosen by score or result.
        own_answer: For rows that have no own answer: the application would always say this.
        own_abstains: For rows that have no own answer: the application would abstain.
        probability_of: CLASS=COLUMN, for a file that holds only the probability of one of two classes.
        model: The model behind the rows; among several, the one to grade.
        grader: Who judged the truth, where the rows do not say.
        since: Only consults from this time: 2026-12-25T09:00 (UTC unless it has an offset), or 7d ago.
        until: Only consults before this time.
        with_withdrawn: Also show the consults from before a withdrawal. They never ship.
        no_plan: Set a review's plan aside, and take the outcomes as they are.
        by: Show where the harm is: by tags.NAME, oracle_answer, own_answer, truth, or any column of a file.
        rows_out: Write each row with its effect and whether the gate fires: CSV, or .jsonl or .parquet.
        json: Print the report as JSON.
        html: Also write it as a page with charts.
        write_gate: Write the gate file. Needs exactly one group, and the verdict ship.
    """
    common.require_extra("grade", "sidecar grade")
    from sidecar.evaluation.evidence.extras import Wanted
    from sidecar.evaluation.evidence.reach import Cascades
    from sidecar.evaluation.evidence.selection import check_fit_for_a_gate
    from sidecar.evaluation.evidence.sources import Query, open_source
    from sidecar.evaluation.grading.rule import Rule
    from sidecar.evaluation.grading.verdict import grading_of, rule_on
    from sidecar.evaluation.report import sections
    from sidecar.evaluation.report.acting_alone import HOW_TO_ENFORCE, about_own_answers
    from sidecar.evaluation.report.values import build_report

    grader, model = (grader or "").strip() or None, (model or "").strip() or None
    limit, acts_alone = one_limit(max_harm, max_error), max_error is not None
    read_options = labels.read_options(probability_of)
    read_options = with_own_answer(read_options, own_answer, abstains=own_abstains, acts_alone=acts_alone)
    if acts_alone and by == "own_answer":
        raise BadInput("--max-error takes every own answer to abstain, so it takes no --by own_answer")
    shape = files.shape([f"oracle={oracle}"] if oracle and not agree_with else None)
    query = Query(shape, scalar, model, decision, moment("--since", since), moment("--until", until), read_options)
    query = replace(query, configured_log=configured_log(config), with_withdrawn=with_withdrawn, without_plan=no_plan)
    query = replace(query, question=question, wanted=Wanted(by, listing=rows_out is not None))
    settings, unreadable = _settings(config)
    if agree_with is not None or max_disagreement is not None or price:
        from sidecar.cli import agreeing

        others: dict[str, object]
        others = {"max_harm": max_harm, "max_error": max_error, "threshold": threshold, "thresholds": thresholds}
        others |= {"operator": operator != ">=", "cost": cost, "own_answer": own_answer, "own_abstains": own_abstains}
        others |= {"missing_at_random": missing_at_random, "grader": grader, "no_plan": no_plan, "by": by, "html": html}
        others |= {"rows_out": rows_out, "conflicts": labels.conflicts, "outside_label": labels.outside_label}
        if unreadable:
            say(f"The configuration cannot be read, so nothing in it was allowed for: {unreadable}", stderr=True)
        request = agreeing.Request(oracle, agree_with, max_disagreement, price or (), others)
        return agreeing.grade(log_sources(sources, config), query, request, settings, config, write_gate, json=json)
    query = replace(query, cascades=Cascades(settings) if settings else None)
    with open_source(log_sources(sources, config), query) as source:
        if write_gate and source.groups:
            _require_one_question("--write-gate", source)
            check_fit_for_a_gate(source.only_group("--write-gate"))
        grid, costed = numbers(thresholds), costs(cost)
        rule = Rule(source.scalar, operator, threshold, limit, grader, grid, missing_at_random, costed, acts_alone)
        try:
            gradings = [grading_of(group, rule, names_scalar=scalar is not None) for group in source.groups]
            ruled = [(grading, rule_on(grading)) for grading in gradings]
        except BadInput as error:
            _require_one_question(f"{error}. That flag", source)
            raise
        decisions = settings.decisions if settings else {}
        if unreadable and any(group.id.decision for group in source.groups):
            source.summary.notes.append(f"The configuration cannot be read, so its gates were not graded: {unreadable}")
        graded = [
            (each, build_report(each, ruling, by, decisions.get(each.group.id.decision or "")))
            for each, ruling in ruled
        ]
    reports, summary = [report for _, report in graded], source.summary

    if html:
        from sidecar.evaluation.report.page import render_page

        write_file(html, render_page(graded, summary).encode(errors="replace"), private=True)
    if rows_out:
        from sidecar.evaluation.report.rows import rows_file

        write_file(rows_out, rows_file(ruled, rows_out.suffix), private=True)
    shipping = reports[0] if reports and reports[0].gate else None
    if write_gate and shipping:
        write_file(write_gate, pretty(shipping.gate_file(read_options.spelling, source.groups[0].outcome_rules)))
    if json:
        coverage = {reason: covered._asdict() for reason, covered in summary.coverage.items()}
        read = {**summary.counts, "columns": summary.columns, "by_reason": coverage, "notes": summary.notes}
        print_json({"groups": reports, "read": read})
    else:
        if overview := sections.overview(reports):
            print_section(overview)
        for report in reports:
            if heading := sections.heading(report, reports):
                say(heading, "=" * len(heading), style="bold")
            headline, *rest = sections.opening(report)
            say(headline, style=VERDICT_STYLES[report.verdict.exit])
            say(*rest, "")
            for section in (*sections.leading_sections(report), *sections.further_sections(report)):
                print_section(section)
        if not reports:
            say(sections.NOTHING_TO_GRADE, "", style=VERDICT_STYLES[Exit.DEFERRED])
        print_section(sections.summary_section(summary))
    if write_gate:
        say(
            f"Wrote {write_gate}." if shipping else f"Did not write {write_gate}: the verdict is not ship.", stderr=True
        )
    if write_gate and shipping and shipping.decision and shipping.oracle:
        line = gate_line(shipping.id, decisions.get(shipping.decision), write_gate, config)
        say(f"To use it, put this under [decisions.{toml_key(shipping.decision)}]:", line, stderr=True, unbroken=True)
    if write_gate and shipping and shipping.max_error:
        say(*about_own_answers(*ruled[0]), HOW_TO_ENFORCE, stderr=True)
    if write_gate and shipping and shipping.precondition:
        say(f"It is enforced only under a precondition that includes: {shipping.precondition}", stderr=True)
    if write_gate and shipping and (flags := source.groups[0].outcome_rules.flags):
        say(f"The watcher and the review will choose its outcomes by: {shlex.join(flags)}", stderr=True)
    return Exit.of_all(report.verdict.exit for report in reports)


def _require_one_question(needed_for: str, source: "Source") -> None:
    names = sorted({group.id.question or "" for group in source.groups})
    if len(names) > 1 and len({group.id.decision for group in source.groups}) == 1:
        raise BadInput(f"{needed_for} is for one question, so name it with --question: {', '.join(names)}")


def _settings(config: Path | None) -> tuple[Settings | None, BadInput | None]:
    """Grading needs no configuration, so one that cannot be read is only noted."""
    try:
        return loader_for(config).load() if config or DEFAULT_PATH.exists() else None, None
    except BadInput as error:
        return None, error
