"""A review in progress: hands out cases, stores labels as ordinary outcomes, and sees those of other reviewers."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from sidecar.core.effect import CANNOT_TELL, UNDONE
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.core.outcome import Candidate, Outcome, batch_at, standing_outcome
from sidecar.core.question import Option, same_answer
from sidecar.core.records import OutcomeRecord, outcome_lines
from sidecar.store import plans
from sidecar.store.following import Follower
from sidecar.store.log import LiveLog
from sidecar.store.object_store import is_local
from sidecar.store.reading import Skipped
from sidecar.workflows.review.opening import OpenedReview, ReviewRequest, open_review
from sidecar.workflows.review.queue import Progress, Queue
from sidecar.workflows.review.tasks import Task, Tasks

#: The threshold to work on is chosen again after this many cases.
BATCH = 10
#: A case goes back into the pool when its grader's page has been silent for this long.
LEASE_S = 90.0
#: A marked review that has run out looks for new consults this often.
_REREAD_S = 30.0

_outcome = msgspec.json.Decoder(OutcomeRecord).decode


class Leases:
    """File locks that keep two review processes from handing out one case. They end with their process."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._held: dict[str, int] = {}

    def take(self, consult_id: str) -> bool:
        if consult_id in self._held:
            return False
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path := self._path(consult_id), os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise BadInput(f"cannot write to {self._directory}: {error.strerror}") from None
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have deleted the file between our opening and our locking it.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                self._held[consult_id] = descriptor
                return True
        os.close(descriptor)
        return False

    def release(self, consult_id: str) -> None:
        if (descriptor := self._held.pop(consult_id, None)) is not None:
            self._path(consult_id).unlink(missing_ok=True)
            os.close(descriptor)

    def close(self) -> None:
        for consult_id in list(self._held):
            self.release(consult_id)

    def _path(self, consult_id: str) -> Path:
        return self._directory / f".lease-{hashlib.sha256(consult_id.encode()).hexdigest()[:24]}"


class StaleTask(Exception):
    """The label is for a case that this grader no longer holds."""


class NotAnOption(BadInput):
    """Unlike a failing disk, this is not worth another try."""


class View(NamedTuple):
    """All that a grader is told."""

    progress: Progress
    #: None at the end, or while other graders hold all that is left.
    task: Task | None
    #: By everyone, and the most that there could be.
    labels: int
    cases: int


@dataclass
class _Session:
    """One grader's page."""

    seen_at: float
    holds: str | None = None
    batch: list[str] = field(default_factory=list)


class ReviewService:
    """Not safe for threads, and any call may read the log: give it one thread of its own."""

    def __init__(self, request: ReviewRequest, clock: Callable[[], float] = time.monotonic) -> None:
        self._request, self._clock = request, clock
        self._sessions: dict[str, _Session] = {}
        #: Their last outcome could not be synced. It may be readable, and is not stored for all that.
        self._unsynced: set[str] = set()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack as stack:
            stack.callback((tasks := Tasks()).close)
            stack.callback((leases := Leases(self._request.log.directory / plans.FOLDER)).close)
            self._tasks, self._leases = tasks, leases
            self._read_the_log()
            self._log = stack.enter_context(LiveLog(self._request.log))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def queue(self) -> Queue:
        return self.opened.queue

    def view(self, session_name: str, *, goes_on: bool = False, shown: str | None = None) -> View:
        """The same case until it is labelled. Once a gate ships, there is a next one only if the grader `goes_on`.

        After a restart or a pause, the case that a page has `shown` stays its own, unless another grader took it.
        """
        session = self._session(session_name)
        self.catch_up()
        if self.queue.progress.stage == "exhausted" and self._clock() - self._read_at > _REREAD_S:
            self._read_the_log()
        if session.holds and not self._is_open(session.holds):
            self._release(session)
        if not session.holds and shown:
            self._hold_if_open(session, shown)
        progress = self.queue.progress
        if not session.holds and (progress.stage == "labelling" or (progress.can_go_on and goes_on)):
            self._assign(session)
        task = self._tasks[session.holds] if session.holds else None
        return View(self.queue.progress, task, self.queue.labels, len(self.queue.rows))

    def label(self, session_name: str, consult_id: str, truth: Option | None) -> None:
        """None is "cannot tell". Safe to repeat. Raises StaleTask, or BadInput if the label could not be stored."""
        session, given = self._session(session_name), CANNOT_TELL if truth is None else truth
        self.catch_up()
        if consult_id not in self._unsynced and same_answer(self._own_label(consult_id), given):
            return
        # After a restart or a long pause, the page still shows a case that nobody holds.
        if session.holds != consult_id and not self._hold_if_open(session, consult_id):
            raise StaleTask
        if truth is not None and not self._tasks[consult_id].vocabulary.offers(truth):
            raise NotAnOption("that is not one of the options")
        self._store(consult_id, given)
        self._release(session)

    def undo(self, session_name: str, consult_id: str) -> None:
        """Take this grader's label back, and show its case again. Safe to repeat. Raises as `label` does."""
        session = self._session(session_name)
        self.catch_up()
        if consult_id in self._unsynced or self._own_label(consult_id) is not None:
            self._hold(session, consult_id)
            self._store(consult_id, UNDONE)
            self.catch_up()
            # A label from before a restart has no task yet.
            if consult_id not in self._tasks:
                self._read_the_log()
        elif session.holds != consult_id and not self._hold_if_open(session, consult_id):
            raise StaleTask

    def leave(self, session_name: str) -> None:
        if session := self._sessions.pop(session_name, None):
            self._release(session)

    def expire(self) -> None:
        """Call it every few seconds, since a reviewer in another process cannot."""
        for name in [name for name, session in self._sessions.items() if self._clock() - session.seen_at > LEASE_S]:
            self.leave(name)

    def _read_the_log(self) -> None:
        self._must_reread = True
        # The cursor is set first, so that a label which is stored meanwhile is seen twice and not never.
        self._follower = Follower([each for each in self._request.sources if is_local(each)], Skipped())
        with suppress(BadInput):
            for _ in self._follower.new_blocks([]):
                pass
        self.opened: OpenedReview = open_review(self._request, self._tasks)
        # Reading the log again must not draw yet another plan.
        if self._request.starts_afresh:
            self._request = replace(self._request, starts_afresh=False, wants_plan=True)
        self._ids, self._rows = self.opened.ids, {id: row for row, id in self.opened.ids.items()}
        self._read_at, self._must_reread = self._clock(), False

    def catch_up(self) -> None:
        """Takes in new truths that name a consult's id. Other outcomes count once the log is read again.

        Our own labels also come back by this way, so that the figures are those of the log.
        """
        if self._must_reread:
            self._read_the_log()
        group, truths = self.queue.grading.group, dict[int, tuple[Any, str | None]]()
        for row in self._rows_with_new_outcomes():
            by_age = sorted(self.opened.candidates[row].items(), key=lambda entry: (entry[1].batch, entry[0]))
            candidates = [candidate for _, candidate in by_age]
            standing = standing_outcome(candidates, group.outcome_rules, self._vocabulary, group.names_of_the_oracle)
            if standing is None or standing.is_self_graded:
                continue
            if standing.disputed and group.outcome_rules.conflicts == "refuse":
                # That refuses as opening the review would, and goes on doing so until the dispute is mended.
                self._read_the_log()
                return
            if self._vocabulary.label((chosen := candidates[standing.place]).truth) is not None:
                truths[row] = chosen.truth, chosen.grader
        if not truths:
            return
        had_shipped = self.queue.progress.stage == "ships"
        self.opened = replace(self.opened, queue=self.queue.with_truths(truths, self._vocabulary))
        # Doubts about how labels are spelled take the whole log, and must not be found only after "it ships".
        if self.queue.progress.stage == "ships" and not had_shipped:
            self._read_the_log()

    def _rows_with_new_outcomes(self) -> set[int]:
        """Adds those outcomes to the rows' candidates."""
        self._follower.sources = [each for each in self._request.sources if is_local(each)]
        rows = set()
        for _, block in self._follower.new_blocks([]):
            for line in (line for line in block.split(b"\n") if b'"outcome"' in line[:40]):
                with suppress(msgspec.DecodeError, ValueError):
                    outcome = _outcome(line)
                    row = self._rows.get(outcome.consult_id or "")
                    if row is not None and outcome.question in (None, self._request.decision.name):
                        truth, ts = msgspec.json.decode(outcome.truth), datetime.fromisoformat(outcome.ts).timestamp()
                        judged = datetime.fromisoformat(outcome.judged).timestamp() if outcome.judged else None
                        self.opened.candidates[row][outcome.id] = Candidate(
                            outcome.grader, truth, outcome.correct, batch=batch_at(ts, judged)
                        )
                        rows.add(row)
        return rows

    @property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.queue.grading.group.answers.offered, spelling=self._request.query.read_options.spelling)

    def _session(self, name: str) -> _Session:
        session = self._sessions.setdefault(name, _Session(self._clock()))
        session.seen_at = self._clock()
        self.expire()
        return session

    def _assign(self, session: _Session) -> None:
        for consult_id in self._candidates(session):
            if self._hold_if_open(session, consult_id):
                return

    def _candidates(self, session: _Session) -> Iterator[str]:
        """The rest of this grader's batch, and then new batches for as long as others hold all of each."""
        while session.batch:
            yield session.batch.pop(0)
        if not all(self._ids[row] in self._tasks for row in islice(self.queue.to_label(), BATCH)):
            self._read_the_log()
        fresh = map(self._ids.__getitem__, self.queue.to_label())
        while batch := list(islice(fresh, BATCH)):
            session.batch = batch
            while session.batch:
                yield session.batch.pop(0)

    def _is_open(self, consult_id: str) -> bool:
        row = self._rows.get(consult_id)
        return row is not None and consult_id in self._tasks and not self.queue.grading.is_settled[row]

    def _own_label(self, consult_id: str) -> Option | None:
        row = self._rows.get(consult_id)
        return None if row is None else self.queue.truth_given(row, self._request.grader)

    def _hold_if_open(self, session: _Session, consult_id: str) -> bool:
        if self._is_open(consult_id) and self._hold(session, consult_id):
            # Another process may have labelled it just before it let go.
            self.catch_up()
            if self._is_open(consult_id):
                return True
            self._release(session)
        return False

    def _hold(self, session: _Session, consult_id: str) -> bool:
        if taken := self._leases.take(consult_id):
            if session.holds:
                session.batch.insert(0, session.holds)
            self._release(session)
            session.holds = consult_id
        return taken

    def _release(self, session: _Session) -> None:
        if session.holds:
            self._leases.release(session.holds)
        session.holds = None

    def _store(self, consult_id: str, truth: Option) -> None:
        outcome = Outcome(consult_id=consult_id, grader=self._request.grader, truth=msgspec.json.encode(truth))
        failures = self._log.failures
        if self._log.writer.append(outcome_lines([outcome], time.time())):
            self._unsynced.add(consult_id)
            self._log.writer.sync()
        if self._log.failures > failures:
            raise BadInput(f"cannot write to {self._request.log.directory}; the label was not stored")
        self._unsynced.discard(consult_id)
