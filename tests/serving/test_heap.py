"""In a process of its own, since it is about that process's resident memory."""

import platform
import sys

import pytest

HOLES = """
import asyncio
from sidecar.runtime.offload import by_size

def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) / 256

blocks = [b"x" * size for size in [100_000, 1000] * 1000]
before = resident_mb()
del blocks[::2]
print(before - resident_mb(), before - asyncio.run(by_size(16 * 2**20, resident_mb)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="is about glibc's heap")
def test_work_on_a_large_body_does_not_come_on_top_of_bodies_that_are_gone(processes):
    by_itself, before_the_work = map(float, processes.run(command=[sys.executable, "-c", HOLES]).out.split())
    assert by_itself < 10
    assert before_the_work > 80
