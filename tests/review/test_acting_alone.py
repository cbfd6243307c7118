import csv
import json

import pytest

from sidecar.evaluation.grading.rule import Rule
from sidecar.workflows.review.opening import open_review
from sidecar.workflows.review.tasks import Tasks
from tests.review.test_drop_in import QUEUE, fill, traffic
from tests.support.gate_files import ACTS_ALONE, write_gate

REVIEW = ("review", "--decision", "queue", "--grader", "support-team")


def agreeing_traffic(shadow, consults=120):
    """The application has answers of its own, and the oracle differs from none. Both are wrong under 0.2."""
    for number in range(consults):
        said, score = "ab"[number % 2], number / consults
        shadow.consult(said, said, score, "c" if score < 0.2 else said)


def label_a_sheet(cli, shadow, *flags, rows):
    ran = cli(*REVIEW, *flags, "--export", "sheet.csv", "--rows", rows)
    with (sheet := shadow.directory / "sheet.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            shadow.log.outcome(consult_id=row["consult_id"], truth=shadow.truths[row["consult_id"]])
    sheet.unlink()
    return ran


@pytest.mark.slow
def test_review_says_how_many_labels_it_needs_and_its_plan_keeps_the_job(cli, shadow):
    agreeing_traffic(shadow)
    first = label_a_sheet(cli, shadow, "--max-error", 0.1, rows=10)
    assert first.out.startswith("To show an error under 10% takes at least 69 labels")
    assert ("--max-error 0.1 --write-gate" in first.out, "override" in first.out) == (True, False)
    [plan] = (json.loads(path.read_text()) for path in shadow.log.directory.rglob("plan*.json"))
    assert (plan["v"], plan["acts_alone"], len(plan["pool"]), plan["thresholds"][:2]) == (2, True, 120, [0, 0.1])

    label_a_sheet(cli, shadow, rows=110)
    group = cli("grade", "--json").group
    assert (group["max_error"], group["gate"]["threshold"], group["gate"]["coverage"]) == (0.1, 0.2, 0.8)
    assert "Acts alone on 80% of cases" in " ".join(cli(*REVIEW, "--export", "more.csv").out.split())


@pytest.mark.parametrize(("planned", "other"), [("--max-harm", "--max-error"), ("--max-error", "--max-harm")])
def test_labels_that_were_chosen_for_one_job_do_not_count_for_the_other(cli, shadow, planned, other):
    shadow.traffic(20)
    assert cli(*REVIEW, planned, 0.25, "--export", "sheet.csv").code == 0
    for command in (("grade",), (*REVIEW, "--export", "other.csv")):
        refused = cli(*command, other, 0.1)
        assert (refused.code, f"plan is for {planned}" in refused.err) == (2, True)
    assert len(list(shadow.log.directory.rglob("plan*.json"))) == 1


@pytest.mark.slow
def test_fixture_is_no_sample_of_the_cases(cli, shadow):
    for number in range(40):
        shadow.log.outcome(consult_id=shadow.consult(None, "a", 0.9, None), truth="ab"[number % 2])
    shadow.configure(gates={"jev": write_gate(shadow.directory / "gate.json", **ACTS_ALONE)})
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0
    verdicts = [cli("grade", each, "--max-error", 0.05, "--json").group["verdict"] for each in ("consults", "fixture")]
    assert verdicts == ["does_not_help", "cannot_grade"]


def test_drop_in_log_with_no_own_answers_needs_no_other_flag(cli, tmp_path):
    traffic(tmp_path, has_own_answers=False)
    ran = cli("review", "--grader", "ann", *QUEUE, "--max-error", 0.25, "--export", "sheet.csv")
    fill(tmp_path / "sheet.csv")
    assert (ran.code, cli("outcomes", "sheet.csv", "--grader", "ann").code) == (0, 0)
    assert cli("grade", "--question", "queue", "--json").group["gate"]["coverage"] == 1


def test_grader_is_told_when_it_cannot_act_alone(shadow):
    for number in range(40):
        shadow.log.outcome(consult_id=shadow.consult(None, "a", 0.9, None), truth="ab"[number % 2])
    request = shadow.request(rule=Rule(max_harm=0.05, acts_alone=True))
    opened = open_review(request, tasks := Tasks())
    tasks.close()
    assert opened.queue.progress.message == "Enough: it is wrong too often to act alone."


@pytest.mark.slow
@pytest.mark.parametrize(("review_share", "offered"), [(0, {"held out"}), (1, {"held out", "taken", "agreed"})])
async def test_after_enforcing_it_offers_the_cases_that_the_guard_judges(
    start, oracle, cli_beside, tmp_path, review_share, offered
):
    gates = {"jev": write_gate(tmp_path / "gate.json", **ACTS_ALONE)}
    sidecar, kinds = await start(queue={"gates": gates, "enforce_share": 0.5, "review_share": review_share}), {}
    for number in range(30):
        oracle.p, own = (0.95, 0.95, 0.6)[number % 3], (None, "billing", None)[number % 3]
        await sidecar.decide(f"ticket {number}", own)
        await sidecar.metric_becomes("consults_total", number + 1)
    for consult in sidecar.records():
        kind = "held out" if consult["mode"] == "shadow" else "agreed" if consult["own_answer"] else "taken"
        kinds[consult["id"]] = kind if consult["legs"][0]["questions"][0]["top_probability"] > 0.9 else "passed on"
    ran = await cli_beside(*REVIEW, "--export", "sheet.csv")
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig") as file:
        found = {row["consult_id"] for row in csv.DictReader(file)}
    assert found == {id for id, kind in kinds.items() if kind in offered}
    assert ({kinds[id] for id in found}, "sidecar watch" in ran.out) == (offered, True)
