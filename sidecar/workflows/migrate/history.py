"""What the log holds of a decision's traffic: when each consult came, what is hidden, and what a call took."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np

from sidecar.config.settings import DecisionSettings
from sidecar.evaluation.evidence.cases import NONE, Group, Ints, key_hash
from sidecar.store.reading import logged_consults


@dataclass
class History:
    #: In microseconds, by the hash of a consult's id. A backfilled row has its source's time, or NONE.
    times: dict[int, int] = field(default_factory=dict)
    own_versions: dict[str, str | None] = field(default_factory=dict)
    #: The consults that cannot be put again as they were.
    hidden: list[str] = field(default_factory=list)
    #: The hash of each backfilled row's source, by that of its id.
    sources: dict[int, int] = field(default_factory=dict)
    #: For each consult that the old oracle reported its usage for. None if there is none.
    tokens_per_row: float | None = None

    @classmethod
    def read(cls, paths: Sequence[Path], decision: DecisionSettings, oracle: str) -> "History":
        history, tokens = cls(), list[int]()
        for consult in logged_consults(paths, decision.name):
            history.own_versions[consult.id] = consult.own_version
            if consult.backfill_of:
                history.times[key_hash(consult.id)] = history.time_of(consult.backfill_of)
                history.sources[key_hash(consult.id)] = key_hash(consult.backfill_of)
            else:
                history.times[key_hash(consult.id)] = round(datetime.fromisoformat(consult.ts).timestamp() * 1e6)
                if consult.legs and (consult.hides_input or (consult.masked and decision.variables)):
                    history.hidden.append(consult.id)
            used = (leg.usage for leg in consult.legs if leg.oracle == oracle and leg.usage)
            tokens += [usage.input_tokens + usage.output_tokens for usage in used]
        history.tokens_per_row = sum(tokens) / len(tokens) if tokens else None
        return history

    def time_of(self, id: str) -> int:
        return self.times.get(key_hash(id), NONE)

    def times_of(self, group: Group, *, failed: bool = False) -> Ints:
        assert group.join_keys
        names = group.join_keys().failed if failed else group.join_keys().answered
        return np.array([self.times.get(id, NONE) for id in names["id"].tolist()], dtype=np.int64)
