"""Appending records to segments, and how that is going."""

import fcntl
import logging
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sidecar.config.settings import LogSettings
from sidecar.store import segments
from sidecar.store.unarchived import UnarchivedSegments

logger = logging.getLogger(__name__)

HUNG_AFTER_S = 1.0


class DiskCall:
    """Wraps one thread's calls to the disk, so that other threads can see one that does not return."""

    def __init__(self) -> None:
        #: When the call under way began, if there is one.
        self.began: float | None = None

    def __enter__(self) -> None:
        self.began = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.began = None

    @property
    def hung(self) -> bool:
        began = self.began
        return began is not None and time.monotonic() - began >= HUNG_AFTER_S


class LogHealth:
    def __init__(self, directory: Path) -> None:
        self.failures = 0
        self.lost_records = 0
        self.writing = DiskCall()
        self.syncing = DiskCall()
        self._directory = directory
        self._failed_last = False
        self._counting = threading.Lock()

    @property
    def failing(self) -> bool:
        return self._failed_last or self.writing.hung or self.syncing.hung

    def wrote(self) -> None:
        self._failed_last = False

    def failed(self, error: OSError, times: int = 1) -> None:
        if not self._failed_last:
            logger.error("cannot write the log in %s: %s", self._directory, error)
        with self._counting:
            self._failed_last = True
            self.failures += times

    def lost(self, records: int) -> None:
        with self._counting:
            self.lost_records += records


_COUNT_BYTES = 2**20


def count_records(lines: bytes | bytearray) -> int:
    if len(lines) <= _COUNT_BYTES:
        return lines.count(b"\n")
    # In pieces, between which other threads can run.
    return sum(lines.count(b"\n", start, start + _COUNT_BYTES) for start in range(0, len(lines), _COUNT_BYTES))


@dataclass
class OpenSegment:
    """A segment being written. Its descriptor holds a lock, which tells other processes that it has a writer."""

    path: Path
    descriptor: int
    opened_at: float
    size: int = 0
    synced: int = 0
    records: int = 0


class LogWriter:
    """Safe to call from several threads."""

    def __init__(
        self,
        directory: Path,
        *,
        segment_bytes: float = LogSettings.segment_bytes,
        segment_age_s: float = LogSettings.segment_age_s,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.directory = directory
        self.segment_bytes = segment_bytes
        self.segment_age_s = segment_age_s
        self.health = LogHealth(directory)
        self.ledger = UnarchivedSegments(directory)
        self.written_bytes = 0
        #: Called with the size of each write, which it may refuse with an OSError.
        self.make_room: Callable[[int], None] = lambda size: None
        self._clock = clock
        self._lock = threading.Lock()
        # Keeps a descriptor from being closed while it is being synced. Whoever holds it never waits for `_lock`.
        self._sync_lock = threading.Lock()
        self._current: OpenSegment | None = None
        self._finished: deque[OpenSegment] = deque()

    def check(self) -> None:
        """Find out now, not at the first consult, that the directory cannot be written."""
        with self._lock, self.health.writing:
            try:
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.directory).close()
            except OSError as error:
                self.health.failed(error)

    def append(self, lines: bytes | bytearray, *, writes: int = 1) -> bool:
        """Store all of these whole lines or none, and say which. A failure counts `writes` times. Never raises."""
        with self._lock:
            try:
                with self.health.writing:
                    self.make_room(len(lines))
                    segment = self._current = self._current or self._open()
                    self._write(segment, lines)
            except OSError as error:
                self.health.failed(error, writes)
                return False
            self.health.wrote()
            segment.records += count_records(lines)
            if segment.size >= self.segment_bytes:
                self._finish()
            return True

    def sync(self) -> None:
        """Make what was written durable, and release finished segments for sealing."""
        with self._sync_lock:
            current = self._current
            usable = current and self._sync(current)
        if current and (not usable or self._clock() - current.opened_at >= self.segment_age_s):
            with self._lock:
                if self._current is current:
                    self._finish()
        self.release_finished()

    def release_finished(self) -> None:
        with self._sync_lock:
            while self._finished:
                self._release(self._finished.popleft())

    def close(self) -> None:
        with self._lock:
            self._finish()
        self.sync()

    def _open(self) -> OpenSegment:
        if self.written_bytes and not self.directory.is_dir():
            self.ledger.note_wipe()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.directory / segments.new_name(time.time())
        descriptor = segments.private(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        # Where the file system has no locks, nobody can take one to seal this segment either.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return OpenSegment(path, descriptor, self._clock())

    def _write(self, segment: OpenSegment, lines: bytes | bytearray) -> None:
        try:
            written = os.write(segment.descriptor, lines)
            while written < len(lines):
                written += os.write(segment.descriptor, memoryview(lines)[written:])
        except OSError:
            # Half a record would spoil the next one as well. If it cannot be cut off, move to a new segment.
            try:
                os.ftruncate(segment.descriptor, segment.size)
            except OSError:
                self._finish()
            raise
        segment.size += written
        self.written_bytes += written

    def _finish(self) -> None:
        if self._current:
            self._finished.append(self._current)
            self._current = None

    def _sync(self, segment: OpenSegment) -> bool:
        """Says whether the segment can take more."""
        size, first = segment.size, not segment.synced
        try:
            with self.health.syncing:
                if _is_deleted(segment):
                    return False
                if size > segment.synced:
                    # A sync that failed is not tried again: the kernel reports the error only once.
                    segment.synced = size
                    os.fsync(segment.descriptor)
                    if first:
                        segments.sync_directory(self.directory)
        except OSError as error:
            self.health.failed(error)
            return False
        return True

    def _release(self, segment: OpenSegment) -> None:
        self._sync(segment)
        with self.health.syncing:
            if _is_deleted(segment):
                self.health.failed(FileNotFoundError(f"{segment.path} was deleted while it was being written"))
                self.health.lost(segment.records)
                self.ledger.note_wipe()
            else:
                self.ledger.add(segment.path, segment.records)
            with suppress(OSError):
                os.close(segment.descriptor)


def _is_deleted(segment: OpenSegment) -> bool:
    try:
        return os.fstat(segment.descriptor).st_nlink == 0
    except OSError:
        # What NFS says of a file that another host deleted.
        return True
