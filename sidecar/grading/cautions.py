"""What could make a verdict mislead."""

import re
from collections.abc import Iterator

import numpy as np

from sidecar.core.intervals import wilson
from sidecar.grading.rows import NONE
from sidecar.grading.verdict import Grading

_ALIAS = re.compile(r"(^|[^a-z])(latest|preview|stable|default|auto|beta)$|^\D*$", re.IGNORECASE)
_NOTABLE_SHARE = 0.1


def cautions(grading: Grading) -> Iterator[str]:
    group, classes, scores, rows = grading.group, grading.classes, grading.scores, len(grading.group)
    yield from group.notes
    if group.id.model and _ALIAS.search(group.id.model):
        yield f"{group.id.model!r} looks like an alias, not a version: the model behind it can change after this."
    if not rows:
        return
    if (certain := scores >= 1).sum() >= _NOTABLE_SHARE * rows:
        harmful = int((certain & classes.at_worst_harmful).sum())
        yield (
            f"{certain.mean():.0%} of rows score exactly 1.00, {harmful:,} of them harmful. "
            "No threshold tells these apart, and > 1.00 fires on nothing."
        )
    if repeats := rows - int(group.firsts().sum()):
        yield f"{repeats:,} rows repeat an earlier key or input. They are in the counts, but are not evidence twice."
    if (unscored := int(np.isnan(scores).sum())) and unscored < rows:
        yield f"{unscored:,} rows have no {grading.rule.scalar}, or a single option, so they never fire."
    if undetermined := int(classes.undetermined.sum()):
        at_worst = int((classes.undetermined & classes.at_worst_harmful).sum())
        yield (
            f"{undetermined:,} disagreements have an outcome but no truth. They are taken at their worst: "
            f"{at_worst:,} as harmful and {undetermined - at_worst:,} as both wrong."
        )
    known = group.truth[group.truth != NONE]
    if len(known) and not np.isin(known, group.oracle).any():
        yield "No truth is ever an answer that the oracle gave. Are the two columns in the same vocabulary?"
    yield from _selective_labels(grading)


def _selective_labels(grading: Grading) -> Iterator[str]:
    """Outcomes that depend on what the oracle said bias every figure, and more rows do not cure that."""
    coverage = {reason: c for reason, c in grading.group.coverage.items() if c.rows}
    shares = {reason: c.labelled / c.rows for reason, c in coverage.items()}
    intervals = {reason: wilson(c.labelled, c.rows) for reason, c in coverage.items()}
    most, least = max(coverage, key=lambda r: intervals[r][0]), min(coverage, key=lambda r: intervals[r][1])
    rows, labelled = sum(c.rows for c in coverage.values()), len(grading.group)
    if intervals[most][0] > intervals[least][1] and shares[least] < (1 - _NOTABLE_SHARE) * shares[most]:
        yield (
            f"Labels may be selective: {shares[most]:.0%} of '{most}' rows have an outcome, "
            f"but {shares[least]:.0%} of '{least}' rows."
        )
    elif labelled < rows / 2:
        yield f"Labels may be selective: {labelled / rows:.0%} of rows have an outcome. Were they picked at random?"
