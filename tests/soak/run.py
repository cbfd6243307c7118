"""`make soak`: consults under a seeded schedule of faults, reconciled with the log and the counters."""

import argparse
import asyncio
import random
import re
import resource
import signal
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import aiohttp
import orjson
import uvloop

from sidecar.config.schema import Breaker
from sidecar.core.deadline import LEAST_BODY_WAIT_S
from sidecar.store import reading, segments
from tests.soak import questions
from tests.soak.chaos import FAULTS, ORACLES, Chaos
from tests.soak.stderr import Pipe
from tests.soak.verdicts import OPTIONS, verdict
from tests.support.disk import HangingDisk
from tests.support.harness import GATE, caller, eventually, write_config
from tests.support.oracle import PIN
from tests.support.processes import Processes
from tests.support.wire import Relay, certified, serve_raw

CALLERS = 32
SURVIVABLE = [*FAULTS, "large bodies", "reload", "full disk", "hung disk", "calm"]
FATAL = ["SIGTERM", "kill -9"]
MOST_GROWTH_MB = 15
QUESTION = {"type": "choice", "instructions": "Which queue?", "criteria": dict.fromkeys(OPTIONS, "")}
HEARD = {"answered", "agreed", "unmeasured", "below_threshold", "applied"}
#: These can happen in any phase on a slow machine, or linger from the phase before.
ALWAYS_POSSIBLE = HEARD | {"shadow", "timeout", "shed", "circuit_open"}
PADDING = "x" * 2**21


class Seen(NamedTuple):
    number: int
    reason: str
    phase: str


def schedule(seed):
    """A round to warm up and four more in one process, so that a leak would show; then a round with deaths."""
    rounds = [SURVIVABLE] * 5 + [SURVIVABLE + FATAL * 2]
    return [random.Random(f"{seed} {number}").sample(phases, len(phases)) for number, phases in enumerate(rounds)]


class Soak:
    def __init__(self, seed, processes, stack):
        self.processes, self.stack, self.chaos = processes, stack, Chaos(seed)
        self.disk, self.stderr = HangingDisk(processes.directory / "disk"), Pipe(processes.directory / "stderr")
        stack.callback(self.stderr.close)
        self.sent = self.unanswered = self.counted_as_lost = self.reloads = 0
        self.slowest_s, self.far_connections = Counter(), set()
        self.refused, self.cut_off_by_kill = Counter(), set()
        #: By consult id.
        self.seen = {}
        self.several = questions.Checker()

    async def start_oracles(self):
        self.near = f"http://127.0.0.1:{await serve_raw(self.stack, self.chaos)}"
        self.relay = Relay(await serve_raw(self.stack, self.chaos, certified(self.processes.directory)))

        async def relayed(reader, writer):
            self.far_connections.add(writer)
            await self.relay(reader, writer)

        self.far = f"https://localhost:{await serve_raw(self.stack, relayed)}"

    async def start(self):
        self.configure()
        self.stderr.text = ""
        self.process = self.processes.spawn(*self.disk.command, "serve", stderr=self.stderr.descriptor)
        url = (await eventually(lambda: re.search(r"listening on (\S+)\n", self.stderr.text), 60))[1]
        self.sidecar = await caller(self.stack, url)
        self.this_life, self.calls_before_this_life = Counter(), self.chaos.calls.total()

    def configure(self):
        base = {"url": self.near, "pin": PIN, "api_key_env": "JEV_KEY", "probe": False}
        quick = {**base, "deadline_ms": 150 + self.reloads, "breaker": {"cooldown_s": 0.02}}
        oracles = {
            "near": {**quick, "hedge_ms": 60},
            "far": {**quick, "url": self.far, "ca_file": "ca.pem", "breaker": {}},
            "flaky": {**base, "deadline_ms": 400, "retries": 1},
        }
        decision = {"question": QUESTION, "precondition": "input.number != null"}
        decisions = {
            f"{mode}-{name}": {**decision, "mode": mode, "oracles": [name], "gates": {name: GATE}}
            for name in ORACLES
            for mode in ("enforce", "shadow")
        }
        for name, keys in questions.ORACLES.items():
            oracles[name] = quick | keys
            decisions |= {f"{mode}-{name}": questions.decision(name, mode) for mode in ("enforce", "shadow")}
        write_config(
            self.processes.directory, oracles=oracles, decisions=decisions, max_body_mb=4, log={"segment_mb": 2}
        )

    async def phase(self, name, consults):
        self.chaos.fault, numbers, reasons = name, iter(range(self.sent, self.sent + consults)), Counter()
        middle, lost_before = self.sent + consults // 2, await self.sidecar.metric("log_lost_records_total")
        self.sent += consults

        async def keep_calling():
            for number in numbers:
                if number == middle:
                    self.strike(name)
                try:
                    reasons[await self.consult(number, name)] += 1
                except aiohttp.ClientError:
                    assert name in FATAL, f"a caller got no reply during {name}"
                    self.unanswered += 1
                    self.cut_off_by_kill |= {number} if name == "kill -9" else set()

        await asyncio.gather(*(keep_calling() for _ in range(CALLERS)))
        if name in FATAL:
            assert await asyncio.to_thread(self.process.popen.wait) == (0 if name == "SIGTERM" else -9)
            await self.start()
            return
        await self.counters_agree()
        await self.check_after(name, reasons)
        self.counted_as_lost += await self.sidecar.metric("log_lost_records_total") - lost_before
        self.limit_files(resource.RLIM_INFINITY)
        self.stderr.free()

    def strike(self, name):
        if name in FATAL:
            self.process.popen.send_signal(signal.SIGTERM if name == "SIGTERM" else signal.SIGKILL)
        elif name == "full disk":
            self.limit_files(1)
        elif name == "hung disk":
            self.disk.hang()
        elif name == "slow handshakes":
            # Longer than the deadline.
            self.relay.handshake_s = 0.25
            while self.far_connections:
                self.far_connections.pop().close()
        elif name in ("reload", "unread stderr"):
            if name == "unread stderr":
                self.stderr.stick()
            self.reloads += 1
            self.configure()
            self.process.popen.send_signal(signal.SIGHUP)

    async def check_after(self, name, reasons):
        if name in ("retirement", "calm"):
            assert await self.sidecar.metric("pin_retired", oracle="near") == (name == "retirement")
        elif name == "partial failure" and (asked := reasons.total() - reasons["shadow"]) > 1000:
            assert sum(reasons[reason] for reason in HEARD) >= 0.85 * (1 - FAULTS[name][0]) * asked, reasons
        elif name == "slow handshakes":
            # At worst the breaker waits twice: for a trial that makes a connection, and for one that uses it.
            await eventually(self.far_oracle_is_heard, patience_s=2 * Breaker().cooldown_s + 20)
            self.relay.handshake_s = 0
        elif name == "hung disk":
            await self.sidecar.metric_becomes("log_failing", 1)
            self.disk.recover()
            await self.sidecar.metric_becomes("log_failing", 0)

    async def far_oracle_is_heard(self):
        self.sent += 1
        return await self.consult(self.sent - 1, "slow handshakes") in HEARD

    def limit_files(self, size):
        """Every write then fails as on a full disk, and it takes no privilege to arrange."""
        resource.prlimit(self.process.popen.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def consult(self, number, phase):
        (said, score), input, started = verdict(number), {"number": number}, time.monotonic()
        if phase == "large bodies" and number % 101 == 0:
            input["padding"] = PADDING
        oracle = {"slow handshakes": "far", "partial failure": "flaky"}.get(phase, "near")
        mode, own = ("enforce", "enforce", None, "shadow")[number % 4], (said, f"own {number}")[number % 5 > 0]
        if has_several := oracle == "near" and number % 10 == 7:
            oracle = list(questions.ORACLES)[number // 20 % len(questions.ORACLES)]
        decision = f"{mode}-{oracle}" if mode else ""
        if has_several:
            response = await self.sidecar.request("POST", f"/v1/decide/{decision}", questions.request(input))
        elif decision:
            response = await self.sidecar.decide(input, own, name=decision)
        else:
            body = {"state": input, "questions": {"queue": QUESTION}}
            response = await self.sidecar.proxy(body, path=f"/{oracle}/v1/systemone")
        self.slowest_s[phase] = max(self.slowest_s[phase], took_s := time.monotonic() - started)
        # On a busy machine this process can take too long over its upload.
        is_refusal_due = (response.status == 503 and "padding" in input) or (
            response.status == 408 and took_s > LEAST_BODY_WAIT_S
        )
        if is_refusal_due:
            self.refused[response.status] += 1
            return "refused body"

        assert "Sidecar-Reason" in response.headers, (phase, took_s, response)
        reason = response.reason
        possible = ALWAYS_POSSIBLE | FAULTS.get(phase, (0, set()))[1] | ({"malformed"} if has_several else set())
        assert reason in possible, (phase, response)
        if has_several:
            self.several.check_reply(number, oracle, response.json, possible)
        elif decision:
            overrides = mode == "enforce" and said != own and score >= GATE["threshold"]
            assert response.json["answer"] == (said if reason == "applied" else own), response
            assert overrides or reason != "applied", response
            assert not overrides or reason not in ("agreed", "below_threshold"), response
            assert reason != "unmeasured" or phase == "unread stderr", response
        else:
            assert response.json["for"] == number if response.status == 200 else response.status == 424, response
        self.seen[response.headers["Sidecar-Consult-Id"]] = Seen(number, reason, phase)
        self.this_life[decision, None if mode == "shadow" else reason] += 1
        return reason

    async def counters_agree(self):
        async def agree():
            counted = Counter()
            for sample in await self.sidecar.samples("oracle_sidecar_consults_total"):
                decision = sample.labels["decision"]
                counted[decision, None if "shadow" in decision else sample.labels["reason"]] += sample.value
            return counted == self.this_life

        await eventually(agree)
        received = self.chaos.calls.total() - self.calls_before_this_life
        assert received <= await self.sidecar.metric("calls_total"), "the oracles got calls that were not counted"

    async def footprint(self):
        """Resident MB, and open descriptors, after a calm spell."""
        await self.phase("calm", 500)
        values = {sample.name: sample.value for sample in await self.sidecar.samples("process_")}
        return values["process_resident_memory_bytes"] / 2**20, values["process_open_fds"]

    def reconcile(self):
        missing, skipped, unseen, reasons = dict(self.seen), reading.Skipped(), 0, Counter()
        hedged, logged_calls, kinds = 0, {}, Counter()
        for stored in reading.read(segments.find(self.processes.directory / "consults"), skipped):
            record = orjson.loads(stored.line)
            reasons[record["reason"]] += 1
            calls = sum((Counter(leg.get("calls")) for leg in record["legs"]), Counter())
            kinds.update(calls)
            logged_calls[record["input"]["number"]] = sum(leg["attempts"] for leg in record["legs"])
            hedged += "hedge" in calls and record["reason"] in HEARD
            if record["id"] not in self.seen:
                unseen += 1
                continue
            seen = missing.pop(record["id"])
            assert record["input"]["number"] == seen.number and seen.reason in ("shadow", record["reason"]), record
            if record["oracle"] in questions.ORACLES:
                self.several.check_record(record)
                continue
            ((question,),) = [leg["questions"] for leg in record["legs"]]
            said = question["oracle_answer"], question["top_probability"]
            assert said == (verdict(seen.number) if record["reason"] in HEARD | {"shadow"} else (None, None)), record
        by_phase = Counter(seen.phase for seen in missing.values())
        shadows = sum(seen.phase == "kill -9" and seen.reason == "shadow" for seen in missing.values())
        on_disk = by_phase["full disk"] + by_phase["hung disk"]
        print(", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common()))
        print(f"{len(self.seen):,} consults answered, none wrongly, and {hedged:,} with a hedge out;", end=" ")
        print(f"{self.unanswered:,} more met a dead sidecar,", end=" ")
        print(f"{self.refused[503]:,} large ones got 503, and {self.refused[408]:,} slow uploads got 408.")
        print(
            f"Records missing: {by_phase['full disk']:,} on the full disk, {by_phase['hung disk']:,} on the hung one",
            end=" ",
        )
        print(f"({self.counted_as_lost:,.0f} counted by the sidecar), {shadows} shadows in flight at kill -9,", end=" ")
        print(f"{len(missing) - on_disk - shadows} otherwise.")
        print("Slowest reply, ms:", ", ".join(f"{name} {s * 1000:.0f}" for name, s in self.slowest_s.most_common()))
        print(f"The oracles read {self.chaos.calls.total():,} calls, and the log has {kinds.total():,}: {dict(kinds)}.")
        self.several.report()
        assert {
            number: calls for number, calls in self.chaos.calls.items() if calls > logged_calls.get(number, calls)
        } == {}
        unlogged = self.chaos.calls.keys() - logged_calls.keys() - {seen.number for seen in missing.values()}
        assert unlogged <= self.cut_off_by_kill, "the oracles got calls of consults that have no record"
        assert kinds["retry"] > 0 and kinds["resend"] > 0
        assert len(missing) == on_disk + shadows
        assert hedged > 0
        assert on_disk == self.counted_as_lost > 0
        assert unseen <= self.unanswered and skipped.duplicates == 0 and skipped.torn <= FATAL.count("kill -9") * 2


async def soak(consults, seed):
    rounds, footprints = schedule(seed), []
    # Half of a fatal phase meets a dead process, so it is not counted towards the total.
    each = -(-consults // sum(name not in FATAL for phases in rounds for name in phases))
    async with AsyncExitStack() as stack:
        processes = stack.enter_context(Processes(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        run = Soak(seed, processes, stack)
        await run.start_oracles()
        await run.start()
        for phases in rounds:
            for name in phases:
                await run.phase(name, each)
            footprints.append(await run.footprint())
            print(f"{run.sent:,} sent.", flush=True)
        assert await asyncio.to_thread(run.process.stop) == 0
        run.reconcile()
    first, *_, last = one_life = footprints[1:-1]
    print("After each round in one process:", "; ".join(f"{mb:.0f} MB, {fds:.0f} descriptors" for mb, fds in one_life))
    assert last[0] - first[0] < MOST_GROWTH_MB
    assert last[1] - first[1] < CALLERS * len(ORACLES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consults", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    uvloop.run(asyncio.wait_for(soak(given.consults, given.seed), 3600 + given.consults / 200))
