"""The files and objects that may hold a person's data, as the sources have them right now."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal, cast

from sidecar.config.files import read_text
from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence.fixture import ABOUT, ROWS
from sidecar.store import disk, rewriting, segments
from sidecar.store.object_store import REQUESTS_AT_ONCE, BucketStore, Changed, Unreachable, is_local

Kind = Literal["segment", "partial", "fixture", "object"]


@dataclass(unsafe_hash=True)
class Holder:
    kind: Kind
    #: Below the bucket's address, for an object.
    path: Path
    #: Differs once the content does.
    stamp: object
    bucket: BucketStore | None = None
    #: For an object, since a path would lose a doubled slash.
    key: str = ""
    #: A rewrite leaves its old content somewhere: under a hard link, or as an old version in a bucket.
    has_other_copy: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.bucket.address.rstrip('/')}/{self.key}" if self.bucket else str(self.path)

    @property
    def name(self) -> Path:
        """That of the segment which it is, or was to become."""
        is_partial = self.kind == "partial"
        return self.path.with_name(self.path.name[1:].removesuffix(disk.PARTIAL)) if is_partial else self.path

    def lines(self, file: BufferedIOBase) -> Iterator[bytes]:
        if self.kind == "fixture":
            # An editor may have saved it as UTF-16.
            yield from read_text(self.path).encode().splitlines()
            return
        name = Path(cast(BufferedReader, file).name) if self.kind == "segment" else self.name
        with suppress(*[rewriting.Damaged] * (self.kind == "partial")), rewriting.reader(name, file) as content:
            yield from content

    def open(self) -> BufferedIOBase | None:
        """None if it has gone since it was listed."""
        if not self.bucket:
            for path in _forms(self.path):
                with suppress(FileNotFoundError):
                    return path.open("rb")
            return None
        # With no name, so that a kill leaves no copy behind.
        copy = TemporaryFile()  # noqa: SIM115
        try:
            self.has_other_copy = self.bucket.download(self.key, copy).is_versioned
        except BaseException as error:
            copy.close()
            if isinstance(error, Changed):
                return None
            raise
        return copy


def fault(holder: object, error: Exception) -> str:
    if isinstance(error, rewriting.Damaged):
        return f"{holder}: it is damaged; replace it with what `zstd -dc` can read of it, or delete it"
    if isinstance(error, OSError):
        return f"{holder}: {error.strerror}"
    return str(error) if str(holder) in str(error) else f"{holder}: {error}"


def opened(holders: Sequence[Holder]) -> Iterator[tuple[Holder, BufferedIOBase | Exception | None]]:
    """Several at a time, since each download waits for the store."""

    def attempt(holder: Holder) -> BufferedIOBase | Exception | None:
        try:
            return holder.open()
        except Unreachable:
            raise
        except (BadInput, OSError) as error:
            return error

    yield from ((each, attempt(each)) for each in holders if not each.bucket)
    objects = [each for each in holders if each.bucket]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for start in range(0, len(objects), REQUESTS_AT_ONCE):
            some = objects[start : start + REQUESTS_AT_ONCE]
            yield from zip(some, pool.map(attempt, some), strict=True)


class Sources:
    def __init__(self, named: Iterable[str]) -> None:
        self.named = list(dict.fromkeys(named))
        self.buckets = [BucketStore(each) for each in self.named if not is_local(each)]
        self._local = [Path(each) for each in self.named if is_local(each)]
        #: With each replica's log below a directory. Raises BadInput for one that cannot be read.
        self.logs = [each for each in dict.fromkeys(segments.logs_below(self.named)) if not is_fixture(Path(each))]
        if missing := [each for each in self._local if not each.exists()]:
            raise BadInput(f"{missing[0]}: no such file or directory")
        for file in filter(Path.is_file, self._local):
            if not file.name.endswith(segments.SUFFIXES):
                raise BadInput(f"{file} is neither a log nor a fixture; delete an export, and make it again afterwards")

    @property
    def directories(self) -> list[Path]:
        """Each once, and the logs first."""
        named = [each if each.is_dir() else each.parent for each in self._local]
        return list(dict.fromkeys(each.resolve() for each in (*map(Path, filter(is_local, self.logs)), *named)))

    def covers(self, archive: str) -> bool:
        return any(f"{archive}/".startswith(each.address.rstrip("/") + "/") for each in self.buckets)

    def unseen(self) -> list[str]:
        return [why for each in self._local if each.is_dir() for why in segments.unseen_below(each)]

    def holders(self) -> list[Holder]:
        """Local ones first: a segment that goes up meanwhile is then seen in one place or the other."""
        found = dict.fromkeys(filter(None, map(_local_holder, self._files())))
        for bucket in self.buckets:
            listed = segments.listed_in(bucket)
            found |= dict.fromkeys(Holder("object", Path(each.path), each, bucket, each.path) for each in listed)
        return list(found)

    def _files(self) -> Iterator[Path]:
        """Unlike a reader, with both copies of a segment that is being sealed."""
        for source in self._local:
            if source.is_file():
                yield from _forms(source)
            for parent, _, names in os.walk(source):
                for name in sorted(names):
                    if (name.removesuffix(disk.PARTIAL) if name.startswith(".") else name).endswith(segments.SUFFIXES):
                        yield Path(parent, name)


def is_fixture(directory: Path) -> bool:
    return os.path.isfile(directory / ABOUT)


def _forms(path: Path) -> list[Path]:
    """An open segment may be sealed at any moment."""
    return [path, segments.sealed_path(path)] if path.suffix == segments.OPEN and segments.is_own(path) else [path]


def _local_holder(listed: Path) -> Holder | None:
    path = Path(os.path.realpath(listed))
    kind: Kind = "partial" if path.name.endswith(disk.PARTIAL) else "segment"
    if path.name == ROWS and is_fixture(path.parent):
        kind = "fixture"
    try:
        status = path.stat()
    except OSError:
        # Opening it will say why, or find it sealed.
        return Holder(kind, path, None)
    return Holder(kind, path, (status.st_ino, status.st_size, status.st_mtime_ns), has_other_copy=status.st_nlink > 1)
