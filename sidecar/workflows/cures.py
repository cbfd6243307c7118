"""What to do about a gate or a pin that needs a person. `watch`, `status`, `doctor` and `check` all say the same."""

import os
import shlex
from contextlib import suppress

from sidecar.config.cascade import behind_a_gate_out_of_force
from sidecar.config.settings import DecisionSettings, Settings
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, LimitName
from sidecar.core.measurement import MeasurementKey
from sidecar.core.state import Blindness, State
from sidecar.core.text import count_of
from sidecar.core.withdrawal import GateName
from sidecar.evaluation.evidence.selection import selection_for

_HARM: dict[LimitName, str] = {
    "max_harm": "what it broke",
    "max_error": "its wrong answers",
    "max_disagreement": "its disagreements",
}


def cure(
    state: State | None,
    settings: Settings,
    name: GateName,
    unfit_for: MeasurementKey | None = None,
    misfit: str | None = None,
) -> str | None:
    """For a gate that is withdrawn or unfit. `unfit_for` is what the newest consult measured, if a log has told."""
    if state == "withdrawn":
        return (
            f"list {harm_listing(settings, name)}, mend the cause, and earn a new gate with {_grade(settings, name)}."
        )
    if state == "unfit":
        gate = _gate(settings, name)
        for earlier, _ in gate.after or ():
            if misfit == behind_a_gate_out_of_force(earlier, "is withdrawn"):
                return (
                    f"see to the gate for {earlier} first. If that is reinstated, this one fits again."
                    f" If it is replaced or removed, measure this one again with {_grade(settings, name)}."
                )
        grade = _grade(settings, name, *_new_group(settings, name, unfit_for))
        if not gate.agree_with and (model := _new_model(settings, name, unfit_for)):
            migrate = _migrate(settings.decisions[name.decision], name.oracle, model)
            return f"undo that change, or measure the new model with {migrate}, or on its own consults with {grade}."
        if gate.agree_with and _new_reference(settings, gate):
            dear, measured = gate.agree_with.oracle, gate.agree_with.model
            return f"make {measured} the pin of oracle {dear}, or for another model measure a new gate with {grade}."
        return f"undo that change, or measure a new gate with {grade}."
    return None


def new_pin_cure(settings: Settings, name: str, *, is_retired: bool) -> str:
    """For an oracle whose pin has gone, or will."""
    oracle = settings.oracles.get(name)
    mirror, fallback = (oracle.mirror_name, oracle.fallback) if oracle else (None, None)
    commands, agreeing = [], []
    for decision in settings.decisions.values():
        if pairs := _measured_on_agreement(decision, name):
            backfill = shlex.join(backfill_words(settings, decision, name, "NEW_MODEL"))
            grades = (
                _grade(settings, each, f"{'reference_' * (each.oracle != name)}model=NEW_MODEL") for each in pairs
            )
            agreeing.append(
                f"ask its successor with `sidecar {backfill}`, and measure agreement with {' and '.join(grades)}"
            )
        elif name in decision.oracles:
            after = decision.oracles[decision.oracles.index(name) + 1 :]
            to = mirror or next(iter(after), fallback) or "NEW_MODEL"
            commands.append(_migrate(decision, name, to))
    if steps := [f"measure its successor with {' and '.join(commands)}"] * bool(commands) + agreeing:
        return "; ".join(steps) + "." + " Then set the new pin and the new gates in one edit." * bool(agreeing)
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


def backfill_words(settings: Settings, decision: DecisionSettings, oracle: str, pin: str | None) -> list[str]:
    """The command that asks a successor about the logged inputs."""
    words = ["backfill", os.path.relpath(settings.log.directory), "--decision", decision.name, "--oracle", oracle]
    return [*words, "--pin", pin] if pin else words


def _measured_on_agreement(decision: DecisionSettings, oracle: str) -> list[GateName]:
    """The gates that have this oracle on either side."""
    return [
        question.gate_name(name)
        for question in decision.questions.values()
        for name, gate in question.gates.items()
        if gate.agree_with and oracle in (name, gate.agree_with.oracle)
    ]


def _gate(settings: Settings, name: GateName) -> Gate:
    return settings.question_of(name).gates[name.oracle]


def _migrate(decision: DecisionSettings, oracle: str, to: str) -> str:
    gates = [each.gates[oracle] for each in decision.questions.values() if oracle in each.gates]
    words = [decision.name, *["--oracle", oracle] * bool(set(decision.oracles) - {oracle, to}), "--to", to]
    words += ["--max-harm", "SHARE"] * (not gates or not all(gate.terms.max_harm for gate in gates))
    return f"`sidecar migrate {shlex.join(words)}`"


def _new_model(settings: Settings, name: GateName, logged: MeasurementKey | None) -> str | None:
    """The model in use, if it is not the gate's."""
    oracle = settings.oracles[name.oracle]
    models = _gate(settings, name).models
    if logged:
        return logged.model if models and logged.model not in models else None
    return oracle.pin if models and not (oracle.pin_floats or set(oracle.pinned_models) & set(models)) else None


def blindness_cure(blindness: Blindness, settings: Settings, name: GateName, marked_lacking: int) -> str:
    """`marked_lacking` is how many more marked cases it would take, if there is none left to label."""
    gate, decision = _gate(settings, name), settings.decisions[name.decision]
    if blindness == "unread":
        return "mend what `sidecar watch --once` says cannot be read."
    if blindness == "repeats":
        return f'give each case a key of its own, or set mode = "shadow". List {harm_listing(settings, name)}.'
    if gate.agree_with:
        if blindness == "no_outcome_yet":
            return f"wait until a case that it takes is mirrored, or raise the share of oracles.{name.oracle}.mirror."
        log = shlex.join(["--type", "mirror", "--oracle", gate.agree_with.oracle, "--since", "1d", "--json"])
        again = _grade(settings, name, "reference_model=NEW_MODEL")
        return (
            f"see with `sidecar log {log}` why the mirror fails, and mend that."
            f" If another model answers there, pin the old one, or measure a new gate with {again}."
        )
    if blindness == "no_outcome_yet":
        return "wait until outcomes are due, and make sure that they are being reported."
    review = f"`sidecar review {shlex.join(settings.question_of(name).flags)} --grader YOUR_NAME`"
    if gate.terms.acts_alone and decision.enforce_share < 1:
        if marked_lacking:
            more = f"{count_of(marked_lacking, 'more case')} older than outcome_due_days"
            return f"each case left to people has its outcome, but it takes {more}. Lower enforce_share, or wait."
        marked = f", and label those that are marked for review with {review}" * bool(decision.review_share)
        return f"report what people decide on every case outside enforce_share, as an outcome with a `truth`{marked}."
    if marked_lacking and decision.review_share:
        return (
            "every override that is marked for review has its label, but it takes"
            f" {count_of(marked_lacking, 'more case')} older than outcome_due_days."
            " Raise review_share, or wait for more to be marked."
        )
    if decision.review_share:
        return f"label the overrides that are marked for review with {review}."
    return f"report an outcome for each override, right or wrong; or set review_share = 0.05, and label with {review}."


def harm_listing(settings: Settings, name: GateName) -> str:
    """What to list, and with which command."""
    words = shlex.join([name.decision, *settings.question_of(name).question_flag])
    return f"{_HARM[_gate(settings, name).limit_name]} with `sidecar watch --harmed {words}`"


def _new_reference(settings: Settings, gate: Gate) -> str | None:
    """The dear oracle's model, if the gate was measured on agreement with another."""
    dear = settings.oracles.get(gate.agree_with.oracle) if gate.agree_with else None
    return dear.pinned_models[-1] if dear and gate.agree_with and not dear.may_be(gate.agree_with.model) else None


def _new_group(settings: Settings, name: GateName, logged: MeasurementKey | None) -> list[str]:
    """The conditions that leave out the consults from before the change, since `grade` pools no two groups."""
    question, oracle = settings.question_of(name), settings.oracles[name.oracle]
    gate, now = question.gates[name.oracle], logged or question.measurement_key(oracle)
    parts: dict[str, str | None] = {}
    if logged and (logged.own_version or gate.own_version) and not gate.ignores_own_answer:
        parts["own_version"] = logged.own_version
    if logged or not oracle.pin_floats:
        parts["model"] = logged.model if logged else oracle.pinned_models[-1]
    if model := _new_reference(settings, gate):
        parts["reference_model"] = model
    if (dear := gate.agree_with) and dear.fingerprint not in (None, asked := question.fingerprints.get(dear.oracle)):
        parts["reference_fingerprint"] = asked
    if gate.fingerprint not in (None, now.fingerprint):
        parts["fingerprint"] = now.fingerprint
    if gate.endpoint not in (None, now.endpoint):
        parts["endpoint"] = now.endpoint
    return [f"{part}={value or ''}" for part, value in parts.items()]


def _grade(settings: Settings, name: GateName, *conditions: str) -> str:
    """Under the gate's own terms, so that the way back is no looser."""
    question = settings.question_of(name)
    terms = (gate := question.gates[name.oracle]).terms
    decision = settings.decisions[name.decision]
    flags = [*question.flags, gate.limit_flag, f"{terms.max_harm:g}" if terms.max_harm else "SHARE"]
    flags += ["--oracle", name.oracle] * (len(decision.oracles + decision.mirrors) > 1)
    flags += ["--agree-with", gate.agree_with.oracle] if gate.agree_with else []
    flags += ["--scalar", gate.scalar] * (gate.scalar != "top_probability")
    flags += terms.outcome_rules.flags
    with suppress(BadInput):
        conditions += tuple(map(str, selection_for(terms.precondition)))
    for flag, values in (
        ("--where", conditions),
        ("--cost", [f"{answer}={cost:g}" for answer, cost in terms.costs]),
        ("--map-label", map("=".join, terms.renamed_labels)),
        ("--outside-label", terms.outside_labels),
    ):
        flags += (word for value in values for word in (flag, value))
    return f"`sidecar grade {shlex.join(flags)} --write-gate NEW_FILE`"
