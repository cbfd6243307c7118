"""An oracle behind HTTP. aiohttp's errors become reasons here, and go no further."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from sidecar import __version__
from sidecar.config.settings import OracleSettings
from sidecar.core.reasons import Reason
from sidecar.runtime.bodies import BadEncoding, TooLarge, read_body, small_body
from sidecar.runtime.byte_budget import UNRESERVED_BYTES, BudgetFull, reservation_for_a_reply
from sidecar.runtime.offload import LARGE
from sidecar.runtime.oracles.pool import Pool, StaleConnection, last_loan
from sidecar.runtime.oracles.transport import Call, Failure, Reply


class Sessions(NamedTuple):
    """The connections to every HTTP oracle. They outlive a reload."""

    pooled: aiohttp.ClientSession
    #: For a call that must go on a new connection.
    fresh: aiohttp.ClientSession


@asynccontextmanager
async def open_sessions() -> AsyncIterator[Sessions]:
    async with _session(Pool()) as pooled, _session(Pool(force_close=True)) as fresh:
        yield Sessions(pooled, fresh)


def _session(pool: Pool) -> aiohttp.ClientSession:
    """No cookies, which callers would share; no unbounded decompression; no timer but the consult's deadline."""
    return aiohttp.ClientSession(
        connector=pool,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        read_bufsize=UNRESERVED_BYTES,
        timeout=aiohttp.ClientTimeout(total=None),
        headers={"User-Agent": f"oracle-sidecar/{__version__}"},
    )


class HttpTransport:
    def __init__(self, settings: OracleSettings, sessions: Sessions) -> None:
        self._settings = settings
        self._sessions = sessions
        self._proxy = URL(settings.proxy) if settings.proxy else None
        own = {"Accept-Encoding": "gzip", **settings.headers}
        if settings.key:
            bearer = settings.api_key_header.lower() == "authorization"
            own[settings.api_key_header] = f"Bearer {settings.key}" if bearer else settings.key
        self._own_headers = {name.lower(): (name, value) for name, value in own.items()}

    async def send(self, call: Call) -> Reply:
        last_loan.set(None)
        try:
            return await self._exchange(self._sessions.fresh if call.on_new_connection else self._sessions.pooled, call)
        except StaleConnection as error:
            raise Failure(Reason.UNREACHABLE, _describe(error), stale_within_s=math.inf) from None
        except (aiohttp.ClientConnectionError, aiohttp.ClientHttpProxyError, OSError) as error:
            stale_within_s = loan.stale_within_s if (loan := last_loan.get()) else -math.inf
            raise Failure(Reason.UNREACHABLE, _describe(error), stale_within_s=stale_within_s) from None
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise Failure(Reason.UPSTREAM_ERROR, f"broken HTTP reply ({type(error).__name__})") from None

    async def _exchange(self, session: aiohttp.ClientSession, call: Call) -> Reply:
        settings = self._settings
        passed = call.headers if settings.holds_key else (*call.headers, *call.credentials)
        headers = [header for header in passed if header[0].lower() not in self._own_headers]
        body: bytes | AsyncIterator[memoryview] | None = call.body if call.method == "POST" else None
        if len(call.body) > LARGE:
            body = _in_pieces(call.body)
            headers.append(("Content-Length", str(len(call.body))))
        response = await session.request(
            call.method,
            _address(settings.url or "", call.path, call.query),
            data=body,
            headers=[*headers, *self._own_headers.values()],
            # A redirect would carry the key to another host.
            allow_redirects=False,
            ssl=settings.tls or True,
            proxy=self._proxy,
        )
        # A connection that has begun a reply was not stale.
        loan = last_loan.get()
        last_loan.set(None)
        try:
            # A server's farewell to an idle connection can cross our request, whose reply may then still follow.
            if response.status == 408 and loan:
                loan.transport.abort()
                return Reply(response.status, b"", response.headers, loan.stale_within_s)
            # A small reply needs no reservation, since max_in_flight bounds those.
            reply = small_body(response, settings.max_reply_bytes) or await self._body(response, call)
            return Reply(response.status, reply, response.headers)
        finally:
            # A reply that was read to its end has already given its connection back.
            response.close()

    async def _body(self, response: aiohttp.ClientResponse, call: Call) -> bytes:
        try:
            return await read_body(response, self._settings.max_reply_bytes, reservation_for_a_reply(call.on_held_up))
        except BudgetFull:
            raise Failure(Reason.SHED, "max_buffered_mb has no room for the reply") from None
        except (TooLarge, BadEncoding) as error:
            if response.status // 100 == 2:
                raise Failure(Reason.MALFORMED, str(error) or "the reply is larger than max_body_mb") from None
            return b""


async def _in_pieces(body: bytes) -> AsyncIterator[memoryview]:
    """Given whole, it would be copied into the socket's buffer."""
    for start in range(0, len(body), LARGE):
        yield memoryview(body)[start : start + LARGE]


@lru_cache(maxsize=256)
def _address(base: str, path: str, query: str) -> URL:
    url = URL(base)
    target = url.raw_path.rstrip("/") + path if path else url.raw_path
    # A parameter that is configured, such as Azure's api-version, is not the caller's to repeat.
    added = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]) not in url.query]
    if query := "&".join(filter(None, (url.raw_query_string, *added))):
        target += f"?{query}"
    return URL(f"{url.origin()}{target}", encoded=True)


def _describe(error: Exception) -> str:
    """Without the URL, whose query or proxy may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port}: {error.os_error}"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return f"the connection failed ({type(error).__name__})"
