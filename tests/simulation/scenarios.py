"""Each way in which ordinary data could mislead a verdict: with an oracle that must not ship, and one that should."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sidecar.evaluation.grading.rule import GRID, NEAR_ONE
from tests.simulation.traffic import (
    SPREAD,
    Traffic,
    abstaining,
    after,
    each_text_repeated,
    frequent_input,
    near_copies,
    only_correct,
    outcomes,
    outcomes_by_score,
    renamed,
    untouched,
)
from tests.support.groups import OPTIONS

SHIP, NO, CENSORED, CANNOT_GRADE = ("ship",), ("does_not_help",), ("censored",), ("cannot_grade",)
NOT_YET = ("not_enough_rows",)
NO_SHIP = (*NO, *NOT_YET, *CENSORED, "no_gap", "one_side_empty")


def growing(first, last, count=15):
    """A false verdict is likeliest early, so most looks are."""
    return np.geomspace(first, last, count).round().astype(int).tolist()


@dataclass(frozen=True)
class Scenario:
    name: str
    traffic: Traffic
    #: None for the free interval, whose ship is false if it does no more good than harm.
    max_harm: float | None
    #: The verdicts that are right at the last look.
    right: Sequence[str]
    befall: Callable = untouched
    #: The numbers of rows at which it is graded.
    looks: Sequence[int] = tuple(growing(30, 3000))
    #: Harmful repeats that `befall` adds to every threshold, as a share of all rows.
    harmed_repeats: float = 0
    options: tuple | None = OPTIONS
    #: The method promises at most 5% of false verdicts here.
    is_claimed: bool = True
    missing_at_random: bool = False


def frequent(name, share, right, *, harmed, labelled_once=False, is_claimed=True):
    befall = frequent_input(share, harmed=harmed, labelled_once=labelled_once)
    return Scenario(name, GOOD, 0.25, right, befall, harmed_repeats=share * harmed, is_claimed=is_claimed)


def free(name, traffic, right, looks):
    return Scenario(f"Free interval: {name}", traffic, None, right, looks=looks, is_claimed=False)


def alone(error):
    """For `abstaining`. With or without an own answer, the harm share is then how often the oracle is wrong."""
    return Traffic(error, agreements_right=1 - error, both_wrong=0)


GOOD, USELESS, AT_A_QUARTER = Traffic(0.1), Traffic(0.5), Traffic(0.25)
#: Harm falls from 0.8 to 0.1 as the score rises.
RISING = Traffic(0.8 - 0.7 * SPREAD)
#: It agrees by chance alone, so its overrides draw complaints no more often than its agreements do.
GUESSING = Traffic(0.7 / 0.9, overrides=2 / 3, agreements_right=0.7)
CROWDED = 1 - np.geomspace(1e-2, 1e-7, 1000)[1:]
#: Half lie strictly between 0.99 and 1, and every threshold of either grid has scores of its own.
ON_THE_FLIP = np.concatenate([np.repeat(GRID, 6), np.repeat(NEAR_ONE[4:], 10)])
FLOAT32 = np.array([0.6, 0.7], dtype=np.float32).astype(float)
COMPLAINTS, AT_RANDOM = outcomes(0.5, 0), outcomes(0.3, 0.3)
#: On the labelled rows every threshold looks good, but those up to 0.3 are over a limit of 0.25.
WORSE_BELOW = Traffic(np.where(SPREAD < 0.7, 0.45, 0.05))
HIGH_SCORES = outcomes_by_score(0.7, 0.1)
PAST = after(GOOD, 5000)
RERUN = range(10, 301, 10)

SCENARIOS = [
    Scenario("At the limit of 0.5", USELESS, 0.5, NO_SHIP),
    Scenario("At the limit of 0.25", AT_A_QUARTER, 0.25, NO_SHIP),
    Scenario("Harmful: 0.75", Traffic(0.75), 0.25, NO, looks=growing(30, 6000)),
    Scenario("Good: 0.1", GOOD, 0.25, SHIP),
    Scenario("Good at high scores", RISING, 0.5, SHIP),
    Scenario(
        "Good on the top 5% alone",
        Traffic(np.where(SPREAD > 0.95, 0.05, 0.8)),
        0.25,
        SHIP,
        looks=growing(30, 6000),
        is_claimed=False,
    ),
    Scenario("Just good: 0.40", Traffic(0.4), 0.5, SHIP, looks=growing(30, 6000)),
    Scenario("Just good: 0.20", Traffic(0.2), 0.25, SHIP, looks=growing(30, 10_000)),
    Scenario("Complaints only, useless", USELESS, 0.5, CENSORED, COMPLAINTS),
    Scenario("Complaints only, guessing", GUESSING, 0.5, CENSORED, COMPLAINTS),
    Scenario("Twofold bias, useless", USELESS, 0.5, CENSORED, outcomes(0.6, 0.3), is_claimed=False),
    Scenario(
        "1.4-fold bias, useless", USELESS, 0.5, NO_SHIP, outcomes(0.42, 0.3), growing(30, 10_000), is_claimed=False
    ),
    Scenario("Missing at random, useless", USELESS, 0.5, NO_SHIP, AT_RANDOM),
    Scenario("Missing at random, good", GOOD, 0.25, SHIP, AT_RANDOM),
    Scenario("Abstains, right answers labelled more", alone(0.3), 0.25, CENSORED, abstaining(0.6, 0.1)),
    Scenario("Abstains on 80%, right answers labelled more", alone(0.3), 0.25, CENSORED, abstaining(0.6, 0.1, 0.8)),
    Scenario(
        "Never abstains, right answers labelled more",
        alone(0.3),
        0.25,
        CENSORED,
        abstaining(0.6, 0.1, 0),
        is_claimed=False,
    ),
    Scenario("Abstains, all labelled, good", alone(0.1), 0.25, SHIP, abstaining(1, 1)),
    Scenario("Abstains, 95% labelled at random, good", alone(0.1), 0.25, SHIP, abstaining(0.95, 0.95)),
    Scenario("Abstains, 30% labelled at random, good", alone(0.1), 0.25, SHIP, abstaining(0.3, 0.3), is_claimed=False),
    Scenario(
        "Abstains, 30% labelled at random and so stated, good",
        alone(0.1),
        0.25,
        SHIP,
        abstaining(0.3, 0.3),
        missing_at_random=True,
    ),
    Scenario("High scores labelled, a tenth of the rest", WORSE_BELOW, 0.25, SHIP, HIGH_SCORES),
    Scenario("High scores labelled, half of the rest", WORSE_BELOW, 0.25, SHIP, outcomes_by_score(0.7, 0.5)),
    Scenario("High scores labelled, good", GOOD, 0.25, SHIP, HIGH_SCORES),
    Scenario("Near copies in threes, at the limit", AT_A_QUARTER, 0.25, NO_SHIP, near_copies(3), is_claimed=False),
    frequent("Frequent input harmed", 0.2, NOT_YET, harmed=True),
    frequent("Frequent input harmed, labelled once", 0.2, NOT_YET, harmed=True, labelled_once=True),
    frequent("Frequent input harmed, just to the limit", 0.052, NO_SHIP, harmed=True, is_claimed=False),
    frequent("Frequent input fixed, labelled once", 0.2, SHIP, harmed=False, labelled_once=True),
    Scenario("Each text under 20 keys, useless", USELESS, 0.5, NO_SHIP, each_text_repeated(20), growing(200, 6000)),
    Scenario("Each text under 20 keys, good", GOOD, 0.5, SHIP, each_text_repeated(20), growing(200, 6000)),
    Scenario(
        "5,000 good rows, then 500 or more at 0.75", Traffic(0.75), 0.25, (*NO, *NOT_YET), PAST, range(5500, 6001, 100)
    ),
    Scenario("5,000 good rows, then 50 at 0.75", Traffic(0.75), 0.25, NO, PAST, (5050,), is_claimed=False),
    Scenario("5,000 good rows, then 1,000 at 0.3", Traffic(0.3), 0.25, NO, PAST, (6000,), is_claimed=False),
    Scenario("5,000 good rows, then more at 0.20", Traffic(0.2), 0.25, SHIP, PAST, range(5100, 6001, 100)),
    Scenario("Scores above 0.99, at the limit", Traffic(0.25, CROWDED), 0.25, NO_SHIP),
    Scenario(
        "Scores above 0.99, good from 0.9999", Traffic(np.where(CROWDED < 0.9999, 0.8, 0.05), CROWDED), 0.25, SHIP
    ),
    Scenario("Grid flips between looks, at the limit", Traffic(0.25, ON_THE_FLIP), 0.25, NO_SHIP),
    Scenario("float32, at the limit", Traffic([0.8, 0.25], FLOAT32), 0.25, NO_SHIP),
    Scenario("float32, good from 0.7", Traffic([0.8, 0.05], FLOAT32), 0.25, SHIP),
    Scenario("Only `correct`, useless", USELESS, 0.5, CANNOT_GRADE, only_correct()),
    Scenario("Only `correct`, good", GOOD, 0.25, CANNOT_GRADE, only_correct()),
    Scenario("`truth` on a tenth, good", GOOD, 0.25, (*CANNOT_GRADE, *NOT_YET), only_correct(but_for=0.1)),
    Scenario("Renamed class hides the harm", USELESS, 0.25, CANNOT_GRADE, renamed(takes_the_harm=True)),
    Scenario("The same, options not known", USELESS, 0.25, CANNOT_GRADE, renamed(takes_the_harm=True), options=None),
    Scenario(
        "Rare class renamed, good", Traffic(0.1, classes=(0.49, 0.49, 0.02)), 0.25, SHIP, renamed(takes_the_harm=False)
    ),
    free("useless, 10 rows", USELESS, NO_SHIP, (10,)),
    free("useless, 30 rows", USELESS, NO_SHIP, (30,)),
    free("useless, rerun from 10 to 300 rows", USELESS, NO_SHIP, RERUN),
    free("good at high scores, 30 rows", RISING, SHIP, (30,)),
    free("a true gap, 300 rows", Traffic(1.0 * (SPREAD < 0.3)), SHIP, (300,)),
    free(
        "a true gap, rare events, 300 rows",
        Traffic(1.0 * (SPREAD < 0.3), overrides=0.1, agreements_right=0.99, classes=(0.98, 0.01, 0.01)),
        SHIP,
        (300,),
    ),
]
