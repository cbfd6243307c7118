"""Counters and histograms: one of the readers of a finished consult. docs/metrics.md lists them."""

import platform
import time
from typing import NamedTuple, get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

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


class _PairSeries(NamedTuple):
    """The series of one oracle and decision, looked up once and not on every consult."""

    consults: dict[Reason, Counter]
    legs: dict[Reason, Counter]
    fallbacks: Counter
    score: Histogram


class _OracleSeries(NamedTuple):
    upstream: Histogram
    hedges: Counter
    calls: dict[CallKind, Counter]
    input_tokens: Counter
    output_tokens: Counter
    probes: dict[Reason, Counter]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(PREFIX + name, help, labels, registry=registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(PREFIX + name, help, labels, buckets=buckets, registry=registry)

        self._consults = counter("consults", "Consults, by how they ended.", "oracle", "decision", "reason")
        self._legs = counter("legs", "Oracles asked, by what came of it.", "oracle", "decision", "reason")
        self._fallbacks = counter("fallbacks", "Times that a cascade went on to this oracle.", "oracle", "decision")
        self._tokens = counter("tokens", "Tokens, as the vendor reports them.", "oracle", "direction")
        self._hedges = counter("hedges", "Second calls that went out because the first was late.", "oracle")
        self._calls = counter("calls", "Requests sent to the oracle, by why they were sent.", "oracle", "kind")
        self._probes = counter("probes", "Probes, by how they ended.", "oracle", "reason")
        self.outcomes = counter("outcomes", "Outcomes stored.")
        rejected = counter("rejected", "Requests that were refused, and are no consult.", "cause")
        self._rejected = {cause: rejected.labels(cause) for cause in RejectionCause}
        self._upstream = histogram("upstream_seconds", "Time spent calling the oracle.", _UPSTREAM_BUCKETS, "oracle")
        self._score = histogram("score", "top_probability of each answer.", _SCORE_BUCKETS, "oracle", "decision")
        overhead = histogram("overhead_seconds", "The sidecar's own time on a consult.", _OVERHEAD_BUCKETS, "route")
        self._overhead = {route: overhead.labels(route) for route in ("decide", "proxy")}
        self._last_internal_error = Gauge(
            PREFIX + "last_internal_error_timestamp_seconds", "When the sidecar last met a bug.", registry=registry
        )
        build = Gauge(PREFIX + "build_info", "Always 1.", ("version", "python"), registry=registry)
        build.labels(__version__, platform.python_version()).set(1)
        self._pairs: dict[tuple[str, str | None], _PairSeries] = {}
        self._oracles: dict[str, _OracleSeries] = {}

    def declare(self, settings: Settings) -> None:
        """Create every series at 0: one that is born at 1 shows no increase."""
        for oracle in settings.oracles:
            self._oracles[oracle] = _OracleSeries(
                self._upstream.labels(oracle),
                self._hedges.labels(oracle),
                {kind: self._calls.labels(oracle, kind) for kind in get_args(CallKind)},
                self._tokens.labels(oracle, "input"),
                self._tokens.labels(oracle, "output"),
                {reason: self._probes.labels(oracle, reason) for reason in Reason},
            )
            for decision in (None, *(d.name for d in settings.decisions.values() if oracle in d.oracles)):
                labels = oracle, decision or ""
                self._pairs[oracle, decision] = _PairSeries(
                    {reason: self._consults.labels(*labels, reason) for reason in Reason},
                    {reason: self._legs.labels(*labels, reason) for reason in Reason},
                    self._fallbacks.labels(*labels),
                    self._score.labels(*labels),
                )

    def count_consult(self, consult: Consult) -> None:
        self._pairs[consult.oracle, consult.decision].consults[consult.reason].inc()
        self._overhead[consult.route].observe(consult.overhead_s)
        for leg in consult.legs:
            pair = self._pairs[leg.oracle, consult.decision]
            pair.legs[leg.reason].inc()
            if leg.role == "fallback" and consult.mode != "shadow":
                pair.fallbacks.inc()
            for answer in leg.answers:
                if isinstance(answer, OracleAnswer) and answer.top_probability is not None:
                    pair.score.observe(answer.top_probability)
            if leg.calls:
                self._oracles[leg.oracle].upstream.observe(leg.elapsed_s)
            self._count_leg(leg)

    def count_call(self, oracle: str, kind: CallKind) -> None:
        self._oracles[oracle].calls[kind].inc()
        if kind == "hedge":
            self._oracles[oracle].hedges.inc()

    def count_probe(self, leg: Leg) -> None:
        self._oracles[leg.oracle].probes[leg.reason].inc()
        self._count_leg(leg)

    def count_rejection(self, cause: RejectionCause) -> None:
        self._rejected[cause].inc()

    def count_internal_error(self) -> None:
        self._last_internal_error.set(time.time())

    def _count_leg(self, leg: Leg) -> None:
        if leg.usage:
            series = self._oracles[leg.oracle]
            series.input_tokens.inc(leg.usage.input_tokens)
            series.output_tokens.inc(leg.usage.output_tokens)
        if leg.reason is Reason.INTERNAL:
            self.count_internal_error()
