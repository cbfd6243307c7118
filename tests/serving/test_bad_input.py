import asyncio
import gzip
import json

import pytest

from sidecar.core.encodings import zstd
from tests.support.harness import SYSTEMONE

ROUTES = ["/v1/decide/queue", "/proxy/jev/v1/systemone", "/v1/outcomes"]
BAD_BODIES = {
    "not JSON": (b"{'input': 1}", {}, 400, "not_json"),
    "empty": (b"", {}, 400, "not_json"),
    "not an object": (b'"text"', {}, 400, "not_json"),
    "NaN": (b'{"input": NaN, "own_answer": 1}', {}, 400, "not_json"),
    "not UTF-8": (b'{"input": "caf\xe9", "own_answer": 1}', {}, 400, "not_json"),
    "half a surrogate pair": (b'{"input": "\\ud83d", "own_answer": 1}', {}, 400, "not_json"),
    "deep": (b'{"own_answer": 1, "input": %s%s}' % (b"[" * 300, b"]" * 300), {}, 400, "too_deep"),
    "very deep": (b'{"input": %s%s}' % (b"[" * 50_000, b"]" * 50_000), {}, 400, "too_deep"),
    "large": (b" " * 200_000, {}, 413, "too_large"),
    "gzip bomb": (gzip.compress(b" " * 2**24), {"Content-Encoding": "gzip"}, 413, "too_large"),
    "zstd bomb": (zstd.compress(b" " * 2**24), {"Content-Encoding": "zstd"}, 413, "too_large"),
    "not gzip": (b"{}", {"Content-Encoding": "gzip"}, 400, "bad_encoding"),
    "half a gzip": (gzip.compress(b"{}" * 99)[:-6], {"Content-Encoding": "gzip"}, 400, "bad_encoding"),
    "brotli": (b"{}", {"Content-Encoding": "br"}, 415, "unknown_encoding"),
}


async def raw_request(sidecar, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(sidecar.url.rpartition(":")[2]))
    writer.write(data)
    head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)
    body = await reader.readexactly(int(head.lower().split(b"content-length: ")[1].split()[0]))
    writer.close()
    return int(head.split()[1]), json.loads(body)


@pytest.mark.parametrize("case", BAD_BODIES)
async def test_bad_body_gets_a_4xx_that_names_the_cause_and_is_counted(case, start, oracle):
    body, headers, status, cause = BAD_BODIES[case]
    sidecar = await start(max_body_mb=0.1)
    for route in ROUTES:
        response = await sidecar.request("POST", route, body, headers)
        assert (response.status, response.json["error"]["cause"]) == (status, cause)
    assert await sidecar.metric("rejected_total", cause=cause) == 3
    assert (oracle.seen, sidecar.records(None)) == ([], [])


async def test_body_that_stalls_gets_408(start):
    sidecar = await start(jev={"deadline_ms": 100})
    sent = b"POST /v1/decide/queue HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
    status, reply = await raw_request(sidecar, sent)
    assert (status, reply["error"]["cause"]) == (408, "too_slow")


async def test_header_bytes_that_are_not_text_cause_no_internal_error(start):
    sidecar, body = await start(), json.dumps(SYSTEMONE).encode()
    head = b"POST /proxy/jev/v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % len(body)
    assert (await raw_request(sidecar, head + b"X-Odd: caf\xe9\r\nAuthorization: \xff\r\n\r\n" + body))[0] == 200
    status, reply = await raw_request(sidecar, head + b"Sidecar-Key: caf\xe9\r\n\r\n" + body)
    assert (status, "UTF-8" in reply["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status", "names"),
    [
        ("POST", "/v1/decide/nope", {}, {}, 404, "unknown decision 'nope'"),
        ("POST", "/proxy/nope/v1/systemone", {}, {}, 404, "unknown oracle 'nope'"),
        ("POST", "/v2/decide", {}, {}, 404, "/v1/decide/{decision}"),
        ("GET", "/v1/decide/queue", None, {}, 405, "POST"),
        ("POST", ROUTES[0], {"input": "x"}, {}, 400, "own_answer"),
        ("POST", ROUTES[0], {"own_answer": 1}, {}, 400, "input"),
        ("POST", ROUTES[0], {"input": 1, "own_answer": 1, "key": []}, {}, 400, "key"),
        ("POST", ROUTES[0], {"input": 1, "own_answer": 1, "criteria": {"a": 1}}, {}, 400, "criteria"),
        ("POST", ROUTES[0], {"input": 1, "own_answer": 1}, {"Sidecar-Deadline-Ms": "nan"}, 400, "Sidecar-Deadline-Ms"),
        ("POST", ROUTES[1], SYSTEMONE, {"Sidecar-Own-Answer": "billing"}, 400, "Sidecar-Own-Answer"),
        ("POST", ROUTES[1], b"x", {"Content-Type": "multipart/form-data; boundary=b"}, 400, "multipart"),
    ],
)
async def test_mistake_is_named(method, path, body, headers, status, names, start):
    response = await (await start()).request(method, path, body, headers)
    assert (response.status, names in response.json["error"]["message"]) == (status, True)


async def test_odd_but_valid_input_is_served_and_its_record_reads_back(start):
    sidecar = await start()
    inputs = [b"1e999", b"9" * 400, b'"\\u0000\xe2\x80\xa8\\n"', b"[" * 199 + b"]" * 199, b'{\r\n"a"\n:1}', b"null"]
    inputs.append(json.dumps(["[{" * 300 + '\\"'] * 3).encode())
    for input in inputs:
        body = b'\xef\xbb\xbf{"input": %s, "own_answer": %s}' % (input, input)
        assert (await sidecar.request("POST", ROUTES[0], body)).reason == "applied"
    assert [record["input"] for record in sidecar.records()] == list(map(json.loads, inputs))


async def test_no_caller_and_no_oracle_creates_a_series(start, oracle):
    async def series():
        return {(sample.name, *sample.labels.items()) for sample in await sidecar.samples()}

    sidecar = await start()
    before = await series()
    assert await sidecar.metric("consults_total") == await sidecar.metric("pin_retired") == 0
    oracle.model = "surprise"
    await sidecar.decide(name="surprise")
    await sidecar.decide(own_answer="surprise", key="surprise", own_version="surprise")
    await sidecar.proxy({**SYSTEMONE, "model": "surprise"})
    await sidecar.outcome({"consult_id": "surprise", "grader": "surprise", "truth": "surprise"})
    assert await series() == before


async def test_caller_that_waits_for_100_continue_gets_it(start):
    sidecar, body = await start(), {"input": "hi", "own_answer": None}
    async with sidecar.session.post(f"{sidecar.url}/v1/decide/queue", json=body, expect100=True) as response:
        assert response.headers["Sidecar-Reason"] == "applied"
