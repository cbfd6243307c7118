"""A running sidecar: the current pipeline, and all that outlives a reload."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from sidecar.config.settings import Settings
from sidecar.core.consult import Consult, Leg
from sidecar.core.records import probe_line
from sidecar.runtime.byte_budget import ByteBudgets
from sidecar.runtime.oracles.budget import Budgets
from sidecar.runtime.oracles.oracle import Transports, build_oracles
from sidecar.runtime.oracles.probes import keep_alive, keep_probing
from sidecar.runtime.pipeline import Pipeline, Reader
from sidecar.runtime.readers import GateFit, Recorder
from sidecar.runtime.withdrawal_cache import WithdrawalCache
from sidecar.server.access import sidecar_policy
from sidecar.server.metrics import Metrics
from sidecar.store.log import LiveLog

logger = logging.getLogger(__name__)

#: Beyond `max_buffered_mb`, so that a slow mirror takes no memory from callers.
_MORE_FOR_MIRRORS = 0.25


class Service:
    def __init__(
        self,
        settings: Settings,
        transports: Transports,
        budgets: Budgets | None,
        log: LiveLog,
        withdrawals: WithdrawalCache,
        more_readers: Sequence[Callable[[Consult], None]] = (),
    ) -> None:
        self.log = log
        self.metrics = Metrics()
        self.fit = GateFit(settings)
        self.byte_budgets, self._mirror_budgets = ByteBudgets(), ByteBudgets()
        self.draining = False
        self.reload_error: str | None = None
        #: Under any settings so far, since consults finish under those that they began with.
        self.longest_deadline_s = 0.0
        self._transports, self._budgets = transports, budgets
        #: Probes and keepalives.
        self._background: list[asyncio.Task[None]] = []
        readers: list[Callable[[Consult], None]] = [self.metrics.count_consult, self.fit, *more_readers]
        counting = map(self._guarded, readers)
        self.pipeline = Pipeline(
            settings,
            {},
            [Recorder(log, self.metrics.count_internal_error), *counting],
            withdrawals,
            mirror_budgets=self._mirror_budgets,
        )
        self.apply(settings)

    def apply(self, settings: Settings) -> None:
        """Switch to these settings. Consults under way finish with the pipeline that they began on."""
        oracles = build_oracles(settings, self._transports, self._budgets, self.metrics.count_call)
        for name in oracles.keys() & self.pipeline.oracles.keys():
            oracles[name].inherit_state(self.pipeline.oracles[name])
        self.fit.configure(settings)
        self.metrics.declare(settings)
        self.log.configure(settings.log)
        self.pipeline = replace(self.pipeline, settings=settings, oracles=oracles)
        self.access = sidecar_policy(settings)
        self.byte_budgets.configure(settings.max_buffered_bytes)
        self._mirror_budgets.configure(int(settings.max_buffered_bytes * _MORE_FOR_MIRRORS))
        deadlines = [sum(each.deadline_s for each in settings.with_fallbacks(o)) for o in settings.oracles.values()]
        deadlines += [decision.deadline_s for decision in settings.decisions.values()]
        self.longest_deadline_s = max(self.longest_deadline_s, *deadlines)

        self._stop_background()
        for name, oracle in oracles.items():
            if fault := oracle.settings.key_fault:
                logger.error("oracle %s is unconfigured: %s", name, fault)
            elif not settings.disabled:
                if oracle.settings.probe:
                    self._background.append(asyncio.create_task(keep_probing(oracle, self._record_probe)))
                if oracle.settings.keep_warm_s:
                    self._background.append(asyncio.create_task(keep_alive(oracle)))

    async def store_outcomes(self, lines: bytes, count: int, patience_s: float) -> bool:
        if stored := not count or await self.log.store(lines, patience_s):
            self.metrics.outcomes.inc(count)
        return stored

    async def close(self) -> None:
        await asyncio.gather(*self._stop_background(), return_exceptions=True)
        await self.pipeline.drain()

    def _stop_background(self) -> list[asyncio.Task[None]]:
        stopped, self._background = self._background, []
        for task in stopped:
            task.cancel()
        return stopped

    def _guarded(self, reader: Callable[[Consult], None]) -> Reader:
        def read(consult: Consult) -> None:
            try:
                reader(consult)
            except Exception:
                logger.exception("internal error while counting consult %s", consult.id)
                self.metrics.count_internal_error()

        return read

    def _record_probe(self, leg: Leg) -> None:
        self.log.record_later(probe_line(leg, time.time()))
        self.metrics.count_probe(leg)
