"""A ruling as one sentence that a person can act on and, for a gate that ships, the arithmetic behind it."""

import math
import shlex
from typing import Any

import numpy as np

from sidecar.core.effect import CANNOT_TELL, Effect
from sidecar.core.gate import Gate
from sidecar.core.labels import text_of
from sidecar.core.text import printable
from sidecar.core.withdrawal import minute
from sidecar.evaluation.evidence.cases import moment
from sidecar.evaluation.grading import max_harm, planned, statistics
from sidecar.evaluation.grading.compare import Change, Comparison
from sidecar.evaluation.grading.counting import Fired, Grading, Share, count_effects
from sidecar.evaluation.grading.free_interval import ends_to_show
from sidecar.evaluation.grading.rule import without_noise
from sidecar.evaluation.grading.ruling import Cause, Ruling, Verdict
from sidecar.evaluation.grading.selection_bias import uneven_by_answer, uneven_by_score, uneven_shares
from sidecar.evaluation.grading.verdict import strata_ruled_on

#: A looser bound on the harm share than this is weak evidence.
LOOSE_BOUND = 0.1
NOTHING_TO_ADD = "More labels would add nothing."
#: A harm share among fewer cases says little about the next ones.
_FEW_CASES = 30
_LACKS_ROWS = (Cause.TOO_FEW, Cause.TOO_FEW_LABELS, Cause.POOL_LABELLED)

_OPENINGS = {
    Verdict.CANNOT_GRADE: "Cannot grade",
    Verdict.CENSORED: "Censored",
    Verdict.DOES_NOT_HELP: "Do not ship",
    Verdict.ONE_SIDE_EMPTY: "Not yet",
    Verdict.NO_GAP: "No threshold is free of harm",
    Verdict.NOT_ENOUGH_ROWS: "Not enough rows",
}
_UNSEEN = "so harm could go unseen. Collect outcomes whatever the oracle said, as in shadow mode"
_CURE = "Run `sidecar review` or, if the rows that have an outcome are a random sample, give --missing-at-random"
_COMPLAINTS = f"as happens when outcomes come with complaints. {_CURE}"
_FIXED = {
    Cause.AGREEMENTS_MOSTLY_WRONG: f"most agreements that have an outcome are wrong, {_COMPLAINTS}",
    Cause.SELECTED_BY_ANOTHER_ORACLE: "which cases have an outcome depends on the overrides of the oracle that this "
    "one mirrors or follows, so its own mistakes could go unseen. Run `sidecar migrate` for a mirror, or "
    "`sidecar review` for a later oracle, or label a random sample",
    Cause.EXCERPT: "these rows alone would ship, but a fixture keeps neither times nor the consults that had no "
    "outcome, and either could stop that. Grade the log",
    Cause.NO_OUTCOME: "no row has an outcome yet",
    Cause.NO_MODEL: "the rows name no model; give --model",
    Cause.NO_GRADER: "the rows name no grader; say who judged the truth with --grader",
    Cause.SINGLE_CLASS: "the outcomes hold a single class, or none, so any constant answer looks perfect",
    Cause.NO_AGREEMENT: f"no row with an outcome is an agreement, {_UNSEEN}",
    Cause.ONLY_APPLIED: (
        f"only the overrides that fired have outcomes, and none of those that were held back, {_UNSEEN}"
    ),
    Cause.NEEDS_TRUTHS: "outcomes say that the own answer was wrong, but with three or more options that does not show "
    "whether the oracle was right. Report `truth` and not only `correct`",
}


def headline(grading: Grading, ruling: Ruling) -> str:
    if gate := ruling.shipped:
        fired, rows = shipped_counts(grading, ruling), grading.group.labelled_rows
        text = f"Ship at {cutoff(gate)}: fixes {fired.fixed}, breaks {fired.broken}"
        if gain := planned_gain(grading, ruling):
            points = f"{100 * gain.estimate:+.1f} points (at least {100 * gain.low:+.1f})"
            strata = shipped_strata(grading, ruling)
            saves = f", saving {_cost(100 * sum(planned.saving(*each) for each in strata))}" if ruling.strata else ""
            cases = "the cases of that time" if overrides_not_sampled(grading, ruling) else "all cases"
            return f"{text} of {fired.overrides} reviewed, which on {cases} is {points}{saves}."
        is_weak = ruling.cause is Cause.FREE_INTERVAL and (bound := harm_bound(grading, gate)) > LOOSE_BOUND
        caveat = f" (weak evidence: up to {bound:.0%} of overrides could do harm)" if is_weak else ""
        saves = f", saving {_cost(saving(grading, gate))}" if grading.rule.costs else ""
        return f"{text}, {_points(grading, gate)} on {rows} rows{saves}{caveat}."
    grading = ruling.about or grading
    stratum = f"for overrides to {grading.stratum}, " if grading.stratum and ruling.about else ""
    opening = "No threshold is on course to pass" if _off_course(grading, ruling) else _OPENINGS[ruling.verdict]
    return f"{opening}: {stratum}{_FIXED.get(ruling.cause) or _cause(grading, ruling)}."


def how_it_fares(grading: Grading, ruling: Ruling) -> str:
    """For one threshold of a configured gate."""
    [gate] = grading.tested.values()
    cases, limit = grading.on_cases(gate), f"its limit of {show_share(grading.harm_limit)}"
    name = f"The configured gate ({gate.scalar} {cutoff(gate)}"
    name += f" for overrides to {grading.stratum})" if grading.stratum else ")"
    pending = f", and {cases.unlabelled:,} more have no outcome" * bool(cases.unlabelled)
    share = "" if cases.harm_share is None else f" (harm share {cases.harm_share:.1%})"
    counts = f"it fixes {cases.fixed:,} cases and breaks {cases.broken:,}{share}{pending}."
    if ruling.shipped:
        assumed = " This assumes that those are missing at random." * ruling.assumes_missing_at_random
        return f"{name} is within {limit}: {counts}{assumed}"
    if ruling.cause is Cause.TOO_HARMFUL:
        return f"{name} is over {limit}: {counts}"
    state = "has gone over" if ruling.cause is Cause.TURNED_HARMFUL else "is not shown to be within"
    why = f" The reason: {_FIXED.get(ruling.cause) or _cause(grading, ruling)}." * (ruling.cause not in _LACKS_ROWS)
    return f"{name} {state} {limit}: {counts}{why}"


def _cost(saved: float) -> str:
    """An ordinary mistake is one that --cost does not name, and costs 1."""
    return f"the cost of {saved:.1f} ordinary mistakes in every 100 cases"


def shipped_strata(grading: Grading, ruling: Ruling) -> list[tuple[Grading, Gate]]:
    return [(stratum, each.shipped) for stratum, each in strata_ruled_on(grading, ruling) if each.shipped]


def shipped_counts(grading: Grading, ruling: Ruling) -> Fired:
    """Of all labelled rows or, under a plan, of those that count."""
    assert ruling.shipped
    if grading.group.pool is None:
        return grading.on_rows(ruling.shipped)
    strata = [stratum.on_cases(gate) for stratum, gate in shipped_strata(grading, ruling)]
    fixed, broken, counted, _ = map(sum, zip(*strata, strict=True))
    return Fired(fixed, broken, counted, len(grading.firing(ruling.shipped)) - counted)


def planned_gain(grading: Grading, ruling: Ruling) -> planned.Gain | None:
    if grading.group.pool is None or not ruling.shipped:
        return None
    strata = [planned.gain(stratum, gate) for stratum, gate in shipped_strata(grading, ruling)]
    return planned.Gain(*map(sum, zip(*strata, strict=True)))


def overrides_not_sampled(grading: Grading, ruling: Ruling) -> int:
    """Under a plan: those that came after all that the counts speak for."""
    strata = shipped_strata(grading, ruling)
    return sum(int((stratum.overrides >= stratum.rows_sampled(gate)).sum()) for stratum, gate in strata)


def saving(grading: Grading, gate: Gate) -> float:
    """In cost, for every 100 labelled rows."""
    return 100 * grading.saving(grading.firing(gate)) / grading.group.labelled_rows


def what_more_could_add(grading: Grading, ruling: Ruling) -> str:
    """Under a plan, for a gate that ships."""
    room = sum(planned.room_to_gain(stratum, each.shipped) for stratum, each in strata_ruled_on(grading, ruling))
    if round(100 * room, 1):
        more = f"also save about {_cost(100 * room)}" if ruling.strata else f"add about {100 * room:.1f} points"
        return f"More labels could earn a lower threshold. If that is as good, it would {more}."
    is_open = any(each.cause is Cause.TOO_FEW_LABELS for _, each in ruling.strata)
    return "More labels could earn a threshold for another answer." if is_open else NOTHING_TO_ADD


def reason(grading: Grading, ruling: Ruling) -> str:
    """It can be checked with a calculator."""
    assert ruling.shipped
    if ruling.strata:
        return " ".join(
            f"Overrides to {each.stratum} ship. {reason(each, its)}"
            if its.shipped
            else f"No override to {each.stratum} ships. {headline(each, its)}"
            for each, its in ruling.strata
        )
    gate, share = ruling.shipped, grading.rule.max_harm and grading.harm_limit
    rows, (fixed, broken, counted, unlabelled) = grading.on_rows(gate), grading.on_cases(gate)
    if share:
        evidence = show_evidence(statistics.evidence(broken, fixed, share))
        text = (
            f"Counting each case once, it fixes {fixed} and breaks {broken}: a harm share of "
            f"{broken}/{broken + fixed} = {broken / (broken + fixed):.1%}. The evidence that the true share is under "
            f"{show_share(share)} is {evidence} to 1, and {grading.bar} is enough."
        )
    else:
        interval = grading.interval
        assert interval
        low, high = ends_to_show(interval)
        text = (
            f"The highest {grading.rule.scalar} of {interval.harmful_rows} harmful rows is {low!r} and the "
            f"lowest of {interval.beneficial_rows} beneficial rows is {high!r}, a gap of "
            f"{high - low:.6g}. No harm in {fixed} distinct overrides bounds the harm share at "
            f"1 - 0.05^(1/{fixed}) = {harm_bound(grading, gate):.1%} (95%)."
        )
    if grading.group.pool is not None:
        fires, points = planned.share_that_fires(grading, gate), 100 * planned.gain(grading, gate).estimate
        text += f" It fires on {fires:.1%} of cases,"
        return f"{text} and {fires:.1%} x ({fixed} - {broken}) / {counted} = {points:+.1f} points."
    text += f" On all rows, ({rows.fixed} - {rows.broken}) / {grading.group.labelled_rows} = {_points(grading, gate)}."
    if ruling.assumes_missing_at_random:
        covered = f"{rows.overrides:,} of the {rows.overrides + rows.unlabelled:,} overrides that fire have an outcome"
        return f"{text} Only {covered}; this assumes that the others are missing at random."
    return text + f" It passes even if all {unlabelled:,} cases that fire with no outcome are harmful." * bool(
        unlabelled
    )


def harm_bound(grading: Grading, gate: Gate) -> float:
    fixed, broken, *_ = grading.on_cases(gate)
    if grading.rule.max_harm:
        return statistics.harm_bound(broken, fixed, grading.bar)
    return statistics.bound_after_no_harm(fixed)


def comparison_headline(found: Comparison) -> str:
    if not found.paired_by:
        return (
            "Cannot compare: no case has an answer on both sides. Cases pair by key, input or id, whichever both have; "
            "in files, name such a column with --map."
        )
    failures = "".join(
        f" {name} failed to answer {side.failed:,} cases that {other} answered, and those are not counted."
        for name, other, side in (("A", "B", found.a), ("B", "A", found.b))
        if side.failed
    )
    if not found.pairs:
        final = f" {change_sentence(found.final_change, 'The final answer')}" if found.final_change else ""
        why = (
            "A's or B's overrides chose which cases have one"
            if found.truths_set_aside
            else "no case has the same one on both sides"
        )
        return f"{change_sentence(found.change)}{final}{failures} It takes truths to say which is better, and {why}."
    before, after = ((side.gate or {}).get("broken", 0) for side in (found.a, found.b))
    gates = "With each under its own gate" if found.gate_b else "Under the current gate"
    rise = f" {gates}, broken answers rise from {before:,} to {after:,}." * (after > before)
    verdict = "No clear difference" if not found.is_clear else "B is worse" if found.b_is_worse else "B is better"
    return (
        f"{verdict}: {found.answers_changed:,} of {found.pairs:,} answers changed; B fixes {found.only_b_right:,} and "
        f"breaks {found.only_a_right:,} (exact McNemar p = {found.mcnemar_p:.3g}).{rise}{failures}"
    )


def change_sentence(change: Change, subject: str = "The oracle's answer") -> str:
    share = f"{change.changed / max(change.cases, 1):.1%} (95% interval {change.low:.1%} to {change.high:.1%})"
    return f"{subject} would change in {change.changed:,} of {change.cases:,} cases: {share}."


def cutoff(gate: Gate) -> str:
    """In a gate by answer, what fires comes first."""
    named = [(repr(answer), threshold) for answer, threshold in gate.by_answer or ()]
    firing = [f"{show_threshold(gate.operator, each)} for {name}" for name, each in named if each is not None]
    never = " or ".join(name for name, each in named if each is None)
    if (of_the_rest := gate.thresholds[None]) is None:
        return f"{' and '.join(firing)}, and for no other answer"
    rest = show_threshold(gate.operator, of_the_rest)
    if not firing:
        return f"{rest} for any answer but {never}" if never else rest
    return f"{', '.join(firing)} and {rest} for any other answer" + f" but {never}" * bool(never)


def show_threshold(operator: str, threshold: float) -> str:
    return f"{operator} {without_noise(threshold):.12g}"


def show_share(limit: float) -> str:
    return f"{100 * limit:.3g}%"


def show_evidence(ratio: float) -> str:
    return "over 1,000,000" if ratio > 1e6 else f"{math.floor(ratio):,}" if ratio >= 10 else f"{ratio:.1f}"


def show_labels(labels: list[Any]) -> str:
    more = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return ", ".join(repr(printable(text_of(label), 60)) for label in labels[:5]) + more


def show_shares(overrides: Share, agreements: Share) -> str:
    return f"{_labelled(overrides)} of overrides have an outcome, but {_labelled(agreements)} of agreements"


def _labelled(share: Share) -> str:
    return f"{share.rate:.0%} ({share.labelled:,} of {share.cases:,})"


def more_could_do(grading: Grading, ruling: Ruling) -> bool:
    """For a ruling that lacks rows: some threshold is on course, or too few cases are in to say that none is."""
    grading = ruling.about or grading
    cases = max(grading.on_cases(gate).overrides for gate in grading.tested.values())
    few = statistics.fewest_to_pass(grading.harm_limit, grading.bar) if grading.rule.acts_alone else _FEW_CASES
    return cases < few or not _off_course(grading, ruling)


def _off_course(grading: Grading, ruling: Ruling) -> str | None:
    """The lowest harm share seen, where a ruling lacks rows and yet no threshold is under the limit."""
    if ruling.cause not in _LACKS_ROWS or ruling.gate:
        return None
    at_worst = ruling.takes_unlabelled_as_harm
    seen = {gate: max_harm.harm_seen(grading, gate, at_worst) for gate in grading.tested.values()}
    if not (shares := {gate: each.harm_share for gate, each in seen.items() if each.harm_share is not None}):
        wrong = max(each.overrides for each in seen.values())
        text = f"both answers are wrong on all {wrong:,} overrides that have an outcome"
        return f"{text}, so more rows like these will not help" if wrong >= _FEW_CASES else None
    # Equal counts are those of the highest threshold that has them.
    best = min(reversed(shares), key=lambda gate: (shares[gate], -seen[gate].fixed))
    if shares[best] < grading.harm_limit:
        return None
    total = seen[best].broken + seen[best].fixed
    unsure = ", though so few cases may not be typical" * (total < _FEW_CASES)
    return (
        f"the best harm share is {shares[best]:.1%} ({seen[best].broken:,} of {total:,}, at {cutoff(best)}) against a "
        f"limit of {show_share(grading.harm_limit)}, so more rows like these will not help{unsure}"
    )


def _points(grading: Grading, gate: Gate) -> str:
    return f"{100 * grading.on_rows(gate).net / grading.group.labelled_rows:+.1f} points"


def _cause(grading: Grading, ruling: Ruling) -> str:
    group, rule, gate = grading.group, grading.rule, ruling.gate
    rows, (harmful, beneficial) = group.labelled_rows, grading.sides
    right = f"the oracle is right on {grading.oracle_right.sum() / max(rows, 1):.1%} of {rows:,} rows"
    tried = ", ".join(f"{threshold:g}" for threshold in grading.tested)
    match ruling.cause:
        case Cause.NO_OWN_ANSWER:
            return (
                f"{right}, but they hold no own answer to weigh it against. Name its column with --map "
                "own_answer=COLUMN, or give --own-answer VALUE or --own-abstains"
            )
        case Cause.WITHDRAWN:
            assert group.probation.since
            return (
                f"a gate was withdrawn at {minute(group.probation.since)}, and these rows are from before that. "
                "A new gate needs outcomes of later consults, and backfills do not count"
            )
        case Cause.ORACLE_IS_GRADER:
            return f"the grader {ruling.grader!r} is the oracle itself; outcomes must come from outside"
        case Cause.NO_SCORE:
            others = [name for name, scores in group.scores.items() if not np.isnan(scores[group.labelled]).all()]
            return f"no row has a {rule.scalar}" + (f"; try --scalar {others[0]}" if others else "")
        case Cause.ONE_SIDED_SCORE:
            return (
                f"{rule.scalar} is high for one answer and low for the other, so it is the probability of one class. "
                "Have the oracle's `read` take that alone, as the `score` of a yes_no question"
            )
        case Cause.UNPLACED_LABELS:
            first = printable(group.answers.unplaced[0], 60)
            as_cannot_tell = shlex.quote(f"{first}={CANNOT_TELL}")
            could_not_tell = f". If the grader meant that they could not tell, give --map-label {as_cannot_tell}"
            return (
                f"the verdict depends on what the truth {show_labels(list(group.answers.unplaced))} means, which is "
                f"rarely or never among the answers{could_not_tell * group.is_reviewed}. "
                "If it is another name for one, give --map-label "
                f"{shlex.quote(f'{first}=ANSWER')} "
                f"(nothing after = for no value); if it is a class of its own, --outside-label {shlex.quote(first)}"
            )
        case Cause.SELECTED:
            shares = uneven_shares(grading, gate)
            assert shares
            return f"{show_shares(*shares)}, {_COMPLAINTS}"
        case Cause.SELECTED_BY_SCORE:
            split = gate and uneven_by_score(grading, gate)
            assert split
            return (
                f"outcomes depend on the score. {_labelled(split.above)} of the overrides that fire from "
                f"{split.score:g} up have one, but {_labelled(split.below)} of those below. Run `sidecar review`, or "
                "label the same share at every score"
            )
        case Cause.SELECTED_BY_ANSWER:
            uneven = gate and uneven_by_answer(grading, gate)
            assert uneven
            return (
                f"outcomes depend on the oracle's answer. {_labelled(uneven.theirs)} of the overrides to "
                f"{show_labels(list(map(group.label, uneven.answers)))} that fire have one, but "
                f"{_labelled(uneven.others)} of the others. Run `sidecar review`, or label the same share of each"
            )
        case Cause.NOTHING_TO_COMPARE:
            assert gate
            return (
                f"{cutoff(gate)} would ship, but not if the {grading.on_traffic(gate).unlabelled:,} overrides that "
                "fire with no outcome are harmful, and there are too few agreements to check whether the outcomes "
                f"were chosen. {_CURE}"
            )
        case Cause.UNPLACED_OWN_ANSWER:
            assert ruling.may_name
            own, meant = (printable(text_of(group.label(code)), 60) for code in ruling.may_name)
            return (
                f"the own answer {own!r} is rarely or never true, and the application rarely or never says {meant!r}. "
                "If one is another name for the other, this would not ship: give --map-label "
                f"{shlex.quote(f'{own}={meant}')}. If it is none of the classes, give --outside-label "
                f"{shlex.quote(own)}"
            )
        case Cause.HARM_UNDETERMINED:
            return (
                f"outcomes say that the oracle was wrong on {_harmful_at_worst(grading):,} overrides, but with three "
                "or more options that does not show whether the own answer was right. If it was, the gate does too "
                "much harm. Report `truth` and not only `correct`"
            )
        case Cause.TURNED_HARMFUL | Cause.NEWEST_LOOK_HARMFUL:
            assert gate and ruling.since_row is not None
            firing = grading.firing(gate)
            since = grading.effects[firing[firing >= ruling.since_row]]
            fixed, broken, _, pending = count_effects(since)
            at = f"{moment(int(group.times[ruling.since_row])):%Y-%m-%dT%H:%M:%S}"
            text = (
                f"{cutoff(gate)} passes on all rows together, but since {at} UTC it breaks {broken:,} and "
                f"fixes {fixed:,}"
            )
            if ruling.cause is Cause.TURNED_HARMFUL:
                return f"{text}. Find what changed, and grade what came after it with --since"
            return f"{text}, with {pending:,} still to get an outcome. Grade again when they have one"
        case Cause.UNDER_COMMONEST_CLASS:
            return f"{right}, and always giving the commonest class gets {grading.majority / rows:.1%}"
        case Cause.TOO_HARMFUL:
            return (
                f"wherever it fires, over {show_share(grading.harm_limit)} of the answers that it fixes or breaks are "
                f"broken (thresholds tried: {tried})"
            )
        case Cause.ONE_SIDE_EMPTY:
            counted = f"{len(harmful):,} harmful and {len(beneficial):,} beneficial rows"
            return f"{counted} cannot place a threshold. Collect more, or try --max-harm"
        case Cause.NO_GAP:
            return f"a harmful row scores {harmful.max():g} and a beneficial one {beneficial.min():g}"
        case Cause.SAVES_NOTHING:
            assert gate
            return f"{cutoff(gate)} passes, but where both answers are wrong it adds more cost than it saves elsewhere"
        case Cause.TOO_FEW_LABELS:
            if gate is None:
                so_far = _off_course(grading, ruling) or "no threshold is in view yet"
                return f"{so_far}. `sidecar review` offers the cases that are left"
            return f"about {ruling.more_rows:,} more labels from `sidecar review` {_hope(grading, gate)}"
        case Cause.REPEATS_HARMED if gate is None:
            return "at every threshold it harms inputs that recur. Keep those from the oracle with a precondition"
        case Cause.POOL_LABELLED:
            if seen := _off_course(grading, ruling):
                return f"every override in the review's pool has a label, and {seen}"
            return "every override in the review's pool has a label. Run `sidecar review` again when the log has grown"
        case Cause.REPEATS_HARMED:
            assert gate
            traffic = grading.on_traffic(gate)
            return (
                f"{cutoff(gate)} passes with each case counted once, but it harms inputs that recur: on all rows it "
                f"breaks {traffic.broken:,} and fixes {traffic.fixed:,}. Keep those inputs from the "
                "oracle with a precondition"
            )
        case _:
            if gate:
                text = f"about {ruling.more_rows:,} more like these {_hope(grading, gate)}"
            else:
                text = _off_course(grading, ruling) or "no threshold has done more good than harm so far"
            if ruling.takes_unlabelled_as_harm:
                text += f". Overrides with no outcome count as harmful, since outcomes may have been chosen. {_CURE}"
            if unsure := _harmful_at_worst(grading):
                text += f". For want of a `truth`, {unsure:,} wrong overrides count as harmful; with it, fewer may do"
            return text


def _hope(grading: Grading, gate: Gate) -> str:
    return f"could show that {cutoff(gate)} keeps harm under {show_share(grading.harm_limit)}"


def _harmful_at_worst(grading: Grading) -> int:
    return int(np.count_nonzero(grading.group.answers.effect == Effect.HARMFUL_OR_BOTH_WRONG.value))
