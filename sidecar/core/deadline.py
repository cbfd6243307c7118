"""Who gets how much of a consult's time. Moments are on the monotonic clock."""

import math
from typing import Self

import msgspec

#: However short the deadline, a body that follows its headers by a moment is not too slow.
LEAST_BODY_WAIT_S = 1.0
#: For a batch of outcomes to arrive and be written.
OUTCOMES_S = 5.0
#: For a caller to take a reply that is waiting for it.
UNREAD_REPLY_S = 5.0

# Timers and scheduling always cost an oracle a little of its time.
_NOISE_SHARE, _NOISE_S = 0.1, 0.01
# With the noise, a caller's slow body may take a quarter. Otherwise slow callers would keep a dead oracle in use.
_UPLOAD_SHARE = 1 / 6
# Loop lag in the middle of a call costs the oracle nothing if the request is out, and all of it if not.
_LOOP_LAG_SHARE = 1 / 3
# Nobody waits for a probe, and the first one pays for a cold connection.
_LEAST_PROBE_S = 2.0


class TimeBudget(msgspec.Struct, frozen=True):
    """One oracle's part of the time."""

    starts_at: float
    ends_at: float
    #: What it must have had before a timeout is its own fault.
    owed_s: float
    #: If it fails, another oracle needs the time that is left.
    has_fallback: bool = False

    @classmethod
    def whole(cls, deadline_s: float, now: float) -> Self:
        return cls(now, now + deadline_s, deadline_s)

    @classmethod
    def for_probe(cls, deadline_s: float, now: float) -> Self:
        return cls.whole(max(deadline_s, _LEAST_PROBE_S), now)

    def was_given_in_full(self, timed_out_at: float, loop_lag_s: float = 0.0) -> bool:
        """A timer that fires late shows that the sidecar was not listening, and so may have missed the reply."""
        if loop_lag_s > self.owed_s * _LOOP_LAG_SHARE:
            return False
        given_s = (self.ends_at - self.starts_at) - (timed_out_at - self.ends_at)
        return given_s >= min(self.owed_s * (1 - _NOISE_SHARE), self.owed_s - _NOISE_S)


class Deadline(msgspec.Struct, frozen=True):
    """When a caller must have its reply."""

    arrived_at: float
    #: The decision's, or on the drop-in route the oracle's.
    configured_s: float
    #: The caller's own, which can only shorten it.
    callers_s: float = math.inf
    #: How long the caller took over its body.
    upload_s: float = 0.0

    @property
    def ends_at(self) -> float:
        return self.arrived_at + min(self.configured_s, self.callers_s)

    @property
    def body_wait_s(self) -> float:
        return max(self.configured_s, LEAST_BODY_WAIT_S)

    def time_budget(
        self, oracle_s: float, now: float, *, is_fallback: bool = False, has_fallback: bool = False
    ) -> TimeBudget:
        """An oracle's own deadline runs from the arrival or, for a fallback, from when it is turned to."""
        ends_at = min((now if is_fallback else self.arrived_at) + oracle_s, self.arrived_at + self.configured_s)
        if self.ends_at < ends_at:
            return TimeBudget(now, self.ends_at, math.inf, has_fallback)
        owed_s = min(oracle_s, self.configured_s)
        owed_s -= 0 if is_fallback else min(self.upload_s, owed_s * _UPLOAD_SHARE)
        return TimeBudget(now, ends_at, owed_s, has_fallback)

    def is_as_good_as_past(self, now: float) -> bool:
        """A timer may fire a moment early."""
        return now > self.ends_at - _NOISE_S

    def is_clearly_past(self, now: float) -> bool:
        """By more than timers and scheduling explain, so that the caller may have stopped waiting."""
        ends_at = self.ends_at
        return now > ends_at + max((ends_at - self.arrived_at) * _NOISE_SHARE, _NOISE_S)


def drain_s(longest_deadline_s: float) -> float:
    """How long shutdown waits for the requests under way."""
    return max(longest_deadline_s, LEAST_BODY_WAIT_S) + UNREAD_REPLY_S
