"""A fixture's rows as they were recorded."""

import json
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS
from sidecar.core.labels import text_of
from sidecar.evaluation.evidence.cases import NONE, Example, input_hash, key_hash
from sidecar.evaluation.evidence.extras import ID, INPUT, INPUT_START, SEGMENT, TAGS, Values, Wanted, tag_of, values
from sidecar.evaluation.evidence.fixture import Fixture, Row
from sidecar.evaluation.evidence.loading import LoadedRows
from sidecar.evaluation.evidence.meaning import RawRow
from sidecar.evaluation.tables.read_summary import ReadSummary


def read_fixture(fixture: Fixture, wanted: Wanted, summary: ReadSummary) -> list[LoadedRows]:
    about, rows = fixture.about, fixture.rows
    summary.counts["rows"] += len(rows)
    if not rows:
        return []
    loaded = LoadedRows(
        id=about.measured_on,
        distinct=[_raw_row(row, fixture.options(row)) for row in rows],
        which=np.arange(len(rows)),
        spelling=about.spelling,
        applied=np.zeros(len(rows), dtype=bool),
        scores={scalar: np.array([row.answer.score(scalar) for row in rows], dtype=float) for scalar in SCALARS},
        keys=np.array([key_hash(row.key) if row.key else 0 for row in rows], dtype=np.uint64),
        inputs=np.array([input_hash(row.case.input_hash or "0") for row in rows], dtype=np.uint64),
        times=np.full(len(rows), NONE),
        grader=np.zeros(len(rows), dtype=np.int64),
        graders=[about.grader],
        examples=lambda places: [_example(rows[place]) for place in places],
        oracle_names=frozenset(filter(None, [about.requested_model])),
        dates=about.consulted,
        is_excerpt=True,
        after=about.after or {},
        is_reviewed=about.reviewed,
        extras=_extras(rows, wanted),
    )
    return [loaded]


def _extras(rows: Sequence[Row], wanted: Wanted) -> dict[str, Values]:
    tags = [None if row.tags is UNSET else json.loads(bytes(row.tags)) for row in rows]
    columns = {SEGMENT: [tag_of(each, wanted.tag) for each in tags]} if wanted.tag else {}
    if wanted.listing:
        columns |= {ID: [row.id for row in rows], INPUT: [_example(row).input for row in rows], TAGS: tags}
    return {name: values(column) for name, column in columns.items()}


def _raw_row(row: Row, options: tuple[object, ...]) -> RawRow:
    own = jsontext.parse(bytes(row.own_answer))
    if row.truth is not None:
        return RawRow(own, row.oracle_answer, options, row.truth)
    return RawRow(own, row.oracle_answer, options, correct=False, emitted=row.ruled_out)


def _example(row: Row) -> Example:
    return Example(row.id, text_of(jsontext.parse(bytes(row.input)))[:INPUT_START])
