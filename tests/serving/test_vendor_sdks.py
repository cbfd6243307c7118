"""The makers' own SDKs, unchanged but for their base URL."""

import openai
import pytest
import typesafe_sdk as typesafe
from openai.types.decision_create_params import DecisionCreateParams
from pydantic import TypeAdapter

from sidecar.runtime import bodies as bodies
from tests.support.harness import KEY, QUESTION
from tests.support.oracle import PIN, replies
from tests.support.triage import decide_all, triage

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8
DECISION = {"model": PIN, "input": "hi", "questions": [{"type": "predicate", "instructions": "Spam?"}]}
CHAT = {"model": PIN, "messages": [{"role": "system", "content": "Spam?"}, {"role": "user", "content": "hi"}]}


@pytest.fixture
def jev(start, stack):
    async def connect(**changes):
        sidecar = await start(jev=changes)
        client = typesafe.AsyncTypeSafeClient(base_url=f"{sidecar.url}/proxy/jev", api_key="unused")
        return sidecar, await stack.enter_async_context(client)

    return connect


@pytest.fixture
def gpt(start, stack):
    async def connect(protocol, **changes):
        sidecar = await start(jev={"protocol": protocol, **changes})
        client = openai.AsyncOpenAI(base_url=f"{sidecar.url}/proxy/jev/v1", api_key="unused")
        return sidecar, await stack.enter_async_context(client)

    return connect


async def test_typesafe_sdk_gets_its_answer_from_the_pin_with_the_held_key(jev, oracle):
    _, client = await jev()
    result = await client.system_one("I was charged twice", {"queue": QUESTION})
    assert (result.answers["queue"].choice, result.model, result.request_id) == ("billing", PIN, "req-1")
    assert oracle.seen[0].headers.getall("Authorization") == [f"Bearer {KEY}"]


async def test_typesafe_sdk_zstd_body(jev, oracle, monkeypatch):
    encodings, inflate = [], bodies._inflate
    monkeypatch.setattr(bodies, "_inflate", lambda *given: encodings.append(given[1]) or inflate(*given))
    sidecar, client = await jev()
    await client.system_one("long " * 1000, {"queue": QUESTION})
    assert encodings == ["zstd"]
    assert oracle.seen[0].json["state"] == sidecar.records()[0]["input"] == "long " * 1000


async def test_typesafe_sdk_multipart_body(jev, oracle):
    sidecar, client = await jev()
    for picture in (PNG, PNG, PNG + b"another"):
        result = await client.system_one("see a", {"queue": QUESTION}, assets={"a": typesafe.Image(picture)})
    assert (result.model, PNG + b"another" in oracle.seen[2].body) == (PIN, True)
    first, same, other = (record["input_hash"] for record in sidecar.records())
    assert first == same != other


async def test_image_in_the_state_is_known_by_its_content_and_not_by_its_random_name(jev, oracle):
    sidecar, client = await jev()
    for picture in (PNG, PNG, PNG + b"another"):
        await client.system_one({"photo": (image := typesafe.Image(picture))}, {"queue": QUESTION})
    assert str(image).encode() in oracle.seen[2].body
    first, same, other = (record["input_hash"] for record in sidecar.records())
    assert first == same != other


async def test_image_in_a_question_counts_in_its_fingerprint_by_content(jev):
    sidecar, client = await jev()
    for picture in (PNG, PNG, PNG + b"another"):
        await client.system_one("hi", {"queue": {**QUESTION, "instructions": ["Like this?", typesafe.Image(picture)]}})
    first, same, other = (record["legs"][0]["questions"][0]["fingerprint"] for record in sidecar.records())
    assert first == same != other


@pytest.mark.parametrize(
    "attach",
    [lambda data: {"assets": {"a": {"format": "png", "data_base64": data}}}, lambda data: {"images": [data]}],
    ids=["assets", "Ollama's images"],
)
async def test_images_inside_the_json_count_in_the_hash(attach, jev):
    sidecar, client = await jev()
    for data in ("AAAA", "AAAA", "BBBB"):
        await client.system_one("see a", {"queue": QUESTION}, extra_body=attach(data))
    first, same, other = (record["input_hash"] for record in sidecar.records())
    assert first == same != other


async def test_typesafe_sdk_raises_on_a_sentinel_and_does_not_retry(jev, oracle):
    oracle.behave = replies(503, {})
    sidecar, client = await jev()
    with pytest.raises(typesafe.TypeSafeAPIError, match="overloaded"):
        await client.system_one("hi", {"queue": QUESTION})
    assert len(oracle.seen) == len(sidecar.records()) == 1


async def test_typesafe_sdk_reads_a_200_sentinel_as_no_answers(jev, oracle):
    oracle.behave = replies(503, {})
    _, client = await jev(sentinel_status=200)
    result = await client.system_one("hi", {"queue": QUESTION})
    assert (result.answers, result.raw_http_response.json()["sentinel"]["reason"]) == ({}, "overloaded")
    assert len(oracle.seen) == 1


async def test_openai_sdk_decisions_and_chat(gpt):
    sidecar, client = await gpt("openai-decisions")
    assert (await client.decisions.create(**DECISION)).answers[0].probability == 0.95
    _, client = await gpt("openai-chat")
    assert (await client.chat.completions.create(**CHAT, logprobs=True)).choices[0].message.content == "spam"
    said = [record["legs"][0]["questions"][0] for record in sidecar.records()]
    assert [(q["id"], q["oracle_answer"], q["top_probability"]) for q in said] == [
        ("0", True, 0.95),
        ("answer", "spam", pytest.approx(0.95)),
    ]


async def test_openai_sdk_raises_on_a_sentinel_and_does_not_retry(gpt, oracle):
    oracle.behave = replies(503, {}, x_should_retry="true")
    sidecar, client = await gpt("openai-decisions")
    with pytest.raises(openai.APIStatusError, match="overloaded") as raised:
        await client.decisions.create(**DECISION)
    assert (raised.value.status_code, len(oracle.seen), len(sidecar.records())) == (424, 1, 1)


async def test_openai_sdk_reads_a_200_sentinel_as_no_answers(gpt, oracle):
    oracle.behave = replies(503, {})
    _, client = await gpt("openai-decisions", sentinel_status=200)
    result = await client.decisions.create(**DECISION)
    assert (result.answers, result.sentinel["reason"]) == ([], "overloaded")
    _, client = await gpt("openai-chat", sentinel_status=200)
    assert (await client.chat.completions.create(**CHAT)).choices == []


async def test_streaming_is_refused_by_name(gpt, oracle):
    _, client = await gpt("openai-chat")
    with pytest.raises(openai.BadRequestError, match="streaming is not supported"):
        await client.chat.completions.create(**CHAT, stream=True)
    assert not oracle.seen


async def test_typesafe_types_accept_our_request_for_several_questions(start, oracle, stack):
    await decide_all(await start(**triage()))
    ours, kinds = oracle.seen[0].json, {"queue": typesafe.Choice, "urgent": typesafe.Noul, "severity": typesafe.Score}
    # These types refuse a field that they do not know.
    questions = {id: kinds[id].model_validate(wire, strict=True) for id, wire in ours["questions"].items()}
    client = await stack.enter_async_context(typesafe.AsyncTypeSafeClient(base_url=oracle.url, api_key="unused"))
    result = await client.system_one(ours["state"], questions, model=ours["model"])
    assert (oracle.seen[1].json, list(result.answers)) == (ours, list(kinds))


async def test_openai_types_accept_our_request_for_several_questions(start, oracle):
    await decide_all(await start(jev={"protocol": "openai-decisions"}, **triage()))
    ours, types = oracle.seen[0].json, TypeAdapter(DecisionCreateParams)
    # Validation drops unknown fields, and checks an iterable only as it is read.
    assert types.dump_python(types.validate_python(ours, strict=True), mode="json", warnings=False) == ours
    assert [each["type"] for each in ours["questions"]] == ["choice", "predicate", "score"]
