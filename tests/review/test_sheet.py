"""The spreadsheet way: out with --export, and back through `sidecar outcomes`."""

import csv
import json
import re
import shlex
import stat

import openpyxl
import pytest

from sidecar.store.plans import PlanStore
from tests.support.harness import read_log
from tests.support.logs import consult_line

REVIEW = ("review", "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5")
BACK = ("outcomes", "--grader", "support-team")
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "007"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "batch.csv"


@pytest.fixture
def export(cli, path):
    def export(*flags):
        ran = cli(*REVIEW, "--export", path, *flags)
        assert ran.code == 0, ran.err
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        assert (header, {truth for *_, truth in rows}) == (["consult_id", "input", "truth"], {""})
        export.said = ran.out
        return {id: input for id, input, _ in rows}

    return export


def save(path, rows, encoding="utf-8-sig", delimiter=","):
    rows = [("consult_id", "input", "truth"), *rows]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", encoding=encoding, errors="replace", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def printed_commands(said):
    return [shlex.split(line) for line in re.findall(r"^  sidecar (.*)", said, re.M)]


def test_printed_commands_bring_the_sheet_back_and_write_the_gate(shadow, cli, export, path):
    shadow.traffic(400, own_version="2")
    shadow.traffic(10)
    rows = export("consults", "--config", "sidecar.toml", "--rows", "150", "--cost", "a=2", "--where", "own_version=2")
    assert (len(rows), stat.S_IMODE(path.stat().st_mode)) == (150, 0o600)
    assert all(words in export.said for words in ("Which queue?", "b: What b means", '"cannot tell"', "200 overrides"))
    save(path, [(id, input, shadow.truths[id]) for id, input in rows.items()])
    assert [cli(*words).code for words in printed_commands(export.said)] == [0, 0]
    assert "by_answer" in (shadow.directory / "queue.gate.json").read_text()


def test_printed_grade_command_picks_the_reviewed_group_among_several(shadow, cli, export):
    shadow.traffic(40)
    shadow.log.consult("a", "b", 0.9, fingerprint="v1:older", model="m-0")
    export()
    assert cli(*printed_commands(export.said)[1], "--json").group["verdict"] == "not_enough_rows"


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("b.csv", {}),
        ("b.csv", {"encoding": "cp1252", "delimiter": ";"}),
        ("b.txt", {"encoding": "utf-16", "delimiter": "\t"}),
        ("b.xlsx", {}),
    ],
)
def test_sheet_comes_back_however_excel_saved_it(shadow, cli, export, name, how):
    shadow.options = ["café", "true", "false"]
    shadow.configure()
    for number, said in enumerate(shadow.options * 6):
        shadow.consult(None, said, 0.9, said, input=f'"Señor" {number}; 漢字,\nand a second line')
    spelled = {"true": True, "false": False} if name == "b.xlsx" else {"true": "TRUE", "false": "FALSE"}
    rows = [(id, input, spelled.get(shadow.truths[id], "Café ")) for id, input in export().items()]
    assert "none of the options" not in cli(*BACK, save(shadow.directory / name, rows, **how)).out
    assert "fixes 18, breaks 0" in cli("grade").out


def test_id_that_looks_like_a_number_is_kept_as_text_or_else_refused(shadow, cli, export, path):
    ids = {"01990000000000000000000000000001", "1234e567"}
    model, fingerprint = shadow.settings.oracles["jev"].model, shadow.decision.question().fingerprints["jev"]
    shadow.log.path.write_bytes(
        b"".join(consult_line(id, 1.8e9, "a", "b", 0.9, model=model, fingerprint=fingerprint) for id in ids)
    )
    rows = export()
    assert set(rows) == {f"'{id}" for id in ids}
    for name, rounded in (("b.csv", "1,99E+30"), ("b.xlsx", 1.99e30)):
        assert "into the number" in cli(*BACK, save(path.with_name(name), [(rounded, "", "a")])).err
    cli(*BACK, save(path, [(id, "", "a") for id in rows]))
    assert {each["consult_id"] for each in read_log(shadow.log.directory, "outcome")} == ids


@pytest.mark.parametrize("separator", ";\t")
def test_formula_after_another_separator_is_inside_quotes(shadow, export, path, separator):
    id = shadow.consult("a", "b", 0.9, "b", input=f"hello{separator}=1+1")
    assert export() == {id: f"hello{separator}=1+1"}
    assert f',"hello{separator}=1+1",' in path.read_text("utf-8-sig")


def test_formulas_stay_text(shadow, cli, export):
    ids = [shadow.consult("a", "b", 0.9, "b", input=text) for text in FORMULAS]
    assert export() == {id: f"'{text}" for id, text in zip(ids, FORMULAS, strict=True)}
    cli(*REVIEW, "--export", "batch.xlsx")
    cells = [row[1] for row in openpyxl.load_workbook(shadow.directory / "batch.xlsx").active.iter_rows(min_row=2)]
    assert {cell.data_type for cell in cells} == {"s"}
    assert "=1+1" in [cell.value for cell in cells]


def test_json_is_readable_with_its_masks_and_a_long_input_fits_a_cell(shadow, export):
    small, large = (shadow.consult("a", "b", 0.9, "b", input=each) for each in ("JSON", "\0" + "😀" * 20_000))
    written = r'{"card":"[masked]","sum":1.10,"note":"\u00e9"}'
    shadow.log.path.write_text(shadow.log.path.read_text().replace('"JSON"', written))
    rows = export()
    assert rows[small] == '{"card": "[masked]", "sum": 1.10, "note": "é"}'
    assert len(rows[large].encode("utf-16-le")) <= 2 * 32_767
    assert "[cut here" in rows[large]
    assert "1 inputs were too long" in export.said


def test_hashed_inputs_are_refused_and_nothing_is_written(shadow, cli, path):
    shadow.traffic(10)
    shadow.log.path.write_text(shadow.log.path.read_text().replace('"input_stored":true', '"input_stored":false'))
    assert "nothing to show a grader" in cli(*REVIEW, "--export", path).err
    assert not path.exists()


def test_only_an_empty_export_is_overwritten(shadow, cli, export, path):
    shadow.traffic(40)
    assert export() == export()
    filled = save(path, [("c1", "", ""), ("c2", "", "a")], delimiter=";").read_bytes()
    assert "already holds truths" in cli(*REVIEW, "--export", path).err
    assert "not an empty export" in cli(*REVIEW, "--export", "sidecar.toml").err
    assert path.read_bytes() == filled


def test_batch_of_one_threshold_keeps_the_pools_order_and_one_that_spans_them_is_shuffled(shadow, export):
    high, low = ([shadow.consult("a", "b", score, "b") for _ in range(40)] for score in (0.99, 0.2))
    rows = export("--rows", "30")
    assert tuple(rows) == PlanStore([str(shadow.log.directory)]).read()[0].pool[:30]
    (plan,) = shadow.log.directory.rglob("plan.json")
    plan.write_text(json.dumps({**json.loads(plan.read_text()), "pool": low + high}))
    shadow.log.outcome(consult_id=low[0], truth="a")
    shadow.log.outcome(consult_id=high[0], truth="b")
    assert 0 < len(set(list(export("--rows", "100"))[:39]) & set(high)) < 39


def test_mistyped_truth_is_named_and_cannot_earn_a_gate(shadow, cli, export, path):
    for _ in range(40):
        shadow.consult("a", "b", 0.9, "b")
    ids = list(export())
    truths = [shadow.truths[id] for id in ids[:20]] + ["bb"] * 19 + ["Cannot tell"]
    back = cli(*BACK, save(path, [(id, "", truth) for id, truth in zip(ids, truths, strict=True)]))
    assert "none of the options: 'bb' (19)." in back.out
    assert "depends on what the truth 'bb' means" in cli("grade").out


def test_marked_overrides_are_exported_for_the_watcher(shadow, cli, export, path):
    shadow.configure(mode="enforce", review_share=1, gates={"jev": {"threshold": 0.9, "reason": "a test"}})
    shadow.consult("a", "b", 0.95, "b", reason="applied", mode="enforce", gate=shadow.decision.question().gates["jev"])
    save(path, [(id, "", "b") for id in export()])
    assert [cli(*words).code for words in printed_commands(export.said)] == [0, 0]
    assert cli(*REVIEW, "--export", "next.csv").code == 1


def test_options_that_differ_by_request_follow_each_input(shadow, export):
    shadow.configure(question={"type": "choice", "instructions": "Which?", "criteria": "request"})
    ids = [shadow.consult("a", "b", 0.9, "b", criteria=json.dumps({"b": each, "a": None}).encode()) for each in "xy"]
    assert export() == {id: f"input of {id}\n\nOptions:\nb: {each}\na" for id, each in zip(ids, "xy", strict=True)}
