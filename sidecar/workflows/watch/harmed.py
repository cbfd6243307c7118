"""The overrides that broke an answer, with what it takes to repair them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from sidecar.core import jsontext
from sidecar.core.effect import Effect
from sidecar.core.records import timestamp
from sidecar.store import reading, segments
from sidecar.workflows.watch.index import AnswerPair, Index
from sidecar.workflows.watch.judging import Joiner, Watched


class Harmed(msgspec.Struct, kw_only=True):
    consult_id: str
    ts: str
    #: From the log, since the index holds none. Null too once the consult's segment has been deleted.
    key: str | None = None
    oracle: str
    #: Only under `questions`.
    question: str | msgspec.UnsetType = msgspec.UNSET
    own_answer: Any
    oracle_answer: Any
    #: Null where the outcome says only that the answer was wrong, or graders disagree.
    truth: Any
    effect: str
    #: Only for a gate that acts alone. False if the case was left to people, so that there is nothing to repair.
    applied: bool | msgspec.UnsetType = msgspec.UNSET


def harmed_by(index: Index, watched: Watched, since: float) -> Iterator[Harmed]:
    """Repeats included."""
    query = """SELECT row, id, j.ts, answers, effect FROM effects j JOIN overrides USING (row)
               WHERE watched = ? AND j.ts >= ? AND effect NOT NULL"""
    joiner = Joiner(index, watched)
    for row, id, ts, answers, effect in index.execute(query, [index.number(watched), since]).fetchall():
        if Effect(effect).at_worst is Effect.HARMFUL:
            pair: AnswerPair = joiner.answers(answers)
            yield Harmed(
                consult_id=id,
                ts=timestamp(ts),
                oracle=watched.name.oracle,
                question=watched.question or msgspec.UNSET,
                own_answer=jsontext.parse_text(pair.own),
                oracle_answer=pair.oracle,
                truth=joiner.truth(row),
                effect=Effect(effect).name.lower(),
                applied=pair.is_applied if watched.rule == "max_error" else msgspec.UNSET,
            )


def add_keys(harmed: Sequence[Harmed], sources: Sequence[str]) -> None:
    if not harmed:
        return
    ids, began = {each.consult_id for each in harmed}, datetime.fromisoformat(min(each.ts for each in harmed))
    with segments.gathered(sources, since=began) as paths:
        keys = {consult.id: consult.key for consult in reading.consults_with_ids(paths, ids)}
    for each in harmed:
        each.key = keys.get(each.consult_id)
