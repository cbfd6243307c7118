"""The watcher on the hosts that it meets: a full directory, an old SQLite, and either family of addresses."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import urllib.request

import pytest

from sidecar.store import disk, segments
from tests.support.processes import SIDECAR, Processes, environment
from tests.support.shared import ROOT, give_up

OLD_SQLITE = ROOT / "build" / "old-sqlite" / "lib" / "libsqlite3.so.0"
#: This Python may have been built to use functions that the old library lacks. The watcher calls none of them.
PYTEST_ON_OLD_SQLITE = """
import os, sys
sys.setdlopenflags(os.RTLD_LAZY)
import sqlite3, pytest
from sidecar.workflows.watch.index import OLDEST_SQLITE
assert sqlite3.sqlite_version_info[:2] == OLDEST_SQLITE, sqlite3.sqlite_version
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.fixture
def settled(enforced, monkeypatch):
    """A watcher whose log has not changed for a while."""
    monkeypatch.setattr(disk, "TIME_GRAIN_S", 0)
    enforced.overrides("B")
    watcher = enforced.watcher()
    for _ in range(3):
        watcher.run_pass()
    return watcher


def test_pass_with_nothing_new_does_not_list_the_log(settled, enforced, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    assert settled.run_pass().gates[0].fixed == 1
    assert str(enforced.log) not in listed


def test_quiet_watcher_sees_a_line_a_segment_and_a_replica_at_once(settled, enforced):
    enforced.overrides("B")
    assert settled.run_pass().gates[0].fixed == 2
    enforced.overrides("B", file="another.jsonl")
    assert settled.run_pass().gates[0].fixed == 3
    (enforced.log / "replica").mkdir()
    settled.run_pass()
    enforced.overrides("H" * 14, file=f"replica/{segments.new_name(enforced.now)}")
    assert settled.run_pass().gates[0].state == "withdrawn"
    assert len(enforced.stored()) == 2


def test_quiet_watcher_builds_a_deleted_index_again(settled, enforced):
    shutil.rmtree(enforced.log / "watch")
    assert settled.run_pass().gates[0].fixed == 1


def test_sqlite_that_is_too_old_is_named(enforced, cli, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    ran = cli("watch", "--once")
    assert (ran.code, "needs SQLite 3.34 or later" in ran.err) == (2, True)


@pytest.mark.slow
def test_watcher_works_on_the_oldest_sqlite():
    if not OLD_SQLITE.exists():
        give_up(f"there is no old SQLite; `make {OLD_SQLITE.relative_to(ROOT)}` installs it")
    files = [f"tests/watch/test_{name}.py" for name in ("watching", "clocks", "large_archive")]
    command = [sys.executable, "-c", PYTEST_ON_OLD_SQLITE, "-q", "-p", "no:cacheprovider", *files]
    env = environment({"LD_PRELOAD": str(OLD_SQLITE)})
    ran = subprocess.run([*command, "-k", "not taken_for_stopped"], cwd=ROOT, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_metrics_are_served_to_each_family_that_the_host_has(enforced, tmp_path):
    with Processes(tmp_path) as processes:
        port = processes.spawn(*SIDECAR, "watch", "--listen", "[::]:0").wait_for(r"listening on \S+:(\d+)\n")[1]
        for host in ("127.0.0.1", *["[::1]"] * has_ipv6()):
            with urllib.request.urlopen(f"http://{host}:{port}/metrics") as reply:
                assert b"oracle_sidecar_watch_bar 10000" in reply.read()
