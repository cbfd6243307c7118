"""`max_buffered_mb`: bodies wait their turn, and small ones do not wait for large ones."""

import asyncio
import gzip
import json
import random

import pytest

from sidecar.runtime.byte_budget import BudgetFull, ByteBudgets, RequestMemory, Reservation
from tests.support.harness import QUESTION, SYSTEMONE, eventually
from tests.support.oracle import replies

LARGE = "x" * 400_000
BUDGET_FOR_ONE = {"max_buffered_mb": 1.2}


@pytest.fixture
def release(oracle):
    """The oracle keeps large requests waiting until this is set."""
    release = asyncio.Event()

    async def holds_large_ones(request):
        if request.content_length > len(LARGE):
            await release.wait()
        return await oracle.answers(request)

    oracle.behave = holds_large_ones
    return release


async def chunked(body):
    yield body


def bodies():
    plain = json.dumps({"input": LARGE, "own_answer": "other"}).encode()
    return {
        "plain": (plain, {}),
        "chunked": (chunked(plain), {}),
        "gzip": (gzip.compress(plain), {"Content-Encoding": "gzip"}),
    }


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("framing", ["plain", "chunked", "gzip"])
async def test_request_with_no_memory_by_its_deadline_gets_503(framing, mode, start, oracle, release):
    sidecar = await start(**BUDGET_FOR_ONE, queue={"mode": mode})
    first = asyncio.create_task(sidecar.decide(LARGE))
    await eventually(lambda: oracle.under_way)
    body, headers = bodies()[framing]
    response = await sidecar.request("POST", "/v1/decide/queue", body, headers | {"Sidecar-Deadline-Ms": "100"})
    assert response.status == 503
    assert response.json["error"]["cause"] == "busy"
    assert await sidecar.metric("rejected_total", cause="busy") == 1
    release.set()
    await first


async def test_large_requests_wait_their_turn_and_small_ones_do_not(start, oracle, release):
    sidecar = await start(**BUDGET_FOR_ONE, jev={"deadline_ms": 20_000})
    large = asyncio.gather(*(sidecar.decide(LARGE) for _ in range(4)))
    await eventually(lambda: oracle.under_way)
    assert (await sidecar.decide()).reason == "applied"
    assert oracle.under_way == 1
    release.set()
    assert {response.reason for response in await large} == {"applied"}
    assert sidecar.service.byte_budgets.requests.held == 0


async def test_large_replies_take_turns_too(start, oracle):
    oracle.behave = replies(400, {"echo": LARGE})
    sidecar = await start(**BUDGET_FOR_ONE)
    for response in await asyncio.gather(*(sidecar.proxy() for _ in range(8))):
        assert response.json == {"echo": LARGE}
    await eventually(lambda: sidecar.service.byte_budgets.replies.held == 0)


@pytest.mark.slow
async def test_reply_with_no_memory_is_shed_and_not_blamed_on_the_oracle(start, oracle):
    oracle.behave = replies(400, {"echo": LARGE})
    sidecar = await start(**BUDGET_FOR_ONE, jev={"deadline_ms": 300, "breaker": {"failures": 1}})
    await Reservation(sidecar.service.byte_budgets.replies).resize(len(LARGE))
    assert (await sidecar.proxy()).reason == "shed"
    assert await sidecar.metric("breaker_state") == 0


async def test_questions_too_many_to_read_are_still_forwarded(start, oracle):
    oracle.behave = replies(200, {"answers": {"q0": 1}})
    sidecar = await start()
    response = await sidecar.proxy({**SYSTEMONE, "questions": {f"q{n}": QUESTION for n in range(10_000)}})
    assert response.reason == "answered"
    assert sidecar.records()[0]["legs"][0]["questions"] == []
    assert sidecar.records()[0]["input"] == SYSTEMONE["state"]


@pytest.mark.parametrize("framing", ["chunked", "gzip"])
async def test_body_of_unknown_size_needs_no_memory_for_the_largest(framing, start):
    sidecar = await start()
    await Reservation(sidecar.service.byte_budgets.requests).resize(19 * 2**20)
    assert (await sidecar.request("POST", "/v1/decide/queue", *bodies()[framing])).reason == "applied"


async def test_budget_is_never_overdrawn_and_ends_up_empty():
    budgets, chance, loop = ByteBudgets(), random.Random(1), asyncio.get_running_loop()
    budgets.configure(1_000_000 / 0.75)
    budget = budgets.requests

    async def use():
        with RequestMemory(budgets, until=loop.time() + chance.uniform(0, 0.05)) as memory:
            for _ in range(3):
                await memory.body.resize(int(10 ** chance.uniform(1, 6.5)))
                assert 0 < budget.held <= budget.size
                await asyncio.sleep(chance.uniform(0, 0.003))

    users = [asyncio.create_task(use()) for _ in range(300)]
    for user in users[::3]:
        loop.call_later(chance.uniform(0, 0.03), user.cancel)
    endings = {type(ending) for ending in await asyncio.gather(*users, return_exceptions=True)}
    assert endings == {type(None), BudgetFull, asyncio.CancelledError}
    assert budget.held == 0


@pytest.mark.parametrize(("jev", "mode"), [({}, "shadow"), ({"hedge_ms": 4000}, "enforce")])
async def test_consult_does_not_wait_for_the_memory_of_its_own_last_reply(jev, mode, start, oracle, backup):
    oracle.behave = backup.behave = replies(500, {"echo": LARGE})
    cascade = {"oracles": {"backup": {"url": backup.url}}, "queue": {"oracles": ["jev", "backup"], "mode": mode}}
    await (sidecar := await start(**BUDGET_FOR_ONE, jev=jev, **cascade)).decide()
    (record,) = await eventually(sidecar.records)
    assert [leg["reason"] for leg in record["legs"]] == ["upstream_error"] * 2
