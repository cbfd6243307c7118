"""Accepting callers' connections, and keeping their number and their memory within bounds."""

import asyncio
import errno
import ipaddress
import logging
import math
import os
import resource
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, cast

from aiohttp import StreamReader, web

from sidecar.config.settings import Address
from sidecar.core.deadline import UNREAD_REPLY_S
from sidecar.core.errors import BadInput
from sidecar.runtime.bodies import has_unread_bytes

logger = logging.getLogger(__name__)

_BACKLOG = 4096


def url_of(address: Address, sockets: list[socket.socket]) -> str:
    """With the port that was really taken."""
    return f"http://{Address(address.host, sockets[0].getsockname()[1])}"


def bind(address: Address) -> list[socket.socket]:
    """One socket for each address that the host name has, all on one port. `[::]` has one in each family."""
    sockets: list[socket.socket] = []
    passed_over: list[OSError] = []
    with ExitStack() as undo:
        try:
            for family, (host, _, *scope) in _addresses_of(address):
                port = sockets[0].getsockname()[1] if sockets else address.port
                try:
                    bound = socket.create_server((host, port, *scope), family=family, backlog=_BACKLOG)
                except OSError as error:
                    passed_over.append(OSError(error.errno, os.strerror(error.errno or 0)))
                    # A machine may lack IPv6. And whoever asks for `[::]` may have given its IPv4 port to another.
                    is_extra = family == socket.AF_INET and _is_ipv6_wildcard(address.host)
                    if is_extra or error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                        continue
                    raise passed_over[-1] from None
                sockets.append(undo.enter_context(bound))
                bound.setblocking(False)
            if not sockets:
                raise passed_over[0]
        except OSError as error:
            raise BadInput(f"cannot listen on {address}: {error.strerror}") from None
        undo.pop_all()
    if any(error.errno == errno.EADDRINUSE for error in passed_over):
        logger.warning("%s serves IPv6 alone, since its port is in use on IPv4", address)
    return sockets


def _addresses_of(address: Address) -> Iterable[tuple[socket.AddressFamily, tuple[Any, ...]]]:
    if _is_ipv6_wildcard(address.host):
        return (socket.AF_INET, ("0.0.0.0", 0)), (socket.AF_INET6, ("::", 0))
    found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    return dict.fromkeys((entry[0], entry[4]) for entry in found)


def _is_ipv6_wildcard(host: str) -> bool:
    try:
        return ipaddress.IPv6Address(host).is_unspecified
    except ValueError:
        return False


#: Until a request has memory, this little is read at a time. The rest stays with the kernel, and holds its sender back.
SMALL_READ = 4096
#: What a request's head and the first reads of its body ordinarily come to.
USUAL_UNRESERVED = 4 * SMALL_READ
_LARGE_READ = 2**16
#: Linux's `struct tcp_info`, as far as `tcpi_last_data_recv`: the milliseconds since data last arrived.
_TCP_INFO = struct.Struct("52xI")
#: The kernel counts those in ticks of up to this length.
_KERNEL_TICK_S = 0.01


class Connection(asyncio.BufferedProtocol):
    def __init__(self, listener: "Listener", http: asyncio.Protocol, accepted: socket.socket) -> None:
        self.listener, self._http, self._socket = listener, http, accepted
        self._transport: asyncio.Transport | None = None
        self._unread_timer: asyncio.TimerHandle | None = None
        self._body: StreamReader | None = None
        #: Whether the request under way has memory reserved for its body.
        self.has_memory: Callable[[], bool] | None = None
        #: Bytes received since the last reply that no reservation covers: heads, mostly.
        self.unreserved = 0
        #: When the next request began to arrive.
        self.head_since: float | None = None

    def begin(self, body: StreamReader) -> None:
        self._body, self.head_since = body, None
        self.listener.idle.pop(self, None)

    def end(self) -> None:
        self.has_memory = None
        self._set_unreserved(0)
        if self._transport:
            self.listener.idle[self] = time.monotonic()

    @property
    def is_sending(self) -> bool:
        return self._transport is not None and has_unread_bytes(self._transport)

    def quiet_for_s(self) -> float:
        """For at least this long no data has arrived. Only Linux tells."""
        if sys.platform != "linux":
            return 0.0
        try:
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        except OSError:
            return 0.0
        return max(float(_TCP_INFO.unpack(info)[0]) / 1000 - _KERNEL_TICK_S, 0.0)

    def abort(self) -> None:
        if transport := self._transport:
            self._forget()
            transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.listener.connections.add(self)
        self.listener.idle[self] = time.monotonic()
        self._http.connection_made(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        # With no request under way, the rest of a body is only read to be thrown away.
        may_read_much = (self.has_memory and self.has_memory()) or self in self.listener.idle
        return self.listener.buffer[: _LARGE_READ if self._is_in_body and may_read_much else SMALL_READ]

    def buffer_updated(self, nbytes: int) -> None:
        data = bytes(self.listener.buffer[:nbytes])
        if not self._is_in_body:
            self.head_since = self.head_since or time.monotonic()
            self._set_unreserved(self.unreserved + nbytes)
        if self._transport:
            self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._unread_timer = asyncio.get_running_loop().call_later(UNREAD_REPLY_S, self.abort)
        self._http.pause_writing()

    def resume_writing(self) -> None:
        if self._unread_timer:
            self._unread_timer.cancel()
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._http.connection_lost(exc)

    @property
    def _is_in_body(self) -> bool:
        return self._body is not None and not self._body.is_eof()

    def _set_unreserved(self, size: int) -> None:
        was, self.unreserved = self.unreserved, size
        if size > USUAL_UNRESERVED or was > USUAL_UNRESERVED:
            self.listener.count_excess(max(size - USUAL_UNRESERVED, 0) - max(was - USUAL_UNRESERVED, 0))

    def _forget(self) -> None:
        self._transport = None
        self._set_unreserved(0)
        self.listener.connections.discard(self)
        self.listener.idle.pop(self, None)
        if self._unread_timer:
            self._unread_timer.cancel()


MOST_CONNECTIONS = 3000
#: For a request's head to arrive, from its first byte.
HEAD_S = 10.0
#: A connection that has been quiet for less than this may be about to send, and is not evicted.
_LEAST_IDLE_S = 0.25
#: For calls to oracles, the log, and the admin address.
_SPARE_DESCRIPTORS = 384
#: What all unusually long heads together may hold beyond the ordinary.
_MOST_EXCESS = 8 * 2**20
_MANY_HEADERS = 40
_LONGER_THAN_ANY_DRAIN_S = 3600
_ACCEPTS_A_TURN = 128

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Listener:
    def __init__(self, handler: Handler, sockets: list[socket.socket], most: int) -> None:
        self.connections: set[Connection] = set()
        #: Those with no request under way, and since when, the oldest first.
        self.idle: dict[Connection, float] = {}
        #: What they all read into.
        self.buffer = memoryview(bytearray(2**16))
        self._handler, self._sockets = handler, sockets
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = most if descriptors < 0 else min(most, max(descriptors - _SPARE_DESCRIPTORS, descriptors // 2))
        self._loop = asyncio.get_running_loop()
        # Bodies are inflated by our own code, which stops at the limit.
        self.http = web.Server(self._serve, access_log=None, auto_decompress=False, read_bufsize=SMALL_READ // 2)
        self._opening: set[asyncio.Task[None]] = set()
        self._excess = 0
        self._keeps_alive_from = 0.0
        self._resumption: asyncio.TimerHandle | None = None
        self._sweeper = self._loop.call_later(HEAD_S / 4, self._sweep)
        self._start_accepting()

    @property
    def keeps_alive(self) -> bool:
        return time.monotonic() >= self._keeps_alive_from

    def count_excess(self, change: int) -> None:
        self._excess += change
        if change > 0 and self._excess > _MOST_EXCESS:
            max(self.connections, key=lambda connection: connection.unreserved).abort()

    def stop(self) -> None:
        self._sweeper.cancel()
        self._keeps_alive_from = math.inf
        self._stop_accepting()
        for listening in self._sockets:
            listening.close()

    def abort_all(self) -> None:
        for task in self._opening:
            task.cancel()
        for connection in list(self.connections):
            connection.abort()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if (connection := connection_of(request)) is None:
            return await self._handler(request)
        connection.begin(request.content)
        try:
            response = await self._handler(request)
            if not response.prepared and must_close_after(request):
                response.force_close()
            return response
        finally:
            connection.end()

    def _start_accepting(self) -> None:
        for listening in self._sockets:
            self._loop.add_reader(listening.fileno(), self._accept, listening)

    def _stop_accepting(self) -> None:
        if self._resumption:
            self._resumption.cancel()
        for listening in self._sockets:
            self._loop.remove_reader(listening.fileno())

    def _accept(self, listening: socket.socket) -> None:
        """Many in a turn. uvloop's own server takes one, so under load a new caller would wait for seconds."""
        for attempt in range(_ACCEPTS_A_TURN):
            # Only the first time round is it sure that a caller is waiting.
            if len(self.connections) + len(self._opening) >= self._most and (attempt or not self._make_way()):
                return
            try:
                accepted, _ = listening.accept()
            except (BlockingIOError, InterruptedError, ConnectionAbortedError):
                return
            except OSError as error:
                logger.warning("cannot accept a connection: %s", error.strerror)
                self._make_way()
                return
            task = self._loop.create_task(self._open(accepted))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: Connection(self, self.http(), accepted), accepted)
        except OSError:
            accepted.close()

    def _make_way(self) -> bool:
        if not (evicted := self._evict()):
            self._let_callers_wait()
        return evicted

    def _evict(self) -> bool:
        oldest = next((each for each in self.idle if not each.is_sending), None)
        if oldest is None or time.monotonic() - self.idle[oldest] < _LEAST_IDLE_S:
            return False
        oldest.abort()
        return True

    def _let_callers_wait(self) -> None:
        """Meanwhile each reply ends its connection, so that those who wait get a turn."""
        self._stop_accepting()
        self._keeps_alive_from = time.monotonic() + 0.02
        self._resumption = self._loop.call_later(0.02, self._start_accepting)

    def _sweep(self) -> None:
        now = time.monotonic()
        for connection, idle_since in list(self.idle.items()):
            if connection.head_since and now - max(connection.head_since, idle_since) > HEAD_S:
                connection.abort()
        self._sweeper = self._loop.call_later(HEAD_S / 4, self._sweep)


def connection_of(request: web.BaseRequest) -> Connection | None:
    """None once the caller has gone."""
    protocol = (transport := request.transport) and transport.get_protocol()
    return protocol if isinstance(protocol, Connection) else None


def waited_unseen_s(request: web.BaseRequest) -> float:
    """How long a request has already spent in the accept queue, the socket's buffer and the event loop's queue."""
    connection = connection_of(request)
    return connection.quiet_for_s() if connection else 0.0


def must_close_after(request: web.BaseRequest) -> bool:
    if (connection := connection_of(request)) is None:
        return False
    # aiohttp keeps a connection's last request in memory for as long as the connection idles.
    is_heavy = connection.unreserved > USUAL_UNRESERVED or len(request.headers) > _MANY_HEADERS
    return is_heavy or not connection.listener.keeps_alive


@asynccontextmanager
async def listening(
    handler: Handler, address: Address, drain_s: Callable[[], float] = lambda: 0.1, most: int = MOST_CONNECTIONS
) -> AsyncIterator[str]:
    """Serve at the URL given, and after the block let the requests under way finish, for at most `drain_s`."""
    sockets = bind(address)
    listener = Listener(handler, sockets, most)
    runner = web.ServerRunner(listener.http, shutdown_timeout=_LONGER_THAN_ANY_DRAIN_S)
    await runner.setup()
    try:
        yield url_of(address, sockets)
    finally:
        listener.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_s()):
                # aiohttp's own shutdown would ignore the rest of a body that is still arriving.
                while len(listener.idle) < len(listener.connections):
                    await asyncio.sleep(0.01)
                await runner.cleanup()
        listener.abort_all()
