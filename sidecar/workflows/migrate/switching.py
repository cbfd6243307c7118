"""The new gate files, and the lines of the configuration that put them to use or take them back."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from json import dumps
from pathlib import Path

from sidecar.config.files import read_gate_file
from sidecar.config.lines import gate_key, path_from
from sidecar.config.settings import QuestionSettings
from sidecar.core.encodings import pretty, toml_key
from sidecar.core.errors import BadInput
from sidecar.core.gate_file import GateFile
from sidecar.store import disk
from sidecar.workflows.migrate.succession import Succession


def write_beside(file: GateFile, question: QuestionSettings, succession: Succession, config: Path) -> Path:
    """Never over another, which a running sidecar may be using. One that holds this very gate is used again."""
    directory = question.gate_files.get(succession.old.name, config).parent
    successor = succession.new.pin if succession.is_new_pin else succession.new.name
    stem = re.sub(r"[^\w.-]", "-", ".".join(filter(None, (question.decision, question.name, successor))))
    for number in count(1):
        path = directory / f"{stem}{f'.{number}' * (number > 1)}.gate.json"
        try:
            with path.open("xb") as created:
                created.write(pretty(file))
                created.flush()
                os.fsync(created.fileno())
            disk.sync_directory(directory)
            break
        except FileExistsError:
            with suppress(BadInput):
                if (there := read_gate_file(path).gate).id == file.gate.id and there.terms == file.gate.terms:
                    break
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from None
    return path


def lines_to_change(succession: Succession, files: Mapping[str, Path], config: Path) -> Iterator[str]:
    """Takes the new files by question."""
    old, new, oracles = succession.old, succession.new, succession.configured.oracles
    if succession.is_new_pin:
        yield from (f"[oracles.{toml_key(old.name)}]", f"pin = {dumps(new.pin)}")
        yield from (f"# delete {key}" for key in _keys_of_the_old_pin(succession))
    yield f"[decisions.{toml_key(succession.decision.name)}]"
    if not succession.is_new_pin:
        # The old oracle stays behind it, with its own gates.
        order = [name for each in oracles if each != new.name for name in (*[new.name] * (each == old.name), each)]
        yield f"oracles = {dumps(order)}"
    for id, file in files.items():
        yield f"{gate_key(new.name, succession.decision.questions[id].name)} = {path_from(config, file)}"


def way_back(succession: Succession, files: Mapping[str, Path], config: Path) -> Iterator[str]:
    old, new = succession.old, succession.new
    if succession.is_new_pin:
        gates = (each.gates.get(old.name) for each in succession.configured.questions.values())
        pin = old.pin if old.pin != new.pin else next((gate.models[0] for gate in gates if gate), None)
        yield from (f"[oracles.{toml_key(old.name)}]", f"pin = {dumps(pin)}" if pin else "# delete pin")
        yield from (f"{key} = {value}" for key, value in _keys_of_the_old_pin(succession).items())
    yield f"[decisions.{toml_key(succession.decision.name)}]"
    if not succession.is_new_pin:
        yield f"oracles = {dumps(succession.configured.oracles)}"
    for question in map(succession.configured.questions.__getitem__, files):
        key = gate_key(new.name, question.name)
        if new.name in question.gate_files:
            yield f"{key} = {path_from(config, question.gate_files[new.name])}"
        else:
            yield f"# write {key} by hand again" if new.name in question.gates else f"# delete {key}"


def left_unfit(succession: Succession, files: Mapping[str, Path]) -> list[QuestionSettings]:
    """A pin serves every decision of its oracle, and a gate that is not replaced stops overriding."""
    gated = (each for each in succession.settings.questions if succession.old.name in each.gates)
    moved = {(succession.decision.name, id) for id in files}
    return [each for each in gated if succession.is_new_pin and (each.decision, each.id) not in moved]


def moved_cases(succession: Succession, files: Mapping[str, Path]) -> Iterator[str]:
    """Under `escalate = "unsure"`, the new gate passes other cases on than the old one did."""
    decision, old, new = succession.configured, succession.old.name, succession.new.name
    if decision.escalate != "unsure" or old not in decision.oracles:
        return
    for question in map(decision.questions.__getitem__, files):
        for later in (name for name in decision.oracles[decision.oracles.index(old) :] if name != new):
            said = f"The new gate changes which cases of {question} reach {later}"
            if later in question.gates and question.gates[later].measured:
                grade = shlex.join(["sidecar", "grade", *question.flags, "--oracle", later])
                drop = ", or take it and its gates out of the decision" * (later == old)
                yield f"{said}, so its gate will not fit. After the switch, earn it again with `{grade}`{drop}."
            else:
                yield f"{said}."


def _keys_of_the_old_pin(succession: Succession) -> dict[str, str]:
    old = succession.old
    written = {"resolves_to": old.resolves_to and dumps(old.resolves_to), "retires": old.retires}
    return {key: str(value) for key, value in written.items() if value and old.pin != succession.new.pin}
