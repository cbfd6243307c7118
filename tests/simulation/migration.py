"""`make simulate-migration`: how many new labels a successor needs, and how often a harmful one ships."""

import argparse
import statistics
import sys
from dataclasses import replace
from itertools import islice

import numpy as np

from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import GRID, Rule
from sidecar.evaluation.tables.shape import Shape
from sidecar.workflows.migrate.planning import blocks_to_add
from sidecar.workflows.review.queue import Queue
from sidecar.workflows.review.service import BATCH
from tests.simulation.review import MOST_FALSE
from tests.support.shared import DATA

FILE, LIMIT, OLD_LABELS, MOST_NEW_LABELS, GOAL = "yelp_amazon_google.csv", 0.25, 300, 300, 10
RULE = Rule("confidence", max_harm=LIMIT, thresholds=GRID)


def read(oracle):
    """Amazon's verdicts are `cheap`, and Google's `dear`. Each row is a case."""
    roles = ["own_answer=local_answer", f"oracle_answer={oracle}_answer", f"confidence={oracle}_score"]
    with open_source([str(DATA / FILE)], Query(Shape.parse(roles, [], [], None, None), "confidence", oracle)) as source:
        group = source.only_group("the simulation")
    names = np.arange(1, len(group) + 1, dtype=np.uint64)
    return replace(group, keys=names, inputs=names, graders=["a simulation"] * len(group.graders))


def answering(old, flipped, scores):
    """Another model, which gives the other of the two answers on these rows."""
    own, truth, oracle = old.answers.own, old.answers.truth, old.answers.oracle
    oracle = np.where(flipped, np.unique(oracle).sum() - oracle, oracle)
    effect = np.select([oracle == own, oracle == truth], [Effect.AGREEMENT, Effect.BENEFICIAL], Effect.HARMFUL)
    answers = replace(old.answers, oracle=oracle, effect=effect.astype(np.int8), is_override=oracle != own)
    return replace(old, answers=answers, scores={"confidence": scores})


def near_identical(old, random):
    """The same model, with a little noise on its log-odds. An answer that it scored under 0.5 becomes a toss-up."""
    scores = np.clip(old.scores["confidence"], 0.5, 1 - 1e-9)
    odds = np.log(scores / (1 - scores)) + random.normal(0, 0.04, len(old))
    return answering(old, odds < 0, 1 / (1 + np.exp(-abs(odds))))


def just_over_the_limit(old, random):
    """It keeps every old override, and adds mistakes that no old label is about, until each threshold is over."""
    scores, effect, flipped = old.scores["confidence"].copy(), old.answers.effect, np.zeros(len(old), dtype=bool)
    spare = random.permutation(np.flatnonzero(~old.answers.is_override & (old.answers.own == old.answers.truth)))
    for threshold in reversed(GRID):
        fires = old.scores["confidence"] >= threshold
        fixed, broken = ((fires & (effect == each)).sum() for each in (Effect.BENEFICIAL, Effect.HARMFUL))
        lacking = max(int(fixed * LIMIT / (1 - LIMIT)) + 1 - broken - flipped.sum(), 0)
        rows, spare = spare[:lacking], spare[lacking:]
        flipped[rows], scores[rows] = True, threshold
    return answering(old, flipped, scores)


def review(log, seed, labelled, most_labels, until_it_ships=True):
    """Gives the queue at the end, and which rows have a label then."""
    labelled, known, start = labelled.copy(), log.answers, labelled.sum()
    [pool] = blocks_to_add(log, Grading(log, RULE).overrides, np.zeros(len(log), dtype=np.int64), [0], seed)
    while True:
        hidden = {name: np.where(labelled, getattr(known, name), NONE) for name in ("effect", "truth")}
        queue = Queue(Grading(replace(log, answers=replace(known, **hidden), pool=pool), RULE))
        batch = list(islice(queue.to_label(), BATCH))
        if (queue.ruling.shipped and until_it_ships) or not batch or labelled.sum() - start >= most_labels:
            return queue, labelled
        labelled[batch] = True


def migrations(old, successor, runs, seed=0):
    """For each run: the share of answers that change, the new labels to ship, and those from nothing."""
    random, none, found = np.random.default_rng(seed), np.zeros(len(old), dtype=bool), []
    for _ in range(runs):
        plan, new = f"{random.integers(2**60):x}", successor(old, random)
        _, labelled = review(old, plan, none, OLD_LABELS, until_it_ships=False)
        needed = []
        for given in (labelled, none):
            queue, after = review(new, plan, given, MOST_NEW_LABELS)
            needed.append(after.sum() - given.sum() if queue.ruling.shipped else np.inf)
        found.append(((old.answers.oracle != new.answers.oracle).mean(), *needed))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, amazon, google, is_missed = parser.parse_args().runs, read("cheap"), read("dear"), False
    print("| Successor | Answers changed | Ships | Median new labels | From nothing |\n|---|--:|--:|--:|--:|")
    for name, successor in (
        ("Near-identical", near_identical),
        ("Another vendor", lambda *_: google),
        ("Just over the limit", just_over_the_limit),
    ):
        changed, new, afresh = zip(*migrations(amazon, successor, runs), strict=True)
        ships, median = int(np.isfinite(new).sum()), statistics.median(new)
        print(f"| {name} | {np.mean(changed):.1%} | {ships} | {median:g} | {statistics.median(afresh):g} |", flush=True)
        is_missed |= successor is near_identical and median > GOAL
        is_missed |= successor is just_over_the_limit and ships > MOST_FALSE * runs
    if is_missed:
        sys.exit(f"Missed: at most {GOAL} new labels, and false ships in at most {MOST_FALSE:.0%} of runs")


if __name__ == "__main__":
    main()
