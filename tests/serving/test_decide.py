import asyncio
import json

import pytest

from tests.support.harness import GATE, QUESTION, eventually
from tests.support.oracle import PIN, hangs, replies

JSON_API = {
    "template": {"text": "$input", "labels": "$options", "model": "$model"},
    "read": {"answer": "result.label", "score": "result.score", "model": "version"},
}
QUESTIONS = {
    "choice": (QUESTION, "other", "billing"),
    "yes_no": ({"type": "yes_no", "instructions": "Urgent?"}, False, True),
    "score": ({"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "livid"]}, 2, 0),
}


@pytest.mark.parametrize("type", QUESTIONS)
@pytest.mark.parametrize("protocol", ["systemone", "openai-decisions", "openai-chat", "classifier", "json"])
async def test_every_protocol_answers_every_question_type(protocol, type, start, oracle):
    question, own, expected = QUESTIONS[type]
    sidecar = await start(
        jev={"protocol": protocol, **(JSON_API if protocol == "json" else {})}, queue={"question": question}
    )
    applied = (await sidecar.decide({"text": "hi"}, own)).json
    assert (json.dumps(applied["answer"]), applied["source"], applied["reason"]) == (
        json.dumps(expected),
        "oracle",
        "applied",
    )
    assert (await sidecar.decide("hi", expected)).reason == "agreed"
    oracle.p = 0.6
    assert (await sidecar.decide("hi", own)).reason == "below_threshold"
    scores = [record["legs"][0]["questions"][0]["top_probability"] for record in sidecar.records()]
    assert scores == pytest.approx([0.95, 0.95, 0.6])


async def test_agreements_and_suppressed_overrides_are_logged_with_their_scores(start, oracle):
    oracle.p = 0.7
    sidecar = await start()
    await sidecar.decide(own_answer="billing", key="T-1", own_version="v2")
    await sidecar.decide(own_answer=None)
    agreed, held = sidecar.records()
    assert [agreed["reason"], held["reason"]] == ["agreed", "below_threshold"]
    assert (agreed["v"], agreed["key"], agreed["own_version"], agreed["input"]) == (
        1,
        "T-1",
        "v2",
        "I was charged twice",
    )
    assert held["emitted"] == {"answer": None, "source": "own"}
    for record in (agreed, held):
        (leg,) = record["legs"]
        assert (leg["requested_model"], leg["model"], leg["attempts"], leg["gate"]["measured"]) == (PIN, PIN, 1, False)
        (said,) = leg["questions"]
        assert (said["oracle_answer"], said["distribution"]) == ("billing", {"billing": 0.7, "other": 0.3})
        assert (said["top_probability"], said["margin"], said["confidence"]) == (0.7, 0.4, 0.7)
    assert await sidecar.metric("score_count", decision="queue") == 2
    assert await sidecar.metric("tokens_total", direction="input") == 22


@pytest.mark.parametrize(("operator", "reason"), [(">=", "applied"), (">", "below_threshold")])
async def test_operator_decides_a_score_on_the_threshold(operator, reason, start, oracle):
    oracle.p = 0.9
    sidecar = await start(queue={"gates": {"jev": {**GATE, "operator": operator}}})
    assert (await sidecar.decide()).reason == reason


async def test_true_is_not_one(start):
    sidecar = await start(queue={"question": QUESTIONS["yes_no"][0]})
    assert [(await sidecar.decide("hi", own)).reason for own in (True, 1, "true")] == ["agreed", "applied", "applied"]


async def test_shadow_replies_before_the_oracle_does_and_records_what_came_of_it(start, oracle, backup):
    oracle.behave = hangs
    sidecar = await start(
        jev={"deadline_ms": 1000},
        oracles={"backup": {"url": backup.url}},
        queue={"mode": "shadow", "oracles": ["jev", "backup"]},
    )
    reply = (await sidecar.decide()).json
    assert (reply["answer"], reply["reason"], sidecar.records()) == ("other", "shadow", [])
    (record,) = await eventually(sidecar.records)
    assert (record["id"], record["reason"], record["emitted"]["answer"]) == (reply["consult_id"], "shadow", "other")
    assert [leg["reason"] for leg in record["legs"]] == ["timeout", "shadow"]
    assert await sidecar.metric("fallbacks_total") == 0


async def test_request_criteria_share_one_fingerprint_and_one_option_never_applies(start, oracle):
    sidecar = await start(queue={"question": {**QUESTION, "criteria": "request"}})
    assert (await sidecar.decide(criteria={"b": None, "a": "x"})).json["answer"] == "b"
    assert list(oracle.seen[0].json["questions"]["queue"]["criteria"]) == ["b", "a"]
    oracle.p = 1.0
    assert (await sidecar.decide(criteria={"only": None})).reason == "unmeasured"
    assert len({record["legs"][0]["questions"][0]["fingerprint"] for record in sidecar.records()}) == 1
    assert "criteria" in (await sidecar.decide()).json["error"]["message"]


async def test_hand_written_gate_fits_only_the_pin_and_what_it_resolves_to(start, oracle):
    sidecar = await start(jev={"resolves_to": "typesafe/jev-1.13-20260917"})
    for model, reason, fault in (
        (PIN, "applied", 0),
        ("jev-1.14.0", "unmeasured", 1),
        ("typesafe/jev-1.13-20260917", "applied", 0),
    ):
        oracle.model = model
        assert (await sidecar.decide()).reason == reason
        assert await sidecar.metric("model_drift") == await sidecar.metric("gate_unfit") == fault


async def test_reply_that_names_no_model_is_credited_to_the_pin_and_marked(start):
    sidecar = await start(jev={"protocol": "classifier"})
    await sidecar.decide()
    leg = sidecar.records()[0]["legs"][0]
    assert (leg["model"], leg["model_assumed"]) == (PIN, True)


async def test_caller_that_hangs_up_does_not_cancel_its_consult(start, oracle):
    oracle.delay_s = 0.3
    sidecar = await start()
    call = asyncio.create_task(sidecar.decide())
    await eventually(lambda: oracle.seen)
    call.cancel()
    assert [record["reason"] for record in await eventually(sidecar.records)] == ["applied"]


async def test_retries_stay_inside_the_deadline_and_count_once(start, oracle):
    async def recovers(request):
        return await (oracle.answers if len(oracle.seen) == 3 else replies(503, {}))(request)

    oracle.behave = recovers
    sidecar = await start(jev={"retries": 2, "breaker": {"failures": 2}})
    assert (await sidecar.decide()).reason == "applied"
    oracle.behave = replies(429, {}, Retry_After="60")
    assert (await sidecar.decide()).reason == "rate_limited"
    assert [record["legs"][0]["attempts"] for record in sidecar.records()] == [3, 1]


async def test_mask_hides_values_from_the_log_but_not_from_the_oracle(start, oracle):
    sidecar = await start(log={"mask": ["/email", "/cards/0", "/absent"]})
    sent = {"email": "a@example.com", "cards": ["4111", "5500"], "text": "hi"}
    await sidecar.decide(sent)
    (record,) = sidecar.records()
    assert record["input"] == {"email": "[masked]", "cards": ["[masked]", "5500"], "text": "hi"}
    assert (record["masked"], oracle.seen[0].json["state"]) == (["/email", "/cards/0"], sent)


async def test_hash_mode_keeps_the_input_out_of_the_log_even_when_a_vendor_quotes_it(start, oracle):
    oracle.behave = replies(400, {"detail": "cannot judge: my secret plan"})
    sidecar = await start(log={"inputs": "hash"})
    await sidecar.decide("my secret plan")
    (record,) = sidecar.records()
    assert record["input_hash"].startswith("sha256:")
    assert "secret plan" not in json.dumps(record)


async def test_traceparent_is_passed_on_and_its_trace_id_logged(start, oracle):
    sidecar, trace = await start(), "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01", "tracestate": "a=b"}
    await sidecar.decide(headers=headers)
    await sidecar.proxy(headers=headers)
    await sidecar.decide(headers={"traceparent": "nonsense"})
    assert [seen.headers.get("traceparent") for seen in oracle.seen] == [headers["traceparent"]] * 2 + [None]
    assert [record["trace_id"] for record in sidecar.records()] == [trace, trace, None]
