"""Each alert firing and staying quiet, under `promtool test rules`. The scenarios are in the *.test.yml files here."""

import re
import subprocess
from pathlib import Path

import yaml

from tests.support.shared import ROOT, program

RULES = ROOT / "deploy" / "prometheus" / "alerts.yml"
SCENARIOS = [Path(__file__).with_name(name) for name in ("minutes.test.yml", "days.test.yml")]
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"] if "alert" in rule]


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_scenarios():
    promtool("check", "config", RULES.with_name("prometheus.yml"))
    promtool("test", "rules", *SCENARIOS)


def test_every_alert_is_shown_both_firing_and_quiet():
    tests = [test for path in SCENARIOS for test in yaml.safe_load(path.read_text())["tests"]]
    shown = {
        (case["alertname"], bool(case.get("exp_alerts"))) for test in tests for case in test.get("alert_rule_test", ())
    }
    assert shown == {(rule["alert"], firing) for rule in ALERTS for firing in (True, False)}


def test_every_alert_has_a_severity_and_a_runbook_section():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    for rule in ALERTS:
        assert rule["labels"]["severity"] in ("page", "ticket")
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"
        assert f"\n## {rule['alert']}\n" in runbook


async def test_rules_dashboard_and_docs_name_only_metrics_that_exist(start):
    exported = {sample.name for sample in await (await start()).samples()}
    for path in (RULES, ROOT / "deploy" / "grafana" / "dashboards" / "oracle-sidecar.json"):
        assert set(re.findall(r"(?<!:)\boracle_sidecar_\w+", path.read_text())) <= exported
    documented = (ROOT / "docs" / "metrics.md").read_text()
    names = {
        re.sub("^oracle_sidecar_|_(bucket|count|sum)$", "", n) for n in exported if n.startswith("oracle_sidecar_")
    }
    assert [name for name in names if f"`{name}`" not in documented] == []


def test_a_hundred_replicas_give_one_page(tmp_path):
    series = []
    for replica in range(100):
        labels = f'oracle="jev", instance="pod-{replica}"'
        series += [
            {"series": f'up{{job="oracle-sidecar", instance="pod-{replica}"}}', "values": "1x60"},
            {"series": f'oracle_sidecar_pin_retired{{{labels}, pin="jev-1"}}', "values": "0x4 1x19 0x35"},
        ]
        for counter in ("consults", "legs"):
            series += [
                {
                    "series": f'oracle_sidecar_{counter}_total{{{labels}, reason="circuit_open"}}',
                    "values": "0x4 60+60x19 1200x35",
                },
                {
                    "series": f'oracle_sidecar_{counter}_total{{{labels}, reason="agreed"}}',
                    "values": "0+60x4 240x19 300+60x35",
                },
            ]
    ever_fired = 'count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1h]))'
    expected = {
        "expr": ever_fired,
        "eval_time": "60m",
        "exp_samples": [{"labels": '{alertname="OraclePinRetired"}', "value": 1}],
    }
    scenario = {"interval": "1m", "input_series": series, "promql_expr_test": [expected]}
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "evaluation_interval": "30s", "tests": [scenario]})
    )
    promtool("test", "rules", tmp_path / "test.yml")
