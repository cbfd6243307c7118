"""Several graders' words on one consult, settled by `--conflicts`, and never in silence."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from sidecar.core.errors import BadInput
from sidecar.core.labels import label_key, switch
from sidecar.core.outcome import Conflicts, prevailing
from sidecar.core.text import printable

_NAMED = 10


def judgement(truth: Any, correct: bool | None) -> Hashable:
    """Equal for outcomes that say the same."""
    if truth is None:
        return correct
    return (label_key(truth),) if (sense := switch(truth)) is None else (sense,)


def settle(disputes: Iterable[tuple[str, Sequence[Hashable]]], rule: Conflicts, notes: list[str]) -> list[int]:
    """Takes a name and the judgements, oldest first, for each consult. Gives the place of the one that stands."""
    standing: list[int] = []
    disputed: set[str] = set()
    for name, judgements in disputes:
        standing.append(prevailing(judgements, rule))
        if len(set(judgements)) > 1:
            disputed.add(printable(name, 60))
    if disputed:
        more = f", and {len(disputed) - _NAMED:,} more" if len(disputed) > _NAMED else ""
        said = f"Outcomes disagree about {', '.join(sorted(disputed)[:_NAMED])}{more}."
        if rule == "refuse":
            raise BadInput(f"{said} Mend them, or give --conflicts latest or majority")
        choice = "The majority stands, or the latest on a tie." if rule == "majority" else "The latest stands."
        notes.append(f"{said} {choice}" + " See --conflicts." * (rule == "latest"))
    return standing
