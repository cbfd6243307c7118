"""With `on_failure = "pass"`, the makers' SDKs retry and raise as they do with no sidecar."""

import json

import openai
import pytest
import typesafe_sdk as typesafe

from tests.support.harness import KEY, QUESTION
from tests.support.oracle import PIN, hangs, replies, resets
from tests.support.shared import data_file

STATUSES = (400, 401, 402, 403, 404, 409, 413, 422, 429, 500, 502, 503, 504, 529)
PLAIN = [{"id": status, "status": status, "body": '{"error": {"message": "no"}}', "headers": {}} for status in STATUSES]
PLAIN += [
    {"id": f"{status}, told {word}", "status": status, "body": "{}", "headers": {"x-should-retry": word}}
    for status, word in ((500, "false"), (400, "true"))
]


async def ask_typesafe(url):
    # Only the pauses differ from the defaults.
    retry = typesafe.RetryPolicy(backoff_initial=0, respect_retry_after=False)
    async with typesafe.AsyncTypeSafeClient(base_url=url, api_key=KEY, model=PIN, retry=retry) as client:
        await client.system_one("I was charged twice", {"queue": QUESTION})


async def ask_openai(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        client._calculate_retry_timeout = lambda *_, **__: 0
        await client.chat.completions.create(model=PIN, messages=[{"role": "user", "content": "hi"}])


SDKS = pytest.mark.parametrize(("ask", "protocol"), [(ask_typesafe, "systemone"), (ask_openai, "openai-chat")])


async def what_happens(ask, url, oracle):
    oracle.seen.clear()
    try:
        await ask(url)
    except Exception as error:
        return type(error), str(error).replace(url, ""), len(oracle.seen)
    return None, "", len(oracle.seen)


@SDKS
@pytest.mark.parametrize("recorded", [None, pytest.param("upstream_errors.jsonl", marks=pytest.mark.slow)])
async def test_each_vendor_error_gives_the_same_exception_after_as_many_attempts(
    recorded, ask, protocol, start, oracle
):
    sidecar = await start(jev={"protocol": protocol, "on_failure": "pass", "breaker": {"failures": 10**6}})
    attempts = []
    for case in map(json.loads, data_file(recorded).read_text().splitlines()) if recorded else PLAIN:
        oracle.behave = replies(case["status"], case["body"].encode(), **case["headers"])
        direct = await what_happens(ask, oracle.url, oracle)
        assert await what_happens(ask, f"{sidecar.url}/proxy/jev", oracle) == direct, case["id"]
        attempts.append(direct[2])
    assert (set(attempts), len(sidecar.records())) == ({1, 3}, sum(attempts))


@SDKS
@pytest.mark.slow
async def test_request_timeout_keeps_its_exception_and_attempts_but_not_its_words(ask, protocol, start, oracle):
    """One that comes at once is a server's farewell to an idle connection, and the sidecar sends that call again."""
    oracle.behave, oracle.delay_s = replies(408, {}), 0.3
    sidecar = await start(jev={"protocol": protocol, "on_failure": "pass"})
    direct, through = [await what_happens(ask, url, oracle) for url in (oracle.url, f"{sidecar.url}/proxy/jev")]
    assert (through[0], through[2]) == (direct[0], direct[2])


@SDKS
@pytest.mark.parametrize("failure", [hangs, resets])
async def test_call_that_gets_no_reply_is_retried_too(failure, ask, protocol, start, oracle):
    oracle.behave = failure
    sidecar = await start(jev={"protocol": protocol, "on_failure": "pass", "deadline_ms": 200})
    raised, *_ = await what_happens(ask, f"{sidecar.url}/proxy/jev", oracle)
    assert (raised is not None, len(sidecar.records())) == (True, 3)
