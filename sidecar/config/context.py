"""What the parts of one load share: the environment, the faults so far and the files read."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sidecar.config.checker import Checker, is_placeholder
from sidecar.config.files import read_text
from sidecar.core.errors import BadInput

Stamp = tuple[int, int, int] | None


def stamp(path: Path) -> Stamp:
    """Changes when the file does, also when a symbolic link on the way to it is swapped."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@dataclass
class Context:
    directory: Path
    environment: Mapping[str, str]
    checker: Checker
    #: Every file that was asked for, as it was just before it was read.
    files: dict[Path, Stamp] = field(default_factory=dict)
    #: The gate files that the first release did not write.
    later_gate_files: list[str] = field(default_factory=list)

    def path(self, written: str) -> Path:
        return self.directory / os.path.expanduser(written)

    def watched(self, written: str) -> Path:
        path = self.path(written)
        self.files[path] = stamp(path)
        return path

    def check_name(self, key: str, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            self.checker.fault(key, "a name has up to 64 letters, digits, '_', '-' and '.', since it goes in a URL")

    def secret_from_variable(self, variable: str) -> tuple[str | None, str | None]:
        return secret_in(self.environment, variable)

    def secret_from_file(self, written: str) -> tuple[str | None, str | None]:
        path = self.watched(written)
        try:
            return _secret(read_text(path), str(path))
        except BadInput as error:
            return None, str(error)


def secret_in(environment: Mapping[str, str], variable: str) -> tuple[str | None, str | None]:
    """The secret, or else why there is none."""
    # Someone may have put the secret itself where its variable's name belongs.
    looks_like_name = variable in environment or (variable.isupper() and "_" in variable) or len(variable) < 16
    where = f"the environment variable {variable if looks_like_name else 'that it names'}"
    if variable not in environment:
        return None, f"{where} is not set"
    return _secret(environment[variable], where)


def _secret(text: str, where: str) -> tuple[str | None, str | None]:
    text = text.strip()
    if is_placeholder(text):
        return None, f"{where} is empty or holds an unfilled placeholder"
    if not (text.isascii() and text.isprintable()):
        return None, f"{where} holds a character that cannot go in an HTTP header"
    return text, None
