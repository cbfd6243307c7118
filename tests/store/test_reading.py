import os
import random
import shutil
import time
import tracemalloc
from datetime import UTC, datetime

import pytest

from sidecar.core.encodings import zstd
from sidecar.store import following, reading, segments, sorting, upkeep
from sidecar.store.reading import Selection
from tests.support.logs import NEW_YEAR_2026, consult_line

HOUR, DAY = 3600, 86400
_TEMPLATE = consult_line("ID", NEW_YEAR_2026, "a", "b", 0.5)


def moment(second):
    return datetime.fromtimestamp(NEW_YEAR_2026 + second, UTC)


def line(second):
    """Its id is its time, in seconds of 2026."""
    text = _TEMPLATE.replace(b'"ID"', b'"%d"' % second)
    return text.replace(b"2026-01-01T00:00:00", f"{moment(second):%Y-%m-%dT%H:%M:%S}".encode())


def open_segment(directory, *seconds):
    path = directory / segments.new_name(NEW_YEAR_2026 + seconds[0])
    path.write_bytes(b"".join(map(line, seconds)))
    os.utime(path, (NEW_YEAR_2026 + max(seconds),) * 2)
    return path


def sealed_segment(directory, *seconds):
    path = open_segment(directory, *seconds)
    upkeep.seal_finished(directory, time.time())
    return segments.sealed_path(path)


class Reader:
    def __init__(self, directory, since=None, until=None):
        self.opened = []
        only = Selection(since=since and moment(since), until=until and moment(until))
        found = reading.read(segments.find(directory), reading.Skipped(), self._lines, only=only)
        self.seconds = [int(record.id) for record in found]

    def _lines(self, path):
        self.opened.append(path)
        return segments.lines(path)


@pytest.mark.parametrize("segment", [open_segment, sealed_segment])
def test_segments_outside_the_times_are_not_read(segment, tmp_path):
    _, wanted, _ = (segment(tmp_path, day * DAY + 1, day * DAY + 2) for day in range(3))
    reader = Reader(tmp_path, since=DAY + 2, until=DAY + HOUR)
    assert reader.seconds == [DAY + 2]
    assert reader.opened == [wanted]


def test_a_sealed_segment_is_still_skipped_when_copied_and_renamed(tmp_path):
    (tmp_path / "copies").mkdir()
    shutil.copy(sealed_segment(tmp_path, 1, 2), tmp_path / "copies" / "mine.jsonl.zst")
    assert Reader(tmp_path / "copies", since=3).opened == []


@pytest.mark.parametrize("segment", [open_segment, sealed_segment])
@pytest.mark.parametrize("modified", [0, NEW_YEAR_2026 + 100 * DAY])
def test_a_changed_file_time_hides_no_record(segment, modified, tmp_path):
    os.utime(segment(tmp_path, 1, DAY), (modified, modified))
    assert Reader(tmp_path, since=HOUR).seconds == [DAY]


def test_a_slow_consult_written_late_is_found(tmp_path):
    open_segment(tmp_path, 700, 100)
    assert Reader(tmp_path, until=200).seconds == [100]


def test_segments_joined_into_one_file_are_read_whole(tmp_path):
    parts = [sealed_segment(tmp_path, second) for second in (2 * DAY, 1, DAY)]
    joined = tmp_path / "all.jsonl.zst"
    joined.write_bytes(b"".join(path.read_bytes() for path in parts))
    assert Reader(joined, since=DAY + 1).seconds == [2 * DAY]
    assert Reader(joined, until=2).seconds == [1]


def test_a_torn_line_hides_no_record_of_a_sealed_segment(tmp_path):
    path = open_segment(tmp_path, *range(1, 300))
    path.write_bytes(path.read_bytes() + b'{"v":1,"ty\n' + line(HOUR))
    upkeep.seal_finished(tmp_path, time.time())
    os.utime(segments.sealed_path(path), (NEW_YEAR_2026 + HOUR,) * 2)
    assert Reader(tmp_path, since=HOUR).seconds == [HOUR]


def test_a_sealed_segment_is_plain_zstd_of_its_lines(tmp_path):
    assert zstd.decompress(sealed_segment(tmp_path, 1, 2).read_bytes()) == line(1) + line(2)


@pytest.mark.parametrize("scratch", ["writable", "missing"])
def test_records_in_any_order_come_out_oldest_first_and_once(scratch, tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "MAX_HELD_BYTES", 200_000)
    if scratch == "missing":
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    seconds = random.Random(0).sample(range(0, 300_000, 100), 3000)
    (tmp_path / "a.jsonl").write_bytes(b"".join(map(line, seconds[:2000])))
    sealed_segment(tmp_path, *seconds[1500:])
    sealed_segment(tmp_path, *sorted(seconds)[2500:])
    assert Reader(tmp_path).seconds == sorted(seconds)


def test_memory_does_not_grow_with_a_dense_log(tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "MAX_HELD_BYTES", 2**20)
    lines = [line(n % 600).replace(b'"id":"', b'"id":"%d-' % n, 1) for n in range(20_000)]
    (tmp_path / "dense.jsonl").write_bytes(b"".join(lines))
    tracemalloc.start()
    try:
        assert sum(1 for _ in reading.read(segments.find(tmp_path), reading.Skipped())) == len(lines)
        assert tracemalloc.get_traced_memory()[1] < sum(map(len, lines)) / 4
    finally:
        tracemalloc.stop()


def followed(directory, *steps):
    """Look once, and again after each step."""
    follower, found = following.Follower([str(directory)], reading.Skipped()), []
    for step in (lambda: None, *steps):
        step()
        found += [int(record.id) for record in follower.new_records()]
    return found


def test_following_does_not_repeat_a_copy_of_a_segment(tmp_path):
    sealed = sealed_segment(tmp_path, 1, 2, 3)
    steps = (
        lambda: shutil.copy(sealed, tmp_path / "copy.jsonl.zst"),
        lambda: (tmp_path / "half.jsonl").write_bytes(line(1) + line(2)),
        lambda: open_segment(tmp_path, 4),
    )
    assert followed(tmp_path, *steps) == [1, 2, 3, 4]


def test_following_does_not_take_another_file_that_starts_alike_for_a_copy(tmp_path):
    open_segment(tmp_path, 1, 2)
    assert followed(tmp_path, lambda: open_segment(tmp_path, 1, 3, 4))[-2:] == [3, 4]
