import csv
import io

import pytest

from sidecar.core.text import csv_of


def cells(*values, **options):
    _, row = csv.reader(io.StringIO(csv_of(["heading"], [values], **options).decode("utf-8-sig"), newline=""))
    return row


@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(A1)", " \n=1", "\t1", "\uff1d1"])
def test_text_that_would_be_a_formula_stays_text(text):
    assert cells(text) == [f"'{text}"]


def test_other_values_are_written_as_they_are():
    assert cells('a,"b"\n=c', "返金", -1, True, None) == ['a,"b"\n=c', "返金", "-1", "true", ""]


@pytest.mark.parametrize("text", ["007", "1-2", "12:30", "199e28"])
def test_text_that_looks_like_a_number_is_marked_only_on_request(text):
    assert (cells(text), cells(text, 7, digits_as_text=True)) == ([text], [f"'{text}", "7"])
