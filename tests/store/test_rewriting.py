"""A segment is rewritten whole or not at all, and stays the same segment."""

import gzip
import os
import time

import pytest

from sidecar.store import rewriting, segments, upkeep
from sidecar.store.writer import LogWriter

LINES = [b'{"ts":"2026-01-0%dT00:00:00Z","input":"%s"}\n' % each for each in enumerate((b"a", b"b", b"c", b"b"), 1)]
CHANGED = [line.replace(b'"b"', b"null") for line in LINES]


def without_b(line):
    return line.replace(b'"b"', b"null")


def segment(directory, form):
    path = directory / segments.new_name(time.time())
    path.write_bytes(b"".join(LINES))
    if form == "sealed":
        upkeep.seal_finished(directory, time.time())
        return segments.sealed_path(path)
    if form == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
        return path.rename(directory / "old.jsonl.gz")
    return path


@pytest.mark.parametrize("form", ["open", "sealed", "gzip"])
def test_a_rewritten_segment_keeps_its_name_mode_time_and_span(tmp_path, form):
    path = segment(tmp_path, form)
    path.chmod(0o640)
    os.utime(path, (1000, 1000))
    span, seen = segments.stated_span(path), []

    assert rewriting.rewrite(path, lambda line: seen.append(line) or without_b(line)) == 2

    assert (list(segments.lines(path)), seen) == (CHANGED, LINES)
    assert (path.stat().st_mtime, path.stat().st_mode & 0o777, segments.stated_span(path)) == (1000, 0o640, span)
    assert (span is not None) == (form == "sealed")
    assert list(tmp_path.iterdir()) == [path]


def test_a_segment_in_which_nothing_changes_is_not_written(tmp_path):
    before = (path := segment(tmp_path, "sealed")).stat()

    assert rewriting.rewrite(path, bytes) == 0
    assert (path.stat().st_ino, path.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_a_segment_that_has_a_writer_is_left_alone(tmp_path):
    writer = LogWriter(tmp_path)
    writer.append(b"".join(LINES))
    [path] = tmp_path.iterdir()

    with pytest.raises(rewriting.InUse):
        rewriting.rewrite(path, without_b)
    writer.close()
    upkeep.seal_finished(tmp_path, time.time())

    assert rewriting.rewrite(path, without_b) == 2
    assert list(segments.lines(path)) == CHANGED


def test_both_copies_that_a_crash_while_sealing_left_are_rewritten(tmp_path):
    sealed = segment(tmp_path, "sealed")
    sealed.with_suffix("").write_bytes(b"".join(LINES))

    rewriting.rewrite(sealed, without_b)

    assert [list(segments.lines(path)) for path in tmp_path.iterdir()] == [CHANGED, CHANGED]


def test_a_segment_is_not_sealed_while_it_is_being_rewritten(tmp_path):
    path = segment(tmp_path, "open")

    rewriting.rewrite(path, lambda line: upkeep.seal_finished(tmp_path, time.time()) or without_b(line))

    assert [list(segments.lines(each)) for each in tmp_path.iterdir()] == [CHANGED]


def test_a_segment_that_expires_meanwhile_does_not_come_back(tmp_path):
    path = segment(tmp_path, "sealed")

    assert rewriting.rewrite(path, lambda line: path.unlink(missing_ok=True) or without_b(line)) == 0
    assert not list(tmp_path.iterdir())


def test_a_damaged_segment_stays_as_it_is(tmp_path):
    path = segment(tmp_path, "gzip")
    path.write_bytes(damaged := path.read_bytes()[:-4])

    with pytest.raises(rewriting.Damaged):
        rewriting.rewrite(path, without_b)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [damaged]
