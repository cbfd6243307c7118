"""Whether a gate still fires about as often as when it was measured. This needs no outcome, and is only a hint."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from sidecar.core.gate import Gate
from sidecar.core.intervals import Z_99, wilson
from sidecar.workflows.watch.index import Index, among

_BLOCKS, _LEAST_BLOCK = 3, 1000


class ControlLimits(NamedTuple):
    """Wide, since traffic swings from day to day by far more than chance does."""

    low: float
    high: float
    block: int

    @classmethod
    def around(cls, fired: int, consults: int) -> Self:
        low, high = wilson(fired, consults, Z_99)
        return cls(low / 2, high * 2, max(_LEAST_BLOCK, math.ceil(100 * consults / fired)))

    def rates(self, fired: Sequence[int]) -> list[float]:
        """Of each whole block, from the newest consult backwards."""
        ends = range(self.block, len(fired) + 1, self.block)
        return [sum(fired[end - self.block : end]) / self.block for end in ends]

    def is_left_by(self, rates: Sequence[float]) -> bool:
        return len(rates) == _BLOCKS and (min(rates) > self.high or max(rates) < self.low)


class Rate(NamedTuple):
    #: In the last block, if there has been one.
    last: float | None
    low: float
    high: float
    is_outside_limits: bool


def traffic_needed(gates: Iterable[Gate]) -> int:
    return _BLOCKS * max(
        (ControlLimits.around(*gate.terms.rate).block for gate in gates if gate.terms.rate), default=_LEAST_BLOCK
    )


def override_rate(index: Index, gates: Collection[int], measured: tuple[int, int] | None, since: float) -> Rate | None:
    limits = ControlLimits.around(*measured) if measured else None
    of_gates = f"gate IN {among(gates)}"
    query = f"SELECT ts, fired FROM traffic WHERE {of_gates} ORDER BY ts DESC LIMIT ?"
    newest = index.execute(query, [_BLOCKS * limits.block if limits else 1]).fetchall()
    if newest:
        index.execute(f"DELETE FROM traffic WHERE {of_gates} AND ts < ?", [newest[-1][0]])
    if limits is None:
        return None
    rates = limits.rates([fired for ts, fired in newest if ts >= since])
    return Rate(rates[0] if rates else None, limits.low, limits.high, limits.is_left_by(rates))


def applied_by_others(index: Index, gates: Collection[int], others: Collection[int]) -> int:
    """Since the last consult under these gates. Replicas may have another configuration than the watcher's."""
    (last,) = index.execute(f"SELECT coalesce(max(ts), 0) FROM traffic WHERE gate IN {among(gates)}").fetchone()
    query = f"SELECT count(*) FROM traffic WHERE gate IN {among(others)} AND fired AND ts > ?"
    return int(index.execute(query, [last]).fetchone()[0])
