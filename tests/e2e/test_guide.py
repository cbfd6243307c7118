import ast
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.harness import free_port
from tests.support.shared import ROOT, program


def run_as_written(page, processes):
    program("curl")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL))
    # Only the ports differ from what a reader runs.
    script = script.replace("--oracle-only", "--oracle-only --listen 127.0.0.1:8788")
    script = script.replace("sidecar serve", "sidecar serve --listen 127.0.0.1:8787")
    ports = {port: str(free_port()) for port in ("8787", "8788")}
    script = re.sub("878[78]", lambda port: ports[port[0]], script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = processes.spawn("bash", "-e", "-c", script, env={"PATH": path}, start_new_session=True)
    try:
        assert shell.popen.wait(240) == 0, shell.output
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.popen.pid, signal.SIGKILL)
    return shell.output


def assert_in_order(steps, output):
    assert re.search(".*".join(map(re.escape, steps)), output, re.DOTALL), output


def counters(output):
    return list(map(ast.literal_eval, re.findall(r"Counter\((.*)\)", output)))


def test_guide_runs_from_a_heuristic_to_a_checked_watched_and_paged_oracle(processes):
    output = run_as_written("guide.md", processes)
    steps = [
        "No faults",
        "'shadow'",
        "Stored",
        "Ship at",
        "'applied'",
        "PASS",
        "holding",
        "WITHDRAWN",
        "exit 1",
        "'unmeasured'",
        "FAIL: not withdrawn",
        "exit 1",
        "'pin_retired'",
        'pin="py3langid-0.4"} 1.0',
    ]
    assert_in_order(steps, output)
    _, a_tenth, everyone, _, withdrawn, _ = counters(output)
    assert 0 < a_tenth["applied"] < a_tenth["shadow"]
    assert "shadow" not in everyone
    assert "applied" not in withdrawn


def test_triage_runs_from_shadow_to_a_watched_gate_on_the_action(processes):
    output = run_as_written("questions.md", processes)
    steps = ["No faults", "Stored", "Ship at", "gates.demo.page", "'applied'", "word-match-1", "PASS", "holding"]
    assert_in_order([*steps, "Nothing needs attention"], output)
    shadow, enforced = counters(output)
    assert (shadow, enforced["applied"] > 20) == ({"shadow": 500}, True)


def test_successor_earns_a_gate_and_answers_once_the_old_model_is_retired(processes):
    output = run_as_written("migrating.md", processes)
    assert_in_order(["Ship at", "141 calls", "Ship at", 'pin = "word-vote-1"', "The way back", '"retire"'], output)
    assert set(counters(output)[-1]) <= {"agreed", "applied", "below_threshold"}
    assert counters(output)[-1]["applied"] > 100
