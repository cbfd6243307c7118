import pytest

from sidecar.core.consult import Usage
from sidecar.core.price import Price
from tests.support.harness import eventually
from tests.support.oracle import replies

#: The mock reports 11 tokens in and 2 out.
PRICE, OF_AN_ANSWER = {"call": 0.5, "input_mtok": 1000, "output_mtok": 10000}, 0.531


async def test_each_leg_logs_its_cost_on_both_routes_and_the_metric_adds_them_up(start):
    sidecar = await start(jev={"price": PRICE})
    assert await sidecar.metric("spend_total", oracle="jev") == 0
    await sidecar.decide()
    await sidecar.proxy()
    assert [each["legs"][0]["cost"] for each in sidecar.records()] == [OF_AN_ANSWER] * 2
    assert await sidecar.metric("spend_total", oracle="jev") == pytest.approx(2 * OF_AN_ANSWER)


async def test_calls_that_failed_count_at_the_price_of_a_call(start, oracle):
    oracle.behave = replies(500, {})
    sidecar = await start(jev={"price": PRICE, "retries": 1})
    await sidecar.decide()
    assert sidecar.records()[0]["legs"][0]["cost"] == 0.5 * len(oracle.seen) == 1


async def test_mirrors_and_probes_count_and_listings_do_not(start, backup):
    dear = {"url": backup.url, "pin": "dear-1", "price": PRICE, "probe": True, "api_key_env": "JEV_KEY"}
    sidecar = await start(jev={"mirror": {"oracle": "dear"}}, oracles={"dear": dear})
    await sidecar.decide()
    await eventually(lambda: sidecar.records("mirror") and sidecar.records("probe") and backup.gets)
    assert await sidecar.metric("spend_total", oracle="dear") == pytest.approx(2 * OF_AN_ANSWER)


async def test_oracle_with_no_price_is_not_said_to_be_free(start):
    sidecar = await start()
    await sidecar.decide()
    assert "cost" not in sidecar.records()[0]["legs"][0]
    assert await sidecar.samples("oracle_sidecar_spend_total") == []


@pytest.mark.parametrize(("more", "cost"), [({}, 10), ({"cached_input_mtok": 0, "cache_write_mtok": 2}, 7)])
def test_cached_tokens_cost_what_other_input_does_unless_they_have_a_price(more, cost):
    usage = Usage(input_tokens=10**7, output_tokens=5, cached_tokens=4 * 10**6, cache_write_tokens=10**6)
    assert Price(input_mtok=1, **more).of(1, usage) == cost
