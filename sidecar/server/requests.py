"""What a body asks for, on each route. Raises Rejected, and does no I/O."""

import codecs
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, OracleSettings
from sidecar.core import jsontext, outline
from sidecar.core.consult import Asked
from sidecar.core.outcome import Outcome, read_raw_name
from sidecar.core.question import Question
from sidecar.core.tags import read_tags
from sidecar.core.text import printable
from sidecar.protocols import multipart
from sidecar.protocols.base import Incoming, Protocol
from sidecar.runtime.request import Arrival, DecideRequest
from sidecar.server.rejection import Rejected, RejectionCause

logger = logging.getLogger(__name__)

_DECIDE_FIELDS = ("input", "own_answer", "key", "own_version", "criteria", "tags")
# A name may hold slashes, but no part of it may lead upwards.
_MODEL_PATH = re.compile(r"models(/[\w@][\w.:@-]{0,199}((/|%2[Ff])\w[\w.:@-]{0,199}){0,4})?", re.ASCII)
# What the AzureOpenAI client puts before a route.
_AZURE_PREFIX = re.compile(r"openai/(?:v1/|deployments/(\w[\w.-]{0,199})/)?", re.ASCII)
_LONGEST_MODEL = 200
_MOST_WARNINGS = 50
#: Of the JSON that words a request's questions. Parsed and recorded, it takes up to a hundred times its length.
MOST_QUESTION_VALUES = 50_000
# Roughly what Python spends on each.
_BYTES_A_VALUE, _BYTES_A_QUESTION = 200, 1000


@contextmanager
def rejecting(what: str) -> Iterator[None]:
    try:
        yield
    except jsontext.TooDeep as error:
        raise Rejected(RejectionCause.TOO_DEEP, f"{what}: {error}") from None
    except jsontext.TooMany as error:
        raise Rejected(RejectionCause.TOO_LARGE, f"{what}: {error}") from None
    except jsontext.NotJson as error:
        raise Rejected(RejectionCause.NOT_JSON, f"{what}: {error}") from None
    except ValueError as error:
        raise Rejected(RejectionCause.INVALID_REQUEST, f"{what}: {error}") from None


class UnknownFields:
    """A misspelt `own_version` is accepted, as any unknown field is, but not in silence."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()

    def warn_once(self, decision: str, fields: Mapping[str, bytes]) -> None:
        if len(self._seen) >= _MOST_WARNINGS:
            return
        unknown = {(decision, printable(name, 40)) for name in islice(fields, 20) if name not in _DECIDE_FIELDS}
        if new := unknown - self._seen:
            self._seen |= new
            names, known = ", ".join(sorted(name for _, name in new)), ", ".join(_DECIDE_FIELDS)
            logger.warning("decision %s ignores the unknown field %s; the fields are %s", decision, names, known)


def parsed_size(questions: Iterable[Question], *wording: bytes) -> int:
    """The memory that a request's own questions take."""
    values = sum(map(outline.values, wording))
    return sum(map(len, wording)) + values * _BYTES_A_VALUE + sum(_BYTES_A_QUESTION for _ in questions)


def read_decide(
    decision: DecisionSettings, body: bytes, arrival: Arrival, unknown: UnknownFields | None = None
) -> DecideRequest:
    with rejecting("the body"):
        body = body.removeprefix(codecs.BOM_UTF8)
        fields = jsontext.members(body)
        if "own_answer" not in fields:
            raise ValueError("'own_answer' is missing; send null if the application abstains")
        if "input" not in fields:
            raise ValueError(f"'input' is missing; the fields are {', '.join(_DECIDE_FIELDS)}")
        if unknown:
            unknown.warn_once(decision.name, fields)
        for name in ("key", "own_version"):
            if (value := fields.get(name, b"null")) != b"null":
                arrival = replace(arrival, **{name: read_raw_name(name, value)})
        if (tags := fields.get("tags", b"null")) != b"null":
            arrival = replace(arrival, tags=read_tags(tags))
        elif arrival.tags:
            # A precondition reads the body, and must see the tags that are logged.
            body = jsontext.join(fields | {"tags": arrival.tags})

        question, criteria = decision.question, fields.get("criteria", b"null")
        if decision.criteria_by_request:
            if _are_too_many(criteria):
                raise jsontext.TooMany(f"'criteria' holds more than {MOST_QUESTION_VALUES:,} values")
            question = Question.of(question.type, question.instructions, jsontext.parse(criteria))
        elif criteria != b"null":
            raise ValueError(f"decision {decision.name} has its own criteria, so a request may not bring any")
    return DecideRequest(
        arrival=arrival,
        body=body,
        input=fields["input"],
        own_answer=fields["own_answer"],
        criteria=criteria if decision.criteria_by_request else None,
        question=question,
    )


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


def vendor_path(oracle: OracleSettings, method: str, tail: str) -> str:
    """The path to append to the oracle's URL. Only the protocol's own routes, spelled plainly, get its key."""
    protocol, azure = oracle.protocol, _AZURE_PREFIX.match(tail)
    bare = tail[azure.end() :] if azure else tail.removeprefix("v1/")
    if f"/{tail}" == oracle.path or (not protocol.endpoint and (not tail or oracle.endpoint().endswith(f"/{bare}"))):
        allowed, path = "POST", oracle.path
    else:
        if bare == protocol.endpoint or tail in protocol.other_paths:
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


class DropIn(NamedTuple):
    body: bytes
    model: str | None
    input: bytes
    asked: tuple[Asked, ...]
    opaque: bool
    attachments: str | None
    parsed_size: int


NO_BODY = DropIn(b"", None, b"null", (), False, None, 0)


def read_drop_in(
    oracle: OracleSettings, body: bytes, content_type: str, own_answers: dict[str, bytes], version: str | None
) -> DropIn:
    """Look at a vendor request, and make the one edit: the pin in place of a floating model."""
    protocol = oracle.protocol
    with rejecting("the body"):
        parts = multipart.split(content_type, body) if content_type.lower().startswith("multipart/") else None
        members = jsontext.members((parts.json if parts else body).removeprefix(codecs.BOM_UTF8))
        if protocol.endpoint and members.get("stream") == b"true":
            raise ValueError("streaming is not supported, since the deadline and the record cover a whole reply")
        understood, attachments = multipart.by_content(members, protocol.attachment_fields, parts)
        incoming, size = _read_questions(protocol, understood)

    model = oracle.pin
    if protocol.model_field:
        raw = members.get(protocol.model_field, b"null")
        named = (
            jsontext.parse(raw) if len(raw) < 100 * _LONGEST_MODEL else raw[:_LONGEST_MODEL].decode(errors="replace")
        )
        if oracle.pin and (named is None or named in oracle.replaces) and named != oracle.pin:
            edited = jsontext.join({**members, protocol.model_field: orjson.dumps(oracle.pin)})
            body = parts.before + edited + parts.after if parts else edited
        elif named is not None:
            model = str(named)[:_LONGEST_MODEL]

    asked = tuple(
        Asked(
            id,
            question,
            f"version:{version}" if version else question.fingerprint(protocol.name, protocol.fingerprinted_options),
            own_answers.get(id),
        )
        for id, question in incoming.questions.items()
    )
    return DropIn(body, model, incoming.input, asked, incoming.opaque, attachments, size)


def _read_questions(protocol: Protocol, members: Mapping[str, bytes]) -> tuple[Incoming, int]:
    wording = [members[name] for name in protocol.question_fields if name in members]
    if _are_too_many(*wording):
        # The oracle may still make sense of it, but the consult cannot be graded.
        rest = {name: raw for name, raw in members.items() if name not in protocol.question_fields}
        return Incoming(protocol.read_request(rest).input, {}, opaque=True), 0
    incoming = protocol.read_request(members)
    return incoming, parsed_size(incoming.questions.values(), *wording)


def _are_too_many(*wording: bytes) -> bool:
    return sum(map(len, wording)) > MOST_QUESTION_VALUES and sum(map(outline.values, wording)) > MOST_QUESTION_VALUES
