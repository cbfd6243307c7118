import re

import pytest

from tests.support.harness import KEY, write_config
from tests.support.oracle import PIN, replies, unknown_model


def test_doctor_shows_values_with_origins_and_no_secret(cli, tmp_path, monkeypatch):
    for name, value in {"JEV_KEY": KEY, "MS": "750", "HTTPS_PROXY": f"http://me:{KEY}@localhost:1"}.items():
        monkeypatch.setenv(name, value)
    jev = {"deadline_ms": "${MS}", "url": "https://localhost:9?key=${JEV_KEY}", "headers": {"X-Team": "${JEV_KEY}"}}
    write_config(tmp_path, jev=jev)
    ran = cli("doctor")
    assert (ran.code, KEY in ran.out + ran.err) == (0, False)
    for row in (r"jev.deadline_ms +\$\{MS\} +750", rf"jev.pin +file +{PIN}", r"max_body_mb +default +16"):
        assert re.search(row, ran.out)


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"jev": {"api_key_env": "ABSENT_KEY"}}, "ABSENT_KEY is not set"),
        ({"jev": {"api_key_env": "sk_live_0123456789abcdef"}}, "variable that it names is not set"),
        ({"jev": {"pin": "${ABSENT}"}}, "ABSENT is not set"),
        ({"jev": {"pin": None}}, "gate would never apply"),
        ({"jev": {"url": None, "command": ["./absent"]}}, "cannot find the program"),
        ({"log": {"dir": "sidecar.toml/log"}}, "not a directory"),
    ],
)
def test_doctor_exits_2_on_any_fault(changes, names, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)
    write_config(tmp_path, **changes)
    ran = cli("doctor")
    assert (ran.code, names in ran.out + ran.err, "sk_live" in ran.out + ran.err) == (2, True, False)


@pytest.mark.parametrize(
    ("behave", "model", "code", "says"),
    [
        (None, None, 0, f"answered as {PIN}"),
        (None, "jev-2", 1, "model drift"),
        (unknown_model(), None, 1, "pin_retired"),
        (replies(503, {}), None, 3, "could not be checked: overloaded"),
    ],
)
async def test_live_probes_each_pin_once(behave, model, code, says, processes, oracle, tmp_path):
    oracle.behave, oracle.model, oracle.listing = behave, model, {"data": [{"id": PIN, "shutdown_date": "2027-03-01"}]}
    write_config(tmp_path, oracle.url)
    ran = await processes.run_beside("doctor", "--live")
    assert (ran.code, says in ran.out, len(oracle.seen)) == (code, True, 1)
    assert ("retirement for 2027-03-01" in ran.out) == (behave is None)


@pytest.mark.parametrize(
    "arguments", [["nonsense"], ["serve"], ["serve", "--pin", "x"], ["grade", "--max-harm", "x"], ["check"]]
)
def test_bad_usage_exits_2(arguments, cli):
    assert cli(*arguments).code == 2
