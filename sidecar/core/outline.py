"""The size and shape of a JSON text, read off its brackets and commas.

Parsed, 16 MB of small values take hundreds of MB. These measures build no value, and work a piece at a time, so that
a thread which takes them lets the event loop run in between.
"""

from array import array
from collections.abc import Iterator
from itertools import accumulate, compress

#: A text with more values than this is *dense*, and the serving path never parses it whole.
MOST_VALUES = 200_000

_PIECE = 2**16
_PEELED = 4
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_OUTLINE = bytes(set(range(256)) - set(b'"[]{},'))
_AS_STEPS = bytes.maketrans(b"[],", b"\x01\xff\x00")
_AS_IS_COMMA = bytes.maketrans(b"[],", b"\x00\x00\x01")


def values(text: bytes) -> int:
    """At least as many as the text has."""
    return 1 + sum(len(piece) - piece.count(b"]") for piece in _pieces(text))


def is_dense(text: bytes) -> bool:
    return len(text) > MOST_VALUES and sum(map(text.count, (b",", b"[", b"{"))) >= MOST_VALUES < values(text)


def length(text: bytes) -> int:
    """How many members or items an object or array has, if it has any."""
    commas = depth = 0
    for piece in _pieces(text):
        depths = list(_depths(piece, depth))
        commas += list(compress(depths, piece.translate(_AS_IS_COMMA))).count(1)
        depth = depths[-1]
    return commas + 1


def is_deeper_than(most: int, text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= most:
        return False
    depth = 0
    for piece in _pieces(text):
        # Taking out the innermost pairs is quick, leaves little, and makes the text at most one level shallower.
        brackets = rest = piece.replace(b",", b"")
        for _ in range(_PEELED):
            rest = rest.replace(b"[]", b"")
        if max(_depths(rest, depth)) + _PEELED > most and max(_depths(brackets, depth)) > most:
            return True
        depth += piece.count(b"[") - piece.count(b"]")
    return False


def _depths(piece: bytes, before: int) -> Iterator[int]:
    """The depth before each character, and after the last."""
    return accumulate(array("b", piece.translate(_AS_STEPS)), initial=before)


def _pieces(text: bytes) -> Iterator[bytes]:
    """The brackets, all made square, and the commas that stand outside strings."""
    start, open_quote = 0, b""
    while start < len(text):
        piece = text[start : start + _PIECE].replace(b"\\\\", b"")
        # A piece that ends in half an escape takes the other half with it.
        start += _PIECE + piece.endswith(b"\\")
        marks = open_quote + piece.replace(b'\\"', b"").translate(_AS_SQUARE, _NOT_OUTLINE)
        parts = marks.replace(b'""', b"").split(b'"')
        open_quote = b"" if len(parts) % 2 else b'"'
        yield b"".join(parts[::2])
