"""`sidecar outcomes` for a decision with `questions`."""

import json

import pytest

from tests.support.harness import KEY, load, read_log
from tests.support.logs import Log, Row
from tests.support.triage import triage

ROWS = {
    "queue": Row("other", "billing", 0.9, options=("billing", "other")),
    "severity": Row(2, 2, 0.9, options=(1, 2, 3)),
    "page": Row(False, True, 0.9, options=(True, False)),
}


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)
    load(tmp_path, **triage())
    return Log(tmp_path / "consults")


@pytest.fixture
def add(cli, tmp_path):
    def add(headings, rows, *flags):
        lines = (json.dumps(dict(zip(headings.split(), row, strict=True))) for row in rows)
        (tmp_path / "labels.jsonl").write_text("\n".join(lines))
        return cli("outcomes", "labels.jsonl", "--grader", "people", *flags)

    return add


def test_question_comes_from_the_column_or_else_the_flag(log, add):
    id = log.consult_all(ROWS, legs="each")
    rows = [(id, "queue", "Billing"), (id, "severity", "3"), (id, None, "yes")]
    ran = add("consult_id question truth", rows, "--question", "page")
    assert (ran.code, "match no consult" in ran.out, "none of the options" in ran.out) == (0, False, False)
    assert [each["question"] for each in read_log(log.directory, "outcome")] == ["queue", "severity", "page"]


@pytest.mark.parametrize(
    ("naming", "said"), [([], "name no question"), (["--question", "Page"], "'Page', which is no question")]
)
@pytest.mark.parametrize(
    ("headings", "row", "flags"),
    [
        ("consult_id truth", ("c000001", "yes"), []),
        ("consult_id correct", ("c000001", True), []),
        ("consult_id truth", ("elsewhere", "yes"), ["--decision", "triage"]),
        ("key correct", ("k", True), ["--oracle", "jev"]),
        ("key truth", ("elsewhere", "yes"), ["--decision", "triage"]),
    ],
)
def test_rows_without_one_of_the_questions_are_refused(headings, row, flags, naming, said, log, add):
    log.consult_all(ROWS, key="k")
    ran = add(headings, [row], *flags, *naming, "--force")
    assert (ran.code, read_log(log.directory, "outcome")) == (2, [])
    assert f"{said}; decision triage has: page, queue, severity, urgent" in ran.err


def test_log_alone_shows_that_another_replicas_consults_need_a_question(log, add, tmp_path):
    (tmp_path / "sidecar.toml").unlink()
    log.consult_all(ROWS)
    assert "name no question" in add("consult_id truth", [("elsewhere", "yes")], "--log-dir", "consults").err


@pytest.mark.parametrize("is_here", [True, False])
def test_each_questions_truths_are_held_to_its_own_options(is_here, log, add):
    ids = [log.consult_all(ROWS) if is_here else f"elsewhere-{n}" for n in range(3)]
    truths = {"queue": "billing", "severity": 2, "page": "billing"}
    ran = add("consult_id question truth", [(id, *each) for id in ids for each in truths.items()])
    assert "question page: no truth is an option: 'billing' (3). The options are true, false." in ran.err


@pytest.mark.parametrize(
    ("truths", "said"),
    [
        ([0, 1, 2, 2, 2], "from 0 to 2"),
        (["4.0", 2, 2, 3], "from 2 to 4"),
        ([1] * 20, "from 0 to 2"),
        ([0, 1, 2, 3], None),
    ],
)
def test_scale_that_counts_from_another_number_is_refused(truths, said, log, add):
    ran = add("consult_id truth", [(log.consult_all(ROWS), truth) for truth in truths], "--question", "severity")
    assert (ran.code, len(read_log(log.directory, "outcome"))) == ((2, 0) if said else (0, len(truths)))
    assert not said or f"the scale goes from 1 to 3, but the truths seem to go {said}" in ran.err


def test_scale_can_be_renumbered_on_the_way_in(log, add):
    rows = [(log.consult_all(ROWS), truth) for truth in (0, 1, 2)]
    assert (
        add("consult_id truth", rows, "--question=severity", *(f"--map-label={n}={n + 1}" for n in range(3))).code == 0
    )
    assert [each["truth"] for each in read_log(log.directory, "outcome")] == ["1", "2", "3"]
