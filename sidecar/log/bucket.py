"""An s3://bucket/prefix address. Endpoint, region and credentials come from the usual AWS settings."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sidecar.core.errors import BadInput, MissingExtra

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise MissingExtra("An s3:// address", "s3") from None


class Bucket:
    def __init__(self, address: str) -> None:
        self._address = address
        self._name, _, prefix = address.removeprefix("s3://").partition("/")
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        limits = Config(connect_timeout=5, read_timeout=10, retries={"mode": "standard", "max_attempts": 2})
        with self._errors():
            self._client = boto3.Session().client("s3", config=limits)

    def upload(self, path: Path) -> None:
        """The key depends on the file's name alone, so a second upload replaces the first."""
        day = f"{path.name[:4]}-{path.name[4:6]}-{path.name[6:8]}"
        with self._errors(), path.open("rb") as body:
            self._client.put_object(Bucket=self._name, Key=f"{self._prefix}date={day}/{path.name}", Body=body)

    def download(self, into: Path, suffixes: tuple[str, ...]) -> list[Path]:
        into.mkdir(mode=0o700)
        paths: list[Path] = []
        with self._errors():
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=self._prefix):
                for key in (entry["Key"] for entry in page.get("Contents", ())):
                    if key.endswith(suffixes):
                        paths.append(into / f"{len(paths):06d}-{Path(key).name}")
                        with paths[-1].open("wb") as file:
                            shutil.copyfileobj(self._client.get_object(Bucket=self._name, Key=key)["Body"], file)
        return paths

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            raise BadInput(f"{self._address}: {error}") from None
