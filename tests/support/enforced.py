"""A decision under a gate, with a log that is written without a running sidecar."""

import json
from itertools import count

from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.workflows.watch.watcher import Watcher
from tests.support.gate_files import ACTS_ALONE, agrees_with, write_gate
from tests.support.harness import DEAD_URL, QUESTION, load
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.oracle import PIN

#: The application says a, and the oracle b.
TRUTHS = {"B": "b", "H": "a", "W": "c", "-": None}
DEAR = "dear-1"


class Enforced:
    """A decision under a measured gate, and its log. Each record is one second after the one before."""

    def __init__(self, directory):
        self.directory, self.log, self.now, self._ids = directory, directory / "consults", NEW_YEAR_2026, count()
        self.log.mkdir()
        self.configure()

    def configure(self, queue=None, log=None, top=None, **gate):
        write_gate(self.directory / "gate.json", **gate)
        question = {**QUESTION, "criteria": dict.fromkeys("bac", "")}
        self.changes = {
            "queue": {"question": question, "gates": {"jev": "gate.json"}, **(queue or {})},
            "log": log or {},
            **(top or {}),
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


class Automated(Enforced):
    """Under a gate that acts alone, at an error of 5%. The oracle says b."""

    def configure(self, queue=None, **more):
        super().configure({"enforce_share": 0.9, "outcome_due_days": 0, **(queue or {})}, **ACTS_ALONE | more)

    def consult(self, own=None, **more):
        return super().consult(own, **{"fires": True, **more})

    def left_to_people(self, effects, **more):
        return self.overrides(effects, reason="shadow", mode="shadow", sampled=True, **more)


class Cascaded(Enforced):
    """Under a gate that was measured on agreement with `dear`, to within 2%."""

    def configure(self, queue=None, dear=None, **gate):
        oracles = {"dear": {"url": DEAD_URL, "pin": DEAR, **(dear or {})}}
        top = {"jev": {"mirror": {"oracle": "dear", "share": 0.1}}, "oracles": oracles}
        queue = {"oracles": ["jev", "dear"], "escalate": "unsure", **(queue or {})}
        super().configure(queue, top=top, **agrees_with("dear", DEAR) | gate)

    def sampled(self, cases, **of_mirror):
        """B agrees, H disagrees, E is escalated, F is a cheap failure; x has a failed mirror, and a dash has none."""
        ids = []
        for case in cases:
            if case in "EF":
                said, reason = ("b", "below_threshold") if case == "E" else (None, "timeout")
                ids.append(self.consult(None, said, 0.5, reason=reason, sampled=True))
            else:
                ids.append(self.consult(None, fires=True, sampled=True))
            if case in "BHx":
                self.mirror(ids[-1], TRUTHS.get(case), **of_mirror)
        return ids

    def mirror(self, id, said, **more):
        fields = {"oracle": "dear", "model": DEAR, "reason": None if said else "timeout", "options": "bac", **more}
        self.append(consult_line(f"m{id}", self.now, None, said, 0.9, mode="enforce", mirror_of=id, **fields))
