import datetime

import msgspec
import pytest

from sidecar.config.checker import Checker
from sidecar.core.errors import BadInput
from tests.support.harness import KEY, QUESTION, load


class Plain(msgspec.Struct):
    count: int = 0
    share: float | None = None


def faults(tmp_path, **changes):
    with pytest.raises(BadInput) as refused:
        load(tmp_path, **changes)
    return [line.strip() for line in str(refused.value).splitlines()[1:]]


def test_number_needs_no_bounds():
    assert Checker({"N": "3"}).read({"count": "${N}"}, Plain, "a file") == Plain(count=3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"count": "many"}, "count: must be a whole number, not 'many'"),
        ({"share": "null"}, "share: must be a number, not 'null'"),
        ({"share": "nan"}, "share: must be a number, not 'nan'"),
    ],
)
def test_number_without_bounds_must_still_be_one(table, message):
    with pytest.raises(BadInput, match=message):
        Checker().read(table, Plain, "a file")


def test_every_fault_is_listed_under_its_own_key(tmp_path):
    found = faults(tmp_path, jev={"deadline_ms": 0, "breaker": {"failure_share": 0}}, queue={"mode": "on"})
    assert [fault.partition(":")[0] for fault in found] == [
        "oracles.jev.deadline_ms",
        "oracles.jev.breaker.failure_share",
        "decisions.queue.mode",
    ]


@pytest.mark.parametrize("key", ["resolves_to", "replaces"])
def test_lone_value_stands_for_a_list_of_one(key, tmp_path):
    assert getattr(load(tmp_path, jev={key: "jev-1"}).oracles["jev"], key) == ("jev-1",)


def test_variable_may_pick_one_of_several_numbers(tmp_path):
    assert load(tmp_path, sentinel_status="${S}", env={"S": "200"}).oracles["jev"].sentinel_status == 200


def test_decision_needs_an_oracle(tmp_path):
    assert faults(tmp_path, queue={"oracles": [], "gates": None}) == ["decisions.queue.oracles: must not be empty"]


@pytest.mark.parametrize("value", [datetime.date(2027, 3, 1), float("inf"), [datetime.time(9)]])
def test_question_holds_only_what_json_can(value, tmp_path):
    (fault,) = faults(tmp_path, queue={"question": {**QUESTION, "criteria": {"late": value}}})
    assert fault.startswith("decisions.queue.question.criteria.late: must be a value that JSON can hold")


@pytest.mark.parametrize(
    "jev",
    [
        {"api_key_env": KEY},
        {"api_key_header": f"Bearer {KEY}"},
        {"headers": f"X-Key: {KEY}"},
        {"headers": {"X-Key": f"{KEY}\n"}},
        {"command": [["judge", KEY]]},
        {"template": '{"key": "${JEV_KEY}"}'},
        {"pin": {"key": KEY}},
    ],
    ids=lambda jev: next(iter(jev)),
)
def test_fault_does_not_quote_what_may_be_a_secret(jev, tmp_path):
    assert KEY not in "".join(faults(tmp_path, jev=jev))
