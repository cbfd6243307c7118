"""The drop-in route, as an adapter to the pipeline. Reading a request raises Rejected, and does no I/O."""

import codecs
import logging
import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import orjson
from aiohttp import web
from msgspec.structs import replace

from sidecar.config.settings import OracleSettings, Settings
from sidecar.core import jsontext
from sidecar.core.consult import Asked, Consult
from sidecar.core.text import printable
from sidecar.protocols import multipart, notices
from sidecar.protocols.base import ONLY_QUESTION, Incoming, Protocol
from sidecar.runtime.oracles.transport import Call, Headers
from sidecar.runtime.pipeline import Consulted, passes_reply
from sidecar.runtime.request import Arrival, ConsultRequest
from sidecar.server import headers
from sidecar.server.receiving import are_too_many_values, parsed_size
from sidecar.server.rejection import Rejected, RejectionCause, named, rejecting
from sidecar.server.warn_once import WarnOnce

logger = logging.getLogger(__name__)

# A name may hold slashes, but no part of it may lead upwards.
_MODEL_PATH = re.compile(r"models(/[\w@][\w.:@-]{0,199}((/|%2[Ff])\w[\w.:@-]{0,199}){0,4})?", re.ASCII)
# What the AzureOpenAI client puts before a route.
_AZURE_PREFIX = re.compile(r"openai/(?:v1/|deployments/(\w[\w.-]{0,199})/)?", re.ASCII)
_LONGEST_MODEL = 200
_MOST_UNPINNED_WARNINGS = 20
_NO_RETRY = ("x-should-retry", "false")

#: What each oracle has been warned of. A reload makes new protocols, so a fault that it did not mend is told again.
_warned: WeakKeyDictionary[Protocol, tuple[WarnOnce, WarnOnce]] = WeakKeyDictionary()


class VendorRequest(NamedTuple):
    """A caller's body as it will be sent, and what it asks."""

    body: bytes = b""
    model: str | None = None
    input: bytes = b"null"
    asked: tuple[Asked, ...] = ()
    opaque: bool = False
    is_stateful: bool = False
    attachments: str | None = None
    parsed_size: int = 0
    needs_read: bool = False


class DropInAdapter:
    def __init__(self, request: web.BaseRequest, settings: Settings) -> None:
        name, _, tail = request.rel_url.raw_path.removeprefix("/proxy/").partition("/")
        self._oracle = oracle = named("oracle", settings.oracles, name)
        self._method, self._headers = request.method, request.headers
        self._path, self._query = _vendor_path(oracle, request.method, tail), request.rel_url.raw_query_string
        if not (self._query.isascii() and self._query.isprintable()):
            raise Rejected(RejectionCause.INVALID_REQUEST, "the query must be percent-encoded")
        counting = oracle.protocol.token_count_endpoint
        self._is_token_count = bool(counting and self._method == "POST" and tail.endswith(counting))
        self._is_on_endpoint = self._path == oracle.path or f"/{tail}".endswith(f"/{oracle.protocol.endpoint}")
        self._oracles = settings.with_fallbacks(oracle)
        self.deadline_s, self.key_header = sum(each.deadline_s for each in self._oracles), oracle.api_key_header

    def read(self, body: bytes, arrival: Arrival) -> ConsultRequest:
        sent, read = self._headers, VendorRequest()
        if self._method == "POST":
            read = self._read_for(self._oracle, body)
            if self._is_token_count:
                read = VendorRequest(read.body, read.model, read.input)
            else:
                _warn_once(self._oracle, read)
        call = Call(
            method=self._method,
            path=self._path,
            query=self._query,
            headers=headers.to_oracle(sent, self.key_header),
            credentials=arrival.credentials,
            body=read.body,
            model=read.model,
            input=read.input,
            asked=read.asked,
            opaque=read.opaque,
            is_stateful=read.is_stateful,
            is_callers_own=True,
            is_token_count=self._is_token_count,
        )
        # No other model stands in for one that the caller chose, or knows of a conversation that this vendor stores.
        is_portable = (
            self._is_on_endpoint and call.is_question and self._oracle.is_pin(read.model) and not read.is_stateful
        )
        oracles = self._oracles if is_portable else [self._oracle]
        return ConsultRequest(
            arrival=arrival,
            oracles=tuple([each.name for each in oracles]),
            deadline=arrival.deadline(self.deadline_s if is_portable else self._oracle.deadline_s),
            call_for=partial(self._call_for, call) if is_portable else None,
            copies_size=len(read.body) * (len(oracles) > 1),
            input=read.input,
            parsed_size=read.parsed_size,
            forwarded=call,
            attachments=read.attachments,
        )

    def _read_for(self, oracle: OracleSettings, body: bytes) -> VendorRequest:
        sent = self._headers
        own_answers, version = headers.own_answers(sent), headers.name_in(sent, "Sidecar-Question-Version")
        content_type = sent.get("Content-Type", "")
        return read_drop_in(oracle, body, content_type, own_answers, version, stands_in=oracle is not self._oracle)

    def _call_for(self, call: Call, other: OracleSettings) -> Call:
        """Any header or query may hold the caller's key, so another origin gets only what the protocol needs."""
        read = self._read_for(other, call.body)
        call = replace(call, path=other.path, body=read.body, model=read.model, asked=read.asked, opaque=read.opaque)
        if other.shares_origin(self._oracle):
            return call
        return replace(
            call, query="", credentials=(), headers=headers.to_another_origin(call.headers, other.protocol.headers)
        )

    def reply(self, request: ConsultRequest, consulted: Consulted) -> tuple[int, bytes, Headers]:
        consult, reply = consulted.consult, consulted.oracle_reply
        assert consult.status and request.forwarded
        vendors = headers.to_caller(reply.headers) if reply else []
        if reply and passes_reply(self._oracle, consult.reason, reply):
            if consult.status >= 500 and self._oracle.on_failure != "pass":
                # A gateway gave this status for a bad request, and SDKs would send that again.
                vendors = [*(header for header in vendors if header[0].lower() != _NO_RETRY[0]), _NO_RETRY]
            return consult.status, reply.body, (*(vendors or [headers.JSON]), ("Sidecar-Oracle", consult.oracle))
        kept = [header for header in vendors if header[0].lower() in notices.ABOUT_A_FAILURE]
        return consult.status, _sentinel(consult, self._oracle, request.forwarded.body), (headers.JSON, *kept)


def read_drop_in(
    oracle: OracleSettings,
    body: bytes,
    content_type: str,
    own_answers: dict[str, bytes],
    version: str | None,
    *,
    stands_in: bool = False,
) -> VendorRequest:
    """Look at a vendor request, and make the one edit: the pin in place of a floating model.

    An oracle that `stands_in` for the one that was called puts its own model in place of any.
    """
    protocol = oracle.protocol
    with rejecting("the body"):
        parts = multipart.split(content_type, body) if content_type.lower().startswith("multipart/") else None
        members = jsontext.members((parts.json if parts else body).removeprefix(codecs.BOM_UTF8))
        for name, what in protocol.deferring_fields.items() if protocol.endpoint else ():
            if members.get(name) == b"true":
                raise ValueError(f"{what} is not supported, since the deadline and the record cover a whole reply")
        understood, attachments = multipart.by_content(members, protocol.attachment_fields, parts)
        incoming, size = _read_questions(protocol, understood, own_answers.get(ONLY_QUESTION, b"null"))

    model = oracle.model if stands_in else oracle.pin
    if protocol.model_field:
        raw = members.get(protocol.model_field, b"null")
        asked_for = (
            jsontext.parse(raw) if len(raw) < 100 * _LONGEST_MODEL else raw[:_LONGEST_MODEL].decode(errors="replace")
        )
        if model and (stands_in or asked_for is None or asked_for in oracle.replaces) and asked_for != model:
            edited = jsontext.join({**members, protocol.model_field: orjson.dumps(model)})
            body = parts.before + edited + parts.after if parts else edited
        elif asked_for is not None:
            model = str(asked_for)[:_LONGEST_MODEL]

    asked = tuple(
        Asked(
            id,
            question,
            f"version:{version}" if version else question.fingerprint(protocol.name, protocol.fingerprinted_options),
            own_answers.get(id),
        )
        for id, question in incoming.questions.items()
    )
    is_stateful = protocol.is_stateful(members)
    return VendorRequest(
        body, model, incoming.input, asked, incoming.opaque, is_stateful, attachments, size, incoming.needs_read
    )


def _warn_once(oracle: OracleSettings, request: VendorRequest) -> None:
    """Of calls that work, and yet escape the pin or cannot be graded."""
    if oracle.is_pin(request.model) and not request.needs_read:
        return
    unread, unpinned = _warned.setdefault(oracle.protocol, (WarnOnce(1), WarnOnce(_MOST_UNPINNED_WARNINGS)))
    if request.needs_read and unread.is_due("read"):
        logger.warning(
            "oracle %s: a call asks for JSON or offers tools, and no one enum or boolean field is sure to hold its "
            'answer; to grade such calls, set read = { answer = "FIELD" } (docs/frameworks.md)',
            oracle.name,
        )
    if not oracle.is_pin(request.model) and unpinned.is_due(request.model):
        logger.warning(
            "oracle %s: a call for model %r is not pinned; if that is an alias of %s, add it to replaces",
            oracle.name,
            printable(request.model or "", 80),
            oracle.pin,
        )


def _read_questions(protocol: Protocol, members: Mapping[str, bytes], own_answer: bytes) -> tuple[Incoming, int]:
    wording = [members[name] for name in protocol.question_fields if name in members]
    if are_too_many_values(*wording):
        # The oracle may still make sense of it, but the consult cannot be graded.
        rest = {name: raw for name, raw in members.items() if name not in protocol.question_fields}
        return Incoming(protocol.read_request(rest).input, {}, opaque=True), 0
    try:
        own = jsontext.parse(own_answer)
    except ValueError:
        # Such as a number beyond a float's range, which is logged as it came and equals no option.
        own = own_answer
    incoming = protocol.read_request(members, own)
    return incoming, parsed_size(incoming.questions.values(), *wording)


def _vendor_path(oracle: OracleSettings, method: str, tail: str) -> str:
    """The path to append to the oracle's URL. Only the protocol's own routes, spelled plainly, get its key."""
    protocol, azure = oracle.protocol, _AZURE_PREFIX.match(tail)
    bare = tail[azure.end() :] if azure else tail.removeprefix("v1/")
    if f"/{tail}" == oracle.path or (not protocol.endpoint and (not tail or oracle.endpoint().endswith(f"/{bare}"))):
        allowed, path = "POST", oracle.path
    else:
        if bare in (protocol.endpoint, protocol.token_count_endpoint) or tail in protocol.other_paths:
            allowed = "POST"
        elif oracle.models_path and _MODEL_PATH.fullmatch(bare):
            allowed = "GET"
        else:
            routes = f"POST /proxy/{oracle.name}{oracle.path}"
            raise Rejected(
                RejectionCause.UNKNOWN_ROUTE, f"/{printable(tail)} is not a {protocol.name} route; try {routes}"
            )
        if azure and azure[1] and oracle.deployment not in (None, azure[1]):
            message = f"oracle {oracle.name} is deployment {oracle.deployment}, not {azure[1]}"
            raise Rejected(RejectionCause.UNKNOWN_ROUTE, message)
        # The version belongs in the address once, whether the URL, the caller's base URL or both have it.
        path = f"/{bare}" if oracle.url_is_versioned else f"/{tail}"
    if method != allowed:
        raise Rejected(RejectionCause.WRONG_METHOD, f"this route takes {allowed}", allow=allowed)
    return path


def _sentinel(consult: Consult, oracle: OracleSettings, request: bytes) -> bytes:
    marked = {"sentinel": {"reason": consult.reason, "consult_id": consult.id, "oracle": consult.oracle}}
    if consult.status == 200:
        empty = oracle.protocol.shaped_for(request, oracle.protocol.write_reply((), oracle.model))
        # A classifier's reply is a list, so there the sentinel is in the headers alone.
        return orjson.dumps({**empty, **marked} if isinstance(empty, dict) else empty)
    detail = next((leg.detail for leg in consult.legs if leg.oracle == consult.oracle), "the kill switch is on")
    return orjson.dumps(
        {**marked, "error": {"message": f"no answer from {consult.oracle} ({consult.reason}): {detail}"}}
    )
