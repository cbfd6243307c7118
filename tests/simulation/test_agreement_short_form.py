import pytest

from tests.simulation.agreement import SCENARIOS, misses, simulate


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_verdict_on_agreement_is_seldom_false_at_any_look_and_right_away_from_the_limit(scenario):
    runs = 10 if scenario.right else 60
    assert not misses(scenario, simulate(scenario, runs), runs)
