"""The watcher's index: what it needs of the log, in SQLite, so that a pass costs what is new.

Each batch is one transaction, with the cursor in it, and every table is a set. So neither a kill, nor a second watcher,
nor the order and number of times in which records come can change what it holds.
"""

import hashlib
import logging
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, Reference
from sidecar.core.measurement import MeasurementKey
from sidecar.core.question import Option
from sidecar.core.withdrawal import GateName
from sidecar.store import segments

logger = logging.getLogger(__name__)

#: In the file's name. Another layout is another file, so that releases never share one.
LAYOUT = 4
_EARLIER_LAYOUTS = (3, 2)
#: Of an index of any layout.
NAME = re.compile(r"index-(\d+-)?([0-9a-f]{12})\.sqlite")
#: A note that says that what was removed may still be in the file's unused space.
_TO_SCRUB = "to scrub"
#: The oldest that the watcher is tested on, as in Debian 11 and Rocky Linux 9.
OLDEST_SQLITE = (3, 34)
#: For this long, an outcome waits for its consult, and a key for a `correct` about it.
_WAITING_S = 30 * 86400
#: How far back the table `legs` reaches.
LEGS_KEPT_S = 32 * 86400
LATENCY_STEP = 1.1
_OTHER_WATCHER_S = 600
_ROWS_A_STATEMENT = 200
#: In place of a draw, for a case in its gate's sample. It is under any `review_share`.
SAMPLED = -1

#: `id` is the consult's, and `question` is empty unless its decision has `questions`. A gate that ignores the own
#: answer has a row wherever it fires. One measured on agreement has one for each sampled case that it passed on, too.
_OVERRIDES = """CREATE TABLE IF NOT EXISTS overrides (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, ts REAL,
    gate INT, key BLOB, input BLOB, answers INT, draw REAL, question TEXT, UNIQUE (id, question, gate)
)"""
_OVERRIDES_BY_KEY = "CREATE INDEX IF NOT EXISTS overrides_by_key ON overrides (key) WHERE key NOT NULL"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- Numbers for values that many rows repeat.
CREATE TABLE IF NOT EXISTS numbered (number INTEGER PRIMARY KEY, kind TEXT, value BLOB, UNIQUE (kind, value));
-- Lines that could not be read, with a message for those that are more than torn.
CREATE TABLE IF NOT EXISTS unread (line BLOB PRIMARY KEY, error TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS downloaded (address, path, size, PRIMARY KEY (address, path, size)) WITHOUT ROWID;
-- When each of those was uploaded. An erasure replaces it, perhaps by one of the same size.
CREATE TABLE IF NOT EXISTS uploads (address, path, written, PRIMARY KEY (address, path)) WITHOUT ROWID;
-- Archived segments that could not be read. From `refused_from` on, the rest is judged without them.
CREATE TABLE IF NOT EXISTS failed (
    turn INTEGER PRIMARY KEY AUTOINCREMENT, address, path, written, size, error, refused_from, UNIQUE (address, path)
);

{_OVERRIDES};
{_OVERRIDES_BY_KEY};
-- Overrides from a clock that was ahead, and a time by which they had really been applied.
CREATE TABLE IF NOT EXISTS postdated (id TEXT PRIMARY KEY, stored REAL) WITHOUT ROWID;
-- `said` is the number of an outcome value.
CREATE TABLE IF NOT EXISTS outcomes (
    consult_id TEXT, id TEXT, ts REAL, said INT, PRIMARY KEY (consult_id, id)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS keyed_outcomes (key BLOB, id TEXT, ts REAL, said INT, PRIMARY KEY (key, id)) WITHOUT ROWID;
-- When an outcome from a file with times was given.
CREATE TABLE IF NOT EXISTS outcome_times (id TEXT PRIMARY KEY, judged REAL) WITHOUT ROWID;
-- Each question that was asked under a key, which says what a keyed outcome is about.
CREATE TABLE IF NOT EXISTS sightings (key BLOB, ts REAL, asked INT, PRIMARY KEY (key, ts, asked)) WITHOUT ROWID;
-- The latest consults on which a gate could fire.
CREATE TABLE IF NOT EXISTS traffic (gate INT, ts REAL, fired INT, PRIMARY KEY (gate, ts, fired)) WITHOUT ROWID;
-- The newest consult that an oracle answered under each gate, and any reason why it could not use the gate.
-- `measured` is then the number of its measurement key.
CREATE TABLE IF NOT EXISTS fits (gate INTEGER PRIMARY KEY, ts REAL, misfit TEXT, measured INT);
-- For `sidecar status`. `micros` is the time, and `id` a checksum of the record's.
CREATE TABLE IF NOT EXISTS legs (kind INT, micros INT, id INT, cost REAL, PRIMARY KEY (kind, micros, id)) WITHOUT ROWID;

-- Overrides that are new, or whose outcome may have changed, since `effects` was brought up to date.
CREATE TABLE IF NOT EXISTS touched (row INTEGER PRIMARY KEY);
-- The effect of each override of the gates in force, and the guards that it counts towards.
CREATE TABLE IF NOT EXISTS effects (
    row INTEGER PRIMARY KEY, watched INT, ts REAL, key BLOB, input BLOB, effect INT, guards INT
);
CREATE INDEX IF NOT EXISTS effects_by_time ON effects (watched, ts);
-- An earlier layout's.
DROP TABLE IF EXISTS judged;
DROP TABLE IF EXISTS hours;

-- What this batch has read.
CREATE TEMP TABLE new_outcomes (consult_id TEXT, id TEXT, ts REAL, said INT);
CREATE TEMP TABLE new_sightings (key BLOB, ts REAL, asked INT);
CREATE TEMP TABLE new_keys (key BLOB);
"""
#: Layout 2 held one override for each consult, and layout 3 one for each question.
_REMAKE_OVERRIDES = (
    "ALTER TABLE overrides RENAME TO earlier_overrides",
    _OVERRIDES,
    "INSERT INTO overrides SELECT row, id, ts, gate, key, input, answers, draw, {question} FROM earlier_overrides",
    "DROP TABLE earlier_overrides",
    _OVERRIDES_BY_KEY,
)
_FORGET = (
    "DELETE FROM outcomes WHERE ts < ?1 AND consult_id NOT IN (SELECT id FROM overrides)",
    "DELETE FROM keyed_outcomes WHERE ts < ?1 AND key NOT IN (SELECT key FROM overrides WHERE key NOT NULL)",
    """DELETE FROM outcome_times
       WHERE judged < ?1 AND id NOT IN (SELECT id FROM outcomes UNION ALL SELECT id FROM keyed_outcomes)""",
    "DELETE FROM sightings WHERE ts < ?1 AND key NOT IN (SELECT key FROM overrides WHERE key NOT NULL)",
    "DELETE FROM traffic WHERE ts < ?1 AND gate NOT IN (SELECT gate FROM traffic WHERE ts >= ?1)",
)


def _stored_name(kind: type) -> str:
    """As indexes of this layout have it."""
    return {"OutcomeValue": "Said", "AnswerPair": "Answers"}.get(kind.__name__, kind.__name__)


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.execute = database.execute
        self._numbers: dict[tuple[str, bytes], int] = {}

    def insert(self, into: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Many rows a statement, which takes half the time of one each."""
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            slots = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.execute(f"{into} VALUES {slots}", list(chain.from_iterable(some)))

    @contextmanager
    def undone(self) -> Iterator[None]:
        """What the block writes is seen only within it."""
        self.execute("SAVEPOINT undone")
        yield
        self.execute("ROLLBACK TO undone")
        self.forget_numbers()

    def forget_numbers(self) -> None:
        self._numbers.clear()

    def scrub_later(self) -> None:
        """Once this batch is saved, or failing that a later one."""
        self.set_note(_TO_SCRUB, os.urandom(8))

    def note(self, name: str) -> Any:
        return next((value for (value,) in self.execute("SELECT value FROM notes WHERE name = ?", [name])), None)

    def set_note(self, name: str, value: float | bytes) -> None:
        if value != self.note(name):
            self.execute("REPLACE INTO notes VALUES (?, ?)", [name, value])

    def number(self, value: tuple[Any, ...]) -> int:
        """Takes a named tuple."""
        name = _stored_name(type(value)), msgspec.json.encode(value)
        if name not in self._numbers:
            self.execute("INSERT OR IGNORE INTO numbered (kind, value) VALUES (?, ?)", name)
            found = self.execute("SELECT number FROM numbered WHERE kind = ? AND value = ?", name)
            self._numbers[name] = found.fetchone()[0]
        return self._numbers[name]

    def value(self, kind: Any, number: int) -> Any:
        (text,) = self.execute("SELECT value FROM numbered WHERE number = ?", [number]).fetchone()
        return msgspec.json.decode(text, type=kind)

    def all_of(self, kind: Any) -> dict[int, Any]:
        found = self.execute("SELECT number, value FROM numbered WHERE kind = ?", [_stored_name(kind)])
        return {number: msgspec.json.decode(text, type=kind) for number, text in found}

    @property
    def has_had_a_pass(self) -> bool:
        return self.note("forgot at") is not None

    def forget_what_waited_too_long(self, now: float) -> None:
        """Once a day, since it reads every table whole."""
        if (last := self.note("forgot at")) is None or now - last > 86400:
            self.set_note("forgot at", now)
            for statement in _FORGET if last else ():
                self.execute(statement, [now - _WAITING_S])
            for kind in self.all_of(LegKind) if last else ():
                self.execute("DELETE FROM legs WHERE kind = ? AND micros < ?", [kind, micros(now - LEGS_KEPT_S)])


class Damaged(Exception):
    """The index was damaged, and has been deleted."""


@contextmanager
def opened(path: Path, cache_mb: int, *, must_scrub: bool = False) -> Iterator[Index]:
    """For one batch, which is kept only if the block ends well."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        floor = ".".join(map(str, OLDEST_SQLITE))
        raise BadInput(f"the watcher needs SQLite {floor} or later, and this Python has {sqlite3.sqlite_version}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            os.close(os.open(path, os.O_CREAT, 0o600))
        with closing(sqlite3.connect(path, timeout=_OTHER_WATCHER_S, isolation_level=None)) as database:
            if not path.stat().st_size:
                _copy_earlier_layout(path, database)
            database.executescript(f"PRAGMA cache_size = -{cache_mb * 1000}; BEGIN IMMEDIATE; {_SCHEMA}")
            if database.execute("PRAGMA user_version").fetchone()[0] != LAYOUT:
                _forget_what_was_read(database)
                _convert(Index(database))
                database.execute(f"PRAGMA user_version = {LAYOUT}")
            yield (index := Index(database))
            to_scrub = index.note(_TO_SCRUB)
            database.execute("COMMIT")
            try:
                if to_scrub:
                    _scrub(path, database, to_scrub)
            except (OSError, sqlite3.OperationalError) as error:
                if must_scrub:
                    raise
                logger.warning("erased data may still be in unused parts of %s: %s", path, error)
    except (OSError, sqlite3.OperationalError) as error:
        raise BadInput(f"cannot keep the watcher's index in {path}: {error}; give another place with --state") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        logger.warning("the index %s is damaged (%s), so it is built from the log again", path, error)
        for each in (path, *_earlier_layouts(path)):
            each.unlink(missing_ok=True)
        raise Damaged from None


def _scrub(path: Path, database: sqlite3.Connection, note: bytes) -> None:
    """The journal is a file of its own, which SQLite deletes."""
    for other in path.parent.iterdir():
        found, own = NAME.match(other.name), NAME.fullmatch(path.name)
        if found and own and found[2] == own[2] and int((found[1] or "1").rstrip("-")) < LAYOUT:
            other.unlink(missing_ok=True)
    database.execute("VACUUM")
    database.execute("DELETE FROM notes WHERE name = ? AND value = ?", [_TO_SCRUB, note])


def _earlier_layouts(path: Path) -> list[Path]:
    return [path.with_name(path.name.replace(f"index-{LAYOUT}-", f"index-{each}-")) for each in _EARLIER_LAYOUTS]


def _copy_earlier_layout(path: Path, database: sqlite3.Connection) -> None:
    """It may know of overrides whose segments have since been deleted."""
    if earlier := next(filter(Path.exists, _earlier_layouts(path)), None):
        with closing(sqlite3.connect(earlier, timeout=_OTHER_WATCHER_S)) as source:
            source.backup(database)


def _convert(index: Index) -> None:
    """From an earlier layout."""

    def has(table: str, column: str) -> bool:
        return any(name == column for _, name, *_ in index.execute(f"PRAGMA table_info({table})").fetchall())

    question = "question" if has("overrides", "question") else "''"
    for statement in _REMAKE_OVERRIDES:
        index.execute(statement.format(question=question))
    if not has("legs", "cost"):
        index.execute("ALTER TABLE legs ADD COLUMN cost REAL")
    index.execute("UPDATE numbered SET kind = 'LegKind' WHERE kind = 'MirrorsLegKind'")
    # Written with the fields that they lacked, gates keep their numbers.
    for number, gate in index.all_of(LoggedGate).items():
        index.execute("UPDATE numbered SET value = ? WHERE number = ?", [msgspec.json.encode(gate), number])


def _forget_what_was_read(database: sqlite3.Connection) -> None:
    """An earlier layout took less from each record. Archived segments too old for `legs` may be in cold storage."""
    database.execute("DELETE FROM notes WHERE name GLOB 'cursor of *' OR name GLOB 'whole listing of *'")
    for address, path in database.execute("SELECT address, path FROM downloaded").fetchall():
        began = segments.named_at(Path(path))
        if not began or began.timestamp() > time.time() - LEGS_KEPT_S:
            database.execute("DELETE FROM downloaded WHERE (address, path) = (?, ?)", [address, path])


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def among(numbers: Iterable[int]) -> str:
    """A list for `IN`. Before 3.38, SQLite may be built without `json_each`."""
    return f"({','.join(f'{number:d}' for number in numbers)})"


def hashed(text: str) -> bytes:
    """The index may outlive the log, so it holds no key."""
    return hashlib.sha256(text.encode()).digest()[:10]


# The values that rows repeat, and so hold by number. Their names and fields are stored.


class Unnamed(NamedTuple):
    """All that a log from before gates had ids says of a gate."""

    scalar: str
    operator: str
    threshold: float | None
    measured: bool
    model: str | None
    fingerprint: str
    own_version: str | None


class LoggedGate(NamedTuple):
    decision: str
    oracle: str
    id: str | Unnamed
    #: Only under `questions`, where `id` covers it too.
    question: str | None = None
    #: So that no row counts that an earlier release made of such a gate's records.
    ignores_own_answer: bool = False

    def shares_place_with(self, name: GateName, question: str | None) -> bool:
        """Whether one would replace the other in a configuration."""
        return self[:2] == name[:2] and (self.question == question or None in (self.question, question))

    def is_of(self, name: GateName, gate: Gate) -> bool:
        if not isinstance(logged := self.id, Unnamed):
            return (self.decision, self.oracle, logged) == name and self.ignores_own_answer == gate.ignores_own_answer
        key = MeasurementKey(self.oracle, self.decision, None, logged.model, logged.fingerprint, logged.own_version)
        is_alike = logged[:4] == (*gate.rule.values(), gate.measured) and not gate.misfit(key)
        return self[:2] == name[:2] and is_alike and gate.question is None


class AnswerPair(NamedTuple):
    #: As JSON.
    own: str
    #: None if the case was passed on.
    oracle: Option | None
    options: tuple[Option, ...]
    #: Other names under which the oracle could turn up as a grader.
    models: tuple[str | None, str | None]
    #: Otherwise the case is only in the gate's sample, and the application did not get this oracle's answer.
    is_applied: bool = True


class OutcomeValue(NamedTuple):
    """An outcome, but for which consult it names and when."""

    grader: str
    #: As JSON.
    truth: str
    correct: bool | None
    decision: str | None
    oracle: str | None
    question: str | None
    #: Set if this is another oracle's answer, and no outcome: who gave it.
    mirror: Reference | None = None


class LegKind(NamedTuple):
    """One oracle's part in a consult, but for its time. A consult that asked none counts as a leg with no call."""

    origin: Literal["application", "backfill", "probe", "mirror"]
    decision: str | None
    mode: str | None
    oracle: str
    reason: str
    requested_model: str | None
    model: str | None
    model_assumed: bool
    retires_at: str | None
    calls: int
    #: The time that it took, as a power of `LATENCY_STEP`, in milliseconds.
    latency: int
    #: Under `questions`, an oracle that answered any has a further row for each, with its reason and no call.
    question: str | None = None


class Asking(NamedTuple):
    decision: str | None
    oracle: str
    question: str | None
    #: The application was given an answer, which a keyed `correct` may be about.
    emits: bool
