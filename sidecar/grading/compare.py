"""Two models or wordings, paired on the same cases."""

import msgspec
import numpy as np

from sidecar.core.gate import Gate
from sidecar.core.intervals import paired_difference
from sidecar.grading import statistics
from sidecar.grading.classes import Classes
from sidecar.grading.labels import fold
from sidecar.grading.rows import NONE, Group, Ints

SIGNIFICANT = 0.05


class Side(msgspec.Struct):
    group: dict[str, str | None]
    unpaired: int
    right: int
    accuracy: float | None
    #: What the gate would do to the paired rows: fixed, broken and overrides.
    gate: dict[str, int] | None


class Comparison(msgspec.Struct):
    headline: str
    pairs: int
    #: Cases that are left out because the two sides do not give the same truth for them.
    truth_differs: int
    answers_changed: int
    only_a_right: int
    only_b_right: int
    mcnemar_p: float
    #: B's accuracy less A's, as a 95% interval.
    difference: tuple[float, float]
    a: Side
    b: Side
    gate: dict[str, str | float] | None
    #: Pairs for which the application would get another answer under the gate.
    emitted_changed: int | None

    @property
    def b_is_worse(self) -> bool:
        return self.mcnemar_p < SIGNIFICANT and self.only_a_right > self.only_b_right


def compare(a: Group, b: Group, gate: Gate | None) -> Comparison:
    """Each case counts once, by its first row on each side."""
    _, rows_a, rows_b = np.intersect1d(a.units, b.units, return_indices=True)
    shared: dict[str, int] = {}
    codes_a, codes_b = (
        np.array([*(shared.setdefault(fold(label), len(shared)) for label in group.labels), NONE]) for group in (a, b)
    )
    truth_a, truth_b = codes_a[a.truth[rows_a]], codes_b[b.truth[rows_b]]
    usable = (truth_a == truth_b) & (truth_a != NONE)
    matched, rows_a, rows_b = len(rows_a), rows_a[usable], rows_b[usable]

    (side_a, emitted_a), (side_b, emitted_b) = _side(a, rows_a, matched, gate), _side(b, rows_b, matched, gate)
    right_a, right_b = a.oracle[rows_a] == a.truth[rows_a], b.oracle[rows_b] == b.truth[rows_b]
    only_a, only_b, pairs = int((right_a & ~right_b).sum()), int((right_b & ~right_a).sum()), len(rows_a)
    changed, p = int((codes_a[a.oracle[rows_a]] != codes_b[b.oracle[rows_b]]).sum()), statistics.mcnemar(only_a, only_b)
    if not pairs:
        headline = "Cannot compare: no case has the same truth on both sides. Cases pair by key, else input, else id."
    else:
        verdict = "No clear difference" if p >= SIGNIFICANT else "B is better" if only_b > only_a else "B is worse"
        headline = (
            f"{verdict}: {changed:,} of {pairs:,} answers changed; B fixes {only_b:,} and breaks {only_a:,} "
            f"(exact McNemar p = {p:.3g})."
        )
    return Comparison(
        headline=headline,
        pairs=pairs,
        truth_differs=matched - pairs,
        answers_changed=changed,
        only_a_right=only_a,
        only_b_right=only_b,
        mcnemar_p=p,
        difference=paired_difference(only_b, only_a, pairs),
        a=side_a,
        b=side_b,
        gate={"scalar": gate.scalar, "operator": gate.operator, "threshold": gate.threshold} if gate else None,
        emitted_changed=int((codes_a[emitted_a] != codes_b[emitted_b]).sum()) if gate else None,
    )


def _side(group: Group, rows: Ints, matched: int, gate: Gate | None) -> tuple[Side, Ints]:
    classes, fired, emitted = Classes.of(group), None, group.own
    if gate:
        scores = np.full(len(group), np.nan)
        scores[rows] = group.scores.get(gate.scalar, scores)[rows]
        fired = classes.fired(scores, gate.operator, gate.threshold)._asdict()
        emitted = np.where(classes.overrides(scores, gate.operator, gate.threshold), group.oracle, group.own)
    right = int(classes.oracle_right[rows].sum())
    unpaired = int(group.firsts().sum()) - matched
    return Side(group.id._asdict(), unpaired, right, right / len(rows) if len(rows) else None, fired), emitted[rows]
