"""An oracle behind HTTP. aiohttp's errors become reasons here, and go no further."""

from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from sidecar.config.settings import OracleSettings
from sidecar.core.reasons import Reason
from sidecar.oracles import bodies
from sidecar.oracles.transport import Call, Failure, Reply

_used_connections: WeakSet[Any] = WeakSet()
_on_reused_connection = ContextVar("on_reused_connection", default=False)


class _Request(aiohttp.ClientRequest):
    """Notes whether it went out on a connection that had been used before."""

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        if (protocol := conn.protocol) in _used_connections:
            _on_reused_connection.set(True)
        else:
            _used_connections.add(protocol)
        return await super().send(conn)


class Connections:
    """The connections to every HTTP oracle. They outlive a reload."""

    def __init__(self) -> None:
        self.pooled = _session(aiohttp.TCPConnector(limit=0))
        self.fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self.pooled.close()
        await self.fresh.close()


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    # No queue of aiohttp's own (the connectors' limit=0), no cookies shared between callers, no unbounded
    # decompression, and no timer but the consult's deadline.
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(total=None),
        request_class=_Request,
    )


class HttpTransport:
    def __init__(self, settings: OracleSettings, connections: Connections) -> None:
        self._settings = settings
        self._connections = connections
        self._base = URL(settings.url or "")
        self._usual_url = self._url(settings.path, "")
        own = {"Accept-Encoding": "gzip", **settings.headers}
        if settings.key:
            bearer = settings.key_header.lower() == "authorization"
            own[settings.key_header] = f"Bearer {settings.key}" if bearer else settings.key
        self._own_headers = list(own.items())
        self._own_names = {name.lower() for name in own}

    async def send(self, call: Call) -> Reply:
        try:
            try:
                _on_reused_connection.set(False)
                response = await self._request(self._connections.pooled, call)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
                if not _on_reused_connection.get():
                    raise
                # The oracle closed an idle connection. Others in the pool may be as stale, so open a new one.
                response = await self._request(self._connections.fresh, call)
            return await self._read(response)
        except (aiohttp.ClientConnectionError, aiohttp.ClientHttpProxyError, aiohttp.InvalidURL, OSError) as error:
            raise Failure(Reason.UNREACHABLE, _describe(error)) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise Failure(Reason.UPSTREAM_ERROR, f"broken HTTP reply ({type(error).__name__})") from None

    async def _request(self, session: aiohttp.ClientSession, call: Call) -> aiohttp.ClientResponse:
        settings = self._settings
        passed = call.headers if settings.holds_key else (*call.headers, *call.credentials)
        headers = [header for header in passed if header[0].lower() not in self._own_names] + self._own_headers
        usual = call.path == settings.path and not call.query
        return await session.request(
            call.method,
            self._usual_url if usual else self._url(call.path, call.query),
            headers=headers,
            data=bodies.payload(call.body),
            # A redirect would carry the body, and some key headers, to another host.
            allow_redirects=False,
            ssl=settings.tls or True,
            proxy=settings.proxy,
        )

    async def _read(self, response: aiohttp.ClientResponse) -> Reply:
        limit = self._settings.max_reply_bytes
        try:
            body = await bodies.read(response.content, response.headers.get("Content-Encoding"), limit)
        except (bodies.TooLarge, bodies.BadEncoding) as error:
            if response.status // 100 == 2:
                raise Failure(Reason.MALFORMED, str(error) or "the reply is larger than max_body_mb") from None
            body = b""
        finally:
            # This closes the connection unless the reply was read to its end.
            response.release()
        return Reply(response.status, body, response.headers)

    def _url(self, path: str, query: str) -> URL:
        base = self._base
        return URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=base.raw_path.rstrip("/") + path if path else base.raw_path,
            query_string="&".join(filter(None, (base.raw_query_string, query))),
            encoded=True,
        )


def _describe(error: Exception) -> str:
    """Without the URL, whose query or proxy may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port}: {error.os_error}"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return f"the connection failed ({type(error).__name__})"
