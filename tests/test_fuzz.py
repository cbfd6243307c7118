"""Seeded fuzzing of our own parsers: each gives a value or its own kind of error, and the record always reads back."""

import json
from contextlib import suppress

import pytest
import tomli_w
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from sidecar.config.loader import Loader
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Asked, Consult, Leg
from sidecar.core.errors import BadInput
from sidecar.core.privacy import Privacy
from sidecar.core.question import Question, label
from sidecar.core.reasons import FAILURES, Reason
from sidecar.core.records import consult_line, outcome_lines, timestamp
from sidecar.evaluation.evidence.from_files import read_files
from sidecar.evaluation.evidence.loading import build_group
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.tables.columns import Shape
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.protocols import PROTOCOLS, multipart, notices
from sidecar.protocols.errors import VendorError, classify
from sidecar.runtime.oracles.replies import read_reply
from sidecar.runtime.oracles.transport import Call, Reply
from sidecar.runtime.request import Arrival
from sidecar.server.decide import read_decide
from sidecar.server.drop_in import read_drop_in
from sidecar.server.rejection import Rejected
from sidecar.server.routes import read_outcomes
from tests.support.harness import config, load
from tests.support.strategies import damaged, json_values
from tests.support.triage import QUESTIONS as TRIAGE
from tests.support.triage import triage

fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])

QUESTIONS = [
    Question.of("choice", "?", {"a": "A", "b": None}),
    Question.of("yes_no", "?", None),
    Question.of("score", "?", ["x", "y"]),
]
ONE_QUESTION = {"input": "x", "own_answer": 1, "key": "k", "criteria": {"a": None, "b": None}}
SEVERAL_QUESTIONS = {
    "input": "x",
    "own_answers": {"queue": "a", "severity": 2, "page": False},
    "variables": {"plan": "$plan"},
    "criteria": {"queue": {"a": None, "b": None}},
}
JSON_API = {
    "template": {"text": "$input"},
    "read": {"answer": "label", "score": "p", "probabilities": "all", "model": "v"},
}


@pytest.fixture(params=PROTOCOLS)
def judge(request, tmp_path):
    return load(
        tmp_path,
        jev={"protocol": request.param, **(JSON_API if request.param == "json" else {})},
        queue={"gates": None},
    ).oracles["jev"]


def assert_recordable(input, asked, reading):
    leg = Leg(
        oracle="jev",
        reason=reading.reason,
        asked=asked,
        answers=reading.answers,
        model=reading.model,
        usage=reading.usage,
    )
    consult = Consult(id="a", ts=0, route="proxy", reason=leg.reason, oracle="jev", legs=(leg,), input=input)
    line = consult_line(consult, Privacy(mask=("/a", "/0")))
    assert line.count(b"\n") == 1
    for question in json.loads(line)["legs"][0]["questions"]:
        assert question["top_probability"] is None or 0 <= question["top_probability"] <= 1


@fuzz
@given(st.data(), st.sampled_from(QUESTIONS))
def test_damaged_request_and_reply_never_invent_an_answer(judge, data, question):
    asked = Asked("q", question, "f")
    good = OracleAnswer.ranked(question, dict(zip(map(label, question.options), (0.75, 0.25), strict=True)), 0.5)
    body = json.dumps(data.draw(damaged(judge.protocol.write_reply([(asked, good)], "m-1")))).encode()
    reading = read_reply(judge, Call(path="", asked=(asked,)), Reply(200, body))
    assert (reading.reason is Reason.ANSWERED) == any(isinstance(answer, OracleAnswer) for answer in reading.answers)
    assert all(question.offers(answer.value) for answer in reading.answers if isinstance(answer, OracleAnswer))
    assert_recordable(b"1", (asked,), reading)

    sent = data.draw(damaged(json.loads(judge.protocol.build("q", question, b'{"a": [1]}', "m-1"))))
    with suppress(Rejected):
        drop_in = read_drop_in(judge, json.dumps(sent).encode(), "application/json", {}, None)
        call = Call(path="", asked=drop_in.asked, opaque=drop_in.opaque, model=drop_in.model)
        assert_recordable(drop_in.input, drop_in.asked, read_reply(judge, call, Reply(200, body)))


@fuzz
@given(st.binary(max_size=60) | damaged(ONE_QUESTION).map(json.dumps).map(str.encode))
@example(json.dumps(ONE_QUESTION).encode())
def test_decide_body_is_read_or_rejected(tmp_path, body):
    question = {"type": "choice", "instructions": "?", "criteria": "request"}
    with suppress(Rejected):
        request = read_decide(load(tmp_path, queue={"question": question}).decisions["queue"], body, Arrival())
        assert json.loads(request.questions["queue"].own_answer) == json.loads(body)["own_answer"]


@pytest.fixture
def several(tmp_path):
    questions = TRIAGE | {"queue": TRIAGE["queue"] | {"criteria": "request"}}
    decision = load(tmp_path, **triage(questions)).decisions["triage"]
    assert read_decide(decision, json.dumps(SEVERAL_QUESTIONS).encode(), Arrival())
    return decision


@fuzz
@given(damaged(SEVERAL_QUESTIONS))
def test_body_with_several_questions_is_read_or_rejected(several, sent):
    with suppress(Rejected):
        questions = read_decide(several, json.dumps(sent).encode(), Arrival()).questions
        own, plan = sent.get("own_answers") or {}, sent["variables"]["plan"]
        assert {id: json.loads(each.own_answer) for id, each in questions.items()} == dict.fromkeys(TRIAGE) | own
        text = plan if isinstance(plan, str) else json.dumps(plan)
        assert questions["urgent"].wording.instructions == f"Is this urgent for a {text} customer?"
        assert list(questions["queue"].wording.options) == list(sent["criteria"]["queue"])


@pytest.mark.parametrize("protocol", ["systemone", "openai-decisions"])
def test_damaged_reply_to_several_questions_gives_none_the_answer_of_another(protocol, tmp_path):
    judge = load(tmp_path, jev={"protocol": protocol}).oracles["jev"]
    # Each would be a usable answer to any of the questions, and no damage writes these numbers.
    right = {id: OracleAnswer.yes_no(p) for id, p in (("x", 0.613), ("y", 0.727), ("z", 0.839))}
    asked = tuple(Asked(id, QUESTIONS[1], "f") for id in right)

    @fuzz
    @given(st.data(), st.sets(st.sampled_from("xyz"), min_size=1))
    def check(data, kept):
        answered = [(each, right[each.id]) for each in asked if each.id in kept]
        body = json.dumps(data.draw(damaged(judge.protocol.write_reply(answered, "m-1")))).encode()
        reading = read_reply(judge, Call(path="", asked=asked), Reply(200, body))
        for id, answer in zip(right, reading.answers, strict=False):
            assert answer == right[id] or answer not in right.values()
        assert_recordable(b"1", asked, reading)

    check()


@fuzz
@given(
    damaged(
        [{"consult_id": "a", "grader": "g", "truth": 1}, {"key": 1, "decision": "d", "grader": "g", "correct": True}]
    )
)
def test_outcomes_are_read_or_rejected(sent):
    with suppress(Rejected):
        lines = outcome_lines(read_outcomes(json.dumps(sent).encode()), 0).splitlines()
        assert [json.loads(line)["type"] for line in lines] == ["outcome"] * len(sent)


@fuzz
@given(
    st.integers(200, 599),
    st.binary(max_size=40)
    | damaged({"error": {"message": "x", "code": 404, "details": [{}]}}).map(json.dumps).map(str.encode),
)
def test_any_error_reply_gets_a_failure_reason(status, body):
    assert classify(VendorError.read(status, {}, body)) in FAILURES | {Reason.BAD_REQUEST, Reason.REFUSED}


@fuzz
@given(
    st.text(max_size=20),
    st.sampled_from(["Unknown model: jev-1", "the model x-1 does not exist"]),
    st.text(max_size=20),
)
def test_echoed_input_never_retires_a_pin(before, phrase, after):
    said = before + phrase + after
    body = {"detail": [{"msg": "Field required", "loc": [said], "input": {"message": said, "error": said}}]}
    assert classify(VendorError.read(422, {}, json.dumps(body).encode())) is Reason.BAD_REQUEST


@fuzz
@given(
    st.lists(
        st.sampled_from([b"--b", b"\r\n", b"--", b'Content-Disposition: form-data; name="request"', b"{}", b"x"]),
        max_size=16,
    )
)
def test_multipart_parts_always_add_up_to_the_body(pieces):
    for body in (b"".join(pieces), b'--b\r\nContent-Disposition: form-data; name="request"\r\n\r\n' + b"".join(pieces)):
        with suppress(ValueError):
            assert b"".join(multipart.split("multipart/form-data; boundary=b", body)[:3]) == body


@fuzz
@given(st.text(max_size=40) | st.integers().map("@{}".format), json_values)
def test_any_date_is_a_time_or_nothing(text, value):
    listing = {"data": [{"id": "m", "shutdown_date": value}]}
    for moment in (
        notices.in_reply({"Sunset": text}, value),
        notices.in_listing(listing, ("m",), 0),
        notices.in_listing(value, ("m",), 0),
    ):
        assert moment is None or timestamp(moment)
    assert notices.retry_after({"Retry-After": text}, 0) >= 0


toml_scalars = st.booleans() | st.integers(-9, 2**63 - 1) | st.floats() | st.text(max_size=9) | st.dates()


@fuzz
@given(
    damaged(
        config("http://127.0.0.1:9", log={"dir": "x", "mask": ["/a"]}),
        toml_scalars | st.lists(toml_scalars, max_size=2) | st.just({}),
    )
)
def test_configuration_is_loaded_or_refused(tmp_path, table):
    (tmp_path / "sidecar.toml").write_text(tomli_w.dumps(table), "utf-8")
    with suppress(BadInput):
        assert Loader(tmp_path / "sidecar.toml", {}).load().oracles


@fuzz
@given(st.text('ab01,.;"\n\r\t\0é', max_size=60), st.sampled_from(["utf-8", "utf-16", "cp1252"]))
def test_csv_is_read_and_accounted_for_or_refused(tmp_path, text, encoding):
    (tmp_path / "rows.csv").write_bytes(f"own_answer,oracle_answer,truth,confidence\na,b,b,1\n{text}".encode(encoding))
    with suppress(BadInput):
        loaded, _ = read_files(
            [tmp_path / "rows.csv"], Shape(), None, ReadOptions(), summary := ReadSummary(), needs_score=True
        )
        groups = [build_group(rows, ReadOptions()) for rows in loaded]
        assert summary.counts["rows"] == sum(map(len, groups)) + summary.counts["failed"]
