"""Small skew between replicas' clocks is allowed for, and large skew is named and undoes nothing."""

import pytest

from sidecar.core.records import CLOCK_SKEW_S
from sidecar.workflows.watch.service import WatchGauges

ENOUGH_HARM = "H" * 14
AHEAD = pytest.mark.parametrize("ahead", [3600, 365 * 86400], ids=["an hour", "a year"])


def overrides_ahead(enforced, effects, seconds):
    enforced.now += seconds
    enforced.overrides(effects)
    enforced.now -= seconds


def gauge(done, name):
    (family,) = (each for each in WatchGauges(0, done).collect() if each.name == f"oracle_sidecar_watch_{name}")
    return family.samples[0].value


@pytest.mark.parametrize(("behind", "broken"), [(3, 1), (CLOCK_SKEW_S, 1), (CLOCK_SKEW_S + 1, 0)])
def test_keyed_correct_from_a_slow_clock_grades_the_first_consult_after_it(behind, broken, enforced):
    enforced.outcome(key="T-1", decision="queue", correct=False)
    enforced.report()
    enforced.now += behind - 1
    first = enforced.consult(key="T-1")
    enforced.consult(key="T-1")
    harmed, _ = enforced.watcher().harmed("queue")
    assert [row.consult_id for row in harmed] == [first] * broken


def test_keyed_correct_stays_with_a_consult_that_precedes_it(enforced):
    enforced.consult(key="T-1", reason="below_threshold")
    enforced.outcome(key="T-1", decision="queue", correct=False)
    enforced.consult(key="T-1")
    assert enforced.report().broken == 0


@pytest.mark.parametrize(("before", "gap", "is_named"), [(1, 3, True), (1, CLOCK_SKEW_S + 1, False), (0, 3, False)])
def test_grade_and_watch_name_a_keyed_correct_that_may_mean_the_next_consult(before, gap, is_named, enforced, cli):
    for _ in range(before):
        enforced.consult(key="T-1", said="a", reason="agreed")
    enforced.now += 100
    enforced.outcome(key="T-1", decision="queue", correct=False)
    enforced.now += gap - 1
    enforced.consult(key="T-1")
    enforced.overrides("B")
    note = "1 keyed `correct` outcomes came just before"
    assert (note in str(enforced.report())) is is_named
    assert (note in " ".join(cli("grade", "--json").json["read"]["notes"])) is is_named


@AHEAD
def test_reinstatement_is_not_undone_by_records_that_were_there_and_the_guard_goes_on(ahead, enforced, tmp_path):
    overrides_ahead(enforced, ENOUGH_HARM, ahead)
    assert enforced.report().state == "withdrawn"
    enforced.watcher(state=tmp_path / "laptop").reinstate("queue", "mended")
    assert enforced.report().state == "idle"
    enforced.now += 2 * ahead
    assert enforced.report(state=tmp_path / "afresh").applied == 0
    enforced.now -= 2 * ahead
    enforced.overrides(ENOUGH_HARM)
    assert enforced.report().state == "withdrawn"


def test_reinstating_needs_no_place_for_an_index(enforced, tmp_path, caplog):
    enforced.overrides(ENOUGH_HARM)
    enforced.report()
    assert enforced.watcher(state=tmp_path / "gate.json" / "below").reinstate("queue", "mended")
    assert "may still count" in caplog.text


@AHEAD
def test_record_from_the_future_is_named_for_a_day_and_does_not_pass_for_a_fresh_one(ahead, enforced):
    overrides_ahead(enforced, "B", ahead)
    read_at, done = enforced.now, enforced.watcher().run_pass()
    assert (gauge(done, "clock_skew_seconds"), done.errors) == (ahead, [])
    assert "log.jsonl has a record from the future" in str(done.clock_skew)
    enforced.now += 86400
    done = enforced.watcher().run_pass()
    assert (gauge(done, "newest_record_timestamp_seconds"), gauge(done, "clock_skew_seconds")) == (read_at, 0)


@pytest.mark.parametrize(("behind", "is_named"), [(3, False), (3600, True)])
def test_clock_that_is_far_behind_is_named_too(behind, is_named, enforced):
    id = enforced.consult()
    enforced.now -= behind
    enforced.outcome(consult_id=id, truth="b")
    enforced.now += behind
    assert bool(enforced.watcher().run_pass().clock_skew) is is_named


def test_once_names_skew_and_still_gives_its_verdict(enforced, cli):
    overrides_ahead(enforced, "B", 100 * 365 * 86400)
    ran = cli("watch", "--once")
    assert (ran.code, "clocks differ by at least" in ran.err) == (0, True)


@AHEAD
def test_only_overrides_that_really_follow_a_withdrawal_count_as_still_applied(ahead, enforced):
    overrides_ahead(enforced, ENOUGH_HARM, ahead)
    enforced.report()
    enforced.overrides("-")
    enforced.now += 300
    assert gauge(enforced.watcher().run_pass(), "applied_while_withdrawn") == 0
    enforced.overrides("-")
    overrides_ahead(enforced, "-", ahead)
    assert gauge(enforced.watcher().run_pass(), "applied_while_withdrawn") == 2
