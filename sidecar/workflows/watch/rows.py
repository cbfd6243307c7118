"""The values that rows of the index repeat, and so hold by number."""

from typing import NamedTuple

from sidecar.core.gate import Gate
from sidecar.core.measurement import MeasurementKey
from sidecar.core.question import Option
from sidecar.core.withdrawal import GateName


class Unnamed(NamedTuple):
    """All that a log from before gates had ids says of a gate."""

    scalar: str
    operator: str
    threshold: float | None
    measured: bool
    model: str | None
    fingerprint: str
    own_version: str | None


class LoggedGate(NamedTuple):
    decision: str
    oracle: str
    id: str | Unnamed

    def is_of(self, name: GateName, gate: Gate) -> bool:
        if not isinstance(logged := self.id, Unnamed):
            return (self.decision, self.oracle, logged) == name
        key = MeasurementKey(self.oracle, self.decision, None, logged.model, logged.fingerprint, logged.own_version)
        is_alike = logged[:4] == (*gate.rule.values(), gate.measured) and not gate.misfit(key)
        return self[:2] == name[:2] and is_alike


class AnswerPair(NamedTuple):
    #: As JSON.
    own: str
    oracle: Option
    options: tuple[Option, ...]
    #: Other names under which the oracle could turn up as a grader.
    models: tuple[str | None, str | None]


class OutcomeValue(NamedTuple):
    """An outcome, but for which consult it names and when."""

    grader: str
    #: As JSON.
    truth: str
    correct: bool | None
    decision: str | None
    oracle: str | None
    question: str | None


class Asking(NamedTuple):
    decision: str | None
    oracle: str
    question: str | None
    #: The application was given an answer, which a keyed `correct` may be about.
    emits: bool
