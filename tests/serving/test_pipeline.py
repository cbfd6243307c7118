"""The pipeline takes a list of questions, whatever a route can express."""

import asyncio
import json

from msgspec.structs import replace

from sidecar.runtime.admission import AdmissionQueue
from sidecar.runtime.oracles.oracle import build_oracles, live_transports
from sidecar.runtime.pipeline import Pipeline
from sidecar.runtime.request import Arrival
from sidecar.server.decide import read_decide
from tests.support.harness import load
from tests.support.oracle import PIN, replies


async def test_each_question_is_settled_alone_and_a_fallback_gets_only_those_left(oracle, backup, tmp_path):
    async def fails_on_one(request):
        return await (replies(500, {}) if "second" in (await request.json())["questions"] else oracle.answers)(request)

    oracle.behave = fails_on_one
    cascade = {"oracles": {"backup": {"url": backup.url, "pin": PIN}}, "queue": {"oracles": ["jev", "backup"]}}
    settings = load(tmp_path, oracle.url, **cascade)
    request = read_decide(settings.decisions["queue"], b'{"input": "x", "own_answer": "other"}', Arrival())
    request = replace(request, questions=tuple(replace(request.questions[0], id=id) for id in ("first", "second")))
    async with live_transports() as transports:
        consult = (await Pipeline(settings, build_oracles(settings, transports), []).consult(request)).consult

    assert [(each.question, each.oracle, each.reason, json.loads(each.emitted)) for each in consult.settlements] == [
        ("first", "jev", "applied", "billing"),
        ("second", "backup", "unmeasured", "other"),
    ]
    assert [leg.role for leg in consult.legs] == ["first", "first", "fallback"]
    assert [list(seen.json["questions"]) for seen in backup.seen] == [["second"]]


async def test_slow_record_of_a_large_consult_costs_a_small_one_no_answer(oracle, tmp_path, monkeypatch):
    monkeypatch.setattr(AdmissionQueue, "is_overloaded", True)
    settings = load(tmp_path, oracle.url, jev={"deadline_ms": 1000})

    async def slow_on_large_ones(consult):
        await asyncio.sleep(1.2 if len(consult.input) > 1000 else 0)

    async with live_transports() as transports:
        pipeline = Pipeline(settings, build_oracles(settings, transports), [slow_on_large_ones])
        for input in ("x" * 100_000, "x"):
            body = json.dumps({"input": input, "own_answer": "other"}).encode()
            consulted = await pipeline.consult(read_decide(settings.decisions["queue"], body, Arrival()))
    assert consulted.consult.reason == "applied"
