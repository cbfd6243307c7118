import csv
import json
import re

import numpy as np
import pytest

from sidecar.config.files import read_gate_file
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.grading import statistics
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule, grid_by_share
from tests.support.groups import group_of
from tests.support.logs import Log, write_rows

LIMIT = ("--max-error", 0.1)
#: The words of the other job.
OF_OVERRIDING = re.compile(r"\b(overrid\w*|fix\w*|br[oe]a?k\w*|points?|harm\w*|beneficial|agreements?)\b", re.I)


def cases(count=500, wrong=lambda number, score: score < 0.4 and number % (3 if score < 0.3 else 10) == 0):
    """The answer, its score and the truth. By default a third under 0.3 are wrong, and a tenth at 0.3."""
    for number in range(count):
        said, score = "ab"[number // 10 % 2], number % 10 / 10
        yield said, score, "ab"[(said == "b") ^ wrong(number // 10, score)]


def file_of(path, rows, own=""):
    return write_rows(path / "rows.csv", [(own, *row) for row in rows])


@pytest.mark.parametrize(("wrong", "right", "evidence"), [(0, 141, 194.72), (0, 142, 203.54), (2, 235, 206.37)])
def test_evidence_at_five_percent(wrong, right, evidence):
    assert statistics.evidence(wrong, right, 0.05) == pytest.approx(evidence, abs=0.005)


def test_fewest_labels_with_no_error_at_all():
    assert [statistics.fewest_to_pass(limit, 200) for limit in (0.1, 0.05, 0.02, 0.01)] == [69, 142, 361, 725]


def test_thresholds_go_by_share_and_ties_merge():
    assert grid_by_share(np.array([1, 1, 1, 1, 0.9, 0.9, 0.8, 0.7, 0.6, 0.2])) == (0.2, 0.6, 0.7, 0.8, 0.9, 1)


def test_thresholds_move_only_when_the_cases_double_and_never_with_a_label():
    random = np.random.default_rng(0)
    scores, keys = random.random(5000), np.arange(5000) // 2 + 1

    def tested(rows, labelled):
        truth = np.where(labelled, 0, NONE)[:rows]
        group = group_of([NONE] * rows, [0] * rows, truth, scores[:rows], keys=keys[:rows])
        return tuple(Grading(group, Rule(max_harm=0.1, acts_alone=True)).tested)

    none, repeats = np.zeros(5000, bool), np.arange(5000) % 2 == 1
    assert tested(1000, none) == tested(1998, repeats) != tested(2000, none)
    assert tested(4000, none) == tested(5000, repeats) == grid_by_share(scores[:4000:2])


def test_lowest_threshold_that_passes_ships_in_the_words_of_this_job(cli, tmp_path):
    rows = file_of(tmp_path, cases())
    ran = cli("grade", rows, *LIMIT, "--write-gate", "gate.json", "--by", "oracle_answer")
    assert ran.out.startswith("Ship at >= 0.3. Acts alone on 70% of cases, and is wrong on 1.4% of those")
    assert "(at most 10%)" in " ".join(ran.out.split())
    assert (ran.code, OF_OVERRIDING.findall(ran.out), "enforce_share under 1" in ran.err) == (0, [], True)
    stored = read_gate_file(tmp_path / "gate.json")
    assert (stored.v, stored.rule, stored.max_error, stored.max_harm) == (4, "max_error", 0.1, None)

    group = cli("grade", rows, *LIMIT, "--json").group
    assert (group["gate"]["coverage"], group["gate"]["error"], group["max_harm"]) == (0.7, 5 / 350, None)
    assert [tuple(row.values()) for row in group["error_by_answer"]] == [("a", 175, 5), ("b", 175, 0)]


@pytest.mark.slow
def test_page_charts_error_against_share(cli, tmp_path):
    cli("grade", file_of(tmp_path, cases()), *LIMIT, "--html", "report.html")
    body = (tmp_path / "report.html").read_text().partition("<body>")[2]
    assert "Chart: Error against share" in body
    assert OF_OVERRIDING.findall(re.sub("<[^>]*>", " ", body)) == []


def test_own_answers_are_taken_to_abstain_so_that_a_wrong_agreement_is_an_error(cli, tmp_path):
    log = Log(tmp_path / "consults")
    for said, score, truth in cases():
        log.consult(said, said, score, truth=truth)
    group = cli("grade", log.directory, *LIMIT, "--json", "--rows-out", "rows.jsonl").group
    assert (group["gate"]["threshold"], group["gate"]["broken"]) == (0.3, 5)
    assert group["worst"][0]["input"].startswith("input of")
    listed = list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()))
    assert sum(row["fires"] and row["effect"] == "harmful" for row in listed) == 5


@pytest.mark.parametrize("source", ["log", "file"])
def test_own_answers_that_the_gate_would_break_lead_the_warnings(source, cli, tmp_path):
    rows = [(truth if n % 100 < 99 else "c", said, score, truth) for n, (said, score, truth) in enumerate(cases())]
    log = Log(tmp_path / "consults")
    for own, said, score, truth in rows:
        log.consult(own, said, score, truth=truth)
    path = log.directory if source == "log" else write_rows(tmp_path / "rows.csv", rows)
    ran = cli("grade", path, *LIMIT, "--json", "--write-gate", "gate.json")
    for said in (ran.group["warnings"][0], " ".join(ran.err.split())):
        assert "would fix 5 and break 5" in said and "--max-harm" in said


@pytest.mark.parametrize("source", ["log", "file"])
def test_case_that_the_oracle_failed_on_is_passed_on(source, cli, tmp_path):
    rows = [*[(said, 0.9, said) for said in "ab" * 50], *[(None, None, "a")] * 150]
    log = Log(tmp_path / "consults")
    for number, (said, score, truth) in enumerate([*rows, *rows[-50:]]):
        # The last 50 are second tries of cases that have an answer.
        log.consult(None, said, score, truth=truth, reason=None if said else "timeout", key=f"k{number % 250}")
    group = cli("grade", log.directory if source == "log" else file_of(tmp_path, rows), *LIMIT, "--json").group
    assert (group["gate"]["coverage"], group["thresholds"][0]["coverage"]) == (0.4, 0.4)
    assert "Acts alone on 40% of cases" in group["headline"]


def test_file_needs_no_own_answer_and_may_say_only_whether_the_oracle_was_right(cli, tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("oracle_answer", "confidence", "ok"), *((a, s, a == t) for a, s, t in cases())])
    flags = "--map", "correct=ok", "--model", "m-1", "--grader", "support-team", "--json"
    assert cli("grade", "rows.csv", *LIMIT, *flags).group["gate"]["error"] == 5 / 350


def test_not_reachable_names_a_limit_that_is(cli, tmp_path):
    rows = file_of(tmp_path, cases(2000, lambda number, score: number % 4 == 0))
    ran = cli("grade", rows, *LIMIT, "--json")
    assert (ran.code, ran.group["headline"].partition(":")[0]) == (1, "Nothing ships. Not reachable")
    lowest = float(re.search(r"--max-error ([.\d]+\d)", ran.group["headline"])[1])
    assert [cli("grade", rows, "--max-error", limit).code for limit in (lowest, lowest - 0.002)] == [0, 3]


def test_too_few_cases_are_not_called_unreachable(cli, tmp_path):
    ran = cli("grade", file_of(tmp_path, cases(40, lambda number, score: number == 0)), *LIMIT, "--json")
    assert (ran.code, "Not enough rows: no threshold passes yet" in ran.group["headline"]) == (
        3,
        True,
    )


def test_cases_with_no_outcome_count_as_wrong_unless_said_to_be_missing_at_random(cli, tmp_path):
    only_right = [(said, score, truth * (said == truth)) for said, score, truth in cases(500, lambda n, _: n % 3 == 0)]
    rows = file_of(tmp_path, only_right)
    ran = cli("grade", rows, *LIMIT, "--json")
    assert (ran.group["verdict"], OF_OVERRIDING.findall(ran.group["headline"])) == ("censored", [])
    assert cli("grade", rows, *LIMIT, "--missing-at-random", "--json").group["gate"]["assumes_missing_at_random"]


def test_outcomes_that_are_all_complaints_do_not_make_it_unreachable(cli, tmp_path):
    complaints = [(said, score, truth * (said != truth)) for said, score, truth in cases(2000, lambda n, _: n % 21 < 1)]
    assert cli("grade", file_of(tmp_path, complaints), *LIMIT, "--json").group["verdict"] == "censored"


def test_outcomes_that_a_gate_in_force_chose_are_never_taken_for_a_random_sample(cli, tmp_path):
    """It is wrong on a third of what it takes, which nobody sees, and never on what it passes on."""
    log = Log(tmp_path / "consults")
    for number, (said, score, truth) in enumerate(cases(600, lambda number, score: score > 0.4 and number % 3 == 0)):
        is_taken = score > 0.4 and number >= 20
        log.consult(None, said, score, truth=None if is_taken else truth, reason="applied" if is_taken else "shadow")
    group = cli("grade", log.directory, *LIMIT, "--missing-at-random", "--json").group
    assert (group["verdict"], "the gate in force decided" in group["headline"]) == ("censored", True)


def test_input_that_recurs_and_is_wrong_stops_it(cli, tmp_path):
    log = Log(tmp_path / "consults")
    for said, _, truth in cases(100, lambda *_: False):
        log.consult(None, said, 0.9, truth=truth)
    for number in range(30):
        log.consult(None, "a", 0.9, truth=None if number else "b", input="the same")
    ran = cli("grade", log.directory, *LIMIT, "--json")
    assert (ran.code, "wrong on 30 of 130 rows" in ran.group["headline"]) == (3, True)


def test_turn_for_the_worse_stops_it(cli, tmp_path):
    log = Log(tmp_path / "consults")
    for said, _, truth in cases(600, lambda number, _: number >= 58):
        log.consult(None, said, 0.9, truth=truth)
    ran = cli("grade", log.directory, *LIMIT, "--json")
    assert (ran.code, "wrong on 20 of 20 cases" in ran.group["headline"]) == (1, True)


def test_cost_holds_one_answer_to_a_stricter_limit(cli, tmp_path):
    rows = file_of(tmp_path, cases(2000))
    ran = cli("grade", rows, *LIMIT, "--cost", "a=5", "--write-gate", "gate.json")
    gate = read_gate_file(tmp_path / "gate.json").gate
    assert (gate.thresholds, gate.terms.acts_alone) == ({"a": 0.4, None: 0.2}, True)
    assert (dict(gate.terms.strata), OF_OVERRIDING.findall(ran.out)) == (pytest.approx({"a": 1 / 46, None: 0.1}), [])


def test_threshold_may_be_any_that_passes_as_the_report_shows_it(cli, tmp_path):
    rows = file_of(tmp_path, [(said, float(np.float32(score)), truth) for said, score, truth in cases()])
    assert cli("grade", rows, *LIMIT, "--threshold", 0.7, "--json").group["gate"]["coverage"] == 0.3
    assert cli("grade", rows, *LIMIT, "--thresholds", "0.05,0.7", "--json").group["gate"]["coverage"] == 0.3


def test_sorted_file_and_failures_are_pointed_out(cli, tmp_path):
    rows = file_of(tmp_path, [*sorted(cases(490), key=lambda row: -row[1]), *[("", "", "a")] * 10])
    warnings = " ".join(cli("grade", rows, *LIMIT, "--json").group["warnings"])
    assert ("shuffle it" in warnings, "no answer on 10 cases (2%)" in warnings) == (True, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((*LIMIT, "--max-harm", 0.25), "not both"),
        (("--max-error", 5), "--max-error must be a share"),
        (("--max-error", 0), "--max-error must be a share"),
        ((*LIMIT, "--own-answer", "a"), "no --own-answer"),
        ((*LIMIT, "--by", "own_answer"), "no --by own_answer"),
        ((*LIMIT, "--cost", "a=0.5"), "--cost under 1"),
        ((*LIMIT, "--operator", ">"), "needs your own --thresholds"),
        ((*LIMIT, "--threshold", 0.45), "one of the thresholds that are tested: 0, 0.1,"),
        ((*LIMIT, "--threshold", 0.1), "does not pass"),
    ],
)
def test_what_makes_no_sense_is_refused(cli, tmp_path, flags, cause):
    ran = cli("grade", file_of(tmp_path, cases()), *flags)
    assert (ran.code, cause in " ".join(ran.err.split())) == (2, True), ran
