"""One `[oracles.NAME]` table, checked."""

import re
import ssl
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from urllib.parse import SplitResult

import msgspec

from sidecar.config import schema
from sidecar.config.context import Context
from sidecar.config.network import proxy_for, trusting, trusting_the_system, web_address
from sidecar.config.settings import MB, OracleSettings
from sidecar.core.price import Price
from sidecar.protocols import PROTOCOLS
from sidecar.protocols.base import Options, Protocol
from sidecar.protocols.errors import ErrorPattern

_LEAST_KEEP_WARM_S = 0.05


def build_oracle(name: str, file: schema.File, context: Context) -> OracleSettings | None:
    table, key, fault = file.oracles[name], f"oracles.{name}", context.checker.fault
    context.check_name(key, name)
    if bool(table.url) == bool(table.command):
        fault(key, "give either url or command")
    if table.api_key_env and table.api_key_file:
        fault(key, "give api_key_env or api_key_file, not both")
    if table.command and table.api_key_file:
        fault(f"{key}.api_key_file", "a command reads its own key file")
    for option, is_on in (("hedge_ms", table.hedge_ms != "off"), ("keep_warm_s", table.keep_warm_s > 0)):
        if table.command and is_on:
            fault(f"{key}.{option}", "is for an oracle with a url, and not for a command")
    if isinstance(table.hedge_ms, float | int) and table.hedge_ms >= table.deadline_ms:
        fault(f"{key}.hedge_ms", f"must be under deadline_ms ({table.deadline_ms:g}), or no hedge could go out")
    if 0 < table.keep_warm_s < _LEAST_KEEP_WARM_S:
        fault(f"{key}.keep_warm_s", f"must be 0, or at least {_LEAST_KEEP_WARM_S:g}")
    if table.resolves_to and not table.pin:
        fault(f"{key}.resolves_to", "needs a pin")
    for other in ("failure_share", "window"):
        if table.breaker.failures and f"{key}.breaker.{other}" in context.checker.origins:
            fault(f"{key}.breaker", f"give failures or {other}, not both: they belong to different rules")
    if table.budget == schema.Budget():
        fault(f"{key}.budget", "needs per_day or calls_per_day")
    if table.budget and table.budget.per_day is not None and (table.price or Price()).is_free:
        fault(f"{key}.budget.per_day", "needs a price above 0, or it could stop nothing; or give calls_per_day")
    url = _url(key, table, context)
    tls, errors = _tls(key, table, url, context), _errors(key, table, context)
    if (protocol := _protocol(key, table, context)) is None:
        return None

    secret = key_fault = None
    if table.api_key_env:
        secret, key_fault = context.secret_from_variable(table.api_key_env)
    elif table.api_key_file:
        secret, key_fault = context.secret_from_file(table.api_key_file)
    probe = bool(table.api_key_env or table.api_key_file) if table.probe is None else table.probe
    if table.probe_idle_s and not probe:
        fault(f"{key}.probe_idle_s", "needs probes; set probe = true")

    # OpenAI's base URL includes the API's version, TypeSafe's does not, and Azure's deployments have it in the query.
    in_url = _deployment(url.path) if url else None
    version = "" if in_url or (url and re.search(r"/v\d[^/]*(/|$)", url.path)) else "/v1"
    deployment = in_url or _deployment(table.path or "")
    # Azure's clients send the deployment's name as the model.
    aliases = (*protocol.aliases, deployment) if deployment else protocol.aliases
    secrets = {file.token_env, *(other.api_key_env for other in file.oracles.values())} - {table.api_key_env}
    keys = schema.values(
        table,
        schema.OracleKeys,
        path=table.path or (f"{version}/{protocol.endpoint}" if protocol.endpoint else ""),
        replaces=aliases if table.replaces is None else table.replaces,
        api_key_header=table.api_key_header or protocol.key_header,
        max_in_flight=table.max_in_flight or (8 if table.command else 256),
        probe=probe,
        sentinel_status=table.sentinel_status or file.sentinel_status,
    )
    return OracleSettings(
        **keys,
        name=name,
        protocol=protocol,
        errors=errors,
        directory=context.directory,
        environment={k: v for k, v in context.environment.items() if k not in secrets} if table.command else {},
        models_path=f"{version}/models" if protocol.endpoint and url and not in_url else None,
        url_is_versioned=not version,
        deployment=deployment,
        key=secret,
        key_fault=key_fault,
        variable_values=_variable_values(key, context),
        tls=tls,
        proxy=url and _proxy(key, url, context),
        max_reply_bytes=int(file.max_body_mb * MB),
    )


def check_successors(oracles: Mapping[str, OracleSettings], context: Context) -> None:
    """`fallback` and `mirror`, which name other oracles."""
    fault, leads_to = context.checker.fault, {name: dict[str, str]() for name in oracles}
    for name, oracle in oracles.items():
        for key, other in (("mirror", oracle.mirror_name), ("fallback", oracle.fallback)):
            if other is None:
                continue
            if other not in oracles:
                fault(f"oracles.{name}.{key}", f"there is no oracle {other!r}; there are: {', '.join(oracles)}")
                continue
            leads_to[name][other] = key
            if key == "fallback" and (theirs := oracles[other].protocol.name) != oracle.protocol.name:
                cause = f"{other} speaks {theirs}, and a drop-in caller's request is {oracle.protocol.name}"
                fault(f"oracles.{name}.fallback", f"{cause}; for a decision, list both in its `oracles`")
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError as error:
        loop = error.args[1][::-1]
        fault(f"oracles.{loop[0]}.{leads_to[loop[0]][loop[1]]}", f"makes a loop: {' to '.join(loop)}")


def _variable_values(key: str, context: Context) -> tuple[str, ...]:
    within = re.compile(rf"{re.escape(key)}\.(template|command)\b")
    origins = {origin for name, found in context.checker.origins.items() if within.match(name) for origin in found}
    return tuple(value.strip() for name, value in context.environment.items() if f"${{{name}}}" in origins)


def _deployment(path: str) -> str | None:
    return found[1] if (found := re.search(r"/openai/deployments/([^/]+)", path)) else None


def _protocol(key: str, table: schema.Oracle, context: Context) -> Protocol | None:
    fault = context.checker.fault
    if (kind := PROTOCOLS.get(table.protocol)) is None:
        fault(f"{key}.protocol", f"must be one of {', '.join(PROTOCOLS)}, not {table.protocol!r}")
        return None
    given = schema.values(table, Options)
    for name, value in given.items():
        if name not in kind.takes and value != getattr(Options(), name):
            fault(f"{key}.{name}", f"means nothing to the {kind.name} protocol")
    try:
        return kind(Options(**given))
    except (ValueError, TypeError) as error:
        fault(key, str(error))
        return None


def _url(key: str, table: schema.Oracle, context: Context) -> SplitResult | None:
    if table.url is None:
        return None
    url = web_address(table.url)
    if url is None or re.search(r"[\s#\\]", table.url):
        context.checker.fault(f"{key}.url", "must be an address such as https://api.example.com")
    elif url.username is not None:
        context.checker.fault(f"{key}.url", "must not hold a credential; use api_key_env")
    else:
        return url
    return None


def _proxy(key: str, url: SplitResult, context: Context) -> str | None:
    try:
        return proxy_for(url, context.environment)
    except ValueError as error:
        context.checker.fault(key, str(error))
        return None


def _tls(key: str, table: schema.Oracle, url: SplitResult | None, context: Context) -> ssl.SSLContext | None:
    if table.ca_file is None:
        return trusting_the_system() if url and url.scheme == "https" else None
    path = context.watched(table.ca_file)
    try:
        return trusting(path)
    except OSError as error:
        context.checker.fault(f"{key}.ca_file", f"cannot read certificates from {path}: {error.strerror}")
        return None


def _errors(key: str, table: schema.Oracle, context: Context) -> tuple[ErrorPattern, ...]:
    patterns = []
    for entry in table.errors:
        if not (entry.status or entry.code or entry.message):
            context.checker.fault(f"{key}.errors", "a pattern needs status, code or message")
        try:
            patterns.append(ErrorPattern.of(**msgspec.structs.asdict(entry)))
        except re.error as error:
            context.checker.fault(f"{key}.errors", f"{error.pattern!r} is not a regular expression: {error}")
    return tuple(patterns)
