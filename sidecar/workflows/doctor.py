"""What `sidecar doctor` asks of others: the archive and, with `--live`, each pin and each decision's questions once."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from datetime import date
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Literal

from msgspec.structs import replace

from sidecar.config.findings import Finding
from sidecar.config.settings import DecisionSettings, OracleSettings, QuestionSettings, Settings
from sidecar.core.answer import SCALARS, OracleAnswer, Scalar
from sidecar.core.budget import as_configured
from sidecar.core.consult import Asked, Leg
from sidecar.core.errors import BadInput, MissingExtra
from sidecar.core.question import Question
from sidecar.core.reasons import Reason
from sidecar.core.state import gate_state
from sidecar.core.text import count_of, printable
from sidecar.protocols.chat import Chat
from sidecar.runtime import settling
from sidecar.runtime.oracles.faults import is_transient
from sidecar.runtime.oracles.oracle import Oracle, live_oracles
from sidecar.runtime.oracles.probes import probe, read_listing
from sidecar.runtime.oracles.replies import read_reply
from sidecar.runtime.oracles.secrets import Secrets
from sidecar.runtime.oracles.transport import Call, Reply
from sidecar.runtime.request import QuestionToSettle, sent_to
from sidecar.runtime.withdrawal_cache import WithdrawalCache
from sidecar.store import aging
from sidecar.store.ledgers import used_today
from sidecar.store.object_store import open_store
from sidecar.store.withdrawals import FOLDER
from sidecar.workflows.cures import cure, new_pin_cure
from sidecar.workflows.recent import unmetered

#: With log probabilities a reply runs to many pages, nearly all of them after the model's text.
_LONGEST_REQUEST, _LONGEST_REPLY = 8000, 1500
_ARCHIVE_PATIENCE_S = 5.0
_MOST_MODELS = 40
_ANY_VARIABLE = "example"


def examine_gates_in_force(settings: Settings) -> Iterator[Finding]:
    """What a sidecar that started now, with these credentials, would know of each gate in force."""
    if not settings.gates_in_force or (settings.log.archive and not find_spec("boto3")):
        return
    withdrawals = WithdrawalCache(settings.log)
    withdrawals.look_once(_ARCHIVE_PATIENCE_S)
    yield from _reading_of(withdrawals, settings)
    for name in settings.gates_in_force:
        question = settings.question_of(name)
        withdrawal = withdrawals.store.known.status(name, settings.former_id).withdrawal
        misfit = question.foreseen_misfit(settings.oracles[name.oracle])
        if state := gate_state(is_withdrawn=bool(withdrawal), misfit=misfit):
            where, next = f"{question}, oracle {name.oracle}", cure(state, settings, name)
            yield Finding("failed", f"{where}: {withdrawal or f'the gate is {state}'}. Next: {next}")


def examine_budgets(settings: Settings, today: date) -> Iterator[Finding]:
    try:
        used = used_today(settings, today)
    except MissingExtra as error:
        yield Finding("fault", str(error))
    except BadInput as error:
        # Only a warning, since a configuration is often checked far from its store.
        yield Finding("warning", f"budgets: no oracle that has one is asked until this is mended: {error}")
    else:
        for (name, unit), amount in used.items():
            spent, cap = (as_configured(unit, each) for each in (amount, settings.oracles[name].caps[unit]))
            yield Finding("ok", f"oracle {name}: {spent:,.10g} of today's {cap:,.10g} in {unit} are used or leased")
        if used and settings.log.archive and not settings.budget_store:
            yield Finding("warning", "budgets: with no budget_store, each replica with its own disk has the whole cap")


def _reading_of(withdrawals: WithdrawalCache, settings: Settings) -> Iterator[Finding]:
    fault = withdrawals.fault
    if withdrawals.store.denied:
        yield Finding("fault" if withdrawals.why_unknown else "warning", f"withdrawals: {fault}")
    elif withdrawals.why_unknown:
        # Only a warning, since a configuration is often checked far from its archive.
        cause = fault or f"no answer within {_ARCHIVE_PATIENCE_S:g} s"
        yield Finding("warning", f"withdrawals: no gate applies until they have been read: {cause}")
    elif fault:
        yield Finding("warning", f"withdrawals: {fault}")
    elif not settings.log.archive:
        return
    elif withdrawals.store.is_watched and not settings.log.why_withdrawals_required:
        risk = "a sidecar with an empty disk that is denied access would apply a withdrawn gate"
        yield Finding("warning", f"withdrawals: this log has a watcher, so set log.require_withdrawals; else {risk}")
    else:
        yield Finding("ok", f"withdrawals: those in {settings.log.archive} can be read")


def examine_old_inputs(settings: Settings, now: float) -> Iterator[Finding]:
    """Only warnings, since the cure is often to start the sidecar that this check comes before."""
    log, key = settings.log, "log.keep_inputs_days"
    if not log.keep_inputs_days:
        return
    try:
        if due := aging.Sweeper(str(log.directory), log.directory).due(log, aging.overdue_before(log, now)):
            found = f"{count_of(len(due), 'segment')} in {log.directory} may hold older inputs"
            cure = "a running sidecar removes them, or says in its output why it cannot"
            yield Finding("warning", f"{key}: {found}, the oldest being {due[0].segment.path}; {cure}")
        else:
            yield Finding("ok", f"{key}: nothing is overdue in {log.directory}")
    except (BadInput, OSError) as error:
        yield Finding("warning", f"{key}: {error}")
    if not log.archive:
        return
    cure = "only a running `sidecar watch` with this key removes them there"
    try:
        progress = aging.read_progress(open_store(log.archive, FOLDER))
    except BadInput as error:
        yield Finding("warning", f"{key}: older inputs may be left in {log.archive}; {cure}, and none says so: {error}")
        return
    if progress.error or progress.is_overdue(log, now):
        cause = f"the watcher says: {printable(progress.error, 500)}" if progress.error else cure
        yield Finding("warning", f"{key}: older inputs may be left in {log.archive}; {cause}")
    else:
        yield Finding("ok", f"{key}: nothing is overdue in {log.archive}")


class Checkup:
    def __init__(self, settings: Settings, input: bytes) -> None:
        """`input` is raw JSON."""
        self._settings, self._input = settings, input
        self._decisions_of = {
            name: [each for each in settings.decisions.values() if name in each.oracles + each.mirrors]
            for name, oracle in settings.oracles.items()
            if not oracle.key_fault
        }

    @property
    def probes(self) -> int:
        return len(self._decisions_of)

    @property
    def question_calls(self) -> int:
        return sum(
            len(self._settings.oracles[name].protocol.in_calls(sent_to(name, _askable(each))))
            for name, decisions in self._decisions_of.items()
            for each in decisions
        )

    async def run(self) -> list[Finding]:
        async with live_oracles(self._settings, is_batch=False) as oracles:
            by_oracle = await asyncio.gather(*(self._check(oracles[name]) for name in self._decisions_of))
        return [finding for findings in by_oracle for finding in findings]

    async def _check(self, oracle: Oracle) -> list[Finding]:
        """One call at a time, since a local server may take no more."""
        is_gone = (leg := await probe(oracle)).reason is Reason.PIN_RETIRED
        models = await read_listing(oracle) if is_gone or leg.was_served else []
        findings = list(_describe_probe(oracle, leg))
        if (price := oracle.settings.price) and price.counts_tokens and leg.reason is Reason.ANSWERED and not leg.usage:
            findings.append(unmetered(oracle.settings.name, "its reply to the probe"))
        if is_gone:
            name = oracle.settings.name
            next = new_pin_cure(self._settings, name, is_retired=True)
            findings.append(Finding("warning", f"oracle {name}: {_on_offer(models, oracle.settings)}. Next: {next}"))
        for decision in self._decisions_of[oracle.settings.name]:
            findings += await self._ask(oracle, decision)
        return [finding._replace(text=self._redacted(finding.text, oracle)) for finding in findings]

    async def _ask(self, oracle: Oracle, decision: DecisionSettings) -> list[Finding]:
        settings, questions = oracle.settings, _askable(decision)
        findings, legs = [], []
        for id, question in decision.questions.items():
            if id not in {each.id for each in questions}:
                whose = "the criteria of a question that it needs" if question.when else "its own criteria"
                cause = f"not asked, since each request brings {whose}"
                findings.append(Finding("warning", f"{question}, oracle {settings.name}: {cause}"))
        sent = sent_to(settings.name, questions)
        for asked in settings.protocol.in_calls(sent):
            call = replace(oracle.question_call(asked, self._input), is_probe=True)
            exchange = await oracle.probe(call)
            findings += self._describe_call(oracle, decision, call, exchange.leg, exchange.reply)
            legs.append(exchange.leg)
        for worked_out in questions[len(sent) :]:
            why_not = settling.add_worked_out(legs, worked_out)
            findings.append(_describe_worked_out(worked_out.settings, settings, legs, why_not))
        return findings

    def _describe_call(
        self, oracle: Oracle, decision: DecisionSettings, call: Call, leg: Leg, reply: Reply | None
    ) -> Iterator[Finding]:
        settings, questions = oracle.settings, [decision.questions[each.id] for each in call.asked]
        where = f"{questions[0] if len(questions) == 1 else f'decision {decision.name}'}, oracle {settings.name}"

        def shown(body: bytes, longest: int) -> str:
            return printable(self._redacted(body.decode(errors="replace").strip(), oracle), longest)

        yield Finding("ok", f"{where}: request: {shown(call.body, _LONGEST_REQUEST)}")
        if reply:
            yield Finding("ok", f"{where}: reply: {shown(reply.body, _LONGEST_REPLY)}")
        if leg.reason is not Reason.ANSWERED or not reply:
            yield _failure(where, settings, leg) or Finding("warning", f"{where}: {_cause(leg)}")
            return
        for question, asked, result in zip(questions, call.asked, leg.results, strict=True):
            yield from _describe_answer(question, asked, result, settings, call, reply)

    def _redacted(self, text: str, oracle: Oracle) -> str:
        return Secrets.of(oracle.settings).in_text(text, Call(path=""))


def _on_offer(models: Sequence[str], settings: OracleSettings) -> str:
    """Of a long list, those whose names are most like the pin's."""
    if not models:
        return "it gave no list of models"
    alike = get_close_matches(settings.pin or "", [printable(each, 200) for each in models], _MOST_MODELS, cutoff=0)
    rest = len(models) - len(alike)
    return f"the models on offer are {', '.join(sorted(alike))}" + f", and {rest:,} more" * bool(rest)


def _askable(decision: DecisionSettings) -> list[QuestionToSettle]:
    """All but those that wait for a request's criteria. The ones that are worked out come last."""
    values = dict.fromkeys(decision.variables, _ANY_VARIABLE)
    return [
        QuestionToSettle(id=id, settings=question, wording=question.worded(None, values), own_answer=b"null")
        for id, question in decision.questions.items()
        if not any(decision.questions[each].criteria_by_request for each in decision.with_needs([id]))
    ]


def _describe_answer(
    question: QuestionSettings,
    asked: Asked,
    answer: OracleAnswer | Reason,
    settings: OracleSettings,
    call: Call,
    reply: Reply,
) -> Iterator[Finding]:
    where = f"{question}, oracle {settings.name}"
    if isinstance(answer, Reason):
        level: Literal["warning", "failed"] = "warning" if answer is Reason.REFUSED else "failed"
        yield Finding(level, f"{where}: {answer} (the reply answers other questions, and not this one)")
        return
    yield Finding("ok", f"{where}: answered {_with_scores(answer)}")
    gate = question.gates.get(settings.name)
    for scalar in settings.protocol.scalars(asked.question):
        is_gated = gate is not None and gate.scalar == scalar
        if answer.score(scalar) is None and (is_gated or isinstance(settings.protocol, Chat)):
            why = _why_no(scalar, settings, call, reply, asked.question.as_sent)
            consequence = ", so the gate would not apply it" * is_gated
            yield Finding("warning", f"{where}: this answer has no {scalar}{consequence}: {why}")


def _describe_worked_out(
    question: QuestionSettings, settings: OracleSettings, legs: Sequence[Leg], why_not: str | None
) -> Finding:
    assert question.when
    where = f"{question}, oracle {settings.name}"
    results = {asked.id: result for leg in legs for asked, result in zip(leg.asked, leg.results, strict=True)}
    if isinstance(answer := results[question.id], OracleAnswer):
        return Finding("ok", f"{where}: worked out as {_with_scores(answer)}")
    # A question that failed has a finding of its own.
    follows = any(isinstance(results[name], Reason) for name in question.when.needs)
    return Finding("warning" if follows else "failed", f"{where}: not worked out, since {why_not}")


def _describe_probe(oracle: Oracle, leg: Leg) -> Iterator[Finding]:
    settings, health = oracle.settings, oracle.state.health
    where = f"oracle {settings.name}, pin {settings.pin or '(none)'}"
    if failure := _failure(where, settings, leg):
        yield failure
    elif health.drift:
        advice = "if that is the same model, add it to resolves_to"
        yield Finding("failed", f"{where}: model drift, it answered as {printable(leg.model or '')}; {advice}")
    else:
        model = "without naming its model" if leg.model_assumed else f"as {printable(leg.model or '')}"
        yield Finding("ok", f"{where}: answered {model} in {leg.elapsed_s * 1000:.0f} ms")
    if oracle.retires_at and leg.reason is not Reason.PIN_RETIRED:
        day = time.strftime("%Y-%m-%d", time.gmtime(oracle.retires_at))
        yield Finding("warning", f"{where}: the vendor has announced its retirement for {day}")


def _failure(where: str, settings: OracleSettings, leg: Leg) -> Finding | None:
    if is_transient(leg.reason) or leg.reason is Reason.OVER_BUDGET:
        return Finding("deferred", f"{where}: could not be checked: {_cause(leg)}")
    if leg.reason is Reason.AUTH and not settings.holds_key:
        return Finding("deferred", f"{where}: could not be checked, since callers bring the key: {_cause(leg)}")
    return None if leg.reason in (Reason.ANSWERED, Reason.REFUSED) else Finding("failed", f"{where}: {_cause(leg)}")


def _cause(leg: Leg) -> str:
    return f"{leg.reason} ({leg.detail})"


def _with_scores(answer: OracleAnswer) -> str:
    scores = [f"{scalar} {score:.4g}" for scalar in SCALARS if (score := answer.score(scalar)) is not None]
    return f"{json.dumps(answer.value, ensure_ascii=False)} with {', '.join(scores) or 'no scores'}"


def _why_no(scalar: Scalar, settings: OracleSettings, call: Call, reply: Reply, question: Question) -> str:
    if not isinstance(protocol := settings.protocol, Chat):
        return "the reply does not give it"
    return protocol.reader.why_no(scalar, protocol.read_message(read_reply(settings, call, reply).parsed), question)
