"""Writes the files under deploy/ that are made from others. Run it with `make generate`."""

import runpy
import textwrap
from pathlib import Path

HERE = Path(__file__).parent

_RULE = """\
# Generated from deploy/prometheus/alerts.yml by `make generate`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: oracle-sidecar
spec:
"""


def generated() -> dict[Path, str]:
    rules = (HERE / "prometheus" / "alerts.yml").read_text("utf-8")
    dashboard = runpy.run_path(str(HERE / "grafana" / "dashboard.py"))["build"]()
    return {
        HERE / "kubernetes" / "prometheusrule.yaml": _RULE + textwrap.indent(rules, "  "),
        HERE / "grafana" / "dashboards" / "oracle-sidecar.json": dashboard,
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, "utf-8")
