"""A log directory in service: its writer, and the threads that sync, seal, archive and expire behind it."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from sidecar.config.settings import LogSettings
from sidecar.log import sealing, segments
from sidecar.log.writer import LogWriter

if TYPE_CHECKING:
    from sidecar.log.archive import Archive

logger = logging.getLogger(__name__)

SYNC_EVERY_S = 0.5
TIDY_EVERY_S = 1.0
LAST_UPLOAD_S = 15.0


class LogStore:
    def __init__(self, settings: LogSettings) -> None:
        self.writer = LogWriter(settings.directory)
        self.configure(settings)
        self.archive: Archive | None = None
        if settings.archive:
            from sidecar.log import archive

            self.archive = archive.Archive(settings.archive, settings.directory)
        #: Sealed segments that are not archived yet: how many, and when the oldest was sealed.
        self.backlog: tuple[int, float | None] = (0, None)
        self._tidy_failing = False
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(work, every_s), name=f"log-{name}", daemon=True)
            for name, work, every_s in (("sync", self.writer.sync, SYNC_EVERY_S), ("tidy", self._tidy, TIDY_EVERY_S))
        ]

    def configure(self, settings: LogSettings) -> None:
        self.settings = settings
        self.writer.segment_bytes = settings.segment_bytes
        self.writer.segment_age_s = settings.segment_age_s

    def __enter__(self) -> Self:
        self.writer.check()
        for thread in self._threads:
            thread.start()
        if self.archive:
            self.archive.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self.writer.close()
        self._tidy()
        if self.archive:
            self.archive.finish(LAST_UPLOAD_S)

    def _repeat(self, work: Callable[[], None], every_s: float) -> None:
        while not self._stopping.wait(every_s):
            work()

    def _tidy(self) -> None:
        directory, keep_days, now = self.settings.directory, self.settings.keep_days, time.time()
        try:
            # First, because on a full disk this is what makes room.
            if keep_days:
                sealing.delete_old(directory, now - keep_days * 86400, must_be_archived=bool(self.archive))
            sealing.seal_finished(directory, now)
            self._tidy_failing = False
        except OSError as error:
            if not self._tidy_failing:
                logger.warning("cannot seal segments in %s, so they stay uncompressed: %s", directory, error)
            self._tidy_failing = True
        if self.archive:
            with suppress(OSError):
                waiting = segments.unarchived(directory)
                self.backlog = len(waiting), min((path.stat().st_mtime for path in waiting), default=None)
