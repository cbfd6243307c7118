"""Warnings about what callers send, which would otherwise repeat with every request."""

from collections.abc import Hashable


class WarnOnce:
    """Remembers what has been warned of. Callers choose the subjects, so past `limit` of them it stays silent."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen: set[Hashable] = set()

    def is_due(self, subject: Hashable) -> bool:
        """True at most once for each subject."""
        if subject in self._seen or len(self._seen) >= self._limit:
            return False
        self._seen.add(subject)
        return True
