"""Public APIs' recorded verdicts, served again by a loopback oracle. The input is a row's id."""

import asyncio
import csv

from aiohttp import web

from tests.support.shared import data_file

#: A sidecar in the test's own process keeps up with this many callers.
_AT_ONCE = 25


class Replayed:
    """One of the files whose columns are `id`, `truth`, and an answer and a score for `cheap` and for `dear`.

    Set a `FakeOracle`'s `behave` to `verdicts_of(...)`. The score comes back as `confidence`.
    """

    def __init__(self, name):
        with data_file(name).open(encoding="utf-8") as file:
            self.rows = list(csv.DictReader(file))
        self._by_id = {row["id"]: row for row in self.rows}
        labels = sorted({row[column] for row in self.rows for column in ("truth", "cheap_answer", "dear_answer")})
        self.question = {"type": "choice", "instructions": "Which class?", "criteria": dict.fromkeys(labels, "")}

    def verdicts_of(self, who):
        async def behave(request):
            sent = await request.json()
            row = self._by_id[sent["state"]]
            answer = {"type": "choice", "choice": row[f"{who}_answer"], "confidence": float(row[f"{who}_score"])}
            return web.json_response({"model": sent["model"], "answers": dict.fromkeys(sent["questions"], answer)})

        return behave


async def decide_each(sidecar, rows, *, logged_before=0):
    """With no own answer, and each row's id for its key. Gives the replies, once every consult has ended.

    They go a few at a time, so that a shadow consult is never shed, and the log has each few after the few before.
    """
    replies = []
    for start in range(0, len(rows), _AT_ONCE):
        asked = (sidecar.decide(row["id"], None, key=row["id"]) for row in rows[start : start + _AT_ONCE])
        replies += [reply.json for reply in await asyncio.gather(*asked)]
    await sidecar.metric_becomes("consults_total", logged_before + len(rows))
    return replies


async def report_truths(sidecar, rows):
    for start in range(0, len(rows), 500):
        outcomes = [
            {"key": row["id"], "decision": "queue", "truth": row["truth"], "grader": "the data set"}
            for row in rows[start : start + 500]
        ]
        assert (await sidecar.outcome(outcomes)).status < 300
