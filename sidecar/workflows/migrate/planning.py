"""A successor's plan: its overrides in the old plan's periods, and in the old plan's order. No I/O."""

from collections.abc import Iterator, Sequence

import numpy as np

from sidecar.evaluation.evidence.cases import Group, Ints
from sidecar.evaluation.evidence.pool import next_block


def period_ends(old: Group, times: Ints) -> list[int]:
    """For each block of the old plan, the time of the last consult that it could have drawn, agreements too."""
    if old.plan is None or old.blocks is None or old.pool is None:
        return []
    ends, planned_at = [], round(old.plan.ts.timestamp() * 1e6)
    unpooled = times[old.answers.is_override & old.is_first]
    for block in np.unique(old.blocks[old.pool]).tolist():
        last = int(times[old.blocks == block].max())
        ends.append(max(last, int((unpooled[unpooled > last] - 1).min(initial=planned_at))))
    return ends


def blocks_to_add(group: Group, overrides: Ints, times: Ints, ends: Sequence[int], seed: str) -> Iterator[Ints]:
    """One for each period, and one for what came later. The same seed puts a case where it stood before."""
    pool = np.empty(0, dtype=np.int64) if group.pool is None else group.pool
    for end in (*ends, np.inf):
        if len(block := next_block(group, overrides[times[overrides] <= end], pool, seed)):
            pool = np.concatenate([pool, block])
            yield block
