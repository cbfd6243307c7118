"""Withdrawals and reinstatements, format version 1. Each is one file that never changes, so any copy is as good.

A file's name alone says which gate is withdrawn. So a withdrawal holds even if it cannot be read, while a
reinstatement counts only if it can.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import msgspec

from sidecar.core.gate import LimitName
from sidecar.core.measurement import MeasurementKey

VERSION = 1

_NAME = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)/([0-9a-f]{16})-([1-9]\d{0,8})\.(withdrawn|reinstated)\.json")
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class GateName(NamedTuple):
    """Hand-written gates with the same rule have the same id, so the id alone names none."""

    decision: str
    oracle: str
    id: str


#: The id that a gate had if its question once had this name, or none. None if it cannot have had that name.
FormerId = Callable[[GateName, str | None], str | None]


class Entry(NamedTuple):
    gate: GateName
    #: The gate's first withdrawal is 1, and a reinstatement has the number of the one that it ends.
    number: int
    kind: Literal["withdrawn", "reinstated"]

    @classmethod
    def named(cls, path: str) -> Self | None:
        if found := _NAME.fullmatch(path):
            kind: Literal["withdrawn", "reinstated"] = "withdrawn" if found[5] == "withdrawn" else "reinstated"
            return cls(GateName(found[1], found[2], found[3]), int(found[4]), kind)
        return None

    @property
    def path(self) -> str:
        return f"{'/'.join(self.gate)}-{self.number}.{self.kind}.json"


class Harm(msgspec.Struct, frozen=True, kw_only=True):
    """The run of overrides that took the guard to its bar."""

    began: _Time
    reached_bar: _Time
    fixed: int
    broken: int
    pending: int
    #: Of the broken: the outcome left their effect open, and they were taken at their worst.
    undetermined: int = 0
    #: The share that the guard held them to.
    max_harm: float
    #: Which overrides it counted, if not all.
    among: str | None = None
    #: Only if it is not `max_harm`.
    rule: LimitName | msgspec.UnsetType = msgspec.UNSET

    def __str__(self) -> str:
        among = f" among {self.among}" if self.among else ""
        unsure = f" (or may have, for {self.undetermined:,} with no clear truth)" * bool(self.undetermined)
        match self.rule:
            case "max_error":
                did = f"was wrong on {self.broken:,}{unsure.replace('have,', 'have been,')} and right on {self.fixed:,}"
            case "max_disagreement":
                did = f"disagreed on {self.broken:,} of {self.broken + self.fixed + self.pending:,} sampled cases"
            case _:
                did = f"broke {self.broken:,}{unsure} and fixed {self.fixed:,}"
        return f"it {did}{among} from {minute(self.began)}"


class Withdrawal(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    ts: _Time
    #: None for a file that cannot be read.
    harm: Harm | None
    #: What the gate was for, as far as it said.
    models: tuple[str, ...] = ()
    fingerprint: str | None = None
    #: Only under `questions`.
    question: str | msgspec.UnsetType = msgspec.UNSET

    def __str__(self) -> str:
        return f"the gate was withdrawn at {minute(self.ts)}: {self.harm or 'its file cannot be read'}"

    def bears_on(self, gate: GateName, key: MeasurementKey) -> bool:
        """Another model or wording has done no harm yet. What is not known to differ is taken to be the same."""
        model = self.models[0] if self.models and key.model else key.model
        withdrawn = MeasurementKey(gate.oracle, gate.decision, self.question or None, model, self.fingerprint)
        return not withdrawn.difference(key, aliases=self.models, ignoring=("own_version",))


class Reinstatement(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    ts: _Time
    reason: str
    #: Overrides that were in the log already, though a clock that was ahead gave them a later time. By consult id.
    excludes: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET


class WithdrawalStatus(NamedTuple):
    """Where one gate stands."""

    withdrawal: Withdrawal | None = None
    #: Of that withdrawal, or of the next.
    number: int = 1
    #: The last, from which the guard starts afresh.
    reinstatement: Reinstatement | None = None


class Probation(NamedTuple):
    """What earlier withdrawals ask of a new gate."""

    #: Only consults after this are evidence.
    since: datetime | None = None
    withdrawals: int = 0


@dataclass(frozen=True)
class Withdrawals:
    entries: Mapping[Entry, Withdrawal | Reinstatement] = field(default_factory=dict)

    def status(self, gate: GateName, former_id: FormerId | None = None) -> WithdrawalStatus:
        """With `former_id`, a withdrawal follows a gate whose question was renamed, until it is reinstated there."""
        own = self._statuses.get(gate) or WithdrawalStatus()
        if own.withdrawal or not former_id:
            return own
        for name, (withdrawal, _, _) in self._statuses.items():
            if withdrawal and name[:2] == gate[:2] and name.id == former_id(gate, withdrawal.question or None):
                is_ended = own.reinstatement and own.reinstatement.ts >= withdrawal.ts
                own = own if is_ended else own._replace(withdrawal=withdrawal)
        return own

    def entry_of(self, withdrawal: Withdrawal) -> Entry:
        return next(entry for entry, found in self.entries.items() if found is withdrawal)

    def probation(self, key: MeasurementKey) -> Probation:
        """A reinstatement says that the consults before it may count after all. The bar stays raised."""
        bearing = [
            (found, self.status(entry.gate).withdrawal is found)
            for entry, found in self.entries.items()
            if isinstance(found, Withdrawal) and found.bears_on(entry.gate, key)
        ]
        return Probation(max((found.ts for found, stands in bearing if stands), default=None), len(bearing))

    def last_of_another(self, gate: GateName) -> datetime | None:
        """When a gate that this one replaced was withdrawn."""
        others = (s.withdrawal for name, s in self._statuses.items() if name[:2] == gate[:2] and name != gate)
        return max((withdrawal.ts for withdrawal in others if withdrawal), default=None)

    @cached_property
    def _statuses(self) -> dict[GateName, WithdrawalStatus]:
        statuses: dict[GateName, WithdrawalStatus] = {}
        for entry in sorted(self.entries, key=lambda entry: (entry.number, entry.kind == "reinstated")):
            found, before = self.entries[entry], statuses.get(entry.gate, WithdrawalStatus())
            statuses[entry.gate] = (
                WithdrawalStatus(found, entry.number, before.reinstatement)
                if isinstance(found, Withdrawal)
                else WithdrawalStatus(None, entry.number + 1, found)
            )
        return statuses


def minute(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
