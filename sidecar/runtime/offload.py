"""Work that must not happen on the event loop, and making glibc return the memory that it used."""

import asyncio
import ctypes
import platform
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def fix_heap_thresholds() -> None:
    """Left to itself, glibc raises them with use, and then keeps even the largest blocks."""
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 2**20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**21)


def trim_heap() -> None:
    """Freed blocks between live ones stay resident until this is called. It can take some milliseconds."""
    if _glibc:
        _glibc.malloc_trim(0)


#: Work on more bytes than this takes long enough to delay other consults.
LARGE = 64 * 1024
_HUGE = 2 * 2**20
_TRIM_AFTER = 4 * 2**20

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class _Worker:
    """One thread. Such work holds several copies of its body, and more would only take turns at the interpreter."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)
        self._since_trim = 0

    def run(self, size: int, work: Callable[[*Ts], T], *arguments: *Ts) -> asyncio.Future[T]:
        def trimmed_first() -> T:
            # Otherwise this work's copies would come on top of what earlier bodies have left resident.
            self._since_trim += size
            if self._since_trim > _TRIM_AFTER:
                self._since_trim = 0
                trim_heap()
            return work(*arguments)

        return asyncio.get_running_loop().run_in_executor(self._executor, trimmed_first)


_large, _huge = _Worker("large-bodies"), _Worker("huge-bodies")


async def by_size(size: int, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Do small work here and now, and large work on a thread."""
    if size <= LARGE:
        return work(*arguments)
    return await (_large if size <= _HUGE else _huge).run(size, work, *arguments)


def may_hang(work: Callable[[*Ts], T], *arguments: *Ts) -> asyncio.Future[T]:
    """For a disk or a name server: a thread of its own, which neither other work nor the exit waits for."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work(*arguments))
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, name="may-hang", daemon=True).start()
    return asyncio.wrap_future(result)
