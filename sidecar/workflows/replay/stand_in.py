"""A sidecar for an application's own tests: real routes and pipeline, with a fixture or a failure for an oracle."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from sidecar.config import schema
from sidecar.config.loader import Loader
from sidecar.config.settings import LogSettings, OracleSettings, Settings
from sidecar.core.reasons import Reason
from sidecar.evaluation.evidence.fixture import Fixture
from sidecar.runtime.oracles.transport import Transport
from sidecar.workflows.replay.failures import Failing, forceable, with_failure
from sidecar.workflows.replay.recorded import recordings

logger = logging.getLogger(__name__)

_NEVER_TRIPS = schema.Breaker(failures=10**9)


def without_oracles(settings: Settings, deadline_ms: float | None = None) -> Settings:
    """Settings that need no key and send no probe, and under which one consult cannot affect the next."""

    def offline(oracle: OracleSettings) -> OracleSettings:
        keyless = replace(oracle, key=None, key_fault=None, probe=False, retries=0, errors=())
        keyless = replace(keyless, hedge_ms="off", keep_warm_s=0)
        keyless = replace(keyless, protocol=(protocol := copy.copy(oracle.protocol)))
        protocol.paths = protocol.paths.made_writable()
        return replace(
            keyless, breaker=_NEVER_TRIPS, max_in_flight=10**9, deadline_ms=deadline_ms or oracle.deadline_ms
        )

    # A test should meet the gate, whichever cases a rollout has reached.
    decisions = {name: replace(decision, enforce_share=1) for name, decision in settings.decisions.items()}
    oracles = {name: offline(oracle) for name, oracle in settings.oracles.items()}
    return replace(settings, oracles=oracles, decisions=decisions)


@dataclass
class StandIn:
    loader: Loader
    fixtures: Sequence[Fixture]
    failure: Reason | None
    log_directory: Path
    deadline_ms: float | None = None
    _transports: dict[str, Transport] = field(default_factory=dict)

    def load(self) -> Settings:
        settings = without_oracles(self.loader.load(), self.deadline_ms)
        log = settings.log
        settings = replace(settings, log=LogSettings(directory=self.log_directory, inputs=log.inputs, mask=log.mask))
        if self.failure:
            settings = with_failure(settings, self.failure)
            self._transports = {name: Failing(self.failure, o, settings) for name, o in settings.oracles.items()}
            return settings
        for fixture in self.fixtures:
            if mismatch := fixture.about.mismatch(settings):
                logger.warning("the fixture of %s will answer nothing: %s", fixture.about.subject, mismatch)
        self._transports = dict(recordings(settings, self.fixtures))
        return settings

    def transports(self, oracle: OracleSettings) -> Transport:
        return self._transports[oracle.name]


@contextmanager
def stand_in(
    loader: Loader, fixtures: Sequence[Path], fail: str | None, log_directory: Path | None = None
) -> Iterator[StandIn]:
    """Its log is thrown away unless a directory is named: replayed consults must not pass for evidence."""
    with TemporaryDirectory(prefix="sidecar-replay-") as scratch:
        failure = None if fail is None else forceable(fail)
        yield StandIn(loader, list(map(Fixture.read, fixtures)), failure, log_directory or Path(scratch))
