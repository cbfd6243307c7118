"""The tripwire: what an oracle's replies have shown about its pin and its key.

These are states and not counts, because an open breaker stops the errors while the fault goes on.
"""

import logging
from collections.abc import Callable

from sidecar.config.settings import OracleSettings
from sidecar.core.consult import Leg
from sidecar.core.reasons import Reason

logger = logging.getLogger(__name__)

#: With no pin there is nothing to probe, so quiet is the only sign of recovery.
UNPINNED_QUIET_S = 300
#: A vendor need not repeat a warning on every reply.
NOTICE_MEMORY_S = 86400


class Watch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._pinned = True
        self._retired_at: float | None = None
        self._notices: dict[str, tuple[float, float]] = {}
        self.drift = False
        #: `auth` or `quota`, from a refusal of the held key until the oracle next answers.
        self.key_fault: Reason | None = None
        #: When a call about the pin last showed whether it is served.
        self.checked_at: float | None = None
        self.on_fault: Callable[[], None] = lambda: None

    @property
    def pin_retired(self) -> bool:
        if self._retired_at is None:
            return False
        return self._pinned or self._clock() - self._retired_at < UNPINNED_QUIET_S

    @property
    def retires_at(self) -> float | None:
        """The earliest date that the vendor has announced, in Unix seconds."""
        return min((moment for moment, _ in self._notices.values()), default=None)

    def observe(self, leg: Leg, started_at: float, settings: OracleSettings, expected: tuple[str, ...]) -> None:
        if settings.holds_key and leg.reason in (Reason.AUTH, Reason.QUOTA):
            self.key_fault = leg.reason
            self.on_fault()
        elif leg.was_served:
            self.key_fault = None
        if not settings.is_pin(leg.requested_model):
            return

        self._pinned = settings.pin is not None
        if leg.reason is Reason.PIN_RETIRED:
            if not self.pin_retired:
                logger.error("oracle %s does not serve %r: %s", settings.name, settings.pin or "a model", leg.detail)
            self._retired_at = self.checked_at = self._clock()
            self.on_fault()
        elif leg.was_served:
            self.checked_at = self._clock()
            # A slow answer from before the error is no sign of recovery.
            if self._pinned and self._retired_at is not None and started_at >= self._retired_at:
                logger.info("oracle %s serves %r again", settings.name, settings.pin)
                self._retired_at = None
            drift = bool(expected) and not leg.model_assumed and leg.model not in expected
            if drift and not self.drift:
                logger.warning("oracle %s answered as %r, not as %s", settings.name, leg.model, " or ".join(expected))
            self.drift = drift

    def notice(self, source: str, moment: float | None) -> None:
        """What one source says now about the pin's retirement."""
        if moment is not None:
            self._notices[source] = moment, self._clock()
        elif source in self._notices and self._clock() - self._notices[source][1] >= NOTICE_MEMORY_S:
            del self._notices[source]
