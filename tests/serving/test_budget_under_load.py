"""Caps by the oracle's own count, under 200 callers with retries, hedges and mirrors on."""

import asyncio
import itertools
import json
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest
from aiohttp import ClientError, web

from tests.support.budget_store import BudgetStore
from tests.support.harness import caller, eventually, load, read_log, start_sidecar, write_config
from tests.support.oracle import PIN, FakeOracle

pytestmark = pytest.mark.slow

CALLERS, CALLS, DEADLINE_S = 200, 600, 10
DAY_S = 86400
#: Output is cheap, or the 4,096 tokens that a process's first calls reserve would be a fifth of so small a cap.
PRICE = {"call": 0.0001, "input_mtok": 2, "output_mtok": 0.1}
ABOUT_A_CALL = 0.00025


class BillingOracle(FakeOracle):
    """It bills every request that reaches it, also one that fails or is abandoned."""

    def __init__(self):
        super().__init__()
        self.behave, self.bytes_a_token, self._turns = self._unreliably, 4, itertools.count()

    def usage(self, body):
        return {"input_tokens": int(len(body) / self.bytes_a_token), "output_tokens": 4}

    def cost(self, body):
        usage = self.usage(body)
        return PRICE["call"] + sum(usage[f"{way}_tokens"] * PRICE[f"{way}_mtok"] for way in ("input", "output")) / 1e6

    def billed(self, unit):
        return len(self.seen) if unit == "calls" else sum(self.cost(each.body) for each in self.seen)

    async def _unreliably(self, request):
        turn = next(self._turns)
        await asyncio.sleep(0.6 if turn % 25 == 7 else 0.01)
        if turn % 30 == 29:
            return web.json_response({}, status=500)
        reply = json.loads((await self.answers(request)).body)
        return web.json_response(reply | {"usage": self.usage(await request.read())})


@dataclass
class Trial:
    """Decisions ask `jev`, which mirrors to `next`, and some callers ask `next` itself. Each has the same cap."""

    stack: AsyncExitStack
    directory: object
    jev: BillingOracle
    next: BillingOracle
    unit: str = "calls"
    calls: int = CALLS
    store: BudgetStore | None = None

    @property
    def cap(self):
        return self.calls if self.unit == "calls" else self.calls * ABOUT_A_CALL

    def changes(self, **more):
        budget = {"calls_per_day" if self.unit == "calls" else "per_day": self.cap}
        both = {"budget": budget, "price": PRICE, "retries": 2, "hedge_ms": 300, "deadline_ms": DEADLINE_S * 1000}
        both |= {"breaker": {"failures": 10**6}, **more}
        return {
            "jev": {**both, "mirror": {"oracle": "next", "share": 0.5}},
            "oracles": {"next": {**both, "url": self.next.url, "pin": PIN, "probe": False}},
            **({"budget_store": self.store.url} if self.store else {}),
        }

    def disk(self, number):
        """Replicas with a store share nothing else."""
        (path := self.directory / str(number if self.store else 0)).mkdir(exist_ok=True)
        return path

    async def replicas(self, count, **more):
        disks = map(self.disk, range(count))
        return [await start_sidecar(self.stack, disk, self.jev.url, **self.changes(), **more) for disk in disks]

    async def press(self, sidecars):
        """Each caller asks until it is refused, and must have every reply by the deadline."""
        reasons = Counter()

        async def call(sidecar, is_drop_in):
            # Bounded, for a cap that does not hold.
            for turn in range(20):
                began = time.monotonic()
                if is_drop_in:
                    reply = await sidecar.proxy(path="/next/v1/systemone")
                else:
                    reply = await sidecar.decide(f"ticket {reasons.total()}.{turn}".ljust(60))
                    assert reply.json["answer"] == ("billing" if reply.reason == "applied" else "other")
                assert time.monotonic() - began < DEADLINE_S
                reasons[reply.reason] += 1
                if reply.reason == "over_budget":
                    return

        callers = (call(sidecars[each % len(sidecars)], each // len(sidecars) % 4 == 3) for each in range(CALLERS))
        if errors := list(filter(None, await asyncio.gather(*callers, return_exceptions=True))):
            raise errors[0]
        return reasons

    async def use_up(self, sidecars):
        """Estimates that were settled meanwhile may leave room for more."""
        for _ in range(5):
            if (await self.press(sidecars)).keys() == {"over_budget"}:
                return

    def assert_used(self, caps=1):
        shares = [each.billed(self.unit) / self.cap for each in (self.jev, self.next)]
        print("billed, as shares of the cap:", *(f"{share:.3f}" for share in shares))
        assert all(caps - 0.1 <= share <= caps for share in shares), shares


@pytest.fixture
async def trial(processes, tmp_path):
    async with BillingOracle() as jev, BillingOracle() as next, AsyncExitStack() as stack:
        yield Trial(stack, tmp_path, jev, next)


@pytest.fixture
def store(trial, processes):
    trial.store = BudgetStore(processes)
    yield trial.store
    trial.store.resume()


async def gauges_become(sidecars, name, value):
    for sidecar, oracle in itertools.product(sidecars, ("jev", "next")):
        await sidecar.metric_becomes(name, value, oracle=oracle)


@pytest.mark.parametrize("unit", ["calls", "money"])
async def test_cap_holds_over_reloads_and_most_of_it_can_be_used(trial, unit):
    trial.unit = unit
    (sidecar,) = await trial.replicas(1)
    pressing = asyncio.create_task(trial.use_up([sidecar]))
    for calls in (100, 300, 500):
        await eventually(lambda calls=calls: len(trial.jev.seen) >= calls)
        sidecar.service.apply(load(trial.disk(0), trial.jev.url, **trial.changes(max_in_flight=1000 + calls)))
    await pressing
    trial.assert_used()
    assert all([await sidecar.metric("calls_total", kind=kind) > 5 for kind in ("retry", "hedge", "mirror")])
    await gauges_become([sidecar], "budget_exhausted", 1)


async def test_cap_on_money_is_passed_only_by_what_calls_in_flight_cost_beyond_their_estimates(trial):
    trial.unit, trial.jev.bytes_a_token = "money", 1
    (sidecar,) = await trial.replicas(1)
    await trial.use_up([sidecar])
    # The estimate is a token for two bytes, until the first replies have shown more.
    beyond = max(len(each.body) for each in trial.jev.seen) / 2 * PRICE["input_mtok"] / 1e6
    assert 0.9 * trial.cap <= trial.jev.billed("money") <= trial.cap + CALLERS * beyond


@pytest.mark.parametrize(("unit", "busy"), [("calls", 5), ("calls", 1), ("money", 5), ("money", 1)])
async def test_five_replicas_on_one_store_share_a_cap_however_the_traffic_falls(trial, store, unit, busy):
    trial.unit = unit
    replicas = await trial.replicas(5)
    await trial.use_up(replicas[:busy])
    trial.assert_used()
    await trial.use_up(replicas)
    trial.assert_used()


async def test_midnight_gives_one_more_cap_and_clocks_that_lag_or_step_back_give_none(trial, store):
    now = [20_000 * DAY_S - 10]
    replicas = await trial.replicas(1, wall_clock=lambda: now[0])
    replicas += await trial.replicas(1, wall_clock=lambda: now[0] - 60)
    await trial.use_up(replicas)
    trial.assert_used()
    now[0] += 20
    pressing = asyncio.create_task(trial.use_up(replicas))
    await eventually(lambda: min(len(trial.jev.seen), len(trial.next.seen)) > 1.1 * CALLS)
    now[0] -= 3600
    await pressing
    replicas += await trial.replicas(1, wall_clock=lambda: now[0])
    await trial.use_up(replicas)
    trial.assert_used(caps=2)


@pytest.mark.parametrize(("unit", "has_store"), [("calls", False), ("money", False), ("calls", True)])
async def test_cap_holds_over_kill_9_for_processes_on_one_directory_or_store(trial, processes, unit, has_store):
    trial.unit, trial.store = unit, BudgetStore(processes) if has_store else None

    async def serve(number):
        config = write_config(trial.disk(number), trial.jev.url, **trial.changes())
        process = await asyncio.to_thread(processes.serve, "--config", config)
        return process, await caller(trial.stack, process.url)

    # The calls that die with it may have reached no oracle, and must be a small part of the cap.
    trial.calls = 2000
    (victim, doomed), (_, survivor) = await serve(0), await serve(1)
    pressing = asyncio.create_task(trial.use_up([doomed]))
    await eventually(lambda: len(trial.jev.seen) > trial.calls / 2)
    victim.kill()
    with pytest.raises(ClientError):
        await pressing
    _, restarted = await serve(0)
    await trial.use_up([survivor, restarted])
    trial.assert_used()


@pytest.mark.parametrize(("failure", "recovery"), [("kill", "start"), ("hang", "resume")])
async def test_with_the_store_down_replies_are_on_time_and_the_count_outlives_it(trial, store, failure, recovery):
    async with AsyncExitStack() as stack:
        # Only the others can put back what this one has spent.
        gone = await start_sidecar(stack, trial.disk(9), trial.jev.url, **trial.changes())
        await asyncio.gather(*(gone.decide() for _ in range(50)))
    replicas = await trial.replicas(5)
    pressing = asyncio.create_task(trial.press(replicas))
    await eventually(lambda: len(trial.jev.seen) > CALLS / 3)
    getattr(store, failure)()
    assert (await pressing).keys() <= {"applied", "answered", "upstream_error", "over_budget"}
    assert len(trial.jev.seen) < 0.9 * CALLS
    for name in ("budget_store_failing", "budget_exhausted"):
        await gauges_become(replicas, name, 1)
    await trial.press(replicas)
    leg = read_log(replicas[0].log_dir, "consult")[-1]["legs"][0]
    assert (leg["reason"], "store" in leg["detail"], leg["elapsed_ms"] < 500) == ("over_budget", True, True)

    # One that was killed comes back empty.
    getattr(store, recovery)()
    for name in ("budget_store_failing", "budget_exhausted"):
        await gauges_become(replicas, name, 0)
    await trial.use_up(replicas + await trial.replicas(1))
    trial.assert_used()
