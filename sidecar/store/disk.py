"""Writing local files so that they are private, whole, and still there after a power cut."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"
#: Changes that are closer together than this may leave a directory with one modification time.
TIME_GRAIN_S = 2.0
#: A directory that may be written but not read, and file systems that cannot sync one, such as some network shares.
_CANNOT_BE_SYNCED = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)


def private(path: str | Path, flags: int) -> int:
    """An opener for files that only their user may read."""
    return os.open(path, flags, 0o600)


def sync_directory(directory: Path) -> None:
    """Make a new file's name as durable as its content."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_BE_SYNCED:
            raise


def make_directories(directory: Path, mode: int | None = None) -> None:
    """Durably, with any parents that are missing. The umask does not narrow a `mode` that is given."""
    if not directory.parent.exists():
        make_directories(directory.parent, mode)
    if not directory.exists():
        with suppress(FileExistsError):
            directory.mkdir()
            if mode is not None:
                directory.chmod(mode)
            sync_directory(directory.parent)


def partial_path(target: Path, unique: str = "") -> Path:
    return target.with_name(f".{target.name}{unique}{PARTIAL}")


@contextmanager
def atomic_write(target: Path, *, is_private: bool = True, is_locked: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `target` once it is on the disk, or else not at all.

    A caller whose lock keeps other writers out reuses one temporary name, and so clears up after a crash.
    """
    partial = partial_path(target, "" if is_locked else f".{os.urandom(4).hex()}")
    try:
        with open(partial, "wb", opener=private if is_private else None) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    sync_directory(target.parent)


def is_replaceable(target: Path) -> bool:
    """Renaming over a link or a device, such as /dev/stdout, would replace it and not its content."""
    return not target.is_symlink() and (target.is_file() or not target.exists())


def write_in_place(target: Path, content: bytes, *, is_private: bool) -> None:
    """For a link or a device. It is not atomic, but a regular file behind a link is synced."""
    with open(target, "wb", opener=private if is_private else None) as file:
        file.write(content)
        file.flush()
        if target.is_file():
            os.fsync(file.fileno())
            sync_directory(target.resolve().parent)
