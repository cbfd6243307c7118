from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import asdict

from sidecar.cli import common
from sidecar.cli.common import loader_for
from sidecar.cli.options import NO_FILE_OPTIONS, NO_LABEL_OPTIONS, FileOptions, LabelOptions, QuestionName
from sidecar.cli.terminal import print_json, print_table, say
from sidecar.config.files import read_gate_file
from sidecar.config.loader import DEFAULT_PATH
from sidecar.config.settings import DecisionSettings
from sidecar.core.errors import BadInput, Exit
from sidecar.core.gate import Gate
from sidecar.core.labels import text_of
from sidecar.core.measurement import MeasurementKey
from sidecar.core.text import printable

if TYPE_CHECKING:
    from sidecar.evaluation.evidence.sources import Source
    from sidecar.evaluation.grading.compare import Comparison


def run(
    a: str,
    b: str | None = None,
    /,
    *,
    config: Path | None = None,
    decision: str | None = None,
    question: QuestionName = None,
    gate: Path | None = None,
    gate_b: Path | None = None,
    scalar: str | None = None,
    where_a: list[str] | None = None,
    where_b: list[str] | None = None,
    probability_of: str | None = None,
    no_plan: bool = False,
    json: bool = False,
    files: FileOptions = NO_FILE_OPTIONS,
    labels: LabelOptions = NO_LABEL_OPTIONS,
) -> Exit:
    """Say what another model or wording would change. Exits 1 if B is clearly worse, and 3 with no truths.

    Args:
        a: The log or file of what is in use.
        b: The log or file of the candidate. Default: the mirror, or the second model, in A.
        config: The configuration file, for the current gate. Default: sidecar.toml, if it is there.
        decision: Only this decision.
        gate: A gate file to try on both sides, in place of the configuration's.
        gate_b: B's own gate file.
        scalar: The files' score, where they have several.
        where_a: Like --where, for A alone, as in model=jev-1.13.0.
        where_b: Like --where, for B alone.
        probability_of: CLASS=COLUMN, for files that hold only the probability of one of two classes.
        no_plan: Take the outcomes as they are, even if a review chose which there are.
        json: Print the comparison as JSON.
    """
    common.require_extra("grade", "sidecar compare")
    from sidecar.evaluation.evidence.sources import Query, open_source
    from sidecar.evaluation.grading import sides
    from sidecar.evaluation.grading.compare import compare, has_chosen_truths
    from sidecar.evaluation.report.headlines import change_sentence, comparison_headline

    given, given_b = (read_gate_file(path).gate if path else None for path in (gate, gate_b))
    query = Query(
        scalar=scalar or (given.scalar if given else None),
        decision=decision,
        question=question,
        read_options=labels.read_options(probability_of),
        is_for_a_gate=False,
        without_plan=no_plan,
    )

    def compared(*pair: "Source", is_one_of_several: bool = False) -> _Compared:
        failures = sides.mirror_failures(pair[1])
        if failures and not pair[1].groups:
            return _Compared("Cannot compare: the mirror answered no case.", failures)
        if is_one_of_several and not all(side.groups for side in pair):
            return _Compared(f"Cannot compare: only {'A' if pair[0].groups else 'B'} has answers to this question.", {})
        flags = ("--where-a", "--where-b") if b or where_a or where_b else ("--where", "--where")
        of_a, of_b = pair[0].only_group(f"A ({a})", flags[0]), pair[1].only_group(f"B ({b or a})", flags[1])
        tried = given or _configured_gate(config, of_a.id, decision)
        if given_b and not tried:
            raise BadInput("--gate-b needs a gate for A too, from --gate or the configuration")
        own = given_b
        if not (own or given) and of_b.id.oracle not in (None, of_a.id.oracle):
            own = _configured_gate(config, of_b.id, decision)
        is_chosen = not no_plan and (has_chosen_truths(of_a) or has_chosen_truths(of_b))
        try:
            comparison = compare(of_a, of_b, tried, own, sets_truths_aside=is_chosen)
            if b and (of_a.is_reviewed or of_b.is_reviewed):
                raise BadInput(
                    "a review chose which of these rows have an outcome, and took only one side's overrides, so they "
                    f"cannot say which is better. {change_sentence(comparison.change)} Label a random sample; if the "
                    "log holds one, give --no-plan"
                )
        except BadInput as error:
            if not is_one_of_several:
                raise
            return _Compared(f"Cannot compare: {error}.", failures)
        notes = _about_the_cascade(config, of_a.id, decision, (tried, own)) if comparison.gate else []
        return _Compared(comparison_headline(comparison), failures, comparison, (of_a.id, of_b.id), (tried, own), notes)

    with ExitStack() as stack:

        def opened(source: str, where: list[str] | None) -> "Source":
            return stack.enter_context(open_source([source], replace(query, shape=files.shape(where))))

        if b is None and not (where_a or where_b):
            side_a, side_b = sides.two_sides(opened(a, None))
        else:
            side_a, side_b = opened(a, where_a), opened(b or a, where_b)
            if b is None and not where_a:
                side_a = sides.without(side_a, side_b)
            elif b is None and not where_b:
                side_b = sides.without(side_b, side_a)
        if not (names := _several_questions(side_a, side_b)):
            only = compared(side_a, side_b)
            if json:
                print_json(only.fields)
            else:
                only.print()
            return only.exit
        if given or given_b or not all(group.id.question for side in (side_a, side_b) for group in side.groups):
            cause = (
                f"--gate{'' if given else '-b'} is for one question"
                if given or given_b
                else "one side names no question"
            )
            raise BadInput(f"{cause}, so name it with --question: {', '.join(names)}")
        found = {
            name: compared(sides.about(side_a, name), sides.about(side_b, name), is_one_of_several=True)
            for name in names
        }
    if json:
        print_json({"questions": {name: each.fields for name, each in found.items()}})
    else:
        for name, each in found.items():
            say(heading := f"Question {name}", "=" * len(heading), style="bold")
            each.print()
            say("")
    return Exit.of_all(each.exit for each in found.values())


class _Compared(NamedTuple):
    headline: str
    mirror_failures: dict[str, int]
    comparison: "Comparison | None" = None
    sides: tuple[MeasurementKey, ...] = ()
    gates: tuple[Gate | None, Gate | None] = (None, None)
    notes: Sequence[str] = ()

    @property
    def exit(self) -> Exit:
        if not (self.comparison and self.comparison.pairs):
            return Exit.DEFERRED
        return Exit.NO if self.comparison.b_is_worse else Exit.YES

    @property
    def fields(self) -> dict[str, object]:
        figures = asdict(self.comparison) if self.comparison else {}
        notes = {"notes": self.notes} if self.notes else {}
        return {"headline": self.headline, **figures, "mirror_failures": self.mirror_failures, **notes}

    def print(self) -> None:
        say(self.headline, style="bold")
        if comparison := self.comparison:
            say(f"A: {self.sides[0]}", f"B: {self.sides[1]}", "")
            if comparison.change.cases:
                _print_change(comparison, *self.gates)
            if comparison.difference:
                _print_figures(comparison, *comparison.difference)
            _print_left_out(comparison)
            say(*self.notes)
        if failures := self.mirror_failures:
            reasons = ", ".join(f"{printable(reason)} {count:,}" for reason, count in failures.items())
            say(f"The mirror gave no answer {sum(failures.values()):,} times: {reasons}.")


def _several_questions(*sides: "Source") -> list[str]:
    """All their names, if a side has several. None where a side has several decisions, since one must be picked."""
    keys = [[group.id for group in side.groups] for side in sides]
    if any(len({key.decision for key in each}) != 1 for each in keys):
        return []
    names = [{key.question for key in each if key.question} for each in keys]
    return sorted(set().union(*names)) if max(map(len, names)) > 1 else []


def _configured(config: Path | None, group: MeasurementKey, decision: str | None) -> DecisionSettings | None:
    if (name := decision or group.decision) is None or (config is None and not DEFAULT_PATH.exists()):
        return None
    return loader_for(config).load().decisions.get(name)


def _about_the_cascade(
    config: Path | None, group: MeasurementKey, decision: str | None, gates: Sequence[Gate | None]
) -> list[str]:
    escalates = any(gate and (gate.after or gate.agree_with) for gate in gates)
    # With --gate, the configuration is not needed.
    with suppress(BadInput):
        escalates |= bool((found := _configured(config, group, decision)) and found.escalate == "unsure")
    return [
        "Each gate was tried alone on all paired cases, with the own answer where it does not fire. In the cascade "
        "those go on to the next oracle, and a later oracle gets no others: `sidecar grade` counts only those."
    ] * escalates


def _configured_gate(config: Path | None, group: MeasurementKey, decision: str | None) -> Gate | None:
    if (found := _configured(config, group, decision)) is None:
        return None
    question = found.questions.get(group.question or "") if len(found.questions) > 1 else found.question()
    return question.gates.get(group.oracle or found.oracles[0]) if question else None


def _print_left_out(comparison: "Comparison") -> None:
    for name, other, side in (("A", "B", comparison.a), ("B", "A", comparison.b)):
        if side.failed:
            ids = ", ".join(printable(id, 60) for id in side.failed_ids)
            say(f"{side.failed:,} cases were left out, since {name} failed to answer them. In {other}, see {ids}.")
    if comparison.truth_differs:
        say(f"{comparison.truth_differs:,} cases were left out, since the sides give different truths for them.")
    if comparison.no_truth and comparison.pairs:
        say(f"{comparison.no_truth:,} cases count only as changes, since one side or both have no truth for them.")


def _print_change(comparison: "Comparison", gate: Gate | None, gate_b: Gate | None) -> None:
    from sidecar.evaluation.report.headlines import change_sentence

    for subject, change in (("The oracle's answer", comparison.change), ("The final answer", comparison.final_change)):
        # With no truths, the headline has said it.
        if change and comparison.pairs:
            say(change_sentence(change, subject))
        if change and change.moves:
            moves = [[_answer(move.old), _answer(move.new), f"{move.cases:,}"] for move in change.moves]
            print_table((f"{subject} in A", "in B", "cases"), moves, numbers=(2,))
            say("")
    if comparison.gate_b:
        say(f"A is under {gate}, and B under {gate_b}.")
    elif comparison.gate:
        say(f"Both are under the current gate, {gate}.")
        say("A gate holds only for what it was measured on: grade B before enforcing it.")
    else:
        say("No gate was tried; that takes own answers, and --gate FILE or --config.")
    say("")


def _answer(label: object) -> str:
    return "(abstains)" if label is None else printable(text_of(label), 60)


def _print_figures(comparison: "Comparison", low: float, high: float) -> None:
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
