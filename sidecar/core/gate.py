"""The gate: when an oracle's answer replaces the own answer. Serving, grading and the offline check all come here."""

from typing import Any, Literal

import msgspec

from sidecar.core.answer import OracleAnswer, Scalar
from sidecar.core.question import same_answer
from sidecar.core.reasons import Reason

Operator = Literal[">=", ">"]
Mode = Literal["off", "shadow", "enforce"]


def clears(score: Any, operator: Operator, threshold: Any) -> Any:
    """Does the score clear the threshold? Takes numbers, or arrays of them in which NaN stands for no score."""
    return score >= threshold if operator == ">=" else score > threshold


def can_override(option_count: Any) -> Any:
    """A question with one option scores 1 whatever the input, so its score says nothing. Takes a count or an array."""
    return option_count != 1


class Identity(msgspec.Struct, frozen=True):
    """What a measurement is a measurement of."""

    oracle: str
    model: str | None
    fingerprint: str
    own_version: str | None


class Gate(msgspec.Struct, frozen=True, kw_only=True):
    scalar: Scalar
    operator: Operator
    threshold: float
    reason: str
    measured: bool
    #: The models whose replies it may apply.
    models: tuple[str, ...]
    #: None where the measured rows did not say, and then it is not checked.
    oracle: str | None = None
    fingerprint: str | None = None
    own_version: str | None = None

    def misfit(self, identity: Identity) -> str | None:
        """What differs from what this gate was made for, or None when it fits."""
        if self.oracle not in (None, identity.oracle):
            return f"the gate was measured on oracle {self.oracle!r}, not {identity.oracle!r}"
        if identity.model not in self.models:
            return f"the gate is for model {' or '.join(map(repr, self.models))}, not {identity.model!r}"
        if self.fingerprint not in (None, identity.fingerprint):
            return "the question has changed since the gate was measured"
        if self.measured and self.own_version != identity.own_version:
            return f"the gate was measured on own_version {self.own_version!r}, not {identity.own_version!r}"
        return None

    def fires(self, answer: OracleAnswer) -> bool:
        score = answer.score(self.scalar)
        return score is not None and bool(clears(score, self.operator, self.threshold))


def settle(own_answer: object, answer: OracleAnswer, *, option_count: int, mode: Mode, gate: Gate | None) -> Reason:
    """The reason for a decision that the oracle answered. `gate` is None unless one fits."""
    if same_answer(own_answer, answer.value):
        return Reason.AGREED
    if mode != "enforce":
        return Reason.SHADOW
    if gate is None or not can_override(option_count):
        return Reason.UNMEASURED
    return Reason.APPLIED if gate.fires(answer) else Reason.BELOW_THRESHOLD
