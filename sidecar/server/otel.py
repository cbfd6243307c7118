"""Each consult as an OpenTelemetry span: one more reader of the finished value. Needs the `otel` extra."""

import logging
import threading

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sidecar import __version__
from sidecar.core.consult import Consult
from sidecar.core.reasons import FAILURES, Reason

logger = logging.getLogger(__name__)

_CLOSE_S = 4


class SpanSender:
    """The exporter and the sampler take their settings from the standard OTEL_* variables."""

    def __init__(self) -> None:
        resource = Resource.create({"service.name": "oracle-sidecar"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("oracle-sidecar", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def add(self, consult: Consult) -> None:
        """Inputs and answers stay in the log."""
        if consult.mirror_of:
            return
        # An oracle that takes one question at a time has a leg for each, and some of them may have failed.
        legs = [leg for leg in consult.legs if leg.oracle == consult.oracle]
        leg = max(legs, key=lambda leg: (leg.reason is Reason.ANSWERED, leg.was_served), default=None)
        failed = sum(each.reason in FAILURES for each in consult.settlements) if consult.names_questions else None
        attributes = {
            "sidecar.consult_id": consult.id,
            "sidecar.reason": consult.reason.value,
            "sidecar.oracle": consult.oracle,
            "sidecar.decision": consult.decision,
            "sidecar.mode": consult.mode,
            "sidecar.legs": len(consult.legs),
            "sidecar.failed_questions": failed,
            "gen_ai.request.model": leg and leg.requested_model,
            "gen_ai.response.model": leg and leg.model,
        }
        span = self._tracer.start_span(
            f"{consult.route} {consult.decision or consult.oracle}",
            context=self._propagator.extract({"traceparent": consult.traceparent or ""}),
            kind=SpanKind.SERVER,
            attributes={name: value for name, value in attributes.items() if isinstance(value, str | int)},
            start_time=int(consult.ts * 1e9),
        )
        if consult.reason in FAILURES:
            span.set_status(StatusCode.ERROR, consult.reason.value)
        span.end(int((consult.ts + consult.elapsed_s) * 1e9))

    def close(self) -> None:
        # The SDK's own wait is 30 seconds, which is all that Kubernetes gives a pod to stop.
        closing = threading.Thread(target=self._provider.shutdown, name="close-tracing", daemon=True)
        closing.start()
        closing.join(_CLOSE_S)
        if closing.is_alive():
            logger.warning("the collector did not take the last spans within %g s, so they are dropped", _CLOSE_S)
