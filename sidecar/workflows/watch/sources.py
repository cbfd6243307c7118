"""Giving the index what is new in a log directory or an archive."""

import re
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import msgspec

from sidecar.core.errors import BadInput
from sidecar.store import segments
from sidecar.store.following import START, Cursor, Follower
from sidecar.store.reading import Skipped
from sidecar.workflows.watch.index import Index
from sidecar.workflows.watch.indexing import Indexer

if TYPE_CHECKING:
    from sidecar.store.bucket import Bucket

#: Listing more segments than this takes several requests, so between whole listings only the last days are listed.
_LONG_LISTING = 5000
_WHOLE_LISTING_EVERY_S = 3600
_LAST_DAYS_S = 2 * 86400


class SourceReader:
    """It keeps each archive's client from one pass to the next."""

    def __init__(self) -> None:
        self._buckets: dict[str, Bucket] = {}

    def read(self, source: str, index: Index, indexer: Indexer, now: float) -> None:
        """Raises BadInput if not all could be read. What could is in the index, and the rest is tried again."""
        if source.startswith("s3://"):
            from sidecar.store.bucket import Bucket

            _read_archive(self._buckets.setdefault(source, Bucket(source)), index, indexer, now)
        else:
            _read_directory(str(Path(source).absolute()), index, indexer)


def _read_directory(source: str, index: Index, indexer: Indexer) -> None:
    stored = index.note(name := f"cursor of {source}")
    follower = Follower([source], Skipped(), msgspec.json.decode(stored, type=Cursor) if stored else START)
    faults: list[BadInput] = []
    for path, block in follower.new_blocks(faults):
        indexer.add(block, path)
    index.set_note(name, msgspec.json.encode(follower.cursor))
    if faults:
        raise faults[0]


def _read_archive(bucket: "Bucket", index: Index, indexer: Indexer, now: float) -> None:
    from sidecar.store.bucket import Unreachable

    listed_at, after = index.note(name := f"whole listing of {bucket.address}"), ""
    if listed_at and now - listed_at < _WHOLE_LISTING_EVERY_S:
        after = f"date={datetime.fromtimestamp(now - _LAST_DAYS_S, UTC).date()}"
    listed = [stored for stored in bucket.listing(after) if stored.path.endswith(segments.SUFFIXES)]
    faults = []
    for stored in listed:
        row = bucket.address, stored.path, stored.size
        if index.execute("SELECT 1 FROM downloaded WHERE (address, path, size) = (?, ?, ?)", row).fetchone():
            continue
        try:
            _download(bucket, stored.path, indexer)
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


def _download(bucket: "Bucket", path: str, indexer: Indexer) -> None:
    try:
        with TemporaryDirectory(prefix="sidecar-watch-") as scratch:
            copy = bucket.fetch(path, Path(scratch, f"segment{Path(path).suffix}"))
            with segments.open_segment(copy) as file:
                for block in segments.blocks(file):
                    indexer.add(block, f"{bucket.address}/{path}")
    except segments.DAMAGE:
        indexer.add(segments.torn_line(Path(path).name), path)
    except OSError as error:
        raise BadInput(f"cannot download {bucket.address}/{path} to a temporary directory: {error}") from None
