"""Where the harm is: what a gate does to the rows that share a value. It describes, and never decides."""

from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sidecar.core.effect import Effect
from sidecar.core.gate import Gate
from sidecar.core.labels import text_of
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.cases import NONE, Group, Ints
from sidecar.evaluation.evidence.extras import ANSWERS, SEGMENT
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.ruling import Ruling


class Basis(StrEnum):
    SHIPPED_GATE = "shipped_gate"
    #: It does not ship, but the verdict is about it.
    GATE_IN_QUESTION = "gate_in_question"
    EVERY_OVERRIDE = "every_override"


class Firing(NamedTuple):
    basis: Basis
    gate: Gate | None
    rows: Ints


class Segment(msgspec.Struct):
    value: Any
    #: Those that have an outcome, and those that have none.
    rows: int
    unlabelled: int
    overrides: int
    fixed: int
    broken: int


def firing_under(grading: Grading, ruling: Ruling) -> Firing:
    if ruling.gate is None:
        return Firing(Basis.EVERY_OVERRIDE, None, np.flatnonzero(grading.group.answers.is_override))
    basis = Basis.SHIPPED_GATE if ruling.shipped else Basis.GATE_IN_QUESTION
    return Firing(basis, ruling.gate, (ruling.about or grading).firing(ruling.gate))


def segments(grading: Grading, by: str, firing: Ints) -> list[Segment]:
    """The most harmed first: those that lose more than they gain, by how much, and then by the rows broken."""
    distinct, which = _distinct(grading.group, by)
    labelled, effects = grading.group.labelled, grading.effects[firing]
    fired = (firing[among] for among in (effects != NONE, effects == Effect.BENEFICIAL, effects == Effect.HARMFUL))
    counts = (np.bincount(which[rows], minlength=len(distinct)).tolist() for rows in (labelled, ~labelled, *fired))
    found = (each for each in map(Segment, distinct, *counts) if each.rows or each.unlabelled)
    nets = not grading.rule.acts_alone
    return sorted(found, key=lambda s: (min(s.fixed - s.broken, 0) * nets, -s.broken, -s.rows, text_of(s.value)))


def _distinct(group: Group, by: str) -> tuple[list[Any], Ints]:
    """The values, and each row's place among them."""
    if by in ANSWERS:
        answers = group.answers
        codes = (answers.own, answers.oracle, answers.truth)[ANSWERS.index(by)]
        return [*answers.labels, None], np.where(codes == NONE, len(answers.labels), codes)
    places: dict[str, int] = {"": 0}
    distinct: list[Any] = [None]

    def place(cell: Any) -> int:
        """As for --where, 7 is "7", and an empty cell is no value."""
        text = "" if cell is None or cell != cell else text_of(cell)
        if text not in places:
            places[text] = len(distinct)
            distinct.append(cell if isinstance(cell, int | float) else text)
        return places[text]

    column = group.extras[SEGMENT].tolist() if SEGMENT in group.extras else [None] * len(group)
    return distinct, np.array(cells.read_each(column, place), dtype=np.int64)
