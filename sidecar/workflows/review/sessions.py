"""What each grader's page holds. It is kept in the log's folder, so all reviews of a log share it, across restarts."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from sidecar.core.errors import BadInput


class Session(msgspec.Struct):
    """One grader's page."""

    grader: str
    name: str
    #: Its case then goes back into the pool, and its labels are final.
    expires_at: float = 0.0
    holds: str | None = None
    #: The cases whose labels it can still take back, oldest first.
    undoable: list[str] = []
    batch: list[str] = []
    #: Under `questions`: one consult is a case of its own for each.
    question: str | None = None


@contextmanager
def locked_sessions(directory: Path) -> Iterator[list[Session]]:
    """Other reviews wait meanwhile. Changes are kept, even if the block raises."""
    with ExitStack() as stack:
        with _as_bad_input(directory):
            directory.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(directory / ".sessions", os.O_CREAT | os.O_RDWR, 0o666)
            file = stack.enter_context(open(descriptor, "r+b", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX)
            stored = file.readall()
        try:
            sessions = msgspec.json.decode(stored, type=list[Session])
        except (msgspec.DecodeError, UnicodeDecodeError):
            # New, or torn by a crash. The labels themselves are in the log.
            sessions = []
        try:
            yield sessions
        finally:
            if (changed := msgspec.json.encode(sessions)) != stored:
                with _as_bad_input(directory):
                    file.truncate(os.pwrite(descriptor, changed, 0))


@contextmanager
def _as_bad_input(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write to {directory}: {error.strerror}") from None
