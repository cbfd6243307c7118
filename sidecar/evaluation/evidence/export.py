"""The log as one flat Parquet table, with each consult's outcome beside it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import orjson

from sidecar.core.effect import truth_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.evaluation.evidence.log_join import FOR_EXPORT, RAW_ROW, JoinedLog, joined_log, raw_row
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.store import disk

# Answers are plain text, as a warehouse's own columns will be: billing, true, 2. `options` and *_json keep types.
_TABLE = f"""
SELECT id, ts, route, decision, mode, consult_reason, key, own_version, trace_id, backfill_of, input, input_hash,
       (leg_number + if(mirror_id IS NULL, 0, coalesce(mirrored.legs, 1)))::INTEGER AS leg,
       oracle, reason, requested_model, model, model_assumed, elapsed_ms,
       question, fingerprint,
       has_own_answer, own_answer ->> '$' AS own_answer, oracle_answer ->> '$' AS oracle_answer,
       top_probability, margin, confidence, coalesce(truth, implied_truth) ->> '$' AS truth, correct, grader,
       endpoint, host, gate_id, tags, attempts, input_tokens, output_tokens,
       options, own_answer AS own_answer_json, oracle_answer AS oracle_answer_json, emitted AS emitted_json,
       mirror_id, cost
FROM wanted_rows LEFT JOIN mirrored USING (id) LEFT JOIN implied ON implied.raw_row = hash({RAW_ROW})
ORDER BY ts, id, leg, mirror_id, question_number
"""


def export_parquet(
    paths: Sequence[Path], wanted: Iterable[tuple[str, str | None]], target: Path, read_options: ReadOptions
) -> tuple[int, list[str]]:
    """Write a row for each question of each leg that is wanted. Gives how many, and notes.

    Each of `wanted` is a consult's or a mirror's id, with one of its questions or with None for all.
    Outcomes are joined to the whole log first: which consult a keyed one is about depends on those that are left out.
    """
    with joined_log(paths, read_options, detail=FOR_EXPORT) as log:
        log.load("wanted", {"id": "VARCHAR", "asked": "VARCHAR"}, ({"id": id, "asked": name} for id, name in wanted))
        log.database.execute("""
            CREATE VIEW wanted_rows AS
                FROM joined j
                SEMI JOIN wanted w ON w.id = coalesce(j.mirror_id, j.id) AND (w.asked IS NULL OR w.asked = j.question)
        """)
        log.load("implied", {"raw_row": "UBIGINT", "implied_truth": "VARCHAR"}, _implied_truths(log))
        try:
            with _private_file(target) as path:
                options = "FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false"
                log.database.execute(f"COPY ({_TABLE}) TO ? ({options})", [path])
        except (OSError, duckdb.IOException) as error:
            raise BadInput(f"cannot write {target}: {error}") from None
        return log.count("wanted_rows"), log.notes


@contextmanager
def _private_file(target: Path) -> Iterator[str]:
    """A path for DuckDB to write to. It holds inputs, so it is as private as the log."""
    if disk.is_replaceable(target):
        with disk.atomic_write(target.absolute()) as file:
            yield str(file.name)
    else:
        disk.write_in_place(target, b"", is_private=True)
        yield str(target.absolute())


def _implied_truths(log: JoinedLog) -> Iterable[dict[str, object]]:
    """The truth that an outcome gives when it has only `correct`."""
    query = f"SELECT DISTINCT hash({RAW_ROW}), {RAW_ROW} FROM wanted_rows WHERE truth IS NULL AND correct IS NOT NULL"
    for hashed, *texts in log.database.execute(query).fetchall():
        raw = raw_row(texts)
        if (
            truth := truth_of(None, raw.correct, raw.emitted, Vocabulary(raw.options or ()))
        ) and truth.answer is not None:
            yield {"raw_row": hashed, "implied_truth": orjson.dumps(truth.answer).decode()}
