"""Uploading sealed segments to `log.archive`. An empty receipt file beside a segment says that it is there."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sidecar.core.errors import BadInput
from sidecar.store import rewriting, segments
from sidecar.store.inventory import Inventory
from sidecar.store.object_store import Unreachable, open_store, require_s3

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 30
#: For a segment that is refused although others go up.
_LONGEST_SEGMENT_PAUSE_S = 15 * 60


class _Refusal(NamedTuple):
    pause_s: float
    retry_at: float
    #: How many segments had gone up when this one was first refused.
    uploaded_before: int


class Archive:
    """Uploads on a thread of its own, so that an outage holds up neither consults nor sealing."""

    def __init__(
        self,
        address: str,
        inventory: Inventory,
        on_archived: Callable[[Path], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        require_s3()
        self.failures = 0
        self._address = address
        self._inventory = inventory
        self._on_archived = on_archived
        self._clock = clock
        self._store = open_store(address)
        self._waiting = self._uploaded = 0
        self._refused: dict[str, _Refusal] = {}
        self._pause_s = 1
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-archive", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self, patience_s: float) -> None:
        """One last round. What does not get through stays on disk for the next start."""
        self._stopping.set()
        self._thread.join(patience_s)
        if self._waiting:
            logger.error("%d segments in %s are not yet in %s", self._waiting, self._inventory.directory, self._address)

    def upload_backlog(self) -> float:
        """One round. Gives the seconds to wait before the next."""
        failures, uploaded, is_last = self.failures, self._uploaded, self._stopping.is_set()
        try:
            backlog = self._inventory.contents().unarchived
            self._waiting = len(backlog)
            refused = self._refused = {name: self._refused[name] for name in backlog if name in self._refused}
            due = [name for name, each in refused.items() if is_last or each.retry_at <= self._clock()]
            if self._upload_each(deque(name for name in backlog if name not in refused)):
                self._upload_each(deque(sorted(due, key=lambda name: refused[name].retry_at)))
        except Exception as error:
            self.failures += 1
            # Start afresh, in case the credentials were missing.
            self._store = open_store(self._address)
            if self._pause_s == 1 or is_last:
                expected = isinstance(error, BadInput | OSError)
                logger.error("cannot archive the log, and will keep trying: %s", error, exc_info=not expected)
        is_stuck = self.failures > failures and self._uploaded == uploaded
        self._pause_s = min(self._pause_s * 2, _LONGEST_PAUSE_S) if is_stuck else 1
        return self._pause_s

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._stopping.wait(self.upload_backlog())
        self.upload_backlog()

    def _upload_each(self, names: deque[str]) -> bool:
        """After a refusal, the other end of the queue shows whether the store takes any segment. False if not."""
        in_a_row = 0
        while names and in_a_row < 2:
            name = names.popleft()
            try:
                self._upload(self._inventory.directory / name)
                self._waiting -= 1
                in_a_row = 0
            except Unreachable:
                raise
            except (BadInput, OSError) as error:
                self._put_off(name, error)
                names.reverse()
                in_a_row += 1
        return in_a_row < 2

    def _upload(self, path: Path) -> None:
        # It may have been deleted or archived by another process since it was listed.
        # The lock keeps an erasure waiting, so that the old bytes cannot reach the archive after it has looked there.
        with suppress(FileNotFoundError, rewriting.InUse), rewriting.locked(path, shared=True) as file:
            if file is None or segments.receipt_path(path).exists():
                return
            try:
                self._store.write(segments.archived_path(path), file)
            except BadInput as error:
                if isinstance(error, Unreachable) or not self._is_stored(path):
                    raise
            self._on_archived(path)
            segments.receipt_path(path).touch(0o600)
            self._uploaded += 1

    def _is_stored(self, path: Path) -> bool:
        """A store that replaces nothing refuses a segment whose first upload got through but left no receipt."""
        try:
            return self._store.read(segments.archived_path(path)) == path.read_bytes()
        except BadInput:
            return False

    def _put_off(self, name: str, error: Exception) -> None:
        self.failures += 1
        if name not in self._refused and self._pause_s == 1:
            logger.error("cannot archive the log, and will keep trying: %s: %s", name, error)
        pause_s, _, uploaded_before = self._refused.get(name, _Refusal(1, 0, self._uploaded))
        pause_s = min(pause_s * 2, _LONGEST_SEGMENT_PAUSE_S if self._uploaded > uploaded_before else _LONGEST_PAUSE_S)
        self._refused[name] = _Refusal(pause_s, self._clock() + pause_s, uploaded_before)
