"""Reading and storing withdrawals. What was once seen is never forgotten, so no outage brings a gate back."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Self

from sidecar.core import withdrawal
from sidecar.core.encodings import decode_versioned, pretty, version_of
from sidecar.core.errors import BadInput
from sidecar.core.withdrawal import Entry, Reinstatement, Withdrawal, Withdrawals
from sidecar.store.object_store import AccessDenied, ObjectStore, Unreachable, is_local, open_stores

logger = logging.getLogger(__name__)

FOLDER = "withdrawals"
#: A watcher leaves it in each store. That proves that it can write there, and tells sidecars that the store matters.
WATCHED = "watched"
#: It writes it again this often, so that anyone who can read the log can tell that a watcher still runs.
MARK_EVERY_S = 300
#: What a watcher or a review leaves in a log's directory. A sidecar that has never met either writes none of them.
_LATER_FOLDERS = (FOLDER, "watch", "plans")


def _later_folder_in(logs: Iterable[str]) -> str | None:
    """What in these logs' directories rules out a set-up of the first release, which stored only segments."""
    paths = (os.path.join(log, name) for log in logs if is_local(log) for name in _LATER_FOLDERS)
    return next((f"{path} is of a release that has withdrawals" for path in paths if os.path.exists(path)), None)


class WithdrawalStore:
    """The withdrawals of several logs, each in an object store that may be read by a thread of its own."""

    def __init__(self, logs: Iterable[str] = ()) -> None:
        self._logs = list(logs)
        self.stores = open_stores(self._logs, FOLDER)
        self.known = Withdrawals()
        #: Why a store, or a file in it, could not be read last time.
        self.faults: dict[ObjectStore, str] = {}
        #: The paths that were there and whole, for each store that has ever been read.
        self.present: dict[ObjectStore, set[str]] = {}
        #: What must not be written over: files of a later release, and whole stores that could not be listed.
        self._later: set[tuple[ObjectStore, str]] = set()
        self._unlisted: set[ObjectStore] = set()
        #: Those that refused to be listed, and have not been listed since. An outage changes nothing here.
        self.denied: frozenset[ObjectStore] = frozenset()
        self._later_folder: str | None = None
        self.is_watched = False
        #: When a watcher last marked each store, in Unix seconds.
        self.watched_at: dict[ObjectStore, float] = {}
        self._marked_at = -math.inf
        self._contents: dict[str, bytes] = {}
        self._lock = threading.Lock()

    @classmethod
    def read_from(cls, logs: Iterable[str], why_required: str | None = None) -> Self:
        """Raises BadInput if a store cannot be read at all, unless it refuses what may be a first release's set-up."""
        withdrawals = cls(logs)
        withdrawals.read_all()
        for store in (each for each in withdrawals.stores if each not in withdrawals.present):
            if store not in withdrawals.denied or why_required or withdrawals.why_required:
                raise BadInput(f"cannot see whether a gate was withdrawn: {withdrawals.faults[store]}")
            logger.warning("assuming that no gate was withdrawn: %s", withdrawals.faults[store])
        return withdrawals

    @property
    def why_required(self) -> str | None:
        """What the logs themselves show against doing without a store that is denied."""
        return "a watcher has written to this log" if self.is_watched else self._later_folder

    @property
    def why_unread(self) -> str | None:
        """After `read_all`, the fault of a store that has never been read."""
        return next((self.faults[store] for store in self.stores if store not in self.present), None)

    def move_to(self, logs: Iterable[str]) -> None:
        """What is known is kept, and so are the clients of stores that stay."""
        kept = {store: store for store in self.stores}
        self._logs = list(logs)
        self.stores = [kept.get(store, store) for store in open_stores(self._logs, FOLDER)]
        self.faults.clear()

    def read_all(self) -> None:
        for store in self.stores:
            self.read(store)

    def read(self, store: ObjectStore) -> None:
        try:
            listed = {stored.path: stored.written for stored in store.listing()}
        except BadInput as error:
            self.faults[store] = str(error)
            self._unlisted.add(store)
            if isinstance(error, AccessDenied):
                self._note_denial(store)
            return
        self._unlisted.discard(store)
        self.is_watched |= bool(listed)
        if WATCHED in listed:
            self.watched_at[store] = listed[WATCHED].timestamp()
        whole, fault = listed.keys() & (self.present.get(store, set()) | {WATCHED}), None
        for entry in filter(None, map(Entry.named, sorted(listed.keys() - whole))):
            try:
                content = store.read(entry.path)
                if version_of(content.decode(errors="replace")) not in (None, withdrawal.VERSION):
                    self._later.add((store, entry.path))
                self._learn(entry, content)
                whole.add(entry.path)
            except BadInput as error:
                fault = str(error)
                self._learn_from_name(entry, listed[entry.path])
        self.present[store] = whole
        if store in self.denied:
            self.denied -= {store}
        if fault:
            self.faults[store] = fault
        else:
            self.faults.pop(store, None)

    def add(self, entry: Entry, value: Withdrawal | Reinstatement) -> None:
        """It is stored by the next `replicate`."""
        self._learn(entry, pretty(value))

    def mark_as_watched(self) -> None:
        self._contents[WATCHED] = b"`sidecar watch` stores withdrawals here.\n"
        # The store's clock may be behind, so its time alone would have the mark written in every pass.
        if (now := time.time()) - self._marked_at > MARK_EVERY_S:
            for store in (each for each in self.stores if now - self.watched_at.get(each, now) > MARK_EVERY_S):
                self.present[store] = self.present[store] - {WATCHED}
                self._marked_at = now

    def replicate(self, onto: Iterable[ObjectStore] | None = None) -> list[str]:
        """Give each store, or only these, what it lacks, and say what failed."""
        failures = []
        for store in (each for each in (self.stores if onto is None else onto) if each not in self._unlisted):
            try:
                for path in sorted(self._contents.keys() - self.present.get(store, set())):
                    if (store, path) not in self._later:
                        store.write(path, self._contents[path])
                        self.present.setdefault(store, set()).add(path)
            except BadInput as error:
                failures.append(str(error))
        return failures

    def is_stored(self, entry: Entry) -> bool:
        """In every store, so that every replica can see it."""
        held = (entry.path in self.present.get(s, ()) or (s, entry.path) in self._later for s in self.stores)
        return entry.path not in self._contents or all(held)

    def _note_denial(self, store: ObjectStore) -> None:
        """The denial is published last, so that no other thread acts on it before it knows what speaks against that."""
        try:
            # Listing and reading are separate rights, and only one may have been lost.
            store.read(WATCHED)
            self.is_watched = True
        except Unreachable:
            return
        except BadInput:
            pass
        self._later_folder = _later_folder_in(self._logs)
        self.denied |= {store}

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
