import math
from functools import reduce
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.core.effect import Effect
from sidecar.core.guard import CusumState, first_alarm, step
from sidecar.evaluation.grading.max_harm import last_run

EFFECTS = {"B": Effect.BENEFICIAL, "H": Effect.HARMFUL, "W": Effect.BOTH_WRONG, "-": None}


def steps(effects, share=0.25):
    return [step(EFFECTS[effect], share) for effect in effects]


def test_vector():
    found = [CusumState.of(steps("BBHHBH"[:end])).evidence for end in range(1, 7)]
    assert found == pytest.approx([2 / 3, 2 / 3, 2, 4, 8 / 3, 16 / 3])


@pytest.mark.parametrize(("share", "overrides"), [(0.1, 11), (0.25, 14), (0.5, 23)])
def test_with_only_harm_it_fires_after_a_known_count_however_long_the_good_past(share, overrides):
    assert first_alarm(steps("B" * 1000 + "H" * 50, share)) == (1000, 1000 + overrides - 1)


def test_pending_counts_as_beneficial_and_both_wrong_as_nothing():
    assert steps("-W") == [*steps("B"), 0]


@given(st.lists(st.text("BHHW-", max_size=30), min_size=1, max_size=6))
def test_joined_stretches_and_grading_give_what_the_plain_recursion_gives(parts):
    plain = list(accumulate(steps("".join(parts)), lambda s, each: max(s, 0) + each)) or [-math.inf]
    joined = reduce(CusumState.then, (CusumState.of(steps(part)) for part in parts))
    assert (joined.end, joined.peak) == pytest.approx((plain[-1], max(plain)))
    if column := [-1 if effect == "-" else EFFECTS[effect] for effect in "".join(parts)]:
        assert last_run(np.array(column, dtype=np.int8), 0.25).log_evidence == pytest.approx(plain[-1])
