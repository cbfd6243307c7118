"""What `sidecar status` says of spending, and of a cascade."""

import shutil
import time

from sidecar.core.consult import Leg
from sidecar.core.reasons import Reason
from sidecar.core.records import probe_line
from tests.support.enforced import Cascaded


def test_every_call_since_the_given_time_is_paid_for_once(enforced, status, cli):
    enforced.now -= 2 * 86400
    enforced.consult(cost=100)
    enforced.now += 2 * 86400
    enforced.consult(cost=1)
    enforced.consult(cost=2, backfill_of="c0")
    Cascaded.mirror(enforced, "c0", "a", oracle="jev", cost=4)
    enforced.append(probe_line(Leg(oracle="jev", reason=Reason.ANSWERED, calls={"probe": 1}, cost=8), enforced.now))
    shutil.copy(enforced.log / "log.jsonl", enforced.log / "copy.jsonl")
    assert status()["oracles"][0]["spent"] == 15
    assert "15.00" in cli("status").out


def test_spending_is_unknown_without_a_price_and_nothing_without_a_call(enforced, status, cli):
    assert status()["oracles"][0]["spent"] is None
    assert "spent" not in cli("status").out
    enforced.configure(top={"jev": {"price": {"call": 1}}})
    assert status()["oracles"][0]["spent"] == 0


def test_oracle_that_a_gate_agrees_with_needs_no_gate_of_its_own(tmp_path, attention):
    cascaded = Cascaded(tmp_path)
    cascaded.now = time.time() - 600
    cascaded.sampled("BE")
    cascaded.consult(None, oracle="dear", model="dear-1", gate=None)
    cascaded.report()
    assert attention() == []
