"""Where budgets' ledgers are kept: in the log's directory, or for a fleet in Redis or Valkey. Every call may block."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import msgspec

from sidecar.config.network import split_login, without_credentials
from sidecar.config.settings import Settings
from sidecar.core.budget import VERSION, Ledger, Unit
from sidecar.core.encodings import decode_versioned
from sidecar.core.errors import BadInput, MissingExtra
from sidecar.store import disk

FOLDER = "budgets"
_KEY_PREFIX = "oracle-sidecar:budget:"
_KEPT_S = 3 * 86400
_REDIS_PATIENCE_S = 1.0

#: From the stored ledger, if any, to the one to store. It may be called more than once.
Change = Callable[[Ledger | None], Ledger]


class LedgerStore(Protocol):
    def update(self, name: str, change: Change) -> Ledger:
        """With no other process in between. Nothing is written if nothing changes. Raises BadInput."""

    def read(self, name: str) -> Ledger | None:
        """It needs no right to write. Raises BadInput."""


def name_of(oracle: str, unit: Unit) -> str:
    return f"{oracle}.{unit}"


def used_today(settings: Settings, today: date) -> dict[tuple[str, Unit], int]:
    """By oracle and unit, with what processes hold ahead."""
    caps = [(name, unit) for name, oracle in settings.oracles.items() for unit in oracle.caps]
    store = open_ledgers(settings)
    return {cap: sum(Ledger(day=today).joined(store.read(name_of(*cap))).leases.values()) for cap in caps}


def open_ledgers(settings: Settings) -> LedgerStore:
    return _InRedis(settings.budget_store) if settings.budget_store else _InDirectory(settings.log.directory / FOLDER)


def _decode(stored: bytes | None, source: object) -> Ledger | None:
    return None if stored is None else decode_versioned(stored.decode(errors="replace"), Ledger, VERSION, source)


class _InDirectory:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def read(self, name: str) -> Ledger | None:
        path = self._directory / f"{name}.json"
        try:
            return _decode(path.read_bytes(), path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from None

    def update(self, name: str, change: Change) -> Ledger:
        path = self._directory / f"{name}.json"
        try:
            self._directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory.mkdir(exist_ok=True)
            lock = os.open(self._directory, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                stored = self.read(name)
                if (changed := change(stored)) != stored:
                    # Not private, since a backfill that root ran must not lock the sidecar out.
                    with disk.atomic_write(path, is_private=False, is_locked=True) as file:
                        file.write(msgspec.json.encode(changed))
                return changed
            finally:
                os.close(lock)
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from None


class _InRedis:
    _client: Any

    def __init__(self, url: str) -> None:
        try:
            from redis import Redis, RedisError
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise MissingExtra("budget_store", "redis") from None
        self._address, self._error = without_credentials(url), RedisError
        # redis-py would take a password's `/`, `?` or `#` for the end of the host, and connect to a part of it.
        login, rest = split_login(url)
        username, _, password = map(unquote, login.partition(":"))
        options: dict[str, Any] = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _REDIS_PATIENCE_S)
        options |= {"username": username or None, "password": password or None, "retry": Retry(NoBackoff(), 0)}
        try:
            self._client = Redis.from_url(rest, **options)
            # This opens no socket, and shows an option that redis-py does not know.
            self._password: str | None = self._client.connection_pool.make_connection().password
        except (ValueError, TypeError, RedisError):
            raise BadInput(f"budget_store: redis-py cannot read the address {self._address}, or its query") from None

    def read(self, name: str) -> Ledger | None:
        with self._reaching():
            return self._get(self._client, _KEY_PREFIX + name)

    def update(self, name: str, change: Change) -> Ledger:
        key = _KEY_PREFIX + name

        def attempt(pipeline: Any) -> Ledger:
            stored = self._get(pipeline, key)
            if (changed := change(stored)) != stored:
                pipeline.multi()
                pipeline.set(key, msgspec.json.encode(changed), ex=_KEPT_S)
            return changed

        with self._reaching():
            changed: Ledger = self._client.transaction(attempt, key, value_from_callable=True)
        return changed

    def _get(self, client: Any, key: str) -> Ledger | None:
        return _decode(client.get(key), f"{self._address}, key {key}")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except self._error as error:
            # A server that does not know the command to log in quotes its arguments.
            said = str(error).replace(self._password, "***") if self._password else error
            raise BadInput(f"{self._address}: {said}") from None
