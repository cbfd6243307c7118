"""Whose records `sidecar erase` takes, and what it says of the rest."""

import json
import os
import sys

import pytest

from sidecar.store import disk, segments
from sidecar.workflows.erase.holders import Sources
from tests.support.harness import write_config
from tests.support.person import EMAIL, KEY, TAG, TEXTS, found_in, traces

COUNTS = {"consults": 2, "backfills": 1, "mirrors": 1, "outcomes": 3, "torn_lines": 0, "fixture_rows": 0}


def with_input(fleet, id, raw, **more):
    return fleet.consult(id, input="X", **more).replace(b'"X"', raw)


@pytest.mark.parametrize(
    "selector",
    [
        ("--key", KEY),
        ("--id", f"a{1:031x}"),
        ("--id", f"a{2:031x}"),
        ("--tag", f"account={TAG}"),
        ("--tag", "seats=12"),
        ("--containing", EMAIL.upper()),
        ("--containing", TAG),
        ("--key", "nobody", "--containing", "elm street"),
    ],
)
def test_any_selector_takes_the_whole_case_and_nothing_else(cli, fleet, selector):
    others, before, untouched = fleet.others(), fleet.files(), fleet.untouched.stat()

    counted = cli("erase", "logs", *selector, "--dry-run", "--json")
    assert (counted.code, fleet.files()) == (1, before)
    ran = cli("erase", "logs", *selector, "--json")

    assert ran.code == 0
    assert COUNTS.items() <= ran.json.items()
    assert COUNTS.items() <= counted.json.items()
    assert sorted(ran.json["segments"]) == sorted(map(str, fleet.segments))
    assert not found_in(fleet.files())
    assert fleet.others() == others
    assert fleet.untouched.stat().st_ctime_ns == untouched.st_ctime_ns
    assert cli("erase", "logs", *selector, "--dry-run").code == 0


def test_it_leaves_a_record_of_counts_and_no_journal(cli, fleet):
    before, listed = fleet.files(), cli("log", "logs", "--json").out.count("\n")

    ran = cli("erase", "logs", "--key", KEY)

    [(name, record)] = [each for each in fleet.files().items() if each[0] not in before]
    assert name.startswith("erasures/")
    assert json.loads(record) | {"began": 0, "ended": 0} == {"v": 1, "began": 0, "ended": 0, **COUNTS}
    assert "Erased 2 consults, 1 backfill, 1 mirror, 3 outcomes, in 6 segments." in ran.out
    assert all(each in ran.out for each in ("exports", "git history", "vendor"))
    assert cli("log", "logs", "--json").out.count("\n") == listed

    after = fleet.files()
    assert "Nothing is left to erase" in cli("erase", "logs", "--id", fleet.first).out
    assert fleet.files() == after


@pytest.mark.parametrize(
    ("text", "raw"),
    [
        ("zoé/x", rb'"ZO\u00c9\/x"'),
        ("zoé", '"zoe\u0301"'.encode()),
        ("zoé", json.dumps(json.dumps({"name": "zoé"})).encode()),
        ('a "b"\nc', rb'"a \"b\"\nc"'),
        ("CORP\\nancy", rb'"CORP\\nancy"'),
        ("nancy", rb'"CORP\\nancy"'),
        ("x😀", rb'"x\ud83d\ude00"'),
        ("41111111111111111111111", b'{"card":41111111111111111111111}'),
        ("nancy", b'{"nancy":true}'),
    ],
)
def test_a_text_is_found_however_it_is_written(cli, fleet, text, raw):
    fleet.segment("one", with_input(fleet, "a9", raw))

    assert cli("erase", "logs", "--containing", text, "--json").json["consults"] == 1
    assert fleet.theirs()["a9"]["input"] is None


@pytest.mark.parametrize("text", ["a00000", "2026-01", "0.9", "input_hash"])
def test_ids_times_scores_and_the_names_of_fields_are_not_text(cli, fleet, text):
    assert cli("erase", "logs", "--containing", text, "--dry-run").code == 0


def test_a_text_in_an_outcome_brings_its_consult(cli, fleet):
    fleet.segment("one", fleet.outcome("a9", consult_id=fleet.second, truth="ask Mrs Miller"))

    assert cli("erase", "logs", "--containing", "mrs miller").code == 0
    assert not found_in(fleet.files()) | found_in(fleet.files(), traces("Miller"))


def test_an_answer_that_others_give_too_stays(cli, fleet):
    fleet.segment("one", fleet.outcome("a9", consult_id=fleet.first, truth="not for us"))
    fleet.segment("two", fleet.outcome("b9", key="other", truth="not for us"))

    assert cli("erase", "logs", "--key", KEY).code == 0
    assert fleet.theirs()["a9"]["truth"] == "not for us"
    assert cli("erase", "logs", "--containing", "not for us").code == 0
    assert not found_in(fleet.files(), [b"not for us"])


def test_configured_options_outlast_any_number_of_erasures(cli, fleet):
    fleet.segment("one", fleet.consult("a9", key=KEY, options=("a", "b", "not for us")))

    assert cli("erase", "logs", "--key", KEY).code == 0
    assert cli("erase", "logs", "--id", "a9", "--dry-run").code == 0
    assert found_in(fleet.files(), [b"not for us"])


def test_a_text_that_erasing_would_keep_is_named_and_costs_nobody_their_input(cli, fleet):
    before = fleet.files()

    ran = cli("erase", "logs", "--containing", "support-team")

    assert (ran.code, fleet.files()) == (1, before)
    assert "`grader` of 3 lines" in ran.out


@pytest.mark.parametrize("selector", [("--key", KEY), ("--containing", EMAIL), ("--tag", f"account={TAG}")])
def test_torn_lines_go_if_they_are_the_persons(cli, fleet, selector):
    theirs = fleet.consult("a9", key=KEY, input=TEXTS[0]).partition(b'"input_hash"')[0]
    other, run_on = fleet.consult()[:-40] + b"\n", fleet.consult()[:-40] + fleet.consult("a8", key=KEY, input=TEXTS[0])
    (fleet.directory / "torn.jsonl").write_bytes(other + run_on + theirs)

    assert cli("erase", "logs", *selector, "--json").json["torn_lines"] == 2

    assert not found_in(fleet.files())
    assert fleet.files()["torn.jsonl"].startswith(other)


def test_what_a_crash_left_behind_goes_too(cli, fleet):
    sealed, expired = fleet.segments[0], fleet.segments[2]
    sealed.with_suffix("").write_bytes(b"".join(segments.lines(sealed)))
    disk.partial_path(sealed).write_bytes(sealed.read_bytes()[:-60])
    expired.rename(disk.partial_path(expired))

    assert cli("erase", "logs", "--key", KEY).code == 0
    assert not found_in(fleet.files())
    assert not list(fleet.directory.rglob("*.partial"))


def test_an_input_that_someone_else_sent_too_keeps_its_hash_until_both_are_erased(cli, fleet):
    fleet.segment("one", line := fleet.consult("b9", key="other", input=TEXTS[1]))

    ran = cli("erase", "logs", "--key", KEY)

    assert "very same input as 1 of these" in ran.out
    assert fleet.others()["b9"] + b"\n" == line
    assert fleet.theirs()[fleet.second]["input_hash"] == json.loads(line)["input_hash"]

    assert cli("erase", "logs", "--key", "other").code == 0
    assert not found_in(fleet.files())
    assert fleet.theirs()[fleet.second]["input_hash"] == json.loads(fleet.others()["b9"])["input_hash"]


def test_inputs_that_cannot_be_searched_defer_the_verdict(cli, fleet):
    def hashed(id, text):
        return json.dumps(json.loads(fleet.consult(id, input=text)) | {"input": None, "input_stored": False}) + "\n"

    fleet.segment("one", hashed("a9", TEXTS[0]).encode(), hashed("b9", "unknown").encode())

    assert cli("erase", "logs", "--containing", EMAIL, "--dry-run").code == 1
    ran = cli("erase", "logs", "--containing", EMAIL, "--json")

    assert (ran.code, ran.json["consults"], ran.json["hidden_inputs"]) == (3, 3, 1)
    assert not found_in(fleet.files())
    again = cli("erase", "logs", "--containing", EMAIL, "--dry-run")
    assert (again.code, "Nothing is left" in again.out, "Could not search" in again.out) == (3, False, True)
    assert cli("erase", "logs", "--key", KEY, "--dry-run").code == 0


@pytest.mark.parametrize(
    ("selector", "message"),
    [(("--containing", ""), "is empty"), (("--containing", "input of"), "most of the log: 14 of 17")],
)
def test_an_empty_or_sweeping_selector_needs_yes(cli, fleet, selector, message):
    before = fleet.files()

    refused = cli("erase", "logs", *selector)

    assert (refused.code, fleet.files()) == (2, before)
    assert message in refused.err
    assert cli("erase", "logs", *selector, "--yes").code == 0
    assert not found_in(fleet.files(), [b"input of"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("logs", "--yes"), "say whose data"),
        (("logs", "--key", ""), "is empty"),
        (("logs", "--tag", "account"), "NAME=VALUE"),
        (("logs", "--key", "\udcff"), "UTF-8"),
        (("logs", "missing", "--key", KEY), "missing: no such file"),
        (("logs", "--state", "missing", "--key", KEY), "no such directory"),
        (("logs", "rows.csv", "--key", KEY), "neither a log nor a fixture"),
    ],
)
def test_bad_usage_changes_nothing(cli, fleet, tmp_path, arguments, message):
    before = fleet.files()
    (tmp_path / "rows.csv").write_text(KEY)

    ran = cli("erase", *arguments)

    assert (ran.code, fleet.files()) == (2, before)
    assert message in ran.err


def test_a_later_format_is_refused_before_anything_changes(cli, fleet):
    fleet.segment("two", fleet.consult().replace(b'"v":1', b'"v":2'))
    before = fleet.files()

    assert "newer oracle-sidecar" in cli("erase", "logs", "--key", KEY).err
    assert fleet.files() == before


def test_a_users_own_file_is_named_and_not_touched(cli, fleet):
    (rows := fleet.directory / "rows.jsonl").write_text(row := json.dumps({"id": 1, "input": TEXTS[0]}) + "\n")

    ran = cli("erase", "logs", "--containing", EMAIL)

    assert (ran.code, rows.read_text()) == (1, row)
    assert f"{rows}: it matches in 1 line, but is no log" in ran.out
    assert {name for name, _ in found_in(fleet.files())} == {"rows.jsonl"}


def test_copies_that_it_cannot_reach_are_named(cli, fleet, tmp_path):
    os.link(fleet.segments[0], tmp_path / "snapshot")
    segments.receipt_path(fleet.segments[2]).touch()

    said = cli("erase", "logs", "--key", KEY).out

    assert f"other hard links to {fleet.segments[0]}" in said
    assert "the archive's copy of 1 segment" in said


def test_a_configured_archive_that_is_left_out_is_named_with_what_that_risks(cli, fleet, tmp_path):
    write_config(tmp_path, log={"dir": "logs", "archive": "s3://logs/fleet"})

    [note, *_] = cli("erase", "logs/one", "--key", KEY, "--dry-run", "--json").json["not_reached"]

    assert note.startswith("s3://logs/fleet") and "its own pseudonyms" in note
    named = ("s3://logs/fleet/", "s3://logs", "s3://logs/fle", "s3://logs/fleet/date=2026-01-01")
    assert [Sources([each]).covers("s3://logs/fleet") for each in named] == [True, True, False, False]


def test_the_configurations_log_is_the_default_and_no_extra_is_needed(processes, fleet, tmp_path):
    write_config(tmp_path, log={"dir": "logs"})
    without = "import sys; sys.modules.update(dict.fromkeys(['duckdb', 'numpy', 'scipy', 'boto3']))"
    command = [sys.executable, "-c", f"{without}; from sidecar.cli import main; main()"]

    ran = processes.run("erase", "--key", KEY, command=command, env={"FORCE_COLOR": "1", "TERM": "xterm"})

    assert ran.code == 0, ran.err
    assert "Searching" in ran.err
    assert not found_in(fleet.files())
