"""How each gate in force is doing, for programs and in one line."""

import shlex
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from sidecar.core.errors import Exit
from sidecar.core.gate import LimitName
from sidecar.core.guard import BAR
from sidecar.core.outcome import OutcomeRules, ambiguity_note
from sidecar.core.question import subject
from sidecar.core.state import Blindness, State
from sidecar.core.text import count_of
from sidecar.core.withdrawal import GateName, Harm, Withdrawal, minute
from sidecar.workflows.watch.blindness import BlindSpell
from sidecar.workflows.watch.skew import ClockSkew


class Words(NamedTuple):
    """What one job calls things."""

    #: Of a case that counts against the gate; and a verb for that.
    bad: str
    erred: str
    #: The cases of which its limit is a share.
    decided: str
    #: What it gives when it fires.
    fired: str
    unfit: str
    idle: str


_WORDS: dict[LimitName, Words] = {
    "max_harm": Words(
        "broken", "broke", "known to be fixed or broken", "override", "the own answers stand", "with no override yet"
    ),
    "max_error": Words(
        "wrong", "was wrong on", "checked", "answer", "it acts on no case", "with no answer of its own yet"
    ),
    "max_disagreement": Words(
        "disagreements", "disagreed on", "judged", "answer", "every case is passed on", "with no case taken yet"
    ),
}


class Sample(msgspec.Struct, frozen=True):
    """The cases on which a gate fired, and that were set aside for people or for a mirror."""

    fixed: int
    broken: int
    pending: int


class GateReport(msgspec.Struct, frozen=True, kw_only=True):
    decision: str
    #: Only under `questions`.
    question: str | None
    oracle: str
    id: str
    state: State
    #: Why it does not fit, and why harm would not show. Both may hold, though the state names one.
    misfit: str | None
    blindness: Blindness | None
    #: What a person should do, if anything.
    next: str | None
    applied: int
    broken_overrides: int
    fixed: int
    broken: int
    pending: int
    #: Cases whose outcome should have come by now.
    overdue: int
    #: Pending cases that are younger than `outcome_due_days`. The state says nothing of them.
    not_due: int
    outcome_due_days: float
    neither: int
    undetermined: int
    evidence: float
    bar: int = BAR
    max_harm: float
    #: Only for a gate that ignores the own answer: which limit that is, and any oracle that it has to agree with.
    rule: LimitName | msgspec.UnsetType = msgspec.UNSET
    agree_with: str | msgspec.UnsetType = msgspec.UNSET
    sample: Sample | msgspec.UnsetType = msgspec.UNSET
    #: The fewest further broken overrides that would withdraw it.
    harm_to_withdrawal: int
    #: While outcomes are overdue: the time of the override from which harm would not have shown.
    blind_since: datetime | None
    #: Times when it was blind, and then ceased to be. Harm in them may never have shown.
    past_blind_spells: int
    last_blind_spell: BlindSpell | None
    override_rate: float | None
    band: tuple[float, float] | None
    out_of_band: bool
    withdrawal: Withdrawal | None
    #: The run that would have withdrawn it, had the pending cases not counted as fixed.
    harm_without_pending: Harm | None
    #: Only if they make it blind: overdue inputs that count as repeats of their keys.
    overdue_repeats: int | msgspec.UnsetType = msgspec.UNSET
    #: Only if the watcher, or the sidecar of the newest consult, could not read withdrawals.
    withdrawals_error: str | msgspec.UnsetType = msgspec.UNSET
    #: Only if the gate file names any.
    outcome_rules: OutcomeRules | msgspec.UnsetType = msgspec.UNSET
    #: False while replicas may go on applying a gate whose guard has fired.
    is_stored: bool
    #: Overrides that it applied well after its withdrawal, and the latest that other gates applied.
    applied_while_withdrawn: int
    applied_by_other_gates: int
    #: Only if some of the log could not be read. The figures are of the rest.
    is_partly_read: Literal[True] | msgspec.UnsetType = msgspec.UNSET
    #: Only if there are any: keyed `correct`s that may have meant their key's next consult.
    ambiguous_outcomes: int | msgspec.UnsetType = msgspec.UNSET
    #: Only if there are any: outcomes for pending overrides that name none of the decision's `questions`.
    outcomes_without_question: int | msgspec.UnsetType = msgspec.UNSET

    @property
    def name(self) -> GateName:
        return GateName(self.decision, self.oracle, self.id)

    @property
    def subject(self) -> str:
        return subject(self.decision, self.question)

    @property
    def cases(self) -> int:
        return self.fixed + self.broken + self.pending + self.neither

    @property
    def words(self) -> Words:
        return _WORDS[self.rule or "max_harm"]

    @property
    def counts(self) -> str:
        """What it has done, to follow "In all,"."""
        if self.sample and self.agree_with:
            said = f"it answered for {self.agree_with} {count_of(self.applied, 'time')}."
            said += f" Of {count_of(self.cases, 'sampled case')}, {self.sample.fixed:,} agreed,"
            escalated = self.fixed - self.sample.fixed
            return f"{said} {self.broken:,} disagreed, {escalated:,} escalated, {self.pending:,} pending"
        if self.sample:
            right, wrong, pending = msgspec.structs.astuple(self.sample)
            said = f"it acted alone {count_of(self.applied, 'time')}."
            said += f" Of {count_of(right + wrong + pending, 'case')} set aside for people, it had {right:,} right"
            said += f" and {wrong:,} wrong, with {pending:,} pending"
            others = self.fixed - right, self.broken - wrong
            said += f". Of the others, {others[0]:,} were reported right and {others[1]:,} wrong" * any(others)
        else:
            said = f"{self.applied:,} applied" + f" in {count_of(self.cases, 'case')}" * (self.cases < self.applied)
            said += f": {self.fixed:,} fixed, {self.broken:,} broken, {self.pending:,} pending"
        said += f", {self.neither:,} neither" * bool(self.neither)
        return said + f" ({self.undetermined:,} undetermined, taken at their worst)" * bool(self.undetermined)

    @property
    def caveats(self) -> str:
        """What the state leaves unsaid, as sentences to append."""
        # Unless every case that it acted on has an outcome, those that have one may be complaints.
        known = self.sample if self.sample and self.rule == "max_error" and self.pending else self
        said, decided = "", known.fixed + known.broken
        if not self.withdrawal and known.broken > self.max_harm * decided:
            share = f"{known.broken / decided:.1%} of the {count_of(decided, 'case')} {self.words.decided}"
            said += f" It {self.words.erred} {share}, which is OVER ITS LIMIT of {self.max_harm * 100:g}%."
        if self.state == "holding" and self.not_due:
            said += f" Holding speaks only of cases older than {self._days_due}:"
            said += f" {self.not_due:,} of the pending {'is' if self.not_due == 1 else 'are'} not yet due."
        if self.outcomes_without_question:
            said += f" Its guard IGNORES {self.ignored_outcomes}."
        return said

    @property
    def ignored_outcomes(self) -> str:
        outcomes = count_of(self.outcomes_without_question or 0, "outcome")
        return f"{outcomes} whose `question` is missing or is none of this decision's"

    def __str__(self) -> str:
        words = self.words
        line = f"{self.subject} ({self.oracle}, gate {self.id}): {self.verdict}."
        line += f" In all, {self.counts}." * bool(self.applied or self.cases)
        if self.outcome_rules:
            line += f" Outcomes are chosen by {shlex.join(self.outcome_rules.flags)}."
        if self.broken_overrides > self.broken:
            line += f" With repeats, it {words.erred} {self.broken_overrides:,}."
        if self.applied_while_withdrawn:
            line += f" Some replica STILL APPLIED it {self.applied_while_withdrawn:,} times after its withdrawal."
        if self.applied_by_other_gates:
            line += (
                f" The last {self.applied_by_other_gates:,} {words.fired}s were by another gate, which is not watched."
            )
        if self.state in ("holding", "idle"):
            line += f" {self.harm_to_withdrawal:,} more {words.bad} in a row would withdraw it."
        line += self.caveats
        if spell := self.last_blind_spell:
            before = self.past_blind_spells - 1
            earlier = f", and {'once' if before == 1 else f'{before:,} times'} before" * bool(before)
            line += f" It was blind from {minute(spell.began)} to {minute(spell.ended)}{earlier}."
        if self.out_of_band and self.band and self.override_rate is not None:
            line += (
                f" It fires on {self.override_rate:.1%} of consults, outside {self.band[0]:.1%} to {self.band[1]:.1%}."
            )
        if self.ambiguous_outcomes:
            line += f" {ambiguity_note(self.ambiguous_outcomes)}"
        return f"{line} Next: {self.next}" if self.next else line

    @property
    def verdict(self) -> str:
        """The state, and its cause."""
        if withdrawal := self.withdrawal:
            if not self.is_stored:
                return f"HARMFUL, and no withdrawal is known to be stored: {withdrawal.harm}"
            return f"WITHDRAWN at {minute(withdrawal.ts)}: {withdrawal.harm or 'its file cannot be read'}"
        if self.misfit:
            return f"UNFIT, so {self.words.unfit}: {self.misfit}"
        if self.blindness:
            return f"BLIND, so harm would not show: {self._why_blind}"
        return f"idle, {self.words.idle}" if self.state == "idle" else "holding"

    @property
    def _days_due(self) -> str:
        if self.agree_with:
            return count_of(round(self.outcome_due_days * 1440), "minute")
        return f"{self.outcome_due_days:g} day{'s' * (self.outcome_due_days != 1)}"

    @property
    def _why_blind(self) -> str:
        days, erred = self._days_due, self.words.erred
        outcome = (
            f"answer from the model of {self.agree_with} that it was measured against" if self.agree_with else "outcome"
        )
        if self.blindness == "repeats" and self.overdue_repeats:
            hidden = f"{self.overdue_repeats:,} inputs have no {outcome} after {days}"
            return f"{hidden}, but their keys make only {count_of(self.cases, 'case')}"
        return {
            "overdue": f"{self.overdue:,} case{' has' if self.overdue == 1 else 's have'} no {outcome} after {days}",
            "no_outcome_yet": (
                f"{self.agree_with or 'nobody'} has checked {'none' if self.agree_with else 'any'} of its answers yet"
                if self.rule
                else "no override has an outcome yet"
            ),
            "repeats": f"it {erred} {self.broken_overrides:,} answers, which count as {self.broken:,} by key or input",
            "unread": self.withdrawals_error or "part of the log is unread",
        }[self.blindness or "unread"]


class Pass(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    gates: list[GateReport]
    #: What could not be read or stored. The figures are of the rest.
    errors: list[str]
    torn_lines: int
    #: In Unix seconds.
    newest_record: float | None
    #: The errors that name archived segments which stay unreadable, as in cold storage, and the number of segments.
    refusals: list[str] = []
    refused_segments: int = 0
    #: Within the last day. It is no error.
    clock_skew: ClockSkew | None = None

    @property
    def exit(self) -> Exit:
        states = {gate.state for gate in self.gates}
        if "withdrawn" in states:
            return Exit.NO
        if self.errors:
            return Exit.BAD_INPUT
        # An empty log is more likely the wrong one than a quiet one.
        is_unknown = states & {"unfit", "blind"} or (states and self.newest_record is None)
        return Exit.DEFERRED if is_unknown else Exit.YES
