"""The verdict on one group. Where the evidence is in doubt it stops, since scripts read only the exit code."""

from dataclasses import replace

import numpy as np

from sidecar.core.effect import Effect
from sidecar.core.errors import BadInput, Exit
from sidecar.core.gate import Gate
from sidecar.core.outcome import names_the_oracle
from sidecar.evaluation.evidence.cases import NONE, Answers, Flags, Group
from sidecar.evaluation.grading import by_answer, free_interval, max_harm, planned
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.ruling import Cause, Ruling


def grading_of(group: Group, rule: Rule, *, names_scalar: bool = True) -> Grading:
    """With the costs spelled as the answers are, and under the group's plan if it has one."""
    rule = replace(rule, costs=by_answer.costs_by_label(group, rule.costs))
    grading = Grading(group, rule.under(group.plan, names_scalar=names_scalar) if group.plan else rule)
    return _with_threshold_as_tested(grading) if grading.rule.acts_alone else grading


def _with_threshold_as_tested(grading: Grading) -> Grading:
    """A threshold by share is some case's score, and the report shows it rounded."""
    if (wanted := grading.rule.threshold) is None:
        return grading
    nearest = min(grading.tested, key=lambda each: abs(each - wanted))
    if abs(nearest - wanted) > 1e-6:
        raise BadInput(
            "with --max-error, --threshold must be one of the thresholds that are tested: "
            f"{max_harm.listed(grading.tested)}; or name your own with --thresholds"
        )
    return replace(grading, rule=replace(grading.rule, threshold=nearest))


def rule_on(grading: Grading) -> Ruling:
    if refusal := _why_not_gradable(grading) or _why_censored(grading):
        return refusal
    if grading.rule.costs and not grading.stratum:
        return by_answer.joined([(stratum, rule_on(stratum)) for stratum in by_answer.split(grading)])
    rule, answers, is_planned = grading.rule, grading.group.answers, grading.group.pool is not None
    if rule.threshold is not None:
        wanted = grading.tested[rule.threshold] if rule.max_harm else grading.gate_at(rule.threshold)
        if not grading.on_rows(wanted).overrides:
            raise BadInput(f"{wanted} would fire on none of these rows, so it is refused")
    method = planned if is_planned else max_harm if rule.max_harm else free_interval
    ruling: Ruling = method.rule_on(grading)

    def would_change(kinder: Answers) -> bool:
        """Read so, would a no be gone, or a deferral be a yes?"""
        at_best = replace(grading.reading(kinder), rule=replace(rule, threshold=None))
        exit: Exit = method.rule_on(at_best).verdict.exit
        return exit is not Exit.NO if ruling.verdict.exit is Exit.NO else exit is Exit.YES

    def would_change_if_right(rows: Flags) -> bool:
        return bool(rows.any()) and would_change(answers.read_for_the_oracle(rows))

    def would_change_if_both_wrong() -> bool:
        rows = answers.effect == Effect.HARMFUL_OR_BOTH_WRONG.value
        if not rows.any():
            return False
        at_best = answers.read_for_the_oracle(_may_be_beneficial(answers)) if is_no else answers
        return would_change(at_best.read_as_both_wrong(rows))

    is_no = ruling.verdict.exit is Exit.NO
    # With no threshold in view, more rows like these lead only to a no.
    leads_to_no = ruling.cause is Cause.TOO_FEW and ruling.gate is None
    if gate := ruling.shipped:
        if answers.may_mean_own.any() and not method.would_ship(
            grading.reading(answers.read_against_the_oracle()), gate
        ):
            return Ruling(Cause.UNPLACED_LABELS)
        classes = _worst_meanings(grading, gate)
        if classes and not method.would_ship(grading.reading(answers.read_own_as(classes)), gate):
            return Ruling(Cause.UNPLACED_OWN_ANSWER, may_name=next(iter(classes.items())))
        if grading.group.is_excerpt:
            return Ruling(Cause.EXCERPT, gate)
    elif would_change_if_right(answers.may_mean_oracle):
        return Ruling(Cause.UNPLACED_LABELS)
    elif is_planned:
        return ruling
    elif is_no and would_change_if_right(_may_be_beneficial(answers)):
        return Ruling(Cause.NEEDS_TRUTHS)
    elif (is_no or leads_to_no) and would_change_if_both_wrong():
        return Ruling(Cause.HARM_UNDETERMINED)
    return ruling


def strata_ruled_on(grading: Grading, ruling: Ruling) -> list[tuple[Grading, Ruling]]:
    """With no costs, all overrides are one stratum."""
    return list(ruling.strata) or [(grading, ruling)]


def _worst_meanings(grading: Grading, gate: Gate) -> dict[int, int]:
    """For each own answer that cannot be placed, the class whose name it could be that would hide most harm.

    The answer that hides most comes first.
    """
    answers, share = grading.group.answers, grading.harm_limit if grading.rule.max_harm else 0
    if not answers.own_meanings:
        return {}
    rows, width = grading.firing(gate), len(answers.labels) + 1
    possible = [own * width + truth for own, truth in answers.own_meanings]
    rows = rows[np.isin(answers.own[rows].astype(np.int64) * width + answers.truth[rows], possible)]
    # Under that name a row that was fixed is an agreement, and one where both were wrong is broken.
    weights = np.where(grading.effects[rows] == Effect.BENEFICIAL, share, 1 - share)
    pairs, which = np.unique([answers.own[rows], answers.truth[rows]], axis=1, return_inverse=True)
    classes: dict[int, int] = {}
    for own, truth in pairs.T[np.argsort(-np.bincount(which.ravel(), weights), kind="stable")].tolist():
        classes.setdefault(own, truth)
    return classes


def _may_be_beneficial(answers: Answers) -> Flags:
    return np.isin(answers.effect, [each for each in Effect if each.is_undetermined and each.could_be_beneficial])


def _why_not_gradable(grading: Grading) -> Ruling | None:
    group = grading.group
    if group.has_withdrawn_rows:
        return Ruling(Cause.WITHDRAWN)
    if grading.rule.acts_alone and group.is_excerpt:
        return Ruling(Cause.EXCERPT)
    if not group.labelled_rows and group.pool is None:
        return Ruling(Cause.NO_OUTCOME)
    if not group.has_own_answers:
        return Ruling(Cause.NO_OWN_ANSWER)
    if group.id.model is None:
        return Ruling(Cause.NO_MODEL)
    if None in grading.graders:
        return Ruling(Cause.NO_GRADER)
    for grader in filter(None, [*grading.graders, grading.rule.grader]):
        if names_the_oracle(grader, group.names_of_the_oracle):
            return Ruling(Cause.ORACLE_IS_GRADER, grader=grader)
    # A review asks for truths, and of overrides alone. Those may well be of one class.
    if group.pool is None and (refusal := _why_outcomes_fall_short(grading)):
        return refusal
    if group.class_scored_alone(grading.rule.scalar) is not None:
        return Ruling(Cause.ONE_SIDED_SCORE)
    return None


def _why_outcomes_fall_short(grading: Grading) -> Ruling | None:
    group, answers = grading.group, grading.group.answers
    if not grading.counts["beneficial"] and _may_be_beneficial(answers).any():
        return Ruling(Cause.NEEDS_TRUTHS)
    if answers.unplaced and not grading.oracle_right.any():
        return Ruling(Cause.UNPLACED_LABELS)
    if len(np.unique(answers.truth[answers.truth != NONE])) < 2:
        return Ruling(Cause.SINGLE_CLASS)
    if np.isnan(grading.scores[group.labelled]).all():
        return Ruling(Cause.NO_SCORE)
    return None


def _why_censored(grading: Grading) -> Ruling | None:
    group = grading.group
    if group.pool is not None:
        return None
    # An application that always abstains can have no agreement, and its answers draw complaints alike.
    if not grading.counts["agreement"] and (group.answers.own != NONE).any():
        return Ruling(Cause.NO_AGREEMENT)
    held_back = group.answers.is_override & ~group.applied
    if (group.applied & group.labelled).any() and held_back.any() and not (held_back & group.labelled).any():
        return Ruling(Cause.ONLY_APPLIED)
    return None
