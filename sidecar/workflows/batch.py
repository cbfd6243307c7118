"""Working through a batch of calls without flooding the oracle."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from sidecar.core.errors import BadInput

T = TypeVar("T")


@dataclass
class Pace:
    #: Calls a second, and how many may be under way.
    rate: float
    concurrency: int
    stopped: bool = False

    def __post_init__(self) -> None:
        if not self.rate > 0:
            raise BadInput(f"--rate must be above 0 calls a second, not {self.rate}")
        if not 1 <= self.concurrency <= 1000:
            raise BadInput(f"--concurrency must be from 1 to 1000, not {self.concurrency}")

    def stop(self) -> None:
        """Start no more work. What is under way finishes, since it has been paid for."""
        self.stopped = True

    async def run(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        slots, next_start = asyncio.Semaphore(self.concurrency), time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for item in items:
                await slots.acquire()
                while not self.stopped and (wait := next_start - time.monotonic()) > 0:
                    await asyncio.sleep(min(wait, 0.1))
                if self.stopped:
                    break
                next_start = time.monotonic() + 1 / self.rate
                tasks.create_task(_then(work(item), slots.release))


async def _then(work: Awaitable[None], afterwards: Callable[[], None]) -> None:
    await work
    afterwards()
