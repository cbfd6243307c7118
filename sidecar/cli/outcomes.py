import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sidecar.cli import common
from sidecar.cli.common import loader_for, log_settings, log_to_stderr
from sidecar.cli.options import NO_FILE_OPTIONS, FileOptions, LabelOptions
from sidecar.cli.terminal import say
from sidecar.config.settings import DecisionSettings
from sidecar.core.errors import BadInput
from sidecar.core.outcome import Conflicts
from sidecar.core.records import outcome_lines
from sidecar.store.log import LiveLog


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
    fingerprint: str | None = None,
    conflicts: Conflicts = "latest",
    map_label: list[str] | None = None,
    outside_label: list[str] | None = None,
    force: bool = False,
    ignore_times: bool = False,
    files: FileOptions = NO_FILE_OPTIONS,
) -> None:
    """Add a file of outcomes to the log: all of them or, if a row is wrong, none. No sidecar need be running.

    Args:
        file: CSV, Excel, JSON, JSONL or Parquet, with consult_id, key or input, and truth or correct.
        config: The configuration file. Default: sidecar.toml.
        log_dir: The log's directory, in place of the configuration's.
        grader: Who judged, for rows that do not say.
        decision: The decision that keys or inputs belong to, for rows that do not say.
        oracle: The same for drop-in consults: the oracle.
        question: Which question, for rows that do not say. A decision with `questions` needs one.
        fingerprint: For rows that are matched by input: how the question's fingerprint starts.
        conflicts: When rows disagree about a consult: the latest stands, or the majority, or the file is refused.
        map_label: FROM=TO, for a label that the file spells otherwise than the options. May be repeated.
        outside_label: A truth that really is none of the options. May be repeated.
        force: Store the file although its truths are not the options, or call most agreements wrong.
        ignore_times: Date the rows now, in the file's order, so that they replace what the log holds.
    """
    common.require_extra("grade", "sidecar outcomes")
    from sidecar.evaluation.evidence.import_check import preview, refuse_if_unsafe, warnings
    from sidecar.evaluation.evidence.outcome_files import read_outcomes
    from sidecar.evaluation.tables.read_summary import ReadSummary

    log_to_stderr()
    settings, summary = log_settings(config, log_dir), ReadSummary()
    defaults = {
        "grader": grader,
        "decision": decision,
        "oracle": oracle,
        "question": question,
        "fingerprint": fingerprint,
    }
    read_options = LabelOptions(map_label=map_label or [], conflicts=conflicts).read_options()
    read = read_outcomes(
        file, files.shape(), defaults, read_options, summary, ignores_times=ignore_times, log=settings.directory
    )
    if not read.outcomes:
        raise BadInput(f"{file}: no row has a truth or a correct")
    joined = partial(preview, directory=settings.directory, decisions=_decisions(config), outside=outside_label or ())
    found = joined(read)
    whole = read.with_whole_keys() if found.unmatched else None
    if whole and (better := joined(whole)).unmatched < found.unmatched:
        read, found = whole, better
        summary.notes.append("Keys such as 7.0 were read as 7, which is how the log has them.")
    refuse_if_unsafe(file, read, found, is_forced=force)
    with LiveLog(replace(settings, keep_days=None)) as log:
        if not log.writer.append(outcome_lines(read.outcomes, time.time())):
            raise BadInput(f"cannot write to {settings.directory}; nothing was stored")

    say(f"Stored {len(read.outcomes):,} outcomes in {settings.directory}.")
    say("Columns: " + "; ".join(f"{role} = {column}" for role, column in summary.columns.items()) + ".", *summary.notes)
    for count, what in (
        (summary.counts["unlabelled"], "rows had no truth and no correct, and were skipped"),
        (summary.counts["torn"], "torn lines were skipped"),
        (
            found.unmatched,
            "outcomes match no consult in this directory; they will join if it is in another replica's log",
        ),
        (
            found.outdated,
            "outcomes are older than one in the log that says otherwise, which stands. See --ignore-times",
        ),
    ):
        if count:
            say(f"{count:,} {what}.")
    for warning in warnings(found):
        say(warning, style="bold yellow")


def _decisions(config: Path | None) -> Mapping[str, DecisionSettings]:
    """Outcomes can be added with no configuration, or before the gate file that it names exists."""
    with suppress(BadInput):
        return loader_for(config).load().decisions
    return {}
