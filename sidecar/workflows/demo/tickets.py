"""Made-up support tickets. Each joins three model-labelled sentences: its subject, how bad it is, and how pressing."""

import random
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

_SUBJECTS = {
    "billing": (
        "Card payments fail at checkout.",
        "The invoice shows the wrong amount.",
        "A refund has not arrived.",
        "We were billed for seats that we removed.",
        "The receipt goes to a closed account.",
    ),
    "access": (
        "The login page rejects the password.",
        "Our account is locked.",
        "The one-time code never comes.",
        "Single sign-on goes round in a loop.",
    ),
    "other": (
        "The export stops half way.",
        "Search finds nothing new.",
        "The report has last week's figures.",
        "The payments chart will not load.",
    ),
}
_IMPACTS = {
    1: ("This is only a question.", "Nothing is broken, we are just curious.", "Please note it down for some day."),
    2: ("It is a minor nuisance.", "We have a workaround.", "It slows us down a little."),
    3: ("A few users are affected.", "It happens to some of us, now and then.", "One team is stuck."),
    4: ("Many users are blocked.", "Most customers cannot work.", "Half of our shops are down."),
    5: ("It is a total outage for everyone.", "Everything has stopped, in all regions.", "The whole service is down."),
}
_PRESSURES = {
    True: ("We need help immediately.", "This is urgent.", "Our deadline is today.", "We lose money by the minute."),
    False: ("No rush.", "Next week is fine.", "Whenever you can.", "It is not urgent.", "Tell us what you find."),
}
_COUNT = 800


class Ticket(NamedTuple):
    key: str
    text: str
    plan: str
    queue: str
    urgent: bool
    severity: int
    page: bool


def tickets() -> list[Ticket]:
    """Always the same ones, and no two alike."""
    kinds: list[Mapping[Any, Sequence[str]]] = [_SUBJECTS, _IMPACTS, _PRESSURES]
    parts = ([(label, text) for label, texts in kind.items() for text in texts] for kind in kinds)
    chance, made = random.Random(0), []
    for number, ((queue, subject), (severity, impact), (urgent, pressure)) in enumerate(
        chance.sample(list(product(*parts)), _COUNT), 1
    ):
        text, plan = f"{subject} {impact} {pressure}", chance.choice(("free", "gold"))
        made.append(Ticket(f"T-{number}", text, plan, queue, urgent, severity, urgent and severity >= 4))
    return made
