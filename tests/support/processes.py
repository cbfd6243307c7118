"""Real processes, started on loopback and ended by their id."""

import asyncio
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.harness import KEY, Ran
from tests.support.shared import ROOT

SIDECAR = [sys.executable, "-m", "sidecar"]


def environment(more=None):
    """Child processes get this checkout's code, and the same guard against leaving loopback as the tests."""
    search = os.pathsep.join([str(ROOT), str(ROOT / "tests" / "support" / "guard")])
    merged = {**os.environ, "PYTHONPATH": search, "JEV_KEY": KEY, "NO_COLOR": "1", **(more or {})}
    return {name: value for name, value in merged.items() if value is not None}


def wait_until(condition, patience_s=60, what="a condition"):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


@dataclass
class Process:
    popen: subprocess.Popen
    output_path: Path
    url: str | None = None

    @property
    def output(self):
        return self.output_path.read_text(errors="replace")

    def wait_for(self, pattern, patience_s=60):
        def seen():
            ended = self.popen.poll() is not None
            found = re.search(pattern, self.output)
            assert found or not ended, f"ended with {self.popen.returncode}:\n{self.output}"
            return found

        return wait_until(seen, patience_s, repr(pattern))

    def stop(self, patience_s=30):
        self.popen.terminate()
        try:
            return self.popen.wait(patience_s)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        self.popen.kill()
        return self.popen.wait()


class Processes:
    def __init__(self, directory):
        self.directory = directory
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            process.stop(5)

    def spawn(self, *command, env=None, **options):
        path = self.directory / f"process-{len(self._started)}.out"
        with path.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
            options = {"cwd": self.directory, "env": environment(env), **streams, **options}
            self._started.append(Process(subprocess.Popen(list(map(str, command)), **options), path))
        return self._started[-1]

    def serve(self, *arguments, command=SIDECAR, **options):
        process = self.spawn(*command, "serve", *arguments, **options)
        process.url = process.wait_for(r"listening on (\S+)\n")[1]
        return process

    def run(self, *arguments, env=None, command=SIDECAR, timeout=180):
        full = [*command, *map(str, arguments)]
        options = {"cwd": self.directory, "env": environment(env), "stdin": subprocess.DEVNULL, "timeout": timeout}
        done = subprocess.run(full, capture_output=True, text=True, **options)
        return Ran(done.returncode, done.stdout, done.stderr)

    async def run_beside(self, *arguments, **options):
        """Without blocking the servers on the test's own event loop."""
        return await asyncio.to_thread(self.run, *arguments, **options)
