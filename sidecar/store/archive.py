"""Uploading sealed segments to `log.archive`. An empty receipt file beside a segment says that it is there."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sidecar.core.errors import BadInput
from sidecar.store import segments
from sidecar.store.object_store import open_store, require_s3

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 30


class Archive:
    """Uploads on a thread of its own, so that an outage holds up neither consults nor sealing."""

    def __init__(self, address: str, directory: Path, on_archived: Callable[[Path], object]) -> None:
        require_s3()
        self.failures = 0
        self._address = address
        self._directory = directory
        self._on_archived = on_archived
        self._store = open_store(address)
        self._waiting = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-archive", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self, patience_s: float) -> None:
        """One last round. What does not get through stays on disk for the next start."""
        self._stopping.set()
        self._thread.join(patience_s)
        if self._waiting:
            logger.error("%d segments in %s are not yet in %s", self._waiting, self._directory, self._address)

    def _run(self) -> None:
        pause = 1
        while not self._stopping.is_set():
            pause = 1 if self._upload_backlog(quietly=pause > 1) else min(pause * 2, _LONGEST_PAUSE_S)
            self._stopping.wait(pause)
        self._upload_backlog(quietly=False)

    def _upload_backlog(self, *, quietly: bool) -> bool:
        try:
            backlog = segments.unarchived(self._directory)
            self._waiting = len(backlog)
            for path in backlog:
                with suppress(FileNotFoundError):
                    with path.open("rb") as file:
                        self._store.write(segments.archived_path(path), file)
                    self._on_archived(path)
                    segments.receipt_path(path).touch(0o600)
                self._waiting -= 1
        except Exception as error:
            self.failures += 1
            # Start afresh, in case the credentials were missing.
            self._store = open_store(self._address)
            if not quietly:
                expected = isinstance(error, BadInput | OSError)
                logger.error("cannot archive the log, and will keep trying: %s", error, exc_info=not expected)
            return False
        return True
