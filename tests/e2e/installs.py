"""`make installs`: the package as users get it, outside the checkout. These reach a package index, so `make test`
leaves them out."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from sidecar.client import Client
from tests.support.harness import DEAD_URL
from tests.support.monitoring import DEPLOY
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
    sh(pip, "install", f"{wheel}[demo]")
    assert processes.run("demo", command=[sidecar], env=AWAY).code == 0


def test_git_url_installs_and_runs(processes, tmp_path):
    sh(sys.executable, "-m", "venv", tmp_path / "venv")
    sh(tmp_path / "venv" / "bin" / "pip", "install", f"oracle-sidecar[demo] @ git+file://localhost{ROOT}")
    sidecar = [tmp_path / "venv" / "bin" / "sidecar"]
    assert processes.run("demo", command=sidecar, env=AWAY).code == 0
    assert processes.serve("--url", DEAD_URL, "--listen", "127.0.0.1:0", command=sidecar, env=AWAY).stop() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the image's commands are for Linux")
def test_dockerfile_commands_work_from_just_the_files_that_it_copies(processes, tmp_path):
    """No container engine is needed: the image's absolute paths are moved below a scratch root."""
    root, text = tmp_path / "root", (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    text = re.sub(r"(?<![\w.])/(src|opt/sidecar|var/lib/oracle-sidecar|etc/oracle-sidecar)\b", rf"{root}/\1", text)
    steps = [line.split(maxsplit=1) for line in text.splitlines() if line and not line.startswith("#")]
    last = dict(steps)
    (root / "src").mkdir(parents=True)
    allowed = (ROOT / ".dockerignore").read_text().split()
    for *sources, target in (shlex.split(rest) for word, rest in steps if word == "COPY" and "--from" not in rest):
        for source in sources:
            assert f"!{source}" in allowed
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, root / "src" / target)
    install = next(rest for word, rest in steps if word == "RUN").replace("python -m", f"{sys.executable} -m")
    sh("sh", "-c", f"{last['ARG']}; {install}", cwd=root / "src")
    shutil.rmtree(root / "src")

    programs = root / "opt" / "sidecar" / "bin"
    installed = subprocess.check_output([programs / "pip", "freeze", "--exclude", "oracle-sidecar"], text=True)
    pinned = re.sub(r"[_.]", "-", (DEPLOY / "constraints.txt").read_text().lower()).split()
    assert [line for line in re.sub(r"[_.]", "-", installed.lower()).split() if line not in pinned] == []

    shutil.copytree(DEPLOY / "compose", root / "etc" / "oracle-sidecar")
    (root / "var" / "lib" / "oracle-sidecar").mkdir(parents=True)
    before = set(root.rglob("*"))
    env = {**AWAY, **dict(pair.split("=") for pair in last["ENV"].split()), "PATH": str(programs), "HOME": str(root)}
    env |= {"TMPDIR": str(root), "ORACLE_URL": DEAD_URL}
    env |= dict.fromkeys(("SIDECAR_LISTEN", "SIDECAR_ADMIN_LISTEN"), "127.0.0.1:0")
    server = processes.spawn(*json.loads(last["ENTRYPOINT"]), *json.loads(last["CMD"]), env=env, cwd=last["WORKDIR"])
    url = server.wait_for(r"listening on (\S+)\n")[1]
    health, env["HEALTH_PORT"] = json.loads(last["HEALTHCHECK"].partition("CMD")[2]), url.rpartition(":")[2]
    with Client(url) as client:
        assert client.decide("language", "hello", own_answer="en").reason == "unreachable"
    assert (processes.run(command=health, env=env).code, server.stop()) == (0, 0)
    assert processes.run(command=health, env=env).code != 0
    assert all(path.is_relative_to(last["VOLUME"]) for path in set(root.rglob("*")) - before)
    assert last["USER"] == "10001:10001"
