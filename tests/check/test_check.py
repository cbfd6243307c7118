import re
import socket
import subprocess
from xml.etree import ElementTree

import pytest

from sidecar.runtime import pipeline
from tests.support.processes import SIDECAR, environment
from tests.support.shared import ROOT

FIRST_ROW = (ROOT / "fixtures" / "example" / "verdicts.jsonl").read_text().splitlines(keepends=True)[0]


def not_passing(ran):
    return {result["name"]: result["detail"] for result in ran.json["results"] if result["status"] != "pass"}


def test_shipped_example_passes_with_no_credential_and_no_socket(cli, monkeypatch):
    for name in ("connect", "connect_ex", "bind"):
        monkeypatch.setattr(socket.socket, name, lambda *_: pytest.fail("the check opened a connection"))
    ran = cli("check", ROOT / "fixtures" / "example", "--json")
    assert (ran.code, not_passing(ran), ran.json["fixture"]["synthetic"]) == (0, {}, True)


EDITS = {
    "truth": ("verdicts.jsonl", '"truth":"billing"', '"truth":"bug"', r"the truth of row \w+ was edited"),
    "score": ("verdicts.jsonl", '"top_probability":0.58', '"top_probability":0.5', "the oracle's answer of row"),
    "ruled out": ("verdicts.jsonl", '"ruled_out":null', '"ruled_out":"bug"', "the truth of row"),
    "expectation": ("verdicts.jsonl", '"right_under_gate":true', '"right_under_gate":false', "right_under_gate of row"),
    "removed row": ("verdicts.jsonl", FIRST_ROW, "", r"row \w+ was removed"),
    "added row": (
        "verdicts.jsonl",
        FIRST_ROW,
        FIRST_ROW + FIRST_ROW.replace('"id":"', '"id":"new'),
        r"row new\w+ was added",
    ),
    "tier": ("targets.toml", "must_pass = 0.848", "must_pass = 0.5", "primary.must_pass was lowered from 0.848 to 0.5"),
    "gain": ("targets.toml", "min_gain", "# min_gain", "primary.min_gain was changed"),
    "gate": (
        "queue.gate.json",
        '"threshold": 0.605',
        '"threshold": 0.6',
        "the gate's threshold was changed from 0.605 to 0.6",
    ),
    "grader": ("fixture.json", "model-labelled", "another", "the fixture's grader was changed"),
}


@pytest.mark.parametrize("what", EDITS)
def test_edit_fails_the_lock_and_is_named_and_base_sees_through_a_relock(what, example, edit, cli):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *command], check=True)
    *change, named = EDITS[what]
    edit(*change)
    assert (ran := cli("check", example, "--json")).code == 1
    assert re.search(named, not_passing(ran)["lock"])
    moved = example.rename(example.with_name("moved")) if what == "tier" else example
    ran = cli("check", moved, "--json", "--relock", "--base", "HEAD")
    assert (ran.code, "lock" in not_passing(ran)) == (1, False)
    assert re.search(named, not_passing(ran)["base"])
    assert cli("check", moved, "--base", "no-such-reference").code == 2


def test_line_endings_and_comments_are_no_edit_and_a_missing_lock_is(example, cli):
    for path in example.iterdir():
        comment = "# a remark\n" if path.suffix == ".toml" else ""
        path.write_bytes((comment + path.read_text()).replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("check", example).code == 0
    (example / "lock.json").unlink()
    assert not_passing(cli("check", example, "--json")) == {"lock": "lock.json is missing"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('pin = "synthetic-1.0"', 'pin = "synthetic-2.0"', "no recorded answer for model 'synthetic-2.0'"),
        ("should handle", "handles", "no recorded answer for this question"),
        (
            'access = "Signing in", bug = "Something is broken"',
            'bug = "Something is broken", access = "Signing in"',
            "this question",
        ),
        ('oracles = ["judge"]', 'oracles = ["other", "judge"]', "those of oracle 'judge'"),
    ],
)
def test_check_that_cannot_run_is_deferred_and_never_passes(old, new, cause, example, edit, cli):
    edit("sidecar.toml", "[decisions.queue]", '[oracles.other]\nurl = "http://127.0.0.1:9"\n[decisions.queue]')
    edit("sidecar.toml", old, new)
    ran = cli("check", example, "--json", "--junit", "out.xml")
    assert (ran.code, ran.json["status"], ran.json["tier"], cause in not_passing(ran)["targets"]) == (
        3,
        "deferred",
        None,
        True,
    )
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert int(suite.get("errors")) == len(suite.findall("testcase/error")) == len(not_passing(ran))


@pytest.mark.parametrize(("old", "new"), [('mode = "enforce"', 'mode = "shadow"'), ("== 'en'", "== 'de'")])
def test_configuration_that_loses_right_answers_fails(old, new, example, edit, cli):
    edit("sidecar.toml", old, new)
    ran = cli("check", example, "--json")
    assert (ran.code, "was right and now gives" in not_passing(ran)["no regression"]) == (1, True)


def test_gate_for_another_model_fails(example, edit, cli):
    edit("queue.gate.json", "synthetic-1.0", "synthetic-0.9")
    assert "synthetic-0.9" in not_passing(cli("check", example, "--json", "--relock"))["gate fits"]


def test_contracts_fail_when_the_pipeline_breaks_them(example, cli, monkeypatch):
    monkeypatch.setattr(pipeline, "passes_precondition", lambda *_: True)
    monkeypatch.setattr("sidecar.core.gate.Gate.is_cleared_by", lambda *_: True)
    assert {"precondition", "fails open: below threshold"} <= not_passing(cli("check", example, "--json")).keys()


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("", "", "should_pass"),
        ("should_pass = 0.954\ncould_pass = 0.988", "should_pass = 0.9\ncould_pass = 0.95", "could_pass"),
        ('basis = "estimate"', 'basis = "lower_bound"', "must_pass"),
        ("min_gain = 0.279", "min_gain = 0.5", None),
        (
            "min_gain = 0.279",
            '[[secondary]]\nmetric = "oracle_accuracy"\nsource = "x"\nmust_pass = 0.8\nshould_pass = 0.9',
            "must_pass",
        ),
    ],
)
def test_highest_tier_is_reported_and_tier_picks_what_fails(old, new, reached, example, edit, cli):
    edit("targets.toml", old, new)
    tiers = ["must_pass", "should_pass", "could_pass"]
    runs = [cli("check", example, "--json", "--relock", "--tier", tier) for tier in tiers]
    passing = tiers.index(reached) + 1 if reached else 0
    assert ({ran.json["tier"] for ran in runs}, [ran.code for ran in runs]) == (
        {reached},
        [0] * passing + [1] * (3 - passing),
    )


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("must_pass = 0.848", "", "primary.must_pass: missing"),
        ("must_pass = 0.848", 'must_pass = "high"', "must be a number"),
        ("must_pass = 0.848", "must_pass = nan", "must be a number"),
        ("must_pass = 0.848", "must_pass = 0.99", "must not fall"),
        ("source = ", "# ", "primary.source: missing"),
        ("model-labelled (synthetic)", "TBD", "must say who"),
        ("model-labelled (synthetic)", "synthetic-1.0", "its own ground truth"),
    ],
)
def test_target_with_no_number_or_no_source_is_refused(old, new, says, example, edit, cli):
    edit("targets.toml", old, new)
    ran = cli("check", example, "--relock")
    assert (ran.code, says in ran.err) == (2, True)


def test_record_then_check_passes_and_record_overwrites_nothing(example, edit, cli):
    flags = [
        "record",
        ROOT / "fixtures" / "v1" / "log",
        "--decision",
        "queue",
        "--config",
        example / "sidecar.toml",
        "--out",
        "new",
    ]
    assert [cli(*flags).code, cli("check", "new", "--config", example / "sidecar.toml").code, cli(*flags).code] == [
        0,
        0,
        2,
    ]
    edit("sidecar.toml", "should handle", "handles")
    assert cli(*flags, "--force").code == 3


def test_record_warns_that_the_fixture_holds_inputs(example, cli):
    log, config = ROOT / "fixtures" / "v1" / "log", example / "sidecar.toml"
    ran = cli("record", log, "--decision", "queue", "--config", config, "--out", "new")
    assert (ran.code, "new/verdicts.jsonl holds these consults' inputs" in ran.err) == (0, True)


@pytest.mark.parametrize(("tier", "code"), [("must_pass", 0), ("could_pass", 1)])
def test_reader_that_hangs_up_does_not_change_the_exit_code(tier, code, example):
    with subprocess.Popen(
        [*SIDECAR, "check", example, "--tier", tier], stdout=subprocess.PIPE, env=environment()
    ) as process:
        process.stdout.close()
    assert process.returncode == code


def test_output_goes_through_a_link_and_does_not_replace_it(example, cli, tmp_path):
    (link := tmp_path / "link.xml").symlink_to("real.xml")
    cli("check", example, "--junit", link)
    assert (link.is_symlink(), "<testsuite" in (tmp_path / "real.xml").read_text()) == (True, True)


def test_record_refuses_a_file_of_rows_and_names_the_way_to_a_log(example, cli, tmp_path):
    (tmp_path / "rows.csv").write_text("own_answer,oracle_answer,truth\na,b,b\n")
    ran = cli("record", "rows.csv", "--config", example / "sidecar.toml", "--decision", "queue", "--out", "new")
    assert ran.code == 2
    assert "rows.csv is not a log; `sidecar backfill`" in " ".join(ran.err.split())
