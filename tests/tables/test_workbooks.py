import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from sidecar.core.errors import BadInput
from tests.support.logs import GAP, write_rows


def write_book(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(path)
    return path


def edit_sheet(path, old, new, part="xl/worksheets/sheet1.xml"):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts[part].replace(b"<v></v>", b"<v/>").replace(b" />", b"/>")
    assert old in sheet
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (parts | {part: sheet.replace(old, new)}).items():
            archive.writestr(name, data)


def test_workbook_is_graded_as_its_csv_is(cli, tmp_path):
    rows = [["Export of 3 March"], [], ["Own Answer", "Oracle Answer", "Top Probability", "Truth"], *GAP]
    book = write_book(tmp_path / "rows.xlsx", Cover=[["About", "this"]], Rows=rows)
    graded = cli("grade", book, "--model", "m-1", "--grader", "support-team", "--json").group
    expected = cli("grade", write_rows(tmp_path / "rows.csv", GAP), "--json").group
    assert graded["counts"] == expected["counts"]
    assert graded["interval"] == expected["interval"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (1001, 1001),
        (0.55, 0.55),
        (False, False),
        ("007", "007"),
        (None, ""),
        ("#REF!", "#REF!"),
        (date(2026, 3, 4), "2026-03-04"),
        (datetime(2026, 3, 4, 9, 30), "2026-03-04T09:30:00"),
    ],
)
def test_cell_keeps_its_value(cell, value, read, tmp_path):
    write_book(tmp_path / "rows.xlsx", Rows=[["id", "truth"], ["a", cell]])
    assert repr(read("rows.xlsx").cells["truth"]) == repr([value])


def test_first_visible_sheet_with_the_columns_is_read_and_named(read, summary, tmp_path):
    sheets = {title: [["id", "truth"], [1, title]] for title in ("Old", "March", "April")}
    write_book(tmp_path / "rows.xlsx", hidden=["Old"], Cover=[["id"]], **sheets)
    assert read("rows.xlsx").cells["truth"] == ["March"]
    assert summary.notes == ["rows.xlsx: the sheet 'March' was read, and not 'Cover', 'April'."]


def test_row_is_named_as_the_spreadsheet_numbers_it(read, tmp_path):
    write_book(tmp_path / "rows.xlsx", Rows=[["Title"], [], [None, "id", "truth"], [], [None, 1, "a"]])
    assert read("rows.xlsx").place(0) == "row 5"


@pytest.mark.parametrize(("saved", "value"), [(b"><f>A2/2</f><v>0.5</v>", 0.5), (b' t="str"><f>A2/2</f><v/>', "")])
def test_formula_gives_its_saved_value(saved, value, read, tmp_path):
    book = write_book(tmp_path / "rows.xlsx", Rows=[["id", "score"], [1, "=A2/2"]])
    edit_sheet(book, b"><f>A2/2</f><v/>", saved)
    assert read("rows.xlsx").cells["score"] == [value]


def test_formula_that_was_never_calculated_is_no_abstention(read, tmp_path):
    write_book(tmp_path / "rows.xlsx", Rows=[["id", "own_answer"], [1, "=A2"]])
    with pytest.raises(BadInput, match="cell B2: the formula was never calculated"):
        read("rows.xlsx")


def test_rows_beyond_a_wrongly_stated_size_are_read(read, tmp_path):
    book = write_book(tmp_path / "rows.xlsx", Rows=[["id", "truth"], [1, "a"], [2, "b"]])
    edit_sheet(book, b'ref="A1:B3"', b'ref="A1:B2"')
    assert read("rows.xlsx").cells["truth"] == ["a", "b"]


def test_old_workbook_is_refused_by_name(read, tmp_path):
    (tmp_path / "rows.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504))
    with pytest.raises(BadInput, match=r"an old \.xls workbook"):
        read("rows.xls")


def test_zip_file_is_refused_by_name(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", "id,truth\n1,a\n")
    with pytest.raises(BadInput, match=r"a zip file, but not a readable \.xlsx workbook"):
        read("rows.zip")


def with_zero_for_a_formula(path, heading):
    """As XlsxWriter saves it. openpyxl too asks for a full calculation on loading."""
    write_book(path, Rows=[["id", heading], [1, "=A2"]])
    edit_sheet(path, b"<v/>", b"<v>0</v>")
    return path


def test_zero_that_stands_in_for_a_formulas_value_is_no_label(read, tmp_path):
    with_zero_for_a_formula(tmp_path / "rows.xlsx", "truth")
    with pytest.raises(BadInput, match="cell B2: the formula was never calculated"):
        read("rows.xlsx")


def test_zero_that_a_spreadsheet_calculated_is_read(read, tmp_path):
    book = with_zero_for_a_formula(tmp_path / "rows.xlsx", "truth")
    edit_sheet(book, b' fullCalcOnLoad="1"', b"", "xl/workbook.xml")
    assert read("rows.xlsx").cells["truth"] == [0]


def test_formula_in_a_column_that_is_not_used_need_not_be_calculated(read, tmp_path):
    with_zero_for_a_formula(tmp_path / "rows.xlsx", "total")
    assert read("rows.xlsx").cells == {"id": [1]}


@pytest.mark.parametrize(("saved", "meant"), [("a_x000D_\nb", "a\r\nb"), ("Due_x0020_Date", "Due_x0020_Date")])
def test_escaped_control_character_is_read_as_itself(saved, meant, read, tmp_path):
    write_book(tmp_path / "rows.xlsx", Rows=[["id", "truth_x000D_"], [1, saved]])
    assert read("rows.xlsx").cells["truth"] == [meant]


def test_merged_cells_all_hold_the_value_and_merged_titles_are_no_rows(read, tmp_path):
    rows = [["Labels"], ["id", "Answers"], [None, "own_answer", "truth"], [1, "a", "b"], [2, "c"], ["April"], [3, "d"]]
    book = openpyxl.load_workbook(write_book(tmp_path / "rows.xlsx", Rows=rows))
    for cells in ("A1:F1", "A2:A3", "B2:C2", "C4:C5", "A6:C6", "B7:C7"):
        book["Rows"].merge_cells(cells)
    book.save(tmp_path / "rows.xlsx")
    assert read("rows.xlsx").cells == {"id": [1, 2, 3], "own_answer": ["a", "c", "d"], "truth": ["b", "b", "d"]}
