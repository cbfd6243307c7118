"""A held key goes to its oracle's own routes, for callers who may use it, and nowhere else."""

import pytest

from tests.support.harness import KEY, SYSTEMONE, caller
from tests.support.oracle import replies

TOKEN = "sidecar-token-0123456789"


@pytest.mark.parametrize(
    "path",
    [
        "/v1/keys",
        "/v1/systemone/../keys",
        "/v1/systemone/%2e%2e/keys",
        "/v1%2fsystemone",
        "//v1/systemone",
        "/v1/models/..",
        "/v1/models/a/../../keys",
        "/v1/systemone;x",
        "/@localhost/v1/systemone",
        "",
    ],
)
async def test_only_the_protocols_routes_are_forwarded(path, start, oracle):
    sidecar = await start()
    for method in ("GET", "POST"):
        assert (await sidecar.request(method, f"/proxy/jev{path}", SYSTEMONE)).status == 404
    assert (await sidecar.request("DELETE", "/proxy/jev/v1/models/a")).status == 405
    assert oracle.seen == oracle.gets == []


async def test_redirect_is_not_followed(start, oracle, backup):
    oracle.behave = replies(307, {}, Location=f"{backup.url}/v1/systemone")
    response = await (await start(jev={"api_key_header": "X-Api-Key"})).proxy()
    assert (response.reason, backup.seen, oracle.seen[0].headers["X-Api-Key"]) == ("upstream_error", [], KEY)


async def test_headers_that_steer_a_request_do_not_cross(start, oracle):
    steering = {
        "X-HTTP-Method-Override": "DELETE",
        "X-Original-URL": "/keys",
        "X-Forwarded-Host": "a",
        "X-Api-Key": "b",
    }
    await (await start()).proxy(headers=steering)
    assert not any(name in oracle.seen[0].headers for name in steering)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
async def test_web_page_of_another_origin_is_refused(headers, start, oracle):
    sidecar = await start()
    for path in ("/proxy/jev/v1/systemone", "/v1/decide/queue", "/v1/outcomes"):
        assert (await sidecar.request("POST", path, SYSTEMONE, headers)).status == 403
    assert not oracle.seen


async def test_token_is_required_and_never_travels_on(start, oracle):
    sidecar = await start(token_env="TOKEN", env={"TOKEN": TOKEN}, jev={"api_key_env": None})
    for headers in ({}, {"Sidecar-Token": "wrong"}, {"Authorization": "Bearer"}):
        assert (await sidecar.proxy(headers=headers)).status == (await sidecar.decide(headers=headers)).status == 401
    assert (await sidecar.request("GET", "/status")).status == (await sidecar.outcome({})).status == 401
    for headers in (
        {"Sidecar-Token": TOKEN, "Authorization": "Bearer vendor-key"},
        {"Authorization": f"Bearer {TOKEN}"},
        {"X-Api-Key": TOKEN},
    ):
        assert (await sidecar.proxy(headers=headers)).reason == "answered"
    assert [seen.headers.get("Authorization") for seen in oracle.seen] == ["Bearer vendor-key", None, None]
    assert TOKEN not in repr(oracle.seen)


async def test_admin_address_serves_only_metrics_and_health(start, stack, oracle):
    oracle.behave = replies(500, {})
    sidecar = await start(admin_listen="127.0.0.1:0", jev={"breaker": {"failures": 1}})
    await sidecar.decide()
    admin = await caller(stack, sidecar.admin_url)
    statuses = [(await admin.request("GET", path)).status for path in ("/metrics", "/healthz", "/readyz", "/status")]
    assert (statuses, (await admin.decide()).status, (await admin.proxy()).status) == ([200, 200, 200, 404], 404, 404)


async def test_log_is_private_to_its_user(start):
    sidecar = await start()
    await sidecar.decide()
    assert [path.stat().st_mode & 0o777 for path in (sidecar.log_dir, *sidecar.log_dir.iterdir())] == [0o700, 0o600]
