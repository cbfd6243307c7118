"""`make simulate`: how often grading gives a false verdict, when it is rerun as rows arrive."""

import argparse
import sys
import zlib
from dataclasses import dataclass, field

import numpy as np

from sidecar.core.errors import Exit
from sidecar.core.intervals import wilson
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import GRID, NEAR_ONE, Rule
from sidecar.evaluation.grading.verdict import rule_on
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.traffic import untouched

MOST_FALSE = 0.05
#: So that the claims cannot be met by always deferring.
LEAST_RIGHT = 0.8
_ROUNDING = 1e-9


@dataclass
class Tally:
    """Counts of runs. A run is false if any of its looks was, and right if its last look was."""

    runs: int
    false_ship: int = 0
    false_no: int = 0
    right: int = 0
    #: The reported gain and the true one: at each run's first ship, and at its last look if that ships.
    first_gains: list = field(default_factory=list)
    last_gains: list = field(default_factory=list)


def is_good(scenario, gate):
    """Its true harm share, over all the traffic that it fires on, is under the limit."""
    traffic, repeats = scenario.traffic, scenario.harmed_repeats
    if not (firing := gate.is_cleared_by(traffic.scores).mean()):
        return False
    others = (1 - repeats) * traffic.overrides * (1 - traffic.both_wrong) * firing
    return (others * traffic.harm_share(gate) + repeats) / (others + repeats) < (scenario.max_harm or 0.5) - _ROUNDING


def could_ship(scenario, grading):
    """Some threshold is good, whether or not grading tests it."""
    return any(is_good(scenario, grading.gate_at(each)) for each in (*GRID, *NEAR_ONE, scenario.traffic.scores.max()))


def simulate(scenario, runs, seed=0):
    tally, rule = Tally(runs), Rule(max_harm=scenario.max_harm, missing_at_random=scenario.missing_at_random)
    random = np.random.default_rng([seed, zlib.crc32(scenario.name.encode())])
    for _ in range(runs):
        rows = scenario.befall(scenario.traffic.draw(random, scenario.looks[-1]), random)
        gradings = [Grading(rows.take(slice(size)).group(scenario.options), rule) for size in scenario.looks]
        rulings = list(map(rule_on, gradings))
        ships = [(grading, each.shipped) for grading, each in zip(gradings, rulings, strict=True) if each.shipped]
        said_no = any(ruling.verdict.exit is Exit.NO for ruling in rulings)
        tally.false_ship += not all(is_good(scenario, gate) for _, gate in ships)
        tally.false_no += said_no and could_ship(scenario, gradings[-1])
        last = rulings[-1]
        tally.right += last.verdict in scenario.right and (not last.shipped or is_good(scenario, last.shipped))
        if ships and scenario.befall is untouched:
            tally.first_gains.append(_gains(scenario, *ships[0]))
            tally.last_gains += [_gains(scenario, *ships[-1])] if last.shipped else []
    return tally


def _gains(scenario, grading, gate):
    return grading.on_rows(gate).net / grading.group.labelled_rows, scenario.traffic.gain(gate)


def misses(scenario, tally):
    if not scenario.is_claimed:
        return []
    missed = {
        "false ship": tally.false_ship > MOST_FALSE * tally.runs,
        "false no": tally.false_no > MOST_FALSE * tally.runs,
        "too few right verdicts": tally.right < LEAST_RIGHT * tally.runs,
    }
    return [f"{scenario.name}: {what}" for what, is_missed in missed.items() if is_missed]


def _rate(count, runs):
    low, high = wilson(count, runs)
    return f"{100 * count / runs:.1f} ({100 * low:.1f}-{100 * high:.1f})"


def _points(gains):
    if not gains:
        return ""
    reported, true = 100 * np.mean(gains, axis=0)
    return f"{reported:+.1f} against {true:+.1f} ({len(gains):,} runs)"


def _print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="of each scenario; five times as many if it has one look")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the scenarios whose names hold this text")
    arguments = parser.parse_args()
    if not (chosen := [scenario for scenario in SCENARIOS if arguments.only in scenario.name]):
        parser.error(f"no scenario's name holds {arguments.only!r}")

    print("Percent of runs, with 95% Wilson intervals.\n")
    _print_row("Scenario", "Limit", "Claimed", "Runs", "False ship", "False no", "Right at the end")
    _print_row(*["---"] * 7)
    tallies, missed = {}, []
    for scenario in chosen:
        runs = arguments.runs * (5 if len(scenario.looks) == 1 else 1)
        tally = tallies[scenario.name] = simulate(scenario, runs, arguments.seed)
        rates = (_rate(count, runs) for count in (tally.false_ship, tally.false_no, tally.right))
        _print_row(scenario.name, scenario.max_harm or "", "yes" if scenario.is_claimed else "no", runs, *rates)
        missed += misses(scenario, tally)

    print("\nMean gain in points, as reported against true.\n")
    _print_row("Scenario", "At the first ship", "At the last look")
    _print_row(*["---"] * 3)
    for name, tally in tallies.items():
        if tally.first_gains:
            _print_row(name, _points(tally.first_gains), _points(tally.last_gains))
    if missed:
        sys.exit("\n".join(["Missed:", *missed]))


if __name__ == "__main__":
    main()
