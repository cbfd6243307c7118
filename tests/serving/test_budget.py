import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from sidecar.core.budget import HighEstimate
from sidecar.core.consult import Usage
from sidecar.core.errors import BadInput
from sidecar.core.price import Price
from tests.support.harness import GATE, KEY, load, start_sidecar
from tests.support.oracle import hangs, replies

DAY_S = 86400
NOON = 20_000.5 * DAY_S


def capped(calls, **more):
    return {"budget": {"calls_per_day": calls}, **more}


async def reasons(sidecar, count):
    return [(await sidecar.decide()).reason for _ in range(count)]


async def test_past_the_cap_the_own_answer_stands_on_both_routes_and_no_breaker_opens(start, oracle):
    sidecar = await start(jev=capped(3, breaker={"failures": 1}))
    assert await sidecar.metric("budget_exhausted") == 0
    assert await reasons(sidecar, 5) == ["applied"] * 3 + ["over_budget"] * 2
    assert (await sidecar.decide()).json["answer"] == "other"
    assert ((reply := await sidecar.proxy()).status, reply.reason, len(oracle.seen)) == (424, "over_budget", 3)
    assert [await sidecar.metric(name) for name in ("budget_exhausted", "budget_used", "breaker_state")] == [1, 3, 0]
    leg = sidecar.records()[-1]["legs"][0]
    assert (leg["attempts"], leg["detail"].startswith("3 of the 3 calls")) == (0, True)
    assert await sidecar.metric("calls_total") == 3


async def test_fallback_covers_for_it(start, backup):
    queue = {"oracles": ["jev", "backup"], "gates": {"backup": GATE}}
    sidecar = await start(jev=capped(0), oracles={"backup": {"url": backup.url, "pin": "small-1"}}, queue=queue)
    assert (await sidecar.decide()).json["fallback"] == {"oracle": "backup", "after": {"jev": "over_budget"}}


async def test_burst_that_outruns_the_lease_is_not_refused_under_the_cap(start, oracle):
    sidecar, oracle.delay_s = await start(jev=capped(60)), 0.05
    seen = [reply.reason for reply in await asyncio.gather(*(sidecar.decide() for _ in range(100)))]
    assert (seen.count("applied"), seen.count("over_budget"), len(oracle.seen)) == (60, 40, 60)


async def test_retry_counts_and_one_that_is_refused_leaves_the_oracles_own_failure(start, oracle):
    oracle.behave = replies(500, {})
    sidecar = await start(jev=capped(2, retries=3))
    assert (await reasons(sidecar, 2), len(oracle.seen)) == (["upstream_error", "over_budget"], 2)


async def test_mirrors_stop_before_consults_do(start, backup):
    oracles = {"next": {"url": backup.url, "pin": "next-1", **capped(10)}}
    sidecar = await start(jev={"mirror": {"oracle": "next"}}, oracles=oracles)
    await reasons(sidecar, 10)
    await sidecar.service.pipeline.drain()
    assert (len(backup.seen), await sidecar.metric("mirrors_total", reason="over_budget")) == (8, 2)
    assert await sidecar.metric("budget_exhausted") == 0
    live = [(await sidecar.proxy(path="/next/v1/systemone")).reason for _ in range(3)]
    assert live == ["answered", "answered", "over_budget"]


@pytest.mark.slow
async def test_backfill_shares_the_count_and_stops_before_consults_do(start, oracle, processes, tmp_path):
    sidecar = await start(jev=capped(10))
    await reasons(sidecar, 3)
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps({"input": f"row {n}", "own_answer": "other"}) + "\n" for n in range(20))
    )
    command = "backfill", "rows.jsonl", "--decision", "queue", "--out", "out", "--rate", "1000"
    ran = await processes.run_beside(*command, env={"JEV_KEY": KEY})
    assert (ran.code, len(oracle.seen), "batch jobs stop at 80%" in ran.out + ran.err) == (3, 8, True)
    assert await reasons(sidecar, 3) == ["applied", "applied", "over_budget"]


async def test_count_outlives_a_restart_and_a_clean_stop_hands_the_lease_back(oracle, tmp_path):
    for used in (0, 5):
        async with AsyncExitStack() as stack:
            sidecar = await start_sidecar(stack, tmp_path, oracle.url, jev=capped(100_000))
            assert await sidecar.metric("budget_used") == used
            await reasons(sidecar, 5)


async def test_reload_keeps_the_count_and_changes_the_cap_at_once(start, oracle, tmp_path):
    sidecar = await start(jev=capped(100_000))
    await reasons(sidecar, 2)
    for cap, expected in ((2, ["over_budget"] * 2), (3, ["applied", "over_budget"])):
        sidecar.service.apply(load(tmp_path, oracle.url, jev=capped(cap)))
        assert await reasons(sidecar, 2) == expected


async def test_midnight_renews_it_and_a_clock_that_steps_back_does_not(start):
    now = [NOON]
    sidecar = await start(jev=capped(2), wall_clock=lambda: now[0])
    for step_s, answered in ((0, 2), (DAY_S / 2, 2), (-60, 0), (120, 0), (-3 * DAY_S, 0)):
        now[0] += step_s
        assert (await reasons(sidecar, 3)).count("applied") == answered


async def test_yesterdays_lease_is_not_spent_today(start, oracle):
    now = [NOON]
    sidecar = await start(jev=capped(40), wall_clock=lambda: now[0])
    now[0] += DAY_S
    await reasons(sidecar, 42)
    assert len(oracle.seen) == 40


async def test_count_that_cannot_be_stored_stops_calls_and_says_why(start, oracle, tmp_path):
    (ledger := tmp_path / "consults" / "budgets" / "jev.calls.json").parent.mkdir(parents=True)
    ledger.write_text("{")
    sidecar = await start(jev=capped(100))
    assert (await reasons(sidecar, 1), oracle.seen) == (["over_budget"], [])
    assert "jev.calls.json" in sidecar.records()[0]["legs"][0]["detail"]
    assert [await sidecar.metric(name) for name in ("budget_store_failing", "budget_exhausted")] == [1, 1]
    ledger.unlink()
    await sidecar.metric_becomes("budget_exhausted", 0)
    assert await reasons(sidecar, 1) == ["applied"]


class TestMoney:
    #: The mock reports 11 tokens in and 2 out.
    OF_AN_ANSWER = 0.021

    def budget(self, per_day, **more):
        return {"price": {"call": 0.01, "input_mtok": 1000}, "budget": {"per_day": per_day}, **more}

    async def test_usage_replaces_the_estimate_so_nearly_all_can_be_used(self, start, oracle):
        sidecar = await start(jev=self.budget(2))
        await reasons(sidecar, 100)
        assert 1.8 <= len(oracle.seen) * self.OF_AN_ANSWER <= 2
        assert await sidecar.metric("budget_used", unit="money") == pytest.approx(await sidecar.metric("spend_total"))
        assert await sidecar.metric("budget_exhausted") == 1

    async def test_call_with_no_usage_keeps_its_estimate_and_the_log_says_so(self, start, oracle):
        oracle.behave = hangs
        sidecar = await start(jev=self.budget(1000, deadline_ms=200))
        await sidecar.decide()
        leg, used = sidecar.records()[0]["legs"][0], await sidecar.metric("budget_used")
        assert used == pytest.approx(leg["cost"] + leg["kept_estimate"]) and used > self.OF_AN_ANSWER

    async def test_hedge_that_lost_counts_for_the_input_that_the_winner_reported(self, start, oracle):
        behaviours = [oracle.answers, hangs]
        oracle.behave = lambda request: behaviours.pop()(request)
        sidecar = await start(jev=self.budget(1000, hedge_ms=100))
        assert (await reasons(sidecar, 1), len(oracle.seen)) == (["applied"], 2)
        leg, used = sidecar.records()[0]["legs"][0], await sidecar.metric("budget_used")
        assert used == pytest.approx(2 * self.OF_AN_ANSWER) == leg["cost"] + leg["kept_estimate"]

    @pytest.mark.parametrize("status", [400, 401, 429])
    async def test_call_that_the_vendor_turns_away_counts_no_tokens(self, status, start, oracle):
        oracle.behave = replies(status, {})
        await (sidecar := await start(jev=self.budget(1000))).decide()
        assert await sidecar.metric("budget_used") == 0.01

    async def test_one_request_that_is_too_large_pages_nobody(self, start):
        sidecar = await start(jev=self.budget(2))
        assert (await sidecar.decide("x" * 10_000)).reason == "over_budget"
        assert await sidecar.metric("budget_exhausted") == 0

    def test_estimate_covers_a_requests_own_limit_and_what_the_oracle_has_reported(self):
        estimate, price, body = HighEstimate(), Price(input_mtok=1e6, output_mtok=1e6), b"x" * 100
        assert estimate.of(body, price) == 50 + 4096
        estimate.note(body, Usage(800, 10))
        assert estimate.of(body, price) == 800 + 20
        assert estimate.of(b'{"max_tokens": 900}'.ljust(100), price) == 800 + 900


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"jev": {"budget": {"per_day": 20}}}, r"budget\.per_day: needs a price"),
        ({"jev": {"budget": {"per_day": 20}, "price": {"call": 0}}}, r"budget\.per_day: needs a price"),
        ({"jev": {"budget": {}}}, "needs per_day or calls_per_day"),
        ({"jev": capped(-1)}, "calls_per_day"),
        ({"budget_store": "budgets:6379"}, "budget_store: must be an address"),
    ],
)
def test_budget_that_could_not_hold_is_refused(changes, said, tmp_path):
    with pytest.raises(BadInput, match=said):
        load(tmp_path, **changes)
