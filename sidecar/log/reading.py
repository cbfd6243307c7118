"""Records from any number of segments, oldest first, each once."""

import codecs
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sidecar.core import jsontext, records
from sidecar.core.errors import BadInput
from sidecar.log import segments

# A consult is stamped at its start and written at its end, so a segment is in order only up to the longest deadline.
_DISORDER = timedelta(minutes=15)

Lines = Callable[[Path], Iterable[bytes]]


class _Head(msgspec.Struct):
    v: int
    type: str
    id: str
    ts: datetime


_head = msgspec.json.Decoder(_Head).decode


class Record(NamedTuple):
    ts: datetime
    id: str
    type: str
    #: The line as stored, without its line ending.
    line: bytes

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = jsontext.parse(self.line)
        return fields


@dataclass
class Skipped:
    torn: int = 0
    duplicates: int = 0


def decode(lines: Iterable[bytes], path: Path, skipped: Skipped) -> Iterator[Record]:
    for raw in lines:
        line = raw.removeprefix(codecs.BOM_UTF8).strip()
        if not line:
            continue
        try:
            head = _head(line)
            if head.ts.tzinfo is None or not (line.isascii() or line.decode()):
                raise ValueError
        except (ValueError, msgspec.DecodeError, RecursionError):
            skipped.torn += 1
            continue
        if head.v > records.VERSION:
            raise BadInput(f"{path}: written in log format {head.v}, which needs a newer oracle-sidecar")
        yield Record(head.ts, head.id, head.type, line)


def read(paths: Iterable[Path], skipped: Skipped, lines: Lines = segments.lines) -> Iterator[Record]:
    """Merge the segments by time, holding in memory only those that overlap."""
    last_id = None
    for record in _merged(paths, skipped, lines):
        if record.id == last_id:
            skipped.duplicates += 1
        else:
            last_id = record.id
            yield record


def _merged(paths: Iterable[Path], skipped: Skipped, lines: Lines) -> Iterator[Record]:
    starts = []
    for path in paths:
        leading = Skipped()
        if first := next(decode(segments.lines(path), path, leading), None):
            starts.append((first.ts, path))
        else:
            skipped.torn += leading.torn

    waiting: list[Record] = []
    for start, path in sorted(starts):
        while waiting and start - waiting[0].ts > _DISORDER:
            yield heapq.heappop(waiting)
        for record in decode(lines(path), path, skipped):
            heapq.heappush(waiting, record)
    waiting.sort()
    yield from waiting
