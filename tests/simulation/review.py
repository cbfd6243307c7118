"""`make simulate-review`: how many labels a review needs, and how often it ships what it should not."""

import argparse
import statistics
import sys
from dataclasses import replace
from itertools import islice

import numpy as np

from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.evidence.pool import next_block
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.planned import gain
from sidecar.evaluation.grading.rule import Rule
from sidecar.workflows.review.queue import Queue
from sidecar.workflows.review.service import BATCH
from tests.support.shared import DATA

#: A file, the limit, and the most labels that the median run may need.
TO_REACH = [
    ("banking77_keywords", 0.5, 40),
    ("banking77_keywords", 0.25, 70),
    ("banking77_bayes", 0.5, 60),
    ("banking77_bayes", 0.25, 220),
    ("imdb_google", 0.5, 30),
    ("imdb_google", 0.25, 70),
]
CONSULTS = 20_000
MOST_FALSE = 0.05


def read(name):
    with open_source([str(DATA / f"{name}.csv")], Query(scalar="confidence")) as source:
        return source.only_group("the simulation")


def as_large_log(group, random, consults=CONSULTS):
    """Rows drawn again and again, each as a case of its own."""
    drawn, names = group.take(random.integers(len(group), size=consults)), np.arange(1, consults + 1, dtype=np.uint64)
    return replace(
        drawn, keys=names, inputs=names, times=np.arange(consults), graders=["a simulation"] * len(group.graders)
    )


def made_useless(log, limit, random):
    """At every score, the harm share is exactly the limit."""
    answers = log.answers
    is_harmful = random.random(len(log)) < limit
    effect = np.where(answers.is_override, np.where(is_harmful, Effect.HARMFUL, Effect.BENEFICIAL), answers.effect)
    truth = np.where(answers.is_override, np.where(is_harmful, answers.own, answers.oracle), answers.truth)
    return replace(log, answers=replace(answers, effect=effect.astype(np.int8), truth=truth))


def looks(log, rule, random, look_every):
    """The queue at each look, until the review has no more to ask."""
    labelled, known = np.zeros(len(log), dtype=bool), log.answers
    pool = next_block(log, Grading(log, rule).overrides, np.empty(0, dtype=np.int64), f"{random.integers(2**60):x}")
    batch = []
    while True:
        hidden = {name: np.where(labelled, getattr(known, name), NONE) for name in ("effect", "truth")}
        queue = Queue(Grading(replace(log, answers=replace(known, **hidden), pool=pool), rule))
        yield queue
        if not (batch := batch or list(islice(queue.to_label(), BATCH))):
            return
        labelled[batch[:look_every]], batch = True, batch[look_every:]


def review(log, limit, random, most_labels, look_every):
    """The queue at the first ship, or when the review ends or the labels run out."""
    for queue in looks(log, Rule("confidence", max_harm=limit), random, look_every):
        if queue.ruling.shipped or queue.labels >= most_labels:
            break
    return queue


def first_ships(name, limit, runs, seed=0):
    """For each run: its labels, whether the gate is truly over the limit, and whether the gain's bound is too high."""
    whole, random, found = read(name), np.random.default_rng(seed), []
    for _ in range(runs):
        queue = review(as_large_log(whole, random), limit, random, 2000, BATCH)
        if (gate := queue.ruling.shipped) is None:
            found.append((np.inf, False, False))
            continue
        true = Grading(whole, Rule("confidence")).on_rows(gate)
        is_false = true.broken >= limit * (true.broken + true.fixed)
        found.append((queue.labels, is_false, gain(queue.grading, gate).low > true.net / len(whole)))
    return found


def useless_ships(limit, runs, most_labels, seed=0):
    whole, random = read("imdb_google"), np.random.default_rng(seed)
    logs = (made_useless(as_large_log(whole, random, 4000), limit, random) for _ in range(runs))
    return sum(bool(review(log, limit, random, most_labels, look_every=1).ruling.shipped) for log in logs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, missed = parser.parse_args().runs, []
    print("| File | Limit | Median labels | Goal | False ships | Gain's bound too high |\n|---|--:|--:|--:|--:|--:|")
    for name, limit, goal in TO_REACH:
        labels, false, too_high = zip(*first_ships(name, limit, runs), strict=True)
        print(
            f"| `{name}` | {limit} | {statistics.median(labels):g} | {goal} | {sum(false)} | {sum(too_high)} |",
            flush=True,
        )
        missed += [f"{name} at {limit}"] * (
            statistics.median(labels) > goal or max(sum(false), sum(too_high)) > MOST_FALSE * runs
        )
    for limit in (0.5, 0.25):
        ships = useless_ships(limit, runs, most_labels=300)
        print(f"At a limit of {limit}, an oracle that is just at it shipped in {ships} of {runs} runs.", flush=True)
        missed += [f"a useless oracle at {limit}"] * (ships > MOST_FALSE * runs)
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
