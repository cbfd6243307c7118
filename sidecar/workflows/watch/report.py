"""How each gate in force is doing, for programs and in one line."""

import shlex
from typing import Literal

import msgspec

from sidecar.core.errors import Exit
from sidecar.core.guard import BAR
from sidecar.core.outcome import OutcomeRules, ambiguity_note
from sidecar.core.withdrawal import GateName, Withdrawal, minute
from sidecar.workflows.watch.skew import ClockSkew

State = Literal["holding", "withdrawn", "blind"]


class GateReport(msgspec.Struct, frozen=True, kw_only=True):
    decision: str
    oracle: str
    id: str
    state: State
    applied: int
    broken_overrides: int
    fixed: int
    broken: int
    pending: int
    neither: int
    undetermined: int
    evidence: float
    bar: int = BAR
    max_harm: float
    #: The fewest further broken overrides that would withdraw it.
    harm_to_withdrawal: int
    override_rate: float | None
    band: tuple[float, float] | None
    out_of_band: bool
    withdrawal: Withdrawal | None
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

    @property
    def name(self) -> GateName:
        return GateName(self.decision, self.oracle, self.id)

    def __str__(self) -> str:
        cases = self.fixed + self.broken + self.pending + self.neither
        counts = f"{self.applied:,} applied" + f" in {cases:,} case{'s' * (cases != 1)}" * (cases < self.applied)
        counts += f": {self.fixed:,} fixed, {self.broken:,} broken, {self.pending:,} pending"
        counts += f", {self.neither:,} neither" * bool(self.neither)
        counts += f" ({self.undetermined:,} undetermined, taken at their worst)" * bool(self.undetermined)
        line = f"{self.decision} ({self.oracle}, gate {self.id}): {self._verdict}. In all, {counts}."
        if self.outcome_rules:
            line += f" Outcomes are chosen by {shlex.join(self.outcome_rules.flags)}."
        if self.broken_overrides > self.broken:
            line += f" With repeats, it broke {self.broken_overrides:,}."
        if self.applied_while_withdrawn:
            line += f" Some replica STILL APPLIED it {self.applied_while_withdrawn:,} times after its withdrawal."
        if self.applied_by_other_gates:
            line += f" The last {self.applied_by_other_gates:,} overrides were by another gate, which is not watched."
        if not self.withdrawal:
            line += f" The guard is at {max(self.evidence, 1):,.0f} of {BAR:,};"
            line += f" {self.harm_to_withdrawal:,} more broken in a row would withdraw it."
        if self.out_of_band and self.band and self.override_rate is not None:
            line += (
                f" It fires on {self.override_rate:.1%} of consults, outside {self.band[0]:.1%} to {self.band[1]:.1%}."
            )
        if self.ambiguous_outcomes:
            line += f" {ambiguity_note(self.ambiguous_outcomes)}"
        return line

    @property
    def _verdict(self) -> str:
        if not (withdrawal := self.withdrawal):
            verdict = "BLIND, since no override has an outcome" if self.state == "blind" else "holding"
            return "NOT KNOWN, since part of the log is unread" if self.is_partly_read is True else verdict
        if not self.is_stored:
            return f"HARMFUL, and no withdrawal is known to be stored: {withdrawal.harm}"
        return f"WITHDRAWN at {minute(withdrawal.ts)}: {withdrawal.harm or 'its file cannot be read'}"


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
        return Exit.BAD_INPUT if self.errors else Exit.DEFERRED if "blind" in states else Exit.YES
