import asyncio
import errno
import os
import time
import tracemalloc

import pytest

from sidecar.config.settings import LogSettings
from sidecar.store import write_queue
from sidecar.store.log import LiveLog
from tests.support.harness import eventually, read_log
from tests.support.logs import NEW_YEAR_2026, consult_line


def line(number):
    return consult_line(f"c{number:04d}", NEW_YEAR_2026 + number, "a", "b", 0.5)


def written(store):
    return b"".join(path.read_bytes() for path in sorted(store.settings.directory.glob("*.jsonl")))


def ends_without_waiting(coroutine):
    try:
        coroutine.send(None)
    except StopIteration:
        return True
    coroutine.close()
    return False


@pytest.fixture
def store(tmp_path, disk):
    with LiveLog(LogSettings(directory=tmp_path / "log")) as store:
        yield store
        disk.recover()


@pytest.fixture
async def stalled(store, disk):
    """A store that is stuck in the write of record 0."""
    disk.hang("write")
    await store.record(line(0))
    await eventually(disk.has_caught_a_call)
    return store


@pytest.fixture
def full_disk(monkeypatch, store):
    def write(descriptor, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: monkeypatch.setattr(os, "write", write)


async def test_record_is_written_when_its_wait_ends(store):
    async def is_there(number):
        await store.record(line(number))
        return line(number) in written(store)

    assert all(await asyncio.gather(*map(is_there, range(100))))


@pytest.mark.slow
async def test_a_late_loop_is_not_mistaken_for_a_stalled_disk(store, disk):
    disk.hang("write")
    waiting = asyncio.create_task(store.record(line(0)))
    await asyncio.sleep(0)
    time.sleep(0.2)
    for _ in range(5):
        await asyncio.sleep(0)
    assert not waiting.done()
    assert not ends_without_waiting(store.record(line(1)))
    disk.recover()
    await waiting


async def test_nothing_waits_for_a_disk_that_is_known_to_be_stalled(stalled):
    assert ends_without_waiting(stalled.record(line(1)))


async def test_queued_records_are_written_in_order_on_recovery(stalled, disk):
    await stalled.record(line(1))
    stalled.record_later(line(2))
    await stalled.record(line(3))
    disk.recover()
    await eventually(lambda: written(stalled) == line(0) + line(1) + line(2) + line(3))
    assert stalled.lost_records == 0


async def test_records_are_waited_for_again_after_recovery(stalled, disk):
    disk.recover()
    await eventually(lambda: written(stalled))
    assert await stalled.store(line(1), 10)
    await stalled.record(line(2))
    assert line(2) in written(stalled)


@pytest.mark.parametrize("call", ["open", "write", "fsync"])
async def test_a_hung_call_is_failing_until_it_returns(call, store, disk):
    with disk.hung(call):
        await store.record(line(0))
        await eventually(lambda: store.failing)
    await eventually(lambda: not store.failing)


async def test_records_past_the_bound_are_dropped_and_counted(stalled, disk, monkeypatch):
    monkeypatch.setattr(write_queue, "MAX_QUEUED_BYTES", len(line(0)) + 1)
    large = consult_line("large", NEW_YEAR_2026, "a", "b", 0.5, input="x" * 100_000)
    for lines in (large, line(2), line(3)):
        await stalled.record(lines)
    assert stalled.lost_records == 2
    disk.recover()
    await eventually(lambda: written(stalled) == line(0) + large)


async def test_a_failed_batch_counts_each_record(stalled, disk, full_disk):
    for number in (1, 2, 3):
        stalled.record_later(line(number))
    full_disk()
    disk.recover()
    await eventually(lambda: stalled.lost_records == 3)
    assert stalled.failures == 3
    assert stalled.failing


async def test_cancelling_one_wait_loses_nothing_and_frees_nobody_else(store, disk):
    disk.hang("write")
    store.record_later(line(0))
    await eventually(disk.has_caught_a_call)
    cancelled, other = (asyncio.create_task(store.record(line(number))) for number in (1, 2))
    await asyncio.sleep(0)
    cancelled.cancel()
    disk.recover()
    await other
    await eventually(lambda: written(store) == line(0) + line(1) + line(2))


async def test_refused_outcomes_are_never_written_and_are_not_lost(stalled, disk):
    assert not await stalled.store(line(1), 0.01)
    disk.recover()
    assert await stalled.store(bytearray(line(2)), 10)
    assert written(stalled) == line(0) + line(2)
    assert stalled.lost_records == 0


async def test_outcomes_that_a_full_disk_refuses_are_not_lost(store, full_disk):
    full_disk()
    assert not await store.store(line(0) + line(1), 10)
    assert store.failures == 1
    assert store.lost_records == 0


async def test_a_large_batch_of_outcomes_is_not_copied(store):
    lines = bytearray(line(0) * 10_000)
    tracemalloc.start()
    try:
        assert await store.store(lines, 30)
        assert tracemalloc.get_traced_memory()[1] < len(lines) / 4
    finally:
        tracemalloc.stop()


def test_leaving_writes_what_is_queued(tmp_path):
    with LiveLog(LogSettings(directory=tmp_path)) as store:
        for number in range(500):
            store.record_later(line(number))
    assert len(read_log(tmp_path)) == 500


def test_a_hung_disk_holds_up_neither_start_nor_exit(tmp_path, disk, monkeypatch, caplog):
    monkeypatch.setattr("sidecar.store.log.LAST_WRITE_S", 0.1)
    with disk.hung(), LiveLog(LogSettings(directory=tmp_path / "log")) as store:
        store.record_later(line(0))
        store.record_later(line(1))
    assert store.lost_records == 2
    assert "2 queued records were lost" in caplog.text


async def test_large_records_crowd_out_nothing_on_a_healthy_disk(store, monkeypatch):
    monkeypatch.setattr(write_queue, "MAX_QUEUED_LARGE_BYTES", 2**20)
    large = b"x" * 2**23 + b"\n"
    await asyncio.gather(*(store.record(lines) for lines in (large, line(0), large, line(1), large)))
    assert store.lost_records == 0


async def test_large_record_does_not_wait_for_room_on_a_stalled_disk(stalled):
    large = b"x" * write_queue.MAX_QUEUED_LARGE_BYTES + b"\n"
    await asyncio.sleep(0.05)
    await stalled.record(large)
    assert ends_without_waiting(stalled.record(large))


@pytest.mark.slow
async def test_records_that_all_end_at_once_fit_in_the_queue(store):
    await asyncio.gather(*(store.record(b"x" * 200_000 + b"\n") for _ in range(240)))
    assert store.lost_records == 0
