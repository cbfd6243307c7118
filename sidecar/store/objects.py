"""Small files that are kept with the log, in a folder of its directory or of its archive."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sidecar.config.settings import LogSettings
from sidecar.core.errors import BadInput
from sidecar.store import segments

if TYPE_CHECKING:
    from sidecar.store.bucket import Bucket

_ONE_DAY = re.compile(r"/date=[\d-]*/?\Z")


class ObjectStore(Protocol):
    """Each method raises BadInput, naming the place, if it cannot be reached."""

    def listing(self) -> dict[str, datetime]:
        """When each file was written, by its path."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, content: bytes) -> None:
        """Whole or not at all."""


@dataclass(frozen=True)
class DirectoryStore:
    directory: Path
    #: If given, the directory is someone else's, and counts as empty, unless it holds a file of this name.
    mark: str | None = None

    def listing(self) -> dict[str, datetime]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        found: dict[str, datetime] = {}
        if self.mark and not os.path.isfile(self.directory / self.mark):
            return found
        with self._errors():
            for parent, _, names in os.walk(self.directory, onerror=refuse, followlinks=True):
                for path in (Path(parent, name) for name in names if not name.startswith(".")):
                    with suppress(FileNotFoundError):
                        written = datetime.fromtimestamp(path.lstat().st_mtime, UTC)
                        found[path.relative_to(self.directory).as_posix()] = written
        return found

    def read(self, path: str) -> bytes:
        with self._errors():
            return (self.directory / path).read_bytes()

    def write(self, path: str, content: bytes) -> None:
        target = self.directory / path
        partial = target.with_name(f".{target.name}.{os.getpid()}.{threading.get_ident()}")
        with self._errors():
            # The log's directory keeps others out. Within it, a writer may be another user than the sidecar.
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in reversed(target.relative_to(self.directory).parents):
                with suppress(FileExistsError):
                    (self.directory / folder).mkdir()
                    (self.directory / folder).chmod(0o755)
                    segments.sync_directory((self.directory / folder).parent)
            with segments.written_whole(target, partial) as file:
                os.fchmod(file.fileno(), 0o644)
                file.write(content)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"{error.filename or self.directory}: {error.strerror}") from None


@dataclass(frozen=True)
class BucketStore:
    address: str

    def listing(self) -> dict[str, datetime]:
        return {stored.path: stored.written for stored in self._bucket.listing()}

    def read(self, path: str) -> bytes:
        return self._bucket.read(path)

    def write(self, path: str, content: bytes) -> None:
        self._bucket.write(path, content)

    @cached_property
    def _bucket(self) -> "Bucket":
        from sidecar.store.bucket import Bucket

        return Bucket(self.address)


def places_of(log: LogSettings) -> list[str]:
    """All that a sidecar with these settings shares with others."""
    return [str(log.directory), *filter(None, [log.archive])]


def places_below(sources: Iterable[str]) -> list[str]:
    """The logs among these sources. A directory may hold those of several replicas."""
    places = []
    for source in sources:
        if source.startswith("s3://"):
            places.append(_ONE_DAY.sub("", source))
        elif Path(source).is_dir():
            parents = {path.parent for path in segments.find(Path(source)) if segments.is_own(path)}
            places += [source, *sorted(str(each) for each in parents if not _ONE_DAY.search(str(each)))]
        elif segments.is_own(Path(source)) and Path(source).exists():
            places.append(str(Path(source).parent))
    return places


def object_stores(places: Iterable[str], folder: str) -> list[ObjectStore]:
    found = (
        BucketStore(f"{place.rstrip('/')}/{folder}")
        if place.startswith("s3://")
        else DirectoryStore(Path(place).absolute() / folder)
        for place in places
    )
    return list(dict.fromkeys(found))
