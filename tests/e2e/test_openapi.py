import json
import sys

import pytest

from sidecar.core.reasons import Reason
from sidecar.server.app import App
from sidecar.server.rejection import RejectionCause
from tests.support.triage import QUESTIONS, decide_all, triage

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


async def test_description_covers_the_routes_reasons_and_causes(start):
    sidecar = await start()
    description = (await sidecar.request("GET", "/openapi.json")).json
    assert App(sidecar.service).table.keys() == description["paths"].keys()
    schemas = description["components"]["schemas"]
    assert schemas["Reason"]["enum"] == list(Reason)
    assert set(RejectionCause) <= set(schemas["Error"]["properties"]["error"]["properties"]["cause"]["enum"])


async def test_description_names_every_field_of_a_reply_to_several_questions(start):
    sidecar = await start(**triage())
    schemas = (await sidecar.request("GET", "/openapi.json")).json["components"]["schemas"]
    reply = (await decide_all(sidecar)).json
    score = reply["answers"]["severity"]
    for name, part in {"Decisions": reply, "Answer": score, "Suggestion": score["suggestion"]}.items():
        assert schemas[name]["properties"].keys() == part.keys()


@pytest.mark.parametrize(
    ("decision", "more"),
    [("queue", ["--max-examples", "40"]), ("triage", ["--max-examples", "100", "--include-operation-id", "decide"])],
)
async def test_schemathesis_finds_no_reply_outside_the_description(decision, more, start, processes, tmp_path):
    # With a variable to fill, nearly every generated request would be refused.
    questions = QUESTIONS | {"urgent": {"type": "yes_no", "instructions": "Is this urgent?"}}
    sidecar = await start(jev={"path": "/systemone", "breaker": {"failures": 10_000}}, **triage(questions))
    names = {"path.decision": decision, "path.oracle": "jev", "path.path": "systemone"}
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"{k}" = {json.dumps(v)}\n' for k, v in names.items())
    )
    flags = ["--checks", CHECKS, "--seed", "1", "--phases", "examples,coverage,fuzzing"]
    ran = await processes.run_beside(
        "run", f"{sidecar.url}/openapi.json", *flags, *more, command=[sys.executable, "-m", "schemathesis.cli"]
    )
    assert ran.code == 0, ran.out + ran.err
    assert await sidecar.metric("consults_total") == len(sidecar.records()) > 20
    assert await sidecar.metric("last_internal_error_timestamp_seconds") == 0
