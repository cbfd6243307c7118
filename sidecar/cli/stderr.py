"""A standard error that never makes its writer wait, and on which one repeated message cannot drown the others."""

import atexit
import io
import logging
import os
import select
import sys
import threading
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

logger = logging.getLogger(__name__)

WINDOW_S = 60.0
PER_SUBJECT = 10
#: Room for a start-up line for each oracle and decision.
PER_MESSAGE = 1000
MAX_QUEUED_BYTES = 2**20
LAST_LINES_S = 2.0


class RepeatLimit(logging.Filter):
    """Passes the first few of each message in a window, and then says how many it held back.

    A message's first argument, such as an oracle's name, is its subject, and each subject has its own limit.
    """

    def __init__(self, window_s: float = WINDOW_S) -> None:
        super().__init__()
        self._window_s = window_s
        self._window_ends = 0.0
        self._lock = threading.RLock()
        self._shown: Counter[Hashable] = Counter()
        #: By message: how many, and the last of them.
        self._held: dict[Hashable, tuple[int, str]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == logger.name:
            return True
        message, subject = _message_and_subject(record)
        with self._lock:
            now = time.monotonic()
            if now >= self._window_ends:
                self._window_ends = now + self._window_s
                self._shown.clear()
            if self._shown[message] < PER_MESSAGE and self._shown[message, subject] < PER_SUBJECT:
                self._shown.update([message, (message, subject)])
                return True
            if not self._held:
                timer = threading.Timer(self._window_ends - now, self.report)
                timer.daemon = True
                timer.start()
            count, _ = self._held.get(message, (0, ""))
            self._held[message] = count + 1, _first_line(record)
            return False

    def report(self) -> None:
        with self._lock:
            held, self._held = self._held, {}
        for count, last in held.values():
            logger.warning("held back %d repeated lines, of which the last was: %s", count, last)


def _first_line(record: logging.LogRecord) -> str:
    try:
        return record.getMessage().partition("\n")[0]
    except (TypeError, ValueError):
        # Unlike a handler's error, a filter's would reach the code that logged.
        return str(record.msg)


def _message_and_subject(record: logging.LogRecord) -> tuple[Hashable, str | None]:
    # asyncio formats its messages before it logs them, so only where they come from shows that they repeat.
    if not record.args or not isinstance(record.args, tuple):
        return (record.pathname, record.lineno), None
    # A traceback is the same bug, whichever consult met it.
    return (record.name, str(record.msg)), None if record.exc_info else str(record.args[0])


def unblock_stderr() -> None:
    """Replace the stream itself: warnings, exception hooks and a last error message go there without `logging`."""
    original = sys.__stderr__
    if sys.stderr is not original or original is None:
        return
    queued = QueuedOutput(original.fileno())
    sys.stderr = io.TextIOWrapper(queued, original.encoding, "backslashreplace", line_buffering=True)
    atexit.register(queued.drain, LAST_LINES_S)


class QueuedOutput(io.BufferedIOBase):
    """Writes to a descriptor on a thread. What does not fit in the queue is dropped, and that is said later."""

    name = "<stderr>"

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # Both are reentrant, since a finalizer or a signal handler may write in the middle of a write.
        self._queue: SimpleQueue[bytes | threading.Event] = SimpleQueue()
        self._counting = threading.RLock()
        self._queued_bytes = 0
        self._dropped_lines = 0
        threading.Thread(target=self._run, name="stderr", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, buffer: Any, /) -> int:
        text = bytes(buffer)
        with self._counting:
            if self._queued_bytes < MAX_QUEUED_BYTES:
                self._queued_bytes += len(text)
                self._queue.put(text)
            else:
                self._dropped_lines += text.count(b"\n")
        return len(text)

    def drain(self, patience_s: float) -> None:
        self._queue.put(reached := threading.Event())
        reached.wait(patience_s)

    def _run(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            self._send(item)
            with self._counting:
                self._queued_bytes -= len(item)
                dropped = 0 if self._queued_bytes else self._dropped_lines
                self._dropped_lines -= dropped
            if dropped:
                self._send(f"sidecar: dropped {dropped} lines, because standard error was not being read\n".encode())

    def _send(self, text: bytes) -> None:
        # If the reader has gone, there is nobody to tell.
        with suppress(OSError):
            while text:
                try:
                    text = text[os.write(self._descriptor, text) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
