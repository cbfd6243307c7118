"""A cascade under `escalate = "unsure"`, whose log a real sidecar writes."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

from tests.support.harness import GATE, load, start_sidecar
from tests.support.oracle import replies

DEAR, OPTIONS = "dear-1", ("billing", "other")


def truth(number):
    return "other" if number % 8 in (0, 1) else "billing"


def is_hard(number):
    return number % 4 == 0


def cheap(number):
    """Right, and unsure of one ticket in four: of half of those, very."""
    return truth(number), 0.95 if not is_hard(number) else 0.6 if number % 16 < 8 else 0.8


def good(number):
    return truth(number), 0.9


def bad_on_hard(number):
    """The application always says `other`. This breaks under a tenth of the tickets, and three hard ones in eight."""
    return "billing" if is_hard(number) and number % 32 else truth(number), 0.9


def says(ran, text):
    return text in " ".join((ran.out + ran.err).split())


class Cascade:
    """`jev` and then `dear`, with a vendor for each, and the commands that a user would run."""

    def __init__(self, directory, oracle, backup, run):
        self.directory, self.oracle, self.backup, self.run, self.dear = directory, oracle, backup, run, good
        oracle.behave, backup.behave = self._vendor(cheap), self._vendor(lambda number: self.dear(number))
        self.configure()

    @staticmethod
    def _vendor(model):
        async def answer(request):
            sent = await request.json()
            said, p = model(int(sent["state"].split()[1]))
            answer = {"type": "choice", "choice": said, "probabilities": dict.fromkeys(OPTIONS, 1 - p) | {said: p}}
            usage = {"input_tokens": 100, "output_tokens": 10}
            body = {"model": sent["model"], "usage": usage, "answers": dict.fromkeys(sent["questions"], answer)}
            return await replies(200, body)(request)

        return answer

    def configure(self, jev=None, dear=None, others=None, decisions=None, **queue):
        dear = {"url": self.backup.url, "pin": DEAR, "probe": False, "deadline_ms": 5000, **(dear or {})}
        queue = {"oracles": ["jev", "dear"], "escalate": "unsure", "gates": {"jev": GATE}, "mode": "shadow", **queue}
        self.changes = {"jev": jev, "oracles": {"dear": dear, **(others or {})}, "queue": queue}
        self.changes["decisions"] = decisions
        self.question = load(self.directory, self.oracle.url, **self.changes).decision("queue").question()

    @asynccontextmanager
    async def serving(self):
        async with AsyncExitStack() as stack:
            yield await start_sidecar(stack, self.directory, self.oracle.url, **self.changes)

    async def traffic(self, numbers, labelled=lambda number: True):
        async with self.serving() as sidecar:
            for number in numbers:
                await sidecar.decide(f"ticket {number}", key=f"t{number}")
            await sidecar.service.pipeline.drain()
            await asyncio.gather(
                *(
                    sidecar.outcome({"key": f"t{each}", "decision": "queue", "grader": "team", "truth": truth(each)})
                    for each in filter(labelled, numbers)
                )
            )

    async def grade(self, *flags):
        limit = () if "--max-harm" in flags else ("--max-harm", 0.3)
        ran = await self.run("grade", "--oracle", "dear", *limit, "--json", *flags)
        assert ran.code != 2, ran
        return ran

    async def earn_gate(self, **changes):
        assert (await self.grade("--write-gate", "dear.json")).code == 0
        self.configure(**{"mode": "enforce", "gates": {"jev": GATE, "dear": "dear.json"}, **changes})

    def read(self, name):
        return json.loads((self.directory / name).read_text())
