import heapq
import random
from itertools import count, pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sidecar.config import schema
from sidecar.runtime.oracles.breaker import Breaker

FAILURES, COOLDOWN_S = 3, 10


class BreakerAgainstItsPromises(RuleBasedStateMachine):
    """Calls start, and end in any order with any result, while time passes."""

    def __init__(self):
        super().__init__()
        self.now = 0
        self.breaker = Breaker(schema.Breaker(failures=FAILURES, cooldown_s=COOLDOWN_S), lambda: self.now)
        self.under_way = []
        self.opened_at = None
        #: In start order: + for an answer, - for a failure, ? while under way.
        self.since_closing = {}

    @rule(seconds=st.sampled_from([1, 9, 10, 100]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(callers=st.integers(1, 5))
    def calls_start(self, callers):
        state, had_trial = self.breaker.state, any(ticket.is_trial for ticket in self.under_way)
        admitted = [ticket for _ in range(callers) if (ticket := self.breaker.admit())]
        if state == "closed":
            assert len(admitted) == callers
            self.since_closing |= dict.fromkeys(admitted, "?")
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
        elif ticket in self.since_closing:
            self.since_closing[ticket] = {True: "+", False: "-", None: ""}[healthy]
            assert (after == "open") == ("-" * FAILURES in "".join(self.since_closing.values()))
        else:
            assert after == "closed", "a result from before it last opened moved the breaker"
        if after == "open" and before != "open":
            self.opened_at = self.now
            self.since_closing.clear()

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
TestBreakerLetsOneTrialThroughAndNeverSticks.settings = settings(max_examples=100, stateful_step_count=80)


def test_only_consecutive_failures_trip_it():
    breaker = Breaker(schema.Breaker(failures=3), lambda: 0)
    for healthy in (False, False, True, False, None, False):
        breaker.report(breaker.admit(), healthy)
    assert breaker.state == "closed"
    breaker.report(breaker.admit(), False)
    assert (breaker.state, breaker.admit()) == ("open", None)


DEADLINE_S = 0.4


def simulate(starts, behaviour):
    """The start and the result of each call, which is None where the default breaker refused it."""
    now, ending, results = 0, [], []
    breaker = Breaker(schema.Breaker(), lambda: now)
    for number, start in enumerate(starts):
        while ending and ending[0][0] <= start:
            now, _, ticket, healthy = heapq.heappop(ending)
            breaker.report(ticket, healthy)
        now, healthy = start, None
        if ticket := breaker.admit():
            healthy, takes_s = behaviour(number, start)
            heapq.heappush(ending, (start + takes_s, number, ticket, healthy))
        results.append((start, healthy))
    return results


TRAFFIC = {
    "10 a second": [n / 10 for n in range(20_000)],
    "50 a second": [n / 50 for n in range(20_000)],
    "100 a second": [n / 100 for n in range(20_000)],
    "2,000 a second": [n / 2000 for n in range(20_000)],
    "batches of 20": [n // 20 * 0.5 for n in range(20_000)],
    "batches of 100": [n // 100 * 0.5 for n in range(20_000)],
}


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("failure_takes_s", [0.001, DEADLINE_S], ids=["errors", "hangs"])
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_oracle_that_fails_some_calls_is_heard_on_the_rest(share, failure_takes_s, traffic):
    chance = random.Random(1)

    def behaviour(*_):
        return (False, failure_takes_s) if chance.random() < share else (True, chance.uniform(0.1, 0.3))

    results = simulate(TRAFFIC[traffic], behaviour)
    assert sum(healthy is True for _, healthy in results) >= 0.85 * (1 - share) * len(results)


@pytest.mark.parametrize("failure_takes_s", [0.001, DEADLINE_S], ids=["errors", "hangs"])
@pytest.mark.parametrize("failing", [range(30), range(70, 100), range(88, 100)], ids=["head", "tail", "short tail"])
def test_failures_together_in_each_batch_do_not_cost_the_next_batch(failing, failure_takes_s):
    results = simulate(
        TRAFFIC["batches of 100"], lambda n, _: (False, failure_takes_s) if n % 100 in failing else (True, 0.2)
    )
    assert None not in {healthy for _, healthy in results}


@pytest.mark.parametrize("failure_takes_s", [0.001, DEADLINE_S], ids=["errors", "hangs"])
@pytest.mark.parametrize("heals_at", [70 + n * 0.7 for n in range(0, 16, 3)])
def test_dead_oracle_is_spared_and_then_taken_back(failure_takes_s, heals_at):
    def behaviour(_, start):
        return (False, failure_takes_s) if 10 <= start < heals_at else (True, 0.2)

    results = simulate([n / 100 for n in range(10_000)], behaviour)
    assert sum(healthy is not None for start, healthy in results if 10 <= start < 70) <= 0.02 * 6000
    assert all(healthy for start, healthy in results if start >= heals_at + 10 + DEADLINE_S)


def test_oracle_that_hangs_under_a_long_deadline_is_spared_from_the_first_timeouts_on():
    """The calls of the first deadline are out before anything can be known."""
    results = simulate([n / 100 for n in range(7000)], lambda _, start: (False, 2) if start >= 10 else (True, 0.2))
    assert sum(healthy is not None for start, healthy in results if start >= 12) <= 0.02 * 6000


@pytest.mark.parametrize(
    ("results", "state"),
    [
        ("-----", "open"),
        ("----", "closed"),
        ("+" * 20 + "-" * 9, "closed"),
        ("+" * 20 + "-" * 10, "open"),
        ("+" * 10 + "-+" * 5 + "-----", "open"),
        ("-+" * 10 + "----+" * 9, "closed"),
    ],
)
def test_default_opens_on_five_in_a_row_that_are_half_of_the_last_twenty(results, state):
    breaker = Breaker(schema.Breaker(), count(step=0.1).__next__)
    for result in results:
        breaker.report(breaker.admit(), result == "+")
    assert breaker.state == state


def test_default_wait_doubles_from_half_a_second_up_to_the_cooldown():
    results = simulate([n / 8 for n in range(8 * 40)], lambda *_: (False, 0))
    tried = [start for start, healthy in results if healthy is False][4:]
    assert [later - earlier for earlier, later in pairwise(tried)] == [0.5, 1, 2, 4, 8, 10, 10]
