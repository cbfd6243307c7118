"""The truth that an outcome gives, and the effect of an override."""

from collections.abc import Collection
from enum import IntEnum
from typing import Any, NamedTuple

from sidecar.core.labels import Vocabulary, fold

#: Two truths that are no answer, unless a question offers them. The second takes a label back.
CANNOT_TELL, UNDONE = "cannot tell", "(undone)"


class Truth(NamedTuple):
    #: The right answer, or None if the outcome does not say which it is.
    answer: Any = None
    #: Failing that, the answer that it says was wrong.
    ruled_out: Any = None
    cannot_tell: bool = False


def truth_of(given: Any, correct: bool | None, emitted: Any, vocabulary: Vocabulary) -> Truth | None:
    """What an outcome's `truth` and `correct` come to, or None if they say nothing."""
    if (answer := vocabulary.label(given)) is not None:
        reserved = None if vocabulary.offers(answer) or not isinstance(answer, str) else fold(answer)
        return None if reserved == UNDONE else Truth(cannot_tell=True) if reserved == CANNOT_TELL else Truth(answer)
    if correct is None:
        return None
    emitted = vocabulary.answer(emitted)
    if correct:
        return Truth(emitted)
    if vocabulary.are_all_known and len(vocabulary.options) == 2 and vocabulary.offers(emitted):
        return Truth(next(option for option in vocabulary.options if not vocabulary.are_same(option, emitted)))
    return Truth(ruled_out=emitted)


class Effect(IntEnum):
    """What applying the oracle's answer does. The last four are undetermined, since the outcome gives no truth."""

    AGREEMENT = 0
    BENEFICIAL = 1
    HARMFUL = 2
    BOTH_WRONG = 3
    #: The oracle was wrong, and the own answer may have been right.
    HARMFUL_OR_BOTH_WRONG = 4
    #: The own answer was wrong, and the oracle may have been right.
    BENEFICIAL_OR_BOTH_WRONG = 5
    BENEFICIAL_OR_HARMFUL = 6
    #: A grader looked, and could not say. Skipping such rows would let hard cases hide harm.
    CANNOT_TELL = 7

    @property
    def is_undetermined(self) -> bool:
        return self > Effect.BOTH_WRONG

    @property
    def at_worst(self) -> "Effect":
        """How every count and test takes it."""
        if self is Effect.BENEFICIAL_OR_BOTH_WRONG:
            return Effect.BOTH_WRONG
        return Effect.HARMFUL if self.is_undetermined else self

    @property
    def could_be_beneficial(self) -> bool:
        return self in (Effect.BENEFICIAL, Effect.BENEFICIAL_OR_BOTH_WRONG, Effect.BENEFICIAL_OR_HARMFUL)


def worst_of(effects: Collection[Effect]) -> Effect:
    """The effect of an override whose graders disagree, when none of them may prevail."""
    if len(set(effects)) == 1:
        return next(iter(effects))
    could_be_beneficial = any(each.could_be_beneficial for each in effects)
    if any(each.at_worst is Effect.HARMFUL for each in effects):
        return Effect.BENEFICIAL_OR_HARMFUL if could_be_beneficial else Effect.HARMFUL_OR_BOTH_WRONG
    return Effect.BENEFICIAL_OR_BOTH_WRONG


def effect_of(own_answer: Any, oracle_answer: Any, truth: Truth, vocabulary: Vocabulary) -> Effect:
    """Respelling the own answer is an override, but fixes nothing. A wrong answer in place of an abstention is harm."""
    own, same = vocabulary.answer(own_answer), vocabulary.are_same
    if same(own, oracle_answer):
        return Effect.AGREEMENT
    if truth.cannot_tell:
        return Effect.CANNOT_TELL
    if truth.answer is not None:
        if same(oracle_answer, truth.answer):
            return Effect.BENEFICIAL
        return Effect.HARMFUL if own is None or same(own, truth.answer) else Effect.BOTH_WRONG
    if truth.ruled_out is not None and same(oracle_answer, truth.ruled_out):
        return Effect.HARMFUL if own is None else Effect.HARMFUL_OR_BOTH_WRONG
    if own is not None and same(own, truth.ruled_out):
        return Effect.BENEFICIAL_OR_BOTH_WRONG
    return Effect.BENEFICIAL_OR_HARMFUL
