"""`make bench`: what an application waits, and what a consult costs. docs/performance.md has the method."""

import argparse
import json
import random
import resource
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles
from urllib.request import Request, urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.bench import callers
from tests.bench.mirrored import mirrored
from tests.bench.rig import THE_REST, Rig, decide_body, proxy_body, ticket
from tests.bench.starved import starved
from tests.bench.waiting import TRAFFIC, what_the_application_waits
from tests.support.harness import free_port
from tests.support.monitoring import get_json
from tests.support.processes import Processes

DEADLINE_MS = 200
HANGING_ORACLE = """
import asyncio, sys, uvloop
async def main():
    await asyncio.get_running_loop().create_server(asyncio.Protocol, "127.0.0.1", sys.argv[1], backlog=4096)
    await asyncio.Event().wait()
uvloop.run(main())
"""


def cost(rig, given):
    sidecars = [rig.sidecar("proxy"), rig.sidecar("decide")]
    secure = [rig.bare(secure=True), rig.sidecar("decide", secure=True)]
    servers = [rig.direct, rig.nginx(), bare := rig.bare(), *sidecars, *secure]
    servers += [rig.litellm(given.litellm)] if given.litellm else []
    rounds = {server.name: [] for server in servers}
    for number in range(given.rounds + 1):
        for server in random.Random(number).sample(servers, len(servers)):
            _wait_for_quiet(servers)
            *_, p50, p99 = rig.wrk(server, 1, given.seconds)
            requests, cpu, *_ = rig.wrk(server, 64, given.seconds)
            # The first round only warms up.
            rounds[server.name] += [(p50, p99, requests / given.seconds, cpu)] * bool(number)

    def ratios(name, other):
        found = [a[3] / b[3] for a, b in zip(rounds[name], rounds[other], strict=True)]
        return "{1:.2f} ({0:.2f} to {2:.2f})".format(*quantiles(found, method="inclusive"))

    headings = ("p50 ms", "p99 ms", "req/s", "CPU us", "RSS MB", "ready s")
    print(" " * 20, *(f"{heading:>7}" for heading in headings), " CPU / bare (quartiles)")
    for server in servers:
        medians = [median(column) for column in zip(*rounds[server.name], strict=True)]
        figures = "{:>7.2f} {:>7.2f} {:>7.0f} {:>7.0f}".format(*medians)
        size = f"{server.resident_mb():>7.0f} {server.ready_s:>7.2f}"
        print(
            f"{server.name:20} {figures} {size}  {ratios(server.name, (secure[0] if server in secure else bare).name)}"
        )
    for server in [*sidecars, secure[1]]:
        assert _reasons(server).keys() <= {"answered", "applied"}, f"{server.name} did not do all of the work"
    for server in sidecars if given.litellm else ():
        print(f"LiteLLM's CPU / {server.name}'s: {ratios('LiteLLM', server.name)}")


def questions(rig, given):
    servers = {"one question": rig.sidecar("decide"), "three questions": rig.sidecar_with_three_questions()}
    cpu, calls = {name: [] for name in servers}, dict.fromkeys(servers, 0)
    for number in range(given.rounds + 1):
        for name in random.Random(number).sample(list(servers), len(servers)):
            before = rig.oracle_requests()
            # The first round only warms up.
            cpu[name] += [rig.wrk(servers[name], 64, given.seconds)[1]] * bool(number)
            _wait_for_quiet(servers.values())
            calls[name] += rig.oracle_requests() - before - 1
    print("\nOne consult, by its number of questions")
    for name, server in servers.items():
        reasons = _reasons(server)
        assert reasons.keys() <= {"answered", "applied"}, f"{name} did not do all of the work: {reasons}"
        consults = sum(reasons.values())
        assert calls[name] == consults, f"{calls[name]} calls for {reasons}"
        print(f"{name:15} {median(cpu[name]):>5.0f} us of CPU; {calls[name]:,} calls for {consults:,} consults")
    three = servers["three questions"]
    with urlopen(Request(f"http://127.0.0.1:{three.port}{three.path}", three.body)) as reply:
        assert [each["reason"] for each in json.load(reply)["answers"].values()] == ["applied"] * 3
    low, middle, high = quantiles([b / a for a, b in zip(*cpu.values(), strict=True)], method="inclusive")
    print(f"CPU of three / one (quartiles): {middle:.2f} ({low:.2f} to {high:.2f}); the target is at most 1.5")


def budget(rig, given):
    """A second sidecar with no budget shows the noise. Many short rounds, since the machine's speed drifts."""
    price = {"call": 0.000075, "input_mtok": 0.04, "output_mtok": 0.2}
    budgets = {"no budget": None, "no budget again": None, "a budget": {"per_day": 1000}}
    servers = {name: rig.sidecar("decide", price=price, budget=budget) for name, budget in budgets.items()}
    cpu = {name: [] for name in servers}
    for number in range(5 * given.rounds + 1):
        for name in random.Random(number).sample(list(servers), len(servers)):
            # The first round only warms up.
            cpu[name] += [rig.wrk(servers[name], 64, 1)[1]] * bool(number)
            _wait_for_quiet(servers.values())
    print("\nA budget in money, with prices for tokens")
    for name, server in servers.items():
        assert _reasons(server).keys() == {"applied"}, f"{name} did not do all of the work"
        ratios = [a / b for a, b in zip(cpu[name], cpu["no budget"], strict=True)]
        paired = "{1:.2f} ({0:.2f} to {2:.2f})".format(*quantiles(ratios, method="inclusive"))
        print(f"{name:15} {median(cpu[name]):>5.0f} us of CPU; over no budget (quartiles): {paired}")


def _reasons(server):
    with urlopen(f"http://127.0.0.1:{server.port}/metrics") as metrics:
        families = text_string_to_metric_families(metrics.read().decode())
        (consults,) = [family for family in families if family.name == "oracle_sidecar_consults"]
    return {sample.labels["reason"]: int(sample.value) for sample in consults.samples if sample.value}


def overload(rig, given):
    print(f"\nMore callers than it can serve, with an instant oracle and a {DEADLINE_MS} ms deadline")
    for count in (200, 2000):
        server = rig.sidecar("decide", deadline_ms=DEADLINE_MS)
        *_, p50, p99 = rig.wrk(server, count, 5 * given.seconds)
        breaker = get_json(f"http://127.0.0.1:{server.port}/status")["oracles"]["jev"]["breaker"]
        print(f"{count:>5} callers: {_reasons(server)}, breaker {breaker}, p50 {p50:.0f} ms, p99 {p99:.0f} ms")


def _wait_for_quiet(servers):
    """They share a core, and the last one may still be working off its queue."""
    for _ in range(50):
        before = sum(server.cpu_s() for server in servers)
        time.sleep(0.2)
        if sum(server.cpu_s() for server in servers) - before < 0.015:
            return


def overshoot(rig, given):
    port = free_port()
    rig.start(port, sys.executable, "-c", HANGING_ORACLE, port, cores=THE_REST)
    print(f"\nPast a {DEADLINE_MS} ms deadline, against a hanging oracle with the breaker held closed")
    for route in ("proxy", "decide"):
        server = rig.sidecar(route, f"http://127.0.0.1:{port}", deadline_ms=DEADLINE_MS, breaker={"failures": 10**9})
        for count in (1, 100, 1000):
            with ExitStack() as stack:
                connections, p99s = list(map(stack.enter_context, callers.connect(server, count))), []
                for _ in range(given.rounds * (5 if count == 1 else 1)):
                    time.sleep(0.2)
                    replies = callers.at_once(connections, callers.request(server, server.body))
                    p99s.append(callers.percentile([ms for _, ms in replies], 0.99) - DEADLINE_MS)
            shed = sum(b"Sidecar-Reason: shed" in reply for reply, _ in replies)
            p99 = callers.percentile(p99s, 0.99) if count == 1 else median(p99s)
            print(f"{server.name:15} {count:>5} at once: p99 {p99:+6.1f} ms ({shed} shed)")


def large_bodies(rig, given):
    print("\nCPU ms for one consult, by the size of its input")
    for route, build in (("proxy", proxy_body), ("decide", decide_body)):
        server = rig.sidecar(route)
        costs = [rig.wrk(server, 1, given.seconds, build(ticket(10**power)))[1] / 1000 for power in range(3, 8)]
        sizes = ("1 KB", "10 KB", "100 KB", "1 MB", "10 MB")
        print(f"{server.name:15}", ", ".join(f"{size} {ms:.2f}" for size, ms in zip(sizes, costs, strict=True)))
        for shape, input in (("text", ticket(10**7)), ("small objects", [{"id": 12345, "tags": ["a", "b"]}] * 285_000)):
            took = _small_consults_beside(rig, server, build(input), given.seconds)
            waited = f"p99 {callers.percentile(took, 0.99):.0f} ms, worst {max(took):.0f} ms"
            print(f"{'':15} small consults beside 10 MB of {shape}: {waited}")


def _small_consults_beside(rig, server, body, seconds):
    load, took = threading.Thread(target=rig.wrk, args=(server, 1, seconds, body)), []
    load.start()
    with callers.connect(server, 1)[0] as connection:
        while load.is_alive():
            ((reply, ms),) = callers.at_once([connection], callers.request(server, server.body))
            assert reply.startswith(b"HTTP/1.1 200")
            took.append(ms)
            time.sleep(0.01)
    return took


def main():
    parts = {
        "waits": what_the_application_waits,
        "cost": cost,
        "questions": questions,
        "mirror": mirrored,
        "budget": budget,
        "overshoot": overshoot,
        "overload": overload,
        "starved": starved,
        "large": large_bodies,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--traffic", choices=TRAFFIC, help="just this kind, in `waits`")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--litellm", metavar="VENV", help="a virtual environment with LiteLLM in it")
    given = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    for name, part in parts.items():
        if given.only in (None, name):
            with tempfile.TemporaryDirectory() as directory, Processes(Path(directory)) as processes:
                part(Rig(processes), given)


if __name__ == "__main__":
    main()
