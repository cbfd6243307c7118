"""Putting a recorded request again, for some or all of its decision's questions."""

from collections.abc import Iterable

from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings
from sidecar.core import jsontext
from sidecar.runtime.request import Arrival, ConsultRequest
from sidecar.server.decide import read_decide


def narrowed(decision: DecisionSettings, ids: Iterable[str]) -> DecisionSettings:
    """With only these questions, and those that they are worked out from."""
    return replace(decision, questions={id: decision.questions[id] for id in decision.with_needs(ids)})


def read_again(decision: DecisionSettings, body: bytes) -> ConsultRequest:
    """The body may speak of questions that this decision lacks, and the precondition still sees those parts.

    Raises Rejected.
    """
    if not decision.names_questions:
        return read_decide(decision, body, Arrival())
    fields = dict(jsontext.members(body))
    by_request = [id for id, question in decision.questions.items() if question.criteria_by_request]
    for name, ids in (("own_answers", list(decision.questions)), ("criteria", by_request)):
        if fields.get(name, b"").startswith(b"{"):
            kept = {id: value for id, value in jsontext.members(fields[name]).items() if id in ids}
            fields[name] = jsontext.join(kept) if kept else b"null"
    return replace(read_decide(decision, jsontext.join(fields), Arrival()), body=body)
