"""Kinds of fault that users of similar proxies have reported."""

import asyncio
import gzip
import json
import zlib
from collections import Counter

import pytest
from aiohttp import web

from sidecar.core.encodings import zstd
from tests.support.harness import KEY, QUESTION, SYSTEMONE, eventually
from tests.support.oracle import PIN, drips, hangs, replies, unknown_model

COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


@pytest.mark.parametrize("encoding", COMPRESS)
async def test_framing_and_hop_headers_do_not_cross(encoding, start, oracle):
    sent = json.dumps({**SYSTEMONE, "model": PIN}).encode()

    async def chunks():
        packed = COMPRESS[encoding](sent)
        yield packed[:9]
        yield packed[9:]

    async def chunked_and_compressed(request):
        response = web.StreamResponse(
            headers={"Content-Encoding": encoding, "Connection": "X-Hop", "X-Hop": "1", "X-End": "1"}
        )
        await response.prepare(request)
        await response.write(COMPRESS[encoding]((await oracle.answers(request)).body))
        return response

    oracle.behave = chunked_and_compressed
    headers = {"Content-Encoding": encoding, "Connection": "X-Hop", "X-Hop": "1", "X-End": "1", "Sidecar-Key": "k"}
    response = await (await start()).proxy(chunks(), headers)
    (seen,) = oracle.seen
    assert (seen.body, response.json["answers"]["queue"]["choice"]) == (sent, "billing")
    for headers, body in ((seen.headers, seen.body), (response.headers, response.body)):
        assert (headers["Content-Length"], headers["X-End"]) == (str(len(body)), "1")
        assert not any(name in headers for name in ("Content-Encoding", "Transfer-Encoding", "X-Hop", "Sidecar-Key"))


async def test_dead_keep_alive_connections_cost_no_consult(start, oracle):
    used = set()

    async def drops_the_second_request(request):
        if request.transport in used:
            request.transport.close()
        used.add(request.transport)
        return await oracle.answers(request)

    oracle.behave = drops_the_second_request
    sidecar = await start(jev={"breaker": {"failures": 1}})
    for _ in range(4):
        assert {r.reason for r in await asyncio.gather(*(sidecar.decide() for _ in range(8)))} == {"applied"}
    assert len(oracle.seen) > 32


@pytest.mark.slow
async def test_our_own_queue_is_not_blamed_on_the_oracle(start, oracle):
    release = asyncio.Event()

    async def waits(request):
        await release.wait()
        return await oracle.answers(request)

    oracle.behave = waits
    sidecar = await start(jev={"max_in_flight": 120, "breaker": {"failures": 1}, "deadline_ms": 20_000})
    calls = [asyncio.create_task(sidecar.decide()) for _ in range(200)]
    await eventually(lambda: sum(call.done() for call in calls) == 80 and oracle.under_way == 120)
    assert await sidecar.metric("in_flight") == 120
    release.set()
    assert Counter(r.reason for r in await asyncio.gather(*calls)) == {"applied": 120, "shed": 80}
    assert await sidecar.metric("breaker_state") == await sidecar.metric("in_flight") == 0


async def test_cookies_are_not_shared_between_callers(start, oracle):
    oracle.behave = replies(400, {}, Set_Cookie="session=first-caller")
    sidecar = await start(jev={"url": f"http://localhost:{oracle.port}"})
    assert "Set-Cookie" not in (await sidecar.proxy()).headers
    await sidecar.proxy(headers={"Cookie": "mine=1"})
    assert "Cookie" not in oracle.seen[1].headers


async def test_key_order_and_numbers_reach_oracle_and_log_unchanged(start, oracle):
    state = b'{"z":123456789012345678901234567890,"a":1.0}'
    questions = b'{"q":{"type":"choice","criteria":{"zebra":null,"apple":null,"mango":null}}}'
    sidecar = await start()
    await sidecar.proxy(b'{"state":%s,"model":"jev-latest","questions":%s}' % (state, questions))
    await sidecar.request("POST", "/v1/decide/queue", b'{"input":%s,"own_answer":1}' % state)
    assert oracle.seen[0].body == b'{"state":%s,"model":"jev-1.13.0","questions":%s}' % (state, questions)
    assert state in oracle.seen[1].body
    (stored,) = [path.read_bytes() for path in sidecar.log_dir.iterdir()]
    assert stored.count(state) == 2
    assert b'["zebra","apple","mango"]' in stored


async def test_deadline_covers_the_body_and_closes_the_socket(start, oracle):
    oracle.behave = drips
    assert (await (await start(jev={"deadline_ms": 200})).proxy()).reason == "timeout"
    await eventually(lambda: oracle.under_way == 0, patience_s=5)


@pytest.mark.parametrize("behave", [replies(500, {}), hangs])
@pytest.mark.slow
async def test_breaker_trips_under_asyncio_and_recovers(behave, start, oracle):
    oracle.behave = behave
    sidecar = await start(jev={"deadline_ms": 300, "breaker": {"failures": 3, "cooldown_s": 1}})
    reasons = [(await sidecar.decide()).reason for _ in range(4)]
    assert (reasons[3], len(oracle.seen), await sidecar.metric("breaker_state")) == ("circuit_open", 3, 2)
    oracle.behave = None
    await asyncio.sleep(1)
    assert ((await sidecar.decide()).reason, await sidecar.metric("breaker_state")) == ("applied", 0)


async def test_one_caller_cannot_trip_the_breaker_for_all(start, oracle):
    sidecar = await start(jev={"api_key_env": None})
    for reason, behave, headers in (
        ("timeout", hangs, {"Sidecar-Deadline-Ms": "1"}),
        ("bad_request", replies(422, {}), {}),
        ("auth", replies(401, {}), {}),
        ("rate_limited", replies(429, {}), {}),
        ("pin_retired", unknown_model(), {}),
    ):
        oracle.behave = behave
        assert {(await sidecar.proxy(headers=headers)).reason for _ in range(50)} == {reason}
    oracle.behave = None
    assert (await sidecar.proxy()).reason == "answered"


async def test_dead_pin_does_not_cut_off_its_host(start, oracle):
    async def only_the_new_one(request):
        return await (unknown_model() if PIN.encode() in await request.read() else oracle.answers)(request)

    oracle.behave = only_the_new_one
    sidecar = await start(jev={"breaker": {"failures": 1}}, oracles={"next": {"url": oracle.url, "pin": "jev-1.14.0"}})
    assert (await sidecar.proxy()).reason == "pin_retired"
    assert (await sidecar.proxy(path="/next/v1/systemone")).reason == "answered"
    assert await sidecar.metric("pin_retired", oracle="jev", pin=PIN) == await sidecar.metric("pin_retired") == 1


@pytest.mark.parametrize(("shares", "reason"), [([0.33] * 3, "answered"), ([0] * 200, "malformed")])
async def test_rounded_probabilities_pass_and_all_zeros_do_not(shares, reason, start, oracle):
    shares = {f"o{index}": share for index, share in enumerate(shares)}
    reply = json.dumps({"answers": {"q": {"type": "choice", "choice": "o0", "confidence": 0, "probabilities": shares}}})
    oracle.behave = replies(200, reply.encode())
    questions = {"q": {**QUESTION, "criteria": dict.fromkeys(shares)}}
    response = await (await start()).proxy({**SYSTEMONE, "questions": questions})
    assert (response.reason, response.body == reply.encode()) == (reason, reason == "answered")


@pytest.mark.parametrize("status", [200, 400, 401])
async def test_key_is_trimmed_and_appears_nowhere(status, start, oracle, caplog):
    oracle.behave = replies(status, {"model": KEY, "error": {"message": f"Bearer {KEY} is odd"}}, X_Echo=KEY)
    sidecar = await start(env={"JEV_KEY": KEY + "\n"})
    responses = [await sidecar.proxy(), await sidecar.decide()]
    responses += [await sidecar.request("GET", path) for path in ("/metrics", "/status")]
    assert oracle.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert KEY not in repr([responses, sidecar.records(), caplog.text])


async def test_callers_own_key_is_passed_on_and_not_logged(start, oracle):
    oracle.behave = replies(401, {"error": {"message": "Incorrect API key: sk-callers-own"}})
    sidecar = await start(jev={"api_key_env": None})
    for call in (sidecar.proxy, sidecar.decide):
        await call(headers={"Authorization": "Bearer sk-callers-own"})
    assert [seen.headers["Authorization"] for seen in oracle.seen] == ["Bearer sk-callers-own"] * 2
    assert "sk-callers-own" not in repr(sidecar.records())
