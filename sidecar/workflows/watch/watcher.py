"""One pass: read what is new, join outcomes, run the guards, and store any withdrawal."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from sidecar.config.cascade import behind_a_gate_out_of_force
from sidecar.config.settings import Settings
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.labels import AS_WRITTEN, Spelling
from sidecar.core.outcome import DEFAULT_RULES
from sidecar.core.question import subject
from sidecar.core.records import CLOCK_SKEW_S, latest_credible_time
from sidecar.core.state import WITHDRAWALS_UNREAD, gate_state
from sidecar.core.withdrawal import Entry, GateName, Harm, Reinstatement, Withdrawal, WithdrawalStatus, minute
from sidecar.store import segments
from sidecar.store.object_store import absolute, is_local, is_missing, open_store
from sidecar.store.withdrawals import MARK_EVERY_S, WithdrawalStore
from sidecar.workflows.cures import blindness_cure, cure
from sidecar.workflows.watch import index as indexes
from sidecar.workflows.watch.control_limits import applied_by_others, override_rate, traffic_needed
from sidecar.workflows.watch.harmed import Harmed, harmed_by
from sidecar.workflows.watch.index import Index, LoggedGate
from sidecar.workflows.watch.indexing import Indexer
from sidecar.workflows.watch.judging import (
    Watched,
    ambiguous_outcomes,
    judge,
    keep_only,
    logged_gates,
    logged_misfit,
    outcomes_without_question,
)
from sidecar.workflows.watch.report import GateReport, Pass, Sample
from sidecar.workflows.watch.skew import recent_skew, skew_allowance
from sidecar.workflows.watch.sources import ArchiveReader, DirectoryReader, Progress
from sidecar.workflows.watch.tally import applied_since, certain_harm, ids_since, tally

logger = logging.getLogger(__name__)

#: Time enough for replicas to see a withdrawal, and for clocks to differ.
_TO_NOTICE_S = 30 + CLOCK_SKEW_S
_PROGRESS_EVERY_S = 10
#: Time enough for a mirror to answer, and for its segment to be uploaded once that is sealed.
_MIRROR_DUE_S = 600
#: The index's notes of when a watcher last ran on it that withdraws, and one that withdraws or keeps running.
GUARDED_AT, _FOLLOWED_AT = "guarded at", "followed at"
#: SQLite's cache. A directory is read in one batch, and an archive in many small ones.
_DIRECTORY_CACHE_MB, _ARCHIVE_CACHE_MB = 150, 24


@dataclass
class Watcher:
    settings: Settings
    #: With none, it reads the configuration's log.
    named_sources: Sequence[str] = ()
    state: Path | None = None
    withdraws: bool = True
    #: Beside what each gate's file says.
    spelling: Spelling = AS_WRITTEN
    clock: Callable[[], float] = time.time
    #: Is told of a gate whose guard fires while a pass has more to read.
    on_early_alarm: Callable[[GateReport], object] = lambda _: None
    #: Further passes will follow.
    keeps_running: bool = False
    #: It matters only to an index that is new.
    legs_kept_s: float = indexes.LEGS_KEPT_S

    def __post_init__(self) -> None:
        log = self.settings.log
        # A watcher beside a fleet has no log of its own, and must not make a directory that is a sidecar's to make.
        has_directory = log.directory.is_dir() or not (log.archive or self.named_sources)
        self._configured = [*[str(log.directory)] * has_directory, *filter(None, [log.archive])]
        self.sources = list(dict.fromkeys(self.named_sources)) or self._configured
        self.store = WithdrawalStore()
        self._readers = [
            DirectoryReader(source)
            if is_local(source)
            else ArchiveReader(open_store(source), log.segment_age_s, self._will_retry)
            for source in self.sources
        ]

    def run_pass(self, and_then: Callable[[Index], object] = lambda _: None) -> Pass:
        """Raises BadInput only if nothing could be done. `and_then` may read the index once all is in it."""
        with suppress(indexes.Damaged):
            return self._run_pass(and_then)
        return self._run_pass(and_then)

    def harmed(self, decision: str, since: float = 0, question: str | None = None) -> tuple[list[Harmed], Pass]:
        """After a pass: the overrides by this decision's gates in force that broke an answer, newest first."""
        found: list[Harmed] = []
        if not (names := [name for name in self._gates_of(decision, question) if name in self.settings.gates_in_force]):
            advice = 'give a configuration with its gate and mode = "enforce"'
            raise BadInput(f"decision {subject(decision, question)} has no gate in force; {advice}")

        def collect(index: Index) -> None:
            found[:] = (each for name in names for each in harmed_by(index, self._watched(name), since))

        done = self.run_pass(collect)
        return sorted(found, key=lambda each: each.ts, reverse=True), done

    def reinstate(self, decision: str, reason: str, question: str | None = None) -> list[GateName]:
        names = self._gates_of(decision, question)
        self._read_withdrawals()
        if unread := self.store.why_unread:
            raise BadInput(f"nothing was reinstated: {unread}")
        statuses = {name: self._status(name) for name in names}
        if not (withdrawn := [name for name, status in statuses.items() if status.withdrawal]):
            raise BadInput(
                f"no gate of decision {subject(decision, question)} is withdrawn in {', '.join(self.sources)}"
            )
        if len(questions := dict.fromkeys(self.settings.question_of(name).id for name in withdrawn)) > 1:
            raise BadInput(
                f"nothing was reinstated: the gates of several questions are withdrawn ({', '.join(questions)}),"
                " so name one with --question"
            )
        now, postdated = self._postdated(withdrawn)
        for name in withdrawn:
            entry = Entry(name, statuses[name].number, "reinstated")
            self.store.add(entry, Reinstatement(ts=now, reason=reason, excludes=postdated.get(name) or UNSET))
        if failures := self.store.replicate():
            raise BadInput(f"the reinstatement was not stored everywhere: {failures[0]}")
        return withdrawn

    def _gates_of(self, decision: str, question: str | None) -> list[GateName]:
        """With no question named, those of all."""
        configured = self.settings.decision(decision)
        questions = configured.questions.values() if question is None else [configured.question(question)]
        return [each.gate_name(oracle) for each in questions for oracle in each.gates]

    def _postdated(self, names: Sequence[GateName]) -> tuple[datetime, dict[GateName, tuple[str, ...]]]:
        """The time, and the overrides in the log that are dated later. Those would undo a reinstatement."""
        found: dict[GateName, tuple[str, ...]] = {}
        try:
            errors = (
                Watcher(self.settings, self.sources, self.state, False, self.spelling, self.clock).run_pass().errors
            )
            with self._opened() as index:
                now = self._now
                found = {n: ids_since(index, logged_gates(index, n, self._gate(n)), now.timestamp()) for n in names}
        except BadInput as error:
            errors, now = [str(error)], self._now
        if errors:
            logger.warning("overrides that are dated in the future may still count: %s", errors[0])
        return now, found

    def _run_pass(self, and_then: Callable[[Index], object]) -> Pass:
        unreached = self._read_withdrawals()
        errors = [*unreached, *self.store.faults.values(), *self._reinstatements_to_come()]
        watched, said_at = list(map(self._watched, self.settings.gates_in_force)), time.monotonic()
        while True:
            with self._opened() as index:
                progress = self._read_batch(index)
                with index.undone() if self._would_disturb_a_watcher(index, watched) else nullcontext():
                    self._judge(index, watched)
                    if not (left := sum(each.left for each in progress)):
                        and_then(index)
                        return self._conclude(index, watched, progress, errors, is_reached=not unreached)
                    for each in watched:
                        if not self._status(each.name).withdrawal and _certain_harm(index, each, progress):
                            report = self._guard(index, each, progress)
                            self._store_withdrawals()
                            self.on_early_alarm(self._as_stored(report, is_reached=not unreached))
            if time.monotonic() - said_at > _PROGRESS_EVERY_S:
                logger.info("%d archived segments are still to be read", left)
                said_at = time.monotonic()

    def _will_retry(self, index: Index) -> bool:
        """A single pass whose index is thrown away would wait in vain, and at every run."""
        return self.keeps_running or index.has_had_a_pass

    def _opened(self) -> AbstractContextManager[Index]:
        is_all_local = all(map(is_local, self.sources))
        return indexes.opened(self.index_path, _DIRECTORY_CACHE_MB if is_all_local else _ARCHIVE_CACHE_MB)

    def _read_batch(self, index: Index) -> list[Progress]:
        traffic = traffic_needed(map(self._gate, self.settings.gates_in_force))
        indexer = Indexer(index, traffic, self.clock(), self.legs_kept_s)
        progress = [reader.read(index, indexer, self.clock) for reader in self._readers]
        indexer.finish()
        return progress

    @property
    def _follows(self) -> bool:
        """Otherwise it only looks, as `sidecar status` does."""
        return self.withdraws or self.keeps_running

    def _would_disturb_a_watcher(self, index: Index, watched: list[Watched]) -> bool:
        """With other gates or flags, one that only looks would displace the figures of one that guards."""
        if self._follows or self.clock() - (index.note(_FOLLOWED_AT) or -math.inf) > 86400:
            return False
        return not set(json.loads(index.note("watched"))) <= set(map(index.number, watched))

    def _judge(self, index: Index, watched: list[Watched]) -> None:
        keep_only(index, watched)
        for each in watched:
            judge(index, each, self._gate(each.name))
        index.execute("DELETE FROM touched WHERE row > 0")
        for note, holds in ((_FOLLOWED_AT, self._follows), (GUARDED_AT, self.withdraws)):
            if holds and abs(self.clock() - (index.note(note) or -math.inf)) > MARK_EVERY_S:
                index.set_note(note, self.clock())

    def _conclude(
        self, index: Index, watched: list[Watched], progress: list[Progress], errors: list[str], *, is_reached: bool
    ) -> Pass:
        gates = [self._guard(index, each, progress) for each in watched]
        refusals = [each.refusal for each in progress if each.refusal]
        errors = [*errors, *(error for each in progress for error in each.errors), *refusals]
        # Before the index is saved, so that a full disk there holds up no withdrawal.
        errors += self._store_withdrawals()
        index.forget_what_waited_too_long(self.clock())
        unread = [error for (error,) in index.execute("SELECT error FROM unread")]
        return Pass(
            gates=[self._as_stored(gate, is_reached=is_reached) for gate in gates],
            errors=list(dict.fromkeys([*errors, *filter(None, unread)])),
            torn_lines=unread.count(None),
            newest_record=index.note("newest record") or None,
            refusals=refusals,
            refused_segments=sum(each.refused for each in progress),
            clock_skew=recent_skew(index, self.clock()),
        )

    def _store_withdrawals(self) -> list[str]:
        if not self.withdraws:
            return []
        self.store.mark_as_watched()
        return self.store.replicate()

    def _guard(self, index: Index, watched: Watched, progress: list[Progress]) -> GateReport:
        name, number = watched.name, index.number(watched)
        gate, (withdrawal, place, _) = self._gate(name), self._status(name)
        decision = self.settings.decisions[name.decision]
        due_days = decision.outcome_due_days
        if gate.agree_with:
            due_days = min(due_days, (self.settings.log.segment_age_s + _MIRROR_DUE_S) / 86400)
        found = tally(index, watched, due_by=self.clock() - due_days * 86400)
        harm = _certain_harm(index, watched, progress) if any(each.unread_until for each in progress) else found.harm
        too_late = applied_since(index, number, withdrawal.ts.timestamp() + _TO_NOTICE_S) if withdrawal else 0
        if harm and not (withdrawal and withdrawal.harm):
            ts = withdrawal.ts if withdrawal else self._now if self.withdraws else harm.reached_bar
            withdrawal = Withdrawal(
                ts=ts, harm=harm, models=gate.models, fingerprint=gate.fingerprint, question=watched.question or UNSET
            )
            if self.withdraws:
                self.store.add(Entry(name, place, "withdrawn"), withdrawal)

        own = logged_gates(index, name, gate)
        others = {
            n for n, logged in index.all_of(LoggedGate).items() if logged.shares_place_with(name, watched.question)
        }
        counts, rate = found.counts, override_rate(index, own, gate.terms.rate, watched.since)
        # Just after a reinstatement, replicas still log the withdrawal as their reason.
        misfit, unfit_for = logged_misfit(index, own, after=watched.since + _TO_NOTICE_S)
        withdrawals_error = next((f"withdrawals cannot be read: {each}" for each in self.store.faults.values()), None)
        if misfit and misfit.startswith(WITHDRAWALS_UNREAD):
            withdrawals_error = f"a sidecar could not read withdrawals{misfit.removeprefix(WITHDRAWALS_UNREAD)}"
            misfit, unfit_for = None, None
        foreseen = self.settings.question_of(name).foreseen_misfit(self.settings.oracles[name.oracle])
        misfit = foreseen or self._behind_a_withdrawn_gate(name) or misfit
        is_partly_read = self._is_partly_read(index, progress)
        blindness = found.blindness or ("unread" if is_partly_read or withdrawals_error else None)
        state = gate_state(is_withdrawn=bool(withdrawal), misfit=misfit, blindness=blindness, applied=counts.applied)
        assert state
        next_step = cure(state, self.settings, name, unfit_for, misfit)
        if blindness and not next_step:
            next_step = blindness_cure(blindness, self.settings, name, found.marked_lacking)
        spells, sample = found.worst_case.past_spells, found.sample
        return GateReport(
            **name._asdict(),
            question=watched.question,
            state=state,
            misfit=None if withdrawal else misfit,
            blindness=None if withdrawal else blindness,
            next=next_step,
            overdue=found.worst_case.overdue,
            not_due=found.not_due,
            outcome_due_days=due_days,
            blind_since=found.worst_case.blind_since,
            past_blind_spells=len(spells),
            last_blind_spell=spells[-1] if spells else None,
            **counts._asdict(),
            evidence=found.evidence,
            max_harm=gate.harm_limit,
            rule=UNSET if watched.rule == "max_harm" else watched.rule,
            agree_with=gate.agree_with.oracle if gate.agree_with else UNSET,
            sample=Sample(sample.fixed, sample.broken, sample.pending) if gate.ignores_own_answer else UNSET,
            harm_to_withdrawal=found.harm_to_withdrawal(gate.harm_limit),
            override_rate=rate and rate.last,
            band=rate and (rate.low, rate.high),
            out_of_band=bool(rate and rate.is_outside_limits and not withdrawal),
            withdrawal=withdrawal,
            harm_without_pending=None if withdrawal else found.harm_without_pending,
            overdue_repeats=found.overdue_repeats or UNSET,
            withdrawals_error=withdrawals_error or UNSET,
            outcome_rules=UNSET if watched.outcome_rules == DEFAULT_RULES else watched.outcome_rules,
            is_stored=True,
            applied_while_withdrawn=too_late,
            applied_by_other_gates=applied_by_others(index, own, others - own.keys()),
            is_partly_read=is_partly_read or UNSET,
            ambiguous_outcomes=ambiguous_outcomes(index, watched) or UNSET,
            outcomes_without_question=outcomes_without_question(index, watched, decision.questions) or UNSET,
        )

    def _behind_a_withdrawn_gate(self, name: GateName) -> str | None:
        """The log says so only once a case has come. Takes a gate that fits its place."""
        question = self.settings.question_of(name)
        for oracle, _ in self._gate(name).after or ():
            if self._status(question.gate_name(oracle)).withdrawal:
                return behind_a_gate_out_of_force(oracle, "is withdrawn")
        return None

    def _is_partly_read(self, index: Index, progress: list[Progress]) -> bool:
        return (
            any(each.unread_until or each.errors or each.refused for each in progress)
            or any(reader.unreached for reader in self._readers)
            or index.execute("SELECT 1 FROM unread WHERE error NOT NULL").fetchone() is not None
        )

    def _reinstatements_to_come(self) -> Iterator[str]:
        for name in self.settings.gates_in_force:
            if (found := self._status(name).reinstatement) and found.ts.timestamp() > latest_credible_time(
                self.clock()
            ):
                whose = subject(name.decision, self.settings.question_of(name).name)
                yield f"{whose} is not guarded until {minute(found.ts)}, the time on its reinstatement"

    def _status(self, name: GateName) -> WithdrawalStatus:
        return self.store.known.status(name, self.settings.former_id)

    def _gate(self, name: GateName) -> Gate:
        return self.settings.question_of(name).gates[name.oracle]

    def _watched(self, name: GateName) -> Watched:
        decision, known = self.settings.decisions[name.decision], self.store.known
        gate, reinstatement = self._gate(name), known.status(name).reinstatement
        since, replaced = reinstatement.ts.timestamp() if reinstatement else 0.0, known.last_of_another(name)
        reference = self.settings.oracles.get(gate.agree_with.oracle) if gate.agree_with else None
        return Watched(
            name,
            self.settings.question_of(name).name,
            gate.harm_limit,
            gate.terms.strata,
            gate.terms.spelling.overlaid_with(self.spelling),
            decision.review_share,
            since,
            replaced.timestamp() if replaced else 0,
            gate.terms.outcome_rules,
            (reinstatement and reinstatement.excludes) or (),
            gate.limit_name,
            gate.agree_with,
            reference.pinned_models if reference else (),
        )

    def _read_withdrawals(self) -> list[str]:
        """A replica's directory may have appeared since last time. Says why any may be out of reach."""
        places = [place for place in self._configured if not is_local(place) or Path(place).is_dir()]
        unreached: list[str] = []
        for reader in self._readers:
            reader.begin_pass()
            places += reader.logs
            unreached += reader.unreached
        self.store.move_to(places)
        self.store.read_all()
        return unreached if places or not self.withdraws else ["no source is a log that could hold a withdrawal"]

    def _as_stored(self, gate: GateReport, *, is_reached: bool) -> GateReport:
        withdrawal = self._status(gate.name).withdrawal
        is_stored = (
            is_reached and withdrawal is not None and self.store.is_stored(self.store.known.entry_of(withdrawal))
        )
        return replace(gate, is_stored=not gate.withdrawal or is_stored)

    @property
    def index_path(self) -> Path:
        """Beside the log, so that it goes when the log does."""
        sources = sorted(map(absolute, self.sources))
        name = f"index-{indexes.LAYOUT}-{indexes.hashed(repr(sources)).hex()[:12]}.sqlite"
        if self.state:
            return self.state / name
        if directory := next((Path(each) for each in self.sources if Path(each).is_dir()), None):
            return directory / segments.WATCH_FOLDER / name
        if missing := [each for each in self.sources if is_missing(each)]:
            raise BadInput(f"{missing[0]}: no such file or directory")
        return self.settings.log.directory.with_name(f"{self.settings.log.directory.name}-watch") / name

    @property
    def _now(self) -> datetime:
        return datetime.fromtimestamp(self.clock(), UTC)


def _certain_harm(index: Index, watched: Watched, progress: list[Progress]) -> Harm | None:
    """While segments are unread, only harm that they cannot explain away withdraws a gate."""
    unread_until = max((each.unread_until for each in progress if each.unread_until), default=math.inf)
    return certain_harm(index, watched, after=unread_until + skew_allowance(index))
