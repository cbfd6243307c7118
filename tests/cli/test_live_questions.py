"""The commands that call a live oracle, on a decision with several questions."""

import json

import pytest

from tests.support.harness import read_log, write_config
from tests.support.oracle import replies
from tests.support.triage import QUESTIONS, decide_all, triage

OWN = {"queue": "other", "severity": 3, "page": False}
BACKFILL = ("backfill", "--decision", "triage", "--out", "new", "--rate", "5000")


@pytest.fixture
def logged(start, oracle):
    """Three tickets, with a truth for `queue` and a complaint about `page`."""

    async def logged(fields=None, **config):
        sidecar = await start(**triage() | config)
        for number in range(3):
            sent = {"own_answers": OWN, "variables": {"plan": f"plan{number}"}, **(fields or {})}
            graded = {"consult_id": (await decide_all(sidecar, f"ticket {number}", **sent)).json["consult_id"]}
            graded["grader"] = "support-team"
            await sidecar.outcome([{**graded, "question": "queue", "truth": "billing"}])
            await sidecar.outcome([{**graded, "question": "page", "correct": False}])
        before, oracle.seen = oracle.seen, []
        return before

    return logged


def asked(oracle):
    return [list(seen.json["questions"]) for seen in oracle.seen]


def leaving_out(oracle, name):
    async def behave(request):
        reply = json.loads((await oracle.answers(request)).body)
        reply["answers"].pop(name, None)
        return await replies(200, reply)(request)

    return behave


@pytest.mark.parametrize(("protocol", "calls"), [("systemone", 3), ("openai-chat", 9)])
async def test_backfill_sends_the_same_requests_and_carries_outcomes(
    protocol, calls, logged, oracle, cli_beside, tmp_path
):
    questions = QUESTIONS | {"queue": QUESTIONS["queue"] | {"criteria": "request"}}
    criteria = {"criteria": {"queue": {"billing": "", "other": ""}}}
    before = await logged(criteria, jev={"protocol": protocol}, **triage(questions))
    ran = await cli_beside(*BACKFILL, "consults", "--concurrency", "1")
    assert (ran.code, f"in {calls} calls" in ran.out, len(oracle.seen)) == (0, True, calls)
    assert sorted(seen.body for seen in oracle.seen) == sorted(seen.body for seen in before)
    for consult in read_log(tmp_path / "new", "consult"):
        assert {name: each["answer"] for name, each in consult["emitted"]["answers"].items()} == OWN | {"urgent": None}
    given = {(each["question"], each["ts"]) for each in read_log(tmp_path / "consults", "outcome")}
    carried = read_log(tmp_path / "new", "outcome")
    assert {(each["question"], each["judged"]) for each in carried} == given
    assert {(each["question"], each["truth"], each["about"]) for each in carried} == {
        ("queue", "billing", None),
        ("page", None, True),
    }


async def test_backfill_resumes_each_question_and_its_log_can_be_sent_again(logged, oracle, cli_beside, tmp_path):
    await logged()
    oracle.behave = leaving_out(oracle, "severity")
    ran = await cli_beside(*BACKFILL, "consults", "--question", "page")
    assert (ran.code, "3 rows are left (malformed: no answer to question severity)" in ran.out) == (3, True)
    assert asked(oracle) == [["urgent", "severity"]] * 3
    oracle.behave = None
    for flags, sent in (
        (["--question", "urgent"], []),
        (["--question", "page"], [["urgent", "severity"]] * 3),
        ([], [["queue"]] * 3),
        ([], []),
    ):
        oracle.seen = []
        assert ((await cli_beside(*BACKFILL, "consults", *flags)).code, asked(oracle)) == (0, sent)
    assert (await cli_beside("backfill", "new", "--decision", "triage", "--out", "newer")).code == 0
    assert asked(oracle) == [["queue", "urgent", "severity"]] * 3
    assert sorted(each["question"] for each in read_log(tmp_path / "newer", "outcome")) == ["page"] * 3 + ["queue"] * 3


async def test_hidden_variables_keep_back_only_the_questions_that_need_them(logged, oracle, cli_beside):
    await logged(log={"mask": ["/email"]})
    ran = await cli_beside(*BACKFILL, "consults")
    assert (ran.code, "3 consults were left out, since a mask hid their variables" in ran.err) == (2, True)
    assert (await cli_beside(*BACKFILL, "consults", "--question", "queue")).code == 0
    assert asked(oracle) == [["queue"]] * 3


async def test_backfill_reads_a_column_for_each_question_and_variable(oracle, cli_beside, tmp_path):
    write_config(tmp_path, oracle.url, **triage())
    (tmp_path / "rows.csv").write_text(
        "input,tier,own_answers.severity,truth.severity,truth.page,judged_at\n"
        "one,gold,3.0,1,TRUE,2026-01-02T03:04\n"
        "two,,2,2,no,2026-01-02T03:05\n"
    )
    flags = (*BACKFILL, "rows.csv", "--grader", "support-team")
    assert "--map variables.plan=COLUMN" in (await cli_beside(*flags)).err
    ran = await cli_beside(*flags, "--map", "variables.plan=tier")
    assert (ran.code, "1 rows were left out, since they have no variable plan" in ran.out) == (0, True)
    assert "no column own_answers.page" in ran.out
    (consult,) = read_log(tmp_path / "new", "consult")
    assert (consult["variables"], consult["emitted"]["answers"]["severity"]["answer"]) == ({"plan": "gold"}, 3)
    assert [(each["question"], each["truth"], each["judged"]) for each in read_log(tmp_path / "new", "outcome")] == [
        ("severity", 1, "2026-01-02T03:04:00.000000Z"),
        ("page", True, "2026-01-02T03:04:00.000000Z"),
    ]


async def test_plain_columns_are_about_the_named_question(oracle, cli_beside, tmp_path):
    write_config(tmp_path, oracle.url, **triage())
    (tmp_path / "rows.csv").write_text("input,own_answer,truth,grader,variables.plan\none,3,1,support-team,gold\n")
    ran = await cli_beside(*BACKFILL, "rows.csv")
    assert (ran.code, "name that with --question" in ran.err, oracle.seen) == (2, True, [])
    assert (await cli_beside(*BACKFILL, "rows.csv", "--question", "severity")).code == 0
    assert [(each["question"], each["truth"]) for each in read_log(tmp_path / "new", "outcome")] == [("severity", 1)]


async def test_audit_asks_one_question_as_its_oracle_knows_it(logged, oracle, cli_beside):
    await logged()
    audit = ("audit", "--decision", "triage", "--rate", "5000", "--question")
    ran = await cli_beside(*audit, "page")
    assert (ran.code, "audit the questions that it needs: urgent, severity" in ran.err) == (2, True)
    ran = await cli_beside(*audit, "urgent", "--json")
    assert (ran.code, asked(oracle)) == (0, [["urgent"]] * ran.json["calls"])
    wordings = {seen.json["questions"]["urgent"]["instructions"] for seen in oracle.seen}
    assert wordings == {f"Is this urgent for a plan{number} customer?" for number in range(3)}
    await cli_beside(*audit, "severity")
    assert oracle.seen[-1].json["state"].endswith("The correct answer is: 2")


@pytest.mark.parametrize(("protocol", "calls"), [("systemone", 3), ("openai-chat", 5)])
async def test_doctor_asks_as_the_sidecar_would(protocol, calls, oracle, cli_beside, tmp_path):
    write_config(tmp_path, oracle.url, jev={"protocol": protocol}, **triage())
    ran = await cli_beside("doctor", "--live")
    assert (ran.code, f"Making {calls} calls" in ran.out, len(oracle.seen)) == (0, True, calls)
    assert any(b"for a example customer" in seen.body for seen in oracle.seen)
    assert "question severity, oracle jev: answered 1 with top_probability 0.95" in ran.out
    assert "question page, oracle jev: worked out as true with top_probability 0.926" in ran.out


async def test_doctor_names_the_question_that_got_no_answer(oracle, cli_beside, tmp_path):
    write_config(tmp_path, oracle.url, **triage())
    oracle.behave = leaving_out(oracle, "severity")
    ran = await cli_beside("doctor", "--live")
    assert (ran.code, "failed: decision triage, question severity, oracle jev: malformed" in ran.out) == (1, True)
    assert "not worked out, since question severity ended in malformed" in ran.out


async def test_backfill_skips_a_question_that_was_logged_under_another_numbering(logged, oracle, cli_beside, tmp_path):
    await logged()
    write_config(tmp_path, oracle.url, **triage(QUESTIONS | {"severity": QUESTIONS["severity"] | {"first_level": 0}}))
    cause = "3 consults were left out for decision triage, question severity, since they were not logged with first_"
    ran = await cli_beside(*BACKFILL, "consults", "--question", "severity")
    assert (ran.code, cause in ran.err, oracle.seen) == (2, True, [])
    ran = await cli_beside(*BACKFILL, "consults")
    assert (ran.code, cause in ran.out) == (0, True)
    # It is still asked for the sake of `page`, with no own answer.
    for consult in read_log(tmp_path / "new", "consult"):
        assert [consult["emitted"]["answers"][name]["answer"] for name in ("severity", "queue")] == [None, "other"]
    ran = await cli_beside("compare", "consults", "new", "--question", "severity")
    assert (ran.code, "A numbers its levels from 1 and B from 0" in ran.err) == (2, True)
