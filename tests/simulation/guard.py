"""`make simulate-guard`: how soon the watcher withdraws a harmful gate, and whether it withdraws a good one."""

import argparse
import random
import statistics
import sys
import tempfile
from pathlib import Path

from sidecar.core.effect import Effect
from sidecar.core.guard import is_alarming, levels, step
from sidecar.workflows.recent import judged_until_withdrawn
from tests.support.enforced import Automated, Cascaded, Enforced
from tests.support.logs import NEW_YEAR_2026

MAX_HARM = 0.25
#: By true share of harm: the exact mean count of overrides until the guard fires.
EXACT = {1: 14, 0.75: 22, 0.5: 60, 0.4: 174, 0.3: 5100, 0.25: 121_000}
TOLERANCE = 0.15
#: For a gate that acts alone, and one that was measured on agreement.
LIMITS = {"max_error": (0.1, 0.05), "max_disagreement": (0.05, 0.02)}
#: Longer delays are too long to write as logs, and go through the guard alone.
_LONGEST_LOG = 200


def delay_of_the_watcher(share, draw):
    with tempfile.TemporaryDirectory() as scratch:
        enforced = Enforced(Path(scratch))
        watcher = enforced.watcher()
        while not (withdrawal := watcher.run_pass().gates[0].withdrawal):
            enforced.overrides(draw.choices("HB", (share, 1 - share), k=EXACT[share]))
    # Each override and each outcome takes a second.
    return (withdrawal.harm.reached_bar.timestamp() - NEW_YEAR_2026 + 1) / 2


def delay_of_the_guard(share, draw):
    harmful, beneficial = step(Effect.HARMFUL, MAX_HARM), step(Effect.BENEFICIAL, MAX_HARM)
    steps = (harmful if chance < share else beneficial for chance in iter(draw.random, None))
    return next(count for count, (level, _) in enumerate(levels(steps), 1) if is_alarming(level))


def mean_delay(share, runs, seed=0):
    draw, delay = random.Random(seed), delay_of_the_watcher if EXACT[share] <= _LONGEST_LOG else delay_of_the_guard
    return statistics.mean(delay(share, draw) for _ in range(runs))


def delay_at_twice(rule, limit, draw):
    """In judged cases. Of all that a gate could have taken, as many again go unjudged."""
    with tempfile.TemporaryDirectory() as scratch:
        enforced = (Automated if rule == "max_error" else Cascaded)(Path(scratch))
        enforced.configure(**{rule: limit})
        judge, good = (enforced.left_to_people, "B") if rule == "max_error" else (enforced.sampled, "BE")
        watcher, times = enforced.watcher(), []
        while not (withdrawal := watcher.run_pass().gates[0].withdrawal):
            for _ in range(round(8 / limit)):
                enforced.consult(None, fires=True)
                times.append(enforced.now + 1)
                judge("H" if draw.random() < 2 * limit else draw.choice(good))
    return times.index(withdrawal.harm.reached_bar.timestamp()) + 1


def good_gate(overrides, batch, good_news_lag, seed=0):
    """The last report on a gate whose share of harm is 0.1, with a pass after each batch. The lag is in batches."""
    draw, waiting = random.Random(seed), []
    with tempfile.TemporaryDirectory() as scratch:
        enforced = Enforced(Path(scratch))
        watcher = enforced.watcher()
        for _ in range(overrides // batch):
            effects = draw.choices("H-", (0.1, 0.9), k=batch)
            ids = enforced.overrides(effects)
            waiting.append([id for id, effect in zip(ids, effects, strict=True) if effect == "-"])
            for id in waiting.pop(0) if len(waiting) > good_news_lag else ():
                enforced.outcome(consult_id=id, truth="b")
            report = watcher.run_pass().gates[0]
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, missed = parser.parse_args().runs, []
    print("| True share of harm | Mean overrides until it fires | Exact |\n|---|---|---|")
    for share, exact in EXACT.items():
        print(f"| {share} | {(mean := mean_delay(share, runs)):,.1f} | {exact:,} |", flush=True)
        missed += [f"the delay at {share}"] * (abs(mean / exact - 1) > TOLERANCE)
    print("\n| Twice the limit | Mean judged cases until it fires | Exact |\n|---|---|---|")
    for rule, limit in ((rule, limit) for rule, limits in LIMITS.items() for limit in limits):
        draw, exact = random.Random(0), judged_until_withdrawn(limit)
        mean = statistics.mean(delay_at_twice(rule, limit, draw) for _ in range(max(runs // 4, 1)))
        print(f"| `{rule}` = {limit} | {mean:,.0f} | {exact:,.0f} |", flush=True)
        missed += [f"the delay at twice a {rule} of {limit}"] * (abs(mean / exact - 1) > TOLERANCE)
    for lag in (0, 20):
        print(f"\nGood news {lag * 500:,} overrides late: {(report := good_gate(100_000, 500, lag))}", flush=True)
        missed += [f"a false withdrawal at a lag of {lag}"] * (report.state != "holding")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
