"""Sorting rows by what an override would have done to them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sidecar.core.gate import Operator, clears
from sidecar.grading.rows import NONE, Flags, Floats, Group


class Fired(NamedTuple):
    fixed: int
    broken: int
    #: Every row whose answer is replaced, those where both are wrong included.
    overrides: int

    @property
    def net(self) -> int:
        return self.fixed - self.broken


@dataclass(frozen=True)
class Classes:
    """The first five are a partition of the rows."""

    agreement: Flags
    both_wrong: Flags
    harmful: Flags
    beneficial: Flags
    undetermined: Flags
    #: The harmful rows, and the undetermined ones that could be.
    at_worst_harmful: Flags
    oracle_right: Flags
    own_right: Flags

    @classmethod
    def of(cls, group: Group) -> Self:
        known, abstained = group.truth != NONE, group.own == NONE
        disagree = group.own != group.oracle
        oracle_right, own_right = known & (group.oracle == group.truth), known & (group.own == group.truth)
        # Without a truth, an outcome on an override still shows that the oracle was wrong.
        oracle_wrong = ~oracle_right & (known | group.applied)
        # A wrong answer in place of an honest abstention is harm too.
        harmful = disagree & oracle_wrong & (own_right | abstained)
        undetermined = disagree & ~known & ~harmful
        return cls(
            agreement=~disagree,
            both_wrong=disagree & known & ~oracle_right & ~harmful,
            harmful=harmful,
            beneficial=disagree & oracle_right,
            undetermined=undetermined,
            at_worst_harmful=harmful | (undetermined & (group.applied | abstained)),
            oracle_right=oracle_right,
            own_right=own_right | (undetermined & group.applied),
        )

    def counts(self) -> dict[str, int]:
        names = ("agreement", "both_wrong", "harmful", "beneficial", "undetermined")
        return {name: int(getattr(self, name).sum()) for name in names}

    def overrides(self, scores: Floats, operator: Operator, threshold: float) -> Flags:
        """The rows whose answer this gate replaces."""
        replaced: Flags = ~self.agreement & clears(scores, operator, threshold)
        return replaced

    def fired(self, scores: Floats, operator: Operator, threshold: float) -> Fired:
        replaced = self.overrides(scores, operator, threshold)
        return Fired(
            *(int(np.count_nonzero(rows & replaced)) for rows in (self.beneficial, self.at_worst_harmful, replaced))
        )
