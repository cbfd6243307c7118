"""`make real-models`: the recipes for llama.cpp and Ollama, against the real servers and a real model."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import aiohttp
import pytest
import tomli_w
from aiohttp import web

from sidecar.workflows.demo.messages import two_halves
from tests.real_models import download, reference, servers
from tests.support.harness import without_none
from tests.support.oracle import FakeOracle
from tests.support.processes import Processes
from tests.support.recipes import pointed_at, recipes, start_recipe

pytestmark = pytest.mark.skipif(not download.is_downloaded(), reason=f"{download.NAME} could not be downloaded")

RECIPES = dict(recipes())
LOG_PRECISION = 1e-12
IS_ERROR = {"type": "yes_no", "instructions": "Is this an error message?"}
UNCONSTRAINED = {"constrain": None}


def choice(instructions, *options):
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(options, "")}


def json_with(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


YES_OR_NO = {"type": "string", "enum": ["yes", "no"]}
EXPLAINED = json_with(why={"type": "string", "maxLength": 20}, answer=YES_OR_NO)
SHORT = {"max_tokens": 4, "max_completion_tokens": 4}
THINKING = {
    "grammar": r'root ::= "<think>" [a-z ]{5,20} "</think>" ("Yes" | "No" | "yes" | "no")',
    "max_completion_tokens": 50,
}


@dataclass
class Style:
    """A kind of reply, and how the recipe is changed to get it."""

    inputs: int
    #: None keeps the recipe's own.
    question: dict | None = None
    oracle: dict = field(default_factory=dict)
    template: dict = field(default_factory=dict)
    least_answered: float = 0.3
    least_scored: float = 0.2
    servers: tuple[str, ...] = ("llama.cpp", "Ollama")
    is_drop_in: bool = False


STYLES = {
    "the recipe": Style(10, least_answered=0.95),
    "constrained": Style(50, choice("What is this?", "error", "warning", "greeting"), least_answered=0.95),
    "constrained yes or no": Style(15, IS_ERROR, least_answered=0.95),
    "plain": Style(50, IS_ERROR, UNCONSTRAINED, SHORT),
    "reasoning in JSON": Style(15, IS_ERROR, UNCONSTRAINED | {"read": {"answer": "answer"}}, EXPLAINED),
    # Ollama takes no grammar, and without one this model does not reason.
    "reasoning set apart": Style(10, IS_ERROR, UNCONSTRAINED, THINKING, servers=("llama.cpp",)),
    "reasoning in the text": Style(
        10, IS_ERROR, UNCONSTRAINED, THINKING | {"reasoning_format": "none"}, servers=("llama.cpp",)
    ),
    "accented options": Style(10, choice("Which language is this?", "español", "français")),
    "Japanese options": Style(5, choice("Which language is this?", "独語", "仏語"), least_answered=0, least_scored=0),
    "drop-in": Style(15, IS_ERROR, UNCONSTRAINED, SHORT, is_drop_in=True),
}


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("servers")) as processes:
        yield servers.start_both(processes)


def messages(count):
    """Spread over the demo's messages, which are in 17 languages."""
    texts = sorted({message.text for half in two_halves() for message in half})
    return texts[:: len(texts) // count][:count]


def changed(recipe, style):
    oracle, decision = recipe["oracles"]["judge"], recipe["decisions"]["queue"]
    template = oracle.get("template", {}) | style.template
    # Every input must reach the server, however many replies before it were malformed.
    oracle = oracle | style.oracle | {"template": template or None, "breaker": {"failures": 1000}}
    # In enforce mode a caller waits for the oracle, so the server gets one call at a time.
    decision = decision | {
        "question": style.question or decision["question"],
        "mode": "enforce",
        "precondition": "`true`",
    }
    return {"oracles": {"judge": without_none(oracle)}, "decisions": {"queue": decision}}


async def consult(recipe, style, address, directory):
    """Each logged leg, with the server's reply as a relay between the two saw it."""
    replies = []
    directory.mkdir()
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession(address))
        relay = await stack.enter_async_context(FakeOracle())

        async def pass_on(request):
            async with session.post(request.path, json=await request.json()) as response:
                replies.append(await response.read())
                return web.json_response(body=replies[-1], status=response.status)

        relay.behave = pass_on
        sidecar = await start_recipe(stack, directory, recipe, relay.url)
        for text in messages(style.inputs):
            if style.is_drop_in:
                said = [
                    {"role": "system", "content": f"{IS_ERROR['instructions']} Answer with one word, yes or no."},
                    {"role": "user", "content": text},
                ]
                body = {"messages": said, "temperature": 0, "logprobs": True, "top_logprobs": 20}
                await sidecar.proxy(body | style.template, path="/judge/v1/chat/completions")
            else:
                await sidecar.decide(text, own_answer=None)
    return list(zip((record["legs"][0] for record in sidecar.records()), map(json.loads, replies), strict=True))


def gaps(logged, reply, question, style):
    """How far each logged score is from the reference. It fails on one that is too far, or absent for no reason."""
    options = list(question.get("criteria", ["yes", "no"]))
    expected = reference.without_options(reply) if style.is_drop_in else reference.with_options(reply, options)
    said = reply["choices"][0]["message"]
    if logged["top_probability"] is None:
        has_reason = not expected or expected.is_outranked or expected.top_probability < LOG_PRECISION
        assert has_reason, f"{said} has no score, though its tokens give {expected}"
        return
    assert expected, f"the server's figures give no score for {said}, yet {logged} was logged"
    assert {True: "yes", False: "no"}.get(logged["oracle_answer"], logged["oracle_answer"]) == expected.answer, said
    # A small score would be within 0.01 of almost any miscalculation.
    tolerance = min(0.01, expected.top_probability / 20 + LOG_PRECISION)
    for scalar in ("top_probability", "margin"):
        if logged[scalar] is not None:
            assert logged[scalar] == pytest.approx(getattr(expected, scalar), abs=tolerance), (scalar, said)
            yield abs(logged[scalar] - getattr(expected, scalar))


@pytest.mark.parametrize("name", STYLES)
async def test_each_logged_score_is_what_the_servers_token_probabilities_give(name, addresses, tmp_path):
    style = STYLES[name]
    changed_recipes = {server: changed(RECIPES[server], style) for server in style.servers}
    runs = await asyncio.gather(
        *(consult(recipe, style, addresses[server], tmp_path / server) for server, recipe in changed_recipes.items())
    )
    for (server, recipe), run in zip(changed_recipes.items(), runs, strict=True):
        details = {leg["detail"] for leg, _ in run}
        assert [leg["status"] for leg, _ in run] == [200] * style.inputs, details
        answered = [(q, reply) for leg, reply in run for q in leg["questions"] if q["oracle_answer"] is not None]
        scored = [logged for logged, _ in answered if logged["top_probability"] is not None]
        question = recipe["decisions"]["queue"]["question"]
        found = [gap for logged, reply in answered for gap in gaps(logged, reply, question, style)]
        print(
            f"\n{server}, {name}: {len(run)} consults, {len(answered)} answered, {len(scored)} scored, "
            f"{len(found) - len(scored)} with a margin; the largest gap is {max(found, default=0):.1e}",
            end="",
        )
        assert len(answered) >= style.least_answered * style.inputs, details
        assert len(scored) >= style.least_scored * style.inputs, details


@pytest.mark.parametrize("server", ["llama.cpp", "Ollama"])
def test_doctor_shows_an_answer_from_the_real_server(server, addresses, processes, tmp_path):
    (tmp_path / "sidecar.toml").write_text(tomli_w.dumps(pointed_at(RECIPES[server], addresses[server])))
    ran = processes.run("doctor", "--live")
    assert ran.code == 0, ran.out
    assert "decision queue, oracle judge: answered " in ran.out
