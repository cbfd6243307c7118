import json
import sys

from sidecar.core.reasons import Reason
from sidecar.server.app import App
from sidecar.server.rejection import RejectionCause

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


async def test_schemathesis_finds_no_reply_outside_the_description(start, processes, tmp_path):
    sidecar = await start(jev={"path": "/systemone", "breaker": {"failures": 10_000}})
    names = {"path.decision": "queue", "path.oracle": "jev", "path.path": "systemone"}
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"{k}" = {json.dumps(v)}\n' for k, v in names.items())
    )
    flags = ["--checks", CHECKS, "--seed", "1", "--max-examples", "40", "--phases", "examples,coverage,fuzzing"]
    ran = await processes.run_beside(
        "run", f"{sidecar.url}/openapi.json", *flags, command=[sys.executable, "-m", "schemathesis.cli"]
    )
    assert ran.code == 0, ran.out + ran.err
    assert await sidecar.metric("consults_total") == len(sidecar.records()) > 20
    assert await sidecar.metric("last_internal_error_timestamp_seconds") == 0
