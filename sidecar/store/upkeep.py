"""Keeping a log directory in order: sealing, expiring, staying under `log.max_mb`, and noticing what vanished."""

import errno
import fcntl
import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sidecar.config.settings import LogSettings
from sidecar.core.encodings import zstd
from sidecar.store import disk, segments
from sidecar.store.segments import SpanFinder
from sidecar.store.writer import LogWriter

logger = logging.getLogger(__name__)

_ABANDONED_EMPTY_S = 60
# Small, since the event loop cannot run while the times in one are being read.
_PIECE_BYTES = 2**17
# While a segment is being sealed it is on the disk twice, so each byte that is written needs room for two.
_COPIES = 2
# Segments are kept this small a part of the limit, so that most of it is left for the sealed ones.
_FEWEST_SEGMENTS = 8


def seal_finished(directory: Path, now: float) -> None:
    """Seal every segment whose lock is free: this process's finished ones, and those of processes that died."""
    for path in segments.own(directory, segments.OPEN):
        with suppress(FileNotFoundError), path.open("rb") as source:
            try:
                fcntl.flock(source, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            status = os.fstat(source.fileno())
            # A writer creates its file an instant before it locks it.
            if not status.st_nlink or (not status.st_size and now - status.st_mtime < _ABANDONED_EMPTY_S):
                continue
            if status.st_size:
                _compress(source, segments.sealed_path(path))
            path.unlink()


def delete_old(directory: Path, before: float, *, must_be_archived: bool) -> list[Path]:
    deleted = []
    for path in segments.own(directory, segments.SEALED):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < before and (not must_be_archived or segments.receipt_path(path).exists()):
                delete(path)
                deleted.append(path)
    return deleted


def delete(sealed: Path) -> None:
    sealed.unlink()
    segments.receipt_path(sealed).unlink(missing_ok=True)


def records_in(sealed: Path) -> int:
    records = 0
    with zstd.ZstdFile(sealed) as file, suppress(*segments.DAMAGE):
        while piece := file.read(_PIECE_BYTES):
            records += piece.count(b"\n")
    return records


def is_partial(path: Path) -> bool:
    return path.name.endswith(segments.SEALED + disk.PARTIAL)


def _compress(source: BinaryIO, target: Path) -> None:
    span = SpanFinder()
    with disk.atomic_write(target, is_locked=True) as file:
        with zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1}) as compressed:
            while lines := source.read(_PIECE_BYTES) + source.readline():
                span.add(lines)
                compressed.write(lines)
        file.write(span.frame(file.tell()))


class Upkeep:
    def __init__(self, writer: LogWriter, settings: LogSettings) -> None:
        #: Sealed segments that are not archived yet: how many, and when the oldest was sealed.
        self.backlog: tuple[int, float | None] = (0, None)
        self._writer = writer
        self._directory = settings.directory
        self._archiving = bool(settings.archive)
        self._tidying = threading.Lock()
        self._failing = False
        #: The room that the directory needed when it was last measured, and what the writer had written by then.
        self._measured: tuple[int, int] | None = None
        self.configure(settings)
        writer.make_room = self._make_room

    def configure(self, settings: LogSettings) -> None:
        self._settings = settings
        self._writer.segment_age_s = settings.segment_age_s
        largest = settings.max_bytes / _FEWEST_SEGMENTS if settings.max_bytes else settings.segment_bytes
        self._writer.segment_bytes = min(settings.segment_bytes, largest)

    def tidy(self, coming_bytes: int = 0) -> None:
        with self._tidying:
            try:
                self._count_vanished()
                try:
                    # First, because on a full disk this is what makes room.
                    self._expire()
                    seal_finished(self._directory, time.time())
                finally:
                    self._trim(coming_bytes)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    logger.warning("cannot seal segments in %s, so they stay uncompressed: %s", self._directory, error)
                self._failing = True
            if self._archiving:
                with suppress(OSError):
                    waiting = segments.unarchived(self._directory)
                    self.backlog = len(waiting), min((path.stat().st_mtime for path in waiting), default=None)

    def _count_vanished(self) -> None:
        if lost := self._writer.unarchived.newly_lost(archiving=self._archiving):
            logger.error("segments in %s were deleted, and %d records are lost", self._directory, lost)
            self._writer.health.lost(lost)

    def _expire(self) -> None:
        if keep_days := self._settings.keep_days:
            before = time.time() - keep_days * 86400
            for path in delete_old(self._directory, before, must_be_archived=self._archiving):
                self._writer.unarchived.forget(path)

    def _trim(self, coming_bytes: int) -> None:
        """Delete sealed segments until there is room to spare, so that the writer seldom has to wait for this."""
        if not (limit := self._settings.max_bytes):
            self._measured = None
            return
        excess = self._measure() + _COPIES * coming_bytes + self._writer.segment_bytes - limit
        if excess <= 0:
            return
        unarchived = set(segments.unarchived(self._directory)) if self._archiving else set()
        for path in sorted(segments.own(self._directory, segments.SEALED), key=unarchived.__contains__):
            with suppress(FileNotFoundError):
                excess -= path.stat().st_size
                self._delete(path)
            if excess <= 0:
                break
        self._measure()

    def _delete(self, sealed: Path) -> None:
        is_loss = self._archiving and not segments.receipt_path(sealed).exists()
        records = self._writer.unarchived.forget(sealed)
        lost = (records or records_in(sealed)) if is_loss else 0
        delete(sealed)
        if lost:
            message = "%s is at log.max_mb, so %s was deleted before it was archived, and %d records are lost"
            logger.error(message, self._directory, sealed.name, lost)
            self._writer.health.lost(lost)

    def _make_room(self, coming_bytes: int) -> None:
        """Called before each write. It touches the disk only when writes have outrun `tidy`."""
        limit = self._settings.max_bytes
        if not limit or self._fits(coming_bytes, limit):
            return
        self._measure()
        if self._fits(coming_bytes, limit):
            return
        if _COPIES * (coming_bytes + self._writer.segment_bytes) > limit:
            raise OSError(errno.EDQUOT, f"a write of {coming_bytes} bytes is too large for log.max_mb")
        self._writer.release_finished()
        self.tidy(coming_bytes)
        if not self._fits(coming_bytes, limit):
            raise OSError(errno.EDQUOT, "it is at log.max_mb, and holds no sealed segment to delete")

    def _fits(self, coming_bytes: int, limit: float) -> bool:
        needed, written = self._measured or (limit, 0)
        return needed + _COPIES * (self._writer.written_bytes - written + coming_bytes) <= limit

    def _measure(self) -> int:
        while True:
            written = self._writer.written_bytes
            # A file that went while it was being measured may be there under its next name.
            with suppress(FileNotFoundError):
                needed = _room_needed(self._directory)
                self._measured = needed, written
                return needed


def _room_needed(directory: Path) -> int:
    folders = (each for each in os.walk(directory) if Path(each[0]) != directory / segments.WATCH_FOLDER)
    files = (Path(parent, name) for parent, _, names in folders for name in names)
    return sum(
        path.lstat().st_size * (_COPIES if path.suffix == segments.OPEN and segments.is_own(path) else 1)
        for path in files
        if not is_partial(path)
    )
