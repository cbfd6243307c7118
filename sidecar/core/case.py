"""Cases: when a consult is no new evidence, and which cases fall within a share."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import orjson

#: How much of a `place` an erased record keeps.
PLACE_BYTES = 3


class Case(NamedTuple):
    """What a consult is about. Either part is None where it is not known."""

    key: str | None
    input_hash: str | None


#: A `Case`, or hashes of its parts with 0 for one that is not known.
CaseLike = tuple[Hashable, Hashable]


def hash_with_variables(input_hash: str, values: Mapping[str, str]) -> str:
    """The input hash of a question that uses variables: one document checked against eight claims is eight cases."""
    return "sha256:" + hashlib.sha256(orjson.dumps([input_hash, sorted(values.items())])).hexdigest()


def are_new(cases: Iterable[CaseLike]) -> Iterator[bool]:
    """A consult is new evidence only if both its key and its input are new: one text under 20 keys is one case."""
    keys: set[Hashable] = set()
    inputs: set[Hashable] = set()
    for key, input_hash in cases:
        yield not (key and key in keys) and not (input_hash and input_hash in inputs)
        keys.add(key)
        inputs.add(input_hash)


def representatives(cases: Sequence[CaseLike], has_outcome: Sequence[bool], *, newest: bool) -> list[int]:
    """The places of the consults that stand for their cases. They are given, and come back, oldest first.

    One with an outcome goes before one without, so that an outcome on a repeat is not lost. After that, a test takes
    the oldest, which later traffic cannot change. A guard takes the `newest`, to see what a key meets when it returns.
    """
    places = range(len(cases))
    order = sorted(reversed(places) if newest else places, key=has_outcome.__getitem__, reverse=True)
    return sorted(compress(order, are_new(map(cases.__getitem__, order))))


def draw(purpose: Literal["enforce", "review", "mirror"], decision: str, case: Case) -> float:
    """From 0 to under 1. A case is within a share if its draw is less. Changing this would move users' rollouts."""
    name = f"key {case.key}" if case.key is not None else f"input {case.input_hash}"
    digest = hashlib.sha256(f"{purpose}\n{decision}\n{name}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def key_hash(key: str) -> int:
    """evaluation/evidence/from_log.py does the same in SQL, here and below."""
    return int.from_bytes(hashlib.md5(key.encode(errors="replace"), usedforsecurity=False).digest()[:8], "little")


def input_hash(digest: str) -> int:
    return int(digest.removeprefix("sha256:")[:16], 16)


def place(seed: str, key: int, input: int) -> bytes:
    """A plan's pool is in the order of these. It takes the two hashes above, with 0 for a part that is not known."""
    return hashlib.sha256(f"{seed}\n{key:016x}{input:016x}".encode()).digest()
