"""Reading an HTTP body within a size limit, and within the memory that is reserved for it."""

import asyncio
import math
import select
import zlib
from typing import Any, Protocol

from aiohttp import StreamReader
from multidict import CIMultiDictProxy

from sidecar.core.encodings import zstd
from sidecar.runtime.byte_budget import UNRESERVED_BYTES, Reservation
from sidecar.runtime.offload import by_size

_MOST_FRAMES = 1000
# A body of unknown size reserves memory in steps, so that it does not queue for as much as the largest.
_GROWTH = 3


class HttpMessage(Protocol):
    """A caller's request, or an oracle's reply."""

    @property
    def headers(self) -> CIMultiDictProxy[str]: ...
    @property
    def content(self) -> StreamReader: ...
    @property
    def content_length(self) -> int | None: ...


class TooLarge(Exception):
    pass


class BadEncoding(Exception):
    pass


class UnknownEncoding(BadEncoding):
    pass


async def read_body(message: HttpMessage, limit: int, reservation: Reservation) -> bytes:
    """The whole body, decompressed, with `reservation` grown to its size. The limit holds before and after."""
    if (body := small_body(message, limit)) is None:
        body = await _receive(message, limit, reservation)
        encoding = message.headers.get("Content-Encoding", "").strip().lower()
        if body and encoding not in ("", "identity"):
            body = await _inflated(body, encoding, limit, reservation)
    await reservation.resize(len(body))
    return body


def small_body(message: HttpMessage, limit: int) -> bytes | None:
    """Most bodies are small, plain, and come whole with their head. None for any other."""
    stream, size = message.content, message.content_length or math.inf
    is_here = size <= UNRESERVED_BYTES and size <= limit and stream.is_eof()
    return stream.read_nowait() if is_here and "Content-Encoding" not in message.headers else None


def has_unread_bytes(transport: asyncio.Transport) -> bool:
    """Bytes that came while the event loop was busy are still with the kernel."""
    poll = select.poll()
    poll.register(transport.get_extra_info("socket").fileno(), select.POLLIN)
    return bool(poll.poll(0))


async def _receive(message: HttpMessage, limit: int, reservation: Reservation) -> bytes:
    stream, announced = message.content, message.content_length or 0
    if announced > limit:
        raise TooLarge
    if announced > UNRESERVED_BYTES:
        await reservation.resize(announced)
    chunks, size = [], 0
    while not stream.at_eof():
        if size > max(reservation.size, UNRESERVED_BYTES):
            await reservation.resize(min(size * _GROWTH, limit))
        chunks.append(await stream.readany())
        if (size := size + len(chunks[-1])) > limit:
            raise TooLarge
    return b"".join(chunks)


async def _inflated(body: bytes, encoding: str, limit: int, reservation: Reservation) -> bytes:
    most = min(max(len(body) * _GROWTH, UNRESERVED_BYTES), limit)
    while True:
        if most > UNRESERVED_BYTES:
            await reservation.resize(len(body))
            await reservation.resize(most)
        if (plain := await by_size(most, _inflate, body, encoding, most)) is not None:
            return plain
        if most == limit:
            raise TooLarge
        most = min(most * _GROWTH, limit)


def _inflate(data: bytes, encoding: str, limit: int) -> bytes | None:
    """None past the limit. An exception would keep all that was inflated alive, through its traceback."""
    parts, most = [], limit
    try:
        for _ in range(_MOST_FRAMES):
            decoder = _decoder(encoding, data)
            parts.append(decoder.decompress(data, most + 1))
            if (most := most - len(parts[-1])) < 0:
                return None
            if not decoder.eof:
                raise BadEncoding(f"the {encoding} data is cut off")
            if not (data := decoder.unused_data):
                return b"".join(parts)
    except (zlib.error, zstd.ZstdError):
        raise BadEncoding(f"the body is not valid {encoding} data") from None
    raise BadEncoding(f"the {encoding} data has more than {_MOST_FRAMES} frames")


def _decoder(encoding: str, data: bytes) -> Any:
    if encoding == "zstd":
        return zstd.ZstdDecompressor()
    if encoding in ("gzip", "x-gzip"):
        return zlib.decompressobj(16 + zlib.MAX_WBITS)
    if encoding == "deflate":
        # Some senders leave out the zlib header that the standard asks for.
        return zlib.decompressobj(zlib.MAX_WBITS if data[0] & 0x0F == 8 else -zlib.MAX_WBITS)
    raise UnknownEncoding("the Content-Encoding must be gzip, deflate or zstd")
