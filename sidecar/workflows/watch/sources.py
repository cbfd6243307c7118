"""Giving the index what is new in a log directory or an archive."""

import re
from datetime import UTC, datetime

import msgspec

from sidecar.core.errors import BadInput
from sidecar.store import segments
from sidecar.store.following import START, Cursor, Follower
from sidecar.store.object_store import ObjectStore, Unreachable, open_store
from sidecar.store.reading import Skipped
from sidecar.workflows.watch.index import Index
from sidecar.workflows.watch.indexing import Indexer

#: Listing more segments than this takes several requests, so between whole listings only the last days are listed.
_LONG_LISTING = 5000
_WHOLE_LISTING_EVERY_S = 3600
_LAST_DAYS_S = 2 * 86400


class SourceReader:
    """It keeps each archive's client from one pass to the next."""

    def __init__(self) -> None:
        self._stores: dict[str, ObjectStore] = {}

    def read(self, source: str, index: Index, indexer: Indexer, now: float) -> None:
        """Raises BadInput if not all could be read. What could is in the index, and the rest is tried again."""
        store = self._stores.setdefault(source, open_store(source))
        if store.is_local:
            # Its segments still grow, so they are followed by a cursor. An archive's never change.
            _read_directory(store.address, index, indexer)
        else:
            _read_archive(store, index, indexer, now)


def _read_directory(source: str, index: Index, indexer: Indexer) -> None:
    stored = index.note(name := f"cursor of {source}")
    follower = Follower([source], Skipped(), msgspec.json.decode(stored, type=Cursor) if stored else START)
    faults: list[BadInput] = []
    for path, block in follower.new_blocks(faults):
        indexer.add(block, path)
    index.set_note(name, msgspec.json.encode(follower.cursor))
    if faults:
        raise faults[0]


def _read_archive(archive: ObjectStore, index: Index, indexer: Indexer, now: float) -> None:
    listed_at, after = index.note(name := f"whole listing of {archive.address}"), ""
    if listed_at and now - listed_at < _WHOLE_LISTING_EVERY_S:
        after = f"date={datetime.fromtimestamp(now - _LAST_DAYS_S, UTC).date()}"
    listed = segments.listed_in(archive, after)
    faults = []
    for stored in listed:
        row = archive.address, stored.path, stored.size
        if index.execute("SELECT 1 FROM downloaded WHERE (address, path, size) = (?, ?, ?)", row).fetchone():
            continue
        try:
            for block in segments.fetched_blocks(archive, stored.path):
                indexer.add(block, f"{archive.address}/{stored.path}")
            index.execute("INSERT INTO downloaded VALUES (?, ?, ?)", row)
        except Unreachable:
            raise
        except BadInput as error:
            # Old segments that are refused, as in cold storage, must not hide the later ones.
            faults.append(error)
    if faults:
        raise faults[0]
    if not after and len(listed) > _LONG_LISTING and all(re.match(r"date=\d", stored.path) for stored in listed):
        index.set_note(name, now)
