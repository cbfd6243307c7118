"""A real Redis or Valkey server on loopback, which asks for a password."""

import signal

from tests.support.harness import free_port
from tests.support.shared import program

PASSWORD = "sesame0123456789"


class BudgetStore:
    def __init__(self, processes, password=PASSWORD):
        self._processes, self._password, self.port = processes, password, free_port()
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        """Empty each time, since it saves nothing."""
        flags = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--requirepass", self._password]
        self._process = self._processes.spawn(program("valkey-server", "redis-server"), *flags)
        self._process.wait_for("Ready to accept connections")

    def kill(self):
        self._process.kill()

    def hang(self):
        self._process.popen.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.popen.send_signal(signal.SIGCONT)
