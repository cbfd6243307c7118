"""`--max-harm`: a threshold whose share of harm is shown to be under what the user accepts."""

import math
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from sidecar.core import guard
from sidecar.core.effect import Effect
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.evaluation.evidence.cases import NONE, Ints
from sidecar.evaluation.grading import selection_bias, statistics
from sidecar.evaluation.grading.counting import Fired, Grading
from sidecar.evaluation.grading.ruling import Cause, Ruling

#: After this many, the chance that the next one outscores them all is under 5%.
_CASES_TO_WAIT = 20


def rule_on(grading: Grading) -> Ruling:
    passing = wanted_among(grading, {named: gate for named, gate in grading.tested.items() if holds(grading, gate)})
    if not passing:
        return _not_passing(grading)
    best, *others = best_first(grading, passing, lambda gate: grading.saving(grading.counted(gate)))

    assumes = not holds(grading, best, unlabelled_harm=True)
    if assumes and (refusal := selection_bias.refusal(grading, best)):
        certain = next((gate for gate in others if holds(grading, gate, unlabelled_harm=True)), None)
        if certain is None:
            return refusal
        best, assumes = certain, False
    return recent_harm(grading, best) or Ruling(Cause.UNDER_MAX_HARM, best, assumes_missing_at_random=assumes)


def best_first(grading: Grading, passing: dict[float, Gate], worth: Callable[[Gate], float]) -> list[Gate]:
    """Acting alone, that is the one which takes most cases."""
    if grading.rule.acts_alone:
        return [passing[named] for named in sorted(passing)]
    return [passing[named] for named in sorted(passing, key=lambda named: (worth(passing[named]), named), reverse=True)]


def wanted_among(grading: Grading, passing: dict[float, Gate]) -> dict[float, Gate]:
    if (wanted := grading.rule.threshold) is None or not passing:
        return passing
    if wanted not in passing:
        raise BadInput(f"--threshold {wanted:g} does not pass; these do: {listed(passing)}")
    return {wanted: passing[wanted]}


def listed(thresholds: Iterable[float]) -> str:
    return ", ".join(f"{each:.12g}" for each in thresholds)


def would_ship(grading: Grading, gate: Gate) -> bool:
    """For another reading of the rows behind a gate that ships."""
    is_certain = holds(grading, gate, unlabelled_harm=True)
    is_shown = is_certain or (holds(grading, gate) and not selection_bias.refusal(grading, gate))
    return is_shown and not recent_harm(grading, gate)


def holds(grading: Grading, gate: Gate, *, unlabelled_harm: bool = False) -> bool:
    return passes(grading, gate, unlabelled_harm) and _is_on_course(grading, gate, unlabelled_harm)


def _is_on_course(grading: Grading, gate: Gate, unlabelled_harm: bool) -> bool:
    """It lacks nothing but evidence, so enough rows like these would ship it."""
    seen = harm_seen(grading, gate, unlabelled_harm)
    is_under = seen.broken < grading.harm_limit * (seen.broken + seen.fixed)
    # Where both answers are wrong, an override can still swap a cheap mistake for a dear one.
    return is_under and grading.saving(grading.counted(gate)) > 0


def harm_seen(grading: Grading, gate: Gate, unlabelled_harm: bool) -> Fired:
    """The test counts each case once, but the application meets every repeat. This is the worse of the two counts."""
    counts = grading.on_cases(gate), grading.on_traffic(gate)
    return max((each.at_worst if unlabelled_harm else each for each in counts), key=lambda each: each.harm_share or 0)


def passes(grading: Grading, gate: Gate, unlabelled_harm: bool = False) -> bool:
    cases = grading.on_cases(gate)
    harm = cases.broken + cases.unlabelled * unlabelled_harm
    return bool(statistics.passes(harm, cases.fixed, grading.harm_limit, grading.bar))


def cusum_of(effects: NDArray[np.int8], share: float) -> guard.Cusum:
    return guard.Cusum.of(_steps(effects, share))


def _steps(effects: NDArray[np.int8], share: float) -> list[float]:
    # The last place is for NONE.
    steps: list[float] = np.array([guard.step(effect, share) for effect in (*Effect, None)])[effects].tolist()
    return steps


def recent_harm(grading: Grading, gate: Gate) -> Ruling | None:
    """No higher threshold is tried after an alarm: it fires on fewer new rows, so its silence would prove little."""
    group, rows = grading.group, grading.firing(gate)
    dated = group.newest_of_each_case(rows[(group.times[rows] != NONE) & ~group.is_dated_ahead[rows]])
    ahead = group.newest_of_each_case(rows[group.is_dated_ahead[rows]])
    # Outcomes that are still to come could put the second right, since bad news comes first.
    labelled = (each[group.labelled[each]] for each in (dated, ahead))
    for cause, among in ((Cause.TURNED_HARMFUL, (dated, ahead)), (Cause.NEWEST_LOOK_HARMFUL, labelled)):
        if (row := _first_row_of_alarm(grading, *among)) is not None:
            return Ruling(cause, gate, since_row=row)
    return None


def _first_row_of_alarm(grading: Grading, dated: Ints, ahead: Ints) -> int | None:
    """Rows that are dated ahead may be of any age. So they can raise an alarm, but never end one."""
    if (cusum := cusum_of(grading.effects[dated], grading.harm_limit)).ends_in_alarm:
        return int(dated[cusum.start])
    if not len(ahead):
        return None
    rows = np.concatenate([dated, ahead])
    levels = islice(guard.levels(_steps(grading.effects[rows], grading.harm_limit)), len(dated), None)
    return next((int(rows[start]) for level, start in levels if guard.is_alarming(level)), None)


def _not_passing(grading: Grading) -> Ruling:
    share, gates = grading.harm_limit, list(grading.tested.values())
    counted = {gate: grading.on_cases(gate) for gate in gates}

    if is_too_harmful([(cases.fixed + cases.unlabelled, cases.broken) for cases in counted.values()], share):
        return Ruling(Cause.TOO_HARMFUL)
    if refusal := passing_only_by_cases(grading, gates):
        return refusal
    doubt = selection_bias.refusal(grading, gates[0]) if grading.on_traffic(gates[0]).unlabelled else None
    too_few = _too_few(grading, counted, unlabelled_harm=doubt is not None)
    # Having nothing to compare with is no sign of selection, and a threshold with few unlabelled may yet ship.
    is_partial = doubt and doubt.cause in (Cause.SELECTED_BY_SCORE, Cause.SELECTED_BY_ANSWER)
    is_waived = doubt and (doubt.cause is Cause.NOTHING_TO_COMPARE or (is_partial and too_few.gate))
    if doubt and not is_waived:
        return doubt
    if is_too_harmful([(cases.fixed, cases.broken) for cases in counted.values()], share):
        # Acting alone, outcomes that came only for mistakes would look just the same.
        return doubt if doubt and grading.rule.acts_alone else Ruling(Cause.TOO_HARMFUL)
    return too_few


def _too_few(grading: Grading, counted: dict[Gate, Fired], *, unlabelled_harm: bool) -> Ruling:
    growth = {}
    for gate, cases in counted.items():
        harm = cases.broken + cases.unlabelled * unlabelled_harm
        factor = statistics.growth_needed(harm, cases.fixed, grading.harm_limit, grading.bar)
        if factor and _is_on_course(grading, gate, unlabelled_harm):
            growth[gate] = factor
    if (nearest := min(reversed(growth), key=growth.__getitem__, default=None)) is None:
        return Ruling(Cause.TOO_FEW, takes_unlabelled_as_harm=unlabelled_harm)
    more = max(math.ceil(int((grading.group.is_new & grading.group.labelled).sum()) * (growth[nearest] - 1)), 1)
    return Ruling(
        Cause.TOO_FEW, nearest, more_rows=round(more, 2 - len(str(more))), takes_unlabelled_as_harm=unlabelled_harm
    )


def passing_only_by_cases(grading: Grading, gates: list[Gate]) -> Ruling | None:
    """Why a threshold that passes the test does not hold all the same."""
    if (gate := next((gate for gate in reversed(gates) if passes(grading, gate)), None)) is None:
        return None
    return Ruling(Cause.REPEATS_HARMED if grading.saving(grading.counted(gate)) > 0 else Cause.SAVES_NOTHING, gate)


def is_too_harmful(counts: list[tuple[int, int]], share: float) -> bool:
    """Takes what each threshold fixes and breaks. One that has not fired may yet be good, so it is given some time."""
    fired = [count for count in counts if any(count)]
    if len(fired) < len(counts) and max(map(sum, counts)) < _CASES_TO_WAIT:
        return False
    return all(is_shown_harmful(fixed, broken, share) for fixed, broken in fired)


def is_shown_harmful(fixed: int, broken: int, share: float) -> bool:
    return bool(statistics.passes(fixed, broken, 1 - share, statistics.ONE_IN))
