"""Each alert firing and staying quiet, under `promtool test rules`. The scenarios are in the *.test.yml files here."""

import re
from pathlib import Path

import yaml

from sidecar.workflows.watch.service import WatchGauges
from tests.deploy.incidents import RULES, promtool
from tests.support.harness import DEAD_URL
from tests.support.shared import ROOT
from tests.support.successor import MIRROR, with_successor
from tests.support.triage import triage

SCENARIOS = [Path(__file__).with_name(name) for name in ("minutes.test.yml", "days.test.yml", "watch.test.yml")]
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"] if "alert" in rule]


def test_scenarios():
    promtool("check", "config", RULES.with_name("prometheus.yml"))
    promtool("test", "rules", *SCENARIOS)


def test_every_alert_is_shown_both_firing_and_quiet():
    tests = [test for path in SCENARIOS for test in yaml.safe_load(path.read_text())["tests"]]
    shown = {
        (case["alertname"], bool(case.get("exp_alerts"))) for test in tests for case in test.get("alert_rule_test", ())
    }
    assert shown == {(rule["alert"], firing) for rule in ALERTS for firing in (True, False)}


def test_every_alert_has_a_runbook_section_that_opens_with_how_urgent_it_is():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    for rule in ALERTS:
        assert rule["annotations"]["runbook"].endswith(f"}}}}#{rule['alert'].lower()}")
        severity = {"page": "Page", "ticket": "Ticket"}[rule["labels"]["severity"]]
        assert re.search(rf"\n## {rule['alert']}\n\n\*\*{severity}\. [^*]*\b(wait|now)\b[^*]*\*\*", runbook), rule[
            "alert"
        ]


def test_one_address_moves_every_link(tmp_path):
    for path in (RULES, SCENARIOS[2]):
        text = path.read_text().replace("../../deploy/prometheus/", "")
        assert path is not RULES or text.count("docs/runbook.md") == 1
        (tmp_path / path.name).write_text(text.replace("docs/runbook.md", "https://wiki.example/runbook"))
    promtool("test", "rules", tmp_path / SCENARIOS[2].name)


async def test_rules_and_dashboard_name_only_metrics_that_exist(start):
    changes = with_successor(DEAD_URL, MIRROR) | triage(oracles=["jev", "next"], escalate="unsure")
    changes["jev"] = changes["jev"] | {"price": {"call": 1}, "budget": {"per_day": 1}}
    exported = {sample.name for sample in await (await start(**changes)).samples()}
    exported |= {family.name for family in WatchGauges(whole_pass_at=0).collect()}
    for path in (RULES, ROOT / "deploy" / "grafana" / "dashboards" / "oracle-sidecar.json"):
        assert set(re.findall(r"(?<!:)\boracle_sidecar_\w+", path.read_text())) <= exported
