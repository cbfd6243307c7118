"""Outcomes that come for some answers more than for others, as complaints do. More rows do not cure that."""

from sidecar.core.effect import Effect
from sidecar.core.gate import Gate
from sidecar.evaluation.grading import statistics
from sidecar.evaluation.grading.counting import Grading, Share
from sidecar.evaluation.grading.ruling import Cause, Ruling

_LEAST_FACTOR = 1.2
_LEVEL = 0.01


def refusal(grading: Grading, gate: Gate) -> Ruling | None:
    """Why the overrides that have an outcome cannot speak for those that have none, if there is a sign of that."""
    if grading.rule.missing_at_random:
        return None
    if uneven_shares(grading, gate):
        return Ruling(Cause.SELECTED, gate)
    return Ruling(Cause.AGREEMENTS_MOSTLY_WRONG, gate) if _agreements_are_mostly_wrong(grading) else None


def uneven_shares(grading: Grading, gate: Gate | None = None) -> tuple[Share, Share] | None:
    """The labelled share of overrides and of agreements, if they differ: of all overrides, or of those that fire."""
    agreements = grading.labelled_share(~grading.group.answers.is_override)
    for rows in (grading.overrides, *([grading.firing(gate)] if gate else [])):
        if _differ(overrides := grading.labelled_share(rows), agreements):
            return overrides, agreements
    return None


def _agreements_are_mostly_wrong(grading: Grading) -> bool:
    """An oracle that guesses draws complaints as often when it agrees as when it does not, so the shares are even."""
    right = grading.oracle_right[(grading.effects == Effect.AGREEMENT) & grading.group.is_new]
    return bool(2 * right.sum() < len(right))


def _differ(a: Share, b: Share) -> bool:
    low, high = sorted((a.labelled * b.cases, b.labelled * a.cases))
    return high > _LEAST_FACTOR * low and statistics.fisher(*a, *b) < _LEVEL
