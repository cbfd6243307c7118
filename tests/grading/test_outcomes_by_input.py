"""`sidecar outcomes` for a file that has inputs, and no ids or keys."""

import csv
import json

import pytest

from tests.support.harness import read_log
from tests.support.logs import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "consults")


@pytest.fixture
def add(cli, tmp_path):
    def add(rows, *flags, headings=("input", "truth")):
        with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([headings, *rows])
        return cli("outcomes", "labels.csv", "--grader", "people", *flags)

    return add


def stored(log):
    return [(each["consult_id"], each["truth"]) for each in read_log(log.directory, "outcome")]


def hide_inputs(log, **fields):
    records = (json.loads(line) | fields for line in log.path.read_text().splitlines())
    log.path.write_text("".join(json.dumps(each) + "\n" for each in records))


@pytest.mark.parametrize("route", [{}, {"questions": ["queue"]}])
def test_every_consult_with_the_input_gets_the_truth_and_other_rows_are_shown(route, log, add):
    first, _, again = (log.consult("a", "b", 0.9, input=text, **route) for text in ("refund", "other", "refund"))
    ran = add([("refund", "b"), ("never asked", "a")])
    assert (ran.code, stored(log)) == (0, [(first, "b"), (again, "b")])
    assert ("1 rows match no input" in ran.out, 'line 3: "never asked"' in ran.out) == (True, True)


@pytest.mark.parametrize(
    ("sent", "cell"),
    [
        ("caf\u00e9\r\nbill", "caf\u00e9\nbill"),
        ("one\ntwo\n", " one\r\ntwo"),
        ("=1+1", "'=1+1"),
        ("42", "42"),
        ("caf\u00e9 bill", "cafe\u0301\u00a0bill"),
        ('{"a": 1}', '{"a": 1}'),
        ({"b": 1.0, "a": "\u00e9"}, '{ "b": 1.0, "a": "\\u00e9" }'),
        ([{"type": "text", "text": "refund"}], "refund"),
    ],
)
def test_cell_finds_its_consult_by_the_hash_alone(sent, cell, log, add):
    id = log.consult("a", "b", 0.9, input=sent)
    hide_inputs(log, input=None, input_stored=False)
    assert (add([(cell, "b")]).code, stored(log)) == (0, [(id, "b")])


def test_stored_input_is_found_whatever_its_space_parts_or_order_of_keys(log, add):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    ids = [log.consult("a", "b", 0.9, input=each) for each in ("  padded \t", parts, {"b": 1, "c": 2, "a": 3})]
    add([("padded", "b"), ("one\ntwo", "b"), ('{"c": 2, "a": 3, "b": 1}', "b")])
    assert stored(log) == [(id, "b") for id in ids]


def test_inputs_that_differ_only_in_space_keep_their_own_truths(log, add):
    bare, padded = (log.consult("a", "b", 0.9, input=text) for text in ("x", "x\n"))
    add([("x", "a"), ("x\n", "b")])
    assert stored(log) == [(bare, "a"), (padded, "b")]


def test_masked_input_is_matched_as_it_was_sent(log, add):
    id = log.consult("a", "b", 0.9, input={"email": "x@example.com"})
    hide_inputs(log, input={"email": "***"}, masked=["/email"])
    ran = add([('{"email": "***"}', "b")])
    assert (ran.code, "no row's input" in ran.err, stored(log)) == (2, True, [])
    assert (add([('{"email": "x@example.com"}', "b")]).code, stored(log)) == (0, [(id, "b")])


@pytest.mark.parametrize(
    ("one", "other", "flags"),
    [
        ({}, {"decision": "tone"}, "--decision queue"),
        ({"questions": ["queue"]}, {"questions": ["tone"]}, "--question queue"),
        ({"questions": ["answer"]}, {"questions": ["answer"], "fingerprint": "v1:g"}, "--fingerprint v1:f"),
    ],
)
def test_input_of_several_questions_needs_a_flag(one, other, flags, log, add):
    id, _ = (log.consult("a", "b", 0.9, input="refund", **each) for each in (one, other))
    ran = add([("refund", "b")])
    assert (ran.code, flags in ran.err, stored(log)) == (2, True, [])
    assert (add([("refund", "b")], *flags.split()).code, stored(log)) == (0, [(id, "b")])


def test_later_of_two_truths_stands_for_every_consult(log, add):
    ids = [log.consult("a", "b", 0.9, input="refund") for _ in range(2)]
    headings = ("input", "truth", "updated_at")
    assert add([("refund", "b", "2026-02-02"), ("refund ", "a", "2026-02-02")], headings=headings).code == 2
    add([("refund", "b", "2026-02-02"), ("refund ", "a", "2026-02-01")], headings=headings)
    assert dict(stored(log)) == dict.fromkeys(ids, "b")


def test_truths_that_are_no_option_are_refused(log, add):
    log.consult("a", "b", 0.9, input="refund")
    assert ("no truth is an option" in add([("refund", "billing")]).err, stored(log)) == (True, [])


def test_correct_is_refused_where_the_input_got_several_answers(log, add):
    for own in "ac":
        log.consult(own, "b", 0.9, input="refund")
    assert ("Give `truth`" in add([("refund", "true")], headings=("input", "correct")).err, stored(log)) == (True, [])
