from tests.simulation.action import Tickets


def test_when_gate_over_dependent_questions_seldom_ships_just_over_its_limit_and_ships_under_it():
    tickets = Tickets()
    assert tickets.correlation > 0.8
    assert tickets.ships(tickets.least_harm - 0.001, runs=60) <= 3
    assert tickets.ships(0.25, runs=10) >= 9
