"""Whether harm would show: the guard run a second time, over the cases that are due, with the worst taken of each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import compress
from typing import NamedTuple

import msgspec

from sidecar.core.case import are_new
from sidecar.core.effect import Effect
from sidecar.core.guard import Cusum, WorstCase
from sidecar.workflows.watch.judging import EFFECTS, Guard, Guards, Override

_BROKEN = frozenset(effect for effect in Effect if effect.at_worst is Effect.HARMFUL)


class BlindSpell(msgspec.Struct, frozen=True):
    """By the times of its overrides."""

    began: datetime
    ended: datetime


class WorstCaseRun(NamedTuple):
    #: Due cases with no outcome.
    overdue: int
    #: The time of the override at which the present spell began, if it is blind.
    blind_since: datetime | None
    #: Those that are over. Their cases may still be unknown.
    past_spells: list[BlindSpell]
    #: The strata in which the overrides that are marked for review can stand in for all.
    reviewed: set[Guard]
    #: How many more of those must be due for that, where it is blind; and those that are due and have no outcome.
    marked_lacking: int
    marked_overdue: int


def run_worst_case(overrides: Sequence[Override], due_by: float, guards_of: Callable[[int], Guards]) -> WorstCaseRun:
    """A stratum can be judged by all its overrides, or by enough of those that are marked for review."""
    of_all: dict[Guard, WorstCase] = {}
    of_marked: dict[Guard, WorstCase] = {}
    blind_strata: set[Guard] = set()
    overdue, marked_overdue, began, spells = 0, 0, None, []
    for effect, ts, guards in _due_cases(overrides, due_by):
        stratum, *marked = guards_of(guards).each
        if stratum not in of_all:
            of_all[stratum], of_marked[stratum] = WorstCase(stratum.max_harm), WorstCase(stratum.max_harm)
        overdue += effect is None
        of_all[stratum].add(effect)
        if marked:
            of_marked[stratum].add(effect)
            marked_overdue += effect is None
        if of_all[stratum].is_blind and not of_marked[stratum].could_have_fired:
            blind_strata.add(stratum)
            began = began or datetime.fromtimestamp(ts, UTC)
        elif began:
            blind_strata.discard(stratum)
            if not blind_strata:
                spells.append(BlindSpell(began, datetime.fromtimestamp(ts, UTC)))
                began = None
    reviewed = {stratum for stratum, marked_ones in of_marked.items() if marked_ones.could_have_fired}
    lacking = sum(max(of_marked[stratum].cases_lacking, 0) for stratum in blind_strata or of_marked)
    return WorstCaseRun(overdue, began, spells, reviewed, lacking, marked_overdue)


def _due_cases(overrides: Sequence[Override], due_by: float) -> Iterator[tuple[Effect | None, float, int]]:
    """Each by the override that the guard would count if every due outcome were in.

    So a key that was once fixed does not vouch for what it meets when it returns. The very same input does.
    """
    counted = [each for each in overrides if each[3] <= due_by or each[2] is not None]
    by_input = {input: effect for _, input, effect, _, _ in overrides if effect is not None and input}
    harmless = {input: effect for input, effect in by_input.items() if effect not in _BROKEN}
    is_newest = list(are_new((key, input) for key, input, _, _, _ in reversed(counted)))
    for _, input, effect, ts, guards in compress(counted, reversed(is_newest)):
        if ts <= due_by:
            yield EFFECTS[harmless.get(input or b"") if effect is None else effect], ts, guards


def repeats_hide_harm(overrides: Sequence[Override], cases: Sequence[int], guards_of: Callable[[int], Guards]) -> bool:
    """The guard counts a case once, so a few keys can be broken without end. `cases` has the places that it counts."""
    graded = Counter((guards, effect) for _, _, effect, _, guards in overrides if effect is not None)
    once = Counter((overrides[place][4], overrides[place][2]) for place in cases)
    graded_in, broken_repeats_in = defaultdict[Guard, int](int), defaultdict[Guard, int](int)
    for (guards, effect), count in graded.items():
        stratum = guards_of(guards).each[0]
        graded_in[stratum] += count
        broken_repeats_in[stratum] += (count - once[guards, effect]) * (effect in _BROKEN)
    return any(
        broken > stratum.max_harm * graded_in[stratum] and broken >= Cusum().harm_to_alarm(stratum.max_harm)
        for stratum, broken in broken_repeats_in.items()
    )


def overdue_under_few_keys(
    overrides: Sequence[Override], cases: Sequence[int], due_by: float, guards_of: Callable[[int], Guards]
) -> int:
    """Overdue inputs that count as repeats of their keys, if they could fire a guard that has too few cases."""
    cases_in = Counter(guards_of(overrides[place][4]).each[0] for place in cases)
    too_few = {stratum for stratum, count in cases_in.items() if count < Cusum().harm_to_alarm(stratum.max_harm)}
    if not too_few:
        return 0
    accounted_for = {overrides[place][1] for place in cases} | {each[1] for each in overrides if each[2] is not None}
    hidden = defaultdict[Guard, set[bytes]](set)
    for key, input, _, ts, guards in overrides:
        if key and input and ts <= due_by and input not in accounted_for:
            hidden[guards_of(guards).each[0]].add(input)
    return sum(len(hidden[each]) for each in too_few if len(hidden[each]) >= Cusum().harm_to_alarm(each.max_harm))
