"""Lines for a user to paste into a configuration."""

import os
from json import dumps
from pathlib import Path

from sidecar.core.encodings import toml_key


def gate_key(oracle: str | None, question: str | None) -> str:
    return ".".join(toml_key(part) for part in ("gates", oracle, question) if part)


def path_from(config: Path, file: Path) -> str:
    """As a TOML value. A relative path in a configuration starts from its directory."""
    return dumps(os.path.relpath(file, config.parent), ensure_ascii=False)
