"""Outcomes that may have been chosen earn no gate, and more rows are promised only where they could."""

import numpy as np
import pytest

from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.verdict import rule_on
from sidecar.workflows.review import sheet
from sidecar.workflows.review.service import ReviewService
from tests.support.groups import group_of
from tests.support.logs import write_rows
from tests.support.shadow import Shadow

QUARTER = ("--max-harm", "0.25")


def rows(own, score, *, fixed=0, broken=0, unlabelled=0):
    """Overrides to b and to c in turn. The own answer is a, or abstains."""
    kinds = ["fixed"] * fixed + ["broken"] * broken + ["unlabelled"] * unlabelled
    return [
        (own, said := "bc"[number % 2], score, {"fixed": said, "broken": "a", "unlabelled": ""}[kind])
        for number, kind in enumerate(kinds)
    ]


def agreements(labelled, unlabelled=0):
    return [(said := "abc"[n % 3], said, 0.9, said if n < labelled else "") for n in range(labelled + unlabelled)]


@pytest.fixture
def grade(cli, tmp_path):
    return lambda found, *flags: cli("grade", write_rows(tmp_path / "rows.csv", found), "--json", *flags)


@pytest.mark.parametrize(
    "found",
    [
        rows("", 0.9, fixed=120, broken=5, unlabelled=200),
        rows("", 0.9, fixed=120, broken=5, unlabelled=200) + agreements(25, 40),
        rows("a", 0.9, fixed=120, broken=5, unlabelled=200) + agreements(2, 3),
    ],
    ids=["always abstains", "mostly abstains", "hardly ever agrees"],
)
def test_with_too_few_agreements_to_compare_it_ships_only_on_the_users_word(found, grade, tmp_path):
    ran = grade(found, *QUARTER, "--write-gate", "gate.json")
    assert (ran.code, ran.group["verdict"], (tmp_path / "gate.json").exists()) == (3, "censored", False)
    assert all(words in ran.group["headline"] for words in ("the 200 overrides", "review", "--missing-at-random"))
    stated = grade(found, *QUARTER, "--missing-at-random").group
    assert stated["gate"]["assumes_missing_at_random"]
    assert "It ships only if the overrides that have no outcome are like those that have one." in stated["warnings"]


def test_with_no_agreements_the_free_interval_is_censored_too(grade):
    found = rows("", 0.9, fixed=40, unlabelled=40) + rows("", 0.2, broken=5)
    assert [grade(found, *flags).group["verdict"] for flags in ((), ("--missing-at-random",))] == ["censored", "ship"]


def test_with_no_agreements_it_ships_if_it_passes_with_every_unlabelled_override_harmful(grade):
    gate = grade(rows("", 0.9, fixed=300, broken=5, unlabelled=20), *QUARTER).group["gate"]
    assert (gate["unlabelled"], gate["assumes_missing_at_random"]) == (20, False)


def test_with_no_agreements_unlabelled_overrides_count_as_harmful_in_the_promise_of_more_rows(grade):
    found = rows("", 0.9, fixed=10, unlabelled=30)
    group = grade(found, *QUARTER).group
    assert (group["verdict"], group["more_rows"]) == ("not_enough_rows", None)
    assert all(words in group["headline"] for words in ("75.0% (30 of 40", "--missing-at-random"))
    assert grade(found, *QUARTER, "--missing-at-random").group["more_rows"]


def labelled_from_the_top(**high):
    """The agreements are labelled as often as the overrides, so the other signs see nothing."""
    low, share = rows("a", 0.4, fixed=20, broken=10, unlabelled=270), 30 + sum(high.values())
    return low + rows("a", 0.8, **high) + agreements(share, 270)


def test_where_outcomes_depend_on_the_score_only_the_scores_that_are_all_labelled_ship(grade):
    found = labelled_from_the_top(fixed=145, broken=5)
    gate = grade(found, *QUARTER).group["gate"]
    assert (gate["threshold"], gate["unlabelled"]) == (0.8, 0)
    assert grade(found, *QUARTER, "--missing-at-random").group["gate"]["threshold"] == 0.3


def test_where_outcomes_depend_on_the_score_and_no_other_threshold_passes_it_is_censored(grade):
    group = grade(labelled_from_the_top(fixed=145, broken=5), *QUARTER, "--thresholds", "0.3").group
    assert group["verdict"] == "censored"
    assert "100% (150 of 150) of the overrides that fire from 0.8 up have one, but 10% (30 of 300)" in group["headline"]


def test_overrides_to_an_answer_that_is_never_labelled_count_as_harmful(grade):
    labelled = [("a", "b", 0.9, "b")] * 200 + [("a", "b", 0.9, "a")] * 5
    found = labelled + [("a", "c", 0.9, "")] * 200 + agreements(100, 100)
    group = grade(found, *QUARTER).group
    assert group["verdict"] == "censored"
    assert "0% (0 of 200) of the overrides to 'c' that fire have one, but 100% (205 of 205)" in group["headline"]
    assert grade(found, *QUARTER, "--missing-at-random").group["verdict"] == "ship"
    few = grade(labelled + [("a", "c", 0.9, "")] * 10 + agreements(100), *QUARTER).group["gate"]
    assert (few["unlabelled"], few["assumes_missing_at_random"]) == (10, False)


@pytest.mark.parametrize(("by_answer", "verdict"), [(True, "censored"), (False, "ship")])
def test_among_77_answers_with_few_overrides_each_only_chosen_outcomes_are_refused(by_answer, verdict):
    for random in map(np.random.default_rng, range(10)):
        said = random.integers(77, size=900)
        own = np.where(np.arange(900) % 3, said, (said + 1) % 77)
        is_labelled = said % 2 if by_answer else np.arange(900) % 2
        group = group_of(own, said, np.where(is_labelled, said, -1), [0.9] * 900, options=tuple(range(77)), spell=str)
        assert rule_on(Grading(group, Rule(max_harm=0.25))).verdict == verdict


def test_same_share_at_every_score_ships(grade):
    found = [row for score in (0.4, 0.6, 0.8) for row in rows("a", score, fixed=45, broken=3, unlabelled=100)]
    assert grade(found + agreements(96, 200), *QUARTER).group["gate"]["threshold"] == 0.3


@pytest.mark.parametrize("times", [1, 2, 4])
def test_more_rows_are_not_promised_when_no_threshold_is_under_the_limit(times, grade):
    found = agreements(30) + rows("a", 0.5, fixed=14, broken=6) + rows("a", 0.9, fixed=22, broken=8)
    ran = grade(found * times, *QUARTER)
    assert (ran.code, ran.group["verdict"], ran.group["more_rows"]) == (3, "not_enough_rows", None)
    assert ran.group["headline"] == (
        f"Nothing ships. No threshold is on course to pass: the best harm share is 26.7% ({8 * times} of {30 * times}, "
        "at >= 0.9) against a limit of 25%, so more rows like these will not help."
    )


def test_more_rows_are_not_promised_when_repeats_would_stop_the_threshold(cli, tmp_path):
    distinct = write_rows(tmp_path / "distinct.csv", agreements(10) + rows("a", 0.9, fixed=10))
    repeated = write_rows(tmp_path / "repeated.csv", rows("a", 0.9, broken=1) * 30, input="the same text")
    repeated.write_text(repeated.read_text().replace("\n", "\nr").removesuffix("r"))
    assert cli("grade", distinct, *QUARTER, "--json").group["more_rows"]
    group = cli("grade", distinct, repeated, *QUARTER, "--json").group
    assert (group["more_rows"], "75.0% (30 of 40" in group["headline"]) == (None, True)


def test_review_that_ends_over_the_limit_is_not_told_to_wait_for_more(cli, tmp_path):
    shadow = Shadow(tmp_path)
    for number in range(30):
        shadow.consult("a", "b", 0.9, "a" if number < 9 else "b")
    with ReviewService(shadow.request(max_harm=0.25)) as review:
        assert len(shadow.label(review)) == 30
        assert review.queue.progress.stage == "does_not_help"
    group = cli("grade", "--json").group
    assert group["more_rows"] is None
    assert all(words in group["headline"] for words in ("30.0% (9 of 30", "more rows like these will not help"))


@pytest.mark.parametrize(
    ("truth", "verdict", "words"),
    [("a", "does_not_help", "Do not ship"), ("c", "not_enough_rows", "more rows like these will not help")],
    ids=["broken", "both wrong"],
)
def test_plan_in_which_no_override_fixes_anything_promises_nothing(truth, verdict, words, cli, tmp_path):
    shadow = Shadow(tmp_path)
    ids = [shadow.consult("a", "b", 0.9 if number else 0.995, truth) for number in range(300)]
    sheet.next_batch(shadow.request(max_harm=0.25), 1)
    for id in ids:
        shadow.log.outcome(consult_id=id, truth=truth)
    group = cli("grade", "--json").group
    assert (group["verdict"], words in group["headline"], "grown" in group["headline"]) == (verdict, True, False)
    assert "no gate to write" in cli("review", "--decision", "queue", "--grader", "ann", "--export", "a.csv").out
