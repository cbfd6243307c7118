"""Keepalives, which hold a connection open through idle spells."""

import asyncio
import time

import pytest

from sidecar.runtime.oracles.pool import IDLE_S
from tests.support.harness import eventually
from tests.support.oracle import replies


async def test_keepalive_is_no_consult_and_the_next_one_uses_its_connection(start, oracle):
    sidecar = await start(jev={"keep_warm_s": 0.05})
    await eventually(lambda: len(oracle.gets) >= 3)
    assert (oracle.seen, sidecar.records(None), await sidecar.metric("legs_total")) == ([], [], 0)
    await sidecar.decide()
    await sidecar.decide()
    assert {each.port for each in oracle.gets} & {each.port for each in oracle.seen}


async def test_keepalive_moves_no_gauge_when_it_is_refused(start, oracle):
    oracle.behave_on_get = replies(401, {})
    sidecar = await start(jev={"keep_warm_s": 0.05, "breaker": {"failures": 1}})
    await eventually(lambda: len(oracle.gets) >= 3)
    assert [await sidecar.metric(name) for name in ("credential_fault", "breaker_state", "probe_failing")] == [0, 0, 0]


@pytest.mark.parametrize(("idle_s", "connections"), [(31, 1), (IDLE_S + 1, 2)])
async def test_idle_connection_is_kept_longer_than_the_sdks_keep_theirs(
    idle_s, connections, start, oracle, monkeypatch
):
    await (sidecar := await start()).decide()
    monkeypatch.setattr("aiohttp.connector.monotonic", lambda: time.monotonic() + idle_s)
    await sidecar.decide()
    assert len({each.port for each in oracle.seen}) == connections


async def test_oracle_that_ends_each_warmed_connection_is_left_alone_and_named(start, oracle, caplog):
    oracle.behave_on_get = replies(404, {}, Connection="close")
    sidecar = await start(jev={"keep_warm_s": 0.05})
    await eventually(lambda: "keep_warm_s has stopped for oracle jev" in caplog.text)
    for _ in range(3):
        await sidecar.decide()
        await asyncio.sleep(0.1)
    assert len(oracle.gets) == 3


async def test_connection_that_the_oracle_ends_once_is_opened_again_at_once(start, oracle):
    async def closes_once(request):
        oracle.behave_on_get = None
        return await replies(200, {}, Connection="close")(request)

    oracle.behave_on_get = closes_once
    await start(jev={"keep_warm_s": 50})
    await eventually(lambda: len(oracle.gets) == 2)


@pytest.mark.parametrize("body", [{}, {"error": {"code": "insufficient_quota"}}])
async def test_keepalive_rests_after_a_rate_limit(body, start, oracle):
    oracle.behave_on_get = replies(429, body)
    await start(jev={"keep_warm_s": 0.05})
    await eventually(lambda: oracle.gets)
    await asyncio.sleep(0.3)
    assert len(oracle.gets) == 1


async def test_long_interval_is_cut_to_how_long_an_idle_connection_is_kept(start, oracle, monkeypatch):
    monkeypatch.setattr("sidecar.runtime.oracles.probes.IDLE_S", 0.05)
    await start(jev={"keep_warm_s": 3600})
    await eventually(lambda: len(oracle.gets) >= 3)


async def test_consults_keep_it_warm_by_themselves(start, oracle):
    sidecar = await start(jev={"keep_warm_s": 1.5})
    await eventually(lambda: oracle.gets)
    for _ in range(20):
        await sidecar.decide()
        await asyncio.sleep(0.1)
    assert len(oracle.gets) == 1
