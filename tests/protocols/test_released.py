"""A changed request or fingerprint would outdate users' gates. `released.jsonl` was written by version 1."""

import json
from pathlib import Path

import pytest

from sidecar.core import jsontext
from tests.support.harness import load

RELEASED = [json.loads(line) for line in Path(__file__).with_name("released.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("released", RELEASED)
def test_released_configuration_keeps_its_request_and_fingerprints(released, tmp_path):
    settings = load(tmp_path, jev=released["oracle"], queue={"question": released["question"], "gates": None})
    decision, protocol = settings.decisions["queue"], settings.oracles["jev"].protocol
    request = protocol.build("queue", decision.question().wording, b'{"text":"hi"}', "m-1")
    drop_in = protocol.read_request(jsontext.members(request)).questions.values()
    assert request.decode() == released["request"]
    assert decision.question().fingerprints["jev"] == released["fingerprint"]
    assert [each.fingerprint(protocol.name, protocol.fingerprinted_options) for each in drop_in] == released[
        "drop_in_fingerprints"
    ]
