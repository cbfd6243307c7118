"""The runbook's way from a retired pin to a new, measured one."""

import asyncio
import re
import shlex
import signal

from tests.support.harness import caller, eventually, read_log, write_config
from tests.support.oracle import PIN, replies, unknown_model
from tests.support.processes import SIDECAR
from tests.support.shared import ROOT
from tests.support.successor import paste

NEW_PIN = "jev-1.14.0"


def truth(number):
    return "billing" if number % 2 else "other"


def vendor(served):
    """The old model is wrong on one ticket in five, the new one on one in twenty."""

    async def behave(request):
        sent = await request.json()
        if sent["model"] not in served:
            return await unknown_model(sent["model"])(request)
        number = int(sent["state"].split()[1])
        wrong = number % (5 if sent["model"] == PIN else 20) == 0
        said, p = truth(number + wrong), 0.55 if wrong else 0.9
        answer = {"type": "choice", "choice": said, "probabilities": {said: p}}
        return await replies(200, {"model": sent["model"], "answers": {"queue": answer}})(request)

    return behave


async def test_from_a_retired_pin_to_a_measured_one(processes, oracle, stack, tmp_path):
    oracle.behave = vendor({PIN, NEW_PIN})
    write_config(tmp_path, oracle.url, queue={"gates": None})
    sidecar = await caller(stack, processes.serve().url)
    for number in range(80):
        await sidecar.decide(f"ticket {number}", key=f"T-{number}")
        await sidecar.outcome(
            {"key": f"T-{number}", "decision": "queue", "truth": truth(number), "grader": "support-team"}
        )
    assert (await processes.run_beside("grade", "--max-harm", "0.5", "--write-gate", "queue.gate.json")).code == 0
    write_config(tmp_path, oracle.url, queue={"gates": {"jev": "queue.gate.json"}})

    async def gives(reason):
        return (await sidecar.decide("ticket 1")).reason == reason

    await eventually(lambda: gives("applied"))
    oracle.behave = vendor({NEW_PIN})
    assert (await gives("pin_retired"), await sidecar.metric("pin_retired")) == (True, 1)

    section = (ROOT / "docs" / "runbook.md").read_text().partition("## Moving to a new pin")[2]
    migrate = [*shlex.split(re.search(r"^ *sidecar (.*)", section, re.M)[1]), "--yes"]
    calls_before, live_gate = len(oracle.seen), (tmp_path / "queue.gate.json").read_bytes()
    interrupted = processes.spawn(*SIDECAR, *migrate, "--rate", "20")
    await eventually(lambda: len(oracle.seen) >= calls_before + 10)
    interrupted.popen.send_signal(signal.SIGINT)
    assert (await asyncio.to_thread(interrupted.popen.wait), "Run it again" in interrupted.output) == (3, True)
    resumed = await processes.run_beside(*migrate, "--rate", "1000")
    backfilled = [each for each in read_log(tmp_path / "consults", "consult") if each["backfill_of"]]
    assert (resumed.code, len(oracle.seen) - calls_before) == (0, len(backfilled))
    assert len(backfilled) == len({each["backfill_of"] for each in backfilled}) > 80
    assert "would change in 12 of 80 cases" in resumed.out
    assert (tmp_path / "queue.gate.json").read_bytes() == live_gate

    compared = (await processes.run_beside("compare", "consults", "--decision", "queue", "--json")).json
    assert [compared[name] for name in ("pairs", "answers_changed", "only_a_right", "only_b_right")] == [80, 12, 0, 12]
    assert (compared["mcnemar_p"], compared["a"]["gate"]["fixed"], compared["b"]["gate"]["fixed"]) == (
        2 / 2**12,
        32,
        40,
    )
    forward, back = (re.findall(r"^  (.*)", part, re.M) for part in resumed.out.split("To switch")[1].split("way back"))
    paste(forward, tmp_path / "sidecar.toml")
    await eventually(lambda: gives("applied"))
    assert await sidecar.metric("pin_retired") == await sidecar.metric("gate_unfit") == 0
    oracle.behave = vendor({PIN})
    paste(back, tmp_path / "sidecar.toml")
    await eventually(lambda: gives("applied"))


async def test_backfill_from_a_file_stops_at_a_dead_pin_and_types_its_answers(processes, oracle, tmp_path):
    write_config(tmp_path, oracle.url, queue={"question": {"type": "yes_no", "instructions": "Spam?"}})
    (tmp_path / "rows.csv").write_text(
        "input,own_answer,truth\n" + "".join(f"text {n},FALSE,True\n" for n in range(40))
    )
    flags = ["backfill", "rows.csv", "--decision", "queue", "--rate", "1000", "--concurrency", "1"]
    assert "--grader" in (await processes.run_beside(*flags)).err
    oracle.behave = unknown_model()
    ran = await processes.run_beside(*flags, "--grader", "support-team")
    assert (ran.code, "pin_retired" in ran.out, len(oracle.seen)) == (3, True, 1)
    oracle.behave = None
    assert (await processes.run_beside(*flags, "--grader", "support-team")).code == 0
    assert {(r.get("own_answer"), r.get("truth")) for r in read_log(tmp_path / "consults")} == {
        (False, None),
        (None, True),
    }
