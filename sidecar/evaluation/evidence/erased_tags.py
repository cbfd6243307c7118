"""Rows whose tags were erased may be in a segment or not, so in its grading they can only count against the oracle."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.cases import Flags, Group, Loss
from sidecar.evaluation.evidence.pairs import Pairs

G = TypeVar("G", bound=Group)


def with_erased_at_worst(group: G) -> G:
    """Takes a segment's rows with all of those. One with no outcome yet stays too, since a review must not skip it."""
    if not (is_unplaced := group.has_lost(Loss.TAGS)).any():
        return group
    stays: Flags = group.answers.is_override & ~np.isin(group.answers.effect, (Effect.BENEFICIAL, Effect.AGREEMENT))
    if isinstance(group, Pairs):
        # Disagreement is a share of all cases, which one that does not fire would lower.
        stays = group.differs
        scores = {name: np.where(is_unplaced & ~np.isnan(each), 1.0, each) for name, each in group.scores.items()}
        group = replace(group, scores=scores)
    kept = group.take(np.flatnonzero(stays | ~is_unplaced))
    kept.notes = [
        *group.notes,
        f"{int(is_unplaced.sum()):,} rows had their tags erased, so they may or may not be in this segment. Only the "
        f"{int((stays & is_unplaced).sum()):,} that could count against the oracle are kept. --since leaves out "
        "old ones.",
    ]
    return kept
