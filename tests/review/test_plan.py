"""Grading under a plan."""

import json
import tomllib
from itertools import islice

import pytest

from sidecar.core.case import Case, draw
from sidecar.core.errors import BadInput
from sidecar.evaluation.grading import statistics
from sidecar.evaluation.grading.rule import Rule
from sidecar.store.plans import PlanStore
from sidecar.workflows.review.service import ReviewService
from sidecar.workflows.watch.watcher import Watcher


def plans(shadow):
    return PlanStore([str(shadow.log.directory)]).read()


def planned(shadow, **changes):
    with ReviewService(shadow.request(**changes)):
        return plans(shadow)[-1]


def reviewed(shadow, most=10_000, **changes):
    with ReviewService(shadow.request(**changes)) as review:
        return shadow.label(review, most)


def counts(cli, *flags):
    rows = cli("grade", "--json", *flags).group["thresholds"]
    return {row["threshold"]: (row["cases_broken"], row["cases_fixed"]) for row in rows}


def in_this_order(shadow, rows):
    """Each row is a score and a truth. The application says a, and the oracle b."""
    ids = [shadow.consult("a", "b", score, truth) for score, truth in rows]
    planned(shadow)
    (path,) = shadow.log.directory.rglob("plan.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "pool": ids}))
    for id, (_, truth) in zip(ids, rows, strict=True):
        if truth:
            shadow.log.outcome(consult_id=id, **truth if isinstance(truth, dict) else {"truth": truth})


def test_each_threshold_counts_up_to_its_first_unlabelled_row(shadow, cli):
    in_this_order(shadow, [(0.9, "b"), (0.5, "a"), (0.9, "c"), (0.5, None), (0.9, "b"), (0.9, None), (0.9, "b")])
    assert (counts(cli)[0.5], counts(cli)[0.9]) == ((1, 1), (0, 2))
    with ReviewService(shadow.request()) as review:
        grading = review.queue.grading
        assert [grading.on_cases(grading.tested[each]).overrides for each in (0.5, 0.9)] == [3, 3]


def test_cannot_tell_counts_as_harmful_and_an_outcome_with_no_truth_is_asked_again(shadow, cli):
    in_this_order(shadow, [(0.9, "b"), (0.9, "Cannot tell"), (0.9, {"correct": False}), (0.9, "b")])
    assert counts(cli)[0.9] == (1, 1)


@pytest.mark.parametrize(("counted", "bound"), [((2, 30, 36), 0.315948), ((0, 20, 20), 0.399528)])
def test_gain_bound_vectors(counted, bound):
    assert statistics.net_bound(*counted, 200) == pytest.approx(bound, abs=1e-6)


def test_good_oracle_ships_with_a_gain_and_no_accuracy(shadow, cli):
    shadow.traffic(2000)
    labelled = reviewed(shadow)
    group = cli("grade", "--json").group
    assert (group["verdict"], group["gate"]["threshold"], len(labelled)) == ("ship", 0, 11)
    assert group["gain"]["estimate"] == 0.5 > group["gain"]["low"] > 0
    assert (set(group["accuracy"].values()), group["classes"]) == ({None}, [])
    assert "Accuracy" not in cli("grade", "--html", "report.html").out


def test_harmful_oracle_does_not_help(shadow, cli):
    shadow.traffic(4000, harm=lambda score: 1)
    with ReviewService(shadow.request()) as review:
        shadow.label(review)
        assert review.view("one").progress.stage == "does_not_help"
    assert cli("grade").code == 1


def test_labels_go_to_the_threshold_with_the_most_evidence_and_then_below_the_one_that_ships(shadow, cli):
    shadow.traffic(4000, harm=lambda score: score < 0.7)
    assert len(reviewed(shadow, max_harm=0.25)) < 120
    with ReviewService(shadow.request(max_harm=None)) as review:
        shipped = review.queue.ruling.shipped
        assert not all(shipped.is_cleared_by(review.queue.grading.scores[list(islice(review.queue.to_label(), 100))]))
    assert cli("grade", "--json").group["gate"]["threshold"] >= 0.6


def test_outcomes_that_come_with_complaints_do_not_ship_a_useless_oracle(shadow, cli):
    shadow.traffic(2000, harm=lambda score: 0.5)
    planned(shadow)
    for record in map(json.loads, shadow.log.path.read_text().splitlines()):
        if record["own_answer"] != (truth := shadow.truths[record["id"]]):
            shadow.log.outcome(consult_id=record["id"], truth=truth)
    assert cli("grade", "--json", "--max-harm", "0.25").group["verdict"] == "not_enough_rows"


def test_pool_holds_overrides_one_a_case_and_later_consults_come_after_it(shadow):
    shadow.traffic(40)
    repeats = [shadow.consult("a", "b", 0.9, "b", key="T-1") for _ in range(5)]
    first = planned(shadow).pool
    assert (len(first), set(first) & set(repeats)) == (21, {repeats[0]})
    assert list(first) != sorted(first)
    shadow.consult("a", "b", 0.9, "b", key="T-1")
    shadow.traffic(40, seed=1)
    (plan,) = {planned(shadow).pool for _ in range(2)}
    assert (plan[:21], len(plan)) == (first, 41)


def test_frequent_input_that_is_harmed_stops_the_gate(shadow, cli):
    shadow.traffic(200)
    harmed = [shadow.consult("a", "b", 1.0, "a", input="hello") for _ in range(300)]
    shadow.log.outcome(consult_id=harmed[0], truth="a")
    reviewed(shadow)
    assert "harms inputs that recur" in cli("grade").out


def test_scalar_and_thresholds_are_fixed_by_the_first_label(shadow, cli):
    shadow.traffic(100)
    planned(shadow)
    reviewed(shadow, 1, rule=Rule("margin", max_harm=0.5), names_scalar=True)
    assert cli("grade", "--json").group["scalar"] == "margin"
    with pytest.raises(BadInput, match="fixed --scalar margin"):
        planned(shadow, names_scalar=True)
    assert "fixed --thresholds" in cli("grade", "--max-harm", "0.5", "--thresholds", "0.42").err


def test_plan_that_cannot_be_read_stops_grading(shadow, cli):
    shadow.traffic(100)
    reviewed(shadow)
    next(shadow.log.directory.rglob("plan.json")).write_text("{")
    assert "plan cannot be read" in cli("grade").err


def test_export_is_graded_under_the_plan_too_and_compare_refuses(shadow, cli):
    shadow.traffic(400, harm=lambda score: score < 0.3)
    reviewed(shadow)
    cli("log", "--parquet", "export.parquet")
    assert cli("grade", "export.parquet", "--json").group["gate"] == cli("grade", "--json").group["gate"]
    assert "a review chose" in cli("compare", "consults", "consults").err


def test_gate_fixture_and_check_come_from_the_labels(shadow, cli):
    shadow.traffic(1000, harm=lambda score: score < 0.5)
    reviewed(shadow, max_harm=0.25)
    assert cli("grade", "--write-gate", "gate.json").code == 0
    shadow.configure(mode="enforce", gates={"jev": "gate.json"})
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0
    assert cli("check", "fixture").code == 0
    targets = shadow.directory / "fixture" / "targets.toml"
    assert tomllib.loads(targets.read_text())["primary"]["metric"] == "override_precision"
    targets.write_text(targets.read_text().replace('"override_precision"', '"accuracy"'))
    assert "labels only overrides" in cli("check", "fixture", "--relock").err


def test_under_a_gate_the_marked_overrides_are_offered_and_the_watcher_sees(shadow):
    shadow.configure(mode="enforce", review_share=0.2, gates={"jev": {"threshold": 0.9, "reason": "a test"}})
    applied = {"reason": "applied", "mode": "enforce", "gate": shadow.decision.question().gates["jev"]}
    ids = {f"T-{n}": shadow.consult("a", "b", 0.95, "a", key=f"T-{n}", **applied) for n in range(200)}
    assert Watcher(shadow.settings).run_pass().gates[0].state == "blind"
    marked = [id for key, id in ids.items() if draw("review", "queue", Case(key, None)) < 0.2]
    assert reviewed(shadow) == marked[::-1]
    assert Watcher(shadow.settings).run_pass().gates[0].state == "withdrawn"
    with pytest.raises(BadInput, match="later consults alone"):
        reviewed(shadow)


def test_reviewing_cures_the_blindness_of_keys_that_returned_with_other_inputs(shadow):
    shadow.configure(mode="enforce", review_share=1, gates={"jev": {"threshold": 0.9, "reason": "a test"}})
    applied = {"reason": "applied", "mode": "enforce", "gate": shadow.decision.question().gates["jev"]}

    def overrides(text):
        return [shadow.consult("a", "b", 0.95, "b", key=f"T-{n}", input=f"{text} {n}", **applied) for n in range(30)]

    def state():
        return Watcher(shadow.settings).run_pass().gates[0].state

    assert overrides("first")[::-1] == reviewed(shadow)
    overrides("first")
    assert (state(), reviewed(shadow)) == ("holding", [])
    overrides("second")
    newest = overrides("third")
    assert (state(), reviewed(shadow), state()) == ("blind", newest[::-1], "holding")
    # Repeats of a labelled input may not be due yet, and the watcher then judges the overrides before them.
    hidden = overrides("fourth")
    overrides("first")
    assert reviewed(shadow) == hidden[::-1]


def test_gain_does_not_speak_for_consults_that_had_no_chance_of_being_counted(shadow, cli):
    shadow.traffic(120)
    reviewed(shadow)
    before = cli("grade", "--json").group["gain"]
    for _ in range(600):
        shadow.consult("a", "b", 1.0, "a")
    planned(shadow)
    group = cli("grade", "--json").group
    assert (group["gain"], "cases of that time" in group["headline"]) == (before, True)
    assert any(warning.startswith("600 newer overrides") for warning in group["warnings"])
    reviewed(shadow, 20, starts_afresh=True)
    assert (len(plans(shadow)), cli("grade", "--json").group["gate"]) == (2, None)


def test_frequent_input_is_labelled_before_a_gate_ships(shadow, cli):
    shadow.traffic(600)
    frequent = [shadow.consult("a", "b", 1.0, "a", input="hello") for _ in range(600)]
    with ReviewService(shadow.request()) as review:
        labelled = shadow.label(review)
        assert review.view("one").progress.stage == "in_doubt"
    assert (frequent[0] in labelled, len(labelled) < 50) == (True, True)
    assert cli("grade").code == 3


def test_other_terms_are_stored_and_keep_the_order(shadow):
    shadow.traffic(100)
    first = planned(shadow, rule=Rule(max_harm=0.5, thresholds=(0.5, 0.9)))
    planned(shadow, rule=Rule(costs={"a": 10}))
    last = planned(shadow, max_harm=0.25)
    assert (last.pool, last.thresholds, last.costs, last.max_harm) == (first.pool, (0.5, 0.9), {"a": 10}, 0.25)


def test_order_of_cases_does_not_give_away_the_answer_that_has_a_cost(shadow):
    shadow.traffic(900)
    with ReviewService(shadow.request(rule=Rule(max_harm=0.5, costs={"a": 10}))) as review:
        group, rows = review.queue.grading.group, list(islice(review.queue.to_label(), 100))
        assert 30 < [group.label(group.answers.oracle[row]) for row in rows].count("a") < 70


def test_review_goes_on_when_the_newest_labels_look_harmful(shadow):
    ids = [shadow.consult("a", "b", 0.95, truth) for truth in "b" * 300 + "a" * 60]
    for id in [*ids[:300], *ids[300::2]]:
        shadow.log.outcome(consult_id=id, truth=shadow.truths[id])
    pool = planned(shadow).pool
    (path,) = shadow.log.directory.rglob("plan.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "pool": sorted(pool)}))
    with ReviewService(shadow.request()) as review:
        assert review.queue.ruling.verdict == "censored"
        assert set(shadow.label(review)) <= set(ids[300:])
        assert review.view("one").progress.stage == "does_not_help"
