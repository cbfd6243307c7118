"""Under `serve --replay`, the makers' own SDKs read a fixture's answers as they would the real service's."""

import json

import anthropic
import openai
import pytest

from tests.support.harness import QUESTION, load
from tests.support.hugging_face import classify
from tests.support.oracle import PIN

TEXT = "I was charged twice"
SCORED = [("billing", 0.98), ("other", 0.02)]


@pytest.fixture
def replay(example, processes, oracle):
    """Serves one recorded row, and gives the address and the request that the decision makes of that row."""

    def serve(**keys):
        settings = load(example, oracle.url, jev=keys, queue={"gates": None})
        decision = settings.decisions["queue"]
        about = json.loads((example / "fixture.json").read_text())
        about |= {"oracle": "jev", "requested_model": PIN, "model": PIN, "question": QUESTION}
        (example / "fixture.json").write_text(
            json.dumps(about | {"fingerprint": decision.question().fingerprints["jev"]})
        )
        row = {"id": "1", "input": TEXT, "own_answer": "other", "oracle_answer": "billing", "truth": "billing"}
        row |= {"right_under_gate": True, "confidence": 0.9, "top_probability": 0.98, "distribution": dict(SCORED)}
        (example / "verdicts.jsonl").write_text(json.dumps(row))
        request = settings.oracles["jev"].protocol.build(
            "queue", decision.question().wording, json.dumps(TEXT).encode(), PIN
        )
        return processes.serve("--replay", example).url, json.loads(request)

    yield serve
    assert not oracle.seen


@pytest.mark.parametrize(
    ("keys", "text"), [({}, "billing"), ({"constrain": "json_schema"}, '{"answer":"billing"}')], ids=["plain", "JSON"]
)
async def test_openai_response(keys, text, replay):
    url, request = replay(protocol="openai-responses", **keys)
    strictly = {"_strict_response_validation": True}
    async with openai.AsyncOpenAI(base_url=f"{url}/proxy/jev/v1", api_key="unused", **strictly) as client:
        assert (await client.responses.create(**request)).output_text == text
        with pytest.raises(openai.APIStatusError, match="no answer was recorded"):
            await client.responses.create(**request | {"input": "Never recorded"})
        with pytest.raises(openai.APIStatusError, match="no answer was recorded"):
            await client.responses.create(**request, tools=[{"type": "web_search"}])


async def test_anthropic_tool_call(replay):
    url, request = replay(protocol="anthropic")
    strictly = {"_strict_response_validation": True}
    async with anthropic.AsyncAnthropic(base_url=f"{url}/proxy/jev", api_key="unused", **strictly) as client:
        assert (await client.messages.create(**request)).content[0].input == {"answer": "billing", "confidence": 0.9}
        with pytest.raises(anthropic.APIStatusError, match="no answer was recorded"):
            await client.messages.create(**request | {"system": "Another question"})


async def test_hugging_face_text_classification(replay):
    url, _ = replay(protocol="classifier", zero_shot=False, sentinel_status=200)
    assert await classify(url, TEXT) == SCORED
    assert await classify(url, TEXT, top_k=1) == SCORED[:1]
    assert await classify(url, "Never recorded") == []


async def test_hugging_face_zero_shot(replay):
    url, _ = replay(protocol="classifier", hypothesis_template="$instructions It is {}.", sentinel_status=200)
    assert await classify(url, TEXT, ["billing", "other"], hypothesis_template="Which queue? It is {}.") == SCORED
    assert await classify(url, TEXT, ["billing", "other"], hypothesis_template="About {}.") == []
