"""What an oracle said to one question, checked, with every scalar that it implies."""

from typing import Any, Literal, Self

import msgspec

from sidecar.core.question import Option, Question, label

Scalar = Literal["top_probability", "margin", "confidence"]
SCALARS: tuple[Scalar, ...] = ("top_probability", "margin", "confidence")

# Derived scalars are rounded, so that 1 - 0.07 meets a threshold of 0.93.
PLACES = 12
# A softmax in float32 can land just above 1.
_NOISE = 1e-6


class Unusable(ValueError):
    """The reply holds no usable answer to this question."""


class OracleAnswer(msgspec.Struct, frozen=True):
    value: Option
    top_probability: float | None = None
    margin: float | None = None
    confidence: float | None = None
    #: Probability by option label, as far as the oracle gave them.
    distribution: dict[str, float] | None = None

    def score(self, scalar: Scalar) -> float | None:
        value: float | None = getattr(self, scalar)
        return value

    @property
    def probability_of_yes(self) -> float:
        return (self.distribution or {})["true"]

    @property
    def mean_level(self) -> float:
        return sum(int(level) * p for level, p in (self.distribution or {}).items())

    def renumbered(self, by: int) -> Self:
        """The same answer to a score whose levels are numbered that much higher."""
        if not by:
            return self
        distribution = self.distribution and {str(int(level) + by): p for level, p in self.distribution.items()}
        return msgspec.structs.replace(self, value=int(self.value) + by, distribution=distribution)

    @classmethod
    def yes_no(cls, probability: Any, confidence: Any = None) -> Self:
        yes = as_share(probability)
        return cls._likeliest(yes >= 0.5, {"true": yes, "false": round(1 - yes, PLACES)}, confidence)

    @classmethod
    def chosen(cls, question: Question, choice: Any, probabilities: Any, confidence: Any = None) -> Self:
        """The option that the oracle named. It must come with probabilities by label, a confidence, or both."""
        if not question.offers(choice):
            raise Unusable("the answer is not an offered option")
        if probabilities is None:
            return cls(choice, confidence=as_share(confidence))
        return cls._likeliest(choice, _distribution(question, probabilities), confidence)

    @classmethod
    def ranked(cls, question: Question, probabilities: Any, confidence: Any = None) -> Self:
        """The likeliest option, the first on a tie."""
        distribution = _distribution(question, probabilities)
        options = question.options or tuple(distribution)
        best = max(options, key=lambda option: distribution.get(label(option), -1.0))
        return cls._likeliest(best, distribution, confidence)

    @classmethod
    def _likeliest(cls, value: Option, distribution: dict[str, float], confidence: Any) -> Self:
        name = label(value)
        if name not in distribution:
            raise Unusable("the answer has no probability")
        top = distribution[name]
        others = [p for other, p in distribution.items() if other != name]
        margin = round(top - max(others), PLACES) if others else None
        return cls(value, top, margin, None if confidence is None else as_share(confidence), distribution)


def _distribution(question: Question, probabilities: Any) -> dict[str, float]:
    """Checked probabilities in the order of the options. Their sum is free: vendors round them."""
    if not isinstance(probabilities, dict):
        raise Unusable("the probabilities are missing")
    labels = question.labels or probabilities
    distribution = {name: as_share(probabilities[name]) for name in labels if name in probabilities}
    if len(distribution) < len(probabilities):
        raise Unusable("a probability is for an option that was not offered")
    if not any(distribution.values()):
        raise Unusable("no option has a probability above zero")
    return distribution


def as_share(value: Any) -> float:
    if type(value) is float and 0 <= value < 1:
        return value
    if type(value) not in (float, int) or not 0 <= value <= 1 + _NOISE:
        raise Unusable("a score is not a number from 0 to 1")
    return float(value) if value < 1 else 1.0
