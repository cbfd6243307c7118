"""What is wrong, or worth a second look, in settings that are valid enough to start with."""

import os
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from sidecar.config.settings import DecisionSettings, OracleSettings, Settings, is_loopback
from sidecar.core.errors import MissingExtra
from sidecar.protocols.base import sends_instructions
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


def _decision(decision: DecisionSettings, settings: Settings) -> Iterator[Finding]:
    for name in decision.oracles:
        where, gate = f"decision {decision.name}, oracle {name}", decision.gates.get(name)
        if not sends_instructions(protocol := settings.oracles[name].protocol):
            advice = _TO_SEND_INSTRUCTIONS.get(protocol.name) if protocol.options.zero_shot else None
            unsent = "the question's instructions are not sent, so any other would make the same request"
            yield Finding("warning", f"{where}: {unsent}; {advice or 'the model answers only what it was trained for'}")
        if isinstance(protocol, Chat):
            yield from (
                Finding("warning", f"{where}: {caution}") for caution in protocol.reader.cautions(decision.question)
            )
        if gate is None:
            if decision.mode == "enforce":
                yield Finding("warning", f"{where}: there is no gate, so this oracle never overrides")
            continue
        if misfit := decision.foreseen_misfit(settings.oracles[name]):
            yield Finding("fault", f"{where}: the gate would never apply: {misfit} (id {gate.id})")
        elif not gate.measured:
            yield Finding("warning", f"{where}: the gate is hand-written, not measured ({gate}, id {gate.id})")
        elif gate.fingerprint is None:
            unnamed = "the gate names no question, so it will not notice a change of wording"
            yield Finding("warning", f"{where}: {unnamed} ({gate}, id {gate.id})")
        else:
            yield Finding("ok", f"{where}: measured gate, {gate} (id {gate.id})")
        if moved := decision.change_of_host(settings.oracles[name]):
            yield Finding("warning", f"{where}: {moved}")
