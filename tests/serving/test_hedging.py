"""A second call when the first is late."""

import asyncio

import pytest

from sidecar.core.errors import BadInput
from sidecar.runtime.oracles import rationing
from tests.support.harness import GATE, eventually, load, write_config
from tests.support.oracle import PIN, hangs, replies

HEDGED = {"hedge_ms": 20}


def in_turn(oracle, *behaviours):
    """Later calls are answered."""
    waiting = list(behaviours)
    oracle.behave = lambda request: (waiting.pop(0) if waiting else oracle.answers)(request)


def once_hedged(oracle, behaviour):
    async def behave(request):
        calls = len(oracle.seen)
        await eventually(lambda: len(oracle.seen) > calls)
        return await behaviour(request)

    return behave


@pytest.mark.parametrize("route", ["decide", "proxy"])
async def test_hedge_overtakes_a_straggler_in_one_record(route, start, oracle):
    in_turn(oracle, hangs)
    sidecar = await start(jev=HEDGED)
    assert (await getattr(sidecar, route)()).reason in ("applied", "answered")
    assert oracle.seen[0].body == oracle.seen[1].body
    assert [record["legs"][0]["attempts"] for record in sidecar.records()] == [2]
    assert (await sidecar.metric("hedges_total"), await sidecar.metric("in_flight")) == (1, 0)
    await eventually(lambda: not oracle.under_way)


def once_its_hedge_has_ended(oracle, behaviour):
    async def behave(request):
        await eventually(lambda: len(oracle.seen) == 2 and oracle.under_way == 1)
        await asyncio.sleep(0.1)
        return await behaviour(request)

    return behave


@pytest.mark.parametrize("lost", [replies(500, {}), replies(409, {}), replies(200, b"not JSON"), hangs])
async def test_hedge_that_loses_reaches_neither_the_caller_nor_the_breaker(lost, start, oracle):
    in_turn(oracle, (once_hedged if lost is hangs else once_its_hedge_has_ended)(oracle, oracle.answers), lost)
    sidecar = await start(jev={**HEDGED, "breaker": {"failures": 1}})
    assert (await sidecar.decide()).reason == "applied"
    assert (await sidecar.metric("hedges_total"), await sidecar.metric("breaker_state")) == (1, 0)


@pytest.mark.parametrize(("status", "reason"), [(401, "auth"), (429, "rate_limited"), (400, "bad_request")])
async def test_hedge_that_hangs_does_not_turn_a_callers_own_fault_into_the_oracles(status, reason, start, oracle):
    in_turn(oracle, once_hedged(oracle, replies(status, {})), hangs)
    sidecar = await start(jev={**HEDGED, "api_key_env": None, "deadline_ms": 60_000, "breaker": {"failures": 1}})
    assert (await sidecar.proxy(headers={"Authorization": "Bearer the-callers-own"})).reason == reason
    assert await sidecar.metric("breaker_state") == 0


async def test_failure_stands_when_its_hedge_hangs_until_the_deadline(start, oracle):
    in_turn(oracle, once_hedged(oracle, replies(503, {})), hangs)
    sidecar = await start(jev={**HEDGED, "deadline_ms": 2000})
    assert (await sidecar.decide()).reason == "overloaded"
    assert await sidecar.metric("in_flight") == 0


async def test_hedge_that_hangs_does_not_hold_up_a_retry(start, oracle):
    in_turn(oracle, once_hedged(oracle, replies(500, {})), hangs)
    sidecar = await start(jev={**HEDGED, "retries": 1})
    assert (await sidecar.decide()).reason == "applied"
    assert sidecar.records()[0]["legs"][0]["attempts"] == len(oracle.seen) == 3


async def test_hedge_that_hangs_does_not_spend_the_time_of_a_fallback(start, oracle, backup):
    in_turn(oracle, once_hedged(oracle, replies(500, {})), hangs)
    cascade = {"oracles": ["jev", "backup"], "deadline_ms": 5000, "gates": {"backup": GATE}}
    sidecar = await start(jev=HEDGED, oracles={"backup": {"url": backup.url, "pin": PIN}}, queue=cascade)
    assert (await sidecar.decide()).reason == "applied"


async def test_retry_obeys_what_the_hedge_was_told(start, oracle):
    in_turn(oracle, once_its_hedge_has_ended(oracle, replies(500, {})), replies(429, {}, Retry_After="20"))
    await (await start(jev={**HEDGED, "retries": 1})).decide()
    assert len(oracle.seen) == 2


async def test_hedge_takes_no_consults_place(start, oracle):
    in_turn(oracle, hangs, hangs)
    sidecar = await start(jev={**HEDGED, "max_in_flight": 2, "deadline_ms": 2000})
    straggler = asyncio.create_task(sidecar.decide())
    await eventually(lambda: len(oracle.seen) == 2)
    assert (await sidecar.decide()).reason == "applied"
    await straggler


async def test_hedge_is_waited_for_when_the_first_call_fails(start, oracle):
    async def answers_later(request):
        await eventually(lambda: oracle.under_way == 1)
        return await oracle.answers(request)

    in_turn(oracle, once_hedged(oracle, replies(500, {})), answers_later)
    assert (await (await start(jev=HEDGED)).decide()).reason == "applied"


async def test_when_both_fail_the_reason_is_that_of_the_first(start, oracle):
    in_turn(oracle, once_hedged(oracle, replies(503, {})), replies(401, {}))
    sidecar = await start(jev=HEDGED)
    assert (await sidecar.decide()).reason == "overloaded"
    assert await sidecar.metric("credential_fault") == 0


@pytest.mark.slow
async def test_when_every_call_is_slow_hedging_stops_at_a_tenth(start, oracle):
    oracle.delay_s = 0.1
    sidecar = await start(jev=HEDGED)
    for _ in range(4):
        await asyncio.gather(*(sidecar.decide() for _ in range(25)))
    assert 0 < await sidecar.metric("hedges_total") <= 10
    assert len(oracle.seen) <= 110


@pytest.mark.slow
async def test_no_hedge_after_a_rate_limit(start, oracle):
    sidecar = await start(jev={"hedge_ms": 200})
    in_turn(oracle, replies(429, {}))
    await sidecar.decide()
    hedges, oracle.delay_s = await sidecar.metric("hedges_total"), 0.3
    await asyncio.gather(*(sidecar.decide() for _ in range(20)))
    assert await sidecar.metric("hedges_total") == hedges


@pytest.mark.slow
async def test_no_hedge_on_the_breakers_trial(start, oracle):
    sidecar = await start(jev={"hedge_ms": 200, "breaker": {"failures": 1, "cooldown_s": 0.01}})
    in_turn(oracle, replies(500, {}))
    await sidecar.decide()
    await asyncio.sleep(0.02)
    oracle.delay_s = 0.3
    assert (await sidecar.decide()).reason == "applied"
    assert sidecar.records()[-1]["legs"][0]["attempts"] == 1


def test_auto_is_the_95th_percentile_of_the_recent_waits():
    latencies, delays = rationing.Latencies(), []
    for waits in (range(19), range(19, 100), [7] * 500):
        for wait in waits:
            latencies.note(wait)
        delays.append(latencies.late_s)
    assert delays == [None, 94, 7]


@pytest.mark.slow
async def test_auto_hedges_once_it_knows_the_usual_wait(start, oracle):
    sidecar = await start(jev={"hedge_ms": "auto"})
    for _ in range(rationing.LEAST_WAITS):
        await sidecar.decide()
    in_turn(oracle, hangs)
    assert (await sidecar.decide()).reason == "applied"


@pytest.mark.slow
async def test_auto_does_not_take_an_outage_for_the_usual_wait(start, oracle):
    sidecar, oracle.behave = await start(jev={"hedge_ms": "auto"}), hangs
    await asyncio.gather(*(sidecar.decide(headers={"Sidecar-Deadline-Ms": "300"}) for _ in range(40)))
    assert sidecar.service.pipeline.oracles["jev"].state.latencies.late_s is None


def test_budget_is_a_tenth_for_as_long_as_calls_go_on():
    budget, hedges = rationing.HedgeBudget(), 0
    for _ in range(2000):
        budget.note_call()
        hedges += budget.take_one()
    assert hedges == 200


@pytest.mark.parametrize(("retry_after_s", "rest_s"), [(0, 30), (90, 90), (10**6, 3600)])
def test_rest_after_a_rate_limit_ends(retry_after_s, rest_s):
    now = 0
    limits = rationing.KeyLimits(lambda: now)
    limits.note_failure(retry_after_s, is_rate_limit=True)
    now = rest_s - 1
    assert limits.is_resting
    now = rest_s
    assert not limits.is_resting


async def test_no_hedge_beyond_max_in_flight(start, oracle):
    oracle.delay_s = 0.2
    await (await start(jev={**HEDGED, "max_in_flight": 1})).decide()
    assert len(oracle.seen) == 1


async def test_no_hedge_for_a_list_of_models(start, oracle):
    async def lists_slowly(request):
        await asyncio.sleep(0.2)
        return await replies(200, {"models": []})(request)

    oracle.behave_on_get = lists_slowly
    assert (await (await start(jev=HEDGED)).request("GET", "/proxy/jev/v1/models")).status == 200
    assert len(oracle.gets) == 1


async def test_no_hedge_for_a_retry(start, oracle):
    async def answers_slowly(request):
        await asyncio.sleep(1.2)
        return await oracle.answers(request)

    in_turn(oracle, replies(500, {}), answers_slowly)
    assert (await (await start(jev={"hedge_ms": 1000, "retries": 1})).decide()).reason == "applied"
    assert len(oracle.seen) == 2


def test_a_variable_can_switch_it_off(tmp_path):
    assert load(tmp_path, env={"HEDGE": "off"}, jev={"hedge_ms": "${HEDGE}"}).oracles["jev"].hedge_s is None


async def test_audit_makes_just_the_calls_that_it_announces(oracle, processes, tmp_path):
    oracle.delay_s = 0.1
    write_config(tmp_path, oracle.url, jev=HEDGED)
    (tmp_path / "rows.csv").write_text("input,own_answer\na,other\nb,other\n")
    ran = await processes.run_beside("audit", "rows.csv", "--decision", "queue")
    assert f"This makes {len(oracle.seen)} live calls" in ran.out + ran.err


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"hedge_ms": 5000}, "hedge_ms: must be under deadline_ms"),
        ({"keep_warm_s": 0.001}, "keep_warm_s: must be 0, or at least"),
        ({"url": None, "command": ["true"], "hedge_ms": "auto"}, "hedge_ms: is for an oracle with a url"),
        ({"url": None, "command": ["true"], "keep_warm_s": 20}, "keep_warm_s: is for an oracle with a url"),
    ],
)
def test_setting_that_could_not_work_is_refused(given, fault, tmp_path):
    with pytest.raises(BadInput, match=fault):
        load(tmp_path, jev=given)
