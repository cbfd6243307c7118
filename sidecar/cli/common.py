"""What several commands share: finding the configuration and the log, writing files, logging, and extras."""

import atexit
import logging
import os
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sidecar.cli.stderr import RepeatLimit, unblock_stderr
from sidecar.config.loader import DEFAULT_PATH, Loader
from sidecar.config.schema import Log
from sidecar.config.settings import LogSettings
from sidecar.core.errors import BadInput, MissingExtra
from sidecar.store import disk

_GRADE = ("duckdb", "jinja2", "matplotlib", "numpy", "openpyxl", "scipy")
_MODULES = {"grade": _GRADE, "demo": (*_GRADE, "py3langid", "wtforms")}


def loader_for(config: Path | None, fixture: Path | None = None) -> Loader:
    """For commands that take no requests. A fixture's directory may hold its own configuration."""
    if config is None and fixture and (fixture / DEFAULT_PATH).exists():
        config = fixture / DEFAULT_PATH
    if config is None and not DEFAULT_PATH.exists():
        raise BadInput(f"there is no {DEFAULT_PATH} here; name the configuration with --config")
    return Loader(config or DEFAULT_PATH, os.environ, serving=False)


def loader_for_serving(config: Path | None, overrides: dict[str, Any], **oracle: Any) -> Loader:
    """From a file, or from `--url` alone. Takes the flags that are an oracle's keys."""
    oracle = {name: value for name, value in oracle.items() if value is not None}
    if "url" not in oracle:
        if oracle:
            flags = " and ".join(f"--{name.replace('_', '-')}" for name in oracle)
            raise BadInput(f"{flags} can only go with --url; in a file, use the keys of [oracles.NAME]")
        if config is None and not DEFAULT_PATH.exists():
            raise BadInput(f"there is no {DEFAULT_PATH} here; give --config FILE, or --url URL for one oracle")
        return Loader(config or DEFAULT_PATH, os.environ, overrides)
    if config is not None:
        raise BadInput("give --config or --url, not both")
    return Loader(None, os.environ, {"oracles": {"default": oracle}, **overrides})


def log_sources(named: tuple[str, ...], config: Path | None) -> tuple[str, ...]:
    """The logs that were named, or else the configuration's."""
    return named or (str(log_settings(config).directory),)


def configured_log(config: Path | None) -> LogSettings | None:
    """None if the configuration cannot be read: one that nobody named may well be for something else."""
    with suppress(*() if config else (BadInput,)):
        return log_settings(config)
    return None


def log_settings(config: Path | None, directory: Path | None = None) -> LogSettings:
    """The configuration's log, or the default one; another directory is not archived."""
    if directory is None and (config or DEFAULT_PATH.exists()):
        return loader_for(config).load_log()
    return LogSettings(directory=directory or Path(Log().dir))


def write_file(path: Path, content: bytes, *, private: bool = False) -> None:
    """Durably, and whole or not at all, since a running sidecar may be watching the file."""
    try:
        if not disk.is_replaceable(path):
            disk.write_in_place(path, content, is_private=private)
            return
        disk.make_directories(path.parent)
        with disk.atomic_write(path, is_private=private) as file:
            file.write(content)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def log_to_stderr() -> None:
    """From here on, nothing that is written to standard error can block."""
    unblock_stderr()
    handler, limit = logging.StreamHandler(), RepeatLimit()
    handler.addFilter(limit)
    atexit.register(limit.report)
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)sZ %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S", handlers=[handler]
    )
    logging.getLogger("sidecar").setLevel(logging.INFO)
    # aiohttp logs a traceback for each request that is not HTTP, and quotes the line, which may hold a key.
    logging.getLogger("aiohttp.server").addFilter(_is_not_bad_http)


def _is_not_bad_http(record: logging.LogRecord) -> bool:
    kind = record.exc_info[0] if record.exc_info else None
    return kind is None or kind.__module__ != "aiohttp.http_exceptions"


def require_extra(extra: str, needed_for: str) -> None:
    """Call this before importing the modules that use the extra."""
    if not all(map(find_spec, _MODULES[extra])):
        raise MissingExtra(needed_for, extra)
