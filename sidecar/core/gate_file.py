"""The gate file: a measured gate with the evidence for it.

A file is written in the oldest format version that has all its fields, so an older release refuses just those files
that it would misread. A new term is an optional field of `GateFile`, with a line in `_FIRST_VERSION`.
"""

from typing import Annotated, Any, Self

import msgspec
from msgspec import UNSET, UnsetType

from sidecar.core.answer import Scalar
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, Operator, Reference, Stratum, Terms
from sidecar.core.outcome import Conflicts, GraderCondition, OutcomeRules

#: For each field that a reader must not pass over.
_FIRST_VERSION = {"by_answer": 2, "conflicts": 3, "where": 3}
_FIRST_VERSION |= dict.fromkeys(("max_error", "agree_with", "max_disagreement", "after"), 4)
_VERSIONS = range(1, max(_FIRST_VERSION.values()) + 1)

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Limit = Annotated[float, msgspec.Meta(gt=0, lt=1)]
_Accepted = Annotated[float, msgspec.Meta(gt=0, le=0.5)]
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class GateFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    v: int = 1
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
    #: Null means never, and is only for a gate by answer.
    threshold: _Share | None
    #: "free_interval", or the name of the field that has the share that was accepted.
    rule: _Text
    max_harm: _Accepted | None = None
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

    #: From --cost, all four or none. The limits are the harm shares that the costs come to: for each named answer,
    #: and for the rest if there are any.
    by_answer: Annotated[dict[str, _Share | None], msgspec.Meta(min_length=1)] | UnsetType = UNSET
    costs: dict[str, Annotated[float, msgspec.Meta(gt=0)]] | UnsetType = UNSET
    limits: dict[str, _Limit] | UnsetType = UNSET
    limit: _Limit | UnsetType | None = UNSET

    #: From --conflicts and --where grader=: how the outcomes were chosen.
    conflicts: Conflicts | UnsetType = UNSET
    where: tuple[GraderCondition, ...] | UnsetType = UNSET

    #: In place of `max_harm`: the first if the oracle acts alone, and the next two if it answers for another.
    max_error: _Accepted | UnsetType = UNSET
    agree_with: Reference | UnsetType = UNSET
    max_disagreement: _Accepted | UnsetType = UNSET
    #: Under `escalate = "unsure"`: the ids of the gates that passed its cases on, by oracle and in order.
    after: Annotated[dict[str, _Text], msgspec.Meta(min_length=1)] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if sum(map(bool, (self.max_harm, self.max_error, self.max_disagreement))) > 1:
            raise ValueError("a gate has only one of `max_harm`, `max_error` and `max_disagreement`")
        if bool(self.agree_with) != bool(self.max_disagreement):
            raise ValueError("`agree_with` and `max_disagreement` go together")
        if self.by_answer or self.v == _FIRST_VERSION["by_answer"]:
            if missing := [name for name in ("by_answer", "costs", "limits", "limit") if getattr(self, name) is UNSET]:
                raise ValueError(f"a gate by answer needs the field `{missing[0]}`")
        elif self.threshold is None:
            raise ValueError("`threshold` may be null only in a gate by answer")

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """In the oldest version that can hold these."""
        versions = [version for name, version in _FIRST_VERSION.items() if fields.get(name, UNSET) is not UNSET]
        return cls(v=max(versions, default=1), **fields)

    @classmethod
    def decode(cls, text: str, source: object) -> Self:
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
            if (version := fields.get("v")) is None or version not in _VERSIONS:
                raise BadInput(f"{source}: not of format version 1 to {_VERSIONS[-1]} (its 'v' is {version!r})")
            for name, first in _FIRST_VERSION.items():
                if name in fields and version < first:
                    raise BadInput(f"{source}: {name} needs format version {first}; `sidecar grade` writes such a file")
            # Only version 1 may have unknown fields. To pass over a later term could apply what it holds back.
            if version == 1:
                fields = {name: value for name, value in fields.items() if name in cls.__struct_fields__}
            return msgspec.convert(fields, cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{source}: {error}") from None

    @property
    def is_of_first_release(self) -> bool:
        """Later releases write version 1 too, but they count the consults."""
        later = (self.endpoint, self.host, self.renamed_labels, self.outside_labels, self.precondition)
        return self.v == 1 and "consults" not in self.counts and not any(later)

    @property
    def gate(self) -> Gate:
        limits = [*(self.limits or {}).items(), (None, self.limit)] if self.by_answer else []
        return Gate(
            scalar=self.scalar,
            operator=self.operator,
            threshold=self.threshold,
            by_answer=tuple(sorted(self.by_answer.items())) if self.by_answer else None,
            reason=self.reason,
            measured=True,
            models=(self.model,),
            oracle=self.oracle,
            fingerprint=self.fingerprint,
            own_version=self.own_version,
            endpoint=self.endpoint,
            host=self.host,
            rows_hash=self.rows_hash,
            agree_with=self.agree_with or None,
            after=tuple(self.after.items()) if self.after else None,
            terms=Terms(
                max_harm=self.max_harm or self.max_error or self.max_disagreement or None,
                acts_alone=bool(self.max_error),
                rate=self._rate,
                strata=tuple(Stratum(name, limit) for name, limit in limits if limit),
                costs=tuple((self.costs or {}).items()),
                renamed_labels=tuple((self.renamed_labels or {}).items()),
                outside_labels=self.outside_labels or (),
                precondition=self.precondition,
                outcome_rules=OutcomeRules(self.conflicts or "latest", self.where or ()),
            ),
        )

    @property
    def _rate(self) -> tuple[int, int] | None:
        """Older files count only rows that have an outcome, and leave out those on which both answers were wrong."""
        count = self.counts.get
        fired, of = count("fires", count("fixed", 0) + count("broken", 0)), count("consults", count("rows", 0))
        return (fired, of) if 0 < fired <= of else None
