"""Replay goes through the real parsers and the real log, and gives back exactly what was recorded."""

import json
import random
from contextlib import suppress

import msgspec
import pytest

from sidecar.core.consult import Asked
from sidecar.core.question import label
from sidecar.evaluation.evidence.fixture import About, Fixture, Row
from sidecar.protocols import PROTOCOLS
from sidecar.protocols.base import WRONG_SHAPE
from sidecar.protocols.systemone import SystemOne
from sidecar.store.writer import LogWriter
from sidecar.workflows.check.contracts import contracts
from sidecar.workflows.check.targets import gain, measure
from sidecar.workflows.replay.rows import replay
from tests.support.harness import QUESTION, load
from tests.support.logs import Log
from tests.support.oracle import PIN, chat_reply


def results(ran):
    return {result["name"]: result for result in ran.json["results"]}


def raises(*_, **__):
    raise RuntimeError("broken on purpose")


@pytest.mark.parametrize(
    ("part", "check"),
    [
        ("sidecar.core.records.consult_line", "logged"),
        ("sidecar.store.writer.LogWriter.append", "logged"),
        ("sidecar.protocols.systemone.SystemOne.read_answer", "parsed"),
    ],
)
def test_check_fails_when_one_part_raises(part, check, example, cli, monkeypatch):
    monkeypatch.setattr(part, raises)
    ran = cli("check", example, "--json")
    assert ran.code == 1
    assert results(ran)[check]["status"] == "fail"


@pytest.mark.parametrize(
    "spoil",
    [lambda line: b"", lambda line: line * 2, lambda line: line.replace(b'"margin"', b'"lost"')],
    ids=["dropped", "doubled", "without a score"],
)
def test_check_fails_when_the_log_holds_something_else(spoil, example, cli, monkeypatch):
    append = LogWriter.append
    monkeypatch.setattr(LogWriter, "append", lambda self, lines: append(self, spoil(lines)))
    assert results(cli("check", example, "--json"))["logged"]["status"] == "fail"


@pytest.mark.parametrize(("field", "wrong"), [("value", "other"), ("top_probability", 0.99)])
def test_check_fails_when_the_parser_reads_something_else(field, wrong, example, cli, monkeypatch):
    read = SystemOne.read_answer
    monkeypatch.setattr(
        SystemOne, "read_answer", lambda *given: msgspec.structs.replace(read(*given), **{field: wrong})
    )
    assert f"is read with {wrong!r}" in results(cli("check", example, "--json"))["parsed"]["detail"]


QUESTIONS = {
    "choice": {**QUESTION, "criteria": dict.fromkeys(["bug", "bug_report", "Other", "other"], "")},
    "yes_no": {"type": "yes_no", "instructions": "Spam?"},
    "score": {"type": "score", "instructions": "How bad?", "criteria": ["fine", "fine", *"abcdefghi"]},
}


def json_oracle(**read):
    return {"protocol": "json", "template": {"text": "$input"}, "read": read}


ORACLES = {
    **{name: {"protocol": name} for name in PROTOCOLS if name != "json"},
    "chat under a schema": {"protocol": "openai-chat", "constrain": "json_schema", "read": {"confidence": "sure"}},
    "json": json_oracle(answer="said", score="score", confidence="sure", model="model"),
    "json with probabilities": json_oracle(probabilities="shares", confidence="sure"),
    "json with expressions": json_oracle(answer="list[0].said", probabilities="list[-1] | shares", model="[model][0]"),
    "json with one path twice": json_oracle(answer="said", score="score", confidence="score"),
}


def vendor_reply(protocol, question, draw, is_json):
    """With scores as awkward as real ones: full precision, zeros, ties, a free sum, and options left out."""

    def share():
        return draw.choice([draw.random(), draw.random(), round(draw.random(), 2), 0.0, 0.5, 1.0])

    shares = {option: share() for option in draw.sample(question.options, draw.randint(1, len(question.options)))}
    said, sure = next(iter(shares)), share()
    by_label = {label(option): p for option, p in shares.items()}
    unscored = question.type == "choice" and draw.random() < 0.2
    if protocol == "systemone":
        answer = {"noul": share(), "choice": said, "confidence": sure, "probabilities": None if unscored else by_label}
        return {"answers": {"queue": answer}}
    if protocol == "openai-decisions":
        listed = None if unscored else [{"value": option, "probability": p} for option, p in shares.items()]
        answer = {"probability": share(), "choice": said, "confidence": sure, "probabilities": listed}
        return {"answers": [{"type": question.type.replace("yes_no", "predicate"), **answer}]}
    if protocol == "anthropic":
        return {"content": [{"type": "tool_use", "input": {"answer": said, "confidence": sure}}]}
    if protocol in ("openai-chat", "openai-responses"):
        total, ending = max(sum(by_label.values()), 1), '"' if is_json else "\n"
        answer = {name + ending: p / total or 1e-300 for name, p in by_label.items()}
        reply = chat_reply(*[{'{"answer":"': 1}, answer, {f',"sure":{sure}}}': 1}] if is_json else [answer])
        (choice,) = reply["choices"]
        part = {"type": "output_text", "text": choice["message"]["content"], "logprobs": choice["logprobs"]["content"]}
        return reply if protocol == "openai-chat" else {"output": [{"type": "message", "content": [part]}]}
    if protocol == "classifier":
        return [{"label": name, "score": p} for name, p in by_label.items()]
    fields = {"said": said, "score": shares[said], "sure": sure, "shares": by_label}
    return {**fields, "list": [fields]}


def recorded_answers(settings, count):
    protocol, question = settings.oracles["jev"].protocol, settings.decisions["queue"].question().wording
    draw, answers = random.Random(0), []
    for _ in range(20 * count):
        reply = protocol.open_reply(vendor_reply(protocol.name, question, draw, protocol.options.constrain))
        with suppress(*WRONG_SHAPE):
            answers.append(protocol.read_answer(reply.content, Asked("queue", question, "")))
        if len(answers) == count:
            return answers
    pytest.fail("the parser reads hardly any reply")


def row(number, said, own=None, truth=None, **more):
    input, own = msgspec.Raw(b'"text %d"' % number), msgspec.Raw(json.dumps(own).encode())
    return Row(
        id=str(number), input=input, own_answer=own, oracle_answer=said, truth=truth, right_under_gate=False, **more
    )


def rows_of(answers):
    fields = ("top_probability", "margin", "confidence", "distribution")
    return [row(n, each.value, **{name: getattr(each, name) for name in fields}) for n, each in enumerate(answers)]


def fixture_of(settings, rows):
    decision = settings.decisions["queue"]
    about = About(
        decision="queue",
        oracle="jev",
        requested_model=PIN,
        model=PIN,
        fingerprint=decision.question().fingerprints["jev"],
        question={"type": decision.question().wording.type, "criteria": decision.question().wording.criteria},
        own_version=None,
        grader="support-team",
        consulted=("2026-01-01", "2026-01-01"),
        date="2026-01-02",
    )
    return Fixture(about, tuple(rows))


def checked(settings, rows):
    fixture = fixture_of(settings, rows)
    return {result.name: result for result in contracts(fixture, settings, replay(fixture, settings))}


def not_passing(found):
    return [result for result in found.values() if result.status != "pass"]


def gated(directory, oracle, type, **gate):
    gates = {"jev": {**gate, "reason": "a test"}} if gate else None
    return load(directory, jev=ORACLES[oracle], queue={"question": QUESTIONS[type], "gates": gates})


@pytest.mark.parametrize("type", QUESTIONS)
@pytest.mark.parametrize("oracle", ORACLES)
def test_whatever_a_parser_once_read_is_replayed_with_the_very_same_scores(oracle, type, tmp_path):
    settings = gated(tmp_path, oracle, type)
    answers = recorded_answers(settings, 150)
    replayed = replay(fixture_of(settings, rows_of(answers)), settings)
    for answer, each in zip(answers, replayed, strict=True):
        assert msgspec.structs.replace(each.consult.legs[0].answer, distribution=answer.distribution) == answer


@pytest.mark.parametrize("type", QUESTIONS)
@pytest.mark.parametrize("oracle", ORACLES)
def test_contracts_hold_with_a_score_exactly_on_the_threshold(oracle, type, tmp_path):
    ungated = gated(tmp_path, oracle, type)
    answers = recorded_answers(ungated, 40)
    for scalar in ungated.oracles["jev"].protocol.scalars(ungated.decisions["queue"].question().wording):
        on_it = next(answer for answer in answers if 0 < (answer.score(scalar) or 0) < 1)
        for operator in (">=", ">"):
            settings = gated(tmp_path, oracle, type, scalar=scalar, operator=operator, threshold=on_it.score(scalar))
            assert not_passing(checked(settings, rows_of([on_it]))) == []


@pytest.mark.parametrize(("type", "threshold"), [("yes_no", 0.5), ("choice", 0)])
def test_gate_that_no_reply_can_miss_passes_and_says_so(type, threshold, tmp_path):
    settings = gated(tmp_path, "classifier", type, threshold=threshold)
    found = checked(settings, rows_of(recorded_answers(settings, 3)))
    assert not_passing(found) == []
    assert "under a stand-in gate" in found["fails open: below threshold"].detail


def test_paths_that_replay_cannot_follow_are_named(tmp_path):
    settings = gated(tmp_path, "json with expressions", "choice", threshold=0.9)
    assert (
        "read.probabilities, read.answer" in checked(settings, rows_of(recorded_answers(settings, 3)))["parsed"].detail
    )


@pytest.mark.parametrize(("type", "said"), [("choice", "bug_report"), ("yes_no", False), ("score", 3)])
@pytest.mark.parametrize("oracle", [name for name in PROTOCOLS if name != "anthropic"])
def test_row_with_a_score_and_no_distribution_is_replayed(oracle, type, said, tmp_path):
    settings = gated(tmp_path, oracle, type, threshold=0.93)
    assert replay(fixture_of(settings, [row(1, said, top_probability=0.93)]), settings)[0].applied


def test_gain_and_precision_count_each_effect_at_its_worst(tmp_path):
    criteria = dict.fromkeys("abc", "")
    settings = load(tmp_path, queue={"question": {**QUESTION, "criteria": criteria}})
    cases = [
        *[{"own": "a", "truth": "b"}] * 4,
        {"own": None, "truth": "c"},
        {"own": "a", "ruled_out": "b"},
        {"own": "a", "ruled_out": "a"},
        {"own": " B", "truth": "b"},
    ]
    rows = [row(n, "b", top_probability=0.95, **case) for n, case in enumerate(cases)]
    replayed = replay(fixture_of(settings, rows), settings)
    assert gain(replayed).estimate == (4 - 2) / 8
    assert measure("override_precision", replayed).estimate == 4 / (4 + 2)


def test_record_and_grade_give_one_gain_when_outcomes_say_only_wrong(tmp_path, cli):
    settings = load(tmp_path, queue={"question": {**QUESTION, "criteria": dict.fromkeys("abc", "")}})
    log, asked = (
        Log(tmp_path / "consults"),
        {"model": PIN, "fingerprint": settings.decisions["queue"].question().fingerprints["jev"]},
    )
    for _ in range(40):
        log.consult("a", "b", 0.95, truth="b", **asked)
        log.outcome(consult_id=log.consult("a", "b", 0.95, **asked), correct=False)
    for _ in range(20):
        log.consult("c", "c", 0.95, truth="c", **asked)
    gate = cli("grade", "--json", "--max-harm", "0.5").group["gate"]
    assert gate["fixed"] - gate["broken"] == 40
    assert "gain over the own answer 0.400" in cli("record", "--decision", "queue", "--out", "fixture").out
