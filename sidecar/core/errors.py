"""Faults that end a command with a message rather than a traceback, and the exit codes."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    YES = 0
    NO = 1
    BAD_INPUT = 2
    DEFERRED = 3
    #: EX_SOFTWARE. Python's own code for a crash is 1, which would read as a verdict.
    CRASHED = 70
    INTERRUPTED = 130

    @classmethod
    def of_all(cls, verdicts: Iterable["Exit"]) -> "Exit":
        """A no outweighs a deferral, which outweighs a yes. No verdict at all is a deferral."""
        return min(verdicts, key=(cls.NO, cls.DEFERRED, cls.YES).index, default=cls.DEFERRED)


class BadInput(Exception):
    """Bad usage or input. The message names the cause and, where there is one, the fix."""


class MissingExtra(BadInput):
    def __init__(self, needed_for: str, extra: str) -> None:
        super().__init__(
            f"{needed_for} needs the '{extra}' extra. In a clone of oracle-sidecar, run: pip install \".[{extra}]\""
        )
