"""Every call is counted and logged by its kind, and those that a consult could do without are rationed."""

import asyncio
from collections import Counter

import pytest

from sidecar.runtime.oracles.rationing import MOST_SAVED_RETRIES, KeyLimits
from tests.support.harness import SYSTEMONE, eventually
from tests.support.oracle import PIN, hangs, replies, resets

NEVER_OPENS = {"breaker": {"failures": 10**6}}
RESPONSES = {"protocol": "openai-responses", "hedge_ms": 20}


def in_turn(oracle, *behaviours):
    waiting = list(behaviours)
    oracle.behave = lambda request: (waiting.pop(0) if waiting else oracle.answers)(request)


async def counted(sidecar):
    samples = (each for each in await sidecar.samples() if each.name == "oracle_sidecar_calls_total")
    return {each.labels["kind"]: each.value for each in samples if each.value}


def logged(sidecar):
    legs = [leg for record in sidecar.records(None) for leg in record["legs"]]
    assert all(leg["attempts"] == sum(leg["calls"].values()) for leg in legs)
    return dict(sum((Counter(leg["calls"]) for leg in legs), Counter()))


async def works_and_drops(request):
    await asyncio.sleep(1)
    return await resets(request)


@pytest.mark.parametrize("route", ["decide", "proxy"])
@pytest.mark.parametrize(
    ("keys", "behaviour", "reason", "calls"),
    [
        ({"retries": 1}, replies(500, {}), None, {"first": 2, "retry": 1}),
        ({"hedge_ms": 1000}, hangs, None, {"first": 2, "hedge": 1}),
        ({}, resets, None, {"first": 2, "resend": 1}),
        ({}, works_and_drops, "unreachable", {"first": 2}),
    ],
    ids=["retry", "hedge", "stale connection", "held request"],
)
async def test_log_and_counter_have_what_the_oracle_got(keys, behaviour, reason, calls, route, start, oracle):
    in_turn(oracle, oracle.answers, behaviour)
    sidecar = await start(jev=keys)
    heard = (await getattr(sidecar, route)()).reason
    assert (await getattr(sidecar, route)()).reason == (reason or heard)
    assert await counted(sidecar) == logged(sidecar) == calls
    assert len(oracle.seen) == sum(calls.values())


async def test_calls_of_the_sidecars_own_are_counted(start, oracle):
    sidecar = await start(jev={"probe": True, "keep_warm_s": 50})
    await eventually(lambda: len(oracle.gets) == 2 or (oracle.gets and sidecar.records("probe")))
    await sidecar.metric_becomes("calls_total", 1, kind="listing")
    await eventually(lambda: sidecar.records("probe"))
    assert logged(sidecar) == {"probe": 1}
    await sidecar.metric_becomes("calls_total", len(oracle.seen) + len(oracle.gets))


async def test_probe_that_a_reload_cuts_short_is_logged(start, oracle):
    in_turn(oracle, hangs)
    sidecar = await start(jev={"probe": True})
    await eventually(lambda: oracle.seen)
    sidecar.service.apply(sidecar.service.pipeline.settings)
    await eventually(lambda: len(sidecar.records("probe")) == 2)
    assert logged(sidecar) == {"probe": 2} and len(oracle.seen) == 2


async def test_rate_limit_does_not_multiply_the_calls(start, oracle):
    sidecar, oracle.behave = await start(jev={"retries": 3, **NEVER_OPENS}), replies(429, {})
    for _ in range(5):
        await asyncio.gather(*(sidecar.decide() for _ in range(20)))
    assert 100 < len(oracle.seen) <= 100 + MOST_SAVED_RETRIES + 10 + 2


def test_sparse_traffic_can_always_retry():
    now = 0
    limits = KeyLimits(lambda: now)
    for now in range(0, 1000, 10):  # noqa: B007
        limits.note_call()
        assert limits.take_retry()


@pytest.mark.parametrize(
    ("keys", "noisy"),
    [
        ({"api_key_env": None}, {"headers": {"Authorization": "Bearer noisy"}}),
        ({}, {"body": {**SYSTEMONE, "model": "m"}}),
    ],
    ids=["own key", "own model"],
)
async def test_one_caller_cannot_use_up_the_retries_of_another(keys, noisy, start, oracle):
    sidecar, oracle.behave = await start(jev={**keys, "retries": 3}), replies(429, {})
    await asyncio.gather(*(sidecar.proxy(**noisy) for _ in range(20)))
    in_turn(oracle, replies(500, {}))
    assert (await sidecar.proxy(headers={"Authorization": "Bearer quiet"})).reason == "answered"


async def test_retry_after_binds_the_retries_of_other_consults(start, oracle):
    in_turn(oracle, replies(429, {}, Retry_After="60"), replies(429, {}))
    sidecar = await start(jev={"retries": 1})
    assert [(await sidecar.decide()).reason for _ in range(3)] == ["rate_limited", "rate_limited", "applied"]
    assert len(oracle.seen) == 3


@pytest.mark.parametrize("queue", [{"mode": "shadow"}, {"enforce_share": 0}])
async def test_consult_that_nobody_waits_for_is_not_hedged(queue, start, oracle):
    sidecar, oracle.delay_s = await start(jev={"hedge_ms": 20}, queue=queue), 0.2
    await sidecar.decide()
    await eventually(sidecar.records)
    assert logged(sidecar) == {"first": 1}


@pytest.mark.parametrize(("more", "calls"), [({"conversation": "conv_1"}, 1), ({"conversation": None}, 2)])
async def test_turn_of_a_stored_conversation_is_not_hedged(more, calls, start, oracle):
    sidecar, oracle.delay_s = await start(jev=RESPONSES), 0.4
    await sidecar.proxy({"model": PIN, "input": "hi", **more}, path="/jev/v1/responses")
    assert len(oracle.seen) == calls


async def test_background_request_is_refused_before_it_is_sent(start, oracle):
    sidecar = await start(jev=RESPONSES)
    response = await sidecar.proxy({"model": PIN, "input": "hi", "background": True}, path="/jev/v1/responses")
    assert (response.status, oracle.seen) == (400, [])
    assert "background mode is not supported" in response.json["error"]["message"]


@pytest.mark.parametrize("header", ["x-request-id", "request-id", "x-typesafe-request-id"])
async def test_sentinel_keeps_retry_after_and_the_vendors_request_id(header, start, oracle):
    oracle.behave = replies(429, {}, **{"Retry-After": "7", header: "req-9", "x-should-retry": "true"})
    response = await (sidecar := await start()).proxy()
    assert (response.status, response.headers["Retry-After"], response.headers[header]) == (424, "7", "req-9")
    assert "x-should-retry" not in response.headers
    assert sidecar.records()[0]["legs"][0]["request_id"] == "req-9"
