"""Rewriting a segment line by line, beside whatever writes, seals, uploads or deletes it.

Whoever replaces a segment holds its file lock, as its writer and its sealer do. The new file has the old one's name,
owner, mode, modification time and span, and a receipt stays as it is.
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
from typing import IO, cast

from sidecar.core.encodings import zstd
from sidecar.core.errors import BadInput
from sidecar.store import disk, segments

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
    path = path.resolve()
    unsealed = path.with_suffix("") if segments.is_sealed_name(path.name) else path
    # It may have been sealed since it was listed, and a crash while sealing leaves it under both names.
    forms = [unsealed, segments.sealed_path(unsealed)] if segments.is_own(unsealed) else [path]
    with ExitStack() as locks:
        held = [(form, file) for form in forms if (file := locks.enter_context(locked(form, patience_s)))]
        for form in forms if held else ():
            disk.partial_path(form).unlink(missing_ok=True)
        # The unsealed one goes last, because a sealer is free to take its replacement.
        return sum(_rewrite(form, file, change) for form, file in reversed(held))


@contextmanager
def locked(path: Path, patience_s: float = 0) -> Iterator[BufferedReader | None]:
    """The file of this name, which nobody else replaces until the block ends. None if there is none."""
    give_up_at = time.monotonic() + patience_s
    while True:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            break
        with file:
            if _lock(file, path) and _is_at(file, path):
                yield file
                return
        if time.monotonic() >= give_up_at:
            raise InUse(f"{path}: another process is using it")
        time.sleep(_RETRY_S)
    yield None


def _lock(file: BufferedReader, path: Path) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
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


def _rewrite(path: Path, file: BufferedReader, change: Change) -> int:
    try:
        with _reader(path, file) as lines:
            changes = ((number, new) for number, line in enumerate(lines) if (new := change(line)) != line)
            if (first := next(changes, None)) is None:
                return 0
        with suppress(_Deleted):
            return _replace(path, file, change, *first)
    except segments.DAMAGE as error:
        raise Damaged(f"{path}: it is damaged: {error}") from None
    return 0


class _Deleted(Exception):
    """Expiry takes no lock, and what it has deleted must not come back."""


def _replace(path: Path, old: BufferedReader, change: Change, unchanged: int, first_changed: bytes) -> int:
    status, span, changed = os.fstat(old.fileno()), segments.stated_span(path), 1
    with disk.atomic_write(path, is_locked=True) as file:
        with _reader(path, old) as lines, _writer(path, file) as target:
            target.writelines(chain(islice(lines, unchanged), [first_changed]))
            for line in islice(lines, 1, None):
                target.write(new := change(line))
                changed += new != line
        if span:
            file.write(segments.span_frame(span, file.tell()))
        file.flush()
        # The sidecar must still be able to read what root has rewritten.
        if (made := os.fstat(file.fileno())).st_uid != status.st_uid or made.st_gid != status.st_gid:
            os.fchown(file.fileno(), status.st_uid, status.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(file.fileno())
        if not _is_at(old, path):
            raise _Deleted
    return changed


def _reader(path: Path, file: BufferedReader) -> AbstractContextManager[BufferedIOBase]:
    file.seek(0)
    if path.suffix == ".zst":
        return zstd.ZstdFile(file)
    return gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else nullcontext(file)


def _writer(path: Path, file: IO[bytes]) -> AbstractContextManager[BufferedIOBase]:
    if path.suffix == ".zst":
        return zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})
    if path.suffix == ".gz":
        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file)
    return nullcontext(cast(BufferedIOBase, file))
