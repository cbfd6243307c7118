"""The gate: when an oracle's answer replaces the own answer. Serving, grading and the offline check all come here."""

import hashlib
import math
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self

import msgspec

from sidecar.core import guard
from sidecar.core.answer import OracleAnswer, Scalar
from sidecar.core.labels import Spelling
from sidecar.core.measurement import KeyPart, MeasurementKey
from sidecar.core.outcome import DEFAULT_RULES, OutcomeRules
from sidecar.core.question import Option, label, same_answer
from sidecar.core.reasons import Reason

#: By an answer's label. Any other mistake costs 1.
Costs = Mapping[str, float]


class Stratum(NamedTuple):
    """The overrides to one answer that has a cost or, with None, to all the rest."""

    answer: str | None
    #: The share of harm at which they cost as much as `--max-harm` allows.
    limit: float

    def __str__(self) -> str:
        return "the other answers" if self.answer is None else repr(self.answer)


def strata_of(costs: Costs, max_harm: float, options: Collection[str], *, has_other_own_answers: bool) -> list[Stratum]:
    """A fix is taken to save the least that it could: the lowest cost among the answers that it may have replaced."""
    rest = [option for option in options if option not in costs]

    def stratum(answer: str | None) -> Stratum:
        replaceable = [cost for name, cost in costs.items() if name != answer]
        replaceable += [1.0] * (has_other_own_answers or len(rest) > (answer is None))
        saved, lost = (
            max_harm * min(replaceable, default=1.0),
            (1 - max_harm) * (1.0 if answer is None else costs[answer]),
        )
        return Stratum(answer, saved / (saved + lost))

    return [*map(stratum, costs), *[stratum(None)] * bool(rest)]


Operator = Literal[">=", ">"]
Mode = Literal["off", "shadow", "advise", "enforce"]
#: When a cascade goes on to its next oracle: after a failure, or also when an answer does not clear its gate.
Escalate = Literal["failure", "unsure"]
#: The limit that a gate is held to, as its file names it. It says what counts as harm.
LimitName = Literal["max_harm", "max_error", "max_disagreement"]


def can_override(option_count: Any) -> Any:
    """A question with one option scores 1 whatever the input, so its score says nothing. Takes a count or an array."""
    return option_count != 1


class Reference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The oracle whose answers stood in for outcomes when a gate was measured."""

    oracle: str
    #: None where the rows did not say, and then it is not checked.
    model: str | None = None
    fingerprint: str | None = None


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What a gate is held to while it is in force. None of it decides when the gate fires."""

    #: Or `--max-error`, or `--max-disagreement`.
    max_harm: float | None = None
    #: Every own answer is taken to abstain, so that harm is any wrong answer on which it fires.
    acts_alone: bool = False
    #: On how many of how many consults it fired when it was measured.
    rate: tuple[int, int] | None = None
    #: In a gate by answer, each stratum is held to its own limit.
    strata: tuple[Stratum, ...] = ()
    costs: tuple[tuple[str, float], ...] = ()
    #: What was said about labels when it was graded.
    renamed_labels: tuple[tuple[str, str], ...] = ()
    outside_labels: tuple[str, ...] = ()
    #: It was measured only on requests that pass this.
    precondition: str | None = None
    outcome_rules: OutcomeRules = DEFAULT_RULES

    @property
    def spelling(self) -> Spelling:
        return Spelling(dict(self.renamed_labels), self.outside_labels)


class Gate(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    scalar: Scalar
    operator: Operator
    #: For answers that `by_answer` does not name. None means never.
    threshold: float | None
    #: Labels of answers, each with a threshold of its own.
    by_answer: tuple[tuple[str, float | None], ...] | None = None
    reason: str = ""
    measured: bool = False
    #: The models whose replies it may apply.
    models: tuple[str, ...] = ()
    #: None where the measured rows did not say, and then it is not checked.
    oracle: str | None = None
    fingerprint: str | None = None
    own_version: str | None = None
    endpoint: str | None = None
    #: Where the endpoint was. The same model may well move, so another host only warns.
    host: str | None = None
    rows_hash: str | None = None
    #: Only under `questions`, where it tells apart two gates with one rule.
    question: str | None = None
    #: Harm is then an answer that differs from this oracle's, as a share of all cases.
    agree_with: Reference | None = None
    #: It was measured only on the cases that these gates pass on: each one's oracle and `cascade_id`, in order.
    after: tuple[tuple[str, str], ...] | None = None
    terms: Terms = Terms()

    @classmethod
    def joining(cls, gates: Mapping[str | None, Self | None]) -> Self:
        """One gate from those for single answers, and under None for the rest. At least one must be there."""
        thresholds = {answer: gate.threshold if gate else None for answer, gate in gates.items()}
        by_answer = tuple(sorted((answer, each) for answer, each in thresholds.items() if answer is not None))
        some = next(filter(None, gates.values()))
        return msgspec.structs.replace(some, threshold=thresholds.get(None), by_answer=by_answer)

    def __str__(self) -> str:
        def shown(threshold: float | None) -> str:
            return "never" if threshold is None else f"{self.operator} {threshold:.12g}"

        named = "".join(f"{shown(threshold)} for {answer!r}, " for answer, threshold in self.by_answer or ())
        return f"{self.scalar} {named}{shown(self.threshold)}" + " for any other answer" * bool(named)

    @cached_property
    def id(self) -> str:
        """Names all that decides when it fires, and the rows behind it."""
        deciding = {
            name: value
            for name, value in msgspec.structs.asdict(self).items()
            if name not in ("reason", "host", "terms") and value is not None
        }
        threshold = None if self.threshold is None else float(self.threshold)
        # Another name for the pin must not make a new gate of one that was withdrawn.
        deciding["models"] = self.models if self.measured else self.models[:1]
        return hashlib.sha256(msgspec.json.encode(deciding | {"threshold": threshold}, order="sorted")).hexdigest()[:16]

    def id_under(self, question: str | None) -> str:
        """The id that it would have for a question of this name."""
        if question not in self._ids:
            self._ids[question] = msgspec.structs.replace(self, question=question).id
        return self._ids[question]

    @property
    def cascade_id(self) -> str:
        """How a later oracle's gate names it. Renaming the question does not change which cases it passes on."""
        return self.id_under(None)

    @property
    def limit_name(self) -> LimitName:
        return "max_disagreement" if self.agree_with else "max_error" if self.terms.acts_alone else "max_harm"

    @property
    def limit_flag(self) -> str:
        return f"--{self.limit_name.replace('_', '-')}"

    @property
    def ignores_own_answer(self) -> bool:
        """It was not measured against the own answer, so it is judged wherever it fires, on agreements too."""
        return self.terms.acts_alone or self.agree_with is not None

    @cached_property
    def _ids(self) -> dict[str | None, str]:
        return {}

    @property
    def rule(self) -> dict[str, Any]:
        """For showing and storing. To know what it does, ask the gate."""
        by_answer = {"by_answer": dict(self.by_answer)} if self.by_answer else {}
        return {"scalar": self.scalar, "operator": self.operator, "threshold": self.threshold, **by_answer}

    @property
    def can_fire(self) -> bool:
        return any(gate.is_cleared_by(1.0) for gate in self._by_label.values())

    def for_answer(self, answer: Option) -> Self:
        """The gate with one threshold that this answer meets."""
        return self._by_label.get(label(answer), self._by_label[None]) if self.by_answer else self

    @property
    def thresholds(self) -> dict[str | None, float | None]:
        """By an answer's label, and under None for the rest. To know whether it fires, ask the gate."""
        return dict([*(self.by_answer or ()), (None, self.threshold)])

    @cached_property
    def _by_label(self) -> dict[str | None, Self]:
        return {
            name: msgspec.structs.replace(self, threshold=each, by_answer=None)
            for name, each in self.thresholds.items()
        }

    @property
    def _bar(self) -> float:
        assert not self.by_answer, "which threshold counts depends on the answer"
        return math.inf if self.threshold is None else self.threshold

    @cached_property
    def measured_on(self) -> MeasurementKey:
        model = next(iter(self.models), None)
        return MeasurementKey(self.oracle, None, None, model, self.fingerprint, self.own_version, self.endpoint)

    def misfit(self, key: MeasurementKey) -> str | None:
        """What differs from what this gate was made for, or None when it fits. It may serve any decision."""
        needs_own_version = self.measured and not self.ignores_own_answer
        match _difference(self.measured_on, key, self.models, needs_own_version) if self.models else "model":
            case None:
                return None
            case "oracle":
                return f"the gate was measured on oracle {self.oracle!r}, not {key.oracle!r}"
            case "model":
                return f"the gate is for model {' or '.join(map(repr, self.models))}, not {key.model!r}"
            case "own_version":
                return f"the gate was measured on own_version {self.own_version!r}, not {key.own_version!r}"
            case "endpoint":
                return f"replies name no model, and the gate was measured at {self.endpoint}, not {key.endpoint}"
            case _:
                return "the question has changed since the gate was measured"

    def fires(self, answer: OracleAnswer) -> bool:
        score = answer.score(self.scalar)
        return score is not None and bool(self.for_answer(answer.value).is_cleared_by(score))

    def is_cleared_by(self, score: Any) -> Any:
        """Takes a value of its scalar, or an array of them in which NaN stands for no score."""
        return score >= self._bar if self.operator == ">=" else score > self._bar

    @property
    def harm_limit(self) -> float:
        return self.terms.max_harm or guard.EVEN

    def stratum_of(self, answer: Option) -> Stratum:
        """The overrides that the guard counts together with those to this answer, and their limit."""
        name = label(answer) if label(answer) in dict(self.by_answer or ()) else None
        return next((each for each in self.terms.strata if each.answer == name), Stratum(name, self.harm_limit))

    def headroom(self, score: float) -> float:
        """How far the score would have to move for the gate to decide otherwise."""
        return min(abs(score - self._bar), 1.0)

    def narrowest_miss(self) -> float | None:
        """The highest score that does not fire, if there is one."""
        highest = self._bar if self.operator == ">" else math.nextafter(self._bar, -1)
        return min(highest, 1.0) if highest >= 0 else None


@lru_cache(maxsize=256)
def _difference(
    measured_on: MeasurementKey, key: MeasurementKey, models: tuple[str, ...], needs_own_version: bool
) -> KeyPart | None:
    """Remembered, since each consult asks, and nearly all have the same key."""
    return measured_on.difference(
        key, aliases=models, ignoring=("decision",) if needs_own_version else ("decision", "own_version")
    )


def settle(own_answer: object, answer: OracleAnswer, *, mode: Mode, clears: bool | None) -> Reason:
    """The reason for a decision that the oracle answered. `clears` is None unless a gate fits."""
    if same_answer(own_answer, answer.value):
        return Reason.AGREED
    if mode != "enforce":
        return Reason.SHADOW
    if clears is None:
        return Reason.UNMEASURED
    return Reason.APPLIED if clears else Reason.BELOW_THRESHOLD
