"""`escalate = "unsure"`, and the gates that only it, or no own answer, makes possible."""

import pytest

from sidecar.core.withdrawal import Entry
from tests.support.gate_files import ACTS_ALONE, after, agrees_with, write_gate
from tests.support.harness import GATE, eventually
from tests.support.oracle import PIN, hangs, replies
from tests.support.triage import decide_all, triage

DEAR = "dear-1"


@pytest.fixture
def cascade(start, backup):
    async def cascade(gates, jev=None, dear=None, **queue):
        return await start(
            jev=jev,
            oracles={"dear": {"url": backup.url, "pin": DEAR, **(dear or {})}},
            queue={"oracles": ["jev", "dear"], "escalate": "unsure", "gates": gates, **queue},
        )

    return cascade


@pytest.fixture
def cheap_then_dear(cascade, tmp_path):
    async def start(share=1e-9, **changes):
        gate = write_gate(tmp_path / "cheap.json", **agrees_with("dear", DEAR))
        return await cascade({"jev": gate}, jev={"mirror": {"oracle": "dear", "share": share}}, **changes)

    return start


def legs(record):
    return [(leg["oracle"], leg["reason"]) for leg in record["legs"]]


async def withdraw(sidecar, oracle):
    name = sidecar.service.pipeline.settings.decisions["queue"].question().gate_name(oracle)
    path = sidecar.log_dir / "withdrawals" / Entry(name, 1, "withdrawn").path
    path.parent.mkdir(parents=True)
    path.touch()
    await sidecar.metric_becomes("gate_withdrawn", 1, oracle=oracle)


@pytest.mark.parametrize(("own", "reason"), [("other", "applied"), ("billing", "agreed")])
async def test_answer_that_clears_its_gate_goes_no_further(own, reason, cascade, backup):
    reply = await (await cascade({"jev": GATE, "dear": GATE})).decide(own_answer=own)
    assert (reply.reason, reply.json["suggestion"]["oracle"], backup.seen) == (reason, "jev", [])


@pytest.mark.parametrize(
    ("first", "own", "behave", "gated"),
    [
        ("below_threshold", "other", None, True),
        ("agreed", "billing", None, True),
        ("unmeasured", "other", None, False),
        ("refused", "other", replies(200, {"model": PIN, "answers": {"queue": {"type": "refusal"}}}), True),
    ],
)
async def test_any_other_answer_goes_on(first, own, behave, gated, cascade, oracle):
    oracle.p, oracle.behave = 0.6, behave
    sidecar = await cascade({"dear": GATE} | ({"jev": GATE} if gated else {}))
    reply = (await sidecar.decide(own_answer=own)).json
    assert (reply["answer"], reply["fallback"]) == ("billing", {"oracle": "dear", "after": {"jev": first}})
    assert await sidecar.metric("escalations_total", oracle="dear") == 1
    assert await sidecar.metric("fallbacks_total", oracle="dear") == 0


async def test_failure_is_still_a_fallback(cascade, oracle):
    oracle.behave = replies(500, {})
    sidecar = await cascade({"jev": GATE, "dear": GATE})
    assert (await sidecar.decide()).reason == "applied"
    assert await sidecar.metric("escalations_total", oracle="dear") == 0
    assert await sidecar.metric("fallbacks_total", oracle="dear") == 1


async def test_own_answer_stands_when_the_later_oracle_runs_out_of_the_decisions_time(cascade, oracle, backup):
    oracle.p, backup.behave = 0.6, hangs
    reply = (
        await (await cascade({"jev": GATE, "dear": GATE}, dear={"deadline_ms": 60000}, deadline_ms=500)).decide()
    ).json
    assert (reply["answer"], reply["reason"], reply["suggestion"]["oracle"]) == ("other", "timeout", "jev")


async def test_later_oracle_with_no_gate_only_suggests(cascade, oracle):
    oracle.p = 0.6
    reply = (await (await cascade({"jev": GATE})).decide()).json
    assert (reply["answer"], reply["reason"], reply["suggestion"]["oracle"]) == ("other", "unmeasured", "dear")


async def test_each_question_goes_on_by_itself(start, backup):
    gates = {"jev": {"queue": GATE, "severity": {**GATE, "threshold": 0.99}}, "dear": {"severity": GATE}}
    questions = {name: triage()["decisions"]["triage"]["questions"][name] for name in ("queue", "severity")}
    decision = triage(questions, oracles=["jev", "dear"], escalate="unsure", gates=gates)
    sidecar = await start(oracles={"dear": {"url": backup.url, "pin": DEAR}}, **decision)
    answers = (await decide_all(sidecar, variables={})).json["answers"]
    assert {name: (each["reason"], each["suggestion"]["oracle"]) for name, each in answers.items()} == {
        "queue": ("applied", "jev"),
        "severity": ("applied", "dear"),
    }
    assert [list(each.json["questions"]) for each in backup.seen] == [["severity"]]


class TestLaterGate:
    @pytest.fixture(autouse=True)
    def cheap_is_unsure(self, oracle, tmp_path):
        oracle.p = 0.6
        write_gate(tmp_path / "cheap.json")
        write_gate(tmp_path / "dear.json", oracle="dear", model=DEAR, **after(jev=tmp_path / "cheap.json"))

    GATES = (("jev", "cheap.json"), ("dear", "dear.json"))

    async def misfit(self, sidecar):
        assert (await sidecar.decide()).reason == "unmeasured"
        return sidecar.records()[-1]["legs"][-1]["gate"]["misfit"]

    async def test_fits_behind_the_gates_that_it_was_measured_behind(self, cascade):
        assert (await (await cascade(dict(self.GATES))).decide()).reason == "applied"

    async def test_does_not_fit_if_it_was_measured_on_all_cases(self, cascade, tmp_path):
        write_gate(tmp_path / "dear.json", oracle="dear", model=DEAR)
        sidecar = await cascade(dict(self.GATES))
        assert "only the cases that jev passed on" in await self.misfit(sidecar)
        assert await sidecar.metric("gate_unfit", oracle="dear") == 1

    async def test_does_not_fit_behind_another_threshold(self, cascade, tmp_path):
        write_gate(tmp_path / "cheap.json", threshold=0.7)
        assert "has changed since" in await self.misfit(await cascade(dict(self.GATES)))

    async def test_does_not_fit_as_a_mere_fallback(self, cascade, oracle):
        oracle.behave = replies(500, {})
        assert "no gate has filtered" in await self.misfit(await cascade(dict(self.GATES), escalate="failure"))

    async def test_does_not_fit_while_the_earlier_model_has_drifted(self, cascade, oracle):
        oracle.model = "jev-2"
        assert "that gate does not fit" in await self.misfit(await cascade(dict(self.GATES)))

    async def test_does_not_fit_once_the_earlier_gate_is_withdrawn(self, cascade):
        await withdraw(sidecar := await cascade(dict(self.GATES)), "jev")
        assert "that gate is withdrawn" in await self.misfit(sidecar)


class TestAgreement:
    async def test_dear_oracle_answers_whatever_reaches_it(self, cheap_then_dear, oracle, backup):
        oracle.p = backup.p = 0.6
        sidecar = await cheap_then_dear()
        assert (await sidecar.decide(own_answer=None)).json["answer"] == "billing"
        assert legs(sidecar.records()[0]) == [("jev", "below_threshold"), ("dear", "applied")]

    async def test_all_goes_to_the_dear_oracle_once_the_gate_is_withdrawn(self, cheap_then_dear):
        sidecar = await cheap_then_dear()
        await sidecar.decide(own_answer=None)
        await withdraw(sidecar, "jev")
        await sidecar.decide(own_answer=None)
        assert list(map(legs, sidecar.records())) == [
            [("jev", "applied")],
            [("jev", "unmeasured"), ("dear", "applied")],
        ]

    async def test_gate_does_not_fit_another_dear_model(self, cheap_then_dear):
        sidecar = await cheap_then_dear(dear={"pin": "dear-2"})
        assert (await sidecar.decide()).json["suggestion"]["oracle"] == "dear"
        assert "as model 'dear-1', not 'dear-2'" in sidecar.records()[0]["legs"][0]["gate"]["misfit"]

    async def test_sampled_case_reaches_the_dear_oracle_once_either_way(self, cheap_then_dear, oracle, backup):
        sidecar = await cheap_then_dear(share=1)
        for oracle.p in (0.6, 0.95):
            await sidecar.decide(own_answer=None)
        (mirror,) = await eventually(lambda: sidecar.records("mirror"))
        escalated, taken = sidecar.records()
        assert (mirror["mirror_of"], len(backup.seen)) == (taken["id"], 2)
        gates = [each["legs"][0]["gate"] for each in (escalated, taken)]
        assert [(gate["fires"], gate["sampled"], gate["agree_with"]) for gate in gates] == [
            (False, True, "dear"),
            (True, True, "dear"),
        ]


async def test_cases_outside_the_enforced_share_are_the_sample_of_a_gate_that_acts_alone(start, tmp_path):
    gate = write_gate(tmp_path / "gate.json", **ACTS_ALONE)
    sidecar = await start(queue={"gates": {"jev": gate}, "enforce_share": 0.5})
    answers = {f"T-{n}": (await sidecar.decide(own_answer=None, key=f"T-{n}")).json["answer"] for n in range(20)}
    await eventually(lambda: len(sidecar.records()) == 20)
    seen = {
        (answers[each["key"]], *map(each["legs"][0]["gate"].get, ("fires", "sampled"))) for each in sidecar.records()
    }
    assert seen == {("billing", True, False), (None, True, True)}
