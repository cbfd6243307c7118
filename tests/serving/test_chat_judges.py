"""Chat models on both routes. Drop-in callers are the makers' own SDKs, unchanged but for their base URL."""

import json

import anthropic
import openai
import pytest

from sidecar.runtime.oracles.probes import probe
from tests.support.harness import GATE, KEY, QUESTION
from tests.support.oracle import PIN, chat_reply, replies
from tests.support.shared import data_file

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


async def test_outside_replies_are_read_right(judge, oracle):
    for case in map(json.loads, data_file("../cases/chat_replies.jsonl").read_text().splitlines()):
        oracle.behave = replies(200, {**case["reply"], "model": PIN})
        sidecar = await judge("openai-chat", {**QUESTION, "criteria": dict.fromkeys(case["options"] or "ab", "")})
        chat = {"model": PIN, "messages": MESSAGES["messages"]}
        await (sidecar.decide() if case["route"] == "decide" else sidecar.proxy(chat, path="/jev/v1/chat/completions"))
        said = {**last_leg(sidecar)["questions"][0], "reason": sidecar.records()[-1]["reason"]}
        got = {name: said.get(name.replace("answer", "oracle_answer")) for name in case["right"]}
        assert got == pytest.approx(case["right"], abs=0.01), case["id"]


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
