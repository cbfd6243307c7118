"""An outside grader's word on a consult, and which of several stands."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec

from sidecar.core import jsontext
from sidecar.core.effect import truth_of
from sidecar.core.labels import Vocabulary, fold, label_key, switch
from sidecar.core.text import printable

#: The longest key, id or name that a caller may send.
MAX_NAME = 512

_NAMES = ("consult_id", "key", "decision", "oracle", "question", "grader")
_FIELDS = (*_NAMES, "truth", "correct")


def read_name(field: str, value: Any) -> str | None:
    """A caller's key or name as text. Whole numbers are taken too, since ids often are numbers."""
    if type(value) is int:
        return str(value)
    if value is not None and not (isinstance(value, str) and value.strip() and len(value) <= MAX_NAME):
        raise ValueError(f"'{field}' must be text of 1 to {MAX_NAME} characters")
    return value


def names_the_oracle(grader: str, names: Iterable[str | None]) -> bool:
    """An oracle cannot grade itself, however its name or its model's is spelt, with or without a vendor/ prefix."""
    return fold(grader).rpartition("/")[2] in {fold(name).rpartition("/")[2] for name in names if name}


def ambiguity_note(count: int) -> str:
    return (
        f"{count:,} keyed `correct` outcomes came just before their key's next consult, and grade the one before. If a "
        "replica's clock is behind, they meant the next, and harm may be hidden: send `consult_id` instead."
    )


def read_raw_name(field: str, text: bytes) -> str | None:
    """The same from raw JSON, which is not parsed if even the longest escapes could not make it a name."""
    return read_name(field, jsontext.parse(text) if len(text) <= 12 * MAX_NAME + 2 else text)


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    consult_id: str | None = None
    key: str | None = None
    decision: str | None = None
    oracle: str | None = None
    question: str | None = None
    grader: str
    #: Raw JSON, never `null`.
    truth: bytes | None = None
    #: About the answer that was emitted.
    correct: bool | None = None
    #: Raw JSON. On an outcome that a backfill carried over: the answer that was emitted when it was given.
    about: bytes | None = None
    #: Seconds since 1970. On an outcome from a file with times: when it was given, as opposed to stored.
    judged: float | None = None

    @classmethod
    def decode(cls, text: bytes) -> Self:
        """Read one JSON object, or raise ValueError naming the field at fault."""
        raw = {name: value for name, value in jsontext.members(text).items() if value != b"null"}
        if unknown := [name for name in raw if name not in _FIELDS]:
            raise ValueError(f"unknown field '{printable(unknown[0])}'; the fields are {', '.join(_FIELDS)}")
        names: dict[str, Any] = {name: read_raw_name(name, raw[name]) for name in _NAMES if name in raw}
        if "consult_id" not in names and not ("key" in names and ("decision" in names or "oracle" in names)):
            raise ValueError("give 'consult_id', or 'key' with 'decision' or 'oracle'")
        if "grader" not in names:
            raise ValueError("give 'grader': who or what judged this")
        if "truth" not in raw and "correct" not in raw:
            raise ValueError("give 'truth' (the right answer, not null) or 'correct' (true or false)")
        if raw.get("correct", b"true") not in (b"true", b"false"):
            raise ValueError("'correct' must be true or false")
        return cls(**names, truth=raw.get("truth"), correct=raw["correct"] == b"true" if "correct" in raw else None)


Conflicts = Literal["latest", "majority", "refuse"]
#: As `--where` takes it: grader=NAME or grader!=NAME.
GraderCondition = Annotated[str, msgspec.Meta(pattern="^grader!?=")]


class OutcomeRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What `--conflicts` and `--where grader=` say. A gate is watched under the rules that it was earned under."""

    conflicts: Conflicts = "latest"
    where: tuple[GraderCondition, ...] = ()

    def admits(self, grader: str | None) -> bool:
        conditions = (each.partition("=") for each in self.where)
        return all((fold(grader or "") == fold(name)) != left.endswith("!") for left, _, name in conditions)

    @property
    def flags(self) -> list[str]:
        conflicts = ["--conflicts", self.conflicts] * (self.conflicts != "latest")
        return [*conflicts, *(word for condition in self.where for word in ("--where", condition))]


DEFAULT_RULES = OutcomeRules()


class Candidate(NamedTuple):
    """An outcome that is about a given consult."""

    grader: str | None
    truth: Any
    correct: bool | None = None
    #: It names the consult's id, and not only its key.
    by_id: bool = True
    #: Equal for outcomes that were given together, and higher for later ones.
    batch: tuple[float, ...] = ()


def batch_at(stored: float, judged: float | None) -> tuple[float, float]:
    """An outcome counts from when it was judged, if it says so. Of two at one time, the one stored later is later."""
    return stored if judged is None else judged, stored


def timed_candidate(grader: str | None, truth: Any, correct: bool | None, at: tuple[float, ...]) -> Candidate:
    """A file's row. A grader's later one is a correction, but rows that name nobody may be several people's votes."""
    return Candidate(grader, truth, correct, batch=at if grader else ())


class Standing(NamedTuple):
    #: Its place among the candidates.
    place: int
    #: The places of those that had a vote, if they disagree. Under `refuse`, none of them can be relied on.
    disputed: tuple[int, ...] = ()
    #: Only the oracle has spoken. That is no evidence: grading refuses it, and a guard waits for another outcome.
    is_self_graded: bool = False


def standing_outcome(
    candidates: Sequence[Candidate],
    rules: OutcomeRules,
    vocabulary: Vocabulary,
    oracle_names: Sequence[str | None] = (),
) -> Standing | None:
    """Which of one consult's outcomes stands. They come oldest first, and each once. None if the rules admit none."""

    def precedence(each: Candidate) -> _Precedence:
        gives_truth = vocabulary.label(each.truth) is not None
        is_outside = not names_the_oracle(each.grader or "", oracle_names)
        return _Precedence(gives_truth or each.correct is not None, is_outside, each.by_id, gives_truth)

    ranks = {place: precedence(each) for place, each in enumerate(candidates) if rules.admits(each.grader)}
    if not ranks:
        return None
    best = max(ranks.values())
    rivals = {place: candidates[place] for place, rank in ranks.items() if rank == best}

    votes = {place: vote for place in _latest_words(rivals) if (vote := _vote(rivals[place], vocabulary)) is not None}
    counts = Counter(votes.values())
    if rules.conflicts == "latest" or not votes:
        standing = max(rivals)
    else:
        standing = max(votes, key=lambda place: (counts[votes[place]], place))
    return Standing(standing, tuple(votes) if len(counts) > 1 else (), not best.is_from_outside)


def rests_on_a_tie(
    candidates: Sequence[Candidate], times: Sequence[tuple[float, ...]], rules: OutcomeRules, vocabulary: Vocabulary
) -> bool:
    """Whether another order of the candidates that share a time would let another word stand."""
    votes = [repr(_vote(each, vocabulary)) for each in candidates]
    by_vote, stood = sorted(range(len(candidates)), key=votes.__getitem__), set()
    for tied in (by_vote, by_vote[::-1]):
        order = sorted(tied, key=times.__getitem__)
        standing = standing_outcome([candidates[place] for place in order], rules, vocabulary)
        stood.add(standing and votes[order[standing.place]])
    return len(stood) > 1


class _Precedence(NamedTuple):
    """Each outweighs those below it. Only the outcomes that come highest are put to `--conflicts`."""

    says_something: bool
    is_from_outside: bool
    by_id: bool
    gives_truth: bool


def _latest_words(rivals: Mapping[int, Candidate]) -> list[int]:
    """A grader's later word is a correction. But a batch all under one name may be several people's votes."""
    names: dict[Hashable, set[str]] = defaultdict(set)
    for each in rivals.values():
        names[each.batch].add(fold(each.grader or ""))
    latest: dict[str, list[int]] = {}
    for place, each in rivals.items():
        earlier = latest.get(grader := fold(each.grader or ""), [])
        is_another_vote = bool(earlier) and rivals[earlier[0]].batch == each.batch and len(names[each.batch]) == 1
        latest[grader] = [*earlier, place] if is_another_vote else [place]
    return sorted(place for places in latest.values() for place in places)


def _vote(candidate: Candidate, vocabulary: Vocabulary) -> Hashable:
    """Equal for outcomes that say the same. None for one that says nothing, or takes a label back."""
    if (label := vocabulary.label(candidate.truth)) is None:
        return candidate.correct
    if truth_of(candidate.truth, None, None, vocabulary) is None:
        return None
    if vocabulary.offers(label):
        return repr(label)
    return (label_key(label),) if (sense := switch(label)) is None else (sense,)
