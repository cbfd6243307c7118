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
from tests.support.browser import Grader, accessibility_violations, chromium, expect
from tests.support.harness import read_log
from tests.support.processes import SIDECAR

REVIEW = ("review", "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5")
LOOPBACK = Address("127.0.0.1", 0)
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
READ_MS = 500
MARKUP = '<img src=x onerror="document.title=1"></div><script>document.title=2</script> &amp; שלום'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def graders(browser):
    opened = []

    def open_page(url, speed=10, **device):
        opened.append(Grader(stack.enter_context(browser.new_context(**device)), url, speed))
        return opened[-1]

    with ExitStack() as stack:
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

    def serve(turns=None):
        """With a semaphore, it is slow: each label waits for a turn."""
        service = stack.enter_context(ReviewService(shadow.request()))
        if turns:
            label = service.label
            service.label = lambda *given: (turns.acquire(timeout=60), label(*given))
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
    grader.sees("2 answered")

    grader.page.reload()
    assert grader.case == third
    assert grader.press("Control+z") == second
    grader.sees("1 answered")
    shown = grader.press(right_key(shadow, second))

    review.kill()
    grader.page.keyboard.press(right_key(shadow, shown))
    grader.sees("may not be saved yet")
    assert "Saved" not in grader.page.inner_text("body")
    review = started(processes, *REVIEW, listen=re.search(r"//(.*)/", review.url)[1])
    grader.sees("3 answered")
    assert [grader.press("Control+z") for _ in range(3)] == [shown, second, first]

    grader.answer_all(lambda case: right_key(shadow, case))
    grader.sees("That is all")
    expect(grader.page.get_by_role("button", name="Answer more")).to_be_hidden()
    assert stored(shadow)[1:3] == [(id_of(second), "cannot tell"), (id_of(second), "(undone)")]
    command = review.wait_for(r"After 14 labels: Ship at .*\nNext:\n  sidecar (.*)\n")[1]
    assert review.stop() == 0
    assert cli(*shlex.split(command)).code == 0
    assert (shadow.directory / "queue.gate.json").exists()


def test_two_graders_with_the_token_never_share_a_case(shadow, processes, graders):
    shadow.traffic(16)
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
    assert len(seen) == len(set(seen)) == 8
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
    grader.sees("more answers would still be useful")
    assert grader.case is None
    grader.press("Tab", "Enter")
    grader.sees(unsure[0])
    grader.press("2")
    assert grader.press("2") is None
    grader.press("Enter")
    grader.sees("That is all")


def test_markup_stays_text_numbers_stay_as_written_and_77_options_are_found_by_typing(shadow, serve, graders):
    shadow.options = [*(f"error_{number}" for number in range(400, 475)), "<b>card lost</b>", "Cannot tell"]
    shadow.configure()
    for number in range(5):
        shadow.consult("error_400", "error_401", 0.9, None, input={MARKUP: [MARKUP, "SUM", {}], "n": number})
    shadow.log.path.write_text(shadow.log.path.read_text().replace('"SUM"', "12345678901234567890.10"))
    grader = graders(serve(), speed=1)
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
    grader.sees("Saved “error_474”")
    assert [truth for _, truth in stored(shadow)] == ["error_411", "<b>card lost</b>", "error_474"]


def test_grader_who_walks_away_gives_the_case_up_and_is_told_that_a_late_label_was_not_stored(shadow, serve, graders):
    shadow.traffic(40)
    away = graders(url := serve(), speed=0)
    case = (hands := Hands(away)).first
    with away.page.expect_response("**/leave"):
        away.page.clock.fast_forward("04:00")
    assert graders(url).case == case
    hands.rest()
    assert away.press("1") is None
    away.sees("was not saved")
    assert stored(shadow) == []


@pytest.mark.parametrize(("first", "enter"), [(0, []), (2, []), (9, ["Enter"]), (-1, ["Enter"])])
def test_on_a_scale_the_keys_are_the_levels_number(shadow, serve, graders, first, enter):
    shadow.options = low, _, high = range(first, first + 3)
    scale = {"type": "score", "instructions": "How urgent?", "criteria": ["low", "middling", "high"]}
    shadow.configure(question=scale | {"first_level": first})
    for _ in range(2):
        shadow.consult(low, high, 0.9, high)
    grader = graders(serve())
    grader.sees("middling")
    assert grader.case
    grader.press(*str(low), *enter)
    grader.press(*str(high), *enter)
    grader.sees("Are you happy")
    assert [truth for _, truth in stored(shadow)] == [low, high]


def test_newcomer_stops_the_demo_resumes_it_and_earns_its_gate(processes, graders, cli):
    languages = {row["text"]: row["language"] for row in csv.DictReader(cli("demo", "--rows").out.splitlines())}
    demo = started(processes, "demo", "--review", "--dir", "kept")
    grader = graders(demo.url)
    grader.press(*LANGUAGES[languages[grader.case]][0][:3], "Enter")
    assert demo.stop() == 0
    *again, _, address = shlex.split(re.findall(r"  sidecar (.*)", demo.output)[-1])
    demo = started(processes, *again, listen=re.search(r"//(.*)/", demo.url)[1])
    assert (address, "of which 1 have a label" in demo.output) == ("127.0.0.1:0", True)
    grader.answer_all(lambda case: [*LANGUAGES[languages[case]][0][:3], "Enter"])
    grader.sees("Please tell the person who sent you this page")
    assert demo.stop() == 0
    assert cli(*shlex.split(re.findall(r"  sidecar (.*)", demo.output)[-1])).code == 0


class Hands:
    """Gaps are on the page's own clock, which stands still otherwise, so that a busy machine cannot stretch them."""

    def __init__(self, grader):
        self.page = grader.page
        self.page.wait_for_selector("#case")
        self.wait(READ_MS)
        self.first = grader.case

    def wait(self, ms):
        self.page.clock.fast_forward(ms)

    def rest(self):
        self.wait(READ_MS)
        self.page.clock.resume()


def press_on_layout(page, key, code, **modifiers):
    """Playwright knows only the US layout."""
    flags = 2 * modifiers.get("ctrl", False) + 8 * modifiers.get("shift", False)
    device = page.context.new_cdp_session(page)
    for kind in ("keyDown", "keyUp"):
        event = {"type": kind, "key": key, "code": code, "modifiers": flags, "autoRepeat": modifiers.get("held", False)}
        device.send("Input.dispatchKeyEvent", event)


def truths(shadow):
    return [truth for _, truth in stored(shadow)]


def with_many_options(shadow, **described):
    shadow.options = ["billing", "card", "login", *(f"topic {letter}" for letter in "abcdefgh")]
    criteria = dict.fromkeys(shadow.options, "Something else") | {"login": "Passwords, 2FA, or why? questions"}
    shadow.configure(question={"type": "choice", "instructions": "Which team?", "criteria": criteria | described})
    shadow.traffic(40)


@pytest.mark.parametrize(("how", "truth"), [("2", "b"), ("?", "cannot tell"), ("tap", "b")])
def test_second_press_or_tap_does_not_label_the_next_case(shadow, serve, graders, how, truth):
    shadow.traffic(40)
    grader = graders(serve(), speed=0, **PHONE if how == "tap" else {})
    hands, page = Hands(grader), grader.page
    page.click("summary")

    def give():
        if how != "tap":
            return page.keyboard.press(how)
        box = page.locator("#options button").nth(1).bounding_box()
        return page.touchscreen.tap(box["x"] + 50, box["y"] + 10)

    give()
    grader.sees("1 answered")
    for gap_ms in (80, 300, 300, 300):
        hands.wait(gap_ms)
        give()
    hands.rest()
    second = grader.case
    assert stored(shadow) == [(id_of(hands.first), truth)]
    press_on_layout(page, "1", "Digit1", held=True)
    give()
    grader.sees("2 answered")
    assert stored(shadow)[1] == (id_of(second), truth)


def test_typing_filters_whatever_it_starts_with_and_enter_picks_the_option_that_is_named(shadow, serve, graders):
    with_many_options(shadow)
    grader = graders(serve())
    first = grader.case
    grader.press(*"2fa", "Enter")
    grader.press(*"why?", "Enter")
    grader.press(*"topic")
    for key, named in [("ArrowDown", "b"), ("ArrowDown", "c"), ("Tab", "d"), ("ArrowUp", "c")]:
        grader.press(key)
        grader.sees(f"Enter picks topic {named}.")
        assert grader.page.locator(".picked b").all_inner_texts() == [f"topic {named}"]
    grader.press("Enter")
    grader.press("?")
    assert (stored(shadow)[0][0], truths(shadow)) == (id_of(first), ["login", "login", "topic c", "cannot tell"])


@pytest.mark.parametrize("gap_ms", [150, 2000])
def test_typing_that_began_on_a_case_that_was_taken_labels_no_other(shadow, serve, graders, gap_ms):
    with_many_options(shadow)
    away = graders(url := serve(), speed=0)
    hands = Hands(away)
    with away.page.expect_response("**/leave"):
        away.page.clock.fast_forward("04:00")
    assert graders(url).case == hands.first
    away.page.keyboard.press("b")
    away.sees("That case is no longer yours")
    for key in [*"ill", "Enter"]:
        hands.wait(gap_ms)
        away.page.keyboard.press(key)
    hands.rest()
    case = away.case or away.press("Enter")
    assert (stored(shadow), away.page.input_value("#filter")) == ([], "")
    away.press(*"card", "Enter")
    assert stored(shadow) == [(id_of(case), "card")]


@pytest.mark.parametrize(
    ("is_early", "gaps_ms", "labels"),
    [(False, (400, 600, 200), ["card"]), (False, (50, 50, 50), []), (True, (0, 5000, 600), [])],
    ids=["slow typist", "before it could be read", "begun on the old case"],
)
def test_word_counts_whole_or_not_at_all(shadow, serve, graders, is_early, gaps_ms, labels):
    """Without its first letter, "co" would pick login, and not the card's "Cost"."""
    with_many_options(shadow, card="Cost")
    grader = graders(serve(turns := threading.Semaphore(0)), speed=0)
    hands, keyboard = Hands(grader), grader.page.keyboard
    for key in [*"bill", "Enter", *"c" * is_early]:
        keyboard.press(key)
    turns.release(3)
    grader.sees("1 answered")
    for gap_ms, key in list(zip(gaps_ms, ["c", "o", "Enter"], strict=True))[is_early:]:
        hands.wait(gap_ms)
        keyboard.press(key)
    if is_early:
        grader.sees("does not count")
    hands.rest()
    assert grader.case
    grader.press(*"login", "Enter")
    assert truths(shadow) == ["billing", *labels, "login"]


def test_trying_each_option_and_undoing_it_shows_the_same_in_every_tab(shadow, serve, graders):
    shadow.traffic(400)
    with ReviewService(shadow.request()) as review:
        shadow.label(review, 10)
        review.leave("one")
    grader, seen = graders(url := serve()), set()
    case, other = grader.case, graders(url)
    for key in "123":
        grader.press(key)
        other.page.reload()
        assert other.case
        seen.add(tuple(re.sub("“.”", "", each.page.inner_text("body")) for each in (grader, other)))
        assert grader.press("Control+z") == case
    assert len(seen) == 1


def test_two_graders_who_label_while_the_server_is_down_lose_nothing(shadow, processes, graders):
    shadow.traffic(40)
    review = started(processes, *REVIEW)
    cases = [(late := graders(review.url)).case, (early := graders(review.url)).case]
    review.kill()
    late.page.context.set_offline(True)
    for grader, key in ((late, "1"), (early, "2")):
        grader.page.keyboard.press(key)
        grader.sees("may not be saved yet")
    started(processes, *REVIEW, listen=re.search(r"//(.*)/", review.url)[1])
    assert early.case not in cases
    late.page.context.set_offline(False)
    late.sees("Saved “a”")
    assert stored(shadow) == [(id_of(cases[1]), "b"), (id_of(cases[0]), "a")]


def test_closing_the_tab_with_an_unsent_label_asks_first_and_a_reload_keeps_it(shadow, serve, graders):
    shadow.traffic(40)
    grader, asked = graders(serve()), []
    page, case = grader.page, grader.case
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.route("**/label", lambda route: route.abort())
    page.locator("#options button").first.click()
    grader.sees("may not be saved yet")
    page.reload()
    page.unroute("**/label")
    grader.sees("Saved “a”")
    page.reload()
    assert (asked, stored(shadow)) == (["beforeunload"], [(id_of(case), "a")])


def test_on_a_slow_server_more_keys_are_dropped_and_undo_takes_back_the_label_on_its_way(shadow, serve, graders):
    with_many_options(shadow)
    grader = graders(serve(turns := threading.Semaphore(0)))
    first = grader.case
    for key in [*"card", "Enter", *"bill", "Enter", "Control+z"]:
        grader.page.keyboard.press(key)
    turns.release()
    assert grader.case == first
    assert (truths(shadow), grader.page.input_value("#filter")) == (["card", "(undone)"], "")
    grader.page.get_by_role("button", name="billing").click()
    grader.page.get_by_role("button", name="Undo").click()
    turns.release()
    assert (grader.case, truths(shadow)[2:]) == (first, ["billing", "(undone)"])


def test_double_click_on_undo_takes_back_one(shadow, serve, graders):
    shadow.traffic(40)
    grader = graders(serve(), speed=0, **PHONE)
    hands, cases = Hands(grader), []
    for key in "12":
        grader.page.keyboard.press(key)
        grader.sees(f"{key} answered")
        hands.wait(READ_MS)
        cases.append(grader.case)
    grader.page.tap("#undo")
    grader.sees("Took back")
    hands.wait(300)
    grader.page.tap("#undo")
    hands.rest()
    assert (grader.case, truths(shadow)) == (cases[0], ["a", "b", "(undone)"])


def test_keys_work_on_other_layouts(shadow, serve, graders):
    shadow.traffic(40)
    grader = graders(serve())
    first = grader.case
    french_2, russian_question, arabic_1 = ("é", "Digit2", False), ("?", "Digit7", True), ("١", "Digit1", False)
    caps_lock_z, russian_z, german_z = ("Z", "KeyZ"), ("я", "KeyZ"), ("z", "KeyY")
    for (key, code, shift), undo in [(french_2, caps_lock_z), (russian_question, russian_z), (arabic_1, german_z)]:
        press_on_layout(grader.page, key, code, shift=shift)
        second = grader.case
        # A German Ctrl+Y, and redo.
        press_on_layout(grader.page, "y", "KeyZ", ctrl=True)
        press_on_layout(grader.page, "Z", "KeyZ", ctrl=True, shift=True)
        assert grader.case == second != first
        press_on_layout(grader.page, *undo, ctrl=True)
        assert grader.case == first
    assert truths(shadow)[::2] == ["b", "cannot tell", "a"]


@pytest.mark.parametrize("device", [{}, {**PHONE, "color_scheme": "dark"}], ids=["wide", "dark phone"])
def test_every_screen_is_accessible_and_in_a_graders_words(shadow, serve, graders, device):
    shadow.options = [True, False]
    shadow.configure(question={"type": "yes_no", "instructions": "Is this spam?"})
    shadow.consult(False, True, 0.9, True)
    grader = graders(serve(), **device)
    for words, key in [("help to check a computer program", "1"), ("still undo", "Enter"), ("Please tell", "Tab")]:
        grader.press()
        grader.sees(words)
        jargon = r"\b(ships?|points|threshold|gate|oracle|label\w*|grader|trusted|true|false)\b"
        assert re.findall(jargon, grader.page.inner_text("body"), re.IGNORECASE) == []
        assert accessibility_violations(grader.page) == []
        grader.press(key)
    grader.sees("That is all")
    assert truths(shadow) == [True]


@pytest.mark.parametrize("device", [PHONE, {"color_scheme": "dark"}], ids=["phone", "dark wide"])
def test_filtered_list_is_accessible(shadow, serve, graders, device):
    with_many_options(shadow)
    grader = graders(serve(), **device)
    assert grader.case == grader.press(*"topic")
    assert accessibility_violations(grader.page) == []
