"""Flags, exit codes, configuration keys, the watcher's metrics and Python names."""

import inspect
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sidecar import client

ROOT = Path(__file__).resolve().parents[3]
COMMANDS = (
    *("", "serve", "doctor", "log", "outcomes", "review", "grade"),
    *("watch", "backfill", "compare", "record", "check", "audit", "demo"),
)
EXITS = {
    "--version": 0,
    "no-such-command": 2,
    "grade --no-such-flag": 2,
    "grade missing.csv": 2,
    "grade --max-harm 0.6": 2,
    "grade --conflicts refuse": 2,
    "grade --write-gate two-groups.gate.json": 2,
    "grade --decision queue --where truth=bug": 2,
    "compare log": 2,
    "check missing": 2,
    "check ../fixture --tier could_pass": 1,
    "doctor": 0,
    "doctor --config missing.toml": 2,
    "serve --config missing.toml": 2,
    "log --since never": 2,
    "outcomes ../../inputs/outcomes.csv": 2,
    "watch --json": 2,
    "watch --reinstate queue": 2,
    "review --decision queue --grader judge --max-harm 0.5 --export out.csv": 2,
    "record ../enforced/log --config ../enforced/sidecar.toml --decision harmful --out new": 3,
    "backfill --decision queue": 2,
    "audit --decision queue --dry-run": 0,
}


@pytest.fixture
def spawn(run, tmp_path):
    """Starts a module of Python in a process of its own, with its output in `output.txt`."""
    started = []

    def spawn(folder, line):
        with (tmp_path / "output.txt").open("w") as output:
            options = {"cwd": tmp_path / folder, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
            started.append(
                subprocess.Popen([sys.executable, "-m", *line.split()], stdout=output, stderr=output, **options)
            )
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.wait()


def settings(ran):
    """The values in `doctor`'s table, without the paths of this run."""
    rows = re.findall(r"^([\w.-]+) {2,}\S.*? {2,}(\S.*)$", ran.out, re.MULTILINE)
    return {key: "<any>" if ".headers." in key else _plain(value) for key, value in rows if key != "key"}


def _plain(value):
    value = value.strip().replace(f"{Path.cwd()}/", "")
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else value


@pytest.mark.parametrize("command", COMMANDS)
def test_command_keeps_its_flags_and_arguments(run, released, command):
    shown = run(".", f"{command} --help")
    names = re.findall(r"^[│|* ]+((?:--[a-z-]+|[A-Z][A-Z_-]*)(?:,? --[a-z-]+)*)(?= |$)", shown.out, re.MULTILINE)
    released({"exit": shown.code, **dict.fromkeys(re.findall(r"[\w-]+", " ".join(names)), True)})


@pytest.mark.parametrize("line", EXITS)
def test_command_keeps_its_exit_code(run, line):
    assert run("v2/shadow", line).code == EXITS[line]


@pytest.mark.parametrize("config", ["every-key.toml", "defaults.toml"])
def test_configuration_keeps_its_keys_and_defaults(run, released, monkeypatch, tmp_path, config):
    import trustme

    for name, value in {"GOLDEN_TOKEN": "test-token-123456789", "GOLDEN_RETRIES": "2"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "inputs/key.txt").write_text("test-key-5678")
    trustme.CA().cert_pem.write_to_path(tmp_path / "inputs/ca.pem")
    shown = run("inputs", f"doctor --config {config}")
    assert shown.code == 0, shown
    assert not re.search("test-(key|token)", shown.out + shown.err)
    released(settings(shown))


@pytest.mark.parametrize(
    ("name", "value", "line", "code"),
    [
        ("SIDECAR_DISABLED", "0", "doctor", 0),
        ("SIDECAR_DISABLED", "maybe", "doctor", 2),
        ("SIDECAR_DISABLED", "1", "audit --decision queue", 3),
        ("SIDECAR_DISABLED", "1", "backfill log --decision queue --out new", 3),
        ("JUDGE_API_KEY", "", "doctor", 2),
        ("JUDGE_URL", "{{ url }}", "doctor", 2),
    ],
)
def test_environment_keeps_its_effect(run, monkeypatch, name, value, line, code):
    monkeypatch.setenv(name, value)
    assert run("v2/shadow", line).code == code


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_variables_are_read(run, monkeypatch, scheme):
    monkeypatch.setenv("JUDGE_URL", f"{scheme}://oracle.example")
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", "socks5://127.0.0.1:9")
    assert run("v2/shadow", "doctor").code == 2
    monkeypatch.setenv("NO_PROXY", "oracle.example")
    assert run("v2/shadow", "doctor").code == 0


def test_watcher_keeps_its_metrics_and_their_labels(spawn, released, tmp_path):
    watcher, deadline, samples = spawn("v2/enforced", "sidecar watch --listen 127.0.0.1:0"), time.monotonic() + 120, []
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    while not any(sample.name.endswith("watch_applied") for sample in samples):
        time.sleep(0.05)
        said = (tmp_path / "output.txt").read_text()
        assert watcher.poll() is None and time.monotonic() < deadline, said
        if address := re.search(r"127\.0\.0\.1:\d+(?=\D)", said):
            with get(f"http://{address[0]}/metrics", timeout=60) as reply:
                families = list(text_string_to_metric_families(reply.read().decode()))
            samples = [sample for family in families for sample in family.samples]
    watcher.terminate()
    assert watcher.wait(60) == 0
    found = {family.name: {"type": family.type} for family in families if family.name.startswith("oracle_sidecar_")}
    for name, labels, value, *_ in samples:
        if name in found:
            series = ",".join(f"{label}={labels[label]}" for label in sorted(labels))
            found[name][series] = "<any>" if "timestamp" in name else value
    released(found)


def test_client_keeps_its_names_and_signatures(released):
    def described(function):
        parameters = enumerate(inspect.signature(function).parameters.values())
        return {"awaited": inspect.iscoroutinefunction(function)} | {
            each.name: f"{'by name' if each.kind is each.KEYWORD_ONLY else place}, "
            + ("required" if each.default is each.empty else repr(each.default))
            for place, each in parameters
            if each.name not in ("self", "_")
        }

    shared = ("__init__", "decide", "outcome", "close")
    methods = {"Client": (*shared, "__enter__", "__exit__"), "AsyncClient": (*shared, "__aenter__", "__aexit__")}
    found = {f"{kind}.{name}": getattr(getattr(client, kind), name) for kind in methods for name in methods[kind]}
    released({name: described(function) for name, function in (found | {"Result": client.Result}).items()})


def test_pytest_plugin_keeps_its_fixtures_marker_and_options(spawn, tmp_path):
    (tmp_path / "inputs/application.py.txt").rename(tmp_path / "test_application.py")
    ini = "[pytest]\nsidecar_config = v2/fixture/sidecar.toml\nsidecar_replay = v2/fixture\n"
    (tmp_path / "pytest.ini").write_text(ini)
    line = "pytest -v --strict-markers --strict-config --disable-plugin-autoload -p sidecar test_application.py"
    code, said = spawn(".", line).wait(300), (tmp_path / "output.txt").read_text()
    assert code == 0, said
    reasons = {"upstream_error", "timeout", "rate_limited", "unconfigured", "below_threshold"}
    assert set(re.findall(r"test_failing\[(\w+)\] PASSED", said)) == reasons
