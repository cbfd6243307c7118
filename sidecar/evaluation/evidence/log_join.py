"""Consults joined to their outcomes, in DuckDB.

The log is parsed once, into a narrow Parquet file with a row for each question of each leg. All else reads that.
"""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
from msgspec import inspect

from sidecar.core import jsontext, records
from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.core.outcome import Conflicts
from sidecar.core.records import ConsultRecord, OutcomeRecord
from sidecar.evaluation.evidence import disputes
from sidecar.evaluation.evidence.extras import INPUT_START
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions
from sidecar.evaluation.tables.files import literal_path
from sidecar.store import reading, segments
from sidecar.store.segments import stated_span

_PLAIN = {inspect.StrType: "VARCHAR", inspect.IntType: "BIGINT", inspect.FloatType: "DOUBLE", inspect.BoolType: "BOOL"}
# An input that is text is read as that text.
_READ_AS = {"ts": "TIMESTAMP", "input": "VARCHAR"}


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
    return _PLAIN.get(type(kind), "JSON")


_FIELDS = {
    *("v", "type", "id", "ts", "route", "reason", "oracle", "decision", "key", "own_version", "backfill_of"),
    *("input", "input_hash", "own_answer", "emitted", "answer"),
    *("legs", "requested_model", "model", "model_assumed", "endpoint", "host"),
    *("attempts", "usage", "input_tokens", "output_tokens"),
    *("questions", "fingerprint", "options", "has_own_answer", "oracle_answer", *SCALARS),
    *("consult_id", "question", "grader", "truth", "correct", "about"),
}

#: The columns of `joined` that `written` reads.
WRITTEN = "own_answer, oracle_answer, options, truth, correct, emitted"

_FLATTEN = """
WITH records AS (
    SELECT * FROM read_json($paths, format = 'newline_delimited', columns = $columns, ignore_errors = true,
                            maximum_object_size = $longest, hive_partitioning = false)
), legs AS (
    -- Two lists unnested together are padded to the longer, so a record without legs keeps its row.
    SELECT * EXCLUDE legs, unnest(legs) AS leg, unnest(range(1, greatest(len(legs), 1) + 1)) AS leg_number FROM records
), questions AS (
    SELECT *, unnest(leg.questions) AS q, unnest(range(1, greatest(len(leg.questions), 1) + 1)) AS question_number
    FROM legs
)
SELECT v, type, id, ts, route, decision, key, own_version, input_hash, consult_id, grader, correct,
       truth::VARCHAR AS truth, backfill_of,
       v IS NULL OR type IS NULL OR id IS NULL OR ts IS NULL AS torn,
       leg_number, question_number, coalesce(len(leg.questions), 0) AS questions,
       coalesce(leg.oracle, oracle) AS oracle, coalesce(leg.reason, reason) AS reason,
       coalesce(q.id, question, decision) AS question, q.fingerprint, leg.model, leg.requested_model, leg.model_assumed,
       coalesce(q.has_own_answer, route = 'decide') AS has_own_answer,
       coalesce(q.own_answer, own_answer)::VARCHAR AS own_answer, q.oracle_answer::VARCHAR AS oracle_answer,
       q.top_probability, q.margin, q.confidence, q.options::VARCHAR AS options, leg.endpoint, leg.host,
       coalesce(emitted.answer, about)::VARCHAR AS emitted,
       leg.attempts, leg.usage.input_tokens, leg.usage.output_tokens, {more}
FROM questions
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
    f"input, {_TAGS}, mode, trace_id, leg.elapsed_ms, leg.gate.id AS gate_id, reason AS consult_reason",
    ("tags", "mode", "trace_id", "elapsed_ms", "gate"),
)

# `row` numbers the flat file's rows, and stands for them from here on.
_JOIN = """
CREATE VIEW consults AS SELECT * FROM flat WHERE type = 'consult';

CREATE TABLE candidates AS
    SELECT c.row, o.row AS outcome, true AS by_id
    FROM outcomes o JOIN consults c ON c.id = o.consult_id
    WHERE (o.question = c.question OR (o.question IS NULL AND c.questions <= 1))
      AND (o.truth IS NOT NULL OR c.route = 'decide');

CREATE TABLE keyed AS SELECT row, ts, key, decision, oracle, question, truth FROM outcomes WHERE consult_id IS NULL;

-- A keyed truth grades every consult with that key, as long as they all ask the same thing.
INSERT INTO candidates
    SELECT c.row, o.row, false
    FROM keyed o JOIN consults c ON c.key = o.key
    WHERE o.truth IS NOT NULL AND coalesce(o.decision = c.decision, o.decision IS NULL)
      AND coalesce(o.oracle = c.oracle, true) AND coalesce(o.question = c.question, o.question IS NULL)
    QUALIFY o.question IS NOT NULL OR count(DISTINCT c.question) OVER (PARTITION BY o.row) <= 1;

-- A keyed `correct` is about one emitted answer: that of the application's last consult before it.
CREATE TABLE emitting AS
    SELECT row, id, ts, key, decision, oracle FROM consults SEMI JOIN (FROM keyed WHERE truth IS NULL) USING (key)
    WHERE route = 'decide' AND backfill_of IS NULL;
INSERT INTO candidates
    SELECT c.row, o.row, false
    FROM (SELECT * FROM keyed WHERE truth IS NULL AND decision IS NOT NULL) o
    ASOF JOIN (SELECT DISTINCT id, ts, key, decision FROM emitting) last
        ON last.key = o.key AND last.decision = o.decision AND o.ts >= last.ts
    JOIN emitting c ON c.id = last.id
    UNION ALL
    SELECT c.row, o.row, false
    FROM (SELECT * FROM keyed WHERE truth IS NULL AND decision IS NULL) o
    ASOF JOIN (SELECT id, ts, key, oracle FROM emitting) last
        ON last.key = o.key AND last.oracle = o.oracle AND o.ts >= last.ts
    JOIN emitting c ON c.id = last.id;

CREATE TABLE contested AS SELECT row FROM candidates GROUP BY row HAVING count(*) > 1;
CREATE TABLE contestants AS
    SELECT m.*, o.ts, o.id, o.grader, o.truth, o.correct, coalesce(o.consult_id, o.key) AS name,
           coalesce(c.options, '[' || coalesce(c.oracle_answer, '') || ']') AS options
    FROM candidates m SEMI JOIN contested USING (row) JOIN outcomes o ON o.row = m.outcome
    JOIN consults c ON c.row = m.row;
CREATE TABLE blanks (truth VARCHAR, options VARCHAR);
"""
_CHOOSE = """
-- An outcome that says something beats one that does not, one by id beats a keyed one, and a truth beats `correct`.
CREATE TABLE rivals AS
    SELECT row, outcome, ts, id, grader, if(b.truth IS NULL, m.truth, NULL) AS said, correct, name
    FROM contestants m LEFT JOIN blanks b ON b.truth = m.truth AND b.options = m.options
    QUALIFY rank() OVER (PARTITION BY row ORDER BY said IS NULL AND correct IS NULL, by_id DESC, said IS NULL) = 1;
CREATE TABLE chosen AS
    SELECT row, outcome FROM candidates ANTI JOIN contested USING (row)
    UNION ALL
    SELECT row, arg_max(outcome, (ts, id)) FROM rivals GROUP BY row;

-- `correct` is about what the application was given, whichever leg that came from, unless a backfill says otherwise.
CREATE VIEW joined AS
    SELECT c.* EXCLUDE (truth, correct, grader, emitted), o.row IS NOT NULL AS labelled, o.grader, o.truth, o.correct,
           if(o.correct IS NULL, NULL, coalesce(o.emitted, c.emitted)) AS emitted
    FROM consults c
    LEFT JOIN (SELECT m.row AS consult, o.* FROM chosen m JOIN outcomes o ON o.row = m.outcome) o ON o.consult = c.row;
"""
# What a grader says later is a correction. Only each one's last batch can be in dispute.
_DISPUTES = """
SELECT row, max(name), list((outcome, said, correct) ORDER BY ts, id)
FROM (FROM rivals QUALIFY ts = max(ts) OVER (PARTITION BY row, grader))
GROUP BY row HAVING count(DISTINCT (said, correct)) > 1
"""

# Beyond its limit DuckDB spills to disk.
_SETTINGS = {"memory_limit": "1GB", "preserve_insertion_order": "false", "autoinstall_known_extensions": "false"}
# Its buffers are sized by the longest record that it must expect, and small ones are faster.
_USUAL_RECORD = 2**20


class JoinedLog:
    """`joined` is a view with a row for each question of each leg of each consult."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self.database = database
        self.torn = self.duplicates = 0
        #: What there is to say about outcomes that disagree.
        self.notes: list[str] = []

    def count(self, query: str, *parameters: object) -> int:
        return int((self.database.execute(f"SELECT count(*) FROM {query}", parameters).fetchone() or (0,))[0])

    def join(self, read_options: ReadOptions) -> None:
        self.database.execute(_JOIN)
        given = self.database.execute("SELECT DISTINCT truth, options FROM contestants WHERE truth IS NOT NULL")
        for truth, options in given.fetchall():
            if Vocabulary(_options(options) or (), spelling=read_options.spelling).label(_value(truth)) is None:
                self.database.execute("INSERT INTO blanks VALUES (?, ?)", [truth, options])
        self.database.execute(_CHOOSE)
        self._settle_disputes(read_options.conflicts)

    def _settle_disputes(self, conflicts: Conflicts) -> None:
        found = self.database.execute(_DISPUTES).fetchall()
        judged = ((name, [disputes.judgement(_value(t), c) for _, t, c in rivals]) for _, name, rivals in found)
        standing = disputes.settle(judged, conflicts, self.notes)
        self.database.execute(
            "UPDATE chosen SET outcome = s.outcome FROM (SELECT unnest(?::BIGINT[]) AS row, "
            "unnest(?::BIGINT[]) AS outcome) s "
            "WHERE chosen.row = s.row",
            [[row for row, *_ in found], [rivals[at][0] for (*_, rivals), at in zip(found, standing, strict=True)]],
        )

    def unmatched_outcomes(self, id_prefix: str = "") -> int:
        return self.count(
            "outcomes o ANTI JOIN candidates m ON m.outcome = o.row WHERE starts_with(o.id, ?)", id_prefix
        )


def written(texts: Sequence[Any]) -> RawRow:
    own_answer, oracle_answer, options, truth, correct, emitted = texts
    offered = _options(options)
    return RawRow(_value(own_answer), _value(oracle_answer), offered, _value(truth), correct, _value(emitted))


@lru_cache(maxsize=256)
def _options(text: str | None) -> tuple[Any, ...] | None:
    return tuple(_value(text) or ()) or None


def _value(text: str | None) -> Any:
    return None if text is None else jsontext.parse(text.encode())


@contextmanager
def joined_log(
    paths: Sequence[Path],
    read_options: ReadOptions,
    *,
    graders: Sequence[tuple[str, bool]] = (),
    detail: Detail = FOR_GRADING,
) -> Iterator[JoinedLog]:
    """`graders` are names that an outcome's grader must have or, with True beside them, must not."""
    with (
        TemporaryDirectory(prefix="sidecar-grade-") as scratch,
        duckdb.connect(config={**_SETTINGS, "temp_directory": scratch}) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        log, flat = JoinedLog(database), Path(scratch, "flat.parquet")
        if not _flatten_in_place(database, paths, detail, flat):
            copy, skipped = Path(scratch, "copy.jsonl"), reading.Skipped()
            longest = _copy(paths, copy, skipped)
            _flatten(database, [copy], max(2 * longest, _USUAL_RECORD), detail, flat)
            log.torn = skipped.torn
        _define_flat(log, flat)
        database.execute("CREATE TABLE wanted (grader VARCHAR, negated BOOL)")
        for wanted in graders:
            database.execute("INSERT INTO wanted VALUES (?, ?)", wanted)
        rule = "AND NOT EXISTS (FROM wanted w WHERE (lower(w.grader) = lower(flat.grader)) = w.negated)"
        database.execute(f"CREATE VIEW outcomes AS SELECT * FROM flat WHERE type = 'outcome' {rule if graders else ''}")
        log.join(read_options)
        yield log


def _flatten_in_place(database: duckdb.DuckDBPyConnection, paths: Sequence[Path], detail: Detail, into: Path) -> bool:
    """False on a huge record, a segment that was sealed meanwhile, or damage, which DuckDB may pass over in silence."""
    with ThreadPoolExecutor(1) as beside:
        # It does notice flipped bits, and a segment that ends with its span was not cut off.
        damaged = beside.submit(any, (segments.is_damaged(path) for path in paths if not stated_span(path)))
        try:
            _flatten(database, paths, _USUAL_RECORD, detail, into)
        except duckdb.Error:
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
            SELECT hash(id) AS id_hash FROM parsed WHERE NOT torn AND leg_number = 1 AND question_number = 1
            GROUP BY ALL HAVING count(*) > 1;
        CREATE TABLE repeats AS
            SELECT file_row_number, leg_number = 1 AND question_number = 1 AS whole
            FROM parsed SEMI JOIN suspects ON hash(id) = id_hash
            QUALIFY row_number() OVER (PARTITION BY id, leg_number, question_number ORDER BY file_row_number) > 1;
    """)
    log.duplicates = log.count("repeats WHERE whole")
    once = "ANTI JOIN repeats USING (file_row_number)" if log.duplicates else ""
    database.execute(f"CREATE VIEW flat AS SELECT *, file_row_number AS row FROM parsed {once} WHERE NOT torn")
