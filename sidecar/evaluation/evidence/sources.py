"""From what the command line names to groups of rows: logs, users' files, or both."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from sidecar.config.settings import LogSettings, OracleSettings, QuestionSettings
from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.core.labels import text_of
from sidecar.core.measurement import KeyPart, MeasurementKey
from sidecar.core.outcome import DEFAULT_RULES, OutcomeRules
from sidecar.core.plan import Plan
from sidecar.core.tags import tag_in
from sidecar.core.text import printable
from sidecar.core.withdrawal import Withdrawals
from sidecar.evaluation.evidence.cases import Group
from sidecar.evaluation.evidence.erased_tags import with_erased_at_worst
from sidecar.evaluation.evidence.extras import ANSWERS, NOTHING, Spending, Wanted
from sidecar.evaluation.evidence.fixture import ABOUT, Fixture
from sidecar.evaluation.evidence.from_files import read_files
from sidecar.evaluation.evidence.from_fixture import read_fixture
from sidecar.evaluation.evidence.from_log import Mirrored, mirrored_in, read_log
from sidecar.evaluation.evidence.loading import build_group
from sidecar.evaluation.evidence.log_join import FOR_GRADING, FOR_LISTING, WITH_TAGS, Detail, JoinedLog, joined_log
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.pool import check_own_answer, plan_for, with_plan
from sidecar.evaluation.evidence.reach import Cascades, Reach, grade_first, reach_in, reaching
from sidecar.evaluation.evidence.selection import ORACLE_ANSWER, selection_in
from sidecar.evaluation.tables.columns import Condition, Shape
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.store import segments
from sidecar.store.object_store import is_local
from sidecar.store.plans import PlanStore
from sidecar.store.segments import logs_below
from sidecar.store.withdrawals import WithdrawalStore

G = TypeVar("G", bound=Group)

_RECORD = re.compile(rb'(^|\n)(\xef\xbb\xbf)?\{"v": ?\d+, ?"type": ?"(consult|outcome|probe)"')


@dataclass(frozen=True)
class Query:
    shape: Shape = field(default_factory=Shape)
    scalar: str | None = None
    #: Picks a model among several, and names the one that rows leave unsaid.
    model: str | None = None
    decision: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    #: False for a comparison, which needs neither an own answer nor a score.
    is_for_a_gate: bool = True
    #: It may hold withdrawals and plans beside those of the sources, and may require that they be read.
    configured_log: LogSettings | None = None
    #: Keep the rows from before a withdrawal, to look into it. They never ship.
    with_withdrawn: bool = False
    #: Take the outcomes as they are, even if a review chose which there are.
    without_plan: bool = False
    wanted: Wanted = NOTHING
    #: Picks a question among several, and names the one that rows leave unsaid.
    question: str | None = None
    #: With these, a later oracle has only the rows that reach it.
    cascades: Cascades | None = None

    def about(self, question: QuestionSettings) -> "Query":
        return replace(self, decision=question.decision, question=question.name)

    def inheriting(self, rules: OutcomeRules) -> "Query":
        """With these rules for outcomes, wherever the command line names none."""
        columns = ("grader", self.shape.mapping.get("grader"))
        graders = tuple(str(each._replace(column="grader")) for each in self.shape.where if each.column in columns)
        return replace(self, read_options=replace(self.read_options, graders=graders, inherited=rules))

    def under(self, plan: Plan) -> "Query":
        options = self.read_options.acting_alone() if plan.acts_alone and self.is_for_a_gate else self.read_options
        return replace(self, read_options=options).inheriting(plan.outcome_rules or DEFAULT_RULES)

    @property
    def reading(self) -> tuple[OutcomeRules, bool]:
        """All that a plan can change."""
        return self.read_options.outcome_rules, self.read_options.acts_alone


@dataclass(frozen=True)
class Source:
    groups: list[Group]
    scalar: str
    summary: ReadSummary
    #: The log's segments, if a log was read.
    segments: Sequence[Path]
    mirrored: Sequence[Mirrored] = ()
    #: For an oracle of a log that is behind a gate, for as long as the source is open.
    reach: Callable[[MeasurementKey], Reach | None] = lambda _: None
    #: Why a later oracle's group is not here.
    unreached: Sequence[str] = ()

    def only_group(self, needed_for: str, flag: str = "--where") -> Group:
        if not self.groups:
            raise BadInput(". ".join([f"{needed_for} found no row with an oracle answer", *self.unreached[-1:]]))
        if len(self.groups) > 1:
            listed = "".join(f"\n  {group.id} ({group.labelled_rows:,} rows with an outcome)" for group in self.groups)
            raise BadInput(f"{needed_for} needs exactly one group; pick one with {flag} NAME=VALUE:{listed}")
        return self.groups[0]

    def asked_now(self, question: QuestionSettings, oracle: OracleSettings) -> list[Group]:
        """The groups whose consults asked what the settings would ask now."""
        asked = question.measurement_key(oracle)
        ignoring: tuple[KeyPart, ...] = ("own_version",) if asked.model else ("own_version", "model")
        groups = [g for g in self.groups if not g.id.difference(asked, aliases=g.oracle_names, ignoring=ignoring)]
        gate = question.gates.get(oracle.name)
        return [group for group in groups if gate and not gate.misfit(group.id)] or groups


def is_fixture(source: str) -> bool:
    return is_local(source) and (Path(source) / ABOUT).is_file()


def is_log(source: str) -> bool:
    """An address, a directory, a segment, or what `sidecar log --json` printed; not a user's own file."""
    path = Path(source)
    if is_fixture(source):
        return False
    if not is_local(source) or not path.is_file() or segments.is_own(path):
        return True
    with segments.open_segment(path) as file:
        try:
            return bool(_RECORD.search(file.read(2**16)))
        except segments.DAMAGE:
            return False


def require_logs(sources: Sequence[str]) -> None:
    if files := [source for source in sources if not is_log(source)]:
        raise BadInput(f"{files[0]} is not a log; `sidecar backfill` turns a file of rows into one")


@contextmanager
def open_source(sources: Sequence[str], query: Query) -> Iterator[Source]:
    """A plan has its own way to read rows, and is found only by its group. Where that differs, they are read again."""
    with ExitStack() as stack:
        asked = query.inheriting(query.read_options.inherited)
        readings = {asked.reading: (first := stack.enter_context(_read(sources, asked)))}
        source, groups = first, []
        for group in first.groups:
            planned = query.under(group.plan) if group.plan else asked
            if planned.reading not in readings:
                source = readings[planned.reading] = stack.enter_context(_read(sources, planned))
            again = readings[planned.reading]
            groups.append(group if again is first else next(each for each in again.groups if each.id == group.id))
        yield replace(source, groups=groups)


@contextmanager
def _read(sources: Sequence[str], query: Query) -> Iterator[Source]:
    logs = [source for source in sources if is_log(source)]
    files = [Path(source) for source in dict.fromkeys(sources) if source not in logs and not is_fixture(source)]
    groups: list[Group] = []
    mirrored: list[Mirrored] = []
    summary, scalar, paths, log = ReadSummary(), query.scalar, [], None
    period, selection = (query.since, query.until), selection_in(query.shape)
    if not files and query.wanted.column and not query.wanted.tag:
        raise BadInput(f"--by {query.wanted.by}: on a log or a fixture it takes tags.NAME, {', '.join(ANSWERS)}")
    with ExitStack() as stack:
        if files:
            loaded, scalar = read_files(
                files,
                query.shape,
                scalar,
                query.read_options,
                summary,
                needs_score=query.is_for_a_gate,
                period=period,
                wanted=query.wanted,
            )
            groups = [build_group(rows, query.read_options) for rows in loaded]
            _count_coverage(groups, summary, acts_alone=query.read_options.acts_alone)
            name_the_model(groups, query.model, summary)
            if query.is_for_a_gate:
                refuse_one_sided_scores(groups, scalar)
        for fixture in filter(is_fixture, dict.fromkeys(sources)):
            if any(period) or query.shape.where:
                raise BadInput("a fixture is one group, and keeps no times, so it takes no --since, --until or --where")
            loaded = read_fixture(Fixture.read(Path(fixture)), query.wanted, summary)
            groups += [build_group(rows, query.read_options) for rows in loaded]
        if logs:
            paths = stack.enter_context(segments.gathered(logs))
            check_for_logs(query, scalar, bool(files), logs, paths)
            log = stack.enter_context(joined_log(paths, query.read_options, detail=_detail(query)))
            summary.notes += log.notes
            loaded = read_log(log, period, query.question, selection, query.wanted, query.read_options, summary)
            logged = [build_group(rows, query.read_options) for rows in loaded]
            # Its columns would be kept beside the groups' own for as long as the source is open.
            del loaded
            if any(tag_in(condition.column) for condition in selection):
                logged = list(filter(len, map(with_erased_at_worst, logged)))
            mirrored = [each for each in mirrored_in(log) if query.decision in (None, each.decision)]
            groups += choose_groups(
                logged, [c for c in query.shape.where if c.column in MeasurementKey._fields], summary
            )
        for group in groups:
            group.id = group.id._replace(
                model=group.id.model or query.model, question=group.id.question or query.question
            )
            group.selection = selection
            # A gate needs the calls that gave the other answers too.
            if any(condition.column == ORACLE_ANSWER for condition in selection):
                group.spending = Spending()
        wanted = [Condition("model", query.model)] if query.model else []
        if query.decision and (logs or any(group.id.decision for group in groups)):
            wanted.append(Condition("decision", query.decision))
        if query.question:
            wanted.append(Condition("question", query.question))
        groups = choose_groups(groups, wanted, summary)
        if any(group.has_own_answers for group in groups):
            if left_out := sum(len(group) for group in groups if not group.has_own_answers):
                summary.counts["no_own_answer"] += left_out
            groups = [group for group in groups if group.has_own_answers]
        reach = cache(partial(_reach, log, query.cascades))
        groups, unreached = _in_their_places(groups, log, query.cascades, reach, summary)
        configured = query.configured_log
        places = [*logs_below(logs), *([str(configured.directory)] if configured else [])]
        if query.is_for_a_gate:
            withdrawals = WithdrawalStore.read_from(
                places, configured.why_withdrawals_required if configured else None
            ).known
            groups = [on_probation(group, withdrawals, query.with_withdrawn, summary) for group in groups]
        plans = [] if query.without_plan else PlanStore(places).read()
        groups = [with_plan(group, plan) if (plan := plan_for(group, plans)) else group for group in groups]
        for group in groups:
            group.notes += _reviewed_for_another(group, plans)
        for plan in filter(None, (group.plan for group in groups)):
            check_own_answer(plan, query.read_options.own_answer)
        summary.counts["unlabelled"] += sum(len(group) - group.labelled_rows for group in groups)
        yield Source(groups, scalar or SCALARS[0], summary, paths, mirrored, reach, unreached)


def _reach(log: JoinedLog | None, cascades: Cascades | None, key: MeasurementKey) -> Reach | None:
    if not (log and cascades and (place := cascades.place_of(key)) and place.after):
        return None
    return reach_in(log, place, key.own_version, cascades.settings)


def _in_their_places(
    groups: list[Group],
    log: JoinedLog | None,
    cascades: Cascades | None,
    reach_of: Callable[[MeasurementKey], Reach | None],
    summary: ReadSummary,
) -> tuple[list[Group], list[str]]:
    """Gives the groups that have a row left, and what to say of the others."""
    if cascades is None:
        return groups, []
    placed, unreached = [], []
    for whole in groups:
        group, notes = whole, list[str]()
        if not whole.candidates:
            notes += [] if whole.after else cascades.cautions_for_a_file(whole.id)
        elif log and (reach := reach_of(whole.id)):
            group, notes = reaching(whole, log, reach)
            summary.counts["filtered"] += len(whole) - len(group)
        if (place := cascades.place_of(whole.id)) and place.ungated:
            notes.append(grade_first(place, whole.id.oracle))
        if len(group):
            group.notes = [*notes, *group.notes]
            placed.append(group)
        else:
            unreached += notes
    summary.notes += unreached
    return placed, unreached


def _reviewed_for_another(group: Group, plans: Sequence[Plan]) -> list[str]:
    id = group.id
    if group.mirrors_an_override is None or group.plan or group.after or not id.decision or not id.oracle:
        return []
    reviewed = {
        key.oracle
        for key in (plan.measured_on for plan in plans)
        if key.decision == id.decision and key.question in (None, id.question)
    }
    command = shlex.join(["sidecar", "migrate", id.decision, "--to", id.oracle])
    return [
        f"A review chose labels among the overrides of {other}. `{command}` keeps them, and asks only for the gaps."
        for other in sorted(filter(None, reviewed - {id.oracle}))
    ]


def _count_coverage(groups: list[Group], summary: ReadSummary, *, acts_alone: bool) -> None:
    """A file gives no reason for a row, so its rows are told apart by their answers."""
    for group in groups:
        for name, among in (("agreed", ~group.answers.is_override), ("disagreed", group.answers.is_override)):
            labelled = int((among & group.labelled).sum())
            summary.cover(name if group.has_own_answers and not acts_alone else "answered", int(among.sum()), labelled)


def _detail(query: Query) -> Detail:
    reads_tags = query.wanted.tag or any(tag_in(condition.column) for condition in query.shape.where)
    quotes_agreements = query.wanted.listing or query.read_options.acts_alone
    return FOR_LISTING if quotes_agreements else WITH_TAGS if reads_tags else FOR_GRADING


def on_probation(group: G, withdrawals: Withdrawals, keeps_all: bool, summary: ReadSummary) -> G:
    """Good rows from before the harm would outweigh it, so a new gate is earned on later traffic alone."""
    group.probation = withdrawals.probation(group.id)
    if group.probation.since is None:
        return group
    later = group.rows_on_probation
    if keeps_all or not group.labelled[later].any():
        group.has_withdrawn_rows = len(later) < len(group)
        return group
    summary.counts["filtered"] += len(group) - len(later)
    return group.since_withdrawal()


def name_the_model(groups: Sequence[Group], model: str | None, summary: ReadSummary) -> None:
    """A file that names one model, perhaps by an alias, may be told which it really was."""
    named = {group.id.model for group in groups} - {None}
    if model and len(named) == 1 and model not in named:
        summary.notes.append(f"The rows name the model {named.pop()!r}; --model says that it was {model!r}.")
        for group in groups:
            group.id = group.id._replace(model=model)


def refuse_one_sided_scores(groups: Sequence[Group], scalar: str) -> None:
    for group in groups:
        if (favoured := group.class_scored_alone(scalar)) is not None:
            name = printable(text_of(group.label(favoured)), 40)
            raise BadInput(
                f"{scalar} is high for the answer {name!r} and low for the other, so it is the "
                "probability of one class "
                f"and not the score of the answer given. Use --probability-of {name}=COLUMN"
            )


def check_for_logs(query: Query, scalar: str | None, with_files: bool, logs: list[str], paths: list[Path]) -> None:
    if not paths:
        raise BadInput(f"there is no log segment in {', '.join(logs)}")
    if scalar not in (None, *SCALARS):
        raise BadInput(f"--scalar must be one of {', '.join(SCALARS)} for a log, not {scalar!r}")
    if not with_files and (query.shape.mapping or query.shape.join):
        raise BadInput("--map and --join are for files. To give a log its truths, use `sidecar outcomes FILE`")
    if not with_files and query.read_options.probability_of:
        raise BadInput("--probability-of is for files; a log holds the oracle's answer and its scores")
    known = (*MeasurementKey._fields, "grader", ORACLE_ANSWER)
    unknown = [c.column for c in query.shape.where if c.column not in known and not tag_in(c.column)]
    if unknown and not with_files:
        raise BadInput(f"--where {unknown[0]}: on a log it takes tags.NAME, {', '.join(known)}")


def choose_groups(groups: list[G], conditions: Sequence[Condition], summary: ReadSummary) -> list[G]:
    questions = {group.id.question for group in groups}

    def holds(condition: Condition, id: MeasurementKey) -> bool:
        value = getattr(id, condition.column)
        # Two questions may differ only in case.
        if condition.column == "question" and condition.value in questions:
            return (id.question == condition.value) != condition.negated
        # Reports show only the start of a fingerprint.
        return condition.holds(value and value[: len(condition.value)] if condition.column == "fingerprint" else value)

    chosen = []
    for group in groups:
        if all(holds(condition, group.id) for condition in conditions):
            chosen.append(group)
        else:
            summary.counts["filtered"] += len(group)
    if groups and not chosen:
        raise BadInput("no group is left after filtering; there are:" + "".join(f"\n  {group.id}" for group in groups))
    return chosen
