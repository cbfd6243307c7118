"""Getting a request's body: in time, within its size limit, and once there is room for it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sidecar.core.deadline import Deadline
from sidecar.runtime.bodies import BadEncoding, TooLarge, UnknownEncoding, read_body
from sidecar.runtime.byte_budget import BudgetFull, ByteBudget, Reservation
from sidecar.server.listener import connection_of
from sidecar.server.rejection import Rejected, RejectionCause


@contextmanager
def claiming(room: ByteBudget, deadline: Deadline) -> Iterator[Reservation]:
    try:
        with Reservation(room, until=deadline.ends_at) as claim:
            yield claim
    except BudgetFull:
        raise Rejected(
            RejectionCause.BUSY, "the sidecar holds as many bodies as max_buffered_mb allows; try again"
        ) from None


async def receive(request: web.BaseRequest, limit: int, claim: Reservation, deadline: Deadline) -> bytes:
    try:
        if request.content.is_eof():
            return await read_body(request, limit, claim)
        if connection := connection_of(request):
            connection.claim = claim
        is_expected = request.headers.get("Expect", "").lower() == "100-continue"
        if is_expected and request.transport and (request.content_length or 0) <= limit:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with asyncio.timeout(deadline.body_wait_s):
            return await read_body(request, limit, claim)
    except TimeoutError:
        if claim.has_waited:
            raise BudgetFull from None
        raise Rejected(RejectionCause.TOO_SLOW, f"the body did not arrive within {deadline.body_wait_s:g} s") from None
    except TooLarge:
        message = f"the body is larger than max_body_mb ({limit / 2**20:.4g}), as sent or once decompressed"
        raise Rejected(RejectionCause.TOO_LARGE, message) from None
    except UnknownEncoding as error:
        raise Rejected(RejectionCause.UNKNOWN_ENCODING, str(error)) from None
    except BadEncoding as error:
        raise Rejected(RejectionCause.BAD_ENCODING, str(error)) from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Rejected(RejectionCause.BAD_ENCODING, "the body was cut off or wrongly framed") from None
