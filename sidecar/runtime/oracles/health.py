"""An oracle's health: what its replies have shown about its pin, its key, and whether it is of use.

These are states and not counts, because an open breaker stops the errors while the fault goes on.
"""

import logging
import math
from collections import deque
from collections.abc import Callable

from sidecar.config.settings import OracleSettings
from sidecar.core.consult import Leg
from sidecar.core.reasons import Reason
from sidecar.runtime.oracles.faults import Fault, shows_health
from sidecar.runtime.oracles.replies import STREAMED

logger = logging.getLogger(__name__)

#: With no pin there is nothing to probe, so quiet is the only sign of recovery.
UNPINNED_QUIET_S = 300
#: A vendor need not repeat a warning on every reply.
NOTICE_MEMORY_S = 86400

#: With no pin, callers name the models.
_MOST_MODELS = 100

# A refused pin or key is no outage, and has a gauge of its own.
_SIGNS_OF_LIFE = frozenset(
    {Reason.ANSWERED, Reason.REFUSED, Reason.BAD_REQUEST, Reason.AUTH, Reason.QUOTA, Reason.PIN_RETIRED}
)


class OracleHealth:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._pinned = True
        self._retired_at: float | None = None
        self._notices: dict[str, tuple[float, float]] = {}
        self._consult_was_malformed = False
        self.drift = False
        #: With no firm pin: by the model asked for, the last that answered. And when any of those last changed.
        self._answered_as: dict[str | None, str | None] = {}
        self._model_changed_at = -math.inf
        #: `auth` or `quota`, from a refusal of the held key until the oracle next answers.
        self.key_fault: Reason | None = None
        #: When a call about the pin last showed whether it is served.
        self.checked_at: float | None = None
        #: From a failure until the oracle next shows life; and the same, once a probe has failed too.
        self.is_failing = self.is_probe_failing = False
        #: Since when there has been something for a probe to confirm or clear.
        self.doubted_since: float | None = None
        #: From a probe's Retry-After.
        self.no_probe_until = -math.inf
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_refused(self) -> bool:
        return self.key_fault is not None or (self._pinned and self.pin_retired)

    @property
    def pin_retired(self) -> bool:
        if self._retired_at is None:
            return False
        return self._pinned or self._clock() - self._retired_at < UNPINNED_QUIET_S

    @property
    def model_changed(self) -> bool:
        return self._clock() - self._model_changed_at < NOTICE_MEMORY_S

    @property
    def retires_at(self) -> float | None:
        """The earliest date that the vendor has announced, in Unix seconds."""
        return min((moment for moment, _ in self._notices.values()), default=None)

    def observe(
        self,
        leg: Leg,
        started_at: float,
        settings: OracleSettings,
        expected: tuple[str, ...],
        fault: Fault | None,
        *,
        is_probe: bool,
    ) -> None:
        was_refused = self.is_refused
        self._observe_health(leg.reason, fault, is_probe)
        if settings.holds_key and leg.reason in (Reason.AUTH, Reason.QUOTA):
            self.key_fault = leg.reason
        elif leg.was_served:
            self.key_fault = None
        if settings.is_pin(leg.requested_model):
            self._observe_pin(leg, started_at, settings, expected)
        self._update_doubt(is_new=self.is_refused and not was_refused)

    def forget(self, *, key: bool, drift: bool) -> None:
        """After a reload that changed the key, or the models that are expected."""
        self.key_fault, self.drift = None if key else self.key_fault, self.drift and not drift
        self._update_doubt(is_new=False)

    def _update_doubt(self, *, is_new: bool) -> None:
        is_doubted = self.is_refused or self.is_failing or self.drift
        if is_new or is_doubted != (self.doubted_since is not None):
            self.doubted_since = self._clock() if is_doubted else None
            self.on_change()

    def _observe_health(self, reason: Reason, fault: Fault | None, is_probe: bool) -> None:
        if reason in _SIGNS_OF_LIFE:
            self.is_failing = self.is_probe_failing = False
        elif is_probe and reason is Reason.RATE_LIMITED:
            self.is_failing |= self.checked_at is None
        elif is_probe and reason is Reason.MALFORMED:
            # Some oracles make nothing of a probe's question, so this only confirms what consults have shown.
            self.is_probe_failing = self.is_failing = self.is_failing and self._consult_was_malformed
        elif fault is Fault.ORACLE:
            self.is_failing = True
            self.is_probe_failing |= is_probe
        if not is_probe and shows_health(fault) is not None:
            self._consult_was_malformed = reason is Reason.MALFORMED

    def _observe_pin(self, leg: Leg, started_at: float, settings: OracleSettings, expected: tuple[str, ...]) -> None:
        self._pinned = settings.pin is not None
        if leg.reason is Reason.PIN_RETIRED:
            if not self.pin_retired:
                logger.error("oracle %s does not serve %r: %s", settings.name, settings.pin or "a model", leg.detail)
            self._retired_at = self.checked_at = self._clock()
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
            if settings.pin_floats and leg.model and not leg.model_assumed:
                self._observe_model(leg)

    def _observe_model(self, leg: Leg) -> None:
        if (before := self._answered_as.get(leg.requested_model, leg.model)) != leg.model:
            if not self.model_changed:
                logger.warning("oracle %s answered as %r, and before as %r", leg.oracle, leg.model, before)
            self._model_changed_at = self._clock()
        if leg.requested_model in self._answered_as or len(self._answered_as) < _MOST_MODELS:
            self._answered_as[leg.requested_model] = leg.model

    def notice(self, source: str, moment: float | None) -> None:
        """What one source says now about the pin's retirement."""
        if moment is not None:
            self._notices[source] = moment, self._clock()
        elif source in self._notices and self._clock() - self._notices[source][1] >= NOTICE_MEMORY_S:
            del self._notices[source]


WINDOW = 10
FEWEST = 5
NEARLY_ALL = 0.9
LOG_EVERY_S = 600


class ProtocolErrorRate:
    """Notices that an oracle is up and yet of no use: it rejects nearly every request, or its replies cannot be read.

    A probe asks another question, so it may pass all the while. Only consults can show this.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._failed: deque[bool] = deque(maxlen=WINDOW)
        self._logged_at = -math.inf
        self._has_streamed = False
        self._last: tuple[Reason, str | None] | None = None

    @property
    def current(self) -> tuple[Reason, str | None] | None:
        """The reason and detail of the last such failure, while nearly all consults end in one."""
        failures = sum(self._failed)
        return self._last if failures >= max(FEWEST, NEARLY_ALL * len(self._failed)) else None

    def observe(self, leg: Leg) -> None:
        """An outage says nothing either way. The leg's detail is already free of secrets and hidden inputs."""
        if leg.reason in (Reason.ANSWERED, Reason.REFUSED):
            self._failed.append(False)
        elif leg.reason in (Reason.BAD_REQUEST, Reason.MALFORMED):
            self._failed.append(True)
            self._last = leg.reason, leg.detail
            if not self._has_streamed and (leg.detail or "").startswith(STREAMED):
                self._has_streamed = True
                logger.warning("oracle %s: %s", leg.oracle, leg.detail)
            if self.current and self._clock() - self._logged_at >= LOG_EVERY_S:
                self._logged_at = self._clock()
                logger.error("nearly all consults of oracle %s fail, the last as %s: %s", leg.oracle, *self._last)
