"""The report as one page that needs no network and runs no script. Its charts hold no text from the rows."""

import io
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.report import sections
from sidecar.evaluation.report.values import Report, ThresholdRow
from sidecar.evaluation.tables.read_summary import ReadSummary

# Blue and vermilion stay apart under the common kinds of colour blindness.
_GOOD, _BAD, _INK = "#0072b2", "#d55e00", "#333333"
_STYLE = {"font.size": 10, "axes.spines.top": False, "axes.spines.right": False, "svg.fonttype": "none"}


def charts(grading: Grading, report: Report) -> list[tuple[str, str]]:
    """Each chart's title and its <svg> element."""
    drawn, kinds = [], [("Beneficial and harmful rows by score", _by_score)]
    # These two need one threshold for all answers, and the first needs rows that no review chose.
    kinds += [("Net benefit by threshold", _net_benefit)] * (not report.costs and not grading.group.is_reviewed)
    kinds += [("Harm share and its bound", _harm_share)] * (not report.costs)
    if report.max_error:
        kinds = [("Error against share", _error_against_share)] * (not report.costs)
        kinds += [("Right and wrong answers by score", _by_score)]
    for title, draw in kinds:
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=(4.4, 3.2), layout="constrained")
            axes = figure.add_subplot(xlim=(-0.02, 1.02))
            draw(axes, grading, report)
            if report.gate and report.gate.threshold is not None and not report.costs:
                at = report.gate.coverage if draw is _error_against_share else report.gate.threshold
                axes.axvline(at or 0, color=_INK, linestyle="--", linewidth=1, label="gate")
            figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9, columnspacing=1)
            figure.savefig(
                svg := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        drawn.append((title, "<svg" + svg.getvalue().partition("<svg")[2]))
    return drawn


def _by_score(axes: Axes, grading: Grading, report: Report) -> None:
    (harmful, beneficial), edges = grading.sides, np.round(np.linspace(0, 1, 21), 2)
    good, bad = ("right", "wrong") if report.max_error else ("beneficial", "harmful")
    for scores, sign, colour, name in ((beneficial, 1, _GOOD, good), (harmful, -1, _BAD, bad)):
        axes.bar(edges[:-1] + 0.025, sign * np.histogram(scores, edges)[0], 0.044, color=colour, label=name)
    if report.interval:
        axes.axvspan(report.interval["low"], report.interval["high"], color="#009e73", alpha=0.2, label="free")
    axes.axhline(0, color=_INK, linewidth=0.8)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda count, _: f"{abs(count):,.0f}"))
    axes.set(xlabel="score", ylabel="rows")


def _net_benefit(axes: Axes, grading: Grading, report: Report) -> None:
    thresholds = np.round(np.linspace(0, 1, 201), 3)
    points = [100 * grading.on_rows(grading.gate_at(float(threshold))).net / report.rows for threshold in thresholds]
    axes.plot(thresholds, points, color=_GOOD, label="fixed minus broken")
    axes.axhline(0, color=_INK, linewidth=0.8)
    axes.set(xlabel="threshold", ylabel="points")


def _harm_share(axes: Axes, grading: Grading, report: Report) -> None:
    _share_and_bound(axes, report, lambda row: row.threshold)
    axes.set(xlabel="threshold", ylabel="harm share", ylim=(0, 1))


def _error_against_share(axes: Axes, grading: Grading, report: Report) -> None:
    assert report.max_error
    _share_and_bound(axes, report, lambda row: row.coverage)
    # A bound from a few cases is near 100%, and would flatten all the rest.
    top = max(2 * report.max_error, *(1.25 * (row.harm_share or 0) for row in report.thresholds))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="share of cases acted on alone", ylabel="error among them", ylim=(0, min(top, 1)))


def _share_and_bound(axes: Axes, report: Report, place: Callable[[ThresholdRow], float]) -> None:
    rows = [row for row in report.thresholds if row.harm_share is not None]
    places, shares = list(map(place, rows)), [row.harm_share or 0.0 for row in rows]
    axes.fill_between(
        places, shares, [row.harm_bound for row in rows], color=_BAD, alpha=0.18, linewidth=0, label="bound"
    )
    axes.plot(places, shares, color=_BAD, marker="o", markersize=3.5, clip_on=False, label="observed")
    if report.limit:
        axes.axhline(report.limit, color=_INK, linestyle=":", linewidth=1, label="accepted")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def render_page(graded: Sequence[tuple[Grading, Report]], summary: ReadSummary) -> str:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    reports = [report for _, report in graded]
    groups = [
        {
            "heading": sections.heading(report, reports),
            "verdict": report.verdict.exit.name.lower(),
            "opening": sections.opening(report),
            "leading": list(sections.leading_sections(report)),
            "charts": charts(grading, report) if report.counts and any(map(len, grading.sides)) else [],
            "further": list(sections.further_sections(report)),
        }
        for grading, report in graded
    ]
    return templates.get_template("page.html").render(
        overview=sections.overview(reports),
        groups=groups,
        summary=sections.summary_section(summary),
        nothing_to_grade=sections.NOTHING_TO_GRADE,
        ships=sections.SHIPS,
    )
