"""What is said about a cheap oracle's agreement with a dear one: as plain values for `--json`, and in words."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from sidecar.config.cascade import deadline_for
from sidecar.core.gate import Gate, Operator, Reference
from sidecar.core.gate_file import GateFile
from sidecar.core.labels import text_of
from sidecar.core.measurement import MeasurementKey
from sidecar.core.text import count_of, money, printable
from sidecar.core.withdrawal import minute
from sidecar.evaluation.evidence.cases import NONE, Flags, moment
from sidecar.evaluation.evidence.selection import precondition_for
from sidecar.evaluation.grading.agreement import LEAST_SAVING, Agreement
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.ruling import Cause, Ruling, Verdict
from sidecar.evaluation.report.cautions import cautions
from sidecar.evaluation.report.headlines import cutoff, show_labels, show_share
from sidecar.evaluation.report.sections import Section

_ANSWERS_IN_TABLE = 12


class Cascade(msgspec.Struct):
    """What a gate would do to the rows."""

    operator: Operator
    threshold: float
    fires: int
    disagreements: int
    #: Those two, as shares of all rows.
    coverage: float
    disagreement: float
    #: As a share of what the dear oracle costs alone. Under 0 if the cascade costs more.
    saving: float
    cost_per_1000: float
    dear_cost_per_1000: float


class AnswerRow(msgspec.Struct):
    """The rows on which the dear oracle gave one answer, or with null failed."""

    answer: Any
    rows: int
    disagreements: int


class AgreementReport(msgspec.Struct, kw_only=True):
    verdict: Verdict
    headline: str
    oracle: str
    decision: str | None
    question: str | None
    model: str | None
    fingerprint: str | None
    endpoint: str | None
    host: str | None
    agree_with: Reference
    dates: tuple[str, str] | None
    scalar: str
    max_disagreement: float
    mirror_share: float
    #: The decision's, if the rows' latencies were held to it; and if some are late, one that fits them all.
    deadline_ms: float | None
    deadline_ms_needed: int | None
    rows_hash: str
    counts: dict[str, int]
    #: How many cases may disagree. Null where there are too few for any gate.
    allowed: int | None
    bar: int
    gate: Cascade | None
    #: The lowest gate within the limit, whether or not it ships.
    best: Cascade | None
    more_rows: int | None
    where: list[str]
    precondition: str | None
    disagreement_by_answer: list[AnswerRow]
    warnings: list[str]

    @property
    def id(self) -> MeasurementKey:
        names = self.oracle, self.decision, self.question, self.model, self.fingerprint
        return MeasurementKey(*names, endpoint=self.endpoint)

    @property
    def name(self) -> str:
        dear = self.agree_with
        return f"{self.id}; against {MeasurementKey(dear.oracle, model=dear.model, fingerprint=dear.fingerprint)}"

    def gate_file(self) -> GateFile:
        assert self.gate
        answered = self.counts["rows"] - self.counts["cheap_failed"]
        return GateFile.of(
            **self.id._asdict(),
            host=self.host if self.endpoint else None,
            scalar=self.scalar,
            operator=self.gate.operator,
            threshold=self.gate.threshold,
            rule="max_disagreement",
            agree_with=self.agree_with,
            max_disagreement=self.max_disagreement,
            counts={**self.counts, "consults": answered, "fires": self.gate.fires}
            | {"disagreements": self.gate.disagreements},
            grader=self.agree_with.oracle,
            date=datetime.now(UTC).date().isoformat(),
            rows_hash=self.rows_hash,
            precondition=self.precondition,
            reason=self.headline,
        )


def build_report(agreement: Agreement, ruling: Ruling, spared: Flags) -> AgreementReport:
    """`spared` has the rows on which the dear oracle would not be called."""
    pairs, gate = agreement.pairs, ruling.gate
    best = _cascade(agreement, gate, spared) if gate else None
    counts = {"rows": len(pairs), "cases": agreement.cases}
    counts |= {"cheap_failed": int((~pairs.is_answered).sum()), "dear_failed": int(pairs.dear_failed.sum())}
    late = int(agreement.is_late.sum())
    return AgreementReport(
        verdict=ruling.verdict,
        headline="Nothing ships. " * (not ruling.shipped) + _headline(agreement, ruling, best),
        **{name: value for name, value in pairs.id._asdict().items() if name != "own_version"},
        host=pairs.host,
        agree_with=pairs.reference,
        dates=pairs.dates,
        scalar=agreement.scalar,
        max_disagreement=agreement.limit,
        mirror_share=agreement.mirror_share,
        deadline_ms=agreement.deadlines.decision if agreement.deadlines else None,
        deadline_ms_needed=_deadline_needed(agreement) if late else None,
        rows_hash=pairs.digest(agreement.scores),
        counts=counts | {"late": late},
        allowed=agreement.allowed,
        bar=agreement.bar,
        gate=best if ruling.shipped else None,
        best=best,
        more_rows=ruling.more_rows,
        where=list(map(str, pairs.selection)),
        precondition=precondition_for(pairs.selection),
        disagreement_by_answer=_by_answer(agreement, gate) if gate and ruling.shipped else [],
        warnings=list(_warnings(agreement, ruling)),
    )


def _cascade(agreement: Agreement, gate: Gate, spared: Flags) -> Cascade:
    rows, fires, disagreements = len(spared), int(agreement.taken(gate).sum()), agreement.disagreements(gate)
    saving, alone = agreement.saving(spared), 1000 * float(agreement.costs[1].mean())
    shares = fires / rows, disagreements / rows
    return Cascade(
        gate.operator, gate.rule["threshold"], fires, disagreements, *shares, saving, alone * (1 - saving), alone
    )


def _by_answer(agreement: Agreement, gate: Gate) -> list[AnswerRow]:
    pairs, changed = agreement.pairs, agreement.changed(gate)
    places = pairs.answers.truth - NONE
    rows, differing = (np.bincount(places, weights).astype(int).tolist() for weights in (None, changed))
    found = [AnswerRow(pairs.label(at + NONE), count, differing[at]) for at, count in enumerate(rows) if count]
    return sorted(found, key=lambda row: (-row.disagreements / row.rows, -row.rows))


def _headline(agreement: Agreement, ruling: Ruling, best: Cascade | None) -> str:
    pairs, limit, least = agreement.pairs, show_share(agreement.limit), show_share(LEAST_SAVING)
    cheap, dear = pairs.id.oracle, pairs.reference.oracle
    if not (best and ruling.gate):
        return _why_no_gate(agreement, ruling)
    change = f"saves {best.saving:.1%}" if best.saving >= 0 else f"costs {-best.saving:.1%} more"
    bill = f"{change}: {money(best.cost_per_1000)} for 1,000 cases, against {money(best.dear_cost_per_1000)}"
    does = f"{cheap} answers {best.coverage:.1%} of cases"
    at_best = f"Within {limit} of disagreement {does}, and that {bill} for {dear} alone."
    if ruling.shipped:
        differs = f"the cascade differs from {dear} on {best.disagreement:.2%} of all (at most {limit})"
        return f"Ship at {agreement.scalar} {cutoff(ruling.gate)}: {does}, and {differs}. That {bill}."
    if ruling.since_row is not None:
        since = minute(moment(int(pairs.times[ruling.since_row])))
        drift = f"Since {since}, {cheap} has differed from {dear} on more than {limit} of cases"
        if ruling.cause is Cause.NEWEST_LOOK_HARMFUL:
            return f"{drift}, among those that {dear} answered. Mend its failures, and grade again."
        return f"Do not cascade. {drift}, so the guard would withdraw the gate. Grade later consults with --since."
    opening = "Do not cascade." if ruling.verdict is Verdict.DOES_NOT_HELP else f"It does not yet save {least}."
    if agreement.ruling.shipped:
        shared = f"{dear} takes several questions in one call, which is made unless {cheap} clears the gates of all"
        return f"{opening} This question has a gate within {limit}, but {shared}. So the cascade {bill}."
    if ruling.cause is Cause.REPEATS_HARMED:
        return f"{opening} Repeats of a case, or {cheap}'s failures, hide disagreement that traffic meets. {at_best}"
    if ruling.cause is Cause.TOO_FEW:
        more = f"About {ruling.more_rows or 0:,} more cases like these would do."
        return f"{opening} {at_best} {more if ruling.more_rows else 'More cases like these are unlikely to help.'}"
    if (needed := agreement.share_needed) <= 1:
        return f"{opening} {at_best} To save {least} it would have to answer {needed:.1%}."
    mirror = f"a mirror share of {agreement.mirror_share:g}"
    if math.isinf(needed) or replace(agreement, mirror_share=0).pays(True):
        mirror += " (lower it, and grade again)"
    return f"{opening} {at_best} At these prices and {mirror}, no gate could save {least}."


def _why_no_gate(agreement: Agreement, ruling: Ruling) -> str:
    pairs = agreement.pairs
    match ruling.cause:
        case Cause.TOO_SLOW | Cause.MAY_BE_TOO_SLOW:
            return f"Too slow for a limit of {show_share(agreement.limit)}. {_lateness(agreement)}"
        case Cause.REFERENCE_IS_GATED:
            cheap, dear = pairs.id.oracle, pairs.reference.oracle
            return (
                f"Cannot grade: in {agreement.gated_in}, {dear} has a gate of its own, and {cheap} would apply answers "
                f"that it holds back. Earn {cheap} a gate on outcomes, with --max-harm or --max-error. Or, if every "
                f"answer of {dear} may apply, remove its gate and grade again."
            )
        case Cause.ONLY_APPLIED:
            both = f"{pairs.id.oracle} and {pairs.reference.oracle}"
            return f'No consult that was put to {both} stands for all the traffic. Ask both with mode = "shadow".'
        case Cause.WITHDRAWN:
            assert pairs.probation.since
            withdrawn = f"a gate was withdrawn at {minute(pairs.probation.since)}, and these rows are from before that"
            return f"Cannot grade: {withdrawn}. A new gate needs later consults that both oracles answered."
        case Cause.NO_MODEL:
            return f"Cannot grade: the rows do not say which model {pairs.id.oracle} was. Name it with --model."
        case Cause.NO_SCORE:
            advice = f"; try --scalar {pairs.scalars[0]}" if pairs.scalars else ""
            return f"Cannot grade: no row has a {agreement.scalar}{advice}."
    fewest = f"{agreement.cases + (ruling.more_rows or 0):,}"
    return (
        f"Showing at most {show_share(agreement.limit)} of disagreement takes {fewest} cases or more that were put to "
        f"both oracles. There are {agreement.cases:,}."
    )


def _deadline_needed(agreement: Agreement) -> int:
    return deadline_for(float(np.nanmax(agreement.in_turn_ms)))


def _lateness(agreement: Agreement) -> str:
    pairs, late = agreement.pairs, agreement.is_late
    assert agreement.deadlines and pairs.cheap_ms is not None
    cheap, dear = pairs.id.oracle, pairs.reference.oracle
    text = (
        f"On {late.sum():,} of {len(pairs):,} rows, {cheap} and then {dear} would take longer than the decision's "
        f"{agreement.deadlines.decision:g} ms. Escalated, such a case times out, so each counts against the limit. "
        f"Set deadline_ms = {_deadline_needed(agreement)}, and grade again."
    )
    if timeouts := int(np.isinf(pairs.cheap_ms[late]).sum()):
        text += f" On {timeouts:,} of them {cheap} timed out, so a lower deadline_ms of its own would also help."
    return text


def _warnings(agreement: Agreement, ruling: Ruling) -> Iterator[str]:
    pairs, rows = agreement.pairs, len(agreement.pairs)
    cheap, dear = pairs.id.oracle, pairs.reference.oracle
    without_truths = replace(pairs, answers=replace(pairs.answers, unplaced=()))
    yield from cautions(Grading(without_truths, Rule(agreement.scalar)), ruling)
    if pairs.is_censored:
        return
    if agreement.is_late.any() and ruling.cause not in (Cause.TOO_SLOW, Cause.MAY_BE_TOO_SLOW):
        yield _lateness(agreement)
    if unplaced := pairs.answers.unplaced:
        yield f"{dear} answers {show_labels(list(unplaced))}, which {cheap} rarely or never does; see --map-label."
    if failed := int((~pairs.is_answered).sum()):
        counts = "so it counts as agreement" + " unless it is late" * bool(agreement.is_late.any())
        yield f"{cheap} failed on {count_of(failed, 'row')}. Such a case goes to {dear}, {counts}."
    if failed := int((pairs.dear_failed & pairs.is_answered).sum()):
        yield f"{dear} has no answer on {count_of(failed, 'row')} that {cheap} answered. Each counts as disagreement."
    if repeats := rows - agreement.cases:
        yield f"{repeats:,} rows repeat an earlier key or input. They are in the shares, but are not evidence twice."
    if pairs.unidentified:
        yield "Some rows have neither a key nor an input, so repeats among them pass for new evidence."
    if undated := int((pairs.times == NONE).sum()):
        yield f"{undated:,} rows have no time of their own (ts), so the check for recent drift did not see them."
    if ruling.shipped and pairs.reference.model is None:
        yield f"The gate will not notice if {dear} gets another model. Name it with --map reference_model=COLUMN."
    if ruling.shipped and pairs.shared_calls is not None:
        yield (
            f"{dear} takes several questions in one call, so the saving needs the gates of all of them. Each question "
            "bears an equal part of the cost, and has its own limit and its own 5% chance of a false ship."
        )


def sections(report: AgreementReport) -> Iterator[Section]:
    dear, counts = report.agree_with.oracle, report.counts
    if report.warnings:
        yield Section("Warnings", paragraphs=report.warnings, warns=True)
    if best := report.best:
        basis = [
            f"Of {counts['cases']:,} cases, {report.allowed:,} may disagree. Under the gate, "
            f"{best.disagreements:,} of {counts['rows']:,} rows do, and {report.oracle} answers {best.fires:,}.",
            f"The cost is that of {report.oracle} on every case, and of {dear} on the rest and on a mirror share of "
            f"{report.mirror_share:g}.",
        ]
        promise = f"It promises agreement, not accuracy: where {dear} is wrong, the cascade is wrong too."
        yield Section("What it rests on", paragraphs=[promise] * bool(report.gate) + basis)
    if by_answer := report.disagreement_by_answer[:_ANSWERS_IN_TABLE]:
        rows = [
            (
                "(failed)" if row.answer is None else printable(text_of(row.answer), 60),
                *(f"{row.rows:,}", f"{row.disagreements:,}", f"{row.disagreements / row.rows:.1%}"),
            )
            for row in by_answer
        ]
        note = "The limit is on all cases together, so a rare answer can be changed far more often."
        yield Section(
            f"Disagreement by {dear}'s answer", ("answer", "rows", "changed", "share"), rows, (1, 2, 3), [note]
        )
