"""The demo's rows, and the application's own answer.

The text is the error messages of the installed WTForms package (BSD-3-Clause), as its volunteers translated them.
A message's label is the locale that its translators filed it under.
"""

import gettext
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

GRADER = "wtforms-translators"
#: The label of a language that is not on offer.
OTHER = "other"

#: Each language's name, and the words by which the application's rule knows it.
LANGUAGES = {
    "ca": ("Catalan", "el la els les de ha ser i o un una no és amb que"),
    "cs": ("Czech", "je být a nebo na se než pro musí není"),
    "cy": ("Welsh", "y yr i o a yn mae ar na fod"),
    "de": ("German", "der die das und oder ist nicht sein muss ein eine"),
    "es": ("Spanish", "el la los las de y o un una no es que ser debe"),
    "et": ("Estonian", "ja ei on peab olema või kui"),
    "fi": ("Finnish", "ja ei on olla tai kuin"),
    "fr": ("French", "le la les de et ou un une est pas doit être"),
    "hu": ("Hungarian", "a az és nem kell egy vagy"),
    "it": ("Italian", "il la le di e o un una non è deve essere"),
    "nl": ("Dutch", "de het een en of is niet moet zijn"),
    "pl": ("Polish", "i lub nie jest być musi na z w"),
    "pt": ("Portuguese", "o a os as de e ou um uma não é deve ser"),
    "ro": ("Romanian", "și sau nu este să fie un o de"),
    "sk": ("Slovak", "je byť a alebo na sa ako pre musí nie"),
    "sv": ("Swedish", "och eller är inte måste vara en ett"),
    "tr": ("Turkish", "ve veya bir bu ile en değil"),
}
_LOCALES = {"cs": "cs_CZ"}
_STOP_WORDS = {code: set(words.split()) for code, (_, words) in LANGUAGES.items()}
_FORMAT_SLOT = re.compile(r"'?%(\(\w+\))?[sd]'?")


class DemoMessage(NamedTuple):
    text: str
    language: str


def by_stop_words(text: str) -> str | None:
    """The language with the most stop words in the text. With none, the rule abstains."""
    words = re.findall(r"\w+", text.lower())
    hits = {code: sum(word in stop_words for word in words) for code, stop_words in _STOP_WORDS.items()}
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] else None


def two_halves() -> tuple[list[DemoMessage], list[DemoMessage]]:
    """Rows to measure on and rows held back. All translations of one English message fall on the same side."""
    by_source: dict[str, list[DemoMessage]] = {}
    for language in LANGUAGES:
        for source, text in _translations(_LOCALES.get(language, language)):
            if (message := DemoMessage(text, language)) not in by_source.setdefault(source, []):
                by_source[source].append(message)
    groups = [by_source[source] for source in sorted(by_source)]
    return [m for group in groups[::2] for m in group], [m for group in groups[1::2] for m in group]


def in_other_languages() -> list[DemoMessage]:
    """Every message in a language that is not on offer. The last act must not depend on picking any."""
    locales = sorted(folder.name for folder in (files("wtforms") / "locale").iterdir() if folder.is_dir())
    others = (locale for locale in locales if locale.partition("_")[0] not in LANGUAGES)
    return list(dict.fromkeys(DemoMessage(text, OTHER) for locale in others for _, text in _translations(locale)))


def _translations(locale: str) -> Iterator[tuple[str, str]]:
    """Each English message, with what it became."""
    with (files("wtforms") / "locale" / locale / "LC_MESSAGES" / "wtforms.mo").open("rb") as file:
        # gettext has no public way to list a catalogue.
        catalogue = gettext.GNUTranslations(file)._catalog  # type: ignore[attr-defined]
    for key, text in catalogue.items():
        source = key if isinstance(key, str) else key[0]
        if source and text != source:
            yield source, " ".join(_FORMAT_SLOT.sub("", text).split())
