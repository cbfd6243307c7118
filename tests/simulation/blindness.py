"""`make simulate-blindness`: how soon a gate stops being called `holding`, by which outcomes are reported."""

import argparse
import random
import statistics
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sidecar.core.case import Case, draw
from tests.support.enforced import Enforced

GOOD, BAD, REVIEW_SHARE = 0.1, 0.5, 0.05
#: The share of harm that someone complains of.
COMPLAINTS = 0.3
#: Enough for a review to have marked the 14 cases that it needs.
WARM_UP = 600
#: Shorter than any blind spell with the fixes that end it, so that no pass misses one.
BETWEEN_PASSES = 30
TOLERANCE = 0.2


class Reporting(NamedTuple):
    #: The shares of harmful and of beneficial overrides that get an outcome unasked.
    of_harm: float
    of_fixes: float
    #: Expected: overrides until it stops holding, and bounds on the share of the time that a good gate is blind.
    delay: int
    blind: tuple[float, float]
    review_share: float = 0
    graders_stop: bool = False


REPORTINGS = {
    "All": Reporting(1, 1, 56, (0, 0)),
    "80%, at random": Reporting(0.8, 0.8, 31, (0, 0.02)),
    "Complaints only": Reporting(COMPLAINTS, 0, 0, (1, 1)),
    "Complaints, and 5% reviewed": Reporting(COMPLAINTS, 0, 1029, (0, 0), REVIEW_SHARE),
    "The same, and the graders stop": Reporting(COMPLAINTS, 0, 276, (0.95, 0.99), REVIEW_SHARE, graders_stop=True),
    "Only good news": Reporting(0, 1, 55, (0, 0)),
}


class Traffic:
    """Overrides under a gate whose limit is 0.25, with outcomes that are due at once."""

    def __init__(self, directory, reporting, chance):
        self.enforced, self.reporting, self.chance = Enforced(directory), reporting, chance
        self.enforced.configure(queue={"review_share": reporting.review_share, "outcome_due_days": 0})
        self.watcher, self.times = self.enforced.watcher(withdraws=False), []

    def report_after(self, overrides, harm):
        reporting = self.reporting
        for _ in range(overrides):
            key, harmful = f"T-{self.chance.random()}", self.chance.random() < harm
            is_marked = draw("review", "queue", Case(key, None)) < reporting.review_share
            is_reviewed = is_marked and not (reporting.graders_stop and len(self.times) >= WARM_UP)
            is_known = is_reviewed or self.chance.random() < (reporting.of_harm if harmful else reporting.of_fixes)
            self.times.append(self.enforced.now + 1)
            self.enforced.overrides("BH"[harmful] if is_known else "-", key=key)
        return self.watcher.run_pass().gates[0]


@contextmanager
def traffic(reporting, chance):
    with tempfile.TemporaryDirectory() as scratch:
        yield Traffic(Path(scratch), reporting, chance)


def delay(reporting, chance):
    """Overrides from the change in harm until the state is first other than `holding`."""
    with traffic(reporting, chance) as made:
        if (before := made.report_after(WARM_UP, GOOD)).state != "holding":
            return 0
        while True:
            report = made.report_after(BETWEEN_PASSES, BAD)
            spell = report.last_blind_spell if report.past_blind_spells > before.past_blind_spells else None
            moments = report.withdrawal and report.withdrawal.ts, report.blind_since, spell and spell.began
            if any(moments):
                return made.times.index(min(filter(None, moments)).timestamp()) + 1 - WARM_UP


def blind_share(reporting, chance, passes=100):
    """Of passes over 10,000 overrides by a gate that stays good."""
    with traffic(reporting, chance) as made:
        made.report_after(WARM_UP, GOOD)
        return statistics.mean(made.report_after(10_000 // passes, GOOD).state == "blind" for _ in range(passes))


def mean_of(measure, reporting, runs):
    chance = random.Random(0)
    return statistics.mean(measure(reporting, chance) for _ in range(runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, missed = parser.parse_args().runs, []
    print("| Outcomes | Mean overrides until it stops saying `holding` | A good gate is blind |\n|---|--:|--:|")
    for name, reporting in REPORTINGS.items():
        mean, blind = mean_of(delay, reporting, runs), mean_of(blind_share, reporting, max(runs // 20, 1))
        print(f"| {name} | {mean:,.0f} | {blind:.1%} |", flush=True)
        is_close = abs(mean - reporting.delay) <= TOLERANCE * reporting.delay
        missed += [name] * (not is_close or not reporting.blind[0] <= blind <= reporting.blind[1])
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
