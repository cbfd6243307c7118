"""Readers of each finished consult: the log, and whether each gate fits."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from sidecar.config.settings import Settings
from sidecar.core import records
from sidecar.core.consult import Consult
from sidecar.core.reasons import SETTLED
from sidecar.runtime.offload import by_size
from sidecar.store.log import LiveLog

logger = logging.getLogger(__name__)

_RECORD_BYTES_A_QUESTION = 400


@dataclass
class Recorder:
    """Writes each consult to the log."""

    log: LiveLog
    on_bug: Callable[[], None] = lambda: None

    async def __call__(self, consult: Consult) -> None:
        size = len(consult.input) + len(consult.criteria or b"")
        for settled in consult.settlements:
            size += len(settled.own_answer)
        for leg in consult.legs:
            size += len(leg.asked) * _RECORD_BYTES_A_QUESTION
        await self.log.record(await by_size(size, self._line, consult))

    def _line(self, consult: Consult) -> bytes:
        try:
            return records.consult_line(consult, self.log.settings.privacy)
        except Exception:
            logger.exception("internal error while recording consult %s", consult.id)
            self.on_bug()
            return records.bare_consult_line(consult)


class GateFit:
    """Whether each gate fits: foreseen from the settings, and then read off each finished consult."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: By oracle and decision: why the gate does not fit, or None.
        self.misfits: dict[tuple[str, str], str | None] = {}

    def configure(self, settings: Settings) -> None:
        """What replies have shown is kept, unless a reload changed its basis."""
        old, self._settings = self._settings, settings
        self.misfits = {
            (oracle, name): decision.foreseen_misfit(settings.oracles[oracle])
            or (self.misfits.get((oracle, name)) if _basis(old, name) == _basis(settings, name) else None)
            for name, decision in settings.decisions.items()
            for oracle in decision.oracles
        }
        for (oracle, name), misfit in self.misfits.items():
            if misfit:
                logger.warning("the gate of decision %s for oracle %s will not apply: %s", name, oracle, misfit)
            elif moved := settings.decisions[name].change_of_host(settings.oracles[oracle]):
                logger.warning("decision %s, oracle %s: %s", name, oracle, moved)

    def __call__(self, consult: Consult) -> None:
        if decision := self._settings.decisions.get(consult.decision or ""):
            for each in (each for leg in consult.legs for each in leg.settlements):
                # A consult from before a reload says nothing about the gate that replaced its own.
                if each.gate and each.reason in SETTLED and decision.gates.get(each.oracle) is each.gate:
                    self.misfits[each.oracle, decision.name] = each.misfit


def _basis(settings: Settings, decision: str) -> object:
    """All that decides whether this decision's gates fit."""
    if (found := settings.decisions.get(decision)) is None:
        return None
    oracles = [settings.oracles[name] for name in found.oracles]
    return found.gates, found.fingerprints, [(oracle.pinned_models, oracle.endpoint()) for oracle in oracles]
