"""The state that lower layers expose, read at each scrape."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sidecar.config.settings import Settings
from sidecar.core.budget import as_configured
from sidecar.core.gate import Mode
from sidecar.core.reasons import Reason
from sidecar.core.withdrawal import GateName, Withdrawal
from sidecar.server.metrics import PREFIX
from sidecar.server.service import Service
from sidecar.store.aging import SidecarAging

_BREAKER = {"closed": 0, "half-open": 1, "open": 2}


class Gauges(Collector):
    def __init__(self, service: Service, aging: SidecarAging) -> None:
        self._service, self._aging = service, aging

    def collect(self) -> Iterator[Metric]:
        yield from self._oracles()
        yield from self._budgets()
        yield from self._decisions()
        yield from self._process()

    def _oracles(self) -> Iterator[Metric]:
        oracles = self._service.pipeline.oracles.items()
        pins = [((name, oracle.settings.pin or ""), oracle) for name, oracle in oracles]
        yield gauge(
            "pin_retired",
            "1 from an unknown-model error until the pin next answers.",
            ("oracle", "pin"),
            ((labels, oracle.state.health.pin_retired) for labels, oracle in pins),
        )
        yield gauge(
            "pin_retirement_timestamp_seconds",
            "When the vendor or `retires` says that the pin will go, or 0.",
            ("oracle", "pin"),
            ((labels, oracle.retires_at or 0) for labels, oracle in pins),
        )
        yield gauge(
            "credential_fault",
            "1 while the held key is missing or refused.",
            ("oracle", "reason"),
            (
                (
                    (name, reason),
                    reason is (Reason.UNCONFIGURED if o.settings.key_fault else o.state.health.key_fault),
                )
                for name, o in oracles
                for reason in (Reason.UNCONFIGURED, Reason.AUTH, Reason.QUOTA)
            ),
        )
        for name, help, values in (
            (
                "model_drift",
                "1 while replies come from an unexpected model.",
                [o.state.health.drift for _, o in oracles],
            ),
            (
                "model_changed",
                "With no firm pin: 1 for a day after another model began to answer.",
                [o.state.health.model_changed for _, o in oracles],
            ),
            (
                "probe_failing",
                "1 from a failed probe until the oracle next answers.",
                [o.state.health.is_probe_failing for _, o in oracles],
            ),
            (
                "misunderstanding",
                "1 while nearly all consults end as bad_request or malformed.",
                [o.protocol_errors.current is not None for _, o in oracles],
            ),
            ("breaker_state", "0 closed, 1 half-open, 2 open.", [_BREAKER[o.state.breaker.state] for _, o in oracles]),
            ("in_flight", "Calls under way.", [o.state.in_flight for _, o in oracles]),
            ("max_in_flight", "The limit on calls under way.", [o.settings.max_in_flight for _, o in oracles]),
            ("deadline_seconds", "The configured deadline.", [o.settings.deadline_s for _, o in oracles]),
        ):
            yield gauge(name, help, ("oracle",), zip([(oracle,) for oracle, _ in oracles], values, strict=True))

    def _budgets(self) -> Iterator[Metric]:
        leases = {name: each.budget.leases for name, each in self._service.pipeline.oracles.items() if each.budget}
        yield gauge(
            "budget_exhausted",
            "1 while consults are refused: the day's cap is reached, or the lease has run out with the store down.",
            ("oracle",),
            (((name,), any(each.is_exhausted for each in its.values())) for name, its in leases.items()),
        )
        yield gauge(
            "budget_store_failing",
            "1 while the lease on a budget cannot be renewed.",
            ("oracle",),
            (((name,), any(each.fault for each in its.values())) for name, its in leases.items()),
        )
        each_cap = [(name, unit, lease) for name, its in leases.items() for unit, lease in its.items()]
        yield gauge(
            "budget_cap",
            "The day's cap, in `calls` or `money`.",
            ("oracle", "unit"),
            (((name, unit), as_configured(unit, lease.cap)) for name, unit, lease in each_cap),
        )
        yield gauge(
            "budget_used",
            "What all processes that share it have used today. Take the highest over replicas, and not the sum.",
            ("oracle", "unit"),
            (((name, unit), as_configured(unit, lease.used)) for name, unit, lease in each_cap),
        )

    def _decisions(self) -> Iterator[Metric]:
        settings, withdrawals = self._service.pipeline.settings, self._service.pipeline.withdrawals
        decisions, in_force = settings.decisions.values(), settings.gates_in_force
        in_doubt, misfits = in_force if withdrawals.why_unknown else (), self._service.fit.misfits
        is_unfit = {GateLabels(oracle, each.name, None): False for each in decisions for oracle in each.oracles}
        is_unfit |= {GateLabels.of(gate, settings): bool(why) or gate in in_doubt for gate, why in misfits.items()}
        yield from gate_gauges("gate_unfit", "1 while a configured gate does not fit.", is_unfit)
        yield gauge(
            "decision_mode",
            "1 for the decision's mode.",
            ("decision", "mode"),
            (((decision.name, mode), decision.mode == mode) for decision in decisions for mode in get_args(Mode)),
        )

        yield gauge(
            "enforce_share",
            "The share of cases for which the mode enforce holds.",
            ("decision",),
            (((decision.name,), decision.enforce_share) for decision in decisions),
        )
        yield from withdrawal_gauges(
            {
                GateLabels.of(gate, settings): withdrawals.store.known.status(gate, settings.former_id).withdrawal
                for gate in in_force
            }
        )
        yield GaugeMetricFamily(
            PREFIX + "withdrawals_unreadable",
            "1 while a log that a watcher has written to cannot be checked for withdrawals.",
            value=bool(in_force and withdrawals.store.is_watched and withdrawals.fault),
        )
        yield GaugeMetricFamily(
            PREFIX + "withdrawals_denied",
            "1 while gates apply although the archive denies access to withdrawals, and no watcher is known.",
            value=bool(in_force and withdrawals.is_unguarded),
        )

    def _process(self) -> Iterator[Metric]:
        service, log = self._service, self._service.log
        waiting, since = log.backlog
        for name, help, value in (
            ("disabled", "1 while the kill switch is on.", service.pipeline.settings.disabled),
            ("config_reload_failing", "1 while the files on disk are refused.", service.reload_error is not None),
            ("log_failing", "1 while writes fail or hang.", log.failing),
            ("archive_backlog_segments", "Sealed segments that are not yet archived.", waiting),
            ("archive_backlog_age_seconds", "How long the oldest of them has waited.", since and time.time() - since),
        ):
            yield GaugeMetricFamily(PREFIX + name, help, value=float(value or 0))
        yield CounterMetricFamily(PREFIX + "log_failures", "Writes and syncs that failed.", value=log.failures)
        yield CounterMetricFamily(PREFIX + "log_lost_records", "Records that were lost.", value=log.lost_records)
        failures = log.archive.failures if log.archive else 0
        yield CounterMetricFamily(PREFIX + "archive_failures", "Uploads that failed.", value=failures)
        yield gauge(
            "inputs_overdue",
            "1 while inputs in `dir` or `archive` may have outlasted log.keep_inputs_days.",
            ("place",),
            (((place,), is_overdue) for place, is_overdue in self._aging.overdue.items()),
        )


class GateLabels(NamedTuple):
    oracle: str
    decision: str
    #: Only under `questions`.
    question: str | None

    @classmethod
    def of(cls, gate: GateName, settings: Settings) -> Self:
        return cls(gate.oracle, gate.decision, settings.question_of(gate).name)


def withdrawal_gauges(gates: Mapping[GateLabels, Withdrawal | None]) -> Iterator[Metric]:
    """With the figures that a page quotes. Those are 0 for a gate that stands."""
    harms = [withdrawal and withdrawal.harm for withdrawal in gates.values()]
    for name, help, values, of_several in (
        ("gate_withdrawn", "1 while the gate in force is withdrawn.", [w is not None for w in gates.values()], max),
        ("gate_harm_broken", "Broken in the run that withdrew it.", [h.broken if h else 0 for h in harms], sum),
        ("gate_harm_fixed", "Fixed in that run.", [h.fixed if h else 0 for h in harms], sum),
        (
            "gate_harm_began_timestamp_seconds",
            "When that run began.",
            [h.began.timestamp() if h else 0 for h in harms],
            lambda times: min(filter(None, times), default=0),
        ),
    ):
        yield from gate_gauges(name, help, dict(zip(gates, values, strict=True)), of_several)


def gate_gauges(
    name: str, help: str, values: Mapping[GateLabels, float], of_several: Callable[[list[float]], float] = max
) -> Iterator[Metric]:
    """One for each decision, with the worst or the sum of its gates; and under `questions`, one for each gate."""
    by_decision: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for labels, value in values.items():
        by_decision[labels[:2]].append(value)
    yield gauge(name, help, GateLabels._fields[:2], ((pair, of_several(each)) for pair, each in by_decision.items()))
    named = (((*labels[:2], labels.question), value) for labels, value in values.items() if labels.question)
    yield gauge(f"question_{name}", help, GateLabels._fields, named)


def gate_enum_gauges(
    name: str, help: str, label: str, values: Mapping[GateLabels, str | None], worst_first: Sequence[str]
) -> Iterator[Metric]:
    """As `gate_gauges`, with a series for each possible value, which is 1 for the one that holds."""
    ranked = sorted(values.items(), key=lambda each: [*worst_first, None].index(each[1]), reverse=True)
    worst: dict[tuple[str, ...], str | None] = {labels[:2]: value for labels, value in ranked}
    named: dict[tuple[str, ...], str | None] = {
        (*g[:2], g.question): value for g, value in values.items() if g.question
    }
    for prefix, labels, found in (("", GateLabels._fields[:2], worst), ("question_", GateLabels._fields, named)):
        samples = (((*of, each), value == each) for of, value in found.items() for each in worst_first)
        yield gauge(prefix + name, help, (*labels, label), samples)


def gauge(name: str, help: str, labels: tuple[str, ...], samples: Iterable[tuple[tuple[str, ...], float]]) -> Metric:
    family = GaugeMetricFamily(PREFIX + name, help, labels=labels)
    for values, value in samples:
        family.add_metric(values, float(value))
    return family
