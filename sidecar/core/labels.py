"""Which answer a person means. An oracle's answers are exact, but graders and files spell labels in many ways."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from sidecar.core.question import same_answer

#: What spreadsheets and data frames write for no value.
_MISSING = frozenset({"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>", "\\n", "-", "?"})
_NUMBER = re.compile(r"[+-]?[0-9]{1,60}([.,][0-9]{1,60})?(e[+-]?[0-9]{1,2})?")
_YES, _NO = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
_SWITCHES = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_OPPOSITES = dict(zip(_YES + _NO, _NO + _YES, strict=True))
#: As pandas writes a list of one text into a cell.
_PYTHON_LIST = re.compile(r"\['(?:[^'\\\n]|\\['\\nrtxuU])*+'\]")


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def squeezed(value: Any) -> str:
    """Without differences of spacing."""
    text = text_of(value)
    return " ".join((text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u200b", "")).split())


def tidy(value: Any) -> str:
    """Without differences of spacing or of how a number is written."""
    text = squeezed(value)
    if _NUMBER.fullmatch(text.lower()):
        whole, _, fraction = f"{Decimal(text.replace(',', '.')):f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".rstrip(".")
    return text


def fold(value: Any) -> str:
    return tidy(value).casefold()


def is_missing(value: Any) -> bool:
    return squeezed(value).casefold() in _MISSING


def switch(value: Any) -> bool | None:
    """Yes or no, if that is what the value spells."""
    return _SWITCHES.get(fold(value))


def _opposite(option: Any) -> Any:
    """Of a yes or a no, and spelled like it: 0 for 1, and No for Yes."""
    if not isinstance(option, str):
        return type(option)(not option)
    word = _OPPOSITES[fold(option)]
    return word.upper() if option.isupper() else word.title() if option.istitle() else word


def unwrapped(value: Any) -> Any:
    """Labelling tools write a label as a list of one, and no label as an empty list. A cell holds either as text."""
    inner = value
    if isinstance(value, str) and (text := value.strip()).startswith(("[", '{"choices"')):
        with suppress(ValueError, SyntaxError, RecursionError):
            inner = ast.literal_eval(text) if _PYTHON_LIST.fullmatch(text) else json.loads(text)
    if isinstance(inner, dict) and inner.keys() == {"choices"}:
        inner = inner["choices"]
    if not isinstance(inner, list) or len(inner) > 1:
        return value
    while isinstance(inner, list) and len(inner) <= 1:
        inner = inner[0] if inner else None
    return inner


def label_key(value: Any) -> str:
    """Equal for the spellings of one label. 1.0 is 1, but 1.10 is not 1.1: it may be a version or a section."""
    folded = fold(value)
    return squeezed(value).casefold().replace(",", ".") if "." in folded and folded[-1].isdigit() else folded


def is_blank(value: Any) -> bool:
    """A program writes no value as None, while "none" is a common name for a class."""
    return is_missing(value) and value != "none"


class Spelling(NamedTuple):
    """What the user has said about labels."""

    #: From one spelling to another. An empty one means no value.
    renamed: Mapping[str, str] = {}
    #: Labels that really are none of the options.
    outside: Sequence[str] = ()

    def overlaid_with(self, later: "Spelling") -> "Spelling":
        """What a stored file says, with what the command line adds."""
        return Spelling({**self.renamed, **later.renamed}, (*self.outside, *later.outside))


AS_WRITTEN = Spelling()


class Vocabulary:
    """The options of one question, and the spellings that mean them. Two options are never one."""

    def __init__(self, options: Iterable[Any], *, are_all_known: bool = True, spelling: Spelling = AS_WRITTEN) -> None:
        """Unless `are_all_known`, these are only the answers that were seen."""
        self.options, self.are_all_known = tuple(options), are_all_known
        self._renamed = {label_key(old): new for old, new in spelling.renamed.items()}
        self._outside = set(map(label_key, spelling.outside))
        self._by_text: dict[str, list[Any]] = {}
        self._by_key: dict[str, list[Any]] = {}
        self._by_number: dict[str, list[Any]] = {}
        for option in self.options:
            self._by_text.setdefault(text_of(option), []).append(option)
            self._by_key.setdefault(label_key(option), []).append(option)
            if are_all_known:
                self._by_number.setdefault(fold(option), []).append(option)
        senses = {switch(option): option for option in self.options}
        is_yes_or_no = bool(senses) and None not in senses and len(senses) == len(self.options)
        self._by_sense = {not sense: _opposite(each) for sense, each in senses.items()} | senses if is_yes_or_no else {}

    def offers(self, answer: Any) -> bool:
        return any(same_answer(answer, option) for option in self._by_text.get(text_of(answer), ()))

    def answer(self, value: Any) -> Any:
        """The one option that a value spells, or else the value itself."""
        if value is None or self.offers(value):
            return value
        key = label_key(value)
        is_known = key in self._renamed or key in self._by_key or key in self._outside
        if not is_known and ((value := unwrapped(value)) is None or self.offers(value)):
            return value
        value = self._renamed.get(label_key(value), value)
        # A JSON number has lost its spelling, so 1.1 could have been written 1.10.
        as_spelled = self._by_text.get(text_of(value)) or self._by_key.get(label_key(value))
        as_number = self._by_number.get(fold(value))
        if found := (as_number or as_spelled) if isinstance(value, float) else (as_spelled or as_number):
            return found[0] if len(found) == 1 else value
        return self._by_sense.get(switch(value), value)

    def label(self, value: Any) -> Any:
        """The same for a grader's word or a cell, where `NA` and its like are None unless they are an option."""
        meant = self.answer(value)
        return None if is_blank(meant) and not self.is_placed(meant) else meant

    def is_placed(self, label: Any) -> bool:
        """It is an option, or is known to be none."""
        return self.offers(label) or (label is not None and label_key(label) in self._outside)

    def are_same(self, a: Any, b: Any) -> bool:
        """For values that came from `answer` or `label`. Those that are no option are compared by their spelling."""
        if self.offers(a) or self.offers(b) or a is None or b is None:
            return same_answer(a, b)
        return label_key(a) == label_key(b)
