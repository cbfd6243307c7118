"""Upkeep costs what changed, not what is there, and still misses no change."""

import os
import time

import pytest

from sidecar.config.settings import LogSettings
from sidecar.store import segments, upkeep
from sidecar.store.inventory import Inventory
from sidecar.store.writer import LogWriter
from tests.support.logs import NEW_YEAR_2026, consult_line

LINE = consult_line("c", NEW_YEAR_2026, "a", "b", 0.5)


class Settled:
    """Upkeep, with every duty, of a directory that has been still for some seconds."""

    def __init__(self, path):
        self.path, self.now = path, 0
        for number in range(50):
            (path / segments.new_name(NEW_YEAR_2026 + number)).write_bytes(LINE)
        upkeep.seal_finished(path, time.time())
        self.sealed = segments.own(path, segments.SEALED)
        for each in self.sealed[:40]:
            segments.receipt_path(each).touch()
        self.writer = LogWriter(path)
        settings = LogSettings(directory=path, archive="s3://never-reached", max_mb=1, keep_days=1)
        self.upkeep = upkeep.Upkeep(self.writer, settings, clock=lambda: self.now)
        self.pass_seconds(4)

    def pass_seconds(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.upkeep.tidy()


@pytest.fixture
def log(tmp_path):
    return Settled(tmp_path)


@pytest.fixture
def looked_at(log, monkeypatch):
    """Each call that lists a directory or asks about a file, with its path."""
    calls = []

    def recording(name, real):
        def call(path, **options):
            calls.append((name, str(path)))
            return real(path, **options)

        return call

    for name in ("listdir", "scandir", "stat", "lstat"):
        monkeypatch.setattr(os, name, recording(name, getattr(os, name)))
    return calls


def test_a_still_directory_is_not_listed(log, looked_at):
    log.pass_seconds(10)
    assert set(looked_at) == {("stat", str(log.path))}


def test_a_new_segment_is_sealed_without_a_look_at_the_old_ones(log, looked_at):
    log.writer.append(LINE)
    log.writer.close()
    log.pass_seconds(3)
    assert log.upkeep.backlog[0] == 11
    assert not {path for _, path in looked_at} & set(map(str, log.sealed))


def test_another_process_is_left_to_write_and_its_segment_is_sealed_once_it_is_gone(log):
    (other := LogWriter(log.path)).append(LINE)
    log.pass_seconds(5)
    assert len(segments.own(log.path, segments.OPEN)) == 1
    # Letting go of a lock leaves no mark on the directory.
    other.close()
    log.pass_seconds(1)
    assert (segments.own(log.path, segments.OPEN), log.upkeep.backlog[0]) == ([], 11)


def test_the_limit_sees_another_process_write_to_its_open_segment(log):
    (other := LogWriter(log.path)).append(LINE)
    log.pass_seconds(5)
    other.append(LINE * (2**19 // len(LINE)))
    log.pass_seconds(1)
    assert not log.sealed[0].exists()
    other.close()


def test_the_backlog_follows_what_another_process_archives(log):
    for each in log.sealed[40:49]:
        segments.receipt_path(each).touch()
    log.pass_seconds(1)
    assert log.upkeep.backlog == (1, log.sealed[49].stat().st_mtime)


def test_a_segment_that_a_user_backdates_expires(log):
    os.utime(log.sealed[7], (0, 0))
    log.pass_seconds(30)
    assert [each for each in log.sealed if not each.exists()] == [log.sealed[7]]


def test_a_change_that_leaves_the_directory_its_time_is_seen(tmp_path, monkeypatch):
    inventory, status = Inventory(tmp_path), tmp_path.stat()
    monkeypatch.setattr(type(tmp_path), "stat", lambda *_, **__: status)
    assert not inventory.contents().others
    (tmp_path / "in the same tick").touch()
    assert inventory.contents().others == {"in the same tick"}
