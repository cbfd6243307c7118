"""What users stored with one release opens, whole, in every later one."""

import csv
import hashlib
import json
import re
import shutil
import sys
import tomllib
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.golden.commands.judge import ticket

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOGS = ("v1/log", "v2/shadow/log", "v2/shadow/backfill", "v2/review/log", "v2/enforced/log")
FILTERS = (
    *("--key T-3", "--type outcome", "--decision queue", "--oracle judge"),
    *("--reason overloaded --reason precondition", "--since 2020-01-01", "--until 2020-01-01"),
)
GATES = {
    "first": '"../../v1/fixture/queue.gate.json"',
    **{
        name: f'"../gates/{name}.gate.json"' for name in ("free", "plain", "costs", "segment", "review", "review-costs")
    },
    "by answer": '"../queue.gate.json"',
    "by hand": '{ threshold = 0.9, reason = "Synthetic." }',
    "by hand, strict": '{ threshold = 0.8, scalar = "margin", operator = ">", reason = "Synthetic." }',
    "by hand, by answer": '{ threshold = "never", by_answer = { bug = 0.9, other = "never" }, reason = "Synthetic." }',
}
REVIEW = "review --decision queue --grader synthetic"


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def exported(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8-sig").splitlines()))


def checked(ran):
    report = ran.report
    return report | {"results": {result["name"]: result for result in report["results"]}}


@pytest.mark.parametrize("log", LOGS)
def test_log_gives_every_stored_record_whole_and_in_the_same_order(run, released, tmp_path, log):
    lines = (
        line for path in (tmp_path / log).glob("*.zst") for line in zstd.decompress(path.read_bytes()).splitlines()
    )
    stored = {record["id"]: record for record in map(json.loads, lines)}
    printed = run(".", f"log {log} --json").lines
    assert {each["id"]: {key: each[key] for key in stored[each["id"]]} for each in printed} == stored
    order = hashlib.sha256(" ".join(each["id"] for each in printed).encode()).hexdigest()[:16]
    released({"types": Counter(each["type"] for each in printed), "order": order})


def test_log_filters_pick_the_same_records(run, released):
    picked = {flags: run("v2/shadow", f"log --json {flags}").lines for flags in FILTERS}
    one = picked["--key T-3"][0]
    assert run("v2/shadow", f"log --json --id {one['id']}").lines[0] == one
    released({flags: len(records) for flags, records in picked.items()})


def test_stored_cursor_resumes_where_it_was(run):
    first, second = (run("v2/shadow", "log --json --cursor cursor.json") for _ in range(2))
    assert Counter(each.get("route", "outcome") for each in first.lines) == {"proxy": 20, "outcome": 20}
    assert (second.code, second.lines) == (0, [])


@pytest.mark.parametrize("command", ["log", "grade"])
def test_later_format_is_refused_by_name(run, tmp_path, command):
    (tmp_path / "later.jsonl").write_text('{"v":99,"type":"consult","id":"a","ts":"2027-01-01T00:00:00Z"}\n')
    refused = run(".", f"{command} later.jsonl")
    assert (refused.code, "newer oracle-sidecar" in refused.err) == (2, True)


@pytest.mark.parametrize("gate", GATES)
def test_gate_still_fits_keeps_its_id_and_fires_on_the_same_rows(run, released, tmp_path, gate):
    """Stored withdrawals name a gate by its id."""
    config = tmp_path / "v2/fixture/sidecar.toml"
    if gate in ("first", "by answer"):
        config.write_text((tmp_path / "v2/sidecar.toml").read_text().replace("queue.gate", "../gates/plain.gate"))
    if gate == "segment":
        edit(config, "== 'en'", "== 'en' && tags.tenant == 'acme'")
    edit(config, '"../gates/plain.gate.json"', GATES[gate])
    doctor = run("v2/fixture", "doctor")
    (watched,) = run("v2/fixture", "watch ../../v1/log --once --json").json["gates"]
    assert (doctor.code, watched["id"] in doctor.out) == (0, True)
    found = {field: watched[field] for field in ("id", "max_harm", "band")}
    if gate in ("first", "by answer", "by hand, by answer"):
        found["fires"] = run("v2/fixture", "compare . . --decision queue --json").json["a"]["gate"]
    released(found)


@pytest.mark.parametrize("fixture", ["v1/fixture", "v2/fixture"])
def test_fixture_and_lock_still_pass(run, released, fixture):
    report = checked(run(".", f"check {fixture} --json --junit check.xml"))
    assert set(report["results"]) <= {case.get("name") for case in ElementTree.parse("check.xml").iter("testcase")}
    released(report)


@pytest.mark.parametrize("fixture", ["v1/fixture", "v2/fixture"])
def test_stored_lock_notices_an_edited_row(run, tmp_path, fixture):
    edit(tmp_path / fixture / "verdicts.jsonl", '"truth":"billing"', '"truth":"bug"')
    report = checked(run(".", f"check {fixture} --json"))
    assert (report["exit"], report["results"]["lock"]["status"]) == (1, "fail")


def test_check_is_deferred_under_another_pin(run, tmp_path):
    edit(tmp_path / "v2/fixture/sidecar.toml", "synthetic-1.0", "synthetic-2.0")
    report = run("v2/fixture", "check . --json").report
    assert (report["exit"], report["status"]) == (3, "deferred")


def test_record_freezes_the_same_rows_and_targets(run, released):
    assert run("v1/fixture", "record ../log --decision queue --out new --synthetic").code == 0
    assert run("v1/fixture", "check new").code == 0
    old, new = (
        list(map(json.loads, Path(folder, "verdicts.jsonl").read_bytes().splitlines())) for folder in ("", "new")
    )
    assert [{key: row[key] for key in old[0]} for row in new] == old
    about, targets = json.loads(Path("new/fixture.json").read_text()), Path("new/targets.toml").read_text()
    released({"fixture": about, "targets": tomllib.loads(targets)}, loose=["v", "date"])


def test_watch_reads_stored_withdrawals_and_reinstatements(run, released):
    first, from_its_index = (run("v2/enforced", "watch --once --json").report for _ in range(2))
    for report in (first, from_its_index):
        released(report | {"gates": {gate["decision"]: gate for gate in report["gates"]}})


def test_watch_withdraws_anew_under_the_same_name(run, released, tmp_path):
    folder = tmp_path / "v2/enforced/log/withdrawals/harmful"
    shutil.rmtree(folder)
    assert (run("v2/enforced", "watch --once --no-withdraw").code, folder.exists()) == (1, False)
    assert run("v2/enforced", "watch --once").code == 1
    stored = {path.relative_to(folder).as_posix(): json.loads(path.read_text()) for path in folder.rglob("*.json")}
    released(stored, loose=["ts"])


def test_reinstating_stores_the_reason_under_the_same_name(run, released):
    assert run("v2/enforced", "watch --reinstate harmful --reason Mended.").code == 0
    stored = {path.name: json.loads(path.read_text()) for path in Path("log/withdrawals/harmful").rglob("*reinstated*")}
    released(stored, loose=["ts"])


def test_watch_lists_the_same_harmed_overrides(run, released):
    report = run("v2/enforced", "watch --harmed harmful --json").report
    released(report | {"harmed": sorted(report["harmed"], key=lambda row: row["ts"])})


def test_review_resumes_its_plan_with_the_same_cases_in_the_same_order(run, released):
    assert run("v2/review", f"{REVIEW} --export first.csv --rows 10").code == 0
    first = exported("first.csv")
    numbers = {row["consult_id"]: int(re.search(r"ticket (\d+)", row["input"])[1]) for row in first}
    Path("back.csv").write_text("consult_id,truth\n" + "".join(f"{id},{ticket(n)[0]}\n" for id, n in numbers.items()))
    assert run("v2/review", "outcomes back.csv --grader synthetic").code == 0
    assert run("v2/review", f"{REVIEW} --export second.csv").code == 0
    # A sheet that departs from the plan's order is shuffled on purpose, as this one is.
    second = [row["consult_id"] for row in exported("second.csv")]
    released({"first": first, "second": sorted(second)}, loose=["input"])


def test_review_of_a_gate_in_force_asks_for_the_same_marked_cases(run, released):
    assert run("v2/enforced", "review --decision unjudged --grader synthetic --export marked.csv").code == 0
    released([row["consult_id"] for row in exported("marked.csv")])


def test_outcomes_stores_the_same_records(run, released):
    assert run("inputs", "outcomes outcomes.csv --log-dir new --grader synthetic --decision queue").code == 0
    released(run("inputs", "log new --json").lines, loose=["id", "ts"])


def test_backfill_knows_which_rows_a_release_has_done(run, live_judge):
    before = run("v2/shadow", "log backfill --json").lines
    line = "backfill log --decision queue --pin synthetic-2.0 --out backfill --labelled-only --rate 1000"
    assert run("v2/shadow", line).code == 0
    assert run("v2/shadow", "log backfill --json").lines == before


def test_backfill_writes_the_same_records(run, released, live_judge):
    line = "backfill ../../inputs/tickets.csv --decision queue --out new --grader synthetic --rate 1000"
    assert run("v2/shadow", line).code == 0
    records = run("v2/shadow", "log new --json").lines
    consult = next(each for each in records if each["type"] == "consult" and each["key"] == "T-0")
    outcome = next(each for each in records if each.get("consult_id") == consult["id"])
    found = {"types": Counter(each["type"] for each in records), "consult": consult, "outcome": outcome}
    released(found, loose=["id", "ts", "elapsed_ms", "consult_id"])


def test_audit_reports_the_same(run, released, live_judge):
    report = run("v2/enforced", "audit ../../inputs/tickets.csv --decision queue --rate 1000 --json").report
    released(report | {"audits": {each["audit"]: each for each in report["audits"]}})
