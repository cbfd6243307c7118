"""What a log directory holds, kept up to date at a cost that follows its changes and not its size."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

from sidecar.store import disk, segments

# A sealed segment does not change, but a user may touch one, and some file systems keep no times for directories.
_REREAD_EVERY_S = 30.0


class SealedSegment(NamedTuple):
    size: int
    sealed_at: float


class Contents(NamedTuple):
    """By name. Only segments that a sidecar named count as segments."""

    sealed: Mapping[str, SealedSegment] = {}
    #: The sealed segments that have a receipt.
    archived: frozenset[str] = frozenset()
    #: The sealed segments that have none, oldest first.
    unarchived: tuple[str, ...] = ()
    #: All but sealed segments and receipts: open segments, folders and users' files.
    others: frozenset[str] = frozenset()


class Inventory:
    """Safe to call from several threads. It sees other processes' changes too."""

    def __init__(
        self, directory: Path, own_changes: Callable[[], int] = int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.directory = directory
        self._own_changes = own_changes
        self._clock = clock
        self._lock = threading.Lock()
        self._contents = Contents()
        self._names: set[str] = set()
        self._stamp: object = None
        self._changed_at = self._listed_at = self._reread_at = -inf

    def contents(self) -> Contents:
        with self._lock:
            now, stamp = self._clock(), (_stamp(self.directory), self._own_changes())
            if stamp != self._stamp:
                self._stamp, self._changed_at = stamp, now
            if now - self._reread_at >= _REREAD_EVERY_S:
                self._list(Contents(), set())
                self._listed_at = self._reread_at = now
            elif self._listed_at - self._changed_at < disk.TIME_GRAIN_S:
                self._list(self._contents, self._names)
                self._listed_at = now
            return self._contents

    def sizes(self) -> tuple[int, int]:
        """The bytes in open segments, and in all else but a segment that is half sealed and the watcher's index."""
        while True:
            contents = self.contents()
            try:
                unsealed, rest = 0, sum(each.size for each in contents.sealed.values())
                for path in (self.directory / name for name in contents.others):
                    if path.suffix == segments.OPEN and segments.is_own(path):
                        unsealed += path.lstat().st_size
                    elif path.name != segments.WATCH_FOLDER and not path.name.endswith(segments.SEALED + disk.PARTIAL):
                        rest += _size_below(path)
                return unsealed, rest
            except FileNotFoundError:
                # A file that went while it was being measured may be there under its next name.
                with self._lock:
                    self._stamp = None

    def _list(self, known: Contents, known_names: set[str]) -> None:
        names = set(segments.names(self.directory))
        if names == known_names:
            self._contents, self._names = known, names
            return
        sealed, archived, others = dict(known.sealed), set(known.archived), set(known.others & names)
        for name in known_names - names:
            sealed.pop(name, None)
            archived.discard(segments.receipted_name(name))
        for name in names - known_names:
            if segments.is_sealed_name(name):
                try:
                    status = os.lstat(os.path.join(self.directory, name))
                    sealed[name] = SealedSegment(status.st_size, status.st_mtime)
                except FileNotFoundError:
                    names.remove(name)
            elif receipted := segments.receipted_name(name):
                archived.add(receipted)
            else:
                others.add(name)
        unarchived = tuple(sorted(sealed.keys() - archived))
        self._contents, self._names = Contents(sealed, frozenset(archived), unarchived, frozenset(others)), names


def _stamp(directory: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = directory.stat()
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return None


def _size_below(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    return sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(path) for name in names)
