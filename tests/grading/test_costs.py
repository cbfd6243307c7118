"""`--cost` and gates by answer."""

import csv
import json

import pytest

from sidecar.core.errors import BadInput
from sidecar.core.gate import strata_of
from sidecar.evaluation.grading.rule import Rule
from sidecar.workflows.review.service import ReviewService
from sidecar.workflows.watch.watcher import Watcher
from tests.support.harness import QUESTION, load, start_sidecar
from tests.support.shadow import Shadow
from tests.support.shared import data_file

COST = ("--max-harm", "0.5", "--cost", "block=10")


def limits(costs, options, **more):
    return {
        part.answer: part.limit for part in strata_of(costs, 0.5, options, **{"has_other_own_answers": False, **more})
    }


def test_limits_follow_from_the_costs():
    assert limits({"block": 10}, ["allow", "block"]) == pytest.approx({"block": 1 / 11, None: 10 / 11})
    assert limits({"block": 10}, ["allow", "ask", "block"]) == pytest.approx({"block": 1 / 11, None: 1 / 2})
    assert limits({"block": 10}, ["allow", "block"], has_other_own_answers=True)[None] == 1 / 2
    assert limits({"block": 10, "allow": 2}, ["allow", "block"]) == pytest.approx({"block": 1 / 6, "allow": 5 / 6})


@pytest.fixture
def shadow(tmp_path):
    """Overrides to block are harmful a fifth of the time, and those to allow three fifths."""
    shadow = Shadow(tmp_path, ("block", "allow"))
    for number in range(200):
        shadow.consult("allow", "block", 0.95, "block" if number % 5 else "allow")
        shadow.consult("block", "allow", 0.95, "block" if number % 5 < 3 else "allow")
        shadow.consult(*[shadow.options[number % 2]] * 2, 0.95, shadow.options[number % 2])
    return shadow


@pytest.fixture
def graded(shadow, cli):
    for id, truth in shadow.truths.items():
        shadow.log.outcome(consult_id=id, truth=truth)
    group = cli("grade", *COST, "--json", "--write-gate", "gate.json").group
    shadow.configure(mode="enforce", gates={"jev": "gate.json"})
    return group


def test_each_answer_gets_its_own_threshold_or_none_at_a_bar_for_all_of_them(graded, cli):
    assert (graded["gate"]["by_answer"], graded["gate"]["threshold"], graded["bar"]) == ({"block": None}, 0.95, 400)
    assert "Ship at >= 0.95 for any answer but 'block': " in cli("grade", *COST, "--html", "a.html").out


def test_only_a_gate_by_answer_is_version_2_and_it_refuses_unknown_fields(graded, shadow, cli):
    cli("grade", "--max-harm", "0.5", "--write-gate", "plain.json")
    written = json.loads((path := shadow.directory / "gate.json").read_text())
    assert (written["v"], json.loads((shadow.directory / "plain.json").read_text())["v"]) == (2, 1)
    for change, why in (({"by_tag": {}}, "by_tag"), ({"v": 1}, "needs format version 2")):
        path.write_text(json.dumps(written | change))
        with pytest.raises(BadInput, match=why):
            shadow.configure(gates={"jev": "gate.json"})


def test_compare_record_and_check_obey_it_alike(graded, cli):
    compared = cli("compare", "consults", "consults", "--json").json["a"]["gate"]
    assert (
        compared == {name: graded["gate"][name] for name in compared} == {"fixed": 80, "broken": 120, "overrides": 200}
    )
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0
    results = {result["name"]: result for result in cli("check", "fixture", "--json").json["results"]}
    assert {result["status"] for result in results.values()} == {"pass"}
    assert results["no regression"]["detail"].startswith("320 answers")


def test_watcher_holds_each_answer_to_its_own_limit(graded, shadow):
    def state_after(count, own, said):
        for _ in range(count):
            id = shadow.consult(
                own, said, 0.99, own, reason="applied", mode="enforce", gate=shadow.decision.question().gates["jev"]
            )
            shadow.log.outcome(consult_id=id, truth=own)
        return Watcher(shadow.settings).run_pass().gates[0]

    assert state_after(100, "block", "allow").state == "holding"
    assert state_after(10, "allow", "block").withdrawal.harm.among == "overrides to 'block'"


@pytest.mark.parametrize(
    ("threshold", "reason"), [(0.95, "applied"), (0.99, "below_threshold"), ("never", "below_threshold")]
)
async def test_live_route_obeys_a_hand_written_gate_by_answer(threshold, reason, stack, oracle, tmp_path):
    gate = {"threshold": 0.96, "by_answer": {"Billing": threshold}, "reason": "a test"}
    sidecar = await start_sidecar(stack, tmp_path, oracle.url, queue={"gates": {"jev": gate}})
    assert (await sidecar.decide()).reason == reason
    assert list(sidecar.records()[0]["legs"][0]["gate"]["by_answer"]) == ["billing"]


def test_answer_that_does_not_exist_is_refused(graded, cli, tmp_path):
    assert "none of the answers: block, allow" in cli("grade", "--max-harm", "0.5", "--cost", "blok=10").err
    assert "--cost goes with --max-harm" in cli("grade", "--cost", "block=10").err
    gate = {"threshold": 0.9, "by_answer": {"biling": 0.99}, "reason": "a test"}
    with pytest.raises(BadInput, match="'biling', which is not one of"):
        load(tmp_path, queue={"question": QUESTION, "gates": {"jev": gate}})


def test_review_earns_a_gate_by_answer(shadow, cli):
    with ReviewService(shadow.request(rule=Rule(max_harm=0.5, costs={"block": 10}))) as service:
        shadow.label(service)
    group = cli("grade", "--json").group
    assert (group["gate"]["by_answer"], group["costs"]) == ({"block": None}, {"block": 10})


def test_swapping_cheap_mistakes_for_dear_ones_does_not_ship(tmp_path, cli):
    shadow = Shadow(tmp_path)
    for own, said, truth in [("a", "b", "b")] * 100 + [("a", "b", "c")] * 50 + [("a", "a", "a"), ("c", "c", "c")]:
        shadow.log.outcome(consult_id=shadow.consult(own, said, 0.9, truth), truth=truth)
    assert "adds more cost than it saves" in cli("grade", "--max-harm", "0.5", "--cost", "b=10").out


def test_costs_save_more_than_one_threshold_on_real_reviews(cli):
    path, flags = data_file("imdb_google.csv"), ("--scalar", "confidence", "--grader", "stars", "--max-harm", "0.5")

    def saved(gate):
        """For every 100 rows, straight from the file."""
        rows, total = list(csv.DictReader(path.read_text().splitlines())), 0
        for row in rows:
            own, said = row["own_answer"], row["oracle_answer"]
            if float(row["confidence"]) >= (gate["by_answer"] or {}).get(said, gate["threshold"]):
                total += sum(
                    sign * (10 if each == "1" else 1) for sign, each in ((1, own), (-1, said)) if each != row["truth"]
                )
        return 100 * total / len(rows)

    plain, costed = (cli("grade", path, *flags, *cost, "--json").group for cost in ((), ("--cost", "1=10")))
    assert f"saving the cost of {saved(costed['gate']):.1f} ordinary mistakes in every 100 cases" in costed["headline"]
    assert saved(costed["gate"]) > 1.4 * saved(plain["gate"])
