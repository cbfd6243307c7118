"""Outcomes that come for some answers more than for others, as complaints do. More rows do not cure that."""

import math
from typing import NamedTuple

import numpy as np

from sidecar.core.effect import Effect
from sidecar.core.gate import Gate
from sidecar.evaluation.evidence.cases import NONE, Group
from sidecar.evaluation.grading import statistics
from sidecar.evaluation.grading.counting import Grading, Share
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.ruling import Cause, Ruling

_LEAST_FACTOR = 1.2
_LEVEL = 0.01
#: As a share of all cases.
_LEAST_AGREEMENTS = 0.1
#: Fewer agreements than this may well all lack an outcome by chance.
_TOO_MANY_TO_MISS = 10
_DECILES = np.arange(1, 10) / 10


class ScoreSplit(NamedTuple):
    """The labelled share of the overrides that score under `score`, and of the others."""

    score: float
    below: Share
    above: Share


class AnswerSplit(NamedTuple):
    """The labelled share of the overrides to the answers that are labelled least, and of the others."""

    answers: list[int]
    theirs: Share
    others: Share


def refusal(grading: Grading, gate: Gate) -> Ruling | None:
    """Why the overrides that have an outcome cannot speak for those that have none, or cannot be seen to."""
    # The log shows that these are no random sample, whatever is stated.
    if grading.rule.acts_alone and _follows_the_gate(grading):
        return Ruling(Cause.SELECTED_BY_THE_GATE, gate)
    if grading.rule.missing_at_random:
        return None
    if follows_another_oracle(grading):
        return Ruling(Cause.SELECTED_BY_ANOTHER_ORACLE, gate)
    if uneven_shares(grading, gate):
        return Ruling(Cause.SELECTED, gate)
    if _agreements_are_mostly_wrong(grading):
        return Ruling(Cause.AGREEMENTS_MOSTLY_WRONG, gate)
    if uneven_by_score(grading, gate):
        return Ruling(Cause.SELECTED_BY_SCORE, gate)
    if uneven_by_answer(grading, gate):
        return Ruling(Cause.SELECTED_BY_ANSWER, gate)
    return None if _can_compare(grading) else Ruling(Cause.NOTHING_TO_COMPARE, gate)


def labels_follow_the_oracle(group: Group) -> bool:
    """Its answers decided which rows have an outcome, so another model's own mistakes would not be among them."""
    if not group.labelled_rows or group.labelled[group.is_new].all() or not group.has_own_answers:
        return False
    grading, is_override = Grading(group, Rule(group.default_scalar)), group.answers.is_override
    if group.plan or ((~is_override).sum() >= _TOO_MANY_TO_MISS and not group.labelled[~is_override].any()):
        return True
    found = refusal(grading, grading.gate_at(0))
    return found is not None and found.cause is not Cause.NOTHING_TO_COMPARE


def _can_compare(grading: Grading) -> bool:
    """Agreements show how outcomes come only if they are a fair part of the traffic. An abstention is never one."""
    answers, is_new = grading.group.answers, grading.group.is_new
    agreements, abstentions = (int((rows & is_new).sum()) for rows in (~answers.is_override, answers.own == NONE))
    return agreements >= max(abstentions, _LEAST_AGREEMENTS * int(is_new.sum()))


def uneven_shares(grading: Grading, gate: Gate | None = None) -> tuple[Share, Share] | None:
    """The labelled share of overrides and of agreements, if they differ: of all overrides, or of those that fire."""
    agreements = grading.labelled_share(~grading.group.answers.is_override)
    for rows in (grading.overrides, *([grading.firing(gate)] if gate else [])):
        if _differ(overrides := grading.labelled_share(rows), agreements):
            return overrides, agreements
    return None


def follows_another_oracle(grading: Grading) -> bool:
    """A mirror's outcomes come with the overrides of the oracle that it mirrors, so its own new mistakes have none."""
    theirs = grading.group.mirrors_an_override
    return theirs is not None and _differ(grading.labelled_share(theirs), grading.labelled_share(~theirs))


def _follows_the_gate(grading: Grading) -> bool:
    """Once a gate acts alone, people decide all that it passes on, and few of the cases that it takes."""
    applied = grading.group.applied
    return _differ(grading.labelled_share(applied), grading.labelled_share(~applied))


def uneven_by_score(grading: Grading, gate: Gate) -> ScoreSplit | None:
    """Where the labelled share of the overrides that fire changes most with the score, if it does."""
    rows = grading.firing(gate)
    rows = rows[grading.group.is_new[rows]]
    if grading.group.labelled[rows].all():
        return None
    rows = rows[np.argsort(grading.scores[rows])]
    scores, labelled = grading.scores[rows], np.append(0, np.cumsum(grading.group.labelled[rows])).tolist()
    # Equal scores stay together, so a decile is cut on both sides of its ties.
    deciles, total = scores[(_DECILES * len(rows)).astype(int)], len(rows)
    starts, ends = np.searchsorted(scores, deciles), np.searchsorted(scores, deciles, "right")
    cuts = {*starts.tolist(), *ends[ends - starts > 1].tolist()} - {0, total}
    splits = [
        ScoreSplit(float(scores[cut]), Share(labelled[cut], cut), Share(labelled[-1] - labelled[cut], total - cut))
        for cut in sorted(cuts)
    ]
    uneven = (split for split in splits if _differ(split.below, split.above, _LEVEL / len(splits)))
    return max(uneven, key=lambda split: abs(split.below.rate - split.above.rate), default=None)


def uneven_by_answer(grading: Grading, gate: Gate) -> AnswerSplit | None:
    """Among the overrides that fire. The answers are split by what is seen, so the level is shared by all splits."""
    rows = grading.firing(gate)
    rows = rows[grading.group.is_new[rows]]
    answers, which, cases = np.unique(grading.group.answers.oracle[rows], return_inverse=True, return_counts=True)
    if (count := len(answers)) < 2:
        return None
    labelled = np.bincount(which[grading.group.labelled[rows]], minlength=count)
    order = np.lexsort((-cases, labelled / cases))
    some, among, every = np.cumsum(labelled[order])[:-1], np.cumsum(cases[order])[:-1], int(labelled.sum())
    log_splits = statistics.log_choose(count, np.arange(1, count)) + math.log(count - 1)
    cut = int(np.argmin(statistics.log_hypergeometric(some, among, every, len(rows)) + log_splits))
    low = Share(int(some[cut]), int(among[cut]))
    high = Share(every - low.labelled, len(rows) - low.cases)
    if high.rate > _LEAST_FACTOR * low.rate and statistics.log_fisher(*low, *high) + log_splits[cut] < math.log(_LEVEL):
        return AnswerSplit(answers[order[: cut + 1]].tolist(), low, high)
    return None


def _agreements_are_mostly_wrong(grading: Grading) -> bool:
    """An oracle that guesses draws complaints as often when it agrees as when it does not, so the shares are even."""
    right = grading.oracle_right[(grading.effects == Effect.AGREEMENT) & grading.group.is_new]
    return bool(2 * right.sum() < len(right))


def _differ(a: Share, b: Share, level: float = _LEVEL) -> bool:
    low, high = sorted((a.labelled * b.cases, b.labelled * a.cases))
    return high > _LEAST_FACTOR * low and statistics.fisher(*a, *b) < level
