"""A mirror's rows are further legs of its consult."""

from pathlib import Path

import duckdb
import pytest

from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.compare import Move, change
from tests.support.harness import GATE, KEY, write_config
from tests.support.logs import Log
from tests.support.oracle import replies
from tests.support.shadow import Shadow
from tests.support.successor import FALLBACK, MIRROR, NEXT_KEY, with_successor
from tests.support.triage import decide_all, triage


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


@pytest.mark.parametrize("route", [{}, {"questions": ["queue"]}], ids=["decide", "drop-in"])
def test_one_log_compares_an_oracle_with_its_mirror_without_labels(route, log, cli):
    for said in ["a"] * 15 + ["b"] * 5 + [None] * 3:
        log.mirrored("a", "a", said, **route)
    ran, found = cli("compare", "consults"), cli("compare", "consults", "--json").json
    assert (ran.code, found["paired_by"], found["b"]["group"]["oracle"]) == (3, ["consult"], "next")
    assert found["change"]["moves"] == [{"old": "a", "new": "b", "cases": 5}]
    assert "would change in 5 of 20 cases: 25.0% (95% interval" in found["headline"]
    assert "B failed to answer 3 cases" in found["headline"]
    assert "no answer 3 times: timeout 3" in ran.out
    assert cli("compare", "consults", "--where-b", "oracle=jev", "--json").json["change"]["moves"][0]["new"] == "a"


def test_mirror_that_never_answers_is_reported(log, cli):
    log.mirrored("a", "a", None)
    ran = cli("compare", "consults", "--json")
    assert (ran.code, ran.json["mirror_failures"]) == (3, {"timeout": 1})


def test_two_models_of_one_oracle_are_compared_old_to_new_once_its_mirror_is_filtered_out(log, cli):
    log.mirrored("a", "a", None)
    log.mirrored("a", "a", "a", key="T-1", model="m-9")
    log.consult("a", "b", 0.9, key="T-1", model="m-3")
    found = cli("compare", "consults", "--where", "oracle=jev", "--where", "model!=m-1", "--json").json
    assert (found["change"]["moves"], found["mirror_failures"]) == ([{"old": "a", "new": "b", "cases": 1}], {})


def test_final_answer_changes_with_the_score_and_a_rise_in_harm_is_in_the_headline(log, cli, tmp_path):
    write_config(tmp_path)
    ids = [log.mirrored("a", "b", "b", GATE["threshold"] - 0.1, score) for score in (0.99, 0.99, 0.4)]
    found = cli("compare", "consults", "--json").json
    assert (found["change"]["changed"], found["final_change"]["changed"]) == (0, 2)
    for id in ids:
        log.outcome(consult_id=id, truth="a")
    assert "broken answers rise from 0 to 2" in cli("compare", "consults", "--json").json["headline"]


def test_mirror_earns_a_gate_that_compare_can_try(log, cli, tmp_path):
    write_config(tmp_path)
    for _ in range(40):
        log.mirrored("a", "a", "a", truth="a")
        log.mirrored("a", "a", "b", 0.9, 0.6, truth="b")
    assert cli("grade", "consults", "--oracle", "next", "--max-harm", "0.25", "--write-gate", "next.json").code == 0
    finals = [cli("compare", "consults", *more, "--json").json["final_change"] for more in ([], ["--gate-b=next.json"])]
    assert [each["changed"] for each in finals] == [0, 40]


def test_labels_on_the_first_oracles_overrides_earn_the_mirror_nothing(log, cli):
    """Half of the mirror's overrides and half of its agreements have a label, so those shares give no sign."""
    for _ in range(60):
        log.mirrored("a", "b", "b", truth="b")
        log.mirrored("a", "a", "b")
        log.mirrored("a", "b", "a", truth="a")
        log.mirrored("a", "a", "a")
    graded = cli("grade", "consults", "--oracle", "next", "--max-harm", "0.25", "--json").group
    assert (graded["verdict"], "sidecar migrate" in graded["headline"]) == ("censored", True)
    compared = cli("compare", "consults", "--json")
    assert (compared.code, compared.json["pairs"], compared.json["change"]["changed"]) == (3, 0, 120)


def test_review_of_the_first_oracle_points_to_migrate(cli, tmp_path):
    shadow = Shadow(tmp_path)
    shadow.traffic(40, harm=lambda score: False)
    shadow.log.mirrored("a", "a", "a")
    assert cli("review", "--decision", "queue", "--grader", "team", "--max-harm", "0.5", "--export", "o.csv").code == 0
    assert "sidecar migrate queue --to next" in cli("grade", "--oracle", "next", "--json").out


def test_log_shows_a_mirror_as_a_further_leg_of_its_consult(log, cli):
    id = log.mirrored("a", "b", "c", truth="b")
    log.mirrored("a", "a", "a")
    listed = [line.split()[2:4] for line in cli("log", "consults", "--id", id).out.splitlines()[1:]]
    assert listed == [[id, "consult"], [id, "mirror"], [listed[2][0], "outcome"]]
    for more, rows in (([], [(1, "jev"), (2, "next")]), (["--type", "mirror"], [(2, "next")])):
        cli("log", "consults", "--id", id, "--parquet", "flat.parquet", *more)
        found = duckdb.sql("SELECT id, truth, leg, oracle FROM 'flat.parquet'").fetchall()
        assert found == [(id, "b", *row) for row in rows]


async def test_mirror_of_several_questions_has_its_own_reasons(start, backup, cli):
    backup.behave = replies(500, {})
    sidecar = await start(**with_successor(backup.url, MIRROR), **triage())
    await decide_all(sidecar)
    await sidecar.service.pipeline.drain()
    listed = cli("log", sidecar.log_dir, "--reason", "upstream_error").out.splitlines()[1:]
    assert [line.split()[3::2][:2] for line in listed] == [["mirror", "upstream_error"]] * 4


async def test_keyed_outcome_for_the_called_oracle_grades_its_fallback(start, oracle, backup):
    oracle.behave = replies(500, {})
    sidecar = await start(**with_successor(backup.url, FALLBACK))
    await sidecar.proxy(headers={"Sidecar-Key": "T-1"})
    await sidecar.outcome({"key": "T-1", "oracle": "jev", "truth": "billing", "grader": "team"})
    assert groups(sidecar.log_dir)[0]["next"].labelled_rows == 1


async def test_mirrors_gate_and_fixture_fit_once_it_is_the_decisions_oracle(
    start, oracle, backup, cli_beside, tmp_path, monkeypatch
):
    for name, key in (("JEV_KEY", KEY), ("NEXT_KEY", NEXT_KEY)):
        monkeypatch.setenv(name, key)
    changes = with_successor(backup.url, MIRROR)
    sidecar = await start(**changes)
    for number in range(40):
        backup.p, truth = (0.95, "billing") if number % 10 else (0.55, "other")
        await sidecar.decide(f"Ticket {number}", "other" if number % 5 != 1 else "billing", key=f"T-{number}")
        await sidecar.service.pipeline.drain()
        await sidecar.outcome({"key": f"T-{number}", "decision": "queue", "truth": truth, "grader": "team"})
    assert (await cli_beside("grade", "--oracle=next", "--max-harm=0.5", "--write-gate=next.json")).code == 0
    assert (await cli_beside("record", "--decision=queue", "--oracle=next", "--out=early")).code == 0
    assert (await cli_beside("backfill", sidecar.log_dir, "--decision=queue", "--out=again")).code == 0
    assert len(oracle.seen) == 2 * 40

    promoted = {"oracles": ["next"], "gates": {"next": "next.json"}}
    assert (await (await start(**changes, queue=promoted)).decide(own_answer="other")).reason == "applied"
    assert (await cli_beside("record", "--decision=queue", "--oracle=next", "--out=fixture")).code == 0
    assert (await cli_beside("check", "fixture")).code == 0
    assert (tmp_path / "early/verdicts.jsonl").read_text().count("billing") >= 40


def test_stored_log_with_mirrors_and_a_fallback_opens(cli):
    stored = Path(__file__).parents[2] / "fixtures/mirrors"
    found = cli("compare", stored, "--gate", stored / "../example/queue.gate.json", "--json").json
    assert (found["change"]["cases"], found["final_change"]["changed"], found["pairs"]) == (5, 2, 2)
    assert found["mirror_failures"] == {"upstream_error": 1}
    cli("log", stored, "--parquet", "flat.parquet")
    query = "SELECT key, leg, mirror_id IS NULL, truth FROM 'flat.parquet' WHERE route = 'proxy' AND oracle = 'next'"
    assert duckdb.sql(query).fetchall() == [("T-6", 2, False, "billing"), ("T-7", 2, True, "billing")]
