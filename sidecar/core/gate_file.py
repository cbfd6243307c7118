"""The gate file: a measured gate with the evidence for it. Only a gate by answer is of format version 2."""

from typing import Annotated

import msgspec

from sidecar.core.answer import Scalar
from sidecar.core.gate import Gate, Operator, Stratum, Terms

VERSION, BY_ANSWER_VERSION = 1, 2

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Limit = Annotated[float, msgspec.Meta(gt=0, lt=1)]
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class GateFile(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    # The group that was graded. Rows from a user's own file name only a model.
    oracle: str | None
    decision: str | None
    question: str | None
    model: _Text
    fingerprint: str | None
    own_version: str | None
    #: Only where the replies named no model.
    endpoint: str | None = None
    host: str | None = None

    scalar: Scalar
    operator: Operator
    threshold: _Share
    #: "free_interval", or "max_harm" with the share that was accepted.
    rule: _Text
    max_harm: Annotated[float, msgspec.Meta(gt=0, le=0.5)] | None = None
    counts: dict[str, int]
    grader: _Text
    date: _Text
    rows_hash: _Text
    #: From --map-label and --outside-label, for the watcher.
    renamed_labels: dict[str, str] | None = None
    outside_labels: tuple[str, ...] | None = None
    #: From --where on tags: what a decision's precondition must include before it enforces this gate.
    precondition: _Text | None = None
    reason: _Text

    @property
    def gate(self) -> Gate:
        return Gate(
            scalar=self.scalar,
            operator=self.operator,
            threshold=self.threshold,
            reason=self.reason,
            measured=True,
            models=(self.model,),
            oracle=self.oracle,
            fingerprint=self.fingerprint,
            own_version=self.own_version,
            endpoint=self.endpoint,
            host=self.host,
            rows_hash=self.rows_hash,
            terms=Terms(
                max_harm=self.max_harm,
                rate=self._rate,
                renamed_labels=tuple((self.renamed_labels or {}).items()),
                outside_labels=self.outside_labels or (),
                precondition=self.precondition,
            ),
        )

    @property
    def _rate(self) -> tuple[int, int] | None:
        """Older files count only rows that have an outcome, and leave out those on which both answers were wrong."""
        count = self.counts.get
        fired, of = count("fires", count("fixed", 0) + count("broken", 0)), count("consults", count("rows", 0))
        return (fired, of) if 0 < fired <= of else None


class GateFileByAnswer(GateFile, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A reader that passed over a field could apply what was held back, so it takes none that it does not know."""

    v: int = BY_ANSWER_VERSION
    threshold: _Share | None  # type: ignore[assignment]
    by_answer: Annotated[dict[str, _Share | None], msgspec.Meta(min_length=1)]
    costs: dict[str, Annotated[float, msgspec.Meta(gt=0)]]
    #: The harm shares that the costs come to: for each named answer, and for the rest if there are any.
    limits: dict[str, _Limit]
    limit: _Limit | None

    @property
    def gate(self) -> Gate:
        gate, limits = super().gate, [*self.limits.items(), (None, self.limit)]
        terms = msgspec.structs.replace(gate.terms, strata=tuple(Stratum(name, each) for name, each in limits if each))
        return msgspec.structs.replace(gate, by_answer=tuple(sorted(self.by_answer.items())), terms=terms)
