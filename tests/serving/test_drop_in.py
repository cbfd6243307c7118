import json

import pytest

from tests.support.harness import QUESTION, SYSTEMONE
from tests.support.oracle import PIN, replies, unknown_model


@pytest.mark.parametrize(
    ("model", "sent"), [(None, PIN), ("jev-latest", PIN), ("jev-preview", PIN), (PIN, PIN), ("jev-9", "jev-9")]
)
async def test_pin_replaces_only_an_absent_or_floating_model(model, sent, start, oracle):
    body = {name: value for name, value in {**SYSTEMONE, "model": model}.items() if value}
    sidecar = await start()
    await sidecar.proxy(body)
    assert oracle.seen[0].json == {**SYSTEMONE, "model": sent}
    assert await sidecar.metric("model_drift") == 0


async def test_unknown_model_of_the_callers_choosing_is_the_callers_mistake(start, oracle):
    oracle.behave = unknown_model("jev-9")
    sidecar = await start()
    response = await sidecar.proxy({**SYSTEMONE, "model": "jev-9"})
    assert (response.status, response.reason, response.json["detail"]["message"]) == (
        400,
        "bad_request",
        "Unknown model: jev-9",
    )
    assert await sidecar.metric("pin_retired") == 0


async def test_partly_usable_reply_passes_unchanged(start, oracle):
    reply = b'{"model": "jev-1.13.0", "answers": {"b": {"type": "noul", "noul": 0.250}}, "new": 1.0}'
    oracle.behave = replies(200, reply)
    sidecar = await start()
    body = {**SYSTEMONE, "questions": {"a": QUESTION, "b": {"type": "noul"}}}
    response = await sidecar.proxy(body, {"Sidecar-Own-Answer": '{"b": null}', "Sidecar-Key": "T-7"})
    assert (response.reason, response.body) == ("answered", reply)
    (record,) = sidecar.records()
    a, b = record["legs"][0]["questions"]
    assert (a["reason"], a["top_probability"], a["has_own_answer"]) == ("malformed", None, False)
    assert (b["oracle_answer"], b["top_probability"], b["has_own_answer"], record["key"]) == (False, 0.75, True, "T-7")


async def test_question_type_that_the_sidecar_cannot_grade_is_still_answered(start):
    response = await (await start()).proxy({**SYSTEMONE, "questions": {"where": {"type": "box"}}})
    assert (response.reason, response.json["answers"]["where"]["type"]) == ("answered", "box")


async def test_fingerprint_follows_wording_and_order_unless_a_version_is_sent(start):
    sidecar = await start()
    reordered = {**QUESTION, "criteria": dict(reversed(QUESTION["criteria"].items()))}
    await sidecar.decide()
    for headers in ({}, {"Sidecar-Question-Version": "3"}):
        for question in (QUESTION, reordered, {**QUESTION, "instructions": "Which?"}):
            await sidecar.proxy({**SYSTEMONE, "questions": {"queue": question}}, headers)
    prints = [record["legs"][0]["questions"][0]["fingerprint"] for record in sidecar.records()]
    assert (prints[0] == prints[1], len(set(prints[1:4])), set(prints[4:])) == (True, 3, {"version:3"})


@pytest.mark.parametrize(
    ("url", "path", "reaches"),
    [
        ("", "/v1/decisions", "/v1/decisions"),
        ("/v1", "/decisions", "/v1/decisions"),
        ("/v1/", "/v1/decisions", "/v1/decisions"),
        ("/openai/v1?api-version=1", "/decisions?a=%2F", "/openai/v1/decisions?api-version=1&a=%2F"),
    ],
)
async def test_version_is_in_the_address_once(url, path, reaches, start, oracle):
    sidecar = await start(jev={"protocol": "openai-decisions", "url": oracle.url + url})
    await sidecar.proxy({"input": "x", "questions": []}, path=f"/jev{path}")
    await sidecar.decide()
    assert [seen.path for seen in oracle.seen] == [reaches, reaches.partition("&")[0]]


async def test_classifier_body_is_never_edited(start, oracle):
    sidecar = await start(jev={"protocol": "classifier", "url": f"{oracle.url}/models/sst2"})
    response = await sidecar.proxy(b'{"inputs": "good"}', path="/jev")
    assert (oracle.seen[0].path, oracle.seen[0].body) == ("/models/sst2", b'{"inputs": "good"}')
    assert json.loads(response.body)[0]["label"] == sidecar.records()[0]["legs"][0]["questions"][0]["oracle_answer"]


async def test_listing_models_says_nothing_about_the_pin(start, oracle):
    oracle.behave = unknown_model()
    sidecar = await start()
    await sidecar.proxy()
    assert (await sidecar.request("GET", "/proxy/jev/v1/models")).json == {"models": []}
    assert await sidecar.metric("pin_retired") == 1
