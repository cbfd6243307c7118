"""Records as they are written, each once, across new segments, the sealing of old ones, copies and restarts."""

import codecs
import hashlib
import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from io import BufferedIOBase, BytesIO
from itertools import chain
from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace

from sidecar.core import erasure
from sidecar.core.errors import BadInput
from sidecar.store import reading, segments
from sidecar.store.object_store import is_local
from sidecar.store.reading import Selection, Skipped
from sidecar.store.sorting import Record

CURSOR_VERSION = 1
_LOOK_EVERY_S = 0.2
#: Among thousands of segments, looking for changes takes no more than this share of a core.
_LOOKING_SHARE = 0.05
#: A segment that is gone may only be on its way to another name, so it is not forgotten at once.
_REMEMBERED_S = 24 * 3600

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


def line_hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()[:16]


class Position(msgspec.Struct, frozen=True, array_like=True):
    """How far a segment has been read, in plain bytes, and the line that ended there.

    Lines count as they were first written, so a position holds however often they are erased or aged.
    """

    offset: _Count = 0
    line_bytes: _Count = 0
    #: Shorter for a line that was rewritten.
    line_hash: str = line_hash(b"")

    def __post_init__(self) -> None:
        if self.line_bytes > self.offset:
            raise ValueError("a line cannot end before its own length")

    @classmethod
    def after(cls, offset: int, block: bytes) -> Self:
        last = block[block.rfind(b"\n", 0, -1) + 1 :]
        return cls(offset, *(erasure.was(last) or (len(last), line_hash(last))))

    def is_same(self, other: "Position") -> bool:
        short, long = sorted((self.line_hash, other.line_hash), key=len)
        return (self.offset, self.line_bytes) == (other.offset, other.line_bytes) and long.startswith(short)

    def seek(self, file: BufferedIOBase) -> bool:
        """Go straight there, and say whether that line is still in its place."""
        file.seek(self.offset - self.line_bytes)
        return line_hash(file.read(self.line_bytes)) == self.line_hash


class SeenFile(msgspec.Struct, frozen=True, array_like=True):
    #: Its size and modification time. While they stay the same, it is not opened again.
    stamp: tuple[int, int]
    segment: str | None = None
    #: Unless this changes, as by a rewrite, which may keep both. 0 from an earlier release.
    changed_at: int = 0


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """Format version 1: how far a follower has read each segment. It holds no record's content."""

    v: int = CURSOR_VERSION
    #: By the hash of a segment's first line, which stays the same when it is sealed, renamed or copied.
    #: Once that line is rewritten, by `_lasting_name`.
    #: Files that start alike and then differ have a position each.
    segments: dict[str, tuple[Position, ...]]
    #: By path.
    files: dict[str, SeenFile] = {}
    #: Since when, in Unix seconds, no file has held a segment.
    gone: dict[str, float] = {}


START = Cursor(segments={})


def without_lines(cursor: Cursor, hashes: Container[str]) -> Cursor:
    """Without each segment for which it holds the whole hash of one of these lines. Those will be read again."""

    def is_one(hash: str) -> bool:
        return len(hash) > erasure.WAS_DIGITS and hash[: erasure.WAS_DIGITS] in hashes

    names = {name for name, alike in cursor.segments.items() if is_one(name) or any(is_one(p.line_hash) for p in alike)}
    return Cursor(
        segments={name: alike for name, alike in cursor.segments.items() if name not in names},
        files={path: seen for path, seen in cursor.files.items() if seen.segment not in names},
        gone={name: since for name, since in cursor.gone.items() if name not in names},
    )


@dataclass
class Follower:
    sources: Sequence[str]
    skipped: Skipped
    #: Store it, and a later follower goes on from there.
    cursor: Cursor = START
    only: Selection | None = None
    clock: Callable[[], float] = time.time
    #: Is shown each block that may hold rewritten lines: new ones, and those before the cursor in a changed file.
    on_rewritten: Callable[[Path, bytes], object] = lambda *_: None
    #: How long to wait before the next look.
    pause_s: float = field(default=_LOOK_EVERY_S, init=False)

    def __post_init__(self) -> None:
        if not all(map(is_local, self.sources)):
            raise BadInput("--follow and --cursor read local logs, not s3:// addresses")

    def new_records(self) -> Iterator[Record]:
        """What came after the cursor, oldest first. The cursor moves only when the last has been taken."""
        with self._moving_on() as (changed, new_blocks):

            def new_lines(path: Path) -> Iterator[bytes]:
                with suppress(*segments.DAMAGE):
                    yield from chain.from_iterable(map(BytesIO, new_blocks(path)))

            yield from reading.read(changed, self.skipped, new_lines, only=self.only)

    def new_blocks(self, faults: list[BadInput]) -> Iterator[tuple[Path, bytes]]:
        """The same as blocks of whole lines, in no order and unchecked, which is several times faster.

        A file that cannot be read adds to `faults`, and is tried again next time.
        """
        with self._moving_on() as (changed, new_blocks):
            for path in changed:
                try:
                    yield from ((path, block) for block in new_blocks(path))
                except segments.DAMAGE:
                    yield path, segments.torn_line(path.name)
                except BadInput as error:
                    faults.append(error)

    @contextmanager
    def _moving_on(self) -> Iterator[tuple[list[Path], Callable[[Path], Iterator[bytes]]]]:
        """Gives the files that have changed, and a way to read what is new in one."""
        positions, files, changed, began = dict(self.cursor.segments), {}, [], time.thread_time()
        for name in _segments_in(self.sources):
            if now_seen := _seen(name):
                seen = self.cursor.files.get(name)
                if seen is None or seen.stamp != now_seen.stamp or seen.changed_at not in (0, now_seen.changed_at):
                    seen = now_seen
                    changed.append(Path(name))
                files[name] = seen if seen.changed_at else replace(seen, changed_at=now_seen.changed_at)
        self.pause_s = max(_LOOK_EVERY_S, (time.thread_time() - began) / _LOOKING_SHARE)

        def new_blocks(path: Path) -> Iterator[bytes]:
            try:
                with segments.open_segment(path) as file:
                    # A line without its ending is still being written.
                    if (first := file.readline()).endswith(b"\n"):
                        before = self.cursor.files.get(str(path))
                        has_grown = before is not None and before.stamp[1] != files[str(path)].stamp[1]
                        reader = _Reader(file, positions, partial(self.on_rewritten, path))
                        name, unread = reader.resume(first, before, may_seek=has_grown and path.suffix == segments.OPEN)
                        files[str(path)] = replace(files[str(path)], segment=name)
                        yield from unread
            except segments.DAMAGE:
                raise
            except (OSError, BadInput) as error:
                files.pop(str(path), None)
                raise BadInput(f"{path}: {error.strerror}") if isinstance(error, OSError) else error from None

        yield changed, new_blocks
        now, present = self.clock(), {seen.segment for seen in files.values()}
        gone = {name: self.cursor.gone.get(name, now) for name in positions if name not in present}
        for name in [name for name, since in gone.items() if now - since > _REMEMBERED_S]:
            del positions[name], gone[name]
        self.cursor = Cursor(segments=positions, files=files, gone=gone)


@dataclass
class _Reader:
    """Finds a file's position among those of the segments that start as it does, and moves it on."""

    file: BufferedIOBase
    positions: dict[str, tuple[Position, ...]]
    on_rewritten: Callable[[bytes], object]

    def resume(self, first: bytes, before: SeenFile | None, *, may_seek: bool) -> tuple[str, Iterator[bytes]]:
        """Gives the segment's name, and its unread lines."""
        was, lasting = erasure.was(first), _lasting_name(first)
        # An earlier release knows only the first name.
        sure = [lasting, line_hash(first)]
        likely = [name for name in self.positions if name.startswith(was.hash)] if was else []
        for name in dict.fromkeys((*sure, *likely)):
            for position in self.positions.get(name, ()):
                if may_seek and position.seek(self.file):
                    reached, rest = position, segments.blocks(self.file)
                else:
                    reached, rest = self._read_to(position.offset)
                is_short = reached.offset < position.offset and (name in sure or (before and name == before.segment))
                if is_short or reached.is_same(position):
                    # The old name and position may be hashes of what was erased.
                    new = (lasting if was else name), (position if is_short else reached)
                    self._move((name, position), new)
                    return new[0], self._moving(*new, rest)
        self.file.seek(0)
        name = lasting if was else line_hash(first)
        return name, self._moving(name, Position(), segments.blocks(self.file))

    def _read_to(self, offset: int) -> tuple[Position, Iterator[bytes]]:
        """To the end of the line that reaches so far, or else of the file. Also gives what follows."""
        self.file.seek(0)
        at, block, blocks = 0, b"", segments.blocks(self.file)
        for block in blocks:
            size, cut = self._measure(block, offset - at)
            at += size
            if at >= offset:
                return Position.after(at, block[:cut]), chain(filter(None, [block[cut:]]), blocks)
        return Position.after(at, block), blocks

    def _moving(self, name: str, position: Position, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            yield block
            later = Position.after(position.offset + self._measure(block)[0], block)
            self._move((name, position), (name, later))
            position = later

    def _move(self, old: tuple[str, Position], new: tuple[str, Position]) -> None:
        (name, position), alike = old, list(self.positions.get(old[0], ()))
        place = alike.index(position) if position in alike else len(alike)
        alike[place : place + 1] = [new[1]] * (new[0] == name)
        self.positions[name] = tuple(alike)
        if not alike:
            del self.positions[name]
        if new[0] != name:
            self.positions[new[0]] = (*self.positions.get(new[0], ()), new[1])

    def _measure(self, block: bytes, enough: int = 2**62) -> tuple[int, int]:
        """The size, as first written and as it is, of as many of its lines as it takes to have had `enough` bytes."""
        if not erasure.may_be_rewritten(block):
            return (cut := block.find(b"\n", max(min(enough, len(block)) - 1, 0)) + 1), cut
        size = cut = 0
        for line in BytesIO(block):
            if size >= enough:
                break
            size, cut = size + (erasure.was(line) or (len(line),))[0], cut + len(line)
        self.on_rewritten(block[:cut])
        return size, cut


def _lasting_name(first: bytes) -> str:
    """Of what no rewrite changes in a line."""
    try:
        id = _with_id(first).id
    except (ValueError, msgspec.DecodeError, RecursionError):
        id = None
    return line_hash(repr((id, *erasure.as_first_written(first))).encode())


class _WithId(msgspec.Struct):
    id: str


def _with_id(line: bytes) -> _WithId:
    return msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=_WithId)


def _segments_in(sources: Sequence[str]) -> Iterator[str]:
    """Each as `str` gives its path."""
    for source in map(Path, sources):
        start = os.path.join(source, "") if source.parts else ""
        yield from (start + below if below else str(source) for below in segments.find_relative(source))


def _seen(path: str) -> SeenFile | None:
    """Of a segment that may have been sealed or deleted since it was listed."""
    try:
        status = os.stat(path)
    except OSError:
        return _seen(str(segments.sealed_path(Path(path)))) if path.endswith(segments.OPEN) else None
    return SeenFile((status.st_size, status.st_mtime_ns), None, status.st_ctime_ns)
