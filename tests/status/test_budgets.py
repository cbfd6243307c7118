"""What `sidecar status` and `sidecar doctor` say of a budget that a real sidecar has spent."""

import asyncio

import pytest

from tests.support.harness import DEAD_URL, KEY
from tests.support.oracle import replies

MONEY = {"price": {"call": 0.1}, "budget": {"per_day": 1}}


@pytest.fixture
def look(status):
    return lambda: asyncio.to_thread(status)


async def test_it_says_what_spent_the_money_and_only_once(start, look):
    sidecar = await start(jev=MONEY, queue={"gates": {}})
    for ask in [sidecar.decide] * 2 + [sidecar.proxy] * 4:
        await ask()
    assert (await look())["attention"] == []
    for _ in range(2):
        await sidecar.proxy()
    (nearly,) = (await look())["attention"]
    assert nearly["what"].endswith("Mirrors and backfills have stopped.")
    for _ in range(8):
        await sidecar.proxy()
    (out,), (budget,) = map((await look()).get, ("attention", "budgets"))
    assert (budget["spent_on"], budget["refused"]) == ({"the drop-in route": 0.8, "decision queue": 0.2}, 6)
    assert "on the drop-in route" in out["what"] and "not asked until midnight" in out["what"]
    assert "raise oracles.jev.budget.per_day" in out["next"]


async def test_estimates_of_failed_calls_are_named(start, oracle, look):
    oracle.behave = replies(500, {})
    sidecar = await start(
        jev={"price": {"input_mtok": 1000}, "budget": {"per_day": 1}, "breaker": {"failures": 1000}},
        queue={"gates": {}},
    )
    while (await sidecar.decide()).reason != "over_budget":
        pass
    assert any(f"estimates for {len(oracle.seen)} failed calls" in each["what"] for each in (await look())["attention"])


async def test_store_that_is_down_is_named_without_its_password(start, look, cli, monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)
    store = DEAD_URL.replace("http://", "redis://:hunter2@")
    sidecar = await start(jev=MONEY, budget_store=store, queue={"gates": {}})
    assert [(await sidecar.decide()).reason for _ in range(3)] == ["over_budget"] * 3
    (found,) = (await look())["attention"]
    assert found["next"].startswith("mend the store")
    doctor = await asyncio.to_thread(cli, "doctor")
    assert "warning: budgets: " in doctor.out
    assert "hunter2" not in f"{found} {doctor.out} {sidecar.records()}"
