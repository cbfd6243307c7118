"""A caller only ever gets the reply to its own request, and a slow handshake is not thrown away."""

import asyncio
import json
import socket
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.runtime.oracles import http, pool
from sidecar.runtime.oracles.oracle import live_transports
from sidecar.runtime.oracles.transport import Call
from tests.support.harness import SYSTEMONE, eventually, load, start_sidecar
from tests.support.oracle import FakeOracle, hangs
from tests.support.wire import Relay, certified, http_reply, read_request, serve_raw


def echo(state):
    """A 400 passes through the drop-in route unchanged."""
    return http_reply(400, json.dumps({"for": state}).encode())


STRAYS = [http_reply(408), echo("nobody"), echo("nobody")[:9], echo("nobody")[:-3], b"\r\n", b"\0garbage"]

misdeeds = st.fixed_dictionaries(
    {
        "late": st.sampled_from([False] * 4 + [True]),
        "cuts": st.lists(st.integers(1, 70), max_size=3),
        "twice": st.booleans(),
        "unasked": st.none() | st.sampled_from(STRAYS),
    }
)


class Unruly:
    """Sends a reply late, in pieces or twice over, and strays while the connection is idle."""

    def __init__(self):
        self.strays, self.late_replies = [], []

    async def __call__(self, reader, writer):
        while True:
            state = json.loads(await read_request(reader))["state"]
            misdeed, reply = self.misdeeds[state], echo(state)
            if misdeed["late"]:
                self.late_replies.append((writer, reply))
                continue
            cuts = sorted({0, *(cut % len(reply) for cut in misdeed["cuts"])})
            for start, end in pairwise(cuts):
                writer.write(reply[start:end])
                await asyncio.sleep(0.001)
            writer.write(reply[cuts[-1] :] + reply * misdeed["twice"])
            if misdeed["unasked"]:
                self.strays.append((writer, misdeed["unasked"]))

    def send(self, held):
        for writer, data in held:
            if not writer.is_closing():
                writer.write(data)
        held.clear()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "TLS"])
@settings(max_examples=12)
@given(rounds=st.lists(st.lists(misdeeds, min_size=1, max_size=4), min_size=2, max_size=6))
def test_caller_only_ever_gets_the_reply_to_its_own_request(run, secure, rounds):
    async def ask(sidecar, state, misdeed):
        headers = {"Sidecar-Deadline-Ms": "30"} if misdeed["late"] else {}
        response = await sidecar.proxy({**SYSTEMONE, "state": state}, headers)
        if misdeed["late"]:
            assert response.status == 424
        else:
            assert response.json == {"for": state}

    async def play(directory):
        async with AsyncExitStack() as stack:
            oracle = Unruly()
            oracle.misdeeds = {f"{i}.{j}": each for i, calls in enumerate(rounds) for j, each in enumerate(calls)}
            port = await serve_raw(stack, oracle, certified(directory) if secure else None)
            jev = {"url": f"https://localhost:{port}", "ca_file": "ca.pem"} if secure else {}
            sidecar = await start_sidecar(stack, directory, f"http://127.0.0.1:{port}", jev=jev)
            for i, calls in enumerate(rounds):
                asyncio.get_running_loop().call_later(0.002, oracle.send, oracle.late_replies)
                oracle.late_replies = []
                await asyncio.gather(*(ask(sidecar, f"{i}.{j}", each) for j, each in enumerate(calls)))
                oracle.send(oracle.strays)

    with tempfile.TemporaryDirectory() as directory:
        run(play(Path(directory)))


@pytest.mark.parametrize("loop_has_looked", [True, False])
@pytest.mark.parametrize("stray", STRAYS)
async def test_connection_that_received_anything_while_idle_is_not_used(stray, loop_has_looked, stack, tmp_path):
    writers = []

    async def handle(reader, writer):
        writers.append(writer)
        while True:
            writer.write(http_reply(200, await read_request(reader)))

    oracle = load(tmp_path, f"http://127.0.0.1:{await serve_raw(stack, handle)}").oracles["jev"]
    transport = (await stack.enter_async_context(live_transports()))(oracle)
    await transport.send(Call(path="/", body=b"first"))
    writers[0].write(stray)
    await asyncio.sleep(0.02) if loop_has_looked else time.sleep(0.02)
    assert (await transport.send(Call(path="/", body=b"second"))).body == b"second"
    assert len(writers) == 2


async def test_farewell_that_crosses_a_request_costs_no_consult(start, stack):
    async def handle(reader, writer):
        writer.write(echo(json.loads(await read_request(reader))["state"]))
        state = json.loads(await read_request(reader))["state"]
        writer.write(http_reply(408))
        await read_request(reader)
        writer.write(echo(state))

    sidecar = await start(jev={"url": f"http://127.0.0.1:{await serve_raw(stack, handle)}"})
    for number in range(6):
        assert (await sidecar.proxy({**SYSTEMONE, "state": number})).json == {"for": number}


@pytest.mark.parametrize("after_s", [0.03, 0.07])
@pytest.mark.parametrize("stray", [echo("nobody"), http_reply(503)], ids=["a reply", "503"])
async def test_stray_that_crosses_a_request_does_not_shift_the_replies_for_good(stray, after_s, start, stack):
    async def handle(reader, writer):
        while True:
            state = json.loads(await read_request(reader))["state"]
            if state == 3:
                asyncio.get_running_loop().call_later(after_s, writer.write, stray)
            await asyncio.sleep(0.1)
            writer.write(echo(state))

    sidecar = await start(jev={"url": f"http://127.0.0.1:{await serve_raw(stack, handle)}"})
    wrong = [n for n in range(9) if (await sidecar.proxy({**SYSTEMONE, "state": n})).json != {"for": n}]
    assert set(wrong) <= {3, 4}


@pytest.mark.slow
async def test_handshake_that_outlasts_the_deadline_serves_the_next_consult(start, stack, tmp_path):
    oracle = await stack.enter_async_context(FakeOracle(certified(tmp_path)))
    relay = Relay(oracle.port, handshake_s=0.4)
    url = f"https://localhost:{await serve_raw(stack, relay)}"
    sidecar = await start(jev={"url": url, "ca_file": "ca.pem", "deadline_ms": 300})
    assert (await sidecar.decide()).reason == "timeout"
    await asyncio.sleep(0.4)
    assert (await sidecar.decide()).reason == "applied"
    assert relay.connections == 1


@pytest.mark.slow
async def test_handshake_is_kept_after_an_idle_connection_was_dropped_in_silence(start, stack, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "Pool", lambda **given: pool.Pool(**(given or {"keepalive_timeout": 0.6})))
    oracle, accepted = await stack.enter_async_context(FakeOracle(certified(tmp_path))), []
    relay = Relay(oracle.port)

    async def relayed(reader, writer):
        accepted.append(writer.transport)
        await relay(reader, writer)

    url = f"https://localhost:{await serve_raw(stack, relayed)}"
    sidecar = await start(jev={"url": url, "ca_file": "ca.pem", "deadline_ms": 300})
    await eventually(lambda: is_answered(sidecar))
    accepted[0].pause_reading()
    relay.handshake_s = 0.4
    await asyncio.sleep(1.5)
    assert not await is_answered(sidecar)
    await asyncio.sleep(0.3)
    assert await is_answered(sidecar)


async def is_answered(sidecar):
    return (await sidecar.decide()).reason == "applied"


@pytest.mark.slow
async def test_late_connects_are_bounded_in_number_and_time(start, stack, monkeypatch):
    monkeypatch.setattr(pool, "LATE_CONNECT_S", 1.5)
    still_open = set()

    async def never_shakes_hands(reader, writer):
        still_open.add(writer)
        try:
            await reader.read()
        finally:
            still_open.discard(writer)

    url = f"https://127.0.0.1:{await serve_raw(stack, never_shakes_hands)}"
    sidecar = await start(jev={"url": url, "deadline_ms": 500, "breaker": {"failures": 1000}})
    await asyncio.gather(*(sidecar.decide() for _ in range(pool.MOST_LATE_CONNECTS + 8)))
    await eventually(lambda: len(still_open) == pool.MOST_LATE_CONNECTS)
    await eventually(lambda: not still_open)


async def test_call_that_times_out_gives_up_its_connection(start, oracle):
    oracle.behave = hangs
    assert (await (await start(jev={"deadline_ms": 100})).decide()).reason == "timeout"
    await eventually(lambda: oracle.seen and not oracle.under_way)


def test_cancelled_connect_leaves_no_socket_that_would_close_another_connections_descriptor():
    async def cancel(connected):
        connecting = asyncio.create_task(asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=connected))
        await asyncio.sleep(0)
        connecting.cancel()
        await asyncio.wait([connecting])
        assert connecting.cancelled()

    with socket.create_server(("127.0.0.1", 0)) as server:
        uvloop.run(cancel(connected := socket.create_connection(server.getsockname())))
    assert connected.detach() == -1
