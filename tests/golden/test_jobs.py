"""What is stored in fixtures/jobs keeps opening, and means the same."""

from datetime import date

import pytest

from sidecar.config.files import read_gate_file
from sidecar.store.ledgers import used_today
from tests.support.harness import DEAD_URL, load, read_log
from tests.support.shared import ROOT

JOBS = ROOT / "fixtures" / "jobs"


@pytest.mark.parametrize(
    ("name", "id", "limit"),
    [("queue", "599665a928df952e", ("max_error", 0.05)), ("cheap", "90755662ca083289", ("max_disagreement", 0.02))],
)
def test_gate_keeps_its_id_and_its_limit(name, id, limit):
    gate = read_gate_file(JOBS / f"{name}.gate.json").gate
    assert (gate.id, (gate.limit_name, gate.harm_limit)) == (id, limit)


def test_erased_log_opens_whole():
    assert [each.get("erased", False) for each in read_log(JOBS / "erased")] == [True] * 3 + [False] * 4


def test_ledgers_keep_their_counts(tmp_path):
    demo = {"url": DEAD_URL, "price": {"call": 0.001}, "budget": {"per_day": 1, "calls_per_day": 100}}
    settings = load(tmp_path, oracles={"demo": demo}, log={"dir": str(JOBS / "erased")})
    assert used_today(settings, date(2026, 12, 31)) == {("demo", "calls"): 7, ("demo", "money"): 7_000_000}
