"""Which outcome is about an override, and what effect it shows.

This restates for single overrides what `evidence.log_join` does for a whole log, and a property test holds the two
together.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from sidecar.core import jsontext
from sidecar.core.effect import Effect, effect_of, truth_of
from sidecar.core.labels import Spelling, Vocabulary
from sidecar.core.outcome import names_the_oracle
from sidecar.core.withdrawal import GateName
from sidecar.workflows.watch.index import Index
from sidecar.workflows.watch.rows import AnswerPair, Asking, OutcomeValue


class Meaning(NamedTuple):
    #: None for an outcome that takes a label back.
    effect: Effect | None
    gives_truth: bool


class Joiner:
    def __init__(self, index: Index, gate: GateName, spelling: Spelling) -> None:
        self._index, self._gate, self._spelling = index, gate, spelling
        self.answers, self._said, self._asking = (
            cache(partial(index.value, kind)) for kind in (AnswerPair, OutcomeValue, Asking)
        )
        self._meaning = cache(self._read_meaning)

    def effect(
        self, answers: int, by_id: Iterable[tuple[float, str, int]], key: bytes | None, ts: float
    ) -> Effect | None:
        """An outcome by id beats a keyed one, a truth beats `correct`, and then the latest stands."""
        for outcomes in (by_id, self._keyed(key, ts) if key else ()):
            ranked = [
                (meaning.gives_truth, given, id, meaning.effect)
                for given, id, said in outcomes
                if (meaning := self._meaning(answers, said))
            ]
            if ranked:
                return max(ranked, key=lambda rank: rank[:-1])[-1]
        return None

    def _keyed(self, key: bytes, consulted: float) -> Iterator[tuple[float, str, int]]:
        for outcome in self._index.execute("SELECT ts, id, said FROM keyed_outcomes WHERE key = ?", [key]).fetchall():
            said: OutcomeValue = self._said(outcome[2])
            if said.decision not in (None, self._gate.decision):
                continue
            if said.truth != "null":
                is_about_it = said.oracle in (None, self._gate.oracle) and not self._is_ambiguous(said, key)
            else:
                is_about_it = self._last_emitted(said, key, outcome[0]) == consulted
            if is_about_it:
                yield outcome

    def _is_ambiguous(self, said: OutcomeValue, key: bytes) -> bool:
        """A keyed truth grades every consult with that key, as long as they all ask the same thing."""
        if said.decision or said.question:
            return False
        found = self._index.execute("SELECT DISTINCT asked FROM sightings WHERE key = ?", [key]).fetchall()
        askings = (self._asking(asked) for (asked,) in found)
        return len({each.question for each in askings if each.oracle == said.oracle} - {None}) > 1

    def _last_emitted(self, said: OutcomeValue, key: bytes, before: float) -> float | None:
        """A keyed `correct` is about one emitted answer: that of the application's last consult before it."""
        query = "SELECT ts, asked FROM sightings WHERE key = ? AND ts <= ? ORDER BY ts DESC"
        for ts, asked in self._index.execute(query, [key, before]):
            asking: Asking = self._asking(asked)
            if asking.emits and (asking.decision == said.decision if said.decision else asking.oracle == said.oracle):
                return float(ts)
        return None

    def _read_meaning(self, answers: int, outcome: int) -> Meaning | None:
        """None for an outcome that says nothing of such an override."""
        said, (own, answer, options, models) = self._said(outcome), self.answers(answers)
        if said.question not in (None, self._gate.decision):
            return None
        if names_the_oracle(said.grader, (self._gate.oracle, *models)):
            return None
        vocabulary, given = Vocabulary(options, spelling=self._spelling), _parsed(said.truth)
        gives_truth = vocabulary.label(given) is not None
        if (truth := truth_of(given, said.correct, answer, vocabulary)) is None:
            return Meaning(None, gives_truth) if gives_truth else None
        effect = effect_of(_parsed(own), answer, truth, vocabulary)
        if effect is Effect.BOTH_WRONG and not vocabulary.is_placed(truth.answer):
            # A truth that is no option may be another name for the own answer.
            effect = Effect.HARMFUL_OR_BOTH_WRONG
        return Meaning(effect, gives_truth)


def _parsed(text: str) -> Any:
    return jsontext.parse(text.encode())
