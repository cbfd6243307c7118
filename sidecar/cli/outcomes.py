import time
from pathlib import Path

from msgspec.structs import replace

from sidecar.cli import common
from sidecar.cli.common import log_settings, log_to_stderr
from sidecar.cli.options import NO_FILE_OPTIONS, FileOptions
from sidecar.cli.terminal import say
from sidecar.core.errors import BadInput
from sidecar.core.outcome import Conflicts
from sidecar.core.records import batch_of, outcome_lines
from sidecar.core.text import printable
from sidecar.store import segments
from sidecar.store.log import LiveLog

_MOST_NAMED = 10


def run(
    file: Path,
    /,
    *,
    config: Path | None = None,
    log_dir: Path | None = None,
    grader: str | None = None,
    decision: str | None = None,
    oracle: str | None = None,
    question: str | None = None,
    conflicts: Conflicts = "latest",
    files: FileOptions = NO_FILE_OPTIONS,
) -> None:
    """Add a file of outcomes to the log: all of them or, if a row is wrong, none. No sidecar need be running.

    Args:
        file: CSV, Excel, JSON, JSONL or Parquet, with consult_id or key, and truth or correct.
        config: The configuration file. Default: sidecar.toml.
        log_dir: The log's directory, in place of the configuration's.
        grader: Who judged, for rows that do not say.
        decision: The decision that keys belong to, for rows that do not say.
        oracle: The same for drop-in consults: the oracle.
        question: The question's id, when consults asked several.
        conflicts: When rows disagree about a consult: the last stands, or the majority, or the file is refused.
    """
    common.require_extra("grade", "sidecar outcomes")
    from sidecar.evaluation.evidence.log_join import joined_log
    from sidecar.evaluation.evidence.meaning import ReadOptions
    from sidecar.evaluation.evidence.outcome_files import read_outcomes, truths_that_are_no_option
    from sidecar.evaluation.tables.read_summary import ReadSummary

    log_to_stderr()
    settings, summary = log_settings(config, log_dir), ReadSummary()
    defaults = {"grader": grader, "decision": decision, "oracle": oracle, "question": question}
    outcomes = read_outcomes(file, files.shape(), defaults, conflicts, summary)
    if not outcomes:
        raise BadInput(f"{file}: no row has a truth or a correct")
    lines = outcome_lines(outcomes, time.time())
    with LiveLog(replace(settings, keep_days=None)) as log:
        if not log.writer.append(lines):
            raise BadInput(f"cannot write to {settings.directory}; nothing was stored")
    with joined_log(segments.find(settings.directory), ReadOptions()) as joined:
        unmatched = joined.unmatched_outcomes(id_prefix=batch_of(lines))
        strays = truths_that_are_no_option(joined, batch_of(lines))

    say(f"Stored {len(outcomes):,} outcomes in {settings.directory}.")
    say("Columns: " + "; ".join(f"{role} = {column}" for role, column in summary.columns.items()) + ".", *summary.notes)
    for count, what in (
        (summary.counts["unlabelled"], "rows had no truth and no correct, and were skipped"),
        (summary.counts["torn"], "torn lines were skipped"),
        (unmatched, "outcomes match no consult in this directory; they will join if it is in another replica's log"),
    ):
        if count:
            say(f"{count:,} {what}.")
    if strays:
        named = ", ".join(f"{printable(truth, 60)!r} ({count:,})" for truth, count in strays.most_common(_MOST_NAMED))
        more = f" and {len(strays) - _MOST_NAMED:,} more" if len(strays) > _MOST_NAMED else ""
        say(
            f"These truths are none of the options: {named}{more}. Mend those that are mistyped and add the file "
            "again: a grader's later word stands.",
            style="bold yellow",
        )
