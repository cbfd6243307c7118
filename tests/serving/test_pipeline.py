"""The pipeline takes a list of questions, whatever a route can express."""

import asyncio
import json

from sidecar.runtime.admission import AdmissionQueue
from sidecar.runtime.oracles.oracle import build_oracles, live_transports
from sidecar.runtime.pipeline import Pipeline
from sidecar.runtime.request import Arrival
from sidecar.server.decide import read_decide
from tests.support.harness import load


async def test_slow_record_of_a_large_consult_costs_a_small_one_no_answer(oracle, tmp_path, monkeypatch):
    monkeypatch.setattr(AdmissionQueue, "is_overloaded", True)
    settings = load(tmp_path, oracle.url, jev={"deadline_ms": 1000})

    async def slow_on_large_ones(consult):
        await asyncio.sleep(1.2 if len(consult.input) > 1000 else 0)

    async with live_transports() as transports:
        pipeline = Pipeline(settings, build_oracles(settings, transports, None), [slow_on_large_ones])
        for input in ("x" * 100_000, "x"):
            body = json.dumps({"input": input, "own_answer": "other"}).encode()
            consulted = await pipeline.consult(read_decide(settings.decisions["queue"], body, Arrival()))
    assert consulted.consult.reason == "applied"
