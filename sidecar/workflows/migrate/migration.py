"""One migration, step by step: what to ask, then for each question its plan, its labels and its verdict."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import numpy as np

from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.gate_file import GateFile
from sidecar.core.plan import Plan
from sidecar.core.records import outcome_lines
from sidecar.evaluation.evidence.cases import NONE, Group, key_hash
from sidecar.evaluation.evidence.sources import Source, open_source, require_logs
from sidecar.evaluation.grading import by_answer, planned
from sidecar.evaluation.grading.compare import Change, change
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import GRID, NEAR_ONE, Rule
from sidecar.evaluation.grading.ruling import Cause, Ruling, Verdict
from sidecar.evaluation.grading.selection_bias import labels_follow_the_oracle
from sidecar.evaluation.grading.verdict import grading_of, rule_on
from sidecar.evaluation.report.headlines import more_could_do
from sidecar.evaluation.report.values import Report, build_report
from sidecar.store import segments
from sidecar.store.plans import PlanStore
from sidecar.store.writer import LogWriter
from sidecar.workflows.backfill import Work, calls_for, still_to_do
from sidecar.workflows.estimates import batch_cost, cost_per_1000
from sidecar.workflows.inputs import logged_inputs, outcomes_to_carry
from sidecar.workflows.migrate.history import History
from sidecar.workflows.migrate.planning import blocks_to_add, period_ends
from sidecar.workflows.migrate.succession import Inherited, Succession
from sidecar.workflows.resending import narrowed


class Past(NamedTuple):
    """What the old model's rows of one question leave to the successor."""

    own_version: str | None
    #: In microseconds. Labels from before a withdrawal would outweigh the harm that led to it.
    withdrawn_at: int | None
    plan: Plan | None
    period_ends: Sequence[int]
    #: Which rows have a label depends on another model's answers, so labels count only in a plan's order.
    needs_plan: bool
    #: Who gave most of them.
    grader: str | None
    #: Behind a gate: the hashes of the consults that reach it, and a name for the gates that pass them on.
    reaching: frozenset[int] | None = None
    after: str | None = None

    def covers(self, id: str, history: History) -> bool:
        at = history.time_of(id)
        return (
            history.own_versions.get(id, self.own_version) == self.own_version
            and (self.reaching is None or key_hash(id) in self.reaching)
            and (self.withdrawn_at is None or at > self.withdrawn_at)
            and (not self.period_ends or at <= max(self.period_ends))
        )


@dataclass(frozen=True)
class Result:
    inherited: Inherited
    past: Past
    report: Report
    gate_file: GateFile | None
    change: Change | None
    #: Cases fixed less cases broken, as a share of all cases. None where the labels do not tell.
    old_gain: float | None
    new_gain: float | None
    #: In place of those, for gates that act alone: the share of cases that each takes.
    old_coverage: float | None
    new_coverage: float | None
    #: A review has cases to ask about, and their labels could earn a gate.
    lacks_labels: bool


class Migration:
    def __init__(
        self, succession: Succession, inherited: Sequence[Inherited], sources: Sequence[str], *, whole_log: bool
    ) -> None:
        """Reads the log, and writes nothing."""
        self.succession, self.inherited, directory = succession, inherited, succession.settings.log.directory
        self._sources = list(dict.fromkeys([*[str(directory)] * (directory.is_dir() or not sources), *sources]))
        self.asked = narrowed(succession.decision, [each.question.id for each in inherited])
        require_logs(self._sources)
        with segments.gathered(self._sources) as paths:
            self._history = History.read(paths, self.asked, succession.old.name)
            if not self._history.times:
                raise BadInput(f"there is no consult of decision {self.asked.name} in {', '.join(self._sources)}")
            self._pasts = {each.question.id: self._past(each) for each in inherited}
            self._scopes = {
                id: past._replace(period_ends=()) if whole_log else past for id, past in self._pasts.items()
            }
            inputs, self.notes = logged_inputs(paths, self.asked)
            self.inputs = [i for i in inputs if any(s.covers(i.id, self._history) for s in self._scopes.values())]
            for each in self.inputs:
                each.request(self.asked)
            self.to_do: list[Work] = still_to_do(self.inputs, paths, self.asked, succession.new, counts_live=True)
            self.cost = batch_cost(succession.new, len(self.to_do), self.calls, paths, self.asked)
        self._sources = list(dict.fromkeys([str(directory), *self._sources])) if self.to_do else self._sources
        if any(past.withdrawn_at for past in self._pasts.values()):
            self.notes.append("An old gate was withdrawn, so its successor is earned on later consults alone.")
        if any(past.after for past in self._pasts.values()):
            self.notes.append(
                f"Only the cases that the gates before {succession.old.name} pass on are asked and graded."
            )

    @property
    def after(self) -> str | None:
        """The gates that chose the inputs, unless some question takes them all."""
        names = [past.after or "" for past in self._pasts.values()]
        return ",".join(names) if all(names) else None

    def costs_per_1000(self) -> dict[str, float | None]:
        old, new, gate = self.succession.old, self.succession.new, self.inherited[0].gate
        models = {"old": (old, gate.models[0] if gate and gate.models else old.model), "new": (new, new.model)}
        with segments.gathered(self._sources if old.price or new.price else []) as paths:
            return {side: cost_per_1000(*each, paths, self.asked) for side, each in models.items()}

    @property
    def calls(self) -> int:
        return calls_for(self.to_do, self.asked, self.succession.new)

    @property
    def tokens(self) -> int | None:
        each = self._history.tokens_per_row
        return None if each is None else round(each * len(self.to_do))

    def conclude(self, writer: LogWriter) -> list[Result]:
        """The plan is stored before any label is carried over, or `grade` could take them for a random sample."""
        with segments.gathered(self._sources) as paths:
            self._history = History.read(paths, self.asked, self.succession.old.name)
        for each in self.inherited:
            with self._read(each) as source:
                group = self._new_group(source, each)
                self._store_plan(group, each)
                backfilled = {row.id for row in group.examples(np.flatnonzero(group.times == NONE).tolist())}
                options = each.query().inheriting(group.outcome_rules).read_options
                skipped = {row.id for row in self.inputs if each.question.id in row.skipped}
                carried = outcomes_to_carry(source.segments, each.question, options, backfilled, skipped)
            if carried and not writer.append(outcome_lines(carried, time.time())):
                raise BadInput(f"cannot write to {writer.directory}")
        writer.sync()
        return [self._result(each) for each in self.inherited]

    @contextmanager
    def _read(self, inherited: Inherited, *, in_segment: bool = False) -> Iterator[Source]:
        query = replace(inherited.query(in_segment=in_segment), configured_log=self.succession.settings.log)
        with open_source(self._sources, query) as source:
            yield source

    def _past(self, inherited: Inherited) -> Past:
        gate, history = inherited.gate, self._history
        own_version = next(reversed(history.own_versions.values()))
        if gate and gate.measured and gate.own_version in history.own_versions.values():
            own_version = gate.own_version
        with self._read(inherited) as source:
            old, new = self._old_group(source, inherited, own_version), self._new_groups(source, inherited)
            others = [g for g in source.groups if g.id.own_version == own_version and all(g is not n for n in new)]
            since = old.probation.since if old else None
            graders = Counter(g.graders[code] for g in others for code in g.grader[g.labelled].tolist())
            asked = inherited.question.measurement_key(self.succession.new)._replace(own_version=own_version)
            if (reach := source.reach(asked)) and not reach.reaches.any():
                cause = f"the log has no case of {inherited.question} that {reach.place.gated} is known to pass on"
                raise BadInput(". ".join([cause, *source.unreached[-1:]]))
            return Past(
                own_version,
                withdrawn_at=round(since.timestamp() * 1e6) if since else None,
                plan=old.plan if old else None,
                period_ends=period_ends(old, history.times_of(old)) if old else (),
                needs_plan=bool(old and old.plan) or any(map(labels_follow_the_oracle, others)),
                grader=max(graders, key=graders.__getitem__, default=None),
                reaching=frozenset(reach.ids.tolist()) if reach else None,
                after=reach.place.name if reach else None,
            )

    def _old_group(self, source: Source, inherited: Inherited, own_version: str | None) -> Group | None:
        old, gate = self.succession.old, inherited.gate
        fitting = [g for g in source.groups if gate and g.id.oracle == old.name and not gate.misfit(g.id)]
        groups = fitting or ([] if old is self.succession.new else source.asked_now(inherited.question, old))
        return max((g for g in groups if g.id.own_version == own_version), key=len, default=None)

    def _new_groups(self, source: Source, inherited: Inherited) -> list[Group]:
        return source.asked_now(msgspec.structs.replace(inherited.question, gates={}), self.succession.new)

    def _new_group(self, source: Source, inherited: Inherited) -> Group:
        own_version = self._pasts[inherited.question.id].own_version
        groups = [group for group in self._new_groups(source, inherited) if group.id.own_version == own_version]
        if not groups:
            raise BadInput(
                " ".join(
                    [
                        f"{self.succession.new.model} has answered no consult of {inherited.question}.",
                        *self.notes,
                        *source.unreached,
                    ]
                )
                + " A `mirror` gets it live cases, even where the log keeps no inputs."
            )
        if len(groups) > 1:
            models = ", ".join(str(group.id.model) for group in groups)
            raise BadInput(f"the successor has answered as several models, so name one of them with --to: {models}")
        return groups[0]

    def _store_plan(self, group: Group, inherited: Inherited) -> None:
        past, plan, times = self._pasts[inherited.question.id], group.plan, self._history.times_of(group)
        if plan is None and not past.needs_plan:
            return
        thresholds = past.plan.thresholds if past.plan and past.plan.thresholds not in (GRID, NEAR_ONE) else ()
        # Thresholds by share are the old model's scores.
        thresholds = () if inherited.rule.acts_alone else thresholds
        grading = grading_of(group, inherited.rule if plan else replace(inherited.rule, thresholds=thresholds))
        overrides = grading.overrides
        if past.withdrawn_at:
            overrides = overrides[times[overrides] > past.withdrawn_at]
        seed = plan.seed if plan else past.plan.seed if past.plan else secrets.token_hex(8)
        store = PlanStore([*segments.logs_below(self._sources), str(self.succession.settings.log.directory)])
        for block in blocks_to_add(group, overrides, times, past.period_ends, seed):
            ids = tuple(example.id for example in group.examples(block.tolist()))
            if plan:
                store.extend(plan, ids, datetime.now(UTC))
                plan = msgspec.structs.replace(plan, pool=plan.pool + ids)
            else:
                plan = planned.new_plan(grading, seed, inherited.question.name)
                store.add(plan := msgspec.structs.replace(plan, pool=ids, folder=secrets.token_hex(8)))

    def _result(self, inherited: Inherited) -> Result:
        past = self._pasts[inherited.question.id]
        with self._read(inherited, in_segment=True) as source:
            old, new = self._old_group(source, inherited, past.own_version), self._new_group(source, inherited)
            changed = change(old, new) if old else None
            if past.withdrawn_at:
                later = np.flatnonzero(self._history.times_of(new) > past.withdrawn_at)
                if not len(later):
                    raise BadInput(f"the gate of {inherited.question} was withdrawn, and there is no later consult yet")
                failures = new.failures.among(self._history.times_of(new, failed=True) > past.withdrawn_at)
                new = replace(new.take(later), failures=failures)
            hidden, is_mirror = self._hidden(new, inherited), self.succession.new.name in self.asked.mirrors
            # A mirror's cases are drawn by hash, hidden ones too, so on their own they stand for all the traffic.
            if is_mirror and len(live := np.flatnonzero(new.times != NONE)) and hidden:
                report = build_report(grading_of(new, inherited.rule))
                if not (report.gate and _holds_at_worst(report, hidden)):
                    new, hidden = replace(new.take(live), failures=new.failures.among(new.failures.times != NONE)), 0
            grading, ruling = self._ruled_on(new, inherited)
            report = build_report(grading, ruling)
            if report.gate and not _holds_at_worst(report, hidden):
                headline = (
                    f"Nothing ships. The log hides {hidden:,} inputs, so the successor was not asked about them, and "
                    "they could take it over the limit. Give it a `mirror`, which asks about live cases."
                )
                report = msgspec.structs.replace(report, verdict=Verdict.CENSORED, gate=None, headline=headline)
            file = report.gate_file(inherited.terms.spelling, new.outcome_rules) if report.gate else None
            is_short = ruling.cause is Cause.TOO_FEW_LABELS or (
                new.plan is None and not new.labelled[grading.overrides].all() and ruling.verdict is not Verdict.SHIP
            )
            return Result(
                inherited,
                past,
                report,
                file,
                changed,
                old_gain=_gain(old, inherited.gate, inherited) if old and not past.withdrawn_at else None,
                new_gain=_gain(new, file.gate, inherited) if file else None,
                old_coverage=_coverage(old, inherited.gate) if old else None,
                new_coverage=report.gate.coverage if report.gate else None,
                lacks_labels=(is_short and more_could_do(grading, ruling))
                or (ruling.cause is Cause.NEWEST_LOOK_HARMFUL),
            )

    def _ruled_on(self, group: Group, inherited: Inherited) -> tuple[Grading, Ruling]:
        """Backfilled rows have no times, so the guard sees a recent turn only once they have their consults'."""
        ruling = rule_on(grading := grading_of(group, inherited.rule))
        if not ruling.shipped:
            return grading, ruling
        order = np.argsort(times := self._history.times_of(group), kind="stable")
        same_grid = replace(inherited.rule, thresholds=tuple(grading.tested))
        guarded = rule_on(dated := grading_of(replace(group.take(order), times=times[order]), same_grid))
        has_turned = guarded.cause in (Cause.TURNED_HARMFUL, Cause.NEWEST_LOOK_HARMFUL)
        return (dated, guarded) if has_turned else (grading, ruling)

    def _hidden(self, group: Group, inherited: Inherited) -> int:
        """How many consults the successor could not be asked about."""
        assert group.join_keys
        scope, answered = self._scopes[inherited.question.id], set(group.join_keys().answered["id"].tolist())
        # An input may have been erased, or have aged out, since it was asked about.
        answered = {self._history.sources.get(id, id) for id in answered}
        return sum(scope.covers(id, self._history) and key_hash(id) not in answered for id in self._history.hidden)


def _holds_at_worst(report: Report, hidden: int) -> bool:
    """With each hidden input taken for a broken answer."""
    assert report.gate
    gate, limit = report.gate, min(row.limit for row in report.thresholds)
    scale = (gate.overrides + gate.unlabelled) / gate.overrides
    return not hidden or gate.broken * scale + hidden < limit * ((gate.broken + gate.fixed) * scale + hidden)


def _coverage(group: Group, gate: Gate | None) -> float | None:
    return Grading(group, Rule(gate.scalar)).coverage(gate) if gate and gate.terms.acts_alone else None


def _gain(group: Group, gate: Gate | None, inherited: Inherited) -> float | None:
    if gate is None or gate.terms.acts_alone or not group.labelled_rows:
        return None
    grading = Grading(group, replace(inherited.rule, scalar=gate.scalar))
    if group.pool is None:
        return None if labels_follow_the_oracle(group) else grading.on_rows(gate).net / group.labelled_rows
    firing = [stratum for stratum in by_answer.split(grading) if len(stratum.pooled(gate))]
    if not all(len(stratum.counted(gate)) for stratum in firing):
        return None
    return sum(planned.gain(stratum, gate).estimate for stratum in firing)
