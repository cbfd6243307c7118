"""What the report says first, and how it reads in a terminal and in real Chromium."""

import random

import numpy as np
import pytest

from sidecar.cli.terminal import console
from sidecar.workflows.review.service import ReviewService
from tests.support.browser import accessibility_violations, chromium
from tests.support.logs import AGREED, GAP, write_rows
from tests.support.shadow import Shadow

HALF = ("--max-harm", "0.5")
CLASSES = [f"balance_not_updated_after_cheque_or_cash_deposit_{number}" for number in range(77)]
INPUT = "I tried to buy something online yesterday, and it kept saying that my card was declined"
PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}


@pytest.fixture
def many_classes(tmp_path):
    """Harm falls as the score rises, and leaves no gap."""
    draw, rows = random.Random(0), []
    for number in range(616):
        truth, score = CLASSES[number % 77], round(draw.random(), 2)
        other = CLASSES[(number + 1) % 77]
        own, said = (truth, truth) if number < 231 else (truth, other) if draw.random() > score else (other, truth)
        rows.append((own, said, score, truth))
    path = write_rows(tmp_path / "rows.csv", rows, model="judge-latest", input="?")
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([header, *(f'{line[:-1]}"{INPUT} {n}"' for n, line in enumerate(lines))]))
    return path


def test_default_report_says_first_that_nothing_ships_and_the_alternative_is_a_what_if(many_classes, cli):
    first, second, _, third = cli("grade", many_classes).out.splitlines()[:4]
    assert first.startswith("Nothing ships. No threshold is free of harm")
    assert (second.startswith("What if "), "It would ship at >= " in second, third) == (True, True, "Warnings")


def test_several_groups_open_with_how_many_ship(cli, tmp_path):
    files = [write_rows(tmp_path / f"{model}.csv", rows, model=model) for model, rows in (("m1", GAP), ("m2", AGREED))]
    assert cli("grade", *files).out.startswith("A gate ships for 1 of 2 groups\n")


def test_narrow_terminal_has_the_warnings_then_the_gate_and_breaks_no_class_name(many_classes, cli, monkeypatch):
    monkeypatch.setattr(console(stderr=False), "width", 80)
    out = cli("grade", many_classes, *HALF).out
    titles = ["Ship at", "\nWarnings\n", "\nWhat ships\n", "\nHighest-scoring harmful rows\n", "\nRows by class\n"]
    places = list(map(out.index, titles))
    assert places == sorted(places)
    harmful = out[places[3] : out.index("\nThresholds\n")]
    assert sum(word in CLASSES for word in harmful.split()) == 15
    assert out[places[4] :].count("balance_not") == 12
    assert "77 of 77 classes have under 30 rows" in out


def test_threshold_is_shown_without_float32_noise_and_stored_with_it(cli, tmp_path):
    noisy = float(np.float32(0.7))
    rows = AGREED * 9 + [("a", "b", noisy, "b"), ("b", "a", noisy, "a")] * 40 + [("a", "b", 0.65, "a")] * 9
    path = write_rows(tmp_path / "rows.csv", rows)
    for flags, shown in (((), "0.675"), (HALF, "0.7"), ((*HALF, "--cost", "b=2"), "0.7")):
        out = cli("grade", path, *flags, "--by", "truth").out
        assert (out.startswith(f"Ship at >= {shown}"), "0.6999" in out) == (True, False)
    assert cli("grade", path, *HALF, "--json").group["gate"]["threshold"] == noisy


def test_report_explains_why_the_headline_and_the_table_count_differently(cli, tmp_path):
    shadow = Shadow(tmp_path)
    shadow.traffic(80)
    for _ in range(5):
        shadow.consult("a", "b", 0.99, "b", input="the same text")
    for id, truth in shadow.truths.items():
        shadow.log.outcome(consult_id=id, truth=truth)
    out = cli("grade", *HALF).out
    assert ("fixes 45," in out, "it fixes 41 and" in out) == (True, True)
    assert "The headline counts every row, repeats included. This table counts each case once." in out


def test_under_a_plan_the_table_has_the_headlines_counts_and_names_cannot_tell(cli, tmp_path):
    shadow = Shadow(tmp_path)
    shadow.traffic(200)
    with ReviewService(shadow.request()) as review:
        review.label("one", review.view("one").task.consult_id, None)
        shadow.label(review)
    gate, out = cli("grade", "--json").group["gate"], cli("grade").out
    row = out.partition("\nWhat ships\n")[2].splitlines()[2].split()
    assert row[2:5] == [str(gate[count]) for count in ("overrides", "fixed", "broken")]
    harmful = out.partition("\nHighest-scoring harmful rows\n")[2].splitlines()[2]
    assert ("cannot tell" in harmful, "(none)" in out) == (True, False)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def overflowing(page):
    """The text that lies beyond the right edge of the window."""
    return page.evaluate(
        """[...document.querySelectorAll("h1, h2, p, li, th, td")]
            .filter(each => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1)
            .map(each => each.textContent)"""
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "opens"),
    [((), "Nothing ships."), ((*HALF, "--by", "truth", "--cost", f"{CLASSES[0]}=9"), "Ship at")],
    ids=["nothing ships", "ships"],
)
def test_page_leads_with_the_verdict_fits_a_phone_and_is_accessible(flags, opens, many_classes, cli, browser, tmp_path):
    cli("grade", many_classes, *flags, "--html", "report.html")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("h1").inner_text().startswith(opens)
        leading = ["Warnings", *["What ships"] * bool(flags)]
        assert page.locator("h2").all_inner_texts()[: len(leading)] == leading

        classes = page.locator("section", has_text="Rows by class").locator("td:first-child:visible")
        assert classes.count() == 12
        page.get_by_text("Show 65 more").click()
        assert sorted(classes.all_inner_texts()) == sorted(CLASSES)

        for size in (PHONE, DESKTOP):
            page.set_viewport_size(size)
            page.evaluate("scrollTo(0, 0)")
            last = page.locator("section").nth(len(leading) - 1).locator("li, td").last.bounding_box()
            assert last["y"] + last["height"] < size["height"]
            assert (overflowing(page), page.evaluate("document.documentElement.scrollWidth")) == ([], size["width"])
            assert accessibility_violations(page) == []
