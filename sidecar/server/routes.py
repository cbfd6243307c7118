"""The HTTP routes that consult an oracle or write the log."""

import codecs
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Protocol

import orjson
from aiohttp import web

from sidecar.config.settings import Settings
from sidecar.core import jsontext
from sidecar.core.deadline import OUTCOMES_S, Deadline
from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.runtime.byte_budget import RequestMemory
from sidecar.runtime.offload import by_size
from sidecar.runtime.oracles.transport import Headers
from sidecar.runtime.pipeline import Consulted
from sidecar.runtime.request import Arrival, ConsultRequest
from sidecar.server.decide import DecideAdapter, UnknownFields
from sidecar.server.drop_in import DropInAdapter
from sidecar.server.headers import JSON, callers_deadline_s, read_arrival
from sidecar.server.listener import SMALL_READ, must_close_after, waited_unseen_s
from sidecar.server.receiving import receive
from sidecar.server.rejection import Rejected, RejectionCause, named, rejecting
from sidecar.server.service import Service

#: An outcome's record is up to this many times as long as what was posted.
_OUTCOME_GROWTH = 8


class Adapter(Protocol):
    """One route's way from an HTTP request to the pipeline, and back. It is made from the request's head."""

    deadline_s: float
    #: Where the caller's own key may be.
    key_header: str

    def read(self, body: bytes, arrival: Arrival) -> ConsultRequest: ...

    def reply(self, request: ConsultRequest, consulted: Consulted) -> tuple[int, bytes, Headers]: ...


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.decide = partial(self._consult, partial(DecideAdapter, unknown=UnknownFields()))
        self.proxy = partial(self._consult, DropInAdapter)

    async def _consult(
        self, adapter_for: Callable[[web.BaseRequest, Settings], Adapter], request: web.BaseRequest
    ) -> web.StreamResponse:
        age_s, seen_at, pipeline = waited_unseen_s(request), time.monotonic(), self._service.pipeline
        ts, at = time.time() - age_s, seen_at - age_s
        self._service.access.check(request.headers)
        adapter = adapter_for(request, settings := pipeline.settings)
        deadline = Deadline(at, adapter.deadline_s, callers_deadline_s(request.headers))

        with RequestMemory(self._service.byte_budgets, until=deadline.ends_at) as memory:
            body = await receive(request, settings.max_body_bytes, memory, deadline)
            upload_s = 0.0 if memory.body.has_waited else time.monotonic() - seen_at
            arrival = read_arrival(request.headers, ts, deadline, upload_s, settings.token, adapter.key_header)
            to_consult = await by_size(len(body), adapter.read, body, arrival)
            # The pin may have made a second copy.
            del body
            if to_consult.parsed_size or to_consult.copies_size:
                await memory.body.add(to_consult.parsed_size, to_come=to_consult.copies_size)
            consulted = await pipeline.consult(to_consult)
            if consulted.rest:
                memory.keep_until_done(consulted.rest)
            status, body, headers = adapter.reply(to_consult, consulted)
            consult = consulted.consult
            marks = ("Sidecar-Consult-Id", consult.id), ("Sidecar-Reason", consult.reason.value)
            return await _reply(request, status, body, (*headers, *marks))

    async def outcomes(self, request: web.BaseRequest) -> web.StreamResponse:
        settings, deadline = self._service.pipeline.settings, Deadline(time.monotonic(), OUTCOMES_S)
        self._service.access.check(request.headers)
        with RequestMemory(self._service.byte_budgets, until=deadline.ends_at) as memory:
            body = await receive(request, settings.max_body_bytes, memory, deadline)
            await memory.body.resize(len(body) * _OUTCOME_GROWTH)
            lines = await by_size(len(body) * _OUTCOME_GROWTH, _outcome_records, body, settings)
            if not await self._service.store_outcomes(lines, count := lines.count(b"\n"), OUTCOMES_S):
                return error_response(503, "log_failure", "the log cannot be written; send these outcomes again")
        return web.Response(status=202, body=orjson.dumps({"accepted": count}), headers=[JSON])


def error_response(status: int, cause: str, message: str) -> web.Response:
    body = orjson.dumps({"error": {"cause": cause, "message": message}})
    return web.Response(status=status, body=body, headers=[JSON])


async def _reply(request: web.BaseRequest, status: int, body: bytes, sent: Headers) -> web.StreamResponse:
    if len(body) <= SMALL_READ:
        return web.Response(status=status, body=body, headers=sent)
    # Written here, while its memory is reserved, and not kept: aiohttp holds on to an idle connection's last reply.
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
                named(kind, known, name)
        decision = settings.decisions.get(outcome.decision or "")
        if decision and decision.names_questions:
            if outcome.question is None:
                message = f"an outcome for decision {decision.name} needs 'question': {', '.join(decision.questions)}"
                raise Rejected(RejectionCause.INVALID_REQUEST, message)
            named("question", decision.questions, outcome.question)
        return outcome

    return outcome_lines(map(checked, read_outcomes(body)), time.time())


def read_outcomes(body: bytes) -> Iterator[Outcome]:
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    with rejecting("the body"):
        if not body.startswith(b"["):
            yield Outcome.decode(body)
            return
        listed = jsontext.items(body)
    for index, item in enumerate(listed):
        with rejecting(f"nothing was stored, because of outcome [{index}]"):
            yield Outcome.decode(item)
