"""Purging every index that `watch` and `status` keep of the sources."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from sidecar.core.erasure import is_pseudonym
from sidecar.core.errors import BadInput
from sidecar.workflows.erase.search import Search
from sidecar.workflows.watch import forgetting
from sidecar.workflows.watch.index import NAME, hashed

_HAS_KEY = " UNION ALL ".join(f"SELECT 1 FROM {t} WHERE key = ?1" for t in ("overrides", "keyed_outcomes", "sightings"))
_WATCHER_S = 60


def purge(folder: Path, search: Search, *, dry_run: bool) -> list[str]:
    """Those in the folder that held something. An index may know a key whose segments have expired."""
    keys, purged = {key: search.pseudonyms.of_key(key) for key in search.keys if not is_pseudonym(key)}, []
    for path in forgetting.indexes_in(folder):
        layouts = [each for each in folder.glob(f"*{path.name.rpartition('-')[2]}") if NAME.fullmatch(each.name)]
        held = any(_knows(each, keys) for each in layouts)
        if not dry_run and (held or search.found.holders):
            lines = (line for holder, line, _ in search.theirs() if holder.kind != "fixture")
            held = forgetting.forget(path, lines, keys)
        purged += [str(path)] * held
    return purged


def _knows(path: Path, keys: Iterable[str]) -> bool:
    try:
        # Not read-only, which could not roll back the batch of a watcher that was killed.
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=_WATCHER_S)) as database:
            return any(database.execute(_HAS_KEY, [hashed(key)]).fetchone() for key in keys)
    except sqlite3.Error as error:
        if "no such table" in str(error):
            return False
        raise BadInput(f"{path}: {error}; the watcher's index is safe to delete") from None
