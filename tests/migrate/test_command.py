"""What `sidecar migrate` calls, keeps and writes."""

import io
import json

import pytest

from sidecar.core.consult import Usage
from tests.migrate.conftest import GRADER, OPTIONS, truth
from tests.support.harness import KEY, caller, eventually, write_config
from tests.support.oracle import PIN, unknown_model
from tests.support.successor import MIRROR, NEXT_PIN, paste, with_successor
from tests.support.triage import decide_all, triage


def everything(number):
    return True


@pytest.mark.slow
async def test_it_says_the_cost_and_calls_nothing_until_it_is_told_to(scene, monkeypatch):

    scene.configure()
    scene.traffic(range(30), everything, usage=Usage(90, 10))
    dry = await scene.migrate("--max-harm", 0.5, "--dry-run", "--yes")
    assert (dry.code, "takes 30 calls" in dry.out, "about 3,000 tokens" in dry.out) == (0, True, True)
    unasked = await scene.migrate("--max-harm", 0.5)
    assert (unasked.code, "--yes" in unasked.out) == (3, True)
    for typed, calls in (("\n", 0), ("y\n", 30)):
        monkeypatch.setattr("sys.stdin", terminal := io.StringIO(typed))
        terminal.isatty = lambda: True
        await scene.migrate("--max-harm", 0.5)
        assert len(scene.oracle.seen) == calls


async def test_terms_that_cannot_be_kept_are_refused_before_any_call(scene):
    scene.configure(
        {"oracles": {"chat": {"url": scene.oracle.url, "protocol": "openai-chat", "pin": "c-1"}}},
        gates={"jev": {"threshold": 0.9, "scalar": "confidence", "reason": "a test"}},
    )
    scene.traffic(range(5))
    for flags, to, words in (
        ((), "jev-1.14.0", "a hand-written gate"),
        (("--max-harm", 0.3), "chat", "needs confidence"),
        (("--max-harm", 0.3), "jev-1.13.0", "already"),
        (("--max-harm", 0.3), "jev", "the oracle to move from"),
    ):
        ran = await scene.migrate("--yes", *flags, to=to)
        assert (ran.code, words in ran.err, scene.oracle.seen) == (2, True, []), ran


@pytest.mark.slow
async def test_the_new_gate_has_every_term_of_the_old_and_replaces_no_file(scene):
    scene.traffic(range(240), everything, tags=lambda number: {"plan": 7 if number < 200 else "free"})
    scene.log.outcome(consult_id=scene.ids[0], truth="other", grader="bot")
    terms = [
        "--max-harm",
        0.4,
        "--scalar",
        "margin",
        "--operator",
        ">",
        "--cost",
        "billing=2",
        "--where",
        "grader!=bot",
    ]
    terms += ["--where", "tags.plan=7", "--map-label", "money=billing", "--conflicts", "majority"]
    await scene.earn_gate(*terms, mode="shadow")
    (taken := scene.directory / "queue.jev-1.14.0.gate.json").write_text("mine")
    config = (scene.directory / "sidecar.toml").read_text()

    assert "looser" in (await scene.migrate("--yes", "--max-harm", 0.5)).err
    gate = await scene.gate()
    assert gate["verdict"] == "ship", gate
    old, new = scene.read("queue.gate.json"), scene.read(gate["gate_file"])
    kept = ("max_harm", "scalar", "operator", "costs", "limits", "precondition", "where", "conflicts", "renamed_labels")
    assert [new[name] for name in (*kept, "counts")] == [old[name] for name in (*kept, "counts")]
    assert (new["model"], gate["max_harm"], gate["change"]["changed"]) == ("jev-1.14.0", 0.4, 0)
    assert (await scene.gate())["gate_file"] == gate["gate_file"] == "queue.jev-1.14.0.2.gate.json"
    assert (taken.read_text(), (scene.directory / "sidecar.toml").read_text()) == ("mine", config)
    assert len(scene.oracle.seen) == 240


async def test_it_stops_at_a_model_that_does_not_exist(scene):
    scene.configure()
    scene.traffic(range(60), everything)
    scene.oracle.behave = unknown_model("jev-1.14.0")
    ran = await scene.migrate("--yes", "--max-harm", 0.5)
    assert (ran.code, "pin_retired" in ran.out, len(scene.oracle.seen) < 60) == (3, True, True)


@pytest.mark.slow
async def test_a_mirrors_answers_are_not_paid_for_again_and_the_lines_put_it_in_force(scene, start, processes, stack):
    changes = with_successor(scene.oracle.url, {"mirror": MIRROR["mirror"] | {"share": 0.5}})
    sidecar = await start(**changes)
    for number in range(80):
        await sidecar.decide(f"ticket {number}", key=f"T-{number}")
        await sidecar.outcome({"key": f"T-{number}", "decision": "queue", "truth": truth(number), "grader": GRADER})
    await eventually(lambda: len(sidecar.records("outcome")) == 80 and sidecar.records("mirror"))
    await eventually(lambda: len(sidecar.records("mirror")) == len(scene.oracle.seen) - 80)
    ran = await scene.migrate("--yes", "--json", "--max-harm", 0.5)
    assert (ran.code, ran.json["oracle"], 0 < ran.json["calls"] < 80, len(scene.oracle.seen)) == (0, "next", True, 160)

    served = await caller(stack, processes.serve(env={"JEV_KEY": KEY, "NEXT_KEY": KEY}).url)
    for lines, model in ((ran.json["lines"], NEXT_PIN), (None, PIN)):
        if lines:
            paste(lines, scene.directory / "sidecar.toml")
        else:
            assert ran.json["way_back"] == ["[decisions.queue]", 'oracles = ["jev"]', "# delete gates.next"]
            write_config(scene.directory, scene.oracle.url, oracles=changes["oracles"])

        async def applies(model=model):
            reason = (await served.decide("ticket 1")).reason
            return (reason, scene.oracle.seen[-1].json["model"]) == ("applied", model)

        await eventually(applies)


@pytest.mark.slow
async def test_each_gated_question_gets_its_own_verdict_from_another_vendor(
    start, oracle, backup, cli_beside, tmp_path
):
    other = {"url": backup.url, "protocol": "openai-decisions", "pin": "other-1", "probe": False}
    sidecar = await start(**triage(), oracles={"other": other})
    for number in range(60):
        await decide_all(sidecar, f"ticket {number}", key=str(number), own_answers={"queue": OPTIONS[number % 2]})
        right = "other" if number == 7 else "billing"
        outcome = {"key": str(number), "decision": "triage", "question": "queue", "truth": right, "grader": GRADER}
        await sidecar.outcome(outcome)
    await eventually(lambda: len(sidecar.records("outcome")) == 60)
    ran = await cli_beside("migrate", "triage", "--to", "other", "--max-harm", 0.5, "--yes", "--rate", 5000, "--json")
    queue, page = ran.json["gates"]
    assert (ran.code, ran.json["calls"], page["question"], page["gate_file"]) == (3, len(backup.seen), "page", None)
    assert "--question page" in page["review"]
    assert json.loads((tmp_path / queue["gate_file"]).read_text())["oracle"] == "other"
    assert ran.json["lines"][1:] == ['oracles = ["other", "jev"]', 'gates.other.queue = "triage.queue.other.gate.json"']
