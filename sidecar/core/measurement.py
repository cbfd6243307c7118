"""The key of a measurement. Gates, groups of rows, fixtures, plans, backfills and withdrawals all compare by it."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple, cast

KeyPart = Literal["oracle", "decision", "question", "model", "fingerprint", "own_version", "endpoint"]

# Users' files and older formats do not state these, so None means "not known" and matches anything.
# In the other parts None is a value like any other: no decision, no model named, no own version sent.
_MAY_BE_UNKNOWN = frozenset({"oracle", "question", "fingerprint", "endpoint"})


class MeasurementKey(NamedTuple):
    """Who was asked what, beside which own answers. Rows are pooled only when all of this is the same."""

    oracle: str | None = None
    decision: str | None = None
    question: str | None = None
    model: str | None = None
    fingerprint: str | None = None
    own_version: str | None = None
    #: The path or command that was asked, only where replies name no model: then nothing else tells two apart.
    endpoint: str | None = None

    def difference(
        self, other: "MeasurementKey", *, aliases: Container[str | None] = (), ignoring: Container[KeyPart] = ()
    ) -> KeyPart | None:
        """The first part that keeps this measurement from speaking for `other`. `aliases` also name this model."""
        for part, mine, theirs in zip(self._fields, self, other, strict=True):
            if mine == theirs or part in ignoring or (part == "model" and theirs in aliases):
                continue
            if part not in _MAY_BE_UNKNOWN or (mine is not None and theirs is not None):
                return cast(KeyPart, part)
        return None

    def was_asked(self, failed: "MeasurementKey", requested_model: str | None, aliases: Container[str]) -> bool:
        """A row that failed would have had this key. With no reply it names no endpoint, and seldom a model."""
        model = failed.model or requested_model
        is_same_model = model is None or model == self.model or model in aliases
        return is_same_model and failed._replace(model=self.model, endpoint=self.endpoint) == self

    def __str__(self) -> str:
        shown = self._replace(
            question=None if self.question == self.decision else self.question,
            fingerprint=self.fingerprint and self.fingerprint[:15],
        )
        return ", ".join(f"{name} {value}" for name, value in shown._asdict().items() if value) or "all rows"


def pooled_keys(keys: Iterable[MeasurementKey]) -> dict[MeasurementKey, MeasurementKey]:
    """Where each belongs. Older records name no endpoint, and go with the newer ones if those have just one."""
    endpoints: dict[MeasurementKey, set[str]] = defaultdict(set)
    for key in (distinct := set(keys)):
        endpoints[key._replace(endpoint=None)] |= set(filter(None, [key.endpoint]))
    return {
        key: key._replace(endpoint=min(endpoints[key])) if len(endpoints.get(key, ())) == 1 else key for key in distinct
    }
