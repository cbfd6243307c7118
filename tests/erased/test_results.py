"""Commands give the same results after an erasure, and nobody can erase their way into a gate."""

import csv
import json
import shutil

import pytest

from sidecar.cli.common import loader_for
from sidecar.store import segments
from sidecar.store.plans import PlanStore
from sidecar.workflows.inputs import logged_inputs
from sidecar.workflows.review.service import ReviewService
from tests.migrate.conftest import scene  # noqa: F401
from tests.support.erasing import age, by_id, erase
from tests.support.harness import read_log
from tests.support.logs import Log
from tests.support.pairs import AGREE, PairLog, every_twentieth, prices
from tests.support.shadow import Shadow
from tests.support.shared import ROOT

REVIEW = ("review", "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5")
#: These quote a key or an input, or are hashes of them.
PERSONAL = {"input", "key", "rows_hash", "notes"}


def a_third(record):
    return int(record["id"][-4:], 16) % 3 == 0


def figures(value):
    if isinstance(value, dict):
        return {name: figures(each) for name, each in value.items() if name not in PERSONAL}
    return list(map(figures, value)) if isinstance(value, list) else value


@pytest.fixture
def shadow(tmp_path):
    return Shadow(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("change", [erase, age])
@pytest.mark.parametrize(
    ("folder", "log", "commands"),
    [
        ("v1", "log", ["grade log", "grade log --max-harm 0.4"]),
        ("mirrors", ".", ["grade .", "compare . --where-a oracle=jev --where-b oracle=next --decision queue"]),
        ("v2", "shadow", ["grade shadow/log --max-harm 0.4", "grade shadow/log --max-error 0.3"]),
        ("v2", "shadow", ["compare shadow/log shadow/backfill --decision queue"]),
        ("v2/review", "log", ["grade log"]),
        ("v2/enforced", "log", ["watch --once", "watch --once --state new{}", "status --since 2026-01-01"]),
        ("questions", "consults", ["grade", "watch --once --state new{}"]),
    ],
)
def test_released_logs_give_the_same_results(cli, tmp_path, monkeypatch, folder, log, commands, change):
    monkeypatch.chdir(here := shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures") / folder)
    monkeypatch.setenv("JUDGE_API_KEY", "test")

    def results(run):
        ran = [cli(*each.format(run).split(), "--json") for each in commands]
        assert all(each.out for each in ran), ran
        return [(each.code, figures(each.json)) for each in ran]

    before = results(1)
    change(here / log, a_third)
    assert results(2) == before


def test_later_block_of_a_plan_has_the_order_that_it_would_have_had(shadow, cli, tmp_path):
    shadow.traffic(20)
    cli(*REVIEW, "--export", "first.csv")
    shadow.traffic(60)
    shutil.copytree(shadow.log.directory, tmp_path / "unerased")
    erase(shadow.log.directory, a_third)
    cli(*REVIEW, "--export", "second.csv")
    erased = PlanStore([str(shadow.log.directory)]).read()[-1]
    shutil.rmtree(shadow.log.directory)
    (tmp_path / "unerased").rename(shadow.log.directory)
    cli(*REVIEW, "--export", "third.csv")
    assert (len(erased.pool), erased.pool) == (40, PlanStore([str(shadow.log.directory)]).read()[-1].pool)


@pytest.mark.slow
def test_erased_case_does_not_block_a_review_and_counts_against_the_oracle(shadow, cli):
    for _ in range(60):
        shadow.consult("a", "b", 0.9, "b")
    with ReviewService(shadow.request()) as review:
        shown = review.view("one").task.consult_id
    erase(shadow.log.directory, by_id(shown))
    with ReviewService(shadow.request()) as review:
        assert shown not in shadow.label(review)
        assert review.view("one").progress.stage == "ships"
    graded = cli("grade", "--json").group
    assert (graded["verdict"], graded["gate"]["broken"]) == ("ship", 1)
    assert shown not in {each["consult_id"] for each in read_log(shadow.log.directory, "outcome")}


@pytest.mark.slow
def test_erasing_the_harmful_cases_before_a_review_ships_nothing(shadow, cli):
    shadow.traffic(120, harm=lambda score: 0.7)
    erase(
        shadow.log.directory,
        lambda record: shadow.truths[record["id"]] != record["legs"][0]["questions"][0]["oracle_answer"],
    )
    with ReviewService(shadow.request()) as review:
        assert shadow.label(review)
    assert cli("grade", "--json").group["gate"] is None


@pytest.mark.slow
def test_aged_cases_are_passed_over_and_labels_that_counted_still_do(shadow, cli, tmp_path):
    shadow.traffic(200)
    with ReviewService(shadow.request()) as review:
        labelled = shadow.label(review, 5)
    age(shadow.log.directory, lambda record: record["id"] < "c000100")
    assert cli(*REVIEW, "--export", "sheet.csv").code == 0
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig") as file:
        assert min(row["consult_id"] for row in csv.DictReader(file)) >= "c000100"
    with ReviewService(shadow.request()) as review:
        shadow.label(review)
    graded, plan = cli("grade", "--json").group, PlanStore([str(shadow.log.directory)]).read()[-1]
    assert (graded["verdict"], graded["gate"]["broken"]) == ("ship", 0)
    assert plan.passed_over and set(plan.passed_over).isdisjoint(labelled)


def test_guards_review_keeps_its_marks_and_leaves_out_what_it_cannot_show(shadow):
    shadow.configure(mode="enforce", review_share=0.5, gates={"jev": {"threshold": 0.5, "reason": "Test."}})
    gate = shadow.decision.question().gates["jev"]
    ids = [shadow.consult("a", "b", 0.9, "b", reason="applied", gate=gate, mode="enforce") for _ in range(30)]
    with ReviewService(shadow.request(max_harm=None)) as review:
        labelled, marked = shadow.label(review, 6), len(review.queue.rows)
        shown = review.view("one").task.consult_id
    erase(shadow.log.directory, by_id(shown, *ids[ids.index(labelled[-1]) :]))
    with ReviewService(shadow.request(max_harm=None)) as review:
        assert (review.queue.labels, len(shadow.label(review))) == (6, marked - 7)


@pytest.mark.parametrize("limit", [("--max-harm", 0.3), ("--max-error", 0.3)])
def test_erasing_tags_neither_hides_a_segments_harm_nor_lends_it_anothers_fixes(cli, tmp_path, limit):
    log = Log(tmp_path / "consults")
    for number in range(300):
        tenant, truth = ("acme", "ab"[number % 2]) if number < 100 else ("other", "b")
        log.consult(
            "a", "b", 0.9, truth=truth, key=f"{tenant} {truth} {number}", tags=b'{"tenant":"%b"}' % tenant.encode()
        )
    erase(log.directory, lambda record: not record["key"].startswith("acme b"))
    for where in ("tags.tenant=acme", "tags.tenant!=other"):
        ran = cli("grade", "consults", *limit, "--where", where, "--json")
        assert (ran.group["gate"], ran.group["counts"]["harmful"], ran.group["counts"]["beneficial"]) == (None, 50, 50)
        assert "250 rows had their tags erased" in ran.out


@pytest.mark.slow
def test_agreement_does_not_move_and_erased_disagreements_stay_in_a_segment(cli, tmp_path):
    PairLog(tmp_path / "consults").shadow(every_twentieth(600), tags=b'{"tenant":"acme"}')
    grade = ("grade", "consults", *AGREE, *prices(0.1), "--json")
    before = cli(*grade).json
    erase(tmp_path / "consults", lambda record: int(record["id"][1:]) % 20 == 0)
    assert figures(cli(*grade).json) == figures(before)
    assert cli(*grade, "--where", "tags.tenant=acme").group["gate"] is None


@pytest.mark.slow
async def test_migration_that_has_asked_already_ends_as_before(scene):  # noqa: F811
    await scene.reviewed_gate()
    before = await scene.gate()
    erase(scene.log.directory, lambda record: record["id"].startswith("c0") and a_third(record))
    (scene.directory / before["gate_file"]).unlink()
    assert (before["verdict"], figures(await scene.gate())) == ("ship", figures(before))


def test_record_and_backfill_leave_out_what_has_no_input_and_the_log_shows_it(cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "fixtures/v2/shadow", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("JUDGE_API_KEY", "test")
    erase(tmp_path / "log", a_third)
    assert cli("record", "log", "--decision", "queue", "--out", "fixture").code == 0
    rows = map(json.loads, (tmp_path / "fixture/verdicts.jsonl").read_text().splitlines())
    assert {row["input"] is None for row in rows} == {False}
    inputs, notes = logged_inputs(segments.find(tmp_path / "log"), loader_for(None).load().decision("queue"))
    assert ("their input was erased or has aged out" in notes[0], any(b"erased" in e.body for e in inputs)) == (
        True,
        False,
    )
    erased = sum(bool(each.get("erased")) for each in read_log(tmp_path / "log"))
    assert cli("log", "log").out.count("(erased)") == erased > 0
