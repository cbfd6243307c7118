"""`make simulate-agreement`: how often `--agree-with` gives a false verdict, when it is rerun as cases arrive."""

import argparse
import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from sidecar.config.cascade import MIRROR_SHARE
from sidecar.core.gate import Reference
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.evidence.pairs import Pairs
from sidecar.evaluation.grading.agreement import LEAST_SAVING, Agreement, rule_on
from sidecar.evaluation.grading.ruling import Verdict
from tests.simulation.run import LEAST_RIGHT, MOST_FALSE
from tests.simulation.scenarios import growing
from tests.support.groups import group_of

LIMIT, _JUST = 0.02, 1e-4
_LOOKS = growing(224, 5000)


class Scenario(NamedTuple):
    """Ranks are uniform from 0 to 1, and the top half must be taken for the cascade to pay."""

    name: str
    #: The chance of disagreement in the top half, and in the other.
    top: float
    bottom: float
    #: What most runs should end with, if the truth is not at the limit.
    right: Verdict | None = None
    #: How many distinct scores there are, if few.
    levels: int | None = None
    #: What the cheap oracle costs, as a share of the dear one.
    ratio: float = 0.5 * (1 - MIRROR_SHARE) - LEAST_SAVING

    def disagreement(self, gate):
        """Over all the traffic."""
        lowest = gate.threshold
        if self.levels:
            lowest = sum(not gate.is_cleared_by(level / self.levels) for level in range(self.levels)) / self.levels
        return self.top * (1 - max(lowest, 0.5)) + self.bottom * max(0.5 - lowest, 0)

    def draw(self, random, size):
        ranks = random.random(size)
        differs = random.random(size) < np.where(ranks >= 0.5, self.top, self.bottom)
        scores = np.floor(ranks * self.levels) / self.levels if self.levels else ranks
        group = group_of([NONE] * size, [0] * size, differs, scores)
        costs = {"cheap_cost": np.full(size, self.ratio), "dear_cost": np.ones(size)}
        return Pairs(**vars(group), reference=Reference("dear"), **costs)


_OVER, _UNDER = 2 * LIMIT + _JUST, 2 * LIMIT - _JUST
SCENARIOS = (
    Scenario("Just over the limit if all is taken, and cheap is free", LIMIT + _JUST, LIMIT + _JUST, ratio=0),
    Scenario("Just over the limit where it would pay", _OVER, _OVER),
    Scenario("The same, with ten distinct scores", _OVER, _OVER, levels=10),
    Scenario("Just under the limit where it would pay", _UNDER, _UNDER),
    Scenario("The same, and always wrong below that", _UNDER, 1),
    Scenario("Good: 1% at the share that pays", 0.02, 0.05, Verdict.SHIP),
    Scenario("Bad: 4% at the share that pays", 0.08, 0.3, Verdict.DOES_NOT_HELP),
)


def simulate(scenario, runs):
    """Counts of runs: false at any look, and by the verdict of the last."""
    random, tally = np.random.default_rng(zlib.crc32(scenario.name.encode())), Counter()
    could_pay = not scenario.ratio or scenario.top / 2 <= LIMIT
    for _ in range(runs):
        pairs = scenario.draw(random, _LOOKS[-1])
        rulings = [rule_on(Agreement(pairs.take(np.arange(size)), "top_probability", LIMIT))[0] for size in _LOOKS]
        tally["false ship"] += any(scenario.disagreement(each.shipped) > LIMIT for each in rulings if each.shipped)
        tally["false no"] += could_pay and any(each.verdict is Verdict.DOES_NOT_HELP for each in rulings)
        tally[rulings[-1].verdict] += 1
    return tally


def misses(scenario, tally, runs):
    false = [name for name in ("false ship", "false no") if tally[name] > MOST_FALSE * runs]
    return false + [f"too seldom {scenario.right}"] * bool(
        scenario.right and tally[scenario.right] < LEAST_RIGHT * runs
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, missed = parser.parse_args().runs, []
    print("| Scenario | False ship | False no | Ends with `ship` | With `does_not_help` |\n|---|--:|--:|--:|--:|")
    for scenario in SCENARIOS:
        tally = simulate(scenario, runs)
        counts = (tally[name] for name in ("false ship", "false no", Verdict.SHIP, Verdict.DOES_NOT_HELP))
        print(f"| {scenario.name} |", *(f"{count / runs:.1%} |" for count in counts), flush=True)
        missed += [f"{scenario.name}: {each}" for each in misses(scenario, tally, runs)]
    if missed:
        raise SystemExit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
