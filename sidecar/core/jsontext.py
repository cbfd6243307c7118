"""JSON kept as the text that its sender wrote.

Parsing and writing again changes long integers, `1.0` and sometimes key order, and with them the question. So users'
values travel as raw bytes, and are parsed only to be looked at.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import orjson

#: Deep enough for real data, and shallow enough that common JSON tools still read the record around it.
MAX_DEPTH = 200

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_value = msgspec.json.Decoder(msgspec.Raw).decode

_MANY = 20_000
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')


class NotJson(ValueError):
    """The text is not the JSON that was expected."""


class TooDeep(NotJson):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested deeper than {MAX_DEPTH} levels")


def members(text: bytes) -> dict[str, bytes]:
    """Check that `text` is a JSON object, and give each member's value as written."""
    return {name: bytes(raw) for name, raw in _checked(_members, text, "object").items()}


def items(text: bytes) -> list[bytes]:
    """Check that `text` is a JSON array, and give each item as written."""
    return [bytes(raw) for raw in _checked(_items, text, "array")]


def checked(text: bytes) -> bytes:
    """Check that `text` is one JSON value, and give it without the space around it."""
    return bytes(_checked(_value, text, "value"))


def join(values: Mapping[str, bytes]) -> bytes:
    """The inverse of `members`."""
    return orjson.dumps({name: orjson.Fragment(raw) for name, raw in values.items()})


def parse(text: bytes) -> Any:
    """The value of a JSON text, to look at. A number too large for a float becomes infinity."""
    # orjson holds the interpreter until it is done, which for very many objects stalls every other consult.
    if len(text) < _MANY or text.count(b"{") < _MANY:
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass
    return json.loads(checked(text), object_hook=lambda members: members, parse_int=_integer)


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 20 else float(digits)


def compact(text: bytes) -> bytes:
    """Checked JSON on one line, with its numbers and key order untouched."""
    return msgspec.json.format(text, indent=-1) if text[:1] in b"[{" else text


def digest(text: bytes, attachments: str | None = None) -> str:
    """A hash of checked JSON that ignores spacing and how characters were escaped."""
    text = compact(text)
    if b"\\" in text and (b"\\u" in text or b"\\/" in text):
        text = _STRING.sub(lambda string: orjson.dumps(orjson.loads(string[0])), text)
    hashed = hashlib.sha256(text)
    if attachments:
        hashed.update(b"\n" + attachments.encode())
    return "sha256:" + hashed.hexdigest()


def as_text(text: bytes) -> bytes:
    """A JSON string: `text` itself if it is one, otherwise a string that holds it."""
    return text if text.startswith(b'"') else orjson.dumps(compact(text).decode())


def _checked(decode: Any, text: bytes, expected: str) -> Any:
    try:
        value = decode(text)
        if not text.isascii():
            text.decode()
    except msgspec.ValidationError:
        raise NotJson(f"expected a JSON {expected}") from None
    except msgspec.DecodeError as error:
        cause = "it is cut off, or holds half a surrogate pair" if "truncated" in str(error) else str(error)
        raise NotJson(f"not JSON: {cause if text.strip() else 'it is empty'}") from None
    except UnicodeDecodeError:
        raise NotJson("JSON must be UTF-8") from None
    except RecursionError:
        raise TooDeep from None
    if _too_deep(text):
        raise TooDeep
    return value


def _too_deep(text: bytes) -> bool:
    """Measure nesting with whole-buffer operations, which cost far less than building the values."""
    if text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return False
    structure = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
        if not brackets:
            return False
    return True
