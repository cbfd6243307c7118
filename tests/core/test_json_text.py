"""The measures that avoid parsing must agree with parsing."""

import hashlib
import json

import jmespath
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.core import jsontext, outline
from sidecar.core.privacy import Privacy
from sidecar.runtime.precondition import passes_precondition
from tests.support.harness import load

texts = st.text('[]{},"\\/a é\n\x7f\U0001f600', max_size=12)
values = st.recursive(
    texts | st.integers(-9, 9) | st.none(),
    lambda inner: st.lists(inner, min_size=1, max_size=4) | st.dictionaries(texts, inner, min_size=1, max_size=4),
    max_leaves=12,
)


def children(value):
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def count(value):
    return 1 + sum(map(count, children(value)))


def depth(value):
    return 1 + max(map(depth, children(value))) if children(value) else 0


@given(values, st.integers(2, 9), st.booleans())
def test_outline_is_right_wherever_its_pieces_are_cut(value, piece, escaped):
    text = json.dumps(value, ensure_ascii=escaped).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outline, "_PIECE", piece)
        assert outline.values(text) == count(value)
        assert outline.length(text) == max(len(children(value)), 1)
        assert not outline.is_deeper_than(depth(value), text)
        assert outline.is_deeper_than(depth(value) - 1, text) or not children(value)


@given(values | st.builds(str.__mul__, texts, st.integers(100, 400)), st.booleans())
def test_hash_is_that_of_the_plainest_spelling(value, escaped):
    text = json.dumps(value, ensure_ascii=escaped).replace("/", "\\/").encode()
    assert jsontext.digest(text) == "sha256:" + hashlib.sha256(orjson.dumps(value)).hexdigest()


@given(st.lists(values, max_size=3))
def test_value_as_text_is_the_string_that_orjson_would_write(value):
    assert jsontext.as_text(json.dumps(value, ensure_ascii=False).encode()) == orjson.dumps(
        orjson.dumps(value).decode()
    )


DENSE = {"input": {"language": "en", "rows": [{"a": n} for n in range(30)]}, "own_answer": None}


@pytest.mark.parametrize(
    "expression",
    [
        "`true`",
        "input != null",
        "input == `{}`",
        "!(input.rows)",
        "input.language == 'en' && input.missing == null",
        "type(input.rows) == 'array' && type(input) == 'object'",
        "length(input.rows) == `30` && length(input) == `2`",
        "input.rows[-1].a == `29` && input.rows[99] == null",
    ],
)
def test_precondition_on_a_dense_body_is_that_on_the_parsed_one(expression, tmp_path, monkeypatch):
    monkeypatch.setattr(outline, "MOST_VALUES", 20)
    decision = load(tmp_path, queue={"precondition": expression}).decisions["queue"]
    assert passes_precondition(decision, json.dumps(DENSE).encode()) is jmespath.search(expression, DENSE)


@pytest.mark.parametrize(
    "expression",
    [
        "length(input.rows[?a > `5`]) == `0`",
        "!contains(keys(input), 'rows')",
        "!(input.rows[])",
        "!(input.*)",
        "!contains(to_string(input), 'rows')",
        "!contains(to_string(input.rows), 'a')",
        "!(input.rows[:2])",
    ],
)
def test_dense_value_is_never_mistaken_for_an_empty_one(expression, tmp_path, monkeypatch):
    monkeypatch.setattr(outline, "MOST_VALUES", 20)
    decision = load(tmp_path, queue={"precondition": expression}).decisions["queue"]
    assert not passes_precondition(decision, json.dumps(DENSE).encode())


def test_value_with_too_many_parts_to_mask_one_is_masked_whole(monkeypatch):
    monkeypatch.setattr(jsontext, "MAX_ITEMS", 2)
    stored, _ = Privacy(mask=("/rows/1",)).apply(b'{"rows":["a","b","c"],"kept":1}')
    assert stored == b'{"rows":"[masked]","kept":1}'
