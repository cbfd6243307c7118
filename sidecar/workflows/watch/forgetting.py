"""Removing erased people from the watcher's index, with no change in its figures.

Building it again would lose the overrides whose segments are gone. So a key or a text gets its pseudonym in every row
at once, as soon as one erased record shows it, and no case is ever seen half erased.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from sidecar.core import erasure
from sidecar.store import segments
from sidecar.store.following import Cursor, without_lines
from sidecar.store.object_store import is_local
from sidecar.workflows.watch import index as indexes
from sidecar.workflows.watch.index import Index
from sidecar.workflows.watch.indexing import Forgetter

_CACHE_MB = 24


def cache_directory() -> Path:
    """Where `sidecar status` keeps its index if it may not write the watcher's. Raises RuntimeError with no home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "oracle-sidecar")


def index_folders(sources: Sequence[str], log_directory: Path | None = None) -> list[Path]:
    """Wherever `watch` and `status` keep an index of these sources, unless `--state` names a place."""
    logs = [Path(each) for each in segments.logs_below(filter(is_local, sources))]
    folders = [each / segments.WATCH_FOLDER for each in logs]
    if log_directory:
        folders += [log_directory / segments.WATCH_FOLDER, log_directory.with_name(f"{log_directory.name}-watch")]
    with suppress(RuntimeError):
        folders.append(cache_directory())
    return [each for each in dict.fromkeys(folders) if os.path.isdir(each)]


def indexes_in(folder: Path) -> list[Path]:
    """Each under the name that it has in today's layout. Raises OSError if the folder is another user's."""
    found = (indexes.NAME.fullmatch(name) for name in os.listdir(folder))
    return sorted({folder / f"index-{indexes.LAYOUT}-{each[2]}.sqlite" for each in found if each})


def forget(path: Path, lines: Iterable[bytes], keys: Mapping[str, str] = {}) -> bool:
    """Call it once the log is rewritten. It is safe beside a watcher, to repeat, and on another log's index.

    `lines` are the erased ones as they are now; any others are passed over. `keys` gives the pseudonym of each key
    that was named, whose segments may be long gone. Says whether anything was removed, and raises BadInput if the
    index cannot be written. Indexes of earlier layouts are deleted, once all that they know is in this one.
    """
    with suppress(indexes.Damaged), indexes.opened(path, _CACHE_MB, must_scrub=True) as index:
        forgetter, hashes = Forgetter(index), set[str]()
        for line in _noting_hashes(lines, hashes):
            forgetter.add(line, float("inf"))
        has_changed = forgetter.finish(keys)
        return _trim_cursors(index, hashes) or has_changed
    return True


def _noting_hashes(lines: Iterable[bytes], hashes: set[str]) -> Iterator[bytes]:
    for line in lines:
        if was := erasure.was(line):
            hashes.add(was.hash)
            yield line


def _trim_cursors(index: Index, hashes: set[str]) -> bool:
    """A segment whose first or last line was one of these is read again, which changes no figure."""
    has_changed = False
    for name, stored in index.execute("SELECT name, value FROM notes WHERE name GLOB 'cursor of *'").fetchall():
        if (trimmed := without_lines(cursor := msgspec.json.decode(stored, type=Cursor), hashes)) != cursor:
            index.set_note(name, msgspec.json.encode(trimmed))
            index.execute("DELETE FROM notes WHERE name GLOB 'stamp of *'")
            has_changed = True
    if has_changed:
        index.scrub_later()
    return has_changed
