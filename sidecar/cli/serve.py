from pathlib import Path
from typing import Any

from sidecar.cli.common import loader_for, loader_for_serving, log_to_stderr
from sidecar.config.schema import OnFailure
from sidecar.server import lifecycle


def run(
    *,
    config: Path | None = None,
    url: str | None = None,
    protocol: str | None = None,
    pin: str | None = None,
    deadline_ms: float | None = None,
    on_failure: OnFailure | None = None,
    listen: str | None = None,
    log_dir: Path | None = None,
    replay: list[Path] | None = None,
    fail: str | None = None,
) -> None:
    """Run the sidecar.

    Args:
        config: The configuration file. Default: sidecar.toml.
        url: With no file, serve one oracle named `default` at this address.
        protocol: With --url: the wire format, such as openai-chat. Default: systemone.
        pin: With --url: the exact model version to ask for.
        deadline_ms: With --url: how long a call may take. Default: 2000.
        on_failure: With --url: reply with a sentinel (the default), or pass on the vendor's own error.
        listen: host:port, in place of the configuration's. Port 0 takes a free one.
        log_dir: The log's directory, in place of the configuration's.
        replay: Answer from this fixture, and never call an oracle. May be repeated.
        fail: End every consult with this reason, such as timeout, and never call an oracle.
    """
    overrides: dict[str, Any] = {} if listen is None else {"listen": listen}
    if log_dir is not None:
        overrides["log"] = {"dir": str(log_dir.absolute())}
    if replay and config is None and url is None:
        config = loader_for(None, replay[0]).path
    loader = loader_for_serving(
        config, overrides, url=url, protocol=protocol, pin=pin, deadline_ms=deadline_ms, on_failure=on_failure
    )
    log_to_stderr()
    if replay or fail is not None:
        from sidecar.workflows.replay.stand_in import stand_in

        with stand_in(loader, replay or (), fail, log_dir) as offline:
            lifecycle.run(lifecycle.serve(loader, offline.load, offline.transports))
    else:
        lifecycle.run(lifecycle.serve(loader, loader.load))
