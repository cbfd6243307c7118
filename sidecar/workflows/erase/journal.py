"""What an erasure notes before it rewrites anything, so that another run can finish it; and the record that it leaves.

The journal holds ids and the pseudonyms' secret. Whatever else it must recognise is there only as a keyed hash.
"""

import fcntl
import hmac
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec

from sidecar.core.encodings import decode_versioned
from sidecar.core.errors import BadInput
from sidecar.store import disk, segments

VERSION = 1
#: In a log: where the records of erasures are.
FOLDER = "erasures"
_PREFIX = ".erasure-"
_LEFT_BY_A_KILL = f".{_PREFIX}*{disk.PARTIAL}", f"{FOLDER}/.*{disk.PARTIAL}", segments.handover_path(Path("*")).name


class Counts(msgspec.Struct, kw_only=True):
    """Each record counts once, however many copies there are."""

    consults: int = 0
    backfills: int = 0
    mirrors: int = 0
    outcomes: int = 0
    torn_lines: int = 0
    fixture_rows: int = 0


class Record(Counts, kw_only=True):
    v: int = VERSION
    began: datetime
    ended: datetime


class Journal(msgspec.Struct, kw_only=True):
    v: int = VERSION
    id: str = msgspec.field(default_factory=lambda: os.urandom(6).hex())
    began: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    secret: bytes = msgspec.field(default_factory=lambda: os.urandom(32))
    selector: str = ""
    sources: set[str] = set()
    #: For each record's id, or the token of a line that has none, the one of `Counts` that it goes under.
    noted: dict[str, str] = {}
    #: Tokens. An erased record no longer shows which keys and which answers were the person's.
    keys: set[str] = set()
    free_text: set[str] = set()

    @classmethod
    def new(cls, selector: object) -> Self:
        journal = cls()
        journal.selector = journal.token(str(selector))
        return journal

    def token(self, text: str | bytes) -> str:
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return hmac.digest(self.secret, b"journal\n" + data, "sha256").hex()[:32]

    def is_for(self, selector: object) -> bool:
        return self.selector == self.token(str(selector))

    def path_in(self, directory: Path) -> Path:
        return directory / f"{_PREFIX}{self.id}.json"

    def save(self, path: Path) -> None:
        try:
            with disk.atomic_write(path, is_locked=True) as file:
                file.write(msgspec.json.encode(self))
        except OSError as error:
            message = f"cannot write the erasure's journal in {path.parent}, so it went no further: {error.strerror}"
            raise BadInput(message) from None

    @property
    def record(self) -> Record:
        return Record(began=self.began, ended=datetime.now(UTC), **Counter(self.noted.values()))

    @property
    def record_name(self) -> str:
        return f"{self.began:%Y%m%dT%H%M%S}Z-{self.id}.json"


def unfinished(directories: Sequence[Path]) -> dict[Path, Journal]:
    found = {}
    for path in (path for each in directories for path in sorted(each.glob(f"{_PREFIX}*.json"))):
        try:
            found[path] = decode_versioned(path.read_text(errors="replace"), Journal, VERSION, path)
        except OSError as error:
            raise BadInput(f"cannot read {path}, the journal of an unfinished erasure: {error.strerror}") from None
    return found


@contextmanager
def alone_in(directories: Sequence[Path]) -> Iterator[None]:
    """Two erasures at once could give one key two pseudonyms."""
    with ExitStack() as stack:
        for directory in directories:
            # One that cannot be read is named when it is searched, and a file system may have no locks.
            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise BadInput(f"another erasure is running in {directory}; wait for it to end") from None
                for path in [path for pattern in _LEFT_BY_A_KILL for path in directory.glob(pattern)]:
                    path.unlink()
        yield


def delete(path: Path) -> None:
    """From here on, nothing leads back from a pseudonym."""
    try:
        path.unlink()
        disk.sync_directory(path.parent)
    except OSError as error:
        raise BadInput(f"cannot delete {path}, which holds the pseudonyms' secret: {error.strerror}") from None
