"""What the terminal says to do when a review stops."""

import re
import shlex

import pytest

from sidecar.workflows.demo.steps import log_in_shadow
from sidecar.workflows.review.service import ReviewService
from tests.support.harness import read_log
from tests.support.processes import SIDECAR

pytestmark = pytest.mark.slow

REVIEW = ("review", "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5")


def stopped(processes, *arguments):
    """What it says last, and the commands in that."""
    process = processes.spawn(*SIDECAR, *arguments)
    process.wait_for("in a browser")
    assert process.stop() == 0
    last = process.output.partition("in a browser")[2]
    return last, [shlex.split(line) for line in re.findall(r"^  sidecar (.*)", last, re.MULTILINE)]


def test_review_that_is_stopped_early_names_the_command_that_resumes_its_plan(shadow, processes):
    shadow.traffic(100)
    _, (resume,) = stopped(processes, *REVIEW, "--new-plan", "--listen", "127.0.0.1:0")
    assert stopped(processes, *resume)[1] == [resume]
    assert (resume[0], len(list(shadow.log.directory.rglob("plan.json")))) == ("review", 1)


@pytest.mark.parametrize(
    ("consults", "harm", "words", "commands"),
    [(4000, 1, "There is no gate to write", []), (6, 0, "once the log has newer consults", ["review"])],
)
def test_review_that_ships_nothing_does_not_say_to_write_a_gate(shadow, processes, consults, harm, words, commands):
    shadow.traffic(consults, harm=lambda score: harm)
    with ReviewService(shadow.request()) as review:
        shadow.label(review)
    said, named = stopped(processes, *REVIEW, "--listen", "127.0.0.1:0")
    assert (words in said, [each[0] for each in named]) == (True, commands)


def test_demo_names_no_folder_that_it_deletes(processes):
    said, named = stopped(processes, "demo", "--review", "--listen", "127.0.0.1:0")
    assert (named, re.findall("sidecar-demo-|sidecar review|--dir DIR", said)) == ([], ["--dir DIR"])


def test_demo_does_not_resume_in_someone_elses_folder(shadow, cli):
    shadow.traffic(10)
    refused = cli("demo", "--review", "--dir", str(shadow.directory))
    assert (refused.code, "is not empty" in refused.err) == (2, True)


async def test_demo_shows_no_english_since_that_is_no_option(tmp_path):
    await log_in_shadow(tmp_path, print)
    texts = [each["input"] for each in read_log(tmp_path / "consults", "consult")]
    assert len(texts) > 150
    assert [text for text in texts if re.search(r"\b(must|field|the|not)\b", text, re.IGNORECASE)] == []
