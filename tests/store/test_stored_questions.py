"""What was stored for a decision with `questions` opens, whole, in every later release. Never edit those files."""

import json
import shutil
from collections import Counter

import pytest

from tests.support.shared import ROOT


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(ROOT / "fixtures" / "questions", tmp_path, dirs_exist_ok=True)


def test_log_gives_every_record_with_each_question(cli):
    records = list(map(json.loads, cli("log", "--json").out.splitlines()))
    assert Counter(each["type"] for each in records) == {"consult": 400, "outcome": 605}
    asked = {tuple(q["id"] for q in each["legs"][0]["questions"]) for each in records if each["type"] == "consult"}
    assert asked == {("queue", "urgent", "severity", "page")}


def test_gates_keep_their_ids_and_one_stays_withdrawn(cli):
    gates = cli("watch", "--once", "--no-withdraw", "--json").json["gates"]
    assert [(g["question"], g["id"], g["state"], g["fixed"], g["broken"]) for g in gates] == [
        ("queue", "541894a78a195abf", "withdrawn", 15, 58),
        ("urgent", "ccc30f4299b69476", "holding", 79, 21),
        ("page", "f6f8fd578969225b", "holding", 28, 3),
    ]
    assert gates[0]["is_stored"]


def test_the_action_grades_as_it_did(cli):
    ran = cli("grade", "--question", "page", "--max-harm", "0.5")
    assert (ran.code, "Ship at >= 0.5: fixes 111, breaks 13" in ran.out) == (0, True)


def test_fixture_and_lock_still_pass(cli):
    ran = cli("check", "fixture", "--json")
    assert (ran.code, ran.json["rows"]) == (0, 100)


def test_review_goes_on_under_its_plan(cli):
    flags = "--decision", "triage", "--question", "severity", "--grader", "synthetic"
    assert "its pool has 400 overrides, of which 5 have a label" in cli("review", *flags, "--export", "next.csv").out
