import os
import shutil

import pytest
from msgspec.structs import replace

from sidecar.config.settings import LogSettings
from sidecar.store import segments
from sidecar.store.log import LiveLog
from sidecar.store.upkeep import Upkeep
from sidecar.store.writer import LogWriter
from tests.support.harness import read_log
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.processes import wait_until

ARCHIVE = "s3://never-reached"
LIMIT = 100_000


def line(number):
    return consult_line(f"c{number:04d}", NEW_YEAR_2026 + number, "a", "b", 0.5, input=os.urandom(1000).hex())


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


class Directory:
    """A writer and its upkeep, with no threads."""

    def __init__(self, path, **settings):
        self.path, self.settings = path, LogSettings(directory=path, **settings)
        self.writer = LogWriter(path)
        self.upkeep = Upkeep(self.writer, self.settings)

    def write(self, numbers):
        for number in numbers:
            assert self.writer.append(line(number))

    def seal(self, numbers):
        self.write(numbers)
        self.writer.close()
        self.upkeep.tidy()
        return segments.own(self.path, segments.SEALED)[-1]

    def lost(self):
        self.writer.sync()
        self.upkeep.tidy()
        return self.writer.health.lost_records

    def kept(self):
        return [int(record["id"][1:]) for record in read_log(self.path)]


def test_the_limit_holds_at_every_write_and_in_the_middle_of_sealing(tmp_path, monkeypatch):
    log, sizes = Directory(tmp_path, max_mb=LIMIT / 2**20), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(size_of(tmp_path)))
    for number in range(300):
        log.write([number])
        sizes.append(size_of(tmp_path))
    assert LIMIT / 2 < max(sizes) <= LIMIT


def test_the_oldest_records_expire_and_are_no_loss_without_an_archive(tmp_path):
    log = Directory(tmp_path, max_mb=LIMIT / 2**20)
    log.write(range(300))
    assert log.lost() == 0
    assert log.kept() == list(range(log.kept()[0], 300))


def test_a_burst_larger_than_the_limit_is_not_refused(tmp_path):
    with LiveLog(LogSettings(directory=tmp_path, max_mb=LIMIT / 2**20)) as store:
        for lines in [line(number) for number in range(200)]:
            store.record_later(lines)
    assert store.failures == 0
    assert read_log(tmp_path)[-1]["id"] == "c0199"
    assert size_of(tmp_path) <= LIMIT


def test_deleting_what_is_not_archived_is_counted_even_if_an_earlier_process_wrote_it(tmp_path):
    Directory(tmp_path).seal(range(20))
    log = Directory(tmp_path, max_mb=LIMIT / 2**20, archive=ARCHIVE)
    log.write(range(20, 300))
    assert log.lost() == 300 - len(log.kept()) > 20


def test_archived_segments_go_first(tmp_path):
    log = Directory(tmp_path, archive=ARCHIVE)
    older, archived = log.seal(range(40)), log.seal(range(40, 80))
    segments.receipt_path(archived).touch()
    log.upkeep.configure(replace(log.settings, max_mb=(size_of(tmp_path) - 1) / 2**20))
    assert log.lost() == 0
    assert list(tmp_path.iterdir()) == [older]


def test_other_files_count_towards_the_limit_and_are_never_deleted(tmp_path):
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans" / "mine").write_bytes(b"x" * (LIMIT // 2))
    Directory(tmp_path, max_mb=LIMIT / 2**20).seal(range(200))
    assert (tmp_path / "plans" / "mine").exists()
    assert size_of(tmp_path) <= LIMIT


def test_a_write_that_can_never_fit_is_refused_and_deletes_nothing(tmp_path, caplog):
    log = Directory(tmp_path, max_mb=LIMIT / 2**20)
    log.seal(range(5))
    assert not log.writer.append(line(5) * 50)
    assert "log.max_mb" in caplog.text
    assert log.kept() == list(range(5))


def empty(directory):
    for path in directory.iterdir():
        path.unlink()


@pytest.mark.parametrize("wipe", [shutil.rmtree, empty])
def test_a_wipe_counts_every_record_once(wipe, tmp_path):
    log = Directory(tmp_path / "log")
    log.seal(range(200))
    log.write(range(200, 205))
    wipe(log.path)
    log.upkeep.tidy()
    log.write([205, 206])
    assert log.lost() == 207
    log.write([207])
    assert log.lost() == 207
    assert log.kept() == [207]


@pytest.mark.parametrize("written_since", [[], [7]])
def test_a_directory_deleted_while_idle_is_counted(written_since, tmp_path):
    log = Directory(tmp_path / "log")
    log.seal(range(7))
    shutil.rmtree(log.path)
    log.write(written_since)
    assert log.lost() == 7


def test_archived_records_are_not_lost_with_the_directory(tmp_path):
    log = Directory(tmp_path / "log", archive=ARCHIVE)
    segments.receipt_path(log.seal(range(7))).touch()
    log.seal(range(7, 10))
    shutil.rmtree(log.path)
    assert log.lost() == 3


@pytest.mark.parametrize(("archive", "lost"), [(None, 0), (ARCHIVE, 7)])
def test_taking_a_sealed_segment_away_is_a_loss_only_to_an_archive(archive, lost, tmp_path):
    log = Directory(tmp_path, archive=archive)
    log.seal(range(7)).unlink()
    assert log.lost() == lost


def test_a_store_notices_a_wipe_by_itself(tmp_path):
    with LiveLog(LogSettings(directory=tmp_path / "log", segment_mb=10_000 / 2**20)) as store:
        for number in range(10):
            store.writer.append(line(number))
        wait_until(lambda: len(segments.own(tmp_path / "log", segments.OPEN)) == 1, 10)
        shutil.rmtree(tmp_path / "log")
        wait_until(lambda: store.lost_records >= 10, 10)
    assert store.lost_records == 10
