"""A yes or no question that is worked out from the answers to others, and never sent."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import msgspec

from sidecar.core.answer import PLACES, OracleAnswer, Scalar

#: By question, the labels of the answers that will do.
Conditions = Mapping[str, tuple[str, ...]]


class When(msgspec.Struct, frozen=True, dict=True):
    """It holds when all the conditions of any one alternative do."""

    SCALARS: ClassVar[tuple[Scalar, ...]] = ("top_probability", "margin")

    alternatives: tuple[Conditions, ...]

    @cached_property
    def needs(self) -> tuple[str, ...]:
        return tuple(sorted({question for conditions in self.alternatives for question in conditions}))

    def answer(self, distributions: Mapping[str, Mapping[str, float]]) -> OracleAnswer | None:
        """An oracle may list only its likeliest options. What it leaves out counts against whichever answer this gives.

        None if that could turn the answer.
        """
        if (least := self._probability(distributions, is_rest_met=False)) >= 0.5:
            return OracleAnswer.yes_no(least)
        most = self._probability(distributions, is_rest_met=True)
        return OracleAnswer.yes_no(most) if most < 0.5 else None

    def _probability(self, distributions: Mapping[str, Mapping[str, float]], *, is_rest_met: bool) -> float:
        """The questions are taken as independent. Alternatives may share one, so theirs are not."""
        # By the alternatives that can still hold, as bits: the probability of that.
        chances = {2 ** len(self.alternatives) - 1: 1.0}
        for question in self.needs:
            after: dict[int, float] = defaultdict(float)
            for allowed, chance in self._allowed_by(question, distributions[question], is_rest_met).items():
                for standing, before in chances.items():
                    if standing & allowed:
                        after[standing & allowed] += before * chance
            chances = after
        return round(sum(chances.values()), PLACES)

    def _allowed_by(self, question: str, distribution: Mapping[str, float], is_rest_met: bool) -> dict[int, float]:
        """Vendors round, so the probabilities may add up to a little over 1."""
        unasked, by_label = self._bits[question]
        total, of_the_rest = sum(distribution.values()), unasked
        for label in by_label.keys() - distribution.keys() if is_rest_met else ():
            of_the_rest |= by_label[label]
        chances = defaultdict(float, {of_the_rest: max(1 - total, 0.0)})
        for label, chance in distribution.items():
            chances[unasked | by_label.get(label, 0)] += chance / max(total, 1.0)
        return chances

    @cached_property
    def _bits(self) -> dict[str, tuple[int, dict[str, int]]]:
        """By question: the alternatives that leave it out, and those that each of its answers meets."""
        bits = {}
        for question in self.needs:
            unasked, by_label = 0, defaultdict[str, int](int)
            for place, conditions in enumerate(self.alternatives):
                unasked |= (question not in conditions) << place
                for label in conditions.get(question, ()):
                    by_label[label] |= 1 << place
            bits[question] = unasked, dict(by_label)
        return bits
