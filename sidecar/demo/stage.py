"""The demo oracle with a sidecar in front of it, both on real sockets."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from sidecar.config.loader import Loader
from sidecar.config.settings import Address
from sidecar.demo.messages import LANGUAGES
from sidecar.demo.oracle import PIN, LanguageOracle
from sidecar.serving.server import Running, running

DECISION, ORACLE = "language", "langid"
DEADLINE_MS, COOLDOWN_S = 500, 1
GATE_FILE = "language.gate.json"


def configuration(oracle_url: str, listen: Address, *, enforce: bool) -> str:
    criteria = "\n".join(f'{code} = "{name}"' for code, (name, _) in LANGUAGES.items())
    mode = f'mode = "enforce"\ngates.{ORACLE} = "{GATE_FILE}"' if enforce else 'mode = "shadow"'
    return f"""\
listen = "{listen}"

[oracles.{ORACLE}]
protocol = "systemone"
url = "{oracle_url}"
pin = "{PIN}"
probe = true
deadline_ms = {DEADLINE_MS}
breaker = {{ failures = 3, cooldown_s = {COOLDOWN_S} }}

[decisions.{DECISION}]
layer = "Which language a message is in."
precondition = "type(input) == 'string'"
oracles = ["{ORACLE}"]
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
    oracle: LanguageOracle
    oracle_url: str
    loader: Loader
    sidecar: Running

    def enforce(self) -> None:
        """Edit the configuration as a user would, and reload."""
        (self.directory / "sidecar.toml").write_text(configuration(self.oracle_url, self.listen, enforce=True), "utf-8")
        self.sidecar.service.apply(self.loader.load())


@asynccontextmanager
async def staged(directory: Path, listen: Address) -> AsyncIterator[Stage]:
    oracle, config = LanguageOracle(), directory / "sidecar.toml"
    async with oracle.serving(Address("127.0.0.1", 0)) as oracle_url:
        config.write_text(configuration(oracle_url, listen, enforce=False), "utf-8")
        loader = Loader(config, {})
        async with running(loader.load()) as sidecar:
            yield Stage(directory, listen, oracle, oracle_url, loader, sidecar)
