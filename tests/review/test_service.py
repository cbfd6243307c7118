"""Handing out cases and storing labels."""

import shutil

import pytest

from sidecar.core.errors import BadInput
from sidecar.workflows.review.service import GRACE_S, LEASE_S, UNDO_DEPTH, ReviewService, StaleTask
from tests.support.harness import read_log
from tests.support.shadow import Shadow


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
        last = shadow.label(review, 3, is_final=False)[-1]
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
        (labelled,) = shadow.label(first, 1, is_final=False)
        with pytest.raises(StaleTask):
            second.undo("one", labelled)


def test_two_graders_who_labelled_while_it_was_down_both_have_their_labels_stored(shadow):
    now = [0]
    with ReviewService(shadow.request(), clock=lambda: now[0]) as review:
        first, second = held(review), held(review, "two")
    now[0] += 10 * LEASE_S
    with ReviewService(shadow.request(), clock=lambda: now[0]) as review:
        review.label("two", second, "a")
        assert held(review, "two") != first
        review.label("one", first, "b")
        review.undo("two", second)
    assert [each["truth"] for each in read_log(shadow.log.directory, "outcome")] == ["a", "b", "(undone)"]


def test_page_that_does_not_come_back_after_a_restart_gives_its_case_up(shadow):
    now = [0]
    with ReviewService(shadow.request(), clock=lambda: now[0]) as review:
        abandoned = held(review)
    with ReviewService(shadow.request(), clock=lambda: now[0]) as review:
        now[0] += GRACE_S + 1
        assert held(review, "two") == abandoned


def test_final_label_cannot_be_undone_or_replaced_by_any_page(shadow):
    now = [0]
    with ReviewService(shadow.request(), clock=lambda: now[0]) as review:

        def is_refused(session, id):
            with pytest.raises(StaleTask):
                review.undo(session, id)
            with pytest.raises(StaleTask):
                review.label(session, id, None)

        oldest, *_, newest = shadow.label(review, UNDO_DEPTH + 1, is_final=False)
        is_refused("one", oldest)
        is_refused("two", newest)
        assert review.final_progress() is None
        review.finish("one")
        is_refused("one", newest)
        (left,) = shadow.label(review, 1, is_final=False)
        now[0] += LEASE_S + 1
        assert review.final_progress().stage == "labelling"
        is_refused("one", left)


@pytest.mark.parametrize("final_labels", [10, 11])
def test_no_page_of_any_review_sees_what_a_label_was_while_it_can_be_undone(tmp_path, final_labels):
    """The eleventh label that agrees with the oracle ships a gate, and one that does not agree takes it away again."""
    (start := tmp_path / "start").mkdir()
    (shadow := Shadow(start)).traffic(120)
    with ReviewService(shadow.request()) as review:
        shadow.label(review, 10)
        id = held(review)
        if final_labels == 11:
            other = held(review, "early")
            review.label("early", other, shadow.truths[other])
            review.finish("early")

    def seen(truth):
        copy = Shadow(shutil.copytree(start, tmp_path / truth))
        with ReviewService(copy.request()) as review, ReviewService(copy.request("another")) as elsewhere:
            review.label("one", id, truth)
            views = [review.view("one"), review.view("tab"), elsewhere.view("tab"), review.final_progress()]
            return views, review.queue.progress.stage

    views, stages = zip(*map(seen, "abc"), strict=True)
    assert views[0] == views[1] == views[2]
    assert set(stages) == {"labelling", "ships"}


def test_torn_sessions_file_loses_no_label(shadow):
    with ReviewService(shadow.request()) as review:
        shadow.label(review, 2, is_final=False)
        (path := shadow.log.directory / "plans" / ".sessions").write_bytes(path.read_bytes()[:20])
        assert review.view("one").labels == 2
