"""The hand-off between the event loop, which never waits for a disk, and the thread that writes."""

import asyncio
import logging
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from sidecar.store.writer import HUNG_AFTER_S, LogWriter, count_records

logger = logging.getLogger(__name__)

#: More than all the consults in flight can bring at once, at the default `max_buffered_mb`.
MAX_QUEUED_BYTES = 64 * 2**20
#: For records larger than a batch, which must not crowd the others out.
MAX_QUEUED_LARGE_BYTES = 16 * 2**20
# A batch is joined into one write, and this bounds the copy.
_BATCH_BYTES = 2**20
# A reply's 50 ms are counted in looks at the writer, not by the clock. Time that the process loses, to a busy loop or
# a throttled CPU, then costs one look at most, and is not mistaken for a stalled disk.
_LOOKS = 5
_LOOK_EVERY_S = 0.009
_LEAST_BYTES_A_SECOND = 50 * 2**20


@dataclass(eq=False, repr=False, slots=True)
class _Batch:
    """What goes to the disk in one write, and who is waiting for it."""

    parts: list[bytes | bytearray] = field(default_factory=list)
    size: int = 0
    #: Outcomes: their sender keeps them and is told of a failure, so they are neither bounded here nor ever lost.
    refusable: bool = False
    is_large: bool = False
    written: bool = False
    # Only `loop` touches the other two.
    loop: asyncio.AbstractEventLoop | None = None
    waiters: list[asyncio.Future[None]] = field(default_factory=list)
    timer: asyncio.TimerHandle | None = None

    def wait(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """A future for each waiter, so that one's cancellation leaves the others waiting."""
        self.waiters.append(waiter := loop.create_future())
        return waiter

    def release(self) -> None:
        if self.timer:
            self.timer.cancel()
        waiters, self.waiters, self.timer = self.waiters, [], None
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def release_from_thread(self) -> None:
        if self.loop:
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self.release)


class WriteQueue:
    """Writes in the order given. Its coroutines are for one event loop."""

    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._health = writer.health
        # Guards the next four, and is never held across I/O.
        self._lock = threading.Lock()
        self._waiting: deque[_Batch] = deque()
        self._under_way: _Batch | None = None
        #: By whether the records are large.
        self._queued_bytes = {False: 0, True: 0}
        self._closed = False
        # One item for each batch, and one for closing. It costs a consult less than a Condition does.
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._dropping = False
        #: When the write that last outlasted a reply's patience began.
        self._stalled_write: float | None = None
        self._checked = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-write", daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._checked.wait(HUNG_AFTER_S)

    def close(self, patience_s: float) -> int:
        """Write what is queued, and say how many records had to be given up."""
        with self._lock:
            self._closed = True
            self._wake.put(None)
        self._thread.join(patience_s)
        with self._lock:
            left = list(filter(None, [self._under_way, *self._waiting]))
            self._waiting.clear()
            self._under_way = None
        for batch in left:
            batch.release_from_thread()
        lost = sum(count_records(part) for batch in left if not batch.refusable for part in batch.parts)
        self._health.lost(lost)
        return lost

    async def record(self, lines: bytes) -> None:
        if len(lines) > _BATCH_BYTES:
            await self._room_for_large()
        if self._is_stalled():
            self._add(lines, None)
            return
        loop = asyncio.get_running_loop()
        if batch := self._add(lines, loop):
            batch.timer = batch.timer or loop.call_later(_LOOK_EVERY_S, self._look, batch, _LOOKS)
            await batch.wait(loop)

    def record_later(self, lines: bytes) -> None:
        self._add(lines, None)

    async def store(self, lines: bytes | bytearray, patience_s: float) -> bool:
        loop = asyncio.get_running_loop()
        batch = _Batch([lines], refusable=True, loop=loop)
        with self._lock:
            if self._closed:
                return False
            self._waiting.append(batch)
            self._wake.put(None)
        batch.timer = loop.call_later(patience_s, batch.release)
        try:
            await batch.wait(loop)
        finally:
            batch.release()
            with self._lock:
                if batch in self._waiting:
                    self._waiting.remove(batch)
        return batch.written

    async def _room_for_large(self) -> None:
        """Even a healthy disk takes a while over large records, and that is no reason to drop the next."""
        for _ in range(round(HUNG_AFTER_S / _LOOK_EVERY_S)):
            if self._queued_bytes[True] < MAX_QUEUED_LARGE_BYTES or self._is_slower_than_any_disk():
                return
            await asyncio.sleep(_LOOK_EVERY_S)

    def _is_slower_than_any_disk(self) -> bool:
        began, batch = self._health.writing.began, self._under_way
        if began is None:
            return False
        return time.monotonic() - began > _LOOKS * _LOOK_EVERY_S + (batch.size if batch else 0) / _LEAST_BYTES_A_SECOND

    def _is_stalled(self) -> bool:
        writing = self._health.writing
        began = writing.began
        return began is not None and (began == self._stalled_write or writing.hung)

    def _look(self, batch: _Batch, looks_left: int) -> None:
        began = self._health.writing.began
        if began is not None:
            looks_left -= 1
        if looks_left and self._thread.is_alive():
            batch.timer = asyncio.get_running_loop().call_later(_LOOK_EVERY_S, self._look, batch, looks_left)
        else:
            self._stalled_write = began
            batch.release()

    def _add(self, lines: bytes, loop: asyncio.AbstractEventLoop | None) -> _Batch | None:
        is_large = len(lines) > _BATCH_BYTES
        most = MAX_QUEUED_LARGE_BYTES if is_large else MAX_QUEUED_BYTES
        with self._lock:
            if not self._closed and self._queued_bytes[is_large] < most:
                batch = self._waiting[-1] if self._waiting else None
                largest = min(_BATCH_BYTES, self._writer.segment_bytes)
                if batch is None or batch.refusable or batch.size + len(lines) > largest:
                    self._waiting.append(batch := _Batch(is_large=is_large))
                    self._wake_writer(loop)
                batch.parts.append(lines)
                batch.size += len(lines)
                batch.loop = batch.loop or loop
                self._queued_bytes[is_large] += len(lines)
                self._dropping = False
                return batch
        if not self._dropping:
            logger.error("records are being dropped, since the log in %s is not taking them", self._writer.directory)
        self._dropping = True
        self._health.lost(count_records(lines))
        return None

    def _wake_writer(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """After the loop's turn, so that its records share one write and one change of threads."""
        if loop:
            loop.call_soon(self._wake.put, None)
        else:
            self._wake.put(None)

    def _run(self) -> None:
        self._writer.check()
        self._checked.set()
        while self._write_next():
            pass

    def _write_next(self) -> bool:
        self._wake.get()
        with self._lock:
            if not self._waiting:
                return not self._closed
            batch = self._under_way = self._waiting.popleft()
        lines = batch.parts[0] if len(batch.parts) == 1 else b"".join(batch.parts)
        batch.written = self._writer.append(lines, writes=len(batch.parts))
        with self._lock:
            given_up, self._under_way = self._under_way is None, None
            self._queued_bytes[batch.is_large] -= batch.size
        if not (batch.written or batch.refusable or given_up):
            self._health.lost(count_records(lines))
        batch.release_from_thread()
        return True
