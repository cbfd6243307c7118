import pytest
import typesafe_sdk as typesafe

from sidecar.config.files import read_toml
from sidecar.config.loader import Loader
from sidecar.core.reasons import Reason
from sidecar.server.lifecycle import running
from sidecar.workflows.replay.failures import FORCEABLE
from sidecar.workflows.replay.stand_in import stand_in
from tests.support.harness import caller

TICKET = {"text": "It says my account is locked", "language": "en"}


async def test_replay_answers_on_both_routes_and_nothing_falls_through(example, processes, oracle, stack):
    env = {"JUDGE_URL": oracle.url, "JUDGE_API_KEY": "sk-a-real-key"}
    served = processes.serve("--replay", example, "--listen", "127.0.0.1:0", env=env)
    sidecar = await caller(stack, served.url)
    assert (await sidecar.decide(TICKET)).json["answer"] == "access"
    question = read_toml(example / "sidecar.toml")["decisions"]["queue"]["question"]
    async with typesafe.AsyncTypeSafeClient(base_url=f"{served.url}/proxy/judge", api_key="unused") as client:
        assert (await client.system_one(TICKET, {"any id": question})).answers["any id"].probabilities["access"] == 0.97

    reordered = {**question, "criteria": dict(reversed(question["criteria"].items()))}
    for change in (
        {"model": "synthetic-2.0"},
        {"state": {**TICKET, "text": "Never recorded"}},
        {"questions": {"q": reordered}},
        {"questions": {"q": {**question, "instructions": "Which?"}}},
    ) * 2:
        missed = await sidecar.proxy(
            {"state": TICKET, "questions": {"q": question}, **change}, path="/judge/v1/systemone"
        )
        assert (missed.status, missed.reason) == (424, "unconfigured")
    assert (await sidecar.decide(TICKET)).reason == "applied"
    assert (oracle.seen, oracle.gets, (example / "consults").exists()) == ([], [], False)


@pytest.mark.parametrize("reason", FORCEABLE)
async def test_forced_failure_is_the_same_on_every_consult(reason, example, stack):
    offline = stack.enter_context(stand_in(Loader(example / "sidecar.toml", {}, {"listen": "127.0.0.1:0"}), [], reason))
    offline.deadline_ms = 20 if reason is Reason.TIMEOUT else None
    sidecar = await caller(stack, (await stack.enter_async_context(running(offline.load(), offline.transports))).url)
    for _ in range(7):
        reply = (await sidecar.decide(TICKET, "billing")).json
        assert (reply["answer"], reply["reason"]) == ("billing", reason)


def test_plugin_runs_a_test_once_for_each_failure_and_catches_a_careless_application(pytester, example):
    pytester.makeini(f"[pytest]\nsidecar_config = {example / 'sidecar.toml'}\nsidecar_replay = {example}")
    pytester.makepyfile(f"""
        TICKET = {TICKET!r}

        def test_careful(sidecar_failing):
            result = sidecar_failing.client.decide("queue", TICKET, own_answer="other")
            assert (result.answer, result.reason) == ("other", sidecar_failing.reason)

        def test_careless(sidecar_failing):
            assert sidecar_failing.client.decide("queue", TICKET, own_answer=None).answer.upper()

        def test_recorded(sidecar_replay):
            assert sidecar_replay.client.decide("queue", TICKET, own_answer="other").answer == "access"
    """)
    pytester.runpytest_subprocess("-p", "no:asyncio", "-p", "no:schemathesis").assert_outcomes(passed=6, failed=5)
