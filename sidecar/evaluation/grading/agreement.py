"""`--agree-with`: where a cheap oracle may answer for a dear one, and whether that pays."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sidecar.config.cascade import MIRROR_SHARE, holds_answers_back
from sidecar.config.settings import QuestionSettings, Settings
from sidecar.core.effect import Effect
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate, Operator
from sidecar.evaluation.evidence.cases import NONE, Flags, Floats
from sidecar.evaluation.evidence.pairs import Pairs
from sidecar.evaluation.grading import statistics
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.max_harm import recent_harm
from sidecar.evaluation.grading.rule import Rule, past_noise, without_noise
from sidecar.evaluation.grading.ruling import Cause, Ruling, Verdict

#: A cascade that saves less is not worth its second call and its delay.
LEAST_SAVING = 0.1
#: A no rests on two tests, which share its 5%.
_BAR_FOR_NO = 2 * statistics.ONE_IN


def most_disagreements(cases: int, limit: float, bar: float) -> int | None:
    """The most that still show the share to be under the limit. Each one more lowers the evidence."""
    first = bisect_left(range(cases + 1), True, key=lambda h: not statistics.passes(h, cases - h, limit, bar))
    return first - 1 if first else None


class Deadlines(NamedTuple):
    """In milliseconds."""

    decision: float
    cheap: float
    dear: float


@dataclass(frozen=True)
class Agreement:
    """One group under one limit. The test counts each case once; shares and money count every row."""

    pairs: Pairs
    scalar: str
    limit: float
    mirror_share: float = MIRROR_SHARE
    deadlines: Deadlines | None = None
    #: A question for which the dear oracle's own gate holds answers back.
    gated_in: QuestionSettings | None = None

    @property
    def bar(self) -> int:
        return statistics.ONE_IN << self.pairs.probation.withdrawals

    @cached_property
    def scores(self) -> Floats:
        return self.pairs.scores[self.scalar]

    @cached_property
    def cases(self) -> int:
        return int(self.pairs.is_first.sum())

    @cached_property
    def allowed(self) -> int | None:
        return most_disagreements(self.cases, self.limit, self.bar)

    @cached_property
    def in_turn_ms(self) -> Floats:
        """What both calls take, one after the other. NaN where that is not known, or the dear one fails anyway."""
        pairs, most = self.pairs, self.deadlines
        if most is None or pairs.cheap_ms is None or pairs.dear_ms is None:
            return np.full(len(pairs), np.nan)
        both: Floats = np.minimum(pairs.cheap_ms, most.cheap) + np.minimum(pairs.dear_ms, most.dear)
        return both

    @cached_property
    def is_late(self) -> Flags:
        return self.in_turn_ms > (self.deadlines.decision if self.deadlines else math.inf)

    @cached_property
    def by_cases(self) -> Gate | None:
        """Disagreement only falls as the threshold rises, so this is one test, and any higher gate passes it too."""
        return None if self.allowed is None else self._allowing(self.allowed, self.pairs.is_first)

    @cached_property
    def gate(self) -> Gate | None:
        """It is also under the limit on every row that was answered, so repeats and outages cannot hide harm."""
        if self.by_cases is None:
            return None
        answered = self.pairs.is_answered | self.is_late
        by_rows = self._allowing(max(math.ceil(self.limit * answered.sum()) - 1, 0), answered)
        return by_rows and max(self.by_cases, by_rows, key=lambda gate: (gate.rule["threshold"], gate.operator == ">"))

    def _allowing(self, disagreements: int, among: Flags) -> Gate | None:
        """A late row counts at every threshold. If it counted only where it escalates, this would not be one test."""
        if (disagreements := disagreements - int((among & self.is_late).sum())) < 0:
            return None
        scores = np.sort(self.scores[among & ~self.is_late & self.pairs.differs & ~np.isnan(self.scores)])
        if len(scores) <= disagreements:
            return self._at(">=", 0.0)
        # A score that stands for 0.7 may be 0.699999988 in a file, and 0.7 when it is served.
        first_over = float(scores[-disagreements - 1])
        return self._at(
            ">", max(past_noise(each, ">", self.scores) for each in (first_over, without_noise(first_over)))
        )

    def _at(self, operator: Operator, threshold: float) -> Gate:
        return Gate(scalar=self.scalar, operator=operator, threshold=threshold)  # type: ignore[arg-type]

    def taken(self, gate: Gate | None) -> Flags:
        return gate.is_cleared_by(self.scores) if gate else np.zeros(len(self.scores), dtype=bool)

    def changed(self, gate: Gate) -> Flags:
        """The rows on which the cascade does not give the dear oracle's answer."""
        return np.where(self.taken(gate), self.pairs.differs, self.is_late)

    def disagreements(self, gate: Gate, among: Flags | bool = True) -> int:
        return int((self.changed(gate) & among).sum())

    @cached_property
    def costs(self) -> tuple[Floats, Floats]:
        """Each row's, cheap and dear. One that is not known is taken to be like the others."""
        pairs, filled = self.pairs, []
        for name, costs in ((pairs.id.oracle, pairs.cheap_cost), (pairs.reference.oracle, pairs.dear_cost)):
            if np.isnan(costs).all():
                raise BadInput(
                    f"the saving needs a price for oracle {name}. Give --price {name}=AMOUNT for one call, or set its "
                    "`price` in the configuration. A price by tokens needs a log whose replies count them"
                )
            filled.append(np.where(np.isnan(costs), np.nanmean(costs), costs))
        if not filled[1].any():
            raise BadInput(f"oracle {pairs.reference.oracle} costs nothing at its price, so there is nothing to save")
        return filled[0], filled[1]

    def saving(self, spared: Flags | bool) -> float:
        """As a share of what the dear oracle costs alone, if it is not asked about these but as a mirror."""
        cheap, dear = self.costs
        return float(((dear * spared).sum() * (1 - self.mirror_share) - cheap.sum()) / dear.sum())

    def pays(self, spared: Flags | bool) -> bool:
        return round(self.saving(spared), 12) >= LEAST_SAVING

    @cached_property
    def share_needed(self) -> float:
        """Of the dear oracle's bill. Infinite if all of it is mirrored."""
        return (LEAST_SAVING - self.saving(False)) / (1 - self.mirror_share) if self.mirror_share < 1 else math.inf

    @cached_property
    def ruling(self) -> Ruling:
        """As if this question had the dear oracle's calls to itself."""
        if refusal := self._why_not_gradable():
            return Ruling(refusal)
        if self.is_late.any() and not self.pays(self.taken(self.gate)):
            return self._why_not_in_time()
        if (gate := self.gate) is None:
            return Ruling(Cause.TOO_FEW, more_rows=statistics.fewest_to_pass(self.limit, self.bar) - self.cases)
        if self.pays(self.taken(gate)):
            return self._recent_harm(gate) or Ruling(Cause.UNDER_MAX_HARM, gate)
        if not self.pays(True) or self._is_shown_not_to_pay():
            return Ruling(Cause.TOO_HARMFUL, gate)
        if self.pays(self.taken(self.by_cases)):
            return Ruling(Cause.REPEATS_HARMED, gate)
        return Ruling(Cause.TOO_FEW, gate, more_rows=self._more_cases())

    def _why_not_in_time(self) -> Ruling:
        """The deadline is the cause only if a longer one would do."""
        if not (unhurried := replace(self, deadlines=None).ruling).shipped:
            return unhurried
        late = int((self.is_late & self.pairs.is_first).sum())
        is_shown = statistics.passes(self.cases - late, late, 1 - self.limit, _BAR_FOR_NO)
        return Ruling(Cause.TOO_SLOW if is_shown else Cause.MAY_BE_TOO_SLOW)

    def _why_not_gradable(self) -> Cause | None:
        if self.gated_in:
            return Cause.REFERENCE_IS_GATED
        if self.pairs.is_censored:
            return Cause.ONLY_APPLIED
        if self.pairs.has_withdrawn_rows:
            return Cause.WITHDRAWN
        if self.pairs.id.model is None:
            return Cause.NO_MODEL
        return Cause.NO_SCORE if np.isnan(self.scores).all() else None

    @cached_property
    def highest_paying(self) -> Gate | None:
        """On these rows, however often it disagrees."""
        scores = np.unique(self.scores[~np.isnan(self.scores)])
        paying = bisect_left(scores, True, key=lambda score: not self.pays(self.scores >= score))
        return self._at(">=", float(scores[paying - 1])) if paying else None

    def _is_shown_not_to_pay(self) -> bool:
        """Each threshold is shown to take too few cases, or to disagree on too many.

        Testing only the one that pays on these rows would not do: by chance it is often a little too low.
        """
        cases, is_first, needed = self.cases, self.pairs.is_first, min(self.share_needed, 1 - 1e-9)
        scores = np.sort(self.scores[is_first & ~np.isnan(self.scores)])[::-1]
        too_few = most_disagreements(cases, needed, _BAR_FOR_NO)
        if too_few is None:
            return False
        candidates = [
            *scores[too_few : too_few + 1].tolist(),
            *[g.rule["threshold"] for g in [self.highest_paying] if g],
        ]
        if not candidates:
            return True
        differing = self.disagreements(self._at(">=", max(candidates)), is_first)
        return bool(statistics.passes(cases - differing, differing, 1 - self.limit, _BAR_FOR_NO))

    def _more_cases(self) -> int | None:
        if (gate := self.highest_paying) is None:
            return None
        differing = self.disagreements(gate, self.pairs.is_first)
        factor = statistics.growth_needed(differing, self.cases - differing, self.limit, self.bar)
        more = factor and max(math.ceil(self.cases * (factor - 1)), 1)
        return round(int(more), 2 - len(str(more))) if more else None

    def _recent_harm(self, gate: Gate) -> Ruling | None:
        """As the guard would count: over all cases, with one that escalates as fixed and a dear failure as pending."""
        pairs, taken, every = self.pairs, self.taken(gate), np.ones(len(self.pairs), dtype=bool)
        effect = np.where(taken & pairs.differs, Effect.HARMFUL, Effect.BENEFICIAL).astype(np.int8)
        effect[taken & pairs.dear_failed] = NONE
        answers = replace(pairs.answers, effect=effect, is_override=every)
        as_guarded = replace(pairs, answers=answers, scores={self.scalar: every * 1.0})
        alarm = recent_harm(Grading(as_guarded, Rule(self.scalar, max_harm=self.limit)), self._at(">=", 0.0))
        return alarm and replace(alarm, gate=gate)


def as_configured(pairs: Pairs, scalar: str, limit: float, settings: Settings | None) -> Agreement:
    if settings is None:
        return Agreement(pairs, scalar, limit)
    id, oracles = pairs.id, settings.oracles
    cheap, dear = id.oracle or "", pairs.reference.oracle
    # A file's rows may be meant for any question that they do not rule out.
    meant = [each for each in settings.questions if id.decision in (None, each.decision)]
    meant = [each for each in meant if id.question in (None, each.id)]
    # With a successor on either side, the mirror that judges today's gate still names the old pair.
    judged = [(name, g.agree_with.oracle) for each in meant for name, g in each.gates.items() if g.agree_with]
    mirrors = [oracles[a].mirror for a, b in ((cheap, dear), *judged) if a in oracles and oracles[a].mirror_name == b]
    share = next((each.share for each in mirrors if each and each.share), MIRROR_SHARE)
    deadlines = None
    if (decision := settings.decisions.get(id.decision or "")) and pairs.cheap_ms is not None:
        ms = decision.deadline_ms
        deadlines = Deadlines(ms, *(oracles[name].deadline_ms if name in oracles else ms for name in (cheap, dear)))
    gated_in = next((each for each in meant if holds_answers_back(each, dear)), None)
    return Agreement(pairs, scalar, limit, share, deadlines, gated_in)


def rule_on(agreement: Agreement, among: Sequence[Agreement] = ()) -> tuple[Ruling, Flags]:
    """Also gives the rows on which no dear call is made. One for several questions is made if any of them goes on."""
    ruling, pairs = agreement.ruling, agreement.pairs
    spared = agreement.taken(ruling.gate)
    if pairs.shared_calls is None or not ruling.shipped:
        return ruling, spared
    others = [each for each in among if _shares_calls(each.pairs, pairs)]
    for other in others:
        assert other.pairs.shared_calls is not None
        spared &= ~np.isin(pairs.shared_calls, other.pairs.shared_calls[~other.taken(other.ruling.shipped)])
    if agreement.pays(spared):
        return ruling, spared
    is_settled = any(each.ruling.verdict is Verdict.DOES_NOT_HELP for each in others)
    return Ruling(Cause.TOO_HARMFUL if is_settled else Cause.SAVES_NOTHING, ruling.gate), spared


def _shares_calls(other: Pairs, pairs: Pairs) -> bool:
    def models(each: Pairs) -> tuple[str | None, ...]:
        return each.id.decision, each.id.model, each.reference.model

    return other.shared_calls is not None and other.id.question != pairs.id.question and models(other) == models(pairs)
