"""Which gates may not be applied. Threads look for withdrawals, so that a consult only reads what they found."""

import logging
import threading
import time
from typing import Self

from sidecar.config.settings import LogSettings
from sidecar.core.withdrawal import GateName
from sidecar.store.object_store import DirectoryStore, ObjectStore
from sidecar.store.withdrawals import FOLDER, WATCHED, WithdrawalStore

logger = logging.getLogger(__name__)

LOCAL_EVERY_S = 0.5
ARCHIVE_EVERY_S = 10.0
#: No gate applies before the first answer, so the pauses until then start short, and double.
_RETRY_S = 1.0
#: A look that has not come back by then has hung.
_STALE_S = 60.0


class WithdrawalCache:
    """With no log, no gate is ever withdrawn."""

    def __init__(self, log: LogSettings | None = None) -> None:
        self.store = WithdrawalStore(filter(None, [str(log.directory), log.archive]) if log else ())
        self._own = self.store.stores[:1]
        if log:
            # A watcher that is given the parent of several logs writes there too, which reaches those that are new.
            self.store.stores.append(DirectoryStore(log.directory.absolute().parent / FOLDER, marker=WATCHED))
        self._looked_at = dict.fromkeys(self.store.stores, time.monotonic())
        self._first_looks = {source: threading.Event() for source in self.store.stores}
        self._stopping = threading.Event()

    def why(self, gate: GateName) -> str | None:
        withdrawal = self.store.known.status(gate).withdrawal
        return str(withdrawal) if withdrawal else self.why_unknown

    @property
    def why_unknown(self) -> str | None:
        """Until each store has been read once, any gate may have been withdrawn."""
        if len(self.store.present) == len(self.store.stores):
            return None
        return f"it is not yet known whether the gate was withdrawn: {self.fault or 'still reading'}"

    @property
    def fault(self) -> str | None:
        hung = time.monotonic() - min(self._looked_at.values(), default=time.monotonic()) > _STALE_S
        return next(iter(self.store.faults.copy().values()), "reading them hangs" if hung else None)

    def wait_for_first_looks(self, patience_s: float) -> None:
        until = time.monotonic() + patience_s
        for looked in self._first_looks.values():
            looked.wait(max(until - time.monotonic(), 0))

    def __enter__(self) -> Self:
        for source in self.store.stores:
            threading.Thread(target=self._keep_looking, args=(source,), name="withdrawals", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def _keep_looking(self, source: ObjectStore) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                self._look(source)
            except Exception:
                logger.exception("internal error while reading withdrawals")
            self._first_looks[source].set()
            usual = LOCAL_EVERY_S if source.is_local else ARCHIVE_EVERY_S
            pause = usual if source in self.store.present else min(2 * pause or _RETRY_S, usual)

    def _look(self, source: ObjectStore) -> None:
        known, fault = self.store.known, self.store.faults.get(source)
        self.store.read(source)
        self._looked_at[source] = time.monotonic()
        if (now := self.store.faults.get(source)) and not fault:
            stands = "what was last known stands" if source in self.store.present else "no gate applies until then"
            logger.error("cannot read withdrawals, and will keep trying; %s: %s", stands, now)
        if source in self._own:
            # With a copy of the archive's, `check` and `grade` see them too.
            self.store.replicate([source])
        for entry in self.store.known.entries.keys() - known.entries.keys():
            status = self.store.known.status(entry.gate)
            if entry.path in self.store.present.get(source, ()):
                logger.warning("decision %s, oracle %s, gate %s: %s", *entry.gate, status.withdrawal or "reinstated")
