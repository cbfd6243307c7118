"""From lines of the log to rows of the index."""

import codecs
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any
from zlib import crc32

import msgspec

from sidecar.core import erasure, records
from sidecar.core.gate import Reference
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import SETTLED, Reason
from sidecar.core.records import ConsultRecord, Emitted, GateRecord, LegRecord, OutcomeRecord, QuestionRecord
from sidecar.workflows.watch.index import (
    LATENCY_STEP,
    SAMPLED,
    AnswerPair,
    Asking,
    Index,
    LegKind,
    LoggedGate,
    OutcomeValue,
    Unnamed,
    hashed,
    micros,
)
from sidecar.workflows.watch.renaming import Renaming
from sidecar.workflows.watch.skew import ClockSkew, note_skew

_ROWS_AT_ONCE = 50_000
#: The gate fitted, and had its chance to fire.
_GATED = frozenset(map(str, (Reason.AGREED, Reason.BELOW_THRESHOLD, Reason.APPLIED)))
_SETTLED = frozenset(map(str, SETTLED))
_OUTCOME_START = b'{"v":1,"type":"outcome"'
_INSERTS = {
    "overrides": "INSERT OR IGNORE INTO overrides (id, ts, gate, key, input, answers, draw, question)",
    "postdated": "INSERT OR IGNORE INTO postdated",
    "outcomes": "INSERT INTO new_outcomes",
    "keyed": "INSERT OR IGNORE INTO keyed_outcomes",
    "times": "INSERT OR IGNORE INTO outcome_times",
    "unread": "INSERT OR IGNORE INTO unread",
    "keys": "INSERT INTO new_keys",
    "sightings": "INSERT INTO new_sightings",
    "legs": "REPLACE INTO legs",
}
_MERGE = (
    "INSERT OR IGNORE INTO outcomes SELECT * FROM new_outcomes ORDER BY consult_id",
    "INSERT OR IGNORE INTO sightings SELECT * FROM new_sightings ORDER BY key",
    "INSERT OR IGNORE INTO touched SELECT row FROM overrides WHERE row > :last",
    "INSERT OR IGNORE INTO touched SELECT row FROM new_outcomes o CROSS JOIN overrides v ON v.id = o.consult_id",
    # Another consult under a key can change what its outcomes are about.
    """INSERT INTO new_keys SELECT key FROM new_sightings s
       WHERE EXISTS (SELECT 1 FROM keyed_outcomes) AND EXISTS (SELECT 1 FROM keyed_outcomes o WHERE o.key = s.key)""",
    "INSERT OR IGNORE INTO touched SELECT row FROM overrides WHERE key IN (SELECT key FROM new_keys)",
)
_KEEP_NEWEST_FIT = """
INSERT INTO fits VALUES (?, ?, ?, ?)
ON CONFLICT (gate) DO UPDATE SET ts = excluded.ts, misfit = excluded.misfit, measured = excluded.measured
WHERE (excluded.ts, excluded.misfit) > (ts, misfit)
"""
#: The clock of the replica that took it was behind, or that of the one that was consulted was ahead.
_OUTCOME_BEFORE_ITS_CONSULT = """
SELECT v.ts - o.ts, o.ts, v.id FROM touched CROSS JOIN overrides v USING (row) JOIN outcomes o ON o.consult_id = v.id
WHERE o.ts < v.ts - ? ORDER BY o.ts DESC LIMIT 1
"""


def _subset(record: type[msgspec.Struct], names: str, **types: Any) -> Any:
    """Most of a record's time goes on the fields that are kept."""
    kept = [field for field in msgspec.structs.fields(record) if field.name in (*names.split(), *types)]
    fields = [(field.name, types.get(field.name, field.type), field.default) for field in kept]
    return msgspec.defstruct(record.__name__, fields, kw_only=True, gc=False)


_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_Question = _subset(QuestionRecord, "id fingerprint reason gate")
_Emitted = _subset(Emitted, "", answers=msgspec.Raw)
_LEG_FIELDS = "oracle reason requested_model model model_assumed endpoint retires_at attempts elapsed_ms cost"
_Leg = _subset(LegRecord, _LEG_FIELDS, gate=GateRecord | None, questions=tuple[_Question, ...])  # type: ignore[valid-type]
_HEAD_FIELDS = "v type id decision mode key own_version backfill_of"
_Head = _subset(ConsultRecord, _HEAD_FIELDS, ts=_Time, emitted=_Emitted | None, legs=tuple[_Leg, ...])  # type: ignore[valid-type]
_OUTCOME_FIELDS = "v type id consult_id key decision oracle question grader truth correct"
_Outcome = _subset(OutcomeRecord, _OUTCOME_FIELDS, ts=_Time, judged=_Time | msgspec.UnsetType)
_head, _consult, _outcome = (msgspec.json.Decoder(kind).decode for kind in (_Head, ConsultRecord, _Outcome))


class Indexer:
    def __init__(self, index: Index, traffic_kept: int, now: float, legs_kept_s: float) -> None:
        """Of the consults on which a gate could fire, only the newest `traffic_kept` are of use."""
        # Another reader of this index may need more.
        self._traffic_kept: int = max(traffic_kept, index.note("traffic kept") or 0)
        index.set_note("traffic kept", self._traffic_kept)
        self._index, self._legs_from = index, now - legs_kept_s
        self._newest: float = index.note("newest record") or 0.0
        if self._newest > records.latest_credible_time(now):
            # An earlier release believed any record's time.
            self._newest = now
        self._last_row = index.execute("SELECT coalesce(max(row), 0) FROM overrides").fetchone()[0]
        self._rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in _INSERTS}
        self._traffic: dict[int, list[tuple[int, float, bool]]] = defaultdict(list)
        self._fits: dict[int, tuple[float, str, int]] = {}
        self._forgetter: Forgetter | None = None
        self._asking, self._gate, self._value = map(self._numbering, (Asking, LoggedGate, OutcomeValue))
        self._kind, self._measured = map(self._numbering, (LegKind, MeasurementKey))

    def forget(self, block: bytes, erased_by: float) -> None:
        """What the index holds of any erased record among these lines goes, at the `finish`."""
        if erasure.may_be_rewritten(block) and (erasure.ERASED_MARK in block or erasure.TORN in block):
            self._forgetter = self._forgetter or Forgetter(self._index)
            for line in block.split(b"\n"):
                self._forgetter.add(line, erased_by)

    def add(self, block: bytes, source: object, stored: float) -> None:
        """Its records were all written by the time `stored`, whatever they say."""
        newest, overrides, first = 0.0, self._rows["overrides"], len(self._rows["overrides"])
        latest = records.latest_credible_time(stored)
        for line in block.removeprefix(codecs.BOM_UTF8).split(b"\n"):
            try:
                record = _outcome(line) if line.startswith(_OUTCOME_START) else _head(line)
                if record.v > records.VERSION:
                    error = records.too_new(source, record.v)
                    self._rows["unread"].append((hashed(error), error))
                    continue
                ts = record.ts.timestamp()
                if record.type == "consult":
                    self._add_consult(record, ts, line, min(ts, latest))
                elif record.type == "outcome":
                    self._add_outcome(record if isinstance(record, _Outcome) else _outcome(line), ts)
                elif record.type == "mirror" and record.mode == "enforce":
                    mirror = _consult(line)
                    self._add_mirrored(mirror, mirror.mirror_of or "", mirror.oracle, ts)
                if ts >= self._legs_from and record.type in ("consult", "probe", "mirror"):
                    self._add_legs(record, ts, line)
                if ts > newest:
                    newest = ts
            except (ValueError, msgspec.DecodeError, LookupError, RecursionError):
                if line.strip():
                    self._rows["unread"].append((repr(tuple(erasure.as_first_written(line))), None))
        if newest > latest:
            note_skew(self._index, ClockSkew(newest - stored, stored, f"{source} has a record from the future"))
            self._rows["postdated"] += [(id, stored) for id, ts, *_ in overrides[first:] if ts > latest]
            newest = stored
        self._newest = max(self._newest, newest)
        if sum(map(len, (*self._rows.values(), *self._traffic.values()))) > _ROWS_AT_ONCE + self._kept:
            self._insert()

    def finish(self) -> None:
        """Adds to `touched` the overrides that are new, or whose outcome may have changed."""
        self._insert()
        if self._forgetter:
            # With the outcomes in their table, and before the pseudonyms' own sightings are in theirs.
            self._index.execute(_MERGE[0])
            self._forgetter.finish()
        for rows in self._traffic.values():
            self._index.insert("INSERT OR IGNORE INTO traffic", rows)
        for gate, fit in self._fits.items():
            self._index.execute(_KEEP_NEWEST_FIT, [gate, *fit])
        for statement in _MERGE:
            self._index.execute(statement, {"last": self._last_row})
        for seconds, at, id in self._index.execute(_OUTCOME_BEFORE_ITS_CONSULT, [records.CLOCK_SKEW_S]).fetchall():
            note_skew(self._index, ClockSkew(seconds, at, f"consult {id} has an outcome from before it"))
        self._index.set_note("newest record", self._newest)

    @property
    def _kept(self) -> int:
        return sum(min(len(rows), self._traffic_kept) for rows in self._traffic.values())

    def _add_consult(self, consult: Any, ts: float, line: bytes, credible_ts: float) -> None:
        decision, key = consult.decision, None if consult.key is None else hashed(consult.key)
        if key:
            self._add_sightings(consult, key, ts, line)
        names_questions, whole = _names_questions(consult), None
        for leg in consult.legs if consult.backfill_of is None else ():
            for question in leg.questions:
                # A decision's only question has its gate and its reason on the leg.
                settled, name = (question, question.id) if names_questions else (leg, None)
                if not (logged := settled.gate) or not (settled.reason in _SETTLED or logged.sampled):
                    continue
                id, ignores_own = logged.id or _unnamed(leg, consult.own_version), logged.fires is not msgspec.UNSET
                gate = self._gate(decision, leg.oracle, id, name, ignores_own)
                if settled.reason in _SETTLED:
                    fit = credible_ts, logged.misfit or "", self._key_of(consult, leg, question) if logged.misfit else 0
                    self._fits[gate] = max(fit, self._fits.get(gate, fit))
                if logged.misfit:
                    continue
                fires = logged.fires if ignores_own else settled.reason == "applied"
                if is_gated := consult.mode == "enforce" and settled.reason in _GATED:
                    self._traffic[gate].append((gate, ts, fires))
                if (fires and is_gated) or (logged.sampled and (fires or logged.agree_with)):
                    whole = whole or _consult(line)
                    its_leg = whole.legs[consult.legs.index(leg)]
                    self._add_override(whole, its_leg, name, ts, gate, key, logged, fires and is_gated)

    def _key_of(self, consult: Any, leg: Any, question: Any) -> int:
        asked = leg.oracle, consult.decision, question.id, leg.model, question.fingerprint
        return self._measured(*asked, consult.own_version, leg.endpoint or None)

    def _add_legs(self, record: Any, ts: float, line: bytes) -> None:
        origin = (
            record.type if record.type != "consult" else "application" if record.backfill_of is None else "backfill"
        )
        at, id, rows = micros(ts), crc32(record.id.encode()), self._rows["legs"]
        legs = record.legs or [_Leg(oracle=(whole := _consult(line)).oracle, reason=whole.reason)]
        names_questions = _names_questions(record)
        for leg in _one_for_each_oracle(legs) if names_questions else legs:
            asked = origin, record.decision, record.mode, leg.oracle
            models = leg.requested_model, leg.model, leg.model_assumed, leg.retires_at or None
            latency = round(math.log(leg.elapsed_ms, LATENCY_STEP)) if leg.elapsed_ms > 1 else 0
            rows.append((self._kind(*asked, leg.reason, *models, leg.attempts, latency), at, id, _cost([leg])))
            for each in leg.questions if names_questions and leg.reason == Reason.ANSWERED else ():
                rows.append((self._kind(*asked, each.reason, None, None, False, None, 0, 0, each.id), at, id, None))

    def _add_sightings(self, consult: Any, key: bytes, ts: float, line: bytes) -> None:
        decision, rows = consult.decision, self._rows["sightings"]
        emits = decision is not None and consult.backfill_of is None
        for leg in consult.legs:
            for question in (decision,) if decision else [each.id for each in leg.questions]:
                rows.append((key, ts, self._asking(decision, leg.oracle, question, emits)))
        if not consult.legs:
            rows.append((key, ts, self._asking(decision, _consult(line).oracle, decision, emits)))

    def _add_override(
        self,
        consult: ConsultRecord,
        leg: LegRecord,
        name: str | None,
        ts: float,
        gate: int,
        key: bytes | None,
        logged: GateRecord,
        is_applied: bool,
    ) -> None:
        question = next(each for each in leg.questions if name in (None, each.id))
        is_passed_on = logged.fires is False
        if not is_passed_on and question.oracle_answer is None:
            raise ValueError
        own, models = bytes(question.own_answer).decode(), (leg.model, leg.requested_model)
        said, case = None if is_passed_on else question.oracle_answer, consult.case(question.id)
        answers = self._index.number(AnswerPair(own, said, question.options, models, is_applied))
        marked = SAMPLED if logged.sampled else consult.review_draw(question.id)
        input = case.input_hash and hashed(case.input_hash)
        self._rows["overrides"].append((consult.id, ts, gate, key, input, answers, marked, name or ""))
        if logged.agree_with and logged.sampled and logged.fires:
            # It is not mirrored if the other oracle was asked it anyway: in shadow, or for a question that needs it.
            self._add_mirrored(consult, consult.id, logged.agree_with, ts)

    def _add_mirrored(self, record: ConsultRecord, consult_id: str, oracle: str, ts: float) -> None:
        """This oracle's answers, in place of outcomes for a gate that was measured on agreement with it."""
        for leg in record.legs:
            for each in leg.questions if leg.oracle == oracle else ():
                if each.oracle_answer is not None:
                    said = msgspec.json.encode(each.oracle_answer).decode()
                    value = self._value(
                        "", said, None, None, None, each.id, Reference(oracle, leg.model, each.fingerprint)
                    )
                    self._rows["outcomes"].append((consult_id, f"{record.id} {each.id}", ts, value))

    def _add_outcome(self, outcome: Any, ts: float) -> None:
        truth = bytes(outcome.truth).decode()
        value = self._value(outcome.grader, truth, outcome.correct, outcome.decision, outcome.oracle, outcome.question)
        if outcome.judged:
            self._rows["times"].append((outcome.id, outcome.judged.timestamp()))
        if outcome.consult_id is not None:
            self._rows["outcomes"].append((outcome.consult_id, outcome.id, ts, value))
        elif outcome.key is not None:
            self._rows["keyed"].append((key := hashed(outcome.key), outcome.id, ts, value))
            self._rows["keys"].append((key,))

    def _numbering(self, kind: Any) -> Callable[..., int]:
        return cache(lambda *fields: self._index.number(kind(*fields)))

    def _insert(self) -> None:
        for table, rows in self._rows.items():
            self._index.insert(_INSERTS[table], rows)
            rows.clear()
        for newest in self._traffic.values():
            # Copies of a segment give the same rows.
            newest[:] = [row for row, _ in groupby(sorted(newest))][-self._traffic_kept :]


class _RowMaker(Indexer):
    """Its rows are never stored."""

    def rows_of(self, line: bytes) -> dict[str, list[tuple[Any, ...]]]:
        self._rows, self._traffic = {table: [] for table in _INSERTS}, defaultdict(list)
        self.add(line, "", math.inf)
        return self._rows


class Forgetter:
    """Is shown erased records, and then removes what the index holds of them as they were."""

    def __init__(self, index: Index) -> None:
        self._index, self._renaming, self._has_torn = index, Renaming(index), False
        self._maker = _RowMaker(index, 0, math.inf, 0)

    def add(self, line: bytes, erased_by: float) -> None:
        self._has_torn |= line.startswith(erasure.TORN)
        if erasure.ERASED_MARK in line and erasure.was(line):
            self._renaming.add(self._maker.rows_of(line), erased_by)

    def finish(self, keys: Mapping[str, str] = {}) -> bool:
        has_changed = self._renaming.finish(keys)
        if self._has_torn:
            # An earlier release told torn lines apart by their whole hash.
            query = "UPDATE unread SET line = hex(randomblob(8)) WHERE error IS NULL AND typeof(line) = 'blob'"
            has_changed |= self._index.execute(query).rowcount > 0
        if has_changed:
            self._index.scrub_later()
        return has_changed


def _names_questions(consult: Any) -> bool:
    return bool(consult.emitted and consult.emitted.answers)


def _one_for_each_oracle(legs: Sequence[Any]) -> Iterator[Any]:
    """Calls that went side by side, as one leg. It has answered if any of them has."""
    for _, group in groupby(legs, attrgetter("oracle")):
        calls = list(group)
        yield msgspec.structs.replace(
            next((each for each in calls if each.reason == Reason.ANSWERED), calls[0]),
            attempts=sum(each.attempts for each in calls),
            cost=_cost(calls),
            elapsed_ms=max(each.elapsed_ms for each in calls),
            questions=tuple(question for each in calls for question in each.questions),
        )


def _cost(legs: Sequence[Any]) -> float | None:
    costs = [leg.cost for leg in legs if isinstance(leg.cost, float)]
    return sum(costs) if costs else None


def _unnamed(leg: Any, own_version: str | None) -> Unnamed:
    logged, fingerprint = leg.gate, leg.questions[0].fingerprint
    rule = logged.scalar, logged.operator, logged.threshold, logged.measured
    return Unnamed(*rule, leg.model, fingerprint, own_version)
