"""`sidecar grade --agree-with`: a cheap oracle's gate, earned on a dear one's answers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from json import dumps
from pathlib import Path
from typing import NamedTuple

from sidecar.cli.common import write_file
from sidecar.cli.terminal import VERDICT_STYLES, print_json, print_section, say
from sidecar.config.lines import gate_key, gate_line
from sidecar.config.settings import Settings
from sidecar.core.answer import SCALARS
from sidecar.core.encodings import pretty, toml_key
from sidecar.core.errors import BadInput, Exit
from sidecar.core.price import Price
from sidecar.evaluation.evidence.pair_sources import open_pairs
from sidecar.evaluation.evidence.pairs import Oracles
from sidecar.evaluation.evidence.sources import Query
from sidecar.evaluation.grading.agreement import as_configured, rule_on
from sidecar.evaluation.report.agreement import AgreementReport, build_report, sections
from sidecar.evaluation.report.sections import summary_section


class Request(NamedTuple):
    cheap: str | None
    dear: str | None
    limit: float | None
    prices: Sequence[str]
    #: The other flags of `grade`, with what each was given.
    others: Mapping[str, object]


def grade(
    sources: Sequence[str],
    query: Query,
    request: Request,
    settings: Settings | None,
    config: Path | None,
    write_gate: Path | None,
    *,
    json: bool,
) -> Exit:
    oracles, limit = _checked(request, settings)
    source = open_pairs(sources, query, oracles)
    every = {id(group): as_configured(group, source.scalar, limit, settings) for group in source.every}
    chosen = [every[id(group)] for group in source.groups]
    reports = [build_report(each, *rule_on(each, list(every.values()))) for each in chosen]

    if write_gate and len(reports) > 1:
        advice = (
            "--decision, --question, --model, or --where with fingerprint, reference_model or reference_fingerprint"
        )
        listed = "".join(f"\n  {report.name}" for report in reports)
        raise BadInput(f"--write-gate needs exactly one group; pick one with {advice}:{listed}")
    written = write_gate if reports and reports[0].gate else None
    if written and source.scalar not in SCALARS:
        advice = f"say which it is, as in --map confidence={source.scalar} --scalar confidence"
        raise BadInput(f"a gate reads one of {', '.join(SCALARS)}, not {source.scalar!r}; {advice}")
    if written:
        write_file(written, pretty(reports[0].gate_file()))
    if json:
        read = {**source.summary.counts, "columns": source.summary.columns, "notes": source.summary.notes}
        print_json({"groups": reports, "read": read})
    else:
        for report in reports:
            say(*[report.name] * (len(reports) > 1), style="bold")
            say(report.headline, "", style=VERDICT_STYLES[report.verdict.exit])
            for section in sections(report):
                print_section(section)
        if not reports:
            nothing = (
                f"Nothing ships. Cannot grade: no case has an answer from both {oracles.cheap} and {oracles.dear}."
            )
            say(nothing, "", style=VERDICT_STYLES[Exit.DEFERRED])
        print_section(summary_section(source.summary))
    if written:
        say(f"Wrote {written}.", *_to_enforce(reports[0], settings, config, written), stderr=True, unbroken=True)
    elif write_gate:
        say(f"Did not write {write_gate}: the verdict is not ship.", stderr=True)
    elif not json and any(report.gate for report in reports):
        say("With --write-gate FILE it writes the gate, and prints the lines that enforce it.")
    return Exit.of_all(report.verdict.exit for report in reports)


def _checked(request: Request, settings: Settings | None) -> tuple[Oracles, float]:
    cheap, dear, limit, written, others = request
    if not (cheap and dear and limit is not None):
        raise BadInput(
            "--oracle CHEAP, --agree-with DEAR and --max-disagreement SHARE go together, and --price with them"
        )
    if cheap == dear:
        raise BadInput(f"--oracle and --agree-with both name {cheap}; they take the cheap oracle and the dear one")
    if not 1e-6 <= limit <= 0.5:
        raise BadInput(f"--max-disagreement must be a share from 0.000001 to 0.5, not {limit}")
    if given := [name for name, value in others.items() if value is not None and value is not False and value != []]:
        raise BadInput(
            f"--agree-with takes no --{given[0].replace('_', '-')}. It reads no outcome and no own answer, "
            "finds its own threshold, and reports as text or with --json"
        )
    prices = {name: each.price for name, each in settings.oracles.items() if each.price} if settings else {}
    for text in written:
        name, _, amount = text.rpartition("=")
        try:
            if name not in (cheap, dear) or not 0 <= float(amount) < math.inf:
                raise ValueError
        except ValueError:
            raise BadInput(f"--price takes {cheap}=AMOUNT or {dear}=AMOUNT, for one call, not {text!r}") from None
        prices[name] = Price(call=float(amount))
    return Oracles(cheap, dear, prices), limit


def _to_enforce(report: AgreementReport, settings: Settings | None, config: Path | None, file: Path) -> Iterator[str]:
    """The cheap oracle goes first, since its gate was measured on all cases."""
    cheap, dear = report.oracle, report.agree_with.oracle
    oracles, decisions = (settings.oracles, settings.decisions) if settings else ({}, {})
    decision = decisions.get(report.decision or "")
    question = decision.questions.get(report.question or "") if decision else None
    gates = question.gates if question else {}
    replaced = [name for name, gate in gates.items() if gate.agree_with and name != cheap]
    rest = [name for name in decision.oracles if name not in (cheap, dear, *replaced)] if decision else []
    # The dear one's holds nothing back, or this would not ship. Behind the cheap one's it might no longer fit.
    deleted = [name for name in gates if name == dear or name in replaced]
    quoted = partial(dumps, ensure_ascii=False)

    def pin(name: str, model: str | None) -> list[str]:
        is_other = model and name in oracles and not oracles[name].may_be(model)
        return [f"  pin = {quoted(model)}"] if is_other else []

    yield from (
        "To enforce it, set these keys in one edit:",
        f"  [oracles.{toml_key(cheap)}]",
        *pin(cheap, report.model),
    )
    yield f"  mirror = {{ oracle = {quoted(dear)}, share = {report.mirror_share:g} }}"
    is_mirrored_back = dear in oracles and oracles[dear].mirror_name == cheap
    if of_the_dear := pin(dear, report.agree_with.model) + ["  # delete mirror"] * is_mirrored_back:
        yield from (f"  [oracles.{toml_key(dear)}]", *of_the_dear)
    yield from (f"  [decisions.{toml_key(report.decision or 'NAME')}]", f"  oracles = {quoted([cheap, dear, *rest])}")
    yield from ('  mode = "enforce"', '  escalate = "unsure"', gate_line(report.id, decision, file, config))
    yield from (f"  # delete {gate_key(name, question.name if question else None)}" for name in deleted)
    if report.precondition:
        yield f"It is enforced only under a precondition that includes: {report.precondition}"
    if report.deadline_ms is None:
        yield "Both calls must fit in the decision's deadline_ms. Checking that takes a log and its configuration."
    yield f"{dear} then answers whatever {cheap} does not, and the own answer stands only if neither does."
