"""A sidecar with a fifth of a core, under more load than it can serve."""

import ctypes
import os
import re
import selectors
import signal
import socket
import time
from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tests.bench import callers
from tests.bench.rig import UNDER_TEST
from tests.support.harness import read_log

#: As a container's CPU limit of 200m is enforced.
PERIOD_S, QUOTA_S = 0.1, 0.02
ON_TIME, TARGET = 1.2, 0.95
#: A caller hangs up after this many deadlines.
PATIENCE = 2
ANSWERS = ("applied", "answered")
_REASON = re.compile(rb"Sidecar-Reason: (\w+)")
_LENGTH = re.compile(rb"Content-Length: (\d+)")


@dataclass
class Call:
    due: float
    received: bytes = b""
    is_over: bool = False
    took_s: float = float("inf")
    reason: str = "no reply"


@contextmanager
def throttled(server):
    """From a process of its own, whose timing the load generator cannot disturb."""
    pid, parent = server.process.popen.pid, os.getpid()
    if not (throttle := os.fork()):
        try:
            _enforce_quota(pid, while_parent_is=parent)
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.kill(throttle, signal.SIGKILL)
        os.waitpid(throttle, 0)
        os.kill(pid, signal.SIGCONT)


def _enforce_quota(pid, while_parent_is):
    """As the kernel does: stop the process for the rest of a period once it has used its quota, and carry any debt."""
    # On the same core, each look interrupts the process, which brings its CPU clock up to date.
    os.sched_setaffinity(0, UNDER_TEST)
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    used_s = partial(time.clock_gettime, clock.value)
    allowed_s, period_ends = used_s(), time.monotonic()
    while os.getppid() == while_parent_is:
        allowed_s, period_ends = min(allowed_s, used_s()) + QUOTA_S, period_ends + PERIOD_S
        while (left_s := min(allowed_s - used_s(), period_ends - time.monotonic())) > 0:
            time.sleep(max(left_s, 0.001))
        if (left_s := period_ends - time.monotonic()) > 0:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(left_s)
            os.kill(pid, signal.SIGCONT)


class OpenLoop:
    """Calls go out when they are due, on an idle connection or else a new one, however many are unanswered."""

    def __init__(self, server, patience_s):
        self._address, self._request = ("127.0.0.1", server.port), callers.request(server, server.body)
        self._patience_s, self._selector = patience_s, selectors.DefaultSelector()
        self._idle, self._under_way = {}, deque()
        self.opened = 0

    def run(self, rate, seconds):
        began = time.monotonic() + 0.1
        calls = [Call(began + number / rate) for number in range(int(rate * seconds))]
        waiting = deque(calls)
        while waiting or self._under_way:
            while waiting and waiting[0].due <= time.monotonic():
                self._send(waiting.popleft())
            for key, events in self._selector.select(0.001):
                (self._write if events & selectors.EVENT_WRITE else self._read)(key.fileobj, key.data)
            self._hang_up_on_the_overdue()
        for connection in list(self._idle):
            self._close(connection)
        self._selector.close()
        return calls

    def _send(self, call):
        if self._idle:
            self._write(connection := self._idle.popitem()[0], call)
        else:
            self.opened += 1
            (connection := socket.socket()).setblocking(False)
            connection.connect_ex(self._address)
            self._selector.register(connection, selectors.EVENT_WRITE, call)
        self._under_way.append((call, connection))

    def _write(self, connection, call):
        try:
            connection.sendall(self._request)
            self._selector.modify(connection, selectors.EVENT_READ, call)
        except OSError:
            self._close(connection, call)

    def _read(self, connection, call):
        try:
            data = connection.recv(65536)
        except OSError:
            data = b""
        if not data:
            self._close(connection, call)
            return
        call.received += data
        head, _, body = call.received.partition(b"\r\n\r\n")
        if (length := _LENGTH.search(head)) and len(body) >= int(length[1]):
            call.is_over, call.received = True, b""
            if reason := _REASON.search(head):
                call.took_s, call.reason = time.monotonic() - call.due, reason[1].decode()
            self._idle[connection] = None
            if b"Connection: close" in head:
                self._close(connection)

    def _hang_up_on_the_overdue(self):
        while self._under_way:
            call, connection = self._under_way[0]
            if not call.is_over:
                if time.monotonic() < call.due + self._patience_s:
                    return
                self._close(connection, call)
            self._under_way.popleft()

    def _close(self, connection, call=None):
        if call:
            call.is_over = True
        self._idle.pop(connection, None)
        self._selector.unregister(connection)
        connection.close()


def starved(rig, given):
    seconds = 5 * given.seconds
    print(f"\nA fifth of a core, an instant oracle, and {seconds} s of calls on a fixed schedule")
    print(f"Target at twice capacity: {TARGET:.0%} on time (within {ON_TIME} deadlines), and every consult logged")
    for route in ("decide", "proxy"):
        server = rig.sidecar(route)
        rig.wrk(server, 64, 1)
        with throttled(server):
            capacity = rig.wrk(server, 64, 2 * given.seconds)[0] / (2 * given.seconds)
        _stop(server)
        print(f"{server.name}: capacity {capacity:.0f} a second")
        for load, deadline_ms in ((0.5, 500), (2, 500), (2, 2000)):
            server = rig.sidecar(route, deadline_ms=deadline_ms)
            with throttled(server):
                calling = OpenLoop(server, PATIENCE * deadline_ms / 1000)
                calls = calling.run(load * capacity, seconds)
            time.sleep(1)
            _stop(server)
            records = read_log(rig.directory / str(server.port) / "consults", "consult")
            report = _report(calls, Counter(record["reason"] for record in records), deadline_ms / 1000)
            print(f"  {load:>3} x, deadline {deadline_ms:>4} ms: {report}; {calling.opened} connections", flush=True)


def _stop(server):
    server.process.popen.terminate()
    server.process.popen.wait(30)


def _report(calls, logged, deadline_s):
    on_time = [call for call in calls if call.took_s <= ON_TIME * deadline_s]
    answered = sum(call.reason in ANSWERS for call in on_time)
    applied_late = logged["applied"] - sum(call.reason == "applied" for call in on_time)
    p50, p99 = (callers.percentile([call.took_s for call in calls], share) * 1000 for share in (0.5, 0.99))
    return (
        f"{len(on_time) / len(calls):6.1%} on time, {answered / len(calls):6.1%} answered,"
        f" p50 {p50:.0f} ms, p99 {p99:.0f} ms; {logged.total()} records of {len(calls)} requests,"
        f" {applied_late} applied late; {dict(logged)}"
    )
