"""Giving the index what is new in a log directory or an archive."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from sidecar.core.erasure import ERASED_MARK
from sidecar.core.errors import BadInput
from sidecar.store import disk, segments
from sidecar.store.following import START, Cursor, Follower
from sidecar.store.object_store import (
    REQUESTS_AT_ONCE,
    AccessDenied,
    InColdStorage,
    ObjectStore,
    StoredObject,
    Unreachable,
)
from sidecar.store.reading import Skipped
from sidecar.workflows.watch.index import Index, hashed
from sidecar.workflows.watch.indexing import Indexer

#: A directory is walked this often even if no folder's time has moved, as after a file was rewritten in place.
_WALK_EVERY_S = 60

#: An archive is read for this long before the index is saved, which is all that a kill loses.
BATCH_S = 2.0
#: Downloads wait on disk for their turn.
_BYTES_AHEAD = 32 * 2**20
#: Listing more segments than this takes several requests, so between whole listings only the last days are listed.
_LONG_LISTING = 5000
_WHOLE_LISTING_EVERY_S = 3600
_LAST_DAYS_S = 2 * 86400
#: So that a long backlog does not hide what is archived meanwhile.
_LISTING_LASTS_S = 60
#: A segment that has failed for this long is treated as one that is refused.
_PASSING_FAULT_S = 600
#: A denial counts as such a fault if the segment is newer than this, since it may correct the outcomes before it.
_RECENT_S = 3600
#: A segment is taken to span this much at the least, in case some replica has another `segment_age_s`, or a slow clock.
_LEAST_SPAN_S = 86400
_DOWNLOADED = "SELECT path, size, written FROM downloaded LEFT JOIN uploads USING (address, path) WHERE address = ?"


class Progress(NamedTuple):
    """Where the reading of one source stands."""

    #: Segments that this pass has still to try.
    left: int = 0
    #: What is unread, and not refused, was written by this time.
    unread_until: float | None = None
    errors: tuple[str, ...] = ()
    #: The segments that are left out of the figures, in number and in words.
    refused: int = 0
    refusal: str | None = None


class DirectoryReader:
    """Its segments still grow, so they are followed by a cursor. While nothing changes, it is not walked."""

    def __init__(self, source: str) -> None:
        self._source = source
        #: The logs at or below it, and why some may be out of reach.
        self.logs: list[str] = []
        self.unreached: list[str] = []
        self._folders: list[tuple[str, tuple[int, int] | None]] = []
        self._growing: list[str] = []
        self._walked_at, self._trusted_until = 0.0, -math.inf

    def begin_pass(self) -> None:
        if time.monotonic() < self._trusted_until and all(_stamp(path) == stamp for path, stamp in self._folders):
            return
        self._walked_at, self._folders, self._growing = time.time(), [], []
        for parent, _, names in os.walk(self._source):
            # The index's own folder changes whenever it is saved.
            if os.path.basename(parent) != segments.WATCH_FOLDER or not any(".sqlite" in name for name in names):
                self._folders.append((parent, _stamp(parent)))
            self._growing += (os.path.join(parent, name) for name in names if name.endswith(segments.OPEN))
        try:
            self.logs = segments.logs_below([self._source])
            self.unreached = list(segments.unseen_below(Path(self._source))) if self._folders else []
        except BadInput as error:
            self.logs, self.unreached = [], [str(error)]
        changed_at = max((stamp[1] / 1e9 if stamp else math.inf for _, stamp in self._folders), default=math.inf)
        is_settled = changed_at < self._walked_at - disk.TIME_GRAIN_S and not self.unreached
        self._trusted_until = time.monotonic() + _WALK_EVERY_S if is_settled else -math.inf

    def read(self, index: Index, indexer: Indexer, clock: Callable[[], float]) -> Progress:
        source = str(Path(self._source).absolute())
        stamp = hashed(repr((self._walked_at, list(map(_stamp, self._growing)))))
        if index.note(read_at := f"stamp of {source}") == stamp:
            return Progress()
        stored = index.note(name := f"cursor of {source}")
        before = msgspec.json.decode(stored, type=Cursor) if stored else START

        def forget(path: Path, block: bytes) -> None:
            indexer.forget(block, (_stamp(str(path)) or (0, math.inf))[1] / 1e9)
            if ERASED_MARK in block:
                # The cursor may have held the hash of such a line.
                index.scrub_later()

        follower = Follower([source], Skipped(), before, on_rewritten=forget)
        faults: list[BadInput] = []
        try:
            for path, block in follower.new_blocks(faults):
                indexer.add(block, path, clock())
        except BadInput as error:
            faults.append(error)
        if follower.cursor != before:
            index.set_note(name, msgspec.json.encode(follower.cursor))
        if not faults and self._trusted_until > -math.inf:
            index.set_note(read_at, stamp)
        return Progress(errors=tuple(map(str, faults[:1])))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns


class ArchiveReader:
    """Each segment is downloaded once, and again if it is replaced: several at a time, and the newest first."""

    def __init__(self, archive: ObjectStore, segment_age_s: float, will_retry: Callable[[Index], bool]) -> None:
        self._will_retry = will_retry
        self._archive, self._address = archive, archive.address
        self._longest_span = max(segment_age_s, _LEAST_SPAN_S)
        self.logs, self.unreached = segments.logs_below([archive.address]), list[str]()
        self._whole_listing, self._unread_until = f"whole listing of {self._address}", f"unread in {self._address}"
        self._is_long = False
        self.begin_pass()

    def begin_pass(self) -> None:
        self._listed_at = -math.inf
        #: Newest first.
        self._backlog: list[StoredObject] = []
        self._refused_to_retry: set[str] | None = None
        self._failed: set[str] = set()
        self._errors: list[str] = []
        self._is_down = False

    def read(self, index: Index, indexer: Indexer, clock: Callable[[], float]) -> Progress:
        """One batch. What fails is tried again in the next pass."""
        now, left = clock(), 0
        try:
            if not self._is_down:
                if time.monotonic() - self._listed_at > _LISTING_LASTS_S:
                    self._list(index, now)
                try:
                    self._download(index, indexer, now)
                finally:
                    left = self._take_stock(index, now)
        except BadInput as error:
            self._errors, self._is_down, left = [str(error)], True, 0
        refused, refusal = self._refused(index, now), None
        if refused:
            which = f"{len(refused):,} segments, from {refused[0].path} to " if refused[1:] else ""
            refusal = f"the figures leave out {which}{refused[-1].path}, which cannot be read: {refused[-1].error}"
        return Progress(left, index.note(self._unread_until) or None, tuple(self._errors[:1]), len(refused), refusal)

    def _list(self, index: Index, now: float) -> None:
        listed_at, after = index.note(self._whole_listing), ""
        if listed_at and now - listed_at < _WHOLE_LISTING_EVERY_S:
            after = f"date={datetime.fromtimestamp(now - _LAST_DAYS_S, UTC).date()}"
        listed, self._listed_at = segments.listed_in(self._archive, after), time.monotonic()
        dated = all(re.match(r"date=\d", stored.path) for stored in listed)
        self._is_long = not after and dated and len(listed) > _LONG_LISTING
        downloaded = {row[:2]: row[2] for row in index.execute(f"{_DOWNLOADED} AND path > ?", [self._address, after])}
        # An earlier release did not note the time.
        undated = [each for each in listed if downloaded.get((each.path, each.size), 0) is None]
        index.insert("REPLACE INTO uploads", [(self._address, e.path, e.written.timestamp()) for e in undated])
        wanted = {e.path: e for e in listed if not _is_same(e, downloaded.get((e.path, e.size), math.inf))}
        for failure in self._failures(index):
            if failure.path <= after:
                wanted[failure.path] = failure.stored
            elif failure.path not in wanted:
                self._forget_failure(index, failure.path)
        self._backlog = sorted(wanted.values(), key=lambda stored: (self._end_of(stored), stored.path), reverse=True)

    def _end_of(self, stored: StoredObject) -> float:
        """A time by which it was sealed. Its name tells more than the store if it was uploaded late, or copied."""
        began = segments.named_at(Path(stored.path))
        return min(stored.written.timestamp(), began.timestamp() + self._longest_span if began else math.inf)

    def _download(self, index: Index, indexer: Indexer, now: float) -> None:
        refused = self._refused(index, now)
        if self._refused_to_retry is None:
            # Of those that are refused, a pass tries the newest, and one other in turn.
            others = sorted(refused[:-1], key=lambda each: each.turn)
            self._refused_to_retry = {each.path for each in (*refused[-1:], *others[:1])}
        skipped = self._failed | ({each.path for each in refused} - self._refused_to_retry)
        wanted = (each for each in self._backlog if each.path not in skipped and not self._has(index, each))
        store_answers = False
        with closing(_fetched(self._archive, wanted, time.monotonic() + BATCH_S)) as downloads:
            for stored, blocks in downloads:
                try:
                    for block in blocks.result():
                        indexer.forget(block, stored.written.timestamp() + 1)
                        indexer.add(block, f"{self._address}/{stored.path}", min(stored.written.timestamp(), now))
                except BadInput as error:
                    if isinstance(error, Unreachable) and not store_answers:
                        # This raises in an outage. Otherwise the fault is the segment's own.
                        next(self._archive.listing(after=stored.path), None)
                        store_answers = True
                    self._add_failure(index, stored, error, now)
                    continue
                index.execute("REPLACE INTO downloaded VALUES (?, ?, ?)", [self._address, stored.path, stored.size])
                index.insert("REPLACE INTO uploads", [(self._address, stored.path, stored.written.timestamp())])
                self._forget_failure(index, stored.path)
                if stored.path in self._refused_to_retry:
                    # What kept it out may have kept out the others too, so all of them are unread again.
                    self._refused_to_retry = set()
                    for each in refused:
                        if each.path not in self._failed:
                            self._forget_failure(index, each.path)
                    index.set_note(self._whole_listing, 0)

    def _take_stock(self, index: Index, now: float) -> int:
        """Notes what is unread, for a watcher that restarts in an outage, and says how much is left to try."""
        self._backlog = [stored for stored in self._backlog if not self._has(index, stored)]
        refused = {each.path for each in self._refused(index, now)}
        unread = [stored for stored in self._backlog if stored.path not in refused]
        index.set_note(self._unread_until, self._end_of(unread[0]) if unread else 0)
        if self._is_long and not unread:
            index.set_note(self._whole_listing, now)
        to_retry = {stored.path for stored in self._backlog} & (self._refused_to_retry or set())
        waiting = {stored.path for stored in unread} | to_retry
        return len(waiting - self._failed)

    def _has(self, index: Index, stored: StoredObject) -> bool:
        """Another watcher may have read it since the listing."""
        found = index.execute(f"{_DOWNLOADED} AND (path, size) = (?, ?)", [self._address, stored.path, stored.size])
        return any(_is_same(stored, written) for _, _, written in found.fetchall())

    def _add_failure(self, index: Index, stored: StoredObject, error: BadInput, now: float) -> None:
        self._failed.add(stored.path)
        query = "SELECT refused_from FROM failed WHERE (address, path) = (?, ?)"
        known = index.execute(query, [self._address, stored.path]).fetchone()
        since = known[0] if known else self._end_of_grace(index, stored, error, now)
        if since > now:
            self._errors.append(str(error))
        row = self._address, stored.path, stored.written.timestamp(), stored.size, str(error), since
        index.execute("REPLACE INTO failed VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)

    def _end_of_grace(self, index: Index, stored: StoredObject, error: BadInput, now: float) -> float:
        """When the rest may be judged without a segment that has just failed for the first time."""
        if isinstance(error, InColdStorage):
            return 0
        if isinstance(error, AccessDenied) and not (now - self._end_of(stored) < _RECENT_S and self._will_retry(index)):
            return 0
        # Segments that fail one after another share one grace, or one replica could put off a withdrawal for ever.
        query = "SELECT min(refused_from) FROM failed WHERE address = ? AND refused_from > 0 AND abs(written - ?) < ?"
        (shared,) = index.execute(query, [self._address, stored.written.timestamp(), 2 * _PASSING_FAULT_S]).fetchone()
        return float(shared or now + _PASSING_FAULT_S)

    def _forget_failure(self, index: Index, path: str) -> None:
        index.execute("DELETE FROM failed WHERE (address, path) = (?, ?)", [self._address, path])

    def _failures(self, index: Index) -> list["_Failure"]:
        query = "SELECT turn, path, written, size, error, refused_from FROM failed WHERE address = ? ORDER BY path"
        return list(map(_Failure._make, index.execute(query, [self._address])))

    def _refused(self, index: Index, now: float) -> list["_Failure"]:
        return [failure for failure in self._failures(index) if failure.refused_from <= now]


def _is_same(stored: StoredObject, written: float | None) -> bool:
    """Takes the upload time of a download that had its path and size, or infinity if none had."""
    return written is None or stored.written.timestamp() <= written < math.inf


class _Failure(NamedTuple):
    #: Lowest for the one that was tried longest ago.
    turn: int
    path: str
    written: float
    size: int
    error: str
    refused_from: float

    @property
    def stored(self) -> StoredObject:
        return StoredObject(self.path, datetime.fromtimestamp(self.written, UTC), self.size)


_Download = tuple[StoredObject, Future[Iterator[bytes]]]


def _fetched(archive: ObjectStore, wanted: Iterable[StoredObject], until: float) -> Generator[_Download, None, None]:
    """In the order given, with later ones on their way. At least one is begun, and no more after `until`."""

    def fetch(path: str) -> Iterator[bytes]:
        blocks = segments.fetched_blocks(archive, path)
        return chain([next(blocks, b"")], blocks)

    ahead = deque[_Download]()
    with ThreadPoolExecutor(REQUESTS_AT_ONCE, "download") as pool:
        for stored in wanted:
            ahead.append((stored, pool.submit(fetch, stored.path)))
            if time.monotonic() > until:
                break
            while len(ahead) >= REQUESTS_AT_ONCE or sum(each.size for each, _ in ahead) > _BYTES_AHEAD:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()
