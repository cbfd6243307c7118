"""The decide route, as an adapter to the pipeline. Reading a request raises Rejected, and does no I/O."""

import codecs
import logging
from collections.abc import Collection, Mapping
from itertools import islice

import orjson
from aiohttp import web
from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.answer import PLACES
from sidecar.core.consult import Consult, Settlement
from sidecar.core.outcome import read_raw_name
from sidecar.core.tags import read_tags
from sidecar.core.text import printable
from sidecar.core.variables import read_variables
from sidecar.runtime.byte_budget import MOST_FOR_ONE_REQUEST
from sidecar.runtime.oracles.transport import Headers
from sidecar.runtime.pipeline import Consulted
from sidecar.runtime.request import Arrival, ConsultRequest, QuestionToSettle
from sidecar.server.headers import JSON
from sidecar.server.receiving import MOST_QUESTION_VALUES, are_too_many_values, parsed_size
from sidecar.server.rejection import Rejected, RejectionCause, named, rejecting
from sidecar.server.warn_once import WarnOnce

logger = logging.getLogger(__name__)

_FIELDS = ("input", "own_answer", "own_answers", "key", "own_version", "criteria", "variables", "tags")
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
        self._unknown, self._settings = unknown, settings
        self.deadline_s = self._decision.deadline_s
        self.key_header = settings.oracles[self._decision.oracles[0]].api_key_header

    def read(self, body: bytes, arrival: Arrival) -> ConsultRequest:
        request = read_decide(self._decision, body, arrival, self._unknown)
        if (calls := self._decision.most_calls) > 1:
            # More would be counted as less than it is, and `max_body_mb` does not bound it.
            longest = int(self._settings.max_buffered_bytes * MOST_FOR_ONE_REQUEST / calls)
            if (size := len(request.input)) > longest:
                message = (
                    f"decision {self._decision.name} sends its input in {calls} calls, so max_buffered_mb "
                    f"({self._settings.max_buffered_mb:g}) allows it {longest:,} bytes, and it has {size:,}"
                )
                raise Rejected(RejectionCause.TOO_LARGE, message)
        return request

    def reply(self, request: ConsultRequest, consulted: Consulted) -> tuple[int, bytes, Headers]:
        return 200, reply_body(consulted.consult), (JSON,)


def read_decide(
    decision: DecisionSettings, body: bytes, arrival: Arrival, unknown: UnknownFields | None = None
) -> ConsultRequest:
    with rejecting("the body"):
        body = body.removeprefix(codecs.BOM_UTF8)
        fields = jsontext.members(body)
        own_answers = _own_answers(decision, fields)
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

        criteria, values = _criteria(decision, fields.get("criteria", b"null")), {}
        if decision.variables:
            values = read_variables(fields.get("variables", b"null"), decision.variables)
        questions = {
            id: QuestionToSettle(
                id=id,
                settings=question,
                wording=question.worded(criteria.get(id), values),
                own_answer=own_answers.get(id, b"null"),
                variables={name: values[name] for name in decision.variables_of[id]},
            )
            for id, question in decision.questions.items()
        }
    input = fields["input"]
    of_criteria = parsed_size([questions[id].wording for id in criteria], *criteria.values()) if criteria else 0
    return ConsultRequest(
        arrival=arrival,
        oracles=decision.oracles,
        deadline=arrival.deadline(decision.deadline_s),
        input=input,
        parsed_size=of_criteria,
        copies_size=(decision.most_calls - 1) * len(input),
        decision=decision,
        questions=questions,
        body=body,
        criteria=fields["criteria"] if criteria else None,
        variables=orjson.dumps(values) if values else None,
    )


def _own_answers(decision: DecisionSettings, fields: Mapping[str, bytes]) -> Mapping[str, bytes]:
    if not decision.names_questions:
        if "own_answer" not in fields:
            advice = (
                "this decision has one question" if "own_answers" in fields else "send null if the application abstains"
            )
            raise ValueError(f"'own_answer' is missing; {advice}")
        return {decision.name: fields["own_answer"]}
    if "own_answer" in fields:
        raise ValueError(f"decision {decision.name} has `questions`, so it takes 'own_answers', by question")
    return _members_by_question("own_answers", fields.get("own_answers", b"null"), decision.questions)


def _criteria(decision: DecisionSettings, sent: bytes) -> Mapping[str, bytes]:
    """For each question that takes its criteria from the request."""
    if not (wanted := [id for id, question in decision.questions.items() if question.criteria_by_request]):
        if sent != b"null":
            raise ValueError(f"decision {decision.name} has its own criteria, so a request may not bring any")
        return {}
    if are_too_many_values(sent):
        raise jsontext.TooMany(f"'criteria' holds more than {MOST_QUESTION_VALUES:,} values")
    found = _members_by_question("criteria", sent, wanted) if decision.names_questions else {decision.name: sent}
    return {id: found.get(id, b"null") for id in wanted}


def _members_by_question(field: str, sent: bytes, known: Collection[str]) -> Mapping[str, bytes]:
    if sent == b"null":
        return {}
    if not sent.startswith(b"{"):
        raise ValueError(f"'{field}' must be an object, by question")
    for name in (members := jsontext.members(sent)):
        if name not in known:
            raise ValueError(f"'{field}' names '{printable(name, 70)}'; it may name: {', '.join(known)}")
    return members


def reply_body(consult: Consult) -> bytes:
    if consult.names_questions:
        answers = {each.question: _answer(each) for each in consult.settlements}
        return orjson.dumps({"consult_id": consult.id, "reason": consult.reason, "answers": answers})
    reply = _answer(consult.settlements[0], consult_id=consult.id)
    if len(consult.legs) > 1:
        reply["fallback"] = {"oracle": consult.oracle, "after": {leg.oracle: leg.reason for leg in consult.legs[:-1]}}
    return orjson.dumps(reply)


def _answer(settled: Settlement, **more: str) -> dict[str, object]:
    reply: dict[str, object] = {
        "answer": orjson.Fragment(settled.emitted),
        "source": settled.source,
        "reason": settled.reason,
        **more,
    }
    viewed = settled.last_view
    if said := viewed.answer:
        suggestion = reply["suggestion"] = {
            "oracle": viewed.oracle,
            "model": viewed.model,
            "answer": said.value,
            "top_probability": said.top_probability,
            "margin": said.margin,
            "confidence": said.confidence,
            "distribution": said.distribution,
        }
        if type(said.value) is int:
            # Its probabilities may be rounded, or only the likeliest.
            shares = said.distribution
            suggestion["mean"] = round(said.mean_level / sum(shares.values()), PLACES) if shares else None
    return reply
