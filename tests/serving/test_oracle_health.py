import asyncio

import pytest

from sidecar.runtime.oracles import health, probes
from tests.support.harness import eventually
from tests.support.oracle import PIN, replies, unknown_model

MARCH_2027 = 1803859200


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(probes, "FIRST_PAUSE_S", 0.02)
    monkeypatch.setattr(probes, "LONGEST_PAUSE_S", 0.1)
    monkeypatch.setattr(probes, "LONGEST_BILLED_PAUSE_S", 0.1)


async def test_pin_gauge_holds_through_an_open_breaker_and_other_errors(start, oracle):
    oracle.behave = unknown_model()
    sidecar = await start(jev={"breaker": {"failures": 2, "cooldown_s": 0.5}})
    await sidecar.decide()
    oracle.behave = replies(500, {})
    assert [(await sidecar.decide()).reason for _ in range(2)] == ["upstream_error", "circuit_open"]
    assert await sidecar.metric("pin_retired", oracle="jev", pin=PIN) == 1
    oracle.behave = None
    await asyncio.sleep(0.5)
    await sidecar.decide()
    assert await sidecar.metric("pin_retired") == 0


async def test_probes_find_a_retired_pin_and_its_return_with_no_traffic(start, oracle):
    oracle.behave = unknown_model()
    sidecar = await start(jev={"probe": None})
    await sidecar.metric_becomes("pin_retired", 1)
    await eventually(lambda: len(oracle.seen) >= 3)
    oracle.behave = None
    await sidecar.metric_becomes("pin_retired", 0)
    made = len(oracle.seen)
    await asyncio.sleep(0.3)
    assert len(oracle.seen) == len(sidecar.records("probe")) == await sidecar.metric("probes_total") == made
    assert (sidecar.records(), await sidecar.metric("consults_total")) == ([], 0)


async def test_probe_clears_a_passing_blip(start, oracle):
    sidecar = await start(jev={"probe": None})
    await eventually(lambda: sidecar.records("probe"))
    oracle.behave = unknown_model()
    assert (await sidecar.decide()).reason == "pin_retired"
    oracle.behave = None
    await sidecar.metric_becomes("pin_retired", 0)


async def test_start_up_probe_outlasts_an_outage(start, oracle):
    oracle.behave = replies(503, {})
    sidecar = await start(jev={"probe": None})
    await eventually(lambda: len(oracle.seen) >= 2)
    oracle.behave = unknown_model()
    await sidecar.metric_becomes("pin_retired", 1)


@pytest.mark.parametrize("behave", [replies(500, {}), replies(200, b"<html>")], ids=["errors", "garbage"])
async def test_one_failed_consult_starts_probes_that_confirm_an_outage_and_see_it_end(behave, start, oracle):
    sidecar = await start(jev={"probe": None})
    await eventually(lambda: sidecar.records("probe"))
    oracle.behave = behave
    await sidecar.decide()
    await sidecar.metric_becomes("probe_failing", 1)
    oracle.behave = None
    await sidecar.metric_becomes("probe_failing", 0)


async def test_oracle_that_makes_nothing_of_a_probes_question_is_not_taken_for_dead(start, oracle):
    oracle.behave = replies(200, {"answers": {}})
    sidecar = await start(jev={"probe": None})
    await eventually(lambda: sidecar.records("probe"))
    await asyncio.sleep(0.2)
    assert await sidecar.metric("probe_failing") == 0
    assert len(oracle.seen) == 1


async def test_probe_clears_one_drifted_reply(start, oracle):
    async def drifts_once(request):
        oracle.behave, oracle.model = None, "jev-2"
        reply, oracle.model = await oracle.answers(request), None
        return reply

    sidecar = await start(jev={"probe": None})
    await eventually(lambda: sidecar.records("probe"))
    oracle.behave = drifts_once
    assert (await sidecar.decide()).reason == "unmeasured"
    await sidecar.metric_becomes("model_drift", 0)


async def test_probes_confirm_a_drift_that_lasts(start, oracle):
    oracle.model = "jev-2"
    sidecar = await start(jev={"probe": None})
    await eventually(lambda: len(sidecar.records("probe")) >= 3)
    assert await sidecar.metric("model_drift") == 1


@pytest.mark.parametrize("status", [429, 503, 402])
async def test_probes_obey_retry_after(status, start, oracle):
    oracle.behave = replies(status, {}, Retry_After="60")
    sidecar = await start(jev={"probe": None})
    await eventually(lambda: sidecar.records("probe"))
    sidecar.service.apply(sidecar.service.pipeline.settings)
    await asyncio.sleep(0.3)
    assert len(oracle.seen) + len(oracle.gets) == 1


async def test_idle_probes_notice_a_retirement_in_a_quiet_week(start, oracle):
    sidecar = await start(jev={"probe": True, "api_key_env": None, "probe_idle_s": 0.05})
    await eventually(lambda: len(oracle.seen) >= 2)
    oracle.behave = unknown_model()
    await sidecar.metric_becomes("pin_retired", 1)


@pytest.mark.parametrize(
    "changes",
    [{"jev": {"probe": None, "api_key_env": None}}, {"jev": {"probe": True}, "env": {"SIDECAR_DISABLED": "1"}}],
)
async def test_no_probe_without_a_held_key_or_under_the_kill_switch(changes, start, oracle):
    await start(**changes)
    await asyncio.sleep(0.2)
    assert oracle.seen == oracle.gets == []


async def test_slow_answer_from_before_the_error_does_not_clear_the_gauge(start, oracle):
    release = asyncio.Event()

    async def slow(request):
        await release.wait()
        return await oracle.answers(request)

    oracle.behave = slow
    sidecar = await start()
    early = asyncio.create_task(sidecar.decide())
    await eventually(lambda: oracle.seen)
    oracle.behave = unknown_model()
    await sidecar.decide()
    release.set()
    assert ((await early).reason, await sidecar.metric("pin_retired")) == ("applied", 1)


async def test_with_no_pin_only_quiet_clears_the_gauge(start, oracle, monkeypatch):
    oracle.behave = unknown_model("jev-latest")
    sidecar = await start(jev={"pin": None})
    await sidecar.proxy()
    oracle.behave = None
    await sidecar.proxy()
    assert await sidecar.metric("pin_retired", pin="") == 1
    monkeypatch.setattr(health, "UNPINNED_QUIET_S", 0)
    assert await sidecar.metric("pin_retired", pin="") == 0


@pytest.mark.parametrize(("status", "reason"), [(401, "auth"), (402, "quota")])
async def test_refused_key_is_a_state_that_probes_clear(status, reason, start, oracle):
    oracle.behave = replies(status, {})
    sidecar = await start(jev={"probe": None})
    await sidecar.metric_becomes("credential_fault", 1, reason=reason)
    oracle.behave = None
    await sidecar.metric_becomes("credential_fault", 0)


async def test_missing_key_shows_before_any_traffic(start):
    sidecar = await start(jev={"api_key_env": "NOT_SET"})
    assert await sidecar.metric("credential_fault", reason="unconfigured") == 1
    assert "NOT_SET" in (await sidecar.request("GET", "/status")).json["oracles"]["jev"]["credential_fault"]


@pytest.mark.parametrize(
    ("headers", "date"),
    [
        ({"Sunset": "Mon, 01 Mar 2027 00:00:00 GMT", "Deprecation": "@1700000000"}, MARCH_2027),
        ({"Sunset": "soon", "Deprecation": "@1700000000"}, 0),
        ({"Deprecation": f"@{MARCH_2027}"}, 0),
    ],
)
async def test_only_the_sunset_header_dates_a_retirement(headers, date, start, oracle):
    async def warns(request):
        response = await oracle.answers(request)
        response.headers.update(headers)
        return response

    oracle.behave = warns
    sidecar = await start()
    assert await sidecar.metric("pin_retirement_timestamp_seconds") == 0
    await sidecar.decide()
    assert await sidecar.metric("pin_retirement_timestamp_seconds", pin=PIN) == date


async def test_date_in_the_vendors_model_list_becomes_a_timestamp(start, oracle):
    oracle.listing = {
        "data": [{"id": "other", "shutdown_date": "2027-01-01"}, {"id": PIN, "shutdown_date": "2027-03-01"}]
    }
    sidecar = await start(jev={"probe": None, "protocol": "openai-decisions"})
    await sidecar.metric_becomes("pin_retirement_timestamp_seconds", MARCH_2027)
