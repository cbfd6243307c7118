"""Keeping the effect of each override up to date: finding its outcomes, and reading the one that stands."""

import json
from collections.abc import Container, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from sidecar.core import jsontext
from sidecar.core.effect import Effect, Truth, effect_of, truth_of, worst_of
from sidecar.core.gate import Gate, LimitName, Reference, Stratum
from sidecar.core.labels import Spelling, Vocabulary
from sidecar.core.measurement import MeasurementKey
from sidecar.core.outcome import Candidate, OutcomeRules, batch_at, standing_outcome
from sidecar.core.records import CLOCK_SKEW_S
from sidecar.core.withdrawal import GateName
from sidecar.workflows.watch.index import SAMPLED, AnswerPair, Asking, Index, LoggedGate, OutcomeValue, Unnamed, among

_ROWS_AT_ONCE = 20_000
#: As the index stores them.
EFFECTS: dict[int | None, Effect | None] = {None: None, **{int(effect): effect for effect in Effect}}

#: Its time, its id, and the number of its value.
_Outcome = tuple[float, str, int]
#: An override's outcomes in order: the number of each one's value, whether it names the consult, and its batch.
_Pattern = tuple[tuple[int, bool, int], ...]

_OVERRIDES = """
SELECT v.row, v.ts, v.gate, v.key, v.input, v.answers, v.draw, j.effect, j.row NOT NULL,
       EXISTS (SELECT 1 FROM keyed_outcomes k WHERE k.key = v.key), v.id, o.ts, o.id, o.said
FROM {overrides} LEFT JOIN effects j ON j.row = v.row AND j.watched = :watched
LEFT JOIN outcomes o ON o.consult_id = v.id
WHERE v.gate IN {gates} AND v.ts >= :since ORDER BY {order}
"""
_AMBIGUOUS = f"""
SELECT count(*) FROM keyed_outcomes o WHERE said = ?
AND EXISTS (SELECT 1 FROM sightings s
            WHERE s.key = o.key AND s.ts > o.ts AND s.ts <= o.ts + {CLOCK_SKEW_S} AND +asked IN {{askings}})
AND EXISTS (SELECT 1 FROM sightings s WHERE s.key = o.key AND s.ts <= o.ts AND +asked IN {{askings}})
AND EXISTS (SELECT 1 FROM overrides v CROSS JOIN effects USING (row) WHERE v.key = o.key AND watched = ?)
"""
_UNDER_PENDING = """
SELECT count(DISTINCT o.id) FROM effects j CROSS JOIN overrides v USING (row) CROSS JOIN {joined}
WHERE j.watched = ? AND j.effect IS NULL AND o.said IN {values}
"""


class Guard(NamedTuple):
    max_harm: float
    #: Which overrides it counts, if not all.
    among: str | None
    rule: LimitName = "max_harm"


class Guards(NamedTuple):
    """Those that one override counts towards: its stratum's, and then any for the marked overrides in that stratum."""

    #: Empty outside the sample of a gate that was measured on agreement.
    each: tuple[Guard, ...]
    is_applied: bool = True


class Watched(NamedTuple):
    """A gate, with all else that its figures depend on. If any of it changes, they are worked out afresh."""

    name: GateName
    #: Only under `questions`.
    question: str | None
    max_harm: float
    strata: tuple[Stratum, ...]
    spelling: Spelling
    review_share: float
    #: Overrides before this do not count; and in a log that names no gate, those before the second.
    since: float
    unnamed_since: float
    outcome_rules: OutcomeRules
    #: Nor do these, by consult id.
    excluded: tuple[str, ...]
    rule: LimitName
    agree_with: Reference | None
    #: Under these names of that oracle's pin, sidecars take the gate to fit.
    reference_models: tuple[str, ...] = ()

    def admits(self, value: OutcomeValue) -> bool:
        """A gate that was measured on agreement is judged by that very model's answers, and no other gate by any."""
        if (measured := self.agree_with) and (mirror := value.mirror):
            models = self.reference_models if mirror.model in self.reference_models else (mirror.model,)
            is_same = mirror.oracle == measured.oracle and measured.model in (None, *models)
            return is_same and measured.fingerprint in (None, mirror.fingerprint) and self._is_question_of(value)
        return not (measured or value.mirror) and self._is_question_of(value)

    def _is_question_of(self, outcome: OutcomeValue) -> bool:
        """Under `questions`, an outcome has to name it."""
        return outcome.question == self.question if self.question else outcome.question in (None, self.name.decision)


def logged_gates(index: Index, name: GateName, gate: Gate) -> dict[int, LoggedGate]:
    return {number: logged for number, logged in index.all_of(LoggedGate).items() if logged.is_of(name, gate)}


def logged_misfit(index: Index, gates: Iterable[int], after: float) -> tuple[str | None, MeasurementKey | None]:
    """Why the newest consult under these gates could not use them, in its sidecar's words, and what it asked."""
    query = f"SELECT misfit, measured FROM fits WHERE gate IN {among(gates)} AND ts > ? ORDER BY ts DESC LIMIT 1"
    misfit, measured = index.execute(query, [after]).fetchone() or (None, 0)
    return (misfit, index.value(MeasurementKey, measured)) if misfit else (None, None)


def keep_only(index: Index, watched: list[Watched]) -> None:
    """The figures of a gate that is out of force fall behind, so they are dropped."""
    numbers = list(map(index.number, watched))
    for number in set(json.loads(index.note("watched") or "[]")) - set(numbers):
        index.execute("DELETE FROM effects WHERE watched = ?", [number])
        index.execute("DELETE FROM notes WHERE name = ?", [f"judged {number}"])
    index.set_note("watched", json.dumps(numbers).encode())


def judge(index: Index, watched: Watched, gate: Gate) -> None:
    """Bring the table `effects` up to date."""
    number = index.number(watched)
    changes = _changes(index, watched, gate, from_scratch=not index.note(f"judged {number}"))
    while batch := list(islice(changes, _ROWS_AT_ONCE)):
        index.insert("REPLACE INTO effects", batch)
    index.set_note(f"judged {number}", 1)


def _changes(index: Index, watched: Watched, gate: Gate, *, from_scratch: bool) -> Iterator[tuple[Any, ...]]:
    number, joiner = index.number(watched), Joiner(index, watched)
    gates = logged_gates(index, watched.name, gate)

    @cache
    def guards(answers: int, is_marked: bool) -> int:
        pair, rule = joiner.answers(answers), watched.rule
        if watched.agree_with:
            return index.number(Guards((Guard(watched.max_harm, None, rule),) * is_marked, pair.is_applied))
        stratum = gate.stratum_of(pair.oracle)
        to_answer = f"overrides to {stratum}" if gate.by_answer else None
        sample = "set aside for people" if gate.terms.acts_alone else "marked for review"
        marked = Guard(stratum.limit, f"{to_answer or 'those'} {sample}", rule)
        return index.number(Guards((Guard(stratum.limit, to_answer, rule), *[marked] * is_marked), pair.is_applied))

    overrides, order = (
        ("overrides v", "v.row") if from_scratch else ("touched t CROSS JOIN overrides v USING (row)", "t.row")
    )
    query, excluded = _OVERRIDES.format(overrides=overrides, order=order, gates=among(gates)), set(watched.excluded)
    for _, joined in groupby(index.execute(query, {"since": watched.since, "watched": number}), itemgetter(0)):
        outcomes = list(joined)
        row, ts, logged, key, input, answers, draw, before, was_judged, has_keyed, id = outcomes[0][:11]
        if id in excluded or (ts < watched.unnamed_since and isinstance(gates[logged].id, Unnamed)):
            continue
        by_id = [each[11:] for each in outcomes if each[11] is not None]
        effect = joiner.effect(answers, by_id, key if has_keyed else None, ts)
        if effect != before or not was_judged:
            under = guards(answers, draw == SAMPLED if watched.agree_with else draw < watched.review_share)
            yield row, number, ts, key, input, None if effect is None else int(effect), under


#: Its key, input, effect, time and guards. A named tuple would double the time of a pass.
Override = tuple[bytes | None, bytes | None, int | None, float, int]


def settled_after(index: Index, watched: Watched, after: float) -> Iterator[Override]:
    """The overrides after a time, oldest first. One has no effect here if an earlier record could better it."""
    joiner = Joiner(index, watched)
    query = """SELECT key, input, effect, ts, guards, row, EXISTS (SELECT 1 FROM keyed_outcomes k WHERE k.key = j.key)
               FROM effects j WHERE watched = ? AND ts > ? ORDER BY ts, row"""
    for key, input, effect, ts, guards, row, has_keyed in index.execute(query, [index.number(watched), after]):
        is_in_doubt = has_keyed and effect not in (None, Effect.BENEFICIAL) and not joiner.is_settled(row)
        yield key, input, None if is_in_doubt else effect, ts, guards


def ambiguous_outcomes(index: Index, watched: Watched) -> int:
    """Keyed `correct`s under an override's key that a slow clock may have put before the consult that they meant."""
    count = 0
    for (said,) in index.execute("SELECT DISTINCT said FROM keyed_outcomes").fetchall():
        value: OutcomeValue = index.value(OutcomeValue, said)
        is_admitted = value.decision in (None, watched.name.decision) and watched.outcome_rules.admits(value.grader)
        if value.truth == "null" and is_admitted and watched.admits(value):
            askings = among(number for number, asking in index.all_of(Asking).items() if _may_grade(value, asking))
            count += index.execute(_AMBIGUOUS.format(askings=askings), [said, index.number(watched)]).fetchone()[0]
    return count


def outcomes_without_question(index: Index, watched: Watched, questions: Container[str]) -> int:
    """Those about overrides that are still pending, which name none of the decision's `questions`."""
    values = index.all_of(OutcomeValue) if watched.question and not watched.agree_with else {}
    by_id = [number for number, value in values.items() if not (value.question in questions or value.mirror)]
    by_key = [number for number in by_id if values[number].decision == watched.name.decision]
    joins = {"outcomes o ON o.consult_id = v.id": by_id, "keyed_outcomes o ON o.key = v.key": by_key}
    queries = [_UNDER_PENDING.format(joined=joined, values=among(said)) for joined, said in joins.items() if said]
    return sum(index.execute(query, [index.number(watched)]).fetchone()[0] for query in queries)


def _may_grade(correct: OutcomeValue, asking: Asking) -> bool:
    return asking.emits and (
        asking.decision == correct.decision if correct.decision else asking.oracle == correct.oracle
    )


class Joiner:
    """Finds the outcomes that are about one override, as `evidence.log_join` does in SQL for a whole log."""

    def __init__(self, index: Index, watched: Watched) -> None:
        self._index, self._watched, self._gate = index, watched, watched.name
        self.answers, self._value, self._asking = (
            cache(partial(index.value, kind)) for kind in (AnswerPair, OutcomeValue, Asking)
        )
        # Overrides repeat a few patterns of answers and outcomes.
        self._effect = lru_cache(2**16)(self._standing_effect)

    def effect(self, answers: int, by_id: Iterable[_Outcome], key: bytes | None, ts: float) -> Effect | None:
        return self._effect_of(answers, by_id, self._keyed(key, ts) if key else ())

    def _effect_of(self, answers: int, by_id: Iterable[_Outcome], keyed: Iterable[_Outcome]) -> Effect | None:
        return self._effect(answers, self._pattern(by_id, keyed))

    def _pattern(self, by_id: Iterable[_Outcome], keyed: Iterable[_Outcome]) -> _Pattern:
        found = [(*each, True) for each in by_id] + [(*each, False) for each in keyed]
        judged = {id: self._judged(id) for _, id, _, _ in found} if len(found) > 1 else {}
        dated = [(batch_at(ts, judged.get(id)), id, value, is_by_id) for ts, id, value, is_by_id in found]
        pattern, batches = [], dict[tuple[float, float], int]()
        for given, _, value, is_by_id in sorted(dated):
            pattern.append((value, is_by_id, batches.setdefault(given, len(batches))))
        return tuple(pattern)

    def _judged(self, id: str) -> float | None:
        found = self._index.execute("SELECT judged FROM outcome_times WHERE id = ?", [id])
        return next((judged for (judged,) in found), None)

    def truth(self, row: int) -> Any:
        """The right answer, if the outcome that stands gives one."""
        answers, by_id, key, ts = self._override(row)
        truths, _ = self._standing_truths(answers, self._pattern(by_id, self._keyed(key, ts) if key else ()))
        return truths[0].answer if truths and all(each == truths[0] for each in truths) else None

    def _override(self, row: int) -> tuple[int, list[_Outcome], bytes, float]:
        query = "SELECT id, ts, key, answers FROM overrides WHERE row = ?"
        id, ts, key, answers = self._index.execute(query, [row]).fetchone()
        by_id = self._index.execute("SELECT ts, id, said FROM outcomes WHERE consult_id = ?", [id]).fetchall()
        return answers, by_id, key, ts

    def is_settled(self, row: int) -> bool:
        """Whether its outcome would stand against older records. Only those under its key can bear on it."""
        answers, by_id, key, ts = self._override(row)
        if self.effect(answers, by_id, None, ts) is not None:
            return True
        # An older truth would outrank a `correct`, or add a vote. An older consult could make a truth ambiguous.
        truths = [outcome for outcome in self._keyed(key, ts) if self._value(outcome[2]).truth != "null"]
        is_plain = all(
            at >= ts and (self._value(said).decision or self._value(said).question) for at, _, said in truths
        )
        only_truths = self._effect_of(answers, by_id, truths)
        return is_plain and only_truths is not None and self._watched.outcome_rules.conflicts == "latest"

    def _keyed(self, key: bytes, consulted: float) -> Iterator[_Outcome]:
        for outcome in self._index.execute("SELECT ts, id, said FROM keyed_outcomes WHERE key = ?", [key]).fetchall():
            value: OutcomeValue = self._value(outcome[2])
            if value.decision not in (None, self._gate.decision) or not self._watched.admits(value):
                continue
            if value.truth != "null":
                is_about_it = value.oracle in (None, self._gate.oracle) and not self._is_ambiguous(value, key)
            else:
                is_about_it = self._emitted_at(value, key, outcome[0]) == consulted
            if is_about_it:
                yield outcome

    def _is_ambiguous(self, value: OutcomeValue, key: bytes) -> bool:
        """A keyed truth grades every consult with that key, as long as they all ask the same thing."""
        if value.decision or value.question:
            return False
        found = self._index.execute("SELECT DISTINCT asked FROM sightings WHERE key = ?", [key]).fetchall()
        askings = (self._asking(asked) for (asked,) in found)
        return len({each.question for each in askings if each.oracle == value.oracle} - {None}) > 1

    def _emitted_at(self, value: OutcomeValue, key: bytes, given: float) -> float | None:
        """A keyed `correct` is about one emitted answer: that of the application's last consult before it.

        With none before it, it came through a replica whose clock is behind, and is about the first just after.
        """
        before = "SELECT ts, asked FROM sightings WHERE key = ?1 AND ts <= ?2 ORDER BY ts DESC"
        after = f"SELECT ts, asked FROM sightings WHERE key = ?1 AND ts > ?2 AND ts <= ?2 + {CLOCK_SKEW_S} ORDER BY ts"
        for ts, asked in chain.from_iterable(self._index.execute(query, [key, given]) for query in (before, after)):
            if _may_grade(value, self._asking(asked)):
                return float(ts)
        return None

    def _standing_effect(self, answers: int, pattern: _Pattern) -> Effect | None:
        (truths, vocabulary), pair = self._standing_truths(answers, pattern), self.answers(answers)
        if pair.oracle is None:
            # It was passed on to the oracle that it has to agree with.
            return Effect.BENEFICIAL
        effects, own = [], jsontext.parse_text(pair.own) if self._watched.rule == "max_harm" else None
        for truth in truths:
            effect = effect_of(own, pair.oracle, truth, vocabulary)
            # A truth that is no option may be another name for the own answer.
            is_in_doubt = effect is Effect.BOTH_WRONG and not vocabulary.is_placed(truth.answer)
            effects.append(Effect.HARMFUL_OR_BOTH_WRONG if is_in_doubt else effect)
        return worst_of(effects) if effects else None

    def _standing_truths(self, answers: int, pattern: _Pattern) -> tuple[list[Truth], Vocabulary]:
        (own, answer, options, models, is_applied), rules = self.answers(answers), self._watched.outcome_rules
        vocabulary = Vocabulary(options, spelling=self._watched.spelling)
        # A `correct` is about the answer that the application got. If that was none, it says nothing of the oracle's.
        emitted = answer if is_applied else jsontext.parse_text(own)
        candidates = [
            Candidate(value.grader, jsontext.parse_text(value.truth), value.correct, by_id, (batch,))
            for number, by_id, batch in pattern
            if self._watched.admits(value := self._value(number)) and (emitted is not None or value.truth != "null")
        ]
        if self._watched.agree_with:
            return [Truth(each.truth) for each in candidates], vocabulary
        standing = standing_outcome(candidates, rules, vocabulary, (self._gate.oracle, *models))
        if standing is None or standing.is_self_graded:
            return [], vocabulary
        # A guard cannot stop at a dispute, and to leave the case out would let disputes hide harm.
        places = standing.disputed if standing.disputed and rules.conflicts == "refuse" else (standing.place,)
        truths = (truth_of(candidates[each].truth, candidates[each].correct, emitted, vocabulary) for each in places)
        return list(filter(None, truths)), vocabulary
