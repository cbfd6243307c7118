"""The tokens that a model generated, and which of them spell a given part of its reply."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sidecar.core.answer import Unusable

#: What OpenAI gives as the logarithm of 0.
_NEVER = -9999.0
#: How SentencePiece and byte-level vocabularies write white space, which some servers pass on.
_MARKS = {"▁": b" ", "Ġ": b" ", "Ċ": b"\n"}
#: What a server may cut from the end of the text. Under a schema, llama.cpp allows a code fence and then cuts it.
_END_TOKENS = re.compile(rb"(\s|```|<[^<>\s]{1,40}>)*\Z")
_LOST = "\ufffd".encode()


class Token(NamedTuple):
    text: bytes
    probability: float
    #: The likeliest others that could have stood in its place. None if the server listed none.
    rivals: Sequence[tuple[bytes, float]] | None = None


class TokenSpan(NamedTuple):
    """The tokens from the one in which a span of the reply begins, to the end."""

    tokens: Sequence[Token]
    #: How many of their bytes come before the span.
    offset: int


def tokens_from(listed: Any, text: str, span: tuple[int, int], reasoning: str = "") -> TokenSpan:
    """Takes the server's list of tokens, and a span of `text`. Raises Unusable unless they spell it beyond doubt."""
    if not listed:
        raise Unusable("the reply has no log probabilities")
    whole = text.strip().encode()
    start, end = (len(text[:at].lstrip().encode()) for at in span)
    for has_marks in (False, True):
        texts = [_bytes(entry, has_marks) for entry in listed]
        if (found := _place(b"".join(texts), whole, reasoning.strip().encode())) is not None:
            break
    else:
        raise Unusable("the tokens do not spell the reply's text, so it has no score")

    ends = list(accumulate(map(len, texts)))
    first = next(index for index, at in enumerate(ends) if at > found + start)
    last = next(index for index, at in enumerate(ends) if at >= found + end)
    # White space that the server trimmed from the text was generated all the same.
    while start == 0 and first and not texts[first - 1].strip():
        first -= 1
    if any(_may_be_merged(entry) for entry in listed[first : last + 1]):
        raise Unusable("a character was split over tokens, and the server gave the probability of only a part")
    tokens = [_token(entry, has_marks) for entry in listed[first : last + 3]]
    return TokenSpan(tokens, found + start - (ends[first] - len(texts[first])))


def as_listed(token: Token) -> dict[str, Any]:
    """The inverse, for replay."""

    def entry(text: bytes, probability: float) -> dict[str, Any]:
        logprob = math.log(probability) if probability > 0 else _NEVER
        return {"token": text.decode(), "logprob": logprob, "bytes": list(text)}

    own = entry(token.text, token.probability)
    return {**own, "top_logprobs": [] if token.rivals is None else [own, *(entry(*rival) for rival in token.rivals)]}


def without_marks(text: bytes) -> bytes:
    for mark, meant in _MARKS.items():
        text = text.replace(mark.encode(), meant)
    return text


def _place(generated: bytes, text: bytes, reasoning: bytes) -> int | None:
    """The text is the last thing that was generated. Reasoning before it may well hold the same words."""
    if (found := generated.rfind(text)) < 0 or not _END_TOKENS.match(generated, found + len(text)):
        return None
    before = generated[:found]
    is_reasoning = before.rfind(b"<think>") > before.rfind(b"</think>") or (
        bool(before.strip()) and reasoning in generated and reasoning not in before
    )
    # A server may drop the marks between reasoning and text.
    is_within_a_word = before[-1:].isalnum() and not (reasoning and before.endswith(reasoning))
    return None if is_reasoning or is_within_a_word else found


def _bytes(entry: Any, has_marks: bool) -> bytes:
    given = entry.get("bytes")
    text: bytes = bytes(given) if isinstance(given, list) and given else entry["token"].encode(errors="replace")
    return without_marks(text) if has_marks else text


def _may_be_merged(entry: Any) -> bool:
    """llama.cpp joins a split character into one entry with its last byte's figures, among which it then is not."""
    if (text := _bytes(entry, has_marks=True)).isascii():
        return False
    return _LOST in text or text not in (_bytes(other, has_marks=True) for other in entry.get("top_logprobs") or ())


def _token(entry: Any, has_marks: bool) -> Token:
    text, probability = _bytes(entry, has_marks), _probability(entry["logprob"])
    if not (listed := entry.get("top_logprobs")):
        return Token(text, probability)
    # JSON has no minus infinity, so servers write null.
    rivals = [
        (_bytes(other, has_marks), 0.0 if other["logprob"] is None else _probability(other["logprob"]))
        for other in listed
    ]
    if same := [rival for rival in rivals if rival[0] == text]:
        rivals.remove(min(same, key=lambda rival: abs(rival[1] - probability)))
    if probability + sum(share for _, share in rivals) > 1.01:
        raise Unusable("the probabilities of one token add up to more than 1")
    return Token(text, probability, rivals)


def _probability(logprob: Any) -> float:
    if type(logprob) not in (int, float) or not logprob <= 1e-4:
        raise Unusable("a log probability is not a number up to 0")
    return min(math.exp(logprob), 1.0)
