"""The pool of connections to HTTP oracles.

HTTP/1.1 ties a reply to its request by order alone. One unasked reply on a pooled connection would be read as the
next caller's, and that caller's as the one after.

This relies on three parts of aiohttp that are public but undocumented: `ClientRequest.connection_key`,
`Connection.add_callback` and `protocol.should_close`. tests/oracles/test_pool.py fails if they change.
"""

import asyncio
import math
import socket
import time
from collections import defaultdict, deque
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection

from sidecar.runtime.bodies import has_unread_bytes
from sidecar.runtime.offload import may_hang


class Resolver(AbstractResolver):
    """The event loop's own look-ups share a few threads that the exit waits for, so one that hangs holds up all."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return await may_hang(_look_up, host, port, family)

    async def close(self) -> None:
        """There is nothing to release."""


def _look_up(host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
    numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
    return [
        ResolveResult(
            hostname=host,
            # Unlike the address itself, this keeps the interface of a link-local one.
            host=socket.getnameinfo(address, numeric)[0],
            port=port,
            family=found_family,
            proto=protocol,
            flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
        )
        for found_family, _, protocol, _, address in socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)
    ]


#: An idle connection is kept this long, which is longer than the vendors' SDKs keep theirs.
IDLE_S = 60.0
#: A connect that a deadline cut off may go on for this long, and this many may do so for one address.
LATE_CONNECT_S = 10.0
MOST_LATE_CONNECTS = 16
# An unasked reply that crosses a request looks like its answer, but splits one wait in two, so that one of the next two
# replies comes in half the usual time or less. Such a connection rests until any reply that it still owes has come.
_SUSPICIOUSLY_EARLY, _RESTS_FOR = 0.6, 3
_LEAST_USUAL_S = 0.01
# What a busy server or network may add to a round trip.
_JITTER_S = 0.1


class StaleConnection(aiohttp.ServerDisconnectedError):
    """The oracle had given up on the connection before the request could be sent."""


class Loan(msgspec.Struct, frozen=True):
    transport: asyncio.Transport
    #: The oracle may have closed a pooled connection meanwhile, which shows within a round trip. If it ends any later,
    #: the oracle has held the request, and may bill it.
    stale_within_s: float


#: The connection that this task was last given.
last_loan: ContextVar[Loan | None] = ContextVar("last_loan", default=None)


class Pool(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        keeping: dict[str, Any] = {} if options.get("force_close") else {"keepalive_timeout": IDLE_S}
        # With a limit, calls would queue here unseen. max_in_flight is the limit.
        super().__init__(limit=0, resolver=Resolver(), **keeping | options)
        self._late: dict[asyncio.Task[Connection], int] = {}
        self._idle: defaultdict[int, set[asyncio.Transport]] = defaultdict(set)
        self._recent_s: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=7))
        self._quickest_handshake_s: dict[int, float] = {}
        self._resting: dict[Connection, asyncio.TimerHandle] = {}

    async def connect(self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any) -> Connection:
        address = hash(req.connection_key)
        while True:
            began = time.monotonic()
            connecting = super().connect(req, *arguments, **options)
            # A shield costs a task, which taking a connection from the pool does not need.
            is_pooled = any(not transport.is_closing() for transport in self._idle[address])
            connection = await (connecting if is_pooled else self._shielded(connecting, address))
            if (transport := connection.transport) is None or (protocol := connection.protocol) is None:
                connection.close()
                raise StaleConnection
            if reused := isinstance(idle := transport.get_protocol(), _Idle):
                if (rest_s := idle.rests_until - time.monotonic()) > 0:
                    self._rest(connection, rest_s)
                    continue
                idle.end()
            if not (protocol.should_close or (reused and has_unread_bytes(transport))):
                break
            transport.abort()
            connection.close()
            if not reused:
                raise aiohttp.ClientPayloadError("the oracle replied before it was asked")
        # Only a question shows how long a reply usually takes.
        lent_at = time.monotonic() if req.method == "POST" else None
        connection.add_callback(partial(self._on_release, connection, address, lent_at))
        handshakes = self._quickest_handshake_s
        if not reused:
            handshakes[address] = min(time.monotonic() - began, handshakes.get(address, math.inf))
        last_loan.set(Loan(transport, handshakes.get(address, 0) + _JITTER_S if reused else -math.inf))
        return connection

    async def close(self, **options: Any) -> None:
        for task in list(self._late):
            task.cancel()
        for connection in list(self._resting):
            self._end_rest(connection)
        await super().close(**options)

    async def _shielded(self, connecting: Any, address: int) -> Connection:
        """If the deadline threw each handshake away, an oracle far enough off would never be reached again."""
        task: asyncio.Task[Connection] = asyncio.ensure_future(connecting)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            has_room = sum(other == address for other in self._late.values()) < MOST_LATE_CONNECTS
            timer = asyncio.get_running_loop().call_later(LATE_CONNECT_S if has_room else 0, task.cancel)
            if has_room:
                self._late[task] = address
            task.add_done_callback(partial(self._adopt, address, timer))
            raise

    def _adopt(self, address: int, timer: asyncio.TimerHandle, task: asyncio.Task[Connection]) -> None:
        timer.cancel()
        self._late.pop(task, None)
        if not task.cancelled() and task.exception() is None:
            self._on_release(task.result(), address)
            task.result().release()

    def _rest(self, connection: Connection, rest_s: float) -> None:
        self._resting[connection] = asyncio.get_running_loop().call_later(rest_s, self._end_rest, connection)

    def _end_rest(self, connection: Connection) -> None:
        self._resting.pop(connection).cancel()
        connection.release()

    def _rests_until(self, address: int, lent_at: float) -> float:
        now, recent = time.monotonic(), self._recent_s[address]
        usual_s = sorted(recent)[(len(recent) - 1) // 2] if len(recent) > 1 else 0.0
        recent.append(now - lent_at)
        is_early = usual_s > _LEAST_USUAL_S and now - lent_at < _SUSPICIOUSLY_EARLY * usual_s
        return now + _RESTS_FOR * usual_s if is_early else 0.0

    def _on_release(self, connection: Connection, address: int, lent_at: float | None = None) -> None:
        transport, protocol, task = connection.transport, connection.protocol, asyncio.current_task()
        if transport is None or protocol is None or transport.is_closing():
            return
        if protocol.should_close or transport.get_write_buffer_size() or (task and task.cancelling()):
            # A polite close would wait on an oracle that hangs.
            transport.abort()
        elif not isinstance(transport.get_protocol(), _Idle):
            rests_until = self._rests_until(address, lent_at) if lent_at else 0.0
            _Idle(transport, protocol, self._idle[address], rests_until)


class _Idle(asyncio.Protocol):
    """Stands in for aiohttp's protocol while a connection is pooled, and ends it on any byte, even half a loan."""

    def __init__(
        self, transport: asyncio.Transport, owner: asyncio.Protocol, idle: set[asyncio.Transport], rests_until: float
    ) -> None:
        self._transport, self._owner, self._idle = transport, owner, idle
        self.rests_until = rests_until
        # One that rests is not counted on: a new connection may have to be opened in its place.
        if not rests_until:
            idle.add(transport)
        transport.set_protocol(self)

    def end(self) -> None:
        self._idle.discard(self._transport)
        self._transport.set_protocol(self._owner)

    def data_received(self, data: bytes) -> None:
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.discard(self._transport)
        self._owner.connection_lost(exc)
