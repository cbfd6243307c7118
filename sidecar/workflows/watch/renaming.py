"""Putting pseudonyms in place of the keys, input hashes and free text that the index holds of erased records."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from sidecar.core import jsontext
from sidecar.core.erasure import answer_key, is_pseudonym
from sidecar.workflows.watch.index import AnswerPair, Asking, Index, OutcomeValue, hashed

#: The rows that erased records make, each with a time by which its record was erased.
_TABLES = {
    "overrides": "id, ts, gate, key, input, answers, draw, question",
    "outcomes": "consult_id, id, ts, said",
    "keyed": "key, id, ts, said",
    "sightings": "key, ts, asked",
}
_OVERRIDES = "erased_overrides e CROSS JOIN overrides v USING (id, question, gate)"
_KEYED = "keyed_outcomes o CROSS JOIN erased_keyed e USING (id)"

_NOTE = "INSERT INTO renamed {} ON CONFLICT (old) DO UPDATE SET until = max(until, excluded.until)"
#: A replica's clock may be ahead of the store's.
_UNTIL = "max(until, e.ts)"

_FIND_KEYS = (
    "CREATE INDEX erased_keyed_by_id ON erased_keyed (id)",
    "CREATE INDEX erased_sightings_by_time ON erased_sightings (ts, asked)",
    _NOTE.format(f"SELECT v.key, e.key, {_UNTIL} FROM {_OVERRIDES} WHERE v.key <> e.key"),
    _NOTE.format(f"SELECT o.key, e.key, {_UNTIL} FROM {_KEYED} WHERE o.key <> e.key"),
    # A sighting has no id, but its time is to the microsecond.
    f"""CREATE TEMP TABLE sighted AS SELECT DISTINCT s.key AS old, e.key AS new, ts, asked, {_UNTIL} AS until
        FROM sightings s CROSS JOIN erased_sightings e USING (ts, asked)""",
    _NOTE.format("""SELECT old, new, max(until) FROM sighted
                    GROUP BY ts, asked HAVING count(DISTINCT old) = 1 AND count(DISTINCT new) = 1 AND old <> new"""),
)
_FIND_INPUTS = _NOTE.format(f"SELECT v.input, e.input, {_UNTIL} FROM {_OVERRIDES} WHERE v.input <> e.input")
#: Rows from after the erasure are those of someone who came back.
_RENAME = """UPDATE OR REPLACE {table} SET {column} = (SELECT new FROM renamed WHERE old = {column})
             WHERE {column} IN (SELECT old FROM renamed) AND ts <= (SELECT until FROM renamed WHERE old = {column})"""
#: Where two keys were seen at one time. Those with an override have been told apart by its id.
_DROP_SIGHTINGS = """
DELETE FROM sightings WHERE (key, ts, asked) IN (SELECT old, ts, asked FROM sighted)
AND key NOT IN (SELECT new FROM sighted) AND NOT EXISTS (SELECT 1 FROM overrides v WHERE v.key = sightings.key)
"""
#: Those of overrides whose segments are gone, or still to be met. One that is also someone else's keeps their case.
_OWN_INPUTS = """
SELECT input, max(until) FROM overrides LEFT JOIN renamed ON old = key
WHERE input IN (SELECT input FROM renamed CROSS JOIN overrides ON key = old) GROUP BY input HAVING count(old) = count(*)
"""
_TOUCH = (
    "INSERT OR IGNORE INTO touched SELECT row FROM overrides WHERE {column} IN (SELECT new FROM renamed)",
    """UPDATE effects SET {column} = (SELECT {column} FROM overrides v WHERE v.row = effects.row)
       WHERE row IN (SELECT row FROM touched)""",
)
_CHANGED_VALUES = {
    AnswerPair: f"SELECT DISTINCT v.answers, e.answers FROM {_OVERRIDES} WHERE v.answers <> e.answers",
    OutcomeValue: f"""
        SELECT o.said, e.said FROM erased_outcomes e CROSS JOIN outcomes o USING (consult_id, id) WHERE o.said <> e.said
        UNION SELECT o.said, e.said FROM {_KEYED} WHERE o.said <> e.said""",
}
_HOLDERS = {AnswerPair: ("answers", ["overrides"]), OutcomeValue: ("said", ["outcomes", "keyed_outcomes"])}


class Renaming:
    def __init__(self, index: Index) -> None:
        self._index = index
        for table, columns in _TABLES.items():
            index.execute(f"CREATE TEMP TABLE erased_{table} ({columns}, until)")
        index.execute("CREATE TEMP TABLE renamed (old PRIMARY KEY, new, until)")

    def add(self, rows: Mapping[str, Sequence[tuple[Any, ...]]], until: float) -> None:
        for table in _TABLES:
            self._index.insert(f"INSERT INTO erased_{table}", [(*row, until) for row in rows[table]])

    def finish(self, keys: Mapping[str, str]) -> bool:
        """Says whether anything changed."""
        execute = self._index.execute
        questions = self._rename_questions()
        for statement in _FIND_KEYS:
            execute(statement)
        named = [(hashed(old), hashed(new), float("inf")) for old, new in keys.items() if old != new]
        self._index.insert("REPLACE INTO renamed", named)
        own_inputs = [(old, os.urandom(len(old)), until) for old, until in execute(_OWN_INPUTS).fetchall()]
        changes = questions + self._rename("key", ["keyed_outcomes", "sightings", "new_sightings"])
        changes += execute(_DROP_SIGHTINGS).rowcount

        execute(_FIND_INPUTS)
        self._index.insert("INSERT OR IGNORE INTO renamed", own_inputs)
        changes += self._rename("input", []) + self._rename_texts()
        for table in (*(f"erased_{each}" for each in _TABLES), "renamed", "sighted"):
            execute(f"DROP TABLE {table}")
        return changes > 0

    def _rename_questions(self) -> int:
        """The ids that drop-in callers chose. It comes first, since sightings are matched by what was asked."""
        index, askings = self._index, self._index.all_of(Asking)
        erased = {number for number, each in askings.items() if is_pseudonym(each.question or "")}
        if not erased:
            return 0
        now: dict[float, set[int]] = defaultdict(set)
        before: dict[float, set[int]] = defaultdict(set)
        for ts, asked in index.execute("SELECT ts, asked FROM erased_sightings").fetchall():
            now[ts].add(asked)
        query = "SELECT ts, asked FROM sightings WHERE ts IN (SELECT ts FROM erased_sightings)"
        for ts, asked in index.execute(query).fetchall():
            before[ts].add(asked)
        pairs = [
            (new, old, ts)
            for ts, asked in before.items()
            for old, new in zip(sorted(asked - now[ts] - erased), sorted(now[ts] & erased - asked), strict=False)
            if askings[old].decision is None
        ]
        for pair in pairs:
            index.execute("UPDATE OR REPLACE sightings SET asked = ? WHERE asked = ? AND ts = ?", pair)
        for old, new in {old: new for new, old, _ in pairs}.items():
            for table in ("sightings", "new_sightings"):
                index.execute(f"UPDATE OR REPLACE {table} SET asked = ? WHERE asked = ?", [new, old])
            index.execute("UPDATE numbered SET kind = 'Erased', value = number WHERE number = ?", [old])
        if pairs:
            index.forget_numbers()
        return len(pairs)

    def _rename(self, column: str, other_tables: Sequence[str]) -> int:
        execute, changes = self._index.execute, 0
        if execute("SELECT 1 FROM renamed").fetchone():
            for table in ("overrides", *other_tables):
                changes += execute(_RENAME.format(table=table, column=column)).rowcount
            for statement in _TOUCH:
                execute(statement.format(column=column))
            execute("DELETE FROM renamed")
        return changes

    def _rename_texts(self) -> int:
        """A text that got a pseudonym is nobody else's. Truths and answers change together, and so still match."""
        index, pseudonyms = self._index, dict[str, str]()
        for kind, query in _CHANGED_VALUES.items():
            for numbers in index.execute(query).fetchall():
                asked, renamed_to = (getattr(index.value(kind, each), "question", None) for each in numbers)
                if renamed_to and asked != renamed_to and is_pseudonym(renamed_to):
                    pseudonyms[f"\n{asked}"] = renamed_to
                for old, new in zip(*(_texts(index.value(kind, each)) for each in numbers), strict=False):
                    if isinstance(new, str) and is_pseudonym(new) and old != new:
                        pseudonyms |= {answer_key(old): new, f"={old!r}": new}
        changes = 0
        for kind, (column, tables) in _HOLDERS.items() if pseudonyms else ():
            for number, value in index.all_of(kind).items():
                if (renamed := _with(pseudonyms, value)) != value:
                    index.execute("INSERT INTO renamed VALUES (?, ?, 0)", [number, index.number(renamed)])
            for table in tables:
                new = f"(SELECT new FROM renamed WHERE old = {column})"
                index.execute(f"UPDATE {table} SET {column} = {new} WHERE {column} IN (SELECT old FROM renamed)")
            # Their numbers must not be given out again.
            emptied = "UPDATE numbered SET kind = 'Erased', value = number WHERE number IN (SELECT old FROM renamed)"
            changes += index.execute(emptied).rowcount
            index.execute("DELETE FROM renamed")
        if changes:
            index.forget_numbers()
            index.execute("INSERT OR IGNORE INTO touched SELECT row FROM overrides")
        return changes


def _texts(value: AnswerPair | OutcomeValue) -> Iterator[Any]:
    if isinstance(value, AnswerPair):
        yield from (jsontext.parse_text(value.own), value.oracle, *value.options)
    else:
        yield from (jsontext.parse_text(value.truth), value.grader)


def _with(pseudonyms: Mapping[str, str], value: AnswerPair | OutcomeValue) -> AnswerPair | OutcomeValue:
    def plain(text: Any) -> Any:
        if text is None or (isinstance(text, str) and is_pseudonym(text)):
            return text
        return pseudonyms.get(f"={text!r}") or pseudonyms.get(answer_key(text), text)

    def in_json(text: str) -> str:
        new = plain(old := jsontext.parse_text(text))
        return text if new is old else msgspec.json.encode(new).decode()

    if isinstance(value, AnswerPair):
        options = tuple(map(plain, value.options))
        return value._replace(own=in_json(value.own), oracle=plain(value.oracle), options=options)
    question = value.question and pseudonyms.get(f"\n{value.question}", value.question)
    return value._replace(truth=in_json(value.truth), grader=plain(value.grader), question=question)
