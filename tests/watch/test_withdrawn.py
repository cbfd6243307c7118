"""What a withdrawal does to sidecars, to grading and to the check."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from sidecar.config.loader import Loader
from sidecar.core.withdrawal import Entry, Withdrawal
from sidecar.store import segments
from sidecar.store.withdrawals import WithdrawalStore
from tests.support.harness import caller, eventually, load, start_sidecar
from tests.support.processes import SIDECAR
from tests.support.shared import ROOT

ENOUGH_HARM = "H" * 14


@pytest.fixture
def replica(enforced, stack, oracle):
    async def start(directory="consults"):
        changes = {**enforced.changes, "log": {"dir": directory}}
        return await start_sidecar(stack, enforced.directory, oracle.url, **changes)

    return start


async def ends_as(sidecar, reason):
    async def has_happened():
        return (await sidecar.decide(own_answer="a")).reason == reason

    await eventually(has_happened)


def withdraw(enforced):
    enforced.overrides(ENOUGH_HARM)
    assert enforced.report().state == "withdrawn"


async def test_running_sidecar_gives_own_answers_again_and_goes_on_logging(enforced, replica):
    await ends_as(sidecar := await replica(), "applied")
    withdraw(enforced)
    await ends_as(sidecar, "unmeasured")
    assert (await sidecar.decide(own_answer="a")).json["answer"] == "a"
    leg = sidecar.records()[-1]["legs"][0]
    assert "the gate was withdrawn at" in leg["gate"]["misfit"]
    assert leg["questions"][0]["oracle_answer"] == "b"


async def test_withdrawal_pages_under_its_own_name_with_its_counts(enforced, replica):
    withdraw(enforced)
    await ends_as(sidecar := await replica(), "unmeasured")
    assert await sidecar.metric("gate_withdrawn", oracle="jev", decision="queue") == 1
    assert await sidecar.metric("gate_harm_broken") == 14
    assert await sidecar.metric("gate_unfit") == 0


@pytest.mark.parametrize("content", [None, "", '{"v": 2}'], ids=["whole", "empty", "of a later release"])
async def test_new_sidecar_never_applies_a_withdrawn_gate(content, enforced, replica):
    withdraw(enforced)
    if content is not None:
        enforced.stored()[0].write_text(content)
    sidecar = await replica()
    assert (await sidecar.decide(own_answer="a")).reason == "unmeasured"
    assert await sidecar.metric("withdrawals_unreadable") == (content is not None)


async def test_deleting_a_withdrawal_does_not_bring_the_gate_back(enforced, replica):
    withdraw(enforced)
    sidecar = await replica()
    shutil.rmtree(enforced.log / "withdrawals")
    await eventually(enforced.stored)
    assert (await sidecar.decide(own_answer="a")).reason == "unmeasured"


async def test_no_gate_applies_until_withdrawals_have_been_read(enforced, replica):
    (folder := enforced.log / "withdrawals").symlink_to(folder)
    sidecar = await replica()
    assert (await sidecar.decide(own_answer="a")).reason == "unmeasured"
    assert await sidecar.metric("gate_unfit") == 1
    assert await sidecar.metric("withdrawals_unreadable") == 0, "nobody runs a watcher here"
    folder.unlink()
    await ends_as(sidecar, "applied")


async def test_reinstated_gate_applies_again(enforced, replica):
    withdraw(enforced)
    sidecar = await replica()
    enforced.watcher().reinstate("queue", "the outcomes were wrong")
    await ends_as(sidecar, "applied")


async def test_replicas_with_directories_of_their_own_all_withdraw(enforced, replica, processes):
    replicas = [await replica(f"fleet/{number}") for number in range(2)]
    for number in range(14):
        reply = await replicas[number % 2].decide(f"ticket {number}", "a")
        await replicas[1 - number % 2].outcome({"consult_id": reply.json["consult_id"], "truth": "a", "grader": "team"})
    assert (await processes.run_beside("watch", "fleet", "--once")).code == 1
    for sidecar in replicas:
        await ends_as(sidecar, "unmeasured")
    assert (await (await replica("fleet/new")).decide(own_answer="a")).reason == "unmeasured"


def test_another_name_for_the_pin_makes_no_new_gate(tmp_path):
    before, after = (load(tmp_path, jev=keys).gates_in_force for keys in ({}, {"resolves_to": ["jev-eu"]}))
    assert before == after


def test_segment_that_is_named_by_itself_does_not_get_round_a_withdrawal(enforced, cli):
    earn(enforced, 100)
    withdraw(enforced)
    segment = (enforced.log / "log.jsonl").rename(enforced.log / segments.new_name(enforced.now))
    enforced.configure(log={"dir": "elsewhere"})
    assert "a gate was withdrawn" in cli("grade", segment, "--max-harm", "0.25").out


async def test_two_watchers_that_keep_going_follow_the_log_and_the_configuration(enforced, processes, stack):
    watchers = [processes.spawn(*SIDECAR, "watch", "--listen", "127.0.0.1:0", "--every", "0.05") for _ in range(2)]
    scraped = [await caller(stack, each.wait_for(r"listening on (\S+)\n")[1]) for each in watchers]
    enforced.configure(threshold=0.8)
    enforced.overrides("B" + ENOUGH_HARM)
    for watcher, metrics in zip(watchers, scraped, strict=True):
        watcher.wait_for("WITHDRAWN")
        assert await metrics.metric("watch_fixed", decision="queue") == 1
        assert await metrics.metric("gate_withdrawn") == 1
        assert watcher.stop() == 0
    assert len(enforced.stored()) == 1


def earn(enforced, overrides):
    enforced.overrides("B" * overrides, reason="unmeasured")
    for truth in "bc" * 20:
        enforced.outcome(consult_id=enforced.consult(truth, truth, reason="agreed"), truth=truth)


def test_new_gate_is_earned_on_later_consults_alone_at_twice_the_bar(enforced, cli):
    earn(enforced, 300)
    withdraw(enforced)
    enforced.overrides("B" * 100, reason="shadow", backfill_of="row")
    refused = cli("grade", "--max-harm", "0.25", "--json")
    assert (refused.code, "a gate was withdrawn" in refused.group["headline"]) == (3, True)

    earn(enforced, 26)
    group = cli("grade", "--max-harm", "0.25", "--json").group
    assert (group["verdict"], group["rows"], group["bar"]) == ("not_enough_rows", 66, 400)
    earn(enforced, 2)
    assert cli("grade", "--max-harm", "0.25", "--write-gate", "new.json").code == 0
    assert json.loads((enforced.directory / "new.json").read_text())["counts"]["fires"] == 28
    assert cli("grade", "--max-harm", "0.25", "--with-withdrawn").code == 3


def test_export_of_the_log_does_not_get_round_a_withdrawal(enforced, cli):
    withdraw(enforced)
    earn(enforced, 300)
    enforced.stored()[0].write_text(json.dumps({"v": 1, "ts": "2026-06-01T00:00:00Z", "harm": None}))
    cli("log", "--parquet", "export.parquet")
    assert "a gate was withdrawn" in cli("grade", "export.parquet", "--max-harm", "0.25").out


def test_another_model_starts_with_a_clean_record(enforced, cli):
    enforced.overrides("BB", reason="shadow", model="jev-2")
    withdraw(enforced)
    assert cli("grade", "--max-harm", "0.25", "--json", "--model", "jev-2").group["bar"] == 200


def test_check_fails_on_a_gate_that_it_can_see_is_withdrawn(cli, tmp_path):
    shutil.copytree(ROOT / "fixtures" / "v1" / "fixture", tmp_path / "fixture")
    settings = Loader(tmp_path / "fixture" / "sidecar.toml", {}).load()
    store = WithdrawalStore([str(settings.log.directory)])
    entry = Entry(settings.gates_in_force[0], 1, "withdrawn")
    store.add(entry, Withdrawal(ts=datetime.now(UTC), harm=None))
    store.replicate()
    ran = cli("check", "fixture")
    assert (ran.code, ran.out.startswith("FAIL: not withdrawn")) == (1, True)
