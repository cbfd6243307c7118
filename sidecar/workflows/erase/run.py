"""An erasure from start to end: search, note, rewrite, and look again until nothing is left."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import field

from sidecar.config.settings import Settings
from sidecar.core.encodings import pretty
from sidecar.core.errors import BadInput, Exit
from sidecar.core.text import count_of
from sidecar.evaluation.evidence.fixture import ABOUT, LOCK, TARGETS
from sidecar.store import rewriting, segments
from sidecar.store.object_store import Changed, Unreachable, absolute, open_stores
from sidecar.store.plans import PlanStore
from sidecar.workflows.erase import indexes
from sidecar.workflows.erase import journal as journals
from sidecar.workflows.erase.holders import Holder, Sources, fault
from sidecar.workflows.erase.journal import Counts, Journal
from sidecar.workflows.erase.search import Search, ShowProgress
from sidecar.workflows.erase.selector import Selector
from sidecar.workflows.watch.forgetting import index_folders

#: For a sidecar to hand a segment over, and to seal or upload it.
PATIENCE_S = 10.0
#: Each takes in what was logged or uploaded during the one before.
_MOST_ROUNDS = 4
_MOST_EXAMPLES = 5

NEVER_REACHED = (
    "exports, reports and review sheets",
    "git history, backups, and logs or fixtures that were not named",
    "whatever the oracle's vendor keeps",
)


class Report(Counts, kw_only=True):
    dry_run: bool
    #: What was rewritten, or would be.
    segments: list[str] = field(default_factory=list)
    fixtures: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    #: The person's inputs that someone else sent too.
    shared_inputs: int = 0
    #: Free text in the person's records that stays, since someone else's have it too.
    shared_answers: int = 0
    #: Of the selected consults. In a dry run, the ids of a few with different keys.
    keys: int = 0
    examples: list[str] = field(default_factory=list)
    #: Consults whose inputs `--containing` could not search.
    hidden_inputs: int = 0
    #: Why the sources may still hold something.
    left: list[str] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: This erasure's, if it is unfinished.
    journal: str | None = None
    records: list[str] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        if self.left or (self.dry_run and (self.segments or self.fixtures or self.indexes or self.journal)):
            return Exit.NO
        return Exit.DEFERRED if self.hidden_inputs else Exit.YES


@dataclass(frozen=True, kw_only=True)
class Request:
    sources: Sequence[str]
    selector: Selector
    dry_run: bool
    #: The selector may be empty, or select most of the log.
    is_sure: bool
    #: With the configuration's log.dir, where an index may be that is not in a source.
    state: Path | None
    log_directory: Path | None
    #: The configuration's, which need not be among the sources.
    archive: str | None
    #: The configuration that goes with a fixture, if there is one.
    settings_for: Callable[[Path], Settings | None]


def erase(request: Request, progress: ShowProgress) -> Report:
    if request.selector.is_empty and not (request.dry_run or request.is_sure):
        raise BadInput("a selector is empty; if that is meant, add --yes")
    sources, state = Sources(request.sources), request.state
    if state and not state.is_dir():
        raise BadInput(f"--state {state}: no such directory")
    homes = list(dict.fromkeys([*sources.directories, *([state.resolve()] if state else ())])) or [Path.cwd()]
    with nullcontext() if request.dry_run else journals.alone_in(homes):
        erasure = _Erasure(request, sources, homes, progress)
        try:
            return erasure.run()
        except BadInput as error:
            if request.dry_run or not erasure.journal_path.exists():
                raise
            raise BadInput(f"{error}. The erasure is unfinished; run the same command again") from None


class _Erasure:
    def __init__(self, request: Request, sources: Sources, homes: Sequence[Path], progress: ShowProgress) -> None:
        self.request, self.sources, self.progress = request, sources, progress
        self.report = report = Report(dry_run=request.dry_run)
        self.journal = Journal.new(selector := request.selector)
        self.journal_path = self.journal.path_in(homes[0])
        # Another selector's is not taken over: it may have been stopped because it named the wrong person.
        for path, journal in journals.unfinished(homes).items():
            if journal.is_for(selector):
                self.journal_path, self.journal = path, journal
            else:
                report.not_reached.append(
                    f"the rest of another erasure, begun {journal.began:%Y-%m-%d %H:%M} UTC; run its command again, "
                    f"or give it up by deleting {path}"
                )
        seeds = sorted({plan.seed for plan in PlanStore(sources.logs).read()})
        self.search = Search(selector, self.journal, seeds, progress)
        #: What this run has erased, or would; and the holders that it could not rewrite.
        self.erased: dict[str, str] = {}
        self.faults: dict[str, str] = {}
        self.by_hand: list[str] = []

    def run(self) -> Report:
        holders = self.sources.holders()
        self.search.run(holders)
        to_erase, found = self.search.to_erase(), self.search.found
        self._name_other_copies()
        if self.report.dry_run:
            for holder, names in to_erase.items():
                self._count(holder, names)
        else:
            if to_erase and 2 * found.selected > found.consults and not (self.request.is_sure or self.journal.noted):
                raise BadInput(
                    f"this selects most of the log: {found.selected:,} of {count_of(found.consults, 'consult')}. "
                    "Nothing was erased; see what would be with --dry-run, and if that is meant, add --yes"
                )
            self._erase_until_done(holders, to_erase)
            # Their ends cannot be decompressed, so they go whatever they seem to hold.
            for partial in (each for each in holders if each.kind == "partial" and segments.is_own(each.name)):
                try:
                    rewriting.remove_partial(partial.name)
                except rewriting.InUse:
                    pass
                except OSError as error:
                    self.report.not_reached.append(f"a half-written copy of {partial.name}: {error.strerror}")
        for holder in (each for each in holders if each.kind == "fixture"):
            self._erase_beside_rows(holder.path.parent)
        self._purge_indexes()
        self._conclude()
        return self.report

    def _erase_until_done(self, holders: list[Holder], to_erase: dict[Holder, dict[str, str]]) -> None:
        for _ in range(_MOST_ROUNDS):
            if not (to_erase := {each: names for each, names in to_erase.items() if str(each) not in self.faults}):
                return
            self.journal.sources |= set(map(absolute, self.sources.named))
            self.journal.noted |= {name: kind for names in to_erase.values() for name, kind in names.items()}
            self.journal.save(self.journal_path)
            self._rewrite_all(to_erase)
            # Only what has changed is read again, unless that turns up more.
            seen, holders, before = set(holders) - set(to_erase), self.sources.holders(), self.search.found
            self.search.found = self.search.read([each for each in holders if each not in seen])
            self.search.found.kept_hashes, faults = before.kept_hashes, self.search.found.faults
            self.search.found.shared_answers = before.shared_answers
            if all(str(each) in self.faults for each in self.search.to_erase()):
                self.search.found = before
                before.faults |= faults
                return
            self.search.run(holders)
            to_erase = self.search.to_erase()
        for holder in to_erase:
            self.faults.setdefault(str(holder), f"{holder}: more of the person's records keep arriving")

    def _rewrite_all(self, to_erase: dict[Holder, dict[str, str]]) -> None:
        """Local ones first, so that what goes up from now on is erased already."""
        advance = self.progress("Erasing", len(to_erase))
        local = [each.path for each in to_erase if each.kind == "segment" and segments.is_own(each.path)]
        on_their_way = [path for path in local if _may_be_uploading(path)] if self.sources.buckets else []
        with _asking_for([path for path in local if path.suffix == segments.OPEN]):
            give_up_at = time.monotonic() + PATIENCE_S
            for holder, names in to_erase.items():
                try:
                    self._rewrite(holder, names, max(give_up_at - time.monotonic(), PATIENCE_S / 5))
                    self._count(holder, names)
                except Changed:
                    pass
                except Unreachable:
                    raise
                except rewriting.InUse as error:
                    self.faults[str(holder)] = (
                        f"{error}, and did not hand it over. If that is a sidecar of an older release, restart it"
                    )
                except (BadInput, OSError) as error:
                    self.faults[str(holder)] = fault(holder, error)
                advance()
        give_up_at = time.monotonic() + PATIENCE_S
        while any(map(_may_be_uploading, on_their_way)) and time.monotonic() < give_up_at:
            time.sleep(0.1)

    def _rewrite(self, holder: Holder, names: dict[str, str], patience_s: float) -> None:
        def change(line: bytes) -> bytes:
            return self.search.erased(line) if self.search.name(holder, line) in names else line

        if holder.bucket:
            rewriting.rewrite_stored(holder.bucket, holder.key, change)
        elif holder.kind == "partial":
            rewriting.remove_partial(holder.name, patience_s)
        elif holder.kind == "fixture":
            # It loads the whole pipeline, to replay the fixture.
            from sidecar.workflows.check.erasing import erase_rows

            def selects(line: bytes) -> bool:
                return self.search.name(holder, line) in names

            settings = self.request.settings_for(directory := holder.path.parent)
            self.report.notes += erase_rows(
                directory, selects, self.search.pseudonyms, settings, self.search.names
            ).notes
        else:
            rewriting.rewrite(holder.path, change, patience_s=patience_s)

    def _erase_beside_rows(self, fixture: Path) -> None:
        from sidecar.workflows.check.erasing import erase_graders

        selector, report = self.request.selector, self.report
        for path in filter(Path.exists, (fixture / name for name in (LOCK, TARGETS, ABOUT))):
            try:
                has_changed, text = erase_graders(path, selector.names, dry_run=report.dry_run)
            except BadInput as error:
                self.faults[str(path)] = fault(path, error)
                continue
            if has_changed:
                report.notes.append(f"{'Would erase' if report.dry_run else 'Erased'} a grader's name in {path}.")
                report.fixtures += {str(fixture)}.difference(report.fixtures)
            if all(selector.texts) and selector.is_in_file(text):
                self.by_hand.append(f"{path}: it holds the text where erasing keeps it; edit it yourself")

    def _count(self, holder: Holder, names: dict[str, str]) -> None:
        self.erased |= names
        is_fixture = holder.kind == "fixture"
        listed = self.report.fixtures if is_fixture else self.report.segments
        if (name := str(holder.path.parent if is_fixture else holder)) not in listed:
            listed.append(name)

    def _purge_indexes(self) -> None:
        request = self.request
        folders = [*index_folders(self.sources.named, request.log_directory), *filter(None, [request.state])]
        for folder in dict.fromkeys(each.resolve() for each in folders):
            try:
                self.report.indexes += indexes.purge(folder, self.search, dry_run=request.dry_run)
            except (BadInput, OSError) as error:
                self.faults[str(folder)] = fault(folder, error)

    def _name_other_copies(self) -> None:
        holders, notes = self.search.found.holders, self.report.not_reached
        for each in holders:
            if each.has_other_copy:
                notes.append(f"old versions of {each}" if each.bucket else f"other hard links to {each}")
        archived = [each for each in holders if not each.bucket and os.path.exists(segments.receipt_path(each.path))]
        if archived and not self.sources.buckets:
            notes.append(f"the archive's copy of {count_of(len(archived), 'segment')}; name the archive as a source")
        if (archive := self.request.archive) and not self.sources.covers(archive):
            notes.append(
                f"{archive}, which is not among the sources. Each run makes its own pseudonyms, so one run for each "
                "replica's log parts a consult from an outcome that another replica got by key. Erase the archive "
                "first: docs/personal-data.md#in-a-fleet"
            )

    def _conclude(self) -> None:
        report, found = self.report, self.search.found
        for kind, count in Counter(self.erased.values()).items():
            setattr(report, kind, count)
        report.shared_inputs = len(found.kept_hashes & self.search.hashes)
        report.shared_answers = sum(not each.startswith("v1:") for each in found.shared_answers)
        report.keys = sum(key is not None for key, _ in self.search.examples)
        report.examples = list(self.search.examples.values())[:_MOST_EXAMPLES] if report.dry_run else []
        report.hidden_inputs = found.hidden if self.search.selector.texts else 0
        report.not_reached += NEVER_REACHED
        report.left += [*self.faults.values(), *found.faults.values(), *self.sources.unseen()]
        for source in sorted(self.journal.sources.difference(map(absolute, self.sources.named))):
            report.left.append(f"{source}: this erasure began there too; name it as a source")
        if self.journal_path.exists():
            if report.left or report.dry_run:
                report.journal = str(self.journal_path)
            else:
                self._finish()
        # Running again would not help with these, so they do not keep the secret alive.
        for holder, count in found.foreign.items():
            report.left.append(f"{holder}: it matches in {count_of(count, 'line')}, but is no log; edit it yourself")
        report.left += self.by_hand
        for name, count in (kept := found.kept_fields + found.outlasting).items():
            report.left.append(f"the text or key is in `{name}` of {count_of(count, 'line')}, which erasing keeps")
        if kept:
            report.notes.append(
                "An answer, option, grader or drop-in question's id goes once every record that has it is selected. "
                "If they are all the person's, add their --key or --id."
            )

    def _finish(self) -> None:
        record, name, refusals = pretty(self.journal.record), self.journal.record_name, []
        for store in open_stores(_outermost(self.sources.logs), journals.FOLDER):
            try:
                store.write(name, record)
                self.report.records.append(f"{store.address}/{name}")
            except BadInput as error:
                refusals.append(f"The record of this erasure could not be stored in {error}")
        if refusals and not self.report.records:
            self.report.left += refusals
            self.report.journal = str(self.journal_path)
        else:
            self.report.notes += refusals
            journals.delete(self.journal_path)


def _outermost(logs: Iterable[str]) -> list[str]:
    """Not each replica's log below a directory."""
    all_logs = set(map(absolute, logs))
    return sorted(each for each in all_logs if all_logs.isdisjoint(map(str, Path(each).parents)))


def _may_be_uploading(path: Path) -> bool:
    """An older release uploads without the segment's lock, so the old bytes may be under way until it has a receipt."""
    sealed = segments.sealed_path(path) if path.suffix == segments.OPEN else path
    is_archiving = any(map(segments.receipted_name, segments.names(path.parent)))
    return is_archiving and not segments.receipt_path(sealed).exists()


@contextmanager
def _asking_for(unsealed: Sequence[Path]) -> Iterator[None]:
    """All at once, so that their writers hand them over side by side."""
    requests = list(map(segments.handover_path, unsealed))
    try:
        for request in requests:
            # If this fails, so does the rewrite, which says why.
            with suppress(OSError):
                request.touch(0o600)
        yield
    finally:
        for request in requests:
            with suppress(OSError):
                request.unlink()
