"""A real process under callers who are many, idle, slow or deaf."""

import asyncio
import json
import resource
import socket
import sys

import pytest

from sidecar.server import listener
from tests.e2e.memory import LOADS, MOST_MB, peak_mb
from tests.support.harness import caller, eventually, read_log, write_config
from tests.support.processes import SIDECAR

BODY = json.dumps({"input": "x", "own_answer": "other"}).encode()


def request(body=BODY):
    return b"POST /v1/decide/queue HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def port_of(url):
    return int(url.rpartition(":")[2])


async def connect(stack, url):
    reader, writer = await asyncio.open_connection("127.0.0.1", port_of(url))
    stack.callback(writer.transport.abort)
    return reader, writer


async def is_closed(reader):
    try:
        return await asyncio.wait_for(reader.read(), 20) == b""
    except ConnectionError:
        return True


@pytest.fixture(autouse=True)
def _many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_large_bodies_neither_exhaust_memory_nor_crowd_out_small_consults(processes, stack):
    loads = {name: LOADS[name] for name in ("small objects", "2 MB of text", "shadows")}
    peak, small = await peak_mb(loads, processes, stack, 3)
    assert peak < MOST_MB
    assert small.keys() == {"applied"}


async def test_new_callers_are_accepted_while_others_keep_the_sidecar_busy(processes, oracle, stack, tmp_path):
    """Counted in replies and not in seconds: accepting one a turn would take a hundred rounds of the busy ones."""
    write_config(tmp_path, oracle.url, queue={"mode": "off"})
    url, replies = processes.serve().url, []

    async def keep_calling(reader, writer):
        for _ in range(200):
            writer.write(request())
            replies.append(await reader.readuntil(b"}"))

    async def call_once(new):
        reader, writer = await asyncio.open_connection(sock=new)
        await reader.readuntil(b"}")
        writer.close()

    busy = asyncio.gather(*[keep_calling(*await connect(stack, url)) for _ in range(200)])
    await eventually(lambda: len(replies) > 400)
    newcomers = [socket.create_connection(("127.0.0.1", port_of(url))) for _ in range(100)]
    for new in newcomers:
        new.sendall(request())
    before = len(replies)
    await asyncio.gather(*map(call_once, newcomers))
    busy.cancel()
    assert len(replies) - before < 10 * 200


@pytest.mark.parametrize("sent", [b"", b"POST /v1/decide/queue HTTP/1.1\r\nHo"], ids=["idle", "half-sent"])
async def test_more_idle_connections_than_descriptors_do_not_stop_service(sent, processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url, admin_listen="127.0.0.1:0")
    served = processes.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)))
    for _ in range(1100):
        (await connect(stack, served.url))[1].write(sent)
    assert (await (await caller(stack, served.url)).decide()).reason == "applied"
    admin = await caller(stack, served.wait_for(r"also on (\S+)\n")[1])
    assert (await admin.request("GET", "/healthz")).status == 200


@pytest.mark.parametrize("reply_bytes", [10, 5000])
async def test_callers_who_are_never_idle_cannot_keep_a_newcomer_out(reply_bytes, processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url, queue={"mode": "off"})
    served = processes.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (420, 420)))

    async def call_until_told_to_close(reader, writer):
        for _ in range(200):
            writer.write(request(BODY.replace(b"other", b"x" * reply_bytes)))
            if b"Connection: close" in await reader.readuntil(b"}"):
                return
        pytest.fail("it was never asked to make way")

    callers = [asyncio.create_task(call_until_told_to_close(*await connect(stack, served.url))) for _ in range(210)]
    assert (await (await caller(stack, served.url)).decide()).status == 200
    assert any(each.done() and not each.exception() for each in callers)
    for each in callers:
        each.cancel()


async def test_head_that_never_ends_is_timed_out_but_a_quiet_connection_is_kept(start, stack, monkeypatch):
    monkeypatch.setattr(listener, "HEAD_S", 0.2)
    url = (await start()).url
    (quiet_reader, quiet), (reader, writer) = await connect(stack, url), await connect(stack, url)
    writer.write(request()[:40])
    assert await is_closed(reader)
    quiet.write(request())
    assert b"applied" in await quiet_reader.readuntil(b"}")


async def test_endless_heads_cannot_pile_up(start, stack):
    sidecar, readers = await start(), []
    for _ in range(12):
        reader, writer = await connect(stack, sidecar.url)
        writer.write(b"POST /v1/decide/queue HTTP/1.1\r\n" + b"X-Long: %b\r\n" % (b"x" * 8000) * 120)
        readers.append(asyncio.create_task(is_closed(reader)))
    await eventually(lambda: sum(reader.done() for reader in readers) >= 3, patience_s=listener.HEAD_S / 2)
    assert (await sidecar.decide()).reason == "applied"


def deaf_caller(stack, url):
    """It is owed a reply too large for the kernel's buffers."""
    deaf = stack.enter_context(socket.socket())
    deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    deaf.connect(("127.0.0.1", port_of(url)))
    return asyncio.to_thread(deaf.sendall, request(json.dumps({"input": "x", "own_answer": "x" * 12_000_000}).encode()))


async def test_reply_that_nobody_reads_gives_its_memory_back(start, stack, monkeypatch):
    monkeypatch.setattr(listener, "UNREAD_REPLY_S", 0.3)
    sidecar = await start(queue={"mode": "off"})
    await deaf_caller(stack, sidecar.url)
    await eventually(lambda: sidecar.service.byte_budgets.requests.held == 0)


DNS_HANGS = """
import socket, time
from sidecar.cli import main
real = socket.getaddrinfo
socket.getaddrinfo = lambda host, *a, **k: time.sleep(600) if host == "localhost" else real(host, *a, **k)
main()
"""


async def test_sigterm_ends_it_though_a_reply_is_unread_and_a_look_up_hangs(processes, oracle, stack, tmp_path):
    write_config(tmp_path, f"http://localhost:{oracle.port}", jev={"deadline_ms": 500})
    served = processes.serve(command=[SIDECAR[0], "-c", DNS_HANGS])
    assert (await (await caller(stack, served.url)).decide()).reason == "timeout"
    await deaf_caller(stack, served.url)
    assert await asyncio.to_thread(served.stop, 20) == 0
    assert len(read_log(tmp_path / "consults")) == 2


async def test_body_that_is_still_arriving_at_sigterm_is_served(processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url)
    served = processes.serve()
    reader, writer = await connect(stack, served.url)
    writer.write(request().replace(b"\r\n\r\n", b"\r\nExpect: 100-continue\r\n\r\n")[:-5])
    await reader.readuntil(b"Continue")
    served.popen.terminate()
    await asyncio.to_thread(served.wait_for, "draining")
    writer.write(request()[-5:])
    assert b"applied" in await reader.readuntil(b"}")
