"""The recipes of docs/frameworks.md, run with the real packages that `make frameworks` installs."""

import asyncio
import json
import os

import pytest

from tests.frameworks.vendor import SURE, answers_in_the_structure_asked, truth
from tests.support.recipes import code_blocks, recipes, start_recipe
from tests.support.shared import ROOT, program

INSTALLED = ROOT / "build" / "frameworks"
TEXTS = [f"I was charged {times} times" if times % 2 else f"Parcel {times} is late" for times in range(10)]
CALLS = [(text, {"Sidecar-Own-Answer": '{"answer": "other"}', "Sidecar-Key": text}) for text in TEXTS]
PRINT_ANSWERS = {
    "python": f"for call in {json.dumps(CALLS)}: print(classify(*call))",
    "js": f"for (const call of {json.dumps(CALLS)}) console.log(await classify(...call));",
}
#: All that the programs get, so they find no key or proxy. The guard keeps Python on loopback.
ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONPATH": str(ROOT / "tests" / "support" / "guard"),
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}
RECIPES = [
    pytest.param(language, source, id=heading)
    for language in PRINT_ANSWERS
    for heading, source in code_blocks("frameworks.md", language)
]


async def printed_by(language, source):
    python = [INSTALLED / "python" / "bin" / "python", "-c"]
    command = python if language == "python" else [program("node"), "--input-type=module", "--eval"]
    process = await asyncio.create_subprocess_exec(
        *command, source, cwd=INSTALLED, env=ENVIRONMENT, stdout=asyncio.subprocess.PIPE
    )
    try:
        printed, _ = await asyncio.wait_for(process.communicate(), 90)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0
    return printed.decode().split()


@pytest.mark.parametrize(("language", "source"), RECIPES)
async def test_perfect_oracle_grades_as_perfect(language, source, stack, oracle, tmp_path, cli, caplog):
    oracle.behave = answers_in_the_structure_asked
    ((_, configuration),) = recipes("frameworks.md")
    probeless = {name: {**keys, "probe": False} for name, keys in configuration["oracles"].items()}
    sidecar = await start_recipe(stack, tmp_path, {"oracles": probeless}, oracle.url)
    source = source.replace("http://127.0.0.1:8787", sidecar.url)
    assert await printed_by(language, f"{source}\n{PRINT_ANSWERS[language]}") == list(map(truth, TEXTS))

    (name,) = {record["oracle"] for record in sidecar.records()}
    assert {seen.json["model"] for seen in oracle.seen} == {probeless[name]["pin"]}
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
    for record in sidecar.records():
        (question,) = record["legs"][0]["questions"]
        assert question["options"] == ["billing", "other"]
        assert question["top_probability"] == (pytest.approx(SURE) if "logprobs" in source else None)

    outcomes = [{"key": text, "oracle": name, "truth": truth(text), "grader": "test"} for text in TEXTS]
    assert (await sidecar.outcome(outcomes)).status == 202
    graded = await asyncio.to_thread(cli, "grade", sidecar.log_dir, "--json")
    assert graded.out, graded.err
    assert (graded.group["rows"], graded.group["accuracy"]["oracle"]) == (len(TEXTS), 1)
    assert (graded.group["counts"]["beneficial"], graded.group["counts"]["harmful"]) == (len(TEXTS) / 2, 0)
