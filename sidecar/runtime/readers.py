"""Readers of each finished consult: the log, and whether each gate fits."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from sidecar.config.settings import Settings
from sidecar.core import records
from sidecar.core.consult import Consult
from sidecar.core.withdrawal import GateName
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
        size = len(consult.input) + len(consult.criteria or b"") + len(consult.variables or b"")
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
        #: Why each configured gate does not fit, or None.
        self.misfits: dict[GateName, str | None] = {}

    def configure(self, settings: Settings) -> None:
        """What replies have shown is kept, unless a reload changed its basis."""
        old, self._settings, shown, self.misfits = self._settings, settings, self.misfits, {}
        for question in settings.questions:
            for oracle in map(settings.oracles.__getitem__, question.gates):
                name = question.gate_name(oracle.name)
                kept = shown[name] if name in shown and _basis(old, name) == _basis(settings, name) else None
                self.misfits[name] = misfit = question.foreseen_misfit(oracle) or kept
                if misfit:
                    logger.warning("the gate of %s for oracle %s will not apply: %s", question, oracle.name, misfit)
                elif moved := question.change_of_host(oracle):
                    logger.warning("%s, oracle %s: %s", question, oracle.name, moved)

    def __call__(self, consult: Consult) -> None:
        if decision := self._settings.decisions.get(consult.decision or ""):
            for each in (each for leg in consult.legs for each in leg.settlements if each.gate and each.answer):
                # A consult from before a reload says nothing about the gate that replaced its own.
                question = decision.questions.get(each.question)
                if question and question.gates.get(each.oracle) is each.gate:
                    self.misfits[question.gate_name(each.oracle)] = each.misfit


def _basis(settings: Settings, gate: GateName) -> object:
    """All that decides whether it fits, beyond what its id covers."""
    oracle = settings.oracles[gate.oracle]
    return settings.question_of(gate).fingerprints[gate.oracle], oracle.pinned_models, oracle.endpoint()
