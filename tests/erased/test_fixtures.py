"""Erased rows of a fixture are checked as they were."""

import json
import shutil

import pytest

from sidecar.cli.common import loader_for
from sidecar.core.erasure import Pseudonyms
from sidecar.workflows.check.erasing import erase_rows
from tests.support.harness import QUESTION, load
from tests.support.logs import Log
from tests.support.oracle import PIN
from tests.support.shared import ROOT

PSEUDONYMS = Pseudonyms(b"secret")


def rows_in(directory):
    return list(map(json.loads, (directory / "verdicts.jsonl").read_text().splitlines()))


def with_ids(rows):
    return lambda line: json.loads(line)["id"] in {row["id"] for row in rows}


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1/fixture", "v2/fixture", "questions/fixture"])
def test_check_ends_as_before_and_nothing_of_the_rows_is_left(cli, copy, name):
    directory = copy / name
    config = next(each for each in (directory / "sidecar.toml", directory.parent / "sidecar.toml") if each.exists())
    check = ("check", directory, "--config", config, "--json")
    before, rows, lock = cli(*check).json, rows_in(directory), json.loads((directory / "lock.json").read_text())
    done = erase_rows(directory, with_ids(rows[::3]), PSEUDONYMS, loader_for(config).load())
    after = cli(*check).json
    assert [each for each in after["results"] if each not in before["results"] and each["name"] != "request"] == []
    assert (after["status"], after["tier"], len(done.notes)) == (before["status"], before["tier"], 1)

    erased = [old for old, new in zip(rows, rows_in(directory), strict=True) if old != new]
    others = json.dumps([row for row in rows if row not in erased])
    left = "".join((directory / each).read_text() for each in ("verdicts.jsonl", "lock.json"))
    assert done.rows == len(erased) >= len(rows[::3])
    for row in erased:
        texts = [row.get(name) for name in ("key", "input_hash", "question_input_hash", "request_hash")]
        assert not any(f'"{text}"' in left for text in texts if text and f'"{text}"' not in others)
        assert lock["rows"][row["id"]].split()[1] not in left
    assert erase_rows(directory, with_ids(rows[::3]), PSEUDONYMS, None).rows == 0


@pytest.mark.parametrize("field", ["truth", "input"])
@pytest.mark.parametrize("edited", [0, 1])
def test_lock_that_was_broken_stays_broken(cli, copy, field, edited):
    rows = rows_in(directory := copy / "example")
    rows[edited][field] = "edited"
    (directory / "verdicts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    erase_rows(directory, with_ids(rows[:1]), PSEUDONYMS, None)
    ran = cli("check", directory)
    assert (ran.code, f"the {field} of row {rows[edited]['id']} was edited" in ran.out) == (1, True)


def test_second_run_finishes_one_that_was_killed_between_the_two_files(cli, copy):
    rows, text = rows_in(directory := copy / "example"), (copy / "example/verdicts.jsonl").read_text()
    erase_rows(directory, with_ids(rows[:2]), PSEUDONYMS, None)
    (directory / "verdicts.jsonl").write_text(text)
    assert erase_rows(directory, with_ids(rows[:2]), PSEUDONYMS, None).rows == 2
    assert cli("check", directory).code == 0


def test_rows_keep_their_precondition_and_their_options_by_request(cli, tmp_path):
    question = {**QUESTION, "criteria": "request"}
    settings = load(tmp_path, queue={"question": question, "precondition": "tags.plan == 'gold'"})
    log, fingerprint = Log(tmp_path / "consults"), settings.decision("queue").question().fingerprints["jev"]
    for number in range(12):
        options = ["other", f"Ann's order {number}" if number < 4 else "billing"]
        criteria = json.dumps(dict.fromkeys(options, "Ann's" if number < 4 else "")).encode()
        tags = json.dumps({"plan": ["gold", "free"][number % 2]}).encode()
        asked = {"options": options, "criteria": criteria, "model": PIN, "fingerprint": fingerprint, "tags": tags}
        log.consult("other", options[1], 0.99, truth=options[number % 3 > 0], key=f"key {number}", **asked)
        log.consult(
            "other",
            "other",
            0.99,
            truth="other",
            **asked | {"options": ["other", "x"], "criteria": b'{"other":"","x":""}'},
        )
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0
    before = cli("check", "fixture", "--json").json
    done = erase_rows(tmp_path / "fixture", lambda line: b"Ann" in line, PSEUDONYMS, settings)
    assert (done.rows, "Ann" in (tmp_path / "fixture/verdicts.jsonl").read_text()) == (4, False)
    changed = [
        each["name"] for each in cli("check", "fixture", "--json").json["results"] if each not in before["results"]
    ]
    assert changed == ["request"]
