"""The statistics behind a verdict. docs/method.md says why these."""

import math
from typing import Any

import numpy as np
from scipy import special

from sidecar.grading.rows import Floats

GRID = (0.0, 0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

#: By Ville's inequality a threshold that is too harmful ever reaches this with probability at most 1/200: 5% over ten.
ENOUGH_EVIDENCE = 200


def log_evidence(harmful: Any, beneficial: Any, share: float) -> Any:
    """How much likelier these counts are under a harm share uniform on (0, `share`) than at `share`, as a logarithm."""
    with np.errstate(divide="ignore"):
        below = special.betaln(harmful + 1, beneficial + 1) + np.log(
            special.betainc(harmful + 1, beneficial + 1, share)
        )
    return below - (harmful + 1) * math.log(share) - beneficial * math.log1p(-share)


def passes(harmful: Any, beneficial: Any, share: float) -> Any:
    return log_evidence(harmful, beneficial, share) >= math.log(ENOUGH_EVIDENCE)


def evidence(harmful: int, beneficial: int, share: float) -> float:
    return math.exp(min(log_evidence(harmful, beneficial, share), 700))


def show_evidence(ratio: float) -> str:
    return "over 1,000,000" if ratio > 1e6 else f"{math.floor(ratio):,}" if ratio >= 10 else f"{ratio:.1f}"


def harm_bound(harmful: int, beneficial: int) -> float:
    """The lowest harm share that these counts rule out, with the same guarantee as `passes`."""
    low, high = harmful / max(harmful + beneficial, 1), 1.0
    while beneficial and high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (low, middle) if passes(harmful, beneficial, middle) else (middle, high)
    return high


def growth_needed(harmful: int, beneficial: int, share: float) -> float | None:
    """By what factor the rows must grow to pass, if the harm share stays as it is; None if that would never do."""
    if harmful >= share * (harmful + beneficial):
        return None
    factors = np.geomspace(1, 1e7, 2000)
    enough = factors[passes(harmful * factors, beneficial * factors, share)]
    return float(enough[0]) if len(enough) else None


def bound_after_no_harm(overrides: int) -> float:
    """The one-sided 95% upper bound on a share after that many trials without an event."""
    return 1 - 0.05 ** (1 / overrides) if overrides else 1.0


def separation(beneficial: Floats, harmful: Floats) -> float | None:
    """The chance that a beneficial row outscores a harmful one, ties counting half: the area under the ROC curve."""
    beneficial, harmful = beneficial[~np.isnan(beneficial)], np.sort(harmful[~np.isnan(harmful)])
    if not (len(beneficial) and len(harmful)):
        return None
    twice = np.searchsorted(harmful, beneficial, "left").sum() + np.searchsorted(harmful, beneficial, "right").sum()
    return float(twice / 2 / len(beneficial) / len(harmful))


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact two-sided p-value for the rows that just one of two oracles got right."""
    return min(2 * float(special.bdtr(min(only_a, only_b), only_a + only_b, 0.5)), 1.0) if only_a + only_b else 1.0
