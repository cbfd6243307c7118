"""What only JavaScript can get wrong. The cases that both clients share are in tests/test_client.py."""

import json

import pytest

from sidecar import __version__
from tests.support.harness import DEAD_URL
from tests.support.node import APPLICATION, PACKAGE, Js, TypeScriptClient, js
from tests.support.oracle import hangs, replies, resets

OWN = ["the", "very", "object"]


def test_package_has_the_sidecars_version_and_no_runtime_dependency():
    manifest = json.loads((PACKAGE / "package.json").read_text())
    assert manifest["version"] == __version__
    assert [key for key in manifest if key.lower().endswith("dependencies")] == ["devDependencies"]


def test_tarball_has_a_readme(node):
    assert "new Client(" in (APPLICATION / "node_modules" / "oracle-sidecar" / "README.md").read_text()


APPLIES = replies(200, {"answer": "billing", "source": "oracle", "reason": "applied", "consult_id": "a"})


async def begins_a_reply(request):
    request.transport.write(b"HTTP/1.1 200")
    request.transport.close()
    return await APPLIES(request)


@pytest.mark.parametrize(
    ("behaviours", "reason"),
    [
        ([resets, APPLIES], "applied"),
        ([resets, resets], "sidecar_unreachable"),
        ([resets, hangs], "sidecar_timeout"),
        ([hangs], "sidecar_timeout"),
        ([begins_a_reply], "sidecar_unreachable"),
    ],
)
async def test_only_a_pooled_connection_that_closes_unanswered_gets_one_resend(behaviours, reason, node, oracle):
    script = [APPLIES, *behaviours, APPLIES]
    oracle.behave = lambda request: script[len(oracle.seen) - 1](request)
    client = TypeScriptClient(node, oracle.url, timeout=1)
    reasons = [(await client.decide("queue", "hi", own_answer=OWN)).reason for _ in range(3)]
    assert (reasons, len(oracle.seen)) == (["applied", reason, "applied"], len(script))
    assert oracle.seen[1].port == oracle.seen[0].port


async def test_what_json_cannot_hold_is_never_sent(node, oracle):
    client = TypeScriptClient(node, oracle.url)
    for source in (
        "1n",
        "((circle) => (circle.next = circle))({})",
        "[Infinity]",
        "{ call() {} }",
        "new Map([[1, 2]])",
        "new Set([1])",
        "new Error('no')",
        "new URLSearchParams('a=1')",
        "new (class { #text = 'hi' })()",
        "new Date('never')",
        "Promise.resolve('not awaited')",
        "{ get text() { throw Object.create(null) } }",
    ):
        value = Js(source)
        for input, own in ((value, OWN), ("hi", value)):
            result = await client.decide("queue", input, own_answer=own)
            assert (result.answer is own, result.reason) == (True, "sidecar_unsendable"), source
        assert await client.outcome("an-id", truth=value, grader="support-team") is False
    assert not oracle.seen


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        (Js("undefined"), {}, "url must be"),
        ("localhost:8787", {}, "url must be"),
        (DEAD_URL, {"timeout": 0}, "timeoutMs must be"),
        (DEAD_URL, {"timeout": float("nan")}, "timeoutMs must be"),
        (DEAD_URL, {"token": "two\nlines"}, "Sidecar-Token"),
    ],
    ids=lambda value: "an address" if value == DEAD_URL else None,
)
async def test_bad_setting_gives_the_own_answer_and_is_named(url, options, cause, node, caplog):
    result = await TypeScriptClient(node, url, **options).decide("queue", "hi", own_answer=OWN)
    assert (result.answer is OWN, result.reason, cause in caplog.text) == (True, "sidecar_unsendable", True)


async def test_missing_arguments_do_not_reject(node):
    called = f"const bare = new Client({js(DEAD_URL)}, null); return [await bare.decide(), await bare.outcome()]"
    assert await node.run(called) == [{"source": "own", "reason": "sidecar_unsendable", "consultId": None}, False]


async def test_objects_that_json_can_hold_are_sent(node, start):
    sidecar, input = await start(), Js("[{}, Object.create(null), new Date(0), new (class { text = 'hi' })()]")
    await TypeScriptClient(node, sidecar.url).decide("queue", input, own_answer=OWN)
    assert sidecar.records()[0]["input"] == [{}, {}, "1970-01-01T00:00:00.000Z", {"text": "hi"}]


@pytest.mark.parametrize("holder", ["{ ...new Client(url) }", "new Proxy(new Client(url), {})"])
async def test_method_works_away_from_its_client(holder, node, start):
    called = f"const url = {js((await start()).url)}; return ({holder}).decide('queue', 'hi', {{ ownAnswer: null }})"
    assert (await node.run(called))["reason"] == "applied"


async def test_undefined_abstains_and_comes_back_undefined(node, start, oracle):
    oracle.p = 0.6
    sidecar, own = await start(), Js("undefined")
    result = await TypeScriptClient(node, sidecar.url).decide("queue", "hi", own_answer=own)
    assert (result.answer is own, result.reason) == (True, "below_threshold")


async def test_timeout_too_long_for_a_timer_does_not_fire_at_once(node, start, oracle):
    oracle.delay_s = 0.05
    client = TypeScriptClient(node, (await start()).url, timeout=2**40)
    assert (await client.decide("queue", "hi", own_answer=OWN)).reason == "applied"


async def test_own_answer_defaults_to_abstaining(node, start):
    sidecar = await start()
    assert (await node.run(f"return new Client({js(sidecar.url)}).decide('queue', 'hi')"))["answer"] == "billing"
    assert sidecar.records()[0]["legs"][0]["questions"][0]["own_answer"] is None


@pytest.mark.parametrize(
    ("own", "kept"), [("{ get first() { throw null }, queue: 7 }", [7]), ("new Map([['queue', 7]])", [])]
)
async def test_own_answers_that_cannot_be_read_do_not_reject(own, kept, node, oracle):
    results = await node.run(f"return new Client({js(oracle.url)}).decideAll('triage', 'hi', {{ ownAnswers: {own} }})")
    assert (results["reason"], [each["answer"] for each in results["answers"].values()]) == ("sidecar_unsendable", kept)


async def test_answers_can_be_awaited_cloned_and_printed(node):
    cloned, printed = await node.run(f"""
        const {{ decideAll }} = new Client({js(DEAD_URL)});
        const answers = await (await decideAll("triage", "hi", {{ ownAnswers: {{ queue: 7 }} }})).answers;
        return [structuredClone(answers), (await import("node:util")).inspect(answers)];
    """)
    assert (list(cloned), cloned["queue"]["answer"], "answer: 7" in printed) == (["queue"], 7, True)
