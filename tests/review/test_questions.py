"""Each of a decision's questions is reviewed, graded and compared on its own, from a real sidecar's log."""

import csv
import re
import shlex
import tomllib
from datetime import UTC, datetime
from functools import partial

import aiohttp
import pytest

from sidecar.config.settings import Address
from sidecar.core.encodings import pretty
from sidecar.core.withdrawal import Entry, Withdrawal
from sidecar.evaluation.grading.rule import Rule
from sidecar.server import listener
from sidecar.workflows.review.opening import ReviewRequest
from sidecar.workflows.review.server import serving
from sidecar.workflows.review.service import ReviewService
from tests.support.harness import GATE, eventually, load, read_log
from tests.support.triage import QUESTIONS, decide_all, triage

pytestmark = pytest.mark.slow

HALF = ("--max-harm", "0.5")
REVIEW = ("review", "--decision", "triage", "--grader", "ann", *HALF)


class Triage:
    def __init__(self, directory, start):
        self.directory, self._start = directory, start

    async def start(self, questions=QUESTIONS, log=None, **decision):
        changes = triage(questions, **{"mode": "shadow", "gates": {}, **decision}) | {"log": log or {}}
        self.sidecar = await self._start(**changes)
        self.settings = load(self.directory, **changes)

    async def consults(self, count, name="ticket", **fields):
        replies = [await decide_all(self.sidecar, f"{name} {number}", **fields) for number in range(count)]
        ids = [reply.json["consult_id"] for reply in replies]
        await eventually(lambda: set(ids) <= {each["id"] for each in self.sidecar.records()})
        return ids

    async def label(self, ids, question, truth):
        outcomes = [{"consult_id": id, "question": question, "truth": truth, "grader": "ann"} for id in ids]
        stored = len(self.sidecar.records("outcome"))
        await self.sidecar.outcome(outcomes)
        await eventually(lambda: len(self.sidecar.records("outcome")) == stored + len(ids))

    def review(self, question):
        settings = self.settings
        about = {"decision": settings.decision("triage"), "question_name": question, "oracle": settings.oracles["jev"]}
        return ReviewService(ReviewRequest(settings=settings, grader="ann", rule=Rule(max_harm=0.5), **about))


@pytest.fixture
def app(tmp_path, start):
    return Triage(tmp_path, start)


@pytest.fixture
async def labelled(app, oracle):
    """`page` abstains, and is wrong in 1 of 40 cases where it says no and in 3 of 10 where it says yes."""
    await app.start()
    yes = await app.consults(10, "loud")
    oracle.p = 0.05
    no = await app.consults(40, "quiet")
    await app.label(yes[3:] + no[:1], "page", True)
    await app.label(yes[:3] + no[1:], "page", False)
    await app.label(yes, "urgent", True)
    await app.label(no, "urgent", False)
    return app


def by_question(ran):
    return {group["question"]: group for group in ran.json["groups"]}


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


async def test_grade_reports_every_question_under_a_heading_and_says_what_the_gates_do_not_certify(labelled, cli):
    ran = cli("grade", *HALF, "--html", "report.html")
    headed = dict(re.findall(r"^Decision triage, question (\w+)\n=+\n(\w+)", ran.out, re.MULTILINE))
    assert headed == {"page": "Ship", "queue": "Nothing", "severity": "Nothing", "urgent": "Ship"}
    for text in (ran.out, (labelled.directory / "report.html").read_text()):
        assert all(words in text for words in ("its own 5%", "do not certify an action", "question urgent"))
    assert "Grade page for that" in cli("grade", *HALF, "--question", "urgent").out


async def test_when_question_that_always_abstains_ships_on_full_labels_with_its_error_by_answer(labelled, cli):
    flags = (*HALF, "--thresholds", "0.5", "--question", "page")
    groups = by_question(cli("grade", *HALF, "--thresholds", "0.5", "--json"))
    errors = {each["answer"]: (each["wrong"], each["cases"]) for each in groups["page"]["error_by_answer"]}
    assert (errors, groups["urgent"]["error_by_answer"]) == ({True: (3, 10), False: (1, 40)}, [])
    advice = re.search(r"as in (--cost \S+)\.", cli("grade", *flags).out)[1].split()
    assert cli("grade", *flags, *advice, "--json").group["gate"]["by_answer"] == {"true": None}
    assert "--question" in cli("grade", *HALF, *advice).err
    (labelled.directory / "sidecar.toml").unlink()
    assert "Error for each answer" in cli("grade", "consults", *flags).out


async def test_gate_is_written_for_one_question_and_its_line_puts_it_in_force(labelled, cli, oracle):
    refused = cli("grade", *HALF, "--write-gate", "page.json")
    assert (refused.code, "--question: page, queue, severity, urgent" in refused.err) == (2, True)
    written = cli("grade", *HALF, "--question", "page", "--write-gate", "page.json")
    gates = tomllib.loads(re.search(r"^  gates.*", written.err, re.MULTILINE)[0])["gates"]
    assert gates == {"jev": {"page": "page.json"}}
    await labelled.start(mode="enforce", gates=gates)
    answers = (await decide_all(labelled.sidecar)).json["answers"]
    assert [name for name, each in answers.items() if each["reason"] == "applied"] == ["page"]
    groups = by_question(cli("grade", *HALF, "--json"))
    assert [name for name, each in groups.items() if each["configured_gate"]] == ["page"]


async def test_withdrawal_puts_only_its_own_question_on_probation(labelled, cli):
    await labelled.start(mode="enforce", gates={"jev": {"page": GATE, "urgent": GATE}})
    name = labelled.settings.decision("triage").question("page").gate_name("jev")
    path = labelled.settings.log.directory / "withdrawals" / Entry(name, 1, "withdrawn").path
    path.parent.mkdir(parents=True)
    path.write_bytes(pretty(Withdrawal(ts=datetime.now(UTC), harm=None, question="page")))
    groups = by_question(cli("grade", *HALF, "--json"))
    assert [(groups[name]["verdict"], groups[name]["bar"]) for name in ("page", "urgent")] == [
        ("cannot_grade", 400),
        ("ship", 200),
    ]


async def test_compare_reports_every_question_or_the_one_that_is_named(labelled, cli):
    compare = partial(cli, "compare", "consults", "consults", "--decision", "triage")
    every = compare("--json")
    pairs = {name: each["pairs"] for name, each in every.json["questions"].items()}
    assert (every.code, pairs) == (3, {"page": 50, "queue": 0, "severity": 0, "urgent": 50})
    assert "Question urgent\n===============\nNo clear difference" in compare().out
    one = compare("--question", "page", "--json")
    assert (one.code, one.json["a"]["right"]) == (0, 46)
    fewer = compare("--where-b", "question=page", "--json").json["questions"]
    assert (fewer["page"]["pairs"], "only A has answers" in fewer["urgent"]["headline"]) == (50, True)
    cli(*REVIEW, "--question", "queue", "--export", "batch.csv")
    assert "a review chose" in compare("--json").json["questions"]["queue"]["headline"]


async def test_sheet_names_its_question_asks_as_each_case_did_and_earns_a_gate_though_all_abstain(app, cli):
    await app.start()
    for plan in ("gold", "=free $plan"):
        await app.consults(10, plan, variables={"plan": plan})
    refused = cli(*REVIEW, "--export", "batch.csv")
    assert (refused.code, "--question" in refused.err) == (2, True)
    said = cli(*REVIEW, "--question", "urgent", "--export", "batch.csv").out
    rows = rows_of(path := app.directory / "batch.csv")
    assert {(row["question"], row["input"].rpartition(" ")[0]) for row in rows} == {
        ("urgent", f"Question: Is this urgent for a {plan} customer?\n\n{plan}") for plan in ("gold", "=free $plan")
    }
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *((row | {"truth": "true"}).values() for row in rows)])
    commands = re.findall(r"^  sidecar (.*)", said, re.MULTILINE)
    assert [cli(*shlex.split(command)).code for command in commands] == [0, 0]
    assert (app.directory / "triage.urgent.gate.json").exists()


async def test_task_has_its_own_criteria_and_numbers_and_hides_masked_variables_and_other_answers(app):
    questions = QUESTIONS | {"severity": QUESTIONS["severity"] | {"criteria": "request"}}
    await app.start(questions, log={"mask": ["/email"]})
    await app.consults(1, criteria={"severity": ["calm", "dire"]})
    tasks = {}
    for name in ("urgent", "severity", "page"):
        with app.review(name) as review:
            tasks[name] = review.view("one").task
    assert tasks["urgent"].instructions == "Is this urgent for a [plan is hidden] customer?"
    assert [(each.value, each.description) for each in tasks["severity"].options] == [(1, "calm"), (2, "dire")]
    assert tasks["page"].instructions == "Page someone?\nplan: [plan is hidden]"
    assert not re.findall("urgent|severity", repr(tasks["page"]))


async def test_sheet_of_a_when_question_shows_the_variables_of_those_that_it_needs(app, cli):
    await app.start()
    plans = {(await app.consults(1, variables={"plan": plan}))[0]: plan for plan in ("gold", "<b>free")}
    cli(*REVIEW, "--question", "page", "--export", "page.csv")
    assert {row["consult_id"]: row["input"] for row in rows_of(app.directory / "page.csv")} == {
        id: f"Question: Page someone?\nplan: {plan}\n\nticket 0" for id, plan in plans.items()
    }


async def test_questions_with_one_wording_are_reviewed_side_by_side_with_their_own_plans_and_labels(app, cli):
    await app.start(dict.fromkeys(("queue", "team"), QUESTIONS["queue"]))
    [id] = await app.consults(1)
    with app.review("queue") as queue, app.review("team") as team:
        assert [each.view("one").task.consult_id for each in (queue, team)] == [id, id]
        queue.label("one", id, "other")
        assert (team.view("one").labels, team.view("one").undoable, queue.view("one").undoable) == (0, [], [id])
        team.label("one", id, "billing")
    labels = [(each["question"], each["truth"]) for each in read_log(app.settings.log.directory, "outcome")]
    assert sorted(labels) == [("queue", "other"), ("team", "billing")]
    assert len({each["plan"] for each in cli("grade", "--json").json["groups"]} - {None}) == 2


async def test_page_that_still_shows_another_question_labels_nothing(app):
    await app.start()
    [id] = await app.consults(1)
    bound = listener.bind(address := Address("127.0.0.1", 0))
    sent = {"session": "one", "shown": id, "has_task": True, "consult_id": id, "truth": True}
    with app.review("page") as review:
        async with serving(review, bound, "ann", None, lambda: None), aiohttp.ClientSession() as session:
            post = partial(session.post, f"{listener.url_of(address, bound)}/label")
            stale = await (await post(json=sent | {"question": "urgent"})).json()
            assert (stale["stored"], stale["task"]["question"]) == (False, '"Page someone?\\nplan: gold"')
            assert (await (await post(json=sent | {"question": stale["question"]})).json())["stored"]


async def test_review_under_a_gate_offers_only_that_questions_applied_overrides(app, oracle):
    gates = {"jev": {"urgent": GATE, "queue": GATE}}
    await app.start(mode="enforce", gates=gates, review_share=1)
    queue_only = await app.consults(1, "a", own_answers={"urgent": True})
    urgent_only = await app.consults(1, "b", own_answers={"queue": "billing"})
    for name, ids in (("queue", queue_only), ("urgent", urgent_only)):
        with app.review(name) as review:
            assert (review.queue.marked is not None, list(review.opened.ids.values())) == (True, ids)
    with app.review("page") as review:
        assert review.queue.marked is None
