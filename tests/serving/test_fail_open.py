"""Whatever the oracle does, the application gets its own answer back, and one record says why."""

import asyncio
import gzip

import pytest

from sidecar.core import records
from sidecar.core.reasons import Reason
from sidecar.protocols.systemone import SystemOne
from tests.support.harness import DEAD_URL
from tests.support.oracle import PIN, drips, hangs, replies, resets, unknown_model

# Parsing this and writing it again would change it in five ways.
OWN = b'{"z": 123456789012345678901234567890,\n "a": [1.0, 1e2, "\\u00e9"]}'
BODY = b'{"input": "I was charged twice", "own_answer": %s}' % OWN
SHORT = {"jev": {"deadline_ms": 100}}


def answer(**fields):
    wire = {"type": "choice", "choice": "billing", "confidence": 0.99, "probabilities": {"billing": 0.99}, **fields}
    return replies(200, {"model": PIN, "answers": {"queue": wire}})


FAILURES = {
    "over budget": ("over_budget", None, {"jev": {"budget": {"calls_per_day": 0}}}),
    "kill switch": ("disabled", None, {"env": {"SIDECAR_DISABLED": "1"}}),
    "mode off": ("disabled", None, {"queue": {"mode": "off"}}),
    "precondition false": ("precondition", None, {"queue": {"precondition": "input == 'no'"}}),
    "precondition truthy": ("precondition", None, {"queue": {"precondition": "input"}}),
    "precondition raises": ("precondition", None, {"queue": {"precondition": "length(missing) > `1`"}}),
    "no key": ("unconfigured", None, {"jev": {"api_key_env": "NOT_SET"}}),
    "placeholder key": ("unconfigured", None, {"env": {"JEV_KEY": "${JEV_KEY}"}}),
    "hanging": ("timeout", hangs, SHORT),
    "dripping": ("timeout", drips, SHORT),
    "refusing connections": ("unreachable", None, {"jev": {"url": DEAD_URL}}),
    "resetting": ("unreachable", resets, {}),
    "raising": ("upstream_error", replies(500, b"Traceback"), {}),
    "error in a 200": ("upstream_error", replies(200, {"error": {"message": "Oops", "code": 500}}), {}),
    "overloaded": ("overloaded", replies(529, {}), {}),
    "rate-limited": ("rate_limited", replies(429, {}), {}),
    "wrong key": ("auth", replies(401, {}), {}),
    "no credit": ("quota", replies(402, {}), {}),
    "retired": ("pin_retired", unknown_model(), {}),
    "no answers": ("malformed", replies(200, {"model": PIN, "answers": {}}), {}),
    "not JSON": ("malformed", replies(200, b"\xff<html>"), {}),
    "deep reply": ("malformed", replies(200, b"[" * 100_000), {}),
    "option never offered": ("malformed", answer(choice="legal"), {}),
    "NaN": ("malformed", answer(confidence=float("nan")), {}),
    "score out of range": ("malformed", answer(probabilities={"billing": 7}), {}),
    "score is a switch": ("malformed", answer(probabilities={"billing": True}), {}),
    "bomb": ("malformed", replies(200, gzip.compress(b" " * 2**22), Content_Encoding="gzip"), {"max_body_mb": 1}),
    "rejected": ("bad_request", replies(422, {"detail": []}), {}),
    "declined": ("refused", answer(type="refusal"), {}),
    "no gate": ("unmeasured", None, {"queue": {"gates": None}}),
    "below threshold": ("below_threshold", answer(probabilities={"billing": 0.89, "other": 0.11}), {}),
}


def assert_fell_back(sidecar, response, reason):
    assert (response.status, response.json["source"], response.json["reason"]) == (200, "own", reason)
    assert response.body.startswith(b'{"answer":%s,' % OWN)
    (record,) = [record for record in sidecar.records() if record["id"] == response.json["consult_id"]]
    assert record["reason"] == reason
    assert record["emitted"]["answer"]["z"] == 123456789012345678901234567890


@pytest.mark.parametrize("case", FAILURES)
async def test_failure_returns_own_answer_unchanged(case, start, oracle):
    reason, oracle.behave, changes = FAILURES[case]
    sidecar = await start(**changes)
    assert_fell_back(sidecar, await sidecar.request("POST", "/v1/decide/queue", BODY), reason)
    assert len(sidecar.records()) == 1
    assert await sidecar.metric("consults_total") == await sidecar.metric("consults_total", reason=reason) == 1
    if reason in ("disabled", "precondition", "unconfigured", "over_budget"):
        assert not oracle.seen


@pytest.mark.parametrize("route", ["decide", "proxy"])
async def test_answer_after_the_deadline_is_not_waited_for(route, start, oracle):
    oracle.delay_s = 1
    sidecar = await start(**SHORT)
    assert (await getattr(sidecar, route)()).reason == "timeout"


async def test_open_circuit_returns_own_answer_unchanged(start, oracle):
    oracle.behave = replies(500, {})
    sidecar = await start(jev={"breaker": {"failures": 1}})
    await sidecar.decide()
    assert_fell_back(sidecar, await sidecar.request("POST", "/v1/decide/queue", BODY), "circuit_open")


async def test_shedding_returns_own_answer_unchanged(start, oracle):
    oracle.behave = hangs
    sidecar = await start(jev={"max_in_flight": 1, "deadline_ms": 500})
    both = await asyncio.gather(*(sidecar.request("POST", "/v1/decide/queue", BODY) for _ in range(2)))
    for response, reason in zip(sorted(both, key=lambda r: r.reason), ("shed", "timeout"), strict=True):
        assert_fell_back(sidecar, response, reason)


@pytest.mark.parametrize("step", ["build_all", "read_answer"])
async def test_our_own_bug_fails_open_and_shows(step, start, monkeypatch):
    def bug(*_):
        raise RuntimeError("a bug")

    monkeypatch.setattr(SystemOne, step, bug)
    sidecar = await start(jev={"breaker": {"failures": 1}})
    assert_fell_back(sidecar, await sidecar.request("POST", "/v1/decide/queue", BODY), "internal")
    assert await sidecar.metric("last_internal_error_timestamp_seconds") > 0
    assert await sidecar.metric("breaker_state") == 0


async def test_record_that_cannot_be_built_is_still_accounted_for(start, monkeypatch):
    monkeypatch.setattr(records, "consult_line", None)
    sidecar = await start()
    response = await sidecar.decide()
    (record,) = sidecar.records()
    assert (record["id"], record["reason"], record["incomplete"]) == (response.json["consult_id"], "applied", True)


def test_every_reason_to_keep_the_own_answer_is_covered():
    elsewhere = {"circuit_open", "shed", "internal", "agreed", "shadow"}
    assert {reason for reason, _, _ in FAILURES.values()} | elsewhere == set(Reason) - {"answered", "applied"}


NOT_SENTINELS = {"mode off", "rejected", "no gate", "below threshold"}


@pytest.mark.parametrize("case", [c for c in FAILURES if c not in NOT_SENTINELS and not c.startswith("precondition")])
async def test_drop_in_failure_is_a_sentinel(case, start, oracle):
    reason, oracle.behave, changes = FAILURES[case]
    sidecar = await start(**changes)
    response = await sidecar.proxy()
    (record,) = sidecar.records()
    assert (response.status, response.reason, record["reason"]) == (424, reason, reason)
    assert response.json["sentinel"] == {"reason": reason, "consult_id": record["id"], "oracle": "jev"}
    assert response.headers["Sidecar-Consult-Id"] == record["id"]
    assert reason in response.json["error"]["message"]
