"""Made-up traffic whose true harm share and gain are known at every threshold, and the things that befall its rows."""

from dataclasses import dataclass, replace

import numpy as np

from sidecar.evaluation.evidence.cases import NONE
from tests.support.groups import OPTIONS, group_of

SPREAD = np.linspace(0.0005, 0.9995, 1000)
_MINUTE = 60_000_000


@dataclass(frozen=True)
class Rows:
    own: np.ndarray
    oracle: np.ndarray
    truth: np.ndarray
    score: np.ndarray
    correct: np.ndarray
    inputs: np.ndarray

    def __len__(self):
        return len(self.own)

    def take(self, rows):
        return Rows(**{name: column[rows] for name, column in vars(self).items()})

    def then(self, later):
        later = replace(later, inputs=later.inputs + self.inputs.max())
        return Rows(**{name: np.append(column, getattr(later, name)) for name, column in vars(self).items()})

    def labelled_only(self, rows):
        return replace(self, truth=np.where(rows, self.truth, NONE))

    def group(self, options=OPTIONS):
        """Every row has a key of its own, and they come a minute apart."""
        places = np.arange(1, len(self) + 1)
        return group_of(**vars(self), keys=places, times=places * _MINUTE, options=options, spell="abcd".__getitem__)


class Traffic:
    """Three classes, and a score drawn from `scores`. `harm` is the harm share, overall or at each of those scores."""

    def __init__(self, harm, scores=SPREAD, *, overrides=0.3, agreements_right=0.85, classes=None, both_wrong=0.1):
        #: The share of overrides on which both answers are wrong.
        self.both_wrong = both_wrong
        self.scores, self.harm = np.asarray(scores), np.broadcast_to(harm, len(scores))
        self.overrides, self.agreements_right, self.classes = overrides, agreements_right, classes

    def harm_share(self, gate):
        return self.harm[gate.is_cleared_by(self.scores)].mean()

    def gain(self, gate):
        """Fixed less broken, as a share of all rows."""
        return self.overrides * (1 - self.both_wrong) * np.mean(gate.is_cleared_by(self.scores) * (1 - 2 * self.harm))

    def draw(self, random, size):
        level, truth = random.integers(len(self.scores), size=size), random.choice(3, size, p=self.classes)
        step = random.integers(1, 3, size)
        wrong, other_wrong = (truth + step) % 3, (truth - step) % 3
        agreed = np.where(random.random(size) < self.agreements_right, truth, wrong)
        kinds = [random.random(size) >= self.overrides, random.random(size) < self.both_wrong]
        kinds.append(random.random(size) < self.harm[level])
        own = np.select(kinds, [agreed, wrong, truth], wrong)
        oracle = np.select(kinds, [agreed, other_wrong, wrong], truth)
        return Rows(own, oracle, truth, self.scores[level], np.full(size, NONE), np.arange(1, size + 1))


def untouched(rows, random):
    return rows


def outcomes(if_own_wrong, if_own_right):
    """Each row has an outcome with one of these two chances."""

    def befall(rows, random):
        chance = np.where(rows.own == rows.truth, if_own_right, if_own_wrong)
        return rows.labelled_only(random.random(len(rows)) < chance)

    return befall


def outcomes_by_score(from_score, below):
    """Every row from that score up has an outcome, and a share `below` of the others, agreements alike."""
    return lambda rows, random: rows.labelled_only((rows.score >= from_score) | (random.random(len(rows)) < below))


def abstaining(if_oracle_right, if_oracle_wrong, share=1.0):
    """The own answer abstains on `share` of the rows. Each row has an outcome with one of these two chances."""

    def befall(rows, random):
        rows = replace(rows, own=np.where(random.random(len(rows)) < share, NONE, rows.own))
        chance = np.where(rows.oracle == rows.truth, if_oracle_right, if_oracle_wrong)
        return rows.labelled_only(random.random(len(rows)) < chance)

    return befall


def near_copies(times):
    """Each incident comes as a burst of rows, each with a text and a key of its own."""
    return lambda rows, random: replace(each_text_repeated(times)(rows, random), inputs=rows.inputs)


def frequent_input(share, *, harmed, labelled_once=False):
    """One override, at the highest score, is `share` of all rows."""

    def befall(rows, random):
        repeats = random.random(len(rows)) < share
        alike = {"own": 0, "oracle": 1, "truth": 0 if harmed else 1, "score": 1.0, "inputs": len(rows) + 1}
        rows = replace(rows, **{name: np.where(repeats, value, getattr(rows, name)) for name, value in alike.items()})
        return rows.labelled_only(~repeats | (np.cumsum(repeats) == 1)) if labelled_once else rows

    return befall


def each_text_repeated(times):
    return lambda rows, random: rows.take(np.arange(len(rows)) // times)


def after(earlier, size):
    return lambda rows, random: earlier.draw(random, size).then(rows)


def only_correct(but_for=0.0):
    """Outcomes say whether the own answer was right. A share `but_for` of them give the truth too."""

    def befall(rows, random):
        rows = replace(rows, correct=(rows.own == rows.truth).astype(int))
        return rows.labelled_only(random.random(len(rows)) < but_for)

    return befall


def renamed(*, takes_the_harm):
    """Graders call class 2 by another name, 3. Every harmful row can be made to lie in that class."""

    def befall(rows, random):
        if takes_the_harm:
            turn = np.where((rows.own == rows.truth) & (rows.oracle != rows.truth), 2 - rows.truth, 0)
            rows = replace(rows, **{name: (getattr(rows, name) + turn) % 3 for name in ("own", "oracle", "truth")})
        return replace(rows, truth=np.where(rows.truth == 2, 3, rows.truth))

    return befall
