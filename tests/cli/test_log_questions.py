"""`sidecar log` on a decision with `questions`."""

import json

import duckdb
import pytest

from tests.support.logs import Log, Row

ROWS = {"queue": Row("a", "b", 0.9, reason="applied"), "page": Row(False, True, 0.7, options=(True, False))}
QUEUE, PAGE = "consult triage/queue applied a b 0.900 0.0", "consult triage/page shadow false true 0.700 0.0"
UNASKED, OUTCOME = "consult triage/page precondition true 0.0", "outcome c000001/page true"
ALONE = "consult queue applied a c 0.800 0.0"


@pytest.fixture(params=["one", "each"])
def log(tmp_path, request):
    log = Log(tmp_path / "consults")
    log.consult_all(ROWS | {"page": ROWS["page"]._replace(truth=True)}, legs=request.param)
    log.consult_all({"page": Row(True, None, reason="precondition")}, legs="none")
    log.consult("a", "c", 0.8, reason="applied")


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ([], [QUEUE, PAGE, OUTCOME, UNASKED, ALONE]),
        (["--reason", "applied"], [QUEUE, ALONE]),
        (["--reason", "answered"], [QUEUE, PAGE]),
        (["--question", "page"], [PAGE, OUTCOME, UNASKED]),
        (["--question", "queue"], [QUEUE, ALONE]),
        (["--question", "page", "--reason", "applied"], []),
    ],
)
def test_each_question_is_listed_and_picked_on_its_own(flags, lines, log, cli, tmp_path):
    listed = [line.split() for line in cli("log", "consults", *flags).out.splitlines()[1:]]
    assert [" ".join(cells[3:]) for cells in listed] == lines

    printed = cli("log", "consults", "--json", *flags).out.splitlines()
    assert [json.loads(line)["id"] for line in printed] == list(dict.fromkeys(cells[2] for cells in listed))

    cli("log", "consults", "--parquet", "flat.parquet", *flags)
    exported = duckdb.sql(f"SELECT id, question, reason FROM '{tmp_path}/flat.parquet'").fetchall()
    assert exported == [(cells[2], cells[4].split("/")[-1], cells[5]) for cells in listed if cells[3] == "consult"]
