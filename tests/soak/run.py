"""`make soak`: consults under a seeded schedule of faults, reconciled with the log and the counters."""

import argparse
import asyncio
import json
import random
import resource
import signal
import tempfile
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import uvloop

from sidecar.log import reading, segments
from tests.soak.chaos import FAULTS, Chaos, verdict
from tests.support.harness import GATE, QUESTION, caller, eventually, write_config
from tests.support.oracle import FakeOracle
from tests.support.processes import Processes

CALLERS = 32
SURVIVABLE = [*FAULTS, "reload", "full disk", "calm"]
FATAL = ["SIGTERM", "kill -9"]
MOST_GROWTH_MB = 15


def schedule(seed):
    """A round to warm up and four more in one process, so that a leak would show; then a round with deaths."""
    rounds = [SURVIVABLE] * 5 + [SURVIVABLE + FATAL * 2]
    return [random.Random(f"{seed} {number}").sample(phases, len(phases)) for number, phases in enumerate(rounds)]


class Soak:
    def __init__(self, seed, processes, oracle, stack):
        self.processes, self.oracle, self.stack = processes, oracle, stack
        self.chaos = oracle.behave = Chaos(seed)
        self.sent = self.unanswered = self.write_failures = self.reloads = 0
        #: By consult id: the input's number, the reason that the caller saw, the phase, and whether it was a shadow.
        self.seen = {}

    async def start(self):
        self.configure()
        self.process = await asyncio.to_thread(self.processes.serve)
        self.sidecar = await caller(self.stack, self.process.url)
        self.this_life = Counter()

    def configure(self):
        jev = {"deadline_ms": 150 + self.reloads, "breaker": {"failures": 5, "cooldown_s": 0.02}}
        watch = {"watch": {"oracles": ["jev"], "question": QUESTION}}
        write_config(
            self.processes.directory, self.oracle.url, jev=jev, decisions=watch, max_body_mb=1, log={"segment_mb": 2}
        )

    async def phase(self, name, consults):
        self.chaos.fault, numbers = name, iter(range(self.sent, self.sent + consults))
        middle, failures_before = self.sent + consults // 2, await self.sidecar.metric("log_failures_total")
        self.sent += consults

        async def keep_calling():
            for number in numbers:
                if number == middle:
                    self.strike(name)
                try:
                    await self.consult(number, name)
                except aiohttp.ClientError:
                    assert name in FATAL, f"a caller got no reply during {name}"
                    self.unanswered += 1

        await asyncio.gather(*(keep_calling() for _ in range(CALLERS)))
        self.oracle.seen.clear()
        if name in FATAL:
            assert await asyncio.to_thread(self.process.popen.wait) == (0 if name == "SIGTERM" else -9)
            await self.start()
            return
        await self.counters_agree()
        self.write_failures += await self.sidecar.metric("log_failures_total") - failures_before
        if name in ("retirement", "calm"):
            assert await self.sidecar.metric("pin_retired") == (name == "retirement")
        self.limit_files(resource.RLIM_INFINITY)

    def strike(self, name):
        if name in FATAL:
            self.process.popen.send_signal(signal.SIGTERM if name == "SIGTERM" else signal.SIGKILL)
        elif name == "full disk":
            self.limit_files(1)
        elif name == "reload":
            self.reloads += 1
            self.configure()
            self.process.popen.send_signal(signal.SIGHUP)

    def limit_files(self, size):
        """Every write then fails as on a full disk, and it takes no privilege to arrange."""
        resource.prlimit(self.process.popen.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def consult(self, number, phase):
        (said, score), input = verdict(number), {"number": number}
        decision, own = ("queue", "queue", "", "watch")[number % 4], ("other", f"own {number}")[number % 5 > 0]
        if decision:
            response = await self.sidecar.decide(input, own, name=decision)
            overrides = decision == "queue" and said != own and score >= GATE["threshold"]
            assert response.json["answer"] == (said if response.reason == "applied" else own), response
            assert overrides or response.reason != "applied", response
            assert not overrides or response.reason not in ("agreed", "below_threshold", "unmeasured"), response
        else:
            response = await self.sidecar.proxy({"state": input, "questions": {"queue": QUESTION}})
            assert response.json["for"] == number if response.status == 200 else response.status == 424, response
        assert response.reason != "internal"
        self.seen[response.headers["Sidecar-Consult-Id"]] = number, response.reason, phase, decision == "watch"
        self.this_life[decision, None if decision == "watch" else response.reason] += 1

    async def counters_agree(self):
        async def agree():
            counted = Counter()
            for sample in await self.sidecar.samples():
                if sample.name == "oracle_sidecar_consults_total":
                    decision = sample.labels["decision"]
                    counted[decision, None if decision == "watch" else sample.labels["reason"]] += sample.value
            return counted == self.this_life

        await eventually(agree)

    async def footprint(self):
        """Resident MB, and open descriptors, after a calm spell."""
        await self.phase("calm", 500)
        values = {sample.name: sample.value for sample in await self.sidecar.samples()}
        return values["process_resident_memory_bytes"] / 2**20, values["process_open_fds"]

    def reconcile(self):
        missing, skipped, unseen, reasons = dict(self.seen), reading.Skipped(), 0, Counter()
        for stored in reading.read(segments.find(self.processes.directory / "consults"), skipped):
            record = json.loads(stored.line)
            reasons[record["reason"]] += 1
            if record["id"] not in self.seen:
                unseen += 1
                continue
            number, reason, _, shadow = missing.pop(record["id"])
            assert record["input"] == {"number": number} and (shadow or record["reason"] == reason), record
        on_full_disk = sum(phase == "full disk" for _, _, phase, _ in missing.values())
        shadows = sum(phase == "kill -9" and shadow for _, _, phase, shadow in missing.values())
        print(", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common()))
        print(f"{len(self.seen):,} consults answered, none wrongly; {self.unanswered:,} more met a dead sidecar.")
        print(
            f"Records missing: {on_full_disk:,} on the full disk ({self.write_failures:,.0f} counted by the sidecar),",
            end=" ",
        )
        print(f"{shadows} shadows in flight at kill -9, {len(missing) - on_full_disk - shadows} otherwise.")
        assert len(missing) == on_full_disk + shadows
        assert on_full_disk == self.write_failures > 0
        assert unseen <= self.unanswered and skipped.duplicates == 0 and skipped.torn <= FATAL.count("kill -9") * 2


async def soak(consults, seed):
    rounds, footprints = schedule(seed), []
    # Half of a fatal phase meets a dead process, so it is not counted towards the total.
    each = -(-consults // sum(name not in FATAL for phases in rounds for name in phases))
    async with AsyncExitStack() as stack:
        processes = stack.enter_context(Processes(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        run = Soak(seed, processes, await stack.enter_async_context(FakeOracle()), stack)
        await run.start()
        for phases in rounds:
            for name in phases:
                await run.phase(name, each)
            footprints.append(await run.footprint())
        assert await asyncio.to_thread(run.process.stop) == 0
        run.reconcile()
    first, *_, last = one_life = footprints[1:-1]
    print("After each round in one process:", "; ".join(f"{mb:.0f} MB, {fds:.0f} descriptors" for mb, fds in one_life))
    assert last[0] - first[0] < MOST_GROWTH_MB and last[1] - first[1] < CALLERS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consults", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    uvloop.run(asyncio.wait_for(soak(given.consults, given.seed), 3600))
