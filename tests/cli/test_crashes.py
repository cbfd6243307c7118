"""A crash never exits with a code that means a verdict."""

import asyncio
import functools
import importlib
import os
import subprocess
import sys

import pytest

from sidecar.cli import COMMANDS
from tests.support.processes import SIDECAR, environment
from tests.support.shared import ROOT

CRASHED = 70
NAMES = [name for commands in COMMANDS.values() for name in commands]
ARGUMENTS = {
    "outcomes": ["truths.csv", "--grader", "team"],
    "review": ["--decision", "queue", "--grader", "team"],
    "record": ["--decision", "queue", "--out", "fixture"],
    "check": ["fixture"],
    "audit": ["fixture", "--decision", "queue"],
    "backfill": ["fixture", "--decision", "queue", "--out", "log"],
    "migrate": ["queue", "--to", "next"],
    "compare": ["old", "new"],
}
LOG, FIXTURE = ROOT / "fixtures/v1/log", ROOT / "fixtures/example"
PRINTING = [("log", LOG), ("check", FIXTURE), ("--help",)]


def fail_with(error, name, monkeypatch):
    module = importlib.import_module(f"sidecar.cli.{name}")

    @functools.wraps(module.run)
    def run(*_, **__):
        raise error

    monkeypatch.setattr(module, "run", run)


def run(*arguments, cwd, before=(), **streams):
    options = {"cwd": cwd, "env": environment(), "stderr": subprocess.PIPE, "text": True, "timeout": 60, **streams}
    return subprocess.run([*before, *SIDECAR, *map(str, arguments)], **options)


@pytest.mark.parametrize("name", NAMES)
def test_whatever_a_command_raises_is_a_crash(name, cli, monkeypatch):
    errors = [KeyError("a bug"), MemoryError(), OSError(28, "No space"), asyncio.CancelledError(), SystemExit(1)]
    for error in errors + [BrokenPipeError()] * (name != "log"):
        fail_with(error, name, monkeypatch)
        ran = cli(name, *ARGUMENTS.get(name, ()))
        assert ran.code == CRASHED, ran.err
        assert ran.err.startswith("Traceback")
        assert ran.err.endswith(f"sidecar: crashed with {type(error).__name__}, so there is no verdict\n")


@pytest.mark.parametrize("name", NAMES)
def test_a_failing_import_is_a_crash(name, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, f"sidecar.cli.{name}", None)
    assert cli(name).code == CRASHED


def test_a_missing_parser_is_a_crash(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cyclopts", None)
    assert cli("grade").code == CRASHED


def test_an_interrupt_is_no_crash(cli, monkeypatch):
    fail_with(KeyboardInterrupt(), "grade", monkeypatch)
    ran = cli("grade")
    assert (ran.code, ran.err) == (130, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", PRINTING, ids=lambda arguments: arguments[0])
def test_a_full_disk_is_a_crash_even_if_it_cannot_be_reported(arguments, tmp_path):
    with open("/dev/full", "w") as full:
        assert run(*arguments, cwd=tmp_path, stdout=full, stderr=full).returncode == CRASHED


@pytest.mark.parametrize("arguments", PRINTING[:2], ids=lambda arguments: arguments[0])
def test_a_closed_standard_output_is_a_crash(arguments, tmp_path):
    done = run(*arguments, cwd=tmp_path, before=["sh", "-c", 'exec "$@" >&-', "sh"])
    assert (done.returncode, "no verdict" in done.stderr) == (CRASHED, True)


@pytest.mark.parametrize(("arguments", "code"), [(("log", LOG), 0), (("grade", LOG, "--max-harm", "0.001"), 3)])
def test_a_reader_that_has_seen_enough_leaves_the_true_code(arguments, code, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = run(*arguments, cwd=tmp_path, stdout=pipe)
    assert (done.returncode, done.stderr) == (code, "")
