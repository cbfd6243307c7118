"""`make simulate-action`: a `when` gate whose questions are far from independent, and just over its limit."""

import argparse

import numpy as np
from scipy.special import expit

from sidecar.core.when import When
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.verdict import rule_on
from tests.simulation.run import MOST_FALSE
from tests.simulation.scenarios import growing
from tests.support.groups import group_of

PAGE = When(({"urgent": ("true",), "severity": ("4", "5")},))
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_TICKETS, _MISREAD = 20_000, 0.2


class Tickets:
    """One gravity lies behind both answers. The oracle misreads some tickets whole, however sure it is."""

    def __init__(self):
        random = np.random.default_rng(0)
        gravity = random.normal(-1, 4, _TICKETS)
        urgent, severe = expit(gravity + random.normal(0, 1, (2, _TICKETS))).tolist()
        answers = [
            PAGE.answer({"urgent": {"true": p, "false": 1 - p}, "severity": {"1": 1 - q, "4": q / 2, "5": q / 2}})
            for p, q in zip(urgent, severe, strict=True)
        ]
        self.correlation = np.corrcoef(urgent, severe)[0, 1]
        self.said = np.array([each.value for each in answers], dtype=int)
        self.score = np.array([each.top_probability for each in answers])
        self.truth = self.said ^ (random.random(_TICKETS) < _MISREAD)
        #: The own answer abstains, so the harm share is the error.
        self.least_harm = min((self.said != self.truth)[self.score >= each].mean() for each in THRESHOLDS)

    def ships(self, limit, runs):
        """The runs in which it ships at any look, as outcomes for every ticket come in."""
        random, rule = np.random.default_rng(1), Rule(max_harm=limit, thresholds=THRESHOLDS)

        def ships_on(rows):
            group = group_of([NONE] * len(rows), self.said[rows], self.truth[rows], self.score[rows], options=(0, 1))
            return rule_on(Grading(group, rule)).shipped

        drawn = (random.integers(_TICKETS, size=3000) for _ in range(runs))
        return sum(any(ships_on(rows[:size]) for size in growing(30, 3000)) for rows in drawn)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, tickets = parser.parse_args().runs, Tickets()
    print(f"Correlation {tickets.correlation:.2f}; the best threshold's harm share is {tickets.least_harm:.3f}.")
    false = tickets.ships(tickets.least_harm - 0.001, runs)
    print(f"Ships in {false} of {runs} runs at a limit 0.001 under that, and {tickets.ships(0.25, runs)} at 0.25.")
    if false > MOST_FALSE * runs:
        raise SystemExit("Missed: false ship")


if __name__ == "__main__":
    main()
