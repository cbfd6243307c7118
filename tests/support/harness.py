"""A sidecar in the test's own process, on a real socket."""

import asyncio
import atexit
import json
import socket
import time
from dataclasses import dataclass

import aiohttp
import tomli_w
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from sidecar.config.loader import Loader
from sidecar.server.lifecycle import running
from sidecar.store import reading, segments
from tests.support.oracle import PIN

KEY = "sk-held-0123456789abcdef"
QUESTION = {"type": "choice", "instructions": "Which queue?", "criteria": {"billing": "Money", "other": "The rest"}}
GATE = {"threshold": 0.9, "reason": "a test"}
SYSTEMONE = {"model": "jev-latest", "state": "I was charged twice", "questions": {"queue": QUESTION}}


# A port that is ours and that nothing listens on, so a connection to it is refused.
_reserved = socket.socket()
_reserved.bind(("127.0.0.1", 0))
atexit.register(_reserved.close)
DEAD_URL = f"http://127.0.0.1:{_reserved.getsockname()[1]}"


def without_none(table):
    return {name: value for name, value in table.items() if value is not None}


def config(url, jev=None, queue=None, oracles=None, decisions=None, **top):
    """None removes a key."""
    oracle = {"url": url, "pin": PIN, "api_key_env": "JEV_KEY", "probe": False, "deadline_ms": 5000, **(jev or {})}
    decision = {"oracles": ["jev"], "mode": "enforce", "precondition": "`true`", "question": QUESTION}
    decision |= {"gates": {"jev": GATE}, **(queue or {})}
    return {
        "listen": "127.0.0.1:0",
        **top,
        "oracles": {"jev": without_none(oracle), **(oracles or {})},
        "decisions": {"queue": without_none(decision), **(decisions or {})},
    }


def write_config(directory, url=DEAD_URL, **changes):
    path = directory / "sidecar.toml"
    path.write_text(tomli_w.dumps(config(url, **changes)))
    return path


def load(directory, url=DEAD_URL, env=None, **changes):
    return Loader(write_config(directory, url, **changes), {"JEV_KEY": KEY, **(env or {})}).load()


def read_log(directory, type=None):
    skipped = reading.Skipped()
    found = [json.loads(record.line) for record in reading.read(segments.find(directory), skipped)]
    assert skipped == reading.Skipped()
    return [record for record in found if type in (None, record["type"])]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def eventually(condition, patience_s=20):
    async with asyncio.timeout(patience_s):
        while not (result := await outcome if asyncio.iscoroutine(outcome := condition()) else outcome):
            await asyncio.sleep(0.02)
    return result


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def group(self):
        (group,) = self.json["groups"]
        return group


@dataclass
class Response:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def reason(self):
        return self.headers["Sidecar-Reason"]


@dataclass
class Caller:
    url: str
    session: aiohttp.ClientSession
    log_dir: object = None
    service: object = None
    admin_url: str | None = None

    async def request(self, method, path, body=None, headers=None):
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        headers = {"Content-Type": "application/json", **(headers or {})}
        url = URL(self.url + path, encoded=True)
        async with self.session.request(method, url, data=data, headers=headers, allow_redirects=False) as response:
            return Response(response.status, response.headers, await response.read())

    async def decide(self, input="I was charged twice", own_answer="other", *, name="queue", headers=None, **more):
        body = {"input": input, "own_answer": own_answer, **more}
        return await self.request("POST", f"/v1/decide/{name}", body, headers)

    async def proxy(self, body=SYSTEMONE, headers=None, path="/jev/v1/systemone"):
        return await self.request("POST", f"/proxy{path}", body, headers)

    async def outcome(self, body):
        return await self.request("POST", "/v1/outcomes", body)

    async def samples(self, prefix=""):
        """Parsing is slow, so a prefix saves time."""
        lines = (await self.request("GET", "/metrics")).body.decode().split("\n")
        text = "\n".join(line for line in lines if line.startswith(prefix))
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    async def metric(self, name, **labels):
        samples = await self.samples(f"oracle_sidecar_{name}")
        found = [s.value for s in samples if s.name == f"oracle_sidecar_{name}" and labels.items() <= s.labels.items()]
        assert found, f"no series {name} {labels}"
        return sum(found)

    async def metric_becomes(self, name, value, **labels):
        async def reached():
            return await self.metric(name, **labels) == value

        await eventually(reached)

    def records(self, type="consult"):
        return read_log(self.log_dir, type)


async def caller(stack, url, log_dir=None, **more):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=30))
    return Caller(url, await stack.enter_async_context(session), log_dir, **more)


async def start_sidecar(stack, directory, url, env=None, wall_clock=time.time, **changes):
    settings = load(directory, url, env, **changes)
    sidecar = await stack.enter_async_context(running(settings, wall_clock=wall_clock))
    return await caller(
        stack, sidecar.url, settings.log.directory, service=sidecar.service, admin_url=sidecar.admin_url
    )
