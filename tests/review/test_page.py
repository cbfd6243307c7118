"""The page in real Chromium, against the real command."""

import asyncio
import csv
import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sidecar.config.settings import Address
from sidecar.server import listener
from sidecar.workflows.demo.messages import LANGUAGES
from sidecar.workflows.review.server import serving
from sidecar.workflows.review.service import ReviewService
from tests.support.browser import Grader, chromium, expect
from tests.support.harness import read_log
from tests.support.processes import SIDECAR

REVIEW = ("review", "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5")
LOOPBACK = Address("127.0.0.1", 0)
MARKUP = '<img src=x onerror="document.title=1"></div><script>document.title=2</script> &amp; שלום'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def graders(browser):
    opened = []

    def open_page(url):
        opened.append(Grader(context, url))
        return opened[-1]

    with browser.new_context() as context:
        yield open_page
    assert [fault for grader in opened for fault in grader.faults] == []


def started(processes, *arguments, listen="127.0.0.1:0", **options):
    process = processes.spawn(*SIDECAR, *arguments, "--listen", listen, **options)
    process.url = process.wait_for(r"Open (\S+) in a browser")[1]
    return process


@pytest.fixture
def serve(shadow):
    """In this process, which is quicker to start. Playwright has this thread's event loop, so on another thread."""
    stop, bound = threading.Event(), listener.bind(LOOPBACK)

    async def run(service):
        async with serving(service, bound, "support-team", None, lambda: None):
            await asyncio.to_thread(stop.wait)

    def serve():
        service = stack.enter_context(ReviewService(shadow.request()))
        stack.enter_context(ThreadPoolExecutor(1)).submit(asyncio.run, run(service))
        stack.callback(stop.set)
        return listener.url_of(LOOPBACK, bound)

    with ExitStack() as stack:
        yield serve


def id_of(case):
    return case.removeprefix("input of ")


def right_key(shadow, case):
    return str(shadow.options.index(shadow.truths[id_of(case)]) + 1)


def stored(shadow):
    return [(each["consult_id"], each["truth"]) for each in read_log(shadow.log.directory, "outcome")]


def test_grader_labels_by_keyboard_until_it_ships_through_undo_a_reload_and_a_restart(shadow, processes, graders, cli):
    shadow.traffic(400)
    review = started(processes, *REVIEW)
    grader = graders(review.url)
    first = grader.case
    second = grader.press(right_key(shadow, first))
    third = grader.press("?")
    grader.sees("2 labelled")

    grader.page.reload()
    assert grader.case == third
    assert grader.press("Control+z") == second
    grader.sees("1 labelled")
    shown = grader.press(right_key(shadow, second))

    review.kill()
    grader.page.keyboard.press(right_key(shadow, shown))
    grader.sees("is not known to be stored")
    assert "Stored" not in grader.page.inner_text("body")
    review = started(processes, *REVIEW, listen=re.search(r"//(.*)/", review.url)[1])
    grader.sees("3 labelled")
    assert [grader.press("Control+z") for _ in range(3)] == [shown, second, first]

    while case := grader.case:
        grader.press(right_key(shadow, case))
    grader.sees("Enough: it ships")
    expect(grader.page.get_by_role("button", name="Go on")).to_be_hidden()
    assert stored(shadow)[1:3] == [(id_of(second), "cannot tell"), (id_of(second), "(undone)")]
    command = review.wait_for(r"After 11 labels: Ship at .*\nNext:\n  sidecar (.*)\n")[1]
    assert review.stop() == 0
    assert cli(*shlex.split(command)).code == 0
    assert (shadow.directory / "queue.gate.json").exists()


def test_two_graders_with_the_token_never_share_a_case(shadow, processes, graders):
    shadow.traffic(400)
    review = started(processes, *REVIEW, "--token-env", "TOKEN", env={"TOKEN": "open sesame"})
    pair, seen = [graders(review.url), graders(review.url)], []
    pair[0].page.get_by_label("Token", exact=True).fill("guess")
    pair[0].page.keyboard.press("Enter")
    pair[0].sees("That is not the token")
    for grader in pair:
        grader.page.get_by_label("Token", exact=True).fill("open sesame")
        grader.page.keyboard.press("Enter")
    while busy := [(grader, case) for grader in pair if (case := grader.case)]:
        for grader, case in busy:
            seen.append(id_of(case))
            grader.press(right_key(shadow, case))
    assert len(seen) == len(set(seen))
    assert stored(shadow) == [(id, shadow.truths[id]) for id in seen]
    assert "open sesame" not in review.output


def test_grader_may_go_on_when_it_ships_and_a_lower_threshold_is_still_open(shadow, serve, graders):
    sure = [shadow.consult("a", "b", 0.99, "b") for _ in range(20)]
    unsure = [shadow.consult("a", "b", 0.5, "b") for _ in range(2)]
    with ReviewService(shadow.request()):
        (plan,) = shadow.log.directory.rglob("plan.json")
    plan.write_text(json.dumps({**json.loads(plan.read_text()), "pool": unsure + sure}))
    for id in sure:
        shadow.log.outcome(consult_id=id, truth="b")
    grader = graders(serve())
    grader.sees("More labels could earn a lower threshold")
    grader.press("Tab", "Enter")
    grader.sees(unsure[0])
    grader.press("2")
    assert grader.press("2") is None
    grader.sees("More labels would add nothing")


def test_markup_stays_text_numbers_stay_as_written_and_77_options_are_found_by_typing(shadow, serve, graders):
    shadow.options = [*(f"error_{number}" for number in range(400, 475)), "<b>card lost</b>", "Cannot tell"]
    shadow.configure()
    for number in range(5):
        shadow.consult("error_400", "error_401", 0.9, None, input={MARKUP: [MARKUP, "SUM", {}], "n": number})
    shadow.log.path.write_text(shadow.log.path.read_text().replace('"SUM"', "12345678901234567890.10"))
    grader = graders(serve())
    page = grader.page
    assert (grader.case.count(MARKUP), "12345678901234567890.10" in grader.case) == (2, True)
    assert (page.title(), page.locator("main img, main script, b b").count()) == ("Review", 0)
    assert page.locator("#options b").all_inner_texts() == shadow.options
    assert page.get_by_role("button", name="Cannot tell").count() == 1

    grader.press(*"zzz", "Enter", "Escape", "Enter")
    grader.press(*"error 41", "ArrowDown", "Enter")
    grader.press(*"LOST", "Enter")
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.get_by_role("button", name="error_474").dblclick(delay=50)
    grader.sees("Stored “error_474”")
    assert [truth for _, truth in stored(shadow)] == ["error_411", "<b>card lost</b>", "error_474"]


def test_grader_who_walks_away_gives_the_case_up_and_is_told_that_a_late_label_was_not_stored(shadow, serve, graders):
    shadow.traffic(40)
    away = graders(url := serve())
    away.page.clock.install()
    away.page.reload()
    case = away.case
    with away.page.expect_response("**/leave"):
        away.page.clock.fast_forward("04:00")
    assert graders(url).case == case
    assert away.press("1") != case
    away.sees("was not stored")
    assert stored(shadow) == []


def test_on_a_scale_the_key_is_the_level(shadow, serve, graders):
    shadow.options = [0, 1, 2]
    shadow.configure(question={"type": "score", "instructions": "How urgent?", "criteria": ["low", "middling", "high"]})
    for _ in range(2):
        shadow.consult(0, 2, 0.9, 2)
    grader = graders(serve())
    grader.sees("middling")
    grader.press("0")
    grader.press("2")
    grader.sees("There are no more cases")
    assert [truth for _, truth in stored(shadow)] == [0, 2]


def test_newcomer_earns_the_demos_gate(processes, graders, cli):
    languages = {row["text"]: row["language"] for row in csv.DictReader(cli("demo", "--rows").out.splitlines())}
    demo = started(processes, "demo", "--review", "--dir", "kept")
    grader = graders(demo.url)
    while case := grader.case:
        grader.press(*LANGUAGES[languages[case]][0][:3], "Enter")
    grader.sees("Enough: it ships")
    assert demo.stop() == 0
    assert cli(*shlex.split(re.findall(r"  sidecar (.*)", demo.output)[-1])).code == 0
