"""An s3://bucket/prefix address. Endpoint, region and credentials come from the usual AWS settings."""

import base64
import hashlib
import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sidecar.core.errors import BadInput, MissingExtra

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
    from botocore.exceptions import ConnectionError as CannotConnect
except ImportError:
    raise MissingExtra("An s3:// address", "s3") from None


class Unreachable(BadInput):
    """The store did not answer, so asking for another object is no use either."""


class Stored(NamedTuple):
    #: Below the address.
    path: str
    written: datetime
    size: int


class Bucket:
    def __init__(self, address: str) -> None:
        self.address = address
        self._name, _, prefix = address.removeprefix("s3://").partition("/")
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""

    def upload(self, path: Path) -> None:
        """The key depends on the file's name alone, so a second upload replaces the first."""
        with self._errors(), path.open("rb") as body:
            self._put(f"date={path.name[:4]}-{path.name[4:6]}-{path.name[6:8]}/{path.name}", body)

    def download(self, into: Path, suffixes: tuple[str, ...]) -> list[Path]:
        into.mkdir(mode=0o700)
        wanted = (stored.path for stored in self.listing() if stored.path.endswith(suffixes))
        return [self.fetch(path, into / f"{number:06d}-{Path(path).name}") for number, path in enumerate(wanted)]

    def listing(self, after: str = "") -> Iterator[Stored]:
        """In order of their paths."""
        with self._errors():
            start = {"StartAfter": self._prefix + after} if after else {}
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._name, Prefix=self._prefix, **start):
                for each in page.get("Contents", ()):
                    yield Stored(each["Key"].removeprefix(self._prefix), each["LastModified"], each["Size"])

    def fetch(self, path: str, into: Path) -> Path:
        with self._errors(), into.open("wb") as file:
            shutil.copyfileobj(self._get(path), file)
        return into

    def read(self, path: str) -> bytes:
        with self._errors():
            return self._get(path).read()

    def write(self, path: str, content: bytes) -> None:
        with self._errors():
            self._put(path, io.BytesIO(content))

    @cached_property
    def _client(self) -> Any:
        """Making one is slow, and may ask another service for credentials."""
        config = Config(
            connect_timeout=5,
            read_timeout=10,
            retries={"mode": "standard", "max_attempts": 2},
            # Many S3-compatible stores reject the checksums that boto3 adds by default, or store them as content.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.Session().client("s3", config=config)

    def _get(self, path: str) -> BinaryIO:
        body: BinaryIO = self._client.get_object(Bucket=self._name, Key=self._prefix + path)["Body"]
        return body

    def _put(self, path: str, body: io.BytesIO | io.BufferedReader) -> None:
        # Every store knows Content-MD5, so an upload that was damaged on its way is still refused.
        digest = base64.b64encode(hashlib.file_digest(body, lambda: hashlib.md5(usedforsecurity=False)).digest())
        body.seek(0)
        self._client.put_object(Bucket=self._name, Key=self._prefix + path, Body=body, ContentMD5=digest.decode())

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (CannotConnect, HTTPClientError) as error:
            raise Unreachable(f"{self.address}: {error}") from None
        except (BotoCoreError, ClientError, ValueError) as error:
            # The credentials may be at fault, and a client never looks for others.
            self.__dict__.pop("_client", None)
            raise BadInput(f"{self.address}: {error}") from None
