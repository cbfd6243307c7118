"""Groups built straight from arrays, for tests that grade many times over."""

import numpy as np

from sidecar.core.measurement import MeasurementKey
from sidecar.evaluation.evidence.cases import NONE, Example, Group
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions, read_answers

OPTIONS = (0, 1, 2)


def group_of(
    own, oracle, truth, score, *, correct=None, keys=None, inputs=None, times=None, options=OPTIONS, spell=int
):
    """Labels are numbers. -1 is an abstention, or no outcome. Each row is a case of its own unless told otherwise.

    `correct` is 1, 0 or -1, and is about the own answer, as in shadow mode. A key or an input of 0 is not known.
    `spell` turns a number into its label; text is read faster.
    """
    size = len(own)
    columns = np.array([own, oracle, truth, np.full(size, NONE) if correct is None else correct], dtype=int)
    codes = np.ravel_multi_index(columns + 1, columns.max(axis=1, initial=0) + 2)
    _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
    options, written = options and tuple(map(spell, options)), []
    for *labels, is_right in columns.T[firsts].tolist():
        mine, said, true = (None if label == NONE else spell(label) for label in labels)
        written.append(RawRow(mine, said, options, true, None if is_right == NONE else bool(is_right), emitted=mine))
    return Group(
        id=MeasurementKey(None, None, None, "m-1", None, None),
        answers=read_answers(written, which, ReadOptions()),
        applied=np.zeros(size, bool),
        scores={"top_probability": np.array(score, dtype=float)},
        keys=_hashed(np.zeros(size) if keys is None else keys),
        inputs=_hashed(np.arange(1, size + 1) if inputs is None else inputs),
        times=np.full(size, NONE) if times is None else np.array(times),
        grader=np.zeros(size, int),
        graders=["outside"],
        examples=lambda rows: [Example(str(row), "") for row in rows],
    )


def _hashed(numbers):
    """Spreads them over all 64 bits, as real hashes are. The factor is odd, so distinct numbers stay distinct."""
    return np.array(numbers, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
