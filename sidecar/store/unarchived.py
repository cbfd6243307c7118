"""The finished segments of this process that exist only on its disk, so that their loss can be counted."""

import os
import threading
import time
from math import inf
from pathlib import Path

from sidecar.store import segments

# Deleting a directory, and noticing that, are not instant.
_SAME_EVENT_S = 3.0


class UnarchivedSegments:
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

    def newly_lost(self, *, archiving: bool) -> int:
        """Without an archive, users may move or expire sealed segments themselves, so only a wipe is a loss."""
        with self._lock:
            known = list(self._records)
        if known and not self._directory.is_dir():
            self.note_wipe()
        now, names = time.monotonic(), set(segments.names(self._directory))
        for sealed in (self._directory / name for name in known):
            if segments.receipt_path(sealed).name in names:
                self.forget(sealed)
            # A listing can miss both names of a segment that is being sealed.
            elif sealed.name not in names and not any(map(os.path.exists, (sealed.with_suffix(""), sealed))):
                self._missing.append((now, self.forget(sealed)))
        if archiving or now - self._wiped_at < _SAME_EVENT_S:
            missing, self._missing = self._missing, []
            return sum(records for _, records in missing)
        self._missing = [(since, records) for since, records in self._missing if now - since < _SAME_EVENT_S]
        return 0
