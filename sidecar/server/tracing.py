"""Whether spans are wanted, and with which OTEL_* variables. None of those can stop a sidecar.

They are often set for a whole pod. OpenTelemetry's specification says to warn of a bad value and to go on without
it, whereas its Python SDK raises on several, one of them while it is imported.
"""

import logging
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from sidecar.core.consult import Consult
from sidecar.core.errors import MissingExtra
from sidecar.core.text import printable

logger = logging.getLogger(__name__)

_TIMEOUTS = r"OTEL_EXPORTER_OTLP_(TRACES_)?TIMEOUT"
_WHOLE = (r"[0-9]{1,9}", "a whole number")
_POSITIVE = (r"0*[1-9][0-9]{0,8}", "a whole number above 0")
#: By a pattern of variables' names: a pattern of their values, and the same in words.
_RULES = {
    r"OTEL_SDK_DISABLED": (r"(?i)true|false", "true or false"),
    r"OTEL_BSP_(MAX_QUEUE_SIZE|MAX_EXPORT_BATCH_SIZE)": _POSITIVE,
    r"OTEL_BSP_(SCHEDULE_DELAY|EXPORT_TIMEOUT)|OTEL_\w+_LIMIT": _WHOLE,
    _TIMEOUTS: (r"(?=.*[1-9])[0-9]{0,9}\.?[0-9]{1,9}", "a number above 0"),
    r"OTEL_EXPORTER_OTLP_(TRACES_)?COMPRESSION": (r"(?i)gzip|deflate|none", "gzip, deflate or none"),
    r"OTEL_EXPORTER_OTLP_(TRACES_)?PROTOCOL": (r"(?i)http/protobuf", "http/protobuf, the only one that is sent"),
    r"OTEL_EXPORTER_OTLP_(TRACES_)?ENDPOINT": (r"(?i)https?://\S+", "an http:// or https:// address"),
}
_OTHER_EXPORTERS = {"console", "logging", "zipkin", "jaeger", "otlp/stdout"}


class Tracing(Protocol):
    def add(self, consult: Consult) -> None:
        """Queue the consult's span. Never waits."""

    def close(self) -> None:
        """Send what is queued. Blocks, for less than 5 seconds."""


def open_tracing(environment: Mapping[str, str]) -> Tracing | None:
    """None if spans are not wanted or cannot be sent. OpenTelemetry is loaded only if they are wanted."""
    variables = _usable(environment)
    if not _is_wanted(variables):
        return None
    try:
        with _seen_by_the_sdk(_fitted(variables)):
            from sidecar.server.otel import SpanSender

            return SpanSender()
    except ImportError:
        logger.warning("%s", MissingExtra("Sending spans", "otel"))
    except Exception as error:  # The SDK has more variables than the specification, and plug-ins.
        logger.warning("no spans will be sent, since OpenTelemetry could not start: %s", printable(str(error)))
    return None


def _usable(environment: Mapping[str, str]) -> dict[str, str]:
    """An empty variable counts as unset, and so does a bad one. Values are not quoted: an address may hold a key."""
    variables = {name: text.strip() for name, text in environment.items() if name.startswith("OTEL_") and text.strip()}
    for names, (values, rule) in _RULES.items():
        for name in [name for name in variables if re.fullmatch(names, name)]:
            if not re.fullmatch(values, variables[name]):
                logger.warning("%s is ignored: it must be %s", name, rule)
                del variables[name]
    return variables


def _is_wanted(variables: Mapping[str, str]) -> bool:
    if variables.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if not variables.keys() & {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}:
        return False
    exporters = {name.strip() for name in variables.get("OTEL_TRACES_EXPORTER", "otlp").lower().split(",")}
    if "none" in exporters:
        return False
    if exporters & {"otlp", "otlp_proto_http"}:
        return True
    if exporters & _OTHER_EXPORTERS:
        logger.warning("no spans will be sent: OTEL_TRACES_EXPORTER leaves out otlp, the only exporter there is")
        return False
    logger.warning("OTEL_TRACES_EXPORTER is ignored: it must be otlp or none")
    return True


def _fitted(variables: Mapping[str, str]) -> dict[str, str]:
    """Values that the specification allows and the SDK refuses, as the nearest that it takes."""
    queue = int(variables.get("OTEL_BSP_MAX_QUEUE_SIZE", 2048))
    return {
        **variables,
        # Older SDKs take only whole seconds.
        **{name: str(math.ceil(float(text))) for name, text in variables.items() if re.fullmatch(_TIMEOUTS, name)},
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": str(min(int(variables.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)), queue)),
        "OTEL_BSP_SCHEDULE_DELAY": str(int(variables.get("OTEL_BSP_SCHEDULE_DELAY", 5000)) or 1),
        # 0 means no limit.
        "OTEL_BSP_EXPORT_TIMEOUT": str(int(variables.get("OTEL_BSP_EXPORT_TIMEOUT", 30_000)) or 10**9),
    }


@contextmanager
def _seen_by_the_sdk(variables: Mapping[str, str]) -> Iterator[None]:
    """The SDK reads only the process's own environment."""

    def swap(new: Mapping[str, str]) -> dict[str, str]:
        old = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OTEL_")}
        os.environ.update(new)
        return old

    original = swap(variables)
    try:
        yield
    finally:
        swap(original)
