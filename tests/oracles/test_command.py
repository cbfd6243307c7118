import asyncio
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.support.harness import caller, eventually, write_config

ANSWER = """
import json, os, sys
request = json.load(sys.stdin)
assert "OTHER_KEY" not in os.environ and sys.argv[1] == "$(not a shell); *"
print("x" * 200_000, file=sys.stderr)
answer = {"type": "choice", "choice": "billing", "probabilities": {"billing": 0.99, "other": 0.01}}
print(json.dumps({"model": request["model"], "answers": {"queue": answer}}))
"""


def command(script, **more):
    return {"url": None, "command": [sys.executable, "-S", "-c", script, "$(not a shell); *"], **more}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


async def test_command_answers_with_no_shell_and_no_other_oracles_key(start, oracle):
    other = {"other": {"url": oracle.url, "api_key_env": "OTHER_KEY", "probe": False}}
    sidecar = await start(jev=command(ANSWER), oracles=other, env={"OTHER_KEY": "sk-other-key"})
    assert (await sidecar.decide("x" * 500_000)).reason == "applied"
    assert (await sidecar.proxy()).json["answers"]["queue"]["choice"] == "billing"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
async def test_hung_command_is_killed_with_its_children(start, tmp_path):
    script = "sleep 600 & echo $! $$ > pids; trap '' TERM; sleep 600"
    sidecar = await start(
        jev={"url": None, "command": ["/bin/sh", "-c", script], "deadline_ms": 700}, env={"PATH": "/bin:/usr/bin"}
    )
    assert (await sidecar.decide()).reason == "timeout"
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 2
    await eventually(lambda: not any(map(is_running, pids)) and not Path(f"/proc/{pids[1]}").exists())


@pytest.mark.slow
async def test_number_of_commands_is_bounded(start):
    sidecar = await start(jev=command("import time; time.sleep(60)", deadline_ms=1500, max_in_flight=2))
    assert Counter(r.reason for r in await asyncio.gather(*(sidecar.decide() for _ in range(6)))) == {
        "timeout": 2,
        "shed": 4,
    }


@pytest.mark.parametrize(
    ("jev", "reason", "detail"),
    [
        (command("while True: print('y' * 9999)"), "malformed", "larger than"),
        (command("raise SystemExit('no weights')"), "upstream_error", "no weights"),
        (command("""print('{"error": "model not found"}'); raise SystemExit(1)"""), "pin_retired", "model not found"),
        ({"url": None, "command": ["./absent"]}, "unreachable", "absent"),
    ],
)
async def test_failing_command_gets_its_reason(jev, reason, detail, start):
    sidecar = await start(jev=jev, max_body_mb=1)
    assert (await sidecar.decide()).reason == reason
    assert detail in sidecar.records()[0]["legs"][0]["detail"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do this")
@pytest.mark.slow
async def test_hung_command_and_its_children_end_when_the_sidecar_is_killed(processes, stack, tmp_path):
    script = "sleep 60 & cat > /dev/null; echo $! $$ > pids.new; mv pids.new pids; sleep 60"
    write_config(tmp_path, jev={"url": None, "command": ["/bin/sh", "-c", script]}, queue={"mode": "shadow"})
    served = processes.serve()
    await (await caller(stack, served.url)).decide()
    await eventually((tmp_path / "pids").exists)
    pids = (tmp_path / "pids").read_text().split()
    assert all(map(is_running, pids))
    served.kill()
    await eventually(lambda: not any(map(is_running, pids)))


async def test_command_that_is_slow_to_start_keeps_the_deadline_and_is_still_ended(start, monkeypatch):
    started, go_on, popen = [], threading.Event(), subprocess.Popen

    def from_a_stalled_disk(*arguments, **options):
        go_on.wait(20)
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", from_a_stalled_disk)
    sidecar = await start(jev=command("import time; time.sleep(60)", deadline_ms=100))
    assert (await sidecar.decide()).reason == "timeout"
    assert not started
    go_on.set()
    await eventually(lambda: started and started[0].returncode == -9)
