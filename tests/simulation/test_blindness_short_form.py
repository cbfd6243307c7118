import random

import pytest

from tests.simulation.blindness import REPORTINGS, TOLERANCE, blind_share, delay, mean_of


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Only good news", "The same, and the graders stop"])
def test_gate_whose_harm_goes_unreported_soon_stops_holding(name):
    assert mean_of(delay, REPORTINGS[name], 15) == pytest.approx(REPORTINGS[name].delay, rel=2 * TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "share"), [("Complaints only", 1), ("Complaints, and 5% reviewed", 0)])
def test_review_keeps_a_good_gate_from_being_blind(name, share):
    assert blind_share(REPORTINGS[name], random.Random(0), passes=5) == share
