"""Getting a request's body: in time, within its size limits, and once there is memory for it."""

import asyncio
from collections.abc import Iterable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sidecar.core import outline
from sidecar.core.deadline import Deadline
from sidecar.core.question import Question
from sidecar.protocols.base import remembered
from sidecar.runtime.bodies import BadEncoding, TooLarge, UnknownEncoding, read_body
from sidecar.runtime.byte_budget import BudgetFull, RequestMemory
from sidecar.server.listener import connection_of
from sidecar.server.rejection import Rejected, RejectionCause

#: Of the JSON that words a request's questions. Parsed and recorded, it takes up to a hundred times its length.
MOST_QUESTION_VALUES = 50_000
# Roughly what Python spends on each.
_BYTES_A_VALUE, _BYTES_A_QUESTION = 200, 1000
_values_in = remembered(outline.values)


async def receive(request: web.BaseRequest, limit: int, memory: RequestMemory, deadline: Deadline) -> bytes:
    reservation = memory.body
    try:
        if request.content.is_eof():
            return await read_body(request, limit, reservation)
        if connection := connection_of(request):
            connection.has_memory = lambda: reservation.size > 0
        is_expected = request.headers.get("Expect", "").lower() == "100-continue"
        if is_expected and request.transport and (request.content_length or 0) <= limit:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with asyncio.timeout(deadline.body_wait_s):
            return await read_body(request, limit, reservation)
    except TimeoutError:
        if reservation.has_waited:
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


def parsed_size(questions: Iterable[Question], *wording: bytes) -> int:
    """The memory that a request's own questions take."""
    values = sum(map(_values_in, wording))
    return sum(map(len, wording)) + values * _BYTES_A_VALUE + sum(_BYTES_A_QUESTION for _ in questions)


def are_too_many_values(*wording: bytes) -> bool:
    return sum(map(len, wording)) > MOST_QUESTION_VALUES and sum(map(outline.values, wording)) > MOST_QUESTION_VALUES
