"""Putting any number of records in order, in bounded memory."""

import heapq
import os
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import msgspec

from sidecar.core import jsontext
from sidecar.core.encodings import zstd

MAX_HELD_BYTES = 16 * 2**20
# What Python spends on a record, besides its line.
_RECORD_BYTES = 350
_BLOCK_BYTES = 2**16


class Record(NamedTuple):
    ts: datetime
    id: str
    type: str
    #: The line as stored, without its line ending.
    line: bytes

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = jsontext.parse(self.line)
        return fields


_decode_block = msgspec.msgpack.Decoder(list[Record]).decode


class Sorter:
    """Holds records until they are asked for. Past a bound, it sets them aside as a sorted run in a scratch file."""

    def __init__(self) -> None:
        self._held: list[Record] = []
        self._held_bytes = 0
        #: A heap of each run's next record, a number to break ties, and the rest of the run.
        self._runs: list[tuple[Record, int, Iterator[Record]]] = []
        self._scratch: IO[bytes] | None = None

    def add(self, record: Record) -> None:
        heapq.heappush(self._held, record)
        self._held_bytes += _size(record)
        if self._held_bytes > MAX_HELD_BYTES:
            self._set_aside()

    def take_before(self, moment: datetime | None) -> Iterator[Record]:
        """Oldest first. With no moment, all of them."""
        held, runs = self._held, self._runs
        while held or runs:
            in_run = bool(runs) and (not held or runs[0][0] < held[0])
            record = runs[0][0] if in_run else held[0]
            if moment and record.ts >= moment:
                return
            if in_run:
                self._advance(heapq.heappop(runs)[2])
            else:
                self._held_bytes -= _size(heapq.heappop(held))
            yield record
        self.close()

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    def _advance(self, run: Iterator[Record]) -> None:
        if record := next(run, None):
            heapq.heappush(self._runs, (record, id(run), run))

    def _set_aside(self) -> None:
        self._held.sort()
        blocks = deque(self._put(zstd.compress(msgspec.msgpack.encode(block), 1)) for block in _blocks(self._held))
        self._held.clear()
        self._held_bytes = 0
        self._advance(self._read_back(blocks))

    def _put(self, block: bytes) -> bytes | tuple[int, int, int]:
        """Where the block is now; or, with nowhere to write, the block itself, which is at least compressed."""
        try:
            self._scratch = self._scratch or TemporaryFile(prefix="sidecar-log-", buffering=0)  # noqa: SIM115
            offset = self._scratch.tell()
            if self._scratch.write(block) == len(block):
                return self._scratch.fileno(), len(block), offset
        except OSError:
            pass
        return block

    @staticmethod
    def _read_back(blocks: deque[bytes | tuple[int, int, int]]) -> Iterator[Record]:
        while blocks:
            block = blocks.popleft()
            yield from _decode_block(zstd.decompress(block if isinstance(block, bytes) else os.pread(*block)))


def _size(record: Record) -> int:
    return len(record.line) + _RECORD_BYTES


def _blocks(records: list[Record]) -> Iterator[list[Record]]:
    # The first record is a block of its own, since it stays in memory until the run's turn comes.
    start, size = 0, _BLOCK_BYTES
    for end, record in enumerate(records, 1):
        size += _size(record)
        if size >= _BLOCK_BYTES or end == len(records):
            yield records[start:end]
            start, size = end, 0
