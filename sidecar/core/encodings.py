"""How stored files are encoded: Zstandard, and JSON that carries its format's version in `v`."""

import re
import sys
from typing import Any, TypeVar

import msgspec

from sidecar.core.errors import BadInput

# Zstandard joined the standard library in Python 3.14.
if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["decode_versioned", "pretty", "version_of", "zstd"]

T = TypeVar("T")


def decode_versioned(text: str, kind: type[T], version: int, source: object) -> T:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        if fields.get("v") != version:
            raise BadInput(f"{source}: not of format version {version} (its 'v' is {fields.get('v')!r})")
        return msgspec.convert(fields, kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{source}: {error}") from None


def version_of(text: str) -> object:
    try:
        return msgspec.json.decode(text, type=dict[str, Any]).get("v")
    except (msgspec.DecodeError, RecursionError):
        return None


def pretty(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else msgspec.json.encode(name).decode()
