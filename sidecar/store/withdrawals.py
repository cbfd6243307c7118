"""Reading and storing withdrawals. What was once seen is never forgotten, so no outage brings a gate back."""

import threading
from collections.abc import Iterable
from datetime import datetime
from typing import Self

from sidecar.core import withdrawal
from sidecar.core.encodings import decode_versioned, pretty, version_of
from sidecar.core.errors import BadInput
from sidecar.core.withdrawal import Entry, Reinstatement, Withdrawal, Withdrawals
from sidecar.store.objects import ObjectStore, object_stores

FOLDER = "withdrawals"
#: A watcher leaves it on each shelf. That proves that it can write there, and tells sidecars that the shelf matters.
WATCHED = "watched"


class WithdrawalStore:
    """Each shelf may be read by a thread of its own."""

    def __init__(self, places: Iterable[str] = ()) -> None:
        self.shelves = object_stores(places, FOLDER)
        self.known = Withdrawals()
        #: Why a shelf, or a file on it, could not be read last time.
        self.faults: dict[ObjectStore, str] = {}
        #: The paths that were there and whole, for each shelf that has ever been read.
        self.present: dict[ObjectStore, set[str]] = {}
        #: What must not be written over: files of a later release, and whole shelves that could not be listed.
        self._later: set[tuple[ObjectStore, str]] = set()
        self._unlisted: set[ObjectStore] = set()
        self.is_watched = False
        self._contents: dict[str, bytes] = {}
        self._lock = threading.Lock()

    @classmethod
    def read_from(cls, places: Iterable[str]) -> Self:
        """Raises BadInput if a shelf cannot be read at all."""
        (store := cls(places)).read_all()
        for shelf in store.shelves:
            if shelf not in store.present:
                raise BadInput(f"cannot see whether a gate was withdrawn: {store.faults[shelf]}")
        return store

    def move_to(self, places: Iterable[str]) -> None:
        """What is known is kept, and so are the clients of shelves that stay."""
        kept = {shelf: shelf for shelf in self.shelves}
        self.shelves = [kept.get(shelf, shelf) for shelf in object_stores(places, FOLDER)]
        self.faults.clear()

    def read_all(self) -> None:
        for shelf in self.shelves:
            self.read(shelf)

    def read(self, shelf: ObjectStore) -> None:
        try:
            listed = shelf.listing()
        except BadInput as error:
            self.faults[shelf] = str(error)
            self._unlisted.add(shelf)
            return
        self._unlisted.discard(shelf)
        self.is_watched |= bool(listed)
        whole, fault = listed.keys() & (self.present.get(shelf, set()) | {WATCHED}), None
        for entry in filter(None, map(Entry.named, sorted(listed.keys() - whole))):
            try:
                if version_of((content := shelf.read(entry.path)).decode(errors="replace")) not in (
                    None,
                    withdrawal.VERSION,
                ):
                    self._later.add((shelf, entry.path))
                self._learn(entry, content)
                whole.add(entry.path)
            except BadInput as error:
                fault = str(error)
                self._learn_from_name(entry, listed[entry.path])
        self.present[shelf] = whole
        if fault:
            self.faults[shelf] = fault
        else:
            self.faults.pop(shelf, None)

    def add(self, entry: Entry, value: Withdrawal | Reinstatement) -> None:
        """It is stored by the next `spread`."""
        self._learn(entry, pretty(value))

    def mark_as_watched(self) -> None:
        self._contents[WATCHED] = b"`sidecar watch` stores withdrawals here.\n"

    def spread(self, onto: Iterable[ObjectStore]) -> list[str]:
        """Give each shelf what it lacks, and say what failed."""
        failures = []
        for shelf in (shelf for shelf in onto if shelf not in self._unlisted):
            try:
                for path in sorted(self._contents.keys() - self.present.get(shelf, set())):
                    if (shelf, path) not in self._later:
                        shelf.write(path, self._contents[path])
                        self.present.setdefault(shelf, set()).add(path)
            except BadInput as error:
                failures.append(str(error))
        return failures

    def is_stored(self, entry: Entry) -> bool:
        """On every shelf, so that every replica can see it."""
        held = (entry.path in self.present.get(s, ()) or (s, entry.path) in self._later for s in self.shelves)
        return entry.path not in self._contents or all(held)

    def _learn(self, entry: Entry, content: bytes) -> None:
        kind = Withdrawal if entry.kind == "withdrawn" else Reinstatement
        value = decode_versioned(content.decode(errors="replace"), kind, withdrawal.VERSION, f"{FOLDER}/{entry.path}")
        assert isinstance(value, Withdrawal | Reinstatement)
        with self._lock:
            if self._contents.setdefault(entry.path, content) is content:
                self.known = Withdrawals({**self.known.entries, entry: value})

    def _learn_from_name(self, entry: Entry, written: datetime) -> None:
        with self._lock:
            if entry.kind == "withdrawn" and entry not in self.known.entries:
                self.known = Withdrawals({**self.known.entries, entry: Withdrawal(ts=written, harm=None)})
