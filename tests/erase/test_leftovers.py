"""What looks like a label and is not: it goes when it is named, and no dry run passes over it."""

import json
import shutil

import pytest

from tests.support.person import EMAIL, KEY, files, found_in, traces
from tests.support.shared import ROOT


def test_an_answer_that_was_kept_goes_with_the_last_record_that_has_it(cli, fleet):
    fleet.segment("one", *(fleet.outcome(f"a9{key}", key=key, truth="cy@example.com") for key in ("t1", "t2")))

    assert "Kept 1 free-text value" in cli("erase", "logs", "--key", "t1").out
    assert cli("erase", "logs", "--key", "t2").code == 0

    assert not found_in(fleet.files(), [b"cy@"])
    assert fleet.theirs()["a9t1"]["truth"] == fleet.theirs()["a9t2"]["truth"]


@pytest.mark.parametrize("grader", [KEY, f"customer:{KEY}"])
def test_a_grader_that_holds_the_key_goes_or_is_named(cli, fleet, grader):
    fleet.segment("one", fleet.outcome("a9", consult_id=fleet.first, grader=grader))
    assert cli("erase", "logs", "--key", KEY).code == 0
    assert not found_in(fleet.files())

    fleet.segment("one", fleet.outcome("b9", key="someone", grader=grader))
    assert cli("erase", "logs", "--key", KEY, "--dry-run").code == 1


@pytest.mark.parametrize("field", ["truth", "grader"])
def test_a_named_word_goes_once_its_records_are_selected(cli, fleet, field):
    fleet.segment("one", fleet.outcome("a9", consult_id=fleet.first, **{field: "Vera-Mueller"}))

    assert "add their --key" in cli("erase", "logs", "--containing", "Vera-Mueller").out
    assert cli("erase", "logs", "--key", KEY).code == 0
    assert cli("erase", "logs", "--containing", "Vera-Mueller").code == 0
    assert not found_in(fleet.files(), [b"Vera"])


def test_a_drop_in_questions_id_is_searched_and_erased(cli, fleet):
    record = json.loads(fleet.consult("a9", key="asker")) | {"route": "proxy", "decision": None}
    record["legs"][0]["questions"][0]["id"] = id = "is_cy@example.com"
    fleet.segment("one", json.dumps(record).encode() + b"\n", fleet.outcome("a8", key="asker", question=id))

    assert cli("erase", "logs", "--containing", "cy@example.com", "--dry-run").code == 1
    assert cli("erase", "logs", "--containing", "cy@example.com").code == 0

    assert not found_in(fleet.files(), [b"cy@"])
    assert fleet.theirs()["a8"]["question"] == fleet.theirs()["a9"]["legs"][0]["questions"][0]["id"]


def test_a_dry_run_shows_how_many_keys_a_text_takes(cli, fleet):
    fleet.segment("one", *(fleet.consult(f"a9{name}", key=name, input=f"{name}@x.org") for name in ("ann", "joann")))

    said = cli("erase", "logs", "--containing", "ann@x.org", "--dry-run").out

    assert "2 distinct keys" in said
    assert "a9ann, a9joann" in said


def test_a_fixture_loses_a_named_grader_and_a_named_word(cli, tmp_path):
    example = shutil.copytree(ROOT / "fixtures" / "example", tmp_path / "example")
    about, rows = example / "fixture.json", example / "verdicts.jsonl"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"grader": f"team, {EMAIL}"}, indent=2))
    first, rest = rows.read_text().split("\n", 1)
    rows.write_text(json.dumps(json.loads(first) | {"own_answer": "Vera-Mueller"}) + "\n" + rest)

    for text in (EMAIL, "Vera-Mueller"):
        codes = [cli("erase", "example", "--containing", text, *dry).code for dry in (["--dry-run"], [], ["--dry-run"])]
        assert codes == [1, 0, 0]
        assert not found_in(files(example), traces(text))


def test_a_key_that_is_someone_elses_answer_fails_the_dry_run(cli, fleet):
    fleet.segment("one", fleet.outcome("b9", key="someone", truth=KEY))

    assert "`answer` of 1 line" in cli("erase", "logs", "--key", KEY).out
    assert cli("erase", "logs", "--key", KEY, "--dry-run").code == 1
