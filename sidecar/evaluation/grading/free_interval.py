"""The default rule: a threshold between the highest harmful score and the lowest beneficial one."""

from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, Operator
from sidecar.evaluation.grading import selection_bias
from sidecar.evaluation.grading.counting import Grading, Interval
from sidecar.evaluation.grading.rule import without_noise
from sidecar.evaluation.grading.ruling import Cause, Ruling


def rule_on(grading: Grading) -> Ruling:
    if grading.oracle_right.sum() <= grading.majority:
        return Ruling(Cause.UNDER_COMMONEST_CLASS)
    if not all(map(len, grading.sides)):
        return Ruling(Cause.ONE_SIDE_EMPTY)
    if (interval := grading.interval) is None:
        return Ruling(Cause.NO_GAP)
    gate = _inside(grading, interval)
    lacks_outcomes = grading.on_traffic(gate).unlabelled > 0
    if lacks_outcomes and (refusal := selection_bias.refusal(grading, gate)):
        return refusal
    return Ruling(Cause.FREE_INTERVAL, gate, assumes_missing_at_random=lacks_outcomes)


def would_ship(grading: Grading, gate: Gate) -> bool:
    return not grading.on_rows(gate).broken


def ends_to_show(interval: Interval) -> tuple[float, float]:
    """Without float32 noise, unless the gap is no wider than that."""
    low, high = without_noise(interval.low), without_noise(interval.high)
    return (low, high) if low < high else (interval.low, interval.high)


def show_interval(interval: Interval, operator: Operator) -> str:
    opening, closing = "(]" if operator == ">=" else "[)"
    low, high = ends_to_show(interval)
    return f"{opening}{low:.12g}, {high:.12g}{closing}"


def _inside(grading: Grading, interval: Interval) -> Gate:
    wanted, middle = grading.rule.threshold, (interval.low + interval.high) / 2
    candidates = (round(middle, 12), middle, interval.high, interval.low) if wanted is None else (wanted,)
    for gate in map(grading.gate_at, candidates):
        if gate.is_cleared_by(interval.high) and not gate.is_cleared_by(interval.low):
            return gate
    raise BadInput(
        f"--threshold {wanted} is outside the free interval {show_interval(interval, grading.rule.operator)}"
    )
