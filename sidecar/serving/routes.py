"""The HTTP routes that consult an oracle or write the log."""

import asyncio
import time
from collections.abc import Mapping
from typing import TypeVar

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError

from sidecar.core import records
from sidecar.core.consult import Consult
from sidecar.core.text import printable
from sidecar.oracles import bodies
from sidecar.oracles.transport import Call
from sidecar.serving import headers, replies, requests
from sidecar.serving.access import check_access
from sidecar.serving.rejection import Cause, Rejected
from sidecar.serving.service import Service

T = TypeVar("T")

#: However short the deadline, a body that follows its headers by a moment is not too slow.
LEAST_BODY_WAIT_S = 1.0
OUTCOMES_BODY_WAIT_S = 5.0


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def decide(self, request: web.BaseRequest) -> web.Response:
        ts, at, pipeline = time.time(), time.monotonic(), self._service.pipeline
        check_access(request.headers, pipeline.settings)
        name = request.rel_url.raw_path.removeprefix("/v1/decide/")
        decision = _named("decision", pipeline.settings.decisions, name)
        body = await self._body(request, decision.deadline_s)
        key_header = pipeline.settings.oracles[decision.oracles[0]].key_header
        arrival = headers.read_arrival(request.headers, ts, at, pipeline.settings.token, key_header)
        asked = await bodies.by_size(len(body), requests.read_decide, decision, body, arrival)

        consult = await pipeline.decide(decision, asked)
        return web.Response(body=replies.decision(consult), headers=[_JSON, *_marks(consult)])

    async def proxy(self, request: web.BaseRequest) -> web.Response:
        ts, at, pipeline = time.time(), time.monotonic(), self._service.pipeline
        sent = request.headers
        check_access(sent, pipeline.settings)
        name, _, tail = request.rel_url.raw_path.removeprefix("/proxy/").partition("/")
        oracle = _named("oracle", pipeline.oracles, name)
        settings = oracle.settings
        path = requests.vendor_path(settings, request.method, tail)
        query = request.rel_url.raw_query_string
        if not (query.isascii() and query.isprintable()):
            raise Rejected(Cause.INVALID_REQUEST, "the query must be percent-encoded")
        body = await self._body(request, settings.deadline_s)
        arrival = headers.read_arrival(sent, ts, at, pipeline.settings.token, settings.key_header)
        drop_in = _NO_BODY
        if request.method == "POST":
            given = sent.get("Content-Type", ""), headers.own_answers(sent)
            version = headers.name_in(sent, "Sidecar-Question-Version")
            drop_in = await bodies.by_size(len(body), requests.read_drop_in, settings, body, *given, version)
        call = Call(
            method=request.method,
            path=path,
            query=query,
            headers=headers.to_oracle(sent, settings.key_header),
            credentials=arrival.credentials,
            body=drop_in.body,
            model=drop_in.model,
            input=drop_in.input,
            asked=drop_in.asked,
            opaque=drop_in.opaque,
        )

        consult, reply = await pipeline.forward(oracle, call, arrival, drop_in.attachments)
        status = consult.status or 200
        if reply is None:
            return web.Response(
                status=status, body=replies.sentinel(consult, settings), headers=[_JSON, *_marks(consult)]
            )
        passed = headers.to_caller(reply.headers) if reply.headers else [_JSON]
        return web.Response(status=status, body=reply.body, headers=passed + _marks(consult))

    async def outcomes(self, request: web.BaseRequest) -> web.Response:
        settings = self._service.pipeline.settings
        check_access(request.headers, settings)
        body = await self._body(request, OUTCOMES_BODY_WAIT_S)

        def store() -> int | None:
            outcomes = requests.read_outcomes(body)
            for outcome in outcomes:
                for kind, known in (("decision", settings.decisions), ("oracle", settings.oracles)):
                    if (name := getattr(outcome, kind)) is not None:
                        _named(kind, known, name)
            stored = not outcomes or self._service.log.writer.append(records.outcome_records(outcomes, time.time()))
            return len(outcomes) if stored else None

        if (count := await bodies.by_size(len(body) * 16, store)) is None:
            return error_response(503, "log_failure", "the log cannot be written, so nothing was stored; try again")
        self._service.metrics.outcomes.inc(count)
        return web.Response(status=202, body=orjson.dumps({"accepted": count}), headers=[_JSON])

    async def _body(self, request: web.BaseRequest, deadline_s: float) -> bytes:
        limit, stream = self._service.pipeline.settings.max_body_bytes, request.content
        encoding, wait_s = request.headers.get("Content-Encoding"), max(deadline_s, LEAST_BODY_WAIT_S)
        try:
            if stream.is_eof():
                return await bodies.read(stream, encoding, limit)
            if (request.content_length or 0) > limit:
                raise bodies.TooLarge
            async with asyncio.timeout(wait_s):
                if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                    request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                return await bodies.read(stream, encoding, limit)
        except TimeoutError:
            raise Rejected(Cause.TOO_SLOW, f"the body did not arrive within {wait_s:g} s") from None
        except bodies.TooLarge:
            message = f"the body is larger than max_body_mb ({limit / 2**20:.4g}), as sent or once decompressed"
            raise Rejected(Cause.TOO_LARGE, message) from None
        except bodies.UnknownEncoding as error:
            raise Rejected(Cause.UNKNOWN_ENCODING, str(error)) from None
        except bodies.BadEncoding as error:
            raise Rejected(Cause.BAD_ENCODING, str(error)) from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise Rejected(Cause.BAD_ENCODING, "the body was cut off or wrongly framed") from None


_NO_BODY = requests.DropIn(b"", None, b"null", (), False, None)
_JSON = ("Content-Type", "application/json")


def error_response(status: int, cause: str, message: str) -> web.Response:
    body = orjson.dumps({"error": {"cause": cause, "message": message}})
    return web.Response(status=status, body=body, headers=[_JSON])


def _named(kind: str, known: Mapping[str, T], name: str) -> T:
    if name not in known:
        there_are = ", ".join(known) or "none"
        raise Rejected(Cause.UNKNOWN_NAME, f"unknown {kind} '{printable(name)}'; the configured ones are: {there_are}")
    return known[name]


def _marks(consult: Consult) -> list[tuple[str, str]]:
    return [("Sidecar-Consult-Id", consult.id), ("Sidecar-Reason", consult.reason.value)]
