"""Appending records. One `write` call a record, before the reply leaves; everything slow is left to `store`."""

import fcntl
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sidecar.config.settings import LogSettings
from sidecar.log import segments

logger = logging.getLogger(__name__)


@dataclass
class Segment:
    """A segment being written. Its descriptor holds a lock, which tells other processes that it has a writer."""

    path: Path
    descriptor: int
    opened_at: float
    size: int = 0
    synced: int = 0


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
        self.failures = 0
        #: True from a failed write until one succeeds.
        self.failing = False
        self._clock = clock
        self._lock = threading.Lock()
        self._current: Segment | None = None
        self._finished: list[Segment] = []

    def check(self) -> None:
        """Find out now, not at the first consult, that the directory cannot be written."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.directory).close()
        except OSError as error:
            self._failed(error)

    def append(self, lines: bytes) -> bool:
        """Store all of these whole lines or none of them, and say which. Never raises."""
        with self._lock:
            try:
                segment = self._current = self._current or self._open()
                self._write(segment, lines)
            except OSError as error:
                self._failed(error)
                return False
            self.failing = False
            if segment.size >= self.segment_bytes:
                self._finish()
            return True

    def sync(self) -> None:
        """Make what was written durable, and release finished segments for sealing. Blocks; one caller at a time."""
        with self._lock:
            if self._current and (self._clock() - self._current.opened_at >= self.segment_age_s):
                self._finish()
            current, finished, self._finished = self._current, self._finished, []
        for segment in filter(None, [*finished, current]):
            try:
                if (size := segment.size) > segment.synced:
                    os.fsync(segment.descriptor)
                    if not segment.synced:
                        segments.sync_directory(self.directory)
                    segment.synced = size
                if os.fstat(segment.descriptor).st_nlink == 0 and segment is current:
                    raise FileNotFoundError(f"{segment.path} was deleted while it was being written")
            except OSError as error:
                with self._lock:
                    self._failed(error)
                    self._finish()
        for segment in finished:
            with suppress(OSError):
                os.close(segment.descriptor)

    def close(self) -> None:
        with self._lock:
            self._finish()
        self.sync()

    def _open(self) -> Segment:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.directory / segments.new_name(time.time())
        descriptor = segments.private(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        # Where the file system has no locks, nobody can take one to seal this segment either.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return Segment(path, descriptor, self._clock())

    def _write(self, segment: Segment, lines: bytes) -> None:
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

    def _finish(self) -> None:
        if self._current:
            self._finished.append(self._current)
            self._current = None

    def _failed(self, error: OSError) -> None:
        if not self.failing:
            logger.error("cannot write the log in %s: %s", self.directory, error)
        self.failing = True
        self.failures += 1
