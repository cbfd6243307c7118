"""The claims that a statistician would want to see checked."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from sidecar.core.answer import OracleAnswer
from sidecar.core.case import Case, are_new
from sidecar.core.effect import Effect
from sidecar.core.gate import Gate, settle
from sidecar.core.intervals import paired_difference
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.grading import max_harm, statistics
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import GRID, Rule
from sidecar.evaluation.grading.verdict import rule_on
from tests.support.groups import group_of

operators = st.sampled_from([">=", ">"])
scores = st.floats(0, 1) | st.sampled_from(GRID)


def live(rows, operator, threshold):
    """What the serving route would emit."""
    gate = Gate(scalar="top_probability", operator=operator, threshold=threshold, reason="", measured=True, models=())
    answers = [(own, OracleAnswer(said, p)) for own, said, _, p in rows]
    reasons = [settle(own, answer, mode="enforce", clears=gate.fires(answer)) for own, answer in answers]
    return [row[1] if reason == "applied" else row[0] for row, reason in zip(rows, reasons, strict=True)]


@given(st.lists(scores, min_size=2, unique=True), st.lists(scores), st.data(), operators)
def test_every_threshold_in_a_free_interval_emits_the_same_answers(distinct, agreed, data, operator):
    cut, ordered = data.draw(st.integers(1, len(distinct) - 1)), sorted(distinct)
    rows = (
        [(0, 1, 0, p) for p in ordered[:cut]] + [(0, 1, 1, p) for p in ordered[cut:]] + [(2, 2, 2, p) for p in agreed]
    )
    low, high, *_ = Grading(group_of(*zip(*rows, strict=True)), Rule(operator=operator)).interval
    first, last = (math.nextafter(low, 1), high) if operator == ">=" else (low, math.nextafter(high, 0))
    for threshold in (first, data.draw(st.floats(first, last)), last):
        assert live(rows, operator, threshold) == [truth for _, _, truth, _ in rows]
    for outside in (math.nextafter(first, -1), math.nextafter(last, 2)):
        assert live(rows, operator, outside) != [truth for _, _, truth, _ in rows]


@given(
    st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 2), st.integers(0, 2), scores), min_size=1), scores, operators
)
def test_live_gate_fires_on_exactly_the_rows_that_the_report_says(rows, threshold, operator):
    grading = Grading(group_of(*zip(*rows, strict=True)), Rule(operator=operator))
    emitted = live(rows, operator, threshold)
    changed = [answer != row[0] for answer, row in zip(emitted, rows, strict=True)]
    assert grading.firing(grading.gate_at(threshold)).tolist() == np.flatnonzero(changed).tolist()
    assert grading.on_rows(grading.gate_at(threshold)).fixed == sum(
        c and e == row[2] for c, e, row in zip(changed, emitted, rows, strict=True)
    )


@pytest.mark.parametrize("share", [0.5, 0.25, 0.1, 0.02])
@pytest.mark.parametrize("excess", [1, 1.2])
def test_exact_error_rate_over_every_sequence_of_a_thousand_rows(share, excess):
    """alive[h] is the probability of h harmful rows so far without ever having passed."""
    true_share, alive, passed = share * excess, np.array([1.0]), 0.0
    for rows in range(1, 1001):
        alive = np.append(alive * (1 - true_share), 0) + np.append(0, alive * true_share)
        passing = statistics.passes(harmful := np.arange(rows + 1), rows - harmful, share, 200)
        passed += alive[passing].sum()
        alive[passing] = 0
    assert 0 < passed < 1 / 200
    assert passed + alive.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("harmful", "beneficial", "share", "expected"),
    [
        (0, 1, 1 / 2, 3 / 2),
        (1, 3, 1 / 4, 94 / 135),
        (0, 25, 1 / 4, 204.3195),
        (0, 77, 1 / 11, 216.9093),
        (1, 5, 10 / 11, 4639.786),
    ],
)
def test_evidence_has_its_known_values(harmful, beneficial, share, expected):
    assert statistics.evidence(harmful, beneficial, share) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("harmful", "beneficial", "share"), [(0, 12, 0.5), (37, 103, 0.5), (3, 54, 0.1), (9, 2, 0.3)])
def test_evidence_matches_numerical_integration(harmful, beneficial, share):
    def ratio(p):
        return (p / share) ** harmful * ((1 - p) / (1 - share)) ** beneficial

    assert statistics.evidence(harmful, beneficial, share) == pytest.approx(integrate.quad(ratio, 0, share)[0] / share)
    assert statistics.evidence(harmful, beneficial, statistics.harm_bound(harmful, beneficial, 200)) == pytest.approx(
        200, rel=0.02
    )


def test_mcnemar_and_separation_match_scipy():
    assert [statistics.mcnemar(3, 12), statistics.mcnemar(5, 5)] == pytest.approx([stats.binomtest(3, 15).pvalue, 1])
    good, bad = np.array([0.9, 0.5, 0.5, 1]), np.array([0.5, 0.2, 0.95])
    assert statistics.separation(good, bad) == stats.mannwhitneyu(good, bad).statistic / 12


def test_interval_for_a_gain_covers_the_truth():
    draws = np.random.default_rng(7).multinomial(80, [0.12, 0.04, 0.84], 2000)
    assert (
        np.mean([low <= 0.08 <= high for low, high in (paired_difference(up, down, 80) for up, down, _ in draws)])
        >= 0.94
    )


@pytest.mark.parametrize(("harmful", "beneficial"), [(0, 1), (2, 20), (24, 76), (0, 24)])
def test_growth_needed_is_the_least_that_passes(harmful, beneficial):
    factor = statistics.growth_needed(harmful, beneficial, 0.25, 200)
    assert statistics.passes(harmful * factor, beneficial * factor, 0.25, 200)
    assert not statistics.passes(harmful * factor / 1.01, beneficial * factor / 1.01, 0.25, 200)


def guard_level(effects, share):
    return math.exp(max_harm.cusum_of(np.array(effects, dtype=np.int8), share).level)


def test_guard_has_its_known_values():
    effects = [{"B": Effect.BENEFICIAL, "H": Effect.HARMFUL}[letter] for letter in "BBHHBH"]
    assert [guard_level(effects[:n], 0.25) for n in range(1, 7)] == pytest.approx([2 / 3, 2 / 3, 2, 4, 8 / 3, 16 / 3])


@pytest.mark.parametrize("good_past", [0, 10_000])
@pytest.mark.parametrize(("share", "needed"), [(0.1, 11), (0.25, 14), (0.5, 23)])
def test_guard_alarms_after_the_same_harm_however_good_the_past(share, needed, good_past):
    def alarms(harmful):
        effects = np.array([Effect.BENEFICIAL] * good_past + [Effect.HARMFUL] * harmful, dtype=np.int8)
        return max_harm.cusum_of(effects, share).ends_in_alarm

    assert not alarms(needed - 1)
    assert alarms(needed)


@given(st.lists(st.sampled_from([Effect.HARMFUL, Effect.BENEFICIAL, Effect.BOTH_WRONG, NONE])), st.floats(0.001, 0.5))
def test_guard_ends_where_its_recursion_does(effects, share):
    level, ratios = 1.0, {Effect.HARMFUL: 3 / (1 + 2 * share), Effect.BOTH_WRONG: 1}
    steps = [ratios.get(effect, 1 / (1 + 2 * share)) for effect in effects]
    for step in steps:
        level = max(level, 1) * step
    assert guard_level(effects, share) == pytest.approx(level)
    assert math.prod(steps[max_harm.cusum_of(np.array(effects, dtype=np.int8), share).start :]) == pytest.approx(level)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.sampled_from([1, NONE])), min_size=1))
def test_new_rows_are_the_new_cases_with_labelled_rows_taken_first(rows):
    keys, inputs, truths = zip(*rows, strict=True)
    group = group_of([0] * len(rows), [1] * len(rows), truths, [0.9] * len(rows), keys=keys, inputs=inputs)
    order = sorted(range(len(rows)), key=lambda row: truths[row] == NONE)
    assert group.is_new[order].tolist() == list(are_new(Case(keys[row] or None, inputs[row] or None) for row in order))


AGREED = [(0, 0, 0, 0.9), (1, 1, 1, 0.9)]


def ruling_on(rows, **rule):
    return rule_on(Grading(group_of(*zip(*rows, strict=True)), Rule(**rule)))


@pytest.mark.parametrize("max_harm", [0.5, None])
@pytest.mark.parametrize(("missing_at_random", "verdict"), [(False, "censored"), (True, "ship")])
def test_complaints_are_noticed_though_agreements_draw_as_many(max_harm, missing_at_random, verdict):
    complaints = [(0, 0, 1, 0.9), (0, 0, 2, 0.9), (1, 0, 0, 0.9), (0, 1, 1, 0.9), (0, 2, 2, 0.9)] * 10
    silence = [(own, said, NONE, score) for own, said, _, score in complaints] * 2
    rows = [*complaints, *silence, (0, 1, 0, 0.1)]
    assert ruling_on(rows, max_harm=max_harm, missing_at_random=missing_at_random).verdict == verdict


@pytest.mark.parametrize(
    ("score", "harmful", "verdict"), [(0.5, 19, "not_enough_rows"), (0.5, 20, "does_not_help"), (1, 5, "does_not_help")]
)
def test_no_waits_for_thresholds_that_have_not_fired(score, harmful, verdict):
    assert ruling_on(AGREED + [(0, 1, 0, score)] * harmful, max_harm=0.25).verdict == verdict


def test_no_is_not_said_where_only_the_low_scores_have_outcomes():
    rows = AGREED * 30 + [(0, 1, 0, 0.5)] * 60 + [(0, 1, NONE, 0.99)] * 20
    assert ruling_on(rows, max_harm=0.25).verdict == "censored"


@pytest.mark.parametrize(
    ("operator", "harmful", "beneficial"),
    [
        (">=", np.float32(0.6), np.float32(0.7)),
        (">", np.float32(0.8), np.float32(0.9)),
        (">=", 0.9999985, np.float32(0.999999)),
    ],
)
def test_threshold_moves_past_float32_noise_and_no_further(operator, harmful, beneficial):
    rows = AGREED + [(0, 1, 0, harmful), (0, 1, 1, beneficial)] * 40
    gate = ruling_on(rows, max_harm=0.25, operator=operator).shipped
    assert gate.is_cleared_by(np.array([harmful, beneficial], dtype=float)).tolist() == [False, True]
