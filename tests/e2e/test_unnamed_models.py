"""Where replies name no model, only the address says which one answered."""

import asyncio
import json
import sys

import pytest

from sidecar.config.findings import examine
from sidecar.config.loader import Loader
from sidecar.protocols.base import sends_model
from sidecar.server.lifecycle import running
from sidecar.workflows.replay.stand_in import stand_in
from tests.support.harness import DEAD_URL, caller, load, read_log, write_config

CLASSIFIER = {"protocol": "classifier", "api_key_env": None, "pin": "v1"}
GATED = {"gates": {"jev": "gate.json"}}


@pytest.fixture
def run(cli):
    """A command runs its own event loop, so it gets a thread while this one serves the oracle."""

    async def run(*arguments):
        return await asyncio.to_thread(cli, *arguments)

    return run


def write_gate(directory, **noted):
    fields = dict.fromkeys(["oracle", "decision", "question", "fingerprint", "own_version"])
    fields |= dict.fromkeys(["rule", "grader", "date", "rows_hash", "reason"], "a test")
    rule = {"scalar": "top_probability", "operator": ">=", "threshold": 0.9}
    (directory / "gate.json").write_text(json.dumps({"v": 1, "model": "v1", "counts": {}, **fields, **rule, **noted}))


async def test_gate_graded_at_one_path_holds_there_and_at_no_other(start, oracle, run, stack, tmp_path):
    at_v1 = {**CLASSIFIER, "url": f"{oracle.url}/v1?key=a-secret"}
    sidecar = await start(jev=at_v1, queue={"gates": None})
    for number in range(40):
        truth, oracle.p = ("billing", 0.95) if number % 3 else ("other", 0.05)
        reply = await sidecar.decide(f"ticket {number}", "other")
        await sidecar.outcome({"consult_id": reply.json["consult_id"], "truth": truth, "grader": "support-team"})
    oracle.p = 0.95
    leg = sidecar.records()[0]["legs"][0]
    assert leg["endpoint"] == "/v1"
    assert leg["host"] == f"127.0.0.1:{oracle.port}"
    assert (await run("grade", "--max-harm", "0.5", "--write-gate", "gate.json")).code == 0

    assert (await (await start(jev=at_v1, queue=GATED)).decide()).reason == "applied"
    assert (await run("record", "--decision", "queue", "--out", "fixture")).code == 0
    assert (await run("check", "fixture")).code == 0
    for failure, reason in ((None, "applied"), ("below_threshold", "below_threshold")):
        offline = stack.enter_context(stand_in(Loader(tmp_path / "sidecar.toml", {}), [tmp_path / "fixture"], failure))
        replaying = await stack.enter_async_context(running(offline.load(), offline.transports))
        assert (await (await caller(stack, replaying.url)).decide("ticket 1")).reason == reason

    moved = await start(jev={**CLASSIFIER, "url": f"{oracle.url}/v2"}, queue=GATED)
    assert await moved.metric("gate_unfit") == 1
    assert (await moved.decide()).reason == "unmeasured"
    found = {result["name"]: result for result in (await run("check", "fixture", "--json")).json["results"]}
    assert "measured at /v1, not /v2" in found["gate fits"]["detail"]


async def test_gate_that_names_no_endpoint_holds_at_any(start, oracle, tmp_path):
    write_gate(tmp_path)
    sidecar = await start(jev={**CLASSIFIER, "url": f"{oracle.url}/v2"}, queue=GATED)
    assert (await sidecar.decide()).reason == "applied"


async def test_another_host_only_warns(start, tmp_path, caplog):
    write_gate(tmp_path, endpoint="/", host="old.example")
    sidecar = await start(jev=CLASSIFIER, queue=GATED)
    assert (await sidecar.decide()).reason == "applied"
    assert "measured on host old.example" in caplog.text
    found = examine(load(tmp_path, jev=CLASSIFIER, queue=GATED))
    assert [finding.level for finding in found if "old.example" in finding.text] == ["warning"]


async def test_reply_that_names_its_model_is_tied_to_no_address(start):
    sidecar = await start()
    await sidecar.decide()
    assert not {"endpoint", "host"} & sidecar.records()[0]["legs"][0].keys()


async def test_gate_holds_for_one_command_whose_arguments_stay_out_of_the_log(start, tmp_path):
    def command(argument):
        program = """print('[{"label": "billing", "score": 0.95}]')"""
        return {**CLASSIFIER, "url": None, "command": [sys.executable, "-c", program, argument]}

    sidecar = await start(jev=command("a-secret"))
    await sidecar.decide()
    (record,) = sidecar.records()
    assert "a-secret" not in json.dumps(record)
    write_gate(tmp_path, endpoint=record["legs"][0]["endpoint"])
    assert (await (await start(jev=command("a-secret"), queue=GATED)).decide()).reason == "applied"
    assert (await (await start(jev=command("another"), queue=GATED)).decide()).reason == "unmeasured"


@pytest.fixture
def backfill(processes, tmp_path):
    (tmp_path / "rows.csv").write_text("input,own_answer\none,other\ntwo,other\n")
    return lambda *flags: processes.run_beside("backfill", "rows.csv", "--decision", "queue", "--pin", "v2", *flags)


async def test_backfill_refuses_a_pin_that_would_never_be_asked(backfill, oracle, tmp_path):
    write_config(tmp_path, oracle.url, jev=CLASSIFIER)
    ran = await backfill()
    assert ran.code == 2
    assert "--url" in ran.err
    assert oracle.seen == []


@pytest.mark.parametrize(
    ("table", "sends"),
    [
        ({"protocol": "openai-chat"}, True),
        ({"protocol": "openai-chat", "template": {"model": "fixed"}}, False),
        ({"protocol": "json", "template": {"text": "$input"}, "read": {"score": "p"}}, False),
        ({"protocol": "json", "template": {"text": "$input", "use": "org/$model"}, "read": {"score": "p"}}, True),
    ],
)
def test_a_template_decides_whether_the_pin_is_sent(table, sends, tmp_path):
    assert sends_model(load(tmp_path, jev=table).oracles["jev"].protocol) is sends


async def test_backfill_resumes_only_what_the_same_address_answered(backfill, oracle, backup, tmp_path):
    write_config(tmp_path, DEAD_URL, jev=CLASSIFIER)
    for path in ("/v2", "/v2", "/v3"):
        assert (await backfill("--url", oracle.url + path)).code == 0
    assert [seen.path for seen in oracle.seen] == ["/v2", "/v2", "/v3", "/v3"]
    assert {record["legs"][0]["model"] for record in read_log(tmp_path / "consults")} == {"v2"}
    elsewhere = await backfill("--url", f"{backup.url}/v2")
    assert elsewhere.code == 2
    assert "another --out" in elsewhere.err
