"""Where in a chat model's text its answer stands: alone, on one line, or in JSON."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from sidecar.core import jsontext
from sidecar.core.answer import Unusable
from sidecar.core.question import Option, same_answer
from sidecar.protocols.paths import PathReader
from sidecar.protocols.spellings import DECORATION, Spellings

_LINE = re.compile(r"\S[^\n]*")
_WORD_ON_ITS_OWN_LINE = re.compile(r"[\w-]+(?=[ \t\r]*\n)")
_CATEGORY_CODES = re.compile(r"(?:[\s,]*+[A-Z][0-9]{1,2})*+\s*")
_FENCE = re.compile(r"\s*+(?:```\w*\s*)?")
_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*+"|[^\s,:\[\]{}"]+', re.DOTALL)
_MARKER = "\x00the answer"
_MOST_TRIES = 20
_LONGEST_JSON = 2**16


class Found(NamedTuple):
    value: Any
    #: With the decoration before it. None if the text does not spell the value out.
    span: tuple[int, int] | None
    confidence: Any = None


def listed_answer(text: str, spellings: Spellings, *, is_cut: bool) -> Found:
    """The whole text, or else its first or last line, as long as no line gives another option."""
    start = _after_reasoning(text, lambda line: spellings.option(line) is not None)
    if (whole := spellings.option(text[start:].strip())) is not None:
        return Found(whole, _decorated(text, start, len(text)))
    lines = list(islice(_LINE.finditer(text, start), 1000))
    options: list[Option | None] = [spellings.option(line[0].strip()) for line in lines]
    if len(set(options) - {None}) > 1:
        raise Unusable("the reply gives several options")
    if options[0] is not None:
        return Found(options[0], _decorated(text, *lines[0].span()))
    if is_cut:
        # Its last line is only where it happened to stop.
        raise Unusable("the reply was cut off, and does not begin with an offered option; allow it more tokens")
    if options[-1] is not None and not text[lines[-1].end() :].strip():
        return Found(options[-1], _decorated(text, *lines[-1].span()))
    raise Unusable("the answer is not an offered option")


def unlisted_answer(text: str) -> Found:
    """The whole text, unless its first line is a single word, as when a guard model adds a category below."""
    start = _after_reasoning(text, lambda line: bool(re.fullmatch(r"[\w-]+", line)))
    first = _WORD_ON_ITS_OWN_LINE.match(text, start)
    end = first.end() if first else len(text.rstrip())
    if not _CATEGORY_CODES.fullmatch(text, end):
        # The word may be a heading, whose probability says nothing of the verdict below it.
        return Found(text[start:end], None)
    return Found(text[start:end], (start if text[:start].strip() else 0, end))


def answer_in_json(text: str, paths: PathReader, *, allows_prose: bool) -> Found:
    """One JSON object, which may have a code fence around it."""
    after = _after_reasoning(text, lambda line: line.startswith(("{", "```")))
    start, end = text.find("{", after), text.rfind("}") + 1
    try:
        if not 0 <= start < end <= start + _LONGEST_JSON:
            raise ValueError
        document = jsontext.parse(text[start:end].encode())
    except ValueError:
        raise Unusable("the reply's text is not one JSON object") from None
    if not (allows_prose or (_FENCE.fullmatch(text, after, start) and _FENCE.fullmatch(text, end))):
        raise Unusable("the reply's JSON stands in prose, so it may be only a quotation")
    if not isinstance(value := paths.find("answer", document), str | int | float):
        raise Unusable("the reply's JSON holds no answer where it is expected")
    for literal in islice(_literals_of(value, text, start, end), _MOST_TRIES):
        # The same word may stand in an explanation, so each is replaced in turn to see which the path finds.
        marked = f"{text[start : literal.start()]}{json.dumps(_MARKER)}{text[literal.end() : end]}"
        with suppress(ValueError):
            if paths.find("answer", jsontext.parse(marked.encode())) == _MARKER:
                span = _decorated(text, literal.start(), literal.end() - isinstance(value, str))
                return Found(value, span, paths.find("confidence", document))
    return Found(value, None, paths.find("confidence", document))


def _literals_of(value: Any, text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Those without escapes, whose tokens spell the value itself."""
    for literal in _LITERAL.finditer(text, start, end):
        if "\\" not in literal[0] and same_answer(value, jsontext.parse(literal[0].encode())):
            yield literal


def _after_reasoning(text: str, opens_an_answer: Callable[[str], bool]) -> int:
    """Where the reply proper begins, for servers that leave the reasoning in the text."""
    rest = text.lstrip()
    # A model may quote its input, and an input may hold the tag.
    if "</think>" in rest and not opens_an_answer(rest.partition("\n")[0].strip()):
        if rest.count("</think>") > 1:
            raise Unusable("the reply ends its reasoning more than once")
        rest = rest.partition("</think>")[2].lstrip()
    if not rest or rest.startswith("<think>"):
        raise Unusable("the reply ends before its reasoning gives way to an answer; allow it more tokens")
    return len(text) - len(rest)


def _decorated(text: str, start: int, end: int) -> tuple[int, int]:
    """From the decoration before the answer, to its last character."""
    bare = text[start:end].rstrip().rstrip(DECORATION).rstrip() or text[start:end].rstrip()
    return len(text[:start].rstrip(DECORATION.replace(".", ""))), start + len(bare)
