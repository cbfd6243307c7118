"""Which gates may not be applied. Threads look for withdrawals, so that a consult only reads what they found."""

import logging
import threading
import time
from typing import Self

from sidecar.config.settings import LogSettings
from sidecar.core.withdrawal import GateName
from sidecar.store.objects import DirectoryStore, ObjectStore, places_of
from sidecar.store.withdrawals import FOLDER, WATCHED, WithdrawalStore

logger = logging.getLogger(__name__)

LOCAL_EVERY_S = 0.5
ARCHIVE_EVERY_S = 10.0
#: No gate applies before the first answer, so the pauses until then start short, and double.
_RETRY_S = 1.0
#: A look that has not come back by then has hung.
_STALE_S = 60.0


class WithdrawalCache:
    """With no log, nothing is ever withheld."""

    def __init__(self, log: LogSettings | None = None) -> None:
        self.store = WithdrawalStore(places_of(log) if log else ())
        self._own = self.store.shelves[:1]
        if log:
            # A watcher that is given the parent of several logs writes there too, which reaches those that are new.
            self.store.shelves.append(DirectoryStore(log.directory.absolute().parent / FOLDER, mark=WATCHED))
        self._looked_at = dict.fromkeys(self.store.shelves, time.monotonic())
        self._first_looks = {shelf: threading.Event() for shelf in self.store.shelves}
        self._stopping = threading.Event()

    def why(self, gate: GateName) -> str | None:
        withdrawal = self.store.known.status(gate).withdrawal
        return str(withdrawal) if withdrawal else self.why_unknown

    @property
    def why_unknown(self) -> str | None:
        """Until each shelf has been read once, any gate may have been withdrawn."""
        if len(self.store.present) == len(self.store.shelves):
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
        for shelf in self.store.shelves:
            threading.Thread(target=self._keep_looking, args=(shelf,), name="withdrawals", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def _keep_looking(self, shelf: ObjectStore) -> None:
        is_local, pause = isinstance(shelf, DirectoryStore), 0.0
        while not self._stopping.wait(pause):
            try:
                self._look(shelf)
            except Exception:
                logger.exception("internal error while reading withdrawals")
            self._first_looks[shelf].set()
            usual = LOCAL_EVERY_S if is_local else ARCHIVE_EVERY_S
            pause = usual if shelf in self.store.present else min(2 * pause or _RETRY_S, usual)

    def _look(self, shelf: ObjectStore) -> None:
        known, fault = self.store.known, self.store.faults.get(shelf)
        self.store.read(shelf)
        self._looked_at[shelf] = time.monotonic()
        if (now := self.store.faults.get(shelf)) and not fault:
            stands = "what was last known stands" if shelf in self.store.present else "no gate applies until then"
            logger.error("cannot read withdrawals, and will keep trying; %s: %s", stands, now)
        if shelf in self._own:
            # With a copy of the archive's, `check` and `grade` see them too.
            self.store.spread([shelf])
        for entry in self.store.known.entries.keys() - known.entries.keys():
            standing = self.store.known.status(entry.gate)
            if entry.path in self.store.present.get(shelf, ()):
                logger.warning("decision %s, oracle %s, gate %s: %s", *entry.gate, standing.withdrawal or "reinstated")
