"""Real processes, and real signals."""

import asyncio
import json
import os
import signal
import sys

import aiohttp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.harness import GATE, caller, eventually, read_log, write_config
from tests.support.monitoring import webhook
from tests.support.oracle import PIN, unknown_model


async def keep_deciding(sidecar, seen, stop):
    for _ in range(5000):
        if not stop.is_set():
            seen.append((await sidecar.decide()).json)


async def test_serves_from_a_url_alone(processes, oracle, stack, tmp_path):
    served = processes.serve("--url", oracle.url, "--pin", PIN, "--listen", "127.0.0.1:0")
    response = await (await caller(stack, served.url)).proxy(path="/default/v1/systemone")
    assert (response.json["model"], await asyncio.to_thread(served.stop), len(read_log(tmp_path / "consults"))) == (
        PIN,
        0,
        1,
    )


def test_bad_configuration_or_a_taken_port_exits_2(processes, tmp_path):
    write_config(tmp_path, jev={"pin": "${PIN}"})
    ran = processes.run("serve", env={"PIN": "{{ pin }}"})
    assert (ran.code, "oracles.jev.pin (from ${PIN})" in ran.err) == (2, True)
    taken = processes.serve(env={"PIN": PIN}).url.removeprefix("http://")
    ran = processes.run("serve", "--listen", taken, env={"PIN": PIN})
    assert (ran.code, f"cannot listen on {taken}" in ran.err) == (2, True)


def test_serving_loads_no_heavy_extra(processes):
    script = "import sys, sidecar.cli.serve; print(*sys.modules)"
    loaded = set(processes.run("-c", script, command=[sys.executable]).out.split())
    assert (
        "aiohttp" in loaded,
        loaded & {"duckdb", "numpy", "scipy", "boto3", "opentelemetry", "matplotlib", "redis"},
    ) == (
        True,
        set(),
    )


async def test_kill_9_under_load_loses_no_consult_that_a_caller_saw(processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url, log={"segment_mb": 0.1})
    seen = []
    for _ in range(2):
        served, wanted = processes.serve(), len(seen) + 400
        sidecar = await caller(stack, served.url)
        load = asyncio.gather(
            *(keep_deciding(sidecar, seen, asyncio.Event()) for _ in range(32)), return_exceptions=True
        )
        await eventually(lambda wanted=wanted: len(seen) >= wanted)
        served.kill()
        assert all(isinstance(ended, aiohttp.ClientError) for ended in await load)
        with max((tmp_path / "consults").glob("*.jsonl")).open("ab") as last:
            last.write(b'{"v":1,"type":"consult","id":"to')
    ran = processes.run("log", "--json")
    assert {reply["consult_id"] for reply in seen} <= {json.loads(line)["id"] for line in ran.out.splitlines()}
    assert "torn" in ran.err


async def test_sigterm_drains_consults_in_flight_and_shadows(processes, oracle, stack, tmp_path):
    oracle.delay_s = 1
    question = {"type": "yes_no", "instructions": "Urgent?"}
    write_config(tmp_path, oracle.url, decisions={"urgent": {"oracles": ["jev"], "question": question}})
    served = processes.serve()
    sidecar = await caller(stack, served.url)
    calls = asyncio.gather(*(sidecar.decide() for _ in range(10)), *(sidecar.proxy() for _ in range(10)))
    await eventually(lambda: len(oracle.seen) == 20)
    oracle.delay_s = 2
    shadows = [await sidecar.decide(name="urgent") for _ in range(10)]
    assert await asyncio.to_thread(served.stop) == 0
    expected = {response.headers["Sidecar-Consult-Id"]: response.reason for response in [*await calls, *shadows]}
    assert set(expected.values()) == {"applied", "answered", "shadow"}
    assert {record["id"]: record["reason"] for record in read_log(tmp_path / "consults")} == expected


async def test_reload_drops_no_request_keeps_state_and_survives_a_bad_file(processes, oracle, backup, stack, tmp_path):
    def publish(version, threshold, key):
        """As Kubernetes does: a new directory, and one swapped link."""
        (directory := tmp_path / version).mkdir()
        dead = {
            "url": backup.url,
            "pin": PIN,
            "api_key_env": "JEV_KEY",
            "probe": False,
            "breaker": {"failures": 1, "cooldown_s": 600},
        }
        jev, gates = {"api_key_env": None, "api_key_file": "key"}, {"jev": {**GATE, "threshold": threshold}}
        write_config(directory, oracle.url, jev=jev, queue={"gates": gates}, oracles={"dead": dead})
        (directory / "key").write_text(key)
        (tmp_path / "next").symlink_to(version)
        os.replace(tmp_path / "next", tmp_path / "data")

    publish("one", 0.9, "sk-first-key")
    for name in ("sidecar.toml", "key"):
        (tmp_path / name).symlink_to(f"data/{name}")
    backup.behave, served, seen, stop = unknown_model(), processes.serve(), [], asyncio.Event()
    sidecar = await caller(stack, served.url)
    await sidecar.proxy(path="/dead/v1/systemone")
    load = asyncio.gather(*(keep_deciding(sidecar, seen, stop) for _ in range(4)))

    publish("two", 0.99, "sk-second-key")
    await eventually(lambda: seen and seen[-1]["reason"] == "below_threshold")
    publish("three", 7, "sk-third-key")
    await sidecar.metric_becomes("config_reload_failing", 1)
    assert (await sidecar.decide()).reason == "below_threshold"
    assert oracle.seen[-1].headers["Authorization"] == "Bearer sk-second-key"
    publish("four", 0.9, "sk-fourth-key")
    await sidecar.metric_becomes("config_reload_failing", 0)
    served.popen.send_signal(signal.SIGHUP)
    await eventually(lambda: served.output.count("reloaded") == 3)
    stop.set()
    await load
    assert {reply["reason"] for reply in seen} == {"applied", "below_threshold"}
    assert (
        await sidecar.metric("pin_retired", oracle="dead"),
        await sidecar.metric("breaker_state", oracle="dead"),
    ) == (1, 2)
    assert await sidecar.metric("consults_total", oracle="jev") == len(seen) + 1


async def test_each_consult_is_a_span_of_the_callers_trace(processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url)
    with webhook() as (collector, received):
        served = processes.serve(env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector}"})
        trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
        response = await (await caller(stack, served.url)).decide(headers={"traceparent": f"00-{trace}-{parent}-01"})
        await asyncio.to_thread(served.stop)
    (span,) = ExportTraceServiceRequest.FromString(received[0][2]).resource_spans[0].scope_spans[0].spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("decide queue", trace, parent)
    assert {a.key: a.value.string_value for a in span.attributes}["sidecar.consult_id"] == response.json["consult_id"]
