"""A share of cases also goes to a successor, behind the reply."""

import asyncio

import pytest

from sidecar.core.case import Case, draw
from tests.support.harness import eventually
from tests.support.oracle import PIN, hangs, replies, unknown_model
from tests.support.successor import FALLBACK, MIRROR, NEXT_KEY, NEXT_PIN, with_successor
from tests.support.triage import decide_all, triage

ROUTES = pytest.mark.parametrize("route", ["decide", "proxy"])
OWN_KEY = {"api_key_env": None}


async def mirrored(sidecar):
    await sidecar.service.pipeline.drain()
    return sidecar.records("mirror")


@ROUTES
async def test_it_is_asked_with_its_own_pin_and_key_and_is_no_second_consult(route, start, backup):
    sidecar = await start(**with_successor(backup.url, MIRROR))
    await getattr(sidecar, route)()
    (mirror,), (consult,) = await mirrored(sidecar), sidecar.records()
    assert (backup.seen[0].json["model"], backup.seen[0].headers["Authorization"]) == (NEXT_PIN, f"Bearer {NEXT_KEY}")
    assert (mirror["mirror_of"], mirror["emitted"], mirror["ts"]) == (consult["id"], consult["emitted"], consult["ts"])
    (leg,) = mirror["legs"]
    assert (leg["oracle"], leg["model"], leg["calls"]) == ("next", NEXT_PIN, {"mirror": 1})
    assert leg["reason"] == {"decide": "shadow", "proxy": "answered"}[route]
    assert [each["oracle"] for each in consult["legs"]] == ["jev"]
    counts = {name: await sidecar.metric(f"{name}_total") for name in ("consults", "legs", "mirrors", "calls")}
    assert counts == {"consults": 1, "legs": 1, "mirrors": 1, "calls": 2}


@pytest.mark.parametrize("mode", ["shadow", "enforce"])
async def test_it_gets_every_question_in_its_own_protocol(mode, start, backup):
    sidecar = await start(**with_successor(backup.url, MIRROR, protocol="openai-chat"), **triage(mode=mode))
    await decide_all(sidecar)
    (mirror,) = await mirrored(sidecar)
    answered = {q["id"]: q["oracle_answer"] for leg in mirror["legs"] for q in leg["questions"]}
    assert (answered, len(backup.seen)) == ({"queue": "billing", "urgent": True, "severity": 1, "page": True}, 3)


async def test_the_share_is_by_a_hash_of_the_case(start, backup):
    sidecar = await start(**with_successor(backup.url, {"mirror": {"oracle": "next", "share": 0.3}}))
    for key in (keys := [f"T-{number}" for number in range(40)]):
        await sidecar.decide(key=key)
    wanted = [key for key in keys if draw("mirror", "jev", Case(key, None)) < 0.3]
    assert sorted(each["key"] for each in await mirrored(sidecar)) == sorted(wanted)
    assert 5 < len(wanted) < 20


@ROUTES
async def test_hanging_mirror_delays_no_reply_and_fills_only_its_own_limit(route, start, oracle, backup):
    backup.behave = hangs
    changes = with_successor(backup.url, MIRROR, max_in_flight=2, deadline_ms=60_000)
    sidecar = await start(**changes)
    assert [(await getattr(sidecar, route)()).status for _ in range(5)] == [200] * 5
    await eventually(lambda: backup.under_way == 2 and len(sidecar.records("mirror")) == 3)
    assert {each["reason"] for each in sidecar.records("mirror")} == {"shed"}
    backup.behave = None
    assert (await sidecar.proxy(path="/next/v1/systemone")).reason == "answered"
    for task in sidecar.service.pipeline.background:
        task.cancel()


async def test_failing_mirror_opens_only_its_own_breaker(start, backup):
    backup.behave = replies(500, {})
    sidecar = await start(**with_successor(backup.url, MIRROR, breaker={"failures": 2}, retries=2))
    for _ in range(4):
        await sidecar.decide()
        reasons = [each["reason"] for each in await mirrored(sidecar)]
    assert (reasons, len(backup.seen)) == (["upstream_error"] * 2 + ["circuit_open"] * 2, 2)
    backup.behave = None
    assert (await sidecar.proxy(path="/next/v1/systemone")).reason == "answered"


async def test_hanging_mirrors_hold_no_memory_that_callers_need(start, backup):
    release = asyncio.Event()

    async def waits(request):
        await release.wait()
        return await backup.answers(request)

    backup.behave = waits
    sidecar = await start(**with_successor(backup.url, MIRROR, deadline_ms=60_000), max_body_mb=1, max_buffered_mb=4)
    assert {(await sidecar.decide("x" * 100_000)).reason for _ in range(30)} == {"applied"}
    assert (sidecar.service.byte_budgets.requests.held, 0 < backup.under_way <= 3) == (0, True)
    release.set()
    assert len(await mirrored(sidecar)) == 30


@ROUTES
async def test_oracle_that_was_asked_anyway_is_not_asked_again(route, start, oracle, backup):
    oracle.behave = unknown_model()
    sidecar = await start(**with_successor(backup.url, MIRROR | FALLBACK), queue={"oracles": ["jev", "next"]})
    await getattr(sidecar, route)()
    assert (await mirrored(sidecar), len(backup.seen)) == ([], 1)


async def test_its_gate_applies_nothing_as_a_mirror(start, backup):
    gates = {"next": {"threshold": 0.5, "reason": "a test"}}
    sidecar = await start(**with_successor(backup.url, MIRROR), queue={"oracles": ["jev", "next"], "gates": gates})
    assert (await sidecar.decide()).json["answer"] == "other"
    assert (await mirrored(sidecar))[0]["legs"][0]["reason"] == "shadow"


@ROUTES
@pytest.mark.parametrize("is_same_origin", [True, False])
async def test_a_caller_s_key_goes_only_to_the_same_origin(route, is_same_origin, start, oracle, backup):
    at = oracle if is_same_origin else backup
    sidecar = await start(**with_successor(at.url, MIRROR | OWN_KEY, **OWN_KEY))
    await getattr(sidecar, route)(headers={"Authorization": "Bearer sk-callers-own"})
    await mirrored(sidecar)
    (seen,) = (each for each in at.seen if each.json["model"] != PIN)
    assert ("Authorization" in seen.headers) is is_same_origin


@pytest.mark.parametrize("changes", [{"mode": "off"}, {"precondition": "`false`"}, {}])
async def test_consult_that_asked_nobody_or_whose_key_was_refused_is_not_mirrored(changes, start, oracle, backup):
    oracle.behave = replies(401, {})
    sidecar = await start(**with_successor(backup.url, MIRROR | OWN_KEY), queue=changes)
    await sidecar.decide()
    assert (await mirrored(sidecar), backup.seen) == ([], [])
