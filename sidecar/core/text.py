"""Text as people's editors save it, and as a terminal or a spreadsheet may safely show it."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from sidecar.core.errors import BadInput
from sidecar.core.labels import text_of

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_LIKE = re.compile(r"[0-9][-0-9.,:/%eE+ ]*")


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, as Windows tools write it.

    For keys, gates and configuration, where a guessed code page would change what is sent and its fingerprint.
    """
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} is not UTF-8; save the file as UTF-8") from None


def printable(text: str, limit: int = 200) -> str:
    """One short line in which control characters are spelled out, so that they cannot drive a terminal."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:limit])
    return shown + "..." if len(text) > limit else shown


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def money(amount: float) -> str:
    """In the user's own currency, so with no sign. A small amount keeps three digits."""
    return f"{amount:,.{2 if amount >= 1 or amount <= 0 else 2 - math.floor(math.log10(amount))}f}"


def csv_of(headings: Sequence[str], rows: Iterable[Iterable[Any]], *, digits_as_text: bool = False) -> bytes:
    """A file that is safe to open in a spreadsheet, with the byte order mark without which Excel does not read UTF-8.

    Text that would be run as a formula gets an apostrophe before it. With `digits_as_text`, so does text that would be
    rewritten as a number, a date or a time. Numbers stay numbers.
    """

    def cell(value: Any) -> str:
        if not isinstance(value, str):
            return "" if value is None else text_of(value)
        return f"'{value}" if _FORMULA.match(value) or (digits_as_text and _NUMBER_LIKE.fullmatch(value)) else value

    text = io.TextIOWrapper(io.BytesIO(), "utf-8-sig", errors="replace", newline="")
    # Where a spreadsheet splits at semicolons, only quotes keep the rest of a text from becoming a cell of its own.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(map(cell, headings))
    writer.writerows(map(cell, row) for row in rows)
    return text.detach().getvalue()
