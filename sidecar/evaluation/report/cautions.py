"""What a reader should know beside the verdict. Whatever could make the verdict wrong has stopped it already."""

import re
import shlex
from collections.abc import Iterator

import numpy as np

from sidecar.config.settings import DecisionSettings, QuestionSettings
from sidecar.core.effect import Effect
from sidecar.core.gate import Gate
from sidecar.core.withdrawal import minute
from sidecar.evaluation.evidence.cases import NONE, Group
from sidecar.evaluation.evidence.pool import next_block
from sidecar.evaluation.evidence.selection import precondition_for
from sidecar.evaluation.grading import by_answer, planned, statistics
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.ruling import Ruling
from sidecar.evaluation.grading.selection_bias import uneven_shares
from sidecar.evaluation.report import acting_alone, headlines
from sidecar.evaluation.report.headlines import overrides_not_sampled, show_labels, show_shares

_ALIAS = re.compile(r"(^|[^a-z])(latest|preview|stable|default|auto|beta)$|^\D*$", re.IGNORECASE)
_NOTABLE_SHARE = 0.1


def classes_made_worse(grading: Grading, gate: Gate) -> Iterator[str]:
    for code, (gained, lost) in grading.by_class(gate).items():
        if lost > gained and statistics.mcnemar(gained, lost) < statistics.SIGNIFICANT:
            yield (
                f"The total gains, but class {show_labels([grading.group.label(code)])} gets worse: of its cases the "
                f"gate makes {lost:,} wrong and {gained:,} right."
            )


def limits_of_selection(group: Group) -> Iterator[str]:
    if group.selection:
        yield f"Only rows with {' and '.join(map(str, group.selection))} were graded, so this holds for no others."
    if precondition := precondition_for(group.selection):
        yield f"To enforce a gate from them, the decision's precondition must include: {precondition}"


def misfit_of(group: Group, gate: Gate) -> str | None:
    is_elsewhere = gate.measured and dict(gate.after or ()) != group.after
    return gate.misfit(group.id) or ("it was measured behind other gates than they are" if is_elsewhere else None)


def about_the_gate(group: Group, gate: Gate, *, acts_alone: bool = False) -> Iterator[str]:
    """Why these rows may not speak for the configured gate."""
    if misfit := misfit_of(group, gate):
        yield f"The configured gate does not apply to these rows: {misfit}."
    elif gate.agree_with:
        yield f"The configured gate was measured on agreement with {gate.agree_with.oracle}. `sidecar watch` judges it."
    elif gate.terms.acts_alone != acts_alone:
        yield f"The configured gate was measured with {gate.limit_flag}. To see how it fares, give that."
    elif (rules := gate.terms.outcome_rules) != group.outcome_rules:
        flags = shlex.join(rules.flags) or "neither --conflicts nor --where grader="
        yield f"The watcher chooses the configured gate's outcomes otherwise. To count as it does, give {flags}."


def actions_not_certified(question: QuestionSettings, decision: DecisionSettings) -> Iterator[str]:
    actions = [id for id in decision.questions if id != question.id and question.id in decision.with_needs([id])]
    if actions:
        yield f"This gate does not certify what is worked out from its answer. Grade {' and '.join(actions)} for that."


def cautions(grading: Grading, ruling: Ruling) -> Iterator[str]:
    group, scores, labelled, rows = grading.group, grading.scores, grading.group.labelled, grading.group.labelled_rows
    if group.selection:
        yield " ".join(limits_of_selection(group))
    yield from (*group.answers.notes, *group.notes)
    if (since := group.probation.since) and not group.has_withdrawn_rows:
        yield f"A gate was withdrawn at {minute(since)}, so only later consults count."
    if ahead := int(group.is_dated_ahead.sum()):
        yield f"{ahead:,} rows are dated in the future, so they cannot show that recent harm has ended."
    if withdrawals := group.probation.withdrawals:
        yield f"The bar is {2**withdrawals} times the usual one, since it doubles with each withdrawal."
    if group.assumed_models:
        yield f"{group.assumed_models:,} replies named no model, and were credited to the pin."
    if group.id.model and _ALIAS.search(group.id.model):
        yield f"{group.id.model!r} looks like an alias, not a version: the model behind it can change after this."
    if unplaced := group.answers.unplaced:
        yield (
            f"The truth {show_labels(list(unplaced))} is rarely or never among the answers; see --map-label and "
            "--outside-label."
        )
    if grading.rule.acts_alone:
        yield from acting_alone.cautions(grading)
    if group.is_reviewed:
        yield from _under_review(grading, ruling)
    if not (rows and group.has_own_answers):
        return
    harmful, acts_alone = grading.effects == Effect.HARMFUL, grading.rule.acts_alone
    overrides, wrong = ("cases", "wrong") if acts_alone else ("overrides", "harmful")
    if (certain := labelled & (scores >= 1)).sum() >= _NOTABLE_SHARE * rows and not group.is_reviewed:
        yield (
            f"{certain.sum() / rows:.0%} of rows score exactly 1.00, {(certain & harmful).sum():,} of them {wrong}. "
            "No threshold tells these apart, and > 1.00 fires on nothing."
        )
    if repeats := int((labelled & ~group.is_new).sum()):
        yield f"{repeats:,} rows repeat an earlier key or input. They are in the counts, but are not evidence twice."
    if group.unidentified:
        yield (
            f"{group.unidentified:,} rows have neither a key nor an input, so repeats among them pass for new evidence."
        )
    if (undated := int(np.count_nonzero(group.times == NONE))) == len(group):
        yield "No row has a time of its own (ts), so the guard against a recent turn for the worse did not run."
    elif undated:
        yield f"{undated:,} rows lack a time of their own (ts), so the guard against a recent turn did not see them."
    if (unscored := int(np.isnan(scores[labelled]).sum())) and unscored < rows:
        yield f"{unscored:,} rows have no {grading.rule.scalar}, or a single option, so they never fire."
    if undetermined := grading.counts["undetermined"]:
        at_worst = int(harmful.sum()) - grading.counts["harmful"]
        worst = f"at their worst: {at_worst:,} as harmful and {undetermined - at_worst:,} as both wrong"
        yield (
            f"{undetermined:,} {overrides} have an outcome but no truth, as when a grader cannot tell. They are taken "
            f"{'as wrong' if acts_alone else worst}."
        )
    if group.is_reviewed:
        return
    if ruling.assumes_missing_at_random:
        yield f"It ships only if the {overrides} that have no outcome are like those that have one."
    if shares := uneven_shares(grading):
        yield f"Outcomes may be selective: {show_shares(*shares)}."
    elif rows < len(group) / 2 and not grading.rule.missing_at_random:
        yield f"Outcomes may be selective: {rows / len(group):.0%} of rows have one. Were they picked at random?"


def _under_review(grading: Grading, ruling: Ruling) -> Iterator[str]:
    acts_alone = grading.rule.acts_alone
    if not acts_alone:
        yield "A review labels only overrides, so these rows give no accuracy."
    plan, pool = grading.group.plan, grading.group.pool
    if plan is None or pool is None:
        return
    if ruling.shipped:
        yield (acting_alone if acts_alone else headlines).what_more_could_add(grading, ruling)
    if absent := len(plan.pool) - len(pool):
        yield f"{absent:,} of the {len(plan.pool):,} consults in the review's pool are not among these rows."
    if behind := sum(map(planned.labels_behind_a_gap, by_answer.split(grading))):
        yield f"{behind:,} labels do not count yet, since cases before them have none. A blank or `?` is no label."
    later = overrides_not_sampled(grading, ruling) or len(next_block(grading.group, grading.overrides, pool, plan.seed))
    if later:
        newer, figure = ("cases", "error") if acts_alone else ("overrides", "gain")
        yield (
            f"{later:,} newer {newer} had no chance of being counted, so the verdict and the {figure} do not speak for "
            "them. To judge all of today's traffic, run `sidecar review --new-plan`."
        )
