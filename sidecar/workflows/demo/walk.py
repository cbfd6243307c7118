"""What the demo's steps share: its oracle with a sidecar in front, playing the application, and checking each claim."""

import asyncio
import json
import shlex
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from sidecar.client import AsyncClient, Result
from sidecar.config.loader import Loader
from sidecar.config.settings import Address
from sidecar.server.lifecycle import Running, running
from sidecar.workflows.demo.messages import GRADER, LANGUAGES, DemoMessage, by_stop_words
from sidecar.workflows.demo.oracle import NEXT_PIN, PIN, DemoOracle

DECISION, ORACLE, SUCCESSOR = "language", "langid", "next"
DEADLINE_MS, COOLDOWN_S = 500, 1
GATE_FILE, NEXT_GATE_FILE = "language.gate.json", "language.next.gate.json"
SuccessorRole = Literal["mirror", "fallback"]
_PATIENCE_S = 20


def configuration(oracle_url: str, listen: Address, *, enforce: bool, successor: SuccessorRole | None = None) -> str:
    criteria = "\n".join(f'{code} = "{name}"' for code, (name, _) in LANGUAGES.items())
    mode = f'mode = "enforce"\ngates.{ORACLE} = "{GATE_FILE}"' if enforce else 'mode = "shadow"'
    oracles, beside = [ORACLE], ""
    if successor == "mirror":
        beside = f'mirror = {{ oracle = "{SUCCESSOR}" }}\n'
    elif successor == "fallback":
        beside = f'fallback = "{SUCCESSOR}"\n'
        oracles.append(SUCCESSOR)
        mode += f'\ngates.{SUCCESSOR} = "{NEXT_GATE_FILE}"'
    if successor:
        beside += f'\n[oracles.{SUCCESSOR}]\nurl = "{oracle_url}"\npin = "{NEXT_PIN}"\n'
    return f"""\
listen = "{listen}"

[oracles.{ORACLE}]
protocol = "systemone"
url = "{oracle_url}"
pin = "{PIN}"
probe = true
deadline_ms = {DEADLINE_MS}
breaker = {{ failures = 3, cooldown_s = {COOLDOWN_S} }}
{beside}
[decisions.{DECISION}]
layer = "Which language a message is in."
precondition = "type(input) == 'string'"
oracles = {json.dumps(oracles)}
{mode}

[decisions.{DECISION}.question]
type = "choice"
instructions = "Which language is this message in?"

[decisions.{DECISION}.question.criteria]
{criteria}
"""


@dataclass
class Stage:
    directory: Path
    listen: Address
    oracle: DemoOracle
    oracle_url: str
    loader: Loader
    sidecar: Running

    def enforce(self, successor: SuccessorRole | None = None) -> None:
        """Edit the configuration as a user would, and reload."""
        text = configuration(self.oracle_url, self.listen, enforce=True, successor=successor)
        (self.directory / "sidecar.toml").write_text(text, "utf-8")
        self.sidecar.service.apply(self.loader.load())


@asynccontextmanager
async def staged(directory: Path, listen: Address) -> AsyncIterator[Stage]:
    oracle, config = DemoOracle(), directory / "sidecar.toml"
    async with oracle.serving(Address("127.0.0.1", 0)) as oracle_url:
        config.write_text(configuration(oracle_url, listen, enforce=False), "utf-8")
        loader = Loader(config, {})
        async with running(loader.load()) as sidecar:
            yield Stage(directory, listen, oracle, oracle_url, loader, sidecar)


class Unexpected(Exception):
    """The sidecar did not do what the demo is about to claim."""


class Decided(NamedTuple):
    message: DemoMessage
    result: Result


@dataclass
class Walk:
    stage: Stage
    client: AsyncClient
    heading: Callable[[str], None]
    say: Callable[[str], None]

    async def decide(self, messages: Sequence[DemoMessage]) -> list[Decided]:
        return [Decided(message, await self._decide(message)) for message in messages]

    async def report_outcomes(self, decided: Sequence[Decided]) -> None:
        await self.stage.sidecar.service.pipeline.drain()
        for message, result in decided:
            is_stored = await self.client.outcome(result.consult_id, truth=message.language, grader=GRADER)
            expect(is_stored, "an outcome stored")

    async def show_consult(self, message: DemoMessage, expected: str) -> None:
        started = time.monotonic()
        result = await self._decide(message)
        took_ms = (time.monotonic() - started) * 1000
        self.say(f"The application got {result.answer!r} from {result.source} in {took_ms:.0f} ms: {result.reason}")
        expect(result.reason == expected, expected)

    async def gauges(self) -> dict[str, float]:
        async with aiohttp.request("GET", f"{self.stage.sidecar.url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        samples = (s for family in families for s in family.samples if s.labels.get("oracle") != SUCCESSOR)
        return {s.name.removeprefix("oracle_sidecar_"): s.value for s in samples}

    async def wait_for_gauge(self, name: str, value: int) -> None:
        until = time.monotonic() + _PATIENCE_S
        while (await self.gauges())[name] != value:
            expect(time.monotonic() < until, f"{name} to be {value} within {_PATIENCE_S} s")
            await asyncio.sleep(0.1)

    async def _decide(self, message: DemoMessage) -> Result:
        return await self.client.decide(DECISION, message.text, own_answer=by_stop_words(message.text))


def reasons(decided: Sequence[Decided]) -> str:
    counts = Counter(result.reason for _, result in decided)
    return ", ".join(f"{count} {reason}" for reason, count in counts.most_common())


def things_to_try(stage: Stage, message: DemoMessage) -> list[str]:
    def post(url: str, body: object) -> str:
        return f"curl -s {url} -d {shlex.quote(json.dumps(body, ensure_ascii=False))}"

    url, question = stage.sidecar.url, {"type": "choice", "criteria": {"de": None, "nl": None}}
    return [
        post(f"{url}/v1/decide/{DECISION}", {"input": message.text, "own_answer": by_stop_words(message.text)}),
        post(f"{url}/proxy/{ORACLE}/v1/systemone", {"state": "Guten Morgen", "questions": {"q": question}}),
        f"curl -s -X POST {stage.oracle_url}/control/retire    # or hang, or heal",
        f"curl -s {url}/metrics | grep '^oracle_sidecar_pin_retired'",
        f"curl -s {url}/status",
        f"sidecar log {shlex.quote(str(stage.directory / 'consults'))} --since 5s --follow",
    ]


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise Unexpected(f"the demo expected {what}")
