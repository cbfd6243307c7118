"""`log.keep_inputs_days`: taking the content out of old records.

A sidecar does that in its directory. The watcher does it in the archive, since a fleet has one watcher, and since
sidecars, which share a pod with an application, then need no right to read each other's inputs.
"""

import errno
import fcntl
import hashlib
import logging
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import msgspec

from sidecar.config.settings import LogSettings
from sidecar.core.encodings import decode_versioned, pretty
from sidecar.core.erasure import without_content
from sidecar.core.errors import BadInput
from sidecar.core.records import Head, timestamp
from sidecar.store import disk, rewriting, segments, withdrawals
from sidecar.store.object_store import (
    AccessDenied,
    BucketStore,
    ObjectStore,
    StoredObject,
    Unreachable,
    is_local,
    open_store,
)

logger = logging.getLogger(__name__)

#: The watcher's `AgingProgress`. It is among the withdrawals, which are all that a sidecar may read of an archive.
PROGRESS = "aged.json"
_VERSION = 1
#: In a log's directory, or beside the watcher's index: a line for each segment that is done.
_DONE = ".aged"
#: The longest times between rounds. A round lists the whole log.
_DIRECTORY_EVERY_S, _ARCHIVE_EVERY_S = 600, 3600
_ROUNDS_OF_GRACE = 3
#: A round ends after so many in a row, rather than download a whole archive that it may not write to.
_MOST_REFUSALS = 3
#: No other thread runs Python meanwhile, so this is how long a reply can be held up.
_SLICE_S = 0.0005
#: Of a core. The watcher has no caller, and a whole fleet's segments.
_SIDECAR_SHARE, _WATCHER_SHARE = 0.2, 0.5

_head = msgspec.json.Decoder(Head).decode


class AgingProgress(msgspec.Struct, frozen=True, kw_only=True):
    v: int = _VERSION
    #: No segment that was finished before this time holds content.
    before: Annotated[datetime, msgspec.Meta(tz=True)]
    #: What holds that time back.
    error: str | None = None

    def is_overdue(self, log: LogSettings, now: float) -> bool:
        return self.before.timestamp() < overdue_before(log, now)


def overdue_before(log: LogSettings, now: float) -> float:
    return now - log.keep_inputs_s - _ROUNDS_OF_GRACE * _every_s(log, _ARCHIVE_EVERY_S)


def read_progress(archived_withdrawals: ObjectStore) -> AgingProgress:
    text = archived_withdrawals.read(PROGRESS).decode(errors="replace")
    return decode_versioned(text, AgingProgress, _VERSION, f"{withdrawals.FOLDER}/{PROGRESS}")


def _every_s(log: LogSettings, longest_s: float) -> float:
    return min(max(log.keep_inputs_s / 20, 1), longest_s)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(max(seconds, 0), UTC)


class Due(NamedTuple):
    #: About when its last record was written.
    finished_at: float
    segment: StoredObject


class Sweeper:
    """Rounds over one directory or archive. `pause` is called between small pieces of work, and may raise."""

    def __init__(self, source: str, state: Path, pause: Callable[[], None] = lambda: None) -> None:
        self.progress = AgingProgress(before=_time(0))
        self._source, self._store, self._pause = source, open_store(source), pause
        self._done_path = state / (_DONE if is_local(source) else f"{_DONE}-{_hash(source)}")
        #: Also in memory, for a disk that is too full to note it.
        self._done: set[str] = set()
        self._failed_at: dict[str, float] = {}

    def due(self, log: LogSettings, before: float) -> list[Due]:
        """The segments that may hold content from before this time, oldest first."""
        with suppress(FileNotFoundError):
            self._done.update(self._done_path.read_text(errors="replace").split())
        due, present = [], set()
        for segment in self._listing():
            self._pause()
            if (mark := self._mark(segment.path, segment.etag)) in self._done:
                present.add(mark)
            elif began := segments.named_at(Path(segment.path)):
                # Its name tells more than its time if it was sealed late, uploaded late, copied or erased from.
                finished_at = min(segment.written.timestamp(), began.timestamp() + log.segment_age_s)
                due += [Due(finished_at, segment)] * (finished_at < before)
        self._done = present
        return sorted(due)

    def sweep(self, log: LogSettings, now: float) -> None:
        """One round. Processes that share a directory take turns, so that none repeats another's work."""
        before, last_error = now - log.keep_inputs_s, self.progress.error
        try:
            self._done_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._done_path, "ab", buffering=0, opener=disk.private) as notes:
                with suppress(OSError):
                    fcntl.flock(notes, fcntl.LOCK_EX)
                if due := self.due(log, before):
                    self.progress = AgingProgress(before=_time(due[0].finished_at), error=last_error)
                self._compact(notes.fileno())
                self.progress = self._age_each(due, before, notes.fileno())
        except (BadInput, OSError) as error:
            self.progress = AgingProgress(before=self.progress.before, error=str(error))
        if self.progress.error not in (None, last_error):
            logger.error("cannot remove old inputs from %s, and will try again: %s", self._source, self.progress.error)

    def _listing(self) -> Iterator[StoredObject]:
        """Only what a sidecar named."""
        if not self._store.is_local:
            yield from (each for each in self._store.listing() if _is_segment(each.path))
        elif os.path.exists(self._source):
            for path in filter(_is_segment, segments.find_relative(Path(self._source))):
                with suppress(FileNotFoundError):
                    status = os.stat(os.path.join(self._source, path))
                    yield StoredObject(path, _time(status.st_mtime), status.st_size)

    def _compact(self, notes: int) -> None:
        """Forget deleted segments. A crash here only costs reading some again."""
        with suppress(OSError):
            if os.fstat(notes).st_size > 2 * len(marks := "".join(f"\n{each}" for each in self._done)):
                os.ftruncate(notes, 0)
                os.write(notes, marks.encode())

    def _age_each(self, due: list[Due], before: float, notes: int) -> AgingProgress:
        """Those that have failed go last, each in its turn, so that they hold up no other."""
        left, fault, refusals = set(due), None, 0
        for each in sorted(due, key=lambda each: self._failed_at.get(each.segment.path, 0)):
            try:
                if mark := self._age(each.segment, before):
                    self._done.add(mark)
                    with suppress(OSError):
                        os.write(notes, f"\n{mark}".encode())
                left.remove(each)
                refusals = 0
            except (BadInput, OSError) as error:
                path = each.segment.path
                fault = fault or (str(error) if path in str(error) else f"{path}: {error}")
                self._failed_at[path] = time.time()
                if (refusals := refusals + isinstance(error, Unreachable | AccessDenied)) == _MOST_REFUSALS:
                    break
        return AgingProgress(before=_time(min(left).finished_at if left else before), error=fault)

    def _age(self, segment: StoredObject, before: float) -> str | None:
        """Its mark, unless it has records that are still too young."""
        is_all_old, is_done, oldest_kept = segment.written.timestamp() < before, True, timestamp(max(before, 0))

        def change(line: bytes) -> bytes:
            nonlocal is_done
            self._pause()
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                if not is_all_old and _head(line).ts >= oldest_kept:
                    is_done = False
                    return line
            return without_content(line)

        if isinstance(self._store, BucketStore):
            etag = rewriting.rewrite_stored(self._store, segment.path, change) or segment.etag
        elif shutil.disk_usage(self._source).free < 2 * segment.size:
            # The copy must not take the last of the disk from new records.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        else:
            rewriting.rewrite(Path(self._source, segment.path), change)
            etag = ""
        return self._mark(segment.path, etag) if is_done else None

    def _mark(self, path: str, etag: str) -> str:
        """It is another for a segment that is uploaded again, or restored from a backup."""
        if self._store.is_local:
            # A compressed file has its checksum near its end.
            with suppress(OSError), open(os.path.join(self._source, path), "rb", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                etag = f"{size} {os.pread(file.fileno(), 64, max(size - 64, 0)).hex()}"
        return _hash(f"{etag} {path}")


def _is_segment(path: str) -> bool:
    return path.endswith(segments.SUFFIXES) and segments.is_own(Path(path))


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


class _Stopped(Exception):
    pass


class _Background:
    """Rounds on a thread of their own, for as long as the settings, which a reload may change, ask for them."""

    def __init__(self, settings: Callable[[], LogSettings], share: float, longest_wait_s: float) -> None:
        self._settings, self._share, self._longest_wait_s = settings, share, longest_wait_s
        self._stopping = threading.Event()
        self._resumed_at = self._worked_s = 0.0
        #: That of the round under way.
        self._kept_s = math.inf

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="log-aging", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def _round(self, log: LogSettings) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        next_at, pause_s = 0.0, 0
        while not self._stopping.wait(pause_s):
            log, pause_s = self._settings(), 1
            is_changed, self._kept_s = log.keep_inputs_s != self._kept_s, log.keep_inputs_s
            if log.keep_inputs_days and (is_changed or time.monotonic() >= next_at):
                try:
                    self._round(log)
                except _Stopped:
                    pass
                except Exception:
                    logger.exception("internal error while removing old inputs")
                next_at = time.monotonic() + _every_s(log, self._longest_wait_s)

    def _pause(self) -> None:
        if time.monotonic() - self._resumed_at > _SLICE_S:
            worked_s = min(time.thread_time() - self._worked_s, 1)
            # A reload that takes back a limit which was too short must save what is left.
            if self._stopping.wait(worked_s / self._share - worked_s) or self._settings().keep_inputs_s != self._kept_s:
                raise _Stopped
            self._resumed_at, self._worked_s = time.monotonic(), time.thread_time()


class SidecarAging(_Background):
    """Sweeps `log.dir`, and reads how far the watcher has got with the archive."""

    def __init__(self, settings: Callable[[], LogSettings], archived_withdrawals: ObjectStore | None) -> None:
        super().__init__(settings, _SIDECAR_SHARE, _DIRECTORY_EVERY_S)
        self._sweeper = Sweeper(str(directory := settings().directory), directory, self._pause)
        self._archived_withdrawals, self._in_archive = archived_withdrawals, AgingProgress(before=_time(0))

    @property
    def overdue(self) -> dict[str, bool]:
        """By place. One of which nothing is known is overdue."""
        log, now = self._settings(), time.time()
        in_directory = bool(log.keep_inputs_days) and self._sweeper.progress.is_overdue(log, now)
        in_archive = bool(log.keep_inputs_days and log.archive) and self._in_archive.is_overdue(log, now)
        return {"dir": in_directory, "archive": in_archive}

    def _round(self, log: LogSettings) -> None:
        if self._archived_withdrawals:
            with suppress(BadInput):
                self._in_archive = read_progress(self._archived_withdrawals)
        self._sweeper.sweep(log, time.time())


class WatcherAging(_Background):
    """Sweeps the archive, and says there how far it has got."""

    def __init__(self, settings: Callable[[], LogSettings], archive: str, state: Path) -> None:
        super().__init__(settings, _WATCHER_SHARE, _ARCHIVE_EVERY_S)
        self._sweeper = Sweeper(archive, state, self._pause)
        self._withdrawals = open_store(archive, withdrawals.FOLDER)

    def _round(self, log: LogSettings) -> None:
        self._sweeper.sweep(log, time.time())
        try:
            self._withdrawals.write(PROGRESS, pretty(self._sweeper.progress))
        except BadInput as error:
            logger.error("cannot tell the sidecars how far old inputs have been removed: %s", error)
