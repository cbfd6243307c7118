"""A drop-in log is reviewed with no configuration."""

import csv
import json
import shlex

import pytest

from sidecar.config.settings import LogSettings
from sidecar.evaluation.grading.rule import Rule
from sidecar.workflows.review.drop_in import DropInRequest
from sidecar.workflows.review.service import ReviewService
from tests.support.logs import Log

REVIEW = ("review", "--grader", "ann", "--max-harm", "0.25")
QUEUE = ("--oracle", "default", "--question", "queue")


def traffic(tmp_path, *, has_own_answers=True, **more):
    """The oracle is right, and says what the input ends in."""
    log = Log(tmp_path / "consults")
    for number in range(60):
        said = "bc"[number % 2]
        about = {"oracle": "default", "questions": ["queue", "tone"], "input": f"{number} {said}"}
        log.consult("a", said, 0.7 + number / 250, **about | more)
    if not has_own_answers:
        without = '"has_own_answer":false,"own_answer":null'
        log.path.write_text(log.path.read_text().replace('"has_own_answer":true,"own_answer":"a"', without))
    return log


def fill(path):
    with path.open(encoding="utf-8-sig") as file:
        rows = [row | {"truth": row["input"][-1]} for row in csv.DictReader(file)]
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize("own", [(), ("--own-answer", "a"), ("--own-abstains",)])
def test_sheet_and_the_commands_that_it_names_lead_to_a_verdict(own, cli, tmp_path):
    traffic(tmp_path, has_own_answers=not own).consult("a", "b", 0.9, oracle="default")
    ran = cli(*REVIEW, *QUEUE, *own, "--instructions", "Which team?", "--export", "sheet.csv")
    assert (ran.code, "Which team?" in ran.out, "applies no gate" in ran.out) == (0, True, True), ran.err
    fill(tmp_path / "sheet.csv")
    add, grade = (shlex.split(line)[1:] for line in ran.out.splitlines() if line.startswith("  sidecar "))
    assert (cli(*add).code, "--write-gate" in grade) == (0, False)
    graded = cli(*grade, "--json")
    assert (graded.code, [each["verdict"] for each in json.loads(graded.out)["groups"]]) == (0, ["ship"])


def test_page_shows_what_is_known_and_its_labels_count(cli, tmp_path):
    log = LogSettings(directory=traffic(tmp_path).directory)
    about = {"oracle_name": None, "question_name": "queue", "rule": Rule(max_harm=0.25)}
    with ReviewService(DropInRequest(log_settings=log, grader="ann", **about).completed()) as review:
        while task := review.view("tab").task:
            assert ('"queue"' in task.instructions, [each.value for each in task.options]) == (True, list("abc"))
            review.label("tab", task.consult_id, json.loads(task.input)[-1])
        assert review.conclusion().queue.progress.stage == "ships"
    assert cli("grade", "--question", "queue").code == 0


@pytest.mark.parametrize(
    ("logged", "flags", "said"),
    [
        ({}, (), "--oracle default --question tone"),
        ({}, ("--oracle", "jev", "--question", "queue"), "--oracle default --question queue"),
        ({"has_own_answers": False}, QUEUE, "--own-abstains"),
    ],
)
def test_refusal_says_what_to_give_and_leaves_no_plan(logged, flags, said, cli, tmp_path):
    log = traffic(tmp_path, **logged)
    ran = cli(*REVIEW, *flags, "--export", "sheet.csv")
    assert (ran.code, said in ran.err, list(log.directory.rglob("plan.json"))) == (2, True, [])


def test_unknown_options_are_refused_with_another_way_to_label(cli, tmp_path):
    log = traffic(tmp_path)
    log.path.write_text(log.path.read_text().replace('"options":["a","b","c"]', '"options":[]'))
    ran = cli(*REVIEW, *QUEUE, "--export", "sheet.csv")
    assert (ran.code, "enum" in ran.err, "sidecar outcomes" in ran.err) == (2, True, True)


def test_pool_is_not_graded_against_another_own_answer(cli, tmp_path):
    traffic(tmp_path, has_own_answers=False)
    assert cli(*REVIEW, *QUEUE, "--own-answer", "b", "--export", "sheet.csv").code == 0
    ran = cli("grade", "--question", "queue", "--own-abstains")
    assert (ran.code, "planned with --own-answer 'b'" in ran.err) == (2, True)
