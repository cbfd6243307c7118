"""What `--map`, `--where` and `--join` say, and times as files and flags write them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from sidecar.core.errors import BadInput
from sidecar.core.labels import fold, text_of
from sidecar.core.tags import tag_in


class Condition(NamedTuple):
    column: str
    value: str
    negated: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"([^=]+?)\s*(!=|==?)(.*)", text, re.DOTALL)):
            raise BadInput(f"--where takes COLUMN=VALUE or COLUMN!=VALUE, not {text!r}")
        return cls(found[1].strip(), found[3], found[2] == "!=")

    def holds(self, value: Any) -> bool:
        # A tag is matched exactly, as a precondition would.
        read = text_of if tag_in(self.column) else fold
        return (read("" if value is None else value) == read(self.value)) != self.negated

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{self.value}"


@dataclass(frozen=True)
class Shape:
    """How to read the files, as the command line says it."""

    mapping: Mapping[str, str] = field(default_factory=dict)
    where: Sequence[Condition] = ()
    join: Sequence[Path] = ()
    on: str | None = None
    #: JMESPath to the rows of a JSON document. Files that are joined to it are read without.
    rows_at: str | None = None

    @classmethod
    def parse(
        cls,
        mapping: Iterable[str],
        where: Iterable[str],
        join: Sequence[Path] = (),
        on: str | None = None,
        rows_at: str | None = None,
    ) -> Self:
        pairs = [text.partition("=") for text in mapping]
        if bad := [role for role, _, column in pairs if not (role and column)]:
            raise BadInput(f"--map takes ROLE=COLUMN, not {bad[0]!r}")
        if bool(join) != bool(on):
            raise BadInput("--join FILE and --on COLUMN (or --on line) go together")
        columns = {role.strip(): column.strip() for role, _, column in pairs}
        return cls(columns, list(map(Condition.parse, where)), join, on, rows_at)


def parse_time(text: str) -> datetime:
    """ISO 8601, in UTC unless it has an offset. Warehouses add the word UTC. Raises ValueError."""
    at = datetime.fromisoformat(text.strip().removesuffix("UTC").rstrip())
    return at.replace(tzinfo=at.tzinfo or UTC)
