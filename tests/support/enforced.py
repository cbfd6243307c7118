"""A decision under a gate, with a log that is written without a running sidecar."""

import json
from itertools import count

from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.workflows.watch.watcher import Watcher
from tests.support.gate_files import write_gate
from tests.support.harness import QUESTION, load
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.oracle import PIN

#: The application says a, and the oracle b.
TRUTHS = {"B": "b", "H": "a", "W": "c", "-": None}


class Enforced:
    """A decision under a measured gate, and its log. Each record is one second after the one before."""

    def __init__(self, directory):
        self.directory, self.log, self.now, self._ids = directory, directory / "consults", NEW_YEAR_2026, count()
        self.log.mkdir()
        self.configure()

    def configure(self, queue=None, log=None, **gate):
        write_gate(self.directory / "gate.json", **gate)
        question = {**QUESTION, "criteria": dict.fromkeys("bac", "")}
        self.changes = {
            "queue": {"question": question, "gates": {"jev": "gate.json"}, **(queue or {})},
            "log": log or {},
        }
        self.settings = load(self.directory, **self.changes)
        self.gate = self.settings.decisions["queue"].question().gates["jev"]

    def consult(self, own="a", said="b", score=0.95, *, reason="applied", file="log.jsonl", **more):
        id, self.now = f"c{next(self._ids):07d}", self.now + 1
        fields = {"mode": "enforce", "gate": self.gate, "model": PIN, "options": "bac", **more}
        self.append(consult_line(id, self.now, own, said, score, reason=reason, **fields), file)
        return id

    def outcome(self, file="log.jsonl", **fields):
        self.now += 1
        outcome = Outcome.decode(json.dumps({"grader": "support-team", **fields}).encode())
        self.append(outcome_lines([outcome], self.now), file)

    def overrides(self, effects, **more):
        """B is beneficial, H harmful, W both wrong, and a dash has no outcome."""
        ids = []
        for effect in effects:
            ids.append(self.consult(**more))
            if TRUTHS[effect]:
                self.outcome(consult_id=ids[-1], truth=TRUTHS[effect], file=more.get("file", "log.jsonl"))
        return ids

    def append(self, lines, file="log.jsonl"):
        with (self.log / file).open("ab") as opened:
            opened.write(lines)

    def watcher(self, *sources, **options):
        return Watcher(self.settings, list(map(str, sources)), clock=lambda: self.now, **options)

    def report(self, *sources, **options):
        """From a watcher that has just started."""
        done = self.watcher(*sources, **options).run_pass()
        assert done.errors == []
        return done.gates[0]

    def stored(self, kind="withdrawn"):
        return sorted(self.log.rglob(f"*.{kind}.json"))
