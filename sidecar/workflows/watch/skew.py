"""Records that show a clock to be wrong by more than the log allows for."""

import msgspec

from sidecar.core.records import CLOCK_SKEW_S
from sidecar.workflows.watch.index import Index

_NAMED_FOR_S = 86400
_LONGEST_WAIT_S = 86400
_NOTE, _LARGEST = "clock skew", "largest clock skew"


class ClockSkew(msgspec.Struct, frozen=True):
    #: The clocks differ by at least this much.
    seconds: float
    #: When they did, in Unix seconds.
    at: float
    evidence: str

    def __str__(self) -> str:
        return f"clocks differ by at least {self.seconds:,.0f} s, so records may be out of order: {self.evidence}"


def note_skew(index: Index, seen: ClockSkew) -> None:
    """One example stands for an hour, unless a far larger one comes, so that a wrong clock fills no output."""
    if seen.seconds > CLOCK_SKEW_S:
        index.set_note(_LARGEST, max(seen.seconds, index.note(_LARGEST) or 0))
        last = _noted(index)
        if not last or seen.at > last.at + 3600 or (seen.at > last.at - 3600 and seen.seconds > 2 * last.seconds):
            index.set_note(_NOTE, msgspec.json.encode(seen))


def skew_allowance(index: Index) -> float:
    """How far clocks may differ. A large skew was measured short, by however long its record waited to be stored."""
    largest: float | None = index.note(_LARGEST)
    return largest + _LONGEST_WAIT_S if largest else CLOCK_SKEW_S


def recent_skew(index: Index, now: float) -> ClockSkew | None:
    return last if (last := _noted(index)) and now - last.at < _NAMED_FOR_S else None


def _noted(index: Index) -> ClockSkew | None:
    return msgspec.json.decode(stored, type=ClockSkew) if (stored := index.note(_NOTE)) else None
