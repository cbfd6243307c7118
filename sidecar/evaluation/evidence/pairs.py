"""A cheap oracle's rows, with a dear one's answers in the place of truths."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from sidecar.core.gate import Reference
from sidecar.core.price import Price
from sidecar.evaluation.evidence.cases import NONE, Flags, Floats, Group, Hashes
from sidecar.evaluation.evidence.loading import LoadedRows, build_group
from sidecar.evaluation.evidence.meaning import ReadOptions


class Oracles(NamedTuple):
    cheap: str
    dear: str
    #: By oracle. One that has none costs what the log says.
    prices: Mapping[str, Price]


@dataclass(kw_only=True)
class Pairs(Group):
    """Rows on which either oracle failed are here too."""

    reference: Reference
    #: What each row's answers cost. NaN where that is not known.
    cheap_cost: Floats
    dear_cost: Floats
    #: How long each would take in a cascade, where a log says. Infinite for all of its own deadline.
    cheap_ms: Floats | None = None
    dear_ms: Floats | None = None
    #: Only where the dear oracle takes several questions in one call: each row's consult.
    shared_calls: Hashes | None = None
    #: On all of these rows, one oracle's answer decided whether the other was asked.
    is_censored: bool = False

    @classmethod
    def of(cls, rows: LoadedRows, read_options: ReadOptions, **more: Any) -> Self:
        group = build_group(rows, read_options)
        return cls(**{each.name: getattr(group, each.name) for each in fields(Group)} | more)

    @property
    def is_answered(self) -> Flags:
        return np.not_equal(self.answers.oracle, NONE)

    @property
    def dear_failed(self) -> Flags:
        return np.equal(self.answers.truth, NONE)

    @property
    def differs(self) -> Flags:
        """A cheap failure would go to the dear oracle, and so agrees. A dear failure is taken at its worst."""
        return self.is_answered & np.not_equal(self.answers.oracle, self.answers.truth)
