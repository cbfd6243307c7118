"""When nearly all consults end as `bad_request` or `malformed`, someone is told, with the vendor's words."""

import pytest

from sidecar.core.consult import Leg
from sidecar.core.reasons import Reason
from sidecar.runtime.oracles.health import LOG_EVERY_S, ProtocolErrorRate
from tests.support.harness import KEY
from tests.support.oracle import replies

WORDS = "Extra inputs are not permitted"
REJECTS = replies(422, {"message": WORDS})


async def consult(sidecar, times):
    for _ in range(times):
        await sidecar.decide()
    return (await sidecar.request("GET", "/status")).json["oracles"]["jev"]["misunderstanding"]


@pytest.mark.parametrize(
    ("behave", "reason"), [(REJECTS, "bad_request"), (replies(200, {"model": "m", "said": WORDS}), "malformed")]
)
async def test_vendors_words_reach_the_status_and_the_output_but_no_label(behave, reason, start, oracle, caplog):
    oracle.behave = behave
    sidecar = await start()
    shown = await consult(sidecar, 8)
    assert shown["reason"] == reason
    assert WORDS in shown["detail"]
    assert caplog.text.count(WORDS) == 1
    assert await sidecar.metric("misunderstanding") == 1
    assert WORDS.encode() not in (await sidecar.request("GET", "/metrics")).body


async def test_it_takes_five_failures_to_be_told_and_two_answers_to_end_it(start, oracle):
    oracle.behave = REJECTS
    sidecar = await start()
    assert await consult(sidecar, 4) is None
    assert await consult(sidecar, 20) is not None
    oracle.behave = None
    assert await consult(sidecar, 1) is not None
    assert await consult(sidecar, 1) is None
    assert await sidecar.metric("misunderstanding") == 0


async def test_an_outage_is_no_protocol_error_rate(start, oracle):
    oracle.behave = replies(500, {"message": WORDS})
    assert await consult(await start(), 6) is None


async def test_words_that_may_quote_a_hidden_input_are_not_shown(start, oracle, caplog):
    oracle.behave = replies(400, {"message": "Cannot read 'I was charged twice'"})
    assert await consult(await start(log={"inputs": "hash"}), 5) == {"reason": "bad_request", "detail": "HTTP 400"}
    assert "HTTP 400" in caplog.text
    assert "charged" not in caplog.text


async def test_key_in_the_vendors_words_is_not_shown(start, oracle, caplog):
    oracle.behave = replies(400, {"message": f"Bad field for {KEY}"})
    shown = await consult(await start(), 5)
    assert "Bad field" in shown["detail"]
    assert KEY not in shown["detail"] + caplog.text


def test_lasting_protocol_error_rate_is_printed_once_in_ten_minutes(caplog):
    now = 0
    protocol_errors = ProtocolErrorRate(lambda: now)
    for now in range(3 * LOG_EVERY_S):
        protocol_errors.observe(Leg(oracle="jev", reason=Reason.MALFORMED, asked=(), detail=f"at {now}"))
    assert len(caplog.records) == 3
