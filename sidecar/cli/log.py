"""`sidecar log`: print, follow or export records."""

import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC
from json import dumps
from pathlib import Path
from typing import Any

import msgspec

from sidecar.cli.common import log_sources, require_extra, write_file
from sidecar.cli.options import moment
from sidecar.config.files import read_text
from sidecar.core.encodings import decode_versioned
from sidecar.core.errors import BadInput, Exit
from sidecar.core.outcome import Conflicts
from sidecar.core.reasons import Reason
from sidecar.core.text import printable
from sidecar.store import following, reading, segments
from sidecar.store.following import CURSOR_VERSION, START, Cursor
from sidecar.store.reading import Selection
from sidecar.store.sorting import Record

_ROW = "{:<19}  {:<32}  {:<7}  {:<20}  {:<15}  {:<14}  {:<14}  {:>5}  {:>7}"


def run(
    *sources: str,
    config: Path | None = None,
    json: bool = False,
    id: str | None = None,
    key: str | None = None,
    decision: str | None = None,
    question: str | None = None,
    oracle: str | None = None,
    reason: list[str] | None = None,
    type: str | None = None,
    since: str | None = None,
    until: str | None = None,
    follow: bool = False,
    cursor: Path | None = None,
    parquet: Path | None = None,
    conflicts: Conflicts = "latest",
) -> Exit:
    """Read the log, oldest first.

    Args:
        sources: Log directories, segments or s3:// addresses. Default: the configuration's log.dir.
        config: The configuration file. Default: sidecar.toml.
        json: Print each record as it is stored, one a line.
        id: One record, with its mirrors and the outcomes that name it.
        key: Only records with this key.
        decision: Only this decision.
        question: Only this question, and the outcomes that name it.
        oracle: Only this oracle.
        reason: Only this reason, of a consult or of one of its `questions`. May be repeated.
        type: Only consult, mirror, outcome or probe records.
        since: From this time: 2026-12-25T09:00 (UTC unless it has an offset), or 15m, 2h, 7d ago.
        until: Before this time.
        follow: Keep printing records as they are written.
        cursor: Print only what is new since the position in this file, and save the new position there.
        parquet: Write the chosen consults to this file as a flat table, with their outcomes.
        conflicts: With --parquet, when graders disagree: the latest stands, or the majority, or it is refused.
    """
    if unknown := [name for name in reason or () if name not in set(Reason)]:
        raise BadInput(f"--reason {unknown[0]!r} is not a reason; they are {', '.join(Reason)}")
    if type not in (None, "consult", "mirror", "outcome", "probe"):
        raise BadInput("--type must be consult, mirror, outcome or probe")
    period = moment("--since", since), moment("--until", until)
    selection = Selection(id, key, decision, oracle, frozenset(reason or ()), type, *period, question)
    sources, skipped = log_sources(sources, config), reading.Skipped()
    if parquet and (follow or json or cursor):
        raise BadInput("--parquet goes with none of --follow, --cursor and --json")
    if follow or cursor:
        follower = following.Follower(sources, skipped, _read_cursor(cursor), selection)
        with suppress(KeyboardInterrupt), _stopping_gently() if cursor else nullcontext(lambda: False) as is_stopped:
            _print(_followed(follower, cursor, lambda: not follow or is_stopped()), selection, json, flush=True)
        _report_torn(skipped)
        return Exit.YES
    with segments.gathered(sources) as paths:
        if parquet:
            count = _export(paths, selection, skipped, parquet, conflicts)
        else:
            count = _print(reading.read(paths, skipped, only=selection), selection, json)
    _report_torn(skipped)
    if not count:
        print(f"sidecar: no matching record in {', '.join(sources)}", file=sys.stderr)
    return Exit.NO if id and not count else Exit.YES


def _report_torn(skipped: reading.Skipped) -> None:
    if skipped.torn:
        print(f"sidecar: skipped {skipped.torn} torn or foreign lines", file=sys.stderr)


def _read_cursor(path: Path | None) -> Cursor:
    """It is written at once, so that a file that cannot be is found before anything is printed."""
    if path is None:
        return START
    cursor = decode_versioned(read_text(path), Cursor, CURSOR_VERSION, path) if path.exists() else START
    write_file(path, msgspec.json.encode(cursor))
    return cursor


def _followed(follower: following.Follower, path: Path | None, is_done: Callable[[], bool]) -> Iterator[Record]:
    """The cursor is saved after the records before it were printed, so a crash can repeat some and lose none."""
    while True:
        saved = follower.cursor
        yield from follower.new_records()
        if path and follower.cursor != saved:
            write_file(path, msgspec.json.encode(follower.cursor))
        if is_done():
            return
        time.sleep(follower.pause_s)


@contextmanager
def _stopping_gently() -> Iterator[Callable[[], bool]]:
    """Ctrl-C and SIGTERM only ask for a stop, which comes when the cursor is saved. A second one does not wait."""
    asked = []

    def ask(number: int, _: object) -> None:
        asked.append(number)
        signal.signal(number, before[number])

    before: dict[int, Any] = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(asked)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _export(
    paths: list[Path], selection: Selection, skipped: reading.Skipped, target: Path, conflicts: Conflicts
) -> int:
    require_extra("grade", "--parquet")
    from sidecar.evaluation.evidence.export import export_parquet
    from sidecar.evaluation.evidence.meaning import ReadOptions

    chosen = reading.read(paths, skipped, only=selection)
    wanted = ((record.id, question) for record in chosen for question in selection.questions_of(record))
    count, notes = export_parquet(paths, wanted, target, ReadOptions(conflicts=conflicts))
    print(f"Wrote {count:,} rows to {target}.", *notes, sep="\n", file=sys.stderr)
    return count


def _print(records: Iterable[Record], selection: Selection, json: bool, *, flush: bool = False) -> int:
    count = 0
    for count, record in enumerate(records, 1):
        if json:
            sys.stdout.buffer.write(record.line + b"\n")
        else:
            if count == 1:
                print(_ROW.format("time (UTC)", "id", "type", "name", "reason", "own", "oracle/truth", "score", "ms"))
            for row in _rows(record, selection):
                print(row.rstrip())
        if flush:
            sys.stdout.flush()
    return count


def _rows(record: Record, selection: Selection) -> Iterator[str]:
    """One for a record, or for each of a decision's `questions`."""
    fields, wanted = record.fields(), selection.questions_of(record)
    answers = (fields.get("emitted") or {}).get("answers") or {}
    if answers and record.type == "mirror":
        asked = (each for leg in fields["legs"] for each in leg["questions"])
        answers = {each["id"]: each | {"answer": each["own_answer"], "oracle": fields["oracle"]} for each in asked}
    for question in answers if answers and wanted == [None] else wanted:
        yield _row(record, fields, question, answers.get(question))


def _row(record: Record, fields: dict[str, Any], id: str | None, emitted: dict[str, Any] | None) -> str:
    settled = emitted or fields
    legs = [leg for leg in fields.get("legs") or () if leg["oracle"] == settled["oracle"]]
    asked = (each for leg in legs for each in leg["questions"] if id in (None, each.get("id")))
    question: dict[str, Any] = next(asked, {})
    # Where no oracle was asked, the own answer is the one emitted.
    own = question.get("own_answer", emitted["answer"] if emitted else fields.get("own_answer"))
    name, reason = fields.get("decision") or fields.get("oracle"), settled.get("reason")
    said, named = question.get("oracle_answer"), id if emitted else fields.get("question")
    if record.type == "outcome":
        said, name = fields.get("truth"), fields.get("key") or fields.get("consult_id")
        reason = {True: "correct", False: "not correct", None: ""}[fields.get("correct")]
    score, elapsed_ms = question.get("top_probability"), fields.get("elapsed_ms")
    if record.type == "mirror":
        elapsed_ms = max((leg["elapsed_ms"] for leg in legs), default=None)
    return _ROW.format(
        f"{record.ts.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
        printable(fields.get("mirror_of") or record.id),
        printable(record.type),
        _cell(name) + f"/{_cell(named)}" * bool(named),
        *map(_cell, (reason, own, said)),
        "" if score is None else f"{score:.3f}",
        "" if elapsed_ms is None else f"{elapsed_ms:.1f}",
    ) + "  (erased)" * bool(fields.get("erased"))


def _cell(value: Any) -> str:
    return printable("" if value is None else value if isinstance(value, str) else dumps(value, ensure_ascii=False), 32)
