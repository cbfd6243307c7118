"""A review in progress: hands out cases, stores labels as ordinary outcomes, and sees those of other reviewers.

A label is in the log at once, but decides the next case and the end only when it is final. Otherwise a grader could
try each option, undo it, and see which one the oracle gave.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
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
from sidecar.workflows.review.opening import OpenedReview, Request, open_review
from sidecar.workflows.review.queue import Progress, Queue
from sidecar.workflows.review.sessions import Session, locked_sessions
from sidecar.workflows.review.tasks import Task, Tasks

#: The threshold to work on is chosen again after this many cases.
BATCH = 10
#: A case goes back into the pool when its grader's page has been silent for this long.
LEASE_S = 90.0
#: How long a page has to come back after it was reloaded, or the review restarted.
GRACE_S = 30.0
#: How many of a page's latest labels are not final. A review takes this many more than it needs.
UNDO_DEPTH = 3
#: A marked review that has run out looks for new consults this often.
_REREAD_S = 30.0

_outcome = msgspec.json.Decoder(OutcomeRecord).decode


class StaleTask(Exception):
    """This grader no longer holds the case, or its label is final."""


class NotAnOption(BadInput):
    """Unlike a failing disk, this is not worth another try."""


class View(NamedTuple):
    """All that a grader is told."""

    #: By the final labels alone.
    progress: Progress
    #: None at the end, or while other graders hold all that is left.
    task: Task | None
    #: By everyone, and the most that there could be.
    labels: int
    cases: int
    #: The cases whose labels this page can take back.
    undoable: list[str]


class ReviewService:
    """Not safe for threads, and any call may read the log: give it one thread of its own."""

    def __init__(self, request: Request, clock: Callable[[], float] = time.time) -> None:
        self._request, self._clock = request, clock
        #: Those of every review of this log and question, while their lock is held.
        self._sessions: list[Session] = []
        #: Their last outcome could not be synced. It may be readable, and is not stored for all that.
        self._unsynced: set[str] = set()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack as stack:
            stack.callback((tasks := Tasks()).close)
            self._tasks = tasks
            self._read_the_log()
            self._had_shipped = self.queue.progress.stage == "ships"
            # No page could reach a review that was down, so that time does not count against it.
            with locked_sessions(self._request.log.directory / plans.FOLDER) as sessions:
                for session in (
                    each for each in sessions if (each.grader, each.question) == (self._request.grader, self.question)
                ):
                    session.expires_at, session.batch = self._clock() + GRACE_S, []
            self._log = stack.enter_context(LiveLog(self._request.log))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def question(self) -> str | None:
        """None for a decision with `question`."""
        return self._request.named_question

    @property
    def queue(self) -> Queue:
        """With every label, final or not, and so not for a grader's eyes."""
        return self.opened.queue

    def view(self, session_name: str, *, goes_on: bool = False, shown: str | None = None) -> View:
        """The same case until it is labelled. Once a gate ships, there is a next one only if the grader `goes_on`.

        After a restart or a pause, the case that a page has `shown` stays its own, unless another grader took it.
        """
        with self._session(session_name) as session:
            if self._final_queue().progress.stage == "exhausted" and self._clock() - self._read_at > _REREAD_S:
                self._read_the_log()
            if session.holds and not self._is_open(session.holds):
                session.holds = None
            if not session.holds and shown:
                self._hold_if_free(session, shown)
            progress = self._final_queue().progress
            if not session.holds and (progress.stage == "labelling" or (progress.can_go_on and goes_on)):
                self._assign(session)
            task = self._tasks[session.holds] if session.holds else None
            return View(self._final_queue().progress, task, self.queue.labels, len(self.queue.rows), session.undoable)

    def label(self, session_name: str, consult_id: str, truth: Option | None) -> None:
        """None is "cannot tell". Safe to repeat. Raises StaleTask, or BadInput if the label could not be stored."""
        given = CANNOT_TELL if truth is None else truth
        with self._session(session_name) as session:
            if consult_id in self._unsynced or not same_answer(self._own_label(consult_id), given):
                is_retry = consult_id in self._unsynced and session.holds == consult_id
                if not is_retry and not self._hold_if_free(session, consult_id):
                    raise StaleTask
                if truth is not None and not self._tasks[consult_id].vocabulary.offers(truth):
                    raise NotAnOption("that is not one of the options")
                self._store(consult_id, given)
            if session.holds == consult_id:
                session.holds, session.undoable = None, [*session.undoable, consult_id][-UNDO_DEPTH:]

    def undo(self, session_name: str, consult_id: str) -> None:
        """Take this page's label back, and show its case again. Safe to repeat. Raises as `label` does."""
        with self._session(session_name) as session:
            if consult_id in session.undoable:
                if consult_id in self._unsynced or self._own_label(consult_id) is not None:
                    self._store(consult_id, UNDONE)
                    self.catch_up()
                session.undoable.remove(consult_id)
                # A label from before a restart has no task yet.
                if consult_id not in self._tasks:
                    self._read_the_log()
            if not self._hold_if_free(session, consult_id):
                raise StaleTask

    def finish(self, session_name: str) -> None:
        """Make this page's labels final."""
        with self._session(session_name) as session:
            session.undoable = []

    def leave(self, session_name: str) -> None:
        with self._session(session_name) as session:
            session.holds, session.expires_at = None, self._clock() + GRACE_S

    def final_progress(self) -> Progress | None:
        """None while a label can be undone, since the verdict may yet change."""
        with self._turn():
            return None if self._undoable_rows() else self._final_queue().progress

    def conclusion(self) -> OpenedReview:
        """Where every label so far leaves the review, as `grade` will see it."""
        self.catch_up()
        if self.queue.progress.stage == "ships" and not self._had_shipped:
            self._read_the_log()
        return self.opened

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
        #: The latest one, by the rows that it leaves unlabelled.
        self._final_queues: dict[frozenset[int], Queue] = {}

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
        if truths:
            self.opened = replace(self.opened, queue=self.queue.with_truths(truths, self._vocabulary))
            self._final_queues = {}

    def _rows_with_new_outcomes(self) -> set[int]:
        """Adds those outcomes to the rows' candidates."""
        self._follower.sources = [each for each in self._request.sources if is_local(each)]
        rows = set()
        for _, block in self._follower.new_blocks([]):
            for line in (line for line in block.split(b"\n") if b'"outcome"' in line[:40]):
                with suppress(msgspec.DecodeError, ValueError):
                    outcome = _outcome(line)
                    row = self._rows.get(outcome.consult_id or "")
                    if row is not None and outcome.question in (self.question, self.queue.grading.group.id.question):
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

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """No other review stores a label or takes a case meanwhile."""
        with locked_sessions(self._request.log.directory / plans.FOLDER) as sessions:
            live = [each for each in sessions if each.expires_at >= self._clock()]
            self._sessions = [each for each in live if each.question == self.question]
            try:
                self.catch_up()
                yield
            finally:
                sessions[:] = [*(each for each in live if each.question != self.question), *self._sessions]

    @contextmanager
    def _session(self, name: str) -> Iterator[Session]:
        with self._turn():
            grader = self._request.grader
            session = next((each for each in self._sessions if (each.grader, each.name) == (grader, name)), None)
            if session is None:
                self._sessions.append(session := Session(grader, name, question=self.question))
            session.expires_at = self._clock() + LEASE_S
            yield session

    def _undoable_rows(self) -> frozenset[int]:
        return frozenset(self._rows[id] for each in self._sessions for id in each.undoable if id in self._rows)

    def _final_queue(self) -> Queue:
        """The queue as it would be without the labels that any page can still take back."""
        if (rows := self._undoable_rows()) not in self._final_queues:
            undone = dict.fromkeys(rows, (UNDONE, None))
            self._final_queues = {rows: self.queue.with_truths(undone, self._vocabulary) if rows else self.queue}
        had_shipped, self._had_shipped = self._had_shipped, self._final_queues[rows].progress.stage == "ships"
        # Doubts about how labels are spelled take the whole log, and must not be found only after the graders left.
        if self._had_shipped and not had_shipped:
            self._read_the_log()
            return self._final_queue()
        return self._final_queues[rows]

    def _assign(self, session: Session) -> None:
        for consult_id in self._candidates(session):
            if self._hold_if_free(session, consult_id):
                return

    def _candidates(self, session: Session) -> Iterator[str]:
        """The rest of this grader's batch, and then new batches for as long as others hold all of each."""
        while session.batch:
            yield session.batch.pop(0)
        if not all(consult_id in self._tasks for consult_id in islice(self._to_label(), BATCH)):
            self._read_the_log()
        fresh = self._to_label()
        while batch := list(islice(fresh, BATCH)):
            session.batch = batch
            while session.batch:
                yield session.batch.pop(0)

    def _to_label(self) -> Iterator[str]:
        return (self._ids[row] for row in self._final_queue().to_label() if not self.queue.grading.is_settled[row])

    def _is_open(self, consult_id: str) -> bool:
        row = self._rows.get(consult_id)
        return row is not None and consult_id in self._tasks and not self.queue.grading.is_settled[row]

    def _own_label(self, consult_id: str) -> Option | None:
        row = self._rows.get(consult_id)
        return None if row is None else self.queue.truth_given(row, self._request.grader)

    def _hold_if_free(self, session: Session, consult_id: str) -> bool:
        others = (each for each in self._sessions if each is not session)
        if not self._is_open(consult_id) or any(consult_id in (each.holds, *each.undoable) for each in others):
            return False
        if session.holds and session.holds != consult_id:
            session.batch.insert(0, session.holds)
        session.holds = consult_id
        return True

    def _store(self, consult_id: str, truth: Option) -> None:
        grader, encoded = self._request.grader, msgspec.json.encode(truth)
        outcome = Outcome(consult_id=consult_id, question=self.question, grader=grader, truth=encoded)
        failures = self._log.failures
        if self._log.writer.append(outcome_lines([outcome], time.time())):
            self._unsynced.add(consult_id)
            self._log.writer.sync()
        if self._log.failures > failures:
            raise BadInput(f"cannot write to {self._request.log.directory}; the label was not stored")
        self._unsynced.discard(consult_id)
