"""What a drop-in caller gets when its oracle fails: another oracle's answer, or the vendor's own error."""

from datetime import UTC, date, datetime

import pytest

from sidecar.config.findings import examine
from sidecar.core.errors import BadInput
from tests.support.harness import DEAD_URL, SYSTEMONE, load
from tests.support.oracle import PIN, hangs, replies, resets, unknown_model
from tests.support.successor import FALLBACK, MIRROR, NEXT_KEY, NEXT_PIN, with_successor

OWN_KEY, PASS = {"api_key_env": None}, {"on_failure": "pass"}


@pytest.mark.parametrize("model", ["jev-latest", PIN])
@pytest.mark.parametrize("failure", [unknown_model(), replies(500, {}), replies(401, {}), hangs])
async def test_fallback_answers_with_its_own_pin_and_key(failure, model, start, oracle, backup):
    oracle.behave = failure
    sidecar = await start(**with_successor(backup.url, FALLBACK | {"deadline_ms": 300}))
    reply = await sidecar.proxy(SYSTEMONE | {"model": model})
    assert (reply.status, reply.json["model"], reply.headers["Sidecar-Oracle"]) == (200, NEXT_PIN, "next")
    assert backup.seen[0].json == SYSTEMONE | {"model": NEXT_PIN}
    assert backup.seen[0].headers["Authorization"] == f"Bearer {NEXT_KEY}"
    (record,) = sidecar.records()
    assert (record["reason"], [leg["oracle"] for leg in record["legs"]]) == ("answered", ["jev", "next"])
    assert await sidecar.metric("fallbacks_total", oracle="next") == 1


async def test_retired_pin_still_shows_though_a_fallback_covers_for_it(start, oracle, backup):
    sidecar = await start(**with_successor(backup.url, FALLBACK))
    assert ((await sidecar.proxy()).headers["Sidecar-Oracle"], backup.seen) == ("jev", [])
    oracle.behave = unknown_model()
    assert (await sidecar.proxy()).status == 200
    assert await sidecar.metric("pin_retired", oracle="jev") == 1


@pytest.mark.parametrize(
    ("failure", "jev", "model"),
    [
        (replies(401, {}), OWN_KEY, PIN),
        (replies(429, {}), OWN_KEY, PIN),
        (replies(422, {}), {}, PIN),
        (replies(500, {}), {}, "jev-of-my-choice"),
    ],
    ids=["own key refused", "own key limited", "bad request", "another model"],
)
async def test_some_callers_get_no_fallback(failure, jev, model, start, oracle, backup):
    oracle.behave = failure
    reply = await (await start(**with_successor(backup.url, FALLBACK | jev))).proxy(SYSTEMONE | {"model": model})
    assert (reply.status in (422, 424), backup.seen) == (True, [])


@pytest.mark.parametrize("is_same_origin", [True, False])
async def test_nothing_that_may_hold_a_caller_s_key_goes_to_another_origin(is_same_origin, start, oracle, backup):
    async def only_the_successor(request):
        return await (oracle.answers if NEXT_PIN.encode() in await request.read() else unknown_model())(request)

    oracle.behave, at = only_the_successor, oracle if is_same_origin else backup
    sidecar = await start(**with_successor(at.url, FALLBACK | OWN_KEY, **OWN_KEY))
    sent = {"Authorization": "Bearer sk-secret", "Gateway-Auth": "sk-secret"}
    assert (await sidecar.proxy(headers=sent, path="/jev/v1/systemone?key=sk-secret")).status == 200
    seen = at.seen[-1]
    assert f"{seen.path} {seen.headers}".count("sk-secret") == 3 * is_same_origin


async def test_fallback_is_not_blamed_when_no_time_was_left_for_it(start, oracle, backup):
    oracle.behave = hangs
    sidecar = await start(**with_successor(backup.url, FALLBACK))
    reply = await sidecar.proxy(headers={"Sidecar-Deadline-Ms": "300"})
    assert (reply.json["sentinel"]["oracle"], len(sidecar.records()[0]["legs"])) == ("jev", 1)


async def test_when_both_hang_the_caller_s_own_deadline_still_holds(start, oracle, backup):
    oracle.behave = backup.behave = hangs
    sidecar = await start(**with_successor(backup.url, FALLBACK | {"deadline_ms": 100}, deadline_ms=600_000))
    reply = await sidecar.proxy(headers={"Sidecar-Deadline-Ms": "500"})
    assert (reply.status, reply.json["sentinel"]["reason"], reply.json["sentinel"]["oracle"]) == (
        424,
        "timeout",
        "next",
    )


@pytest.mark.parametrize(
    ("status", "reason"), [(401, "auth"), (429, "rate_limited"), (500, "upstream_error"), (200, "upstream_error")]
)
async def test_pass_gives_the_vendor_s_own_reply_and_is_logged_as_ever(status, reason, start, oracle):
    oracle.behave = replies(status, body := b'{"error":  {"message": "no"}}', Retry_After="7")
    reply = await (sidecar := await start(jev=PASS)).proxy()
    assert (reply.status, reply.body, reply.headers["Retry-After"], reply.reason) == (status, body, "7", reason)
    assert (sidecar.records()[0]["emitted"], await sidecar.metric("consults_total", reason=reason)) == (
        {"status": status},
        1,
    )


@pytest.mark.parametrize(
    ("failure", "status"), [(hangs, 504), (resets, 503), (replies(307, {}, Location=DEAD_URL), 503)]
)
async def test_pass_gives_a_status_that_is_retried_where_there_is_no_reply(failure, status, start, oracle):
    oracle.behave = failure
    reply = await (await start(jev=PASS | {"deadline_ms": 300, "sentinel_status": 200})).proxy()
    assert (reply.status, "no answer from jev" in reply.json["error"]["message"]) == (status, True)


@pytest.mark.parametrize("failure", [replies(401, {}), replies(400, {}), resets])
async def test_pass_gives_the_called_vendor_s_error_when_its_fallback_fails_too(failure, start, oracle, backup):
    oracle.behave, backup.behave = replies(529, {}), failure
    reply = await (await start(**with_successor(backup.url, FALLBACK | PASS))).proxy()
    assert (reply.status, reply.headers["Sidecar-Oracle"], len(backup.seen)) == (529, "jev", 1)


def test_doctor_warns_of_a_decision_that_sends_callers_keys_to_two_origins(tmp_path):
    changes = with_successor("https://other.example", OWN_KEY, **OWN_KEY)
    findings = examine(load(tmp_path, **changes, queue={"oracles": ["jev", "next"]}))
    assert [each.level for each in findings if "goes to both jev and next" in each.text] == ["warning"]


@pytest.mark.parametrize(
    ("jev", "successor", "fault"),
    [
        ({"fallback": "jev"}, {}, "oracles.jev.fallback: makes a loop: jev to jev"),
        (FALLBACK, {"fallback": "jev"}, "fallback: makes a loop"),
        (MIRROR, {"mirror": {"oracle": "jev"}}, "mirror: makes a loop"),
        (MIRROR, {"fallback": "jev"}, "makes a loop"),
        ({"mirror": {"oracle": "nxt"}}, {}, "oracles.jev.mirror: there is no oracle 'nxt'"),
        (FALLBACK, {"protocol": "openai-chat"}, "oracles.jev.fallback: next speaks openai-chat"),
        ({"retires": "soon"}, {}, "oracles.jev.retires: must be a date"),
    ],
)
def test_bad_successor_stops_start_up(jev, successor, fault, tmp_path):
    with pytest.raises(BadInput, match=fault):
        load(tmp_path, **with_successor(DEAD_URL, jev, **successor))


@pytest.mark.parametrize("written", [date(2027, 1, 22), "2027-01-22"])
async def test_date_that_came_by_mail_is_exported_and_logged(written, start):
    await (sidecar := await start(jev={"retires": written})).decide()
    assert await sidecar.metric("pin_retirement_timestamp_seconds") == datetime(2027, 1, 22, tzinfo=UTC).timestamp()
    assert sidecar.records()[0]["legs"][0]["retires_at"].startswith("2027-01-22")


@pytest.mark.parametrize(("pin", "changed"), [(None, 1), ("jev-latest", 1), (PIN, 0)])
async def test_alias_that_moves_is_noticed(pin, changed, start, oracle):
    sidecar = await start(jev={"pin": pin}, queue={"gates": None})
    for oracle.model, asked_for in ((PIN, "jev-latest"), ("jev-small", "jev-small"), (PIN, "jev-latest")):
        await sidecar.proxy(SYSTEMONE | {"model": asked_for})
    assert await sidecar.metric("model_changed", oracle="jev") == 0
    oracle.model = NEXT_PIN
    await sidecar.proxy()
    assert await sidecar.metric("model_changed", oracle="jev") == changed
