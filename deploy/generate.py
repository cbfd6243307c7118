"""Writes the files under deploy/ and docs/ that are made from others. Run it with `make generate`."""

import runpy
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"

_RULE = """\
# Generated from deploy/prometheus/alerts.yml by `make generate`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: oracle-sidecar
spec:
"""


def _page(path: Path, body: str) -> str:
    """A page's introduction is written by hand, and ends with a comment that says so."""
    introduction, end, _ = path.read_text("utf-8").partition("-->\n")
    return f"{introduction}{end}\n{body}"


def generated() -> dict[Path, str]:
    rules = (HERE / "prometheus" / "alerts.yml").read_text("utf-8")
    dashboard = runpy.run_path(str(HERE / "grafana" / "dashboard.py"))["build"]()
    reference = runpy.run_path(str(HERE / "reference.py"))
    return {
        HERE / "kubernetes" / "prometheusrule.yaml": _RULE + textwrap.indent(rules, "  "),
        HERE / "grafana" / "dashboards" / "oracle-sidecar.json": dashboard,
        DOCS / "commands.md": _page(DOCS / "commands.md", reference["commands"]()),
        DOCS / "metrics.md": _page(DOCS / "metrics.md", reference["metrics"]()),
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, "utf-8")
