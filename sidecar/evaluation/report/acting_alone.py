"""`--max-error`: a ruling in the words of that job, where a case is either acted on alone or left to a person."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sidecar.core.gate import Gate
from sidecar.evaluation.evidence.cases import NONE, moment
from sidecar.evaluation.grading import by_answer, max_harm, planned, statistics
from sidecar.evaluation.grading.counting import Fired, Grading, count_effects
from sidecar.evaluation.grading.rule import GRID_CASES, cases_for_grid
from sidecar.evaluation.grading.ruling import Cause, Ruling, Verdict
from sidecar.evaluation.grading.verdict import strata_ruled_on
from sidecar.evaluation.report import headlines
from sidecar.evaluation.report.headlines import NOTHING_TO_ADD, cutoff, show_evidence, show_share

HOW_TO_ENFORCE = (
    "Nobody will see the cases that it takes, so to enforce it, set enforce_share under 1 or a review_share. "
    "Call with no own answer, and send the case to a person when the answer is null."
)

_REVIEW = "Run `sidecar review`, which asks only about cases that have none"
_CURE = f"{_REVIEW}; or, if those that have one are a random sample, give --missing-at-random"
_CHOSEN_BY = {
    Cause.SELECTED_BY_SCORE: "the score",
    Cause.SELECTED_BY_ANSWER: "the oracle's answer",
    Cause.SELECTED_BY_ANOTHER_ORACLE: "the answers of the oracle that this one mirrors",
}
#: Thresholds by share are a tenth of the cases apart, so twice that leaves a clear hole.
_WIDEST_STEP = 0.2
_NOTABLE_FAILURES = 0.01


def coverage(grading: Grading, ruling: Ruling) -> float:
    return sum(stratum.coverage(gate) for stratum, gate in headlines.shipped_strata(grading, ruling))


def error(grading: Grading, ruling: Ruling) -> float:
    """With costs, each stratum weighs as its share of cases does, however many labels it has."""
    strata = [
        (stratum.coverage(gate), stratum.on_cases(gate)) for stratum, gate in headlines.shipped_strata(grading, ruling)
    ]
    whole = sum(share for share, _ in strata)
    return sum(share / whole * cases.broken / cases.overrides for share, cases in strata)


def headline(grading: Grading, ruling: Ruling) -> str:
    assert grading.rule.max_harm
    if gate := ruling.shipped:
        return (
            f"Ship at {cutoff(gate)}. Acts alone on {_of_cases(grading, coverage(grading, ruling))}, and is wrong "
            f"on {error(grading, ruling):.1%} of those (at most {show_share(grading.rule.max_harm)})."
        )
    grading, stratum = ruling.about or grading, f"for {ruling.about.stratum}, " if ruling.about else ""
    if ruling.verdict is Verdict.CANNOT_GRADE and ruling.cause not in (Cause.NEEDS_TRUTHS, Cause.EXCERPT):
        return headlines.headline(grading, replace(ruling, about=None))
    opening, why = _why_not(grading, ruling)
    return f"{opening}: {stratum}{why}."


def reason(grading: Grading, ruling: Ruling) -> str:
    """It can be checked with a calculator."""
    assert ruling.shipped
    if ruling.strata:
        return " ".join(
            f"For {each.stratum}: {reason(each, its)}"
            if its.shipped
            else f"It does not act on {each.stratum}. {headline(each, its)}"
            for each, its in ruling.strata
        )
    gate, limit, is_planned = ruling.shipped, grading.harm_limit, grading.group.pool is not None
    right, wrong, judged, unlabelled = grading.on_cases(gate)
    text = (
        f"It acts on {grading.coverage(gate):.1%} of the {grading.group.all_cases:,} cases{_which_cases(grading)}. "
        f"Of {judged:,} that {'were reviewed' if is_planned else 'have an outcome'}, it is wrong on {wrong:,}: "
        f"{wrong / judged:.1%}. The evidence that the true error is under {show_share(limit)} is "
        f"{show_evidence(statistics.evidence(wrong, right, limit))} to 1, and {grading.bar} is enough."
    )
    if ruling.assumes_missing_at_random:
        return f"{text} This assumes that the {unlabelled:,} with no outcome are missing at random."
    return text + f" It passes even if all {unlabelled:,} with no outcome are wrong." * bool(unlabelled)


def how_it_fares(grading: Grading, ruling: Ruling) -> str:
    """For one threshold of a configured gate."""
    [gate] = grading.tested.values()
    cases, stratum = grading.on_cases(gate), f" for {grading.stratum}" if grading.stratum else ""
    states = {Verdict.SHIP: "is within", Verdict.DOES_NOT_HELP: "is over"}
    pending = f", and {cases.unlabelled:,} more have no outcome" * bool(cases.unlabelled)
    return (
        f"The configured gate ({gate.scalar} {cutoff(gate)}{stratum}) "
        f"{states.get(ruling.verdict, 'is not shown to be within')} its limit of {show_share(grading.harm_limit)}"
        f"{' on the newest cases' * (ruling.cause is Cause.TURNED_HARMFUL)}: it is {_wrong_on(cases)}{pending}."
        + " This assumes that those are missing at random."
        * ruling.assumes_missing_at_random
    )


def what_more_could_add(grading: Grading, ruling: Ruling) -> str:
    """Under a plan, for a gate that ships."""
    if any(planned.still_open(stratum, gate) for stratum, gate in headlines.shipped_strata(grading, ruling)):
        return "More labels could let it act alone on more cases."
    is_open = any(each.cause is Cause.TOO_FEW_LABELS for _, each in strata_ruled_on(grading, ruling))
    return "More labels could let it act alone on another answer." if is_open else NOTHING_TO_ADD


def fewest_labels(grading: Grading) -> str:
    """Under a plan."""
    assert grading.rule.max_harm and grading.group.pool is not None
    fewest = min(statistics.fewest_to_pass(each.harm_limit, each.bar) for each in by_answer.split(grading))
    text = f"To show an error under {show_share(grading.rule.max_harm)} takes at least {fewest:,} labels, and more"
    short = f" The log has only {len(grading.group.pool):,} cases so far." * (len(grading.group.pool) < fewest)
    return f"{text} for each one that the oracle gets wrong.{short}"


def about_own_answers(grading: Grading, ruling: Ruling) -> Iterator[str]:
    answers = grading.group.answers
    if answers.had_own is None or answers.effect_on_own is None or not answers.had_own.any():
        return
    text = f"{answers.had_own.sum():,} rows have an own answer, and --max-error does not compare the oracle with it."
    if gate := ruling.shipped:
        effect = np.where(answers.had_own, answers.effect_on_own, np.int8(NONE))
        fixed, broken, *_ = grading.reading(replace(answers, effect=effect)).on_rows(gate)
        text += f" Of those with an outcome, this gate would fix {fixed:,} and break {broken:,}."
    yield f"{text} If the application goes on giving own answers, grade with --max-harm instead."


def cautions(grading: Grading) -> Iterator[str]:
    failed = grading.group.failed_cases
    if (share := failed / grading.group.all_cases) >= _NOTABLE_FAILURES:
        yield f"The oracle gave no answer on {failed:,} cases ({share:.0%}). They count as passed on."
    if grading.rule.thresholds or len(scores := grading.case_scores) < GRID_CASES // 10:
        return
    early = scores[: cases_for_grid(len(scores))]
    if any(abs((early >= each).mean() - (scores >= each).mean()) > _WIDEST_STEP for each in grading.tested):
        yield (
            f"The thresholds come from the first {len(early):,} cases, and later ones score otherwise. "
            "If the file is sorted, shuffle it. If the traffic has changed, grade what came after with --since."
        )


def _why_not(grading: Grading, ruling: Ruling) -> tuple[str, str]:
    gate, limit = ruling.gate, show_share(grading.harm_limit)
    match ruling.cause:
        case Cause.EXCERPT:
            return "Cannot grade", "a fixture has only some of the cases, so it gives no share or error. Grade the log"
        case Cause.NEEDS_TRUTHS:
            return "Cannot grade", "the outcomes do not say whether the oracle was right. Report `truth`, not `correct`"
        case Cause.TURNED_HARMFUL | Cause.NEWEST_LOOK_HARMFUL:
            assert gate and ruling.since_row is not None
            firing = grading.firing(gate)
            since = count_effects(grading.effects[firing[firing >= ruling.since_row]])
            at = f"{moment(int(grading.group.times[ruling.since_row])):%Y-%m-%dT%H:%M:%S}"
            text = f"{cutoff(gate)} passes on all cases together, but since {at} UTC it is {_wrong_on(since)}"
            if ruling.cause is Cause.TURNED_HARMFUL:
                return "Do not ship", f"{text}. Find what changed, and grade what came after it with --since"
            return "Censored", f"{text}, with {since.unlabelled:,} still to get an outcome. Grade again when they have"
        case Cause.SELECTED_BY_THE_GATE | Cause.ONLY_APPLIED:
            return "Censored", (
                "the gate in force decided which cases have an outcome. `sidecar watch` judges that gate. For a new "
                f"one, run `sidecar review --new-plan --max-error {grading.rule.max_harm:g}`, or grade the time in "
                "shadow with --until"
            )
        case cause if cause in _CHOSEN_BY:
            return "Censored", f"which cases have an outcome depends on {_CHOSEN_BY[cause]}. {_REVIEW}"
        case _ if ruling.verdict is Verdict.CENSORED:
            assert gate
            cases = grading.on_cases(gate)
            return "Censored", (
                f"at {cutoff(gate)} it is {_wrong_on(cases)}, but {grading.on_traffic(gate).unlabelled:,} more have no "
                f"outcome, and that could change the verdict. {_CURE}"
            )
        case Cause.REPEATS_HARMED:
            rows = f": on all rows, {cutoff(gate)} is {_wrong_on(grading.on_traffic(gate), 'rows')}" if gate else ""
            return "Not yet", f"it is wrong on inputs that recur{rows}. Keep those from the oracle with a precondition"
    at_worst = ruling.takes_unlabelled_as_harm
    note = f". Cases with no outcome count as wrong. {_CURE}" * at_worst
    if gate:
        more = "labels from `sidecar review`" if ruling.cause is Cause.TOO_FEW_LABELS else "like these"
        return "Not enough rows", (
            f"about {ruling.more_rows:,} more {more} could show that {cutoff(gate)}, which acts alone on "
            f"{_of_cases(grading, grading.coverage(gate))}, is wrong on under {limit}{note}"
        )
    if ruling.cause is Cause.TOO_FEW_LABELS:
        note = ". `sidecar review` offers the cases that are left"
    if ruling.cause is Cause.TOO_HARMFUL or not headlines.more_could_do(grading, ruling):
        # The error itself may yet be under the limit, unless the mirrored test has ruled that out.
        opening = "Not reachable" if ruling.cause is Cause.TOO_HARMFUL else "Not reachable on these rows"
        return opening, f"no threshold keeps the error under {limit}. {_what_is_reachable(grading, at_worst)}{note}"
    fewest = statistics.fewest_to_pass(grading.harm_limit, grading.bar)
    if ruling.cause is Cause.POOL_LABELLED:
        note = ". Every case in the review's pool has a label, so run it again when the log has grown"
    return "Not enough rows", (
        f"no threshold passes yet. Under {limit}, one must act on {fewest:,} cases that have an outcome, and on more "
        f"if any is wrong{note}"
    )


def _what_is_reachable(grading: Grading, at_worst: bool) -> str:
    """The bounds hold together and for every limit, so naming the lowest is no second try."""
    seen = {gate: max_harm.harm_seen(grading, gate, at_worst) for gate in grading.tested.values()}

    def bound(gate: Gate) -> float:
        cases = grading.on_cases(gate).at_worst if at_worst else grading.on_cases(gate)
        return max(statistics.harm_bound(cases.broken, cases.fixed, grading.bar), seen[gate].harm_share or 0)

    best = min((gate for gate in seen if seen[gate].overrides), key=bound, default=None)
    if best is None:
        return "None acts on a case that has an outcome"
    text = f"At best, {cutoff(best)} acts on {_of_cases(grading, grading.coverage(best))}, and is "
    text += _wrong_on(seen[best])
    lowest = (math.floor(1000 * bound(best)) + 1) / 1000
    return text + f", so the lowest limit that passes is --max-error {lowest:g}" * (
        lowest <= 0.5 and not grading.stratum
    )


def _wrong_on(fired: Fired, unit: str = "cases") -> str:
    share = "" if fired.harm_share is None else f" ({fired.harm_share:.1%})"
    return f"wrong on {fired.broken:,} of {fired.overrides:,} {unit}{share}"


def _which_cases(grading: Grading) -> str:
    limits = ["that reach it"] * bool(grading.group.after) + ["that --where keeps"] * bool(grading.group.selection)
    return f" {' and '.join(limits)}".rstrip()


def _of_cases(grading: Grading, share: float) -> str:
    """Rounding must not make it all, or none."""
    shown = f"{share:.0%}" if 0.01 <= share <= 0.99 or share == 1 else f"{min(share, 0.999):.1%}"
    return f"{shown} of {'the ' * bool(_which_cases(grading))}cases{_which_cases(grading)}"
