"""An oracle behind HTTP. aiohttp's errors become reasons here, and go no further.

This uses aiohttp's connector (pool, DNS, TLS, proxies) and its reply parser, without `ClientSession`. A session's
features are all wrong for a proxy: cookies shared between callers, redirects that carry the key, unbounded
decompression and a timer that misses a dripping body. It also costs a fifth of a consult. The price is that
`set_response_params` and `read` are not documented, so pyproject.toml holds aiohttp to one minor version.
"""

import asyncio
from weakref import WeakSet

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from sidecar import __version__
from sidecar.config.settings import OracleSettings
from sidecar.core.reasons import Reason
from sidecar.oracles import bodies
from sidecar.oracles.transport import Call, Failure, Reply

# The consult's deadline is the only timer.
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)


class Connections:
    """The connections to every HTTP oracle. They outlive a reload."""

    def __init__(self) -> None:
        # With a limit, calls would queue here unseen. max_in_flight is the limit.
        self.pooled = aiohttp.TCPConnector(limit=0)
        self.fresh = aiohttp.TCPConnector(limit=0, force_close=True)
        self.used: WeakSet[ResponseHandler] = WeakSet()

    async def close(self) -> None:
        await self.pooled.close()
        await self.fresh.close()


class _Stale(Exception):
    """The oracle had closed an idle connection."""


class HttpTransport:
    def __init__(self, settings: OracleSettings, connections: Connections) -> None:
        self._settings = settings
        self._connections = connections
        url = URL(settings.url or "")
        # Only tells the connector where to go.
        self._destination = aiohttp.ClientRequest(
            "POST",
            url,
            loop=asyncio.get_running_loop(),
            ssl=settings.tls or True,
            proxy=URL(settings.proxy) if settings.proxy else None,
        )
        # A proxy that is not tunnelled through is sent the whole address, and its own credential.
        self._through_proxy = settings.proxy is not None and url.scheme == "http"
        self._base = (str(url.origin()) if self._through_proxy else "") + url.raw_path
        self._query = url.raw_query_string
        own = {"Host": self._destination.headers["Host"], "Accept-Encoding": "gzip", **settings.headers}
        if settings.key:
            bearer = settings.key_header.lower() == "authorization"
            own[settings.key_header] = f"Bearer {settings.key}" if bearer else settings.key
        self._own_names = {name.lower() for name in own}
        self._own_lines = "".join(f"{name}: {value}\r\n" for name, value in own.items())

    async def send(self, call: Call) -> Reply:
        try:
            try:
                return await self._exchange(self._connections.pooled, call)
            except _Stale:
                # Others in the pool may be as stale, so the one resend opens a new connection.
                return await self._exchange(self._connections.fresh, call)
        except (aiohttp.ClientConnectionError, aiohttp.ClientHttpProxyError, OSError) as error:
            raise Failure(Reason.UNREACHABLE, _describe(error)) from None
        except (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream) as error:
            raise Failure(Reason.UPSTREAM_ERROR, f"broken HTTP reply ({type(error).__name__})") from None

    async def _exchange(self, connector: aiohttp.TCPConnector, call: Call) -> Reply:
        connection = await connector.connect(self._destination, [], _NO_TIMEOUT)
        protocol, transport = connection.protocol, connection.transport
        assert protocol is not None
        if not (reused := protocol in self._connections.used):
            self._connections.used.add(protocol)
        message = None
        try:
            if transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.set_response_params(read_until_eof=True, auto_decompress=False)
            transport.write(self._head(call) + call.body)
            while message is None or (message.code < 200 and message.code != 101):
                message, stream = await protocol.read()
            reply = Reply(message.code, await self._body(message, stream), message.headers)
            if not transport.is_closing() and not transport.get_write_buffer_size():
                # Back to the pool, if the reply was read to its end.
                connection.release()
            return reply
        except aiohttp.ClientConnectionError:
            if reused and message is None:
                raise _Stale from None
            raise
        finally:
            # Otherwise a late reply could reach the next caller. A polite close would wait on an oracle that hangs.
            if connection.protocol is not None:
                connection.close()
                if transport:
                    transport.abort()

    def _head(self, call: Call) -> bytes:
        target = self._base.rstrip("/") + call.path if call.path else self._base
        if query := "&".join(filter(None, (self._query, call.query))):
            target += f"?{query}"
        passed = call.headers if self._settings.holds_key else (*call.headers, *call.credentials)
        headers = [header for header in passed if header[0].lower() not in self._own_names]
        if self._through_proxy and (credential := self._destination.headers.get("Proxy-Authorization")):
            headers.append(("Proxy-Authorization", credential))
        if call.is_question:
            headers.append(("Content-Length", str(len(call.body))))
        lines = [f"{call.method} {target} HTTP/1.1", *[f"{name}: {value}" for name, value in headers]]
        # Callers' values were checked on the way in. This is the last defence against one that ends its line.
        if not "".join(lines).isprintable():
            raise ValueError("a control character in a request's head")
        head = "\r\n".join(lines) + "\r\n" + self._own_lines
        if "\nuser-agent:" not in head.lower():
            head += f"User-Agent: oracle-sidecar/{__version__}\r\n"
        return head.encode() + b"\r\n"

    async def _body(self, message: RawResponseMessage, stream: aiohttp.StreamReader) -> bytes:
        try:
            return await bodies.read(stream, message.headers.get("Content-Encoding"), self._settings.max_reply_bytes)
        except (bodies.TooLarge, bodies.BadEncoding) as error:
            if message.code // 100 == 2:
                raise Failure(Reason.MALFORMED, str(error) or "the reply is larger than max_body_mb") from None
            return b""


def _describe(error: Exception) -> str:
    """Without the URL, whose query or proxy may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port}: {error.os_error}"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return f"the connection failed ({type(error).__name__})"
