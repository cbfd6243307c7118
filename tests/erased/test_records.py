"""What is left of a record."""

import json

import msgspec
import pytest

from sidecar.core import erasure, records
from sidecar.core.case import Case, draw
from sidecar.core.errors import BadInput
from sidecar.store import reading, segments
from tests.support.erasing import eraser
from tests.support.logs import Row, consult_line, questions_line
from tests.support.shared import ROOT

PSEUDONYMS = erasure.Pseudonyms(b"secret")
ANN = "ann@example.com"
RELEASED = [line for path in sorted((ROOT / "fixtures").rglob("*.zst")) for line in list(segments.lines(path))[:40]]


def changed(line, change):
    change(record := json.loads(line))
    return json.dumps(record).encode() + b"\n"


def personal(record):
    record |= {"variables": {"name": ANN}, "criteria": {"a": ANN}, "trace_id": ANN, "later": ANN}
    record["emitted"]["later"] = ANN
    for leg in record["legs"]:
        leg |= {"detail": ANN, "request_id": ANN, "later": ANN, "usage": {"input_tokens": 1, "later": ANN}}
        for question in leg["questions"]:
            question["later"] = ANN


@pytest.mark.parametrize("several", [False, True])
def test_no_text_or_hash_of_the_person_is_left_even_in_fields_of_a_later_release(several):
    more = {"key": ANN, "input": f"I am {ANN}", "tags": json.dumps({ANN: ANN}).encode(), "backfill_of": "f" * 24 + "-1"}
    line = (
        questions_line("c", 1, {"q": Row("a", "b", 0.9)}, **more)
        if several
        else consult_line("c", 1, "a", "b", 0.9, **more)
    )
    left = erasure.erased(changed(line, personal), PSEUDONYMS).decode()
    for each in (ANN, json.loads(line)["input_hash"][7:15], "f" * 24):
        assert each not in left
    assert erasure.erased(left.encode(), erasure.Pseudonyms(b"another")) == left.encode()


def test_each_field_of_a_record_is_known_to_stay_or_to_go():
    """A new field goes in silence unless core/erasure.py lists it."""
    kinds = (records.ConsultRecord, records.OutcomeRecord, records.LegRecord, records.QuestionRecord)
    consult, outcome, leg, question = (dict.fromkeys(kind.__struct_fields__, 1) for kind in kinds)
    whole = consult | outcome | {"masked": [], "legs": [leg | {"questions": [question]}]}
    left = json.loads(erasure.erased(json.dumps(whole).encode(), PSEUDONYMS))
    parts = [(whole, left), (leg, left["legs"][0]), (question, left["legs"][0]["questions"][0])]
    gone = {name for before, after in parts for name in before if not after.get(name)}
    assert gone == {"input", "input_stored", "criteria", "variables", "tags", "trace_id", "detail", "request_id"}


def test_released_records_keep_their_answers_and_are_still_read():
    def evidence(line):
        record = json.loads(line)
        asked = [each for leg in record.get("legs", ()) for each in leg["questions"]]
        names = ("id", "ts", "reason", "emitted", "truth", "correct", "grader", "oracle_answer", "distribution")
        return [[each.get(name) for name in names] for each in (record, *asked)]

    for line in RELEASED:
        for left in (erasure.erased(line, PSEUDONYMS), erasure.without_content(line)):
            [record] = reading.decode([left], ROOT, reading.Skipped())
            assert evidence(left) == evidence(line)
            assert erasure.without_content(left) is left
            assert erasure.as_first_written(left) == erasure.as_first_written(line)
            if record.type in ("consult", "mirror"):
                assert msgspec.json.decode(left, type=records.ConsultRecord).hides_input


def test_aging_keeps_what_a_late_outcome_needs():
    line = changed(consult_line("c", 1, "a", "b", 0.9, key="k", tags=b'{"tenant":"acme"}', input=ANN), personal)
    before, left = json.loads(line), json.loads(erasure.without_content(line))
    assert [left[name] for name in ("key", "input_hash", "tags")] == ["k", before["input_hash"], {"tenant": "acme"}]
    del left["trace_id"], left["legs"][0]["request_id"]
    assert ANN not in json.dumps(left)


def test_chat_models_own_words_go_and_a_label_that_others_got_too_stays():
    def chat(id, own, said):
        def opened(record):
            record["legs"][0]["questions"][0] |= {"options": [], "distribution": {said: 0.9, "Annabel": 0.1}}

        return changed(consult_line(id, 1, own, said, 0.9, questions=["q"], key=id, fingerprint=f"v1:{id}"), opened)

    lines = [chat("ann", "ann smith", "Ann Smith"), chat("ann", None, "billing"), chat("bob", None, "Billing")]
    quoted, labelled, other = map(eraser(lines, lambda record: record["key"] == "ann"), lines)
    asked = json.loads(quoted)["legs"][0]["questions"][0]
    assert asked["own_answer"] != asked["oracle_answer"]
    assert asked["own_answer"].lower() == asked["oracle_answer"].lower()
    assert asked["distribution"] == {asked["oracle_answer"]: 0.9}
    assert not any(text in quoted for text in (b"mith", b"Annabel", b"v1:ann"))
    assert (b'"oracle_answer":"billing"' in labelled, other) == (True, lines[2])


def test_review_mark_is_kept_for_any_share_of_three_digits():
    for number in range(300):
        line = erasure.erased(consult_line("c", 1, "a", "b", 0.9, key=str(number)), PSEUDONYMS)
        stored = msgspec.json.decode(line, type=records.ConsultRecord).review_draw("queue")
        drawn = draw("review", "queue", Case(str(number), None))
        assert len(str(stored).strip("0.")) <= 3
        assert all((stored < share) == (drawn < share) for share in (0.001, 0.0125, 0.1, 0.333, 0.5, 1))


def test_torn_line_loses_its_text_and_stays_torn():
    left, skipped = erasure.erased(consult_line("c", 1, "a", "b", 0.9, key=ANN)[:-9], PSEUDONYMS), reading.Skipped()
    assert (ANN.encode() in left, left.endswith(b"\n"), erasure.erased(left, PSEUDONYMS)) == (False, False, left)
    assert (list(reading.decode([left], ROOT, skipped)), skipped.torn) == ([], 1)


def test_record_of_a_later_format_is_refused():
    with pytest.raises(BadInput, match="newer oracle-sidecar"):
        erasure.erased(b'{"v":2,"type":"consult","id":"c","ts":"2027-01-01T00:00:00Z"}\n', PSEUDONYMS)
