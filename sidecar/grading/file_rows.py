"""Groups of rows from users' own files."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sidecar.core import jsontext
from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.core.text import printable
from sidecar.grading.columns import Line, Shape, Sheet
from sidecar.grading.labels import Labels, fold, is_missing, text_of, tidy
from sidecar.grading.rows import NONE, Coverage, Example, Group, GroupId, Intake, add_coverage, unit_of

ROLES = ("id", "key", "input", "own_answer", "oracle_answer", "truth", "model", "grader", "own_version", "fingerprint")
# In most files a column called "question" or "decision" holds something else. Beside a fingerprint it is ours.
_EXPORTED_ROLES = ("oracle", "decision", "question", "reason")
_REQUIRED = ("own_answer", "oracle_answer", "truth")


def read_files(
    paths: Sequence[Path], shape: Shape, scalar: str | None, model: str | None, intake: Intake
) -> tuple[list[Group], str]:
    """The groups, and the scalar to grade: the one asked for, else top_probability, else the only one there is."""
    lines: list[Line] = []
    for path in paths:
        custom = [scalar] if scalar and scalar not in SCALARS else []
        sheet = Sheet(path, shape, (*ROLES, *_EXPORTED_ROLES, *SCALARS, *custom), intake)
        present = [name for name in SCALARS if sheet.has(name)]
        if scalar is None and len(present) > 1 and SCALARS[0] not in present:
            raise BadInput(f"{path} has {' and '.join(present)}; choose with --scalar")
        scalar = scalar or next(iter(present), SCALARS[0])
        exported = [role for role in _EXPORTED_ROLES if sheet.has("fingerprint") or role in shape.mapping]
        lines += sheet.lines((*ROLES, *exported, *SCALARS, *custom), required=(*_REQUIRED, scalar))

    assert scalar
    grouped: dict[GroupId, list[Line]] = defaultdict(list)
    for line in without_duplicates(lines, intake):
        if _has_oracle_answer(line, scalar):
            grouped[GroupId(*(name_in(line, role) for role in GroupId._fields))].append(line)
        else:
            intake.counts["failed"] += 1
    groups = [_group(id, members, scalar, intake) for id, members in grouped.items()]
    if (
        model
        and len(named := {group.id.model for group in groups} - {None, model}) == 1
        and model not in {g.id.model for g in groups}
    ):
        intake.notes.append(f"The rows name the model {named.pop()!r}; --model says that it was {model!r}.")
        for group in groups:
            group.id = group.id._replace(model=model)
    return groups, scalar


def name_in(line: Line, role: str) -> str | None:
    value = line.values.get(role)
    return None if value is None or is_missing(value) else text_of(value).strip()


def input_of(line: Line) -> bytes | None:
    """The row's input as raw JSON."""
    if (value := line.values.get("input")) in (None, ""):
        return None
    if isinstance(value, str) and value.startswith("{") and line.path.suffix not in (".json", ".jsonl"):
        # A cell can hold a structured input only as text.
        with suppress(ValueError):
            return jsontext.compact(jsontext.checked(value.encode()))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str).encode(errors="replace")


def without_duplicates(lines: Sequence[Line], intake: Intake) -> list[Line]:
    """A row that stands twice under one id counts once."""
    seen, kept = set(), []
    for line in lines:
        content = repr(line.values) if name_in(line, "id") else None
        if content in seen:
            intake.counts["duplicate"] += 1
        else:
            kept.append(line)
            seen |= {content} - {None}
    return kept


def _has_oracle_answer(line: Line, scalar: str) -> bool:
    """An answer that looks blank, such as "none", is one if it came with a score."""
    answer = line.values["oracle_answer"]
    if answer is None or fold(answer) in ("", "nan", "null"):
        return False
    return not (is_missing(answer) and is_missing(line.values[scalar]))


def _group(id: GroupId, lines: list[Line], scalar: str, intake: Intake) -> Group:
    labels = Labels((line.values["oracle_answer"] for line in lines), exact=False)
    own, oracle, truth = (
        np.array([labels.code(line.values[role]) for line in lines], dtype=np.int64) for role in _REQUIRED
    )
    known, agreed = truth != NONE, own == oracle
    applied = np.array([line.values.get("reason") == "applied" for line in lines])
    coverage = {
        name: Coverage(int(among.sum()), int((among & known).sum()))
        for name, among in (("agreed", agreed), ("disagreed", ~agreed))
        if among.any()
    }
    for name, covered in coverage.items():
        add_coverage(intake.coverage, name, covered)
    intake.counts["unlabelled"] += int((~known).sum())

    kept = [line for line, has_truth in zip(lines, known, strict=True) if has_truth]
    graders = {name: code for code, name in enumerate(dict.fromkeys(name_in(line, "grader") for line in kept))}
    scores = {}
    for name in dict.fromkeys((scalar, *SCALARS)):
        try:
            if name in lines[0].values:
                scores[name] = np.array([_score(line, name) for line in kept], dtype=np.float64)
        except BadInput as error:
            if name == scalar:
                raise
            intake.notes.append(f"{name} was left out: {error}.")
    return Group(
        id=id,
        labels=labels.values,
        own=own[known],
        oracle=oracle[known],
        truth=truth[known],
        applied=applied[known],
        scores=scores,
        units=np.array([unit_of(case_of(line)) for line in kept], dtype=np.uint64),
        grader=np.array([graders[name_in(line, "grader")] for line in kept], dtype=np.int64),
        graders=list(graders),
        examples=lambda rows: [_example(kept[row]) for row in rows],
        coverage=coverage,
        unlabelled_held_back=int((~known & ~agreed & ~applied).sum()),
        notes=labels.notes(),
    )


def case_of(line: Line) -> str:
    """What the row is about: its key, else its input, else its id."""
    if key := name_in(line, "key"):
        return f"key:{key}"
    if input := input_of(line):
        return jsontext.digest(input)
    return f"id:{tidy(id)}" if (id := name_in(line, "id")) else f"line:{line.number}"


def _example(line: Line) -> Example:
    input = line.values.get("input")
    return Example(name_in(line, "id") or f"line {line.number}", "" if input is None else text_of(input)[:200])


def _score(line: Line, scalar: str) -> float:
    value = line.values.get(scalar)
    if value is None or (not isinstance(value, int | float) and is_missing(value)):
        return math.nan
    # No score reaches a thousand, so a comma can only be a decimal one.
    text = "".join(text_of(value).split()).lstrip("'").replace(",", ".")
    try:
        score = round(float(text[:-1]) / 100, 14) if text.endswith("%") else float(text)
    except ValueError:
        raise line.fault(f"{scalar} is {printable(repr(value), 40)}, which is not a number") from None
    if score < 0 or score > 1 + 1e-6:
        raise line.fault(
            f"{scalar} is {printable(repr(value), 40)}, but a score is from 0 to 1 (write 85% with its sign)"
        )
    return min(score, 1.0) if score == score else score
