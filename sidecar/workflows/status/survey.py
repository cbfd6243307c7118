"""One look at a log: a watcher's pass that withdraws nothing, and what its index says of the oracles."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sidecar.core.errors import BadInput
from sidecar.core.records import latest_credible_time
from sidecar.store.object_store import is_local, is_missing
from sidecar.workflows.status import budgets, gates, traffic
from sidecar.workflows.status.legs import Legs
from sidecar.workflows.status.oracles import OracleStatus
from sidecar.workflows.status.report import Attention, BudgetReport, Escalation, OracleReport, Status
from sidecar.workflows.watch.forgetting import cache_directory
from sidecar.workflows.watch.index import LEGS_KEPT_S, Index
from sidecar.workflows.watch.report import Pass
from sidecar.workflows.watch.watcher import GUARDED_AT, Watcher


@dataclass
class _Seen:
    """What is read while the index is open."""

    oracles: list[OracleReport] = field(default_factory=list)
    escalations: list[Escalation] = field(default_factory=list)
    budgets: list[BudgetReport] = field(default_factory=list)
    attention: list[Attention] = field(default_factory=list)
    has_consults: bool = False
    guarded_at: float | None = None


def survey(watcher: Watcher, since: float) -> Status:
    """Takes a watcher that withdraws nothing."""
    if watcher.named_sources and all(map(is_missing, watcher.sources)):
        raise BadInput(f"{watcher.sources[0]}: no such file or directory")
    with _index_directory(watcher) as state:
        done, seen = _look(watcher := replace(watcher, state=state), since)
    signs = [seen.guarded_at, *watcher.store.watched_at.values()]
    if since < watcher.clock() - LEGS_KEPT_S:
        # The index does not count so far back, so the whole log is read for one that does.
        with TemporaryDirectory() as scratch:
            again, seen = _look(replace(watcher, state=Path(scratch), legs_kept_s=watcher.clock()), since)
        done.errors.extend(error for error in again.errors if error not in done.errors)

    attention = [each for gate in done.gates for each in gates.about_gate(gate, watcher.settings)]
    attention += (unread := _unread(done, watcher))
    if not (seen.has_consults or unread):
        attention.append(traffic.no_consults(done.newest_record, ", ".join(watcher.sources), since))
    attention += seen.attention
    if any(gate.state != "withdrawn" or not gate.is_stored for gate in done.gates):
        attention += gates.no_watcher(max(filter(None, signs), default=None), watcher.clock())
    if skew := done.clock_skew:
        attention.append(
            Attention(f"The machines' {skew}.", "set their clocks right: docs/runbook.md#oracleclockskew.")
        )
    return Status(
        attention=attention,
        oracles=seen.oracles,
        escalations=seen.escalations,
        budgets=seen.budgets,
        gates=done.gates,
        sources=watcher.sources,
        since=datetime.fromtimestamp(since, UTC),
        newest_record=done.newest_record,
        torn_lines=done.torn_lines,
    )


def _look(watcher: Watcher, since: float) -> tuple[Pass, _Seen]:
    settings, seen = watcher.settings, _Seen()

    def read(index: Index) -> None:
        now = watcher.clock()
        legs = Legs.until(index, latest_credible_time(now))
        names = dict.fromkeys([*settings.oracles, *sorted({leg.oracle for leg in legs.between(since).present()})])
        oracles = [OracleStatus(name, legs, settings, since, now) for name in names]
        with_questions = legs.where(origin="application")
        consults = with_questions.where(question=None)
        seen.oracles = [oracle.report() for oracle in oracles]
        seen.escalations = list(traffic.escalations(consults.between(since), settings))
        seen.budgets = list(budgets.reports(legs, settings, now))
        capped = [(each.oracle, about) for each in seen.budgets for about in budgets.attention(each)]
        seen.has_consults = any(oracle.consults for oracle in seen.oracles)
        seen.guarded_at = index.note(GUARDED_AT)
        # A record reaches an archive only when its segment is sealed.
        lag_s = 0 if all(map(is_local, watcher.sources)) else settings.log.segment_age_s
        seen.attention = [
            *traffic.kill_switch(consults.between(since)),
            *(about for _, about in capped),
            *(each for oracle in oracles for each in oracle.attention(is_capped=oracle.name in dict(capped))),
            *(traffic.gone_silent(consults, settings, now - lag_s) if seen.has_consults else ()),
            *gates.unknown_gates(with_questions.between(since), settings),
        ]

    return watcher.run_pass(read), seen


def _unread(done: Pass, watcher: Watcher) -> list[Attention]:
    """The configuration's log is missing until a sidecar has run, and is then only empty."""
    if all(map(is_missing, watcher.sources)):
        return []
    return [
        Attention(
            f"The log cannot be judged in full: {error}.",
            "restore those segments: docs/runbook.md#oraclewatchersegmentsrefused."
            if error in done.refusals
            else "mend that, and look again. If access is refused, run this command as a user who may read the log.",
        )
        for error in done.errors
    ]


@contextmanager
def _index_directory(watcher: Watcher) -> Iterator[Path]:
    """The watcher's if this user may write there, or else the user's cache, or else one that is thrown away."""
    if shared := watcher.state or _watchers_directory(watcher):
        yield shared
    elif not all(map(is_missing, watcher.sources)) and (cache := _cache_directory()):
        yield cache
    else:
        with TemporaryDirectory() as scratch:
            yield Path(scratch)


def _watchers_directory(watcher: Watcher) -> Path | None:
    """Only its owner makes an index, since the watcher could not open one that root had left."""
    with suppress(BadInput, OSError):
        directory = (path := watcher.index_path).parent
        if path.exists():
            return directory if os.access(path, os.R_OK | os.W_OK) and os.access(directory, os.W_OK) else None
        is_in_log = directory.parent in map(Path, watcher.sources)
        holder = directory.parent if is_in_log and not directory.exists() else directory
        if holder.stat().st_uid == os.geteuid() and os.access(holder, os.W_OK):
            return directory
    return None


def _cache_directory() -> Path | None:
    with suppress(OSError, RuntimeError):
        directory = cache_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return None
