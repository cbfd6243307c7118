"""The promises that a configuration must keep on a fixture's rows."""

from collections.abc import Iterator, Sequence

from sidecar.config.cascade import behind_a_gate_out_of_force
from sidecar.config.settings import Settings
from sidecar.core import jsontext
from sidecar.core.answer import SCALARS, OracleAnswer, Scalar
from sidecar.core.consult import Leg
from sidecar.core.question import same_answer
from sidecar.core.reasons import Reason
from sidecar.core.records import ConsultRecord
from sidecar.evaluation.evidence.fixture import ERASED_AND_EXCLUDED, Fixture
from sidecar.workflows.check.results import CheckResult, judged
from sidecar.workflows.replay.failures import FIVE_MODES, can_be_missed
from sidecar.workflows.replay.rows import Replayed, replay

NAMES = (
    *(f"fails open: {mode}" for mode in FIVE_MODES),
    *("precondition", "parsed", "logged", "no regression", "gate fits"),
)


def contracts(fixture: Fixture, settings: Settings, replayed: Sequence[Replayed]) -> Iterator[CheckResult]:
    log_faults = list(_log_faults(replayed))
    for mode, reason in FIVE_MODES.items():
        failed = replay(fixture, settings, reason)
        log_faults = log_faults or [f"with the oracle {mode}, {fault}" for fault in _log_faults(failed)]
        note = _on_stand_in_gate(fixture, settings) if reason is Reason.BELOW_THRESHOLD else ""
        yield _fails_open(f"fails open: {mode}", failed, reason, note)
    yield _precondition(fixture, settings, replayed)
    yield _parsed(fixture, settings, replayed)

    agreed = sum(each.settlement.last_view.reason is Reason.AGREED for each in replayed)
    logged = f"one record was written and read back for each of {len(replayed)} consults, {agreed} agreements included"
    yield judged("logged", log_faults, logged)

    were_right = [row for row in replayed if row.row.right_under_gate]
    faults = [
        f"row {r.row.id} was right and now gives {r.emitted.decode()} ({r.reason})"
        for r in were_right
        if not r.is_right
    ]
    yield judged("no regression", faults, f"{len(were_right)} answers that were right still are")
    yield gate_fits(fixture, settings)


def passed_on(fixture: Fixture, replayed: Sequence[Replayed]) -> str | None:
    """The rows that went on to a later oracle, which has no recorded answer."""
    if not (rows := [each for each in replayed if each.settlement.earlier]):
        return None
    return (
        f"what later oracles answer on the {len(rows):,} rows that {fixture.about.oracle} passes on as unsure. "
        "Those count with the own answer"
    )


def gate_fits(fixture: Fixture, settings: Settings) -> CheckResult:
    about, oracle = fixture.about, settings.oracles[fixture.about.oracle]
    question = about.question_in(settings)
    if about.oracle in question.references:
        why = "an earlier gate was measured on agreement with it"
        return CheckResult("gate fits", "pass", f"there is no gate, and it answers whatever reaches it, since {why}")
    if (gate := question.gates.get(about.oracle)) is None:
        return CheckResult("gate fits", "pass", "there is no gate, so the oracle never overrides")
    kind = "measured" if gate.measured else "hand-written"
    fits = f"{gate} ({kind}) fits {about.model} and this question"
    misfit = question.misfit(about.oracle, about.measured_on._replace(endpoint=oracle.endpoint()))
    # A replay has no answers of the earlier oracles, so it would not show this.
    for name, _ in () if misfit else gate.after or ():
        if differs := (earlier := question.gates[name]).misfit(
            earlier.measured_on._replace(own_version=about.own_version)
        ):
            misfit = behind_a_gate_out_of_force(name, f"does not fit: {differs}")
    return judged("gate fits", [misfit] if misfit else [], fits)


def _fails_open(name: str, rows: Sequence[Replayed], reason: Reason, note: str) -> CheckResult:
    if faults := [f"row {row.row.id} gave {row.emitted.decode()}" for row in rows if not row.kept_own_answer]:
        return judged(name, faults, "")
    # It would be an accident to pass on rows that never met the failure.
    if not (met := sum(row.reason is reason for row in rows)):
        return CheckResult(name, "deferred", f"no row ended in {reason}, so this was not put to the test")
    return CheckResult(name, "pass", f"own answer, byte for byte, on {len(rows)} rows; {met} ended in {reason}{note}")


def _on_stand_in_gate(fixture: Fixture, settings: Settings) -> str:
    question = fixture.about.question_in(settings)
    gate = question.gates.get(fixture.about.oracle)
    if fixture.about.oracle in question.references:
        return ", under a stand-in gate, since in service it answers whatever reaches it"
    if gate is None or can_be_missed(gate, question.wording):
        return ""
    return f", under a stand-in gate, since every scored reply{' of some answer' * bool(gate.by_answer)} clears {gate}"


def _parsed(fixture: Fixture, settings: Settings, replayed: Sequence[Replayed]) -> CheckResult:
    about = fixture.about
    protocol, gate = settings.oracles[about.oracle].protocol, about.question_in(settings).gates.get(about.oracle)
    legs = [
        (each.row, leg, result)
        for each in replayed
        for leg in each.consult.legs
        for asked, result in zip(leg.asked, leg.results, strict=True)
        if (leg.oracle, asked.id) == (about.oracle, about.question_id)
    ]
    faults = []
    for row, leg, result in legs:
        scalars = [gate.scalar] if gate else [scalar for scalar in SCALARS if row.answer.score(scalar) is not None]
        if misreading := _misreading(leg, result, row.answer, about.model, scalars):
            faults.append(f"row {row.id} {misreading}")
    if not legs:
        return CheckResult("parsed", "deferred", f"no row reached oracle {about.oracle}, so no reply was read")
    detail = f"the {protocol.name} parser read the recorded answer and score from each of {len(legs)} replies"
    if about.needs:
        detail = f"the {protocol.name} parser and the rule gave the recorded answer and score on {len(legs)} rows"
    if untested := ", ".join(f"read.{name}" for name in protocol.paths.unwritable):
        detail += f"; not put to the test, since no reply can be built to match: {untested}"
    return judged("parsed", faults, detail)


def _misreading(
    leg: Leg, read: OracleAnswer | Reason, recorded: OracleAnswer, model: str, scalars: Sequence[Scalar]
) -> str | None:
    if isinstance(read, Reason):
        return f"ended in {read}" + f" ({leg.detail})" * bool(leg.detail)
    compared: dict[str, tuple[object, object]] = {"answer": (read.value, recorded.value), "model": (leg.model, model)}
    compared |= {scalar: (read.score(scalar), recorded.score(scalar)) for scalar in scalars}
    for name, (now, was) in compared.items():
        if not same_answer(now, was):
            return f"was recorded with {name} {was!r} and is read with {now!r}"
    return None


def _log_faults(replayed: Sequence[Replayed]) -> Iterator[str]:
    yield from {each.log_fault for each in replayed if each.log_fault}
    for each in replayed:
        if len(each.records) != 1:
            yield f"row {each.row.id} has {len(each.records)} records"
        elif not _is_accurate(each.records[0], each):
            yield f"the record of row {each.row.id} does not say what happened"


def _is_accurate(record: ConsultRecord, replayed: Replayed) -> bool:
    """It holds what grading needs: the reason, the emitted answer, and each oracle's answer and scores."""
    said = [(q.oracle_answer, *(getattr(q, name) for name in SCALARS)) for leg in record.legs for q in leg.questions]
    answers = [each for leg in replayed.consult.legs for each in leg.results if isinstance(each, OracleAnswer)]
    if record.emitted is None:
        return False
    emitted, reason = record.emitted.answer, record.reason
    if of_question := (record.emitted.answers or {}).get(replayed.question):
        emitted, reason = of_question.answer, of_question.reason
    return (
        (record.reason, reason) == (replayed.consult.reason, replayed.settlement.reason)
        and bytes(emitted) == jsontext.compact(replayed.emitted)
        and [each for each in said if each[0] is not None] == [(a.value, *map(a.score, SCALARS)) for a in answers]
    )


def _precondition(fixture: Fixture, settings: Settings, replayed: Sequence[Replayed]) -> CheckResult:
    precondition = settings.decisions[fixture.about.decision].precondition

    def is_excluded(row: Replayed) -> bool:
        if row.row.is_erased:
            return precondition is not None and bytes(row.row.input) == ERASED_AND_EXCLUDED
        try:
            body = jsontext.parse(row.row.request_body(fixture.about))
            return precondition is not None and precondition.search(body) is not True
        except Exception:
            return True

    excluded = list(filter(is_excluded, replayed))
    rows = [*excluded, *replay(fixture, settings, Reason.PRECONDITION)]
    faults = [f"row {row.row.id} was sent to an oracle" for row in rows if row.calls or not row.kept_own_answer]
    return judged(
        "precondition", faults, f"no call for the {len(excluded)} rows that fail it, nor when it is made false"
    )
