"""A later oracle's gate is measured on the cases that reach it."""

import csv

import pytest

from tests.support.cascade import DEAR, bad_on_hard, is_hard, says, truth
from tests.support.gate_files import write_gate
from tests.support.harness import GATE, QUESTION
from tests.support.logs import write_rows
from tests.support.oracle import replies
from tests.support.successor import paste

slow = pytest.mark.slow
LOOSE = {**GATE, "threshold": 0.7}


async def test_only_the_cases_that_are_passed_on_count(cascade):
    await cascade.traffic(range(16))
    ran = await cascade.grade()
    assert (ran.group["rows"], ran.group["after"]) == (4, cascade.question.gates_before("dear"))
    assert says(ran, "only the cases that jev passes on, so 4 of its 16 rows count")


async def test_only_its_failures_on_the_cases_that_reach_it_lower_its_share(cascade):
    cascade.dear = lambda number: ("no such option" if number < 4 else truth(number), 0.9)
    await cascade.traffic(range(16))
    ran = await cascade.run("grade", "--oracle", "dear", "--max-error", 0.2, "--json")
    assert [row["coverage"] for row in ran.group["thresholds"]] == [3 / 4]


@slow
async def test_oracle_that_is_bad_on_the_cases_that_reach_it_does_not_ship(cascade):
    cascade.dear = bad_on_hard
    await cascade.traffic(range(400))
    ran = await cascade.grade("--max-harm", 0.2, "--write-gate", "dear.json")
    assert (ran.code, ran.group["rows"], (cascade.directory / "dear.json").exists()) == (1, 100, False)
    cascade.configure(escalate="failure")
    assert (await cascade.grade("--max-harm", 0.2)).group["verdict"] == "ship"


@slow
async def test_gate_fits_in_a_real_sidecar_until_the_earlier_gate_changes(cascade):
    await cascade.traffic(range(240))
    await cascade.earn_gate()
    async with cascade.serving() as sidecar:
        reply = (await sidecar.decide("ticket 4")).json
    assert (reply["reason"], reply["suggestion"]["oracle"]) == ("applied", "dear")
    assert (await cascade.grade()).group["configured_gate"]

    cascade.configure(mode="enforce", gates={"jev": LOOSE, "dear": "dear.json"})
    async with cascade.serving() as sidecar:
        assert (await sidecar.decide("ticket 4")).reason == "unmeasured"
    assert says(await cascade.grade(), "it was measured behind other gates")


@slow
async def test_later_oracle_may_act_alone(cascade):
    await cascade.traffic(range(400), labelled=lambda number: False)
    assert all(map(is_hard, await label(cascade, "--oracle", "dear", "--max-error", 0.2, "--rows", 100)))
    ran = await cascade.run("grade", "--oracle", "dear", "--write-gate", "dear.json")
    assert (ran.code, cascade.read("dear.json")["max_error"]) == (0, 0.2)
    assert says(ran, "Acts alone on 100% of the cases that reach it")
    cascade.configure(mode="enforce", gates={"jev": GATE, "dear": "dear.json"}, review_share=0.1)
    async with cascade.serving() as sidecar:
        assert (await sidecar.decide("ticket 4")).reason == "applied"
    ran = await cascade.run("record", "--decision", "queue", "--oracle", "dear", "--out", "fixture")
    assert (ran.code, (await cascade.run("check", "fixture")).code) == (0, 0), ran


@slow
async def test_failure_passes_on_and_an_answer_that_the_gate_does_not_fit_is_left_out(cascade):
    await cascade.traffic(range(8))
    cascade.oracle.behave = replies(500, {})
    await cascade.traffic([9])
    assert (await cascade.grade()).group["rows"] == 3
    cascade.configure(jev={"pin": "jev-2"})
    ran = await cascade.grade()
    assert (ran.code, ran.json["groups"]) == (3, [])
    assert says(ran, "9 rows of dear were left out, since the log has no answer of jev to them that its gate fits")
    assert says(await cascade.run("review", "--decision", "queue", "--oracle", "dear", "--grader", "x"), "left out")


@slow
async def test_period_in_which_it_got_only_some_of_those_cases_is_left_out_until_backfilled(cascade):
    cascade.configure(mode="enforce", gates={"jev": LOOSE})
    await cascade.traffic(range(32))
    assert (await cascade.grade()).group["rows"] == 4
    cascade.configure(mode="enforce")
    await cascade.traffic(range(32, 48))
    ran = await cascade.grade()
    assert (ran.group["rows"], says(ran, "4 rows of dear were left out, since at that time")) == (4, True)

    # A gate that passes fewer on loses nothing.
    cascade.configure(mode="enforce", gates={"jev": LOOSE})
    assert (await cascade.grade()).group["rows"] == 6
    cascade.configure(mode="enforce")
    await cascade.run("backfill", "consults", "--decision", "queue", "--oracle", "dear", "--rate", 5000)
    assert (await cascade.grade()).group["thresholds"][0]["cases"] == 6


@slow
async def test_each_question_has_its_own_cases(cascade):
    both = {"oracles": ["jev", "dear"], "escalate": "unsure", "questions": {"a": QUESTION, "b": QUESTION}}
    cascade.configure(decisions={"two": {**both, "gates": {"jev": {"a": GATE, "b": LOOSE}}}})
    async with cascade.serving() as sidecar:
        for number in range(16):
            await sidecar.request("POST", "/v1/decide/two", {"input": f"ticket {number}"})
    assert {each["question"]: each["unlabelled"] for each in (await cascade.grade()).json["groups"]} == {"a": 4, "b": 2}


@slow
async def test_mirror_takes_the_place_of_the_oracle_that_it_mirrors(cascade):
    next = {"url": cascade.backup.url, "pin": "dear-2", "probe": False}
    cascade.configure(dear={"mirror": {"oracle": "next"}}, others={"next": next})
    await cascade.traffic(range(16))
    group = (await cascade.run("grade", "--oracle", "next", "--json")).group
    assert (group["rows"], list(group["after"])) == (4, ["jev"])
    ran = await cascade.run("record", "--decision", "queue", "--oracle", "next", "--out", "fixture")
    assert says(ran, "Recorded 4 graded") and says(ran, "fits once it comes right after jev")


async def test_first_oracle_with_no_gate_is_to_be_graded_first(cascade):
    cascade.configure(gates=None)
    await cascade.traffic(range(8))
    ran = await cascade.grade()
    assert (ran.group["rows"], ran.group["after"], says(ran, "Grade jev first")) == (8, {}, True)


@slow
async def test_file_is_told_that_its_gate_will_not_fit_and_the_cure_works(cascade):
    rows = [("other", truth(number), 0.9, truth(number)) for number in range(16)]
    ran = await cascade.run("grade", write_rows(cascade.directory / "dear.csv", rows, model=DEAR))
    assert says(ran, "a gate from them will not fit there") and says(ran, "backfill FILE --decision queue --oracle jev")
    first = await cascade.run("grade", write_rows(cascade.directory / "jev.csv", rows, model="jev-1.13.0"))
    assert not says(first, "will not fit")

    lines = [f"ticket {number},other,{truth(number)},team" for number in range(16)]
    (cascade.directory / "rows.csv").write_text("\n".join(["input,own_answer,truth,grader", *lines]))
    for oracle in ("jev", "dear"):
        await cascade.run("backfill", "rows.csv", "--decision", "queue", "--oracle", oracle, "--rate", 5000)
    assert (await cascade.grade()).group["rows"] == 4


async def label(cascade, *flags):
    sheet = cascade.directory / "sheet.csv"
    ran = await cascade.run("review", "--decision", "queue", "--grader", "team", "--export", sheet, *flags)
    assert ran.code == 0, ran
    with sheet.open(encoding="utf-8-sig") as file:
        numbers = [int(each["input"].split()[1]) for each in csv.DictReader(file)]
    sheet.unlink()
    async with cascade.serving() as sidecar:
        for each in numbers:
            await sidecar.outcome({"key": f"t{each}", "decision": "queue", "grader": "team", "truth": truth(each)})
    return numbers


@slow
async def test_review_asks_only_about_those_cases_and_its_plan_holds_only_behind_those_gates(cascade):
    cascade.configure(gates={"jev": LOOSE})
    await cascade.traffic(range(400), labelled=lambda number: False)
    numbers = await label(cascade, "--oracle", "dear", "--max-harm", 0.3)
    assert numbers and {number % 16 for number in numbers} == {4}
    first = (await cascade.grade()).group
    assert (first["verdict"], list(first["after"])) == ("ship", ["jev"])

    cascade.configure()
    ran = await cascade.grade()
    assert (ran.code, ran.group["plan"], says(ran, "planned behind other gates")) == (3, None, True)
    assert {number % 16 for number in await label(cascade, "--oracle", "dear", "--max-harm", 0.3)} == {12}
    second = (await cascade.grade()).group
    assert second["verdict"] == "ship" and second["plan"] != first["plan"]


@slow
async def test_labels_that_follow_the_earlier_oracles_overrides_are_no_sample(cascade):
    cascade.dear = bad_on_hard
    await cascade.traffic(range(400), labelled=lambda number: truth(number) == "billing" or number % 32 == 0)
    ran = await cascade.grade()
    assert (ran.code, says(ran, "that this one mirrors or follows")) == (3, True)


@slow
class TestMigrate:
    async def migrate(self, cascade, *flags):
        return await cascade.run("migrate", "queue", "--yes", "--rate", 5000, *flags)

    async def test_later_oracles_successor_is_asked_and_graded_only_on_what_reaches_it(self, cascade):
        priced = {"price": {"call": 0.001, "input_mtok": 10}}
        await cascade.traffic(range(240))
        await cascade.earn_gate(dear=priced)
        cascade.backup.seen.clear()
        ran = await self.migrate(cascade, "--oracle", "dear", "--to", "dear-2", "--json")
        assert {is_hard(int(each.json["state"].split()[1])) for each in cascade.backup.seen} == {True}
        assert (ran.code, ran.json["calls"], ran.json["cost"]) == (0, 60, pytest.approx(0.12))
        assert ran.json["cost_per_1000"] == {"old": pytest.approx(2), "new": pytest.approx(2)}
        assert says(ran, "it costs about 0.120") and says(ran, "The calls cost 0.120")
        paste(ran.json["lines"], cascade.directory / "sidecar.toml")
        assert (await cascade.run("doctor")).code == 0

        # Its backfill has only what the old gate passed on.
        cascade.configure(gates={"jev": {**GATE, "threshold": 0.99}})
        ran = await cascade.grade("--model", "dear-2")
        assert (ran.group["rows"], says(ran, "59 rows of dear were left out")) == (1, True)

    async def test_earlier_oracles_successor_changes_what_reaches_the_later(self, cascade):
        write_gate(cascade.directory / "jev.json")
        next = {"url": cascade.oracle.url, "pin": "jev-2", "probe": False, "price": {"call": 0.0005}}
        changes = {"jev": {"price": {"call": 0.001}}, "others": {"next": next}}
        cascade.configure(gates={"jev": "jev.json"}, **changes)
        await cascade.traffic(range(240))
        await cascade.earn_gate(gates={"jev": "jev.json", "dear": "dear.json"}, **changes)
        ran = await self.migrate(cascade, "--to", "next")
        assert says(ran, "changes which cases of decision queue reach dear, so its gate will not fit")
        assert says(ran, "cost 1.00 with the old model, and 0.500 with the new")
        assert (ran.code, "after" in cascade.read("queue.next.gate.json")) == (0, False)
