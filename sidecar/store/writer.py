"""Appending records to segments, and counting the writes that fail and the records that are lost."""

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
from math import inf
from pathlib import Path

from sidecar.config.schema import Log
from sidecar.config.settings import MB, SEGMENT_AGE_S
from sidecar.store import disk, segments
from sidecar.store.inventory import Contents

logger = logging.getLogger(__name__)

HUNG_AFTER_S = 1.0
_COUNT_BYTES = 2**20
# Deleting a directory, and noticing that, are not instant.
_SAME_EVENT_S = 3.0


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
    """Any thread may report or read, and nothing here waits for a disk."""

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


class UnarchivedSegments:
    """The finished segments of this process that exist only on its disk, so that their loss can be counted."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        #: How many records each holds, by its sealed name.
        self._records: dict[str, int] = {}
        #: When segments were found missing, and how many records they held.
        self._missing: list[tuple[float, int]] = []
        self._wiped_at = -inf

    def add(self, segment: Path, records: int) -> None:
        with self._lock:
            self._records[segments.sealed_path(segment).name] = records

    def forget(self, sealed: Path) -> int:
        """It was archived, or deleted on purpose. Gives its records, or 0 if it is not known here."""
        with self._lock:
            return self._records.pop(sealed.name, 0)

    def note_wipe(self) -> None:
        """The directory, or a segment that was being written, has been deleted."""
        self._wiped_at = time.monotonic()

    def newly_lost(self, contents: Contents, *, archiving: bool) -> int:
        """Without an archive, users may move or expire sealed segments themselves, so only a wipe is a loss."""
        with self._lock:
            known = set(self._records)
        if known and not self._directory.is_dir():
            self.note_wipe()
        now = time.monotonic()
        for name in known & contents.archived:
            self.forget(self._directory / name)
        for sealed in (self._directory / name for name in known.difference(contents.sealed, contents.archived)):
            # A listing can be older than a segment, or miss both names of one that is being sealed.
            if not any(map(os.path.exists, (sealed.with_suffix(""), sealed))):
                self._missing.append((now, self.forget(sealed)))
        if archiving or now - self._wiped_at < _SAME_EVENT_S:
            missing, self._missing = self._missing, []
            return sum(records for _, records in missing)
        self._missing = [(since, records) for since, records in self._missing if now - since < _SAME_EVENT_S]
        return 0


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
    """Safe to call from several threads. Every method waits for the disk."""

    def __init__(
        self,
        directory: Path,
        *,
        segment_bytes: float = Log().segment_mb * MB,
        segment_age_s: float = SEGMENT_AGE_S,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.directory = directory
        self.segment_bytes = segment_bytes
        self.segment_age_s = segment_age_s
        self.health = LogHealth(directory)
        self.unarchived = UnarchivedSegments(directory)
        self.written_bytes = self.opened_segments = 0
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
        if current and (not usable or self._is_due(current)):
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

    def _is_due(self, segment: OpenSegment) -> bool:
        """It is old enough, or `sidecar erase` is waiting for it."""
        with self.health.syncing:
            is_wanted = os.path.exists(segments.handover_path(segment.path))
        return is_wanted or self._clock() - segment.opened_at >= self.segment_age_s

    def _open(self) -> OpenSegment:
        if self.written_bytes and not self.directory.is_dir():
            self.unarchived.note_wipe()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.directory / segments.new_name(time.time())
        descriptor = disk.private(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        self.opened_segments += 1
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
                        disk.sync_directory(self.directory)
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
                self.unarchived.note_wipe()
            else:
                self.unarchived.add(segment.path, segment.records)
            with suppress(OSError):
                os.close(segment.descriptor)


def _is_deleted(segment: OpenSegment) -> bool:
    try:
        return os.fstat(segment.descriptor).st_nlink == 0
    except OSError:
        # What NFS says of a file that another host deleted.
        return True
