"""Logs from replicas whose clocks are behind or ahead."""

import time
from datetime import UTC, datetime

import pytest

from sidecar.core.outcome import Outcome
from sidecar.core.records import CLOCK_SKEW_S, outcome_lines
from sidecar.core.withdrawal import Entry, GateName, Withdrawal
from sidecar.store.withdrawals import WithdrawalStore
from tests.support.logs import GAP, NEW_YEAR_2026, Log, consult_line

HOUR, YEAR = 3600, 365 * 86400
FIXED, BROKEN = ("a", "b", 0.9, "b"), ("a", "b", 0.9, "a")


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "consults")
    for own, said, score, truth in GAP:
        log.consult(own, said, score, truth=truth)
    return log


def write(log, name, ts, rows):
    """A replica's consults and their outcomes, ten a second from `ts` by its clock."""
    with (log.directory / f"{name}.jsonl").open("wb") as file:
        for number, (own, said, score, truth) in enumerate(rows):
            file.write(consult_line(id := f"{name}-{number}", ts + number / 10, own, said, score))
            outcome = Outcome(consult_id=id, grader="support-team", truth=f'"{truth}"'.encode())
            file.write(outcome_lines([outcome], ts + number / 10))


def graded(cli):
    return cli("grade", "--json", "--max-harm", "0.25")


@pytest.mark.parametrize("scope", [{"decision": "queue"}, {"oracle": "jev"}])
@pytest.mark.parametrize(
    ("consults", "more_harmful", "unmatched"),
    [
        ({3: "b", 5: "a"}, 1, 0),
        ({CLOCK_SKEW_S: "b"}, 1, 0),
        ({CLOCK_SKEW_S + 1: "b"}, 0, 1),
        ({-HOUR: "b", 1: "a"}, 1, 0),
    ],
)
def test_keyed_correct_that_no_consult_precedes_grades_the_first_soon_after(
    consults, more_harmful, unmatched, scope, log, cli
):
    at = NEW_YEAR_2026 + 2 * HOUR
    lines = [consult_line(f"at{after}", at + after, "a", said, 0.9, key="k") for after, said in consults.items()]
    lines += [consult_line("another", at - 1, "a", "b", 0.9, key="other")]
    lines += [outcome_lines([Outcome(key="k", grader="support-team", correct=True, **scope)], at)]
    (log.directory / "skewed.jsonl").write_bytes(b"".join(lines))
    ran = cli("grade", "--json")
    counts = ran.group["counts"]
    assert (counts["harmful"] - 2, counts["agreement"], ran.json["read"]["unmatched"]) == (more_harmful, 3, unmatched)


@pytest.mark.parametrize(("ahead", "is_named"), [(3, False), (HOUR, True), (YEAR, True)])
def test_records_from_the_future_are_named(ahead, is_named, log, cli):
    write(log, "fast", time.time() + ahead, [FIXED] * 2)
    notes = " ".join(graded(cli).json["read"]["notes"])
    assert ("4 records are dated in the future" in notes) == is_named


@pytest.mark.parametrize(("ahead", "verdict"), [(-HOUR, "ship"), (HOUR, "cannot_grade"), (YEAR, "cannot_grade")])
def test_consults_from_the_future_do_not_pass_for_traffic_from_after_a_withdrawal(ahead, verdict, log, cli):
    store, withdrawn_at = WithdrawalStore([str(log.directory)]), datetime.fromtimestamp(time.time() - 2 * HOUR, UTC)
    store.add(Entry(GateName("queue", "jev", "0" * 16), 1, "withdrawn"), Withdrawal(ts=withdrawn_at, harm=None))
    assert not store.replicate()
    write(log, "replica", time.time() + ahead, GAP[:3] + [FIXED] * 100)
    assert graded(cli).group["verdict"] == verdict


@pytest.mark.parametrize(
    ("harm_at", "good_at", "verdict"),
    [
        (-HOUR, -HOUR / 2, "ship"),
        (-HOUR, HOUR, "does_not_help"),
        (-HOUR, YEAR, "does_not_help"),
        (HOUR, -HOUR, "does_not_help"),
        (HOUR, YEAR, "does_not_help"),
    ],
)
def test_consults_from_the_future_can_show_recent_harm_but_not_hide_it(harm_at, good_at, verdict, log, cli):
    write(log, "harm", time.time() + harm_at, [BROKEN] * 20)
    write(log, "good", time.time() + good_at, [FIXED] * 300)
    assert graded(cli).group["verdict"] == verdict
