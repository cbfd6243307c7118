"""Cases: when a consult is no new evidence, and which cases fall within a share."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple


class Case(NamedTuple):
    """What a consult is about. Either part is None where it is not known."""

    key: str | None
    input_hash: str | None


def are_new(cases: Iterable[Case]) -> Iterator[bool]:
    """A consult is new evidence only if both its key and its input are new: one text under 20 keys is one case."""
    keys: set[str | None] = set()
    inputs: set[str | None] = set()
    for key, input_hash in cases:
        yield (key is None or key not in keys) and (input_hash is None or input_hash not in inputs)
        keys.add(key)
        inputs.add(input_hash)


def draw(purpose: Literal["enforce", "review"], decision: str, case: Case) -> float:
    """From 0 to under 1. A case is within a share if its draw is less. Changing this would move users' rollouts."""
    name = f"key {case.key}" if case.key is not None else f"input {case.input_hash}"
    digest = hashlib.sha256(f"{purpose}\n{decision}\n{name}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48
