"""A small model that answers any `systemone` question, by the words that a text shares with each option's description.

It knows no synonym and no negation, so it makes mistakes of its own.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sidecar.protocols.base import prose

PIN = "word-match-1"
#: Each shared word makes an option this many times as likely.
_ODDS = 8


def answer(text: str, question: Mapping[str, Any]) -> dict[str, Any]:
    kind, criteria = question["type"], question.get("criteria") or {}
    if kind == "noul":
        sides = {"true": question["instructions"], "false": "", **criteria}
        return {"type": kind, "noul": _shares(text, sides)["true"]}
    if kind == "choice":
        shares = _shares(text, {option: [option, description] for option, description in criteria.items()})
        said: dict[str, Any] = {"choice": max(shares, key=shares.__getitem__)}
    elif kind == "score":
        shares = _shares(text, legend := {str(level): description for level, description in enumerate(criteria)})
        said = {"score": sum(int(level) * share for level, share in shares.items()), "legend": legend}
    else:
        raise ValueError(kind)
    return {"type": kind, **said, "confidence": max(shares.values()), "probabilities": shares}


def _shares(text: str, descriptions: Mapping[str, Any]) -> dict[str, float]:
    """A word that several descriptions have counts for less."""
    stems, of_text = {option: _stems(prose(each)) for option, each in descriptions.items()}, _stems(text)
    uses = Counter(stem for each in stems.values() for stem in each)
    matches = {option: math.fsum(1 / uses[stem] for stem in each & of_text) for option, each in stems.items()}
    weights = {option: _ODDS ** (count - max(matches.values())) for option, count in matches.items()}
    return {option: round(weight / sum(weights.values()), 4) for option, weight in weights.items()}


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}
