"""Grading under a review's plan, and which rows to label next.

Each threshold counts the pool's rows that fire, in order, up to the first with no label. So it sees the start of one
random sequence, whatever was labelled and whenever work stops.
"""

import math
import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from msgspec import UNSET

from sidecar.core.answer import Scalar
from sidecar.core.gate import Gate
from sidecar.core.outcome import DEFAULT_RULES
from sidecar.core.plan import LATER_VERSION, VERSION, Plan
from sidecar.evaluation.evidence.cases import Ints
from sidecar.evaluation.grading import max_harm, statistics
from sidecar.evaluation.grading.counting import Grading, count_effects
from sidecar.evaluation.grading.rule import grid_by_share
from sidecar.evaluation.grading.ruling import Cause, Ruling, Verdict

_FREQUENT_SHARE, _LEAST_FREQUENT = 0.02, 10


class Gain(NamedTuple):
    """Cases fixed less cases broken, as shares of all cases."""

    estimate: float
    low: float


def new_plan(grading: Grading, seed: str, question: str | None) -> Plan:
    """With this grading's terms, and no pool yet."""
    id, rule, rules = grading.group.id, grading.rule, grading.group.outcome_rules
    assert id.oracle and id.fingerprint and rule.max_harm
    return Plan(
        v=LATER_VERSION if grading.group.after or rule.acts_alone else VERSION,
        seed=seed,
        ts=datetime.now(UTC),
        oracle=id.oracle,
        decision=id.decision or "",
        question=question or UNSET,
        model=id.model,
        fingerprint=id.fingerprint,
        own_version=id.own_version,
        endpoint=id.endpoint,
        scalar=cast(Scalar, rule.scalar),
        operator=rule.operator,
        thresholds=thresholds_to_plan(grading),
        max_harm=rule.max_harm,
        acts_alone=rule.acts_alone or UNSET,
        costs=rule.costs,
        outcome_rules=UNSET if rules == DEFAULT_RULES else rules,
        after=dict(grading.group.after) or UNSET,
        pool=(),
    )


def thresholds_to_plan(grading: Grading) -> tuple[float, ...]:
    """A plan keeps them, so those by share can come from all the cases that there are."""
    is_by_share = grading.rule.acts_alone and not grading.rule.thresholds
    return tuple(grid_by_share(grading.case_scores) if is_by_share else grading.tested)


def rule_on(grading: Grading) -> Ruling:
    passing = max_harm.wanted_among(grading, {n: gate for n, gate in grading.tested.items() if _holds(grading, gate)})
    if not passing:
        return _not_passing(grading)
    best = max_harm.best_first(grading, passing, partial(_worth, grading))[0]
    return max_harm.recent_harm(grading, best) or Ruling(Cause.UNDER_MAX_HARM, best)


def would_ship(grading: Grading, gate: Gate) -> bool:
    return _holds(grading, gate) and not max_harm.recent_harm(grading, gate)


def share_that_fires(grading: Grading, gate: Gate) -> float:
    return grading.share_of_cases(gate, grading.rows_sampled(gate))


def gain(grading: Grading, gate: Gate) -> Gain:
    (fixed, broken, counted, _), fires = grading.on_cases(gate), share_that_fires(grading, gate)
    return Gain(fires * (fixed - broken) / counted, fires * statistics.net_bound(broken, fixed, counted, grading.bar))


def saving(grading: Grading, gate: Gate) -> float:
    """In cost, for each case."""
    return share_that_fires(grading, gate) * grading.saving(counted := grading.counted(gate)) / len(counted)


def room_to_gain(grading: Grading, shipped: Gate | None) -> float:
    """What the lower thresholds would add to `saving`, if they were as good as the one that ships."""
    if shipped is None or not (lower := still_open(grading, shipped)):
        return 0.0
    widest = max(len(grading.pooled(gate)) for gate in lower)
    return saving(grading, shipped) * (widest / len(grading.pooled(shipped)) - 1)


def rows_to_label(strata: Sequence[tuple[Grading, Ruling]]) -> Iterator[int]:
    """The strata take turns at random, since a run of overrides to one answer would give that answer away."""
    turns, waiting = random.Random(int(strata[0][0].is_settled.sum())), [_rows_of_one(*stratum) for stratum in strata]
    while waiting:
        if (row := next(rows := turns.choice(waiting), None)) is None:
            waiting.remove(rows)
        else:
            yield row


def labels_behind_a_gap(grading: Grading) -> int:
    """Those that no threshold counts yet."""
    counted = np.unique(np.concatenate([grading.counted(gate) for gate in grading.tested.values()]))
    pooled = grading.group.without_passed_over(grading.pooled(next(iter(grading.tested.values()))))
    return int(grading.is_settled[pooled].sum()) - len(counted)


def _rows_of_one(grading: Grading, ruling: Ruling) -> Iterator[int]:
    given: set[int] = set()
    for rows in _wanted(grading, ruling):
        for row in rows.tolist():
            if row not in given:
                given.add(row)
                yield row


def _wanted(grading: Grading, ruling: Ruling) -> Iterator[Ints]:
    """Those of the most promising threshold first. Above the one that ships, a label would add nothing."""
    if ruling.cause is Cause.NEWEST_LOOK_HARMFUL and ruling.gate and ruling.since_row is not None:
        yield (rows := grading.unlabelled(ruling.gate))[rows >= ruling.since_row]
    if ruling.verdict.is_in_doubt or ruling.verdict is Verdict.DOES_NOT_HELP:
        return
    gates = [gate for gate in _below(grading, ruling.shipped) if not _is_sunk_by_repeats(grading, gate)]
    yield from (_frequent(grading, gate)[0] for gate in gates if max_harm.passes(grading, gate))

    def doubt(gate: Gate) -> float:
        cases = grading.on_cases(gate)
        return -round(float(statistics.log_evidence(cases.broken, cases.fixed, grading.harm_limit)), 9)

    yield from (grading.unlabelled(gate) for gate in sorted(gates, key=doubt))


def _holds(grading: Grading, gate: Gate) -> bool:
    if not max_harm.passes(grading, gate) or grading.saving(grading.counted(gate)) <= 0:
        return False
    # The application meets every repeat, so all rows must be under the limit too. Those with no label are taken to be
    # like the counted ones, but for frequent inputs, which are taken at their worst.
    (fixed, broken, counted, _), traffic = grading.on_cases(gate), grading.on_traffic(gate)
    unknown = max(traffic.unlabelled - (at_worst := _frequent(grading, gate)[1]), 0)
    harm = traffic.broken + at_worst + unknown * broken / counted
    return harm < grading.harm_limit * (harm + traffic.fixed + unknown * fixed / counted)


def _is_sunk_by_repeats(grading: Grading, gate: Gate) -> bool:
    """Their harm alone is over the limit, even if every row that has no label is a fix."""
    traffic = grading.on_traffic(gate)
    harm = traffic.broken - count_effects(grading.effects[grading.pooled(gate)]).broken
    return harm > grading.harm_limit * (harm + traffic.fixed + traffic.unlabelled)


def _frequent(grading: Grading, gate: Gate) -> tuple[Ints, int]:
    """The pool's unlabelled rows whose input is too much of the traffic to guess at, and how many rows those have."""
    fired, rows = grading.group.inputs[grading.firing(gate)], grading.unlabelled(gate)
    inputs, counts = np.unique(fired[fired != 0], return_counts=True)
    is_frequent = counts >= max(_LEAST_FREQUENT, _FREQUENT_SHARE * len(fired))
    rows = rows[np.isin(grading.group.inputs[rows], inputs[is_frequent])]
    return rows, int(counts[np.isin(inputs, grading.group.inputs[rows])].sum())


def _worth(grading: Grading, gate: Gate) -> float:
    counted = grading.counted(gate)
    return len(grading.pooled(gate)) * grading.saving(counted) / len(counted)


def _not_passing(grading: Grading) -> Ruling:
    gates = list(grading.tested.values())
    for gate in gates:
        if max_harm.passes(grading, gate) and len(frequent := _frequent(grading, gate)[0]):
            return Ruling(Cause.TOO_FEW_LABELS, gate, more_rows=len(frequent))
    if refusal := max_harm.passing_only_by_cases(grading, gates):
        return refusal
    counted = {gate: grading.on_cases(gate) for gate in gates}
    has_tried_all = all(cases.overrides or not len(grading.pooled(gate)) for gate, cases in counted.items())
    counts = [(cases.fixed, cases.broken) for cases in counted.values()]
    if is_all_labelled := not len(grading.unlabelled(gates[0])):
        # A few broken cases at the top must not hold off a no that would stand if nothing had fired there.
        counts = [
            each if each[0] or max_harm.is_shown_harmful(*each, grading.harm_limit) else (0, 0) for each in counts
        ]
    if has_tried_all and any(map(any, counts)) and max_harm.is_too_harmful(counts, grading.harm_limit):
        return Ruling(Cause.TOO_HARMFUL)

    needs = {}
    for gate, cases in counted.items():
        if _is_sunk_by_repeats(grading, gate):
            continue
        factor = statistics.growth_needed(cases.broken, cases.fixed, grading.harm_limit, grading.bar)
        if factor and (more := math.ceil(cases.overrides * (factor - 1))) <= len(grading.unlabelled(gate)):
            needs[gate] = max(more, 1)
    if nearest := min(needs, key=needs.__getitem__, default=None):
        return Ruling(Cause.TOO_FEW_LABELS, nearest, more_rows=needs[nearest])
    if is_all_labelled:
        return Ruling(Cause.POOL_LABELLED)
    if all(_is_sunk_by_repeats(grading, gate) for gate in gates):
        return Ruling(Cause.REPEATS_HARMED)
    return Ruling(Cause.TOO_FEW_LABELS)


def _below(grading: Grading, shipped: Gate | None) -> list[Gate]:
    gates = list(grading.tested.values())
    return gates[: gates.index(shipped)] if shipped else gates


def still_open(grading: Grading, shipped: Gate) -> list[Gate]:
    def is_open(gate: Gate) -> bool:
        cases = grading.on_cases(gate)
        is_harmful = max_harm.is_shown_harmful(cases.fixed, cases.broken, grading.harm_limit)
        could_hold = not _is_sunk_by_repeats(grading, gate) and not is_harmful
        return bool(len(grading.unlabelled(gate))) and could_hold

    return list(filter(is_open, _below(grading, shipped)))
