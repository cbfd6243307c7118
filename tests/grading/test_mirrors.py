"""A mirror's rows are further legs of its consult."""

import pytest

from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.compare import Move, change
from tests.support.logs import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "consults")


def groups(directory):
    with open_source([str(directory)], Query()) as source:
        return {group.id.oracle: group for group in source.groups}, source.summary.counts


def changed(log):
    with open_source([str(log.directory)], Query()) as source:
        return change(*source.groups)


def keep_only_mirrors(log):
    lines = log.path.read_text().splitlines(keepends=True)
    log.path.write_text("".join(line for line in lines if '"type":"consult"' not in line))


@pytest.mark.parametrize("has_consult", [True, False])
@pytest.mark.parametrize("outcome", [{"truth": "b"}, {"correct": True}])
@pytest.mark.parametrize("named", [{"consult_id": "c000001"}, {"key": "T-1", "decision": "queue"}])
def test_mirror_shares_its_consults_outcome_and_is_never_applied(named, outcome, has_consult, log):
    log.mirrored("a", "b", "c", reason="applied", key="T-1")
    log.outcome(**named, **outcome)
    if not has_consult:
        keep_only_mirrors(log)
    found, counts = groups(log.directory)
    mirror = found["next"]
    assert (mirror.label(mirror.answers.truth[0]), mirror.answers.effect[0]) == ("b", Effect.BOTH_WRONG)
    assert (mirror.applied.tolist(), counts["unmatched"], counts["duplicate"]) == ([False], 0, 0)


def test_copied_segment_counts_once(log):
    log.mirrored("a", "b", "c", truth="b")
    (log.directory / "copy.jsonl").write_bytes(log.path.read_bytes())
    found, counts = groups(log.directory)
    assert (len(found["jev"]), len(found["next"]), counts["duplicate"]) == (1, 1, 3)


@pytest.mark.parametrize(("oracle", "labelled"), [("jev", 1), ("another", 0)])
def test_keyed_drop_in_outcome_reaches_the_mirror_of_the_oracle_that_it_names(oracle, labelled, log):
    log.mirrored("a", "b", "c", key="T-1", questions=["queue"])
    log.outcome(key="T-1", oracle=oracle, truth="b")
    assert [group.labelled_rows for group in groups(log.directory)[0].values()] == [labelled] * 2


def test_interval_of_change_matches_its_vector(log):
    for number in range(10_000):
        log.mirrored("a", "a", "b" if number < 300 else "c" if number < 500 else "a")
    found = changed(log)
    assert (found.cases, found.changed, found.moves) == (10_000, 500, [Move("a", "b", 300), Move("a", "c", 200)])
    assert (found.low, found.high) == pytest.approx((0.041355, 0.057946), abs=2e-6)


def test_repeats_of_a_case_count_once(log):
    for number in range(30):
        log.mirrored("a", "a", "b", input=f"text {number % 3}", key=f"T-{number}")
    assert changed(log).cases == 3


def test_answers_to_one_consult_are_paired_though_its_key_came_before_with_another_input(log):
    log.mirrored("a", "a", None, key="T-1")
    log.mirrored("a", "b", "b", key="T-1")
    assert (changed(log).cases, changed(log).changed) == (1, 0)
