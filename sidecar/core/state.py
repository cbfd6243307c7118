"""The state of a gate. Every command and route that shows one comes here, with as much as it knows."""

from typing import Literal

#: In order of precedence.
State = Literal["withdrawn", "unfit", "blind", "idle", "holding"]

#: Why harm would not show: outcomes are overdue; none has come, and none is due; repeats count only once;
#: or part of the log, or its withdrawals, could not be read.
Blindness = Literal["overdue", "no_outcome_yet", "repeats", "unread"]

#: How a logged misfit begins when the gate may fit, but the sidecar could not read withdrawals.
WITHDRAWALS_UNREAD = "it is not yet known whether the gate was withdrawn"


def gate_state(
    *, is_withdrawn: bool, misfit: str | None, blindness: Blindness | None = None, applied: int | None = None
) -> State | None:
    """The last two take the log and its outcomes. Without them, no gate is called well: its state is None."""
    if is_withdrawn:
        return "withdrawn"
    if misfit:
        return "unfit"
    if blindness:
        return "blind"
    if applied is None:
        return None
    return "holding" if applied else "idle"
