"""The pytest plugin: a real sidecar on a free port, with a fixture or a forced failure where the oracle would be.

The public names are the fixtures `sidecar_failing` and `sidecar_replay`, the `Sidecar` that they give, the `sidecar`
marker, and the ini options `sidecar_config` and `sidecar_replay`. pytest loads this module in every project that has
the package installed, so the rest of the package is imported only when a fixture is used.
"""

import asyncio
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from sidecar.client import Client
    from sidecar.workflows.replay.stand_in import StandIn

__all__ = ["Sidecar", "sidecar_failing", "sidecar_replay"]

_FAILURES = ("upstream_error", "timeout", "rate_limited", "unconfigured", "below_threshold")
_SHORT_DEADLINE_MS = 50


@dataclass(frozen=True)
class Sidecar:
    url: str
    client: "Client"
    #: The reason that each question ends in, or None when they are answered from a fixture.
    reason: str | None


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("sidecar_config", "oracle-sidecar's configuration file", default="sidecar.toml")
    parser.addini("sidecar_replay", "the fixture directories that sidecar_replay answers from", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "sidecar(config=PATH, replay=DIR): override the ini options for this test")


@pytest.fixture(params=_FAILURES)
def sidecar_failing(request: pytest.FixtureRequest) -> Iterator[Sidecar]:
    """Runs the test five times: with the oracle raising, timing out, rate-limited, unconfigured and below threshold."""
    with _sidecar(request, request.param) as sidecar:
        yield sidecar


@pytest.fixture
def sidecar_replay(request: pytest.FixtureRequest) -> Iterator[Sidecar]:
    """Answers from a fixture's rows. An input that was not recorded gets `unconfigured`."""
    with _sidecar(request, None) as sidecar:
        yield sidecar


@contextmanager
def _sidecar(request: pytest.FixtureRequest, failure: str | None) -> Iterator[Sidecar]:
    from sidecar.client import Client
    from sidecar.config.loader import KILL_SWITCH, Loader
    from sidecar.workflows.replay.stand_in import stand_in

    marker, root = request.node.get_closest_marker("sidecar"), request.config.rootpath
    given = marker.kwargs if marker else {}
    replay = given.get("replay", request.config.getini("sidecar_replay"))
    replay = [replay] if isinstance(replay, str | os.PathLike) else replay
    if not (failure or replay):
        pytest.fail("name a fixture with the ini option sidecar_replay, or @pytest.mark.sidecar(replay=DIR)", False)
    config = root / given.get("config", request.config.getini("sidecar_config"))
    loader = Loader(config, {**os.environ, KILL_SWITCH: "0"}, {"listen": "127.0.0.1:0"}, serving=False)
    with stand_in(loader, [] if failure else [Path(root, each) for each in replay], failure) as offline:
        offline.deadline_ms = _SHORT_DEADLINE_MS if failure == "timeout" else None
        with _on_a_thread(offline) as url, Client(url) as client:
            yield Sidecar(url, client, failure)


@contextmanager
def _on_a_thread(offline: "StandIn") -> Iterator[str]:
    from msgspec.structs import replace

    from sidecar.server.lifecycle import running

    settings, stop = replace(offline.load(), admin_listen=None), threading.Event()
    started: Future[str] = Future()

    async def serve() -> None:
        try:
            async with running(settings, offline.transports) as sidecar:
                started.set_result(sidecar.url)
                await asyncio.to_thread(stop.wait)
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="sidecar", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set()
        thread.join()
