"""`targets.toml`: the numbers that a fixture's replay must reach."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Meta, Struct

from sidecar.config.checker import Checker, is_placeholder
from sidecar.config.files import read_toml
from sidecar.core.case import are_new
from sidecar.core.intervals import paired_difference, wilson
from sidecar.core.outcome import names_the_oracle
from sidecar.evaluation.evidence.fixture import About
from sidecar.workflows.check.results import CheckResult
from sidecar.workflows.replay.rows import Replayed

Tier = Literal["must_pass", "should_pass", "could_pass"]
TIERS: tuple[Tier, ...] = get_args(Tier)
Metric = Literal["accuracy", "oracle_accuracy", "override_precision"]
Basis = Literal["estimate", "lower_bound"]

# A target of 0 is met by anything.
_Level = Annotated[float, Meta(gt=0, le=1)]
_Source = Annotated[str, Meta(description="who or what supplied the ground truth")]


class Primary(Struct, frozen=True):
    metric: Metric
    source: _Source
    must_pass: _Level
    should_pass: _Level
    could_pass: _Level
    basis: Basis = "estimate"
    min_gain: Annotated[float, Meta(ge=0, le=1)] | None = None


class Secondary(Struct, frozen=True):
    metric: Metric
    source: _Source
    must_pass: _Level
    should_pass: _Level | None = None
    could_pass: _Level | None = None
    basis: Basis = "estimate"


class Targets(Struct, frozen=True):
    primary: Primary
    secondary: tuple[Secondary, ...] = ()

    def named(self) -> dict[str, Primary | Secondary]:
        return {"primary": self.primary, **{f"secondary.{target.metric}": target for target in self.secondary}}


class Measure(NamedTuple):
    estimate: float
    #: The 95% interval, from the first row of each case.
    low: float
    high: float

    def on(self, basis: Basis) -> float:
        return self.estimate if basis == "estimate" else self.low

    def __str__(self) -> str:
        return f"{self.estimate:.3f} (95%: {self.low:.3f} to {self.high:.3f})"


def read_targets(path: Path, about: About) -> Targets:
    checker = Checker()
    targets = checker.read(read_toml(path), Targets, str(path))
    if len(targets.named()) <= len(targets.secondary):
        checker.fault("secondary", "names a metric twice")
    for name, target in targets.named().items():
        source = target.source.strip().casefold()
        if is_placeholder(source) or re.fullmatch(r"todo|tbd|n/?a|unknown|\W+", source):
            checker.fault(f"{name}.source", "must say who or what supplied the ground truth")
        if names_the_oracle(source, (about.model, about.requested_model, about.oracle)):
            checker.fault(f"{name}.source", "the oracle cannot be the source of its own ground truth")
        if about.reviewed and (target.metric != "override_precision" or getattr(target, "min_gain", None) is not None):
            checker.fault(name, "a review labels only overrides, so its rows support override_precision and no more")
        if (levels := [level for tier in TIERS if (level := getattr(target, tier))]) != sorted(levels):
            checker.fault(name, "the tiers must not fall from must_pass to could_pass")
    checker.raise_faults(str(path))
    return targets


def measure(metric: Metric, rows: Sequence[Replayed]) -> Measure:
    def counts(rows: Sequence[Replayed]) -> tuple[int, int]:
        if metric == "oracle_accuracy":
            return sum(row.oracle_is_right for row in rows), len(rows)
        if metric == "override_precision":
            fixed, broken = _fixed_and_broken(rows)
            return fixed, fixed + broken
        return sum(row.is_right for row in rows), len(rows)

    right, total = counts(rows)
    return Measure(right / total if total else 0.0, *wilson(*counts(_firsts(rows))))


def gain(rows: Sequence[Replayed]) -> Measure:
    """Fixed minus broken, as a share of the rows."""
    (fixed, broken), firsts = _fixed_and_broken(rows), _firsts(rows)
    return Measure((fixed - broken) / len(rows), *paired_difference(*_fixed_and_broken(firsts), len(firsts)))


def assess(targets: Targets, rows: Sequence[Replayed], required: Tier) -> tuple[Tier | None, list[CheckResult]]:
    """The highest tier that every target reaches, and a result for each at the tier that is required."""
    results, reached = [], len(TIERS)
    for name, target in targets.named().items():
        measured = measure(target.metric, rows)
        levels = list(_levels(target))
        cleared = sum(measured.on(target.basis) >= level for level in levels)
        reached, needed = min(reached, cleared), levels[TIERS.index(required)]
        detail = f"{target.metric} {measured}; {required} needs its {target.basis} at {needed}; truth: {target.source}"
        results.append(CheckResult(f"target: {name}", "pass" if cleared > TIERS.index(required) else "fail", detail))
    if (least := targets.primary.min_gain) is not None:
        gained = gain(rows)
        enough = gained.on(targets.primary.basis) >= least
        reached *= enough
        detail = f"{gained} over the own answer; needs its {targets.primary.basis} at {least}"
        results.append(CheckResult("target: gain", "pass" if enough else "fail", detail))
    return TIERS[reached - 1] if reached else None, results


def suggested(about: About, rows: Sequence[Replayed]) -> str:
    """A targets.toml that these rows meet, to be reviewed."""
    metric: Metric = "override_precision" if about.reviewed else "accuracy"
    found, gained = measure(metric, rows), gain(rows)
    least = min(max(gained.low, 0), gained.estimate)
    gain_line = f"min_gain = {_down(least)}" if least >= 0 else "# The gate does worse than the own answer here."
    of_gain = f"and the gain over the own answer is {gained}."
    if about.reviewed:
        gain_line, of_gain = "", "They are the overrides that a review labelled, and support no other metric."
    return f"""\
# Filled in from {len(rows)} rows, on which {metric} is {found}
# {of_gain}
# After an edit, run: sidecar check DIR --relock

[primary]
metric = "{metric}"
source = {json.dumps(about.grader, ensure_ascii=False)}
basis = "estimate"  # or "lower_bound"
must_pass = {max(_down(min(found.low, found.estimate)), 0.001)}
should_pass = {max(_down(found.estimate), 0.001)}
could_pass = {-_down(-max(found.high, found.estimate))}
{gain_line}
"""


def _levels(target: Primary | Secondary) -> Iterator[float]:
    """A tier that is left out asks for the same as the one below it."""
    level = target.must_pass
    for tier in TIERS:
        yield (level := getattr(target, tier) or level)


def _fixed_and_broken(rows: Sequence[Replayed]) -> tuple[int, int]:
    return sum(row.fixed for row in rows), sum(row.broken for row in rows)


def _firsts(rows: Sequence[Replayed]) -> list[Replayed]:
    return list(compress(rows, are_new(each.row.case for each in rows)))


def _down(share: float) -> float:
    return math.floor(share * 1000) / 1000
