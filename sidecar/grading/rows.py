"""Rows to grade, in columns, whatever they were read from."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

#: In a column of labels: an abstention, or a truth that is not known.
NONE = -1

_ALWAYS_COUNTED = ("rows", "failed", "unlabelled", "duplicate", "unmatched", "torn")


class GroupId(NamedTuple):
    """Rows are pooled only when all of this is the same."""

    oracle: str | None
    decision: str | None
    question: str | None
    model: str | None
    fingerprint: str | None
    own_version: str | None

    def __str__(self) -> str:
        shown = self._replace(
            question=None if self.question == self.decision else self.question,
            fingerprint=self.fingerprint and self.fingerprint[:15],
        )
        return ", ".join(f"{name} {value}" for name, value in shown._asdict().items() if value) or "all rows"


class Example(NamedTuple):
    id: str
    input: str


class Coverage(NamedTuple):
    rows: int
    labelled: int


@dataclass(kw_only=True)
class Group:
    """The rows of one group that have an outcome, oldest first."""

    id: GroupId
    #: The answers that `own`, `oracle` and `truth` index.
    labels: Sequence[Any]
    own: Ints
    oracle: Ints
    #: NONE where an outcome says only that the emitted answer was wrong.
    truth: Ints
    #: The oracle's answer was the one emitted.
    applied: Flags
    #: NaN where the row has no such score, or can never fire.
    scores: Mapping[str, Floats]
    #: Equal for rows about the same case: see `unit_of`.
    units: NDArray[np.uint64]
    #: For each row, an index into `graders`.
    grader: Ints
    graders: Sequence[str | None]
    #: Looks up rows by position, for as long as the source is open.
    examples: Callable[[Sequence[int]], list[Example]]
    #: By reason, or for a file by whether the answers agree. Includes rows without an outcome.
    coverage: Mapping[str, Coverage]
    unlabelled_held_back: int = 0
    #: Other names under which the oracle could turn up as a grader.
    oracle_names: frozenset[str] = frozenset()
    dates: tuple[str, str] | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.own)

    def firsts(self) -> Flags:
        """The first row about each case. Repeats are not independent evidence."""
        first = np.zeros(len(self), dtype=bool)
        first[np.unique(self.units, return_index=True)[1]] = True
        return first

    def answers(self, row: int) -> tuple[Any, Any, Any]:
        """A row's own answer, oracle answer and truth."""
        own, oracle, truth = (
            None if c[row] == NONE else self.labels[c[row]] for c in (self.own, self.oracle, self.truth)
        )
        return own, oracle, truth

    def digest(self, scores: Floats) -> str:
        hashed = hashlib.sha256(repr(list(self.labels)).encode())
        for column in (self.units, self.own, self.oracle, self.truth, np.nan_to_num(scores, nan=-1)):
            hashed.update(column.astype(column.dtype.newbyteorder("<")).tobytes())
        return "sha256:" + hashed.hexdigest()


@dataclass
class Intake:
    """An account of all that was read, so that nothing is dropped silently."""

    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_ALWAYS_COUNTED, 0)))
    #: What was taken for what: role to column.
    columns: dict[str, str] = field(default_factory=dict)
    #: By reason, over all consults.
    coverage: dict[str, Coverage] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def add_coverage(by_reason: dict[str, Coverage], reason: str, more: Coverage) -> None:
    so_far = by_reason.get(reason, Coverage(0, 0))
    by_reason[reason] = Coverage(so_far.rows + more.rows, so_far.labelled + more.labelled)


def unit_of(case: str) -> int:
    """`case` is "key:" and the key; else the input's hash; else "id:" and the id. log_rows.py does the same in SQL."""
    return int(hashlib.md5(case.encode(errors="replace"), usedforsecurity=False).hexdigest()[:16], 16)
