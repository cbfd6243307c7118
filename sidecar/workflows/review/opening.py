"""Opening a review: read the log, and store or extend the plan before any label is asked for."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from sidecar.config.settings import DecisionSettings, LogSettings, OracleSettings, QuestionSettings, Settings
from sidecar.core.answer import Scalar
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.measurement import MeasurementKey
from sidecar.core.outcome import DEFAULT_RULES, Candidate, OutcomeRules, names_the_oracle
from sidecar.core.plan import Plan
from sidecar.core.records import ConsultRecord
from sidecar.evaluation.evidence.cases import NONE, Group, Ints, Loss, first_of_each_case
from sidecar.evaluation.evidence.pool import next_block, with_block, with_lost_inputs
from sidecar.evaluation.evidence.reach import Cascades
from sidecar.evaluation.evidence.selection import selection_in
from sidecar.evaluation.evidence.sources import Query, Source, open_source, require_logs
from sidecar.evaluation.grading import by_answer, planned
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.verdict import grading_of
from sidecar.store.plans import PlanStore
from sidecar.store.reading import consults_with_ids
from sidecar.store.segments import logs_below
from sidecar.store.withdrawals import WithdrawalStore
from sidecar.workflows.review.queue import Queue
from sidecar.workflows.review.tasks import Task, Tasks

#: For each threshold. When they are used up, the log is read again.
_TASKS_AHEAD = 1000
#: A case that cannot be shown is dealt with once it is among this many next ones, and so not if it is never needed.
_WANTED_NOW = 20


@dataclass(frozen=True, kw_only=True)
class Request(ABC):
    grader: str
    #: None for the only question that there is.
    question_name: str | None = None
    named_sources: Sequence[str] = ()
    rule: Rule = field(default_factory=Rule)
    names_scalar: bool = False
    query: Query = field(default_factory=Query)
    #: Work towards a new gate even while one is in force.
    wants_plan: bool = False
    #: Draw a new order over all the consults that there are now.
    starts_afresh: bool = False

    @property
    @abstractmethod
    def configured_log(self) -> LogSettings: ...

    @property
    @abstractmethod
    def named_question(self) -> str | None:
        """What an outcome must name. None for a decision with `question`."""

    @abstractmethod
    def narrowed(self, *, is_guarding: bool) -> Query:
        """The query for this question's consults."""

    @abstractmethod
    def group_in(self, source: Source) -> Group: ...

    @abstractmethod
    def task(self, consult: ConsultRecord) -> Task: ...

    @property
    def log(self) -> LogSettings:
        """Where labels go: the first directory among the sources, or else the configuration's log."""
        configured = msgspec.structs.replace(self.configured_log, keep_days=None, max_mb=None)
        first = next((Path(each) for each in self.named_sources if Path(each).is_dir()), configured.directory)
        return configured if first.resolve() == configured.directory.resolve() else LogSettings(directory=first)

    @property
    def sources(self) -> list[str]:
        own = [str(self.log.directory)] * (self.log.directory.is_dir() or not self.named_sources)
        return list(dict.fromkeys([*self.named_sources, *own]))


@dataclass(frozen=True, kw_only=True)
class ReviewRequest(Request):
    """For a decision's consults."""

    settings: Settings
    decision: DecisionSettings
    oracle: OracleSettings

    @property
    def question(self) -> QuestionSettings:
        return self.decision.question(self.question_name)

    @property
    def configured_log(self) -> LogSettings:
        return self.settings.log

    @property
    def named_question(self) -> str | None:
        return self.question.name

    def narrowed(self, *, is_guarding: bool) -> Query:
        return _query(self, is_guarding=is_guarding)

    def group_in(self, source: Source) -> Group:
        return _group(source, self)

    def task(self, consult: ConsultRecord) -> Task:
        return Task.of(consult, self.question, self.decision.variables_of[self.question.id])


@dataclass(frozen=True)
class OpenedReview:
    queue: Queue
    #: By row, for those that it could ask about.
    ids: dict[int, str]
    #: The question's other groups of consults, which are not reviewed.
    others: list[MeasurementKey]
    #: By row: all its outcomes, by their ids.
    candidates: dict[int, dict[str, Candidate]]


def open_review(request: Request, tasks: Tasks, ahead: int = _TASKS_AHEAD, now: int = _WANTED_NOW) -> OpenedReview:
    """Also adds to `tasks` those that could be asked for soon."""
    require_logs(request.sources)
    if selection := selection_in(request.query.shape):
        raise BadInput(f"--where {selection[0]}: a review's pool must stand for all the traffic; give it to `grade`")
    is_guarding = isinstance(request, ReviewRequest) and _has_gate_to_guard(request)
    with open_source(request.sources, request.narrowed(is_guarding=is_guarding)) as source:
        group = request.group_in(source)
        if names_the_oracle(request.grader, group.names_of_the_oracle):
            raise BadInput(f"the grader {request.grader!r} is the oracle itself; outcomes must come from outside")
        if not (rules := group.outcome_rules).admits(request.grader):
            conditions = " and ".join(rules.where)
            raise BadInput(f"labels by {request.grader!r} would not count, since outcomes are chosen by {conditions}")
        stored = group.plan
        if is_guarding:
            assert isinstance(request, ReviewRequest)
            group, gate = _without_self_grading(group), request.question.gates[request.oracle.name]
            grading = Grading(group, Rule(gate.scalar, acts_alone=gate.terms.acts_alone))
            queue, soon, block = Queue(grading, _marked(source, grading, gate, request)), [], list[int]()
        else:
            queue, block = _under_plan(group, stored, request)
            queue = _past_lost_inputs(queue, now)
            waiting = (
                each.unlabelled(gate) for each in by_answer.split(queue.grading) for gate in each.tested.values()
            )
            soon = [row for rows in waiting for row in rows[:ahead].tolist()]

        rows = list(dict.fromkeys([*queue.rows.tolist(), *block]))
        ids = {row: example.id for row, example in zip(rows, group.examples(rows), strict=True)}
        assert group.candidates
        candidates = dict(zip(rows, group.candidates(rows), strict=True))
        is_lost, soon = group.has_lost(Loss.CONTENT), [*soon, *islice(queue.to_label(), ahead)]
        wanted = {ids[row] for row in soon if ids[row] not in tasks and not is_lost[row]}
        tasks.drop(ids[row] for row in rows if is_lost[row])
        tasks.add(map(request.task, consults_with_ids(source.segments, wanted)))

    # Last, so that a review that is refused leaves no plan behind.
    if plan := queue.grading.group.plan if queue.marked is None else None:
        store = PlanStore([*logs_below(request.sources), str(request.log.directory)])
        added = tuple(map(ids.__getitem__, block))
        if stored is None:
            store.add(msgspec.structs.replace(plan, pool=added))
        if stored and plan != stored:
            store.revise(plan)
        if stored and added:
            store.extend(plan, added, datetime.now(UTC))
    return OpenedReview(queue, ids, [each.id for each in source.groups if each.id != group.id], candidates)


def _query(request: ReviewRequest, *, is_guarding: bool) -> Query:
    """Outcomes are chosen as the command line says, or else as the plan does, or else as the decision's gate does."""
    gate, options = request.question.gates.get(request.oracle.name), request.query.read_options
    if is_guarding and gate:
        options = options.acting_alone() if gate.terms.acts_alone else replace(options, acts_alone=False)
    return replace(
        request.query.about(request.question),
        with_withdrawn=True,
        without_plan=is_guarding or request.starts_afresh,
        cascades=None if is_guarding else request.query.cascades or Cascades(request.settings),
        read_options=replace(
            options,
            inherited=gate.terms.outcome_rules if gate else DEFAULT_RULES,
            # A gate's own `refuse` must not cut its guard off from labels.
            stops_at_disputes=not is_guarding or options.conflicts == "refuse",
        ),
    )


def _group(source: Source, request: ReviewRequest) -> Group:
    if not (groups := source.asked_now(request.question, request.oracle)):
        if source.unreached:
            raise BadInput(" ".join(source.unreached))
        found = "".join(f"\n  {group.id}" for group in source.groups)
        asked = f"{request.question} with its present question and model {request.oracle.model}"
        raise BadInput(f"the log has no answered consult of {asked}{'; it has:' * bool(found)}{found}")
    group = replace(source, groups=groups).only_group("sidecar review")
    if not group.has_withdrawn_rows:
        return group
    if not len(group.rows_on_probation):
        raise BadInput("the gate was withdrawn, a new one is earned on later consults alone, and there are none yet")
    return replace(group.since_withdrawal(), has_withdrawn_rows=False)


def _has_gate_to_guard(request: ReviewRequest) -> bool:
    decision, question, oracle = request.decision, request.question, request.oracle.name
    gate = question.gates.get(oracle) if decision.mode == "enforce" else None
    if request.wants_plan or request.starts_afresh or not (gate and (decision.review_share or gate.terms.acts_alone)):
        return False
    withdrawals = WithdrawalStore.read_from(
        logs_below(request.sources), request.settings.log.why_withdrawals_required
    ).known
    return not withdrawals.status(question.gate_name(oracle), decision.former_id).withdrawal


def _without_self_grading(group: Group) -> Group:
    """The guard does not count the oracle's word on itself, so those cases still need a label."""
    is_oracle = np.array([names_the_oracle(name or "", group.names_of_the_oracle) for name in group.graders])
    effect = np.where(is_oracle[group.grader], np.int8(NONE), group.answers.effect)
    return replace(group, answers=replace(group.answers, effect=effect))


def _marked(source: Source, grading: Grading, gate: Gate, request: ReviewRequest) -> Ints:
    """Newest first, since that is where harm would be."""
    group = grading.group
    fired = (grading.firing(gate) if gate.terms.acts_alone else np.flatnonzero(group.applied)).tolist()
    rows = dict(zip((example.id for example in group.examples(fired)), fired, strict=True))
    consults = consults_with_ids(source.segments, rows.keys())
    marked = [rows[consult.id] for consult in consults if _is_marked(consult, gate, request)]
    judged = _judged_by_the_watcher(group, np.unique(np.array(marked, dtype=np.int64)))
    # One that cannot be shown stays pending, which the watcher takes at its worst once it is overdue.
    return judged[grading.is_settled[judged] | ~group.has_lost(Loss.CONTENT)[judged]][::-1]


def _is_marked(consult: ConsultRecord, gate: Gate, request: ReviewRequest) -> bool:
    """By `review_share` or, for a gate that acts alone, by being outside `enforce_share`."""
    decision, question = request.decision, request.question
    is_drawn = consult.review_draw(question.id) < decision.review_share
    asked = [each for leg in consult.legs for each in leg.questions if each.id == question.name]
    settled = asked if question.name else consult.legs
    records = [(each.gate, each.reason) for each in settled if each.gate and each.gate.id in (None, gate.id)]
    if gate.terms.acts_alone:
        return any(its.fires and (its.sampled or (is_drawn and consult.mode == "enforce")) for its, _ in records)
    return is_drawn and any(reason == "applied" for _, reason in records)


def _judged_by_the_watcher(group: Group, rows: Ints) -> Ints:
    """The guard takes one override for each case, but a key that returns with another input needs another label."""
    inputs, labelled = group.inputs[rows], group.labelled[rows]
    is_answered_elsewhere = ~labelled & (inputs != 0) & np.isin(inputs, inputs[labelled])
    newest_first = rows[~is_answered_elsewhere][::-1]
    newest = newest_first[first_of_each_case(group.keys[newest_first], group.inputs[newest_first])]
    return np.union1d(group.newest_of_each_case(rows), newest)


def _under_plan(group: Group, stored: Plan | None, request: Request) -> tuple[Queue, list[int]]:
    """Gives the queue, and the rows that are new in its pool."""
    plan = _revised(group, stored, request) if stored else _new_plan(group, request)
    grading = grading_of(replace(group, plan=plan, is_reviewed=True), request.rule, names_scalar=request.names_scalar)
    pool = np.empty(0, dtype=np.int64) if group.pool is None else group.pool
    block = next_block(group, grading.overrides, pool, plan.seed)
    return Queue(replace(grading, group=with_block(grading.group, block))), block.tolist()


def _past_lost_inputs(queue: Queue, wanted: int) -> Queue:
    """Nobody can label a case with no input, and it would keep all that come after it from counting.

    Someone chose which to erase, so those count against the oracle. Age picks by time alone.
    """
    while True:
        grading, group = queue.grading, queue.grading.group
        rows = np.fromiter(islice(queue.to_label(), wanted), np.int64)
        is_erased, plan = group.has_lost(Loss.IDENTITY), group.plan
        is_aged = group.has_lost(Loss.CONTENT) & ~is_erased
        if not (is_erased | is_aged)[rows].any():
            return queue
        assert plan
        aged = queue.rows[is_aged[queue.rows] & is_aged[rows].any()]
        for stratum in by_answer.split(grading):
            aged = np.setdiff1d(aged, np.concatenate([stratum.counted(gate) for gate in stratum.tested.values()]))
        erased_ids, aged_ids = ([e.id for e in group.examples(each.tolist())] for each in (rows[is_erased[rows]], aged))
        plan = msgspec.structs.replace(
            plan,
            # Just enough to be the newest: a plan's time also says which consults it could have drawn.
            ts=plan.ts + timedelta(microseconds=1),
            erased=(*(plan.erased or ()), *erased_ids) or msgspec.UNSET,
            passed_over=(*(plan.passed_over or ()), *aged_ids) or msgspec.UNSET,
        )
        queue = Queue(replace(grading, group=with_lost_inputs(group, plan)))


def _revised(group: Group, plan: Plan, request: Request) -> Plan:
    """With whatever the command line names. Until the first label, nothing can have swayed a scalar or a threshold."""
    rule = request.rule
    terms = {
        "max_harm": rule.max_harm or plan.max_harm,
        "costs": by_answer.costs_by_label(group, rule.costs) or plan.costs,
        "outcome_rules": _rules_to_store(group),
    }
    if not group.labelled[group.pool].any():
        scalar = _scalar(group, request) if request.names_scalar else plan.scalar
        thresholds = tuple(sorted(set(rule.thresholds))) or plan.thresholds
        if plan.acts_alone and scalar != plan.scalar and not rule.thresholds:
            thresholds = planned.thresholds_to_plan(Grading(group, Rule(scalar, acts_alone=True)))
        terms |= {"scalar": scalar, "thresholds": thresholds}
    revised = msgspec.structs.replace(plan, **terms)
    return plan if revised == plan else msgspec.structs.replace(revised, ts=datetime.now(UTC))


def _scalar(group: Group, request: Request) -> Scalar:
    wanted, scored = request.rule.scalar if request.names_scalar else group.default_scalar, group.scalars
    if wanted not in scored:
        raise BadInput(f"no consult has a {wanted}" + (f"; try --scalar {scored[0]}" if scored else ""))
    return wanted


def _new_plan(group: Group, request: Request) -> Plan:
    if not request.rule.max_harm:
        raise BadInput(
            "a new review needs --max-harm: the share of broken answers that you accept, such as 0.25. "
            "For an oracle that is to act alone, give --max-error, such as 0.05"
        )
    scalar = _scalar(group, request)
    grading = grading_of(group, replace(request.rule, scalar=scalar))
    if not len(grading.overrides):
        raise BadInput("the oracle has agreed with the application on every consult, so there is nothing to review")
    plan = planned.new_plan(grading, secrets.token_hex(8), request.named_question)
    own_answer = request.query.read_options.own_answer
    return msgspec.structs.replace(plan, own_answer=own_answer[0]) if own_answer else plan


def _rules_to_store(group: Group) -> OutcomeRules | msgspec.UnsetType:
    return msgspec.UNSET if group.outcome_rules == DEFAULT_RULES else group.outcome_rules
