"""The consults that a file's rows are about, where the rows name only their inputs."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.core import jsontext
from sidecar.core.labels import text_of
from sidecar.core.records import ConsultRecord
from sidecar.core.text import printable
from sidecar.store import reading, segments

#: The types of a chat message's content part that hold only text.
_TEXT_PARTS = ("text", "input_text")


class Subject(NamedTuple):
    """What a consult asked. Each field is also the flag that picks it."""

    decision: str | None
    #: Only on the drop-in route.
    oracle: str | None
    #: None for a decision with `question`.
    question: str | None
    #: Only for a drop-in question with no name, which nothing else tells from another.
    fingerprint: str | None = None

    def __str__(self) -> str:
        shown = self._replace(fingerprint=self.fingerprint and self.fingerprint[:15])
        return " ".join(f"--{name} {printable(value, 60)}" for name, value in shown._asdict().items() if value)


class Match(NamedTuple):
    consult_id: str
    subject: Subject
    oracles: frozenset[str]
    fingerprint: str
    #: Raw JSON. None on the drop-in route, where the application chooses.
    emitted: bytes | None

    def fits(self, named: Mapping[str, str | None]) -> bool:
        return (
            named["decision"] in (None, self.subject.decision)
            and named["oracle"] in (None, *self.oracles)
            and named["question"] in (None, self.subject.question or self.subject.decision)
            and self.fingerprint.startswith(named.get("fingerprint") or "")
        )


class InputIndex:
    """One pass over a log, which keeps only the consults that these cells could mean."""

    def __init__(self, directory: Path, cells: Iterable[Any]) -> None:
        texts = set(map(_text, cells))
        self._exact = {text: _hashes([text]) for text in texts}
        self._respelled = {text: _hashes(_respellings(text)) for text in texts}
        hashes = set().union(*self._exact.values(), *self._respelled.values())
        plain = {_plain(each) for text in texts for each in (text, text.removeprefix("'"))}
        self._by_hash: dict[str, set[Match]] = defaultdict(set)
        self._by_text: dict[str, set[str]] = defaultdict(set)
        seen = set()
        for consult in reading.consults_in(segments.find(directory) if directory.is_dir() else []):
            if not (hash := consult.input_hash):
                continue
            if consult.input_stored and hash not in seen:
                seen.add(hash)
                stored = bytes(consult.input)
                # With a mask or an attached file, what is stored could be any of several inputs.
                if jsontext.digest(stored) == hash and (text := _plain(_text(jsontext.parse(stored)))) in plain:
                    self._by_text[text].add(hash)
                    hashes.add(hash)
            if hash in hashes:
                self._by_hash[hash].update(_matches(consult))

    def find(self, cell: Any, named: Mapping[str, str | None]) -> list[Match]:
        """Those with exactly this input or, if there is none, with one that a spreadsheet could have made it from."""
        text = _text(cell)
        alike = (self._by_text.get(_plain(each), ()) for each in (text, text.removeprefix("'")))
        for hashes in (self._exact[text], self._respelled[text].union(*alike)):
            if found := [each for hash in hashes for each in self._by_hash.get(hash, ()) if each.fits(named)]:
                return sorted(found, key=lambda each: each.consult_id)
        return []


def _matches(consult: ConsultRecord) -> Iterator[Match]:
    oracles = frozenset([consult.oracle, *(leg.oracle for leg in consult.legs)])
    fingerprints = {each.id: each.fingerprint for leg in reversed(consult.legs) for each in leg.questions}
    if consult.decision is None:
        for id, fingerprint in fingerprints.items():
            is_unnamed = id == "answer" or id.isdecimal()
            subject = Subject(None, consult.legs[0].oracle, id, fingerprint if is_unnamed else None)
            yield Match(consult.id, subject, oracles, fingerprint, None)
    elif emitted := consult.emitted:
        answers: dict[str | None, bytes] = {id: bytes(each.answer) for id, each in (emitted.answers or {}).items()}
        for name, answer in (answers or {None: bytes(emitted.answer)}).items():
            fingerprint = fingerprints.get(name or consult.decision, "")
            yield Match(consult.id, Subject(consult.decision, None, name), oracles, fingerprint, answer)


def _text(value: Any) -> str:
    return _json(value) if isinstance(value, dict | list) else text_of(value)


def _json(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=str)


def _hashes(texts: Iterable[str]) -> set[str]:
    """Of each as text, as a chat message's only content part, and as the JSON that it may be."""
    found = set()
    for text in texts:
        parts = [part for kind in _TEXT_PARTS for part in ({"type": kind, "text": text}, {"text": text, "type": kind})]
        written = [_json(text), *(_json([part]) for part in parts), *[text] * (not text.lstrip().startswith('"'))]
        for each in written:
            with suppress(ValueError):
                found.add(jsontext.digest(jsontext.checked(each.encode())))
    return found


def _respellings(text: str) -> set[str]:
    """What a cell may have been before it was saved. A hash can only be guessed at, so these are the usual ones."""
    bare = {text, text.removeprefix("'"), _composed(text)}
    with suppress(ValueError):
        value = jsontext.parse_text(text)
        bare.add(value if isinstance(value, str) else _json(value, sort_keys=True))
    trimmed = {each for one in map(_with_line_feeds, bare) for each in (one, one.strip(), one.strip() + "\n")}
    return (bare | trimmed | {each.replace("\n", "\r\n") for each in trimmed}) - {text}


def _plain(text: str) -> str:
    """Equal for inputs that differ only in line ends, the space around them, the order of keys or content parts."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = jsontext.parse_text(text)
            if not (isinstance(value, list) and value and all(map(_is_text_part, value))):
                # Not by way of `value`, in which two long integers may have become one float.
                return _json(json.loads(text), sort_keys=True)
            text = "\n".join(part["text"] for part in value)
    return _with_line_feeds(_composed(text)).strip()


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
