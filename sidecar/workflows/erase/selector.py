"""What names a person on the command line, and finding a text however JSON spelled it."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sidecar.core import jsontext
from sidecar.core.erasure import is_pseudonym
from sidecar.core.errors import BadInput

#: Random or counted up, so a text such as 4711 is in them only by chance.
_GENERATED = frozenset({"ts", "judged", "retires_at", "consult_id", "mirror_of", "backfill_of", "backfill_after"})
_HASHES = frozenset({"input_hash", "question_input_hash", "request_hash", "fingerprint", "places", "gate", "was"})
#: In these, names and numbers are the caller's too.
_CALLERS = frozenset({"input", "criteria", "variables", "tags", "own_answer", "answer", "truth", "about"})
#: JSON in a string, in JSON in a string, is as deep as a chat's messages go.
_DEEPEST_ESCAPING = 3
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


@dataclass(frozen=True)
class Selector:
    """A record is selected if any one part matches it."""

    keys: Sequence[str] = ()
    ids: Sequence[str] = ()
    #: Each is NAME=VALUE.
    tags: Sequence[str] = ()
    texts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.values:
            raise BadInput("say whose data to erase, with --key, --id, --tag NAME=VALUE or --containing")
        if any(tag.find("=") < 1 for tag in self.tags):
            raise BadInput("--tag must be NAME=VALUE, such as customer=4711")
        try:
            "".join(self.values).encode()
        except UnicodeEncodeError:
            raise BadInput("a selector must be UTF-8, as the log is") from None

    @property
    def values(self) -> list[str]:
        return [*self.keys, *self.ids, *(tag.partition("=")[2] for tag in self.tags), *self.texts]

    @property
    def is_empty(self) -> bool:
        """As a shell variable that was not set makes it."""
        return not all(map(str.strip, self.values))

    def __str__(self) -> str:
        return repr([sorted(set(part)) for part in (self.keys, self.ids, self.tags, self._texts)])

    @cached_property
    def _texts(self) -> list[str]:
        return list(map(_folded, self.texts))

    @cached_property
    def _has_short_escape(self) -> bool:
        return any(re.search(r'["\\/\b\f\n\r\t]', text) for text in self.texts)

    def has_tag(self, tags: bytes) -> bool:
        """A tag's number or boolean matches as it was written."""
        with suppress(ValueError):
            for name, raw in jsontext.members(tags).items():
                value = jsontext.parse(raw) if raw.startswith(b'"') else raw.decode()
                if f"{name}={value}" in self.tags:
                    return True
        return False

    def is_in(self, text: str) -> bool:
        for _ in range(_DEEPEST_ESCAPING + 1):
            folded = _folded(text)
            if any(each in folded for each in self._texts):
                return True
            if ("\\" if self._has_short_escape else "\\u") not in text:
                break
            text = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
        return False

    def names(self, text: str) -> bool:
        """Whether it holds one of the texts, or one of the keys as a word. An empty one names nothing."""
        return (all(self.texts) and self.is_in(text)) or has_key(text, self.keys)

    def fields_with_text(self, line: bytes) -> list[str]:
        """For JSON: the name of the field, once for each place that holds a text."""
        value = json.loads(line.decode("utf-8-sig", "replace"), parse_int=_Number, parse_float=_Number, strict=False)
        # Its own id is generated, unlike a question's.
        value = value | {"id": None} if isinstance(value, dict) else value
        return [field for field, text in _texts_in(value) if self.is_in(text)]

    def is_in_file(self, text: str) -> bool:
        """In one that stands beside a fixture's rows. The lock's `rows` are ids and hashes."""
        with suppress(ValueError, TypeError):
            return any(self.is_in(each) for _, each in _texts_in(json.loads(text) | {"rows": None}))
        return self.is_in(text)


def has_key(text: str, keys: Iterable[str]) -> bool:
    """As `customer:c-1` has `c-1`, and `c-17` has not."""
    return any(key and key in text and re.search(rf"(?<![\w-]){re.escape(key)}(?![\w-])", text) for key in keys)


class _Number(str):
    """As it was written: a card's number has more digits than a float."""


def _folded(text: str) -> str:
    """An address is the same in capitals, and an accent the same in one code point or two."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def _texts_in(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    is_callers = field in _CALLERS
    if isinstance(value, dict):
        for name, inner in value.items():
            if is_callers or field == "distribution":
                yield from _texts_in([name, inner], field)
            elif name not in _GENERATED and name not in _HASHES:
                yield from _texts_in(inner, name)
    elif isinstance(value, list):
        yield from (found for inner in value for found in _texts_in(inner, field))
    elif isinstance(value, str) and (is_callers or not isinstance(value, _Number)) and not is_pseudonym(value):
        yield field, value
