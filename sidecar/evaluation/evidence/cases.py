"""The table of cases: one group's consults in columns, labelled or not, whatever they were read from."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sidecar.core.answer import SCALARS, Scalar
from sidecar.core.case import input_hash as input_hash
from sidecar.core.case import key_hash as key_hash
from sidecar.core.case import representatives
from sidecar.core.effect import Effect
from sidecar.core.labels import text_of
from sidecar.core.measurement import MeasurementKey
from sidecar.core.outcome import DEFAULT_RULES, Candidate, OutcomeRules
from sidecar.core.plan import Plan
from sidecar.core.records import latest_credible_time
from sidecar.core.withdrawal import Probation
from sidecar.evaluation.evidence.extras import Spending, Values
from sidecar.evaluation.tables.shape import Condition

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
#: What rows go by: their `key`, `input` and `id` and, in a file, their `place`. 0 where a row has none.
Names = Mapping[str, Hashes]
#: From, and until before. None leaves that end open.
Period = tuple[datetime | None, datetime | None]

#: An abstention; or a truth, an effect or a time that is not known.
NONE = -1

_LEAST_TO_TELL = 3


class Example(NamedTuple):
    id: str
    input: str


class JoinKeys(NamedTuple):
    """What a comparison pairs by: the names of a group's rows, and of the rows that its oracle failed to answer."""

    answered: Names
    failed: Names
    #: For users' files: how many places there are.
    rows_read: int = 0


class Failures(NamedTuple):
    """The rows that a group's oracle did not answer. The columns are as in `Columns`."""

    keys: Hashes = np.empty(0, dtype=np.uint64)
    inputs: Hashes = np.empty(0, dtype=np.uint64)
    times: Ints = np.empty(0, dtype=np.int64)

    def among(self, rows: Flags) -> "Failures":
        return Failures(self.keys[rows], self.inputs[rows], self.times[rows])


@dataclass(kw_only=True)
class Answers:
    """What each row's answers and outcome mean."""

    #: What `own`, `oracle`, `truth` and `ruled_out` index.
    labels: Sequence[Any]
    own: NDArray[np.int32]
    oracle: NDArray[np.int32]
    truth: NDArray[np.int32]
    ruled_out: NDArray[np.int32]
    #: An Effect, or NONE where there is no outcome.
    effect: NDArray[np.int8]
    #: A gate that fired would replace the own answer.
    is_override: Flags
    #: The truth is a label that cannot be placed, and may be another name for the own answer, or for the oracle's.
    may_mean_own: Flags
    may_mean_oracle: Flags
    #: Those labels, the commonest first.
    unplaced: Sequence[str] = ()
    #: Each own answer that cannot be placed, with each class that it may be another name for.
    own_meanings: Sequence[tuple[int, int]] = ()
    #: The options, where they are known.
    offered: Sequence[Any] = ()
    notes: Sequence[str] = ()
    #: Only where own answers were taken to abstain: the rows that have one, and the effect of replacing it.
    had_own: Flags | None = None
    effect_on_own: NDArray[np.int8] | None = None

    def read_against_the_oracle(self) -> Self:
        harmful = self.may_mean_own & (self.effect != Effect.AGREEMENT)
        return replace(self, effect=np.where(harmful, np.int8(Effect.HARMFUL), self.effect))

    def read_own_as(self, classes: Mapping[int, int]) -> Self:
        """With each of these own answers taken for another name of a class."""
        meant = np.append(np.arange(len(self.labels)), NONE)
        meant[list(classes)] = list(classes.values())
        own = meant[self.own].astype(np.int32)
        renamed = (own != self.own) & (self.effect != NONE)
        effect = np.where(renamed & (own == self.truth), np.int8(Effect.HARMFUL), self.effect)
        return replace(
            self, own=own, effect=np.where(renamed & (own == self.oracle), np.int8(Effect.AGREEMENT), effect)
        )

    def read_as_both_wrong(self, rows: Flags) -> Self:
        return replace(self, effect=np.where(rows, np.int8(Effect.BOTH_WRONG), self.effect))

    def read_for_the_oracle(self, rows: Flags) -> Self:
        effect = np.where(rows & (self.effect != Effect.AGREEMENT), np.int8(Effect.BENEFICIAL), self.effect)
        return replace(self, effect=effect, truth=np.where(rows, self.oracle, self.truth))


class Loss(IntEnum):
    """What has been removed from a consult's record. Each includes those before it."""

    NOTHING = 0
    #: Its input, by age.
    CONTENT = 1
    #: It was erased.
    IDENTITY = 2
    #: It had tags, so that its segment is no longer known.
    TAGS = 3


@dataclass(kw_only=True)
class Columns:
    """What a log, a file and a fixture all say about the rows of one group, oldest first."""

    id: MeasurementKey
    #: False for a file of predictions, which can show accuracy but no effect.
    has_own_answers: bool = True
    #: The oracle's answer was the one emitted.
    applied: Flags
    #: For a mirror or a later oracle: the rows where the oracle that it mirrors or follows gave an override.
    mirrors_an_override: Flags | None = None
    #: NaN where the row has no such score or, in a `Group`, can never fire.
    scores: Mapping[str, Floats]
    #: From `key_hash` and `input_hash`; 0 where the row has none. A row that has neither has its id for a key.
    keys: Hashes
    inputs: Hashes
    #: Only from a log: each row's `Loss`; and by their key and input, where each seed had put erased cases.
    loss: NDArray[np.int8] | None = None
    places: Mapping[tuple[int, int], Mapping[str, str]] = field(default_factory=dict)
    #: How many rows have neither a key nor an input.
    unidentified: int = 0
    #: Looks up the rows' names, for as long as the source is open. None where `keys` and `inputs` are all there is.
    join_keys: Callable[[], JoinKeys] | None = None
    #: Rows were left out, and the times of the rest, as in a fixture.
    is_excerpt: bool = False
    #: Microseconds since 1970. In a `Group`, NONE for a backfill, whose time is not that of the traffic.
    times: Ints
    #: For each row, an index into `graders`.
    grader: Ints
    graders: Sequence[str | None]
    #: Looks up rows by position, for as long as the source is open.
    examples: Callable[[Sequence[int]], list[Example]]
    #: The same for all the outcomes of each row, by their ids, oldest first. Only a log has them.
    candidates: Callable[[Sequence[int]], list[dict[str, Candidate]]] | None = None
    #: Other names under which the oracle could turn up as a grader.
    oracle_names: frozenset[str] = frozenset()
    #: How many replies named no model, and where those came from.
    assumed_models: int = 0
    host: str | None = None
    dates: tuple[str, str] | None = None
    #: A review chose which rows have an outcome, so they say nothing of accuracy.
    is_reviewed: bool = False
    #: Only those that were asked for.
    extras: Mapping[str, Values] = field(default_factory=dict)
    spending: Spending = field(default_factory=Spending)
    failures: Failures = field(default_factory=Failures)
    #: The rows are only those that these gates pass on: each one's `cascade_id`, by oracle and in order.
    after: Mapping[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class Group(Columns):
    """The rows of one group, with what their answers and outcomes mean."""

    answers: Answers
    #: By which its outcomes were chosen.
    outcome_rules: OutcomeRules = DEFAULT_RULES
    notes: list[str] = field(default_factory=list)
    #: What withdrawals of earlier gates ask, and whether rows from before them are here all the same.
    probation: Probation = field(default_factory=Probation)
    has_withdrawn_rows: bool = False
    #: Under a review: its plan, and the rows of its pool in the order in which they count.
    plan: Plan | None = None
    pool: Ints | None = None
    #: For each row, the block of the pool that it is in, or NONE.
    blocks: Ints | None = None
    #: The rows of its pool that do not count, since their inputs aged out.
    is_passed_over: Flags | None = None
    #: The conditions that kept only part of the traffic.
    selection: tuple[Condition, ...] = ()
    #: In seconds since 1970.
    read_at: float = field(default_factory=time.time)

    def __len__(self) -> int:
        return len(self.applied)

    @cached_property
    def scalars(self) -> list[Scalar]:
        """Those that some row has."""
        return [name for name in SCALARS if name in self.scores and not np.isnan(self.scores[name]).all()]

    @property
    def default_scalar(self) -> Scalar:
        return next(iter(self.scalars), SCALARS[0])

    @property
    def names_of_the_oracle(self) -> tuple[str | None, ...]:
        return self.id.model, self.id.oracle, *self.oracle_names

    def take(self, rows: Ints) -> Self:
        """Only the rows at these places. What was worked out about labels from all of them stands."""
        answers = replace(self.answers, **_columns(self.answers, rows))

        def join_keys() -> JoinKeys:
            assert self.join_keys
            whole = self.join_keys()
            return whole._replace(answered={kind: names[rows] for kind, names in whole.answered.items()})

        def candidates(places: Sequence[int]) -> list[dict[str, Candidate]]:
            assert self.candidates
            return self.candidates(rows[list(places)].tolist())

        return replace(
            self,
            **_columns(self, rows),
            candidates=candidates if self.candidates else None,
            answers=answers,
            scores={name: scores[rows] for name, scores in self.scores.items()},
            extras={name: cells[rows] for name, cells in self.extras.items()},
            examples=lambda places: self.examples(rows[list(places)].tolist()),
            join_keys=join_keys if self.join_keys else None,
            pool=None if self.pool is None else _places_among(rows, self.pool),
            unidentified=min(self.unidentified, len(rows)),
            assumed_models=min(self.assumed_models, len(rows)),
            dates=dates_of(self.times[rows], answers.effect != NONE) or self.dates,
        )

    def has_lost(self, loss: Loss) -> Flags:
        return np.zeros(len(self), dtype=bool) if self.loss is None else self.loss >= loss.value

    def without_passed_over(self, rows: Ints) -> Ints:
        return rows if self.is_passed_over is None else rows[~self.is_passed_over[rows]]

    @cached_property
    def labelled(self) -> Flags:
        labelled: Flags = self.answers.effect != NONE
        return labelled

    @cached_property
    def labelled_rows(self) -> int:
        return int(self.labelled.sum())

    @cached_property
    def is_new(self) -> Flags:
        """The rows that stand for their cases in a test."""
        return _represent_cases(self.keys, self.inputs, self.labelled, newest=False)

    @cached_property
    def is_first(self) -> Flags:
        """The first row of each case, whichever have an outcome."""
        return first_of_each_case(self.keys, self.inputs)

    @cached_property
    def failed_cases(self) -> int:
        """Those of which no row has an answer."""
        if not len(self.failures.keys):
            return 0
        keys, inputs = np.append(self.keys, self.failures.keys), np.append(self.inputs, self.failures.inputs)
        return int(first_of_each_case(keys, inputs)[len(self) :].sum())

    @property
    def all_cases(self) -> int:
        return int(self.is_first.sum()) + self.failed_cases

    @cached_property
    def is_dated_ahead(self) -> Flags:
        """A clock was wrong, so such a row may be of any age."""
        return self.times > int(latest_credible_time(self.read_at) * 1e6)

    @property
    def rows_on_probation(self) -> Ints:
        """Those that a new gate may be earned on."""
        if (since := self.probation.since) is None:
            return np.arange(len(self))
        return np.flatnonzero((self.times > since.timestamp() * 1e6) & ~self.is_dated_ahead)

    def since_withdrawal(self) -> Self:
        """Only the rows on probation, and the failures among them."""
        since = self.probation.since
        failures = self.failures.among(self.failures.times > since.timestamp() * 1e6) if since else self.failures
        return replace(self, failures=failures).take(self.rows_on_probation)

    def newest_of_each_case(self, rows: Ints) -> Ints:
        """Those of these rows that stand for their cases in a guard."""
        return rows[_represent_cases(self.keys[rows], self.inputs[rows], self.labelled[rows], newest=True)]

    def label(self, code: int) -> Any:
        return None if code == NONE else self.answers.labels[code]

    def class_scored_alone(self, scalar: str) -> int | None:
        """Of two answers, the one for which this scalar is high while it is low for the other: its probability."""
        scores = self.scores.get(scalar, np.full(len(self), np.nan))
        scored, oracle = ~np.isnan(scores), self.answers.oracle
        # Among agreements alone, since an honest oracle may well be unsure whenever it differs.
        among = scored & ~self.answers.is_override if self.has_own_answers else scored
        if len(answers := np.unique(oracle[scored]).tolist()) != 2:
            return None
        for low, high in (answers, answers[::-1]):
            lows, highs = scores[among & (oracle == low)], scores[among & (oracle == high)]
            if min(len(lows), len(highs)) < _LEAST_TO_TELL:
                return None
            if np.median(lows) < 0.5 <= np.median(highs) and np.quantile(lows, 0.98) <= np.quantile(highs, 0.02):
                return int(high)
        return None

    def digest(self, scores: Floats) -> str:
        """Of the labelled rows."""
        answers, rows = self.answers, self.labelled
        texts = np.array([key_hash(text_of(label)) for label in answers.labels] + [0], dtype=np.uint64)
        named = (texts[codes[rows]] for codes in (answers.own, answers.oracle, answers.truth))
        hashed = hashlib.sha256()
        for column in (self.keys[rows], self.inputs[rows], *named, np.nan_to_num(scores[rows], nan=-1)):
            hashed.update(column.astype(column.dtype.newbyteorder("<")).tobytes())
        return "sha256:" + hashed.hexdigest()


def _columns(table: Answers | Group, rows: Ints) -> dict[str, Any]:
    values = {each.name: getattr(table, each.name) for each in fields(table)}
    return {name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray) and name != "pool"}


def _places_among(rows: Ints, wanted: Ints) -> Ints:
    order = np.argsort(rows, kind="stable")
    return order[np.searchsorted(rows, wanted[np.isin(wanted, rows)], sorter=order)]


def moment(micros: int) -> datetime:
    return datetime.fromtimestamp(micros / 1e6, UTC)


def dates_of(times: Ints, labelled: Flags) -> tuple[str, str] | None:
    """The first and last day of the labelled rows or, if there are none, of all."""
    known = times[(times != NONE) & (labelled if labelled.any() else True)]
    return (f"{moment(int(known.min())):%Y-%m-%d}", f"{moment(int(known.max())):%Y-%m-%d}") if len(known) else None


def is_repeated(hashes: Hashes) -> Flags:
    # Sorting values is far quicker than sorting places.
    ordered = np.sort(hashes)
    return np.isin(hashes, ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)])


def first_of_each_case(keys: Hashes, inputs: Hashes) -> Flags:
    return _represent_cases(keys, inputs, np.zeros(len(keys), dtype=bool), newest=False)


def _represent_cases(keys: Hashes, inputs: Hashes, labelled: Flags, *, newest: bool) -> Flags:
    """A row that shares neither its key nor its input is a case of its own, so only the others are put to the rule."""
    chosen: Flags = ~(is_repeated(keys) | is_repeated(inputs))
    rows = np.flatnonzero(~chosen)
    cases = list(zip(keys[rows].tolist(), inputs[rows].tolist(), strict=True))
    chosen[rows[representatives(cases, labelled[rows].tolist(), newest=newest)]] = True
    return chosen
