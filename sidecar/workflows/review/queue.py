"""Which consults a review asks about next, and where it stands. No I/O: labels are handed in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from sidecar.core.effect import CANNOT_TELL, effect_of, truth_of
from sidecar.core.errors import Exit
from sidecar.core.labels import Vocabulary
from sidecar.core.question import Option
from sidecar.evaluation.evidence.cases import NONE, Ints
from sidecar.evaluation.grading import planned
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.ruling import Ruling, Verdict
from sidecar.evaluation.grading.verdict import rule_on, strata_ruled_on
from sidecar.evaluation.report import acting_alone, headlines

#: `labelling` and `ships` may have more cases to offer. The others are the end.
Stage = Literal["labelling", "ships", "does_not_help", "exhausted", "in_doubt"]


class Progress(NamedTuple):
    stage: Stage
    #: For whoever started the review. It names no answer.
    message: str
    #: It ships, and more labels might earn a better gate.
    can_go_on: bool = False


@dataclass(frozen=True)
class Queue:
    grading: Grading
    #: Under a gate in force: the cases whose outcomes its guard needs, newest first. None under a plan.
    marked: Ints | None = None

    @cached_property
    def ruling(self) -> Ruling:
        return rule_on(self.grading)

    @property
    def rows(self) -> Ints:
        """All that it could ask about."""
        rows = self.grading.group.pool if self.marked is None else self.marked
        assert rows is not None
        return self.grading.group.without_passed_over(rows)

    @property
    def labels(self) -> int:
        return int(self.grading.is_settled[self.rows].sum())

    def to_label(self) -> Iterator[int]:
        if self.marked is not None:
            return map(int, self.marked[~self.grading.is_settled[self.marked]])
        if self.ruling.verdict is Verdict.CANNOT_GRADE:
            return iter(())
        return planned.rows_to_label(strata_ruled_on(self.grading, self.ruling))

    @property
    def headline(self) -> str:
        worded = acting_alone.headline if self.grading.rule.acts_alone else headlines.headline
        return worded(self.grading, self.ruling)

    @cached_property
    def progress(self) -> Progress:
        has_more = next(self.to_label(), None) is not None
        if self.marked is not None:
            left = f"{len(self.marked) - self.labels:,} marked for review are left."
            return Progress("labelling", left) if has_more else Progress("exhausted", "All marked cases have a label.")
        acts_alone = self.grading.rule.acts_alone
        if self.ruling.shipped:
            words = acting_alone if acts_alone else headlines
            more = words.what_more_could_add(self.grading, self.ruling) if has_more else headlines.NOTHING_TO_ADD
            return Progress("ships", f"Enough: it ships. {more}", more != headlines.NOTHING_TO_ADD)
        if self.ruling.verdict.exit is Exit.NO:
            why = "it is wrong too often to act alone" if acts_alone else "it does not help"
            return Progress("does_not_help", f"Enough: {why}.")
        is_all_labelled = self.labels == len(self.rows)
        if not has_more and (self.ruling.verdict.is_in_doubt or not is_all_labelled):
            return Progress("in_doubt", "More labels cannot settle this. `sidecar grade` says what is in doubt.")
        if not has_more and not headlines.more_could_do(self.grading, self.ruling):
            return Progress("does_not_help", "Every case has a label, and more like them will not help.")
        if not has_more:
            return Progress("exhausted", "Every case has a label, and they are too few to tell. Newer consults may.")
        return Progress("labelling", "There are not yet enough labels to tell.")

    def truth_given(self, row: int, grader: str) -> Option | None:
        """This grader's label, if that is the one that stands."""
        group = self.grading.group
        if not self.grading.is_settled[row] or group.graders[group.grader[row]] != grader:
            return None
        truth: Option | None = group.label(group.answers.truth[row])
        return CANNOT_TELL if truth is None else truth

    def with_truths(self, truths: Mapping[int, tuple[Any, str | None]], vocabulary: Vocabulary) -> Self:
        """Takes a truth and its grader for each of some rows."""
        group = self.grading.group
        answers, labels, graders = group.answers, list(group.answers.labels), list(group.graders)
        effect, truth, grader = answers.effect.copy(), answers.truth.copy(), group.grader.copy()
        for row, (given, name) in truths.items():
            own, oracle = group.label(answers.own[row]), group.label(answers.oracle[row])
            found = truth_of(given, None, None, vocabulary)
            effect[row] = NONE if found is None else effect_of(own, oracle, found, vocabulary)
            truth[row] = NONE if found is None or found.answer is None else _place(labels, found.answer)
            grader[row] = _place(graders, name)
        answers = replace(answers, labels=labels, effect=effect, truth=truth)
        group = replace(group, answers=answers, grader=grader, graders=graders)
        return replace(self, grading=replace(self.grading, group=group))


def _place(values: list[Any], value: Any) -> int:
    """As answers, true and 1 differ."""
    typed = [(type(each), each) for each in values]
    if (type(value), value) not in typed:
        values.append(value)
        return len(typed)
    return typed.index((type(value), value))
