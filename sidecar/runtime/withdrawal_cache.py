"""Which gates may not be applied. Threads look for withdrawals, so that a consult only reads what they found.

No gate applies until every store has been read once. The exception is an archive that denies access to what may be a
set-up of the first release, whose credentials only had to upload.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from sidecar.config.settings import LogSettings
from sidecar.core.state import WITHDRAWALS_UNREAD
from sidecar.core.withdrawal import FormerId, GateName
from sidecar.store.object_store import DirectoryStore, ObjectStore
from sidecar.store.withdrawals import FOLDER, WATCHED, WithdrawalStore

logger = logging.getLogger(__name__)

LOCAL_EVERY_S = 0.5
ARCHIVE_EVERY_S = 10.0
#: No gate applies before the first answer, so the pauses until then start short, and double.
_RETRY_S = 1.0
#: A look that has not come back by then has hung.
_STALE_S = 60.0
_CURE = "let these credentials list and read withdrawals/ in log.archive"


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
        self._has_archive = bool(log and log.archive)
        self._required_at_start = self._required_now = log.why_withdrawals_required if log else None

    def configure(self, log: LogSettings) -> None:
        self._required_now = log.why_withdrawals_required

    def why(self, gate: GateName, former_id: FormerId | None = None) -> str | None:
        withdrawal = self.store.known.status(gate, former_id).withdrawal
        return str(withdrawal) if withdrawal else self.why_unknown

    def is_withdrawn(self, gate: GateName, former_id: FormerId | None = None) -> bool:
        return self.store.known.status(gate, former_id).withdrawal is not None

    @property
    def why_unknown(self) -> str | None:
        """Until each store has been read once, any gate may have been withdrawn."""
        if self._gates_may_apply:
            return None
        return f"{WITHDRAWALS_UNREAD}: {self.fault or 'still reading'}"

    @property
    def why_required(self) -> str | None:
        """Why a denial holds gates back. A reload can undo an earlier reload, but not what the start found."""
        at_start = self._required_at_start and f"when this process started, {self._required_at_start}"
        return self._required_now or self.store.why_required or at_start

    @property
    def is_unguarded(self) -> bool:
        """Gates apply, though the archive denies access, and no watcher is known that could withdraw one."""
        return bool(self.store.denied) and not self.store.is_watched and self._gates_may_apply

    @property
    def fault(self) -> str | None:
        hung = time.monotonic() - min(self._looked_at.values(), default=time.monotonic()) > _STALE_S
        fault = next(iter(self.store.faults.copy().values()), "reading them hangs" if hung else None)
        return f"{fault}; {self._consequence}; {_CURE}" if fault and self.store.denied else fault

    @property
    def _has_read_all(self) -> bool:
        return len(self.store.present) == len(self.store.stores)

    @property
    def _gates_may_apply(self) -> bool:
        return self._has_read_all or all(map(self._is_settled, self.store.stores))

    @property
    def _consequence(self) -> str:
        if not self._gates_may_apply:
            return "no gate applies" + (f", since {self.why_required}" if self.why_required else " until then")
        if self._has_read_all:
            return "what was last known stands"
        return "gates apply as in the first release, and no withdrawal in the archive can reach them"

    def _is_settled(self, source: ObjectStore) -> bool:
        # In this order, since a store that is read at last joins `present` before it leaves `denied`.
        return (source in self.store.denied and not self.why_required) or source in self.store.present

    def look_once(self, patience_s: float) -> None:
        """For a report. Nothing is written."""

        def look(source: ObjectStore) -> None:
            self.store.read(source)
            self._first_looks[source].set()

        self._start_threads(look)
        self.wait_for_first_looks(patience_s)

    def wait_for_first_looks(self, patience_s: float) -> None:
        until = time.monotonic() + patience_s
        for looked in self._first_looks.values():
            looked.wait(max(until - time.monotonic(), 0))

    def __enter__(self) -> Self:
        self._start_threads(self._keep_looking)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def _start_threads(self, look: Callable[[ObjectStore], None]) -> None:
        for source in self.store.stores:
            threading.Thread(target=look, args=(source,), name="withdrawals", daemon=True).start()

    def _keep_looking(self, source: ObjectStore) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                self._look(source)
            except Exception:
                logger.exception("internal error while reading withdrawals")
            self._first_looks[source].set()
            usual = LOCAL_EVERY_S if source.is_local else ARCHIVE_EVERY_S
            pause = usual if self._is_settled(source) else min(2 * pause or _RETRY_S, usual)

    def _look(self, source: ObjectStore) -> None:
        known, fault, denied = self.store.known, self.store.faults.get(source), self.store.denied
        self.store.read(source)
        self._looked_at[source] = time.monotonic()
        if source in self.store.denied - denied:
            # What follows from a denial depends on the other stores.
            self._first_looks[source].set()
            self.wait_for_first_looks(_RETRY_S)
            logger.error("cannot read withdrawals, and will keep trying: %s", self.fault)
        elif (now := self.store.faults.get(source)) and not fault:
            stands = "what was last known stands" if source in self.store.present else "no gate applies until then"
            logger.error("cannot read withdrawals, and will keep trying; %s: %s", stands, now)
        if source in self._own:
            if self._has_archive and self.store.is_watched:
                # So that a restart without access to the archive still knows of the watcher.
                self.store.mark_as_watched()
            # With a copy of the archive's, `check` and `grade` see them too.
            self.store.replicate([source])
        for entry in self.store.known.entries.keys() - known.entries.keys():
            status = self.store.known.status(entry.gate)
            if entry.path in self.store.present.get(source, ()):
                logger.warning("decision %s, oracle %s, gate %s: %s", *entry.gate, status.withdrawal or "reinstated")
