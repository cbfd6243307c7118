"""A decision's consult records as typed values, with the caller's JSON as it was written."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from sidecar.core.errors import BadInput
from sidecar.log import reading

_NULL = msgspec.Raw(b"null")


class LoggedQuestion(msgspec.Struct):
    fingerprint: str
    options: tuple[str | bool | int, ...] = ()
    oracle_answer: str | bool | int | None = None
    top_probability: float | None = None
    margin: float | None = None
    confidence: float | None = None
    distribution: dict[str, float] | None = None


class LoggedLeg(msgspec.Struct):
    oracle: str
    requested_model: str | None = None
    model: str | None = None
    questions: tuple[LoggedQuestion, ...] = ()


class LoggedConsult(msgspec.Struct):
    id: str
    reason: str
    decision: str | None = None
    key: str | None = None
    own_version: str | None = None
    backfill_of: str | None = None
    input: msgspec.Raw = _NULL
    input_hash: str | None = None
    input_stored: bool = True
    masked: tuple[str, ...] = ()
    criteria: msgspec.Raw = _NULL
    own_answer: msgspec.Raw = _NULL
    legs: tuple[LoggedLeg, ...] = ()


_decode = msgspec.json.Decoder(LoggedConsult).decode


def logged_consults(paths: Sequence[Path], decision: str) -> Iterator[LoggedConsult]:
    for record in reading.read(paths, reading.Skipped()):
        try:
            if record.type == "consult" and (consult := _decode(record.line)).decision == decision:
                yield consult
        except msgspec.ValidationError as error:
            raise BadInput(f"record {record.id} is not a consult as the sidecar writes them: {error}") from None
