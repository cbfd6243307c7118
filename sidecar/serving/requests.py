"""What a body asks for, on each route. Raises Rejected, and does no I/O."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, OracleSettings
from sidecar.core import jsontext
from sidecar.core.consult import Asked
from sidecar.core.outcome import Outcome, read_name
from sidecar.core.question import Question
from sidecar.core.text import printable
from sidecar.protocols import multipart
from sidecar.serving.pipeline import Arrival, DecideRequest
from sidecar.serving.rejection import Cause, Rejected

_DECIDE_FIELDS = ("input", "own_answer", "key", "own_version", "criteria")
_MODEL_PATH = re.compile(r"models(/\w[\w.:@-]{0,199})?", re.ASCII)
_LONGEST_MODEL = 200


@contextmanager
def rejecting(what: str) -> Iterator[None]:
    try:
        yield
    except jsontext.TooDeep as error:
        raise Rejected(Cause.TOO_DEEP, f"{what}: {error}") from None
    except jsontext.NotJson as error:
        raise Rejected(Cause.NOT_JSON, f"{what}: {error}") from None
    except ValueError as error:
        raise Rejected(Cause.INVALID_REQUEST, f"{what}: {error}") from None


def read_decide(decision: DecisionSettings, body: bytes, arrival: Arrival) -> DecideRequest:
    with rejecting("the body"):
        body = body.removeprefix(codecs.BOM_UTF8)
        fields = jsontext.members(body)
        if "own_answer" not in fields:
            raise ValueError("'own_answer' is missing; send null if the application abstains")
        if "input" not in fields:
            raise ValueError(f"'input' is missing; the fields are {', '.join(_DECIDE_FIELDS)}")
        for name in ("key", "own_version"):
            if (value := fields.get(name, b"null")) != b"null":
                arrival = replace(arrival, **{name: read_name(name, jsontext.parse(value))})

        question, criteria = decision.question, fields.get("criteria", b"null")
        if decision.criteria_by_request:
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


def read_outcomes(body: bytes) -> list[Outcome]:
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    with rejecting("the body"):
        if not body.startswith(b"["):
            return [Outcome.decode(body)]
        listed = jsontext.items(body)
    outcomes = []
    for index, item in enumerate(listed):
        with rejecting(f"nothing was stored, because of outcome [{index}]"):
            outcomes.append(Outcome.decode(item))
    return outcomes


def vendor_path(oracle: OracleSettings, method: str, tail: str) -> str:
    """The path to append to the oracle's URL. Only the protocol's own routes, spelled plainly, get its key."""
    protocol, bare = oracle.protocol, tail.removeprefix("v1/")
    if f"/{tail}" == oracle.path or (not tail and not protocol.endpoint):
        allowed, path = "POST", oracle.path
    else:
        if bare == protocol.endpoint or tail in protocol.other_paths:
            allowed = "POST"
        elif oracle.models_path and _MODEL_PATH.fullmatch(bare):
            allowed = "GET"
        else:
            routes = f"POST /proxy/{oracle.name}{oracle.path}"
            raise Rejected(Cause.UNKNOWN_ROUTE, f"/{printable(tail)} is not a {protocol.name} route; try {routes}")
        # The version belongs in the address once, whether the URL, the caller's base URL or both have it.
        path = f"/{bare}" if oracle.models_path == "/models" else f"/{tail}"
    if method != allowed:
        raise Rejected(Cause.WRONG_METHOD, f"this route takes {allowed}", allow=allowed)
    return path


class DropIn(NamedTuple):
    body: bytes
    model: str | None
    input: bytes
    asked: tuple[Asked, ...]
    opaque: bool
    attachments: str | None


def read_drop_in(
    oracle: OracleSettings, body: bytes, content_type: str, own_answers: dict[str, bytes], version: str | None
) -> DropIn:
    """Look at a vendor request, and make the one edit: the pin in place of a floating model."""
    protocol = oracle.protocol
    with rejecting("the body"):
        parts = multipart.split(content_type, body) if content_type.lower().startswith("multipart/") else None
        members = jsontext.members((parts.json if parts else body).removeprefix(codecs.BOM_UTF8))
        if protocol.names_model and members.get("stream") == b"true":
            raise ValueError("streaming is not supported, since the deadline and the record cover a whole reply")
        incoming = protocol.read_request(members)

    model = oracle.pin
    if protocol.names_model:
        named = jsontext.parse(members.get("model", b"null"))
        if oracle.pin and (named is None or named in oracle.replaces) and named != oracle.pin:
            edited = jsontext.join({**members, "model": orjson.dumps(oracle.pin)})
            body = parts.before + edited + parts.after if parts else edited
        elif named is not None:
            model = str(named)[:_LONGEST_MODEL]

    asked = tuple(
        Asked(
            id,
            question,
            f"version:{version}" if version else question.fingerprint(protocol.name, protocol.template),
            own_answers.get(id),
        )
        for id, question in incoming.questions.items()
    )
    return DropIn(body, model, incoming.input, asked, incoming.opaque, parts.attachments if parts else None)
