"""An account of all that was read, so that nothing is dropped silently."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

_ALWAYS_COUNTED = ("rows", "failed", "unlabelled", "duplicate", "unmatched", "torn")


class Coverage(NamedTuple):
    rows: int
    labelled: int


@dataclass
class ReadSummary:
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_ALWAYS_COUNTED, 0)))
    #: What was taken for what: role to column.
    columns: dict[str, str] = field(default_factory=dict)
    #: By reason, over all consults.
    coverage: dict[str, Coverage] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: For each file, the lines that were skipped though they are not a last line that was cut off.
    unreadable: list[str] = field(default_factory=list)

    def cover(self, reason: str, rows: int, labelled: int) -> None:
        so_far = self.coverage.get(reason, Coverage(0, 0))
        if rows:
            self.coverage[reason] = Coverage(so_far.rows + rows, so_far.labelled + labelled)
