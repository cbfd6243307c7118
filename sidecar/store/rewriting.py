"""Rewriting a segment line by line, beside whatever writes, seals, uploads or deletes it.

Whoever replaces a segment holds its file lock, as its writer, sealer and uploader do. The new file has the old one's
name, owner, mode, modification time and span, and a receipt stays as it is.
"""

import fcntl
import gzip
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from io import BufferedIOBase, BufferedReader
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from sidecar.core.encodings import zstd
from sidecar.core.errors import BadInput
from sidecar.store import disk, segments
from sidecar.store.object_store import BucketStore

#: Is given each line once, with its line break if it has one, and gives the same or another. It must keep `ts`.
Change = Callable[[bytes], bytes]

_RETRY_S = 0.05


class InUse(BadInput):
    """Another process is writing, sealing, uploading or rewriting the segment."""


class Damaged(BadInput):
    """Compressed data is cut off or corrupt. A rewrite would drop whatever comes after that."""


def rewrite(path: Path, change: Change, *, patience_s: float = 0) -> int:
    """Gives the number of lines that changed. With none, or if the segment is gone, nothing is written.

    Raises InUse, Damaged, OSError or whatever `change` does, and then the segment is as it was.
    """
    with _held(path.resolve(), patience_s) as held:
        # The unsealed one goes last, because a sealer is free to take its replacement.
        return sum(_rewrite(form, file, change) for form, file in reversed(held))


def remove_partial(path: Path, patience_s: float = 0) -> None:
    """What a process left when it died sealing or rewriting this segment, which may have expired since."""
    with _held(path, patience_s):
        disk.partial_path(path).unlink(missing_ok=True)


@contextmanager
def _held(path: Path, patience_s: float) -> Iterator[list[tuple[Path, BufferedReader]]]:
    unsealed = path.with_suffix("") if segments.is_sealed_name(path.name) else path
    # It may have been sealed since it was listed, and a crash while sealing leaves it under both names.
    forms = [unsealed, segments.sealed_path(unsealed)] if segments.is_own(unsealed) else [path]
    with ExitStack() as locks:
        held = [(form, file) for form in forms if (file := locks.enter_context(locked(form, patience_s)))]
        for partial in filter(Path.exists, map(disk.partial_path, forms if held else ())):
            partial.unlink()
        yield held


def rewrite_stored(store: BucketStore, path: str, change: Change) -> str | None:
    """The same for an archived segment. Gives its new ETag, or None if no line changed.

    Raises Changed if someone replaced or deleted it meanwhile, so that two rewriters cannot undo each other's work.
    """
    # Files with no name, so that a kill leaves no copy behind.
    with TemporaryFile() as old, TemporaryFile() as new:
        revision = store.download(path, old)
        if (first := _first_change(Path(path), old, change)) is None:
            return None
        _copy(Path(path), old, new, change, *first)
        return store.write(path, new, over=revision)


@contextmanager
def locked(path: Path, patience_s: float = 0, *, shared: bool = False) -> Iterator[BufferedReader | None]:
    """The file of this name, which nobody else replaces until the block ends. None if there is none."""
    give_up_at = time.monotonic() + patience_s
    while True:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            break
        with file:
            if _lock(file, path, fcntl.LOCK_SH if shared else fcntl.LOCK_EX) and _is_at(file, path):
                yield file
                return
        if time.monotonic() >= give_up_at:
            raise InUse(f"{path}: another process is using it")
        time.sleep(_RETRY_S)
    yield None


def _lock(file: BufferedReader, path: Path, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        # On a file system without locks, nothing tells whether an open segment has a writer.
        return path.suffix != segments.OPEN
    return True


def _is_at(file: BufferedReader, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _rewrite(path: Path, old: BufferedReader, change: Change) -> int:
    if (first := _first_change(path, old, change)) is None:
        return 0
    status = os.fstat(old.fileno())
    with suppress(_Deleted), disk.atomic_write(path, is_locked=True) as file:
        changed = _copy(path, old, file, change, *first)
        # The sidecar must still be able to read what root has rewritten.
        if os.fstat(file.fileno()).st_uid != status.st_uid:
            os.fchown(file.fileno(), status.st_uid, -1)
        with suppress(PermissionError):
            os.fchown(file.fileno(), -1, status.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(file.fileno())
        if not _is_at(old, path):
            raise _Deleted
        return changed
    return 0


class _Deleted(Exception):
    """Expiry takes no lock, and what it has deleted must not come back."""


def _first_change(name: Path, old: BufferedIOBase, change: Change) -> tuple[int, bytes] | None:
    """How many lines come before it, and the new line."""
    with reader(name, old) as lines:
        return next(((number, new) for number, line in enumerate(lines) if (new := change(line)) != line), None)


def _copy(name: Path, old: BufferedIOBase, new: IO[bytes], change: Change, unchanged: int, first: bytes) -> int:
    changed = 1
    with reader(name, old) as lines, _writer(name, new) as target:
        target.writelines(chain(islice(lines, unchanged), [first]))
        for line in islice(lines, 1, None):
            target.write(result := change(line))
            changed += result != line
    if span := segments.span_in(old):
        new.write(segments.span_frame(span, new.tell()))
    new.flush()
    return changed


@contextmanager
def reader(name: Path, file: BufferedIOBase) -> Iterator[BufferedIOBase]:
    """An open segment's content from its start, decompressed as its name says. Reading may raise Damaged."""
    file.seek(0)
    try:
        if name.suffix not in (".zst", ".gz"):
            yield file
            return
        with zstd.ZstdFile(file) if name.suffix == ".zst" else gzip.GzipFile(fileobj=file) as content:
            yield content
    except segments.DAMAGE as error:
        raise Damaged(f"{name}: it is damaged: {error}") from None


def _writer(path: Path, file: IO[bytes]) -> AbstractContextManager[BufferedIOBase]:
    if path.suffix == ".zst":
        return segments.compressing(file)
    if path.suffix == ".gz":
        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file)
    return nullcontext(cast(BufferedIOBase, file))
