"""What `sidecar status` says of the oracles and the traffic."""

import asyncio
import re
import shlex
import time
from contextlib import AsyncExitStack
from email.utils import formatdate

import pytest
import yaml

from sidecar.core.consult import Consult, Leg
from sidecar.core.privacy import Privacy
from sidecar.core.reasons import Reason
from sidecar.core.records import consult_line, probe_line
from sidecar.workflows.status import gates, oracles, traffic
from sidecar.workflows.status.legs import is_failure
from sidecar.workflows.status.words import FAILURES
from sidecar.workflows.watch.index import LegKind
from tests.support.harness import start_sidecar, write_config
from tests.support.oracle import PIN, replies, unknown_model
from tests.support.shared import ROOT

SHADOW = {"mode": "shadow"}
HOUR, DAY = 3600, 86400


@pytest.fixture
def log(tmp_path):
    """Adds consults of decision `queue`, a second apart, which end so many seconds ago."""
    write_config(tmp_path, queue=SHADOW)
    (tmp_path / "consults").mkdir()

    def add(count, reason="agreed", *, ago=0, every=1, decision="queue", mode="shadow", backfill_of=None, **fields):
        is_served = reason in ("agreed", "answered")
        fields = {"requested_model": PIN, "model": PIN if is_served else None, "calls": {"first": 1}} | fields
        leg = Leg(oracle="jev", reason=Reason(reason), **fields)
        legs = () if reason in ("disabled", "precondition") else (leg,)
        same = {"route": "decide", "reason": leg.reason, "oracle": "jev", "legs": legs, "backfill_of": backfill_of}
        with (tmp_path / "consults" / "log.jsonl").open("ab") as file:
            for ts in (time.time() - ago - every * number for number in range(count)):
                consult = Consult(id=repr(ts), ts=ts, decision=decision, mode=decision and mode, **same)
                file.write(probe_line(leg, ts) if "probe" in leg.calls else consult_line(consult, Privacy()))

    return add


@pytest.fixture
def served(tmp_path, oracle):
    """Runs a real sidecar for some consults, and stops it."""

    async def served(count=1, env=None):
        async with AsyncExitStack() as stack:
            sidecar = await start_sidecar(stack, tmp_path, oracle.url, env, queue=SHADOW)
            for _ in range(count):
                await sidecar.proxy()

    return served


def test_figures_are_those_of_the_consults_since_the_given_time(log, status):
    log(7, ago=2 * DAY)
    log(97, ago=100, elapsed_s=0.2)
    log(2, "timeout", ago=300, elapsed_s=5, calls={"first": 1, "retry": 2})
    log(1, "circuit_open", ago=290, calls={})
    log(4, "precondition", ago=10)
    log(1, "answered", calls={"probe": 1})
    found = status()
    assert found["attention"] == []
    assert found["oracles"] == [
        {"name": "jev", "consults": 104, "skipped": 4, "failures": {"timeout": 2, "circuit_open": 1}, "calls": 104}
        | {"median_ms": pytest.approx(200, rel=0.1), "p99_ms": pytest.approx(5000, rel=0.1)}
        | {"model": PIN, "retires_at": None, "spent": None, "mirrored": 0, "mirror_failures": {}}
    ]
    assert status("--since", "3d")["oracles"][0]["consults"] == 111


def test_time_before_what_the_index_counts_is_read_from_the_log(log, status):
    log(5, ago=90 * DAY)
    log(3)
    assert [status("--since", since)["oracles"][0]["consults"] for since in ("30d", "100d", "1h")] == [3, 8, 3]


def test_screen_has_attention_then_oracles_then_gates(log, cli):
    log(10, "timeout")
    ran = cli("status")
    assert ran.code == 1
    parts = (
        "1 thing needs attention",
        "Next: ",
        "Oracles since",
        "10 failed because it was too slow",
        "None is in force",
    )
    assert re.search(".*".join(parts), ran.out, re.DOTALL)


@pytest.mark.parametrize(
    ("stretches", "said"),
    [
        ([(600, "agreed", 20), (20, "timeout", 0)], None),
        ([(600, "agreed", 40), (40, "timeout", 0)], "40 of 640 consults"),
        ([(3000, "agreed", 100), (100, "unreachable", 0)], "100 of 30"),
        ([(500, "timeout", 2000), (1300, "agreed", 0)], None),
        ([(10, "agreed", 0), (2, "timeout", 5 * HOUR)], None),
        ([(10, "agreed", 0), (3, "timeout", 5 * HOUR)], "3 of 13 consults"),
        ([(1, "bad_request", 0)], "1 of 1 consult "),
        ([(5, "overloaded", 50), (50, "circuit_open", 0)], "mostly because it was overloaded"),
    ],
)
def test_failures_need_attention_while_they_are_many(stretches, said, log, attention):
    for count, reason, ago in stretches:
        log(count, reason, ago=ago)
    assert [said in each for each in attention()] == ([True] if said else [])


def test_next_command_runs_as_it_stands_from_another_directory(log, status, cli, tmp_path, monkeypatch):
    log(5, "timeout")
    (elsewhere := tmp_path / "some where").mkdir()
    monkeypatch.chdir(elsewhere)
    for arguments in (["--config", "../sidecar.toml"], ["../some where/../consults"]):
        (item,) = status(*arguments)["attention"]
        ran = cli(*shlex.split(re.search("`sidecar (.*)`", item["next"])[1]))
        assert (ran.code, ran.out.count("\n")) == (0, 5)


def test_probes_speak_for_an_oracle_with_no_consults_lately(log, attention):
    log(5, ago=HOUR)
    log(3, "unreachable", ago=60, calls={"probe": 1})
    assert "none of the sidecar's checks" in attention()[0]
    log(1, "answered", calls={"probe": 1})
    assert attention() == []


def test_failing_backfill_with_another_model_needs_nobody_and_is_no_consult(log, attention, cli):
    log(5, ago=HOUR)
    log(9, "auth", backfill_of="row")
    log(9, model="jev-2", backfill_of="row")
    assert attention() == []
    (oracle,) = cli("status", "--json").json["oracles"]
    assert (oracle["consults"], oracle["failures"]) == (5, {})


async def test_retired_pin_needs_attention_until_it_answers_again(served, oracle, attention):
    await served()
    oracle.behave = unknown_model()
    await served(8)
    (item,) = await asyncio.to_thread(attention)
    assert f"has not served the model {PIN}" in item
    assert "`sidecar doctor --live`" in item
    oracle.behave = oracle.answers
    await served()
    assert not [each for each in await asyncio.to_thread(attention) if "has not served" in each]


def test_retirement_of_the_pin_before_this_one_needs_nobody(log, attention):
    log(1, "pin_retired", ago=HOUR, requested_model="jev-0")
    log(5)
    assert attention() == []


async def test_refused_key_needs_attention_at_once_and_status_needs_no_key(served, oracle, attention):
    await served(3)
    oracle.behave = replies(401, {"error": {"message": "Incorrect API key provided"}})
    await served()
    (item,) = await asyncio.to_thread(attention)
    assert "the vendor refuses the key" in item


@pytest.mark.parametrize("days", [29, 31])
async def test_announced_retirement_is_shown_and_needs_attention_within_thirty_days(days, served, oracle, status):
    async def warns(request):
        response = await oracle.answers(request)
        response.headers["Sunset"] = formatdate(date, usegmt=True)
        return response

    oracle.behave, date = warns, time.time() + days * DAY
    await served()
    found, day = await asyncio.to_thread(status), time.strftime("%F", time.gmtime(date))
    assert found["oracles"][0]["retires_at"].startswith(day)
    assert [day in each["what"] for each in found["attention"]] == [True] * (days < 30)


async def test_kill_switch_needs_attention(served, attention):
    await served(2, {"SIDECAR_DISABLED": "1"})
    (item,) = await asyncio.to_thread(attention)
    assert "The kill switch is on: 2 of the last 2" in item


def test_decision_that_is_off_is_no_kill_switch(log, attention):
    log(5, "disabled", mode="off")
    assert attention() == []


def test_other_model_than_the_pin_needs_attention_until_it_is_declared(log, attention, tmp_path):
    log(50, ago=HOUR)
    log(5, model="jev-2")
    assert [f"the model jev-2, not {PIN}" in each for each in attention()] == [True]
    write_config(tmp_path, queue=SHADOW, jev={"resolves_to": ["jev-2"]})
    assert attention() == []


def test_drop_in_log_needs_no_configuration_and_shows_a_changed_model(log, attention, cli, tmp_path):
    (tmp_path / "sidecar.toml").unlink()
    log(5, "answered", decision=None, ago=HOUR)
    log(5, "answered", decision=None, ago=HOUR, requested_model="small", model="small-1")
    assert attention() == attention("consults") == []
    log(1, "answered", decision=None, model="jev-\x1b[2J")
    assert [f"from {PIN} to jev-" in each for each in attention()] == [True]
    assert "\x1b" not in cli("status").out
    assert attention("--since", "10m")


@pytest.mark.parametrize("has_directory", [True, False])
def test_empty_log_is_not_fine(has_directory, attention, tmp_path):
    write_config(tmp_path, queue=SHADOW)
    if has_directory:
        (tmp_path / "consults").mkdir()
    assert ["There is no record in" in each for each in attention()] == [True]
    assert (tmp_path / "consults").exists() == has_directory


@pytest.mark.parametrize("ago", [2 * DAY, 300 * DAY])
def test_log_with_only_old_consults_is_not_fine(ago, log, attention):
    log(3, ago=ago)
    log(1, "answered", calls={"probe": 1})
    assert ["There is no consult in" in each for each in attention()] == [True]


@pytest.mark.parametrize(
    ("count", "ago", "is_silent"),
    [(20, DAY + HOUR, True), (19, DAY + HOUR, False), (35, 3 * DAY, True), (34, 3 * DAY, False)],
)
def test_decision_that_has_gone_silent_is_named_beside_a_busy_caller(count, ago, is_silent, log, attention, tmp_path):
    log(count, ago=ago)
    log(5, "answered", decision=None)
    assert ["Decision queue used to be consulted" in each for each in attention()] == [True] * is_silent
    write_config(tmp_path, queue={"mode": "off"})
    assert attention() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "there is no sidecar.toml here"),
        (["nowhere"], "nowhere: no such file"),
        ([".", "--since", "monday"], "--since must be like"),
        ([".", "--since", "2999-01-01"], "in the future"),
    ],
)
def test_bad_input_is_named(arguments, cause, cli):
    ran = cli("status", *arguments)
    assert (ran.code, cause in ran.err) == (2, True)


def test_every_failure_has_plain_words():
    blank = LegKind(*[None] * len(LegKind._fields))
    assert set(FAILURES) == {reason for reason in Reason if is_failure(blank._replace(reason=reason))}


def test_limits_are_those_of_the_alerts():
    groups = yaml.safe_load((ROOT / "deploy" / "prometheus" / "alerts.yml").read_text())["groups"]
    rules = {rule.get("alert"): rule for group in groups for rule in group["rules"]}
    expected = {
        "OracleFailingOpen": [f"> {oracles.OUTAGE_SHARE}", f"* {oracles.OUTAGE_S} >= {oracles.FEWEST_FAILURES}"],
        "OracleDegraded": [f"[{oracles.RECOVERED_S // 60}m]) > {oracles.DEGRADED_SHARE}", f"* {oracles.DEGRADED_S} >="],
        "OracleMirrorFailing": [f"> {oracles.MIRROR_SHARE}", f"* {oracles.MIRROR_S} >= {oracles.FEWEST_FAILURES}"],
        "OracleModelDrift": [f"[{oracles.DRIFT_S // 60}m])) > {oracles.DRIFT_SHARE}"],
        "OraclePinRetiringSoon": [f"+ {oracles.RETIRING_S // DAY} * 86400"],
        "OracleDecisionSilent": [f"* {traffic.QUIET_S} >= {traffic.BUSY_YESTERDAY}", f">= {traffic.BUSY_WEEK // 7}\n"],
        "OracleWatcherStopped": [f"> {gates.WATCHER_STOPPED_S - 60 * int(rules['OracleWatcherStopped']['for'][:-1])}"],
    }
    assert [(name, part) for name in expected for part in expected[name] if part not in rules[name]["expr"]] == []
