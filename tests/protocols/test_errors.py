import json

import pytest

from sidecar.protocols.errors import VendorError, classify
from tests.support.harness import SYSTEMONE
from tests.support.oracle import replies
from tests.support.shared import data_file


async def test_every_recorded_vendor_error_gets_its_reason(start, oracle):
    sidecar = await start(jev={"breaker": {"failures": 1000}})
    for case in map(json.loads, data_file("upstream_errors.jsonl").read_text().splitlines()):
        oracle.behave = None
        await sidecar.proxy()
        oracle.behave = replies(case["status"], case["body"].encode(), **case["headers"])
        assert (await sidecar.proxy()).reason == case["expect"], case["id"]
        assert await sidecar.metric("pin_retired") == (case["expect"] == "pin_retired"), case["id"]


def message(text, **more):
    return {"error": {"message": text, **more}}


# Wordings written for these tests after the kinds of message that vendors send.
NEIGHBOURS = [
    (400, {"detail": {"message": "Unknown model 'jev-2.0.0'"}}, "pin_retired"),
    (400, message('HTTP 400: {"detail":{"message":"Unknown model: jev-1.13.0"}}'), "pin_retired"),
    (400, message("acme/judge-2 is not a valid model ID"), "pin_retired"),
    (404, {"error": "model 'mistral' not found"}, "pin_retired"),
    (404, [message("models/gem-1 is not found for API version v1")], "pin_retired"),
    (
        404,
        message("Publisher Model `projects/p/models/gem-1` was not found or your project does not have access"),
        "pin_retired",
    ),
    (404, {"message": "Access denied. This Model is marked by provider as Legacy and is idle."}, "pin_retired"),
    (404, {"message": "model 'command-x' was removed on September 15."}, "pin_retired"),
    (410, {"title": "Gone", "detail": "The model 'a/b' has reached its end of life on 2026-01-01"}, "pin_retired"),
    (410, {"error": "The requested model is deprecated and no longer supported by provider x"}, "pin_retired"),
    (400, message("The requested model 'a/b' is not supported by any provider you have enabled."), "pin_retired"),
    (400, message("Model judge-1 has been retired."), "pin_retired"),
    (200, message("No endpoints found for acme/judge.", code=404), "pin_retired"),
    (404, b"model not found", "pin_retired"),
    (404, message("No endpoints found that support tool use."), "upstream_error"),
    (404, message("This model is only supported in v1/responses.", param="model"), "upstream_error"),
    (404, message("Unknown request URL: POST /v1/models/x", code="unknown_url"), "upstream_error"),
    (404, message("Resource not found", code="404"), "upstream_error"),
    (410, {"error": "https://old.example is no longer supported. Use the router."}, "upstream_error"),
    (403, b"<!DOCTYPE html><title>Attention Required!</title>", "upstream_error"),
    (500, message("model not found"), "upstream_error"),
    (400, message("The model parameter is deprecated; use engine."), "bad_request"),
    (400, message("Invalid model input: too many images"), "bad_request"),
    (400, message("`top_k` is no longer supported with this model."), "bad_request"),
    (422, {"detail": [{"msg": "Field required", "input": {"message": "Unknown model: jev-1.13.0"}}]}, "bad_request"),
    (400, message('HTTP 422: {"detail":[{"msg":"Bad","input":"Unknown model: x"}]}'), "bad_request"),
    (413, message("Request too large for tokens per minute", code="rate_limit_exceeded"), "rate_limited"),
    (200, message("Slow down", code=429), "rate_limited"),
    (400, message("API key expired. Please renew the API key."), "auth"),
    (403, message("Insufficient credits."), "quota"),
    (400, message("The prompt was filtered.", code="content_filter"), "refused"),
    (500, message("Busy", type="overloaded_error"), "overloaded"),
]


@pytest.mark.parametrize(("status", "body", "reason"), NEIGHBOURS)
def test_patterns_read_neighbouring_wordings(status, body, reason):
    assert (
        classify(VendorError.read(status, {}, body if isinstance(body, bytes) else json.dumps(body).encode())) == reason
    )


async def test_callers_words_quoted_back_do_not_retire_the_pin(start, oracle):
    oracle.behave = replies(400, {"detail": "Cannot judge the text 'Unknown model: jev-1.13.0'"})
    sidecar = await start()
    assert (await sidecar.proxy({**SYSTEMONE, "state": "Unknown model: jev-1.13.0"})).reason == "bad_request"
    assert await sidecar.metric("pin_retired") == 0


async def test_configuration_adds_patterns(start, oracle):
    oracle.behave = replies(409, {"message": "Checkpoint 7 was archived"})
    sidecar = await start(
        jev={"errors": [{"reason": "pin_retired", "status": [409], "message": r"checkpoint \d+ was"}]}
    )
    assert (await sidecar.decide()).reason == "pin_retired"
