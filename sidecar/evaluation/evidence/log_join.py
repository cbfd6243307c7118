"""Consults joined to their outcomes, in DuckDB.

The log is parsed once, into a narrow Parquet file with a row for each question of each leg. All else reads that.
A mirror's rows are further legs of its consult, and go by its id.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np
import orjson
from msgspec import inspect

from sidecar.core import jsontext, records
from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.core.outcome import Candidate, OutcomeRules, ambiguity_note, batch_at, standing_outcome
from sidecar.core.records import ConsultRecord, OutcomeRecord
from sidecar.evaluation.evidence.bundles import bundled
from sidecar.evaluation.evidence.extras import INPUT_START
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions, report_disputes
from sidecar.evaluation.tables.files import literal_path
from sidecar.store import reading, segments
from sidecar.store.segments import stated_span

_PLAIN = {inspect.StrType: "VARCHAR", inspect.IntType: "BIGINT", inspect.FloatType: "DOUBLE", inspect.BoolType: "BOOL"}
# An input that is text is read as that text.
_READ_AS = {"ts": "TIMESTAMP", "judged": "TIMESTAMP", "input": "VARCHAR"}


def columns(wanted: Collection[str]) -> dict[str, str]:
    """Only the fields with these names, at any depth: DuckDB's time goes on what it keeps."""
    found: dict[str, str] = {}
    for record in (ConsultRecord, OutcomeRecord):
        kind = inspect.type_info(record)
        assert isinstance(kind, inspect.StructType)
        found |= _fields(kind, wanted)
    return found


def _fields(kind: inspect.StructType, wanted: Collection[str]) -> dict[str, str]:
    return {f.name: _READ_AS.get(f.name) or _type(f.type, wanted) for f in kind.fields if f.name in wanted}


def _type(kind: inspect.Type, wanted: Collection[str]) -> str:
    if isinstance(kind, inspect.UnionType):
        members = [member for member in kind.types if not isinstance(member, inspect.NoneType)]
        return _type(members[0], wanted) if len(members) == 1 else "JSON"
    if isinstance(kind, inspect.StructType):
        return f"STRUCT({', '.join(f'{name} {type}' for name, type in _fields(kind, wanted).items())})"
    if isinstance(kind, inspect.VarTupleType) and isinstance(kind.item_type, inspect.StructType):
        return _type(kind.item_type, wanted) + "[]"
    if isinstance(kind, inspect.DictType) and isinstance(kind.value_type, inspect.StructType):
        return f"MAP(VARCHAR, {_type(kind.value_type, wanted)})"
    return _PLAIN.get(type(kind), "JSON")


_FIELDS = {
    *("v", "type", "id", "ts", "route", "reason", "oracle", "decision", "key", "own_version", "backfill_of"),
    *("backfill_after", "mode", "cost", "erased", "had_tags", "was", "places"),
    *("mirror_of", "input", "input_hash", "own_answer", "emitted", "answer", "answers"),
    *("legs", "requested_model", "model", "model_assumed", "endpoint", "host"),
    *("attempts", "usage", "input_tokens", "output_tokens"),
    *("questions", "fingerprint", "options", "has_own_answer", "oracle_answer", *SCALARS),
    *("consult_id", "question", "grader", "truth", "correct", "about", "judged"),
}

#: The columns of `joined` that `raw_row` reads.
RAW_ROW = "own_answer, oracle_answer, options, truth, correct, emitted"

_FLATTEN = """
WITH records AS (
    SELECT * FROM read_json($paths, format = 'newline_delimited', columns = $columns, ignore_errors = true,
                            maximum_object_size = $longest, hive_partitioning = false)
), legs AS (
    -- Two lists unnested together are padded to the longer, so a record without legs keeps its row.
    SELECT * EXCLUDE legs, if(route = 'proxy' AND len(legs) > 1, legs[1].oracle, NULL) AS fallback_of,
           unnest(legs) AS leg, unnest(range(1, greatest(len(legs), 1) + 1)) AS leg_number
    FROM records
), questions AS (
    -- Where no oracle was asked, only the emitted answers name a decision's `questions`.
    SELECT *, unnest(leg.questions) AS q, unnest(unasked) AS unasked_id,
           unnest(range(1, greatest(len(leg.questions), len(unasked), 1) + 1)) AS question_number
    FROM (SELECT *, if(leg IS NULL, map_keys(emitted.answers), NULL) AS unasked FROM legs)
), settled AS (
    SELECT *, emitted.answers IS NOT NULL AS names_questions, emitted.answers[coalesce(q.id, unasked_id)] AS given
    FROM questions
)
SELECT v, type, coalesce(mirror_of, id) AS id, if(type = 'mirror', id, NULL) AS mirror_id, ts, route, decision, key,
       own_version, coalesce(q.input_hash, input_hash) AS input_hash, consult_id, grader, correct,
       truth::VARCHAR AS truth, judged, backfill_of, backfill_after, mode,
       -- As `Loss` numbers them.
       ((was IS NOT NULL)::TINYINT + (erased IS TRUE)::TINYINT + (had_tags IS TRUE)::TINYINT) AS loss, q.places,
       v IS NULL OR type IS NULL OR id IS NULL OR ts IS NULL AS torn,
       leg_number, question_number, coalesce(len(leg.questions), 0) AS questions, names_questions,
       coalesce(leg.oracle, oracle) AS oracle, fallback_of,
       coalesce(if(names_questions, coalesce(q.reason, given.reason), NULL), leg.reason, reason) AS reason,
       coalesce(q.id, unasked_id, question, decision) AS question, question AS named_question, q.fingerprint,
       leg.model, leg.requested_model, leg.model_assumed,
       coalesce(q.has_own_answer, route = 'decide') AS has_own_answer,
       coalesce(q.own_answer, own_answer, if(leg IS NULL, given.answer, NULL))::VARCHAR AS own_answer,
       q.oracle_answer::VARCHAR AS oracle_answer,
       q.top_probability, q.margin, q.confidence, q.options::VARCHAR AS options, leg.endpoint, leg.host,
       coalesce(emitted.answer, given.answer, about)::VARCHAR AS emitted,
       leg.attempts, leg.usage.input_tokens, leg.usage.output_tokens, leg.cost, {more}
FROM settled
"""


class Detail(NamedTuple):
    """What is kept beyond the evidence: more columns, and the fields that they need."""

    columns: str
    fields: tuple[str, ...] = ()


_TAGS = "tags::VARCHAR AS tags"
# A report quotes only the inputs of rows that an override would change.
FOR_GRADING = Detail(f"if(q.own_answer IS DISTINCT FROM q.oracle_answer, left(input, {INPUT_START}), NULL) AS input")
WITH_TAGS = Detail(f"{FOR_GRADING.columns}, {_TAGS}", ("tags",))
FOR_LISTING = Detail(f"left(input, {INPUT_START}) AS input, {_TAGS}", ("tags",))
FOR_EXPORT = Detail(
    f"input, {_TAGS}, trace_id, leg.elapsed_ms, coalesce(q.gate.id, leg.gate.id) AS gate_id, reason AS consult_reason",
    ("tags", "trace_id", "elapsed_ms", "gate"),
)

# `row` numbers the flat file's rows, and stands for them from here on.
_JOIN = f"""
CREATE VIEW consults AS SELECT * FROM flat WHERE type IN ('consult', 'mirror');

-- The oracles that each mirrored consult asked itself, and the questions on which they differed from the own answer.
CREATE TABLE mirrored AS
    SELECT id, list(oracle) AS oracles, max(leg_number) AS legs,
           list(question) FILTER (oracle_answer <> coalesce(own_answer, 'null')) AS overrides
    FROM (FROM flat WHERE type = 'consult') SEMI JOIN (FROM flat WHERE type = 'mirror') USING (id) GROUP BY id;

CREATE TABLE candidates AS
    SELECT c.row, o.row AS outcome, true AS by_id
    FROM outcomes o JOIN consults c ON c.id = o.consult_id
    WHERE (o.question = c.question OR (o.question IS NULL AND c.questions <= 1))
      AND (o.named_question IS NOT NULL OR NOT c.names_questions)
      AND (o.truth IS NOT NULL OR c.route = 'decide');

CREATE TABLE keyed AS
    SELECT row, ts, key, decision, oracle, question, named_question, truth FROM outcomes WHERE consult_id IS NULL;

-- A keyed truth grades every consult with that key, as long as they all ask the same thing. One that names an oracle
-- also grades its fallback and its mirror. A mirror whose consult is not here could be that of any oracle.
INSERT INTO candidates
    SELECT c.row, o.row, false
    FROM keyed o JOIN consults c ON c.key = o.key LEFT JOIN mirrored m ON m.id = c.id
    WHERE o.truth IS NOT NULL AND coalesce(o.decision = c.decision, o.decision IS NULL)
      AND (coalesce(o.oracle = c.oracle, true) OR o.oracle = c.fallback_of
           OR (c.type = 'mirror' AND coalesce(list_contains(m.oracles, o.oracle), true)))
      AND coalesce(o.question = c.question, o.question IS NULL)
    QUALIFY (o.question IS NOT NULL OR count(DISTINCT c.question) OVER (PARTITION BY o.row) <= 1)
        AND (o.named_question IS NOT NULL OR NOT c.names_questions);

-- A keyed `correct` is about one emitted answer: that of the application's last consult before it. If there is none,
-- its replica's clock may be behind, so it is about the first one soon after.
CREATE TABLE emitting AS
    SELECT row, id, ts, key, decision, oracle, question, names_questions
    FROM consults SEMI JOIN (FROM keyed WHERE truth IS NULL) USING (key)
    WHERE route = 'decide' AND backfill_of IS NULL;
CREATE VIEW emitting_by_name AS
    SELECT id, ts, key, true AS by_decision, decision AS name FROM emitting
    UNION SELECT id, ts, key, false, oracle FROM emitting;
CREATE TABLE keyed_corrects AS
    SELECT o.row, o.named_question, next.ts <= o.ts + INTERVAL {records.CLOCK_SKEW_S} SECOND AS is_soon,
           coalesce(last.id, if(is_soon, next.id, NULL)) AS consult,
           last.id IS NOT NULL AND is_soon AS is_ambiguous
    FROM (SELECT *, decision IS NOT NULL AS by_decision, coalesce(decision, oracle) AS name FROM keyed) o
    ASOF LEFT JOIN emitting_by_name last
        ON last.key = o.key AND last.by_decision = o.by_decision AND last.name = o.name AND o.ts >= last.ts
    ASOF LEFT JOIN emitting_by_name next
        ON next.key = o.key AND next.by_decision = o.by_decision AND next.name = o.name AND o.ts < next.ts
    WHERE o.truth IS NULL;
INSERT INTO candidates
    SELECT c.row, o.row, false FROM keyed_corrects o JOIN emitting c ON c.id = o.consult
    WHERE coalesce(o.named_question = c.question, NOT c.names_questions);

-- A consult's only candidate stands. Those with several repeat a few patterns, and each is put to the rule once.
-- They are in the order of `batch_at`.
CREATE TABLE contested AS SELECT row FROM candidates GROUP BY row HAVING count(*) > 1;
CREATE TABLE contestants AS
    SELECT m.row, m.outcome, coalesce(o.consult_id, o.key) AS name, o.grader, o.truth, o.correct, m.by_id,
           row_number() OVER (PARTITION BY m.row ORDER BY coalesce(o.judged, o.ts), o.ts, o.id) - 1 AS place,
           dense_rank() OVER (PARTITION BY m.row ORDER BY coalesce(o.judged, o.ts), o.ts) AS batch
    FROM candidates m SEMI JOIN contested USING (row) JOIN outcomes o ON o.row = m.outcome;
CREATE TABLE contests AS
    SELECT row, coalesce(c.options, '[' || coalesce(c.oracle_answer, '') || ']') AS offered,
           [c.oracle, c.model, c.requested_model] AS oracle_names, hash(contents, offered, oracle_names) AS pattern
    FROM (
        SELECT row, bit_xor(md5_number(to_json([place, batch, by_id::INT, correct::INT]) || to_json([grader, truth])))
            AS contents
        FROM contestants GROUP BY row
    ) JOIN consults c USING (row);
"""
_PATTERNS = """
SELECT pattern, offered, oracle_names, list((grader, truth, correct, by_id, row(batch)) ORDER BY place)
FROM contests JOIN contestants USING (row) WHERE row IN (SELECT min(row) FROM contests GROUP BY pattern) GROUP BY ALL
"""
_CANDIDATES = """
SELECT m.row, o.id, o.grader, o.truth, o.correct, m.by_id, epoch_us(o.ts) / 1e6, epoch_us(o.judged) / 1e6
FROM candidates m SEMI JOIN (SELECT unnest(?::BIGINT[]) AS row) USING (row) JOIN outcomes o ON o.row = m.outcome
ORDER BY coalesce(o.judged, o.ts), o.ts, o.id
"""
_CHOOSE = """
CREATE TABLE standing AS
    SELECT row, outcome, name, is_disputed
    FROM settled JOIN contests USING (pattern) JOIN contestants USING (row, place);
CREATE TABLE chosen AS
    SELECT row, outcome FROM candidates ANTI JOIN contested USING (row) UNION ALL SELECT row, outcome FROM standing;

-- `correct` is about what the application was given, whichever leg that came from, unless a backfill says otherwise.
CREATE VIEW joined AS
    SELECT c.* EXCLUDE (truth, correct, grader, emitted), o.row IS NOT NULL AS labelled, o.grader, o.truth, o.correct,
           if(o.correct IS NULL, NULL, coalesce(o.emitted, c.emitted)) AS emitted
    FROM consults c
    LEFT JOIN (SELECT m.row AS consult, o.* FROM chosen m JOIN outcomes o ON o.row = m.outcome) o ON o.consult = c.row;
"""

# Beyond its limit DuckDB spills to disk.
_SETTINGS = {"memory_limit": "1GB", "preserve_insertion_order": "false", "autoinstall_known_extensions": "false"}
# Its buffers are sized by the longest record that it must expect, and small ones are faster.
_USUAL_RECORD = 2**20


class JoinedLog:
    """`joined` is a view with a row for each question of each leg of each consult."""

    def __init__(self, database: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.database, self._scratch = database, scratch
        self.torn = self.duplicates = 0
        #: What there is to say about outcomes that disagree, or may be about another consult.
        self.notes: list[str] = []

    def count(self, query: str, *parameters: object) -> int:
        return int((self.database.execute(f"SELECT count(*) FROM {query}", parameters).fetchone() or (0,))[0])

    def columns(self, query: str, parameters: object = ()) -> dict[str, Any]:
        """As plain arrays, by name."""
        return {name: np.asarray(each) for name, each in self.database.execute(query, parameters).fetchnumpy().items()}

    def load(self, table: str, columns: dict[str, str], rows: Iterable[object]) -> None:
        """By way of a file, which is far quicker than passing many values."""
        with (path := self._scratch / f"{table}.jsonl").open("wb") as file:
            file.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)
        query = f"CREATE TABLE {table} AS FROM read_json(?, format = 'newline_delimited', columns = ?)"
        self.database.execute(query, [literal_path(path), columns])

    def join(self, read_options: ReadOptions) -> None:
        self._define_outcomes(read_options.outcome_rules)
        self.database.execute(_JOIN)
        self.load(
            "settled", {"pattern": "UBIGINT", "place": "BIGINT", "is_disputed": "BOOL"}, self._settle(read_options)
        )
        self.database.execute(_CHOOSE)
        disputed = self.database.execute("SELECT DISTINCT name FROM standing WHERE is_disputed").fetchall()
        self.notes += report_disputes((name for (name,) in disputed), read_options)
        if ambiguous := self.count("keyed_corrects WHERE is_ambiguous"):
            self.notes.append(ambiguity_note(ambiguous))

    def candidates_of(self, rows: Sequence[int]) -> list[dict[str, Candidate]]:
        found: dict[int, dict[str, Candidate]] = {row: {} for row in rows}
        for row, id, grader, truth, correct, by_id, *times in self.database.execute(_CANDIDATES, [rows]).fetchall():
            found[row][id] = Candidate(grader, _value(truth), correct, by_id, batch_at(*times))
        return [found[row] for row in rows]

    def _define_outcomes(self, rules: OutcomeRules) -> None:
        outcomes = "SELECT * FROM flat WHERE type = 'outcome'"
        if rules.where:
            graders = self.database.execute(f"SELECT DISTINCT grader FROM ({outcomes})").fetchall()
            self.load("admitted", {"name": "VARCHAR"}, ({"name": name} for (name,) in graders if rules.admits(name)))
            outcomes += " AND grader IN (FROM admitted)"
        self.database.execute(f"CREATE VIEW outcomes AS {outcomes}")

    def _settle(self, read_options: ReadOptions) -> Iterator[dict[str, object]]:
        vocabulary = cache(lambda offered: Vocabulary(_options(offered) or (), spelling=read_options.spelling))
        for pattern, offered, oracle_names, listed in self.database.execute(_PATTERNS).fetchall():
            candidates = [Candidate(grader, _value(truth), *rest) for grader, truth, *rest in listed]
            if standing := standing_outcome(candidates, read_options.outcome_rules, vocabulary(offered), oracle_names):
                yield {"pattern": pattern, "place": standing.place, "is_disputed": bool(standing.disputed)}

    def unmatched_outcomes(self, id_prefix: str = "") -> int:
        return self.count(
            "outcomes o ANTI JOIN candidates m ON m.outcome = o.row WHERE starts_with(o.id, ?)", id_prefix
        )


def raw_row(texts: Sequence[Any]) -> RawRow:
    own_answer, oracle_answer, options, truth, correct, emitted = texts
    offered = _options(options)
    return RawRow(_value(own_answer), _value(oracle_answer), offered, _value(truth), correct, _value(emitted))


@lru_cache(maxsize=256)
def _options(text: str | None) -> tuple[Any, ...] | None:
    return tuple(_value(text) or ()) or None


def _value(text: str | None) -> Any:
    return None if text is None else jsontext.parse_text(text)


@contextmanager
def joined_log(
    paths: Sequence[Path],
    read_options: ReadOptions,
    *,
    detail: Detail = FOR_GRADING,
) -> Iterator[JoinedLog]:
    with (
        TemporaryDirectory(prefix="sidecar-grade-") as scratch,
        duckdb.connect(config={**_SETTINGS, "temp_directory": scratch}) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        log, flat = JoinedLog(database, Path(scratch)), Path(scratch, "flat.parquet")
        if not _flatten_in_place(database, paths, detail, flat):
            copy, skipped = Path(scratch, "copy.jsonl"), reading.Skipped()
            longest = _copy(paths, copy, skipped)
            _flatten(database, [copy], max(2 * longest, _USUAL_RECORD), detail, flat)
            log.torn = skipped.torn
        _define_flat(log, flat)
        log.join(read_options)
        yield log


def _flatten_in_place(database: duckdb.DuckDBPyConnection, paths: Sequence[Path], detail: Detail, into: Path) -> bool:
    """False on a huge record, a segment that was sealed meanwhile, or damage, which DuckDB may pass over in silence."""
    with ThreadPoolExecutor(1) as beside:
        # It does notice flipped bits, and a segment that ends with its span was not cut off.
        damaged = beside.submit(any, (segments.is_damaged(path) for path in paths if not stated_span(path)))
        try:
            _flatten(database, list(bundled(paths, into.parent)), _USUAL_RECORD, detail, into)
        except (duckdb.Error, OSError):
            return False
        return not damaged.result()


def _flatten(
    database: duckdb.DuckDBPyConnection, paths: Sequence[Path], longest: int, detail: Detail, into: Path
) -> None:
    fields = {*_FIELDS, *detail.fields}
    given = {"paths": list(map(literal_path, paths)), "columns": columns(fields), "longest": longest, "into": str(into)}
    options = "FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE 30000"
    database.execute(f"COPY ({_FLATTEN.format(more=detail.columns)}) TO $into ({options})", given)


def _copy(paths: Sequence[Path], into: Path, skipped: reading.Skipped) -> int:
    """Copy what can be read, and give the longest line's length."""
    longest = 0
    with into.open("wb") as copy:
        for path in paths:
            for record in reading.decode(segments.lines(path), path, skipped):
                longest = max(longest, copy.write(record.line + b"\n"))
    return longest


def _define_flat(log: JoinedLog, flat: Path) -> None:
    database = log.database
    database.read_parquet(literal_path(flat), file_row_number=True).create_view("parsed")
    if log.count(f"parsed WHERE v > {records.VERSION} AND NOT torn"):
        raise BadInput("the log holds records of a later format, which need a newer oracle-sidecar")
    log.torn += log.count("parsed WHERE torn")
    database.execute("""
        CREATE TABLE suspects AS
            SELECT hash(id, mirror_id) AS id_hash FROM parsed WHERE NOT torn AND leg_number = 1 AND question_number = 1
            GROUP BY ALL HAVING count(*) > 1;
        CREATE TABLE repeats AS
            SELECT file_row_number, leg_number = 1 AND question_number = 1 AS whole
            FROM parsed SEMI JOIN suspects ON hash(id, mirror_id) = id_hash
            QUALIFY row_number()
                OVER (PARTITION BY id, mirror_id, leg_number, question_number ORDER BY file_row_number) > 1;
    """)
    log.duplicates = log.count("repeats WHERE whole")
    once = "ANTI JOIN repeats USING (file_row_number)" if log.duplicates else ""
    database.execute(f"CREATE VIEW flat AS SELECT *, file_row_number AS row FROM parsed {once} WHERE NOT torn")
