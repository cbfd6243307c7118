"""The state that lower layers expose, read at each scrape."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sidecar.core.gate import Mode
from sidecar.core.reasons import Reason
from sidecar.core.withdrawal import GateName, Withdrawal
from sidecar.server.metrics import PREFIX
from sidecar.server.service import Service

_BREAKER = {"closed": 0, "half-open": 1, "open": 2}


class Gauges(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._oracles()
        yield from self._decisions()
        yield from self._process()

    def _oracles(self) -> Iterator[Metric]:
        oracles = self._service.pipeline.oracles.items()
        pins = [((name, oracle.settings.pin or ""), oracle.state.health) for name, oracle in oracles]
        yield gauge(
            "pin_retired",
            "1 from an unknown-model error until the pin next answers.",
            ("oracle", "pin"),
            ((labels, health.pin_retired) for labels, health in pins),
        )
        yield gauge(
            "pin_retirement_timestamp_seconds",
            "When the vendor says that the pin will go, or 0.",
            ("oracle", "pin"),
            ((labels, health.retires_at or 0) for labels, health in pins),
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

    def _decisions(self) -> Iterator[Metric]:
        settings, withdrawals = self._service.pipeline.settings, self._service.pipeline.withdrawals
        decisions, in_force = settings.decisions.values(), settings.gates_in_force
        in_doubt = {(gate.oracle, gate.decision) for gate in in_force if withdrawals.why_unknown}
        yield gauge(
            "gate_unfit",
            "1 while a configured gate does not fit.",
            ("oracle", "decision"),
            ((pair, misfit is not None or pair in in_doubt) for pair, misfit in self._service.fit.misfits.items()),
        )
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
        yield from withdrawal_gauges({gate: withdrawals.store.known.status(gate).withdrawal for gate in in_force})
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


def withdrawal_gauges(gates: Mapping[GateName, Withdrawal | None]) -> Iterator[Metric]:
    """With the figures that a page quotes. Those are 0 for a gate that stands."""
    labels, pairs = ("oracle", "decision"), [(gate.oracle, gate.decision) for gate in gates]
    harms = [withdrawal and withdrawal.harm for withdrawal in gates.values()]
    for name, help, values in (
        ("gate_withdrawn", "1 while the gate in force is withdrawn.", [each is not None for each in gates.values()]),
        ("gate_harm_broken", "Broken in the run that withdrew it.", [harm.broken if harm else 0 for harm in harms]),
        ("gate_harm_fixed", "Fixed in that run.", [harm.fixed if harm else 0 for harm in harms]),
        ("gate_harm_began_timestamp_seconds", "When that run began.", [h.began.timestamp() if h else 0 for h in harms]),
    ):
        yield gauge(name, help, labels, zip(pairs, values, strict=True))


def gauge(name: str, help: str, labels: tuple[str, ...], samples: Iterable[tuple[tuple[str, ...], float]]) -> Metric:
    family = GaugeMetricFamily(PREFIX + name, help, labels=labels)
    for values, value in samples:
        family.add_metric(values, float(value))
    return family
