import pytest

from tests.simulation.acting_alone import MOST_SHORT, ROUTES, TO_REACH, false_ships, shares
from tests.support.shared import data_file


def test_300_labels_automate_most_cases_of_a_good_oracle():
    name, who, limit, (goal, _) = TO_REACH[0]
    data_file(f"{name}.csv")
    [share], false = shares(name, who, limit, runs=10, budgets=[300])
    assert (share >= goal - MOST_SHORT, false) == (True, 0)


@pytest.mark.parametrize("route", [name for name in ROUTES if not name.startswith("The same")])
def test_oracle_just_over_the_limit_seldom_ships_at_any_look(route):
    assert false_ships(route, 0.2, runs=6) == 0
