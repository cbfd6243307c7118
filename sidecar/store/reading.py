"""Records from any number of segments, oldest first, each once: all of them, a selection, or typed consults."""

import codecs
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from sidecar.core import records
from sidecar.core.errors import BadInput
from sidecar.core.records import ConsultRecord
from sidecar.store import segments
from sidecar.store.segments import Span, stated_span
from sidecar.store.sorting import Record, Sorter

# A consult is stamped at its start and written at its end, so a segment is in order only up to the longest deadline.
# This also covers a file server whose clock is behind.
_DISORDER = timedelta(minutes=15)

Lines = Callable[[Path], Iterable[bytes]]


class _Question(msgspec.Struct):
    id: object = None
    reason: str | None = None


class _Leg(msgspec.Struct):
    oracle: object = None
    questions: tuple[_Question, ...] = ()


class _Emitted(msgspec.Struct):
    answers: dict[str, _Question] = {}


class _Fields(msgspec.Struct):
    consult_id: object = None
    mirror_of: object = None
    key: object = None
    decision: object = None
    oracle: object = None
    reason: str | None = None
    question: object = None
    emitted: _Emitted | None = None
    legs: tuple[_Leg, ...] = ()


_decode_fields = msgspec.json.Decoder(_Fields).decode


def _fields(record: Record) -> _Fields:
    try:
        return _decode_fields(record.line)
    except msgspec.ValidationError:
        return _Fields()


@dataclass(frozen=True)
class Selection:
    """Which records a reader wants."""

    id: str | None = None
    key: str | None = None
    decision: str | None = None
    oracle: str | None = None
    reasons: frozenset[str] = frozenset()
    type: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    question: str | None = None

    def overlaps(self, span: Span) -> bool:
        return not ((self.since and span.last < self.since) or (self.until and span.first >= self.until))

    def matches(self, record: Record) -> bool:
        if not self.overlaps(Span(record.ts, record.ts)):
            return False
        fields = _fields(record)
        return (
            self.type in (None, record.type)
            and (self.id is None or self.id in (record.id, fields.consult_id, fields.mirror_of))
            and self.key in (None, fields.key)
            and self.decision in (None, fields.decision)
            and self.oracle in (None, fields.oracle, *(leg.oracle for leg in fields.legs))
            and bool(self._questions(fields))
        )

    def questions_of(self, record: Record) -> list[str | None]:
        """Those that are wanted, or just None for the whole record."""
        return self._questions(_fields(record))

    def _questions(self, fields: _Fields) -> list[str | None]:
        has_reason = not self.reasons or fields.reason in self.reasons
        if self.question is None and has_reason:
            return [None]
        if fields.emitted and fields.emitted.answers:
            # What a mirror holds as emitted is its consult's.
            its_own = {str(each.id): each for leg in fields.legs for each in leg.questions}
            return [
                name
                for name, answer in (its_own if fields.mirror_of else fields.emitted.answers).items()
                if self.question in (None, name) and (not self.reasons or answer.reason in self.reasons)
            ]
        asked = (fields.question or fields.decision, *(each.id for leg in fields.legs for each in leg.questions))
        return [self.question] if has_reason and self.question in asked else []


class _Head(msgspec.Struct):
    v: int
    type: str
    id: str
    ts: datetime


_head = msgspec.json.Decoder(_Head).decode
_consult = msgspec.json.Decoder(ConsultRecord).decode


@dataclass
class Skipped:
    torn: int = 0
    duplicates: int = 0


def decode(lines: Iterable[bytes], path: Path, skipped: Skipped) -> Iterator[Record]:
    for raw in lines:
        line = raw.removeprefix(codecs.BOM_UTF8).strip()
        if not line:
            continue
        try:
            head = _head(line)
            if head.ts.tzinfo is None or not (line.isascii() or line.decode()):
                raise ValueError
        except (ValueError, msgspec.DecodeError, RecursionError):
            skipped.torn += 1
            continue
        if head.v > records.VERSION:
            raise BadInput(records.too_new(path, head.v))
        yield Record(head.ts, head.id, head.type, line)


def read(
    paths: Iterable[Path], skipped: Skipped, lines: Lines = segments.lines, *, only: Selection | None = None
) -> Iterator[Record]:
    """Merge the segments by time, in bounded memory. Those that lie outside the times of `only` are not read."""
    last_id = None
    for record in _merged(paths, skipped, lines, only):
        if record.id == last_id:
            skipped.duplicates += 1
        else:
            last_id = record.id
            yield record


def span_of(path: Path) -> Span:
    """What a segment states; or else, if it is still as a sidecar named it, what its first record and its age imply."""
    if stated := stated_span(path):
        return stated
    span = Span()
    if named_at := segments.named_at(path):
        if first := next(decode(segments.lines(path), path, Skipped()), None):
            with suppress(OverflowError):
                span = span._replace(first=min(first.ts, named_at) - _DISORDER)
        # Copying makes a file look newer, which is safe. One that looks older than its name has had its time reset.
        with suppress(OSError, OverflowError, ValueError):
            last = datetime.fromtimestamp(path.stat().st_mtime, UTC) + _DISORDER
            if last >= max(named_at, first.ts if first else named_at):
                span = span._replace(last=last)
    return span


def _merged(paths: Iterable[Path], skipped: Skipped, lines: Lines, only: Selection | None) -> Iterator[Record]:
    with closing(Sorter()) as sorter:
        for span, path in sorted((span_of(path), path) for path in paths):
            if only is None or only.overlaps(span):
                yield from sorter.take_before(span.first)
                for record in decode(lines(path), path, skipped):
                    if only is None or only.matches(record):
                        sorter.add(record)
        yield from sorter.take_before(None)


def logged_consults(paths: Sequence[Path], decision: str) -> Iterator[ConsultRecord]:
    return map(_typed, read(paths, Skipped(), only=Selection(type="consult", decision=decision)))


def consults_and_mirrors(paths: Sequence[Path], decision: str) -> Iterator[ConsultRecord]:
    """A mirror comes under its consult's id."""
    chosen = read(paths, Skipped(), only=Selection(decision=decision))
    return (_typed(record) for record in chosen if record.type in ("consult", "mirror"))


def consults_since(paths: Sequence[Path], since: datetime) -> Iterator[ConsultRecord]:
    """On either route, with their mirrors."""
    chosen = read(paths, Skipped(), only=Selection(since=since))
    return (_typed(record) for record in chosen if record.type in ("consult", "mirror"))


def consults_in(paths: Sequence[Path]) -> Iterator[ConsultRecord]:
    """In no order, and once for each copy."""
    for path in paths:
        for record in decode(segments.lines(path), path, Skipped()):
            if record.type == "consult":
                yield _typed(record)


def consults_with_ids(paths: Sequence[Path], ids: Container[str]) -> Iterator[ConsultRecord]:
    """In no order, and once for each copy. A mirror stands in for a consult that is not here."""
    found: set[str] = set()
    mirrors: dict[str, Record] = {}
    for path in paths if ids else ():
        for record in decode(segments.lines(path), path, Skipped()):
            if record.id in ids and record.type == "consult":
                found.add(record.id)
                yield _typed(record)
            elif record.type == "mirror" and (id := str(_fields(record).mirror_of)) in ids and id not in found:
                mirrors[id] = record
    yield from (_typed(record) for id, record in mirrors.items() if id not in found)


def _typed(record: Record) -> ConsultRecord:
    try:
        consult = _consult(record.line)
    except msgspec.ValidationError as error:
        raise BadInput(f"record {record.id} is not a consult as the sidecar writes them: {error}") from None
    consult.id = consult.mirror_of or consult.id
    return consult
