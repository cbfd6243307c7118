import gzip
import json

import duckdb
import pytest

from tests.support.logs import GAP, write_rows
from tests.support.shared import data_file

ROWS = [dict(zip(("own_answer", "oracle_answer", "top_probability", "truth"), row, strict=True)) for row in GAP]
NAMED = ["--model", "m-1", "--grader", "support-team", "--json"]

SAVED_AS = {
    "semicolons and decimal commas": lambda t: t.replace(",", ";").replace("0.", "0,").encode(),
    "tabs in UTF-16": lambda t: t.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": lambda t: t.encode("utf-16-le"),
    "BOM and CRLF": lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
    "header case": lambda t: t.replace("own_answer,oracle_answer", " Own Answer ,ORACLE-ANSWER").encode(),
    "blank rows": lambda t: t.replace("\n", "\n\n,,,,,,\n").encode(),
    "title rows": lambda t: f"Export of 3 March, by the team\n\n{t}".encode(),
    "separator hint": lambda t: ("sep=|\n" + t.replace(",", "|")).encode(),
    "two exports in a row": lambda t: (t + t).encode(),
    "percent": lambda t: t.replace("0.55", "55%").replace("0.6,", "60 %,").encode(),
    "Windows-1252": lambda t: t.replace(",a,", ",é,").replace(",a,", ",é,").encode("cp1252"),
}


def essence(ran):
    assert ran.code == 0, ran.err
    return ran.group["counts"], ran.group["interval"], ran.group["accuracy"]


@pytest.fixture
def clean(cli, tmp_path):
    return essence(cli("grade", write_rows(tmp_path / "clean.csv", GAP), "--json"))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("way", SAVED_AS)
def test_file_as_people_save_it_gives_the_clean_result(way, clean, cli, tmp_path):
    (tmp_path / "saved.csv").write_bytes(SAVED_AS[way]((tmp_path / "clean.csv").read_text()))
    assert essence(cli("grade", "saved.csv", "--json")) == clean


def test_json_jsonl_gzip_and_parquet(clean, cli, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps({"note": "x", "results": ROWS}, indent=2))
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(write_lines(tmp_path / "rows.jsonl", ROWS).read_bytes()))
    duckdb.sql(f"COPY (FROM '{tmp_path / 'clean.csv'}') TO '{tmp_path / 'rows[1].parquet'}'")
    for name in ("rows.json", "rows.jsonl", "rows.jsonl.gz", "rows[1].parquet"):
        assert essence(cli("grade", name, *NAMED)) == clean


def test_nested_fields_and_a_torn_line(clean, cli, tmp_path):
    rows = [{**row, "top_probability": None, "raw": {"answers": [{"p": row["top_probability"]}]}} for row in ROWS]
    with write_lines(tmp_path / "rows.jsonl", rows).open("a") as file:
        file.write('{"own_answer": "a", "ora')
    ran = cli("grade", "rows.jsonl", "--map", "top_probability=raw.answers[0].p", *NAMED)
    assert (essence(ran), ran.json["read"]["torn"]) == (clean, 1)
    assert ran.json["read"]["columns"]["top_probability"] == "raw.answers[0].p"


@pytest.mark.parametrize("on", ["id", "line"])
def test_one_file_a_system(on, clean, cli, tmp_path):
    judged = [
        {"id": n, "pred": r["oracle_answer"], "p": r["top_probability"], "truth": r["truth"]}
        for n, r in enumerate(ROWS)
    ]
    own = [{"id": str(n), "pred": row["own_answer"]} for n, row in enumerate(ROWS)]
    write_lines(tmp_path / "judge.jsonl", judged)
    write_lines(tmp_path / "rules.jsonl", own if on == "line" else [*own[::-1], own[0], {"id": "99", "pred": "a"}])
    mapped = ["--map", "oracle_answer=pred", "--map", "own_answer=rules.pred", "--scalar", "p"]
    ran = cli("grade", "judge.jsonl", "--join", "rules.jsonl", "--on", on, *mapped, *NAMED)
    assert essence(ran) == clean
    assert (ran.json["read"]["unmatched"], ran.json["read"]["duplicate"]) == ((1, 1) if on == "id" else (0, 0))


def test_row_without_its_partner_is_not_taken_for_an_abstention(cli, tmp_path):
    write_lines(tmp_path / "judge.jsonl", [{"id": n, **row, "own_answer": None} for n, row in enumerate(ROWS)])
    write_lines(tmp_path / "rules.jsonl", [{"id": n, "rule": row["own_answer"]} for n, row in enumerate(ROWS)][1:])
    ran = cli("grade", "judge.jsonl", "--join", "rules.jsonl", "--on", "id", "--map", "own_answer=rule", *NAMED)
    assert (ran.group["rows"], ran.group["counts"]["beneficial"], ran.json["read"]["unmatched"]) == (7, 3, 1)


def test_authors_own_file_joined_by_its_id(cli):
    mapped = [
        "--map",
        "oracle_answer=pred",
        "--map",
        "truth=label",
        "--scalar",
        "confidence",
        "--grader",
        "the data set",
    ]
    joined = ["--join", data_file("banking77_keywords.csv"), "--on", "i=id", "--max-harm", "0.5"]
    assert cli("grade", data_file("banking77_verdicts.jsonl"), *joined, *mapped).out.startswith(
        "Ship at >= 0.5: fixes 103, breaks 37, +13.2 points on 500 rows"
    )


def test_where_picks_one_experiment_and_every_row_is_accounted_for(clean, cli, tmp_path):
    more = [{**ROWS[0], "oracle_answer": None}, {**ROWS[0], "truth": "N/A"}]
    write_lines(tmp_path / "wide.jsonl", [{**row, "run": run} for run in (1, 2) for row in ROWS + more])
    ran = cli("grade", "wide.jsonl", "--where", "run=2.0", *NAMED)
    assert essence(ran) == clean
    assert [ran.json["read"][name] for name in ("rows", "filtered", "failed", "unlabelled")] == [20, 10, 1, 1]


@pytest.mark.parametrize(
    "spellings", [(1, "1.0", "1"), (" Card  lost", "card lost", "CARD LOST "), (True, "TRUE", "true")]
)
def test_spellings_of_one_label_agree_and_the_report_says_so(spellings, cli, tmp_path):
    row = dict(zip(("own_answer", "oracle_answer", "truth"), spellings, strict=True), top_probability=0.99)
    group = cli("grade", write_lines(tmp_path / "rows.jsonl", [*ROWS, row]), *NAMED).group
    assert (group["counts"]["agreement"], group["verdict"], "spelling" in str(group["warnings"])) == (4, "ship", True)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("0.55", "0,55", "line 5: 8 cells under 7 headings"),
        ("0.55", "55", "line 5: top_probability is '55', but a score is from 0 to 1"),
        ("0.55", "high", "line 5: top_probability is 'high', which is not a number"),
        ("0.55", '"0.55', "line 5: a quote is opened and not closed"),
        ("truth", "label", "no column 'truth'; name it with --map truth=COLUMN"),
        ("model", "truth", "two columns are named 'truth'"),
    ],
)
def test_ambiguous_file_gets_a_message_that_names_the_cause(old, new, says, clean, cli, tmp_path):
    (tmp_path / "odd.csv").write_text((tmp_path / "clean.csv").read_text().replace(old, new))
    assert (cli("grade", "odd.csv").code, says in cli("grade", "odd.csv").err) == (2, True)


def test_skipped_lines_of_a_csv_file_are_named(read, summary):
    assert read("rows.csv", "Title\nid,truth\n1,a\n# remark\nid,truth\n2,b\n").numbers == [3, 6]
    assert summary.notes == ["rows.csv: skipped titles, remarks or repeated headings, on lines 1, 4, 5."]


def test_short_line_of_a_csv_file_is_named(read, summary):
    assert read("rows.csv", "id,truth\n1\n2,b\n").cells["truth"] == [None, "b"]
    assert summary.notes[0].endswith("taken as empty, on line 2.")
