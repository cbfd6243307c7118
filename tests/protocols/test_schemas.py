"""A drop-in caller's own schema or tool says where its answer is. tests/frameworks has the real packages."""

import json

import pytest

from tests.support.oracle import PIN, chat_reply, replies

QUEUE = {"type": "string", "enum": ["billing", "other"]}
SYSTEM = {"role": "system", "content": "Which queue?"}


def schema(**properties):
    return {"type": "object", "properties": properties, "$defs": {"Queue": QUEUE, "Loop": {"$ref": "#/$defs/Loop"}}}


def as_text(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "ticket", "schema": schema}}}


def as_tool(*schemas, choice="required"):
    tools = [{"type": "function", "function": {"name": f"f{n}", "parameters": each}} for n, each in enumerate(schemas)]
    return {"tools": tools, "tool_choice": choice}


def tool_call(said):
    return chat_reply(content=None, tool_calls=[{"function": {"name": "f0", "arguments": json.dumps(said)}}])


@pytest.fixture
def caller(start, oracle):
    async def connect(protocol="openai-chat", path="chat/completions", **keys):
        sidecar = await start(jev={"protocol": protocol, **keys}, queue={"gates": None})

        async def ask(fields, reply, own_answer=None):
            """The question as it is logged. The caller gets the reply, whatever was read from it."""
            oracle.behave = replies(200, reply)
            request = {"model": PIN, "messages": [SYSTEM, {"role": "user", "content": "hi"}], **fields}
            headers = {"Sidecar-Own-Answer": json.dumps({"answer": own_answer})}
            assert (await sidecar.proxy(request, headers, path=f"/jev/v1/{path}")).json == reply
            (question,) = sidecar.records()[-1]["legs"][0]["questions"]
            return question

        return ask

    return connect


async def test_only_enum_or_boolean_field_is_read_with_its_options(caller, caplog):
    ask = await caller()
    for field, options in [
        (QUEUE, ["billing", "other"]),
        ({"$ref": "#/$defs/Queue"}, ["billing", "other"]),
        ({"allOf": [{"$ref": "#/$defs/Queue"}]}, ["billing", "other"]),
        ({"anyOf": [{"$ref": "#/$defs/Queue"}, {"type": "null"}]}, ["billing", "other"]),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, ["a", "b"]),
        ({"type": "boolean"}, [True, False]),
        ({"type": "integer", "enum": [1, 2, 3]}, [1, 2, 3]),
    ]:
        fields = schema(**{"why": {"type": "string"}, "kind": {"enum": ["ticket"]}, "the.field": field})
        said = {"why": options[0], "the.field": options[-1]}
        for logged in (
            await ask(as_text(fields), chat_reply(content=json.dumps(said))),
            await ask(as_tool(fields), tool_call(said)),
        ):
            assert json.dumps([logged["oracle_answer"], logged["options"]]) == json.dumps([options[-1], options])
    assert "read = " not in caplog.text


@pytest.mark.parametrize("beside", ["queue", "reason"])
async def test_own_answer_shows_whether_the_field_is_the_answer(beside, caller, caplog):
    ask, fields = await caller(), as_tool(schema(**{beside: {"type": "string"}}, urgent={"type": "boolean"}))
    reply = tool_call({beside: "billing", "urgent": True})
    assert (await ask(fields, reply, False))["oracle_answer"] is True
    assert "read = " not in caplog.text
    for own_answer in ("other", 1, ["other"]):
        assert (await ask(fields, reply, own_answer))["oracle_answer"] is None
    assert caplog.text.count("set read = ") == 1


async def test_field_is_scored_by_its_own_tokens(caller):
    reply = chat_reply({'{"spam":': 0.5}, {"false": 0.7, "true": 0.2}, {"}": 1})
    logged = await (await caller())(as_text(schema(spam={"type": "boolean"})), reply)
    assert (logged["oracle_answer"], logged["top_probability"], logged["margin"]) == (False, 0.7, 0.4)


async def test_anthropic_reads_a_field_that_is_not_called_answer(caller):
    ask, fields = await caller("anthropic", "messages"), schema(queue=QUEUE, confidence={"type": "number"})
    said = {"queue": "other", "confidence": 0.6}
    for request, block in [
        ({"tools": [{"name": "f", "input_schema": fields}], "tool_choice": {"type": "any"}}, "tool_use"),
        ({"output_config": {"format": {"type": "json_schema", "schema": fields}}}, "text"),
    ]:
        logged = await ask(request, {"content": [{"type": block, "input": said, "text": json.dumps(said)}]})
        assert (logged["oracle_answer"], logged["confidence"]) == ("other", 0.6)


async def test_reply_that_breaks_the_schema_passes_with_no_answer(caller):
    ask = await caller()
    for text in ('{"queue": "sales"}', '{"queue": null}', '{"queue": "bill', 'It says {"queue": "other"}, but no'):
        assert (await ask(as_text(schema(queue=QUEUE)), chat_reply(content=text)))["reason"] == "malformed"


async def test_call_of_another_tool_is_not_the_answer(caller):
    fields = schema(queue=QUEUE)
    logged = await (await caller())(as_text(fields) | as_tool(fields, choice="auto"), tool_call({"queue": "other"}))
    assert logged["oracle_answer"] is None


@pytest.mark.parametrize(
    "fields",
    [
        as_tool(schema(queue=QUEUE, urgent={"type": "boolean"})),
        as_tool(schema(queue=QUEUE), choice="auto"),
        as_tool(schema(queue=QUEUE), schema(queue=QUEUE)),
        as_tool(schema(queue={"anyOf": [QUEUE, {"type": "string"}]})),
        as_tool(schema(queue={"$ref": "#/$defs/Loop"}, other={"$ref": "#/nowhere"})),
        as_tool(schema(queue={"enum": [["a"], {"b": 1}]})),
        as_tool(schema(queue={"type": "string"}, urgent={"type": "boolean"})),
        as_text(schema(ticket=schema(queue=QUEUE), urgent={"type": "boolean"})),
        as_text(7),
        {"response_format": {"type": "json_object"}},
    ],
)
async def test_any_other_json_gets_one_warning_that_names_read(fields, caller, caplog):
    reply = tool_call({"queue": "other"}) if "tools" in fields else chat_reply(content='{"queue": "other"}')
    ask = await caller()
    assert "other" not in [(await ask(fields, reply))["oracle_answer"] for _ in range(2)]
    assert (await (await caller(read={"answer": "queue"}))(fields, reply))["oracle_answer"] == "other"
    assert caplog.text.count("set read = ") == 1


async def test_fingerprint_of_a_call_that_had_answers_stays_as_released(caller):
    ask, ticket = await caller(), schema(queue=QUEUE)
    for fields, released in [
        (as_text(ticket), "v1:eaa2dae6875715a92646262878446a8b1083df2577cdab3a071a843328564d64"),
        (as_tool(ticket, choice="auto"), "v1:22d97be8fb8ecaeac88ce70ce0cf8c9abcf7e460c82aaf3a06f9b8d2f72470e2"),
    ]:
        assert (await ask(fields, chat_reply(content="other")))["fingerprint"] == released


async def test_forced_tools_that_differ_are_different_questions(caller):
    ask, tools = await caller(), [schema(queue=QUEUE), schema(spam={"type": "boolean"})]
    named = [as_tool(*tools, choice={"type": "function", "function": {"name": name}}) for name in ("f0", "f1")]
    logged = [
        await ask(fields, tool_call({"queue": "other", "spam": True})) for fields in [*map(as_tool, tools), *named]
    ]
    assert [each["oracle_answer"] for each in logged] == ["other", True] * 2
    assert len({each["fingerprint"] for each in logged}) == 4
