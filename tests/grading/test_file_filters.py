"""Picking a file's rows by grader or by time means what it does on a log."""

import pytest

from tests.grading.test_ambiguous_evidence import AGREED, BAD, COMPLAINTS, GOOD, QUARTER, write_csv
from tests.support.logs import Log

ANSWERS = "own_answer oracle_answer top_probability"
NAMED = ("--model", "m-1", "--grader", "people", "--json", *QUARTER)
#: Only `desk` hears complaints. The last rows are another grader's.
GRADED = [
    *((*row, row[3] and "desk") for row in [*COMPLAINTS, *[GOOD] * 80, *[("a", "b", 0.9, None)] * 40]),
    *[(*BAD, "audit")] * 40,
]
TURNED = [(*row, "2026-03-01") for row in [*AGREED, *[GOOD] * 600]] + [(*BAD, "2026-03-02 03:04:05 UTC")] * 30


def assert_only_the_desk_is_heard(group):
    assert group["verdict"] == "censored"
    assert (group["rows"], group["unlabelled"]) == (100, 400)


@pytest.mark.parametrize("where", ["grader=desk", "grader!=audit", "annotator=desk"])
def test_rows_of_another_grader_stay_as_unlabelled(where, cli, tmp_path):
    path = write_csv(tmp_path / "rows.csv", f"{ANSWERS} truth annotator", GRADED)
    assert_only_the_desk_is_heard(cli("grade", path, *NAMED, "--map", "grader=annotator", "--where", where).group)


@pytest.mark.parametrize("on", ["id", "line"])
def test_rows_of_another_grader_stay_when_the_outcomes_are_joined(on, cli, tmp_path):
    write_csv(tmp_path / "rows.csv", f"id {ANSWERS}", [(n, *row[:3]) for n, row in enumerate(GRADED)])
    outcomes = [(n, *row[3:]) for n, row in enumerate(GRADED)]
    second_opinions = [(n, "c", "audit") for n in range(400) if on == "id"]
    write_csv(tmp_path / "labels.csv", "id truth grader", outcomes + second_opinions)
    joined = ["--join", "labels.csv", "--on", on, "--where", "grader=desk"]
    assert_only_the_desk_is_heard(cli("grade", "rows.csv", *NAMED, *joined).group)


@pytest.mark.parametrize(
    "flags", [("--where", "grader=desk"), ("--since", "2026-01-01T00:05:40", "--until", "2026-01-01T00:10:00 UTC")]
)
def test_export_is_filtered_as_its_log_is(flags, cli, tmp_path):
    log = Log(tmp_path / "consults")
    for own, said, score, truth, grader in GRADED:
        id = log.consult(own, said, score)
        if grader:
            log.outcome(consult_id=id, grader=grader, **({"truth": truth} if grader == "desk" else {"correct": True}))
    cli("log", "--parquet", "export.parquet")
    logged, exported = (cli("grade", source, *NAMED, *flags).group for source in ("consults", "export.parquet"))
    assert exported == logged


@pytest.mark.parametrize("ts", ["2026-03-02 03:04:05 UTC", 1772420645, 1772420645 * 10**6, 1772420645 * 10**9])
def test_guard_reads_times_as_warehouses_write_them(ts, cli, tmp_path):
    path = write_csv(tmp_path / "rows.csv", f"{ANSWERS} truth ts", TURNED[:-30] + [(*BAD, ts)] * 30)
    assert "since 2026-03-02T03:04:05" in cli("grade", path, *NAMED).group["headline"]


def test_time_that_cannot_be_read_stops_grading(cli, tmp_path):
    path = write_csv(tmp_path / "rows.csv", f"{ANSWERS} truth ts", [TURNED[0], (*BAD, "03/02/2026")])
    ran = cli("grade", path, *NAMED)
    assert ran.code == 2
    assert "line 3: ts is '03/02/2026'" in ran.err


@pytest.mark.parametrize(("undated", "says"), [(610, "No row has"), (10, "10 rows lack"), (0, None)])
def test_rows_that_the_guard_cannot_see_are_reported(undated, says, cli, tmp_path):
    rows = [(*row[:4], row[4] * (n >= undated)) for n, row in enumerate(TURNED[:610])]
    warnings = cli("grade", write_csv(tmp_path / "rows.csv", f"{ANSWERS} truth ts", rows), *NAMED).group["warnings"]
    assert [each.startswith(says) for each in warnings if "guard" in each] == [True] * bool(says)


@pytest.mark.parametrize(("flag", "rows"), [("--since", 30), ("--until", 610)])
def test_period_picks_a_files_rows_by_their_time(flag, rows, cli, tmp_path):
    path = write_csv(tmp_path / "rows.csv", f"{ANSWERS} truth ts", TURNED)
    ran = cli("grade", path, *NAMED, flag, "2026-03-02T03:04:05")
    assert ran.group["rows"] == rows
    assert ran.json["read"]["filtered"] == 640 - rows


@pytest.mark.parametrize(
    ("column", "rows", "since", "says"),
    [
        ("when", TURNED, "2026-03-01", "--map ts=COLUMN"),
        ("ts", [*TURNED, (*GOOD, "")], "2026-03-01", "line 642: there is no ts"),
        ("ts", TURNED, "2026-04-01", "leave no row"),
    ],
)
def test_period_that_cannot_pick_rows_is_refused(column, rows, since, says, cli, tmp_path):
    ran = cli("grade", write_csv(tmp_path / "rows.csv", f"{ANSWERS} truth {column}", rows), *NAMED, "--since", since)
    assert ran.code == 2
    assert says in ran.err
