"""The review page in real Chromium, and someone who grades in it."""

import json
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.shared import program

expect.set_options(timeout=60_000)

_CASE = """() => {
    const screen = document.querySelector(":is(#case, #end)[aria-busy=false]:not([hidden])");
    return screen && JSON.stringify(screen.id === "case" ? document.getElementById("input").innerText : null);
}"""


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser")
    # Chromium looks up its maker's hosts by itself, and tests stay on loopback.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=flags) as browser:
        yield browser


def accessibility_violations(page):
    """What axe-core finds on the page as it is now: a line for each rule and element, and so [] when all is well."""
    found = Axe().run(page).response["violations"]
    return [f"{rule['id']} at {node['target']}: {node['failureSummary']}" for rule in found for node in rule["nodes"]]


class Grader:
    """One tab. `faults` gathers script errors and what the content security policy had to stop.

    The page's timers run `speed` times as fast, so that a test need not wait while each case is read. At 0 they
    stand still, until the test moves the page's clock.
    """

    def __init__(self, context, url, speed=1):
        self.page, self.faults = context.new_page(), []
        if not speed:
            self.page.clock.install(time=0)
            self.page.clock.pause_at(100)
        elif speed != 1:
            self.page.add_init_script(
                f"const real = setTimeout; setTimeout = (call, ms, ...more) => real(call, ms / {speed}, ...more)"
            )
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", lambda said: "Content Security" in said.text and self.faults.append(said.text))
        self.page.goto(url)

    @property
    def case(self):
        """The text of the case that is shown, once it may be answered. None on a screen with no case."""
        return json.loads(self._wait_for(_CASE).json_value())

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self.case

    def answer_all(self, keys_for):
        """Until the review asks for no more, pressing Finish when it is offered."""
        while (case := self.case) or self.page.get_by_role("button", name="Finish").is_visible():
            self.press(*keys_for(case) if case else ["Enter"])

    def sees(self, text):
        self._wait_for("text => document.body.innerText.includes(text)", text)

    def _wait_for(self, function, argument=None):
        """A locator looks ever more seldom, and on a busy machine that is much of a test's time."""
        return self.page.wait_for_function(function, arg=argument, polling=10, timeout=60_000)
