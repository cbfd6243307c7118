"""The review page in real Chromium, and someone who grades in it."""

from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.shared import program

expect.set_options(timeout=60_000)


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
    """One tab. `faults` gathers script errors and what the content security policy had to stop."""

    def __init__(self, context, url):
        self.page, self.faults = context.new_page(), []
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", lambda said: "Content Security" in said.text and self.faults.append(said.text))
        self.page.goto(url)

    @property
    def case(self):
        """The text of the case that is shown, or None at the end."""
        self.page.wait_for_selector("#case[aria-busy=false]:visible, #end:visible")
        shown = self.page.locator("#input")
        return shown.inner_text() if shown.is_visible() else None

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self.case

    def sees(self, text):
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)
