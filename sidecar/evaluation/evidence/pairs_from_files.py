"""Two oracles' answers, side by side in a user's own files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from sidecar.core.errors import BadInput
from sidecar.core.gate import Reference
from sidecar.core.measurement import MeasurementKey
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.cases import Ints
from sidecar.evaluation.evidence.extras import NOTHING, values
from sidecar.evaluation.evidence.file_rows import FileRows, read_file
from sidecar.evaluation.evidence.from_files import row_times, vocabulary_of, within_period, without_duplicates
from sidecar.evaluation.evidence.loading import LoadedRows
from sidecar.evaluation.evidence.meaning import RawRow
from sidecar.evaluation.evidence.pairs import Oracles, Pairs
from sidecar.evaluation.evidence.sources import Query
from sidecar.evaluation.tables.read_summary import ReadSummary

#: The dear oracle's columns are read as an outcome's are, so no --where can pick rows by its answer.
_READ_AS = {"reference_answer": "truth", "reference_model": "grader"}


def read_pairs(paths: Sequence[Path], query: Query, oracles: Oracles, summary: ReadSummary) -> tuple[list[Pairs], str]:
    """The groups, and the scalar to grade."""
    files, scalar = _read(paths, query, summary)
    period = query.since, query.until
    times = np.concatenate([row_times(file.rows, period, are_needed=True) for file in files])
    kept = np.array(within_period(period, without_duplicates([f.rows for f in files], summary), times, summary), int)
    kept = kept[np.argsort(times[kept], kind="stable")]
    keys, inputs, unidentified = map(np.concatenate, zip(*(file.cases() for file in files), strict=True))
    answered = np.concatenate([np.array(file.answered, dtype=bool) for file in files])
    scores = np.where(answered, np.concatenate([file.scores[scalar] for file in files]), np.nan)
    said, truths = (_column(files, role) for role in ("oracle_answer", "truth"))
    said[~answered] = None

    def load(rows: Ints, model: str | None, dear_model: str | None) -> Pairs:
        places: dict[Any, int] = {}
        written = zip(*(cells.identities(column[rows].tolist()) for column in (said, truths)), strict=True)
        which = np.array([places.setdefault(each, len(places)) for each in written])
        firsts = rows[np.unique(which, return_index=True)[1]]
        seen = vocabulary_of(said[firsts[answered[firsts]]].tolist(), query.read_options)
        loaded = LoadedRows(
            id=MeasurementKey(oracles.cheap, query.decision, query.question, model),
            distinct=[RawRow(None, seen.answer(said[row]), truth=truths[row]) for row in firsts],
            which=which,
            has_own_answers=False,
            applied=np.zeros(len(rows), dtype=bool),
            scores={scalar: scores[rows]},
            keys=keys[rows],
            inputs=inputs[rows],
            unidentified=int(unidentified[rows].sum()),
            times=times[rows],
            grader=np.zeros(len(rows), dtype=np.int64),
            graders=[oracles.dear],
            examples=lambda _: [],
        )
        cheap_cost, dear_cost = (np.full(len(rows), _cost(oracles, name)) for name in (oracles.cheap, oracles.dear))
        reference = Reference(oracles.dear, dear_model)
        return Pairs.of(loaded, query.read_options, reference=reference, cheap_cost=cheap_cost, dear_cost=dear_cost)

    models = cells.read_each(_column(files, "model")[kept].tolist(), cells.name_in)
    dear_models = cells.read_each(_column(files, "grader")[kept].tolist(), cells.name_in)
    if "reference_model" not in query.shape.mapping:
        dear_models = [None] * len(kept)
    has_both = [answered[row] and cells.name_in(truths[row]) is not None for row in kept.tolist()]
    return [load(kept[its], *names) for names, its in _by_models(models, dear_models, has_both)], scalar


def _read(paths: Sequence[Path], query: Query, summary: ReadSummary) -> tuple[list[FileRows], str]:
    given, scalar, files = query.shape.mapping, query.scalar, []
    if "reference_answer" not in given or not given.keys().isdisjoint(_READ_AS.values()):
        raise BadInput(
            "with --agree-with, name a file's column of the dear oracle's answers with --map reference_answer=COLUMN. "
            "No truth or grader is read"
        )
    where = [each._replace(column=given.get(each.column, each.column)) for each in query.shape.where]
    shape = replace(query.shape, mapping={_READ_AS.get(role, role): name for role, name in given.items()}, where=where)
    # With an own answer, a score is required.
    options = replace(query.read_options, own_answer=(None,))
    for path in paths:
        file, scalar = read_file(path, shape, scalar, NOTHING, options, summary, needs_score=True)
        if "oracle_answer_json" in file.rows.cells:
            raise BadInput(f"{path} is an export, which does not say why each oracle was asked; grade the log itself")
        files.append(file)
    for role, read_as in _READ_AS.items():
        if (column := summary.columns.pop(read_as, None)) and role in given:
            summary.columns[role] = column
    assert scalar
    return files, scalar


def _column(files: Sequence[FileRows], role: str) -> Any:
    return values([cell for file in files for cell in file.rows.column(role)])


def _by_models(
    cheap: Sequence[str | None], dear: Sequence[str | None], has_both: Sequence[bool]
) -> Iterator[tuple[tuple[str | None, str | None], list[bool]]]:
    """A row that failed may well name no model, and then belongs to each."""
    named = list(zip(cheap, dear, strict=True))
    for pair in dict.fromkeys(compress(named, has_both)):
        failed = {(a, b) for a in (pair[0], None) for b in (pair[1], None)}
        yield pair, [each == pair or (not both and each in failed) for each, both in zip(named, has_both, strict=True)]


def _cost(oracles: Oracles, name: str) -> float:
    price = oracles.prices.get(name)
    return price.of(1) if price and not price.counts_tokens else np.nan
