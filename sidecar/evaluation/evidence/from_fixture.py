"""A fixture's rows as a group."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS
from sidecar.core.gate import can_override
from sidecar.core.labels import Spelling, text_of
from sidecar.evaluation.evidence.cases import NONE, Example, Group, input_hash, key_hash
from sidecar.evaluation.evidence.extras import ID, INPUT, INPUT_START, SEGMENT, TAGS, Values, Wanted, tag_of, values
from sidecar.evaluation.evidence.fixture import Fixture, Row
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions, read_answers
from sidecar.evaluation.tables.read_summary import ReadSummary


def read_fixture(fixture: Fixture, wanted: Wanted, read_options: ReadOptions, summary: ReadSummary) -> list[Group]:
    about, rows = fixture.about, fixture.rows
    summary.counts["rows"] += len(rows)
    if not rows:
        return []
    spelling = Spelling(
        {**about.renamed_labels, **read_options.spelling.renamed},
        (*about.outside_labels, *read_options.spelling.outside),
    )
    distinct = [_written(row, fixture.options(row)) for row in rows]
    can_fire = np.array([can_override(len(each.options or ())) for each in distinct])
    scores = {scalar: np.array([row.answer.score(scalar) for row in rows], dtype=float) for scalar in SCALARS}
    group = Group(
        id=about.measured_on,
        answers=read_answers(distinct, np.arange(len(rows)), replace(read_options, spelling=spelling)),
        applied=np.zeros(len(rows), dtype=bool),
        scores={scalar: np.where(can_fire, found, np.nan) for scalar, found in scores.items()},
        keys=np.array([key_hash(row.key) if row.key else 0 for row in rows], dtype=np.uint64),
        inputs=np.array([input_hash(row.case.input_hash or "0") for row in rows], dtype=np.uint64),
        times=np.full(len(rows), NONE),
        grader=np.zeros(len(rows), dtype=np.int64),
        graders=[about.grader],
        examples=lambda places: [_example(rows[place]) for place in places],
        oracle_names=frozenset(filter(None, [about.requested_model])),
        dates=about.consulted,
        is_excerpt=True,
        is_reviewed=about.reviewed,
        extras=_extras(rows, wanted),
    )
    return [group]


def _extras(rows: Sequence[Row], wanted: Wanted) -> dict[str, Values]:
    tags = [None if row.tags is UNSET else json.loads(bytes(row.tags)) for row in rows]
    columns = {SEGMENT: [tag_of(each, wanted.tag) for each in tags]} if wanted.tag else {}
    if wanted.listing:
        columns |= {ID: [row.id for row in rows], INPUT: [_example(row).input for row in rows], TAGS: tags}
    return {name: values(column) for name, column in columns.items()}


def _written(row: Row, options: tuple[object, ...]) -> RawRow:
    own = jsontext.parse(bytes(row.own_answer))
    if row.truth is not None:
        return RawRow(own, row.oracle_answer, options, row.truth)
    return RawRow(own, row.oracle_answer, options, correct=False, emitted=row.ruled_out)


def _example(row: Row) -> Example:
    return Example(row.id, text_of(jsontext.parse(bytes(row.input)))[:INPUT_START])
