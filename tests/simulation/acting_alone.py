"""`make simulate-alone`: the share of cases that `--max-error` automates, and how often it ships what it should not."""

import argparse
import sys
from dataclasses import replace

import numpy as np

from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading import max_harm
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.planned import thresholds_to_plan
from sidecar.evaluation.grading.rule import GRID_CASES, Rule, grid_by_share
from sidecar.evaluation.grading.verdict import rule_on
from sidecar.evaluation.tables.shape import Shape
from sidecar.workflows.review.service import BATCH
from tests.simulation.review import MOST_FALSE, as_large_log, looks
from tests.support.groups import group_of
from tests.support.shared import DATA

BUDGETS = (300, 1000)
#: A file, the prefix of its columns if it has several oracles, the limit, and the mean share to reach at each budget.
TO_REACH = [
    ("yelp_amazon_google", "dear", 0.05, (0.85, 0.92)),
    ("yelp_amazon_google", "cheap", 0.05, (0.21, 0.49)),
    ("imdb_google", None, 0.05, (0.10, 0.36)),
    ("banking77_keywords", None, 0.1, (0.13, 0.53)),
    ("banking77_keywords", None, 0.05, (0, 0)),
]
MOST_SHORT = 0.05
_CONSULTS = 5000
#: Every 5% of growth, to three times the cases that fix the grid.
_SIZES = np.unique(np.geomspace(30, 3 * GRID_CASES, 110).astype(int))


def read(name, who):
    mapping = [f"oracle_answer={who}_answer", f"confidence={who}_score"] if who else []
    query = Query(Shape.parse(mapping, [], [], None, None), "confidence", "m-1")
    with open_source([str(DATA / f"{name}.csv")], replace(query, read_options=ReadOptions().acting_alone())) as source:
        group = source.only_group("the simulation")
    # A file lists no options, so a rare class may pass for a misspelling. In a review the grader picks an option.
    none = np.zeros(len(group), dtype=bool)
    return replace(group, answers=replace(group.answers, may_mean_own=none, may_mean_oracle=none))


def reviewed(log, rule, random, most_labels):
    """The gate that ships, or None, after each batch of labels."""
    rule = replace(rule, thresholds=thresholds_to_plan(Grading(log, rule)))
    for queue in looks(log, rule, random, BATCH):
        yield queue.labels, queue.ruling.shipped
        if queue.labels >= most_labels:
            return


def shares(name, who, limit, runs, budgets=BUDGETS):
    """The mean true share at each budget, and the runs that at some look shipped a gate that is over the limit."""
    whole, random = read(name, who), np.random.default_rng(0)
    rule, found, false = Rule("confidence", max_harm=limit, acts_alone=True), [], 0
    true = Grading(whole, rule)
    for _ in range(runs):
        gates = dict(reviewed(as_large_log(whole, random, _CONSULTS), rule, random, max(budgets)))
        at_budgets = (gates[max(labels for labels in gates if labels <= budget)] for budget in budgets)
        found.append([len(true.firing(gate)) / len(whole) if gate else 0 for gate in at_budgets])
        false += any(true.on_rows(gate).harm_share >= limit for gate in set(gates.values()) - {None})
    return np.mean(found, axis=0).tolist(), false


def _traffic(random, size, limit):
    """At every score, the error is a hundredth over the limit."""
    said = random.integers(2, size=size)
    truth = said ^ (random.random(size) < 1.01 * limit)
    return group_of([NONE] * size, said, truth, random.random(size), options=(0, 1))


def _labelled_only(log, rows):
    hidden = {name: np.where(rows, getattr(log.answers, name), NONE) for name in ("effect", "truth")}
    return replace(log, answers=replace(log.answers, **hidden))


def _as_it_grows(log, rule, grid=lambda scores: ()):
    def ships(size):
        group = log.take(np.arange(size))
        grading = Grading(group, replace(rule, thresholds=tuple(grid(group.scores[rule.scalar]))))
        # A refusal takes far longer to explain than to see.
        return any(max_harm.passes(grading, gate) for gate in grading.tested.values()) and rule_on(grading).shipped

    return any(map(ships, _SIZES))


def _right_answers_labelled_more(log, rule, random):
    is_right = log.answers.oracle == log.answers.truth
    return _as_it_grows(_labelled_only(log, random.random(len(log)) < np.where(is_right, 0.6, 0.1)), rule)


def _after_enforcing(log, rule, random):
    """People decide what scores under 0.5, and a tenth of the rest. Of what the gate took, only good news comes."""
    applied = (log.scores[rule.scalar] >= 0.5) & (random.random(len(log)) < 0.9)
    is_praised = (log.answers.oracle == log.answers.truth) & (random.random(len(log)) < 0.2)
    log = replace(_labelled_only(log, ~applied | is_praised), applied=applied)
    return _as_it_grows(log, replace(rule, missing_at_random=True))


ROUTES = {
    "Every case has an outcome": lambda log, rule, _: _as_it_grows(log, rule),
    "The same, with fixed `--thresholds`": lambda log, rule, _: _as_it_grows(log, rule, lambda _: np.arange(10) / 10),
    "The same, if the grid moved at every look": lambda log, rule, _: _as_it_grows(
        log, rule, lambda scores: grid_by_share(scores[:GRID_CASES])
    ),
    "60% of right answers have one, and 10% of wrong": _right_answers_labelled_more,
    "After enforcing, with `--missing-at-random` wrongly given": _after_enforcing,
    "A review of up to 500 labels": lambda log, rule, random: any(gate for _, gate in reviewed(log, rule, random, 500)),
}


def false_ships(route, limit, runs):
    """Every route meets the same traffic."""
    rule = Rule(max_harm=limit, acts_alone=True)
    seeded = map(np.random.default_rng, range(runs))
    return sum(bool(ROUTES[route](_traffic(random, _SIZES[-1], limit), rule, random)) for random in seeded)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    runs, missed = parser.parse_args().runs, []
    print("| Data | Limit | 300 labels | 1,000 | Goals | False ships |\n|---|--:|--:|--:|--:|--:|")
    for name, who, limit, goals in TO_REACH:
        found, false = shares(name, who, limit, runs)
        print(f"| {name} {who or ''} | {limit} | {found[0]:.0%} | {found[1]:.0%} | {goals} | {false} |", flush=True)
        is_short = any(share < goal - MOST_SHORT for share, goal in zip(found, goals, strict=True))
        missed += [f"{name} {who or ''} at {limit}"] * (is_short or false > MOST_FALSE * runs)
    print(f"\n| Just over a limit of 0.05 | False ships in {(runs := 6 * runs)} runs |\n|---|--:|")
    for route in ROUTES:
        print(f"| {route} | {(ships := false_ships(route, 0.05, runs))} |", flush=True)
        missed += [route] * (ships > MOST_FALSE * runs)
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
