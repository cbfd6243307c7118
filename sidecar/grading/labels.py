"""Deciding which spellings are one label: "Billing " and "billing", or 1, "1" and 1.0."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from sidecar.core.text import printable
from sidecar.grading.rows import NONE

#: What spreadsheets and data frames write for no value. Each is a label only if the oracle gives it as an answer.
_MISSING = frozenset({"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>", "\\n", "-", "?"})
_NUMBER = re.compile(r"[+-]?[0-9]{1,60}([.,][0-9]{1,60})?(e[+-]?[0-9]{1,2})?")


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def tidy(value: Any) -> str:
    """Without differences of spacing or of how a number is written."""
    text = " ".join(unicodedata.normalize("NFC", text_of(value)).replace("\u200b", "").split())
    if _NUMBER.fullmatch(text.lower()):
        whole, _, fraction = f"{Decimal(text.replace(',', '.')):f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".rstrip(".")
    return text


def fold(value: Any) -> str:
    return tidy(value).casefold()


def is_missing(value: Any) -> bool:
    return fold(value) in _MISSING


class Labels:
    """Numbers the labels of one group. The oracle's spelling stands for the others."""

    def __init__(self, oracle_answers: Iterable[Any], *, exact: bool) -> None:
        """`exact` is for typed JSON: two options that look alike are two, and only null is no value."""
        self.values: list[Any] = []
        self._exact = exact
        self._by_spelling: dict[tuple[type, str], int] = {}
        self._by_fold: dict[str, int] = {}
        self._merged: dict[int, set[str]] = defaultdict(set)
        self._blanks: set[str] = set()
        for spelling, answer in {(type(answer), text_of(answer)): answer for answer in oracle_answers}.items():
            if exact or fold(answer) not in self._by_fold:
                self._by_spelling[spelling] = self._add(answer)

    def code(self, value: Any) -> int:
        spelling = type(value), text_of(value)
        if spelling not in self._by_spelling:
            self._by_spelling[spelling] = self._first_sight(value)
        return self._by_spelling[spelling]

    def notes(self) -> list[str]:
        notes = []
        if self._merged:
            sets = [" = ".join(map(printable, [repr(self.values[c]), *sorted(s)])) for c, s in self._merged.items()]
            more = f", and {len(sets) - 3} more" if len(sets) > 3 else ""
            notes.append(f"Labels that differ only in spelling were counted as one: {'; '.join(sets[:3])}{more}.")
        if self._blanks:
            notes.append(f"Read as no value: {', '.join(sorted(self._blanks))}.")
        return notes

    def _first_sight(self, value: Any) -> int:
        if value is None:
            return NONE
        folded = fold(value)
        if folded in self._by_fold:
            code = self._by_fold[folded]
            if (type(value), value) != (type(self.values[code]), self.values[code]):
                self._merged[code].add(repr(value))
            return code
        # A program writes no value as None; "none" is a common name for a class.
        if folded in _MISSING and not self._exact and value != "none":
            self._blanks |= {repr(value)} if folded else set()
            return NONE
        return self._add(value)

    def _add(self, value: Any) -> int:
        self.values.append(value)
        self._by_fold.setdefault(fold(value), len(self.values) - 1)
        return len(self.values) - 1
