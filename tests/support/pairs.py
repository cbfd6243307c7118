"""Two oracles' answers to the same cases, for `grade --agree-with`."""

import csv

import orjson

from tests.support.logs import NEW_YEAR_2026, Row, consult_line, questions_line

AGREE = ("--oracle", "cheap", "--agree-with", "dear", "--max-disagreement", 0.02)


def prices(ratio):
    return "--price", f"cheap={ratio}", "--price", "dear=1"


def every_twentieth(size=1000):
    """Cheap answer, score and dear answer. Scores are i / size, and they disagree where 20 divides i."""
    return [("ab"[i % 2], i / size, "c" if i % 20 == 0 else "ab"[i % 2]) for i in range(1, size + 1)]


def write_pairs(path, rows, more=()):
    """Gives the arguments that read it. Rows may go on with the columns in `more`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("oracle_answer", "top_probability", "dear", *more), *rows])
    return path, "--map", "reference_answer=dear", "--model", "cheap-1"


class PairLog:
    """Each consult is one second after the one before. An answer of None is a timeout."""

    def __init__(self, directory, start=NEW_YEAR_2026):
        directory.mkdir(exist_ok=True)
        self.directory, self.count, self.start = directory, 0, start

    def shadow(self, rows, **more):
        return [
            self.consult([("cheap", cheap, score), ("dear", dear)], "shadow", **more) for cheap, score, dear in rows
        ]

    def consult(self, legs, mode="enforce", *, mirror=None, gate=None, **more):
        """Each leg is an oracle, its answer and perhaps a score. `gate` is the first leg's record of one."""
        self.count += 1
        id, more = f"c{self.count:06d}", {"input": f"input {self.count}", "mode": mode, **more}
        record = self._record(id, *legs[0], **more)
        record["legs"] += [self._record(id, *leg, **more)["legs"][0] for leg in legs[1:]]
        if gate:
            record["legs"][0]["gate"] = {"scalar": "top_probability", "operator": ">", "threshold": 0.5, **gate}
        self._append(record)
        if mirror:
            self._append(self._record(f"m{id}", *mirror, mirror_of=id, **more))
        return id

    def backfill(self, source, *leg, **more):
        self.count += 1
        more = {"input": f"input of {source}", "mode": "shadow", "backfill_of": source, **more}
        self._append(self._record(f"b{self.count:06d}", *leg, **more))

    def questions(self, rows, dear_legs):
        """A shadow consult, from a cheap answer, a score and a dear answer for each question."""
        self.count += 1
        id, ts = f"c{self.count:06d}", self.start + self.count
        cheap = {name: Row(None, said, score) for name, (said, score, _) in rows.items()}
        dear = {name: Row(None, said, 0.9) for name, (_, _, said) in rows.items()}
        record = orjson.loads(questions_line(id, ts, cheap, model="cheap-1", mode="shadow"))
        of_dear = orjson.loads(questions_line(id, ts, dear, model="dear-1", legs=dear_legs))["legs"]
        record["legs"] = [record["legs"][0] | {"oracle": "cheap"}, *(leg | {"oracle": "dear"} for leg in of_dear)]
        self._append(record)

    def _record(self, id, oracle, said, score=0.9, *, models=None, usages=None, ms=None, **more):
        more |= {"oracle": oracle, "model": (models or {}).get(oracle, f"{oracle}-1")}
        more |= {"reason": None if said else "timeout", "usage": (usages or {}).get(oracle)}
        record = orjson.loads(consult_line(id, self.start + self.count, None, said, score, **more))
        record["legs"][0]["elapsed_ms"] = (ms or {}).get(oracle, 0)
        return record

    def _append(self, record):
        with (self.directory / "written.jsonl").open("ab") as file:
            file.write(orjson.dumps(record) + b"\n")
