"""Reading the small files that people edit. Each fault names its file."""

import tomllib
from pathlib import Path
from typing import Any

from sidecar.core.errors import BadInput
from sidecar.core.gate_file import GateFile
from sidecar.core.text import decode_text


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except (OSError, ValueError, BadInput) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', error)}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid TOML: {error}") from None


def read_gate_file(path: Path) -> GateFile:
    return GateFile.decode(read_text(path), path)
