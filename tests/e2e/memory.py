"""`make memory`: no mix of legal requests takes a sidecar with default settings past 400 MB."""

import asyncio
import gzip
import json
import re
import resource
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.support.harness import QUESTION, caller, write_config
from tests.support.oracle import PIN
from tests.support.wire import http_reply, read_request, serve_raw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MOST_MB = 400
FULL = 16 * 2**20 - 1000
ANSWER = {"type": "choice", "choice": "billing", "probabilities": {"billing": 0.95}}
REPLY = json.dumps({"model": PIN, "answers": dict.fromkeys(["queue", "watch", "open"], ANSWER)}).encode()


def array(item, size=FULL):
    return b"[%b%b]" % ((item + b",") * (size // (len(item) + 1) - 1), item)


def members(value, size=FULL):
    return b"{%b}" % b",".join(b'"%06x":%b' % (n, value) for n in range(size // (len(value) + 10)))


def text(size=FULL, start=""):
    return b'"%b%b"' % (start.encode(), b"x" * size)


def decide(input, name="queue", own=b'"other"', more=b""):
    return f"/v1/decide/{name}", b'{"input":%b,"own_answer":%b%b}' % (input, own, more), {}


def call_for_each(input):
    return "/v1/decide/each", b'{"input":%b}' % input, {}


def drop_in(state, questions=json.dumps({"queue": QUESTION}).encode()):  # noqa: B008
    return "/proxy/jev/v1/systemone", b'{"state":%b,"questions":%b}' % (state, questions), {}


def zipped(path, body, _):
    return path, gzip.compress(body, 1), {"Content-Encoding": "gzip"}


#: How many callers send it, and what.
LOADS = {
    "small objects": (4, lambda: decide(array(b'{"a":1,"b":[2]}'))),
    "2 MB of text": (100, lambda: decide(text(2 * 2**20))),
    "shadows": (2, lambda: decide(text(2 * 2**20), "watch")),
    "100 KB of text": (1000, lambda: drop_in(text(100_000))),
    "empty arrays": (4, lambda: drop_in(array(b"[]"))),
    "escaped strings": (2, lambda: decide(array(b'"\\/[[[[[[[[[["'))),
    "one emoji": (6, lambda: decide(text(start="\U0001f600\\u00e9"))),
    "own answer": (6, lambda: decide(b"1", own=array(b"{}"))),
    "many fields": (4, lambda: ("/v1/decide/queue", members(b"1"), {})),
    "many questions": (200, lambda: drop_in(b"1", members(b'{"type":"noul"}', 400_000))),
    "too many questions": (4, lambda: drop_in(b"1", members(b'{"type":"noul"}'))),
    "many options": (200, lambda: decide(b"1", "open", more=b',"criteria":' + members(b"1", 400_000))),
    "a call for each": (20, lambda: call_for_each(text(600_000))),
    "too large for a call for each": (2, lambda: call_for_each(text())),
    "compressed": (100, lambda: zipped(*decide(text()))),
    "compressed, 250 KB": (1000, lambda: zipped(*decide(text(250_000)))),
    "echoed": (100, lambda: drop_in(text(2 * 2**20, "echo"))),
    "outcomes": (2, lambda: ("/v1/outcomes", array(b'{"consult_id":1,"grader":1,"truth":1}'), {})),
}
#: Over twice MOST_MB, in bodies that cost little CPU and that the oracle never answers, so only the budget bounds them.
BACKLOG = {"backlog": (100, lambda: drop_in(text(8 * 2**20, "hang")))}


async def slow_oracle(reader, writer):
    while True:
        body = await read_request(reader)
        if b'"hang' in body[:50]:
            await reader.read()
            return
        reply = http_reply(400, body) if b'"echo' in body[:50] else http_reply(200, REPLY)
        await asyncio.sleep(0.5 if len(body) > 1000 else 0)
        writer.write(reply)


async def hanging_oracle(reader, _):
    while await reader.read(2**16):
        pass


async def peak_mb(loads, processes, stack, seconds, deadline_ms=None, mirror=None):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    watch, by_request = {"oracles": ["jev"], "question": QUESTION}, {**QUESTION, "criteria": "request"}
    url = f"http://127.0.0.1:{await serve_raw(stack, slow_oracle)}"
    each = {"oracles": ["chat"], "mode": "advise", "questions": {f"q{number}": QUESTION for number in range(32)}}
    write_config(
        processes.directory,
        url,
        oracles={
            "chat": {"protocol": "openai-chat", "url": url, "pin": PIN, "probe": False, "breaker": {"failures": 10**9}},
            "next": {"url": f"http://127.0.0.1:{await serve_raw(stack, hanging_oracle)}", "deadline_ms": 60_000},
        },
        jev={"deadline_ms": deadline_ms, "mirror": mirror},
        queue={"precondition": "input != null"},
        decisions={"watch": watch, "open": {**watch, "question": by_request}, "each": each},
    )
    sent = [(callers, request()) for callers, request in loads.values()]
    served, loop, endings = processes.serve(), asyncio.get_running_loop(), Counter()
    sidecar, until = await caller(stack, served.url), loop.time() + seconds

    async def in_pieces(body):
        for start in range(0, len(body), 2**16):
            yield memoryview(body)[start : start + 2**16]

    async def keep_sending(path, body, headers):
        while loop.time() < until:
            with suppress(aiohttp.ClientError):
                response = await sidecar.request(
                    "POST", path, in_pieces(body), {**headers, "Content-Length": str(len(body))}
                )
                endings[response.headers.get("Sidecar-Reason") or response.json.get("error", {}).get("cause")] += 1

    load = asyncio.gather(*(keep_sending(*request) for callers, request in sent for _ in range(callers)))
    small = Counter()
    while not load.done():
        try:
            small[(await sidecar.decide()).reason] += 1
        except aiohttp.ClientConnectionError:
            # All kinds at once reach the limit on connections, where the sidecar ends idle ones. A caller sees that
            # as a close or, if its next request was already on the way, as a reset.
            small["disconnected"] += 1
        await asyncio.sleep(0.05)
    await load
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{served.popen.pid}/status").read_text())[1]) / 1024
    print(f"\n{', '.join(loads)}: {peak:.0f} MB; {dict(endings)}; small consults {dict(small)}")
    assert await sidecar.metric("last_internal_error_timestamp_seconds") == 0
    assert await sidecar.metric("log_lost_records_total") == 0
    return peak, small


@pytest.mark.parametrize("load", LOADS)
async def test_each_kind_of_large_request(load, processes, stack):
    peak, _ = await peak_mb({load: LOADS[load]}, processes, stack, 3)
    assert peak < MOST_MB


@pytest.mark.parametrize(
    ("loads", "seconds", "deadline_ms"), [(LOADS, 20, None), (BACKLOG, 3, 6000)], ids=["at once", "as a backlog"]
)
async def test_all_kinds_of_load(loads, seconds, deadline_ms, processes, stack):
    """The mix runs short of CPU before it runs short of memory, so it takes the backlog to test `max_buffered_mb`."""
    peak, _ = await peak_mb(loads, processes, stack, seconds, deadline_ms)
    assert peak < MOST_MB


async def test_all_kinds_of_text_under_a_hanging_mirror(processes, stack):
    loads = {name: LOADS[name] for name in ("2 MB of text", "one emoji")}
    peak, _ = await peak_mb(loads, processes, stack, 8, 6000, mirror={"oracle": "next"})
    assert peak < MOST_MB
