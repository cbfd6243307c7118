import os
import shutil
import time

from sidecar.config.settings import LogSettings
from sidecar.store import reading, segments, upkeep
from sidecar.store.inventory import Inventory
from sidecar.store.log import LiveLog
from sidecar.store.writer import LogWriter
from tests.support.harness import read_log
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.processes import wait_until


def line(number):
    return consult_line(f"c{number:04d}", NEW_YEAR_2026 + number, "a", "b", 0.5)


def test_segments_are_sealed_by_size_by_age_and_at_shutdown(tmp_path):
    now = [0]
    writer = LogWriter(tmp_path, segment_bytes=2 * len(line(0)), segment_age_s=60, clock=lambda: now[0])

    def sealed_and_open():
        writer.sync()
        upkeep.seal_finished(tmp_path, time.time())
        return len(segments.own(tmp_path, segments.SEALED)), len(segments.own(tmp_path, segments.OPEN))

    for number in range(3):
        writer.append(line(number))
    assert sealed_and_open() == (1, 1)
    now[0] = 60
    assert sealed_and_open() == (2, 0)
    with LiveLog(LogSettings(directory=tmp_path)) as store:
        store.writer.append(line(3))
    assert sealed_and_open() == (3, 0)
    assert [record["id"] for record in read_log(tmp_path)] == ["c0000", "c0001", "c0002", "c0003"]
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_written_records_are_synced_without_being_asked(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    with LiveLog(LogSettings(directory=tmp_path)) as store:
        store.writer.append(line(0))
        wait_until(lambda: synced, 10)
        assert os.fstat(synced[0]).st_size == len(line(0))


def test_deleted_directory_is_noticed_and_made_again(tmp_path):
    writer = LogWriter(tmp_path / "log")
    writer.append(line(0))
    shutil.rmtree(tmp_path / "log")
    writer.sync()
    assert (writer.health.failures, writer.append(line(1))) == (1, True)
    writer.close()
    assert [record["id"] for record in read_log(tmp_path)] == ["c0001"]


def test_expiry_spares_what_is_not_archived_and_what_is_not_ours(tmp_path):
    for number in range(2):
        with LiveLog(LogSettings(directory=tmp_path)) as store:
            store.writer.append(line(number))
    archived, waiting = segments.own(tmp_path, segments.SEALED)
    segments.receipt_path(archived).touch()
    foreign = shutil.copy(archived, tmp_path / "mine.jsonl.zst")
    upkeep.delete_old(Inventory(tmp_path), time.time() - 60, must_be_archived=False)
    assert archived.exists()
    upkeep.delete_old(Inventory(tmp_path), time.time() + 60, must_be_archived=True)
    assert set(tmp_path.iterdir()) == {waiting, foreign}


def test_reader_merges_writers_and_counts_what_it_skips(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(line(3) + line(1) + line(5000) + line(4)[:50])
    (tmp_path / "b.jsonl").write_bytes(b"\0\0\0\n" + line(2) + line(3))
    (tmp_path / "c.jsonl").write_bytes(line(4000))
    (tmp_path / "d.jsonl.zst").write_bytes(b"not zstd")
    skipped = reading.Skipped()
    assert [record.id for record in reading.read(segments.find(tmp_path), skipped)] == [
        "c0001",
        "c0002",
        "c0003",
        "c4000",
        "c5000",
    ]
    assert skipped == reading.Skipped(torn=3, duplicates=1)
