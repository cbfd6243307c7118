"""Fixtures, the check and the pytest plugin, for one of several questions, variables and a first level."""

import msgspec
import pytest

from sidecar.config.loader import Loader
from sidecar.core.answer import SCALARS
from sidecar.core.when import When
from sidecar.evaluation.evidence.fixture import About, Fixture, Needed, described
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.server.lifecycle import running
from sidecar.workflows.check.contracts import contracts
from sidecar.workflows.replay.rows import replay
from sidecar.workflows.replay.stand_in import stand_in
from tests.check.test_replay import ORACLES, gated, not_passing, recorded_answers, row
from tests.check.test_replay import QUESTIONS as BY_TYPE
from tests.support.harness import DEAD_URL, GATE, caller, load, write_config
from tests.support.oracle import PIN
from tests.support.triage import QUESTIONS, decide_all, triage

OWN = {"queue": "other", "urgent": False, "severity": 3, "page": False}
TRUTHS = {"queue": "billing", "urgent": True, "severity": 1, "page": True}
GATES = {"jev": dict.fromkeys(QUESTIONS, GATE)}


@pytest.fixture
def record(start, cli_beside, tmp_path):
    """Records a fixture for each of these questions, from tickets on all but the first of which the oracle is right."""

    async def record(*questions, flags=(), **config):
        sidecar = await start(**triage(gates=GATES) | config)
        for number in range(12):
            own = TRUTHS if number == 1 else OWN
            id = (await decide_all(sidecar, f"ticket {number}", own_answers=own)).json["consult_id"]
            graded = {"consult_id": id, "grader": "support-team"}
            truths = TRUTHS if number else OWN
            await sidecar.outcome([{**graded, "question": name, "truth": truth} for name, truth in truths.items()])
        for name in questions:
            paths = "--config", tmp_path / "sidecar.toml", "--out", tmp_path / name
            ran = await cli_beside("record", "--decision", "triage", "--question", name, *paths, *flags)
            assert ran.code == 0, ran.err

    return record


def failing(ran):
    return {result["name"]: result["detail"] for result in ran.json["results"] if result["status"] == "fail"}


@pytest.mark.parametrize("protocol", ["systemone", "openai-chat"])
@pytest.mark.parametrize("name", ["urgent", "severity", "page"])
async def test_each_question_is_recorded_and_passes_every_check(name, protocol, record, cli_beside, tmp_path):
    await record(name, jev={"protocol": protocol})
    ran = await cli_beside("check", name, "--json")
    assert (ran.code, ran.json["fixture"]["v"], ran.json["fixture"]["question_name"]) == (0, 3, name)
    assert "request" in {result["name"] for result in ran.json["results"]}
    rows = Fixture.read(tmp_path / name).rows
    assert [(each.oracle_answer, each.right_under_gate) for each in rows] == [(TRUTHS[name], n > 0) for n in range(12)]
    with open_source([str(tmp_path / name)], Query()) as source:
        assert [(group.id.question, group.labelled_rows) for group in source.groups] == [(name, 12)]


@pytest.mark.parametrize(
    ("name", "changed", "change", "says"),
    [
        ("page", "page", {"when": {"urgent": True}}, "`when` was changed"),
        ("page", "severity", {"instructions": "How dire?"}, "question severity, which the rule needs"),
        ("urgent", "urgent", {"instructions": "$plan in $land?", "variables": ["plan", "land"]}, "`variables`"),
        ("severity", "severity", {"first_level": 0}, "`first_level`"),
    ],
)
async def test_new_meaning_fails_even_after_a_relock(name, changed, change, says, record, cli_beside, tmp_path):
    await record(name)
    write_config(tmp_path, **triage(QUESTIONS | {changed: QUESTIONS[changed] | change}, gates=GATES))
    ran = await cli_beside("check", name, "--json", "--relock")
    assert (ran.code, says in failing(ran)["question"]) == (1, True)


async def test_other_questions_may_come_go_and_move(record, cli_beside, tmp_path):
    await record("page")
    spam = {"type": "yes_no", "instructions": "Spam in $land?", "variables": ["land"]}
    write_config(tmp_path, **triage({"spam": spam} | {id: QUESTIONS[id] for id in ("severity", "page", "urgent")}))
    assert (await cli_beside("check", "page")).code == 0
    write_config(tmp_path, **triage({"spam": spam}))
    ran = await cli_beside("check", "page")
    assert (ran.code, "has no question 'page'" in ran.out) == (3, True)


async def test_rule_is_worked_out_again_from_locked_answers(record, cli_beside, tmp_path, monkeypatch):
    await record("page")
    with monkeypatch.context() as patch:
        patch.setattr(When, "_allowed_by", lambda *_: {1: 0.99})
        assert "top_probability" in failing(await cli_beside("check", "page", "--json"))["parsed"]
    rows = tmp_path / "page" / "verdicts.jsonl"
    recorded = rows.read_text()
    for old, new, part in (('"true":0.95', '"true":0.96', "oracle's answer"), ("gold", "free", "input")):
        rows.write_text(recorded.replace(old, new, 1))
        assert f"the {part} of row" in failing(await cli_beside("check", "page", "--json"))["lock"]


async def test_precondition_still_reads_the_other_questions_own_answers(record, cli_beside, tmp_path):
    await record("page", **triage(precondition="own_answers.queue != null && variables.plan == 'gold'"))
    assert sum(each.right_under_gate for each in Fixture.read(tmp_path / "page").rows) == 11
    assert (await cli_beside("check", "page")).code == 0


async def test_withdrawal_fails_only_its_own_question(record, cli_beside, tmp_path):
    await record("page", "queue")
    gate = load(tmp_path, **triage(gates=GATES)).decisions["triage"].question("page").gate_name("jev")
    (folder := tmp_path / "consults" / "withdrawals" / "triage" / "jev").mkdir(parents=True)
    (folder / f"{gate.id}-1.withdrawn.json").write_text("{}")
    assert list(failing(await cli_beside("check", "page", "--json"))) == ["not withdrawn"]
    assert (await cli_beside("check", "queue")).code == 0


async def test_rule_is_recorded_from_a_fallback(record, cli_beside):
    first = {"url": DEAD_URL, "pin": PIN, "probe": False, "retries": 0}
    cascade = triage(oracles=["first", "jev"])
    await record("page", flags=("--oracle", "jev"), oracles={"first": first}, **cascade)
    ran = await cli_beside("check", "page", "--json")
    assert (ran.code, ran.json["fixture"]["behind"]) == (0, ["first"])


@pytest.mark.parametrize(("mask", "on_another_plan"), [([], "malformed"), (["/email"], "applied")])
async def test_fixtures_answer_a_decision_together(mask, on_another_plan, record, tmp_path, stack):
    await record("page", "queue", log={"mask": mask})

    async def answers(*fixtures, **fields):
        offline = stack.enter_context(stand_in(Loader(tmp_path / "sidecar.toml", {}), fixtures, None))
        served = await stack.enter_async_context(running(offline.load(), offline.transports))
        reply = await decide_all(await caller(stack, served.url), "ticket 3", own_answers=OWN, **fields)
        return reply.json["answers"]

    both = tmp_path / "page", tmp_path / "queue"
    assert {name: each["answer"] for name, each in (await answers(*both)).items()} == TRUTHS
    assert {name: each["answer"] for name, each in (await answers(both[0])).items()} == TRUTHS | {"queue": "other"}
    assert (await answers(*both, variables={"plan": "free"}))["page"]["reason"] == on_another_plan


def about(question):
    return About(
        decision=question.decision,
        question_name=question.name or msgspec.UNSET,
        oracle="jev",
        requested_model=PIN,
        model=PIN,
        fingerprint=question.fingerprints["jev"],
        question=described(question),
        own_version=None,
        grader="support-team",
        consulted=("2026-01-01", "2026-01-01"),
        date="2026-01-02",
    )


def scores(answer):
    return {name: getattr(answer, name) for name in (*SCALARS, "distribution")}


@pytest.mark.parametrize("first_level", [1, -5])
@pytest.mark.parametrize("oracle", ORACLES)
def test_score_with_a_first_level_keeps_every_contract_under_question(oracle, first_level, tmp_path):
    answers = [each.renumbered(first_level) for each in recorded_answers(gated(tmp_path, oracle, "score"), 20)]
    gates = {"jev": GATE | {"scalar": "confidence"} if oracle == "anthropic" else GATE}
    question = BY_TYPE["score"] | {"first_level": first_level}
    settings = load(tmp_path, jev=ORACLES[oracle], queue={"question": question, "gates": gates})
    rows = tuple(row(n, each.value, **scores(each)) for n, each in enumerate(answers))
    fixture = Fixture(about(settings.decisions["queue"].question()), rows)
    assert not_passing({each.name: each for each in contracts(fixture, settings, replay(fixture, settings))}) == []


@pytest.mark.parametrize("oracle", ["systemone", "openai-decisions", "openai-chat", "openai-responses", "classifier"])
def test_rule_gives_the_very_same_score_from_awkward_answers(oracle, tmp_path):
    rule = [{"choice": ["bug", "other"], "yes_no": True}, {"score": [1, 2, 5]}]
    questions = BY_TYPE | {"score": BY_TYPE["score"] | {"first_level": 1}, "page": QUESTIONS["page"] | {"when": rule}}
    parts = {type: recorded_answers(gated(tmp_path, oracle, type), 60) for type in BY_TYPE}
    parts["score"] = [each.renumbered(1) for each in parts["score"]]
    settings = load(tmp_path, jev=ORACLES[oracle], **triage(questions))
    page, rows = settings.decisions["triage"].question("page"), []
    for number, answers in enumerate(zip(*parts.values(), strict=True)):
        if all(each.distribution for each in answers):
            said = dict(zip(parts, answers, strict=True))
            worked_out = page.when.answer({name: each.distribution for name, each in said.items()})
            if worked_out is None:
                continue
            needs = {name: Needed(oracle_answer=each.value, **scores(each)) for name, each in said.items()}
            rows.append(row(number, worked_out.value, own=number % 2 == 0, needs=needs, **scores(worked_out)))
    fixture = Fixture(about(page), tuple(rows))
    found = {each.name: each for each in contracts(fixture, settings, replay(fixture, settings))}
    assert not_passing(found) == []
    assert f"{len(rows)} ended in below_threshold" in found["fails open: below threshold"].detail


async def test_one_question_with_variables_is_recorded_in_the_new_version(start, cli_beside, tmp_path):
    sidecar = await start(queue={"question": QUESTIONS["urgent"]})
    for number in range(12):
        id = (await sidecar.decide(f"ticket {number}", number == 1, variables={"plan": "gold"})).json["consult_id"]
        await sidecar.outcome({"consult_id": id, "grader": "support-team", "truth": number > 0})
    assert (await cli_beside("record", "--decision", "queue", "--out", "fixture")).code == 0
    ran = await cli_beside("check", "fixture", "--json")
    assert (ran.code, ran.json["fixture"]["v"], "question_name" in ran.json["fixture"]) == (0, 3, False)


@pytest.mark.parametrize("protocol", ["systemone", "openai-chat"])
async def test_no_failure_lets_a_rule_apply_though_unsure_parts_make_it_sure(protocol, tmp_path, stack):
    parts = {f"part{n}": {"type": "yes_no", "instructions": f"Part {n}?"} for n in range(5)}
    page = QUESTIONS["page"] | {"when": dict.fromkeys(parts, True)}
    questions = QUESTIONS | parts | {"page": page}
    gates = {"jev": dict.fromkeys(questions, GATE | {"threshold": 0.6}) | {"severity": GATE | {"threshold": 0.2}}}
    path = write_config(tmp_path, jev={"protocol": protocol}, **triage(questions, gates=gates))
    offline = stack.enter_context(stand_in(Loader(path, {}), [], "below_threshold"))
    sidecar = await caller(stack, (await stack.enter_async_context(running(offline.load(), offline.transports))).url)
    for own, reason in ((True, "agreed"), (False, "below_threshold"), (None, "below_threshold")):
        answers = (await decide_all(sidecar, own_answers=OWN | {"page": own, "severity": 1})).json["answers"]
        assert (answers["page"]["answer"], answers.pop("page")["reason"]) == (own, reason)
        assert {each["reason"] for each in answers.values()} == {"below_threshold"}


@pytest.mark.slow
async def test_plugin_serves_decide_all(record, pytester, tmp_path):
    await record("page", "queue")
    pytester.makeini(f"[pytest]\nsidecar_config = {tmp_path / 'sidecar.toml'}")
    pytester.makepyfile(f"""
        import pytest

        def ask(sidecar):
            result = sidecar.client.decide_all("triage", "ticket 3", own_answers={OWN!r}, variables={{"plan": "gold"}})
            return {{name: (result.answers[name].answer, result.answers[name].reason) for name in {list(OWN)!r}}}

        def test_failing(sidecar_failing):
            assert ask(sidecar_failing) == {{name: (own, sidecar_failing.reason) for name, own in {OWN!r}.items()}}

        @pytest.mark.sidecar(replay={[str(tmp_path / name) for name in ("page", "queue")]!r})
        def test_recorded(sidecar_replay):
            assert ask(sidecar_replay) == {{name: (truth, "applied") for name, truth in {TRUTHS!r}.items()}}
    """)
    pytester.runpytest_subprocess("-p", "no:asyncio", "-p", "no:schemathesis").assert_outcomes(passed=6)
