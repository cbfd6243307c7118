"""`make installs`: the package as users get it, outside the checkout. These reach a package index, so `make test`
leaves them out."""

import subprocess
import sys

from sidecar.client import Client
from tests.support.budget_store import BudgetStore
from tests.support.harness import DEAD_URL, write_config
from tests.support.shared import ROOT

AWAY = {"PYTHONPATH": str(ROOT / "tests" / "support" / "guard")}


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_wheel_serves_without_extras_and_names_those_that_are_missing(processes, tmp_path):
    sh(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    sh(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, sidecar = (tmp_path / "venv" / "bin" / name for name in ("pip", "sidecar"))
    sh(pip, "install", wheel)
    example = ROOT / "fixtures" / "example"
    assert processes.run("check", example, command=[sidecar], env=AWAY).code == 0
    served = processes.serve("--replay", example, "--listen", "127.0.0.1:0", command=[sidecar], env=AWAY)
    ticket = {"text": "It says my account is locked", "language": "en"}
    with Client(served.url) as client:
        assert client.decide("queue", ticket, own_answer="other").answer == "access"
    for extra in ("grade", "demo"):
        refused = processes.run(extra, command=[sidecar], env=AWAY)
        assert (refused.code, f'pip install ".[{extra}]"' in refused.err) == (2, True)
    capped = {"jev": {"budget": {"calls_per_day": 10}}}
    write_config(tmp_path, **capped)
    assert processes.serve(command=[sidecar], env=AWAY).stop() == 0
    write_config(tmp_path, **capped, budget_store=BudgetStore(processes).url)
    refused = processes.run("serve", command=[sidecar], env=AWAY)
    assert (refused.code, 'pip install ".[redis]"' in refused.err) == (2, True)
    sh(pip, "install", f"{wheel}[demo,redis]")
    with Client(processes.serve(command=[sidecar], env=AWAY).url) as client:
        assert client.decide("queue", "Hello", own_answer="other").reason == "unreachable"
    assert processes.run("demo", command=[sidecar], env=AWAY).code == 0


def test_git_url_installs_and_runs(processes, tmp_path):
    sh(sys.executable, "-m", "venv", tmp_path / "venv")
    sh(tmp_path / "venv" / "bin" / "pip", "install", f"oracle-sidecar[demo] @ git+file://localhost{ROOT}")
    sidecar = [tmp_path / "venv" / "bin" / "sidecar"]
    assert processes.run("demo", command=sidecar, env=AWAY).code == 0
    assert processes.serve("--url", DEAD_URL, "--listen", "127.0.0.1:0", command=sidecar, env=AWAY).stop() == 0
