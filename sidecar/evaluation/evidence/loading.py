"""The one form in which logs, files and fixtures yield their rows, and how a group is built from it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sidecar.core.gate import can_override
from sidecar.core.labels import AS_WRITTEN, Spelling
from sidecar.core.measurement import MeasurementKey, pooled_keys
from sidecar.evaluation.evidence.cases import NONE, Columns, Flags, Group, Ints, dates_of
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions, read_answers


@dataclass(kw_only=True)
class LoadedRows(Columns):
    """With the answers and outcomes as they were written."""

    #: Each combination once, and each row's place among them.
    distinct: Sequence[RawRow]
    which: Ints
    is_backfill: Flags | bool = False
    #: What the source itself says about labels.
    spelling: Spelling = AS_WRITTEN


def partition(
    keys: Sequence[MeasurementKey], has_own_answer: Sequence[bool], read_options: ReadOptions
) -> dict[tuple[MeasurementKey, bool], list[int]]:
    """The places that make up each group. Rows with no own answer stand apart, unless the options supply one."""
    pooled, groups, is_supplied = pooled_keys(keys), defaultdict(list), read_options.own_answer is not None
    for place, (key, has_own) in enumerate(zip(keys, has_own_answer, strict=True)):
        groups[pooled[key], has_own or is_supplied].append(place)
    return groups


def build_group(rows: LoadedRows, read_options: ReadOptions) -> Group:
    spelling = rows.spelling.overlaid_with(read_options.spelling)
    answers = read_answers(rows.distinct, rows.which, replace(read_options, spelling=spelling))
    can_fire = np.array([can_override(len(each.options or ())) for each in rows.distinct])[rows.which]
    columns: dict[str, Any] = {each.name: getattr(rows, each.name) for each in fields(Columns)}
    columns |= {
        "scores": {scalar: np.where(can_fire, scores, np.nan) for scalar, scores in rows.scores.items()},
        "times": np.where(rows.is_backfill, NONE, rows.times),
        "dates": rows.dates or dates_of(rows.times, answers.effect != NONE),
    }
    return Group(**columns, answers=answers, outcome_rules=read_options.outcome_rules)
