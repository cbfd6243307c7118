"""The decide route, as an adapter to the pipeline. Reading a request raises Rejected, and does no I/O."""

import codecs
import logging
from collections.abc import Mapping
from itertools import islice

import orjson
from aiohttp import web
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.consult import Consult
from sidecar.core.outcome import read_raw_name
from sidecar.core.question import Question
from sidecar.core.tags import read_tags
from sidecar.core.text import printable
from sidecar.runtime.oracles.transport import Headers
from sidecar.runtime.pipeline import Consulted
from sidecar.runtime.request import Arrival, ConsultRequest, QuestionToSettle
from sidecar.server.headers import JSON
from sidecar.server.receiving import MOST_QUESTION_VALUES, are_too_many_values, parsed_size
from sidecar.server.rejection import named, rejecting
from sidecar.server.warn_once import WarnOnce

logger = logging.getLogger(__name__)

_FIELDS = ("input", "own_answer", "key", "own_version", "criteria", "tags")
_KNOWN = frozenset(_FIELDS)
_MOST_WARNINGS = 50


class UnknownFields:
    """A misspelt `own_version` is accepted, as any unknown field is, but not in silence."""

    def __init__(self) -> None:
        self._warnings = WarnOnce(_MOST_WARNINGS)

    def warn_once(self, decision: str, fields: Mapping[str, bytes]) -> None:
        if fields.keys() <= _KNOWN:
            return
        unknown = sorted(printable(name, 40) for name in islice(fields, 20) if name not in _KNOWN)
        if new := [name for name in unknown if self._warnings.is_due((decision, name))]:
            names, known = ", ".join(new), ", ".join(_FIELDS)
            logger.warning("decision %s ignores the unknown field %s; the fields are %s", decision, names, known)


class DecideAdapter:
    def __init__(self, request: web.BaseRequest, settings: Settings, unknown: UnknownFields) -> None:
        self._decision = named("decision", settings.decisions, request.rel_url.raw_path.removeprefix("/v1/decide/"))
        self._unknown = unknown
        self.deadline_s = self._decision.deadline_s
        self.key_header = settings.oracles[self._decision.oracles[0]].api_key_header

    def read(self, body: bytes, arrival: Arrival) -> ConsultRequest:
        return read_decide(self._decision, body, arrival, self._unknown)

    def reply(self, request: ConsultRequest, consulted: Consulted) -> tuple[int, bytes, Headers]:
        return 200, reply_body(consulted.consult), (JSON,)


def read_decide(
    decision: DecisionSettings, body: bytes, arrival: Arrival, unknown: UnknownFields | None = None
) -> ConsultRequest:
    with rejecting("the body"):
        body = body.removeprefix(codecs.BOM_UTF8)
        fields = jsontext.members(body)
        if "own_answer" not in fields:
            raise ValueError("'own_answer' is missing; send null if the application abstains")
        if "input" not in fields:
            raise ValueError(f"'input' is missing; the fields are {', '.join(_FIELDS)}")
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
            if are_too_many_values(criteria):
                raise jsontext.TooMany(f"'criteria' holds more than {MOST_QUESTION_VALUES:,} values")
            question = Question.of(question.type, question.instructions, jsontext.parse(criteria))
        elif criteria != b"null":
            raise ValueError(f"decision {decision.name} has its own criteria, so a request may not bring any")
    to_settle = QuestionToSettle(
        id=decision.name,
        question=question,
        own_answer=fields["own_answer"],
        fingerprints=decision.fingerprints,
        gates=decision.gates,
    )
    return ConsultRequest(
        arrival=arrival,
        oracles=decision.oracles,
        deadline=arrival.deadline(decision.deadline_s),
        input=fields["input"],
        parsed_size=parsed_size([question], criteria) if decision.criteria_by_request else 0,
        decision=decision,
        questions=(to_settle,),
        body=body,
        criteria=criteria if decision.criteria_by_request else None,
    )


def reply_body(consult: Consult) -> bytes:
    (settled,) = consult.settlements
    reply: dict[str, object] = {
        "answer": orjson.Fragment(settled.emitted),
        "source": settled.source,
        "reason": consult.reason,
        "consult_id": consult.id,
    }
    if len(consult.legs) > 1:
        reply["fallback"] = {"oracle": consult.oracle, "after": {leg.oracle: leg.reason for leg in consult.legs[:-1]}}
    return orjson.dumps(reply)
