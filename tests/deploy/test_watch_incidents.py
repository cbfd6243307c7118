"""One incident of a gate or its watcher gives one alert, and hides none about sidecars. Times are in minutes."""

import pytest

from tests.deploy.incidents import Incident

START = 20
GATE = 'oracle="jev", decision="queue"'
WATCHER = 'job="oracle-sidecar-watch", instance="watcher"'


@pytest.fixture
def incident(tmp_path):
    return Incident(tmp_path, minutes=100)


def sidecars(incident, withdrawn=lambda _: 0, applied=lambda minute: minute, up=lambda _: 1):
    for replica in range(3):
        labels = f'job="oracle-sidecar", instance="{replica}"'
        incident.series(f"up{{{labels}}}", up)
        incident.series(f'oracle_sidecar_consults_total{{{labels}, {GATE}, reason="applied"}}', applied)
        incident.series(f"oracle_sidecar_gate_withdrawn{{{labels}, {GATE}}}", lambda m, lag=replica: withdrawn(m - lag))


def watcher(incident, runs=lambda _: True, passed=lambda m: m, read=lambda m: m, **of_gate):
    """`passed` and `read` give the minute of its last whole pass and of its newest record."""

    def export(name, value_at):
        incident.series(name, lambda minute: value_at(minute) if runs(minute) else None)

    export(f"up{{{WATCHER}}}", lambda _: 1)
    export(f"oracle_sidecar_watch_last_pass_timestamp_seconds{{{WATCHER}}}", lambda minute: 60 * passed(minute))
    export(f"oracle_sidecar_watch_newest_record_timestamp_seconds{{{WATCHER}}}", lambda minute: 60 * read(minute))
    for name, value_at in of_gate.items():
        export(f"oracle_sidecar_{name}{{{WATCHER}, {GATE}}}", value_at)


def between(first, last=1000):
    return lambda minute: first <= minute < last


def test_a_withdrawal_pages_once_for_the_fleet_and_its_watcher_and_resolves(incident):
    sidecars(incident, withdrawn=between(START + 1, 60))
    watcher(incident, gate_withdrawn=between(START, 60))
    incident.expect("OracleGateWithdrawn", by=START, over_by=68)


def test_a_withdrawal_that_is_stored_late_does_not_page_again(incident):
    sidecars(incident, withdrawn=between(START + 9))
    watcher(
        incident,
        gate_withdrawn=between(START),
        watch_unstored=between(START, START + 8),
        # What replicas applied meanwhile comes through the archive.
        watch_applied_while_withdrawn=lambda minute: min(max(minute - START - 20, 0), 7),
    )
    incident.expect("OracleGateWithdrawn", by=START)


def test_overrides_after_a_withdrawal_that_have_stopped_do_not_page_when_a_watcher_starts(incident):
    sidecars(incident, withdrawn=between(0))
    watcher(incident, between(START), gate_withdrawn=between(0), watch_applied_while_withdrawn=lambda _: 40)
    incident.expect("OracleGateWithdrawn", by=START)


def test_a_watcher_that_only_reports_pages_once_across_a_restart(incident):
    sidecars(incident)
    watcher(incident, lambda m: not 40 <= m < 43, gate_withdrawn=between(START), watch_unstored=between(START))
    incident.expect("OracleGateWithdrawn", by=START)


def test_someone_who_runs_no_watcher_gets_no_alert(incident):
    sidecars(incident)
    incident.expect()


@pytest.mark.parametrize(
    "fault",
    [{"runs": between(0, START)}, {"passed": lambda m: min(m, START), "read": lambda m: min(m, START)}],
    ids=["gone", "failing"],
)
def test_a_watcher_that_stops_is_one_ticket(incident, fault):
    sidecars(incident)
    watcher(incident, **fault)
    incident.expect("OracleWatcherStopped", by=START + 16)


def test_a_watcher_that_always_dies_in_its_first_pass_is_a_ticket(incident):
    sidecars(incident)
    watcher(incident, runs=lambda minute: minute % 6 == 0, read=lambda _: 0)
    incident.expect("OracleWatcherBehind", by=60)


def test_one_override_that_the_watcher_never_reads_is_a_ticket_that_stays(incident):
    sidecars(incident, applied=between(START))
    watcher(incident, read=lambda _: 0)
    incident.expect("OracleWatcherBehind", by=100)


@pytest.mark.parametrize(
    ("applied", "read"),
    [(lambda m: min(m, START), lambda m: min(m, START)), (lambda m: m, lambda m: m - m % 30)],
    ids=["traffic has stopped", "segments come every half hour"],
)
def test_a_watcher_that_has_read_all_that_it_could_alerts_nobody(incident, applied, read):
    sidecars(incident, applied=applied)
    watcher(incident, read=read)
    incident.expect()


def test_a_live_watcher_does_not_hide_that_every_sidecar_is_gone(incident):
    sidecars(incident, up=lambda minute: 1 if minute < START else None)
    watcher(incident)
    incident.expect("OracleSidecarDown", by=START + 2)


def test_an_override_of_one_question_that_the_watcher_never_reads_is_a_ticket(incident):
    sidecars(incident, applied=lambda _: 0)
    incident.series(f'oracle_sidecar_questions_total{{{GATE}, question="page", reason="applied"}}', between(START))
    watcher(incident, read=lambda _: 0)
    incident.expect("OracleWatcherBehind", by=100)


@pytest.mark.parametrize(
    ("failures", "alerts"),
    [((0, 0, 0), []), ((0, 0, 10), ["OracleQuestionFailing"]), ((1, 1, 2), ["OracleDegraded"])],
    ids=["questions with no gate", "one keeps failing", "all fail now and then"],
)
def test_questions_that_take_a_call_each_are_at_most_one_ticket(incident, failures, alerts):
    def counter(name, labels, a_minute, at_first=0):
        series = f"oracle_sidecar_{name}_total{{{GATE}, {labels}}}"
        incident.series(series, lambda m: at_first * min(m, START) + a_minute * max(m - START, 0))

    sidecars(incident, applied=lambda _: 0)
    counter("consults", 'reason="answered"', 10, 10)
    counter("consults", 'reason="timeout"', 0)
    counter("legs", 'reason="answered"', 30 - sum(failures), 30)
    counter("legs", 'reason="timeout"', sum(failures))
    for question, failed in zip("abc", failures, strict=True):
        counter("questions", f'question="{question}", reason="unmeasured"', 10 - failed, 10)
        counter("questions", f'question="{question}", reason="timeout"', failed)
    incident.expect(*alerts)
