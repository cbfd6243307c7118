"""The manual against the code. tests/deploy checks the generated pages, and tests/e2e runs the tutorial and recipes."""

import re
import subprocess
import sys

import msgspec

from sidecar.cli import COMMANDS
from sidecar.config import schema
from tests.support.processes import environment
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "fixtures" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def resolves(link, page, directory):
    name, _, anchor = link.partition("#")
    target = directory / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    prose = re.sub(r"```.*?```", "", target.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8"))


def test_every_link_in_the_manual_resolves():
    assert [(page.name, link) for page in PAGES for link in links(page) if not resolves(link, page, page.parent)] == []


def test_every_page_named_in_the_source_alerts_and_dashboard_exists():
    named = {
        (str(path.relative_to(ROOT)), link)
        for top in ("sidecar", "deploy", "tests")
        for suffix in ("py", "yml", "yaml", "json", "toml", "html")
        for path in (ROOT / top).rglob(f"*.{suffix}")
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("utf-8", "replace"))
    }
    assert named
    assert [(path, link) for path, link in named if not resolves(link, None, ROOT)] == []


def test_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= linked


def test_every_configuration_key_is_documented():
    tables = [each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)]
    keys = {key for table in tables for key in table.__struct_encode_fields__}
    assert {"listen", "segment_mb", "cooldown_s", "prompt", "by_answer"} <= keys
    documented = re.findall(r"`\[?(\w+)", (ROOT / "docs" / "configuration.md").read_text("utf-8"))
    assert keys - set(documented) == set()


def test_help_lists_each_command_under_its_job_and_imports_none():
    line = [sys.executable, "-v", "-m", "sidecar", "--help"]
    shown = subprocess.run(line, capture_output=True, text=True, env=environment({"COLUMNS": "80"}), check=True)
    for job, commands in COMMANDS.items():
        panel = shown.stdout.partition(f" {job} ")[2].partition("╰")[0]
        assert re.findall(r"^│ (\w+)", panel, re.MULTILINE) == list(commands)
    assert re.findall(r"^import '(sidecar\.cli[\w.]*)'", shown.stderr, re.MULTILINE) == ["sidecar.cli"]
