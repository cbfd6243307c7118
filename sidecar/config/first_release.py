"""What the first release could be told. It knew no withdrawals, so its credentials may only be able to upload."""

from collections.abc import Iterator, Mapping
from typing import Any

# These describe a release, so a new key never belongs here.
_FILE = "listen admin_listen token_env allow_anonymous max_body_mb sentinel_status log oracles decisions"
_LOG = "dir inputs mask segment_mb segment_age_s keep_days archive"
_ORACLE = """
    protocol url command path pin resolves_to replaces api_key_env api_key_file api_key_header headers ca_file
    deadline_ms breaker retries max_in_flight probe probe_idle_s sentinel_status errors template prompt zero_shot read
"""
_BREAKER = "failures cooldown_s"
_READ = "answer score model probabilities confidence"
_DECISION = "oracles question layer precondition mode deadline_ms gates"
_QUESTION = "type instructions criteria"
_GATE = "threshold reason scalar operator"
_PROTOCOLS = ("systemone", "openai-decisions", "openai-chat", "classifier", "json")


def later_keys(file: Mapping[str, Any]) -> Iterator[str]:
    """What the first release would have refused in a valid file, as it was written."""
    yield from _beyond(_FILE, file, "")
    # It speaks by its value, so that `false` is the same as leaving it out.
    yield from _beyond(f"{_LOG} require_withdrawals", file.get("log", {}), "log.")
    for name, oracle in file.get("oracles", {}).items():
        yield from _beyond(_ORACLE, oracle, f"oracles.{name}.")
        yield from _beyond(_BREAKER, oracle.get("breaker", {}), f"oracles.{name}.breaker.")
        yield from _beyond(_READ, oracle.get("read", {}), f"oracles.{name}.read.")
    for name, decision in file.get("decisions", {}).items():
        yield from _beyond(_DECISION, decision, f"decisions.{name}.")
        yield from _beyond(_QUESTION, decision.get("question", {}), f"decisions.{name}.question.")
        for oracle, gate in decision.get("gates", {}).items():
            if isinstance(gate, dict):
                yield from _beyond(_GATE, gate, f"decisions.{name}.gates.{oracle}.")


def had_protocol(name: str) -> bool:
    return name in _PROTOCOLS


def _beyond(known: str, table: Mapping[str, Any], prefix: str) -> Iterator[str]:
    return (prefix + key for key in table if key not in known.split())
