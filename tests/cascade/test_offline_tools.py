"""`record`, `check`, replay, `compare`, `audit` and `backfill` in a cascade, with each kind of gate."""

import duckdb
import pytest

from sidecar.core.withdrawal import Entry
from tests.support.cascade import DEAR, says
from tests.support.gate_files import ACTS_ALONE, after, agrees_with, write_gate
from tests.support.harness import GATE

pytestmark = pytest.mark.slow


async def record(cascade, oracle):
    ran = await cascade.run("record", "--decision", "queue", "--oracle", oracle, "--out", oracle)
    assert ran.code == 0, ran
    return ran


async def not_passed(cascade, fixture):
    found = (await cascade.run("check", fixture, "--json")).json
    return {each["name"]: each["detail"] for each in found["results"] if each["status"] != "pass"}


@pytest.fixture
async def measured(cascade):
    write_gate(cascade.directory / "jev.json")
    write_gate(cascade.directory / "dear.json", oracle="dear", model=DEAR, **after(jev=cascade.directory / "jev.json"))
    await cascade.traffic(range(48))
    cascade.configure(mode="enforce", gates={"jev": "jev.json", "dear": "dear.json"})
    return cascade


async def test_sound_cascade_passes_and_says_what_it_leaves_out(measured):
    assert says(await record(measured, "jev"), "leave out what later oracles answer on the 12 rows")
    assert says(await record(measured, "dear"), "Recorded 12 graded")
    assert (await not_passed(measured, "jev"), await not_passed(measured, "dear")) == ({}, {})
    assert says(await measured.run("check", "jev"), "12 rows that jev passes on as unsure")


@pytest.mark.parametrize("changed", [{"threshold": 0.7}, {"model": "jev-0"}])
async def test_later_gate_fails_when_the_earlier_one_changes(changed, measured):
    await record(measured, "dear")
    write_gate(measured.directory / "jev.json", **changed)
    failed = await not_passed(measured, "dear")
    assert "has changed since" in failed["gate fits"] and "cases" in failed
    assert not [name for name in failed if name.startswith("fails open")]


async def test_later_gate_fails_when_the_earlier_one_is_withdrawn(measured):
    await record(measured, "dear")
    path = measured.directory / "consults/withdrawals" / Entry(measured.question.gate_name("jev"), 1, "withdrawn").path
    path.parent.mkdir(parents=True)
    path.touch()
    assert list(await not_passed(measured, "dear")) == ["earlier gates"]


async def test_gate_from_all_cases_is_not_recorded_behind_another(measured):
    write_gate(measured.directory / "dear.json", oracle="dear", model=DEAR)
    ran = await measured.run("record", "--decision", "queue", "--oracle", "dear", "--out", "dear")
    assert (ran.code, says(ran, "measured on cases that no gate has filtered")) == (2, True)


async def test_gate_that_acts_alone_passes(cascade):
    await cascade.traffic(range(48))
    gates = {"jev": write_gate(cascade.directory / "jev.json", **ACTS_ALONE)}
    cascade.configure(mode="enforce", gates=gates, escalate="failure", enforce_share=0.5)
    assert says(await record(cascade, "jev"), "Accuracy 0.875")
    assert await not_passed(cascade, "jev") == {}


async def test_cheap_then_dear_is_checked_and_replayed(cascade, pytester, monkeypatch):
    monkeypatch.chdir(cascade.directory)
    await cascade.traffic(range(48))
    gates = {"jev": write_gate(cascade.directory / "jev.json", **agrees_with("dear", DEAR))}
    cascade.configure(mode="enforce", gates=gates, jev={"mirror": {"oracle": "dear", "share": 0.5}})
    await record(cascade, "jev")
    assert not says(await record(cascade, "dear"), "own answer alone")
    assert (await not_passed(cascade, "jev"), await not_passed(cascade, "dear")) == ({}, {})
    assert says(await cascade.run("check", "dear"), "it answers whatever reaches it")

    root = cascade.directory
    monkeypatch.chdir(pytester.path)
    pytester.makepyfile(f"""
        import pytest
        pytestmark = pytest.mark.sidecar(config="{root}/sidecar.toml", replay=["{root}/jev", "{root}/dear"])

        def test_fails_open(sidecar_failing):
            result = sidecar_failing.client.decide("queue", input="ticket 4", own_answer="other")
            assert (result.answer, result.reason) == ("other", sidecar_failing.reason)

        @pytest.mark.parametrize(("number", "oracle"), [(2, "jev"), (4, "dear")])
        def test_replays(number, oracle, sidecar_replay):
            result = sidecar_replay.client.decide("queue", input=f"ticket {{number}}", own_answer="other")
            assert (result.answer, result.suggestion.oracle) == ("billing", oracle)
    """)
    pytester.runpytest_subprocess("-p", "no:asyncio").assert_outcomes(passed=7)


async def test_compare_says_that_it_tries_each_gate_alone_and_audit_runs(measured):
    ran = await measured.run("compare", "consults", "--json")
    assert (ran.code, "tried alone" in ran.json["notes"][0]) == (0, True)
    ran = await measured.run("audit", "--decision", "queue", "--oracle", "dear", "--rows", 4, "--rate", 5000, "--json")
    assert ran.json["audits"][0]["status"] == "pass"
    measured.configure(escalate="failure", gates={"jev": GATE})
    assert "notes" not in (await measured.run("compare", "consults", "--json")).json


async def test_cost_is_in_the_report_the_export_and_a_backfill(cascade):
    cascade.configure(escalate="failure", dear={"price": {"call": 0.001, "output_mtok": 100}})
    await cascade.traffic(range(48))
    group = (await cascade.grade()).group
    assert (group["cost_per_1000_answers"], group["cost_per_net_fix"]) == (2, pytest.approx(0.002 / 0.75, abs=1e-6))
    ran = await cascade.run("grade", "--oracle", "dear", "--max-harm", 0.3)
    assert says(ran, "1,000 answers cost 2.00") and says(ran, "and costs 0.00267")

    assert (await cascade.run("log", "--parquet", "log.parquet")).code == 0
    costs = duckdb.sql(f"SELECT oracle, sum(cost) FROM '{cascade.directory}/log.parquet' GROUP BY 1").fetchall()
    assert dict(costs) == {"jev": None, "dear": pytest.approx(0.096)}

    backfill = ("--decision", "queue", "--oracle", "dear", "--rate", 5000, "--out")
    ran = await cascade.run("backfill", "consults", *backfill, "again")
    assert says(ran, "it costs about 0.0960") and says(ran, "It cost 0.0960")
    (cascade.directory / "rows.csv").write_text("input,own_answer\nticket 1,other\n")
    assert says(await cascade.run("backfill", "rows.csv", *backfill, "new"), "Its cost is not known")
