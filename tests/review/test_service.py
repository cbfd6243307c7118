"""Handing out cases and storing labels."""

import pytest

from sidecar.core.errors import BadInput
from sidecar.workflows.review.service import LEASE_S, ReviewService, StaleTask
from tests.support.harness import read_log


@pytest.fixture
def shadow(shadow):
    shadow.traffic(200, harm=lambda score: 0.3)
    return shadow


def held(review, session="one"):
    return review.view(session).task.consult_id


def test_label_is_an_ordinary_outcome_and_a_restart_goes_on_from_it(shadow):
    with ReviewService(shadow.request()) as review:
        labelled, shown = shadow.label(review, 3), held(review)
    outcomes = read_log(shadow.log.directory, "outcome")
    assert [(each["consult_id"], each["truth"]) for each in outcomes] == [(id, shadow.truths[id]) for id in labelled]
    with ReviewService(shadow.request()) as review:
        review.label("one", shown, "a")
        assert review.view("one").labels == 4
        assert held(review) not in (*labelled, shown)


def test_reload_shows_the_same_case_and_a_double_click_labels_once(shadow):
    with ReviewService(shadow.request()) as review:
        shown = held(review)
        assert held(review) == shown
        review.label("one", shown, "a")
        with pytest.raises(StaleTask):
            review.label("one", shown, "b")


def test_undone_label_no_longer_counts_even_if_nothing_replaces_it(shadow, cli):
    with ReviewService(shadow.request()) as review:
        last = shadow.label(review, 3)[-1]
        review.undo("one", last)
        assert (held(review), review.view("one").labels) == (last, 2)
    assert cli("grade", "--json").group["rows"] == 2


def test_graders_in_one_review_or_in_two_never_get_the_same_case(shadow):
    with ReviewService(shadow.request(max_harm=0.1)) as first, ReviewService(shadow.request("another", 0.1)) as second:
        sessions, seen = [(first, "one"), (first, "two"), (second, "one")], []
        for _ in range(10):
            seen += [held(review, session) for review, session in sessions]
            for (review, session), id in zip(sessions, seen[-3:], strict=True):
                review.label(session, id, shadow.truths[id])
        assert len(set(seen)) == first.view("one").labels == second.view("one").labels == 30


def test_case_of_a_grader_who_went_away_goes_to_another(shadow):
    now = [0]
    with ReviewService(shadow.request(), clock=lambda: now[0]) as review:
        abandoned = held(review)
        now[0] += LEASE_S + 1
        assert held(review, "two") == abandoned
        with pytest.raises(StaleTask):
            review.label("one", abandoned, "a")


def test_only_an_option_is_stored(shadow):
    with ReviewService(shadow.request()) as review, pytest.raises(BadInput, match="not one of the options"):
        review.label("one", held(review), "d")


def test_oracle_cannot_be_the_grader(shadow):
    with pytest.raises(BadInput, match="the oracle itself"), ReviewService(shadow.request("Jev")):
        pass


def test_hashed_inputs_are_refused_and_leave_no_plan(shadow):
    shadow.log.path.write_text(shadow.log.path.read_text().replace('"input_stored":true', '"input_stored":false'))
    with pytest.raises(BadInput, match="nothing to show a grader"), ReviewService(shadow.request()):
        pass
    assert not list(shadow.log.directory.rglob("plan.json"))


def test_case_on_a_page_stays_there_after_a_restart_unless_another_grader_has_it(shadow):
    with ReviewService(shadow.request()) as review:
        taken, shown = held(review), held(review, "two")
    with ReviewService(shadow.request()) as review:
        assert review.view("two", shown=shown).task.consult_id == shown
        assert review.view("one", shown=shown).task.consult_id == taken


def test_nobody_undoes_the_label_of_another_grader(shadow):
    with ReviewService(shadow.request()) as first, ReviewService(shadow.request("another")) as second:
        (labelled,) = shadow.label(first, 1)
        with pytest.raises(StaleTask):
            second.undo("one", labelled)
