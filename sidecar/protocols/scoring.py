"""An answer's scores, from the tokens that spell it. Neither the probability nor the margin errs high.

An option is credited only with tokens that spell it to its end. Against it stands all that a rival could have: the
tokens that begin that rival, and the probability that the server did not list.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from sidecar.core.answer import PLACES, OracleAnswer, Unusable
from sidecar.core.question import Option, Question, label
from sidecar.protocols.spellings import DECORATION, Spellings, ends_an_answer, spellings_of, word
from sidecar.protocols.tokens import Token, TokenSpan, without_marks

#: Stands for all tokens that begin no option, in a reply that is written for replay.
_NO_OPTION = b"\x1a"
_DECORATION = DECORATION.encode()
_REASONING_TAGS = (b"<think", b"[think")


class Unended(Unusable):
    """The answer is clear from the text, and only its score is not."""


@dataclass
class _Tally:
    """Probabilities by option label."""

    spellings: Spellings
    certain: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    #: Of tokens that begin this option and no other.
    begun: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    #: Of tokens that begin this option and others.
    shared: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    #: Of tokens that were not listed, or that say nothing yet.
    unseen: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, start: bytes, probability: float) -> None:
        """For replies that start like this."""
        text = _text(start)
        if text.encode() == start and (name := self.spellings.settled_by(text)) is not None:
            self.certain[name] += probability
            return
        names = self.spellings.begun_by(text)
        if not names and _opens_reasoning(start):
            # Reasoning can end in any option.
            self.add_unseen(b"", probability)
        shares = self.unseen if not text.strip(DECORATION) else self.begun if len(names) == 1 else self.shared
        for name in names:
            shares[name] += probability

    def add_unseen(self, start: bytes, probability: float) -> None:
        for name in self.spellings.begun_by(_text(start)):
            self.unseen[name] += probability

    def listed(self, name: str) -> float:
        return self.certain[name] + self.begun[name] + self.shared[name]


def scored(question: Question, said: Option, span: TokenSpan) -> OracleAnswer:
    """`span` begins with the decoration before the answer, such as white space or a quotation mark."""
    tally = _follow(spellings_of(question.options), label(said), span)
    name, others = label(said), [other for other in question.labels if other != label(said)]
    top = round(min(tally.certain[name], 1.0), PLACES)
    if not top or any(round(tally.listed(other), PLACES) > top for other in others):
        # Under a grammar, or by sampling, a model may say what it does not find likeliest.
        return OracleAnswer(said)
    if question.type == "yes_no" and top > 0.5:
        return OracleAnswer.yes_no(top if said else round(1 - top, PLACES))

    shares = {other: round(tally.certain[other] + tally.begun[other], PLACES) for other in others} | {name: top}
    distribution = {each: shares[each] for each in question.labels if shares[each]}
    if not others or all(token.rivals is None for token in span.tokens):
        return OracleAnswer(said, top, distribution=distribution)
    margin = round(top - max(tally.listed(other) + tally.unseen[other] for other in others), PLACES)
    return OracleAnswer(said, top, margin if margin >= 0 else None, distribution=distribution)


def scored_without_options(said: str, span: TokenSpan) -> OracleAnswer:
    """Where any text is an answer, the other tokens that could have begun it stand for the options."""
    text, top, answer = b"", 1.0, said.lstrip(DECORATION)
    rivals: dict[str, float] = defaultdict(float)
    for token in span.tokens:
        before, text = text, text + token.text
        if (so_far := _bare(before, span)).startswith(answer):
            top *= _share_that_ends_a_word(token) if so_far == answer else 1
            break
        is_before_the_answer, elsewhere = not _bare(text, span), 0.0
        for rival, probability in token.rivals or ():
            start = _bare(before + rival, span).rstrip(DECORATION)
            if start and not so_far and not said.startswith(start) and (before + rival).startswith(text[: span.offset]):
                rivals[start] += top * probability
                elsewhere += probability
        top *= 1 - elsewhere if is_before_the_answer else token.probability
    if not (top := round(top, PLACES)) > 0 or top < max(rivals.values(), default=0):
        return OracleAnswer(said)
    # All the rest may be one rival, however it begins.
    margin = round(2 * top - 1, PLACES) if top >= 0.5 and rivals else None
    return OracleAnswer(said, top, margin, distribution={n: round(p, PLACES) for n, p in rivals.items()} | {said: top})


def _bare(start: bytes, span: TokenSpan) -> str:
    """What a reply that starts like this has said of its answer."""
    return start[span.offset :].decode(errors="replace").lstrip(DECORATION)


def _share_that_ends_a_word(token: Token) -> float:
    """Of the token after the answer. The rest might have made `10` of `1`."""
    ending = (p for text, p in token.rivals or () if not text or ends_an_answer(_text(text)))
    return min(token.probability + sum(ending), 1.0)


def token_for(question: Question, answer: OracleAnswer, ending: str) -> Token:
    """The inverse, for replay: one token that gives these scores. `ending` shows where an option ends."""
    shares, top = answer.distribution or {}, answer.top_probability or 0.0
    others = [option for option in question.options if label(option) in shares and option != answer.value]
    rivals = [((word(option) + ending).encode(), min(shares[label(option)], top)) for option in others]
    text = (word(answer.value) + ending).encode()
    if answer.margin is None:
        return Token(text, top, rivals or (None if text.isascii() else ()))
    unseen = max(top - answer.margin - max((share for _, share in rivals), default=0.0), 0.0)
    return Token(text, top, [*rivals, (_NO_OPTION, 1 - top - sum(share for _, share in rivals) - unseen)])


def _follow(spellings: Spellings, said: str, span: TokenSpan) -> _Tally:
    """Along the generated tokens, until they have spelled the answer and nothing else."""
    tally, so_far, reach = _Tally(spellings), b"", 1.0
    for place, token in enumerate(span.tokens):
        head = b"" if place else token.text[: span.offset].rstrip(_DECORATION)
        rivals = [(so_far + text[len(head) :], p) for text, p in token.rivals or () if text.startswith(head)]
        # The text shows that a server writes white space as marks only if the answer's own tokens have some.
        rivals = [(text if spellings.begun_by(_text(text)) else without_marks(text), p) for text, p in rivals]
        # A server may give the end of the reply as a token with no text.
        own = so_far + (token.text[len(head) :] or b"\n" * (place == len(span.tokens) - 1))
        if not own.strip(_DECORATION) and spellings.settled_by(own.decode()) != said:
            # What comes before the answer is taken as given, unless another option could have stood there.
            starts = [(text, p, spellings.begun_by(_text(text))) for text, p in rivals if text.strip(_DECORATION)]
            rivals = [(text, p) for text, p, begun in starts if begun - {said} or _opens_reasoning(text)]
            passing = 1 - sum(p for _, p in rivals)
        else:
            passing = token.probability
            tally.add_unseen(so_far, reach * max(1 - passing - sum(p for _, p in rivals), 0.0))
        for text, probability in rivals:
            tally.add(text, reach * probability)
        so_far, reach = own, reach * max(passing, 0.0)
        if _has_ended(spellings, said, so_far, [text for text, _ in rivals], place == len(span.tokens) - 1):
            tally.certain[said] += reach
            return tally
    raise Unended("the answer begins another option, and the tokens do not show that it ends here")


def _has_ended(spellings: Spellings, said: str, so_far: bytes, rivals: list[bytes], is_last: bool) -> bool:
    if (text := _text(so_far)).encode() != so_far:
        return False
    if spellings.settled_by(text) == said:
        return True
    if not is_last or (option := spellings.option(text)) is None or label(option) != said:
        return False
    # OpenAI lists no token for the end. A model that has a token for `10` does not write it as `1` and `0`.
    whole = {spellings.settled_by(_text(rival)) for rival in rivals if rival.startswith(so_far)}
    return said.isdigit() and spellings.begun_by(text) <= {said, *whole}


def _opens_reasoning(start: bytes) -> bool:
    opening = start.strip().lower()
    # A lone bracket begins much else.
    return len(opening) > 1 and any(opening.startswith(tag) or tag.startswith(opening) for tag in _REASONING_TAGS)


def _text(start: bytes) -> str:
    """Up to the first character that is incomplete, or that the server has lost."""
    return start.decode(errors="replace").partition("\ufffd")[0]
