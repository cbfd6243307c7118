"""Small sealed segments joined into a few scratch files, since DuckDB spends milliseconds on each file it opens."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sidecar.core.encodings import zstd
from sidecar.store.segments import SEALED

_SMALL_BYTES = 2**18
#: DuckDB reads a compressed file on one core, so there should be several.
_BUNDLE_BYTES = 2**21
#: Keeps a torn last line from spoiling the next segment's first.
_LINE_ENDING = zstd.compress(b"\n")


def bundled(paths: Sequence[Path], scratch: Path) -> Iterator[Path]:
    """Files with the same lines, in another order. Raises OSError if a segment has gone, or `scratch` is full."""
    frames = bytearray()
    for number, path in enumerate(paths, 1):
        if path.name.endswith(SEALED) and path.stat().st_size <= _SMALL_BYTES:
            frames += path.read_bytes() + _LINE_ENDING
        else:
            yield path
        if frames and (len(frames) >= _BUNDLE_BYTES or number == len(paths)):
            (bundle := scratch / f"bundle-{number}{SEALED}").write_bytes(frames)
            frames.clear()
            yield bundle
