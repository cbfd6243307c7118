"""The log's records, format version 1: one JSON object a line. docs/formats.md describes each field.

These types are what is written, what is read back, and where the columns of SQL readers come from.
"""

import io
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, cast

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.case import Case, draw, hash_with_variables
from sidecar.core.consult import Asked, Consult, Leg, Settlement, Usage, new_id
from sidecar.core.outcome import Outcome
from sidecar.core.privacy import MASKED_VARIABLES, Privacy
from sidecar.core.question import Option
from sidecar.core.reasons import Reason

VERSION = 1

#: Replicas' clocks may differ by this much without changing what a log means. A larger difference is named.
CLOCK_SKEW_S = 60

#: A caller's JSON is kept as it was written.
NULL = Raw(b"null")


class Head(Struct, kw_only=True):
    v: int = VERSION
    type: str
    id: str
    #: RFC 3339 in UTC, always with microseconds, so that text order is time order.
    ts: str


class GateRecord(Struct, kw_only=True):
    id: str | None = None
    scalar: str
    operator: str
    threshold: float | None
    by_answer: dict[str, float | None] | UnsetType = UNSET
    measured: bool
    misfit: str | None = None
    #: Only for a gate that acts alone, or that was measured on agreement with this oracle. See `Settlement`.
    fires: bool | UnsetType = UNSET
    sampled: bool | UnsetType = UNSET
    agree_with: str | UnsetType = UNSET


class QuestionRecord(Struct, kw_only=True):
    id: str = ""
    type: str = ""
    fingerprint: str
    options: tuple[Option, ...] = ()
    reason: str = ""
    has_own_answer: bool = False
    own_answer: Raw = NULL
    oracle_answer: Option | None = None
    top_probability: float | None = None
    margin: float | None = None
    confidence: float | None = None
    distribution: dict[str, float] | None = None
    #: Under `questions`, where `reason` is also the gate's and not just `answered`. Otherwise the leg has both.
    gate: GateRecord | UnsetType = UNSET
    #: Only if it uses variables. It then stands in for the consult's.
    input_hash: str | UnsetType = UNSET
    #: Only once erased: the first digits of its case's draw for `review_share`, and of its place under each seed.
    review_draw: float | UnsetType = UNSET
    places: dict[str, str] | UnsetType = UNSET


class UsageRecord(Struct):
    input_tokens: int
    output_tokens: int
    cached_tokens: int | UnsetType = UNSET
    cache_write_tokens: int | UnsetType = UNSET


class LegRecord(Struct, kw_only=True):
    oracle: str
    reason: str = ""
    detail: str | None = None
    status: int | None = None
    requested_model: str | None = None
    model: str | None = None
    model_assumed: bool = False
    endpoint: str | UnsetType = UNSET
    host: str | UnsetType = UNSET
    attempts: int = 0
    calls: dict[str, int] | UnsetType = UNSET
    request_id: str | UnsetType = UNSET
    retires_at: str | UnsetType = UNSET
    elapsed_ms: float = 0.0
    usage: UsageRecord | None = None
    cost: float | UnsetType = UNSET
    kept_estimate: float | UnsetType = UNSET
    gate: GateRecord | None = None
    questions: tuple[QuestionRecord, ...] = ()


class EmittedAnswer(Struct, kw_only=True):
    answer: Raw
    source: Literal["oracle", "own"]
    reason: str
    oracle: str


class Emitted(Struct, kw_only=True, omit_defaults=True):
    """The first two for a decision with `question`, the third for `questions`, and the last on the drop-in route."""

    answer: Raw = Raw()
    source: Literal["oracle", "own"] | UnsetType = UNSET
    answers: dict[str, EmittedAnswer] | UnsetType = UNSET
    status: int | UnsetType | None = UNSET


class ConsultRecord(Head, kw_only=True):
    route: str = "decide"
    reason: str
    oracle: str = ""
    decision: str | None = None
    mode: str | None = None
    key: str | None = None
    own_version: str | None = None
    tags: Raw | UnsetType = UNSET
    trace_id: str | None = None
    backfill_of: str | None = None
    backfill_after: str | UnsetType = UNSET
    #: In a record of the type `mirror`.
    mirror_of: str | UnsetType = UNSET
    elapsed_ms: float = 0.0
    own_answer: Raw = NULL
    emitted: Emitted | None = None
    input: Raw = NULL
    input_hash: str | None = None
    input_stored: bool = True
    masked: tuple[str, ...] = ()
    criteria: Raw = NULL
    variables: Raw | UnsetType = UNSET
    legs: tuple[LegRecord, ...] = ()
    incomplete: bool | UnsetType = UNSET
    #: See core/erasure.py.
    erased: bool | UnsetType = UNSET
    had_tags: bool | UnsetType = UNSET
    was: str | UnsetType = UNSET

    @property
    def hides_input(self) -> bool:
        return not self.input_stored or bool(set(self.masked) - {MASKED_VARIABLES})

    @property
    def own_answers(self) -> dict[str, Raw]:
        """On the decide route, by the id of each question that the decision had."""
        if not (self.emitted and self.emitted.answers):
            return {self.decision or "": self.own_answer}
        asked = {question.id: question.own_answer for leg in self.legs for question in leg.questions}
        return {id: asked.get(id, each.answer) for id, each in self.emitted.answers.items()}

    def case(self, question: str) -> Case:
        own = (each.input_hash for leg in self.legs for each in leg.questions if each.id == question)
        return Case(self.key, next(own, None) or self.input_hash)

    def review_draw(self, question: str) -> float:
        stored = (each.review_draw for leg in self.legs for each in leg.questions if each.id == question)
        found = next(stored, UNSET)
        return draw("review", self.decision or "", self.case(question)) if found is UNSET else found


class OutcomeRecord(Head, kw_only=True):
    consult_id: str | None = None
    key: str | None = None
    decision: str | None = None
    oracle: str | None = None
    question: str | None = None
    grader: str
    truth: Raw = NULL
    correct: bool | None = None
    about: Raw = NULL
    #: Written like `ts`.
    judged: str | UnsetType = UNSET


class ProbeRecord(Head, kw_only=True):
    reason: str
    oracle: str
    legs: tuple[LegRecord, ...] = ()


def too_new(source: object, version: int) -> str:
    """What to say of a record whose version is above `VERSION`."""
    return f"{source}: written in log format {version}, which needs a newer oracle-sidecar"


_encode_lines = msgspec.json.Encoder().encode_lines


def timestamp(seconds: float) -> str:
    whole, micros = divmod(round(seconds * 1e6), 1_000_000)
    return f"{_second(whole)}.{micros:06d}Z"


@lru_cache(maxsize=16)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def consult_line(consult: Consult, privacy: Privacy) -> bytes:
    text, record = jsontext.compact(consult.input), _summary(consult)
    stored, masked = privacy.apply(text)
    record.input_hash, record.masked = jsontext.digest(text, consult.attachments), tuple(masked)
    if stored is not None:
        record.input, record.input_stored, record.criteria = Raw(stored), True, _raw(consult.criteria)
        if consult.variables:
            record.variables = Raw(privacy.apply_to_variables(consult.variables))
            record.masked += (MASKED_VARIABLES,) * bool(privacy.mask)
    record.legs = tuple([_leg(leg, consult.names_questions, record.input_hash) for leg in consult.legs])
    return _line(record)


def bare_consult_line(consult: Consult) -> bytes:
    """What is left when a bug stops the full record from being built: the consult is still accounted for."""
    return _line(msgspec.structs.replace(_summary(consult), incomplete=True))


def probe_line(leg: Leg, now: float) -> bytes:
    id, ts = new_id(now), timestamp(now)
    return _line(ProbeRecord(type="probe", id=id, ts=ts, reason=leg.reason, oracle=leg.oracle, legs=(_leg(leg),)))


def latest_credible_time(now: float) -> float:
    """A record with a later time is dated ahead."""
    return now + CLOCK_SKEW_S


def outcome_lines(outcomes: Iterable[Outcome], now: float) -> bytes:
    """They share a time, and their ids rise, so that the later of two in one batch counts as the latest."""
    batch, ts, lines = new_id(now)[:-6], timestamp(now), io.BytesIO()
    for index, outcome in enumerate(outcomes):
        fields = msgspec.structs.asdict(outcome)
        judged = UNSET if outcome.judged is None else timestamp(outcome.judged)
        fields.update(truth=_raw(outcome.truth), about=_raw(outcome.about), judged=judged)
        lines.write(_line(OutcomeRecord(type="outcome", id=f"{batch}{index:06x}", ts=ts, **fields)))
    return lines.getvalue()


def batch_of(outcome_lines: bytes) -> str:
    """What the ids of these outcome records start with."""
    return msgspec.json.decode(outcome_lines.partition(b"\n")[0], type=Head).id[:-6]


def _summary(consult: Consult) -> ConsultRecord:
    settled = None if consult.names_questions else next(iter(consult.settlements), None)
    return ConsultRecord(
        type="mirror" if consult.mirror_of else "consult",
        id=consult.id,
        ts=timestamp(consult.ts),
        route=consult.route,
        reason=consult.reason,
        oracle=consult.oracle,
        decision=consult.decision,
        mode=consult.mode,
        key=consult.key,
        own_version=consult.own_version,
        tags=Raw(consult.tags) if consult.tags else UNSET,
        trace_id=consult.traceparent and consult.traceparent[3:35],
        backfill_of=consult.backfill_of,
        backfill_after=consult.backfill_after or UNSET,
        mirror_of=consult.mirror_of or UNSET,
        elapsed_ms=round(consult.elapsed_s * 1000, 3),
        own_answer=_raw(settled.own_answer if settled else None),
        emitted=_emitted(consult),
        input_stored=False,
    )


def _emitted(consult: Consult) -> Emitted:
    if consult.names_questions:
        answers = {
            each.question: EmittedAnswer(
                answer=_raw(each.emitted), source=each.source, reason=each.reason, oracle=each.oracle
            )
            for each in consult.settlements
        }
        return Emitted(answers=answers)
    if consult.settlements:
        return Emitted(answer=_raw(consult.settlements[0].emitted), source=consult.settlements[0].source)
    return Emitted(status=consult.status)


def _leg(leg: Leg, names_questions: bool = False, input_hash: str = "") -> LegRecord:
    questions = tuple([_question(*each, input_hash) for each in zip(leg.asked, leg.results, strict=False)])
    if names_questions:
        for record, settled in zip(questions, leg.settlements, strict=True):
            record.reason, record.gate = settled.reason, _gate(settled) or UNSET
    return LegRecord(
        oracle=leg.oracle,
        reason=leg.reason,
        detail=leg.detail,
        status=leg.status,
        requested_model=leg.requested_model,
        model=leg.model,
        model_assumed=leg.model_assumed,
        endpoint=leg.endpoint or UNSET,
        host=leg.host or UNSET,
        attempts=leg.attempts,
        calls=cast(dict[str, int], leg.calls) or UNSET,
        request_id=leg.request_id or UNSET,
        retires_at=timestamp(leg.retires_at) if leg.retires_at else UNSET,
        elapsed_ms=round(leg.elapsed_s * 1000, 3),
        usage=_usage(leg.usage) if leg.usage else None,
        cost=UNSET if leg.cost is None else float(f"{leg.cost:.12g}"),
        kept_estimate=leg.kept_estimate or UNSET,
        gate=_gate(leg.settlements[0]) if leg.settlements and not names_questions else None,
        questions=questions,
    )


def _usage(usage: Usage) -> UsageRecord:
    cached, written = usage.cached_tokens or UNSET, usage.cache_write_tokens or UNSET
    return UsageRecord(usage.input_tokens, usage.output_tokens, cached, written)


def _gate(settled: Settlement) -> GateRecord | None:
    if (gate := settled.gate) is None:
        return None
    record = GateRecord(id=gate.id, **gate.rule, measured=gate.measured, misfit=settled.why_withdrawn or settled.misfit)
    if gate.ignores_own_answer:
        record.fires, record.sampled = settled.clears, settled.is_sampled
        record.agree_with = gate.agree_with.oracle if gate.agree_with else UNSET
    return record


def _question(asked: Asked, result: OracleAnswer | Reason, input_hash: str) -> QuestionRecord:
    record = QuestionRecord(
        id=asked.id,
        type=asked.question.type,
        fingerprint=asked.fingerprint,
        options=asked.question.options,
        reason=Reason.ANSWERED if isinstance(result, OracleAnswer) else result,
        has_own_answer=asked.own_answer is not None,
        own_answer=_raw(asked.own_answer),
        input_hash=hash_with_variables(input_hash, asked.variables) if asked.variables else UNSET,
    )
    if isinstance(result, OracleAnswer):
        record.oracle_answer, record.top_probability = result.value, result.top_probability
        record.margin, record.confidence, record.distribution = result.margin, result.confidence, result.distribution
    return record


def _raw(text: bytes | None) -> Raw:
    return NULL if text is None else Raw(text if text[:1] == b'"' else jsontext.compact(text))


def _line(record: Head) -> bytes:
    return _encode_lines((record,))
