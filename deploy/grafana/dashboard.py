"""The dashboard, built with Grafana's Foundation SDK. `make generate` writes its JSON."""

from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
ORACLE = 'oracle=~"$oracle"'
PAIR = f'{ORACLE}, decision=~"$decision"'
USEFUL = "applied|answered"
SETTLED = "agreed|shadow|unmeasured|below_threshold|applied"


def rate(metric: str, selector: str, by: str) -> str:
    return f"sum by ({by}) (rate(oracle_sidecar_{metric}{{{selector}}}[$__rate_interval]))"


def highest(metric: str, selector: str = ORACLE, by: str = "oracle") -> str:
    return f"max by ({by}) (oracle_sidecar_{metric}{{{selector}}})"


def quantile(share: float, metric: str, selector: str, by: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{metric}_bucket', selector, f'le, {by}')})"


def share(metric: str, part: str, whole: str, by: str) -> str:
    return rate(metric, f'{PAIR}, reason=~"{part}"', by) + " / " + rate(metric, f'{PAIR}, reason=~"{whole}"', by)


def increase(metric: str, reasons: str) -> str:
    return f'increase(oracle_sidecar_{metric}{{{PAIR}, reason=~"{reasons}"}}[$__range])'


def query(expression: str, legend: str) -> Any:
    return prometheus.Dataquery().expr(expression).legend_format(legend).datasource(SOURCE)


def words(*states: tuple[str, str]) -> list[Any]:
    """A word and a colour for each of the values 0, 1 and so on."""
    results = {
        str(value): models.ValueMappingResult(text=text, color=colour) for value, (text, colour) in enumerate(states)
    }
    return [models.ValueMap(options=results)]


def tile(title: str, description: str, expression: str, legend: str, *steps: tuple[float | None, str]) -> Any:
    levels = [models.Threshold(value=value, color=colour) for value, colour in steps or ((None, "green"),)]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .span(4)
        .height(5)
        .no_value("no data")
        .color_mode(styles.BigValueColorMode.BACKGROUND)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .text_mode(styles.BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(levels))
        .with_target(query(expression, legend).instant().ref_id("A"))
    )


def graph(title: str, description: str, unit: str, *queries: tuple[str, str], span: int = 12) -> Any:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    panel = timeseries.Panel().title(title).description(description).datasource(SOURCE).unit(unit).min(0)
    for letter, (expression, name) in zip("ABCDEF", queries, strict=False):
        panel = panel.with_target(query(expression, name).range().ref_id(letter))
    return panel.span(span).height(8).fill_opacity(10).legend(legend.placement(styles.LegendPlacement.BOTTOM))


def variable(name: str, selector: str) -> Any:
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(SOURCE)
        .query(f"label_values(oracle_sidecar_fallbacks_total{{{selector}}}, {name})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        # This also matches the empty decision of drop-in consults.
        .all_value(".*")
        .current(models.VariableOption(text="All", value="$__all"))
    )


def top_row() -> list[Any]:
    # A missing series is red, since a dashboard that has lost its data must not look healthy.
    good = (None, "red"), (0, "green")
    return [
        tile(
            "Sidecars up",
            "Scrape targets that answer.",
            'sum(up{job="oracle-sidecar"}) or vector(0)',
            "up",
            (None, "red"),
            (1, "green"),
        ),
        tile(
            "Alive?",
            "The share of calls that the oracle answered.",
            f"{share('legs_total', f'answered|{SETTLED}', '.+', 'oracle')} >= 0",
            "{{oracle}}",
            (None, "red"),
            (0.75, "orange"),
            (0.95, "green"),
        )
        .unit("percentunit")
        .no_value("no calls"),
        tile(
            "Pin served?",
            "Retired from an unknown-model error until the pin answers.",
            highest("pin_retired", by="oracle, pin"),
            "{{oracle}} {{pin}}",
            *good,
        ).mappings(words(("served", "green"), ("RETIRED", "red"))),
        tile(
            "Right model?",
            "Did the last reply name the pinned or measured model?",
            highest("model_drift"),
            "{{oracle}}",
            *good,
        ).mappings(words(("yes", "green"), ("DRIFT", "red"))),
        tile(
            "Gates fit?",
            "A gate that does not fit overrides nothing.",
            f"max(oracle_sidecar_gate_unfit{{{PAIR}}})",
            "gates",
            *good,
        )
        .mappings(words(("none unfit", "green"), ("UNFIT", "orange")))
        .no_value("no decisions"),
        tile(
            "Doing anything?",
            "Overrides applied, and consults answered on the drop-in route or under `questions`, in the time shown.",
            f"sum by (reason) ({increase('consults_total', USEFUL)} or {increase('questions_total', USEFUL)})",
            "{{reason}}",
            (None, "text"),
            (0.5, "blue"),
        ).decimals(0),
    ]


def traffic() -> list[Any]:
    stacked = common.StackingConfig().mode(styles.StackingMode.NORMAL)
    return [
        graph(
            "Consults by reason",
            "How each consult ended.",
            "reqps",
            (rate("consults_total", PAIR, "reason") + " > 0", "{{reason}}"),
        ).stacking(stacked),
        graph(
            "Oracle latency against the deadline",
            "Calls that went out, retries included.",
            "s",
            (quantile(0.5, "upstream_seconds", ORACLE, "oracle"), "{{oracle}} p50"),
            (quantile(0.99, "upstream_seconds", ORACLE, "oracle"), "{{oracle}} p99"),
            (highest("deadline_seconds"), "{{oracle}} deadline"),
        ),
        graph(
            "Failing probes",
            "Replicas whose probe failed, and that have had no answer since.",
            "none",
            (f"sum by (oracle) (oracle_sidecar_probe_failing{{{ORACLE}}})", "{{oracle}}"),
            span=6,
        ).decimals(0),
        graph(
            "Breaker", "The worst state among the replicas.", "none", (highest("breaker_state"), "{{oracle}}"), span=6
        )
        .max(2)
        .decimals(0)
        .line_interpolation(styles.LineInterpolation.STEP_AFTER)
        .mappings(words(("closed", "green"), ("half-open", "orange"), ("open", "red"))),
        graph(
            "In flight",
            "The busiest replica's share of max_in_flight. Past it, consults are shed.",
            "percentunit",
            (f"max by (oracle) (oracle_sidecar_in_flight{{{ORACLE}}} / oracle_sidecar_max_in_flight)", "{{oracle}}"),
            span=6,
        ),
        graph(
            "Fallbacks",
            "Cascades that went on to this oracle after a failure.",
            "reqps",
            (rate("fallbacks_total", PAIR, "oracle"), "{{oracle}}"),
            span=6,
        ),
        graph(
            "Calls by kind",
            "Every request sent to the oracle, by why it was sent. The vendor may bill each.",
            "reqps",
            (rate("calls_total", ORACLE, "oracle, kind") + " > 0", "{{oracle}} {{kind}}"),
        ).stacking(stacked),
        graph(
            "Questions by reason",
            "How each question ended, in decisions that have `questions`. One with no gate is unmeasured.",
            "reqps",
            (
                rate("questions_total", PAIR, "decision, question, reason") + " > 0",
                "{{decision}} {{question}} {{reason}}",
            ),
        ).stacking(stacked),
        graph(
            "Mirrors by reason",
            "What came of the consults that were also put to a mirror, whichever oracle is chosen above.",
            "reqps",
            (rate("mirrors_total", 'oracle!=""', "oracle, reason") + " > 0", "{{oracle}} {{reason}}"),
        ).stacking(stacked),
        graph(
            "Model changed",
            "With no firm pin: 1 for a day after another model began to answer.",
            "none",
            (highest("model_changed"), "{{oracle}}"),
        )
        .max(1)
        .decimals(0),
    ]


def judgement() -> list[Any]:
    by_question, question = "decision, question", "{{decision}} {{question}}"
    return [
        graph(
            "Agreement and override rates",
            "Shares of the consults that the oracle answered.",
            "percentunit",
            (share("consults_total", "agreed", SETTLED, "decision") + " >= 0", "{{decision}} agreed"),
            (share("consults_total", "applied", SETTLED, "decision") + " >= 0", "{{decision}} overridden"),
            (share("questions_total", "agreed", SETTLED, by_question) + " >= 0", f"{question} agreed"),
            (share("questions_total", "applied", SETTLED, by_question) + " >= 0", f"{question} overridden"),
        ).max(1),
        graph(
            "Scores",
            "top_probability. A shift here is a reason to grade again.",
            "none",
            *((quantile(q, "score", PAIR, "oracle"), f"{{{{oracle}}}} p{q * 100:.0f}") for q in (0.1, 0.5, 0.9)),
        ).max(1),
    ]


def money() -> list[Any]:
    of_decision = 'decision=~"$decision"'
    escalated = rate("escalations_total", of_decision, "oracle, decision")
    return [
        tile(
            "Spent",
            "In the time shown, at each oracle's `price`. A backfill's calls are not counted here.",
            f"sum by (oracle) (increase(oracle_sidecar_spend_total{{{ORACLE}}}[$__range]))",
            "{{oracle}}",
            (None, "blue"),
        )
        .no_value("no prices")
        .span(12),
        tile(
            "Today's budget",
            "The share of each cap that is used. Mirrors and backfills stop at 80%, and consults at 100%.",
            f"max by (oracle, unit) (oracle_sidecar_budget_used{{{ORACLE}}} / oracle_sidecar_budget_cap)",
            "{{oracle}} {{unit}}",
            (None, "green"),
            (0.8, "orange"),
            (0.98, "red"),
        )
        .unit("percentunit")
        .no_value("no budget")
        .span(12),
        graph(
            "Spend an hour",
            "In the currency of `price`. Retries, hedges, mirrors and probes count.",
            "short",
            (f"3600 * {rate('spend_total', ORACLE, 'oracle')}", "{{oracle}}"),
            span=8,
        ),
        graph(
            "Escalated",
            "The share of consults that went on to a later oracle because the last was unsure. Shadow ones ask all.",
            "percentunit",
            (
                f"{escalated} / on (decision) group_left () {rate('consults_total', of_decision, 'decision')} >= 0",
                "{{decision}} to {{oracle}}",
            ),
            span=8,
        ).max(1),
        graph(
            "Tokens a second",
            "As the vendor reports them.",
            "short",
            (rate("tokens_total", ORACLE, "oracle, direction"), "{{oracle}} {{direction}}"),
            span=8,
        ),
    ]


def gates() -> list[Any]:
    def of_gate(metric: str, selector: str = PAIR) -> str:
        """A decision's own series only if it has none by question."""
        by_question = highest(f"question_{metric}", selector, "oracle, decision, question")
        return f"({by_question} or on (oracle, decision) {highest(metric, selector, 'oracle, decision')})"

    def is_in(state: str) -> str:
        return of_gate("watch_state", f'{PAIR}, state="{state}"') + " == 1"

    states = [
        (f"{of_gate('watch_unstored')} == 1", "HARMFUL, not stored", "red"),
        (f"{of_gate('gate_withdrawn')} == 1", "WITHDRAWN", "red"),
        (f"{is_in('unfit')} or {of_gate('gate_unfit')} == 1", "UNFIT", "orange"),
        (is_in("blind"), "BLIND", "orange"),
        (is_in("idle"), "idle", "text"),
        (is_in("holding"), "holding", "green"),
        (f"1 + {of_gate('gate_withdrawn')}", "not watched", "text"),
    ]
    gate = "{{decision}} {{question}} ({{oracle}})"
    return [
        tile(
            "Gate state",
            "Blind: harm would not show. Unfit: the model or question is not what was measured. Idle: no override yet. "
            "Not stored: the guard has fired, and the gate may still be applied. `sidecar status` names each cure.",
            # The first that holds, as its place among the words below.
            " or ".join(f"{place} * ({holds})" for place, (holds, _, _) in enumerate(states)),
            gate,
            (None, "text"),
        )
        .mappings(words(*(each[1:] for each in states)))
        .no_value("no gate in force")
        .span(24),
        tile(
            "Mode",
            "Shadow asks after the reply. Advise waits and suggests, but never overrides. Only enforce applies gates.",
            highest("decision_mode", 'decision=~"$decision"', "decision, mode") + " == 1",
            "{{decision}}: {{mode}}",
            (None, "blue"),
        )
        .text_mode(styles.BigValueTextMode.NAME)
        .no_value("no decisions")
        .span(12),
        tile(
            "Enforced share",
            "enforce_share of each decision whose mode is enforce. The other cases are shadow consults.",
            highest("enforce_share", 'decision=~"$decision"', "decision")
            + ' and on (decision) oracle_sidecar_decision_mode{mode="enforce"} == 1',
            "{{decision}}",
            (None, "blue"),
        )
        .unit("percentunit")
        .no_value("none enforced")
        .span(6),
        tile(
            "Watcher's last whole pass",
            "How long ago it last read and stored everything.",
            "time() - max(oracle_sidecar_watch_last_pass_timestamp_seconds)",
            "ago",
            (None, "text"),
            (0, "green"),
            (600, "red"),
        )
        .unit("s")
        .no_value("no watcher")
        .span(6),
        graph(
            "Fixed and broken",
            "Cases that the gate in force has overridden so far, as their outcomes arrive.",
            "short",
            *((of_gate(f"watch_{count}"), f"{gate} {count}") for count in ("fixed", "broken")),
            span=9,
        ).decimals(0),
        graph(
            "Pending",
            "Overridden cases that have no outcome yet, and those that have waited for over outcome_due_days.",
            "short",
            *((of_gate(f"watch_{count}"), f"{gate} {count}") for count in ("pending", "overdue")),
            span=6,
        ).decimals(0),
        graph(
            "The guard against its bar",
            "Evidence of harm. The gate is withdrawn when it reaches the bar.",
            "short",
            # It has no upper limit, and would soon flatten the bar.
            (f"clamp({of_gate('watch_evidence')}, 1, 10 * scalar(max(oracle_sidecar_watch_bar)))", gate),
            ("max(oracle_sidecar_watch_bar)", "bar"),
            span=9,
        )
        .min(1)
        .scale_distribution(common.ScaleDistributionConfig().type(styles.ScaleDistribution.LOG).log(10)),
    ]


def the_sidecar() -> list[Any]:
    return [
        graph(
            "Overhead, p99",
            "The sidecar's own time on a consult.",
            "s",
            (quantile(0.99, "overhead_seconds", "", "route"), "{{route}}"),
            span=8,
        ),
        graph(
            "Outcomes and rejected requests",
            "Outcomes stored, requests that got a 4xx, and those that got 503 since max_buffered_mb was full.",
            "reqps",
            (rate("outcomes_total", "", "job"), "outcomes"),
            (rate("rejected_total", 'cause!="busy"', "job"), "rejected"),
            (rate("rejected_total", 'cause="busy"', "job"), "busy"),
            span=8,
        ),
        graph(
            "Log",
            "Failed writes and lost records a second, replicas that cannot write, and segments not yet archived.",
            "short",
            (rate("log_failures_total", "", "job"), "failed writes"),
            (rate("log_lost_records_total", "", "job"), "lost records"),
            ("sum(oracle_sidecar_log_failing)", "failing replicas"),
            ("sum(oracle_sidecar_archive_backlog_segments)", "waiting segments"),
            span=8,
        ),
    ]


def build() -> str:
    board = (
        dashboard.Dashboard("oracle-sidecar")
        .uid("oracle-sidecar")
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("oracle", ""))
        .with_variable(variable("decision", ORACLE))
    )
    rows = {
        "Is my oracle alive, on the right model, and doing anything?": top_row(),
        "Traffic": traffic(),
        "Judgement": judgement(),
        "Gates in force": gates(),
        "Money": money(),
        "The sidecar": the_sidecar(),
    }
    number = 0
    for title, panels in rows.items():
        board = board.with_row(dashboard.Row(title).id(number := number + 1))
        for panel in panels:
            board = board.with_panel(panel.id(number := number + 1))
    return str(JSONEncoder(sort_keys=True, indent=2).encode(board.build())) + "\n"
