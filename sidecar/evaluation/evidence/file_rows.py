"""One user's file, or one export, with each role's cells read as what they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS, OracleAnswer
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary, fold, is_missing, label_key, text_of, tidy, unwrapped
from sidecar.core.text import printable
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.cases import Floats, Hashes, input_hash, key_hash
from sidecar.evaluation.evidence.extras import ANSWERS, SEGMENT, TAGS, Wanted
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.tables.columns import Rows, Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary

_ROLES = ("id", "key", "input", "own_answer", "oracle_answer", "truth", "model", "grader", "own_version", "fingerprint")
# In most files a column called "question" or "correct" holds something else. Beside a fingerprint it is ours.
SPENDING = ("attempts", "input_tokens", "output_tokens")
_EXPORTED_ROLES = (
    *SPENDING,
    *("oracle", "decision", "question", "reason", "correct", "input_hash", "backfill_of", "has_own_answer"),
    *("requested_model", "model_assumed", "endpoint", "host", "options"),
    *("own_answer_json", "oracle_answer_json", "emitted_json"),
)
_OUTCOME = ("truth", "correct", "grader", "emitted_json")
_PROBABILITY = "probability"


@dataclass(frozen=True)
class FileRows:
    rows: Rows
    #: Which of them hold an answer from the oracle.
    answered: Sequence[bool]
    scores: dict[str, Floats]
    #: Apart from `rows`, so that they cannot change which rows are duplicates.
    extras: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def extra(self, name: str) -> Sequence[Any]:
        return self.extras.get(name) or [None] * len(self.rows)

    def cases(self) -> tuple[Hashes, Hashes, np.ndarray[Any, Any]]:
        """Each row's key and input, and whether it has neither. Such a row has its id for a key."""
        keys = cells.names(self.rows, "key")
        digests = [
            logged or (input and jsontext.digest(input))
            for logged, input in zip(self.rows.column("input_hash"), cells.inputs(self.rows), strict=True)
        ]
        neither = [not (key or digest) for key, digest in zip(keys, digests, strict=True)]
        for row in np.flatnonzero(neither).tolist() if "id" in self.rows.cells else ():
            keys[row] = self._id(row)
        try:
            inputs = np.array([input_hash(digest) if digest else 0 for digest in digests], dtype=np.uint64)
        except (ValueError, AttributeError):
            raise BadInput(f"{self.rows.path}: input_hash must be as the sidecar exports it, sha256:...") from None
        return (
            np.array([key_hash(key) if key else 0 for key in keys], dtype=np.uint64),
            inputs,
            np.array(neither, dtype=bool),
        )

    def ids(self) -> Hashes:
        ids = map(self._id, range(len(self.rows))) if "id" in self.rows.cells else [None] * len(self.rows)
        return np.array([key_hash(id) if id else 0 for id in ids], dtype=np.uint64)

    def _id(self, row: int) -> str | None:
        id = cells.name_in(self.rows.cells["id"][row])
        return id and tidy(id)


def read_file(
    path: Path,
    shape: Shape,
    scalar: str | None,
    wanted: Wanted,
    read_options: ReadOptions,
    summary: ReadSummary,
    *,
    needs_score: bool,
) -> tuple[FileRows, str]:
    """Also gives the scalar to grade: the one asked for, else top_probability, else the only one there is."""
    custom = [scalar] if scalar and scalar not in SCALARS else []
    if read_options.probability_of:
        shape, custom = (
            replace(shape, mapping={**shape.mapping, _PROBABILITY: read_options.probability_of[1]}),
            [_PROBABILITY],
        )
    sheet = Sheet(
        path,
        shape,
        (*_ROLES, "ts", TAGS, *_EXPORTED_ROLES, *SCALARS, *custom),
        summary,
        read_options.outcome_rules.conflicts,
    )
    exported = [role for role in _EXPORTED_ROLES if sheet.has("fingerprint") or role in shape.mapping]
    # A column that was mapped in place of an exported one is not contradicted by that one's exact twin.
    exported = [role for role in exported if role.removesuffix("_json") not in shape.mapping or role in shape.mapping]
    present = [] if read_options.probability_of else [name for name in SCALARS if sheet.has(name)]
    if needs_score and scalar is None and len(present) > 1 and SCALARS[0] not in present:
        raise BadInput(f"{path} has {' and '.join(present)}; choose with --scalar")
    scalar = scalar or next(iter(present), SCALARS[0])

    required = [role for role in ("own_answer", "oracle_answer") if sheet.has(role)]
    required += [] if read_options.probability_of else ["oracle_answer"]
    required += [] if "correct" in shape.mapping else ["truth"]
    if needs_score and not read_options.probability_of and (sheet.has("own_answer") or read_options.own_answer):
        if not sheet.has(scalar) and not custom:
            raise BadInput(
                f"{path}: there is no column {scalar!r}. Name the score of the oracle's own answer with "
                f"--map {scalar}=COLUMN, or one class's probability with --probability-of CLASS=COLUMN"
            )
        required.append(scalar)
    if needs_score:
        _refuse_conditions_on_outcomes(sheet, exported)
    beside = {TAGS: TAGS} if wanted.listing and sheet.has(TAGS) else {}
    # As in a log, a tag that no row has is missing from each.
    if wanted.column and (sheet.has(wanted.column) or not (wanted.tag and sheet.has(TAGS))):
        beside[SEGMENT] = wanted.column
    rows = sheet.read((*_ROLES, "ts", *exported, *present, *custom), required, _OUTCOME, beside.values())
    extras = {name: rows.beside[column] for name, column in beside.items()}
    extras |= {role: rows.cells[role] for role in SPENDING if role in rows.cells}
    rows = replace(rows, cells={role: column for role, column in rows.cells.items() if role not in SPENDING})
    rows = _with_bare_labels(rows)
    if read_options.probability_of:
        return replace(
            _from_probability(rows, read_options.probability_of[0], read_options, summary), extras=extras
        ), scalar

    answered, scores = _answered(rows, scalar), {}
    for name in (name for name in dict.fromkeys((scalar, *SCALARS)) if name in rows.cells):
        try:
            scores[name] = cells.scores(rows, name, answered)
        except BadInput as error:
            if name == scalar and needs_score:
                raise
            summary.notes.append(f"{name} was left out: {error}.")
    return FileRows(rows, answered, scores, extras), scalar


def _with_bare_labels(rows: Rows) -> Rows:
    """The oracle's answers stand in for the options, so each must be one label. An export's are already."""
    if "oracle_answer_json" in rows.cells:
        return rows
    bare = {role: cells.read_each(rows.cells[role], unwrapped) for role in ANSWERS if role in rows.cells}
    if not {list, dict}.isdisjoint(map(type, answers := bare.get("oracle_answer", ()))):
        row = next(row for row, answer in enumerate(answers) if isinstance(answer, list | dict))
        path = "[0]" if isinstance(answers[row], list) else ".FIELD"
        raise rows.fault(
            row,
            f"oracle_answer is {printable(text_of(answers[row]), 60)}, which is not one label. "
            f"Say which part is the answer, as in --map oracle_answer=COLUMN{path}",
        )
    return replace(rows, cells={**rows.cells, **bare})


def _refuse_conditions_on_outcomes(sheet: Sheet, exported: Sequence[str]) -> None:
    for role in ("truth", *(role for role in ("correct", "emitted_json") if role in exported)):
        for condition in sheet.conditions_on(role):
            raise BadInput(
                f"--where {condition} picks rows by their outcome, which could hide harm, or that outcomes are "
                "selective. See each class with --by truth; if a truth stands for no value, give --map-label TRUTH="
            )


def _answered(rows: Rows, scalar: str) -> list[bool]:
    """An answer that looks blank, such as "none", is one if it came with a score."""
    if "oracle_answer_json" in rows.cells:
        return [cell not in (None, "") for cell in rows.cells["oracle_answer_json"]]
    answers, scores = rows.cells["oracle_answer"], rows.column(scalar)
    looks_blank = cells.read_each(answers, lambda answer: answer is None or is_missing(answer))
    return [
        not blank or (fold(answer) not in ("", "nan", "null") and not is_missing(score))
        for blank, answer, score in zip(looks_blank, answers, scores, strict=True)
    ]


def _from_probability(rows: Rows, named: str, read_options: ReadOptions, summary: ReadSummary) -> FileRows:
    """The oracle's answer and its scores, as the live route derives them for a yes_no question."""
    spelled = Vocabulary([named], are_all_known=False, spelling=read_options.spelling)
    labels = (label for role in ("truth", "own_answer") for label in cells.read_each(rows.column(role), spelled.label))
    classes = {label_key(label): label for label in labels if label is not None}
    others = [
        label for key, label in classes.items() if key not in map(label_key, (named, *read_options.spelling.outside))
    ]
    if len(others) != 1:
        listed = ", ".join(printable(text_of(label), 40) for label in list(classes.values())[:10])
        raise BadInput(f"{rows.path}: --probability-of needs {named!r} and one other class, and there are: {listed}")

    probabilities = cells.scores(rows, _PROBABILITY, [True] * len(rows)).tolist()
    said = [OracleAnswer.yes_no(p) if p == p else None for p in probabilities]
    answers = [answer and (named if answer.value else others[0]) for answer in said]
    given = cells.read_each(rows.column("oracle_answer"), spelled.label)
    if differ := sum(
        None not in pair and len(set(map(label_key, pair))) > 1 for pair in zip(given, answers, strict=True)
    ):
        summary.notes.append(
            f"On {differ:,} rows oracle_answer is not the likelier class, which was used in its place."
        )
    scores: dict[str, Floats] = {
        scalar: np.array([answer.score(scalar) if answer else None for answer in said], dtype=float)
        for scalar in SCALARS[:2]
    }
    rows = replace(rows, cells={**rows.cells, "oracle_answer": answers})
    return FileRows(rows, [answer is not None for answer in said], scores)
