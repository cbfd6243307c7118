"""Segment files: their names, finding them, reading their lines, and the times that they cover.

Sealing ends a segment with its span, in a frame that zstd decoders skip. Being inside the file, it holds for a copy, a
download or a new name.
"""

import gzip
import os
import re
import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, NamedTuple

import msgspec

from sidecar.core.encodings import zstd
from sidecar.core.errors import BadInput
from sidecar.store.object_store import REQUESTS_AT_ONCE, ObjectStore, StoredObject, is_local, open_store

OPEN = ".jsonl"
SEALED = ".jsonl.zst"
SUFFIXES = (OPEN, SEALED, ".jsonl.gz")
#: In a log's directory: where `sidecar watch` keeps its index. It is no part of the log.
WATCH_FOLDER = "watch"
#: What reading damaged compressed data raises.
DAMAGE = (EOFError, zstd.ZstdError, gzip.BadGzipFile, zlib.error)
_BLOCK_BYTES = 2**18
_OWN_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{12}\.jsonl")
_RECEIPT = ".archived"
_ONE_DAY = re.compile(r"/date=[\d-]*/?\Z")

EARLIEST = datetime.min.replace(tzinfo=UTC)
LATEST = datetime.max.replace(tzinfo=UTC)

# The mark and length of a skippable frame (RFC 8878), our own mark, and then the bytes before the frame and the span.
_HEAD = struct.pack("<II", 0x184D2A50, 32) + b"sidecar1"
_BODY = struct.Struct("<Qqq")
_FRAME_BYTES = len(_HEAD) + _BODY.size
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def new_name(now: float) -> str:
    """Sorts by time, and is unique without any agreement between writers."""
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now))}.{int(now % 1 * 1e6):06d}Z-{os.urandom(6).hex()}{OPEN}"


def sealed_path(path: Path) -> Path:
    return path.with_name(path.name + ".zst")


def receipt_path(sealed: Path) -> Path:
    return sealed.with_name(f".{sealed.name}{_RECEIPT}")


def handover_path(unsealed: Path) -> Path:
    """While there is such a file, the segment's writer is asked to finish it."""
    return unsealed.with_name(f".{unsealed.name}.handover")


def receipted_name(name: str) -> str | None:
    """The sealed segment that a file of this name is the receipt for."""
    return name[1 : -len(_RECEIPT)] if name.startswith(".") and name.endswith(SEALED + _RECEIPT) else None


def archived_path(sealed: Path) -> str:
    """Its path in an archive. It depends on the name alone, so a second upload replaces the first."""
    name = sealed.name
    return f"date={name[:4]}-{name[4:6]}-{name[6:8]}/{name}"


def own(directory: Path, suffix: str, among: Iterable[str] | None = None) -> list[Path]:
    """The segments that a sidecar named, oldest first. Upkeep touches no other file."""
    listed = names(directory) if among is None else among
    return [directory / name for name in sorted(listed) if name.endswith(suffix) and _OWN_NAME.match(name)]


def is_sealed_name(name: str) -> bool:
    return name.endswith(SEALED) and bool(_OWN_NAME.match(name))


def is_own(path: Path) -> bool:
    return bool(_OWN_NAME.match(path.name))


def named_at(path: Path) -> datetime | None:
    """When a sidecar began the segment, by its name. A download has a number before that."""
    if name := _OWN_NAME.search(path.name):
        with suppress(ValueError):
            return datetime.fromisoformat(name[0].partition("Z")[0]).replace(tzinfo=UTC)
    return None


def names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def find(source: Path) -> list[Path]:
    """The segments at or below `source`, by name. One that is being sealed is listed once."""
    return [source.joinpath(below) for below in find_relative(source)]


def find_relative(source: Path) -> list[str]:
    """The same as text, relative to `source`. For thousands of segments, making paths takes longer than listing."""
    if source.is_file():
        return [""]
    if not source.is_dir():
        raise BadInput(f"{source}: no such file or directory")
    if not os.access(source, os.R_OK | os.X_OK):
        raise BadInput(f"{source}: permission denied; a log is private to the user that wrote it")
    found = []
    for parent, _, files in os.walk(source):
        folder, listed = Path(parent).relative_to(source).parts, {name for name in files if name.endswith(SUFFIXES)}
        found += [(name, folder) for name in listed if name + ".zst" not in listed]
    return ["/".join((*folder, name)) for name, folder in sorted(found)]


def listed_in(store: ObjectStore, after: str = "") -> list[StoredObject]:
    return [stored for stored in store.listing(after) if stored.path.endswith(SUFFIXES)]


def logs_below(sources: Iterable[str]) -> list[str]:
    """The logs among these sources, which hold withdrawals and plans. A directory may hold several replicas' logs."""
    logs = []
    for source in sources:
        if not is_local(source):
            logs.append(_ONE_DAY.sub("", source))
        elif Path(source).is_dir():
            found = (below.rpartition("/") for below in find_relative(Path(source)))
            parents = map(Path(source).joinpath, {folder for folder, _, name in found if _OWN_NAME.match(name)})
            logs += [source, *sorted(str(each) for each in parents if not _ONE_DAY.search(str(each)))]
        elif is_own(Path(source)) and Path(source).exists():
            logs.append(str(Path(source).parent))
    return logs


@contextmanager
def gathered(sources: Sequence[str], *, since: datetime | None = None) -> Iterator[list[Path]]:
    """The segments of any sources, as local files that last as long as the block. Local ones are not copied.

    Those that were archived over a day before `since` are left out.
    """
    with TemporaryDirectory(prefix="sidecar-log-") as scratch:
        paths: list[Path] = []
        for number, source in enumerate(sources):
            if is_local(source):
                paths += find(Path(source))
            else:
                paths += _fetch_all(open_store(source), Path(scratch, str(number)), since)
        # Sources may overlap, and a link may lead to another segment.
        real_folder = cache(os.path.realpath)

        def real(path: Path) -> tuple[str, str]:
            folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
            return real_folder(folder), name

        yield list({real(path): path for path in paths}.values())


def _fetch_all(store: ObjectStore, into: Path, since: datetime | None) -> list[Path]:
    into.mkdir(mode=0o700)
    paths = [stored.path for stored in listed_in(store) if since is None or (since - stored.written).days < 1]
    copies = (into / f"{number:06d}-{Path(path).name}" for number, path in enumerate(paths))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        # The first failure cancels those that have not begun.
        return list(pool.map(store.fetch, paths, copies))


def open_segment(path: Path) -> BufferedIOBase:
    """Open a segment for reading, even one that was sealed after it was listed."""
    try:
        if path.suffix == ".zst":
            return zstd.ZstdFile(path)
        if path.suffix == ".gz":
            return gzip.GzipFile(path)
        return path.open("rb")
    except FileNotFoundError:
        if path.suffix == OPEN:
            return open_segment(sealed_path(path))
        raise BadInput(f"{path}: removed while it was being read") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def compressing(file: IO[bytes]) -> BufferedIOBase:
    """Writes as a sealed segment is written: with a checksum, so that damage shows."""
    return zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})


def is_damaged(path: Path) -> bool:
    if path.suffix not in (".zst", ".gz"):
        return False
    with open_segment(path) as file:
        try:
            while file.read(2**20):
                pass
        except DAMAGE:
            return True
    return False


def lines(path: Path) -> Iterable[bytes]:
    """A segment's lines. Where compressed data is cut off, the rest is given as one torn line."""
    with open_segment(path) as file:
        try:
            yield from file
        except DAMAGE:
            yield b"{"


def blocks(file: BufferedIOBase) -> Iterator[bytes]:
    """The whole lines from here on, many at a time. Raises one of DAMAGE where compressed data is cut off."""
    begun: list[bytes] = []
    while piece := file.read1(_BLOCK_BYTES):
        if end := piece.rfind(b"\n") + 1:
            yield b"".join([*begun, piece[:end]])
            begun.clear()
        begun.append(piece[end:])


def fetched_blocks(store: ObjectStore, path: str) -> Iterator[bytes]:
    """The `blocks` of a stored segment. Where compressed data is cut off, the rest is given as one torn line."""
    try:
        with TemporaryDirectory(prefix="sidecar-log-") as scratch:
            copy = store.fetch(path, Path(scratch, f"segment{Path(path).suffix}"))
            with open_segment(copy) as file:
                yield from blocks(file)
    except DAMAGE:
        yield torn_line(Path(path).name)
    except OSError as error:
        raise BadInput(f"cannot download {store.address}/{path} to a temporary directory: {error}") from None


def torn_line(segment: object) -> bytes:
    """Stands for what is lost of a damaged segment."""
    return f"{{ the rest of {segment!r}\n".encode(errors="replace")


def unseen_below(directory: Path) -> Iterator[str]:
    """Why `find` may miss segments here."""
    refused: list[OSError] = []
    for parent, folders, _ in os.walk(directory, onerror=refused.append):
        links = (path for name in folders if (path := Path(parent, name)).is_symlink() and find(path))
        yield from (f"{link} is a link, which is not followed; name it as a source" for link in links)
    for error in refused:
        if not (isinstance(error, FileNotFoundError) or _is_index_folder(Path(error.filename))):
            yield f"{error.filename}: {error.strerror}"


def _is_index_folder(path: Path) -> bool:
    """Only its owner may look into it. Beside no segment, it may be a replica's log with the same name."""
    return path.name == WATCH_FOLDER and any(map(is_own, path.parent.glob("*")))


class Span(NamedTuple):
    """No record is before `first` or after `last`."""

    first: datetime = EARLIEST
    last: datetime = LATEST


class _Stamped(msgspec.Struct):
    ts: Annotated[datetime, msgspec.Meta(tz=True)]


_stamped = msgspec.json.Decoder(_Stamped).decode_lines


class SpanFinder:
    """Is shown all of a segment's lines, and gives the frame to end it with."""

    def __init__(self) -> None:
        self._ends: list[datetime] = []
        self._certain = True

    def add(self, lines: bytes) -> None:
        try:
            if times := [record.ts for record in _stamped(lines)]:
                self._ends += min(times), max(times)
        except (ValueError, msgspec.DecodeError, RecursionError):
            self._certain = False

    def frame(self, offset: int) -> bytes:
        if not (self._certain and self._ends):
            return b""
        return span_frame(Span(min(self._ends), max(self._ends)), offset)


def span_frame(span: Span, offset: int) -> bytes:
    return _HEAD + _BODY.pack(offset, *((end - _EPOCH) // _MICROSECOND for end in span))


def stated_span(path: Path) -> Span | None:
    with suppress(OSError), path.open("rb") as file:
        return span_in(file)
    return None


def span_in(file: BufferedIOBase) -> Span | None:
    with suppress(OSError, OverflowError, struct.error):
        at = file.seek(-_FRAME_BYTES, os.SEEK_END)
        if file.read(len(_HEAD)) == _HEAD:
            offset, *ends = _BODY.unpack(file.read())
            # In segments that were joined into one file, the frame speaks for the last of them only.
            if offset == at:
                return Span(*(_EPOCH + end * _MICROSECOND for end in ends))
    return None
