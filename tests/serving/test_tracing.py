import os
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sidecar.core.consult import Consult, Leg, Settlement
from sidecar.core.reasons import Reason
from sidecar.server import otel
from sidecar.server.tracing import open_tracing
from tests.support.monitoring import webhook
from tests.support.shared import ROOT

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
CONSULT = Consult(id="1", ts=1_800_000_000, route="proxy", reason=Reason.ANSWERED, oracle="jev")


@pytest.fixture(scope="module")
def collector():
    with webhook() as (address, received):
        yield f"http://{address}", received


@pytest.fixture
def send(collector):
    """Trace one consult under these variables, and return what the collector got."""
    url, received = collector

    def send(consult=CONSULT, **variables):
        received.clear()
        if tracing := open_tracing({ENDPOINT: url, **variables}):
            tracing.add(consult)
            tracing.close()
        return [batch for _, _, body in received for batch in ExportTraceServiceRequest.FromString(body).resource_spans]

    return send


def in_new_process(code, **variables):
    command = [sys.executable, "-c", f"import os, sys\nfrom sidecar.server.tracing import open_tracing\n{code}"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_BSP_MAX_QUEUE_SIZE", "100"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", ""),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "5000"),
        ("OTEL_BSP_SCHEDULE_DELAY", "0"),
        ("OTEL_BSP_EXPORT_TIMEOUT", "0"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "2.5"),
        ("OTEL_SDK_DISABLED", "False"),
        ("OTEL_TRACES_EXPORTER", "console, OTLP"),
    ],
)
def test_valid_variable_sends_spans_without_a_word(name, value, send, caplog):
    assert len(send(**{name: value})) == 1
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "many"),
        ("OTEL_BSP_SCHEDULE_DELAY", "-1"),
        ("OTEL_BSP_EXPORT_TIMEOUT", "5s"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zip"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "$(COLLECTOR)"),
        ("OTEL_SDK_DISABLED", "1"),
        ("OTEL_TRACES_EXPORTER", "oltp"),
    ],
)
def test_bad_variable_is_named_and_ignored(name, value, send, caplog):
    assert len(send(**{name: value})) == 1
    assert f"{name} is ignored" in caplog.text
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        (ENDPOINT, ""),
    ],
)
def test_spans_can_be_turned_off(name, value, send):
    assert send(**{name: value}) == []


def test_service_takes_its_name_from_the_environment(send):
    (batch,) = send(OTEL_SERVICE_NAME="triage")
    assert {a.key: a.value.string_value for a in batch.resource.attributes}["service.name"] == "triage"


def test_span_of_a_call_for_each_question_names_the_model_that_answered(send):
    ended = {"a": (Reason.TIMEOUT, None), "b": (Reason.MALFORMED, "other"), "c": (Reason.ANSWERED, "m-1")}
    legs = tuple(Leg(oracle="jev", reason=reason, model=model) for reason, model in ended.values())
    settled = tuple(Settlement(id, "jev", reason, b"1", b"1") for id, (reason, _) in ended.items())
    (batch,) = send(replace(CONSULT, route="decide", names_questions=True, legs=legs, settlements=settled))
    (span,) = batch.scope_spans[0].spans
    found = {each.key: each.value.string_value or each.value.int_value for each in span.attributes}
    assert (found["gen_ai.response.model"], found["sidecar.legs"], found["sidecar.failed_questions"]) == ("m-1", 3, 2)
    assert span.status.code == span.status.STATUS_CODE_UNSET


def test_process_keeps_its_own_variables(send, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "many")
    before = dict(os.environ)
    send()
    assert dict(os.environ) == before


def test_sdk_that_cannot_start_is_only_a_warning(send, caplog, monkeypatch):
    def fail():
        raise RuntimeError("no such plug-in")

    monkeypatch.setattr(otel, "OTLPSpanExporter", fail)
    assert send() == []
    assert "could not start: no such plug-in" in caplog.text


def test_bad_variable_that_the_sdk_reads_on_import_is_ignored(collector):
    variables = {ENDPOINT: collector[0], "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "all"}
    assert in_new_process("print(bool(open_tracing(os.environ)))", **variables).stdout == "True\n"


def test_sdk_is_not_loaded_when_it_is_disabled(collector):
    code = "open_tracing(os.environ); print('opentelemetry' in sys.modules)"
    assert in_new_process(code, **{ENDPOINT: collector[0], "OTEL_SDK_DISABLED": "true"}).stdout == "False\n"


def test_missing_extra_is_only_a_warning(collector):
    code = "sys.modules['opentelemetry'] = None; open_tracing(os.environ)"
    assert "[otel]" in in_new_process(code, **{ENDPOINT: collector[0]}).stderr


def test_closing_gives_up_on_a_collector_that_hangs(monkeypatch, caplog):
    monkeypatch.setattr(otel, "_CLOSE_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        tracing = open_tracing({ENDPOINT: url, "OTEL_EXPORTER_OTLP_TIMEOUT": "60"})
        tracing.add(CONSULT)
        tracing.close()
        assert "did not take the last spans" in caplog.text
        # Let the export end, so that it logs nothing during a later test.
        with deaf.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            while connection.recv(65536):
                pass
