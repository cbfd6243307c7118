"""Short of CPU, the sidecar serves what it can, sheds the rest in time, and logs every consult."""

import asyncio
import json
import socket
import sys
import time
from types import SimpleNamespace

import pytest

from sidecar.runtime import admission, pipeline
from sidecar.runtime.oracles.oracle import build_oracles, live_transports
from sidecar.runtime.pipeline import Pipeline
from sidecar.runtime.request import Arrival
from sidecar.server.decide import read_decide
from tests.support.harness import SYSTEMONE, eventually, load
from tests.support.oracle import PIN

BODY = b'{"input": "x", "own_answer": "other"}'


class SlowCpu:
    """An admission queue on a clock that only work moves."""

    def __init__(self, call_s, shed_s=0.0):
        self.now, self._cost_s = 0.0, {True: call_s, False: shed_s}
        self._queue = admission.AdmissionQueue(lambda: self.now)

    async def consult(self, deadline_s, arrived_at=None):
        """Whether it was admitted, and how long after its arrival it ended."""
        arrived_at = self.now if arrived_at is None else arrived_at
        is_admitted = await self._queue.enter(arrived_at, arrived_at + deadline_s)
        self.now += self._cost_s[is_admitted]
        return is_admitted, self.now - arrived_at

    async def burst(self, count, deadline_s, age_s=0.0):
        return await asyncio.gather(*[self.consult(deadline_s, self.now - age_s) for _ in range(count)])

    async def steady(self, rate, seconds, deadline_s):
        began, consults = self.now, []
        for number in range(int(rate * seconds)):
            while self.now < (due := began + number / rate):
                await asyncio.sleep(0)
                self.now += 0.0005
            consults.append(asyncio.create_task(self.consult(deadline_s, due)))
        return await asyncio.gather(*consults)


def admitted(results):
    return [took_s for is_admitted, took_s in results if is_admitted]


async def test_burst_that_fits_its_deadline_is_served_whole():
    assert len(admitted(await SlowCpu(0.005).burst(190, deadline_s=2))) == 190


async def test_burst_that_does_not_fit_is_served_in_part_and_the_rest_is_shed_in_time():
    results = await SlowCpu(0.005, 0.0005).burst(500, deadline_s=1)
    assert len(admitted(results)) >= 90
    assert max(took_s for _, took_s in results) < 1


@pytest.mark.parametrize("deadline_s", [0.5, 2])
async def test_at_twice_capacity_all_end_in_time_and_the_spare_cpu_goes_to_calls(deadline_s):
    results = await SlowCpu(0.005, 0.0015).steady(400, 6, deadline_s)
    assert max(took_s for _, took_s in results) < deadline_s
    assert len(admitted(results)) > 0.2 * len(results)
    # Its start looks like a burst. After that the shed must not wait, which would tie up their connections.
    shed = sorted(took_s for is_admitted, took_s in results[-800:] if not is_admitted)
    assert shed[len(shed) // 2] < deadline_s / 10


async def test_once_an_overload_is_over_nothing_is_shed():
    cpu = SlowCpu(0.005, 0.0015)
    await cpu.steady(400, 2, deadline_s=0.5)
    cpu.now += 1
    assert len(admitted(await cpu.burst(45, deadline_s=0.5))) == 45


@pytest.mark.parametrize(("count", "deadline_s"), [(1, 0.1), (10, 0.3)])
async def test_pauses_of_a_throttled_cpu_shed_nothing_while_it_keeps_up(count, deadline_s):
    cpu = SlowCpu(0.001)
    for _ in range(20):
        cpu.now += 0.08
        assert len(admitted(await cpu.burst(count, deadline_s, age_s=0.08))) == count


async def test_caller_with_a_hopeless_deadline_costs_the_others_nothing():
    cpu = SlowCpu(0.005)
    first = asyncio.gather(cpu.burst(80, deadline_s=2), cpu.burst(50, deadline_s=0.001))
    while cpu.now < 0.1:
        await asyncio.sleep(0)
    later, (others, hopeless) = await cpu.burst(110, deadline_s=2), await first
    assert (len(admitted(others + later)), admitted(hopeless)) == (190, [])


async def consult_aged(settings, age_s):
    request = read_decide(settings.decisions["queue"], BODY, Arrival(at=time.monotonic() - age_s))
    recorded = []
    async with live_transports() as transports:
        told = (
            await Pipeline(settings, build_oracles(settings, transports, None), [recorded.append]).consult(request)
        ).consult
    return told, recorded


@pytest.mark.parametrize(("mode", "reply"), [("enforce", "shed"), ("shadow", "shadow")])
async def test_shed_consult_calls_no_oracle_and_is_recorded_before_its_reply(mode, reply, oracle, backup, tmp_path):
    cascade = {"oracles": {"backup": {"url": backup.url, "pin": PIN}}}
    settings = load(tmp_path, oracle.url, queue={"oracles": ["jev", "backup"], "mode": mode}, **cascade)
    told, (record,) = await consult_aged(settings, age_s=60)
    assert (told.reason, told.id, told.settlements[0].emitted) == (reply, record.id, b'"other"')
    assert [(leg.oracle, leg.role, leg.reason, len(leg.asked)) for leg in record.legs] == [
        ("jev", "first", "shed", 1),
        ("backup", "fallback", "shed", 1),
    ]
    assert (record.reason, oracle.seen, backup.seen) == ("shed", [], [])


async def test_overload_does_not_hide_a_failed_precondition(oracle, tmp_path):
    told, _ = await consult_aged(load(tmp_path, oracle.url, queue={"precondition": "`false`"}), age_s=60)
    assert told.reason == "precondition"


@pytest.mark.parametrize(("past_s", "reason"), [(-0.001, "applied"), (0.05, "applied"), (1, "shed")])
async def test_answer_is_not_applied_clearly_after_the_deadline(past_s, reason, start, oracle, monkeypatch):
    sidecar = await start(jev={"breaker": {"failures": 1}, "deadline_ms": 5000})
    clock = SimpleNamespace(monotonic=time.monotonic)
    monkeypatch.setattr(pipeline, "time", clock)

    async def answers_as_the_sidecar_pauses(request):
        clock.monotonic = lambda: time.monotonic() + 5 + past_s
        return await oracle.answers(request)

    oracle.behave = answers_as_the_sidecar_pauses
    response = await sidecar.decide()
    (record,) = sidecar.records()
    assert (response.reason, record["reason"]) == (reason, reason)
    assert response.json["answer"] == record["emitted"]["answer"] == ("billing" if reason == "applied" else "other")
    assert await sidecar.metric("breaker_state") == 0


@pytest.mark.parametrize(("first_age_s", "reason"), [(0, "applied"), (60, "shed")], ids=["one stall", "an overload"])
async def test_in_an_overload_an_answer_must_leave_time_for_its_record(
    first_age_s, reason, oracle, tmp_path, monkeypatch
):
    settings, now = load(tmp_path, oracle.url), time.monotonic()
    monkeypatch.setattr(pipeline, "time", clock := SimpleNamespace(monotonic=lambda: now))

    async def slow_record(_):
        clock.monotonic = lambda: now + 6

    async with live_transports() as transports:
        queue = admission.AdmissionQueue(lambda: now)
        serving = Pipeline(settings, build_oracles(settings, transports, None), [slow_record], admission=queue)
        await serving.consult(read_decide(settings.decisions["queue"], BODY, Arrival(at=now - first_age_s)))
        second = await serving.consult(read_decide(settings.decisions["queue"], BODY, Arrival(at=now + 6)))
    assert (second.consult.reason, second.consult.legs[0].attempts) == (reason, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a request has waited")
@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/decide/queue", BODY), ("/proxy/jev/v1/systemone", json.dumps(SYSTEMONE).encode())],
    ids=["decide", "drop-in"],
)
@pytest.mark.parametrize("hangs_up", [False, True])
async def test_wait_in_the_accept_queue_counts_towards_the_deadline(path, body, hangs_up, start, oracle):
    sidecar = await start(jev={"breaker": {"failures": 1}, "deadline_ms": 50})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", int(sidecar.url.rpartition(":")[2]))) as caller:
        caller.sendall(head.encode() + body)
        if hangs_up:
            caller.close()
        # The sidecar shares this loop.
        time.sleep(0.12)
        await eventually(sidecar.records)
    (record,) = sidecar.records()
    assert (record["reason"], record["legs"][0]["attempts"], oracle.seen) == ("shed", 0, [])
    assert record["elapsed_ms"] >= 100
    assert await sidecar.metric("breaker_state") == 0


async def test_time_that_a_connection_idled_is_not_taken_from_its_request(start):
    sidecar = await start()
    reader, writer = await asyncio.open_connection("127.0.0.1", int(sidecar.url.rpartition(":")[2]))
    await asyncio.sleep(0.1)
    sent_at = time.monotonic()
    writer.write(b"POST /v1/decide/queue HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(BODY) + BODY)
    await reader.readuntil(b"}")
    writer.close()
    assert sidecar.records()[0]["elapsed_ms"] <= (time.monotonic() - sent_at) * 1000
