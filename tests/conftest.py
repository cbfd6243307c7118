import asyncio
import gc
import logging
import os
from contextlib import AsyncExitStack
from functools import partial

import pytest
from hypothesis import settings

import tests.support.guard.sitecustomize  # noqa: F401
from sidecar.cli import main
from tests.support.harness import KEY, Ran, start_sidecar
from tests.support.oracle import FakeOracle
from tests.support.processes import Processes
from tests.support.shared import IS_STRICT

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

#: These run real programs or real time, and take most of the suite's. `make test-slow` runs them.
_SLOW = (
    *(
        "tests/e2e/",
        "tests/deploy/test_incidents",
        "tests/deploy/test_watch_incidents",
        "tests/deploy/test_alert_rules",
    ),
    *("tests/review/test_page", "tests/simulation/", "tests/test_fuzz", "tests/serving/test_hung_disk"),
    *("tests/cli/test_stderr", "tests/check/test_audit", "tests/check/test_replayed_sdks"),
)
_AMBIENT = ("AWS_", "OPENAI_", "TYPESAFE_", "OTEL_", "SIDECAR_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(_SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    """CI's machine can run every test, so a skip there, however it is written, hides a test that did not run."""
    if IS_STRICT and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"REQUIRE_PROGRAMS allows no skip. {report.longrepr[2]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A sidecar in this process shares its collector, and going through all that the suite has imported and kept would
    stall it for half a second. `sidecar serve` sets its own start-up's objects aside in the same way."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _no_ambient_credentials_or_proxies():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_AMBIENT) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        yield


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def oracle(stack):
    return await stack.enter_async_context(FakeOracle())


@pytest.fixture
async def backup(stack):
    return await stack.enter_async_context(FakeOracle())


@pytest.fixture
def start(stack, oracle, tmp_path):
    """Start a sidecar in this process, with oracle `jev` and decision `queue`; arguments are laid over those."""

    async def start(**changes):
        return await start_sidecar(stack, tmp_path, oracle.url, **changes)

    return start


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, request):
    """Run a command in this process, from the test's directory."""
    monkeypatch.chdir(tmp_path)
    # Commands quieten these for the rest of their process, which here goes on to other tests.
    for name in ("sidecar", "sidecar.runtime.oracles.health"):
        request.addfinalizer(partial(logging.getLogger(name).setLevel, logging.getLogger(name).level))

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return Ran(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def cli_beside(cli, monkeypatch):
    """The same on a thread, beside the servers on the test's own event loop. Only the main thread may take signals."""
    monkeypatch.setenv("JEV_KEY", KEY)
    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_signal_handler", lambda *_: None)
    return partial(asyncio.to_thread, cli)


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
