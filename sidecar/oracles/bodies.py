"""Reading an HTTP body within a size limit, and keeping large ones off the event loop."""

import asyncio
import zlib
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from aiohttp import StreamReader

from sidecar.core.zstd import zstd

#: Work on more than this takes long enough to delay other consults.
LARGE = 256 * 1024

_MOST_FRAMES = 1000

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class TooLarge(Exception):
    pass


class BadEncoding(Exception):
    pass


class UnknownEncoding(BadEncoding):
    pass


async def by_size(size: int, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Do small work here and now, and large work on a thread."""
    return work(*arguments) if size <= LARGE else await asyncio.to_thread(work, *arguments)


async def read(stream: StreamReader, encoding: str | None, limit: int) -> bytes:
    """The whole body, decompressed. The limit holds before and after."""
    chunks, size = [], 0
    while not stream.at_eof():
        chunks.append(await stream.readany())
        if (size := size + len(chunks[-1])) > limit:
            raise TooLarge
    body = b"".join(chunks)
    encoding = (encoding or "identity").strip().lower()
    if not body or encoding == "identity":
        return body
    if (plain := _inflate(body, encoding, min(limit, LARGE))) is None:
        plain = await asyncio.to_thread(_inflate, body, encoding, limit)
    if plain is None:
        raise TooLarge
    return plain


def _inflate(data: bytes, encoding: str, limit: int) -> bytes | None:
    """None past the limit. An exception would keep all that was inflated alive, through its traceback."""
    parts, room = [], limit
    try:
        for _ in range(_MOST_FRAMES):
            decoder = _decoder(encoding, data)
            parts.append(decoder.decompress(data, room + 1))
            if (room := room - len(parts[-1])) < 0:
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
