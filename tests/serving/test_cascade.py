import pytest

from tests.support.harness import GATE
from tests.support.oracle import PIN, hangs, replies


@pytest.fixture
def cascade(start, backup):
    async def cascade(gates=("jev", "backup"), **queue):
        return await start(
            jev={"deadline_ms": 200},
            oracles={"backup": {"url": backup.url, "pin": "small-1", "breaker": {"failures": 1}}},
            queue={"oracles": ["jev", "backup"], "gates": dict.fromkeys(gates, GATE), **queue},
        )

    return cascade


async def test_falling_back_shows_in_the_reply_the_log_and_the_metrics(cascade, oracle):
    oracle.behave = hangs
    sidecar = await cascade()
    reply = (await sidecar.decide()).json
    assert (reply["reason"], reply["fallback"]) == ("applied", {"oracle": "backup", "after": {"jev": "timeout"}})
    (record,) = sidecar.records()
    assert [(leg["oracle"], leg["reason"]) for leg in record["legs"]] == [("jev", "timeout"), ("backup", "applied")]
    assert await sidecar.metric("fallbacks_total", oracle="backup") == 1
    assert await sidecar.metric("legs_total", oracle="jev", reason="timeout") == 1
    assert await sidecar.metric("consults_total") == await sidecar.metric("consults_total", oracle="backup") == 1


async def test_fallback_never_borrows_the_first_oracles_gate(cascade, oracle):
    oracle.behave = replies(500, {})
    reply = (await (await cascade(gates=["jev"])).decide()).json
    assert (reply["answer"], reply["reason"]) == ("other", "unmeasured")


@pytest.mark.parametrize(
    ("reason", "behave"),
    [
        ("bad_request", replies(400, {})),
        ("refused", replies(200, {"model": PIN, "answers": {"queue": {"type": "refusal"}}})),
        ("below_threshold", None),
    ],
)
async def test_later_oracle_is_asked_only_after_a_failure(reason, behave, cascade, oracle, backup):
    oracle.behave, oracle.p = behave, 0.6
    response = await (await cascade()).decide()
    assert (response.reason, backup.seen, "fallback" in response.json) == (reason, [], False)


@pytest.mark.slow
async def test_oracle_that_was_left_no_time_is_not_blamed(cascade, oracle, backup):
    oracle.behave = backup.behave = hangs
    sidecar = await cascade(deadline_ms=250)
    assert (await sidecar.decide()).reason == "timeout"
    assert await sidecar.metric("breaker_state", oracle="backup") == 0
