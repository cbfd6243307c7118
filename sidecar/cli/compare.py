from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from sidecar.cli import common
from sidecar.cli.common import loader_for
from sidecar.cli.options import NO_FILE_OPTIONS, NO_LABEL_OPTIONS, FileOptions, LabelOptions
from sidecar.cli.terminal import print_json, print_table, say
from sidecar.config.files import read_gate_file
from sidecar.config.loader import DEFAULT_PATH
from sidecar.core.errors import Exit
from sidecar.core.gate import Gate
from sidecar.core.measurement import MeasurementKey
from sidecar.core.text import printable

if TYPE_CHECKING:
    from sidecar.evaluation.grading.compare import Comparison


def run(
    a: str,
    b: str,
    /,
    *,
    config: Path | None = None,
    decision: str | None = None,
    gate: Path | None = None,
    scalar: str | None = None,
    where_a: list[str] | None = None,
    where_b: list[str] | None = None,
    probability_of: str | None = None,
    no_plan: bool = False,
    json: bool = False,
    files: FileOptions = NO_FILE_OPTIONS,
    labels: LabelOptions = NO_LABEL_OPTIONS,
) -> Exit:
    """Pair two models or wordings on the same cases. Exits 1 if B is clearly worse.

    Args:
        a: The log or file of what is in use.
        b: The log or file of the candidate.
        config: The configuration file, for the current gate. Default: sidecar.toml, if it is there.
        decision: Only this decision.
        gate: A gate file to try on both sides, in place of the configuration's.
        scalar: The files' score, where they have several.
        where_a: Like --where, for A alone, as in model=jev-1.13.0.
        where_b: Like --where, for B alone.
        probability_of: CLASS=COLUMN, for files that hold only the probability of one of two classes.
        no_plan: Take the outcomes as they are, even if a review chose which there are.
        json: Print the comparison as JSON.
    """
    common.require_extra("grade", "sidecar compare")
    from sidecar.evaluation.evidence.sources import Query, open_source
    from sidecar.evaluation.grading.compare import compare
    from sidecar.evaluation.report.headlines import comparison_headline

    tried = read_gate_file(gate).gate if gate else None
    groups = []
    with ExitStack() as stack:
        for name, source, where in (("A", a, where_a), ("B", b, where_b)):
            read, read_options = scalar or (tried.scalar if tried else None), labels.read_options(probability_of)
            query = Query(
                files.shape(where),
                read,
                decision=decision,
                read_options=read_options,
                is_for_a_gate=False,
                without_plan=no_plan,
            )
            opened = stack.enter_context(open_source([source], query))
            groups.append(opened.only_group(f"{name} ({source})", f"--where-{name.lower()}"))
        tried = tried or _configured_gate(config, groups[0].id, decision)
        comparison = compare(groups[0], groups[1], tried)
    if json:
        print_json({"headline": comparison_headline(comparison), **asdict(comparison)})
    else:
        say(comparison_headline(comparison), style="bold")
        say(f"A: {groups[0].id}", f"B: {groups[1].id}", "")
        if comparison.difference:
            _print_figures(comparison, tried, *comparison.difference)
        _print_left_out(comparison)
    return Exit.DEFERRED if not comparison.pairs else Exit.NO if comparison.b_is_worse else Exit.YES


def _configured_gate(config: Path | None, group: MeasurementKey, decision: str | None) -> Gate | None:
    if (name := decision or group.decision) is None or (config is None and not DEFAULT_PATH.exists()):
        return None
    found = loader_for(config).load().decisions.get(name)
    return found.question().gates.get(group.oracle or found.oracles[0]) if found else None


def _print_left_out(comparison: "Comparison") -> None:
    for name, other, side in (("A", "B", comparison.a), ("B", "A", comparison.b)):
        if side.failed:
            ids = ", ".join(printable(id, 60) for id in side.failed_ids)
            say(f"{side.failed:,} cases were left out, since {name} failed to answer them. In {other}, see {ids}.")
    if comparison.truth_differs:
        say(f"{comparison.truth_differs:,} cases were left out, since the sides give different truths for them.")
    if comparison.no_truth:
        say(f"{comparison.no_truth:,} cases were left out, since one side or both have no truth for them.")


def _print_figures(comparison: "Comparison", gate: Gate | None, low: float, high: float) -> None:
    sides = comparison.a, comparison.b
    rows = [
        ["right", *(f"{side.right:,} ({side.accuracy or 0:.1%})" for side in sides)],
        ["cases without a partner", *(f"{side.unpaired:,}" for side in sides)],
        ["failed where the other answered", *(f"{side.failed:,}" for side in sides)],
    ]
    for name in ("overrides", "fixed", "broken") if comparison.gate else ():
        rows.append([f"gate: {name}", *(f"{(side.gate or {})[name]:,}" for side in sides)])
    print_table(("", "A", "B"), rows, numbers=(1, 2))
    paired = f"{comparison.pairs:,} cases paired by {' or '.join(comparison.paired_by)}"
    say("", f"B less A is {100 * low:+.1f} to {100 * high:+.1f} points (95%), on {paired}.")
    if comparison.gate:
        say(
            f"Under the current gate, {gate}, the application's answer changes in {comparison.emitted_changed:,} cases."
        )
        say("A gate holds only for what it was measured on: grade B before enforcing it.")
    else:
        say("No gate was tried; that takes own answers, and --gate FILE or --config.")
