"""Node, in the application where `make typescript` installed the packed client and the makers' SDKs."""

import asyncio
import json
import logging
import re

from sidecar.client import Result, Results, Suggestion
from tests.support.shared import ROOT, give_up, program

APPLICATION = ROOT / "build" / "typescript"
PACKAGE = ROOT / "clients" / "typescript"

# Each line holds statements. What they return is printed, with the warnings that they caused.
_EVALUATE_LINES = """
import { createInterface } from "node:readline";
const warnings = [];
process.on("warning", ({ name, message }) => name === "SidecarWarning" && warnings.push(message));
const { Client } = await import("oracle-sidecar");
let client;
for await (const line of createInterface({ input: process.stdin })) {
  const value = await eval(`(async () => { ${JSON.parse(line)} })()`);
  await new Promise(setImmediate);
  console.log(JSON.stringify([value, warnings.splice(0)]));
}
"""


class Js(str):
    """Source text, for a value that Python does not have."""


def js(value):
    if isinstance(value, Js):
        return value
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        # Only in brackets is `__proto__` a name like any other.
        return "{" + ", ".join(f"[{json.dumps(name)}]: {js(each)}" for name, each in value.items()) + "}"
    try:
        return json.dumps(value)
    except TypeError:
        # What JSON cannot hold in Python becomes something that it cannot hold in JavaScript.
        return "Symbol()"


class Node:
    """One process, which must end by itself and cleanly. The client's warnings go to the Python client's logger."""

    async def __aenter__(self):
        node, stamp = program("node"), APPLICATION / ".installed"
        if not stamp.exists() or any(file.stat().st_mtime > stamp.stat().st_mtime for file in PACKAGE.glob("src/*")):
            give_up("the TypeScript client is not built from its present source; `make typescript` builds it")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        self._process = await asyncio.create_subprocess_exec(
            node, "--no-warnings", "--input-type=module", "--eval", _EVALUATE_LINES, cwd=APPLICATION, **pipes
        )
        return self

    async def __aexit__(self, *_):
        self._process.stdin.close()
        try:
            ending = await asyncio.wait_for(self._process.communicate(), 20)
        finally:
            if self._process.returncode is None:
                self._process.kill()
        assert (self._process.returncode, *ending) == (0, b"", b"")

    async def run(self, statements):
        self._process.stdin.write(json.dumps(statements).encode() + b"\n")
        line = await asyncio.wait_for(self._process.stdout.readline(), 15)
        assert line, (await self._process.stderr.read()).decode()
        value, warnings = json.loads(line)
        for warning in warnings:
            logging.getLogger("sidecar.client").warning("%s", warning)
        return value


class TypeScriptClient:
    """The TypeScript client behind the Python client's names, so that one table of cases tests both."""

    def __init__(self, node, url, timeout=None, also_read=(), **options):
        """`also_read` names what a test may look up in `answers`, beyond what JavaScript lists."""
        self._node, self._also_read = node, also_read
        options |= {} if timeout is None else {"timeoutMs": timeout * 1000}
        self._client = f"(client ??= new Client({js(url)}, {js(options)}))"

    async def decide(self, decision, input, **named):
        result = await self._node.run(f"""
            const options = {_options(named)};
            return ({_MARK_OWN})(await {self._client}.decide({js(decision)}, {js(input)}, options), options.ownAnswer);
        """)
        return _result(result, named.get("own_answer"))

    async def decide_all(self, decision, input, **named):
        id, reason, listed, unlisted = await self._node.run(f"""
            const options = {_options(named)}, own = new Map(Object.entries(options.ownAnswers ?? {{}}));
            const called = {self._client}.decideAll({js(decision)}, {js(input)}, options);
            const {{ consultId, reason, answers }} = await called;
            const read = (name) => [name, ({_MARK_OWN})(answers[name], own.get(name))];
            return [consultId, reason, Object.keys(answers).map(read), {js(self._also_read)}.map(read)];
        """)
        own = named["own_answers"] if isinstance(named.get("own_answers"), dict) else {}
        answers = _Answers({name: _result(each, own.get(name)) for name, each in listed})
        answers.unlisted = {name: _result(each, own.get(name)) for name, each in unlisted}
        return Results(id, reason, answers)

    async def outcome(self, consult_id=None, **named):
        return await self._node.run(f"return {self._client}.outcome({js(consult_id)}, {js(named)})")


_MARK_OWN = "(result, own) => Object.is(result.answer, own) ? { ...result, answer: null, isOwn: true } : result"


class _Answers(dict):
    def __missing__(self, name):
        return self.unlisted[name]


def _options(named):
    return js({re.sub("_(.)", lambda found: found[1].upper(), name): value for name, value in named.items()})


def _result(result, own):
    if said := result.get("suggestion"):
        said = Suggestion(top_probability=said.pop("topProbability"), **said)
    answer = own if result.get("isOwn") else result["answer"]
    return Result(answer, result["source"], result["reason"], result["consultId"], said)
