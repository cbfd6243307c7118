"""A gate that acts alone, and one that answers for a dearer oracle: through a real sidecar and `sidecar watch`."""

import asyncio
import re
import shlex
from itertools import count

import pytest
from aiohttp import web

from tests.support.enforced import DEAR
from tests.support.gate_files import ACTS_ALONE, agrees_with, write_gate
from tests.support.harness import QUESTION
from tests.support.oracle import PIN

pytestmark = pytest.mark.slow


def answering(answer_to):
    """Takes a function from a case's number to an answer and its probability."""

    async def behave(request):
        sent = await request.json()
        said, p = answer_to(int(sent["state"]))
        shares = {option: p if option == said else round(1 - p, 6) for option in QUESTION["criteria"]}
        answer = {"type": "choice", "choice": said, "confidence": p, "probabilities": shares}
        return web.json_response({"model": sent["model"], "answers": dict.fromkeys(sent["questions"], answer)})

    return behave


def truth(n):
    return ("billing", "other")[n % 2]


def cheap(wrong_one_in):
    """It is unsure of every third case, and wrong on this share of the rest."""
    return answering(lambda n: (truth(n), 0.6) if n % 3 == 0 else (truth(n + (n % wrong_one_in == 0)), 0.95))


dear = answering(lambda n: (truth(n), 0.7))


class Application:
    def __init__(self, sidecar, cli):
        self.sidecar, self._cli, self._numbers = sidecar, cli, count(1)

    async def handle(self, cases):
        """People decide those that get no answer, and it reports what they say."""
        replies = []
        for _ in range(cases):
            replies.append((await self.sidecar.decide(str(n := next(self._numbers)), None, key=f"T-{n}")).json)
            if replies[-1]["answer"] is None:
                await self.sidecar.outcome(
                    {"consult_id": replies[-1]["consult_id"], "truth": truth(n), "grader": "desk"}
                )
        await self.sidecar.service.pipeline.drain()
        return replies

    async def run(self, *arguments):
        return await asyncio.to_thread(self._cli, *arguments)

    async def gate(self):
        return (await self.run("watch", "--once", "--json")).json["gates"][0]

    async def follow_the_cure(self):
        """Each command in it must succeed, and the last one earn a new gate."""
        commands = re.findall("`sidecar (.*?)`", (await self.gate())["next"])
        for command in commands:
            assert (ran := await self.run(*shlex.split(command))).code == 0, ran.out + ran.err
        assert "Wrote NEW_FILE" in ran.err


async def test_when_the_oracles_error_doubles_every_case_goes_back_to_people(start, oracle, cli, tmp_path):
    gate = write_gate(tmp_path / "gate.json", **ACTS_ALONE | {"max_error": 0.1})
    sidecar = await start(queue={"gates": {"jev": gate}, "enforce_share": 0.5, "outcome_due_days": 0})
    application, oracle.behave = Application(sidecar, cli), cheap(wrong_one_in=10)
    assert 250 < sum(reply["answer"] is not None for reply in await application.handle(900)) < 350
    assert (await application.gate())["state"] == "holding"
    assert (await application.run("status")).code == 0

    oracle.behave = cheap(wrong_one_in=5)
    await application.handle(1200)
    report = await application.gate()
    assert (report["state"], report["withdrawal"]["harm"]["among"]) == ("withdrawn", "those set aside for people")
    await sidecar.metric_becomes("gate_withdrawn", 1)
    assert {reply["answer"] for reply in await application.handle(30)} == {None}

    oracle.behave = cheap(wrong_one_in=100)
    await application.handle(400)
    await application.follow_the_cure()


async def test_when_the_cheap_model_drifts_every_case_goes_to_the_dear_one(start, oracle, backup, cli, tmp_path):
    gate = write_gate(tmp_path / "gate.json", **agrees_with("dear", DEAR))
    sidecar = await start(
        jev={"mirror": {"oracle": "dear", "share": 0.5}, "price": {"call": 0.001}},
        oracles={"dear": {"url": backup.url, "pin": DEAR, "probe": False, "price": {"call": 0.02}}},
        queue={"oracles": ["jev", "dear"], "escalate": "unsure", "gates": {"jev": gate}, "outcome_due_days": 0},
    )
    application = Application(sidecar, cli)
    oracle.behave, backup.behave = cheap(wrong_one_in=50), dear
    await application.handle(600)
    assert (await application.gate())["state"] == "holding"
    status = (await application.run("status", "--json")).json
    assert status["attention"] == []
    assert status["escalations"] == [{"decision": "queue", "oracle": "dear", "consults": 600, "escalated": 200}]
    assert [each["spent"] for each in status["oracles"]] == pytest.approx([0.6, 0.02 * len(backup.seen)])

    oracle.behave = cheap(wrong_one_in=5)
    await application.handle(300)
    assert (await application.gate())["state"] == "withdrawn"
    await sidecar.metric_becomes("gate_withdrawn", 1)
    oracle.behave = cheap(wrong_one_in=10_000)
    replies = await application.handle(30)
    assert {(reply["source"], reply["suggestion"]["oracle"]) for reply in replies} == {("oracle", "dear")}
    assert len((await application.run("status", "--json")).json["attention"]) == 1

    await application.handle(660)
    await application.follow_the_cure()


@pytest.mark.parametrize("changed", ["cheap", "dear"])
async def test_agreement_is_measured_again_when_either_model_changes(changed, start, oracle, backup, cli, tmp_path):
    gate = write_gate(tmp_path / "gate.json", **agrees_with("dear", DEAR))
    oracle.behave, backup.behave = cheap(wrong_one_in=1000), dear
    pins = {"cheap": PIN, "dear": DEAR}
    for cases in (30, 520):
        sidecar = await start(
            jev={"pin": pins["cheap"], "mirror": {"oracle": "dear", "share": 0.5}, "price": {"call": 0.001}},
            oracles={"dear": {"url": backup.url, "pin": pins["dear"], "probe": False, "price": {"call": 0.02}}},
            queue={"oracles": ["jev", "dear"], "escalate": "unsure", "gates": {"jev": gate}},
        )
        await (application := Application(sidecar, cli)).handle(cases)
        pins[changed] = "another"
    assert (await application.gate())["state"] == "unfit"
    await application.follow_the_cure()


async def test_each_question_is_judged_by_the_dear_answer_wherever_that_was_logged(
    start, oracle, backup, cli, tmp_path
):
    """`queue` is taken and mirrored. `topic` is taken too, but `page` escalates and needs it, and has a gate there."""
    questions = {"queue": QUESTION, "topic": QUESTION, "page": {"type": "yes_no", "instructions": "Page?"}}
    questions["page"]["when"] = {"topic": "billing"}
    gates = {
        name: write_gate(
            tmp_path / f"{name}.json",
            decision="triage",
            question=name,
            threshold=threshold,
            **agrees_with("dear", DEAR),
        )
        for name, threshold in (("queue", 0.9), ("topic", 0.9), ("page", 0.99))
    }
    triage = {"oracles": ["jev", "dear"], "escalate": "unsure", "mode": "enforce", "precondition": "`true`"}
    triage |= {
        "questions": questions,
        "gates": {"jev": gates, "dear": {"page": {"threshold": 0.5, "reason": "a test"}}},
    }
    sidecar = await start(
        jev={"mirror": {"oracle": "dear", "share": 1}},
        oracles={"dear": {"url": backup.url, "pin": DEAR}},
        queue={"mode": "shadow"},
        decisions={"triage": triage},
    )
    oracle.behave, backup.behave = answering(lambda _: ("billing", 0.95)), answering(lambda _: ("other", 0.95))
    for n in range(3):
        await sidecar.request("POST", "/v1/decide/triage", {"input": str(n)})
    await sidecar.service.pipeline.drain()
    found = (await Application(sidecar, cli).run("watch", "--once", "--json")).json["gates"]
    assert {(g["question"], g["oracle"]): (g["applied"], g["fixed"], g["broken"], g["pending"]) for g in found} == {
        ("queue", "jev"): (3, 0, 3, 0),
        ("topic", "jev"): (3, 0, 3, 0),
        ("page", "jev"): (0, 3, 0, 0),
        ("page", "dear"): (3, 0, 0, 3),
    }


async def test_cases_outside_the_enforced_share_judge_a_cascade_too(start, oracle, backup, cli, tmp_path):
    """The dear oracle was alone at first, and those consults were not escalated."""
    oracle.behave, backup.behave = cheap(wrong_one_in=1), dear
    oracles = {"dear": {"url": backup.url, "pin": DEAR}}
    await Application(await start(oracles=oracles, queue={"oracles": ["dear"], "gates": {}}), cli).handle(30)
    gates = {"jev": write_gate(tmp_path / "gate.json", **agrees_with("dear", DEAR))}
    queue = {"oracles": ["jev", "dear"], "escalate": "unsure", "gates": gates, "enforce_share": 0.2}
    sidecar = await start(jev={"mirror": {"oracle": "dear", "share": 1e-9}}, oracles=oracles, queue=queue)
    replies = await (application := Application(sidecar, cli)).handle(60)
    assert (await application.gate())["state"] == "withdrawn"
    (seen,) = (await application.run("status", "--json")).json["escalations"]
    assert 0 < seen["escalated"] == sum("fallback" in reply for reply in replies)
