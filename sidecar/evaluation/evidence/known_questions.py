"""What the configuration and one log know about the questions that outcomes may be about."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from sidecar.config.settings import DecisionSettings, QuestionSettings
from sidecar.core import jsontext
from sidecar.core.gate import Gate
from sidecar.core.labels import AS_WRITTEN, Spelling, Vocabulary, text_of
from sidecar.core.text import printable
from sidecar.evaluation.evidence.log_join import JoinedLog

_LOGGED = "SELECT DISTINCT decision, question, options, names_questions FROM consults ORDER BY ALL"


class _Asked(NamedTuple):
    #: None on the drop-in route.
    decision: str | None
    question: str | None
    #: JSON, or None where no oracle was asked.
    options: str | None
    names_questions: bool


class KnownQuestions:
    """Consults in other replicas' logs were asked what this one, or the configuration, asks.

    Wherever a decision or a question is None, it could be any.
    """

    def __init__(self, log: JoinedLog, decisions: Mapping[str, DecisionSettings], said: Spelling) -> None:
        self._configured = [question for each in decisions.values() for question in each.questions.values()]
        self._asked = list(map(_Asked._make, log.database.execute(_LOGGED).fetchall()))
        self._asked += [
            _Asked(each.decision, each.id, text_of(each.wording.options), each.name is not None)
            for each in self._configured
        ]
        self._said, self._enforced = said, {name for name, each in decisions.items() if each.mode == "enforce"}
        self.vocabularies, self.possible = cache(self._vocabularies), cache(self._possible)

    def _settings(self, decision: str | None, question: str | None) -> list[QuestionSettings]:
        return [each for each in self._configured if decision in (None, each.decision) and question in (None, each.id)]

    def gates_in_force(self, decision: str | None, question: str | None) -> dict[str, Gate]:
        """By what a message calls them."""
        enforced = (each for each in self._settings(decision, question) if each.decision in self._enforced)
        return {f"{each}, oracle {oracle}": gate for each in enforced for oracle, gate in each.gates.items()}

    def _vocabularies(self, options: str, decision: str | None, question: str, oracle: str | None) -> list[Vocabulary]:
        """As the watcher reads labels: with what the gate file says about them."""
        gates = [gate for each in self._settings(decision, question) if decision for gate in each.gates.items()]
        spellings = [gate.terms.spelling for name, gate in gates if oracle in (None, name)] or [AS_WRITTEN]
        offered = jsontext.parse_text(options) or ()
        return [Vocabulary(offered, spelling=spelling.overlaid_with(self._said)) for spelling in spellings]

    def _possible(self, decision: str | None, question: str | None) -> list[Vocabulary]:
        """For a consult that is not here. Empty if each request brings its own options."""
        if any(each.criteria_by_request for each in self._settings(decision, question)):
            return []
        return [
            vocabulary
            for each in self._asked
            if each.options and decision in (None, each.decision) and question in (None, each.question)
            for vocabulary in self.vocabularies(each.options, each.decision, each.question, None)
        ]

    def fault_in_naming(self, decision: str | None, question: str | None) -> str | None:
        """Why an outcome that matches no consult here could match none anywhere."""
        asked = [each for each in self._asked if decision in (None, each.decision)]
        # A drop-in caller may ask anything.
        if not asked or any(each.decision is None for each in asked):
            return None
        names = dict.fromkeys(each.question for each in asked if each.question)
        decisions = list(dict.fromkeys(each.decision for each in asked))
        whose = f"decision {decisions[0]} has" if len(decisions) == 1 else "the decisions have"
        listed = f"{whose}: {printable(', '.join(names), 400)}"
        if question is not None:
            return None if question in names else f"name {printable(question, 60)!r}, which is no question; {listed}"
        needing = {each.decision for each in asked if each.names_questions}
        return f"name no question; {listed}" if needing.issuperset(decisions) else None
