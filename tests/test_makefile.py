"""`make demo` on machines with other Pythons, each of which is a shell script here."""

import shutil
import subprocess

import pytest

from tests.support.shared import ROOT, program

# `-c` is the check of the version. Installing leaves a `sidecar` that names the Python which made it.
STAND_IN = """#!/bin/sh
case "$1 $2" in
"-m venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; exit {venv_status} ;;
"-m pip") [ {minor} -ge 11 ] || exit 1
    printf '#!/bin/sh\\necho demo on 3.{minor}' >.venv/bin/sidecar; chmod +x .venv/bin/sidecar ;;
*) [ {minor} -ge 11 ] ;;
esac
"""


def write_python(path, minor, venv_status=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(STAND_IN.format(minor=minor, venv_status=venv_status))
    path.chmod(0o755)


@pytest.fixture
def make_demo(tmp_path):
    """In a clone at `clone`, with a PATH of only `bin`, where `python3` is 3.9."""
    write_python(tmp_path / "bin" / "python3", 9)
    for name in ("make", "rm", "mkdir", "cp", "chmod", "touch", "echo"):
        (tmp_path / "bin" / name).symlink_to(program(name))
    (clone := tmp_path / "clone").mkdir()
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, clone)

    def run(*arguments):
        environment = {"PATH": str(tmp_path / "bin")}
        return subprocess.run(["make", "demo", *arguments], cwd=clone, env=environment, capture_output=True, text=True)

    return run


def test_newer_python_is_found_and_its_environment_is_kept(make_demo, tmp_path):
    write_python(tmp_path / "bin" / "python3.12", 12)
    assert "demo on 3.12" in make_demo().stdout
    write_python(tmp_path / "bin" / "python3.13", 13)
    assert make_demo().stdout.splitlines() == [".venv/bin/sidecar demo", "demo on 3.12"]


@pytest.mark.parametrize("cannot_make_a_venv", [[], ["python3.12"]])
def test_with_no_usable_python_it_says_so_and_leaves_nothing(cannot_make_a_venv, make_demo, tmp_path):
    for name in cannot_make_a_venv:
        write_python(tmp_path / "bin" / name, 12, venv_status=1)
    ran = make_demo()
    assert ran.returncode
    assert "Python 3.11 or later is needed" in ran.stderr
    assert {path.name for path in (tmp_path / "clone").iterdir()} == {"Makefile", "pyproject.toml"}


def test_environment_of_an_old_python_is_replaced(make_demo, tmp_path):
    write_python(tmp_path / "clone" / ".venv" / "bin" / "python", 9)
    write_python(tmp_path / "elsewhere" / "python", 13)
    assert "demo on 3.13" in make_demo(f"PYTHON={tmp_path}/elsewhere/python").stdout
