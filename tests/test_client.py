"""One table of cases for the Python clients and the TypeScript one."""

import asyncio
import dataclasses
import json
import pickle
import sys

import pytest
from aiohttp import web

from sidecar.client import AsyncClient, Client, Result
from tests.support.harness import DEAD_URL, QUESTION, eventually
from tests.support.node import Node, TypeScriptClient
from tests.support.oracle import drips, hangs, replies, resets
from tests.support.triage import QUESTIONS, triage

OWN = ["the", "very", "object"]
APPLIED = {"source": "oracle", "reason": "applied", "consult_id": "a", "answer": "x"}
ANSWERED = {"consult_id": "a", "reason": "answered"}
ODD_NAMES = ("__proto__", "constructor", "toString", "toJSON", "then", "items", "")


def writes(raw):
    async def behave(request):
        request.transport.write(raw)
        request.transport.close()
        return web.Response()

    return behave


async def floods(request):
    return await replies(200, b" " * 33 * 2**20 + json.dumps(APPLIED).encode())(request)


@pytest.fixture(params=["sync", "async", "typescript"])
async def connect(request, stack):
    """Any client, behind one awaitable interface."""
    node = await stack.enter_async_context(Node()) if request.param == "typescript" else None

    def connect(url, **options):
        if node:
            client = TypeScriptClient(node, url, also_read=("queue", "misspelt", *ODD_NAMES), **options)
            return lambda method, *given, **named: getattr(client, method)(*given, **named)
        if request.param == "async":
            stack.push_async_callback((client := AsyncClient(url, **options)).close)
            return lambda method, *given, **named: getattr(client, method)(*given, **named)
        client = stack.enter_context(Client(url, **options))
        return lambda method, *given, **named: asyncio.to_thread(getattr(client, method), *given, **named)

    return connect


async def test_decide_and_outcome(connect, start, oracle):
    sidecar = await start(token_env="TOKEN", env={"TOKEN": "the-token"})
    call = connect(sidecar.url, token="the-token")
    applied = await call("decide", "queue", "hi", own_answer=OWN, key="T-1")
    assert (applied.answer, applied.source, applied.reason) == ("billing", "oracle", "applied")
    assert await call("outcome", applied.consult_id, correct=False, grader="support-team") is True
    assert await call("outcome", truth="billing", grader="support-team") is False
    assert [(o["consult_id"], o["correct"]) for o in sidecar.records("outcome")] == [(applied.consult_id, False)]
    oracle.p = 0.6
    held = await call("decide", "queue", "hi", own_answer=OWN)
    assert (held.answer is OWN, held.reason) == (True, "below_threshold")


@pytest.mark.parametrize(
    ("behave", "reason"),
    [
        (hangs, "sidecar_timeout"),
        (drips, "sidecar_timeout"),
        (resets, "sidecar_unreachable"),
        (replies(502, b"<html>"), "sidecar_rejected"),
        (replies(200, b"\xff"), "sidecar_malformed"),
        (replies(200, b"[" * 100_000), "sidecar_malformed"),
        (replies(200, []), "sidecar_malformed"),
        (replies(200, None), "sidecar_malformed"),
        (replies(307, APPLIED, Location="/elsewhere"), "sidecar_rejected"),
        (floods, "sidecar_malformed"),
        (writes(b"not HTTP\r\n\r\n"), "sidecar_malformed"),
        (writes(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"), "sidecar_malformed"),
        (replies(200, json.dumps(APPLIED).encode().replace(b"x", b"\xff")), "sidecar_malformed"),
        (replies(200, APPLIED | {"answer": 0.5}), "sidecar_malformed"),
        (replies(200, APPLIED | {"source": "own"}), "sidecar_malformed"),
        (replies(200, APPLIED | {"consult_id": None}), "sidecar_malformed"),
        (replies(200, {"source": "oracle", "reason": "applied", "consult_id": "a"}), "sidecar_malformed"),
        (
            replies(200, {"source": "oracle", "reason": "timeout", "consult_id": "a", "answer": "x"}),
            "sidecar_malformed",
        ),
    ],
)
async def test_slow_or_senseless_sidecar_gives_the_very_object_back(behave, reason, connect, oracle):
    oracle.behave = behave
    result = await connect(oracle.url, timeout=0.5 if reason == "sidecar_timeout" else 10)(
        "decide", "queue", "hi", own_answer=OWN
    )
    assert (result.answer is OWN, result.source, result.reason, result.consult_id) == (True, "own", reason, None)
    await eventually(lambda: oracle.seen)
    assert len(oracle.seen) == 1


@pytest.mark.parametrize("answer", [False, 0, ""])
async def test_falsy_answer_overrides(answer, connect, oracle):
    oracle.behave = replies(200, APPLIED | {"answer": answer})
    result = await connect(oracle.url)("decide", "queue", "hi", own_answer=OWN)
    assert (repr(result.answer), result.source) == (repr(answer), "oracle")


async def test_every_field_is_sent_under_its_name_on_one_connection(connect, oracle):
    oracle.behave = replies(200, APPLIED)
    call = connect(f"{oracle.url}/prefix/", token="the-token\n")
    fields = {"own_answer": None, "key": "T-1", "own_version": "2", "criteria": QUESTION["criteria"], "tags": {"a": 0}}
    fields["variables"] = {"plan": "gold"}
    await call("decide", "a/b c", {"text": "né 😀"}, headers={"Sidecar-Deadline-Ms": "50"}, **fields)
    about = {"key": "T-1", "decision": "queue", "oracle": "jev", "question": "q", "grader": "team", "truth": False}
    await call("outcome", correct=None, **about)
    decided, graded = oracle.seen
    assert (decided.path, decided.json) == ("/prefix/v1/decide/a%2Fb%20c", {"input": {"text": "né 😀"}} | fields)
    assert (decided.headers["Sidecar-Token"], decided.headers["Sidecar-Deadline-Ms"]) == ("the-token", "50")
    assert (graded.path, graded.json, graded.port) == ("/prefix/v1/outcomes", about, decided.port)


async def test_header_with_no_value_is_left_out(connect, start):
    result = await connect((await start()).url)("decide", "queue", "hi", own_answer=OWN, headers={"traceparent": None})
    assert result.reason == "applied"


async def test_half_a_surrogate_pair_does_not_cost_the_consult(connect, start):
    sidecar = await start()
    assert (await connect(sidecar.url)("decide", "queue", "😀 \ud83d \\ud83d", own_answer=OWN)).reason == "applied"
    assert sidecar.records()[0]["input"] == "😀 ? \\ud83d"


@pytest.mark.parametrize(("token", "decision"), [("wrong", "queue"), ("the-token", "unknown")])
async def test_refusal_gives_the_very_object_back(token, decision, connect, start):
    sidecar = await start(token_env="TOKEN", env={"TOKEN": "the-token"})
    result = await connect(sidecar.url, token=token)("decide", decision, "hi", own_answer=OWN)
    assert (result.answer is OWN, result.reason) == (True, "sidecar_rejected")


async def test_tags_are_sent_and_bad_ones_cost_only_the_oracles_say(connect, start):
    sidecar = await start()
    call = connect(sidecar.url)
    assert (await call("decide", "queue", "hi", own_answer=OWN, tags={"tenant": "acme"})).reason == "applied"
    assert sidecar.records()[0]["tags"] == {"tenant": "acme"}
    for tags, reason in (({"a": [1]}, "sidecar_rejected"), ({"a": object()}, "sidecar_unsendable")):
        result = await call("decide", "queue", "hi", own_answer=OWN, tags=tags)
        assert (result.answer is OWN, result.reason) == (True, reason)


async def test_dead_sidecar_warns_once_and_not_on_every_call(connect, caplog):
    call = connect(DEAD_URL)
    assert {(await call("decide", "queue", "hi", own_answer=None)).reason for _ in range(20)} == {"sidecar_unreachable"}
    assert len([record for record in caplog.records if record.name == "sidecar.client"]) == 1


@pytest.mark.parametrize("own", [object(), float("nan"), {1j: 1}])
async def test_what_json_cannot_hold_does_not_raise(own, connect, oracle):
    result = await connect(oracle.url)("decide", "queue", "hi", own_answer=own)
    assert (result.answer is own, result.reason) == (True, "sidecar_unsendable")


def test_there_is_no_default_address():
    with pytest.raises(TypeError):
        Client()
    with pytest.raises(ValueError, match="address"):
        Client("")


async def test_client_survives_a_fork_and_exits_quietly(start, processes):
    script = f"""
import os, warnings
from sidecar.client import Client
warnings.filterwarnings("ignore", ".*fork.*")
client = Client({(await start()).url!r})
ask = lambda: print(client.decide("queue", "hi", own_answer=1).reason, flush=True)
ask()
if os.fork():
    os.wait()
ask()
"""
    ran = await processes.run_beside("-c", script, command=[sys.executable])
    assert (ran.out.split(), ran.err) == (["applied"] * 3, "")


@pytest.mark.parametrize(("second", "reason"), [(replies(200, APPLIED), "applied"), (resets, "sidecar_unreachable")])
async def test_pooled_connection_that_closes_unanswered_gets_one_resend(second, reason, connect, oracle):
    script = [replies(200, APPLIED), resets, second]
    oracle.behave = lambda request: script[len(oracle.seen) - 1](request)
    call = connect(oracle.url)
    reasons = [(await call("decide", "queue", "hi", own_answer=OWN)).reason for _ in range(2)]
    assert (reasons, len(oracle.seen)) == (["applied", reason], 3)


async def test_resend_gets_past_several_closed_connections(oracle, stack):
    async def three_at_once(request):
        await eventually(lambda: len(oracle.seen) == 3)
        return await replies(200, APPLIED)(request)

    client, oracle.behave = await stack.enter_async_context(AsyncClient(oracle.url)), three_at_once
    await asyncio.gather(*(client.decide("queue", "hi", own_answer=OWN) for _ in range(3)))
    pooled = {each.port for each in oracle.seen}
    oracle.behave = lambda request: (resets if oracle.seen[-1].port in pooled else replies(200, APPLIED))(request)
    assert (await client.decide("queue", "hi", own_answer=OWN)).reason == "applied"


@pytest.mark.parametrize("p", [0.6, 0.95])
async def test_suggestion_comes_whether_or_not_it_is_applied(p, connect, start, oracle):
    oracle.p = p
    result = await connect((await start()).url)("decide", "queue", "hi", own_answer=OWN)
    said = result.suggestion
    assert (result.answer is OWN, said.oracle, said.answer, said.mean) == (p == 0.6, "jev", "billing", None)
    assert said.top_probability == said["top_probability"] == said.distribution["billing"] == pytest.approx(p)


async def test_result_with_a_suggestion_still_compares_hashes_and_serializes(start, stack):
    client = await stack.enter_async_context(AsyncClient((await start()).url))
    result = await client.decide("queue", "hi", own_answer="other")
    assert {result} == {Result("billing", "oracle", "applied", result.consult_id)}
    assert json.dumps(vars(result)) == json.dumps(dataclasses.asdict(result))
    assert pickle.loads(pickle.dumps(result)).suggestion.answer == "billing"
    assert not hasattr(result.suggestion, "probability")


async def test_decide_all_and_outcome(connect, start, oracle):
    sidecar, own = await start(**triage()), {"queue": OWN, "urgent": OWN[:]}
    call = connect(sidecar.url)
    results = await call("decide_all", "triage", "hi", own_answers=own, variables={"plan": "gold"}, key="T-1")
    queue, urgent, severity = (results.answers[name] for name in ("queue", "urgent", "severity"))
    assert (results.reason, list(results.answers)) == ("answered", list(QUESTIONS))
    assert queue == Result("billing", "oracle", "applied", results.consult_id)
    assert (urgent.answer is own["urgent"], urgent.reason, urgent.suggestion.answer) == (True, "unmeasured", True)
    assert (severity.answer, list(severity.suggestion.distribution)) == (None, ["1", "2", "3"])
    assert 1 <= severity.suggestion.mean <= 3
    assert results.answers["misspelt"] == Result(None, "own", "sidecar_unknown_question", results.consult_id)
    assert b"a gold customer" in oracle.seen[0].body
    assert await call("outcome", queue.consult_id, question="queue", truth="other", grader="support-team") is True


async def test_decide_all_needs_no_own_answers(connect, start):
    results = await connect((await start(**triage())).url)("decide_all", "triage", "hi", variables={"plan": 2})
    assert (results.answers["queue"].answer, results.answers["urgent"].answer) == ("billing", None)


@pytest.mark.parametrize(
    ("behave", "reason"),
    [
        (None, "sidecar_unreachable"),
        (hangs, "sidecar_timeout"),
        (replies(400, {}), "sidecar_rejected"),
        (replies(200, None), "sidecar_malformed"),
        (replies(200, APPLIED), "sidecar_malformed"),
        (replies(200, ANSWERED | {"answers": [APPLIED]}), "sidecar_malformed"),
        (replies(200, ANSWERED | {"answers": {"queue": APPLIED}, "consult_id": 1}), "sidecar_malformed"),
    ],
)
async def test_every_own_answer_comes_back_when_the_sidecar_fails(behave, reason, connect, oracle):
    oracle.behave, own = behave, {"queue": OWN, "__proto__": OWN[:]}
    call = connect(oracle.url if behave else DEAD_URL, timeout=0.1 if behave is hangs else 10)
    results = await call("decide_all", "triage", "hi", own_answers=own)
    assert (results.consult_id, results.reason, list(results.answers)) == (None, reason, list(own))
    for name in (*own, *ODD_NAMES):
        assert results.answers[name].answer is own.get(name)
        assert results.answers[name] == Result(own.get(name), "own", reason)


async def test_malformed_answer_or_suggestion_costs_no_other(connect, oracle):
    said = {"oracle": "jev", "answer": "x", "margin": 1}
    faults = [{"answer": None}, {"oracle": 1}, {"model": 1}, {"margin": "1"}, {"mean": True}, {"distribution": [1]}]
    suggestions = [7, [], said | {"distribution": {"x": None}}, *(said | fault for fault in faults)]
    odd = {f"odd{n}": APPLIED | {"suggestion": each} for n, each in enumerate(suggestions)}
    broken = {"null": None, "text": "x", "half": APPLIED | {"answer": 0.5}, "unsure": APPLIED | {"source": "own"}}
    oracle.behave = replies(200, ANSWERED | {"answers": broken | odd | {"good": APPLIED | {"suggestion": said}}})
    own = {name: [name] for name in (*broken, "missing")}
    answers = (await connect(oracle.url)("decide_all", "triage", "hi", own_answers=own)).answers
    assert all(answers[name].answer is own[name] for name in own)
    assert {(answers[name].reason, answers[name].consult_id) for name in own} == {("sidecar_malformed", "a")}
    assert {(answers[name].answer, answers[name].suggestion) for name in odd} == {("x", None)}
    assert (answers["good"].suggestion.margin, answers["good"].suggestion.confidence) == (1, None)


async def test_name_that_a_language_uses_is_only_a_name(connect, oracle):
    oracle.behave = replies(200, ANSWERED | {"answers": {name: APPLIED | {"answer": name} for name in ODD_NAMES}})
    fields = {field: dict.fromkeys(ODD_NAMES, 1) for field in ("own_answers", "variables", "criteria")}
    results = await connect(oracle.url)("decide_all", "triage", "hi", **fields)
    assert [(name, each.answer) for name, each in results.answers.items()] == [(name, name) for name in ODD_NAMES]
    assert oracle.seen[0].json == {"input": "hi"} | fields


@pytest.mark.parametrize("own", [7, "other", [["queue", "other"]], {"queue": float("nan")}])
async def test_own_answers_that_cannot_be_sent_do_not_raise(own, connect, oracle):
    results = await connect(oracle.url)("decide_all", "triage", "hi", own_answers=own)
    assert (results.reason, results.answers["queue"].source, oracle.seen) == ("sidecar_unsendable", "own", [])


async def test_decision_whose_name_has_no_text_does_not_raise(stack):
    class Nameless:
        __str__ = None

    client = await stack.enter_async_context(AsyncClient(DEAD_URL))
    assert (await client.decide(Nameless(), "hi", own_answer=OWN)).answer is OWN
    assert (await client.decide_all(Nameless(), "hi", own_answers={"queue": OWN})).answers["queue"].answer is OWN
