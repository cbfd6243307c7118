"""A file that a command or a store has written survives a power cut, and is never seen half written."""

import errno
import os
import stat

import pytest

from sidecar.store.object_store import open_store
from tests.support.logs import GAP, Log, write_rows


@pytest.fixture
def grade(cli, tmp_path):
    rows = write_rows(tmp_path / "rows.csv", GAP)
    return lambda gate: cli("grade", rows, "--write-gate", gate)


def record_syncs(monkeypatch, target):
    """Each sync's inode, and whether the target had its name by then."""
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, target.exists())))
    return synced


def fail_syncs(monkeypatch, is_kind, number):
    def sync(descriptor):
        if is_kind(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", sync)


@pytest.mark.parametrize("writer", ["command", "store"])
def test_content_is_synced_before_it_has_its_name_and_directories_are_synced(writer, grade, tmp_path, monkeypatch):
    target = tmp_path / "new/gate.json"
    synced = record_syncs(monkeypatch, target)
    if writer == "command":
        assert grade(target).code == 0
    else:
        open_store(str(tmp_path), "new").write("gate.json", b"{}")
    expected = [(tmp_path, False), (target, False), (target.parent, True)]
    assert synced == [(path.stat().st_ino, is_named) for path, is_named in expected]


def test_gate_behind_a_link_is_synced_and_the_link_stays(grade, tmp_path, monkeypatch):
    (link := tmp_path / "link.json").symlink_to(target := tmp_path / "gate.json")
    synced = record_syncs(monkeypatch, target)
    assert (grade(link).code, link.is_symlink()) == (0, True)
    assert (target.stat().st_ino, True) in synced


def test_failed_sync_leaves_the_old_gate_and_nothing_else(grade, tmp_path, monkeypatch):
    (tmp_path / "gates").mkdir()
    (gate := tmp_path / "gates/gate.json").write_text("old")
    fail_syncs(monkeypatch, stat.S_ISREG, errno.EIO)
    ran = grade(gate)
    assert (ran.code, f"cannot write {gate}" in ran.err) == (2, True)
    assert (gate.read_text(), list(gate.parent.iterdir())) == ("old", [gate])


def test_file_system_that_cannot_sync_a_directory_still_takes_a_gate(grade, tmp_path, monkeypatch):
    fail_syncs(monkeypatch, stat.S_ISDIR, errno.EINVAL)
    assert (grade(tmp_path / "gate.json").code, (tmp_path / "gate.json").exists()) == (0, True)


def test_log_is_private_and_its_objects_are_shared_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        open_store(str(tmp_path / "log"), "plans").write("a/b.json", b"{}")
    finally:
        os.umask(before)
    paths = ("log", "log/plans", "log/plans/a", "log/plans/a/b.json")
    assert [stat.S_IMODE((tmp_path / path).stat().st_mode) for path in paths] == [0o700, 0o755, 0o755, 0o644]


def test_failed_export_leaves_the_old_one_and_nothing_else(cli, tmp_path, monkeypatch):
    Log(tmp_path / "consults").consult("a", "b", 0.9, truth="b")
    (target := tmp_path / "out" / "flat.parquet").parent.mkdir()
    assert cli("log", "consults", "--parquet", target).code == 0
    assert (target.read_bytes()[:4], target.stat().st_mode & 0o777) == (b"PAR1", 0o600)
    target.write_bytes(b"the old one")

    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    assert cli("log", "consults", "--parquet", target).code == 2
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"the old one"]


def test_export_to_a_link_keeps_the_link(cli, tmp_path):
    Log(tmp_path / "consults").consult("a", "b", 0.9, truth="b")
    (link := tmp_path / "link.parquet").symlink_to("flat.parquet")
    assert cli("log", "consults", "--parquet", link).code == 0
    assert link.is_symlink() and link.read_bytes()[:4] == b"PAR1"
