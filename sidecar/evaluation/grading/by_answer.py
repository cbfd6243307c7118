"""`--cost`: each answer that has a cost, and the rest together, is graded alone and gets its own threshold or none."""

from dataclasses import replace
from typing import Any

import numpy as np

from sidecar.core.errors import BadInput, Exit
from sidecar.core.gate import Gate, strata_of
from sidecar.core.labels import Vocabulary
from sidecar.core.question import label
from sidecar.evaluation.evidence.cases import NONE, Group
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.ruling import Cause, Ruling


def costs_by_label(group: Group, written: dict[str, float]) -> dict[str, float]:
    """A cost for an answer that does not exist would protect nothing, so it is refused."""
    vocabulary, costs = Vocabulary(_options(group) if written else ()), {}
    for name, cost in written.items():
        if not vocabulary.offers(answer := vocabulary.answer(name)):
            listed = ", ".join(map(label, vocabulary.options[:20])) + ", ..." * (len(vocabulary.options) > 20)
            raise BadInput(f"--cost names {name!r}, which is none of the answers: {listed}")
        if label(answer) in costs:
            raise BadInput(f"--cost names {label(answer)!r} twice")
        costs[label(answer)] = cost
    return costs


def split(grading: Grading) -> list[Grading]:
    """With no costs, all overrides are one part."""
    group, rule = grading.group, grading.rule
    if not rule.costs or grading.part:
        return [grading]
    if not rule.max_harm:
        raise BadInput("--cost goes with --max-harm")
    options = list(map(label, _options(group)))
    own = (None if code == NONE else label(group.label(code)) for code in np.unique(group.answers.own).tolist())
    parts = strata_of(rule.costs, rule.max_harm, options, has_other_own_answers=not set(own) <= set(options))
    return [replace(grading, part=part, part_count=len(parts)) for part in parts]


def joined(parts: list[tuple[Grading, Ruling]]) -> Ruling:
    """Doubt about the evidence for one part stops them all."""
    doubts = (ruling for _, ruling in parts if ruling.verdict.is_in_doubt)
    if (doubt := next(doubts, None)) is None and (shipped := [each for _, each in parts if each.shipped]):
        gate = Gate.joining({grading.part.answer: ruling.shipped for grading, ruling in parts if grading.part})
        assumes = any(ruling.assumes_missing_at_random for ruling in shipped)
        return Ruling(Cause.UNDER_MAX_HARM, gate, assumes_missing_at_random=assumes, parts=tuple(parts))

    def nearness(part: tuple[Grading, Ruling]) -> tuple[bool, ...]:
        grading, ruling = part
        return ruling is doubt, bool(len(grading.overrides)), ruling.verdict.exit is not Exit.NO, bool(ruling.gate)

    about, ruling = max(parts, key=nearness)
    return replace(ruling, parts=tuple(parts), about=about)


def _options(group: Group) -> list[Any]:
    answers = group.answers
    seen = np.unique(np.concatenate([answers.oracle, answers.truth])).tolist()
    return list(answers.offered or (group.label(code) for code in seen if code != NONE))
