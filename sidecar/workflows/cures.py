"""What to do about a gate or a pin that needs a person. `watch`, `status`, `doctor` and `check` all say the same."""

import shlex

from sidecar.config.settings import DecisionSettings, Settings
from sidecar.core.measurement import MeasurementKey
from sidecar.core.state import Blindness, State
from sidecar.core.text import count_of
from sidecar.core.withdrawal import GateName


def cure(
    state: State | None, settings: Settings, name: GateName, unfit_for: MeasurementKey | None = None
) -> str | None:
    """For a gate that is withdrawn or unfit. `unfit_for` is what the newest consult measured, if a log has told."""
    if state == "withdrawn":
        harmed = harmed_command(settings, name)
        return f"list what it broke with {harmed}, mend the cause, and earn a new gate with {_grade(settings, name)}."
    if state == "unfit":
        grade = _grade(settings, name, *_new_group(settings, name, unfit_for))
        if model := _new_model(settings, name, unfit_for):
            migrate = _migrate(settings.decisions[name.decision], name.oracle, model)
            return f"undo that change, or measure the new model with {migrate}, or on its own consults with {grade}."
        return f"undo that change, or measure a new gate with {grade}."
    return None


def new_pin_cure(settings: Settings, name: str, *, is_retired: bool) -> str:
    """For an oracle whose pin has gone, or will."""
    oracle = settings.oracles.get(name)
    mirror, fallback = (oracle.mirror_name, oracle.fallback) if oracle else (None, None)
    commands = []
    for decision in settings.decisions.values():
        if name in decision.oracles:
            after = decision.oracles[decision.oracles.index(name) + 1 :]
            to = mirror or next(iter(after), fallback) or "NEW_MODEL"
            commands.append(_migrate(decision, name, to))
    if commands:
        return f"measure its successor with {' and '.join(commands)}."
    if not oracle:
        return "give `serve --pin` another model, or make the callers ask for one: docs/runbook.md#moving-to-a-new-pin."
    successor = settings.oracles.get(mirror or fallback or "")
    if successor and not successor.shares_origin(oracle):
        change = f"point the callers at /proxy/{successor.name}"
    else:
        change = f"make {(successor and successor.pin) or 'another model'} the pin of oracle {name}"
    if mirror:
        sides = shlex.join(["--where-a", f"oracle={name}", "--where-b", f"oracle={mirror}"])
        log = shlex.quote(str(settings.log.archive or settings.log.directory))
        return f"see which answers would change with `sidecar compare {log} {log} {sides}`, then {change}."
    if is_retired:
        return f"{change}."
    return f"give it a `mirror` to see which answers would change (docs/configuration.md#mirrors), then {change}."


def _migrate(decision: DecisionSettings, oracle: str, to: str) -> str:
    gates = [each.gates[oracle] for each in decision.questions.values() if oracle in each.gates]
    words = [decision.name, *["--oracle", oracle] * bool(set(decision.oracles) - {oracle, to}), "--to", to]
    words += ["--max-harm", "SHARE"] * (not gates or not all(gate.terms.max_harm for gate in gates))
    return f"`sidecar migrate {shlex.join(words)}`"


def _new_model(settings: Settings, name: GateName, logged: MeasurementKey | None) -> str | None:
    """The model in use, if it is not the gate's."""
    oracle = settings.oracles[name.oracle]
    models = settings.question_of(name).gates[name.oracle].models
    if logged:
        return logged.model if models and logged.model not in models else None
    return oracle.pin if models and not (oracle.pin_floats or set(oracle.pinned_models) & set(models)) else None


def blindness_cure(blindness: Blindness, settings: Settings, name: GateName, marked_lacking: int) -> str:
    """`marked_lacking` is how many more marked cases it would take, if there is none left to label."""
    if blindness == "unread":
        return "mend what `sidecar watch --once` says cannot be read."
    if blindness == "repeats":
        harmed = harmed_command(settings, name)
        return (
            f'give each case a key of its own, or set mode = "shadow". {harmed} lists what it is known to have broken.'
        )
    if blindness == "no_outcome_yet":
        return "wait until outcomes are due, and make sure that they are being reported."
    if marked_lacking:
        return (
            "every override that is marked for review has its label, but it takes"
            f" {count_of(marked_lacking, 'more case')} older than outcome_due_days."
            " Raise review_share, or wait for more to be marked."
        )
    review = f"`sidecar review {shlex.join(settings.question_of(name).flags)} --grader YOUR_NAME`"
    if settings.decisions[name.decision].review_share:
        return f"label the overrides that are marked for review with {review}."
    return f"report an outcome for each override, right or wrong; or set review_share = 0.05, and label with {review}."


def harmed_command(settings: Settings, name: GateName) -> str:
    return f"`sidecar watch --harmed {shlex.join([name.decision, *settings.question_of(name).question_flag])}`"


def _new_group(settings: Settings, name: GateName, logged: MeasurementKey | None) -> list[str]:
    """The conditions that leave out the consults from before the change, since `grade` pools no two groups."""
    question, oracle = settings.question_of(name), settings.oracles[name.oracle]
    gate, now = question.gates[name.oracle], logged or question.measurement_key(oracle)
    parts: dict[str, str | None] = {}
    if logged and (logged.own_version or gate.own_version):
        parts["own_version"] = logged.own_version
    if logged or not oracle.pin_floats:
        parts["model"] = logged.model if logged else oracle.pinned_models[-1]
    if gate.fingerprint not in (None, now.fingerprint):
        parts["fingerprint"] = now.fingerprint
    if gate.endpoint not in (None, now.endpoint):
        parts["endpoint"] = now.endpoint
    return [f"{part}={value or ''}" for part, value in parts.items()]


def _grade(settings: Settings, name: GateName, *conditions: str) -> str:
    """Under the gate's own terms, so that the way back is no looser."""
    question = settings.question_of(name)
    terms = (gate := question.gates[name.oracle]).terms
    flags = [*question.flags, "--max-harm", f"{terms.max_harm:g}" if terms.max_harm else "SHARE"]
    flags += ["--where", f"oracle={name.oracle}"] * (len(settings.decisions[name.decision].oracles) > 1)
    flags += ["--scalar", gate.scalar] * (gate.scalar != "top_probability")
    flags += terms.outcome_rules.flags
    for flag, values in (
        ("--where", conditions),
        ("--cost", [f"{answer}={cost:g}" for answer, cost in terms.costs]),
        ("--map-label", map("=".join, terms.renamed_labels)),
        ("--outside-label", terms.outside_labels),
    ):
        flags += (word for value in values for word in (flag, value))
    return f"`sidecar grade {shlex.join(flags)} --write-gate NEW_FILE`"
