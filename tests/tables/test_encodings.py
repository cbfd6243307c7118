"""Users' text comes out of a file as it went in, however short the file and however few its accents."""

import pytest

from sidecar.core.errors import BadInput

UTFS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = ["é", "™", "¿Qué? Ñ", "“x” ½ ±§", "charset=windows-1252 é", "\x01\x02\x03é"]


@pytest.fixture
def truths(read, tmp_path):
    def truths(data, name="rows.csv"):
        (tmp_path / name).write_bytes(data)
        return list(read(name).cells["truth"])

    return truths


@pytest.mark.parametrize("encoding", [*UTFS, "cp1252"])
def test_short_file_of_odd_or_even_length_keeps_its_text(truths, encoding):
    for text in WESTERN + (["±→", "返金", "😀"] if encoding in UTFS else []):
        for end in ("", "\n"):
            assert truths(f"id,truth\n0,{text}\n1,b{end}".encode(encoding)) == [text, "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_in_a_long_file_is_kept_and_a_code_page_is_named(truths, summary, encoding):
    rows = ["plain"] * 1234 + ["naïve"] + ["plain"] * 5000
    assert truths("\n".join(["truth", *rows]).encode(encoding)) == rows
    note = "rows.csv: line 1236 is not UTF-8, so the file was read as Windows-1252."
    assert summary.notes == ([note] if encoding == "cp1252" else [])


def test_byte_that_windows_1252_lacks_does_not_cost_the_file(truths, summary):
    assert truths(b"input,truth\n\x81\x8d,caf\xe9\n") == ["café"]
    assert "Latin-1" in summary.notes[0]


@pytest.mark.parametrize("after", [b"", b'\n{"truth": "b"}\n'])
def test_line_cut_inside_a_character_leaves_the_rest_utf_8(truths, after):
    assert truths('{"truth": "café"}\n{"truth": "返金'.encode()[:-1] + after, "rows.jsonl")[0] == "café"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_wide_text_cut_inside_a_character_is_refused_by_name(truths, encoding):
    with pytest.raises(BadInput, match="not valid UTF-16 or UTF-32"):
        truths("id,truth\n1,a\n".encode(encoding)[:-1])


def test_empty_file_has_no_rows(truths):
    for data in (b"", b"\0"):
        with pytest.raises(BadInput, match=r"no rows|not valid"):
            truths(data)
