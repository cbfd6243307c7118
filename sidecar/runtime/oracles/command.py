"""A local program as an oracle: the request on standard input, the reply on standard output, and no shell."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import IO

from sidecar.config.settings import OracleSettings
from sidecar.core.reasons import Reason
from sidecar.runtime.offload import may_hang
from sidecar.runtime.oracles.transport import Call, Failure, Reply

_STDERR_KEPT = 300
_CHUNK = 2**16


class CommandTransport:
    def __init__(self, settings: OracleSettings) -> None:
        self._settings = settings

    async def send(self, call: Call) -> Reply:
        # Not asyncio's subprocesses: they start on the loop, and a deadline that falls then leaves children behind.
        starting = may_hang(_Program, self._settings)
        try:
            program = await asyncio.shield(starting)
            output, complaint = await _Pipes(program.process, call.body, self._settings.max_reply_bytes).run()
        finally:
            starting.add_done_callback(_end)
        if (status := program.process.returncode) == 0:
            return Reply(200, output)
        if output.lstrip().startswith(b"{"):
            return Reply(0, output)
        said = complaint.decode(errors="replace").strip()
        raise Failure(Reason.UPSTREAM_ERROR, f"the command ended with status {status}", said)


class _Program:
    """A started command, in a process group of its own."""

    def __init__(self, settings: OracleSettings) -> None:
        theirs = None
        self._lifeline: int | None = None
        try:
            theirs, self._lifeline = os.pipe()
            self.process = subprocess.Popen(
                settings.command or (),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=settings.directory,
                env=settings.environment,
                start_new_session=True,
                pass_fds=[theirs],
            )
            _kill_on_hang_up(theirs, self.process.pid)
        except (OSError, ValueError) as error:
            self._hang_up()
            raise Failure(Reason.UNREACHABLE, f"cannot start the command: {error}") from None
        finally:
            if theirs is not None:
                os.close(theirs)

    def end(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self._hang_up()
        for pipe in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            pipe.close()
        _reap(self.process)

    def _hang_up(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)


def _kill_on_hang_up(pipe: int, group: int) -> None:
    """Have Linux kill the group when the pipe's other end closes, as it does even if the sidecar is killed."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _end(started: asyncio.Future[_Program]) -> None:
    if not started.cancelled() and started.exception() is None:
        started.result().end()


class _Pipes:
    """Feeds a process and collects its output until it ends, without blocking the loop."""

    def __init__(self, process: subprocess.Popen[bytes], request: bytes, limit: int) -> None:
        self._process = process
        self._unsent = memoryview(request)
        self._limit = limit
        self._output, self._complaint = bytearray(), bytearray()
        self._loop = asyncio.get_running_loop()
        self._progress = asyncio.Event()

    async def run(self) -> tuple[bytes, bytes]:
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        with ExitStack() as pipes:
            for pipe in (process.stdin, process.stdout, process.stderr):
                os.set_blocking(pipe.fileno(), False)
                pipes.callback(self._close, pipe)
            self._loop.add_writer(process.stdin.fileno(), self._feed, process.stdin)
            self._loop.add_reader(process.stdout.fileno(), self._drain, process.stdout, self._output)
            self._loop.add_reader(process.stderr.fileno(), self._drain, process.stderr, self._complaint)
            # The end of the process counts, not the end of its output: a child that it left may hold the pipe open.
            while process.poll() is None and len(self._output) <= self._limit:
                self._progress.clear()
                timer = self._loop.call_later(0.001 if process.stdout.closed else 0.02, self._progress.set)
                await self._progress.wait()
                timer.cancel()
            while self._drain(process.stdout, self._output):
                pass
            self._drain(process.stderr, self._complaint)
        if len(self._output) > self._limit:
            raise Failure(Reason.MALFORMED, "the command's output is larger than max_body_mb")
        return bytes(self._output), bytes(self._complaint)

    def _feed(self, pipe: IO[bytes]) -> None:
        try:
            self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent[:_CHUNK]) :]
        except BlockingIOError:
            return
        except OSError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._close(pipe)

    def _drain(self, pipe: IO[bytes], into: bytearray) -> bool:
        """Read what is there, and say whether there may be more."""
        if pipe.closed:
            return False
        try:
            chunk = os.read(pipe.fileno(), _CHUNK)
        except BlockingIOError:
            return False
        into += chunk
        del self._complaint[:-_STDERR_KEPT]
        if not chunk or len(into) > self._limit:
            self._close(pipe)
            self._progress.set()
        return not pipe.closed

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._loop.remove_reader(pipe.fileno())
            self._loop.remove_writer(pipe.fileno())
            pipe.close()


def _reap(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        asyncio.get_running_loop().call_later(0.01, _reap, process)
