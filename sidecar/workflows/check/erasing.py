"""Erasing rows of a fixture, and locking it again."""

import os
import re
import stat
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import replace

from sidecar.config.files import read_text
from sidecar.config.settings import Settings
from sidecar.core import erasure, jsontext
from sidecar.core.encodings import decode_versioned, pretty
from sidecar.core.erasure import Pseudonyms
from sidecar.core.errors import BadInput
from sidecar.core.privacy import MASK
from sidecar.evaluation.evidence.fixture import ERASED, ERASED_AND_EXCLUDED, LOCK, ROWS, Fixture, Row
from sidecar.runtime.precondition import passes_precondition
from sidecar.store import disk
from sidecar.workflows.check import lock
from sidecar.workflows.check.lock import Lock
from sidecar.workflows.check.run import check

#: A line that names graders, in any of a fixture's files.
_GRADERS = re.compile(r'^([ \t]*"?(?:\w+\.)?(?:grader|source)"?\s*[:=]\s*)("(?:[^"\\\n]|\\.)*")', re.MULTILINE)


class ErasedRows(NamedTuple):
    rows: int
    #: Sentences for the user, with no personal data.
    notes: list[str]


def erase_rows(
    directory: Path,
    selects: Callable[[bytes], bool],
    pseudonyms: Pseudonyms,
    settings: Settings | None,
    is_named: Callable[[str], bool] = lambda _: False,
) -> ErasedRows:
    """`selects` is shown each row as a line, whose `id`, `key`, `tags`, `input`, `variables` and `criteria` are named
    as a consult's are. A row brings all that share its key. Safe to kill, and to repeat with the same pseudonyms.

    With settings, it says if `check` now ends otherwise. Raises BadInput.
    """
    fixture, encode = Fixture.read(directory), msgspec.json.encode
    new = changed_rows(fixture, selects, is_named, pseudonyms, settings)
    if not new:
        return ErasedRows(0, [])

    before = _results(directory, settings)
    after = Fixture(fixture.about, tuple(new.get(row.id, row) for row in fixture.rows))
    lines = read_text(directory / ROWS).split("\n")
    for number, row in zip((n for n, line in enumerate(lines) if line.strip()), fixture.rows, strict=True):
        lines[number] = encode(new[row.id]).decode() if row.id in new else lines[number]
    notes = []
    # The lock first: a second run can then tell a finished lock from a broken one.
    if (directory / LOCK).exists():
        old = decode_versioned(read_text(directory / LOCK), Lock, lock.VERSION, directory / LOCK)
        _write(directory / LOCK, pretty(old.after_erasure(fixture.rows, after.rows)))
        notes.append(
            f"{directory} is locked again for the erased rows only, so any other edit still shows. "
            "`sidecar check --base` names those rows as edited until this is merged."
        )
    _write(directory / ROWS, "\n".join(lines).encode())
    if before is None or (now := _results(directory, settings)) is None:
        notes.append(
            f"With no configuration for {directory}, its erased rows are taken to pass any precondition. "
            "Run `sidecar check` on it."
        )
    elif changed := [
        f"{name} was {was}, and is {now.get(name)}" for name, was in before.items() if now.get(name) != was
    ]:
        notes.append(f"`sidecar check {directory}` has changed: {'; '.join(changed)}.")
    return ErasedRows(len(new.keys() & _chosen(fixture, selects).keys()), notes)


def changed_rows(
    fixture: Fixture,
    selects: Callable[[bytes], bool],
    is_named: Callable[[str], bool],
    pseudonyms: Pseudonyms,
    settings: Settings | None,
) -> dict[str, Row]:
    """By id, as `erase_rows` would write them."""
    chosen = _chosen(fixture, selects)
    others = [row for row in fixture.rows if row.id not in chosen and not row.is_erased]
    kept = {each for row in others for each in (row.case.input_hash, row.input_hash)}
    free = _free_text(fixture, chosen.values(), others, is_named)
    # An earlier erasure may have kept a hash or an answer for the sake of a row that goes now.
    again = (row for row in fixture.rows if chosen and (row.id in chosen or row.is_erased))
    return {row.id: each for row in again if (each := _erased(row, fixture, pseudonyms, kept, free, settings)) != row}


def erase_graders(path: Path, is_named: Callable[[str], bool], *, dry_run: bool) -> tuple[bool, str]:
    """Whether the file names one, and its text without. With no pseudonym, a second run can finish a killed one."""

    def without(line: re.Match[str]) -> str:
        with suppress(ValueError):
            graders = jsontext.parse_text(line[2]).split(", ")
            if (left := ["[erased]" if is_named(each) else each for each in graders]) != graders:
                return line[1] + msgspec.json.encode(", ".join(left)).decode()
        return line[0]

    new = _GRADERS.sub(without, old := read_text(path))
    if new != old and not dry_run:
        _write(path, new.encode())
    return new != old, new


def _chosen(fixture: Fixture, selects: Callable[[bytes], bool]) -> dict[str, Row]:
    selected = {row.id: row.key for row in fixture.rows if selects(msgspec.json.encode(row))}
    keys = set(selected.values()) - {None}
    return {row.id: row for row in fixture.rows if row.id in selected or row.key in keys}


def _erased(
    row: Row,
    fixture: Fixture,
    pseudonyms: Pseudonyms,
    kept: Container[str | None],
    free: Container[str],
    settings: Settings | None,
) -> Row:
    def answer(value: Any) -> Any:
        return pseudonyms.of_answer(value, free)

    def raw_answer(raw: bytes) -> bytes:
        new = answer(old := jsontext.parse(raw))
        return raw if new is old else msgspec.json.encode(new)

    def shares(distribution: dict[str, float] | None) -> dict[str, float] | None:
        return distribution and {answer(name): share for name, share in distribution.items()}

    def blanked(criteria: Any) -> Any:
        """Replay needs the options, but not what was said of them."""
        blank = jsontext.parse(MASK)
        return dict.fromkeys(map(answer, criteria), blank) if isinstance(criteria, dict) else [blank] * len(criteria)

    def digest(old: str) -> str:
        return old if old in kept else pseudonyms.of_hash(old)

    about, criteria = fixture.about, jsontext.parse(bytes(row.criteria))
    if criteria and about.question_name:
        criteria = {question: each and blanked(each) for question, each in criteria.items()}
    elif criteria:
        criteria = blanked(criteria)
    decision = settings and settings.decisions.get(about.decision)
    is_excluded = decision and not passes_precondition(decision, row.request_body(about))
    others = {} if row.other_own_answers is UNSET else jsontext.members(bytes(row.other_own_answers))
    variables = {} if row.variables is UNSET else jsontext.members(bytes(row.variables))
    return replace(
        row,
        key=row.key and pseudonyms.of_key(row.key),
        tags=UNSET,
        input=row.input if row.is_erased else Raw(ERASED_AND_EXCLUDED if is_excluded else ERASED),
        input_hash=digest(row.input_hash or jsontext.digest(bytes(row.input))),
        question_input_hash=row.question_input_hash and digest(row.question_input_hash),
        criteria=Raw(msgspec.json.encode(criteria)),
        variables=Raw(jsontext.join(dict.fromkeys(variables, MASK))) if variables else UNSET,
        own_answer=Raw(raw_answer(bytes(row.own_answer))),
        other_own_answers=Raw(jsontext.join({id: raw_answer(own) for id, own in others.items()})) if others else UNSET,
        oracle_answer=answer(row.oracle_answer),
        truth=answer(row.truth),
        ruled_out=answer(row.ruled_out),
        distribution=shares(row.distribution),
        needs=row.needs
        and {
            id: replace(each, oracle_answer=answer(each.oracle_answer), distribution=shares(each.distribution))
            for id, each in row.needs.items()
        },
        request_hash=None,
    )


def _free_text(
    fixture: Fixture, chosen: Collection[Row], others: Collection[Row], is_named: Callable[[str], bool]
) -> set[str]:
    """As `erasure.free_text_in`, less what the other rows say."""

    def by_request(row: Row) -> Iterator[Any]:
        criteria = jsontext.parse(bytes(row.criteria))
        for each in criteria.values() if criteria and fixture.about.question_name else [criteria]:
            yield from each if isinstance(each, dict) else ()

    def said(row: Row) -> Iterator[Any]:
        yield from (jsontext.parse(bytes(row.own_answer)), row.truth, row.ruled_out)
        yield from () if row.other_own_answers is UNSET else jsontext.parse(bytes(row.other_own_answers)).values()

    free = erasure.answer_keys(each for row in chosen for each in by_request(row))
    free |= erasure.beyond_words(each for row in chosen for each in said(row))
    spelled = (*fixture.about.renamed_labels, *fixture.about.renamed_labels.values(), *fixture.about.outside_labels)
    free |= erasure.named_among((each for row in chosen for each in said(row)), is_named) - erasure.answer_keys(spelled)
    configured = fixture.about.question.get("criteria")
    shared = [each for row in others if free for each in (*by_request(row), *said(row))]
    return free - erasure.answer_keys([*shared, *(configured if isinstance(configured, dict) else ())])


def _results(directory: Path, settings: Settings | None) -> dict[str, str] | None:
    try:
        done = settings and check(directory, settings)
    except BadInput:
        return None
    if not done or not settings or not done.fixture.configured(settings):
        return None
    return {"the verdict": done.status, "the tier": done.tier or "none"} | {e.name: e.status for e in done.results}


def _write(path: Path, content: bytes) -> None:
    try:
        with disk.atomic_write(path.resolve(), is_locked=True) as file:
            os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            file.write(content)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
