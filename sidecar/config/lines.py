"""Lines for a user to paste into a configuration."""

import os
from json import dumps
from pathlib import Path

from sidecar.config.loader import DEFAULT_PATH
from sidecar.config.settings import DecisionSettings
from sidecar.core.encodings import toml_key
from sidecar.core.measurement import MeasurementKey


def gate_key(oracle: str | None, question: str | None) -> str:
    return ".".join(toml_key(part) for part in ("gates", oracle, question) if part)


def path_from(config: Path, file: Path) -> str:
    """As a TOML value. A relative path in a configuration starts from its directory."""
    return dumps(os.path.relpath(file, config.parent), ensure_ascii=False)


def gate_line(id: MeasurementKey, decision: DecisionSettings | None, file: Path, config: Path | None) -> str:
    is_named = decision.names_questions if decision else id.question != id.decision
    path = dumps(str(file), ensure_ascii=False) if file.is_absolute() else path_from(config or DEFAULT_PATH, file)
    return f"  {gate_key(id.oracle, id.question if is_named else None)} = {path}"
