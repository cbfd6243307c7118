"""Groups of rows from the log."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS
from sidecar.core.gate import can_override
from sidecar.grading.labels import Labels
from sidecar.grading.log_join import JoinedLog
from sidecar.grading.rows import Coverage, Example, Group, GroupId, Intake, add_coverage

_GROUP = ", ".join(GroupId._fields)

# Texts cross to Python as their hashes, and each distinct one is looked up once.
_GRADED = f"""
CREATE TABLE graded AS
SELECT row, epoch_us(ts) AS ts, hash({_GROUP}) AS group_hash, hash(own_answer) AS own, hash(oracle_answer) AS oracle,
       hash(truth) AS truth, hash(grader) AS grader, reason = 'applied' AS applied,
       option_count::INTEGER AS option_count,
       ('0x' || md5(coalesce('key:' || key, input_hash, 'id:' || id))[:16])::UBIGINT AS unit,
       {", ".join(f"coalesce({scalar}, 'NaN') AS {scalar}" for scalar in SCALARS)}
FROM chosen_rows WHERE labelled AND oracle_answer IS NOT NULL AND has_own_answer
"""
_TALLY = f"""
SELECT hash({_GROUP}), {_GROUP}, reason, oracle_answer IS NOT NULL, has_own_answer, labelled,
       own_answer IS DISTINCT FROM oracle_answer, requested_model, model_assumed, count(*), min(ts), max(ts)
FROM chosen_rows GROUP BY ALL ORDER BY ALL
"""
_TEXTS = """
SELECT hash(text), text FROM (
    SELECT DISTINCT unnest([own_answer, oracle_answer, truth, grader, first_option, second_option]) AS text
    FROM (SELECT DISTINCT own_answer, oracle_answer, truth, grader, first_option, second_option FROM flat)
)
"""


class _Tally(NamedTuple):
    """Rows that are alike in all but their answers, counted."""

    reason: str
    answered: bool
    has_own_answer: bool
    labelled: bool
    differs: bool
    requested_model: str | None
    model_assumed: bool
    rows: int
    first: datetime
    last: datetime

    @property
    def coverage(self) -> Coverage:
        return Coverage(self.rows, self.rows * self.labelled)


def read_log(log: JoinedLog, since: datetime | None, until: datetime | None, intake: Intake) -> list[Group]:
    database = log.database
    period = [f"epoch(ts) {sign} {moment.timestamp()}" for sign, moment in ((">=", since), ("<", until)) if moment]
    database.execute(f"CREATE VIEW chosen_rows AS SELECT * FROM joined WHERE {' AND '.join(period) or 'true'}")
    intake.counts.update(
        torn=log.torn, duplicate=log.duplicates, unmatched=log.unmatched_outcomes(), outcomes=log.count("outcomes")
    )
    if period:
        outside = log.count(f"consults WHERE NOT ({' AND '.join(period)})")
        intake.counts.update(rows=outside, filtered=outside)
    if intake.counts["unmatched"]:
        intake.notes.append(
            "An outcome is unmatched if its consult is not in these logs, if it needs `question` to say which of "
            "several it means, or if it gives `correct` for a drop-in consult."
        )

    tallies: dict[tuple[int, GroupId], list[_Tally]] = defaultdict(list)
    for group_hash, *row in database.execute(_TALLY).fetchall():
        id, tally = GroupId(*row[:6]), _Tally(*row[6:])
        intake.counts["rows"] += tally.rows
        add_coverage(intake.coverage, tally.reason, tally.coverage)
        if not tally.answered:
            intake.counts["failed"] += tally.rows
        elif not tally.has_own_answer:
            intake.counts["no_own_answer"] += tally.rows
        else:
            intake.counts["unlabelled"] += 0 if tally.labelled else tally.rows
            tallies[group_hash, id].append(tally)

    database.execute(_GRADED)
    texts = dict(database.execute(_TEXTS).fetchall())
    ordered = sorted(tallies.items(), key=lambda entry: [name or "" for name in entry[0][1]])
    return [_group(log, group_hash, id, tally, texts) for (group_hash, id), tally in ordered]


def _group(log: JoinedLog, group_hash: int, id: GroupId, tallies: list[_Tally], texts: dict[int, str | None]) -> Group:
    query = "SELECT * EXCLUDE (ts, group_hash) FROM graded WHERE group_hash = ?::UBIGINT ORDER BY ts, unit, own, oracle"
    columns = {
        name: np.asarray(column) for name, column in log.database.execute(query, [group_hash]).fetchnumpy().items()
    }

    def distinct(name: str) -> tuple[list[str | None], Any]:
        hashes, positions = np.unique(columns.pop(name), return_inverse=True)
        return [texts.get(hashed) for hashed in hashes.tolist()], positions

    spelled = {name: distinct(name) for name in ("oracle", "own", "truth")}
    labels = Labels(map(_value, sorted(filter(None, spelled["oracle"][0]))), exact=True)
    for text in sorted(filter(None, spelled["truth"][0] + spelled["own"][0])):
        labels.code(_value(text))
    codes = {
        name: np.array([labels.code(_value(text)) for text in found], dtype=np.int64)[positions]
        for name, (found, positions) in spelled.items()
    }
    graders, grader = distinct("grader")
    rows = columns["row"]

    def examples(positions: Sequence[int]) -> list[Example]:
        wanted = rows[list(positions)].tolist()
        query = (
            "SELECT row, id, coalesce(input, '') FROM flat SEMI JOIN (SELECT unnest(?::BIGINT[]) AS row) USING (row)"
        )
        found = {row: Example(*rest) for row, *rest in log.database.execute(query, [wanted]).fetchall()}
        return [found[row] for row in wanted]

    coverage: dict[str, Coverage] = {}
    for tally in tallies:
        add_coverage(
            coverage, tally.reason if id.decision else "disagreed" if tally.differs else "agreed", tally.coverage
        )
    dated = [tally for tally in tallies if tally.labelled] or tallies
    notes = labels.notes()
    if assumed := sum(tally.rows for tally in tallies if tally.model_assumed):
        notes.append(f"{assumed:,} replies named no model, and were credited to the pin.")
    return Group(
        id=id,
        labels=labels.values,
        own=codes["own"],
        oracle=codes["oracle"],
        truth=codes["truth"],
        applied=columns["applied"],
        scores={scalar: np.where(can_override(columns["option_count"]), columns[scalar], np.nan) for scalar in SCALARS},
        units=columns["unit"],
        grader=grader,
        graders=graders,
        examples=examples,
        coverage=coverage,
        unlabelled_held_back=sum(t.rows for t in tallies if t.differs and not t.labelled and t.reason != "applied"),
        oracle_names=frozenset(tally.requested_model for tally in tallies if tally.requested_model),
        dates=(f"{min(tally.first for tally in dated):%Y-%m-%d}", f"{max(tally.last for tally in dated):%Y-%m-%d}"),
        notes=notes,
    )


def _value(text: str | None) -> Any:
    return None if text is None else jsontext.parse(text.encode())
