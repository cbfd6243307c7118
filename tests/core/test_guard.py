import math
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.core.effect import Effect
from sidecar.core.guard import Cusum, step

EFFECTS = {"B": Effect.BENEFICIAL, "H": Effect.HARMFUL, "W": Effect.BOTH_WRONG, "-": None}


def steps(effects, share=0.25):
    return [step(EFFECTS[effect], share) for effect in effects]


def test_vector():
    found = [Cusum.of(steps("BBHHBH"[:end])).evidence for end in range(1, 7)]
    assert found == pytest.approx([2 / 3, 2 / 3, 2, 4, 8 / 3, 16 / 3])


@pytest.mark.parametrize(("share", "overrides"), [(0.1, 11), (0.25, 14), (0.5, 23)])
def test_with_only_harm_it_fires_after_a_known_count_however_long_the_good_past(share, overrides):
    assert Cusum.of(steps("B" * 1000 + "H" * 50, share)).alarm == (1000, 1000 + overrides - 1)


def test_pending_counts_as_beneficial_and_both_wrong_as_nothing():
    assert steps("-W") == [*steps("B"), 0]


@given(st.text("BHHW-", min_size=1, max_size=180))
def test_level_and_peak_are_those_of_the_plain_recursion(effects):
    plain, cusum = list(accumulate(steps(effects), lambda s, each: max(s, 0) + each)), Cusum.of(steps(effects))
    assert (cusum.level, cusum.peak) == pytest.approx((plain[-1], max(0, *plain)))
    assert bool(cusum.alarm) == (max(plain) >= math.log(10_000))
