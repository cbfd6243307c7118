import statistics

import numpy as np

from sidecar.evaluation.grading.counting import Grading
from tests.simulation.migration import FILE, GOAL, LIMIT, RULE, just_over_the_limit, migrations, near_identical, read
from tests.support.shared import data_file


def test_near_identical_successor_needs_few_new_labels():
    data_file(FILE)
    _, new, afresh = zip(*migrations(read("cheap"), near_identical, runs=5), strict=True)
    assert statistics.median(new) <= GOAL < statistics.median(afresh)


def test_successor_just_over_the_limit_does_not_ship():
    data_file(FILE)
    grading = Grading(just_over_the_limit(old := read("cheap"), np.random.default_rng(0)), RULE)
    assert all(LIMIT < grading.on_rows(gate).harm_share < LIMIT + 0.05 for gate in grading.tested.values())
    assert not any(np.isfinite(new) for _, new, _ in migrations(old, just_over_the_limit, runs=4))
