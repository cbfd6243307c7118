"""Two models or wordings, paired on the same cases."""

from collections import Counter
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.intervals import paired_difference
from sidecar.core.labels import Vocabulary, label_key, text_of
from sidecar.evaluation.evidence.cases import NONE, Flags, Group, Ints, JoinKeys, Names, first_of_each_case
from sidecar.evaluation.grading import selection_bias, statistics
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule

_FAILURES_NAMED = 5
_MOVES_NAMED = 5


class Pairs(NamedTuple):
    a: Ints
    b: Ints
    #: The kinds of name that paired any.
    by: list[str]


def with_places(a: JoinKeys, b: JoinKeys) -> tuple[JoinKeys, JoinKeys]:
    """Places are kept only if a side has nothing else, since two files need not be in one order."""
    is_named = [any(names.any() for kind, names in side.answered.items() if kind != "place") for side in (a, b)]
    if all(is_named) or not ("place" in a.answered and "place" in b.answered):
        return _without_places(a), _without_places(b)
    if a.rows_read != b.rows_read:
        raise BadInput(
            f"the sides share no key, input or id, so they can only pair by place, but A has {a.rows_read:,} rows "
            f"and B has {b.rows_read:,}; name a column that both have with --map id=COLUMN"
        )
    return a, b


def pair(a: Names, among_a: Flags, b: Names, among_b: Flags) -> Pairs:
    """By key, then what is left by input, then by id, then by place."""
    free_a, free_b = among_a.copy(), among_b.copy()
    found_a, found_b, by = [], [], []
    for kind in (kind for kind in ("key", "input", "id", "place") if kind in a and kind in b):
        rows_a, rows_b = np.flatnonzero(free_a & (a[kind] != 0)), np.flatnonzero(free_b & (b[kind] != 0))
        _, in_a, in_b = np.intersect1d(a[kind][rows_a], b[kind][rows_b], return_indices=True)
        rows_a, rows_b = rows_a[in_a], rows_b[in_b]
        # An id may be no more than a row's number, so it cannot join what keys or inputs tell apart.
        for stronger in ("key", "input") if kind == "id" else ():
            one_lacks_it = (a[stronger][rows_a] == 0) | (b[stronger][rows_b] == 0)
            rows_a, rows_b = rows_a[one_lacks_it], rows_b[one_lacks_it]
        free_a[rows_a], free_b[rows_b] = False, False
        found_a.append(rows_a)
        found_b.append(rows_b)
        by += [kind] if len(rows_a) else []
    return Pairs(np.concatenate(found_a), np.concatenate(found_b), by)


def _without_places(join_keys: JoinKeys) -> JoinKeys:
    answered, failed = (
        {k: v for k, v in names.items() if k != "place"} for names in (join_keys.answered, join_keys.failed)
    )
    return JoinKeys(answered, failed)


class _Matched(NamedTuple):
    """Two groups' cases, each once."""

    pairs: Pairs
    keys: tuple[JoinKeys, JoinKeys]
    #: On each side, the cases that have no partner.
    alone: tuple[Flags, Flags]


def _match(a: Group, b: Group) -> _Matched:
    keys_a, keys_b = with_places(_join_keys_of(a), _join_keys_of(b))
    same_a = same_b = np.empty(0, dtype=np.int64)
    if a.candidates and b.candidates and a.id.oracle != b.id.oracle:
        # Two oracles of one consult saw the same input, which two consults with one key need not have.
        _, same_a, same_b = np.intersect1d(keys_a.answered["id"], keys_b.answered["id"], return_indices=True)
    free_a, free_b = _other_cases(a, same_a), _other_cases(b, same_b)
    order = np.lexsort((same_a, ~a.labelled[same_a]))
    once = order[first_of_each_case(a.keys[same_a[order]], a.inputs[same_a[order]])]
    rest = pair(keys_a.answered, free_a, keys_b.answered, free_b)
    free_a[rest.a], free_b[rest.b] = False, False
    by = ["consult"] * bool(len(once)) + rest.by
    pairs = Pairs(np.append(same_a[once], rest.a), np.append(same_b[once], rest.b), by)
    return _Matched(pairs, (keys_a, keys_b), (free_a, free_b))


def _other_cases(group: Group, rows: Ints) -> Flags:
    others = group.is_new.copy()
    for names in (group.keys, group.inputs):
        others &= (names == 0) | ~np.isin(names, names[rows])
    return others


class Move(msgspec.Struct):
    old: Any
    new: Any
    cases: int


class Change(msgspec.Struct):
    cases: int
    changed: int
    #: The share of cases that change, as a 95% interval that holds however often it is looked at.
    low: float
    high: float
    #: The commonest first.
    moves: list[Move]


def change(a: Group, b: Group) -> Change:
    """How often B's oracle answers otherwise than A's, whether or not the cases have outcomes."""
    return _change(a, b, _match(a, b).pairs, a.answers.oracle, b.answers.oracle)


def _change(a: Group, b: Group, pairs: Pairs, of_a: NDArray[Any], of_b: NDArray[Any]) -> Change:
    @cache
    def in_words(move: tuple[int, int]) -> tuple[str, str]:
        return str(a.label(move[0])), str(b.label(move[1]))

    old, new, (codes_a, codes_b) = of_a[pairs.a], of_b[pairs.b], _shared_codes(a, b)
    differs = codes_a[old] != codes_b[new]
    # Moves that are equally common come in this order, and not in that of the keys' hashes.
    moves = Counter(sorted(zip(old[differs].tolist(), new[differs].tolist(), strict=True), key=in_words))
    cases, changed, bar = len(old), moves.total(), 2 * statistics.ONE_IN
    return Change(
        cases,
        changed,
        low=1 - statistics.harm_bound(cases - changed, changed, bar),
        high=statistics.harm_bound(changed, cases - changed, bar),
        moves=[Move(a.label(x), b.label(y), count) for (x, y), count in moves.most_common(_MOVES_NAMED)],
    )


class Side(msgspec.Struct):
    group: dict[str, str | None]
    #: Cases that have an outcome here, and no answer on the other side.
    unpaired: int
    #: Cases that only the other side answered though this one was asked, and that side's ids for the first few.
    failed: int
    failed_ids: list[str]
    right: int
    accuracy: float | None
    #: What the gate would do to the paired rows: fixed, broken and overrides.
    gate: dict[str, int] | None


class Comparison(msgspec.Struct):
    pairs: int
    #: Of consult, key, input, id and place, those that paired any case.
    paired_by: list[str]
    #: Cases that are left out because the two sides give different truths, or because one gives none.
    truth_differs: int
    no_truth: int
    answers_changed: int
    only_a_right: int
    only_b_right: int
    mcnemar_p: float
    #: B's accuracy less A's, as a 95% interval. None if there are no pairs.
    difference: tuple[float, float] | None
    a: Side
    b: Side
    gate: dict[str, Any] | None
    #: Pairs for which the application would get another answer under the gate.
    emitted_changed: int | None
    #: B's own gate. With none, `gate` is tried on both sides.
    gate_b: dict[str, Any] | None
    #: On all paired cases, with or without a truth: the oracle's answer, and the application's under the gates.
    change: Change
    final_change: Change | None
    truths_set_aside: bool

    @property
    def is_clear(self) -> bool:
        return self.mcnemar_p < statistics.SIGNIFICANT

    @property
    def b_is_worse(self) -> bool:
        return self.is_clear and self.only_a_right > self.only_b_right


def has_chosen_truths(group: Group) -> bool:
    """They are those of one oracle's overrides, and so cannot say which of two is better."""
    return group.is_reviewed or selection_bias.follows_another_oracle(Grading(group, Rule()))


def compare(
    a: Group, b: Group, gate: Gate | None, gate_b: Gate | None = None, *, sets_truths_aside: bool = False
) -> Comparison:
    """Each case counts once. B is under A's gate unless it has its own."""
    if (first_a := _first_level(a)) is not None and (first_b := _first_level(b)) not in (None, first_a):
        raise BadInput(
            f"A numbers its levels from {first_a} and B from {first_b}, so one number means two levels. "
            "Backfill both sides with the same first_level, from a file whose answers are numbered that way"
        )
    gate, gate_b = (gate, gate_b) if gate and a.has_own_answers and b.has_own_answers else (None, None)
    pairs, (keys_a, keys_b), (alone_a, alone_b) = _match(a, b)
    matched_a, matched_b, paired_by = pairs
    codes_a, codes_b = _shared_codes(a, b)
    truth_a, truth_b = codes_a[a.answers.truth[matched_a]], codes_b[b.answers.truth[matched_b]]
    known = (truth_a != NONE) & (truth_b != NONE) & (not sets_truths_aside)
    usable = known & (truth_a == truth_b)
    rows_a, rows_b = matched_a[usable], matched_b[usable]

    emitted_a, emitted_b = _emitted(a, gate), _emitted(b, gate_b or gate)
    side_a = _side(a, rows_a, alone_a, gate, _failures(keys_a, b, keys_b, alone_b))
    side_b = _side(b, rows_b, alone_b, gate_b or gate, _failures(keys_b, a, keys_a, alone_a))
    answers_a, answers_b, truth = codes_a[a.answers.oracle[rows_a]], codes_b[b.answers.oracle[rows_b]], truth_a[usable]
    only_a, only_b = (
        int(((x == truth) & (y != truth)).sum()) for x, y in ((answers_a, answers_b), (answers_b, answers_a))
    )
    return Comparison(
        pairs=len(rows_a),
        paired_by=paired_by,
        truth_differs=int((known & ~usable).sum()),
        no_truth=int((~known).sum()),
        answers_changed=int((answers_a != answers_b).sum()),
        only_a_right=only_a,
        only_b_right=only_b,
        mcnemar_p=statistics.mcnemar(only_a, only_b),
        difference=paired_difference(only_b, only_a, len(rows_a)) if len(rows_a) else None,
        a=side_a,
        b=side_b,
        gate=gate.rule if gate else None,
        emitted_changed=int((codes_a[emitted_a[rows_a]] != codes_b[emitted_b[rows_b]]).sum()) if gate else None,
        gate_b=gate_b.rule if gate_b else None,
        change=_change(a, b, pairs, a.answers.oracle, b.answers.oracle),
        final_change=_change(a, b, pairs, emitted_a, emitted_b) if gate else None,
        truths_set_aside=sets_truths_aside,
    )


def _first_level(group: Group) -> int | None:
    """Only a score offers numbers."""
    return min((option for option in group.answers.offered if type(option) is int), default=None)


def _join_keys_of(group: Group) -> JoinKeys:
    if group.join_keys:
        return group.join_keys()
    names = {"key": group.keys, "input": group.inputs}
    return JoinKeys(names, {kind: each[:0] for kind, each in names.items()})


def _failures(join_keys: JoinKeys, other: Group, others_keys: JoinKeys, alone: Flags) -> tuple[int, list[str]]:
    """Of the other side's cases that have no partner, those that this side failed to answer."""
    every = np.ones(len(join_keys.failed["key"]), dtype=bool)
    rows = np.sort(pair(others_keys.answered, alone, join_keys.failed, every).a)
    return len(rows), [example.id for example in other.examples(rows[:_FAILURES_NAMED].tolist())]


def _shared_codes(a: Group, b: Group) -> tuple[Ints, Ints]:
    """B's labels are read as spellings of A's. The last place is for NONE."""
    of_a = Vocabulary(a.answers.labels, are_all_known=False)
    codes: dict[object, int] = {}

    def code(label: object) -> int:
        meant = of_a.answer(label)
        return codes.setdefault((text_of(meant),) if of_a.offers(meant) else label_key(meant), len(codes))

    return np.array([*map(code, a.answers.labels), NONE]), np.array([*map(code, b.answers.labels), NONE])


def _emitted(group: Group, gate: Gate | None) -> Ints:
    emitted = group.answers.own.astype(np.int64)
    if gate and gate.scalar in group.scores:
        firing = Grading(group, Rule(gate.scalar)).firing(gate)
        emitted[firing] = group.answers.oracle[firing]
    return emitted


def _side(group: Group, rows: Ints, alone: Flags, gate: Gate | None, failures: tuple[int, list[str]]) -> Side:
    grading, fired = Grading(group, Rule()), None
    if gate:
        scores = np.full(len(group), np.nan)
        scores[rows] = group.scores.get(gate.scalar, scores)[rows]
        paired = Grading(replace(group, scores={gate.scalar: scores}), Rule(gate.scalar))
        fired = {name: getattr(paired.on_rows(gate), name) for name in ("fixed", "broken", "overrides")}
    right, unpaired = int(grading.oracle_right[rows].sum()), int((alone & group.labelled).sum())
    accuracy = right / len(rows) if len(rows) else None
    return Side(group.id._asdict(), unpaired, *failures, right, accuracy, fired)
