"""The HTTP routes that consult an oracle or write the log."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import orjson
from aiohttp import web

from sidecar.config.settings import Settings
from sidecar.core.consult import Consult
from sidecar.core.deadline import OUTCOMES_S, Deadline
from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.core.text import printable
from sidecar.runtime.byte_budget import Reservation
from sidecar.runtime.offload import by_size
from sidecar.runtime.oracles.transport import Call, Headers
from sidecar.server import headers, replies, requests
from sidecar.server.access import check_access
from sidecar.server.listener import SMALL_READ, must_close_after
from sidecar.server.receiving import claiming, receive
from sidecar.server.rejection import Rejected, RejectionCause
from sidecar.server.service import Service

T = TypeVar("T")

_JSON = ("Content-Type", "application/json")
#: An outcome's record is up to this many times as long as what was posted.
_OUTCOME_GROWTH = 8


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._unknown_fields = requests.UnknownFields()

    async def decide(self, request: web.BaseRequest) -> web.StreamResponse:
        ts, at, pipeline, sent = time.time(), time.monotonic(), self._service.pipeline, request.headers
        settings = pipeline.settings
        check_access(sent, settings)
        decision = _named("decision", settings.decisions, request.rel_url.raw_path.removeprefix("/v1/decide/"))
        deadline = Deadline(at, decision.deadline_s, headers.callers_deadline_s(sent))
        with claiming(pipeline.rooms.requests, deadline) as claim:
            body = await receive(request, settings.max_body_bytes, claim, deadline)
            key_header = settings.oracles[decision.oracles[0]].key_header
            arrival = headers.read_arrival(sent, ts, deadline, claim, settings.token, key_header)
            asked = await by_size(len(body), requests.read_decide, decision, body, arrival, self._unknown_fields)
            if asked.criteria:
                await claim.add(requests.parsed_size([asked.question], asked.criteria))

            consult = await pipeline.decide(decision, asked)
            return await _reply(request, 200, replies.decision(consult), [_JSON, *_marks(consult)])

    async def proxy(self, request: web.BaseRequest) -> web.StreamResponse:
        ts, at, pipeline, sent = time.time(), time.monotonic(), self._service.pipeline, request.headers
        check_access(sent, pipeline.settings)
        name, _, tail = request.rel_url.raw_path.removeprefix("/proxy/").partition("/")
        oracle = _named("oracle", pipeline.oracles, name)
        settings = oracle.settings
        path = requests.vendor_path(settings, request.method, tail)
        query = request.rel_url.raw_query_string
        if not (query.isascii() and query.isprintable()):
            raise Rejected(RejectionCause.INVALID_REQUEST, "the query must be percent-encoded")
        deadline = Deadline(at, settings.deadline_s, headers.callers_deadline_s(sent))
        with claiming(pipeline.rooms.requests, deadline) as claim, Reservation(pipeline.rooms.replies) as reply_claim:
            body = await receive(request, pipeline.settings.max_body_bytes, claim, deadline)
            arrival = headers.read_arrival(sent, ts, deadline, claim, pipeline.settings.token, settings.key_header)
            drop_in = requests.NO_BODY
            if request.method == "POST":
                given = sent.get("Content-Type", ""), headers.own_answers(sent)
                version = headers.name_in(sent, "Sidecar-Question-Version")
                drop_in = await by_size(len(body), requests.read_drop_in, settings, body, *given, version)
                del body
                await claim.add(drop_in.parsed_size)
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
                is_callers_own=True,
                reply_claim=reply_claim,
            )

            consult, reply = await pipeline.forward(oracle, call, arrival, drop_in.attachments)
            passed = headers.to_caller(reply.headers) if reply and reply.headers else [_JSON]
            body = reply.body if reply else replies.sentinel(consult, settings, call.body)
            return await _reply(request, consult.status or 200, body, passed + _marks(consult))

    async def outcomes(self, request: web.BaseRequest) -> web.StreamResponse:
        pipeline, deadline = self._service.pipeline, Deadline(time.monotonic(), OUTCOMES_S)
        check_access(request.headers, pipeline.settings)
        with claiming(pipeline.rooms.requests, deadline) as claim:
            body = await receive(request, pipeline.settings.max_body_bytes, claim, deadline)
            await claim.resize(len(body) * _OUTCOME_GROWTH)
            lines = await by_size(len(body) * _OUTCOME_GROWTH, _outcome_records, body, pipeline.settings)
            if not await self._service.store_outcomes(lines, count := lines.count(b"\n"), OUTCOMES_S):
                return error_response(503, "log_failure", "the log cannot be written; send these outcomes again")
        return web.Response(status=202, body=orjson.dumps({"accepted": count}), headers=[_JSON])


def error_response(status: int, cause: str, message: str) -> web.Response:
    body = orjson.dumps({"error": {"cause": cause, "message": message}})
    return web.Response(status=status, body=body, headers=[_JSON])


async def _reply(request: web.BaseRequest, status: int, body: bytes, sent: Headers) -> web.StreamResponse:
    if len(body) <= SMALL_READ:
        return web.Response(status=status, body=body, headers=sent)
    # Written here, while its room is still claimed, and not kept: aiohttp holds on to an idle connection's last reply.
    response = web.StreamResponse(status=status, headers=sent)
    response.content_length = len(body)
    if must_close_after(request):
        response.force_close()
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write_eof(body)
    return response


def _outcome_records(body: bytes, settings: Settings) -> bytes:
    def checked(outcome: Outcome) -> Outcome:
        for kind, known in (("decision", settings.decisions), ("oracle", settings.oracles)):
            if (name := getattr(outcome, kind)) is not None:
                _named(kind, known, name)
        return outcome

    return outcome_lines(map(checked, requests.read_outcomes(body)), time.time())


def _named(kind: str, known: Mapping[str, T], name: str) -> T:
    if name not in known:
        there_are = ", ".join(known) or "none"
        raise Rejected(
            RejectionCause.UNKNOWN_NAME, f"unknown {kind} '{printable(name)}'; the configured ones are: {there_are}"
        )
    return known[name]


def _marks(consult: Consult) -> list[tuple[str, str]]:
    return [("Sidecar-Consult-Id", consult.id), ("Sidecar-Reason", consult.reason.value)]
