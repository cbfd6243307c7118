"""Reloading, for a sidecar and for a watcher alike. Settings that are refused leave the old ones in force."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sidecar.config.loader import Loader
from sidecar.config.settings import Settings
from sidecar.core.errors import BadInput

logger = logging.getLogger(__name__)

_SETTLE_S = 0.5


@dataclass
class Reloader:
    loader: Loader
    load: Callable[[], Settings]
    started_with: Settings
    #: Why the files on disk are refused.
    error: str | None = None

    def files_have_changed(self) -> bool:
        """Files are polled, since change notices get lost across Kubernetes' symlink swaps. This may block."""
        if (stamps := self.loader.stamps_now()) == self.loader.files:
            return False
        # Two looks must agree, so that a file is not read while it is being written.
        time.sleep(_SETTLE_S)
        return self.loader.stamps_now() == stamps

    def new_settings(self) -> Settings:
        """Call it, and apply what it gives, within `attempt`."""
        old, new = self.started_with, self.load()
        fixed: list[tuple[str, object, object]] = [
            ("log.dir", old.log.directory, new.log.directory),
            ("log.archive", old.log.archive, new.log.archive),
        ]
        if self.loader.serving:
            fixed += [("listen", old.listen, new.listen), ("admin_listen", old.admin_listen, new.admin_listen)]
            if old.budget_store != new.budget_store:
                raise BadInput("budget_store changed, which takes a restart")
        for key, was, now in fixed:
            if was != now:
                raise BadInput(f"{key} changed from {was} to {now}, which takes a restart")
        return new

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = str(error)
            logger.error("keeping the old settings: %s", error, exc_info=not isinstance(error, BadInput))
        else:
            self.error = None
            logger.info("reloaded the configuration")
