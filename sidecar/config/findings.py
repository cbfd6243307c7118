"""What is wrong, or worth a second look, in settings that are valid enough to start with."""

import os
import re
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from sidecar.config.cascade import holds_answers_back
from sidecar.config.settings import DecisionSettings, OracleSettings, QuestionSettings, Settings, is_loopback
from sidecar.core.errors import MissingExtra
from sidecar.protocols.base import prose, sends_instructions
from sidecar.protocols.chat import Chat

_TO_SEND_INSTRUCTIONS = {
    "classifier": "put $instructions in hypothesis_template, unless the labels say it all",
    "json": "put $instructions in template, unless the model has only this question",
}


class Finding(NamedTuple):
    #: `failed`: the oracle said no, or a gate is out of use. `deferred`: the oracle could not be asked.
    level: Literal["ok", "warning", "fault", "failed", "deferred"]
    text: str


def examine(settings: Settings) -> Iterator[Finding]:
    if settings.disabled:
        yield Finding("warning", "the kill switch is on, so no oracle will be asked")
    nearest = next(path for path in (settings.log.directory, *settings.log.directory.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield Finding("fault", f"log.dir: {nearest} is not a directory that this user can write to")
    if settings.log.archive and not find_spec("boto3"):
        yield Finding("fault", str(MissingExtra("log.archive", "s3")))
    for oracle in settings.oracles.values():
        yield from _oracle(oracle)
        yield from _successors(oracle, settings)
    for decision in settings.decisions.values():
        yield from _decision(decision, settings)


def _oracle(oracle: OracleSettings) -> Iterator[Finding]:
    where = f"oracle {oracle.name}"
    if oracle.key_fault:
        yield Finding("fault", f"{where} would answer 'unconfigured': {oracle.key_fault}")
    if oracle.command:
        program = oracle.command[0]
        if not shutil.which(
            oracle.directory / program if "/" in program else program, path=oracle.environment.get("PATH")
        ):
            yield Finding("fault", f"{where}: cannot find the program {program!r}, or it is not executable")
    if oracle.pin_floats:
        said = f"{oracle.pin} is a floating alias" if oracle.pin else "there is no pin"
        yield Finding("warning", f"{where}: {said}, so the model can change without a word")
    address = urlsplit(oracle.url or "")
    if oracle.holds_key and address.scheme == "http" and not is_loopback(address.hostname or ""):
        yield Finding("warning", f"{where}: the key will cross the network unencrypted")


def _successors(oracle: OracleSettings, settings: Settings) -> Iterator[Finding]:
    where = f"oracle {oracle.name}"
    mirror, fallback = (settings.oracles.get(name or "") for name in (oracle.mirror_name, oracle.fallback))
    if mirror and mirror.protocol.name != oracle.protocol.name:
        yield Finding(
            "warning", f"{where}: {mirror.name} speaks another protocol, so only decisions are mirrored to it"
        )
    for other in {each.name: each for each in (mirror, fallback) if each}.values():
        if not (oracle.holds_key or other.holds_key or other.command or other.shares_origin(oracle)):
            cause = f"callers' keys do not go to {other.name}, which is at another origin, and it holds none"
            yield Finding("warning", f"{where}: {cause}")
    for decision in settings.decisions.values():
        if fallback and oracle.name in decision.oracles and fallback.name not in decision.oracles:
            advice = f"to cover decision {decision.name} too, add {fallback.name} to its `oracles`"
            yield Finding("warning", f"{where}: `fallback` is for drop-in calls; {advice}")


def _decision(decision: DecisionSettings, settings: Settings) -> Iterator[Finding]:
    questions = decision.questions.values()
    for question in questions:
        yield from _scale(question)
    keyless = [oracle for name in decision.oracles if (oracle := settings.oracles[name]).url and not oracle.holds_key]
    for other in keyless[1:]:
        if not other.shares_origin(keyless[0]):
            both = f"any key that a caller sends goes to both {keyless[0].name} and {other.name}, at different origins"
            yield Finding("warning", f"decision {decision.name}: {both}; give each its own with api_key_env")
    for name in decision.oracles:
        where, oracle = f"decision {decision.name}, oracle {name}", settings.oracles[name]
        if not sends_instructions(protocol := oracle.protocol):
            advice = _TO_SEND_INSTRUCTIONS.get(protocol.name) if protocol.options.zero_shot else None
            unsent = "the question's instructions are not sent, so any other would make the same request"
            yield Finding("warning", f"{where}: {unsent}; {advice or 'the model answers only what it was trained for'}")
        for question in questions:
            yield from (
                Finding("warning", f"{question}, oracle {name}: {each}")
                for each in _cautions(question, decision, oracle)
            )
            yield from _gate(question, oracle)
        if decision.mode == "enforce" and not any(_can_apply(name, question) for question in questions):
            yield Finding("warning", f"{where}: there is no gate, so this oracle never overrides")
    if decision.escalate == "unsure":
        yield from (Finding("warning", each) for each in _idle_escalation(decision))


def _can_apply(oracle: str, question: QuestionSettings) -> bool:
    return oracle in question.gates or oracle in question.references


def _idle_escalation(decision: DecisionSettings) -> Iterator[str]:
    *earlier, last = decision.oracles
    if not earlier:
        yield f'decision {decision.name}: escalate = "unsure" does nothing, since there is no second oracle to ask'
    # In shadow all are asked anyway, to earn the gates, and advice needs none from the last.
    for question in decision.questions.values() if earlier and decision.mode in ("advise", "enforce") else ():
        if ungated := [name for name in earlier if name not in question.gates]:
            yield f"{question}: {ungated[0]} has no gate, so every case is escalated past it, and nothing is saved"
        if decision.mode == "enforce" and not _can_apply(last, question):
            cure = "earn it a gate, or earn the oracle before it one with --agree-with"
            yield f"{question}: unsure cases go on to {last}, whose answer can never apply; {cure}"


def _scale(question: QuestionSettings) -> Iterator[Finding]:
    wording = question.wording
    names = [re.match(r"\s*(-?\d+)\b", prose(each)) for each in wording.criteria or ()]
    numbers = tuple(int(name[1]) for name in names if name)
    if wording.type == "score" and len(numbers) == len(names) and numbers != wording.options:
        answers = f"{wording.options[0]} to {wording.options[-1]}"
        is_in_a_row = numbers == tuple(range(numbers[0], numbers[0] + len(numbers)))
        advice = f"set first_level = {numbers[0]}" if is_in_a_row else "own answers and outcomes must use those"
        named = f"its levels are named {numbers[0]} to {numbers[-1]}, but its answers are {answers}"
        yield Finding("warning", f"{question}: {named}; {advice}")


def _cautions(question: QuestionSettings, decision: DecisionSettings, oracle: OracleSettings) -> Iterator[str]:
    if question.when:
        for needed in map(decision.question, question.when.needs):
            if not needed.when and "top_probability" not in oracle.protocol.scalars(needed.wording):
                yield f"it needs the probabilities of {needed.name}, which this oracle does not give"
    elif isinstance(oracle.protocol, Chat):
        yield from oracle.protocol.reader.cautions(question.wording.as_sent)


def _gate(question: QuestionSettings, oracle: OracleSettings) -> Iterator[Finding]:
    if gate := question.gates.get(oracle.name):
        where = f"{question}, oracle {oracle.name}"
        if misfit := question.foreseen_misfit(oracle):
            yield Finding("fault", f"{where}: the gate would never apply: {misfit} (id {gate.id})")
        elif not gate.measured:
            yield Finding("warning", f"{where}: the gate is hand-written, not measured ({gate}, id {gate.id})")
        elif gate.fingerprint is None:
            unnamed = "the gate names no question, so it will not notice a change of wording"
            yield Finding("warning", f"{where}: {unnamed} ({gate}, id {gate.id})")
        else:
            yield Finding("ok", f"{where}: measured gate, {gate} (id {gate.id})")
        if gate.agree_with and holds_answers_back(question, dear := gate.agree_with.oracle):
            risk = f"it also applies answers that the gate of {dear} would hold back; remove one of the two gates"
            yield Finding("warning", f"{where}: the gate was measured on all that {dear} says, so {risk}")
        if moved := question.change_of_host(oracle):
            yield Finding("warning", f"{where}: {moved}")
