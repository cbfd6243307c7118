"""Reading the small files that people edit. Each fault names its file."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from sidecar.core import gate_file
from sidecar.core.encodings import decode_versioned, version_of
from sidecar.core.errors import BadInput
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


def read_gate_file(path: Path) -> gate_file.GateFile:
    text = read_text(path)
    if version_of(text) == gate_file.BY_ANSWER_VERSION:
        return decode_versioned(text, gate_file.GateFileByAnswer, gate_file.BY_ANSWER_VERSION, path)
    found = decode_versioned(text, gate_file.GateFile, gate_file.VERSION, path)
    if "by_answer" in msgspec.json.decode(text):
        raise BadInput(f"{path}: by_answer needs format version 2; `sidecar grade --cost` writes such a file")
    return found
