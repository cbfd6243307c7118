"""Each key with its origin and its effective value, with no secret among them."""

import json
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from sidecar.config import schema
from sidecar.config.loader import KILL_SWITCH, Loader
from sidecar.config.network import without_credentials
from sidecar.config.settings import Settings
from sidecar.protocols.base import Options

T = TypeVar("T", bound=msgspec.Struct)

HIDDEN = "(hidden)"


def effective_values(loader: Loader, settings: Settings) -> Iterator[tuple[str, str, str]]:
    shown_with_care = dict(_shown_with_care(settings))
    written = "file" if loader.path else "command line"
    for path, value in _leaves(_in_force(loader.written, settings), ()):
        key = ".".join(path)
        value = shown_with_care.get(key, value)
        if value in (None, (), {}) or (path[-1], value) == ("first_level", 0) or _is_foreign_option(path, settings):
            continue
        found = [origins for name, origins in loader.origins.items() if name == key or name.startswith(f"{key}.")]
        variables = dict.fromkeys(origin for origins in found for origin in origins)
        # A variable in an argument or a template may well be a key.
        if (variables and path[-1] in ("command", "template")) or path[2:3] == ("headers",):
            value = HIDDEN
        origin = ", ".join(variables) or (written if found else "default")
        yield key, origin, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    origin = "environment" if KILL_SWITCH in loader.environment else "default"
    yield KILL_SWITCH, origin, str(int(settings.disabled))
    for name, oracle in settings.oracles.items():
        if oracle.proxy:
            yield f"oracles.{name} (proxy)", "environment", urlsplit(oracle.proxy).netloc.rpartition("@")[2]


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(node, msgspec.Struct):
        node = msgspec.structs.asdict(node)
    if isinstance(node, dict) and not (len(path) > 2 and path[-1] in ("criteria", "instructions", "template", "when")):
        for name, child in node.items():
            yield from _leaves(child, (*path, name))
    else:
        yield path, msgspec.to_builtins(node)


def _in_force(file: schema.File, settings: Settings) -> schema.File:
    """The file, with the defaults that depend on other keys worked out."""

    def filled(table: T, keys: type[msgspec.Struct], resolved: msgspec.Struct) -> T:
        return msgspec.structs.replace(table, **schema.values(resolved, keys))

    return msgspec.structs.replace(
        filled(file, schema.FileKeys, settings),
        log=filled(file.log, schema.LogKeys, settings.log),
        oracles={name: filled(file.oracles[name], schema.OracleKeys, each) for name, each in settings.oracles.items()},
        decisions={n: filled(file.decisions[n], schema.DecisionKeys, each) for n, each in settings.decisions.items()},
    )


def _shown_with_care(settings: Settings) -> Iterator[tuple[str, Any]]:
    """None hides a key."""
    yield "log.dir", str(settings.log.directory)
    yield "budget_store", settings.budget_store and without_credentials(settings.budget_store)
    for name, oracle in settings.oracles.items():
        yield f"oracles.{name}.path", oracle.path or None
        if oracle.breaker.failures:
            yield f"oracles.{name}.breaker.failure_share", None
            yield f"oracles.{name}.breaker.window", None
        if oracle.url and "?" in oracle.url:
            yield f"oracles.{name}.url", f"{oracle.url.partition('?')[0]}?{HIDDEN}"
        if oracle.key_fault:
            yield f"oracles.{name}.api_key_env", None


def _is_foreign_option(path: tuple[str, ...], settings: Settings) -> bool:
    if path[0] != "oracles" or path[2] not in Options.__struct_fields__:
        return False
    return path[2] not in settings.oracles[path[1]].protocol.takes
