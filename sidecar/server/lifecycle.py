"""The process's life: bind, serve, reload, and drain on a signal."""

import asyncio
import gc
import logging
import resource
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sidecar.config.loader import Loader
from sidecar.config.reloading import Reloader
from sidecar.config.settings import Settings
from sidecar.core.deadline import drain_s
from sidecar.runtime import offload
from sidecar.runtime.offload import may_hang
from sidecar.runtime.oracles.budget import open_budgets
from sidecar.runtime.oracles.oracle import Transports, live_transports
from sidecar.runtime.withdrawal_cache import WithdrawalCache
from sidecar.server.app import App
from sidecar.server.gauges import Gauges
from sidecar.server.listener import listening
from sidecar.server.service import Service
from sidecar.server.tracing import open_tracing
from sidecar.store.aging import SidecarAging
from sidecar.store.log import LiveLog

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ADMIN_CONNECTIONS = 32
#: How long the start waits to learn of withdrawals. After that it serves, with own answers until it knows.
_FIRST_LOOK_S = 5.0
_TRIM_EVERY_S = 5.0
_RELOAD_POLL_S = 0.5


@dataclass(frozen=True)
class Running:
    service: Service
    url: str
    admin_url: str | None


@asynccontextmanager
async def running(
    settings: Settings,
    transports: Transports | None = None,
    environment: Mapping[str, str] | None = None,
    wall_clock: Callable[[], float] = time.time,
) -> AsyncIterator[Running]:
    """A sidecar that listens for as long as the block lasts, and then drains."""
    async with AsyncExitStack() as stack:
        readers = []
        if tracing := open_tracing(environment or {}):
            readers.append(tracing.add)
            stack.push_async_callback(may_hang, tracing.close)
        log = LiveLog(settings.log).__enter__()
        stack.push_async_callback(may_hang, log.__exit__)
        # A replay reaches no vendor, and must not spend a fleet's budget.
        budgets = None if transports else await stack.enter_async_context(open_budgets(settings, clock=wall_clock))
        transports = transports or await stack.enter_async_context(live_transports())
        withdrawals = stack.enter_context(WithdrawalCache(settings.log))
        await may_hang(withdrawals.wait_for_first_looks, _FIRST_LOOK_S)
        service = Service(settings, transports, budgets, log, withdrawals, readers)
        archived = next((store for store in withdrawals.store.stores if not store.is_local), None)
        aging = stack.enter_context(SidecarAging(lambda: log.settings, archived))
        service.metrics.registry.register(Gauges(service, aging))

        # Undone in reverse: stop taking requests, finish them, finish the shadows, and only then go dark.
        admin_url = None
        if settings.admin_listen:
            admin = listening(App(service, admin_only=True), settings.admin_listen, most=_ADMIN_CONNECTIONS)
            admin_url = await stack.enter_async_context(admin)
        stack.push_async_callback(service.close)
        callers = listening(App(service), settings.listen, lambda: drain_s(service.longest_deadline_s))
        url = await stack.enter_async_context(callers)
        stack.callback(setattr, service, "draining", True)
        yield Running(service, url, admin_url)


async def serve(loader: Loader, load: Callable[[], Settings], transports: Transports | None = None) -> None:
    """Serve until SIGTERM or SIGINT."""
    stop, reload = signalled(signal.SIGTERM, signal.SIGINT), signalled(signal.SIGHUP)
    settings = load()
    _raise_descriptor_limit()
    async with running(settings, transports, loader.environment) as sidecar:
        _tune_process()
        reloading = asyncio.create_task(_keep_reloading(sidecar.service, Reloader(loader, load, settings), reload))
        trimming = asyncio.create_task(_keep_trimming())
        logger.info("listening on %s", sidecar.url)
        if sidecar.admin_url:
            logger.info("metrics and health also on %s", sidecar.admin_url)
        for name in settings.oracles:
            logger.info("oracle %s: base URL %s/proxy/%s", name, sidecar.url, name)
        for name, decision in settings.decisions.items():
            logger.info("decision %s (%s): POST %s/v1/decide/%s", name, decision.mode, sidecar.url, name)
        if settings.disabled:
            logger.warning("the kill switch is on, so no oracle will be asked")
        await stop.wait()
        logger.info("draining")
        reloading.cancel()
        trimming.cancel()


def signalled(*signals: signal.Signals) -> asyncio.Event:
    event = asyncio.Event()
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    return event


def run(main: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine, on uvloop where that is installed."""
    try:
        from uvloop import new_event_loop
    except ImportError:
        return asyncio.run(main)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


def _tune_process() -> None:
    # Start-up's objects live for ever, and collecting among them would pause every consult in a burst.
    gc.freeze()
    gc.set_threshold(10_000, 5, 5)
    # A thread that works on a large body should hand the interpreter back quickly.
    sys.setswitchinterval(0.001)
    offload.fix_heap_thresholds()


async def _keep_reloading(service: Service, reloader: Reloader, requested: asyncio.Event) -> None:
    """On SIGHUP, or when the configuration, a gate, a key or a CA file changes."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELOAD_POLL_S):
                await requested.wait()
        if requested.is_set() or await may_hang(reloader.files_have_changed):
            requested.clear()
            with reloader.attempt():
                service.apply(settings := await may_hang(reloader.new_settings))
                service.pipeline.withdrawals.configure(settings.log)
            service.reload_error = reloader.error


async def _keep_trimming() -> None:
    """So that memory falls again after a burst, or after a hung disk has filled the log's queue."""
    while True:
        await asyncio.sleep(_TRIM_EVERY_S)
        await may_hang(offload.trim_heap)


def _raise_descriptor_limit() -> None:
    # A consult in flight holds two sockets, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
