"""Loading the configuration, at start-up and again whenever its files change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sidecar.config import first_release, schema
from sidecar.config.checker import Checker
from sidecar.config.context import Context, Stamp, stamp
from sidecar.config.decisions import build_decision
from sidecar.config.files import read_toml
from sidecar.config.oracles import build_oracle, check_successors
from sidecar.config.settings import SEGMENT_AGE_S, Address, LogSettings, Settings, is_loopback

DEFAULT_PATH = Path("sidecar.toml")
KILL_SWITCH = "SIDECAR_DISABLED"
#: Room is made by deleting whole segments, so with fewer a full log would lose most of itself at once.
_FEWEST_SEGMENTS = 3


@dataclass
class Loader:
    #: None when the command line says it all.
    path: Path | None
    environment: Mapping[str, str]
    #: Keys from the command line, laid over the file's.
    overrides: Mapping[str, Any] = field(default_factory=dict)
    #: False for commands that take no requests, and so need no token.
    serving: bool = True

    #: What the last load read, whether or not it succeeded.
    files: dict[Path, Stamp] = field(default_factory=dict, init=False)
    written: schema.File = field(default_factory=schema.File, init=False)
    origins: dict[str, list[str]] = field(default_factory=dict, init=False)

    def load(self) -> Settings:
        """Raises BadInput, listing every fault that was found."""
        context, table = self._begin()
        checker, source = context.checker, str(self.path or "the command line")
        file = self.written = checker.read(table, schema.File, source)

        if not file.oracles:
            checker.fault("oracles", "there must be at least one [oracles.NAME] table")
        if self.environment.get(KILL_SWITCH, "0") not in ("0", "1"):
            checker.fault(KILL_SWITCH, f"must be 1, 0 or unset, not {self.environment[KILL_SWITCH]!r}")
        listen, token = _address("listen", file.listen, checker), _token(file, context) if self.serving else None
        admin_listen = _address("admin_listen", file.admin_listen, checker) if file.admin_listen else None
        if not (is_loopback(listen.host) or file.token_env or file.allow_anonymous):
            checker.fault("listen", "an address beyond loopback needs token_env, or allow_anonymous = true")
        if file.budget_store is not None and not file.budget_store.startswith(("redis://", "rediss://", "unix://")):
            checker.fault("budget_store", "must be an address such as redis://host:6379/0, or rediss:// for TLS")
        log = _log(file.log, context)
        oracles = {name: oracle for name in file.oracles if (oracle := build_oracle(name, file, context))}
        if len(oracles) < len(file.oracles):
            checker.raise_faults(source)
        check_successors(oracles, context)
        decisions = {name: build_decision(name, table, oracles, context) for name, table in file.decisions.items()}
        checker.raise_faults(source)

        return Settings(
            **schema.values(
                file, schema.FileKeys, max_buffered_mb=file.max_buffered_mb or max(64, 4 * file.max_body_mb)
            ),
            listen=listen,
            admin_listen=admin_listen,
            token=token,
            disabled=self.environment.get(KILL_SWITCH) == "1",
            log=replace(log, why_withdrawals_required=next(_later_signs(table, file, context), None)),
            oracles=oracles,
            decisions={name: decision for name, decision in decisions.items() if decision},
        )

    def load_log(self) -> LogSettings:
        """Only `[log]`, so that a log can be read and graded before the gate file that the rest names exists."""
        context, table = self._begin()
        table = {"log": table.get("log", {})}
        file = context.checker.read(table, schema.File, str(self.path))
        log = _log(file.log, context)
        context.checker.raise_faults(str(self.path))
        return replace(log, why_withdrawals_required=next(_later_signs(table, file, context), None))

    def _begin(self) -> tuple[Context, dict[str, Any]]:
        checker = Checker(self.environment, schema.FREE_TEXT)
        # Not resolved: Kubernetes swaps the directory that a mounted file links to.
        context = Context(self.path.absolute().parent if self.path else Path.cwd(), self.environment, checker)
        self.files, self.origins = context.files, checker.origins
        table = read_toml(context.watched(str(self.path.absolute()))) if self.path else {}
        return context, _overlay(table, self.overrides)

    def stamps_now(self) -> dict[Path, Stamp]:
        return {path: stamp(path) for path in self.files}


def _overlay(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(table)
    for name, value in overrides.items():
        nested = isinstance(value, dict) and isinstance(table.get(name), dict)
        merged[name] = _overlay(table[name], value) if nested else value
    return merged


def _address(key: str, text: str, checker: Checker) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        checker.fault(key, str(error))
        return Address("localhost", 0)


def _token(file: schema.File, context: Context) -> str | None:
    if file.token_env is None:
        return None
    token, fault = context.secret_from_variable(file.token_env)
    if fault:
        context.checker.fault("token_env", fault)
    return token


def _later_signs(table: Mapping[str, Any], file: schema.File, context: Context) -> Iterator[str]:
    if file.log.require_withdrawals:
        yield "log.require_withdrawals is set"
    protocols = (oracle.protocol for oracle in file.oracles.values())
    for later in (
        *(f"the key {key}" for key in first_release.later_keys(table)),
        *(f"the protocol {name}" for name in protocols if not first_release.had_protocol(name)),
        *(f"the gate file {name}" for name in context.later_gate_files),
    ):
        yield f"{later} is of a release that has withdrawals"


def _log(table: schema.Log, context: Context) -> LogSettings:
    if table.max_mb and table.max_mb < (least := round(_FEWEST_SEGMENTS * table.segment_mb, 9)):
        advice = f"raise it to {least:g}, or lower log.segment_mb"
        context.checker.fault("log.max_mb", f"must leave room for {_FEWEST_SEGMENTS} segments; {advice}")
    # What is not sealed is not archived, and dies with the disk.
    segment_age_s = table.segment_age_s or (300 if table.archive else SEGMENT_AGE_S)
    if days := table.keep_inputs_days:
        # Inputs go a sealed segment at a time.
        if segment_age_s > (longest_s := max(round(days * 86400, 6), 1)):
            if table.segment_age_s:
                advice = f"raise it, or lower log.segment_age_s to {longest_s:g}"
                context.checker.fault("log.keep_inputs_days", f"is shorter than a segment stays open; {advice}")
            segment_age_s = longest_s
        if table.keep_days and days > table.keep_days and not table.archive:
            cause = "would never apply, since log.keep_days deletes segments sooner; lower it, or leave it out"
            context.checker.fault("log.keep_inputs_days", cause)
    keys = schema.values(table, schema.LogKeys, segment_age_s=segment_age_s)
    return LogSettings(**keys, directory=context.path(table.dir))
