"""The log as one flat Parquet table, with each consult's outcome beside it."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from sidecar.core.errors import BadInput
from sidecar.grading.log_join import joined_log
from sidecar.log import segments
from sidecar.log.reading import Record

# Answers are plain text, as a warehouse's own columns will be: billing, true, 2.
_TABLE = """
SELECT id, ts, route, decision, mode, consult_reason, key, own_version, trace_id, backfill_of, input, input_hash,
       leg_number::INTEGER AS leg, oracle, reason, requested_model, model, model_assumed, elapsed_ms,
       question, fingerprint,
       has_own_answer, own_answer ->> '$' AS own_answer, oracle_answer ->> '$' AS oracle_answer,
       top_probability, margin, confidence, truth ->> '$' AS truth, correct, grader
FROM joined ORDER BY ts, id, leg_number, question_number
"""


def export_parquet(records: Iterable[Record], target: Path) -> int:
    """Write a row for each question of each leg of each consult, and say how many."""
    with TemporaryDirectory(prefix="sidecar-export-") as scratch:
        chosen = Path(scratch, "chosen.jsonl")
        with chosen.open("wb") as file:
            file.writelines(record.line + b"\n" for record in records)
        with joined_log([chosen], export=True) as log:
            try:
                # It holds inputs, so it is as private as the log.
                open(target, "wb", opener=segments.private).close()
                options = "FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false"
                log.database.execute(f"COPY ({_TABLE}) TO ? ({options})", [str(target.absolute())])
            except (OSError, duckdb.IOException) as error:
                raise BadInput(f"cannot write {target}: {error}") from None
            return log.count("consults")
