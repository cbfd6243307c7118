"""The two sides of a comparison within one log."""

from collections import Counter
from dataclasses import replace

from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence.cases import NONE, Group
from sidecar.evaluation.evidence.sources import Source


def two_sides(source: Source) -> tuple[Source, Source]:
    """Its two oracles, or the two models of its one oracle. B is the mirror, or else the one that came later."""
    groups = sorted(source.groups, key=_seniority)
    oracles = list(dict.fromkeys([*(group.id.oracle for group in groups), *_never_answered(source)]))
    part = "oracle" if len(oracles) > 1 else "model"
    names = oracles if len(oracles) > 1 else list(dict.fromkeys(group.id.model for group in groups))
    if len(names) != 2:
        raise BadInput(
            "one source must hold exactly two oracles or two models. Give a second source, or pick two of these with "
            "--decision, or with --where-a and --where-b:" + "".join(f"\n  {group.id}" for group in groups)
        )
    of_a, of_b = ([group for group in groups if getattr(group.id, part) == name] for name in names)
    # What A did before B came, or for a decision that B does not get, would only have to be filtered out by hand.
    shared = {(group.id.decision, group.id.own_version) for group in of_b}
    of_a = [group for group in of_a if (group.id.decision, group.id.own_version) in shared] or of_a
    return replace(source, groups=of_a), replace(source, groups=of_b)


def _never_answered(source: Source) -> list[str]:
    answered = {each.oracle for each in source.mirrored if not each.failure}
    return [each.oracle for each in source.mirrored if each.oracle not in answered]


def _seniority(group: Group) -> tuple[bool, float, int]:
    """A backfill has no times. A fallback has fewer rows than the oracle that it covers for."""
    times = group.times[group.times != NONE]
    return group.mirrors_an_override is not None, times.min() if len(times) else float("inf"), -len(group)


def without(source: Source, other: Source) -> Source:
    taken = {group.id for group in other.groups}
    return replace(source, groups=[group for group in source.groups if group.id not in taken])


def about(source: Source, question: str) -> Source:
    groups = [group for group in source.groups if group.id.question == question]
    return replace(source, groups=groups, mirrored=[each for each in source.mirrored if each.question == question])


def mirror_failures(side: Source) -> dict[str, int]:
    """By reason, the commonest first. A side with no group is a mirror that never answered."""
    asked, silent = {(group.id.oracle, group.id.decision) for group in side.groups}, _never_answered(side)
    counts: Counter[str] = Counter()
    for each in side.mirrored:
        if each.failure and ((each.oracle, each.decision) in asked if asked else each.oracle in silent):
            counts[each.failure] += each.rows
    return dict(counts.most_common())
