"""Files of rows as labelling and evaluation tools write them."""

import json

import pytest

from sidecar.core.errors import BadInput
from tests.support.logs import GAP, write_rows

NAMED = ("--model", "m-1", "--grader", "people")
COLUMNS = ("own_answer", "oracle_answer", "top_probability", "truth")


def write_lines(path, rows):
    path.write_text("".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    "wrap",
    [lambda x: [x], lambda x: [[x]], lambda x: str([x]), lambda x: json.dumps([x]), lambda x: {"choices": [x]}],
)
def test_list_of_one_is_graded_as_its_label(wrap, cli, tmp_path):
    rows = [(wrap(own), wrap(said), score, wrap(truth)) for own, said, score, truth in GAP]
    failed = [("a", [], 0.9, ["a"])]
    graded = cli("grade", write_lines(tmp_path / "rows.jsonl", rows + failed), *NAMED, "--json")
    expected = cli("grade", write_rows(tmp_path / "rows.csv", GAP), "--json").group
    assert (graded.group["counts"], graded.group["interval"]) == (expected["counts"], expected["interval"])
    assert graded.json["read"]["failed"] == 1


@pytest.mark.parametrize(("answer", "advice"), [(["a", "b"], "COLUMN[0]"), ({"label": "a"}, "COLUMN.FIELD")])
def test_answer_that_is_not_one_label_is_refused_with_its_line(answer, advice, cli, tmp_path):
    ran = cli("grade", write_lines(tmp_path / "rows.jsonl", [*GAP, ("a", answer, 0.9, "a")]), *NAMED)
    assert (ran.code, "line 9: oracle_answer is" in ran.err, advice in ran.err) == (2, True, True)


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("0", "1"), ("Yes", "No"), ("spam", "ham")])
def test_other_class_of_a_probability_keeps_its_name(yes, no, cli, tmp_path):
    (tmp_path / "rows.csv").write_text(f"p,truth\n0.9,{yes}\n0.8,{no}\n0.2,{no}\n")
    cli("grade", "rows.csv", "--probability-of", f"{yes}=p", "--own-answer", no, *NAMED, "--rows-out", "out.jsonl")
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [(row["oracle_answer"], row["truth"]) for row in rows] == [(yes, yes), (yes, no), (no, no)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", "note,id,truth,note,id\nx,7,a,y,7\n"),
        ("rows.json", '{"columns": ["note", "id", "truth", "note", "id"], "data": [["x", "7", "a", "y", "7"]]}'),
    ],
)
def test_repeated_column_is_refused_only_if_it_is_used_and_differs(name, text, read):
    assert read(name, text).cells == {"id": ["7"], "truth": ["a"]}
    with pytest.raises(BadInput, match="two columns are named 'note'"):
        read(name, mapping=["key=note"])


RESULTS = [{"response": {"output": "a"}, "vars": {"expected": truth}} for truth in "ab"]
NESTED = ("--map", "oracle_answer=response.output", "--map", "truth=vars.expected", *NAMED, "--json")


def test_rows_are_found_inside_an_object(cli, tmp_path):
    document = {
        "id": "e",
        "results": {"prompts": [{"raw": "?"}], "results": RESULTS},
        "config": {"tests": [{"vars": {}}]},
    }
    (tmp_path / "eval.json").write_text(json.dumps(document))
    assert cli("grade", "eval.json", *NESTED).json["read"]["rows"] == 2


def test_rows_that_could_be_in_two_places_need_a_flag(cli, tmp_path):
    (tmp_path / "eval.json").write_text(json.dumps({"runs": {"old": RESULTS, "new run": RESULTS * 2}}))
    assert """'runs.old' or 'runs."new run"'; choose with --rows-at""" in cli("grade", "eval.json", *NESTED).err
    assert cli("grade", "eval.json", *NESTED, "--rows-at", 'runs."new run"').json["read"]["rows"] == 4
    assert "try 'runs.old'" in cli("grade", "eval.json", *NESTED, "--rows-at", "runs.none").err


CORRECTED = [("k", "a", "2026-01-09"), ("k", "b", "2026-01-05"), ("k", "", "2026-01-10")]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("case", "time"), [("key", "ts"), ("id", "updated_at")])
def test_later_time_wins_in_a_file_of_rows_and_in_a_joined_one(case, time, step, cli, tmp_path):
    labels = [f"{case},truth,{time}", *map(",".join, CORRECTED[::step])]
    answers = ["own_answer,oracle_answer,top_probability", *["a,b,0.9"] * 3]
    (tmp_path / "rows.csv").write_text("\n".join(map(",".join, zip(labels, answers, strict=True))))
    (tmp_path / "labels.csv").write_text("\n".join(labels))
    (tmp_path / "answers.csv").write_text(f"{case},{answers[0]}\nk,{answers[1]}")
    for source in (["rows.csv"], ["answers.csv", "--join", "labels.csv", "--on", case]):
        counts = cli("grade", *source, *NAMED, "--json").group["counts"]
        assert (counts["beneficial"], counts["harmful"]) == (0, 1)


def test_joined_labels_that_differ_at_one_time_are_refused(cli, tmp_path):
    (tmp_path / "labels.csv").write_text("id,truth,ts\n1,a,2026-01-05\n1,b,2026-01-05\n")
    (tmp_path / "answers.csv").write_text("id,oracle_answer\n1,a\n")
    assert "line 3: '1' is there twice" in cli("grade", "answers.csv", "--join", "labels.csv", "--on", "id").err


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("14/02/2026 10:00", "02/03/2026"),
        ("2/14/2026 9:00 AM", "2/14/2026 1:00 PM"),
        ("03.02.2026", "02.03.2026"),
        ("2026/02/03 10:00:00", "2026/03/02 10:00:00"),
        ("3 Feb 2026", "2 Apr 2026"),
    ],
)
def test_local_dates_are_read_if_the_column_leaves_no_doubt(earlier, later, read):
    assert read("rows.csv", f"truth,updated_at\na,{later}\nb,{earlier}\n").label_times().latest([0, 1]) == [0]
