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
    """With no costs, all overrides are one stratum."""
    group, rule = grading.group, grading.rule
    if not rule.costs or grading.stratum:
        return [grading]
    if not rule.max_harm:
        raise BadInput("--cost goes with --max-harm or --max-error")
    options = list(map(label, _options(group)))
    own = (None if code == NONE else label(group.label(code)) for code in np.unique(group.answers.own).tolist())
    strata = strata_of(rule.costs, rule.max_harm, options, has_other_own_answers=not set(own) <= set(options))
    return [replace(grading, stratum=stratum, stratum_count=len(strata)) for stratum in strata]


def joined(strata: list[tuple[Grading, Ruling]]) -> Ruling:
    """Doubt about the evidence for one stratum stops them all."""
    doubts = (ruling for _, ruling in strata if ruling.verdict.is_in_doubt)
    if (doubt := next(doubts, None)) is None and (shipped := [each for _, each in strata if each.shipped]):
        gate = Gate.joining({grading.stratum.answer: ruling.shipped for grading, ruling in strata if grading.stratum})
        assumes = any(ruling.assumes_missing_at_random for ruling in shipped)
        return Ruling(Cause.UNDER_MAX_HARM, gate, assumes_missing_at_random=assumes, strata=tuple(strata))

    def nearness(stratum: tuple[Grading, Ruling]) -> tuple[bool, ...]:
        grading, ruling = stratum
        return ruling is doubt, bool(len(grading.overrides)), ruling.verdict.exit is not Exit.NO, bool(ruling.gate)

    about, ruling = max(strata, key=nearness)
    return replace(ruling, strata=tuple(strata), about=about)


def _options(group: Group) -> list[Any]:
    answers = group.answers
    seen = np.unique(np.concatenate([answers.oracle, answers.truth])).tolist()
    return list(answers.offered or (group.label(code) for code in seen if code != NONE))
