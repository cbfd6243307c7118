"""What a slow or hanging mirror costs the callers, in paired runs."""

import random
import sys
import time
from statistics import median, quantiles

from tests.bench import callers
from tests.bench.rig import REPLY, THE_REST
from tests.support.harness import free_port
from tests.support.oracle import PIN

CALLS_A_SECOND, SHARE = 200, 1
SLOW_ORACLE = """
import asyncio, sys, uvloop
from aiohttp import web
async def answer(request):
    await request.read()
    await asyncio.sleep(float(sys.argv[2]))
    return web.json_response({reply})
(app := web.Application()).router.add_post("/{{path:.*}}", answer)
loop = uvloop.new_event_loop()
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, handler_cancellation=True, loop=loop)
"""


def mirrored(rig, given):
    def with_mirror(delay_s):
        rig.start(
            port := free_port(), sys.executable, "-c", SLOW_ORACLE.format(reply=REPLY), port, delay_s, cores=THE_REST
        )
        oracles = {"next": {"url": f"http://127.0.0.1:{port}", "pin": PIN}}
        return rig.sidecar("decide", oracles=oracles, mirror={"oracle": "next", "share": SHARE})

    servers = {"no mirror": rig.sidecar("decide"), "no mirror, again": rig.sidecar("decide")}
    servers |= {"mirror takes 1 s": with_mirror(1), "mirror hangs": with_mirror(3600)}
    p99s = {name: [] for name in servers}
    for number in range(given.rounds + 1):
        for name in random.Random(number).sample(list(servers), len(servers)):
            # The first round only warms up. The pause lets the last server's mirrored calls end.
            p99s[name] += [callers.percentile(_on_a_schedule(servers[name], 2 * given.seconds), 0.99)] * bool(number)
            time.sleep(1.1)
    print(f"\nCallers' p99 at {CALLS_A_SECOND} consults a second, with an instant oracle and every case mirrored")
    for name, server in servers.items():
        low, middle, high = quantiles(
            [b - a for a, b in zip(p99s["no mirror"], p99s[name], strict=True)], method="inclusive"
        )
        more = f"{middle:+.2f} ms over no mirror (quartiles {low:+.2f} to {high:+.2f})"
        print(f"{name:17} {median(p99s[name]):6.2f} ms, {more}; {server.resident_mb():.0f} MB")


def _on_a_schedule(server, seconds):
    took, began = [], time.monotonic()
    with callers.connect(server, 1)[0] as connection:
        for number in range(seconds * CALLS_A_SECOND):
            time.sleep(max(began + number / CALLS_A_SECOND - time.monotonic(), 0))
            ((reply, ms),) = callers.at_once([connection], callers.request(server, server.body))
            assert b"Sidecar-Reason: applied" in reply, reply
            took.append(ms)
    return took
