"""A working oracle's answers get through: neither its own bad moments, nor a caller, nor our lag cut it off."""

import asyncio
import json
import random
import sys
import threading
import time
from collections import Counter

import pytest

from sidecar.core.deadline import Deadline
from sidecar.runtime.offload import by_size
from tests.support.harness import SYSTEMONE, eventually, write_config
from tests.support.oracle import hangs, replies
from tests.support.wire import read_request

HAIR_TRIGGER = {"breaker": {"failures": 1}}
# In a process of its own, since the callers keep this one busy.
INSTANT_ORACLE = """
import asyncio
from tests.support.oracle import FakeOracle
async def main():
    async with FakeOracle() as oracle:
        print(oracle.url, flush=True)
        await asyncio.sleep(120)
asyncio.run(main())
"""


@pytest.mark.parametrize(("failure", "share", "heard"), [(hangs, 0.05, 0.9), (replies(500, {}), 0.3, 0.6)])
@pytest.mark.slow
async def test_batches_with_some_failures_are_still_heard(failure, share, heard, start, oracle):
    chance = random.Random(1)

    async def sometimes(request):
        return await (failure if chance.random() < share else oracle.answers)(request)

    oracle.behave = sometimes
    sidecar = await start(jev={"deadline_ms": 2000})
    reasons = Counter()
    for _ in range(3):
        reasons.update(r.reason for r in await asyncio.gather(*(sidecar.decide() for _ in range(100))))
    assert reasons["applied"] >= heard * 300, reasons


@pytest.mark.slow
async def test_oracle_gets_its_whole_deadline_however_many_calls_are_under_way(start, oracle):
    sidecar = await start(jev={"deadline_ms": 1500})
    oracle.behave = hangs
    await asyncio.gather(*(sidecar.decide() for _ in range(200)))
    assert min(record["elapsed_ms"] for record in sidecar.records() if record["reason"] == "timeout") >= 1495


@pytest.mark.parametrize(
    ("now", "timed_out_at", "callers_s", "counts"),
    [(0.001, 2.001, 9, True), (0.3, 2.001, 9, False), (0.001, 2.3, 9, False), (0.001, 1.991, 1.99, False)],
    ids=["on time", "started late", "timer late", "shortened by the caller"],
)
def test_timeout_counts_only_if_the_oracle_had_its_time(now, timed_out_at, callers_s, counts):
    assert Deadline(0, 2, callers_s).time_budget(2, now).was_given_in_full(timed_out_at) is counts


@pytest.mark.parametrize("stall_s", [0.25, 0.5], ids=["within the deadline", "past it"])
@pytest.mark.slow
async def test_stall_of_our_own_is_not_blamed_on_the_oracle(stall_s, start, oracle):
    async def stalls_the_shared_loop(request):
        time.sleep(stall_s)
        await hangs(request)

    oracle.behave = stalls_the_shared_loop
    sidecar = await start(jev={**HAIR_TRIGGER, "deadline_ms": 400})
    assert (await sidecar.decide()).reason == "timeout"
    assert await sidecar.metric("breaker_state") == 0


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.slow
async def test_reply_that_waits_behind_other_large_bodies_is_not_blamed_on_the_oracle(retries, start, oracle):
    oracle.behave, go_on = replies(400, {"echo": "x" * 300_000}), threading.Event()
    sidecar = await start(jev={**HAIR_TRIGGER, "deadline_ms": 300, "retries": retries})
    other_work = asyncio.ensure_future(by_size(300_000, go_on.wait, 10))
    assert (await sidecar.proxy()).reason == "shed"
    go_on.set()
    await other_work
    assert await sidecar.metric("breaker_state") == 0


@pytest.mark.slow
async def test_two_thousand_callers_are_answered_or_shed_and_leave_the_breaker_closed(processes, tmp_path):
    resource = pytest.importorskip("resource")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    oracle = processes.spawn(sys.executable, "-c", INSTANT_ORACLE).wait_for(r"http\S+")[0]
    write_config(tmp_path, oracle, jev={"deadline_ms": 200})
    port = int(processes.serve().url.rpartition(":")[2])
    body, reasons = b'{"input": "x", "own_answer": "other"}', Counter()
    request = b"POST /v1/decide/queue HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)

    async def keep_calling(reader, writer):
        for _ in range(5):
            writer.write(request)
            reasons[json.loads(await read_request(reader))["reason"]] += 1
        writer.close()

    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(2000)]
    await asyncio.gather(*(keep_calling(*connection) for connection in connections))
    assert reasons.keys() <= {"applied", "shed", "timeout"}, reasons
    assert reasons["applied"] > 0, reasons
    assert reasons["shed"] > reasons["timeout"], reasons


async def test_caller_who_asks_for_raw_scores_gets_them(start, oracle):
    logits = [{"label": "POSITIVE", "score": 4.2}, {"label": "NEGATIVE", "score": -3.9}]
    oracle.behave = replies(200, logits)
    sidecar = await start(jev={**HAIR_TRIGGER, "protocol": "classifier"})
    response = await sidecar.proxy({"inputs": "x", "parameters": {"function_to_apply": "none"}}, path="/jev")
    assert response.json == logits


@pytest.mark.parametrize(
    ("changes", "behave", "reason"),
    [
        ({}, replies(200, {"answers": {}}), "malformed"),
        ({"model": "another"}, replies(500, {}), "upstream_error"),
        ({"model": "another"}, replies(403, {}), "auth"),
        ({"model": "another"}, hangs, "timeout"),
    ],
)
async def test_what_a_drop_in_caller_asked_for_never_opens_the_breaker(changes, behave, reason, start, oracle):
    oracle.behave = behave
    sidecar = await start(jev={**HAIR_TRIGGER, "deadline_ms": 300 if behave is hangs else 5000})
    assert (await sidecar.proxy(SYSTEMONE | changes)).reason == reason
    await eventually(lambda: not oracle.under_way)
    assert await sidecar.metric("breaker_state") == 0


@pytest.mark.parametrize(("accept", "state"), [("application/json", 2), ("text/csv", 0)])
async def test_reply_that_is_not_json_counts_unless_the_caller_asked_for_that(accept, state, start, oracle):
    oracle.behave = replies(200, b"<html>maintenance</html>")
    sidecar = await start(jev=HAIR_TRIGGER)
    await sidecar.proxy(headers={"Accept": accept})
    assert await sidecar.metric("breaker_state") == state


@pytest.mark.parametrize(("upload_s", "counts"), [(0.3, True), (0.8, False)])
def test_body_that_is_a_little_late_does_not_spare_a_dead_oracle(upload_s, counts):
    assert Deadline(0, 2, upload_s=upload_s).time_budget(2, upload_s).was_given_in_full(2) is counts


CALLERS_KEYS = {"api_key_env": None, **HAIR_TRIGGER}
LIMITED, OTHER = {"Authorization": "Bearer limited-key"}, {"Authorization": "Bearer another-key"}


async def test_timeout_after_one_callers_rate_limit_leaves_the_breaker_closed(start, oracle):
    behaviours = [replies(429, {}, Retry_After="0.1"), hangs]
    oracle.behave = lambda request: (behaviours.pop(0) if behaviours else oracle.answers)(request)
    sidecar = await start(jev={**CALLERS_KEYS, "retries": 1, "deadline_ms": 1000})
    assert (await sidecar.proxy(headers=LIMITED)).reason == "rate_limited"
    assert len(oracle.seen) == 2
    assert (await sidecar.proxy(headers=OTHER)).reason == "answered"


async def test_retry_that_could_not_finish_is_not_sent(start, oracle):
    sidecar, oracle.delay_s = await start(jev={**CALLERS_KEYS, "retries": 1}), 0.6
    await sidecar.proxy(headers=OTHER)
    oracle.delay_s, oracle.behave = 0, replies(429, {}, Retry_After="4.5")
    assert (await sidecar.proxy(headers=LIMITED)).reason == "rate_limited"
    assert len(oracle.seen) == 2


@pytest.mark.slow
async def test_rate_limit_rests_the_hedges_of_that_key_alone(start, oracle):
    sidecar, oracle.behave = await start(jev={**CALLERS_KEYS, "hedge_ms": 500}), replies(429, {})
    await sidecar.proxy(headers=LIMITED)
    oracle.behave, oracle.delay_s = None, 0.8
    await sidecar.proxy(headers=LIMITED)
    await sidecar.proxy(headers=OTHER)
    assert [record["legs"][0]["attempts"] for record in sidecar.records()] == [1, 1, 2]
