"""A running sidecar: the current pipeline, and all that outlives a reload."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from sidecar.config.settings import Settings
from sidecar.core import records
from sidecar.core.consult import Consult, Leg
from sidecar.core.reasons import SETTLED
from sidecar.log.store import LogStore
from sidecar.oracles.bodies import by_size
from sidecar.oracles.fleet import Transports, build_oracles
from sidecar.oracles.probes import keep_probing
from sidecar.serving.metrics import Metrics
from sidecar.serving.pipeline import Pipeline

logger = logging.getLogger(__name__)


class Service:
    def __init__(
        self,
        settings: Settings,
        transports: Transports,
        log: LogStore,
        readers: Sequence[Callable[[Consult], None]] = (),
    ) -> None:
        self.log = log
        self.metrics = Metrics()
        self.draining = False
        self.reload_error: str | None = None
        #: By oracle and decision: why the gate does not fit, or None.
        self.misfits: dict[tuple[str, str], str | None] = {}
        self._transports = transports
        self._readers = readers
        self._probers: dict[str, asyncio.Task[None]] = {}
        self.pipeline = Pipeline(settings, {}, self._record)
        self.apply(settings)

    def apply(self, settings: Settings) -> None:
        """Switch to these settings. Consults under way finish with the pipeline that they began on."""
        old = self.pipeline
        oracles = build_oracles(settings, self._transports)
        for name in oracles.keys() & old.oracles.keys():
            oracles[name].succeed(old.oracles[name])
        self.misfits = {
            (name, decision.name): decision.foreseen_misfit(settings.oracles[name])
            or (self.misfits.get((name, decision.name)) if _same_gate(old.settings, decision.name, settings) else None)
            for decision in settings.decisions.values()
            for name in decision.oracles
        }
        self.metrics.declare(settings)
        self.log.configure(settings.log)
        self.pipeline = Pipeline(settings, oracles, self._record, old.shadows)

        self._stop_probing()
        for name, oracle in oracles.items():
            if fault := oracle.settings.key_fault:
                logger.error("oracle %s is unconfigured: %s", name, fault)
            elif oracle.settings.probe and not settings.disabled:
                self._probers[name] = asyncio.create_task(keep_probing(oracle, self._record_probe))
        for (name, decision), misfit in self.misfits.items():
            if misfit:
                logger.warning("the gate of decision %s for oracle %s will not apply: %s", decision, name, misfit)

    async def close(self) -> None:
        await asyncio.gather(*self._stop_probing(), return_exceptions=True)
        await self.pipeline.drain()

    def _stop_probing(self) -> list[asyncio.Task[None]]:
        stopped, self._probers = list(self._probers.values()), {}
        for task in stopped:
            task.cancel()
        return stopped

    async def _record(self, consult: Consult, overhead_s: float) -> None:
        started = time.monotonic()
        await by_size(len(consult.input) + len(consult.own_answer or b""), self._write, consult)
        try:
            self.metrics.count_consult(consult, overhead_s + time.monotonic() - started)
            for leg in consult.legs:
                if leg.gate and leg.reason in SETTLED and consult.decision:
                    self._note_fit(consult.decision, leg)
            for reader in self._readers:
                reader(consult)
        except Exception:
            logger.exception("internal error while counting consult %s", consult.id)
            self.metrics.count_internal_error()

    def _write(self, consult: Consult) -> None:
        try:
            record = records.consult_record(consult, self.log.settings.privacy)
        except Exception:
            logger.exception("internal error while recording consult %s", consult.id)
            self.metrics.count_internal_error()
            record = records.bare_consult_record(consult)
        self.log.writer.append(record)

    def _note_fit(self, name: str, leg: Leg) -> None:
        # A consult from before a reload says nothing about the gate that replaced its own.
        decision = self.pipeline.settings.decisions.get(name)
        if decision and decision.gates.get(leg.oracle) is leg.gate:
            self.misfits[leg.oracle, name] = leg.misfit

    def _record_probe(self, leg: Leg) -> None:
        self.log.writer.append(records.probe_record(leg, time.time()))
        self.metrics.count_probe(leg)


def _same_gate(old: Settings, decision: str, new: Settings) -> bool:
    """Did a reload leave alone all that decides whether this decision's gates fit?"""

    def basis(settings: Settings) -> object:
        found = settings.decisions.get(decision)
        return found and (found.gates, found.fingerprints, [settings.oracles[o].pinned_models for o in found.oracles])

    return basis(old) == basis(new)
