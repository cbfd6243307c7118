"""One interface over a directory and an S3 bucket, and the only place that tells their addresses apart."""

import base64
import hashlib
import io
import math
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple, Protocol

from sidecar.core.errors import BadInput, MissingExtra
from sidecar.store import disk

_S3 = "s3://"
#: A store may be used by this many threads at once.
REQUESTS_AT_ONCE = 16
#: While requests fail, credentials are looked up again at most this often.
_RENEW_EVERY_S = 2
#: Temporary ones come from another service, differ every time, and refresh themselves before they expire.
_RENEW_TEMPORARY_EVERY_S = 600

#: An open file is streamed from its start.
Content = bytes | io.BufferedReader | io.BufferedRandom


class Unreachable(BadInput):
    """The store did not answer this request."""


class AccessDenied(BadInput):
    """The store answered that these credentials may not do this. It is no outage, and waiting will not mend it."""


class InColdStorage(BadInput):
    """No credentials can read this object until it is restored."""


class Changed(BadInput):
    """The object is gone, or is no longer the one that was read."""


class Revision(NamedTuple):
    """Of an object in a bucket."""

    etag: str
    #: The bucket keeps it when it is replaced.
    is_versioned: bool


class StoredObject(NamedTuple):
    #: Below the store's address, with forward slashes.
    path: str
    written: datetime
    size: int
    #: In a bucket.
    etag: str = ""


class ObjectStore(Protocol):
    """Each method raises BadInput, naming the store, if it fails. Stores with one address are equal."""

    is_local: ClassVar[bool]

    @property
    def address(self) -> str: ...

    def listing(self, after: str = "") -> Iterator[StoredObject]:
        """The objects whose paths sort after `after`, in that order."""

    def read(self, path: str) -> bytes: ...

    def fetch(self, path: str, into: Path) -> Path:
        """Copy an object of any size to a local file. Raises OSError if that cannot be written."""

    def write(self, path: str, content: Content) -> object:
        """Durably, and whole or not at all."""


def is_local(source: str) -> bool:
    return not source.startswith(_S3)


def absolute(source: str) -> str:
    """The same source from any working directory."""
    return str(Path(source).absolute()) if is_local(source) else source


def is_missing(source: str) -> bool:
    """As far as can be told without a request, so never of a bucket."""
    return is_local(source) and not Path(source).exists()


def open_store(source: str, folder: str = "") -> ObjectStore:
    """Nothing is touched, and no library loaded, until the store is used."""
    if is_local(source):
        return DirectoryStore(Path(source).absolute() / folder)
    return BucketStore(f"{source.rstrip('/')}/{folder}" if folder else source)


def open_stores(sources: Iterable[str], folder: str) -> list[ObjectStore]:
    """Each once."""
    return list(dict.fromkeys(open_store(source, folder) for source in sources))


def require_s3() -> None:
    try:
        import boto3  # noqa: F401
    except ImportError:
        raise MissingExtra(f"An {_S3} address", "s3") from None


@dataclass(frozen=True)
class DirectoryStore:
    """A folder in a log's directory. Hidden files are not objects."""

    is_local: ClassVar[bool] = True

    directory: Path
    #: If given, the directory is someone else's, and counts as empty, unless it holds a file of this name.
    marker: str | None = None

    @property
    def address(self) -> str:
        return str(self.directory)

    def listing(self, after: str = "") -> Iterator[StoredObject]:
        if self.marker and not os.path.isfile(self.directory / self.marker):
            return
        with self._errors():
            yield from sorted(each for each in self._walk() if each.path > after)

    def read(self, path: str) -> bytes:
        with self._errors():
            return (self.directory / path).read_bytes()

    def fetch(self, path: str, into: Path) -> Path:
        with into.open("wb") as copy, self._errors(), (self.directory / path).open("rb") as file:
            shutil.copyfileobj(file, copy)
        return into

    def write(self, path: str, content: Content) -> None:
        target = self.directory / path
        with self._errors():
            # The log's directory keeps others out. Within it, a writer may be another user than the sidecar.
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            disk.make_directories(target.parent, 0o755)
            with disk.atomic_write(target) as file:
                os.fchmod(file.fileno(), 0o644)
                shutil.copyfileobj(_rewound(content), file)

    def _walk(self) -> Iterator[StoredObject]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        for parent, _, names in os.walk(self.directory, onerror=refuse, followlinks=True):
            for path in (Path(parent, name) for name in names if not name.startswith(".")):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    written = datetime.fromtimestamp(status.st_mtime, UTC)
                    yield StoredObject(path.relative_to(self.directory).as_posix(), written, status.st_size)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"{error.filename or self.directory}: {error.strerror}") from None


class _Connection:
    """A client for all threads. Making one is slow, takes over 10 MB, and may ask another service for credentials."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: Any = None
        self._loader: Any = None
        #: What the client was made with. None if its credentials refresh themselves.
        self._settings: object = None
        self._next_look = -math.inf
        #: The credentials may be at fault, and a client never looks for others.
        self.has_failed = False

    @property
    def client(self) -> Any:
        with self._lock:
            if self._client is None:
                self._look_up()
            elif self.has_failed and time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + (_RENEW_EVERY_S if self._settings else _RENEW_TEMPORARY_EVERY_S)
                self._look_up()
            return self._client

    def _look_up(self) -> None:
        """Keeps the client if a new one would be the same."""
        import boto3
        import botocore.session
        from botocore.credentials import RefreshableCredentials

        session = boto3.Session(botocore_session=(core := botocore.session.get_session()))
        # It caches the service's description, which is most of a client's time and memory.
        self._loader = self._loader or core.get_component("data_loader")
        core.register_component("data_loader", self._loader)
        found, settings = session.get_credentials(), None
        if not isinstance(found, RefreshableCredentials):
            settings = found and found.get_frozen_credentials(), core.get_scoped_config()
        if settings is None or settings != self._settings:
            self._client, self._settings = _new_client(session), settings
        self.has_failed = False


def _new_client(session: Any) -> Any:
    from botocore.config import Config

    config = Config(
        connect_timeout=5,
        read_timeout=10,
        retries={"mode": "standard", "max_attempts": 2},
        max_pool_connections=REQUESTS_AT_ONCE,
        # Many S3-compatible stores reject the checksums that boto3 adds by default, or store them as content.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.client("s3", config=config)


@dataclass(frozen=True)
class BucketStore:
    """An s3://bucket/prefix address. Endpoint, region and credentials come from the usual AWS settings."""

    is_local: ClassVar[bool] = False

    address: str
    _connection: _Connection = field(default_factory=_Connection, init=False, repr=False, compare=False)

    def listing(self, after: str = "") -> Iterator[StoredObject]:
        prefix = self._key("")
        start = {"StartAfter": self._key(after)} if after else {}
        with self._errors():
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **start):
                for each in page.get("Contents", ()):
                    path = each["Key"].removeprefix(prefix)
                    yield StoredObject(path, each["LastModified"], each["Size"], each.get("ETag", ""))

    def read(self, path: str) -> bytes:
        with self._errors():
            return bytes(self._client.get_object(Bucket=self._bucket, Key=self._key(path))["Body"].read())

    def fetch(self, path: str, into: Path) -> Path:
        with into.open("wb") as copy:
            self.download(path, copy)
        return into

    def download(self, path: str, into: IO[bytes]) -> Revision:
        with self._errors():
            reply = self._client.get_object(Bucket=self._bucket, Key=self._key(path))
            shutil.copyfileobj(reply["Body"], into)
        into.seek(0)
        return Revision(reply.get("ETag", ""), reply.get("VersionId", "null") != "null")

    def write(self, path: str, content: Content, *, over: Revision | None = None) -> str:
        """Gives its ETag. Raises Changed if the object is no longer `over`."""
        # Every store knows Content-MD5, so an upload that was damaged on its way is still refused.
        digest = hashlib.file_digest(_rewound(content), lambda: hashlib.md5(usedforsecurity=False)).digest()
        with self._errors():
            reply = self._client.put_object(
                Bucket=self._bucket,
                Key=self._key(path),
                Body=_rewound(content),
                ContentMD5=base64.b64encode(digest).decode(),
                **({"IfMatch": over.etag} if over and over.etag else {}),
            )
        return str(reply.get("ETag", ""))

    @property
    def _bucket(self) -> str:
        return self.address.removeprefix(_S3).partition("/")[0]

    def _key(self, path: str) -> str:
        prefix = self.address.removeprefix(_S3).partition("/")[2].strip("/")
        return f"{prefix}/{path}" if prefix else path

    @property
    def _client(self) -> Any:
        return self._connection.client

    @contextmanager
    def _errors(self) -> Iterator[None]:
        require_s3()
        from botocore import exceptions

        try:
            yield
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise Unreachable(f"{self.address}: {error}") from None
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            code = error.response.get("Error", {}).get("Code") if isinstance(error, exceptions.ClientError) else None
            if code == "InvalidObjectState":
                raise InColdStorage(f"{self.address}: {error}") from None
            if code in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                raise Changed(f"{self.address}: {error}") from None
            self._connection.has_failed = True
            raise (AccessDenied if code == "AccessDenied" else BadInput)(f"{self.address}: {error}") from None


def _rewound(content: Content) -> io.BytesIO | io.BufferedReader | io.BufferedRandom:
    if isinstance(content, bytes):
        return io.BytesIO(content)
    content.seek(0)
    return content
