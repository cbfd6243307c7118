import csv
import json
from pathlib import Path

import pytest

SHADOW = "v2/shadow"
QUEUE = "log --decision queue"
ROWS = "rows.csv --scalar confidence --model synthetic-1.0"

GRADES = {
    "first log": ("v1", "log"),
    "first fixture": ("v1", "fixture"),
    "decide and drop-in": (SHADOW, ""),
    "backfill": (SHADOW, "backfill --max-harm 0.5 --thresholds 0.5,0.8"),
    "max harm by tag": (SHADOW, f"{QUEUE} --max-harm 0.25 --by tags.tenant"),
    "costs": (SHADOW, f"{QUEUE} --max-harm 0.5 --cost billing=3 --thresholds 0.5,0.8"),
    "too few rows": (SHADOW, f"{QUEUE} --max-harm 0.01 --thresholds 0.8"),
    "one segment": (SHADOW, f"{QUEUE} --where tags.tenant!=globex --by oracle_answer"),
    "own threshold": (SHADOW, f"{QUEUE} --scalar margin --operator > --threshold 0.6"),
    "majority": (SHADOW, f"{QUEUE} --conflicts majority"),
    "one grader": ("inputs", f"{ROWS} --where grader=synthetic"),
    "plan": ("v2/review", ""),
    "no gap": ("v2/enforced", QUEUE),
    "withdrawn": ("v2/enforced", "log --decision harmful --with-withdrawn"),
    "csv": ("inputs", f"{ROWS} --by tenant"),
    "csv majority": ("inputs", f"{ROWS} --conflicts majority --max-harm 0.5 --thresholds 0.5,0.8"),
    "csv useless oracle": ("inputs", f"{ROWS} --map oracle_answer=constant"),
}
GATES = {
    "first log": ("v1", "log"),
    "free": (SHADOW, QUEUE),
    "plain": (SHADOW, f"{QUEUE} --max-harm 0.5"),
    "costs": (SHADOW, f"{QUEUE} --max-harm 0.5 --cost billing=3"),
    "segment": (SHADOW, f"{QUEUE} --max-harm 0.5 --where tags.tenant=acme"),
    "review": ("v2/review", ""),
    "review with costs": ("v2/review", "--cost billing=3"),
    "csv": ("inputs", f"{ROWS} --map-label defect=bug --outside-label spam"),
}
COMPARISONS = {
    "worse": (SHADOW, "log backfill --decision queue --gate ../gates/plain.gate.json"),
    "file and log": ("inputs", "rows.csv ../v2/shadow/backfill"),
    "nothing in common": (SHADOW, "log log --where-a decision=queue --where-b question=q"),
}


@pytest.mark.parametrize("case", GRADES)
def test_grade_reports_the_same(run, released, case):
    folder, line = GRADES[case]
    released(run(folder, f"grade {line} --json").report)


@pytest.mark.parametrize("case", GATES)
def test_grade_writes_the_same_gate(run, released, case):
    folder, line = GATES[case]
    assert run(folder, f"grade {line} --write-gate new.gate.json").code == 0
    released(json.loads(Path("new.gate.json").read_text()), loose=["date"])


def test_grade_lists_the_same_rows(run, released):
    assert run("v1", "grade log --by truth --rows-out rows.csv").code == 0
    rows = sorted(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()), key=lambda row: row["id"])
    released({"rows": len(rows), "by effect": {row["effect"]: row for row in rows}})


@pytest.mark.parametrize("case", COMPARISONS)
def test_compare_reports_the_same(run, released, case):
    folder, line = COMPARISONS[case]
    released(run(folder, f"compare {line} --json").report)


def test_parquet_export_keeps_its_columns_and_grades_like_its_log(run, released):
    import duckdb

    assert run(SHADOW, "log log --parquet flat.parquet").code == 0
    with duckdb.connect() as database:
        columns = {name: kind for name, kind, *_ in database.sql("DESCRIBE FROM 'flat.parquet'").fetchall()}
    flat, log = (run(SHADOW, f"grade {name} --decision queue --json").json for name in ("flat.parquet", "log"))
    for field in ("verdict", "rows", "counts", "interval", "gate"):
        assert flat["groups"][0][field] == log["groups"][0][field]
    released(columns)
