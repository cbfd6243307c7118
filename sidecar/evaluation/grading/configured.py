"""How a gate that is already configured fares on a group's rows, under its own limit."""

from dataclasses import dataclass
from functools import cached_property

from sidecar.core.gate import Gate, Stratum
from sidecar.evaluation.evidence.cases import Ints
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import GRID, Rule
from sidecar.evaluation.grading.ruling import Ruling
from sidecar.evaluation.grading.verdict import rule_on


@dataclass(frozen=True)
class _OfOneThreshold(Grading):
    @cached_property
    def tested(self) -> dict[float, Gate]:
        """Exactly as it is served, with no allowance for noise."""
        return {each: self.gate_at(each) for each in self.rule.thresholds}

    @property
    def bar(self) -> int:
        """That of a whole grid, since some of these rows may have chosen the threshold."""
        return super().bar * len(GRID)

    def saving(self, rows: Ints) -> float:
        """A gate keeps its limits and not the costs behind them, so only its harm is judged."""
        return 1.0


def rule_on_gate(grading: Grading, gate: Gate) -> list[tuple[Grading, Ruling]]:
    """For each of its thresholds. A gate by answer has one for each stratum that it overrides to."""
    named, limits, thresholds = dict(gate.by_answer or ()), dict(gate.terms.strata), gate.thresholds
    if limits and None not in limits:
        del thresholds[None]
    found: list[Grading] = [
        _OfOneThreshold(
            grading.group,
            Rule(
                gate.scalar,
                gate.operator,
                max_harm=gate.harm_limit,
                grader=grading.rule.grader,
                thresholds=(threshold,),
                missing_at_random=grading.rule.missing_at_random,
                costs=dict.fromkeys(named, 1.0),
                acts_alone=gate.terms.acts_alone,
            ),
            Stratum(answer, limits.get(answer, gate.harm_limit)) if named else None,
            len(thresholds),
        )
        for answer, threshold in thresholds.items()
        if threshold is not None
    ]
    return [(each, rule_on(each)) for each in found]
