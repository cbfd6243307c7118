"""Counters and histograms: one of the readers of a finished consult. docs/metrics.md lists them."""

import platform
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from sidecar import __version__
from sidecar.config.settings import Settings
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import CallKind, Consult, Leg
from sidecar.core.reasons import Reason
from sidecar.server.rejection import RejectionCause

PREFIX = "oracle_sidecar_"

_UPSTREAM_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30, 60)
_OVERHEAD_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5)
_SCORE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class _Counts(Collector):
    """A counter that only the event loop touches. The library's own takes a lock, five times for each consult."""

    def __init__(self, name: str, help: str, labels: Sequence[str]) -> None:
        self._name, self._help, self._labels = name, help, labels
        self.values: dict[tuple[str, ...], float] = {}

    def declare(self, *choices: Iterable[str]) -> None:
        """A series for each combination of these labels' values."""
        self.values = dict.fromkeys(product(*choices), 0) | self.values

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._help, labels=self._labels)
        for labels, value in self.values.items():
            family.add_metric(list(map(str, labels)), value)
        yield family


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> _Counts:
            registry.register(counts := _Counts(PREFIX + name, help, labels))
            return counts

        def histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(PREFIX + name, help, labels, buckets=buckets, registry=registry)

        self._consults = counter("consults", "Consults, by how they ended.", "oracle", "decision", "reason")
        self._legs = counter("legs", "Oracles asked, by what came of it.", "oracle", "decision", "reason")
        self._questions = counter(
            "questions", "Under `questions`: how each ended.", "oracle", "decision", "question", "reason"
        )
        self._fallbacks = counter("fallbacks", "Times that a cascade went on to this oracle.", "oracle", "decision")
        self._escalations = counter(
            "escalations",
            "Times that it went on because the last oracle was unsure, and not failing.",
            "oracle",
            "decision",
        )
        self._spend = counter("spend", "What its calls have cost, at the configured `price`.", "oracle")
        self._mirrors = counter("mirrors", "Consults mirrored to this oracle, by what came of it.", "oracle", "reason")
        self._tokens = counter("tokens", "Tokens, as the vendor reports them.", "oracle", "direction")
        self._hedges = counter("hedges", "Second calls that went out because the first was late.", "oracle")
        self._calls = counter("calls", "Requests sent to the oracle, by why they were sent.", "oracle", "kind")
        self._probes = counter("probes", "Probes, by how they ended.", "oracle", "reason")
        self.outcomes = Counter(PREFIX + "outcomes", "Outcomes stored.", registry=registry)
        self._rejected = counter("rejected", "Requests that were refused, and are no consult.", "cause")
        self._rejected.declare(RejectionCause)
        self._upstream = histogram("upstream_seconds", "Time spent calling the oracle.", _UPSTREAM_BUCKETS, "oracle")
        self._score = histogram("score", "top_probability of each answer.", _SCORE_BUCKETS, "oracle", "decision")
        overhead = histogram("overhead_seconds", "The sidecar's own time on a consult.", _OVERHEAD_BUCKETS, "route")
        self._overhead = {route: overhead.labels(route) for route in ("decide", "proxy")}
        self._last_internal_error = Gauge(
            PREFIX + "last_internal_error_timestamp_seconds", "When the sidecar last met a bug.", registry=registry
        )
        build = Gauge(PREFIX + "build_info", "Always 1.", ("version", "python"), registry=registry)
        build.labels(__version__, platform.python_version()).set(1)
        # Looked up once, and not on every consult.
        self._upstream_of: dict[str, Histogram] = {}
        self._score_of: dict[tuple[str, str], Histogram] = {}

    def declare(self, settings: Settings) -> None:
        """Create every series at 0: one that is born at 1 shows no increase."""
        oracles = settings.oracles
        self._hedges.declare(oracles)
        self._calls.declare(oracles, get_args(CallKind))
        self._spend.declare(name for name, each in oracles.items() if each.price)
        for name, decision in settings.decisions.items():
            self._escalations.declare(decision.oracles[1:] if decision.escalate == "unsure" else (), [name])
        self._tokens.declare(oracles, ("input", "output"))
        self._probes.declare(oracles, Reason)
        self._mirrors.declare([each.mirror.oracle for each in oracles.values() if each.mirror], Reason)
        for oracle in oracles:
            decisions = ["", *(each.name for each in settings.decisions.values() if oracle in each.oracles)]
            self._consults.declare([oracle], decisions, Reason)
            self._legs.declare([oracle], decisions, Reason)
            self._fallbacks.declare([oracle], decisions)
            for each in settings.questions:
                if each.name and each.decision in decisions:
                    self._questions.declare([oracle], [each.decision], [each.name], Reason)
            self._upstream_of[oracle] = self._upstream.labels(oracle)
            self._score_of |= {(oracle, decision): self._score.labels(oracle, decision) for decision in decisions}

    def count_consult(self, consult: Consult) -> None:
        if consult.mirror_of:
            self._count_mirror(consult)
            return
        decision = consult.decision or ""
        self._consults.values[consult.oracle, decision, consult.reason] += 1
        self._overhead[consult.route].observe(consult.overhead_s)
        for each in consult.settlements if consult.names_questions else ():
            self._questions.values[each.oracle, decision, each.question, each.reason] += 1
        if len(consult.legs) > 1 and consult.mode != "shadow":
            for oracle, role in {(leg.oracle, leg.role) for leg in consult.legs if leg.role != "first"}:
                (self._fallbacks if role == "fallback" else self._escalations).values[oracle, decision] += 1
        for leg in consult.legs:
            self._legs.values[leg.oracle, decision, leg.reason] += 1
            for answer in leg.answers:
                if isinstance(answer, OracleAnswer) and answer.top_probability is not None:
                    self._score_of[leg.oracle, decision].observe(answer.top_probability)
            if leg.calls:
                self._upstream_of[leg.oracle].observe(leg.elapsed_s)
            self._count_leg(leg)

    def _count_mirror(self, mirrored: Consult) -> None:
        self._mirrors.values[mirrored.oracle, mirrored.reason] += 1
        for leg in mirrored.legs:
            self._count_leg(leg)

    def count_call(self, oracle: str, kind: CallKind) -> None:
        self._calls.values[oracle, kind] += 1
        if kind == "hedge":
            self._hedges.values[(oracle,)] += 1

    def count_probe(self, leg: Leg) -> None:
        self._probes.values[leg.oracle, leg.reason] += 1
        self._count_leg(leg)

    def count_rejection(self, cause: RejectionCause) -> None:
        self._rejected.values[(cause,)] += 1

    def count_internal_error(self) -> None:
        self._last_internal_error.set(time.time())

    def _count_leg(self, leg: Leg) -> None:
        if leg.cost:
            self._spend.values[(leg.oracle,)] += leg.cost
        if leg.usage:
            self._tokens.values[leg.oracle, "input"] += leg.usage.input_tokens
            self._tokens.values[leg.oracle, "output"] += leg.usage.output_tokens
        if leg.reason is Reason.INTERNAL:
            self.count_internal_error()
