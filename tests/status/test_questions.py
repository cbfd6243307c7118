"""What `sidecar status` makes of decisions with `questions`."""

import re
import shlex

import pytest
from aiohttp import web

from tests.support.harness import GATE, write_config
from tests.support.oracle import replies
from tests.support.triage import decide_all, triage

UNGATED = {"queue": {"mode": "shadow"}, **triage(gates={})}


async def consult(sidecar, times):
    for number in range(times):
        await decide_all(sidecar, f"ticket {number}")
    sidecar.records()


@pytest.mark.parametrize(("protocol", "calls"), [("systemone", 1), ("openai-chat", 3)])
async def test_a_consult_counts_once_however_many_calls_it_took(protocol, calls, start, oracle, status):
    await consult(sidecar := await start(jev={"protocol": protocol}, **UNGATED), 4)
    assert status()["attention"] == []
    oracle.behave = replies(400, {})
    await consult(sidecar, 1)
    (jev,) = status()["oracles"]
    assert (jev["consults"], jev["calls"], jev["failures"]) == (5, 5 * calls, {"bad_request": 1})


async def test_question_that_keeps_failing_needs_attention(start, oracle, status, cli):
    async def behave(request):
        return web.json_response({}) if b"How bad" in await request.read() else await oracle.answers(request)

    oracle.behave = behave
    await consult(await start(jev={"protocol": "openai-chat"}, **UNGATED), 4)
    ((failing,), (jev,)) = map(status().get, ("attention", "oracles"))
    assert "no answer to page in 4 of 4 consults, severity in 4 of 4 consults because its replies" in failing["what"]
    assert (jev["consults"], jev["failures"]) == (4, {})
    assert len(cli(*shlex.split(re.search("`sidecar (log .*)`", failing["next"])[1])).out.splitlines()) == 4


async def test_each_gate_is_named_and_one_that_the_configuration_lacks_is_not_fine(start, cli, attention, tmp_path):
    await consult(await start(**triage()), 1)
    assert "triage, question page (oracle jev): blind" in cli("status").out
    write_config(tmp_path, **triage(gates={"jev": {"queue": GATE}}))
    assert [each.partition(" could")[0] for each in attention() if "no such gate" in each] == [
        "Decision triage, question page"
    ]
