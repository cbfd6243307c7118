"""Chat models on both routes. Drop-in callers are the makers' own SDKs, unchanged but for their base URL."""

import json
import math

import anthropic
import openai
import pytest

from sidecar.runtime.oracles.probes import probe, read_listing
from tests.support.harness import GATE, KEY, QUESTION, eventually
from tests.support.oracle import PIN, chat_reply, replies
from tests.support.recipes import recipes, start_recipe

CHATS = ["openai-chat", "openai-responses", "anthropic"]
TOOL = {"name": "answer", "input_schema": {"type": "object", "properties": {"answer": {"enum": ["spam", "ham"]}}}}
MESSAGES = {"model": PIN, "max_tokens": 50, "system": "Spam?", "messages": [{"role": "user", "content": "hi"}]}
RESPONSE = {"model": PIN, "instructions": "Spam?", "input": "hi"}


@pytest.fixture
def judge(start):
    async def connect(protocol, question=QUESTION, changes=None, **keys):
        gate = {**GATE, "scalar": "confidence" if protocol == "anthropic" else "top_probability"}
        queue = {"question": question, "gates": {"jev": gate}}
        return await start(jev={"protocol": protocol, **keys}, queue=queue, **(changes or {}))

    return connect


@pytest.fixture
def claude(judge, stack):
    async def connect(**keys):
        sidecar = await judge("anthropic", **keys)
        client = anthropic.AsyncAnthropic(base_url=f"{sidecar.url}/proxy/jev", api_key="unused")
        return sidecar, await stack.enter_async_context(client)

    return connect


@pytest.fixture
def gpt(judge, stack):
    async def connect(**keys):
        sidecar = await judge("openai-responses", **keys)
        client = openai.AsyncOpenAI(base_url=f"{sidecar.url}/proxy/jev/v1", api_key="unused")
        return sidecar, await stack.enter_async_context(client)

    return connect


def last_leg(sidecar):
    return sidecar.records()[-1]["legs"][0]


def token(text, probability, rivals=None, **more):
    """As vLLM lists one: with its bytes, and among its own rivals."""

    def entry(text, probability):
        return {"token": text, "logprob": math.log(probability), "bytes": list(text.encode()), **more}

    listed = [entry(*each) for each in ({text: probability} | (rivals or {})).items()]
    return {**entry(text, probability), "top_logprobs": listed}


def completion(content, tokens, finish_reason="stop", **message):
    said = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "message": said, "logprobs": tokens and {"content": tokens}, "finish_reason": finish_reason}
    return {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": PIN, "choices": [choice]}


#: A reply; then the reason, answer, probability and margin that the log must show, worked out from its tokens.
SERVERS_REPLIES = {
    # 0.96 * 0.95 = 0.912, against 0.04 for the other option.
    "answer in two tokens, then an end token that the text lacks": (
        completion(
            "billing",
            [token("bill", 0.96, {"other": 0.04}), token("ing", 0.95, {"s": 0.05}), token("<|im_end|>", 1)],
        ),
        ("applied", "billing", 0.912, 0.872),
    ),
    # 0.6 + 0.32 for two spellings, against 0.08.
    "token ids, and an empty last token": (
        completion("Billing", [token("Billing", 0.6, {"billing": 0.32, "Other": 0.08}, id=7), token("", 1, id=2)]),
        ("applied", "billing", 0.92, 0.84),
    ),
    # The 0.1 that is not listed may all be the other option's: 0.7 - (0.2 + 0.1).
    "SentencePiece marks, and no bytes": (
        completion(" billing", [token("▁billing", 0.7, {"▁other": 0.2}, bytes=None)]),
        ("below_threshold", "billing", 0.7, 0.4),
    ),
    # The sure token within the reasoning is not the answer's.
    "reasoning in its own field, with its tokens listed first": (
        completion(
            "billing",
            [
                *(token(text, 1) for text in ("<think>", "billing", "?", "</think>")),
                token("billing", 0.55, {"other": 0.45}),
            ],
            reasoning_content="billing?",
        ),
        ("below_threshold", "billing", 0.55, 0.1),
    ),
    "content as a list of parts": (
        completion(
            [
                {"type": "thinking", "thinking": [{"type": "text", "text": "other?"}]},
                {"type": "text", "text": "billing"},
            ],
            [token("billing", 0.93, {"other": 0.07})],
        ),
        ("applied", "billing", 0.93, 0.86),
    ),
    "all tokens spent on reasoning": (
        completion(None, None, "length", reasoning="It may be billing"),
        ("malformed", None, None, None),
    ),
    "log probabilities dropped by a gateway": (completion("billing", None), ("malformed", None, None, None)),
    "content filter": (completion(None, None, "content_filter"), ("refused", None, None, None)),
}


@pytest.mark.parametrize("case", SERVERS_REPLIES)
async def test_replies_in_chat_servers_shapes_are_logged_with_their_true_scores(case, judge, oracle):
    reply, expected = SERVERS_REPLIES[case]
    oracle.behave = replies(200, reply)
    sidecar = await judge("openai-chat")
    reason = (await sidecar.decide()).reason
    said = last_leg(sidecar)["questions"][0]
    assert (reason, said["oracle_answer"], said["top_probability"], said["margin"]) == pytest.approx(expected)


async def test_drop_in_reply_with_no_log_probabilities_is_an_answer_with_no_score(judge, oracle):
    oracle.behave = replies(200, completion("billing", None))
    sidecar = await judge("openai-chat")
    reply = await sidecar.proxy({"model": PIN, "messages": MESSAGES["messages"]}, path="/jev/v1/chat/completions")
    said = last_leg(sidecar)["questions"][0]
    assert (reply.reason, said["oracle_answer"], said["top_probability"]) == ("answered", "billing", None)


@pytest.mark.parametrize("keys", [{}, {"constrain": "json_schema"}], ids=["plain", "constrained"])
@pytest.mark.parametrize("protocol", CHATS)
@pytest.mark.parametrize(("p", "answer"), [(0.95, "billing"), (0.6, "other")])
async def test_judge_overrides_only_above_its_gate(protocol, keys, p, answer, judge, oracle):
    oracle.p = p
    assert (await (await judge(protocol, **keys)).decide()).json["answer"] == answer


async def test_own_requests_are_what_the_sdks_would_send(judge, oracle, stack):
    """An SDK takes only the fields that its API has."""
    clients = {
        "anthropic": anthropic.AsyncAnthropic(base_url=oracle.url, api_key=KEY),
        "openai-responses": openai.AsyncOpenAI(base_url=f"{oracle.url}/v1", api_key=KEY),
    }
    for protocol, client in clients.items():
        await stack.enter_async_context(client)
        await (await judge(protocol, constrain="json_schema")).decide()
        await (client.messages if protocol == "anthropic" else client.responses).create(**oracle.seen[-1].json)
        ours, theirs = oracle.seen[-2:]
        assert (ours.path, ours.json) == (theirs.path, theirs.json)


async def test_anthropic_gets_its_key_and_version_headers(judge, oracle):
    await (await judge("anthropic")).decide()
    assert oracle.seen[0].headers["X-Api-Key"] == KEY
    assert oracle.seen[0].headers["Anthropic-Version"] == "2023-06-01"


async def test_anthropic_sdk_gets_its_tool_call_with_the_held_key(claude, oracle):
    sidecar, client = await claude()
    assert (await client.messages.create(**MESSAGES, tools=[TOOL])).content[0].input["answer"] == "spam"
    assert oracle.seen[0].headers.getall("X-Api-Key") == [KEY]
    assert "Authorization" not in oracle.seen[0].headers
    assert {"oracle_answer": "spam", "confidence": 0.95}.items() <= last_leg(sidecar)["questions"][0].items()


async def test_anthropic_text_is_logged_with_no_score(claude):
    sidecar, client = await claude()
    assert (await client.messages.create(**MESSAGES)).content[0].text == "spam"
    assert last_leg(sidecar)["questions"][0].get("confidence") is None


async def test_openai_sdk_gets_its_response_and_the_score_is_logged(gpt):
    sidecar, client = await gpt()
    assert (await client.responses.create(**RESPONSE)).output_text == "spam"
    assert last_leg(sidecar)["questions"][0]["top_probability"] == pytest.approx(0.95)


async def test_response_whose_question_lies_with_the_vendor_is_no_evidence(gpt):
    sidecar, client = await gpt()
    assert (await client.responses.create(**RESPONSE, previous_response_id="resp_1")).output_text == "spam"
    assert not last_leg(sidecar)["questions"]


async def test_sdks_raise_on_a_sentinel_and_do_not_retry(claude, gpt, oracle):
    oracle.behave = replies(529, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    with pytest.raises(anthropic.APIStatusError, match="overloaded"):
        await (await claude())[1].messages.create(**MESSAGES)
    with pytest.raises(openai.APIStatusError, match="overloaded"):
        await (await gpt())[1].responses.create(**RESPONSE)
    assert len(oracle.seen) == 2


async def test_sdks_read_a_200_sentinel_as_no_answer(claude, gpt, oracle):
    oracle.behave = replies(503, {})
    assert (await (await claude(sentinel_status=200))[1].messages.create(**MESSAGES)).content == []
    assert (await (await gpt(sentinel_status=200))[1].responses.create(**RESPONSE)).output_text == ""


@pytest.mark.parametrize(
    ("protocol", "status", "error"),
    [
        ("anthropic", 404, {"type": "not_found_error", "message": f"model: {PIN}"}),
        ("openai-responses", 400, {"code": "model_not_found", "message": f"The requested model '{PIN}' is unknown."}),
    ],
)
async def test_retired_pin_trips_the_wire(protocol, status, error, judge, oracle):
    oracle.behave = replies(status, {"error": error})
    sidecar = await judge(protocol)
    assert (await sidecar.decide()).reason == "pin_retired"
    assert await sidecar.metric("pin_retired") == 1


@pytest.mark.parametrize("protocol", CHATS)
async def test_probe_is_answered(protocol, judge):
    assert (await probe((await judge(protocol)).service.pipeline.oracles["jev"])).reason == "answered"


@pytest.mark.parametrize(("log", "is_kept"), [({}, True), ({"inputs": "hash"}, False)])
async def test_malformed_reply_is_quoted_unless_inputs_are_hidden(log, is_kept, judge, oracle):
    oracle.behave = replies(200, chat_reply({"Sure! I was charged": 0.9}))
    sidecar = await judge("openai-chat", changes={"log": log})
    assert (await sidecar.decide()).reason == "malformed"
    assert ("Sure! I was charged" in last_leg(sidecar)["detail"]) is is_kept


async def test_rival_with_a_logprob_of_minus_infinity_is_zero(judge, oracle):
    reply = chat_reply({"billing": 0.99, "other": 0.01})
    reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1]["logprob"] = float("-inf")
    oracle.behave = replies(200, reply)
    assert (await (await judge("openai-chat")).decide()).reason == "applied"


def ending_with(protocol, word):
    """A reply whose text is a usable answer."""
    tokens = [token("billing", 0.99)]
    if protocol == "openai-chat":
        return completion("billing", tokens, word)
    if protocol == "openai-responses":
        part = {"type": "output_text", "text": "billing", "logprobs": tokens}
        return {"model": PIN, "status": word, "output": [{"type": "message", "content": [part]}]}
    used = {"type": "tool_use", "input": {"answer": "billing", "confidence": 0.99}}
    return {"model": PIN, "stop_reason": word, "content": [used]}


@pytest.mark.parametrize(
    ("protocol", "whole", "not_whole"),
    [
        (
            "openai-chat",
            [
                "stop",
                "STOP",
                "eos",
                "eos_token",
                "end_turn",
                "stop_sequence",
                "COMPLETE",
                "length",
                "",
                None,
                "FINISH_REASON_STOP",
                "eos_reached",
                "stop_str",
                "FinishReason.EndTurn",
                "<|im_end|>",
            ],
            [
                "error",
                "abort",
                "network_error",
                "insufficient_system_resource",
                "repetition",
                "something new",
                7,
                "FINISH_REASON_ERROR",
                "stop_aborted",
                "unexpected_end",
                "not_finished",
                "stopped_by_user",
            ],
        ),
        ("openai-responses", ["completed", None], ["failed", "cancelled", "in_progress", "queued"]),
        ("anthropic", ["tool_use", "end_turn", None], ["schema_enforcement_failed", "pause_turn", "server_timeout"]),
    ],
)
async def test_only_a_reply_known_to_be_whole_is_an_answer(protocol, whole, not_whole, judge, oracle):
    sidecar = await judge(protocol, breaker={"failures": 100})
    for word in whole + not_whole:
        oracle.behave = replies(200, ending_with(protocol, word))
        assert (await sidecar.decide()).reason == ("applied" if word in whole else "malformed"), word


@pytest.mark.parametrize("protocol", CHATS)
async def test_text_beside_an_error_is_no_answer(protocol, judge, oracle):
    sidecar = await judge(protocol)
    for word in (None, "completed"):
        for error, reason in [({"code": 502}, "upstream_error"), ({"code": 0, "message": ""}, "applied")]:
            oracle.behave = replies(200, ending_with(protocol, word) | {"error": error})
            assert (await sidecar.decide()).reason == reason


def choice_with(text="billing", word="stop", **more):
    reply = completion(text, [token("billing", 0.99)], word)
    return reply | {"choices": [reply["choices"][0] | more]}


async def test_providers_failure_counts_though_the_gateway_says_stop(judge, oracle):
    sidecar = await judge("openai-chat")
    for native, reason in [("abort", "malformed"), ("STOP", "applied"), ("something new", "applied")]:
        oracle.behave = replies(200, choice_with(native_finish_reason=native))
        assert (await sidecar.decide()).reason == reason


async def test_one_callers_input_or_rate_limit_does_not_open_the_breaker(judge, oracle):
    sidecar = await judge("openai-chat", api_key_env=None, breaker={"failures": 1})
    too_long = [
        "Input validation error: `inputs` must have less than 512 tokens. Given: 900",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 9000",
        "litellm.ContextWindowExceededError: see the logs",
        "Too many input tokens. Max input tokens: 8192",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Please reduce the length of the messages or completion.",
        "prompt token count of 138000 exceeds the limit of 128000",
        "The size of tensor a (900) must match the size of tensor b (512) at non-singleton dimension 1",
    ]
    for status, reply, reason in [
        (200, choice_with("", "error", error={"message": "The maximum context length is 8192 tokens"}), "bad_request"),
        (200, choice_with("", "model_context_window_exceeded"), "bad_request"),
        (200, choice_with("", "sensitive"), "refused"),
        (200, choice_with(error={"code": 429}), "rate_limited"),
        (200, choice_with() | {"error": {"code": 429}}, "rate_limited"),
        (200, {"choices": [{"error": {"code": 429}}]}, "rate_limited"),
        *((500, {"error": message}, "bad_request") for message in too_long),
    ]:
        oracle.behave = replies(status, reply)
        assert (await sidecar.decide(headers={"Authorization": "Bearer one"})).reason == reason, reply
        oracle.behave = None
        assert (await sidecar.decide(headers={"Authorization": "Bearer another"})).reason == "applied"


@pytest.mark.parametrize(("word", "status"), [("schema_enforcement_failed", 424), ("pause_turn", 200)])
@pytest.mark.parametrize("more", [{}, {"tools": [TOOL]}], ids=["no tools", "tools"])
async def test_drop_in_caller_gets_a_paused_reply_but_not_a_failed_one(word, status, more, judge, oracle):
    oracle.behave = replies(200, ending_with("anthropic", word))
    sidecar = await judge("anthropic")
    assert (await sidecar.proxy(MESSAGES | more, path="/jev/v1/messages")).status == status
    assert last_leg(sidecar)["questions"][0]["oracle_answer"] is None


async def test_sdk_does_not_send_an_over_long_input_again(gpt, oracle):
    oracle.behave = replies(503, {"error": {"message": "The prompt is too long"}})
    with pytest.raises(openai.APIStatusError, match="too long"):
        await (await gpt())[1].responses.create(**RESPONSE)
    assert len(oracle.seen) == 1


def thinks_and_takes_no_forced_tool(block):
    async def behave(request):
        sent = await request.json()
        if sent.get("tool_choice", {}).get("type") in ("tool", "any"):
            complaint = 'tool_choice: type "tool" and "any" are not supported for this model.'
            return await replies(400, {"error": {"type": "invalid_request_error", "message": complaint}})(request)
        content, has_room = [{"type": "thinking", "thinking": "Money."}], sent["max_tokens"] > 3000
        reply = {"content": [*content, block]} if has_room else {"content": content, "stop_reason": "max_tokens"}
        return await replies(200, {"model": sent["model"], **reply})(request)

    return behave


@pytest.mark.parametrize("kind", ["tool_use", "text"])
async def test_recipe_works_on_a_model_that_thinks_and_takes_no_forced_tool(kind, stack, oracle, tmp_path):
    said = {"answer": "billing", "confidence": 0.8}
    oracle.behave = thinks_and_takes_no_forced_tool({"type": kind, "input": said, "text": json.dumps(said)})
    sidecar = await start_recipe(stack, tmp_path, dict(recipes())["Opus and Sonnet"], oracle.url)
    await sidecar.decide()
    await eventually(sidecar.records)
    assert {"oracle_answer": "billing", "confidence": 0.8}.items() <= last_leg(sidecar)["questions"][0].items()


async def test_refusal_of_a_forced_tool_names_the_recipe(judge, oracle):
    oracle.behave = thinks_and_takes_no_forced_tool(None)
    sidecar = await judge("anthropic", changes={"log": {"inputs": "hash"}})
    assert (await sidecar.decide()).reason == "bad_request"
    assert 'omit = ["tool_choice"] as in docs/recipes.md#opus-and-sonnet' in last_leg(sidecar)["detail"]


ANTHROPIC_CACHE = {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 95}
OPENAI_CACHE = {"cached_tokens": 900, "cache_write_tokens": 95}


@pytest.mark.parametrize(
    ("protocol", "usage"),
    [
        ("anthropic", {"input_tokens": 5, **ANTHROPIC_CACHE}),
        ("openai-responses", {"input_tokens": 1000, "input_tokens_details": OPENAI_CACHE}),
        ("openai-chat", {"prompt_tokens": 1000, "prompt_tokens_details": OPENAI_CACHE}),
        ("openai-chat", {"prompt_tokens": 1000, **ANTHROPIC_CACHE}),
    ],
)
async def test_cached_tokens_count_once_in_the_input(protocol, usage, judge, oracle):
    oracle.behave = replies(200, ending_with(protocol, None) | {"usage": usage})
    sidecar = await judge(protocol)
    await sidecar.decide()
    assert last_leg(sidecar)["usage"] == {"input_tokens": 1000, "output_tokens": 0, **OPENAI_CACHE}
    assert await sidecar.metric("tokens_total", direction="input") == 1000


@pytest.mark.parametrize(
    "last_page", [{"has_more": False}, {"has_more": True, "last_id": "b"}], ids=["ends", "repeats"]
)
async def test_retirement_is_found_on_a_later_page_of_models(last_page, judge, oracle):
    pages = {
        None: {"data": [{"id": "a"}], "has_more": True, "last_id": "a"},
        "a": {"data": [{"id": PIN, "retires_at": "2100-01-01"}, {"id": "b"}], "has_more": True, "last_id": "b"},
        "b": {"data": [{"id": "c"}], **last_page},
    }
    oracle.behave_on_get = lambda request: replies(200, pages[request.query.get("after_id")])(request)
    sidecar = await judge("anthropic")
    await read_listing(sidecar.service.pipeline.oracles["jev"])
    assert (await sidecar.request("GET", "/status")).json["oracles"]["jev"]["retires_at"].startswith("2100-01-01")
    assert len(oracle.gets) == 3


async def test_gateway_that_streams_unasked_is_warned_of_once(judge, oracle, caplog):
    oracle.behave = replies(200, b'data: {"choices": []}\n\ndata: [DONE]\n\n')
    sidecar = await judge("openai-chat")
    assert [(await sidecar.decide()).reason for _ in range(2)] == ["malformed"] * 2
    assert sum("stream = false to its template" in each for each in caplog.messages) == 1


async def test_model_that_the_pin_does_not_replace_is_warned_of_once(gpt, caplog):
    _, client = await gpt(replaces=["known"])
    for model in (PIN, "known", "jev", "jev", *(f"other-{n}" for n in range(30))):
        await client.responses.create(**RESPONSE | {"model": model})
    warnings = [each for each in caplog.messages if "add it to replaces" in each]
    assert ["'jev'" in each for each in warnings] == [True] + [False] * 19


async def test_token_count_is_forwarded_with_the_pin_and_is_no_consult(claude, oracle):
    oracle.behave = replies(200, {"input_tokens": 9})
    sidecar, client = await claude(replaces=["alias"])
    assert (await client.messages.count_tokens(model="alias", messages=MESSAGES["messages"])).input_tokens == 9
    (seen,) = oracle.seen
    assert (seen.path, seen.json) == ("/v1/messages/count_tokens", {"model": PIN, "messages": MESSAGES["messages"]})
    assert await sidecar.metric("calls_total") == await sidecar.metric("calls_total", kind="token_count") == 1
    assert (await sidecar.metric("consults_total"), sidecar.records()) == (0, [])


async def test_token_count_neither_raises_nor_clears_a_fault(judge, oracle):
    sidecar = await judge("anthropic", breaker={"failures": 2})
    retired = replies(404, {"error": {"message": f"model: {PIN}"}})

    async def count(behave):
        oracle.behave = behave
        await sidecar.proxy(MESSAGES, path="/jev/v1/messages/count_tokens")
        return (await sidecar.request("GET", "/status")).json["oracles"]["jev"]

    healthy = await count(replies(200, {"input_tokens": 9}))
    for failure in (retired, replies(401, {}), replies(500, {}), replies(500, {})):
        assert await count(failure) == healthy
    oracle.behave = retired
    await sidecar.decide()
    assert (await count(replies(200, {"input_tokens": 9})))["pin_retired"]
