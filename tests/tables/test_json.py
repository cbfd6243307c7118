import json

import pytest

from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence import cells
from tests.support.logs import GAP

RECORDS = [{"truth": "a", "score": 0.5}, {"truth": None, "score": 0.25}]
FRAMES = {
    "columns": {"truth": {"k9": "a", "k10": None}, "score": {"k10": 0.25, "k9": 0.5}},
    "index": dict(zip(("k9", "k10"), RECORDS, strict=True)),
    "split": {"columns": ["truth", "score"], "index": ["k9", "k10"], "data": [["a", 0.5], [None, 0.25]]},
    "table": {"schema": {"fields": [{"name": "truth"}, {"name": "score"}]}, "data": RECORDS},
    "lists": {"truth": ["a", None], "score": [0.5, 0.25], "raw": [{"n": 1}, {"n": 2}]},
    "records beside a list": {"rows": RECORDS, "tags": ["x", "y"]},
}
FIRST, LAST = '{"key": "k1", "truth": "a"}', '{"key": "k3", "truth": "c"}'
CUT = '{"key": "k2", "tru'


@pytest.mark.parametrize("orient", FRAMES)
def test_data_frame_is_read_however_it_is_laid_out(orient, read):
    assert read("rows.json", json.dumps(FRAMES[orient])).cells == {"truth": ["a", None], "score": [0.5, 0.25]}


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_index_of_a_data_frame_can_be_mapped(orient, read):
    assert read("rows.json", json.dumps(FRAMES[orient]), ["key=index"]).cells["key"] == ["k9", "k10"]


def test_times_of_a_data_frame_are_milliseconds(read):
    assert cells.times(read("rows.json", '{"ts": {"0": 1767225600123}}')).tolist() == [1767225600123000]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"truth": ["a", "b"], "score": [1]}', "truth has 2, score has 1"),
        ('{"columns": ["truth", "score"], "data": [["a", 1], ["b"]]}', "row 2: 1 cells under 2 headings"),
        ('[["a", 1]]', "whose keys name the columns"),
        (f'{{"rows": [\n{FIRST},\n{FIRST},\n{LAST},\n', "neither JSON nor one JSON object a line"),
    ],
)
def test_document_that_is_no_table_is_refused(text, says, read):
    with pytest.raises(BadInput, match=says):
        read("rows.json", text)


@pytest.mark.parametrize("line", ['{"truth": "b,}"},', '{"truth": "b,}",}', '{"raw": [1, ], "truth": "b,}" , } ,'])
def test_row_with_a_trailing_comma_is_read_with_a_warning(line, read, summary):
    assert read("rows.jsonl", f"{FIRST}\n\n{line}\n{LAST}\n").cells["truth"] == ["a", "b,}", "c"]
    assert summary.notes == ["rows.jsonl: ignored a trailing comma, on line 3."]


@pytest.mark.parametrize("line", [CUT, CUT + LAST, '{"raw": {"n": 1}', "Retrying...", "[1]", "# run 2"])
def test_skipped_line_is_named(line, read, summary):
    assert read("rows.jsonl", f"{FIRST}\n{line}\n{LAST}\n").cells["truth"] == ["a", "c"]
    assert summary.notes[0].endswith("on line 2.")


@pytest.mark.parametrize("line", ['{"truth": "a 5" nail"}', "{'truth': 'b'}", '{"truth": "two\nlines"}', FIRST + LAST])
def test_whole_row_in_broken_json_is_refused(line, read):
    with pytest.raises(BadInput, match=r"line [23]: not valid JSON"):
        read("rows.jsonl", f"{FIRST}\n{line}\n{LAST}\n")


@pytest.mark.parametrize(("ending", "code"), [("}", 1), (",}", 1), (', "input": "a 5" nail"}', 2)])
def test_harmful_rows_do_not_vanish_into_a_ship(ending, code, cli, tmp_path):
    names = ("own_answer", "oracle_answer", "top_probability", "truth")
    lines = [json.dumps(dict(zip(names, row, strict=True))) for row in [*GAP, ("a", "b", 0.999, "a")]]
    (tmp_path / "rows.jsonl").write_text("\n".join([lines[-1][:-1] + ending, *lines[:-1]]))
    assert cli("grade", "rows.jsonl", "--model", "m-1", "--grader", "support-team").code == code


@pytest.fixture
def store(cli, tmp_path):
    def store(*lines):
        (tmp_path / "outcomes.jsonl").write_text("\n".join(lines))
        return cli("outcomes", "outcomes.jsonl", "--log-dir", "log", "--decision", "queue", "--grader", "team")

    return store


@pytest.mark.parametrize("lines", [(FIRST, CUT, LAST), (FIRST, "Retrying...", LAST), (FIRST, "Killed")])
def test_no_outcome_is_stored_if_a_line_is_unreadable(lines, store, tmp_path):
    assert "line 2: not a JSON object. Nothing was stored" in " ".join(store(*lines).err.split())
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize(("lines", "says"), [((FIRST, LAST, CUT), "on line 3"), ((FIRST + ",", LAST), "on line 1")])
def test_outcomes_are_stored_with_a_warning_despite_a_torn_end_or_a_comma(lines, says, store):
    said = store(*lines).out
    assert "Stored 2 outcomes" in said
    assert says in said
