"""Who succeeds whom, and under which terms. All that can be refused before a call is refused here."""

import re
from dataclasses import dataclass, replace

import msgspec

from sidecar.config.loader import Loader
from sidecar.config.schema import MODEL_NAME
from sidecar.config.settings import DecisionSettings, OracleSettings, QuestionSettings, Settings
from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, Terms
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.reach import Cascades
from sidecar.evaluation.evidence.selection import selection_for
from sidecar.evaluation.evidence.sources import Query
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.tables.shape import Shape
from sidecar.protocols.base import sends_model


@dataclass(frozen=True)
class Inherited:
    """What one question's old gate hands on."""

    question: QuestionSettings
    gate: Gate | None
    rule: Rule
    cascades: Cascades

    @property
    def terms(self) -> Terms:
        return self.gate.terms if self.gate else Terms()

    def query(self, *, in_segment: bool = False) -> Query:
        """A plan's pool stands for all the traffic, so only the verdict keeps to the gate's segment."""
        rules, segment = self.terms.outcome_rules, selection_for(self.terms.precondition) if in_segment else ()
        shape = Shape.parse([], [*rules.where, *map(str, segment)], [], None, None)
        options = ReadOptions(spelling=self.terms.spelling, conflicts=rules.conflicts if self.gate else None)
        options = options.acting_alone() if self.terms.acts_alone else options
        return Query(shape, read_options=options, with_withdrawn=True, cascades=self.cascades).about(self.question)


@dataclass(frozen=True)
class Succession:
    #: With the successor among the decision's oracles.
    settings: Settings
    decision: DecisionSettings
    #: The decision as the configuration has it.
    configured: DecisionSettings
    old: OracleSettings
    new: OracleSettings

    @classmethod
    def of(cls, loader: Loader, decision: str, to: str, oracle: str | None) -> "Succession":
        settings = loader.load()
        configured = settings.decision(decision)
        gated = (name for name in configured.oracles if any(name in q.gates for q in configured.questions.values()))
        others = [name for name in (*gated, *configured.oracles) if name != to]
        old = settings.oracle_of(configured, oracle or next(iter(others), None))
        new = _successor(settings, configured, old, to)
        if new.name not in configured.oracles + configured.mirrors:
            overrides = {"decisions": {decision: {"oracles": [*configured.oracles, new.name]}}}
            settings = replace(loader, overrides=overrides).load()
        return cls(settings, settings.decision(decision), configured, old, new)

    @property
    def is_new_pin(self) -> bool:
        return self.old.name == self.new.name

    def inherited(self, question: str | None, max_harm: float | None, scalar: str | None) -> list[Inherited]:
        """For the named question, or else each that has a gate, or else all."""
        questions = [self.decision.question(question)] if question else list(self.decision.questions.values())
        questions = [each for each in questions if self.old.name in each.gates] or questions
        found = [self._inherited(each, max_harm, scalar) for each in questions]
        if max_harm and all(each.rule.max_harm != max_harm for each in found):
            limit = found[0].rule.max_harm
            raise BadInput(f"--max-harm {max_harm:g} is looser than the old gate's {limit:g}; leave it out")
        return found

    def _inherited(self, question: QuestionSettings, max_harm: float | None, scalar: str | None) -> Inherited:
        gate = question.gates.get(self.old.name)
        terms = gate.terms if gate else Terms()
        Rule(max_harm=max_harm)
        if gate and gate.agree_with:
            raise BadInput(
                f"the gate of {question} was measured on agreement with {gate.agree_with.oracle}, which needs no "
                "labels; `sidecar migrate` prints the commands that earn it again"
            )
        if terms.acts_alone and max_harm:
            raise BadInput(f"the gate of {question} acts alone, and keeps its --max-error; leave --max-harm out")
        if not (limits := [each for each in (terms.max_harm, max_harm) if each]):
            has = "no gate" if not gate else "a free-interval gate" if gate.measured else "a hand-written gate"
            raise BadInput(
                f"{question} has {has} for {self.old.name}, so there is no harm limit to keep; give --max-harm, "
                "the share of broken answers that you accept, such as 0.25"
            )
        if self.is_new_pin and self.new.pin in (gate.models if gate and gate.measured else self.old.pinned_models):
            raise BadInput(f"{question} is on {self.new.pin} already")
        offered = question.scalars(self.new)
        scalar = scalar or (gate.scalar if gate else next(iter(offered), SCALARS[0]))
        if scalar not in offered:
            advice = f"choose another with --scalar: {', '.join(offered)}" if offered else "it gives no score at all"
            raise BadInput(f"{question} needs {scalar}, which oracle {self.new.name} does not give; {advice}")
        selection_for(terms.precondition)
        operator = gate.operator if gate and not terms.acts_alone else ">="
        rule = Rule(scalar, operator, max_harm=min(limits), costs=dict(terms.costs), acts_alone=terms.acts_alone)
        return Inherited(question, gate, rule, Cascades(self.settings, {self.new.name: self.old.name}))


def _successor(settings: Settings, decision: DecisionSettings, old: OracleSettings, to: str) -> OracleSettings:
    if to == old.name:
        raise BadInput(f"--to names {to}, the oracle to move from; name another oracle, or a model")
    if to in settings.oracles:
        return settings.oracles[to]
    # What one of these has answered is paid for.
    for name in (*decision.mirrors, *decision.oracles):
        if name != old.name and to in settings.oracles[name].pinned_models:
            return settings.oracles[name]
    if not re.match(MODEL_NAME, to):
        raise BadInput(f"--to must be a model's name or one of the oracles {', '.join(settings.oracles)}, not {to!r}")
    if not sends_model(old.protocol):
        raise BadInput(
            f"requests to oracle {old.name} name no model, so {to} would never be asked; "
            "give the successor an [oracles.NAME] table, and name that"
        )
    return old if to == old.pin else msgspec.structs.replace(old, pin=to, resolves_to=())
