"""JSON kept as the text that its sender wrote.

Parsing and writing again changes long integers, `1.0` and sometimes key order, and with them the question. So users'
values travel as raw bytes, and are parsed only to be looked at.
"""

import codecs
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import orjson

from sidecar.core import outline

#: Deep enough for real data, and shallow enough that common JSON tools still read the record around it.
MAX_DEPTH = 200

#: Each member or item that is split off costs about a hundred bytes, however short its text.
MAX_MEMBERS, MAX_ITEMS = 100_000, 500_000

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_value = msgspec.json.Decoder(msgspec.Raw).decode

_MANY = 20_000
_PIECE = 2**18
# Part of a string that starts with an escape, and that never ends inside a character or a surrogate pair.
_ESCAPED = re.compile(rb"(?:(?:\\u[dD][89abAB]..\\u....|\\u....|\\.)[ !#-\[\]-~]{0,256}+){1,256}+")


class NotJson(ValueError):
    """The text is not the JSON that was expected."""


class TooDeep(NotJson):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested deeper than {MAX_DEPTH} levels")


class TooMany(NotJson):
    pass


def members(text: bytes) -> dict[str, bytes]:
    """Check that `text` is a JSON object, and give each member's value as written."""
    _refuse_more_than(MAX_MEMBERS, "members", text)
    return {name: bytes(raw) for name, raw in _checked(_members, text, "object").items()}


def items(text: bytes) -> list[bytes]:
    """Check that `text` is a JSON array, and give each item as written."""
    _refuse_more_than(MAX_ITEMS, "items", text)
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


def parse_text(text: str) -> Any:
    """The same for JSON that a database hands back as text."""
    return parse(text.encode())


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 20 else float(digits)


def compact(text: bytes) -> bytes:
    """Checked JSON on one line, with its numbers and key order untouched."""
    return msgspec.json.format(text, indent=-1) if text[:1] in b"[{" else text


def digest(text: bytes, attachments: str | None = None) -> str:
    """A hash of checked JSON that ignores spacing and how characters were escaped."""
    text, hashed, done = compact(text), hashlib.sha256(), 0
    view = memoryview(text)
    if b"\\" in text and (b"\\u" in text or b"\\/" in text):
        for escaped in _ESCAPED.finditer(text):
            hashed.update(view[done : escaped.start()])
            hashed.update(orjson.dumps(orjson.loads(b'"%b"' % escaped[0]))[1:-1])
            done = escaped.end()
    hashed.update(view[done:])
    if attachments:
        hashed.update(b"\n" + attachments.encode())
    return "sha256:" + hashed.hexdigest()


def as_text(text: bytes) -> bytes:
    """A JSON string: `text` itself if it is one, otherwise a string that holds it."""
    return text if text.startswith(b'"') else b'"%b"' % compact(text).replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def _refuse_more_than(most: int, what: str, text: bytes) -> None:
    if len(text) > 2 * most and text.count(b",") >= most and outline.length(text) > most:
        raise TooMany(f"one JSON value has more than {most:,} {what}")


def _check_utf8(text: bytes) -> None:
    """In pieces, since one emoji makes Python store a whole text at four bytes a character."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for start in range(0, len(text), _PIECE):
        decoder.decode(text[start : start + _PIECE], final=start + _PIECE >= len(text))


def _checked(decode: Any, text: bytes, expected: str) -> Any:
    try:
        value = decode(text)
        if not text.isascii():
            _check_utf8(text)
    except msgspec.ValidationError:
        raise NotJson(f"expected a JSON {expected}") from None
    except msgspec.DecodeError as error:
        cause = "it is cut off, or holds half a surrogate pair" if "truncated" in str(error) else str(error)
        raise NotJson(f"not JSON: {cause if text.strip() else 'it is empty'}") from None
    except UnicodeDecodeError:
        raise NotJson("JSON must be UTF-8") from None
    except RecursionError:
        raise TooDeep from None
    if len(text) > 2 * MAX_DEPTH and outline.is_deeper_than(MAX_DEPTH, text):
        raise TooDeep
    return value
