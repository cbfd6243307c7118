"""From a vendor's error reply to a reason. The patterns are data, in errors.toml.

An error may quote the request back, so a caller's words are told from the vendor's own before a pattern counts.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from itertools import islice
from typing import Any, Self

from sidecar.core import jsontext, outline
from sidecar.core.reasons import Reason

# Quoting may change case, spacing, punctuation and escapes, so only the words are compared.
_ESCAPE = r"\\++(?:u[0-9a-f]{4}|x[0-9a-f]{2}|[bfnrt])?"
_BETWEEN_WORDS = rf"(?:{_ESCAPE}|[^a-z0-9])++"
#: A JSON string's first characters, whether those are all, and whether it is a member's name.
_STRING_PREFIX = re.compile(rb'"((?:[^"\\]|\\u....|\\.){0,20}+)(")?(?(2)|(?:[^"\\]++|\\.)*+"?)(\s*:)?')
#: What a pattern that ignores case takes for an ASCII letter.
_LOOKALIKES = {"\u212a": "k", "\u017f": "s", "\u0130": "i", "\u0131": "i"}
_BACKSLASHES = re.compile(rb"\\(?:\\|u005c)++")
_ESCAPED_LETTER = re.compile(rb"\\u(?:00[2-7][0-9a-f]|212a|017f|013[01])")
#: How deep an error's JSON is read, and so how often a text in it may be unescaped.
_MAX_DEPTH = 8
_MIN_PHRASE_LENGTH = 3
_MOST_STRINGS, _SEARCHED_FOR_STRINGS = 200, 2**20

_LONGEST_MESSAGE = 2000
_MOST_FIELDS = 20
#: In bytes: about the 512 tokens that the smallest models take.
_MAY_BE_TOO_LONG = 2000
_NESTING_FIELDS = ("error", "errors", "detail", "details")
_MESSAGE_FIELDS = ("message", "Message", "msg", "title")
_CODE_FIELDS = ("code", "type", "error_type", "error_code", "status", "reason", "__type")
_NON_PAGING_REASONS = (Reason.REFUSED, Reason.RATE_LIMITED)


@dataclass
class Sent:
    """The request that an error is about."""

    body: bytes = b""
    #: The part of it that an end user may have written.
    input: bytes = b""
    model: str | None = None

    def holds(self, phrase: str) -> bool:
        return _holds(self._body, phrase)

    def is_quoted_in(self, match: re.Match[str]) -> bool:
        """Did the caller supply these words of a message, or the last of them?"""
        # A pattern such as `.` or a look-ahead matches no words, and so is about the whole message.
        if len(match[0]) < _MIN_PHRASE_LENGTH and match[0].isascii():
            return False
        # A message seldom opens with a quotation, so there a question that is about errors does not hide one.
        text = self._body if match.start() else self._searchable(self.input)
        return _holds(text, match[0]) or any(
            match.start() <= found.start() < match.end()
            for prefix in self._input_prefixes()
            for found in re.finditer(prefix, match.string, re.IGNORECASE)
        )

    @cached_property
    def _body(self) -> bytes:
        return self._searchable(self.body)

    def _searchable(self, text: bytes) -> bytes:
        """Errors rightly name the model that was asked for."""
        member = rb'"model"\s*:\s*"%b"' % re.escape((self.model or "").lower().encode(errors="replace"))
        text = re.sub(member, b"", text.lower(), count=1)
        # A quotation may come back as it was sent, or be read as JSON.
        return text if (plain := _with_plain_letters(text)) == text else text + b" 0 " + plain

    def _input_prefixes(self) -> set[str]:
        """How each text in the input begins, as a regular expression."""
        prefixes = set()
        for string in islice(_STRING_PREFIX.finditer(self.input, 0, _SEARCHED_FOR_STRINGS), _MOST_STRINGS):
            is_whole, is_name = string[2], string[3]
            start = json.loads(f'"{string[1].decode(errors="ignore")}"', strict=False).strip()
            if start and not is_name and not (self.model or "").startswith(start):
                # The quotation may be escaped anew, so it is also looked for from its first plain word.
                for each in filter(None, (start, re.sub(r"^[^a-zA-Z0-9]+", "", start))):
                    prefixes.add(rf"(?:(?<!\w)|(?<=\\[bfnrt])){re.escape(each)}" + (r"(?![\w-])" if is_whole else ""))
        return prefixes


def _with_plain_letters(text: bytes) -> bytes:
    """Of lower-case JSON, in which a letter may be escaped, also within JSON that a string holds."""
    for _ in range(_MAX_DEPTH):
        text = _BACKSLASHES.sub(rb"\\", text)
        if not (escapes := set(_ESCAPED_LETTER.findall(text))):
            break
        for escape in escapes:
            text = text.replace(escape, chr(int(escape[2:], 16)).encode().lower())
    for lookalike, letter in _LOOKALIKES.items():
        text = text.replace(lookalike.encode(), letter.encode())
    return text


def _holds(text: bytes, phrase: str) -> bool:
    words = [word for word in re.split(_BETWEEN_WORDS, phrase.translate(str.maketrans(_LOOKALIKES)).lower()) if word]
    if not phrase.isascii() and sum(map(str.isalpha, words)) < 2:
        # An oracle's own pattern may be in another script.
        return any(spelt.encode(errors="replace").lower() in text for spelt in (phrase, json.dumps(phrase)[1:-1]))
    return bool(words) and re.search(_BETWEEN_WORDS.join(words).encode(), text) is not None


@dataclass(frozen=True)
class ErrorPattern:
    reason: Reason
    status: Sequence[int]
    code: re.Pattern[str] | None
    message: re.Pattern[str] | None
    is_about_length: bool = False

    @classmethod
    def of(
        cls,
        reason: str,
        status: Sequence[int] = (),
        code: str | None = None,
        message: str | None = None,
        flags: int = 0,
        about_length: bool = False,
    ) -> Self:
        flags |= re.IGNORECASE
        return cls(
            Reason(reason),
            status,
            re.compile(code, flags) if code else None,
            re.compile(message, flags) if message else None,
            about_length,
        )

    def matches(self, error: "VendorError") -> bool:
        if self.status and error.status not in self.status:
            return False
        if self.code and not any(map(self.code.fullmatch, error.codes)):
            return False
        if self.message is None:
            return True
        # Doubting these would leave a fault of the key, which a user could then raise by sending the same words.
        counts_even_if_quoted = self.reason in _NON_PAGING_REASONS and error.status in (403, 429)
        # Likewise, a user could open the breaker by putting these words in an input that really is too long.
        counts_even_if_quoted |= self.is_about_length and len(error.sent.input) > _MAY_BE_TOO_LONG
        found = filter(None, map(self.message.search, error.messages))
        return any(counts_even_if_quoted or not error.sent.is_quoted_in(match) for match in found)


@dataclass
class VendorError:
    """The parts of an error reply that the vendor wrote."""

    status: int
    sent: Sent
    codes: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, status: int, headers: Mapping[str, str], body: bytes, sent: Sent | None = None) -> Self:
        error = cls(status, sent or Sent())
        if kind := headers.get("x-amzn-errortype"):
            error.codes.append(kind.partition(":")[0])
        try:
            error._collect(_parsed(body), depth=0)
        except ValueError:
            text = body[:_LONGEST_MESSAGE].decode(errors="replace").strip()
            if text.startswith("<"):
                error.codes.append("html")
            elif text and not text.startswith(("{", "[")):
                error.messages.append(text)
        return error

    @property
    def summary(self) -> str:
        return next(iter(self.messages or self.codes), "")

    def _collect(self, node: Any, depth: int, is_relayed: bool = False) -> None:
        if depth > _MAX_DEPTH or len(self.codes) + len(self.messages) > _MOST_FIELDS:
            return
        if isinstance(node, str):
            self._add_message(node, depth)
        elif isinstance(node, list):
            for item in node[:3]:
                self._collect(item, depth + 1, is_relayed)
        elif isinstance(node, dict):
            for code in _values(node, _CODE_FIELDS):
                if is_relayed and self.sent.holds(str(code)[:100]):
                    continue
                if isinstance(code, str):
                    self.codes.append(code[:100])
                elif self.status == 200 and type(code) is int and 400 <= code < 600:
                    self.status = code
            for child in _values(node, _MESSAGE_FIELDS + _NESTING_FIELDS):
                self._collect(child, depth + 1, is_relayed)

    def _add_message(self, text: str, depth: int) -> None:
        # A gateway may pass on its provider's whole reply as text, or quote JSON that the caller sent.
        before, brace, rest = text.partition("{")
        if brace and rest.lstrip().startswith(('"', "'")):
            with suppress(ValueError):
                self._collect(_parsed((brace + rest).encode()), depth + 1, is_relayed=True)
            text = before
        if text := text.strip():
            self.messages.append(text[:_LONGEST_MESSAGE])


def _parsed(text: bytes) -> Any:
    """An error may quote a whole dense request, and then only its status is read."""
    return None if outline.is_dense(text) else jsontext.parse(text)


def _values(node: dict[str, Any], names: Iterable[str]) -> Iterator[Any]:
    return (node[name] for name in names if node.get(name))


def reports_error(reply: Any) -> bool:
    """Some gateways send an error with status 200."""
    return isinstance(reply, dict) and any(_values(reply, ("error", "errors", "detail")))


def stated(error: Any) -> Any:
    """None for the blank error, such as `{"code": 0, "message": ""}`, that some servers send with every reply."""
    return error if (any(error.values()) if isinstance(error, dict) else error) else None


def classify(error: VendorError, first: Sequence[ErrorPattern] = ()) -> Reason:
    return next((p.reason for p in (*first, *_PATTERNS) if p.matches(error)), Reason.UPSTREAM_ERROR)


def _built_in_patterns() -> Iterator[ErrorPattern]:
    table = tomllib.loads(files("sidecar.protocols").joinpath("errors.toml").read_text("utf-8"))
    for entry in table["errors"]:
        message = entry.pop("message", "").replace("{part}", table["part"])
        yield ErrorPattern.of(**entry, message=message, flags=re.VERBOSE)


_PATTERNS = list(_built_in_patterns())
