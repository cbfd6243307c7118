from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sidecar.oracles.breaker import Breaker

FAILURES, COOLDOWN_S = 3, 10


class BreakerAgainstItsPromises(RuleBasedStateMachine):
    """Calls start, and end in any order with any result, while time passes."""

    def __init__(self):
        super().__init__()
        self.now = 0
        self.breaker = Breaker(FAILURES, COOLDOWN_S, lambda: self.now)
        self.under_way = []
        self.opened_at, self.streak = None, 0

    @rule(seconds=st.sampled_from([1, 9, 10, 100]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(callers=st.integers(1, 5))
    def calls_start(self, callers):
        state, had_trial = self.breaker.state, any(ticket.is_trial for ticket in self.under_way)
        admitted = [ticket for _ in range(callers) if (ticket := self.breaker.admit())]
        if state == "closed":
            assert len(admitted) == callers
        else:
            cooled = self.now - self.opened_at >= COOLDOWN_S
            assert [ticket.is_trial for ticket in admitted] == ([True] if cooled and not had_trial else [])
        self.under_way += admitted

    @precondition(lambda self: self.under_way)
    @rule(which=st.integers(0, 99), healthy=st.sampled_from([False, False, False, True, None]))
    def a_call_ends(self, which, healthy):
        ticket, before = self.under_way.pop(which % len(self.under_way)), self.breaker.state
        self.breaker.report(ticket, healthy)
        after = self.breaker.state
        if ticket.is_trial:
            assert after == {True: "closed", False: "open", None: "half-open"}[healthy]
        elif before != "closed":
            assert after == before, "a late result moved the breaker"
        elif after == "open":
            assert healthy is False and self.streak >= FAILURES - 1
        if after == "open" and before != "open":
            self.opened_at = self.now
        self.streak = self.streak + (healthy is False) if after == "closed" else 0

    @invariant()
    def at_most_one_trial(self):
        assert sum(ticket.is_trial for ticket in self.under_way) <= 1

    def teardown(self):
        """From any state: once calls have ended and the cooldown has passed, one good call closes it."""
        for ticket in self.under_way:
            self.breaker.report(ticket, None)
        self.now += COOLDOWN_S
        self.breaker.report(self.breaker.admit(), True)
        assert self.breaker.state == "closed"


TestBreakerLetsOneTrialThroughAndNeverSticks = BreakerAgainstItsPromises.TestCase
TestBreakerLetsOneTrialThroughAndNeverSticks.settings = settings(max_examples=200, stateful_step_count=80)


def test_only_consecutive_failures_trip_it():
    breaker = Breaker(3, 10, lambda: 0)
    for healthy in (False, False, True, False, None, False):
        breaker.report(breaker.admit(), healthy)
    assert breaker.state == "closed"
    breaker.report(breaker.admit(), False)
    assert (breaker.state, breaker.admit()) == ("open", None)
