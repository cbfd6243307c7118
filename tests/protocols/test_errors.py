import json

import pytest

from sidecar.protocols.errors import VendorError, classify
from tests.support.harness import SYSTEMONE
from tests.support.oracle import replies
from tests.support.shared import data_file


@pytest.mark.parametrize("name", ["upstream_errors.jsonl", "gateway_errors.jsonl"])
async def test_every_recorded_vendor_error_gets_its_reason(name, start, oracle):
    sidecar = await start(jev={"breaker": {"failures": 1000}})
    for case in map(json.loads, data_file(name).read_text().splitlines()):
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
    (400, message("Invalid model id provided for this route"), "pin_retired"),
    (404, {"error": "Could not find any versions of model judge"}, "pin_retired"),
    (404, message("The model named 'judge-2' is not deployed"), "pin_retired"),
    (404, message("No model with the id judge-2"), "pin_retired"),
    (404, message("Deployment judge-2 doesn't exist"), "pin_retired"),
    (400, message("Could not find the model parameter"), "bad_request"),
    (400, message("Budget has been exceeded! Current cost: 5.1, Max budget: 5"), "quota"),
    (429, message("Team search has exhausted its monthly budget"), "quota"),
    (403, message("Key limit exceeded"), "quota"),
    (400, message("You have reached your specified API usage limits."), "quota"),
    (429, message("No more", type="BudgetExceededError"), "quota"),
    (400, message("The thinking budget is exceeded by max_tokens"), "bad_request"),
    (400, message("The input is over the token budget"), "bad_request"),
    (403, message("Quota exceeded for 'Generate requests per minute'"), "rate_limited"),
    (429, message("You exceeded your current quota of 60 tokens/min"), "rate_limited"),
    (429, message("You exceeded your current quota. Try again in 850ms."), "rate_limited"),
    (400, message("Key is over its TPM limit"), "rate_limited"),
    (429, message("Spending cap reached. Try again in 86400 seconds."), "quota"),
    (409, message("Deployment judge-2 is currently stopped"), "upstream_error"),
    (403, message("The prompt was blocked by our safety system"), "refused"),
    (403, message("Your request was blocked by an IP rule"), "auth"),
    (400, message("For this model max_tokens is deprecated, use max_completion_tokens"), "bad_request"),
    (400, message("For this model temperature is deprecated"), "bad_request"),
    (400, message("Unsupported model: m-1 does not support logprobs"), "bad_request"),
    (400, message("Model chat_template not found"), "bad_request"),
    (400, message("Invalid model input/output format"), "bad_request"),
    (400, message("Could not find model response in the conversation"), "bad_request"),
    (400, message("Prompt exceeded the budget of 4096 tokens"), "bad_request"),
    (400, message("Input budget exceeded: 9000 > 8192 tokens"), "bad_request"),
    (400, message("Model m-1 is not available for batch requests"), "bad_request"),
    (400, message("No model found in the request"), "bad_request"),
    (400, message("Model m-1 is not available."), "pin_retired"),
    (404, message("No model found with id m-1"), "pin_retired"),
    (404, message("Not found: model m-1"), "pin_retired"),
    (404, message("Model m-1 wasn't found"), "pin_retired"),
    (404, message('Model "Judge One" not found'), "pin_retired"),
    (404, message("The model m-1 has been permanently removed"), "pin_retired"),
    (404, message("Model spam_judge not found"), "pin_retired"),
    (429, message("Insufficient quota"), "quota"),
    (429, message("Monthly quota exceeded"), "quota"),
    (429, message("Daily budget limit exceeded"), "quota"),
    (429, message("You have run out of credit"), "quota"),
    (400, message("Budget limit reached for this key"), "quota"),
    (403, message("Your account balance is insufficient"), "quota"),
    (403, message("Rate limit of 60 RPM exceeded"), "rate_limited"),
    (
        400,
        message("response_format json_schema is not supported with this model", code="model_not_supported"),
        "bad_request",
    ),
    (400, message("No", code="model_not_supported"), "pin_retired"),
    (400, message("No", code="model_not_available"), "pin_retired"),
    (400, message("Your account has been suspended."), "auth"),
    (400, message("This workspace is disabled for batch requests"), "bad_request"),
    (400, message("No", details={"error_code": "organization_on_hold"}), "auth"),
    (429, message("No", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}), "quota"),
    (429, message("No", type="rate_limit_error", details={"error_code": "ramp_limit_exceeded"}), "rate_limited"),
    (429, [message("Quota exceeded for metric: a/requests, limit: 0\nPlease retry in 3s.")], "quota"),
    (429, [message("Quota exceeded for metric: a/requests, limit: 20\nPlease retry in 3s.")], "rate_limited"),
    (200, {"status": "failed", **message("No", code="misalignment_policy_violation")}, "refused"),
    (200, {"status": "failed", **message("No", code="image_too_large")}, "bad_request"),
    (200, message("No", code="context_length_exceeded"), "bad_request"),
    (200, message("Your input exceeds the context window of this model", code=502), "bad_request"),
    (500, message("No", type="exceed_context_size_error"), "bad_request"),
    (500, message("the request exceeds the available context size"), "bad_request"),
    (500, message("This model's maximum context length is 8192 tokens."), "bad_request"),
    (503, message('Upstream said: {"error": {"message": "prompt is too long: 9 > 8"}}'), "bad_request"),
    (500, message("Post upstream: context deadline exceeded"), "upstream_error"),
    (503, message("The request took too long"), "overloaded"),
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


TRIGGERS = [
    "Unknown model: jev-1.13.0",
    'Model with name "é" does not exist',
    "model\nnot\tfound",
    "deprecated",
    "\ndeprecated",
    "é deprecated",
    '"x" was removed',
    "x was removed yesterday, and I want it back",
    "API key expired",
    "Key is over its budget",
    "I get 5 requests per minute",
    "The endpoint is paused",
    "Your input was flagged",
    "This organization has been disabled.",
    '{"details": {"error_code": "organization_on_hold"}}',
    '{"type": "budget_exceeded"}',
    '{"error": {"message": "Model Not Exist"}}',
    r'hi {"code":"model_not_\u0066ound"}',
    r'{"message":"\u0075nknown model: x"}',
    r'{"message":"{\"code\":\"model_not_\u005cu0066ound\"}"}',
    "hi, un\u212anown model: x",
    "hi, \u0130nsufficient credits",
]
QUOTINGS = {
    "at the start": lambda text: f"{text} is too short",
    "at the end": lambda text: f"Cannot judge {text}",
    "after the word model": lambda text: f"Input too short for model: {text}",
    "escaped": lambda text: f"Cannot judge {text!a}",
    "tidied": lambda text: f"Cannot judge: {' '.join(text.upper().split())}",
}


@pytest.mark.parametrize("quoting", QUOTINGS)
async def test_no_text_that_is_quoted_back_changes_the_reason(quoting, start, oracle):
    sidecar = await start()
    for text in TRIGGERS:
        for input in (text, {"body": f"Hello. {text}"}):
            oracle.behave = replies(400, message(QUOTINGS[quoting](text if input is text else input["body"])))
            assert (await sidecar.decide(input)).reason == "bad_request", input


@pytest.mark.parametrize(
    ("status", "before", "text", "reason"),
    [
        (403, "No credits were charged.", "Your input was flagged.", "refused"),
        (429, "You exceeded your current quota.", "Please retry in 20s.", "rate_limited"),
    ],
)
async def test_user_who_sends_the_vendors_words_raises_no_fault_of_the_key(status, before, text, reason, start, oracle):
    oracle.behave = replies(status, message(f"{before} {text}"))
    sidecar = await start()
    assert (await sidecar.decide(text)).reason == reason
    assert await sidecar.metric("credential_fault") == 0


@pytest.mark.parametrize("input", ["Page not found", "Found a bug", {"model": "A4", "language": "no"}])
async def test_text_that_only_resembles_an_error_does_not_hide_it(input, start, oracle):
    oracle.behave = replies(404, message("Model not found"))
    question = {"type": "yes_no", "instructions": "Is this about a 'model not found' error?"}
    assert (await (await start(queue={"question": question})).decide(input)).reason == "pin_retired"


@pytest.mark.parametrize("status", [200, 500, 503])
@pytest.mark.parametrize("words", ["", "Context window exceeded. "], ids=["plain", "holding the error's words"])
async def test_over_long_inputs_are_not_retried_and_leave_the_breaker_closed(status, words, start, oracle):
    oracle.behave = replies(status, message("Context window exceeded", code="server_error"))
    sidecar = await start(jev={"retries": 2, "breaker": {"failures": 2}})
    assert [(await sidecar.decide(words + "word " * 1000)).reason for _ in range(5)] == ["bad_request"] * 5
    assert len(oracle.seen) == 5
    oracle.behave = None
    assert (await sidecar.decide()).reason == "applied"


@pytest.mark.parametrize(
    ("status", "text", "reason"),
    [
        (503, "context length exceeded", "overloaded"),
        (500, '{"code": "context_length_exceeded"}', "upstream_error"),
        (200, '{"code": "bio_policy"}', "upstream_error"),
        (429, "Quota exceeded for metric: a, limit: 0", "rate_limited"),
    ],
)
async def test_text_that_is_quoted_back_does_not_disguise_an_outage(status, text, reason, start, oracle):
    oracle.behave = replies(status, message(f"Could not run {text}"))
    assert (await (await start()).decide(text)).reason == reason


async def test_configuration_adds_patterns(start, oracle):
    oracle.behave = replies(409, {"message": "Checkpoint 7 was archived"})
    sidecar = await start(
        jev={"errors": [{"reason": "pin_retired", "status": [409], "message": r"checkpoint \d+ was"}]}
    )
    assert (await sidecar.decide()).reason == "pin_retired"


@pytest.mark.parametrize(("input", "reason"), [("你好", "pin_retired"), ("你好,模型不存在", "bad_request")])
async def test_pattern_in_another_script_is_not_triggered_by_a_user_either(input, reason, start, oracle):
    oracle.behave = replies(400, message("错误:模型不存在"))
    sidecar = await start(jev={"errors": [{"reason": "pin_retired", "message": "模型不存在"}]})
    assert (await sidecar.decide(input)).reason == reason


@pytest.mark.parametrize("pattern", ["^(?=.*checkpoint)(?=.*archived)", "."])
async def test_own_pattern_that_matches_no_words_is_about_the_whole_message(pattern, start, oracle):
    oracle.behave = replies(400, message("It is archived, this checkpoint"))
    assert (await (await start(jev={"errors": [{"reason": "quota", "message": pattern}]})).decide()).reason == "quota"
