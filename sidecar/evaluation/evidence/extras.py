"""What is read beside the evidence. None of it reaches a verdict."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sidecar.core.tags import tag_in

Values = NDArray[np.object_]

#: The names of `Group.extras`.
SEGMENT, ID, INPUT, TAGS = "segment", "id", "input", "tags"
#: Every group has these, whatever it was read from.
ANSWERS = ("own_answer", "oracle_answer", "truth")
#: How much of an input is shown.
INPUT_START = 200


class Wanted(NamedTuple):
    """The columns that take time to read, and so are read only when asked for."""

    #: What to tell segments apart by.
    by: str | None = None
    #: Each row's id, tags and the start of its input.
    listing: bool = False

    @property
    def column(self) -> str | None:
        return None if self.by in ANSWERS else self.by

    @property
    def tag(self) -> str | None:
        return tag_in(self.by or "")


NOTHING = Wanted()


class Calls(NamedTuple):
    """Some rows' calls to an oracle, added up."""

    rows: int
    attempts: int
    #: The rows whose reply said how many tokens it took, and their sum.
    metered: int
    tokens: int
    #: The rows whose leg has a cost, and their sum.
    priced: int = 0
    cost: float = 0.0


class Spending(NamedTuple):
    """What one answer took on average, with the failures and retries on the way to it."""

    calls: float | None = None
    tokens: float | None = None
    cost: float | None = None

    @classmethod
    def of(cls, answered: Iterable[Calls], failed: Iterable[Calls]) -> Self:
        """An answer that names no usage is taken to be like the others, and such a failure to be free."""
        good, bad = (Calls(*map(sum, zip(Calls(0, 0, 0, 0), *each, strict=True))) for each in (answered, failed))
        return cls(
            (good.attempts + bad.attempts) / good.rows if good.attempts else None,
            good.tokens / good.metered + bad.tokens / good.rows if good.metered else None,
            (good.cost + bad.cost) / good.priced if good.priced else None,
        )


def values(cells: Sequence[Any]) -> Values:
    """One for each row, even where it is a list."""
    return np.fromiter(cells, dtype=object, count=len(cells))


def tag_of(tags: Any, name: str | None) -> Any:
    return tags.get(name) if isinstance(tags, dict) else None
