"""Logs and files of rows, written without a running sidecar."""

import csv
from typing import Any, NamedTuple

import orjson

from sidecar.core import records
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Asked, Consult, Leg, Settlement
from sidecar.core.outcome import Outcome
from sidecar.core.privacy import Privacy
from sidecar.core.question import Question, label
from sidecar.core.reasons import FAILURES, Reason

NEW_YEAR_2026 = 1767225600


def consult_line(
    id, ts, own, said, score, *, reason=None, options="abc", model="m-1", fingerprint="v1:f", questions=None, **more
):
    """With `questions`, a drop-in consult that asks each of them."""
    reason = Reason(reason or ("answered" if questions else "agreed" if own == said else "shadow"))
    question, decision = (
        Question.of("choice", "?", dict.fromkeys(options)),
        None if questions else more.pop("decision", "queue"),
    )
    oracle = more.pop("oracle", "jev")
    asked = tuple(Asked(name, question, fingerprint, orjson.dumps(own)) for name in questions or [decision])
    answers = () if said is None else (_answer(said, score, options),) * len(asked)
    emitted, gate = orjson.dumps(said if reason == "applied" else own), more.pop("gate", None)
    marks = {"clears": more.pop("fires", False), "is_sampled": more.pop("sampled", False)}
    settlements = (
        () if questions else (Settlement(decision, oracle, reason, orjson.dumps(own), emitted, gate, **marks),)
    )
    leg = Leg(
        oracle=oracle,
        reason=reason,
        asked=asked,
        answers=answers,
        model=None if said is None else model,
        requested_model=model,
        calls={"first": more.pop("attempts", 1)},
        usage=more.pop("usage", None),
        endpoint=more.pop("endpoint", None),
        cost=more.pop("cost", None),
        settlements=settlements,
    )
    fields = {
        "input": orjson.dumps(more.pop("input", f"input of {id}")),
        "settlements": settlements,
    }
    route = "proxy" if questions else "decide"
    consult = Consult(
        id=id, ts=ts, route=route, reason=reason, oracle=oracle, legs=(leg,), decision=decision, **fields, **more
    )
    return records.consult_line(consult, Privacy())


def _answer(said, score, options):
    rest = dict.fromkeys(options, round((1 - (score or 0)) / max(len(options) - 1, 1), 6))
    return OracleAnswer(said, score, score, score, {label(o): p for o, p in (rest | {said: score}).items()})


class Row(NamedTuple):
    """One of a consult's `questions`. Its options may be (True, False), or a scale's levels."""

    own: Any
    #: None if the oracle gave no answer.
    said: Any
    score: float | None = None
    #: For `Log.consult_all`, which writes it as an outcome.
    truth: Any = None
    reason: str | None = None
    gate: Any = None
    options: Any = "abc"
    fingerprint: str = "v1:f"


def questions_line(id, ts, rows, *, decision="triage", model="m-1", legs="one", attempts=1, usage=None, **more):
    """A consult of a decision with `questions`, from a `Row` for each. `legs` is "one", "each" or "none"."""
    asked, answers, settled = {}, {}, {}
    for name, row in rows.items():
        usual = "malformed" if row.said is None else "agreed" if row.own == row.said else "shadow"
        reason, own = Reason(row.reason or usual), orjson.dumps(row.own)
        emitted = orjson.dumps(row.said) if reason == "applied" else own
        asked[name] = Asked(name, _question(tuple(row.options)), row.fingerprint, own)
        answers[name] = reason if row.said is None else _answer(row.said, row.score, row.options)
        settled[name] = Settlement(name, "jev", reason, own, emitted, row.gate)

    def reason_for(names):
        return Reason.ANSWERED if any(rows[name].said is not None for name in names) else settled[names[0]].reason

    def leg(names):
        return Leg(
            oracle="jev",
            reason=reason_for(names),
            asked=tuple(map(asked.get, names)),
            answers=tuple(map(answers.get, names)),
            model=None if reason_for(names) in FAILURES else model,
            requested_model=model,
            calls={"first": attempts},
            usage=usage,
            settlements=tuple(map(settled.get, names)),
        )

    consult = Consult(
        id=id,
        ts=ts,
        route="decide",
        reason=reason_for(list(rows)),
        oracle="jev",
        legs=tuple(map(leg, {"one": [list(rows)], "each": [[name] for name in rows], "none": []}[legs])),
        decision=decision,
        input=orjson.dumps(more.pop("input", f"input of {id}")),
        names_questions=True,
        settlements=tuple(settled.values()),
        **more,
    )
    return records.consult_line(consult, Privacy())


def _question(options):
    if isinstance(options[0], str):
        return Question.of("choice", "?", dict.fromkeys(options))
    if isinstance(options[0], bool):
        return Question.of("yes_no", "?", None)
    return Question("score", "?", list(map(str, options)), options, first_level=options[0])


class Log:
    """Each record is one second after the one before."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory, self.path, self.count = directory, directory / "written.jsonl", 0

    def consult(self, own, said, score=None, *, truth=None, **more):
        id = f"c{self.count + 1:06d}"
        self._append(consult_line(id, NEW_YEAR_2026 + self.count + 1, own, said, score, **more))
        if truth is not None:
            self.outcome(consult_id=id, truth=truth)
        return id

    def mirrored(self, own, said, mirror_said, score=0.9, mirror_score=0.9, *, truth=None, **more):
        """A consult, and its mirror to `next`, which times out if it says None."""
        id, ts = f"c{self.count + 1:06d}", NEW_YEAR_2026 + self.count + 1
        consult = consult_line(id, ts, own, said, score, **more)
        more |= {"oracle": "next", "model": "m-2", "reason": "timeout" if mirror_said is None else None}
        mirror = orjson.loads(consult_line(f"m{id}", ts, own, mirror_said, mirror_score, mirror_of=id, **more))
        its_own = {name: mirror[name] for name in ("type", "id", "mirror_of", "oracle", "reason", "legs")}
        self._append(consult + orjson.dumps(orjson.loads(consult) | its_own) + b"\n")
        if truth is not None:
            self.outcome(consult_id=id, truth=truth)
        return id

    def consult_all(self, rows, **more):
        id = f"c{self.count + 1:06d}"
        self._append(questions_line(id, NEW_YEAR_2026 + self.count + 1, rows, **more))
        for name, row in rows.items():
            if row.truth is not None:
                self.outcome(consult_id=id, question=name, truth=row.truth)
        return id

    def outcome(self, **fields):
        outcome = Outcome.decode(orjson.dumps({"grader": "support-team", **fields}))
        self._append(records.outcome_lines([outcome], NEW_YEAR_2026 + self.count + 1))

    def _append(self, line):
        self.count += 1
        with self.path.open("ab") as file:
            file.write(line)


def write_rows(path, rows, **constant):
    """Each row is own answer, oracle answer, score and truth."""
    constant = {"model": "m-1", "grader": "support-team", **constant}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "own_answer", "oracle_answer", "top_probability", "truth", *constant])
        writer.writerows([number, *row, *constant.values()] for number, row in enumerate(rows))
    return path


AGREED = [("a", "a", 0.9, "a"), ("b", "b", 0.8, "b"), ("c", "c", 0.7, "c")]
#: Harmful up to 0.6, beneficial from 0.8.
GAP = [
    *AGREED,
    ("a", "b", 0.55, "a"),
    ("b", "c", 0.6, "b"),
    ("a", "b", 0.8, "b"),
    ("b", "a", 0.9, "a"),
    ("a", "c", 0.95, "c"),
]
