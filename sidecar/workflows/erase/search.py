"""Which records are the person's: those that the selector names, and all that share an id or a key with one of them.

Only what is found stays in memory. So the sources are read until a whole pass finds nothing new, which is twice as a
rule, and that last pass also shows which hashes and answers other people's records share.
"""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from sidecar.core import erasure, jsontext, records
from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence.fixture import ERASED, ERASED_AND_EXCLUDED, Fixture
from sidecar.workflows.erase.holders import Holder, fault, opened
from sidecar.workflows.erase.journal import Journal
from sidecar.workflows.erase.selector import Selector, has_key

#: Is told what is being done to how many holders, and gives a function to call after each.
ShowProgress = Callable[[str, int], Callable[[], None]]

_KINDS = {"consult": "consults", "mirror": "mirrors", "outcome": "outcomes"}
_CONSULT_ID = re.compile(r"[0-9a-f]{32}")
_NAMED = re.compile(rb'"(id|key|consult_id|mirror_of|backfill_of|input_hash)": ?("(?:[^"\\]|\\.)*")')
_TAGS = re.compile(rb'"tags": ?(\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\})')
_MOST_REMEMBERED = 50_000


class Links(msgspec.Struct, gc=False):
    """What ties a record, or a fixture's row, to a person."""

    id: str = ""
    v: int = 0
    type: str = ""
    key: str | None = None
    consult_id: str | None = None
    mirror_of: str | None = None
    backfill_of: str | None = None
    input: msgspec.Raw = msgspec.Raw()
    input_hash: str | None = None
    tags: msgspec.Raw = msgspec.Raw()
    grader: Any = None
    input_stored: bool = True
    masked: tuple[str, ...] | None = ()
    erased: bool = False

    @property
    def source(self) -> str | None:
        return self.consult_id or self.mirror_of or self.backfill_of


class _Said(msgspec.Struct, gc=False):
    """The parts of a record that hold answers. Few records differ in them, and `answers_in` is slow."""

    grader: Any = None
    own_answer: Any = None
    oracle_answer: Any = None
    truth: Any = None
    about: Any = None
    emitted: Any = None
    options: Any = None
    fingerprint: Any = None
    question: Any = None
    legs: "tuple[_Said, ...]" = ()
    questions: "tuple[_SaidOfQuestion, ...]" = ()


class _SaidOfQuestion(_Said, gc=False):
    id: Any = None


_links, _said = msgspec.json.Decoder(Links).decode, msgspec.json.Decoder(_Said).decode
_INVALID = (ValueError, msgspec.DecodeError, RecursionError)


@dataclass
class Findings:
    """Of one pass."""

    #: Those with a line that is the person's, whether or not it is erased yet.
    holders: list[Holder] = field(default_factory=list)
    #: Of all live consults and fixtures' rows, and of those the person's. Each copy counts.
    consults: int = 0
    selected: int = 0
    #: Others' consults whose inputs `--containing` could not search.
    hidden: int = 0
    #: What others' records have too.
    kept_hashes: set[str] = field(default_factory=set)
    shared_answers: set[str] = field(default_factory=set)
    faults: dict[Holder, str] = field(default_factory=dict)
    #: Lines that match but that erasing would not help: by field, and in files that are no log.
    kept_fields: Counter[str] = field(default_factory=Counter)
    foreign: Counter[Holder] = field(default_factory=Counter)
    #: As `kept_fields`, in the person's own lines once they are erased.
    outlasting: Counter[str] = field(default_factory=Counter)


class Search:
    def __init__(self, selector: Selector, journal: Journal, seeds: Sequence[str], progress: ShowProgress) -> None:
        self.selector, self.journal, self.seeds, self.progress = selector, journal, seeds, progress
        self.pseudonyms = erasure.Pseudonyms(journal.secret)
        self.found = Findings()
        self.keys, self.ids = set(selector.keys), set(selector.ids)
        #: The person's input hashes; and of those, the ones whose input holds the text, whoever sent it.
        self.hashes: set[str] = set()
        self._hashes_of_text = {jsontext.digest(msgspec.json.encode(text)) for text in selector.texts}
        self._free_text: set[str] = set()
        self._is_resumed = bool(journal.keys)
        self._known_answers: set[bytes] = set()
        #: The id of one consult for each key with something to erase, and of each such consult with no key.
        self.examples: dict[tuple[str | None, str | None], str] = {}

    def run(self, holders: Sequence[Holder]) -> None:
        known = None
        while known != (known := self._extent()):
            self.found = self.read(holders)
            self._free_text.update(erasure.free_text_in(self._unsettled()))
            if not self.found.holders:
                break

    def read(self, holders: Sequence[Holder]) -> Findings:
        found, advance = Findings(), self.progress("Searching", len(holders))
        self._known_answers.clear()
        for holder, lines in self._each(holders, found):
            if sum(self._consider(holder, line, found) for line in lines):
                found.holders.append(holder)
            advance()
        return found

    def to_erase(self) -> dict[Holder, dict[str, str]]:
        """By holder, the `name` of each line that has something left to erase, and what it counts as."""
        self.journal.keys |= set(map(self.journal.token, self.keys))
        self.journal.free_text |= set(map(self.journal.token, self._free_text - self.found.shared_answers))
        left: dict[Holder, dict[str, str]] = {}
        rows = {each: self._rows_after(each) for each in self.found.holders if each.kind == "fixture"}
        self.found.outlasting = Counter()
        for holder, line, links in self.theirs():
            after = rows[holder].get(links.id, line) if holder.kind == "fixture" else self.erased(line)
            self.found.outlasting.update(self._outlasting(after, links))
            if after != line:
                if links.type in ("consult", "row") and not (links.erased or links.backfill_of):
                    self.examples.setdefault((links.key, None if links.key else links.id), links.id)
                kind = _KINDS.get(links.type, "fixture_rows" if holder.kind == "fixture" else "torn_lines")
                is_backfill = links.type == "consult" and links.backfill_of
                left.setdefault(holder, {})[self.name(holder, line, links)] = "backfills" if is_backfill else kind
        return left

    def names(self, text: str) -> bool:
        """With the keys that the selector led to."""
        return (self.selector.names(text) or has_key(text, self.keys)) and not erasure.is_pseudonym(text)

    def _has_named_key(self, text: str) -> bool:
        return has_key(text, self.selector.keys)

    def _rows_after(self, holder: Holder) -> dict[str, bytes]:
        # It loads the whole pipeline, to replay the fixture.
        from sidecar.workflows.check.erasing import changed_rows

        def selects(line: bytes) -> bool:
            return self._is_theirs(line, _read(holder, line))

        try:
            new = changed_rows(Fixture.read(holder.path.parent), selects, self.names, self.pseudonyms, None)
        except BadInput as error:
            self.found.faults[holder] = fault(holder, error)
            return {}
        return {id: msgspec.json.encode(row) for id, row in new.items()}

    def _outlasting(self, line: bytes, links: Links) -> set[str]:
        """The fields of a record or a row that hold a named text or key."""
        selector, fields = self.selector, set[str]()
        if links.type in ("torn", "foreign", "other"):
            return fields
        if selector.texts and all(selector.texts) and selector.is_in(line.decode(errors="replace")):
            fields.update(selector.fields_with_text(line))
        if links.type == "row" and not _CONSULT_ID.fullmatch(links.id) and selector.names(links.id):
            fields.add("id")
        was_named = links.grader and has_key(str(links.grader), selector.keys)
        if was_named and _links(line.removeprefix(codecs.BOM_UTF8)).grader == links.grader:
            fields.add("grader")
        elif any(key.encode() in line for key in selector.keys) and erasure.named_in(line, self._has_named_key):
            fields.add("answer")
        return fields

    def name(self, holder: Holder, line: bytes, links: Links | None = None) -> str:
        links = links or _read(holder, line)
        if holder.kind == "fixture":
            # A row that came from a file has whatever id the file gave it.
            return self.journal.token(f"{holder}\n{links.id}")
        return links.id if links.type in _KINDS else self.journal.token(line)

    def erased(self, line: bytes) -> bytes:
        return erasure.erased(line, self.pseudonyms, self.found.kept_hashes, self, self.seeds)

    def __contains__(self, answer: object) -> bool:
        """Whether an answer is the person's own words."""
        return self.journal.token(str(answer)) in self.journal.free_text

    def _unsettled(self) -> Iterator[bytes]:
        """An erased record no longer shows whose its options are, so it is looked at again only for what is named."""
        for _, line, links in self.theirs():
            self._free_text.update(erasure.named_in(line, self.names))
            if not links.erased and links.id not in self.journal.noted:
                yield line

    def _extent(self) -> list[int]:
        return list(map(len, (self.keys, self.ids, self.hashes, self._hashes_of_text, self._free_text)))

    def _each(self, holders: Sequence[Holder], found: Findings) -> Iterator[tuple[Holder, Iterable[bytes]]]:
        """One that cannot be read is named, and does not keep the others from being erased."""

        def lines(holder: Holder, file: Any) -> Iterator[bytes]:
            try:
                if isinstance(file, Exception):
                    raise file
                with file:
                    yield from holder.lines(file)
            except (BadInput, OSError) as error:
                found.faults[holder] = fault(holder, error)

        return ((holder, lines(holder, file) if file else ()) for holder, file in opened(holders))

    def theirs(self) -> Iterator[tuple[Holder, bytes, Links]]:
        for holder, lines in self._each(self.found.holders, self.found):
            for line in lines:
                if self._is_theirs(line, links := _read(holder, line)) and links.type != "foreign":
                    yield holder, line, links

    def _consider(self, holder: Holder, line: bytes, found: Findings) -> bool:
        """Says whether the line is the person's."""
        links = _read(holder, line)
        is_consult = links.type in ("consult", "row")
        found.consults += is_consult
        if not self._is_theirs(line, links):
            found.kept_fields.update(self._outlasting(line, links))
            if is_consult and not links.erased:
                found.hidden += bool(links.masked or not links.input_stored)
                if links.input_hash in self.hashes:
                    found.kept_hashes.update(_hashes_in(line, links))
            if self._free_text and not links.erased:
                self._note_answers(line, found)
            return False
        if links.type == "foreign":
            found.foreign[holder] += 1
            return False
        found.selected += is_consult and not links.erased
        # A torn line brings no others, since it may run on into someone else's record.
        if links.type != "torn" and not (links.erased and not self._is_linked(links)):
            is_own_id = links.type == "row" and not _CONSULT_ID.fullmatch(links.id)
            if not is_own_id and links.type != "outcome":
                self.ids.add(links.id)
            self.ids.update(filter(None, [links.source]))
            self.keys.update(filter(None, [links.key]))
        if links.input_hash:
            self.hashes.update(_hashes_in(line, links))
        return True

    def _is_linked(self, links: Links) -> bool:
        return (
            links.key in self.keys
            or links.id in self.ids
            or links.source in self.ids
            or links.id in self.journal.noted
            or (self._is_resumed and bool(links.key) and self.journal.token(links.key or "") in self.journal.keys)
        )

    def _is_theirs(self, line: bytes, links: Links) -> bool:
        selector = self.selector
        if links.type == "other":
            return False
        if self._is_linked(links) or (links.erased and self._has_leftover(line, links)):
            is_theirs = True
        elif links.type in ("torn", "foreign"):
            is_theirs = self._is_named_in(line)
        else:
            is_theirs = bool(selector.tags and links.tags) and selector.has_tag(bytes(links.tags))
        if not selector.texts:
            return is_theirs
        if selector.is_in(line.decode(errors="replace")):
            is_theirs |= self._has_erasable_text(line, links)
        return is_theirs or links.input_hash in self._hashes_of_text

    def _has_leftover(self, line: bytes, links: Links) -> bool:
        """An earlier erasure may have kept a word that is now named, or what a record that goes now shares with it."""
        if links.input_hash in self.hashes or (links.grader and self.selector.names(str(links.grader))):
            return True
        if self.selector.is_in(line.decode(errors="replace")) and erasure.named_in(line, self.selector.names):
            return True
        said = erasure.answers_in(line) if self._free_text or self.journal.free_text else ()
        return any(each in self._free_text or each in self for each in said)

    def _is_named_in(self, line: bytes) -> bool:
        """For a line that is no record, and may hold parts of several."""
        for name, text in _NAMED.findall(line):
            with suppress(*_INVALID):
                value = jsontext.parse(text)
                if value in self.hashes or self._is_linked(Links(key=value) if name == b"key" else Links(id=value)):
                    return True
        return any(map(self.selector.has_tag, _TAGS.findall(line)))

    def _has_erasable_text(self, line: bytes, links: Links) -> bool:
        """A text that is only in an option, say, would stay. So it is named, and costs nobody their input."""
        if links.type in ("torn", "foreign"):
            return not line.startswith(erasure.TORN)
        if "" in self.selector.texts:
            return True
        fields = self.selector.fields_with_text(line)
        if "input" in fields and links.input_hash:
            self._hashes_of_text.add(links.input_hash)
        if links.type == "row" or not fields:
            return bool(fields)
        free_text = erasure.free_text_in([line])
        left = self.selector.fields_with_text(erasure.erased(line, self.pseudonyms, free_text=free_text))
        return len(left) < len(fields)

    def _note_answers(self, line: bytes, found: Findings) -> None:
        said = line
        with suppress(*_INVALID):
            said = msgspec.json.encode(_said(line))
        if said not in self._known_answers:
            found.shared_answers |= erasure.answers_in(line) & self._free_text
            if len(self._known_answers) > _MOST_REMEMBERED:
                self._known_answers.clear()
            self._known_answers.add(said)


def _read(holder: Holder, line: bytes) -> Links:
    """Its type is a record's, or else `row`, `torn`, `foreign` for a line of some other file, or `other`."""
    try:
        links = _links(line.removeprefix(codecs.BOM_UTF8))
    except _INVALID:
        with suppress(*_INVALID):
            jsontext.checked(line)
            return Links(type="foreign")
        return Links(type="torn" if line.strip() else "other")
    if links.v > records.VERSION and links.type:
        raise BadInput(records.too_new(holder, links.v))
    if holder.kind == "fixture":
        links.type, links.erased = "row", bytes(links.input) in (ERASED, ERASED_AND_EXCLUDED)
    elif not (links.v and links.type and links.id):
        links.type = "foreign"
    elif links.type not in _KINDS:
        links.type = "other"
    return links


def _hashes_in(line: bytes, links: Links) -> set[str]:
    """With those of questions that use variables."""
    return {links.input_hash or "", *(each.decode() for each in re.findall(rb'input_hash": ?"([\w:]+)"', line))} - {""}
