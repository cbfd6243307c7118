"""Records as they are written, each once, across new segments, the sealing of old ones, copies and restarts."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BufferedIOBase, BytesIO
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec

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
    """How far a segment has been read, in plain bytes, and the line that ended there."""

    offset: _Count = 0
    line_bytes: _Count = 0
    line_hash: str = line_hash(b"")

    def __post_init__(self) -> None:
        if self.line_bytes > self.offset:
            raise ValueError("a line cannot end before its own length")

    def seek(self, file: BufferedIOBase) -> bool:
        """Go there, and say whether this file is that segment, or a copy that does not reach so far yet."""
        file.seek(self.offset - self.line_bytes)
        line = file.read(self.line_bytes)
        return len(line) < self.line_bytes or line_hash(line) == self.line_hash


class SeenFile(msgspec.Struct, frozen=True, array_like=True):
    #: Its size and modification time. While they stay the same, it is not opened again.
    stamp: tuple[int, int]
    segment: str | None = None


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """Format version 1: how far a follower has read each segment. It holds no record's content."""

    v: int = CURSOR_VERSION
    #: By the hash of a segment's first line, which stays the same when it is sealed, renamed or copied.
    #: Files that start alike and then differ have a position each.
    segments: dict[str, tuple[Position, ...]]
    #: By path.
    files: dict[str, SeenFile] = {}
    #: Since when, in Unix seconds, no file has held a segment.
    gone: dict[str, float] = {}


START = Cursor(segments={})


@dataclass
class Follower:
    sources: Sequence[str]
    skipped: Skipped
    #: Store it, and a later follower goes on from there.
    cursor: Cursor = START
    only: Selection | None = None
    clock: Callable[[], float] = time.time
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
            if stamp := _stamp(name):
                seen = self.cursor.files.get(name)
                if seen is None or seen.stamp != stamp:
                    seen = SeenFile(stamp)
                    changed.append(Path(name))
                files[name] = seen
        self.pause_s = max(_LOOK_EVERY_S, (time.thread_time() - began) / _LOOKING_SHARE)

        def new_blocks(path: Path) -> Iterator[bytes]:
            try:
                with segments.open_segment(path) as file:
                    # A line without its ending is still being written.
                    if (first := file.readline()).endswith(b"\n"):
                        name = line_hash(first)
                        files[str(path)] = SeenFile(files[str(path)].stamp, name)
                        yield from _unread(file, name, positions)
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


def _unread(file: BufferedIOBase, name: str, positions: dict[str, tuple[Position, ...]]) -> Iterator[bytes]:
    """The whole lines after this file's position, which is then moved past them."""
    alike = positions.get(name, ())
    place, position = next((n, each) for n, each in enumerate((*alike, Position())) if each.seek(file))
    if file.tell() != position.offset:
        return
    offset = position.offset
    for block in segments.blocks(file):
        yield block
        offset, last = offset + len(block), block[block.rfind(b"\n", 0, -1) + 1 :]
        positions[name] = (*alike[:place], Position(offset, len(last), line_hash(last)), *alike[place + 1 :])


def _segments_in(sources: Sequence[str]) -> Iterator[str]:
    """Each as `str` gives its path."""
    for source in map(Path, sources):
        start = os.path.join(source, "") if source.parts else ""
        yield from (start + below if below else str(source) for below in segments.find_relative(source))


def _stamp(path: str) -> tuple[int, int] | None:
    """Of a segment that may have been sealed or deleted since it was listed."""
    try:
        status = os.stat(path)
    except OSError:
        return _stamp(str(segments.sealed_path(Path(path)))) if path.endswith(segments.OPEN) else None
    return status.st_size, status.st_mtime_ns
