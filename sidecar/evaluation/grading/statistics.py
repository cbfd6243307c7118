"""The statistics behind a verdict. docs/method.md says why these."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
from scipy import special

from sidecar.evaluation.evidence.cases import Floats

#: By Ville's inequality, evidence for what is false ever reaches 20 K with probability at most 1 / (20 K): 5% over K
#: tests.
ONE_IN = 20
SIGNIFICANT = 1 / ONE_IN

#: The shares of its wealth that a bet against a mean stakes on each row. The evidence is their average.
_STAKES = (np.arange(200) + 0.5) / 200
_FACTORS: list[float] = np.geomspace(1, 1e7, 2000).tolist()


def log_evidence(harmful: Any, beneficial: Any, share: float) -> Any:
    """How much likelier these counts are under a harm share uniform on (0, `share`) than at `share`, as a logarithm."""
    with np.errstate(divide="ignore"):
        below = special.betaln(harmful + 1, beneficial + 1) + np.log(
            special.betainc(harmful + 1, beneficial + 1, share)
        )
    return below - (harmful + 1) * math.log(share) - beneficial * math.log1p(-share)


def passes(harmful: Any, beneficial: Any, share: float, bar: float) -> Any:
    return log_evidence(harmful, beneficial, share) >= math.log(bar)


def evidence(harmful: int, beneficial: int, share: float) -> float:
    return math.exp(min(log_evidence(harmful, beneficial, share), 700))


def harm_bound(harmful: int, beneficial: int, bar: float) -> float:
    """The lowest harm share that these counts rule out, with the same guarantee as `passes`."""
    low, high = harmful / max(harmful + beneficial, 1), 1.0
    while beneficial and high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (low, middle) if passes(harmful, beneficial, middle, bar) else (middle, high)
    return high


def net_bound(harmful: int, beneficial: int, overrides: int, bar: float) -> float:
    """A lower bound on (beneficial - harmful) / overrides, with the same guarantee as `passes`."""

    def is_ruled_out(net: float) -> bool:
        won, neither = np.log1p(_STAKES * (1 - net) / (1 + net)), np.log1p(-_STAKES * net / (1 + net))
        wealth = harmful * np.log1p(-_STAKES) + beneficial * won + (overrides - harmful - beneficial) * neither
        return bool(special.logsumexp(wealth) - math.log(len(_STAKES)) >= math.log(bar))

    low, high = -1.0, (beneficial - harmful) / overrides
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if is_ruled_out(middle) else (low, middle)
    return low


def growth_needed(harmful: int, beneficial: int, share: float, bar: float) -> float | None:
    """By what factor the rows must grow to pass, if the harm share stays as it is; None if that would never do."""
    if harmful >= share * (harmful + beneficial):
        return None
    # The log of the evidence is convex in the factor and starts at 0, so it crosses the bar only once.
    first = bisect_left(_FACTORS, True, key=lambda factor: passes(harmful * factor, beneficial * factor, share, bar))
    return _FACTORS[first] if first < len(_FACTORS) else None


def fewest_to_pass(share: float, bar: float) -> int:
    """How many beneficial cases pass if there is no harmful one."""
    return bisect_left(range(2**40), True, key=lambda beneficial: passes(0, beneficial, share, bar))


def bound_after_no_harm(overrides: int) -> float:
    """The one-sided 95% upper bound on a share after that many trials without an event."""
    return 1 - 0.05 ** (1 / overrides) if overrides else 1.0


def separation(beneficial: Floats, harmful: Floats) -> float | None:
    """The chance that a beneficial row outscores a harmful one, ties counting half: the area under the ROC curve."""
    beneficial, harmful = (np.sort(scores[~np.isnan(scores)]) for scores in (beneficial, harmful))
    if not (len(beneficial) and len(harmful)):
        return None
    twice = np.searchsorted(harmful, beneficial, "left").sum() + np.searchsorted(harmful, beneficial, "right").sum()
    return float(twice / 2 / len(beneficial) / len(harmful))


def fisher(a: int, of_a: int, b: int, of_b: int) -> float:
    """The exact two-sided p-value for two shares being the same."""
    # Importing it takes as long as grading a large file, and few gradings get here.
    from scipy.stats import fisher_exact

    return float(fisher_exact([[a, of_a - a], [b, of_b - b]]).pvalue)


def log_choose(n: Any, k: Any) -> Any:
    return -np.log1p(n) - special.betaln(k + 1, n - k + 1)


def log_hypergeometric(marked: Any, drawn: Any, all_marked: int, total: int) -> Any:
    return log_choose(drawn, marked) + log_choose(total - drawn, all_marked - marked) - log_choose(total, all_marked)


def log_fisher(a: int, of_a: int, b: int, of_b: int) -> float:
    """One-sided, for the first share being the lower. A logarithm, since it may be far too small for a float."""
    fewer = np.arange(max(a + b - of_b, 0), a + 1)
    return float(special.logsumexp(log_hypergeometric(fewer, of_a, a + b, of_a + of_b)))


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact two-sided p-value for the rows that just one of two oracles got right."""
    return min(2 * float(special.bdtr(min(only_a, only_b), only_a + only_b, 0.5)), 1.0) if only_a + only_b else 1.0
