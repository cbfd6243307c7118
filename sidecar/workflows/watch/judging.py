"""Keeping each gate's overrides judged: their effects, and which of them stand for their cases."""

import json
import math
from collections.abc import Iterator
from functools import cache
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from sidecar.core.gate import Gate, Stratum
from sidecar.core.labels import Spelling
from sidecar.core.withdrawal import GateName
from sidecar.workflows.watch.index import Index
from sidecar.workflows.watch.joining import Joiner
from sidecar.workflows.watch.rows import LoggedGate, Unnamed

HOUR = 3600
_ROWS_AT_ONCE = 20_000

_OVERRIDES = """
SELECT v.row, v.ts, v.gate, v.key, v.input, v.answers, v.draw, j.effect, j.row NOT NULL,
       EXISTS (SELECT 1 FROM keyed_outcomes k WHERE k.key = v.key), o.ts, o.id, o.said
FROM {overrides} LEFT JOIN judged j ON j.row = v.row LEFT JOIN outcomes o ON o.consult_id = v.id
WHERE v.gate IN (SELECT value FROM json_each(:gates)) AND v.ts >= :since ORDER BY {order}
"""
# As in grading, a case's newest override stands for it, and one with an outcome goes before one without.
_DEMOTE = """
UPDATE judged SET leads_{part} = 0 WHERE row IN (
    SELECT row FROM (
        SELECT row, row_number() OVER (PARTITION BY {part} ORDER BY effect IS NULL, ts DESC, row DESC) AS place
        FROM judged WHERE watched = :watched AND leads_{part} = 1 AND {part} IN (
            SELECT {part} FROM judged WHERE watched = :watched AND leads_{part} = 1
            AND {part} IN (SELECT {part} FROM changed) GROUP BY {part} HAVING count(*) > 1
        )
    ) WHERE place > 1
) RETURNING ts
"""


class Guard(NamedTuple):
    max_harm: float
    #: Which overrides it counts, if not all.
    among: str | None


class Guards(NamedTuple):
    """Those that one override counts towards."""

    each: tuple[Guard, ...]


class Watched(NamedTuple):
    """A gate, with all else that its figures depend on. If any of it changes, they are worked out afresh."""

    name: GateName
    max_harm: float
    parts: tuple[Stratum, ...]
    spelling: Spelling
    review_share: float
    #: Overrides before this do not count; and in a log that names no gate, those before the second.
    since: float
    unnamed_since: float


def logged_gates(index: Index, name: GateName, gate: Gate) -> dict[int, LoggedGate]:
    return {number: logged for number, logged in index.all_of(LoggedGate).items() if logged.is_of(name, gate)}


def keep_only(index: Index, watched: list[Watched]) -> None:
    """The figures of a gate that is out of force fall behind, so they are dropped."""
    numbers = list(map(index.number, watched))
    for number in set(json.loads(index.note("watched") or "[]")) - set(numbers):
        for table in ("judged", "hours"):
            index.execute(f"DELETE FROM {table} WHERE watched = ?", [number])
        index.execute("DELETE FROM notes WHERE name = ?", [f"judged {number}"])
    index.set_note("watched", json.dumps(numbers).encode())


def judge(index: Index, watched: Watched, gate: Gate) -> set[int]:
    """Bring the table `judged` up to date, and give the hours in which it changed."""
    number, hours = index.number(watched), set()
    index.execute("DELETE FROM changed")
    changes = _changes(index, watched, gate, from_scratch=not index.note(f"judged {number}"))
    while batch := list(islice(changes, _ROWS_AT_ONCE)):
        index.insert("REPLACE INTO judged", [(*row, True, True) for row, _ in batch])
        index.insert("INSERT INTO changed", [row[3:5] for row, _ in batch])
        hours |= {math.floor(row[2] / HOUR) for row, _ in batch}
        for row in (row for row, has_lost_its_outcome in batch if has_lost_its_outcome):
            for part, value in zip(("key", "input"), row[3:5], strict=True):
                promote = f"UPDATE judged SET leads_{part} = 1 WHERE watched = ? AND {part} = ? RETURNING ts"
                hours |= {math.floor(ts / HOUR) for (ts,) in index.execute(promote, [number, value])}
    for part in ("key", "input") if hours else ():
        hours |= {math.floor(ts / HOUR) for (ts,) in index.execute(_DEMOTE.format(part=part), {"watched": number})}
    index.set_note(f"judged {number}", 1)
    return hours


def _changes(index: Index, watched: Watched, gate: Gate, *, from_scratch: bool) -> Iterator[tuple[Any, bool]]:
    number, joiner = index.number(watched), Joiner(index, watched.name, watched.spelling)
    gates = logged_gates(index, watched.name, gate)

    @cache
    def guards(answers: int, is_marked: bool) -> int:
        part = gate.stratum_of(joiner.answers(answers).oracle)
        to_answer = f"overrides to {part}" if gate.by_answer else None
        marked = Guard(part.limit, f"{to_answer or 'those'} marked for review")
        return index.number(Guards((Guard(part.limit, to_answer), *[marked] * is_marked)))

    overrides, order = (
        ("overrides v", "v.row") if from_scratch else ("touched t CROSS JOIN overrides v USING (row)", "t.row")
    )
    given = {"gates": json.dumps(list(gates)), "since": watched.since}
    for _, joined in groupby(index.execute(_OVERRIDES.format(overrides=overrides, order=order), given), itemgetter(0)):
        outcomes = list(joined)
        row, ts, logged, key, input, answers, draw, before, was_judged, has_keyed = outcomes[0][:10]
        if ts < watched.unnamed_since and isinstance(gates[logged].id, Unnamed):
            continue
        by_id = [each[10:] for each in outcomes if each[10] is not None]
        effect = joiner.effect(answers, by_id, key if has_keyed else None, ts)
        if effect != before or not was_judged:
            under = guards(answers, draw < watched.review_share)
            yield (
                (row, number, ts, key, input, None if effect is None else int(effect), under),
                effect is None and before is not None,
            )
