"""Under `questions`, each gate is guarded, withdrawn and reinstated on its own."""

import csv
import os
from datetime import UTC, datetime

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from sidecar.config.loader import Loader
from sidecar.core.encodings import pretty
from sidecar.core.withdrawal import Entry, GateName, Withdrawal
from sidecar.workflows.watch.service import WatchGauges
from sidecar.workflows.watch.watcher import Watcher
from tests.support.harness import GATE, KEY, eventually
from tests.support.triage import decide_all, triage

#: The oracle overrides both of these, with billing and true.
OWN = {"queue": "other", "page": False}
RIGHT = {"queue": "billing", "page": True}
#: For a hand-written gate.
ENOUGH = 23


@pytest.fixture(autouse=True)
def held_key(monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)


async def consults(sidecar, truths, count=ENOUGH):
    for number in range(count):
        reply = await decide_all(sidecar, f"ticket {number}", own_answers=OWN, key=f"T-{number}")
        for question, truth in truths.items():
            await report(sidecar, consult_id=reply.json["consult_id"], question=question, truth=truth)
    sidecar.records()


async def report(sidecar, **outcome):
    assert (await sidecar.outcome({"grader": "support-team", **outcome})).status < 300
    sidecar.records()


async def ends_as(sidecar, **reasons):
    async def has_happened():
        answers = (await decide_all(sidecar, own_answers=OWN)).json["answers"]
        return {question: answers[question]["reason"] for question in reasons} == reasons

    await eventually(has_happened)


def gates(cli):
    return {gate["question"]: gate for gate in cli("watch", "--once", "--json").json["gates"] if gate["question"]}


@pytest.mark.parametrize("protocol", ["systemone", "openai-chat"])
@pytest.mark.parametrize(("bad", "good"), [("page", "queue"), ("queue", "page")])
async def test_withdrawing_one_gate_leaves_the_other_in_force(bad, good, protocol, start, cli):
    sidecar = await start(jev={"protocol": protocol}, **triage())
    await consults(sidecar, {good: RIGHT[good], bad: OWN[bad]})
    found = gates(cli)
    assert (found[bad]["state"], found[bad]["broken"], found[bad]["withdrawal"]["question"]) == (
        "withdrawn",
        ENOUGH,
        bad,
    )
    assert (found[good]["state"], found[good]["fixed"], found[good]["broken"]) == ("holding", ENOUGH, 0)
    assert f"`sidecar grade --decision triage --question {bad} " in found[bad]["next"]

    await ends_as(sidecar, **{bad: "unmeasured", good: "applied"})
    assert [await sidecar.metric("question_gate_withdrawn", question=each) for each in (bad, good)] == [1, 0]
    assert [gate["applied_by_other_gates"] for gate in gates(cli).values()] == [0, 0]
    assert f"of triage, question {bad} (jev)" in cli("watch", "--reinstate", "triage", "--reason", "mended").out
    await ends_as(sidecar, queue="applied", page="applied")


async def test_several_gates_are_not_reinstated_at_once(start, cli):
    await consults(sidecar := await start(**triage()), OWN)
    assert [gate["state"] for gate in gates(cli).values()] == ["withdrawn"] * 2
    reinstate = "watch", "--reinstate", "triage", "--reason", "mended"
    for flags, error in (((), "name one with --question"), (("--question", "pgae"), "has no question 'pgae'")):
        ran = cli(*reinstate, *flags)
        assert (ran.code, error in ran.err) == (2, True)
    await ends_as(sidecar, queue="unmeasured", page="unmeasured")
    assert cli(*reinstate, "--question", "page").code == 0
    await ends_as(sidecar, queue="unmeasured", page="applied")


@pytest.mark.parametrize("says", [{"truth": "other"}, {"correct": False}], ids=["truth", "correct"])
@pytest.mark.parametrize("by_key", [False, True])
async def test_outcome_counts_only_for_the_question_that_it_names(says, by_key, start, cli):
    reply = await decide_all(sidecar := await start(**triage()), own_answers=OWN, key="T-1")
    about = {"key": "T-1", "decision": "triage"} if by_key else {"consult_id": reply.json["consult_id"]}
    for question, broken in ((None, 0), ("triage", 0), ("urgent", 0), ("queue", 1)):
        # The sidecar may refuse one that it can tell is about nothing.
        await sidecar.outcome({"grader": "support-team", "question": question, **about, **says})
        sidecar.records()
        assert [(gate["broken"], gate["pending"]) for gate in gates(cli).values()] == [(broken, 1 - broken), (0, 1)]


async def test_harmed_lists_every_question_or_one(start, cli, tmp_path):
    await consults(await start(**triage()), OWN, count=1)
    listed = cli("watch", "--harmed", "triage", "--json").json["harmed"]
    assert [(row["question"], row["key"], row["truth"]) for row in listed] == [
        ("queue", "T-0", "other"),
        ("page", "T-0", False),
    ]
    assert cli("watch", "--harmed", "triage", "--question", "page", "--csv", "harmed.csv").code == 0
    with (tmp_path / "harmed.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["question"], row["oracle_answer"]) for row in csv.DictReader(file)] == [("page", "true")]
    assert "question urgent has no gate in force" in cli("watch", "--harmed", "triage", "--question", "urgent").err


async def test_a_decision_s_series_show_the_worst_or_the_sum_of_its_gates(start, tmp_path):
    await consults(await start(**triage()), {"page": False})
    done = Watcher(Loader(tmp_path / "sidecar.toml", os.environ).load()).run_pass()
    shown = {
        " ".join([sample.name.removeprefix("oracle_sidecar_"), *list(sample.labels.values())[2:]]): sample.value
        for family in WatchGauges(0, done).collect()
        for sample in family.samples
        if sample.value
        and sample.labels.get("decision") == "triage"
        and any(word in sample.name for word in ("state", "applied", "blind", "gate_withdrawn"))
    }
    assert shown == {
        "watch_applied": 2 * ENOUGH,
        "question_watch_applied queue": ENOUGH,
        "question_watch_applied page": ENOUGH,
        "watch_state withdrawn": 1,
        "question_watch_state queue blind": 1,
        "question_watch_state page withdrawn": 1,
        "watch_blind": 1,
        "question_watch_blind queue": 1,
        "watch_blindness no_outcome_yet": 1,
        "question_watch_blindness queue no_outcome_yet": 1,
        "gate_withdrawn": 1,
        "question_gate_withdrawn page": 1,
    }


async def test_variables_tell_cases_apart_only_for_the_questions_that_use_them(start, cli):
    sidecar = await start(**triage())
    for number, plan in enumerate(["gold", "free", "trial", "gold"]):
        reply = await decide_all(sidecar, own_answers=OWN, key=f"T-{number}", variables={"plan": plan})
        for question, truth in RIGHT.items():
            await report(sidecar, consult_id=reply.json["consult_id"], question=question, truth=truth)
    assert {name: gate["fixed"] for name, gate in gates(cli).items()} == {"queue": 1, "page": 3}
    for question, cases in (("queue", 1), ("page", 3)):
        assert cli("compare", "consults", "consults", "--question", question, "--json").json["pairs"] == cases


async def test_outcomes_that_name_no_question_need_attention_until_they_are_reported_again(start, cli):
    sidecar = await start(**triage(gates={"jev": {"page": GATE}}))
    await consults(sidecar, {"page": True}, count=1)
    ids = [(await decide_all(sidecar, text, own_answers=OWN)).json["consult_id"] for text in "abc"]
    for id, question in zip(ids, (None, "Page", "urgent"), strict=True):
        await report(sidecar, consult_id=id, question=question, truth=False)
    assert gates(cli)["page"]["outcomes_without_question"] == 2
    assert "IGNORES 2 outcomes" in cli("watch", "--once").out
    assert ((ran := cli("status")).code, 'again with question="page"' in ran.out) == (1, True)
    for id in ids[:2]:
        await report(sidecar, consult_id=id, question="page", truth=True)
    assert "outcomes_without_question" not in gates(cli)["page"]


@pytest.mark.parametrize("former", [None, "team"])
async def test_withdrawal_follows_a_gate_whose_question_is_renamed(former, start, cli, tmp_path):
    sidecar = await start(**triage(gates={"jev": {"queue": GATE}}))
    gate = Loader(tmp_path / "sidecar.toml", os.environ).load().decision("triage").question("queue").gates["jev"]
    entry = Entry(GateName("triage", "jev", replace(gate, question=former).id), 1, "withdrawn")
    (path := tmp_path / "consults" / "withdrawals" / entry.path).parent.mkdir(parents=True)
    path.write_bytes(pretty(Withdrawal(ts=datetime.now(UTC), harm=None, question=former or UNSET)))
    await ends_as(sidecar, queue="unmeasured")
    assert [(each["state"], each["is_stored"]) for each in gates(cli).values()] == [("withdrawn", True)]
    assert cli("watch", "--reinstate", "triage", "--reason", "mended").code == 0
    await ends_as(sidecar, queue="applied")
