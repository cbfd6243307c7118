"""`log.keep_inputs_days` in a directory. tests/e2e/test_personal_data.py has real processes and a bucket."""

import errno
import os
import shutil
import time
from functools import partial

import pytest

from sidecar.config.settings import LogSettings
from sidecar.core.errors import BadInput
from sidecar.core.records import timestamp
from sidecar.store import disk, rewriting, segments
from sidecar.store.aging import SidecarAging, Sweeper
from sidecar.store.upkeep import delete, seal_finished
from tests.support.harness import eventually, load, read_log, write_config
from tests.support.logs import consult_line
from tests.support.processes import wait_until

DAY = 86400


def segment(directory, *days_ago, sealed_days_ago=None):
    """Sealed, with a consult of each age. The input `secret 40` is 40 days old."""
    now = time.time()
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / segments.new_name(now - days_ago[0] * DAY)
    line = partial(consult_line, own="a", said="b", score=0.9, tags=b'{"plan":"gold"}')
    path.write_bytes(
        b"".join(
            line(f"c{days}-{n}", now - days * DAY, input=f"secret {days}", key=f"key {days}")
            for n, days in enumerate(days_ago)
        )
    )
    seal_finished(directory, now)
    sealed_at = now - (days_ago[-1] if sealed_days_ago is None else sealed_days_ago) * DAY
    os.utime(sealed := segments.sealed_path(path), (sealed_at, sealed_at))
    return sealed


def inputs(directory):
    return sorted(each["input"] for each in read_log(directory, "consult") if each["input"])


def sweep(directory, days_later=0, **options):
    """By a process that has just started."""
    sweeper = Sweeper(str(directory), directory, **options)
    sweeper.sweep(LogSettings(directory=directory, keep_inputs_days=30), time.time() + days_later * DAY)
    return sweeper.progress


@pytest.fixture
def reads(monkeypatch):
    read, rewrite = [], rewriting.rewrite
    monkeypatch.setattr(rewriting, "rewrite", lambda path, change: read.append(path) or rewrite(path, change))
    return read


def test_old_records_lose_their_content_and_nothing_else(tmp_path):
    old, _, _ = segment(tmp_path, 40), segment(tmp_path / "backfill", 31), segment(tmp_path, 29)
    before, sealed_at = read_log(tmp_path), old.stat().st_mtime
    assert sweep(tmp_path).error is None
    assert (inputs(tmp_path), old.stat().st_mtime) == (["secret 29"], sealed_at)
    kept = ("id", "key", "tags", "input_hash", "legs", "own_answer")
    assert [[each[name] for name in kept] for each in read_log(tmp_path)] == [[e[n] for n in kept] for e in before]


def test_users_own_files_are_left_alone(tmp_path):
    content = (mine := segment(tmp_path, 40).rename(tmp_path / "evidence.jsonl.zst")).read_bytes()
    sweep(tmp_path)
    assert mine.read_bytes() == content


def test_age_is_the_records_own_however_late_their_segment_was_sealed(tmp_path):
    segment(tmp_path, 33, 28, sealed_days_ago=0)
    sweep(tmp_path)
    assert inputs(tmp_path) == ["secret 28"]
    sweep(tmp_path, days_later=3)
    assert inputs(tmp_path) == []


def test_restart_reads_only_what_is_new_or_was_restored(tmp_path, reads):
    log = tmp_path / "log"
    restored, _ = segment(log, 40), segment(log, 39)
    backup = shutil.copy2(restored, tmp_path)
    sweep(log)
    reads.clear()
    sweep(log)
    assert reads == []
    shutil.copy2(backup, restored)
    new = segment(log, 35)
    sweep(log)
    assert (reads, inputs(log)) == ([restored, new], [])


def test_notes_of_deleted_segments_do_not_pile_up(tmp_path, reads):
    *deleted, _ = [segment(tmp_path, days) for days in range(40, 45)]
    sweep(tmp_path)
    for path in deleted:
        path.unlink()
    sweep(tmp_path)
    sweep(tmp_path)
    assert (len((tmp_path / ".aged").read_text().split()), len(reads)) == (1, 5)


def test_copy_that_a_kill_left_goes_with_its_segment(tmp_path):
    disk.partial_path(path := segment(tmp_path, 40)).touch()
    delete(path)
    assert list(tmp_path.iterdir()) == []


def test_damaged_segment_is_named_and_holds_up_no_other(tmp_path):
    damaged, other = segment(tmp_path, 40), segment(tmp_path, 35)
    damaged.write_bytes(cut := damaged.read_bytes()[:-60])
    progress = sweep(tmp_path)
    assert (damaged.name in progress.error, damaged.read_bytes(), inputs(other)) == (True, cut, [])
    assert timestamp(progress.before.timestamp()) < timestamp(time.time() - 39 * DAY)


def test_nearly_full_disk_is_left_to_new_records(tmp_path, monkeypatch):
    size = segment(tmp_path, 40).stat().st_size
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(tmp_path)._replace(free=size)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        assert os.strerror(errno.ENOSPC) in sweep(tmp_path).error
    assert inputs(tmp_path) == ["secret 40"]
    assert (sweep(tmp_path).error, inputs(tmp_path)) == (None, [])


def test_reload_that_takes_back_the_limit_saves_what_is_left(tmp_path, monkeypatch):
    path = segment(tmp_path, *[40] * 2000)
    content, ended, rewrite = path.read_bytes(), [], rewriting.rewrite
    settings = [LogSettings(directory=tmp_path, keep_inputs_days=30)]

    def after_a_reload(*arguments):
        settings[0] = LogSettings(directory=tmp_path, keep_inputs_days=300)
        try:
            return rewrite(*arguments)
        finally:
            ended.append(True)

    monkeypatch.setattr(rewriting, "rewrite", after_a_reload)
    with SidecarAging(lambda: settings[0], None):
        wait_until(lambda: ended)
    assert path.read_bytes() == content


async def test_sidecar_shows_what_it_cannot_remove(start, tmp_path):
    damaged, other = segment(tmp_path / "consults", 40), segment(tmp_path / "consults", 35)
    damaged.write_bytes(damaged.read_bytes()[:-60])
    sidecar = await start(log={"keep_inputs_days": 30})
    await eventually(lambda: not inputs(other))
    assert [await sidecar.metric("inputs_overdue", place=place) for place in ("dir", "archive")] == [1, 0]


async def test_without_the_key_nothing_is_touched(start, tmp_path):
    segment(tmp_path / "consults", 400)
    sidecar = await start()
    assert (await sidecar.decide()).status == 200
    assert await sidecar.metric("inputs_overdue", place="dir") == 0
    assert ("secret 400" in inputs(tmp_path / "consults"), list(tmp_path.rglob(".aged*"))) == (True, [])


def test_doctor_counts_overdue_segments_and_changes_nothing(tmp_path, cli):
    write_config(tmp_path, log={"keep_inputs_days": 30})
    segment(log := tmp_path / "consults", 40), segment(log, 10)
    assert "warning: log.keep_inputs_days: 1 segment in" in cli("doctor").out
    assert inputs(log) == ["secret 10", "secret 40"]
    sweep(log)
    assert "ok: log.keep_inputs_days" in cli("doctor").out


def test_segments_are_sealed_before_their_inputs_are_due(tmp_path):
    assert load(tmp_path, log={"keep_inputs_days": 0.01}).log.segment_age_s == 864
    assert load(tmp_path, log={"keep_inputs_days": 30}).log.segment_age_s == 3600
    with pytest.raises(BadInput, match=r"log\.keep_inputs_days.*segment_age_s"):
        load(tmp_path, log={"keep_inputs_days": 1, "segment_age_s": 2 * DAY})


def test_limit_that_keep_days_would_always_beat_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"log\.keep_inputs_days.*keep_days"):
        load(tmp_path, log={"keep_inputs_days": 30, "keep_days": 7})
    assert load(tmp_path, log={"keep_inputs_days": 30, "keep_days": 7, "archive": "s3://logs"}).log.keep_days == 7
