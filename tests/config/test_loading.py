import re

import pytest

from sidecar.config.loader import Loader
from sidecar.core.errors import BadInput
from tests.support.harness import GATE, QUESTION, load, write_config
from tests.support.shared import ROOT

PLACEHOLDERS = ["${X}", "$(X)", "{{ x }}", "%X%", "undefined", "", " "]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
@pytest.mark.parametrize("key", ["pin", "url", "deadline_ms", "probe"])
def test_placeholder_stops_start_up_and_names_key_and_variable(key, placeholder, tmp_path):
    with pytest.raises(BadInput, match=rf"oracles\.jev\.{key} \(from \$\{{VALUE\}}\): .*placeholder"):
        load(tmp_path, jev={key: "${VALUE}"}, env={"VALUE": placeholder})


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_placeholder_credential_starts_unconfigured(placeholder, tmp_path):
    oracle = load(tmp_path, env={"JEV_KEY": placeholder}).oracles["jev"]
    assert (oracle.key, "JEV_KEY" in oracle.key_fault) == (None, True)


def test_variables_fill_numbers_and_switches_but_not_the_question(tmp_path):
    jev = {"deadline_ms": "${MS}", "probe": "${PROBE:-true}", "url": "http://localhost:${PORT:-9}/caf%C3%A9%2Fa"}
    settings = load(tmp_path, jev=jev, queue={"question": {**QUESTION, "instructions": "${MS}"}}, env={"MS": "250"})
    oracle = settings.oracles["jev"]
    assert (oracle.deadline_s, oracle.probe, oracle.url) == (0.25, True, "http://localhost:9/caf%C3%A9%2Fa")
    assert settings.decisions["queue"].question().wording.instructions == "${MS}"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"jev": {"deadline": 5}}, "oracles.jev.deadline: unknown key; did you mean deadline_ms"),
        ({"jev": {"deadline_ms": float("nan")}}, "deadline_ms: must be a number from 1 to 600000"),
        ({"jev": {"deadline_ms": "${MS}"}, "env": {"MS": "NaN"}}, "deadline_ms (from ${MS}): must be a number"),
        ({"jev": {"deadline_ms": True}}, "deadline_ms: must be a number"),
        ({"jev": {"retries": 1.5}}, "retries: must be a whole number"),
        ({"jev": {"pin": "${UNSET}"}}, "oracles.jev.pin: the environment variable UNSET is not set"),
        ({"jev": {"pin": "two words"}}, "pin: must be a model's name"),
        ({"jev": {"url": "api.example"}}, "url: must be an address"),
        ({"jev": {"url": "https://user:secret@api.example"}}, "must not hold a credential"),
        ({"jev": {"command": ["x"]}}, "either url or command"),
        ({"jev": {"protocol": "jev"}}, "protocol: must be one of systemone"),
        ({"jev": {"protocol": "json"}}, "needs a template"),
        ({"jev": {"prompt": "$instructions"}}, "prompt: means nothing to the systemone protocol"),
        ({"jev": {"sentinel_status": 503}}, "must be 200 or 424"),
        ({"jev": {"ca_file": "absent.pem"}}, "absent.pem"),
        ({"jev": {"errors": [{"reason": "auth", "message": "("}]}}, "not a regular expression"),
        ({"queue": {"precondition": None}}, "enforce mode needs one"),
        ({"queue": {"precondition": "input =="}}, "not JMESPath"),
        ({"queue": {"precondition": "lenght(input) > `1`"}}, "no function lenght"),
        ({"queue": {"oracles": ["gpt"]}}, "there is no oracle 'gpt'"),
        ({"queue": {"question": {**QUESTION, "criteria": []}}}, "a choice needs criteria"),
        ({"queue": {"gates": {"jev": {"threshold": 0.9}}}}, "gates.jev.reason: missing"),
        ({"queue": {"gates": {"jev": {**GATE, "threshold": 1, "operator": ">"}}}}, "could never fire"),
        ({"queue": {"gates": {"jev": "absent.json"}}}, "absent.json: No such file"),
        (
            {
                "queue": {
                    "question": {"type": "yes_no", "instructions": "?"},
                    "gates": {"jev": {**GATE, "scalar": "confidence"}},
                }
            },
            "a yes_no question over systemone has no confidence",
        ),
        ({"listen": "0.0.0.0:8787"}, "needs token_env"),
        ({"listen": "8787"}, "must be host:port"),
        ({"token_env": "TOKEN"}, "TOKEN is not set"),
        ({"env": {"SIDECAR_DISABLED": "true"}}, "SIDECAR_DISABLED: must be 1, 0 or unset"),
        ({"env": {"SIDECAR_DISABLED": ""}}, "SIDECAR_DISABLED: must be 1, 0 or unset"),
    ],
)
def test_fault_is_named(changes, message, tmp_path):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, **changes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_loads_to_the_same_fingerprint(encoding, tmp_path):
    path = write_config(tmp_path)
    text = path.read_text().replace('"Which queue?"', '"""Which\nqueue?"""')
    fingerprints = []
    for content in (text.encode(), text.replace("\n", "\r\n").encode(encoding)):
        path.write_bytes(content)
        fingerprints.append(Loader(path, {}).load().decisions["queue"].question().fingerprints)
    assert fingerprints[0] == fingerprints[1]


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "key").write_text("from-a-file\n")
    settings = load(tmp_path, jev={"api_key_env": None, "api_key_file": "key"})
    assert (settings.log.directory, settings.oracles["jev"].key) == (tmp_path / "consults", "from-a-file")


def test_examples_of_the_reference_load(tmp_path):
    reference = (ROOT / "docs" / "configuration.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", reference, re.DOTALL)
    (tmp_path / "sidecar.toml").write_text("\n".join(examples))
    assert len(Loader(tmp_path / "sidecar.toml", {}).load().oracles) >= 5
