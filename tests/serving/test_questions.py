"""Several questions in one consult, and what the oracle suggests."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.harness import GATE, eventually
from tests.support.oracle import PIN, hangs, replies
from tests.support.triage import QUESTIONS, decide_all, triage

ONE_CALL, A_CALL_EACH = ["systemone", "openai-decisions"], ["openai-chat", "openai-responses", "classifier"]


def reasons(reply):
    return {name: answer["reason"] for name, answer in reply.json["answers"].items()}


def edited(oracle, edit):
    async def behave(request):
        reply = json.loads((await oracle.answers(request)).body)
        edit(reply)
        return web.json_response(reply)

    oracle.behave = behave


def with_backup(backup, **more):
    oracles = {"backup": {"url": backup.url, "pin": PIN, "probe": False}}
    return {"oracles": oracles, **triage(oracles=["jev", "backup"], **more)}


@pytest.mark.parametrize("protocol", ONE_CALL + A_CALL_EACH)
async def test_each_question_is_settled_on_its_own(protocol, start, oracle):
    sidecar = await start(jev={"protocol": protocol}, **triage())
    reply = await decide_all(sidecar)
    answers = reply.json["answers"]
    assert (reply.json["reason"], len(oracle.seen)) == ("answered", 1 if protocol in ONE_CALL else 3)
    assert {name: (each["answer"], each["source"], each["reason"]) for name, each in answers.items()} == {
        "queue": ("billing", "oracle", "applied"),
        "urgent": (None, "own", "unmeasured"),
        "severity": (None, "own", "unmeasured"),
        "page": (True, "oracle", "applied"),
    }
    severity = answers["severity"]["suggestion"]
    assert (severity["answer"], severity["mean"]) == (1, pytest.approx(1.075))
    assert severity["distribution"] == pytest.approx({"1": 0.95, "2": 0.025, "3": 0.025})
    assert answers["page"]["suggestion"]["top_probability"] == pytest.approx(0.95 * 0.975)
    assert not any(b"Page someone" in each.body for each in oracle.seen)


async def test_the_log_and_the_counters_have_each_question(start):
    sidecar = await start(**triage())
    await decide_all(sidecar, variables={"plan": "gold", "email": "not declared"})
    (record,) = sidecar.records()
    (leg,) = record["legs"]
    assert (record["reason"], leg["reason"], leg["gate"], record["variables"]) == (
        "answered",
        "answered",
        None,
        {"plan": "gold"},
    )
    assert [(q["id"], q["reason"], q["own_answer"], q["oracle_answer"], "gate" in q) for q in leg["questions"]] == [
        ("queue", "applied", "other", "billing", True),
        ("urgent", "unmeasured", None, True, False),
        ("severity", "unmeasured", None, 1, False),
        ("page", "applied", None, True, True),
    ]
    assert leg["questions"][2]["options"] == [1, 2, 3]
    assert record["emitted"]["answers"]["page"] == {
        "answer": True,
        "source": "oracle",
        "reason": "applied",
        "oracle": "jev",
    }
    assert await sidecar.metric("consults_total", decision="triage", reason="answered") == 1
    assert await sidecar.metric("questions_total", question="page", reason="applied") == 1
    assert await sidecar.metric("gate_unfit", decision="triage") == 0


async def test_calls_go_side_by_side_and_one_that_hangs_costs_only_its_own_question(start, oracle):
    all_have_come = asyncio.Event()

    async def behave(request):
        if oracle.under_way == 3:
            all_have_come.set()
        await all_have_come.wait()
        return await (hangs if b"How bad" in await request.read() else oracle.answers)(request)

    oracle.behave = behave
    sidecar = await start(jev={"protocol": "openai-chat", "deadline_ms": 700}, **triage())
    wanted = {"queue": "applied", "urgent": "unmeasured", "severity": "timeout", "page": "timeout"}
    assert reasons(reply := await decide_all(sidecar)) == wanted
    assert "suggestion" not in reply.json["answers"]["page"]


async def test_unusable_answer_costs_no_other_and_a_fallback_gets_only_what_is_left(start, oracle, backup):
    edited(oracle, lambda reply: reply["answers"].pop("queue"))
    sidecar = await start(**with_backup(backup))
    reply = await decide_all(sidecar)
    assert list(backup.seen[0].json["questions"]) == ["queue"]
    said_by = {name: each["suggestion"]["oracle"] for name, each in reply.json["answers"].items()}
    assert said_by == {"queue": "backup", "urgent": "jev", "severity": "jev", "page": "jev"}
    assert (reasons(reply)["queue"], reasons(reply)["page"]) == ("unmeasured", "applied")


async def test_a_rule_is_worked_out_from_one_oracle_and_what_is_asked_again_overrides_nothing(start, oracle, backup):
    edited(oracle, lambda reply: reply["answers"].pop("severity"))
    oracle.p = 0.1
    sidecar = await start(**with_backup(backup, gates={"backup": {"urgent": GATE, "page": GATE}}))
    answers = (await decide_all(sidecar)).json["answers"]
    assert list(backup.seen[0].json["questions"]) == ["urgent", "severity"]
    assert (answers["page"]["answer"], answers["urgent"]["answer"], answers["urgent"]["suggestion"]["answer"]) == (
        True,
        None,
        False,
    )
    logged = {each["id"]: each["reason"] for each in sidecar.records()[0]["legs"][1]["questions"]}
    assert logged == {"urgent": "shadow", "severity": "unmeasured", "page": "applied"}


async def test_a_rule_is_not_worked_out_from_two_models(start, oracle):
    async def behave(request):
        oracle.model = "jev-next" if b"urgent" in await request.read() else PIN
        return await oracle.answers(request)

    oracle.behave = behave
    assert reasons(await decide_all(await start(jev={"protocol": "openai-chat"}, **triage())))["page"] == "malformed"


async def test_a_rule_needs_distributions(start):
    sidecar = await start(jev={"protocol": "anthropic"}, queue={"gates": None}, **triage(gates={}))
    assert reasons(await decide_all(sidecar)) == dict.fromkeys(QUESTIONS, "unmeasured") | {"page": "malformed"}


async def test_a_rule_may_build_on_another(start):
    questions = {"wake": {"type": "yes_no", "instructions": "Wake?", "when": {"page": True, "queue": "billing"}}}
    answers = (await decide_all(await start(**triage(questions | QUESTIONS)))).json["answers"]
    assert answers["wake"]["suggestion"]["top_probability"] == pytest.approx(0.95 * 0.975 * 0.95)


@pytest.mark.parametrize(("kept", "reason"), [(2, "unmeasured"), (1, "malformed")])
async def test_answers_with_no_names_count_by_place_only_if_none_is_missing(kept, reason, start, oracle):
    edited(oracle, lambda reply: reply.update(answers=[each | {"name": None} for each in reply["answers"][-kept:]]))
    questions = {name: {"type": "yes_no", "instructions": name} for name in ("spam", "rude")}
    sidecar = await start(jev={"protocol": "openai-decisions"}, **triage(questions))
    assert reasons(await decide_all(sidecar, own_answers={})) == {"spam": reason, "rude": reason}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, "upstream_error"),
        ({"mode": "shadow"}, "shadow"),
        ({"mode": "off"}, "disabled"),
        ({"precondition": "`false`"}, "precondition"),
    ],
)
async def test_with_no_answer_every_own_answer_comes_back(changes, reason, start, oracle):
    oracle.behave = replies(500, {})
    reply = (await decide_all(await start(**triage(**changes)), own_answers={"page": False, "queue": [1.0]})).json
    assert reply["reason"] == reason
    own = {"queue": [1.0], "urgent": None, "severity": None, "page": False}
    assert reply["answers"] == {name: {"answer": each, "source": "own", "reason": reason} for name, each in own.items()}


async def test_shadow_logs_every_question_after_the_reply(start):
    await decide_all(sidecar := await start(**triage(mode="shadow")), own_answers={"page": True})
    await eventually(sidecar.records)
    logged = {each["id"]: each["reason"] for each in sidecar.records()[0]["legs"][0]["questions"]}
    assert logged == {"queue": "shadow", "urgent": "shadow", "severity": "shadow", "page": "agreed"}


@pytest.mark.parametrize(("own", "reason"), [("other", "shadow"), ("billing", "agreed")])
async def test_advise_waits_and_suggests_but_never_overrides(own, reason, start):
    reply = (await (await start(queue={"mode": "advise"})).decide(own_answer=own)).json
    assert (reply["answer"], reply["source"], reply["reason"]) == (own, "own", reason)
    assert reply["suggestion"] == {
        "oracle": "jev",
        "model": PIN,
        "answer": "billing",
        "top_probability": 0.95,
        "margin": 0.9,
        "confidence": 0.95,
        "distribution": {"billing": 0.95, "other": 0.05},
    }


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"own_answers": {"qeue": "other"}}, "'own_answers' names 'qeue'; it may name: queue, urgent"),
        ({"own_answers": ["other"]}, "must be an object"),
        ({"own_answer": "other"}, "takes 'own_answers'"),
        ({"variables": {}}, "'variables' lacks 'plan'"),
        ({"variables": {"plan": ["gold"]}}, "must be text or a number"),
        ({"variables": {"plan": "x" * 5000}}, "at most 4,096 bytes"),
        ({"criteria": {"queue": {"a": ""}}}, "has its own criteria"),
    ],
)
async def test_bad_request_names_its_cause_and_asks_nothing(fields, words, start, oracle):
    reply = await decide_all(await start(**triage()), **fields)
    assert (reply.status, words in reply.json["error"]["message"], oracle.seen) == (400, True, [])


@pytest.mark.parametrize(
    "jev",
    [
        {},
        {"protocol": "openai-chat"},
        {"protocol": "classifier", "hypothesis_template": "$instructions {}"},
        {
            "protocol": "json",
            "template": {"text": "$input", "ask": "Q: $instructions", "labels": "$options"},
            "read": {"answer": "result.label", "score": "result.score"},
        },
    ],
    ids=lambda jev: jev.get("protocol"),
)
async def test_a_variable_stays_text_and_leaves_the_fingerprint_alone(jev, start, oracle):
    sidecar = await start(jev=jev, **triage({"urgent": QUESTIONS["urgent"]}))
    for plan in ("gold", value := '$plan $input $options "\\'):
        await decide_all(sidecar, own_answers={}, variables={"plan": plan})
    assert json.dumps(f"a {value} customer")[1:-1].encode() in oracle.seen[1].body
    assert len({each["legs"][0]["questions"][0]["fingerprint"] for each in sidecar.records()}) == 1


@pytest.mark.parametrize("log", [{"inputs": "hash"}, {"mask": ["/email"]}], ids=["hash", "mask"])
async def test_variables_are_hidden_with_the_input(log, start, oracle):
    oracle.behave = replies(400, {"error": {"message": "cannot judge a platinum customer"}})
    await decide_all(sidecar := await start(log=log, **triage()), variables={"plan": "platinum"})
    assert "platinum" not in json.dumps(sidecar.records())
    assert b"platinum" in oracle.seen[0].body


async def test_criteria_by_request_are_by_question_and_keep_first_level(start, oracle):
    questions = QUESTIONS | {"severity": QUESTIONS["severity"] | {"criteria": "request"}}
    sidecar = await start(**triage(questions))
    answers = (await decide_all(sidecar, criteria={"severity": ["fine", "bad"]})).json["answers"]
    assert answers["severity"]["suggestion"]["distribution"] == {"1": 0.95, "2": 0.05}
    assert "question severity: a score needs criteria" in (await decide_all(sidecar)).json["error"]["message"]


async def test_first_level_changes_no_request(start, oracle):
    for first_level in (0, 1):
        question = QUESTIONS["severity"] | {"first_level": first_level}
        sidecar = await start(jev={"protocol": "openai-chat"}, queue={"question": question})
        assert (await sidecar.decide(own_answer=3)).json["answer"] == first_level
    assert oracle.seen[0].body == oracle.seen[1].body


@pytest.mark.parametrize(("question", "status"), [("page", 202), (None, 400), ("pager", 404)])
async def test_an_outcome_for_the_decision_must_name_one_of_its_questions(question, status, start):
    outcome = {"key": "T-1", "decision": "triage", "question": question, "truth": True, "grader": "support-team"}
    assert (await (await start(**triage())).outcome(outcome)).status == status


@pytest.mark.parametrize(
    ("protocol", "size", "calls"), [("classifier", 100_000, 3), ("classifier", 110_000, 0), ("systemone", 900_000, 1)]
)
async def test_input_whose_calls_could_never_fit_in_memory_is_refused(protocol, size, calls, start, oracle):
    sidecar = await start(jev={"protocol": protocol}, max_body_mb=1, max_buffered_mb=1, **triage())
    reply = await decide_all(sidecar, "x" * size)
    assert (reply.status, len(oracle.seen)) == (200 if calls else 413, calls)
    assert calls or "in 3 calls, so max_buffered_mb (1) allows it 104,857 bytes" in reply.json["error"]["message"]


async def test_large_inputs_with_a_call_for_each_question_take_turns(start, oracle):
    async def counts(request):
        under_way.append(oracle.under_way)
        return await oracle.answers(request)

    under_way, oracle.behave, oracle.delay_s = [], counts, 0.02
    sidecar = await start(jev={"protocol": "classifier"}, max_body_mb=1, max_buffered_mb=1, **triage())
    replied = await asyncio.gather(*(decide_all(sidecar, "x" * 100_000) for _ in range(6)))
    assert ([each.status for each in replied], len(under_way), max(under_way) <= 3) == ([200] * 6, 18, True)


async def test_variable_is_measured_in_utf8_however_it_is_escaped(start):
    sidecar = await start(**triage())
    for text, status in (("é" * 2048, 200), ("\x01" * 4096, 200), ("é" * 2048 + "x", 400)):
        assert (await decide_all(sidecar, variables={"plan": text})).status == status
