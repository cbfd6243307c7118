"""`sidecar check` fails when what goes to the oracle changes, or when its real replies would no longer be read."""

import json
import os
import shutil
import subprocess
import sys

import anthropic
import msgspec
import pytest
from huggingface_hub import TextClassificationOutputElement, ZeroShotClassificationOutputElement
from openai.types import Decision
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from typesafe_sdk import SystemOneResponse

from sidecar.evaluation.evidence.fixture import Fixture
from sidecar.protocols import PROTOCOLS
from sidecar.protocols.systemone import SystemOne
from sidecar.workflows.check.requests import check_requests, request_hash
from sidecar.workflows.check.vendor_replies import check_parser, samples
from sidecar.workflows.replay.rows import replay
from tests.check.test_replay import fixture_of, row
from tests.support.harness import QUESTION, load
from tests.support.logs import Log
from tests.support.oracle import PIN
from tests.support.shared import ROOT


def not_passing(report):
    return {result["name"]: result["detail"] for result in report["results"] if result["status"] != "pass"}


def test_request_builder_that_returns_nothing_fails_with_a_cure(example, cli, monkeypatch):
    monkeypatch.setattr(SystemOne, "build", lambda *_: b"{}")
    ran = cli("check", example, "--json")
    assert (ran.code, list(not_passing(ran.json))) == (1, ["request"])
    assert "now makes another systemone request" in not_passing(ran.json)["request"]
    assert "sidecar record --force" in not_passing(ran.json)["request"]
    assert cli("check", example, "--relock").code == 1


def test_field_renamed_in_both_reader_and_writer_fails_even_on_an_old_fixture(tmp_path):
    package = shutil.copytree(ROOT / "sidecar", tmp_path / "sidecar")
    source = package / "protocols" / "systemone.py"
    source.write_text(source.read_text().replace('"probabilities"', '"chances"'))
    command = [sys.executable, "-m", "sidecar", "check", ROOT / "fixtures" / "v1" / "fixture", "--json"]
    ran = subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}, capture_output=True)
    assert (ran.returncode, list(not_passing(json.loads(ran.stdout)))) == (1, ["vendor replies"])


def test_old_fixture_passes_and_says_that_its_request_was_not_checked(example, cli):
    ran = cli("check", ROOT / "fixtures" / "v1" / "fixture", "--json")
    assert (ran.code, "request" in {result["name"] for result in ran.json["results"]}) == (0, False)
    assert "44 rows that were recorded with no request_hash" in ran.json["not_checked"][0]
    assert cli("check", example, "--json").json["not_checked"] == []


def test_taking_a_request_hash_away_fails_the_lock(example, edit, cli):
    edit("verdicts.jsonl", '"request_hash"', '"ignored"')
    assert not_passing(cli("check", example, "--json").json) == {"lock": "the request_hash of a row was edited"}


def test_new_fixture_keeps_the_version_and_row_hashes_that_an_older_release_compares():
    old, new = (json.loads((ROOT / "fixtures" / name / "lock.json").read_text()) for name in ("v1/fixture", "example"))
    assert (new["v"], new["fixture"]["v"], new["rows"]) == (1, 1, old["rows"])


@pytest.mark.parametrize(
    "oracle",
    [
        {"protocol": "json", "template": {"text": "${SECRET} $input", "key": "${SECRET}"}, "read": {"score": "p"}},
        {"protocol": "openai-chat", "template": {"metadata": {"keys": ["${SECRET}"]}}},
        {"protocol": "classifier", "template": {"key": "${SECRET}"}},
        {"url": "http://127.0.0.1:9/${SECRET}", "headers": {"X-Key": "${SECRET}"}, "pin": "${SECRET}"},
    ],
)
def test_hash_follows_the_input_and_no_variable(oracle, tmp_path):
    def hashed(secret, number):
        question = {"type": "yes_no", "instructions": "Spam?"}
        settings = load(tmp_path, env={"SECRET": secret}, jev=oracle, queue={"question": question})
        return request_hash(fixture_of(settings, []).about, row(number, True), settings)

    assert hashed("on-a-laptop", 1) == hashed("t", 1) != hashed("t", 2)


def test_masked_input_with_criteria_of_its_own_is_checked(tmp_path):
    question = {**QUESTION, "criteria": "request"}
    settings = load(tmp_path, queue={"question": question}, log={"mask": ["/email"]})
    masked = msgspec.structs.replace(
        row(1, "a", top_probability=0.95),
        input=msgspec.Raw(b'{"email": "[masked]"}'),
        input_hash="sha256:" + "0" * 64,
        criteria=msgspec.Raw(b'{"a": "", "b": ""}'),
    )
    about = fixture_of(settings, []).about
    masked = msgspec.structs.replace(masked, request_hash=request_hash(about, masked, settings))
    (replayed,) = replay(Fixture(about, (masked,)), settings)
    assert (replayed.applied, check_requests(about, settings, [replayed]).status) == (True, "pass")
    other = type(replayed)(**{**vars(replayed), "sent": [b"{}"]})
    assert "changed on the way" in check_requests(about, settings, [other]).detail


def test_answers_that_name_no_model_are_not_replayed_for_another_endpoint(example, edit, cli):
    edit("fixture.json", '"v": 1', '"v": 2')
    edit("fixture.json", '"endpoint": null', '"endpoint": "/v1/systemone"')
    assert cli("check", example, "--relock").code == 0
    edit("sidecar.toml", "oracle.example", "oracle.example/other")
    ran = cli("check", example, "--json")
    assert ran.code == 3
    assert "recorded at /v1/systemone, not /other/v1/systemone" in not_passing(ran.json)["targets"]


def test_record_keeps_the_endpoint_in_a_version_that_an_older_release_refuses(tmp_path, cli):
    settings = load(tmp_path, jev={"protocol": "classifier", "url": "http://127.0.0.1:9/spam"})
    log, fingerprint = Log(tmp_path / "consults"), settings.decisions["queue"].question().fingerprints["jev"]
    asked = {"model": PIN, "fingerprint": fingerprint, "endpoint": "/spam", "options": ("billing", "other")}
    for _ in range(40):
        log.consult("other", "billing", 0.95, truth="billing", **asked)
        log.consult("other", "other", 0.95, truth="other", **asked)
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0
    about = json.loads((tmp_path / "fixture" / "fixture.json").read_text())
    assert (about["v"], about["endpoint"], cli("check", "fixture").code) == (2, "/spam", 0)


def hugging_face_elements(reply):
    listed = json.loads(reply)
    kind, entries = (
        (TextClassificationOutputElement, listed[0])
        if isinstance(listed[0], list)
        else (ZeroShotClassificationOutputElement, listed)
    )
    return [kind(**entry) for entry in entries]


SDK_PARSERS = {
    "systemone": SystemOneResponse.model_validate_json,
    "openai-decisions": Decision.model_validate_json,
    "openai-chat": ChatCompletion.model_validate_json,
    "openai-responses": Response.model_validate_json,
    "anthropic": anthropic.types.Message.model_validate_json,
    "classifier": hugging_face_elements,
}


@pytest.mark.parametrize("protocol", [name for name in PROTOCOLS if name != "json"])
def test_samples_are_valid_for_the_vendors_sdk_and_for_our_parser(protocol):
    for sample in samples()[protocol]:
        SDK_PARSERS[protocol](sample.reply)
    assert check_parser(protocol).status == "pass"
