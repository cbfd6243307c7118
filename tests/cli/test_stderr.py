import asyncio
import logging
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from sidecar.cli import stderr
from tests.support.harness import caller, eventually, free_port, write_config
from tests.support.oracle import PIN
from tests.support.processes import SIDECAR, wait_until

PRELUDE = "import logging, sys; from sidecar.cli.common import log_to_stderr; log_to_stderr()\n"


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    with open(reader, "rb") as reading, open(writer, "wb") as writing:
        yield reading, writing


@pytest.fixture
def limited(caplog):
    limit = stderr.RepeatLimit(window_s=0.5)
    caplog.handler.addFilter(limit)
    yield logging.getLogger("sidecar.test")
    caplog.handler.removeFilter(limit)
    limit.report()


async def test_serving_goes_on_while_nobody_reads(full_pipe, processes, oracle, stack, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    write_config(tmp_path, oracle.url, listen=address)
    served = processes.spawn(*SIDECAR, "serve", stderr=full_pipe[1])
    sidecar = await caller(stack, f"http://{address}")

    async def is_healthy():
        with suppress(OSError):
            return (await sidecar.request("GET", "/healthz")).status == 200

    await eventually(is_healthy)
    for oracle.model in ["another-model", PIN] * 30:
        assert (await sidecar.decide()).status == 200
    assert await is_healthy()
    assert await asyncio.to_thread(served.stop) == 0


def test_no_writer_waits_for_a_full_pipe_and_nor_does_the_exit(full_pipe, processes):
    script = """
import threading, warnings
from sidecar.cli import stderr
warnings.warn("a warning")
logging.getLogger("asyncio").error("from a library")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start()
thread.join()
print("x" * 2 * stderr.MAX_QUEUED_BYTES, file=sys.stderr)
sys.stderr.write("left for the last flush")
sys.exit(7)
"""
    assert processes.spawn(sys.executable, "-c", PRELUDE + script, stderr=full_pipe[1]).popen.wait(30) == 7


def test_last_lines_are_shown_in_order_with_the_final_error(processes):
    script = "for n in range(900): logging.warning('line %d', n)\nsys.exit('the final error')"
    lines = processes.run("-c", PRELUDE + script, command=[sys.executable]).err.splitlines()
    assert [line.split()[-1] for line in lines] == [*map(str, range(900)), "error"]


def test_a_reader_that_has_gone_does_not_change_the_exit_code(processes):
    child = processes.spawn(sys.executable, "-c", PRELUDE + "logging.error('unheard')", stderr=subprocess.PIPE)
    child.popen.stderr.close()
    assert child.popen.wait(30) == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_dropped_lines_are_counted_and_said_once_the_pipe_drains(blocking, full_pipe, monkeypatch):
    reading, writing = full_pipe
    os.set_blocking(writing.fileno(), blocking)
    monkeypatch.setattr(stderr, "MAX_QUEUED_BYTES", 3 * len(b"line\n"))
    output = stderr.QueuedOutput(writing.fileno())
    for _ in range(10):
        output.write(b"line\n")
    lines = (line for line in reading if line != b"\n")
    assert [next(lines) for _ in range(3)] == [b"line\n"] * 3
    assert b"dropped 7 lines" in next(lines)


def test_repeats_are_held_back_and_counted(limited, caplog):
    for number in range(50):
        limited.warning("oracle %s answered as %r", "jev", f"model-{number}")
    wait_until(lambda: "held back" in caplog.text, 10)
    assert len(caplog.messages) == stderr.PER_SUBJECT + 1
    assert re.fullmatch(r"held back 40 repeated lines, .*: oracle jev answered as 'model-49'", caplog.messages[-1])
    limited.warning("oracle %s answered as %r", "jev", "a later model")
    assert "a later model" in caplog.text


def test_lines_about_different_things_are_all_shown(limited, caplog):
    for number in range(300):
        limited.warning("decision %s (%s)", f"d{number}", "shadow")
    assert len(caplog.messages) == 300


def test_one_bug_met_by_many_consults_is_a_repeat(limited, caplog):
    for number in range(50):
        limited.error("internal error in consult %s", number, exc_info=ValueError())
    assert caplog.text.count("ERROR") == stderr.PER_SUBJECT


def test_what_was_held_back_is_said_at_exit(processes):
    ran = processes.run("-c", PRELUDE + "for n in range(25): logging.error(f'task {n}')", command=[sys.executable])
    assert "held back 15 repeated lines" in ran.err
