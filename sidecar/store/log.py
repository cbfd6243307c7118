"""A log directory in service: the threads that write, sync, seal, archive and expire, and what they report."""

import logging
import threading
import time
from typing import Self

from sidecar.config.settings import LogSettings
from sidecar.store.archive import Archive
from sidecar.store.upkeep import Upkeep
from sidecar.store.write_queue import WriteQueue
from sidecar.store.writer import LogWriter

logger = logging.getLogger(__name__)

SYNC_EVERY_S = 0.5
TIDY_EVERY_S = 1.0
LAST_WRITE_S = 5.0
LAST_UPLOAD_S = 15.0


class LiveLog:
    """Only entering, leaving and `writer` can block. The rest is safe on the event loop, whatever the disk does."""

    def __init__(self, settings: LogSettings) -> None:
        self.writer = LogWriter(settings.directory)
        self._queue = WriteQueue(self.writer)
        self._upkeep = Upkeep(self.writer, settings)
        self.settings = settings
        self.archive: Archive | None = None
        if settings.archive:
            self.archive = Archive(settings.archive, self._upkeep.inventory, self.writer.unarchived.forget)
        self._stopping = threading.Event()
        self._syncer = threading.Thread(target=self._keep_syncing, name="log-sync", daemon=True)
        self._tidier = threading.Thread(target=self._keep_tidying, name="log-tidy", daemon=True)

    @property
    def failing(self) -> bool:
        """From a failed write until one succeeds, and while a write or sync has hung for a second."""
        return self.writer.health.failing

    @property
    def failures(self) -> int:
        """Writes and syncs that failed."""
        return self.writer.health.failures

    @property
    def lost_records(self) -> int:
        """Records that were taken and are gone, other than by expiry."""
        return self.writer.health.lost_records

    @property
    def backlog(self) -> tuple[int, float | None]:
        """Sealed segments that are not archived yet: how many, and when the oldest was sealed."""
        return self._upkeep.backlog

    async def record(self, lines: bytes) -> None:
        """Wait until the record is written, or the disk has had 50 ms. It then stays queued, if there is room."""
        await self._queue.record(lines)

    def record_later(self, lines: bytes) -> None:
        self._queue.record_later(lines)

    async def store(self, lines: bytes | bytearray, patience_s: float) -> bool:
        """True once all of the lines are written. After False, only a write that had begun can still add them."""
        return await self._queue.store(lines, patience_s)

    def configure(self, settings: LogSettings) -> None:
        self.settings = settings
        self._upkeep.configure(settings)

    def __enter__(self) -> Self:
        self._queue.start()
        self._syncer.start()
        self._tidier.start()
        if self.archive:
            self.archive.start()
        return self

    def __exit__(self, *_: object) -> None:
        # The disk is only ever touched by daemon threads, which can be left behind if it hangs.
        deadline = time.monotonic() + LAST_WRITE_S
        lost = self._queue.close(LAST_WRITE_S)
        self._stopping.set()
        self._tidier.join(_left_until(deadline))
        if lost or self._syncer.is_alive():
            logger.error("gave up waiting for the disk of %s: %d queued records were lost", self.writer.directory, lost)
        if self.archive:
            deadline = time.monotonic() + LAST_UPLOAD_S
            # A large segment may still be being sealed, and cannot be uploaded until it is.
            if not self._syncer.is_alive():
                self._tidier.join(LAST_UPLOAD_S / 2)
            self.archive.finish(_left_until(deadline))

    def _keep_syncing(self) -> None:
        while not self._stopping.wait(SYNC_EVERY_S):
            self.writer.sync()
        self.writer.close()

    def _keep_tidying(self) -> None:
        while not self._stopping.wait(TIDY_EVERY_S):
            self._upkeep.tidy()
        self._syncer.join()
        self._upkeep.tidy()


def _left_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
