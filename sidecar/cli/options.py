"""Flags that several commands share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from sidecar.core.errors import BadInput
from sidecar.core.labels import Spelling
from sidecar.core.outcome import Conflicts
from sidecar.evaluation.tables.shape import parse_time

if TYPE_CHECKING:
    from sidecar.evaluation.evidence.meaning import ReadOptions
    from sidecar.evaluation.tables.columns import Shape

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}

QuestionName = Annotated[str | None, Parameter(help="Which question, if the decision has several.")]


@Parameter(name="*", group="Reading files")
@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """
    Args:
        map: ROLE=COLUMN, such as truth=label or confidence=reply.answers.q.confidence. May be repeated.
        where: COLUMN=VALUE or COLUMN!=VALUE. May be repeated.
        join: Another file with more columns for the same rows. May be repeated.
        on: What to join on: a column, LEFT=RIGHT, or `line`.
        rows_at: Where a JSON file's rows are, such as results.results. Default: the array with the expected columns.
    """

    map: list[str] = field(default_factory=list)
    where: list[str] = field(default_factory=list)
    join: list[Path] = field(default_factory=list)
    on: str | None = None
    rows_at: str | None = None

    def shape(self, more_conditions: list[str] | None = None) -> "Shape":
        from sidecar.evaluation.tables.columns import Shape

        return Shape.parse(self.map, self.where + (more_conditions or []), self.join, self.on, self.rows_at)


NO_FILE_OPTIONS = FileOptions()


@Parameter(name="*", group="Reading labels")
@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """
    Args:
        map_label: FROM=TO, for a label that the outcomes spell otherwise than the options. May be repeated.
        outside_label: A truth that really is none of the options. May be repeated.
        conflicts: When graders disagree about a consult: the latest stands, or the majority, or it is refused.
            Default: as a review's plan says, or else latest.
    """

    map_label: list[str] = field(default_factory=list)
    outside_label: list[str] = field(default_factory=list)
    conflicts: Conflicts | None = None

    @property
    def spelling(self) -> Spelling:
        return Spelling(dict(_pair("--map-label", "FROM=TO", text) for text in self.map_label), self.outside_label)

    def read_options(self, probability_of: str | None = None) -> "ReadOptions":
        from sidecar.evaluation.evidence.meaning import ReadOptions

        of_class = None if probability_of is None else _pair("--probability-of", "CLASS=COLUMN", probability_of)
        return ReadOptions(spelling=self.spelling, conflicts=self.conflicts, probability_of=of_class)


NO_LABEL_OPTIONS = LabelOptions()


def _pair(flag: str, form: str, text: str) -> tuple[str, str]:
    left, equals, right = text.partition("=")
    if not (equals and left.strip()):
        raise BadInput(f"{flag} takes {form}, not {text!r}")
    return left.strip(), right.strip()


def one_limit(max_harm: float | None, max_error: float | None) -> float | None:
    if max_harm is not None and max_error is not None:
        raise BadInput("give --max-harm to override an own answer, or --max-error to act alone, not both")
    return max_harm if max_error is None else max_error


def with_own_answer(
    read_options: "ReadOptions", own_answer: str | None, *, abstains: bool, acts_alone: bool = False
) -> "ReadOptions":
    if acts_alone:
        if own_answer is not None:
            raise BadInput("--max-error takes every own answer to abstain, so it takes no --own-answer")
        return read_options.acting_alone()
    if own_answer is not None and abstains:
        raise BadInput("give --own-answer or --own-abstains, not both")
    return replace(read_options, own_answer=(own_answer,) if own_answer or abstains else None)


def costs(written: list[str] | None) -> dict[str, float]:
    found = {}
    for text in written or ():
        answer, _, cost = text.rpartition("=")
        try:
            if not answer.strip() or answer.strip() in found:
                raise ValueError
            found[answer.strip()] = float(cost)
        except ValueError:
            raise BadInput(f"--cost takes ANSWER=NUMBER, once for each answer, not {text!r}") from None
    return found


def numbers(text: str | None) -> tuple[float, ...]:
    try:
        return () if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise BadInput(f"--thresholds takes numbers with commas between them, as in 0.8,0.9, not {text!r}") from None


def moment(flag: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[found[2]]: float(found[1])})
        return parse_time(text)
    except (ValueError, OverflowError):
        raise BadInput(f"{flag} must be like 2026-12-25, 2026-12-25T09:00 or 15m, not {text!r}") from None


def as_flags(**given: Sequence[str] | Path | None) -> list[str]:
    words = []
    for name, values in given.items():
        for value in [values] if isinstance(values, str | Path) else values or ():
            words += [f"--{name.replace('_', '-')}", str(value)]
    return words
