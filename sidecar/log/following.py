"""Records as they are written, across new segments and the sealing of old ones."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sidecar.core.errors import BadInput
from sidecar.log import reading, segments
from sidecar.log.reading import Record, Skipped


def follow(
    sources: Sequence[str], skipped: Skipped, wait: Callable[[], None] = lambda: time.sleep(0.2)
) -> Iterator[Record]:
    """What is there, oldest first, and then whatever arrives. Never ends."""
    if any(source.startswith("s3://") for source in sources):
        raise BadInput("--follow reads local logs, not s3:// addresses")
    #: How far each segment has been read, in plain bytes and under its plain name.
    offsets: dict[Path, int] = {}
    finished: set[Path] = set()

    def new_lines(path: Path) -> Iterator[bytes]:
        name = path.with_suffix("") if path.suffix != segments.OPEN else path
        with segments.open_segment(path) as file, suppress(*segments.DAMAGE):
            file.seek(offsets.get(name, 0))
            # A line without its ending is still being written.
            while (line := file.readline()).endswith(b"\n"):
                offsets[name] = offsets.get(name, 0) + len(line)
                yield line
        if path != name:
            finished.add(path)

    while True:
        paths = [path for source in sources for path in segments.find(Path(source)) if path not in finished]
        if offsets:
            yield from sorted(record for path in paths for record in reading.decode(new_lines(path), path, skipped))
        else:
            yield from reading.read(paths, skipped, new_lines)
        wait()
