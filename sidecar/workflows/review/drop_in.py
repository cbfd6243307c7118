"""A review of drop-in consults, whose question is known only from the log."""

from dataclasses import dataclass, replace
from typing import Self

from sidecar.config.settings import LogSettings
from sidecar.core.errors import BadInput
from sidecar.core.records import ConsultRecord
from sidecar.evaluation.evidence.cases import Group
from sidecar.evaluation.evidence.sources import Query, Source, open_source, require_logs
from sidecar.evaluation.tables.shape import Condition
from sidecar.store.reading import consults_with_ids
from sidecar.workflows.review.opening import Request
from sidecar.workflows.review.tasks import Task


@dataclass(frozen=True, kw_only=True)
class DropInRequest(Request):
    log_settings: LogSettings
    oracle_name: str | None
    #: The question's wording, for the grader.
    instructions: str | None = None

    def completed(self) -> Self:
        """With its oracle and its question named, if the log leaves only one choice."""
        require_logs(self.sources)
        # With a stand-in, no group is left out for want of own answers.
        options = replace(self.query.read_options, own_answer=(None,))
        with open_source(self.sources, Query(read_options=options, is_for_a_gate=False, without_plan=True)) as source:
            asked = {(each.id.oracle, each.id.question) for each in source.groups if each.id.decision is None}
        if not asked:
            raise BadInput("give --decision NAME, since the log has no answered drop-in consult")
        fitting = [
            each for each in asked if self.oracle_name in (None, each[0]) and self.question_name in (None, each[1])
        ]
        if len(fitting) != 1:
            listed = "".join(sorted(f"\n  --oracle {oracle} --question {question}" for oracle, question in asked))
            raise BadInput(f"give --decision NAME, or one of the log's drop-in questions:{listed}")
        return replace(self, oracle_name=fitting[0][0], question_name=fitting[0][1])

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """They leave out a decision that asks the same oracle a question of the same name."""
        return Condition("oracle", self.oracle_name or ""), Condition("decision", "")

    @property
    def configured_log(self) -> LogSettings:
        return self.log_settings

    @property
    def named_question(self) -> str | None:
        return self.question_name

    def narrowed(self, *, is_guarding: bool) -> Query:
        shape = replace(self.query.shape, where=(*self.query.shape.where, *self.conditions))
        return replace(self.query, shape=shape, question=self.question_name, without_plan=self.starts_afresh)

    def group_in(self, source: Source) -> Group:
        group = source.only_group("sidecar review")
        # Having nothing to show a grader comes before any other fault.
        if first := next(consults_with_ids(source.segments, {group.examples([0])[0].id}), None):
            self.task(first)
        if not group.has_own_answers:
            raise BadInput(
                "these calls sent no Sidecar-Own-Answer, so there is nothing to weigh the oracle against. Say what the "
                "application would do without it: --own-answer ANSWER, or --own-abstains"
            )
        return group

    def task(self, consult: ConsultRecord) -> Task:
        assert self.question_name is not None
        return Task.of_drop_in(consult, self.question_name, self.instructions)
