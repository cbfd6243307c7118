import csv
import json
import shlex

import orjson
import pytest

from tests.support.harness import KEY, load
from tests.support.logs import Log
from tests.support.oracle import PIN, replies

OPTIONS = ("billing", "other")
GRADER = "support-team"


def truth(number):
    return "billing" if number % 5 < 2 else "other"


def old_model(number):
    """The application always says `other`. This fixes two tickets in five, and breaks one in a hundred."""
    return ("billing" if number % 100 == 3 else truth(number)), 0.9


def harmful(number):
    """As right as the old model wherever that overrode, and wrong on a third of the rest."""
    return ("billing" if number % 5 == 4 else old_model(number)[0]), 0.9


class Scene:
    """A log of the old model, a vendor that also serves `successor`, and the commands that a user would run."""

    def __init__(self, directory, oracle, run):
        self.directory, self.oracle, self.run, self.successor = directory, oracle, run, old_model
        self.log, self.ids, self.changes = Log(directory / "consults"), {}, {}
        self.configure(gates=None)
        oracle.behave = self._answer

    def configure(self, more=None, **queue):
        self.changes = {**(more or {}), "queue": queue}
        self.settings = load(self.directory, self.oracle.url, {"NEXT_KEY": KEY}, **self.changes)

    async def _answer(self, request):
        sent = await request.json()
        said, p = (old_model if sent["model"] == PIN else self.successor)(int(sent["state"].split()[1]))
        answer = {"type": "choice", "choice": said, "probabilities": dict.fromkeys(OPTIONS, 1 - p) | {said: p}}
        return await replies(200, {"model": sent["model"], "answers": {"queue": answer}})(request)

    def traffic(self, numbers, labelled=lambda number: False, tags=None, **more):
        fingerprint = self.settings.decision("queue").question().fingerprints["jev"]
        for number in numbers:
            self.ids[number] = self.log.consult(
                "other",
                *old_model(number),
                truth=truth(number) if labelled(number) else None,
                input=f"ticket {number}",
                options=OPTIONS,
                model=PIN,
                fingerprint=fingerprint,
                tags=tags and orjson.dumps(tags(number)),
                **more,
            )

    async def label(self, *review, rows=20):
        """One sheet of a review. Gives its tickets."""
        sheet = self.directory / "sheet.csv"
        ran = await self.run(*review, "--export", sheet, "--rows", rows)
        assert ran.code == 0, ran
        with sheet.open(encoding="utf-8-sig") as file:
            found = list(csv.DictReader(file))
        numbers = [int(row["input"].split()[1]) for row in found]
        with sheet.open("w") as file:
            writer = csv.DictWriter(file, found[0])
            writer.writeheader()
            writer.writerows(row | {"truth": truth(number)} for row, number in zip(found, numbers, strict=True))
        assert (await self.run("outcomes", sheet, "--grader", GRADER)).code == 0
        sheet.unlink()
        return numbers

    async def label_as_printed(self, command, rows=20):
        return await self.label(*shlex.split(command)[1:], rows=rows)

    async def earn_gate(self, *flags, **queue):
        ran = await self.run("grade", "--write-gate", "queue.gate.json", *flags)
        assert ran.code == 0, ran
        self.configure(gates={"jev": "queue.gate.json"}, **queue)

    async def reviewed_gate(self):
        """Gives the tickets that were labelled."""
        self.traffic(range(200))
        labelled = await self.label("review", "--decision", "queue", "--grader", GRADER, "--max-harm", 0.3, rows=45)
        await self.earn_gate()
        return labelled

    async def migrate(self, *flags, to="jev-1.14.0"):
        return await self.run("migrate", "queue", "--to", to, "--rate", 5000, "--concurrency", 20, *flags)

    async def gate(self, *flags, **more):
        ran = await self.migrate("--yes", "--json", *flags, **more)
        (gate,) = ran.json["gates"]
        assert (ran.code == 0) == (gate["verdict"] == "ship") == bool(gate["gate_file"])
        return gate

    def read(self, name):
        return json.loads((self.directory / name).read_text())


@pytest.fixture
def scene(tmp_path, oracle, cli_beside, monkeypatch):
    monkeypatch.setenv("NEXT_KEY", KEY)
    return Scene(tmp_path, oracle, cli_beside)
