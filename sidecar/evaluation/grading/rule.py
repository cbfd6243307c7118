"""What a verdict is asked for under, and which thresholds it tests. The choice looks at scores, never at a label."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sidecar.core.errors import BadInput
from sidecar.core.gate import Operator
from sidecar.core.plan import Plan
from sidecar.evaluation.evidence.cases import Floats

GRID = (0.0, 0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
NEAR_ONE = (0.0, 0.5, 0.9, 0.99, 0.995, 0.999, 0.9995, 0.9999, 0.99999, 0.999999)

#: Acting alone, the thresholds come from at most this many of the oldest cases.
GRID_CASES = 2000

_NOISE = 1e-6
_MOST_THRESHOLDS = 100


def grid_for(scores: Floats, wanted: float | None) -> Sequence[float]:
    """Takes the overrides' scores. A threshold that was asked for by name decides, if only one grid has it."""
    if (wanted in GRID) != (wanted in NEAR_ONE):
        return GRID if wanted in GRID else NEAR_ONE
    return NEAR_ONE if ((scores > 0.99) & (scores < 1)).sum() > len(scores) / 2 else GRID


def grid_by_share(scores: Floats) -> Sequence[float]:
    """The scores that a tenth of these cases reach, two tenths, and so on up to all. Ties merge."""
    if not len(scores):
        return (0.0,)
    ranks = -(-np.arange(1, 11) * len(scores) // 10)
    return tuple(np.unique(np.sort(scores)[-ranks]).tolist())


def cases_for_grid(cases: int) -> int:
    """Each new grid is another try, so with fewer than GRID_CASES it moves only when they have doubled."""
    size = GRID_CASES
    while size > cases:
        size //= 2
    return size


def past_noise(threshold: float, operator: Operator, scores: Floats) -> float:
    """In float32, 0.7 is 0.699999988, which `>= 0.7` leaves out, and 0.8 is 0.800000012, which `> 0.8` takes in."""
    same = scores[abs(scores - threshold) <= _noise_at(threshold)]
    return float(same.min(initial=threshold) if operator == ">=" else same.max(initial=threshold))


def without_noise(threshold: float) -> float:
    """For showing it: the number that `past_noise` moved."""
    rounded = (round(threshold, digits) for digits in range(1, 7))
    return next((each for each in rounded if each < 1 and abs(each - threshold) < _noise_at(each) / 2), threshold)


def _noise_at(threshold: float) -> float:
    # Next to 1, scores that truly differ lie closer together than the noise: 0.999998 is not 0.999999.
    return min(_NOISE, (1 - threshold) / 10) if threshold < 1 else _NOISE


@dataclass(frozen=True)
class Rule:
    scalar: str = "top_probability"
    operator: Operator = ">="
    threshold: float | None = None
    max_harm: float | None = None
    #: Named on the command line, for rows that name none.
    grader: str | None = None
    #: The user's own, in place of a built-in grid.
    thresholds: tuple[float, ...] = ()
    missing_at_random: bool = False
    #: By an answer's label.
    costs: dict[str, float] = field(default_factory=dict)
    #: `max_harm` is `--max-error`. The rows are read with every own answer abstaining, so harm is a wrong answer.
    acts_alone: bool = False

    @property
    def limit_flag(self) -> str:
        return "--max-error" if self.acts_alone else "--max-harm"

    def under(self, plan: Plan, *, names_scalar: bool) -> Self:
        """Another limit or other costs are as valid as the plan's. Another scalar or grid would be a second try."""
        planned_job = Rule(acts_alone=bool(plan.acts_alone))
        if self.max_harm and self.acts_alone != planned_job.acts_alone:
            raise BadInput(
                f"the review's plan is for {planned_job.limit_flag}, so its labels are no sample for "
                f"{self.limit_flag}. Run `sidecar review --new-plan {self.limit_flag} {self.max_harm:g}`, which keeps "
                "the labels that it reaches"
            )
        for flag, given, planned in (
            ("--scalar", self.scalar if names_scalar else plan.scalar, plan.scalar),
            ("--operator", plan.operator if self.operator == ">=" else self.operator, plan.operator),
            ("--thresholds", tuple(sorted(set(self.thresholds))) or plan.thresholds, plan.thresholds),
        ):
            if given != planned:
                shown = planned if isinstance(planned, str) else ",".join(f"{each:g}" for each in planned)
                raise BadInput(f"the review's plan fixed {flag} {shown} before its first label, so no other is valid")
        limit = self.max_harm or plan.max_harm
        fixed = replace(self, max_harm=limit, acts_alone=planned_job.acts_alone, thresholds=plan.thresholds)
        return replace(fixed, scalar=plan.scalar, operator=plan.operator, costs=self.costs or plan.costs)

    def __post_init__(self) -> None:
        if self.max_harm is not None and not 0 < self.max_harm <= 0.5:
            raise BadInput(f"{self.limit_flag} must be a share above 0 and at most 0.5, not {self.max_harm}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise BadInput(f"--threshold must be from 0 to 1, not {self.threshold}")
        if self.thresholds and not self.max_harm:
            raise BadInput("--thresholds goes with --max-harm or --max-error")
        if self.costs and self.threshold is not None:
            raise BadInput("--cost gives each answer its own threshold, so it takes no --threshold")
        if not all(1e-6 <= cost <= 1e6 for cost in self.costs.values()):
            raise BadInput("--cost takes costs from 0.000001 to 1000000")
        if len(self.thresholds) > _MOST_THRESHOLDS or not all(0 <= each <= 1 for each in self.thresholds):
            raise BadInput(f"--thresholds takes up to {_MOST_THRESHOLDS} numbers from 0 to 1")
        if self.acts_alone and self.operator != ">=" and not self.thresholds:
            raise BadInput("--max-error tests scores that cases have, so --operator > needs your own --thresholds")
        if self.acts_alone and min(self.costs.values(), default=1) < 1:
            raise BadInput("with --max-error, a --cost under 1 would let the error go over that limit; give 1 or more")
        tested = self.thresholds or sorted({*GRID, *NEAR_ONE})
        if self.max_harm and not self.acts_alone and self.threshold not in (None, *tested):
            listed = ", ".join(f"{threshold:g}" for threshold in tested)
            raise BadInput(
                f"with --max-harm, --threshold must be one of the thresholds that are tested: {listed}; "
                "or name your own with --thresholds"
            )
