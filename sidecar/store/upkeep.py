"""Keeping a log directory in order: sealing, expiring, staying under `log.max_mb`, and noticing what vanished."""

import errno
import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sidecar.config.settings import LogSettings
from sidecar.core.encodings import zstd
from sidecar.store import disk, segments
from sidecar.store.inventory import Contents, Inventory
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


def seal_finished(directory: Path, now: float, among: Iterable[str] | None = None) -> None:
    """Seal every segment whose lock is free: this process's finished ones, and those of processes that died."""
    for path in segments.own(directory, segments.OPEN, among):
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


def delete_old(inventory: Inventory, before: float, *, must_be_archived: bool) -> list[Path]:
    contents, deleted = inventory.contents(), []
    old = {name for name, each in contents.sealed.items() if each.sealed_at < before}
    for name in sorted(old & contents.archived if must_be_archived else old):
        with suppress(FileNotFoundError):
            if (path := inventory.directory / name).stat().st_mtime < before:
                delete(path)
                deleted.append(path)
    return deleted


def delete(sealed: Path) -> None:
    sealed.unlink()
    segments.receipt_path(sealed).unlink(missing_ok=True)
    # Left by a rewrite that was killed.
    disk.partial_path(sealed).unlink(missing_ok=True)


def records_in(sealed: Path) -> int:
    records = 0
    with zstd.ZstdFile(sealed) as file, suppress(*segments.DAMAGE):
        while piece := file.read(_PIECE_BYTES):
            records += piece.count(b"\n")
    return records


def _compress(source: BinaryIO, target: Path) -> None:
    span = SpanFinder()
    with disk.atomic_write(target, is_locked=True) as file:
        with segments.compressing(file) as compressed:
            while lines := source.read(_PIECE_BYTES) + source.readline():
                span.add(lines)
                compressed.write(lines)
        file.write(span.frame(file.tell()))


class Upkeep:
    def __init__(self, writer: LogWriter, settings: LogSettings, clock: Callable[[], float] = time.monotonic) -> None:
        #: Sealed segments that are not archived yet: how many, and when the oldest was sealed.
        self.backlog: tuple[int, float | None] = (0, None)
        self.inventory = Inventory(settings.directory, lambda: writer.opened_segments, clock)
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
                    seal_finished(self._directory, time.time(), self.inventory.contents().others)
                finally:
                    self._trim(coming_bytes)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    logger.warning("cannot seal segments in %s, so they stay uncompressed: %s", self._directory, error)
                self._failing = True
            if self._archiving:
                with suppress(OSError):
                    self.backlog = _backlog(self.inventory.contents())

    def _count_vanished(self) -> None:
        if lost := self._writer.unarchived.newly_lost(self.inventory.contents(), archiving=self._archiving):
            logger.error("segments in %s were deleted, and %d records are lost", self._directory, lost)
            self._writer.health.lost(lost)

    def _expire(self) -> None:
        if keep_days := self._settings.keep_days:
            before = time.time() - keep_days * 86400
            for path in delete_old(self.inventory, before, must_be_archived=self._archiving):
                self._writer.unarchived.forget(path)

    def _trim(self, coming_bytes: int) -> None:
        """Delete sealed segments until there is room to spare, so that the writer seldom has to wait for this."""
        if not (limit := self._settings.max_bytes):
            self._measured = None
            return
        excess = self._measure() + _COPIES * coming_bytes + self._writer.segment_bytes - limit
        if excess <= 0:
            return
        contents = self.inventory.contents()
        archived = contents.archived if self._archiving else frozenset()
        for name in (*sorted(contents.sealed.keys() & archived), *sorted(contents.sealed.keys() - archived)):
            excess -= contents.sealed[name].size
            with suppress(FileNotFoundError):
                self._delete(self._directory / name)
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
        written = self._writer.written_bytes
        unsealed, rest = self.inventory.sizes()
        self._measured = (needed := _COPIES * unsealed + rest), written
        return needed


def _backlog(contents: Contents) -> tuple[int, float | None]:
    sealed_at = [contents.sealed[name].sealed_at for name in contents.unarchived]
    return len(sealed_at), min(sealed_at, default=None)
