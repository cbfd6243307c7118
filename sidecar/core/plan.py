"""A review's plan: all that is fixed before the first label."""

from datetime import datetime
from typing import Annotated

import msgspec

from sidecar.core.answer import Scalar
from sidecar.core.gate import Operator
from sidecar.core.measurement import MeasurementKey
from sidecar.core.outcome import OutcomeRules

VERSION = 1
#: For a plan with `after` or `acts_alone`, whose pool an older release would take for a sample of all overrides.
LATER_VERSION = 2

_Hex = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{1,64}\Z")]


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    seed: _Hex
    #: Where it is stored, if not under its seed: a successor's plan has the seed of the old one.
    folder: _Hex | msgspec.UnsetType = msgspec.UNSET
    ts: Annotated[datetime, msgspec.Meta(tz=True)]
    # The group of consults that it is for.
    oracle: str
    #: Empty on the drop-in route. Null would keep earlier releases from reading the log's other plans.
    decision: str
    #: Only under `questions`, and on the drop-in route.
    question: str | msgspec.UnsetType = msgspec.UNSET
    model: str | None
    fingerprint: str
    own_version: str | None
    endpoint: str | None
    #: What stood in for own answers that the log lacks: `--own-answer`, or null for `--own-abstains`.
    own_answer: str | msgspec.UnsetType | None = msgspec.UNSET

    scalar: Scalar
    operator: Operator
    thresholds: Annotated[tuple[Annotated[float, msgspec.Meta(ge=0, le=1)], ...], msgspec.Meta(min_length=1)]
    max_harm: Annotated[float, msgspec.Meta(gt=0, le=0.5)]
    #: The limit is `--max-error`, and the pool has every case that has a score.
    acts_alone: bool | msgspec.UnsetType = msgspec.UNSET
    costs: dict[str, Annotated[float, msgspec.Meta(gt=0)]] = {}
    #: Only if they are not the default.
    outcome_rules: OutcomeRules | msgspec.UnsetType = msgspec.UNSET
    #: The pool has only the cases that these gates pass on, as in a gate file.
    after: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    #: Consult ids, in the order in which they count. Later consults come after them, in blocks of their own.
    pool: tuple[str, ...]
    #: Those of them that were erased before they had a label. Until one comes, each counts as `cannot tell`.
    erased: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    #: Those whose inputs had aged out before any threshold counted them. None does, with a label or without.
    passed_over: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    #: Only once it is read with its blocks: where each ends in the pool.
    block_ends: tuple[int, ...] = ()

    @property
    def measured_on(self) -> MeasurementKey:
        parts = self.model, self.fingerprint, self.own_version, self.endpoint
        return MeasurementKey(self.oracle, self.decision or None, self.question or self.decision, *parts)


class Block(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    pool: tuple[str, ...]
