"""What to do about a gate that needs a person. `watch`, `status`, `doctor` and `check` all say the same."""

import shlex

from sidecar.config.settings import DecisionSettings
from sidecar.core.state import Blindness, State


def cure(state: State | None, blindness: Blindness | None, decision: DecisionSettings, oracle: str) -> str | None:
    harmed = f"`sidecar watch --harmed {decision.name}`"
    if state == "withdrawn":
        return f"list what it broke with {harmed}, mend the cause, and earn a new gate with {_grade(decision, oracle)}."
    if state == "unfit":
        return f"undo that change, or measure a new gate with {_grade(decision, oracle)}."
    if state != "blind":
        return None
    if blindness == "unread":
        return "mend what `sidecar watch --once` says that it cannot read."
    if blindness == "repeats":
        return f'list them with {harmed}. Give each case a key of its own, or set mode = "shadow".'
    review = f"`sidecar review --decision {decision.name} --grader YOUR_NAME`"
    if decision.review_share:
        return f"label the overrides that are marked for review with {review}."
    return f"report an outcome for each override, right or wrong; or set review_share = 0.05, and label with {review}."


def _grade(decision: DecisionSettings, oracle: str) -> str:
    """Under the gate's own terms, so that the way back is no looser."""
    terms = (gate := decision.question().gates[oracle]).terms
    flags = ["--decision", decision.name, "--max-harm", f"{terms.max_harm:g}" if terms.max_harm else "SHARE"]
    flags += ["--where", f"oracle={oracle}"] * (len(decision.oracles) > 1)
    flags += ["--scalar", gate.scalar] * (gate.scalar != "top_probability")
    flags += terms.outcome_rules.flags
    for flag, values in (
        ("--cost", [f"{answer}={cost:g}" for answer, cost in terms.costs]),
        ("--map-label", map("=".join, terms.renamed_labels)),
        ("--outside-label", terms.outside_labels),
    ):
        flags += (word for value in values for word in (flag, value))
    return f"`sidecar grade {shlex.join(flags)} --write-gate NEW_FILE`"
