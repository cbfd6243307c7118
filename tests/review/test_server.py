"""What the page's server sends, and whom it refuses."""

import os
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest

from sidecar.config.settings import Address
from sidecar.server import listener
from sidecar.workflows.review.server import serving
from sidecar.workflows.review.service import ReviewService
from tests.support.harness import read_log
from tests.support.shadow import Shadow

LOOPBACK = Address("127.0.0.1", 0)
REVIEW = ("review", "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5")


@asynccontextmanager
async def served(shadow, token=None):
    bound = listener.bind(LOOPBACK)
    with ReviewService(shadow.request()) as service:
        async with (
            serving(service, bound, "support-team", token, lambda: None),
            aiohttp.ClientSession(listener.url_of(LOOPBACK, bound)) as session,
        ):
            yield session


def post(session, route, headers=None, **fields):
    return session.post(f"/{route}", json={"session": "one", **fields}, headers=headers)


@pytest.fixture
def case(shadow):
    return shadow.consult("a", "b", 0.9, "b")


@pytest.fixture
async def session(shadow, case, stack):
    return await stack.enter_async_context(served(shadow))


async def test_browser_gets_the_same_bytes_whatever_the_answers_and_the_score(tmp_path):
    async def sent(own, said, score):
        (directory := tmp_path / own).mkdir()
        id = (shadow := Shadow(directory)).consult(own, said, score, None)
        steps = [("view", {}), ("label", {"consult_id": id, "truth": "b"}), ("undo", {"consult_id": id})]
        async with served(shadow) as session:
            replies = [await session.get("/"), *[await post(session, route, **fields) for route, fields in steps]]
            return [([h for h in each.raw_headers if h[0] != b"Date"], await each.read()) for each in replies]

    fixed, broken = await sent("a", "b", 0.99), await sent("b", "c", 0.41)
    assert fixed == broken
    assert re.findall(rb'"name":"(.)"', fixed[1][1]) == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://elsewhere.test"}, {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "cross-site"}],
    ids=["site", "port", "fetch"],
)
async def test_other_origins_are_refused(shadow, session, case, headers):
    assert (await post(session, "label", headers, consult_id=case, truth="a")).status == 403
    assert read_log(shadow.log.directory, "outcome") == []


async def test_foreign_host_is_refused_but_a_link_from_elsewhere_opens_the_page(session):
    rebound = {"Host": "elsewhere.test", "Origin": "http://elsewhere.test"}
    assert (await post(session, "view", rebound)).status == 403
    linked = await session.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.status == 200
    assert linked.headers["Content-Security-Policy"].startswith("default-src 'none'")


async def test_token_is_needed_for_a_case_under_any_host_name(shadow, case):
    named = {"Host": "review.test", "Origin": "https://review.test"}
    async with served(shadow, "sesame") as session:
        replies = [await post(session, "view", {**named, "Sidecar-Token": each}) for each in ("", "guess", "sesame")]
    assert [reply.status for reply in replies] == [401, 401, 200]


@pytest.mark.parametrize("fields", [{"truth": "d"}, {"truth": ["a"]}, {}])
async def test_label_that_is_no_option_is_refused(session, case, fields):
    assert (await post(session, "label", consult_id=case, **fields)).status == 400


async def test_label_and_undo_that_are_sent_twice_are_stored_once(shadow, session, case):
    for route, fields in [("label", {"truth": None})] * 2 + [("undo", {})] * 2:
        assert (await (await post(session, route, consult_id=case, **fields)).json())["stored"]
    assert [each["truth"] for each in read_log(shadow.log.directory, "outcome")] == ["cannot tell", "(undone)"]


async def test_label_is_not_called_stored_while_the_disk_cannot_sync_it(session, case, monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        assert [(await post(session, "label", consult_id=case, truth="a")).status for _ in range(2)] == [503, 503]
    assert (await (await post(session, "label", consult_id=case, truth="a")).json())["stored"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--listen", "0.0.0.0:0"), "needs --token-env"),
        (("--token-env", "NO_SUCH_TOKEN"), "NO_SUCH_TOKEN is not set"),
        (("--rows", "5"), "goes with --export"),
        (("--export", "a.csv", "--rows", "0"), "from 1 up"),
    ],
)
def test_flags_that_cannot_work_are_refused(cli, flags, cause):
    refused = cli(*REVIEW, *flags)
    assert (refused.code, cause in refused.err) == (2, True)
